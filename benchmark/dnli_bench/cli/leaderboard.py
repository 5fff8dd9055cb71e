"""`dnli-bench leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import say, warn
from dnli_bench.errors import InputError
from dnli_bench.files import write_files
from dnli_bench.predictions.submission import Gold

EXAMPLES = {"leaderboard": ["leaderboard", "leaderboard --check"]}


def leaderboard(
    submissions: Annotated[Path, typer.Option("--submissions")] = Path("submissions"),
    out: Annotated[Path, typer.Option("--out")] = Path("leaderboard"),
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail with a diff if the files are stale.")
    ] = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Rescore every entry and write README.md, results.json and index.html."""
    from dnli_bench.board.publishing import board_files, stale_diff
    from dnli_bench.board.ranking import build_board
    from dnli_bench.board.rescoring import rescore_all

    gold = Gold([], data_dir)
    entries = rescore_all(submissions, gold)
    files = board_files(build_board(entries, gold), out)
    warn(f"{e.entry.name}: too good to be true on {task}: {why}." for e in entries for task, why in e.flags.items())
    if not check:
        write_files(files)
    elif diff := stale_diff(files):
        say("\n".join(diff))
        raise InputError(f"{out}: the board is stale. Run `dnli-bench leaderboard` and commit the result.")
    say(f"{out} is up to date. Entries: {len(entries)}.")
