#!/usr/bin/env bash
# Install from a built wheel and from a git URL, outside the checkout and with no extra, and score a real file with each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$root/.venv/bin/python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log; exit 1; }
if tar -tzf dist/*.tar.gz | grep '^[^/]*/submissions/'; then
  echo "The sdist holds submissions." >&2
  exit 1
fi
"$root/.venv/bin/python" -m venv venv
for source in dist/*.whl "git+file://$root"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/dnli-bench score "$root/submissions/chance/runs/run1.jsonl" --task pk2019 | grep 'JSD  *0.3276'
  venv/bin/dnli-bench demo >demo.log 2>&1 || { cat demo.log; exit 1; }
  venv/bin/dnli-bench submit "$root/submissions/chance/runs/run1.jsonl" --name x --track open --force >/dev/null
  venv/bin/dnli-bench leaderboard
  venv/bin/pip uninstall --quiet --yes dnli-bench
done
