"""Refresh the README's headline table, the only one that follows the board's leaders.

It reads leaderboard/results.json and nothing else, so it needs no gold, no extra and no model.
"""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dnli_bench.data.built_in import CHAOS_TASKS, title_of
from dnli_bench.io.files import write_file
from dnli_bench.io.messages import markdown_table, markdown_text
from dnli_bench.predictions.writing import DEV_SOFT_LABELS, NO_SOFT_LABELS, OPEN, TRACKS
from dnli_bench.reports.figures import papers_best

ROOT = Path(__file__).resolve().parent.parent


def leader_cell(board: dict[str, Any], task: str, track: str) -> str:
    """Return the JSD, name and cost of the entry that is first in a track on a task, or a dash if there is none."""
    for entry in board["entries"]:
        if entry["track"] == track and (result := entry["tasks"].get(task)) and result["rank"] == 1:
            cost = f"; {entry['core_minutes']:,.0f} core-min" if entry["core_minutes"] else ""
            return f"{result['metrics']['jsd']['value']:.4f} ({markdown_text(entry['name'])}{cost})"
    return "-"


def headline() -> str:
    """Return the table of each track's leaders, between the human bound and chance."""
    board = json.loads((ROOT / "leaderboard/results.json").read_text(encoding="utf-8"))
    references = [board["references"][task] for task in CHAOS_TASKS]
    rows = [["Human (the authors' estimate)", *(f"{each['human']['jsd']:.4f}" for each in references)]]
    for track in reversed(TRACKS):
        cells = [leader_cell(board, task, track) for task in CHAOS_TASKS]
        if track != OPEN and set(cells) != {"-"}:
            rows.append([f"Best entry, {track}", *cells])
        if track in (DEV_SOFT_LABELS, NO_SOFT_LABELS):  # the paper has nothing better in a wider track
            reported = (board["reported"][task][papers_best(task, track)]["jsd"] for task in CHAOS_TASKS)
            rows.append([f"*The paper's best, {track}*", *(f"{value:.4f}" for value in reported)])
    rows.append(["Chance", *(f"{each['chance']['jsd']['value']:.4f}" for each in references)])
    return markdown_table(["JSD, lower is better", *map(title_of, CHAOS_TASKS)], rows)


def fill_tables(path: Path, tables: Mapping[str, Callable[[], str]]) -> None:
    """Replace what stands between `<!-- table: NAME -->` and `<!-- end -->`, for each of `tables`."""
    marked = rf"(?s)(<!-- table: ({'|'.join(tables)}) -->).*?(<!-- end -->)"
    write_file(path, re.sub(marked, lambda m: f"{m[1]}\n{tables[m[2]]()}{m[3]}", path.read_text(encoding="utf-8")))


if __name__ == "__main__":
    fill_tables(ROOT / "README.md", {"headline": headline})
