"""`dnli-bench score`, `compare`, `validate` and `schema`."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from dnli_bench.cli import options as opt
from dnli_bench.data import task_files
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, write_file
from dnli_bench.io.messages import csv_table, markdown_text, note, one_line, print_json, print_table, say, some, warn
from dnli_bench.metrics.catalogue import METRICS, check_measured, headline, metric_keys
from dnli_bench.metrics.statistics import LEVEL
from dnli_bench.predictions import lewidi
from dnli_bench.predictions.reading import SCHEMA_FILE
from dnli_bench.predictions.systems import Named, files_of, find_systems, open_given, open_submission
from dnli_bench.predictions.writing import json_for
from dnli_bench.scoring.cautions import warnings_about
from dnli_bench.scoring.scores import Score, SliceScore, TaskScore, noise_by_metric, score_system
from dnli_bench.scoring.slices import TOO_SMALL_NOTE

if TYPE_CHECKING:
    from dnli_bench.scoring.comparison import Comparison, Difference

EXAMPLES = {
    "score": [
        "score run.jsonl",
        "score submissions/stacked --by label",
        "score dev.json test.json --label-order e,c,n --format json",
        "score run.csv --gold batch.csv --gold-columns item=Input.id,annotator=WorkerId,vote=Answer.label",
    ],
    "compare": ["compare softmax.jsonl mc_dropout.jsonl --by label", "compare a-dev.json,a-test.json b.jsonl"],
    "validate": ["validate run.jsonl"],
    "schema": ["schema > predictions.schema.json"],
}


def _print_score_csv(result: Score) -> None:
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
    say(csv_table(list(rows[0]), [list(row.values()) for row in rows]), end="")


def _human_and_noise(task: TaskScore, metric: str) -> tuple[float | None, float | None]:
    """Return a metric's figure for people and for vote noise, each None if it is unknown.

    The figure for people is of the whole set, so a partial score has none.
    """
    human = None if task.partial else getattr(task.human, metric, None)
    noise = noise_by_metric(task.vote_noise) if task.vote_noise else {}
    return human, noise.get(metric)


def _print_score_tables(result: Score, markdown: bool, metrics: Sequence[str]) -> None:
    """Print a table of all tasks, and one for each task that has slices. A terminal shows each name only once."""
    columns, overview, of_slices = ["n", "Metric", "Score [95% interval]"], [], []
    for name, task in result.tasks.items():
        keys = [key for key in metrics or headline(task.main_metric) if key in task.metrics]
        title = f"{name} (PARTIAL)" if task.partial else name
        for index, key in enumerate(keys):
            start = [title, f"{task.n:,}"] if markdown or not index else ["", ""]
            human, noise = _human_and_noise(task, key)
            bounds = ["-" if human is None else f"{human:g}", "-" if noise is None else f"{noise:.3f}"]
            overview.append([*start, METRICS[key].title, str(task.metrics[key]), *bounds])
        rows = []
        for group, part in task.slices.items():
            size = f"{part.n:,} (too small)" if part.too_small else f"{part.n:,}"
            for index, key in enumerate(keys):
                start = [group, size] if markdown or not index else ["", ""]
                rows.append([*start, METRICS[key].title, str(part.metrics[key])])
        if rows:
            of_slices.append(([one_line(f"{name} by {result.by}"), *columns], rows))
    for header, rows in [(["Task", *columns, "Human", "Vote noise"], overview), *of_slices]:
        print_table(header, rows, markdown=markdown)
        if not markdown:
            say()


def _print_notes(result: Score, markdown: bool) -> None:
    """Print what a reader of the tables should know, and then the signature."""
    notes = list(dict.fromkeys(task.why_no_noise for task in result.tasks.values() if task.why_no_noise))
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
        _print_score_csv(result)
    else:
        _print_score_tables(result, format == "markdown", metrics)
        _print_notes(result, format == "markdown")
    warn(result.warnings)


def _format_items(rows: Sequence[Mapping[str, Any]], path: Path) -> str:
    """Return the rows of --per-item as CSV or a JSON array if the name ends so, and else as JSON Lines."""
    if path.suffix.casefold() != ".csv":
        return "".join(json_for(path, rows))
    header = list(dict.fromkeys(itertools.chain.from_iterable(rows)))  # tasks with other labels add columns
    return csv_table(header, ([row.get(key) for key in header] for row in rows))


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
    by: opt.ByOption = None,
    per_item: Annotated[
        Path | None, typer.Option("--per-item", help="Also write each item's figures: JSON Lines, .json or .csv.")
    ] = None,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Score predictions, with 95% intervals, beside the human bound and the noise in the votes."""
    chosen, named = metric_keys(metric or ()), _one_system(files)
    tasks = gold.load(task)
    if per_item:
        if str(per_item) == "-" or per_item.suffix.casefold() in (".gz", ".parquet", ".tsv", ".xlsx"):
            raise UsageError("--per-item needs a file name that ends in .jsonl, .json or .csv.")
        check_writable(per_item, [*files_of([named]), *tasks.files, *opt.files_of_by(by)])
    system = open_given(named, tasks, split.value, reading.parsed(files_of([named])))
    result = score_system(system, opt.one_by(by))
    check_measured(chosen, (key for each in result.tasks.values() for key in each.metrics))
    if per_item:
        write_file(per_item, _format_items(result.per_item(), per_item))
        note(f"Wrote {sum(each.n for each in result.tasks.values()):,} items to {per_item}.")
    print_score(result, format, chosen)


