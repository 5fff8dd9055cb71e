"""`dnli-bench submit`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import say, warn
from dnli_bench.predictions.submission import TaskLoader, parts_of
from dnli_bench.text import counted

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
    from dnli_baselines.models.stored import read_predictor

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
