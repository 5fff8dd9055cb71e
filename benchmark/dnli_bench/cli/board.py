"""The leaderboard's commands: `submit`, `leaderboard` and `verify`."""

import os
from collections.abc import Container
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.board import publishing, submitting
from dnli_bench.board.checking import TOLERANCE, Rerunnable, verify_entry
from dnli_bench.board.ranking import build_board
from dnli_bench.cli import options as opt
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import write_files
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, print_table, say, warn
from dnli_bench.predictions.systems import TaskLoader, parts_of

EXAMPLES = {
    "submit": ["submit seed0.jsonl seed1.jsonl --name my-model --track no-soft-labels --author 'Your Name'"],
    "leaderboard": ["leaderboard", "leaderboard --task irony.toml", "leaderboard --against ../main/submissions"],
    "verify": ["verify submissions/my-model", "verify my-model --items 500"],
}

Submissions = Annotated[Path, typer.Option("--submissions", help="The entries.")]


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
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="One run each. Join parts with commas.")],
    name: Annotated[str, typer.Option("--name", help="The entry's name and folder.")],
    track: Annotated[Track, typer.Option("--track", help="What the system was allowed to use.")],
    submissions: Submissions = Path("submissions"),
    force: Annotated[bool, typer.Option("--force", help="Replace this entry, keeping what it says of itself.")] = False,
    predictor: Annotated[
        list[Path] | None,
        typer.Option("--predictor", metavar="DIR", help="A saved predictor for each run, so that others can `verify`."),
    ] = None,
    authors: Annotated[list[str] | None, _entry_option("--author", "Repeat it for several.")] = None,
    title: Annotated[str | None, _entry_option("--title", "What the system is, in plain words.")] = None,
    description: Annotated[str | None, _entry_option("--description", "A sentence or two.")] = None,
    links: Annotated[list[str] | None, _entry_option("--link", "A paper or repository.")] = None,
    checkpoint: Annotated[list[str] | None, _entry_option("--checkpoint", "Default: from the meta file.")] = None,
    training_data: Annotated[list[str] | None, _entry_option("--training-data", "Default: from the meta file.")] = None,
    command: Annotated[
        str | None, _entry_option("--command", "What repeats the run. Default: from the meta file.")
    ] = None,
    core_minutes: Annotated[
        int | None, _entry_option("--core-minutes", "Uncached CPU time, rounded up.", min=1)
    ] = None,
    download_gb: Annotated[float | None, _entry_option("--download-gb", "What its predictor downloads.")] = None,
    memory_gb: Annotated[float | None, _entry_option("--memory-gb", "The memory that its predictor needs.")] = None,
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
    # Each option about the entry has the name of its key, and an empty list stands for an option that is not given.
    stated = {key: value for key, value in context.params.items() if key in submitting.KEYS and value not in (None, ())}
    stated |= {key: [each for each in value if each] for key, value in stated.items() if isinstance(value, tuple)}
    runs, gold = [*map(parts_of, files)], TaskLoader.of(task, data_dir)
    given = opt.PredictionOptions(label_order, columns, system, invalid=invalid, smooth=smooth)
    reading = given.parsed([path for run in runs for path in run])
    done = submitting.submit(
        runs, stated, submissions, gold, reading, force, [*map(_checked_predictor, predictor or ())]
    )
    warn(done.warnings)
    say(f"Wrote {done.folder}: {counted(len(files), 'run')} on {', '.join(done.tasks)}.")
    say(f"It declares that these labels of its tasks were seen: {done.entry.labels_seen}.")
    if done.kept:
        say(f"Kept from the entry that it replaces: {', '.join(done.kept)}.")
    say("Next: check its entry.toml, run `dnli-bench leaderboard`, commit both folders, and open a pull request.")


def leaderboard(
    submissions: Submissions = Path("submissions"),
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
        str | None, typer.Option("--repository", metavar="URL", help="The board's repository, for its links.")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option("--task", "-t", help="A task file to add to a board of your own. Repeat it for several."),
    ] = None,
    title: Annotated[str | None, typer.Option("--title", help="The heading of a board of your own.")] = None,
    data_dir: opt.DataDir = None,
) -> None:
    """Rescore every entry and write README.md, results.json and index.html.

    The board's folder keeps its tasks, title and repository in board.toml, so give those once.
    """
    if against and check:
        raise UsageError("--check looks at the board's files, and --against at the entries. Give one of them.")
    settings = publishing.board_settings(out, task or (), title, repository)
    gold = replace(TaskLoader.of(publishing.tasks_to_load(settings, out), data_dir), may_lack_own=True)
    if against:
        summary, refusals = publishing.review(against, submissions, gold)
        say(summary)
        if refusals:
            raise InputError("\n\n".join(["Not accepted.", *refusals]))
        return
    if not check:
        publishing.check_replaceable(out)
    entries = publishing.entries_for_board(submissions, out, gold)
    board = build_board(entries, gold, settings.title, submissions.resolve().parent)
    files = publishing.board_files(board, out, settings, submissions)
    warn(
        f"{each.entry.name} is not ranked. It is too good to be true on {task}: {why}."
        for each in entries
        for task, why in each.flags.items()
    )
    if not check:
        write_files(files)
    elif diff := publishing.stale_diff(files):
        say("\n".join(diff))
        raise InputError(f"{out}: the board is stale. Run `dnli-bench leaderboard` and commit the result.")
    say(f"{out} is up to date. Entries: {len(entries)}.")


def _open_predictor(path: Path, data_dir: Path | None) -> tuple[Rerunnable, Container[str]] | None:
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
