"""The leaderboard's commands: `submit`, `leaderboard` and `verify`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from dnli_bench.board import entries, publishing, submitting
from dnli_bench.board.ranking import build_board
from dnli_bench.cli import options as opt
from dnli_bench.data import Floats
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import write_files
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, print_table, say, warn
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.systems import TaskLoader, parts_of

if TYPE_CHECKING:
    from dnli_baselines.models.loading import Fits

EXAMPLES = {
    "submit": ["submit seed0.jsonl seed1.jsonl --name my-model --track no-soft-labels --author 'Your Name'"],
    "leaderboard": ["leaderboard", "leaderboard --task irony.toml", "leaderboard --against ../main/submissions"],
    "verify": ["verify submissions/my-model", "verify my-model --items 500"],
}

TOLERANCE = 1e-3
"""How far a rerun probability may lie from the stored one.

Batching and another CPU move a float32 model's probabilities far less, and a blend with 1% of gold moves them more.
"""

Submissions = Annotated[Path, typer.Option("--submissions", help="The entries.")]
Track = Literal["no-soft-labels", "dev-soft-labels", "extra-soft-labels", "open"]
Seen = Literal["none", "dev", "test"]


def _entry_option(flag: str, help: str, min: int | None = None) -> Any:
    """Return an option that the help shows under "About the entry"."""
    return typer.Option(flag, help=help, min=min, rich_help_panel="About the entry")


def _checked_predictor(predictor: Path) -> Path:
    """Check a saved predictor, and return its folder.

    This is done here since the board cannot import the baselines, which alone know all of a predictor's format.
    """
    from dnli_baselines.models.saving import read_predictor

    stored = read_predictor(predictor)
    if stored.holds_annotators:
        warn([f"{predictor}: the entry makes its data about annotators public. If it must not, omit --predictor."])
    return stored.folder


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
    rescored = publishing.entries_for_board(submissions, out, gold)
    board = build_board(rescored, gold, settings.title, submissions.resolve().parent)
    files = publishing.board_files(board, out, settings, submissions)
    warn(
        f"{each.entry.name} is not ranked. It is too good to be true on {task}: {why}."
        for each in rescored
        for task, why in each.flags.items()
    )
    if not check:
        write_files(files)
    elif diff := publishing.stale_diff(files):
        say("\n".join(diff))
        raise InputError(f"{out}: the board is stale. Run `dnli-bench leaderboard` and commit the result.")
    say(f"{out} is up to date. Entries: {len(rescored)}.")


def _open_predictor(path: Path, data_dir: Path | None) -> "Fits | None":
    """Open a stranger's predictor, or return None if only its authors can run it."""
    require_extra("analysis", "verify")
    from dnli_baselines.models.loading import open_fits
    from dnli_baselines.models.saving import read_predictor

    stored = read_predictor(path)
    if stored.obstacle:
        return None
    for extra in stored.extras:
        require_extra(extra, "This predictor")
    return open_fits(path, device="cpu", trusted=False, data_dir=data_dir)


def _rerun(run: Path, aligned: Aligned, predictor: "Fits", items: int) -> Floats:
    """Predict some test items of one task again, and return how far each lies from the stored run.

    If an item's answer depends on its batch, as under dropout, the whole task is rerun. Another vote for an
    annotator is as far off as can be.
    """
    task, rows = aligned.task, aligned.task.rows("test")
    shape = predictor.shape(task.name)
    if shape.labels != task.labels or shape.fields not in (task.full.inputs.fields, ()):
        raise InputError(f"{run}: its predictor does not fit {task.name}. Submit the one that made the run.")
    other_votes = np.zeros(1, dtype=np.intp)
    if predictor.depends_on_batch(task.name):
        rerun = predictor.probs(task.name, task.full.texts)[rows]
    else:
        rows = np.random.default_rng().permutation(rows)[:items]  # unseeded, or the other items would be safe to fake
        texts = task.full.take(rows).texts
        if aligned.votes is None:
            rerun = predictor.probs(task.name, texts)
        else:
            from dnli_baselines.models.by_annotator import Asked

            stored = aligned.votes.take(rows)
            rerun, votes = predictor.answers(task.name, texts, Asked.like(stored))
            other_votes = np.bincount(stored.item, (votes != stored.label).reshape(len(votes), -1).any(axis=1))
    scored = slice(task.full.human.shape[1])
    gaps = np.nan_to_num(np.abs(aligned.probs[rows, scored] - rerun[:, scored]).max(axis=1), nan=1.0)
    return np.where(other_votes, 1.0, gaps)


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
    runs = entries.open_to_verify(folder, replace(TaskLoader.of(task, data_dir), may_lack_own=True))
    name, rows, every_gap = folder.resolve().name, [], np.empty(0)
    for run, path in entries.stored_predictors(folder).items():
        predictor = _open_predictor(path, data_dir)
        for key, aligned in runs[run].tasks.items():
            if predictor and key in predictor.stored.tasks:
                gaps = _rerun(run, aligned, predictor, items)
                rows.append([run.stem, key, f"{len(gaps):,}", f"{(gaps > TOLERANCE).sum():,}", f"{gaps.max():.6f}"])
                every_gap = np.append(every_gap, gaps)
    if rows:
        print_table(["Run", "Task", "Items", "Differing", "Largest difference"], rows)
    if differing := (every_gap > TOLERANCE).sum():
        raise InputError(
            f"{name}: is not what its predictor gives. {differing:,} of {len(every_gap):,} items differ by more than "
            f"{TOLERANCE:g}. Submit the predictor's own output, made on a CPU in float32."
        )
    if obstacle := entries.obstacle_to_checking(folder, list(next(iter(runs.values())).tasks)):
        message = f"{name}: is not checkable{' as a whole' if rows else ''}. {obstacle}"
        if not if_checkable:
            raise InputError(f"{message} docs/submitting.md says how to make an entry checkable.")
        say(message)
    else:
        say(f"{name}: verified. Its predictor gives these predictions, to within {TOLERANCE:g}.")
