"""`dnli-bench score`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.cli.slice_option import ByOption, files_of_by, one_by
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.item_scores import check_item_file, format_items
from dnli_bench.metrics.agreement import noise_by_metric
from dnli_bench.metrics.catalogue import METRICS, check_measured, headline, metric_keys
from dnli_bench.predictions.systems import Named, files_of, find_systems, open_given
from dnli_bench.progress import note
from dnli_bench.scoring import Score, SliceScore, TaskScore, score_system
from dnli_bench.slices import TOO_SMALL_NOTE
from dnli_bench.text import csv_table, markdown_text, one_line, some

EXAMPLES = {
    "score": [
        "score run.jsonl",
        "score submissions/stacked --by label",
        "score dev.json test.json --label-order e,c,n --format json",
        "score run.csv --gold batch.csv --gold-columns item=Input.id,annotator=WorkerId,vote=Answer.label",
    ]
}


def _print_csv(result: Score) -> None:
    """Print a row for each task, slice and metric. Only several runs, or slices, add their columns."""
    rows = []
    for name, task in result.tasks.items():
        for group, part in [(None, SliceScore(task.n, False, task.metrics)), *task.slices.items()]:
            for key, figure in part.metrics.items():
                low, high = figure.ci or (None, None)
                human, noise = _human_and_noise(task, key) if group is None else (None, None)
                row = {"task": name, "split": task.split, "n": part.n, "partial": task.partial, "metric": key}
                row |= {"value": figure.value, "ci_low": low, "ci_high": high, "human": human, "data": task.data}
                row |= {"signature": result.signature, "vote_noise": noise}
                if result.runs > 1:
                    row |= {"runs": result.runs, "sd": figure.sd}
                if result.by:
                    row |= {"slice": group, "too_small": part.too_small}
                rows.append(row)
    print(csv_table(list(rows[0]), [list(row.values()) for row in rows]), end="")


def _human_and_noise(task: TaskScore, metric: str) -> tuple[float | None, float | None]:
    """Return a metric's figure for people and for vote noise, each None if it is unknown.

    The figure for people is of the whole set, so a partial score has none.
    """
    human = None if task.partial else getattr(task.human, metric, None)
    noise = noise_by_metric(task.vote_noise) or {}
    return human, noise.get(metric)


def _shown_metrics(task: TaskScore, chosen: Sequence[str]) -> list[str]:
    """Return those of the chosen metrics, or else of the headline ones, that a task has."""
    return [key for key in chosen or headline(task.main_metric) if key in task.metrics]


def _print_tasks(result: Score, markdown: bool, metrics: Sequence[str]) -> None:
    """Print one table, with a row for each task and metric."""
    rows = []
    for name, task in result.tasks.items():
        title = f"{name} (PARTIAL)" if task.partial else name
        for index, key in enumerate(_shown_metrics(task, metrics)):
            start = [title, f"{task.n:,}"] if markdown or not index else ["", ""]
            human, noise = _human_and_noise(task, key)
            bounds = ["-" if human is None else f"{human:g}", "-" if noise is None else f"{noise:.3f}"]
            rows.append([*start, METRICS[key].title, str(task.metrics[key]), *bounds])
    print_table(["Task", "n", "Metric", "Score [95% interval]", "Human", "Vote noise"], rows, markdown=markdown)
    if not markdown:
        say()


def _print_slices(result: Score, markdown: bool, metrics: Sequence[str]) -> None:
    """Print a table for each task that has slices."""
    for name, task in result.tasks.items():
        rows = []
        for group, part in task.slices.items():
            size = f"{part.n:,} (too small)" if part.too_small else f"{part.n:,}"
            for index, key in enumerate(_shown_metrics(task, metrics)):
                start = [group, size] if markdown or not index else ["", ""]
                rows.append([*start, METRICS[key].title, str(part.metrics[key])])
        if rows:
            escape = markdown_text if markdown else one_line
            title = escape(f"{name} by {result.by}")
            print_table([title, "n", "Metric", "Score [95% interval]"], rows, markdown=markdown)
            if not markdown:
                say()


def _print_tables_and_notes(result: Score, markdown: bool, metrics: Sequence[str]) -> None:
    """Print the tables for the terminal or in Markdown, and then the notes and the signature."""
    _print_tasks(result, markdown, metrics)
    _print_slices(result, markdown, metrics)
    notes = []
    if result.runs > 1:
        notes.append(f"Mean ± standard deviation over {result.runs} runs. Intervals cover the choice of items only.")
    if result.about_slices:
        notes.append(result.about_slices)
    if any(part.too_small for task in result.tasks.values() for part in task.slices.values()):
        notes.append(TOO_SMALL_NOTE)
    if markdown:
        say(" ".join([*map(markdown_text, notes), f"`{result.signature}`"]))
    else:
        say("\n".join([*map(one_line, notes), result.signature]))


def print_score(result: Score, format: opt.FormatName, metrics: Sequence[str] = ()) -> None:
    """Print a score and its warnings. Tables show `metrics`, or by default the headline ones."""
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    else:
        _print_tables_and_notes(result, format == "markdown", metrics)
    warn(result.warnings)


def _one_system(arguments: Sequence[str]) -> Named:
    """Return the system that the arguments name. Several plain files are the parts of one run."""
    found = find_systems(arguments)
    if all(named.named_by == "files" for named in found):
        return replace(found[0], runs=[files_of(found)])
    if len(found) > 1:
        raise UsageError(
            f"score takes one system, but {some([named.name for named in found])} are {len(found)}. "
            "For several, use `dnli-bench table` or `dnli-bench compare`."
        )
    return found[0]


@opt.with_groups
def score(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="The parts of one run (`-` is standard input), an entry's folder, or `NAME=GLOB`."
        ),
    ],
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    metric: opt.Metrics = None,
    by: ByOption = None,
    per_item: Annotated[
        Path | None, typer.Option("--per-item", help="Also write each item's figures: JSON Lines, .json or .csv.")
    ] = None,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Score predictions, with 95% intervals, beside the human bound and the noise in the votes."""
    chosen, named = metric_keys(metric or ()), _one_system(files)
    tasks = gold.load(task)
    if per_item:
        check_item_file(per_item)
        check_writable(per_item, [*files_of([named]), *tasks.files, *files_of_by(by)])
    system = open_given(named, tasks, split.value, reading.parsed(files_of([named])))
    result = score_system(system, one_by(by))
    check_measured(chosen, (key for each in result.tasks.values() for key in each.metrics))
    if per_item:
        write_file(per_item, format_items(result.per_item(), per_item))
        note(f"Wrote {sum(each.n for each in result.tasks.values()):,} items to {per_item}.")
    print_score(result, format, chosen)
