"""`dnli-bench leaderboard`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import say, warn
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import write_files
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.text import one_line

EXAMPLES = {"leaderboard": ["leaderboard", "leaderboard --check", "leaderboard --against ../main/submissions"]}


def _review(before: Path, after: Path, gold: TaskLoader) -> None:
    """Print the review of the entries that changed, and fail if any of them is refused."""
    from dnli_bench.board.review import review

    result = review(before, after, gold)
    say(result.summary)
    if result.refusals:
        raise InputError("\n\n".join(["Not accepted.", *result.refusals]))


def leaderboard(
    submissions: Annotated[Path, typer.Option("--submissions", help="The entries.")] = Path("submissions"),
    out: Annotated[Path, typer.Option("--out", help="The folder for the board.")] = Path("leaderboard"),
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail with a diff if the files are stale.")
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(
            "--against",
            metavar="DIR",
            help="Write nothing; review what differs from these earlier entries, in Markdown.",
        ),
    ] = None,
    repository: Annotated[
        str | None, typer.Option("--repository", metavar="URL", help="The project on GitHub, for the page's links.")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option("--task", "-t", help="A task file, for a board of your own. Repeat it for several."),
    ] = None,
    title: Annotated[str | None, typer.Option("--title", help="The heading of a board of your own.")] = None,
    data_dir: opt.DataDir = None,
) -> None:
    """Rescore every entry and write README.md, results.json and index.html."""
    from dnli_bench.board.publishing import board_files, check_replaceable, stale_diff
    from dnli_bench.board.ranking import build_board
    from dnli_bench.board.rescoring import rescore_all

    if repository and not re.fullmatch(r"https://[\w./:-]+", repository):
        raise UsageError("--repository takes an address such as https://github.com/OWNER/dnli-bench.")
    gold = replace(TaskLoader.of(task, data_dir), may_lack_own=True)
    if (task or title) and not gold.own:
        raise UsageError("--task and --title make a board of your own, which needs a task file: --task NAME.toml.")
    if against:
        if check:
            raise UsageError("--check looks at the board's files, and --against at the entries. Give one of them.")
        return _review(against, submissions, gold)
    if not check:
        check_replaceable(out)
    entries = rescore_all(submissions, gold)
    board = build_board(entries, gold, one_line(title or "")[:300], submissions.resolve().parent)
    files = board_files(board, out, repository)
    warn(
        f"{each.entry.name} is not ranked. It is too good to be true on {task}: {why}."
        for each in entries
        for task, why in each.flags.items()
    )
    if not check:
        write_files(files)
    elif diff := stale_diff(files):
        say("\n".join(diff))
        raise InputError(f"{out}: the board is stale. Run `dnli-bench leaderboard` and commit the result.")
    say(f"{out} is up to date. Entries: {len(entries)}.")
