#!/usr/bin/env bash
# Usage: score_changed.sh OLD_SUBMISSIONS NEW_SUBMISSIONS
# Prints Markdown: a board of the entries that are new or changed, or why they are refused.
set -euo pipefail
shopt -s nullglob
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/changed"

for entry in "$2"/*; do
  diff -rq --no-dereference "$1/${entry##*/}" "$entry" >/dev/null 2>&1 || cp -RP "$entry" "$work/changed/"
done

if dnli-bench leaderboard --submissions "$work/changed" --out "$work/board" >"$work/log" 2>&1; then
  printf 'These entries are valid. Ranks below are among them only.\n\n'
  cat "$work/board/README.md"
else
  printf '# Not accepted\n\n'
  sed "s|$work/changed|submissions|g; s/^/    /" "$work/log" | tee /dev/stderr
  exit 1
fi
