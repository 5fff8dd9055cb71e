"""`dnli-bench compare`."""

from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.comparison import Comparison, Difference, compare_systems
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.predictions.systems import files_of, find_systems, open_given
from dnli_bench.progress import note
from dnli_bench.text import csv_table, markdown_text, one_line

EXAMPLES = {"compare": ["compare softmax.jsonl mc_dropout.jsonl", "compare a-dev.json,a-test.json b.jsonl"]}


def _cells(row: Difference) -> list[str]:
    start = [row.task + " (PARTIAL)" * row.partial, METRICS[row.metric].title]
    if row.difference is None or row.p_holm is None:
        return [*start, "undefined", "-", "-", "-"]
    better = "B" if (row.difference < 0) == METRICS[row.metric].lower_is_better else "A"
    figure = f"{row.difference:+.4f}" + (f" [{row.ci[0]:+.4f}, {row.ci[1]:+.4f}]" if row.ci else "")
    return [*start, figure, f"{row.p_value:.4f}", f"{row.p_holm:.4f}", better if row.p_holm < 0.05 else "unclear"]


def _print_tables(result: Comparison, markdown: bool) -> None:
    text = markdown_text if markdown else one_line
    for a, b in dict.fromkeys((row.a, row.b) for row in result.comparisons):
        say(f"{'- ' * markdown}A: {text(a)}\n{'- ' * markdown}B: {text(b)}\n")
        rows = [_cells(row) for row in result.comparisons if row.b == b]
        print_table(["Task", "Metric", "B - A [95% interval]", "p", "p Holm", "Better"], rows, markdown=markdown)
        say()
    say(f"{result.note}\n\n`{result.signature}`" if markdown else f"{result.note}\n{result.signature}")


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
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Say which differences between systems are real: paired intervals, a permutation test, Holm's correction."""
    named = find_systems(systems)
    tasks, options = gold.load(task), reading.parsed(files_of(named))
    result = compare_systems([open_given(each, tasks, split.value, options) for each in named], metric or ())
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        header = ["a", "b", "task", "metric", "difference", "ci_low", "ci_high", "p_value", "p_holm", "n", "partial"]
        rows = [
            [
                r.a,
                r.b,
                r.task,
                r.metric,
                r.difference,
                *(r.ci or (None, None)),
                r.p_value,
                r.p_holm,
                r.n,
                str(r.partial).lower(),
            ]
            for r in result.comparisons
        ]
        print(csv_table(header, rows), end="")
        note(result.note)
    else:
        _print_tables(result, format == "markdown")
    warn(result.warnings)
