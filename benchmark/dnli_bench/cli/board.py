"""`dnli-bench submit`.

`dnli-bench leaderboard`.

`dnli-bench verify`.
"""

import os
import re
from collections.abc import Container
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.options import print_table, say, warn
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import write_files
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, one_line
from dnli_bench.predictions.systems import TaskLoader, parts_of

if TYPE_CHECKING:
    from dnli_bench.board.checking import Rerunnable


EXAMPLES = {"submit": ["submit seed0.jsonl seed1.jsonl --name my-model --track no-soft-labels --author 'Your Name'"]}


class Track(StrEnum):
    no_soft_labels = "no-soft-labels"
    dev_soft_labels = "dev-soft-labels"
    extra_soft_labels = "extra-soft-labels"
    open = "open"


class Seen(StrEnum):
    none = "none"
    dev = "dev"
    test = "test"


def _entry_option(flag: str, help: str, min: int | None = None) -> Any:
    """Return an option that the help shows under "About the entry"."""
    return typer.Option(flag, help=help, min=min, rich_help_panel="About the entry")


def _checked_predictor(predictor: Path) -> Path:
    """Check a saved predictor, and return its folder.

    This is done here since the board cannot import the baselines, which alone know all of a predictor's format.
    """
    from dnli_baselines.models.saving import read_predictor

    return read_predictor(predictor).folder


def submit(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="One run each. Join parts with commas.")],
    name: Annotated[str, typer.Option("--name", help="The entry's name and folder.")],
    track: Annotated[Track, typer.Option("--track", help="What the system was allowed to use.")],
    submissions: Annotated[Path, typer.Option("--submissions", help="The entries.")] = Path("submissions"),
    force: Annotated[bool, typer.Option("--force", help="Replace an entry of this name.")] = False,
    predictor: Annotated[
        list[Path] | None,
        typer.Option("--predictor", metavar="DIR", help="A saved predictor for each run, so that others can `verify`."),
    ] = None,
    author: Annotated[list[str] | None, _entry_option("--author", "Repeat it for several.")] = None,
    title: Annotated[str | None, _entry_option("--title", "What the system is, in plain words.")] = None,
    description: Annotated[str | None, _entry_option("--description", "A sentence or two.")] = None,
    link: Annotated[list[str] | None, _entry_option("--link", "A paper or repository.")] = None,
    checkpoint: Annotated[list[str] | None, _entry_option("--checkpoint", "Default: from the meta file.")] = None,
    training_data: Annotated[list[str] | None, _entry_option("--training-data", "Default: from the meta file.")] = None,
    command: Annotated[
        str | None, _entry_option("--command", "What repeats the run. Default: from the meta file.")
    ] = None,
    core_minutes: Annotated[
        int | None, _entry_option("--core-minutes", "Uncached CPU time, rounded up.", min=1)
    ] = None,
    parameters: Annotated[
        float | None, _entry_option("--parameters", "Millions of weights an item. Default: from the meta file.", min=0)
    ] = None,
    family: Annotated[
        str | None, _entry_option("--family", "The board folds your entries that share this name.")
    ] = None,
    labels_seen: Annotated[
        Seen | None, _entry_option("--labels-seen", "The tasks' labels used. Default: the track's.")
    ] = None,
    task: opt.Tasks = None,
    data_dir: opt.DataDir = None,
    label_order: opt.LabelOrder = None,
    columns: opt.Columns = None,
    system: opt.SystemName = None,
    invalid: opt.Invalid = None,
    smooth: opt.Smooth = None,
) -> None:
    """Check predictions and write them as a leaderboard entry, ready for a pull request."""
    from dnli_bench.board import submitting

    stated: dict[str, Any] = {
        "name": name,
        "track": track.value,
        "labels_seen": labels_seen.value if labels_seen else None,
        "authors": author,
        "title": title,
        "description": description,
        "links": link,
        "checkpoint": checkpoint,
        "training_data": training_data,
        "command": command,
        "core_minutes": core_minutes,
        "parameters": parameters,
        "family": family,
    }
    runs, gold = [*map(parts_of, files)], TaskLoader.of(task, data_dir)
    given = opt.PredictionOptions(label_order, columns, system, invalid=invalid, smooth=smooth)
    reading = given.parsed([path for run in runs for path in run])
    done = submitting.submit(
        runs, stated, submissions, gold, reading, force, [*map(_checked_predictor, predictor or ())]
    )
    warn(done.warnings)
    say(f"Wrote {done.folder}: {counted(len(files), 'run')} on {', '.join(done.tasks)}.")
    say(f"It declares that these labels of its tasks were seen: {done.entry.labels_seen}.")
    rebuild = "`dnli-bench leaderboard` with the board's task files" if gold.own else "`dnli-bench leaderboard`"
    say(f"Next: check {done.folder / 'entry.toml'}, run {rebuild}, commit both folders, and open a pull request.")


