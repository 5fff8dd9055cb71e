"""`dnli-bench compare`."""

from dataclasses import asdict
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.cli.slice_option import ByOption, one_by
from dnli_bench.comparison import Comparison, Difference, compare_systems
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.metrics.seeds import LEVEL
from dnli_bench.predictions.systems import files_of, find_systems, open_given
from dnli_bench.progress import note
from dnli_bench.text import csv_table, markdown_text, one_line

EXAMPLES = {"compare": ["compare softmax.jsonl mc_dropout.jsonl --by label", "compare a-dev.json,a-test.json b.jsonl"]}


def _cells(row: Difference, with_slices: bool) -> list[str]:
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


def _print_tables(result: Comparison, markdown: bool) -> None:
    """Print a table for each system against the reference, and then the note and the signature."""
    text, bullet = (markdown_text, "- ") if markdown else (one_line, "")
    where = ["Task", "Slice", "n"] if result.by else ["Task"]
    for a, b in dict.fromkeys((row.a, row.b) for row in result.comparisons):
        say(f"{bullet}A: {text(a)}\n{bullet}B: {text(b)}\n")
        rows = [_cells(row, bool(result.by)) for row in result.comparisons if row.b == b]
        print_table([*where, "Metric", "B - A [95% interval]", "p", "p Holm", "Better"], rows, markdown=markdown)
        say()
    say(f"{text(result.note)}\n\n`{result.signature}`" if markdown else f"{text(result.note)}\n{result.signature}")


def _print_csv(result: Comparison) -> None:
    header = ["a", "b", "task", "metric", "difference", "ci_low", "ci_high", "p_value", "p_holm", "n", "partial"]
    if result.by:
        header += ["slice", "too_small"]
    rows = []
    for row in result.comparisons:
        low, high = row.ci or (None, None)
        values = asdict(row) | {"ci_low": low, "ci_high": high}
        rows.append([values[key] for key in header])
    print(csv_table(header, rows), end="")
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
    by: ByOption = None,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Say which differences between systems are real: paired intervals, a permutation test, Holm's correction."""
    named = find_systems(systems)
    tasks, options = gold.load(task), reading.parsed(files_of(named))
    opened = [open_given(each, tasks, split.value, options) for each in named]
    result = compare_systems(opened, metric or (), one_by(by))
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    else:
        _print_tables(result, format == "markdown")
    warn(result.warnings)
