#!/usr/bin/env bash
# Usage: score_changed.sh OLD_SUBMISSIONS NEW_SUBMISSIONS [--verify]
# Prints Markdown: what a pull request adds, changes and removes, with its scores or why it is refused.
# With --verify, it reruns the saved predictors of the new and changed entries instead.
set -euo pipefail
shopt -s nullglob

# Entries are a stranger's text, and GitHub obeys a line of the log that starts with "::" or holds "##[".
to_log() { tr '\r' '\n' | LC_ALL=C sed 's/##\[/## [/g; s/^/| /' >&2; }

review() { dnli-bench leaderboard --against "$1" --submissions "$2"; }

verify() {
  local entry found status=0
  for entry in "$2"/*; do
    [ -e "$entry/predictor.json" ] || [ -e "$entry/predictors" ] || continue
    diff -rq --no-dereference "$1/${entry##*/}" "$entry" >/dev/null 2>&1 && continue
    found=$(dnli-bench verify --if-checkable -- "$entry" 2>&1) || status=1
    printf '%s\n' "$found" >&2
    printf '## Rerun of a saved predictor\n\n%s\n\n' "$(printf '%s\n' "$found" | tr '\r' '\n' | sed 's/^/    /')"
  done
  return "$status"
}

step=review
[ "${3:-}" = --verify ] && step=verify
{ "$step" "$1" "$2" 2>&1 >&3 | to_log; } 3>&1