EXAMPLES |= {"leaderboard": ["leaderboard", "leaderboard --check", "leaderboard --against ../main/submissions"]}


def _review(before: Path, after: Path, gold: TaskLoader) -> None:
    """Print the review of the entries that changed, and fail if any of them is refused."""
    from dnli_bench.board.checking import review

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
    from dnli_bench.board.ranking import build_board, rescore_all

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


EXAMPLES |= {"verify": ["verify submissions/my-model", "verify my-model --items 500"]}


def _open_predictor(path: Path, data_dir: Path | None) -> "tuple[Rerunnable, Container[str]] | None":
    """Open a stranger's predictor for the board, which cannot import the baselines. See `OpenPredictor`."""
    require_extra("analysis", "verify")
    from dnli_baselines.models.loading import open_fits
    from dnli_baselines.models.saving import read_predictor

    stored = read_predictor(path)
    if stored.obstacle:
        return None
    for extra in stored.extras:
        require_extra(extra, "This predictor")
    return open_fits(path, device="cpu", trusted=False, data_dir=data_dir), stored.tasks


def verify(
    entry: Annotated[Path, typer.Argument(metavar="ENTRY", help="An entry's folder, or its name in submissions/.")],
    items: Annotated[int, typer.Option("--items", min=1, help="How many test items to draw for each task.")] = 100,
    if_checkable: Annotated[
        bool, typer.Option("--if-checkable", help="Do not fail for what has no predictor that others can rerun.")
    ] = False,
    task: Annotated[list[str] | None, typer.Option("--task", "-t", help="The task files of its board.")] = None,
    data_dir: opt.DataDir = None,
) -> None:
    """Rerun an entry's saved predictor on freshly drawn test items, and fail if its predictions differ."""
    from dnli_bench.board.checking import TOLERANCE, verify_entry

    folder = entry if os.path.lexists(entry) else "submissions" / entry
    if not folder.is_dir():
        raise InputError(f"{entry}: is not an entry. Name a folder that `dnli-bench submit` wrote.")
    gold = replace(TaskLoader.of(task, data_dir), may_lack_own=True)
    result = verify_entry(folder, gold, items, lambda path: _open_predictor(path, data_dir))
    name, checks = result.name, result.checks
    if checks:
        rows = [[c.run, c.task, f"{c.items:,}", f"{c.differing:,}", f"{c.largest:.6f}"] for c in checks]
        print_table(["Run", "Task", "Items", "Differing", "Largest difference"], rows)
    if differing := sum(check.differing for check in checks):
        raise InputError(
            f"{name}: is not what its predictor gives. {differing:,} of {sum(check.items for check in checks):,} "
            f"items differ by more than {TOLERANCE:g}. Submit the predictor's own output, made on a CPU in float32."
        )
    if result.obstacle:
        extent = " as a whole" if checks else ""
        message = f"{name}: is not checkable{extent}. {result.obstacle}"
        if not if_checkable:
            raise InputError(f"{message} docs/submitting.md says how to make an entry checkable.")
        say(message)
    else:
        say(f"{name}: verified. Its predictor gives these predictions, to within {TOLERANCE:g}.")
