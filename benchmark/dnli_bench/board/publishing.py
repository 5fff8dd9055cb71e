"""The board's three files, and whether the ones on disk are current."""

import difflib
import itertools
import json
import re
from pathlib import Path

from dnli_bench.board import overview, views, wording
from dnli_bench.board.details import details
from dnli_bench.board.markdown import GENERATED, board_markdown
from dnli_bench.board.tracks import TRACKS
from dnli_bench.board.views import Board
from dnli_bench.errors import InputError
from dnli_bench.pages import render

_DIFF_LINES = 30
_GUIDE = "docs/submitting.md"
# What the start of each file has held in every release. A merge conflict leaves it there.
_SIGNS = {
    "README.md": re.escape(GENERATED),
    "results.json": r'"signature": "dnli-bench\|',
    "index.html": r'<title>dnli-bench leaderboard</title>|<meta name="generator" content="dnli-bench leaderboard">',
}


def board_files(board: Board, folder: Path, repository: str | None = None) -> dict[Path, str]:
    """Return the content of each file. The page is served alone, so it links to the guide only in a `repository`."""
    tables = views.views(board)
    is_benchmark = "about" not in board  # a lab's repository does not hold the guide
    guide = f"{repository.rstrip('/')}/blob/HEAD/{_GUIDE}" if repository and is_benchmark else None
    guide_in_clone = f"../{_GUIDE}" if (folder.resolve().parent / _GUIDE).is_file() else None
    page = render(
        "board.html",
        wording=wording,
        words=views.wording_of(board),
        standing=overview.standing(tables),
        advice=overview.advice(board, tables),
        tasks={view.task: view.task_title for view in tables},
        track_titles={view.track: views.track_title(view.track) for view in tables},
        tracks=TRACKS,
        tables=tables,
        size_plot=overview.size_plot,
        millions=views.millions,
        published=views.published_tables(board),
        entries=details(board),
        signature=board["signature"],
        repository=repository,
        guide=guide,
    )
    return {
        folder / "README.md": board_markdown(board, tables, guide or guide_in_clone),
        folder / "results.json": json.dumps(board, indent=1, allow_nan=False) + "\n",
        folder / "index.html": page,
    }


def _text_on_disk(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Choose another --out.") from error


def check_replaceable(folder: Path) -> None:
    """Raise an InputError if writing the board to `folder` would replace a file that is not a board's."""
    for name, sign in _SIGNS.items():
        if (stored := _text_on_disk(folder / name)) and not re.search(sign, stored[:2000]):
            raise InputError(
                f"{folder / name}: is not a file that `dnli-bench leaderboard` wrote, and would be lost. "
                "Choose another --out, or move it away."
            )


def stale_diff(files: dict[Path, str]) -> list[str]:
    """Return the first lines of a diff for each file whose content differs from the one on disk."""
    lines = []
    for path, fresh in files.items():
        diff = difflib.unified_diff(
            _text_on_disk(path).split("\n"), fresh.split("\n"), str(path), f"{path} (rescored)", n=0, lineterm=""
        )
        lines += [line[:200] for line in itertools.islice(diff, _DIFF_LINES)]
    return lines