def _cells(row: "Difference", with_slices: bool) -> list[str]:
    """Return one difference as a row of the table. Its last cell says which system is better, if that is clear."""
    start = [f"{row.task} (PARTIAL)" if row.partial else row.task]
    if with_slices:
        start += [row.slice or "(all)", f"{row.n:,}"]
    start.append(METRICS[row.metric].title)
    if row.difference is None:
        return [*start, "undefined", "-", "-", "-"]
    figure = f"{row.difference:+.4f}" + (f" [{row.ci[0]:+.4f}, {row.ci[1]:+.4f}]" if row.ci else "")
    if row.p_holm is None:
        return [*start, figure, "-", "-", "too small"]
    better = "B" if (row.difference < 0) == METRICS[row.metric].lower_is_better else "A"
    return [*start, figure, f"{row.p_value:.4f}", f"{row.p_holm:.4f}", better if row.p_holm < LEVEL else "unclear"]


def _print_comparison_tables(result: "Comparison", markdown: bool) -> None:
    """Print a table for each system against the reference, and then the note and the signature."""
    text, bullet = (markdown_text, "- ") if markdown else (one_line, "")
    where = ["Task", "Slice", "n"] if result.by else ["Task"]
    for a, b in dict.fromkeys((row.a, row.b) for row in result.comparisons):
        say(f"{bullet}A: {text(a)}\n{bullet}B: {text(b)}\n")
        rows = [_cells(row, bool(result.by)) for row in result.comparisons if row.b == b]
        print_table([*where, "Metric", "B - A [95% interval]", "p", "p Holm", "Better"], rows, markdown=markdown)
        say()
    say(f"{text(result.note)}\n\n`{result.signature}`" if markdown else f"{text(result.note)}\n{result.signature}")


def _print_comparison_csv(result: "Comparison") -> None:
    header = ["a", "b", "task", "metric", "difference", "ci_low", "ci_high", "p_value", "p_holm", "n", "partial"]
    if result.by:
        header += ["slice", "too_small"]
    rows = []
    for row in result.comparisons:
        low, high = row.ci or (None, None)
        values = asdict(row) | {"ci_low": low, "ci_high": high}
        rows.append([values[key] for key in header])
    say(csv_table(header, rows), end="")
    note(one_line(result.note))


@opt.with_groups
def compare(
    systems: Annotated[
        list[str],
        typer.Argument(metavar="A B...", help="A file, an entry's folder, or `NAME=GLOB`; A is the reference."),
    ],
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    metric: opt.Metrics = None,
    by: opt.ByOption = None,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Say which differences between systems are real: paired intervals, a permutation test, Holm's correction."""
    from dnli_bench.scoring.comparison import compare_systems  # a plain `score` is spared the import

    named = find_systems(systems)
    tasks, options = gold.load(task), reading.parsed(files_of(named))
    opened = [open_given(each, tasks, split.value, options) for each in named]
    result = compare_systems(opened, metric or (), opt.one_by(by))
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_comparison_csv(result)
    else:
        _print_comparison_tables(result, format == "markdown")
    warn(result.warnings)


@opt.with_groups
def validate(
    files: opt.Parts,
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    strict: Annotated[bool, typer.Option("--strict", help="Accept only format 1, as its JSON Schema has it.")] = False,
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "lewidi"],
        typer.Option("--format", help="`lewidi` writes the run as that shared task's files."),
    ] = "table",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The folder for --format lewidi.")] = None,
) -> None:
    """Check predictions without showing a score. Every problem is reported at once."""
    if output and format != "lewidi":
        raise UsageError("-o goes with --format lewidi.")
    options = replace(reading.parsed(files), strict=strict)
    submission = open_submission(files, gold.load(task), split.value, options)
    warnings, tasks = warnings_about(submission), {}
    for name, aligned in submission.tasks.items():
        size = len(aligned.covered(split))
        tasks[name] = {"split": split.value, "n": size, "partial": size < len(aligned.task.rows(split))}
    if format == "lewidi":
        lewidi.write_files(submission, output or Path())
    elif format == "json":
        print_json({"format": 1, "valid": True, "tasks": tasks, "warnings": warnings})
    elif format == "csv":
        rows = [[name, *found.values()] for name, found in tasks.items()]
        say(csv_table(["task", "split", "n", "partial"], rows), end="")
    else:
        cells = [
            [name, split.value, f"{found['n']:,}", "valid, PARTIAL" if found["partial"] else "valid"]
            for name, found in tasks.items()
        ]
        print_table(["Task", "Split", "n", "Result"], cells, markdown=format == "markdown")
    warn(warnings)


class SchemaKind(StrEnum):
    predictions = "predictions"
    task = "task"


def schema(kind: Annotated[SchemaKind, typer.Argument(metavar="[KIND]")] = SchemaKind.predictions) -> None:
    """Print the JSON Schema of one line of a predictions file or, with `task`, of a task file."""
    file = task_files.SCHEMA_FILE if kind == SchemaKind.task else SCHEMA_FILE
    say(file.read_text(encoding="utf-8").rstrip())
