"""`dnli-bench table`."""

import textwrap
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.cli.slice_option import ByOption, one_by
from dnli_bench.metrics.catalogue import metric_keys
from dnli_bench.predictions.systems import files_of, find_systems, open_system
from dnli_bench.tables.figures import Tabulation, tabulate
from dnli_bench.tables.latex import lacks_glyphs
from dnli_bench.tables.panels import Cell, caption, panels_of
from dnli_bench.tables.table import Table
from dnli_bench.text import one_line, quoted

EXAMPLES = {
    "table": [
        "table 'Softmax=runs/softmax.seed*.jsonl' 'Ours=runs/ours.seed*.jsonl' --format latex",
        "table submissions/stacked run.jsonl --metric jsd",
    ]
}

Systems = Annotated[
    list[str],
    typer.Argument(metavar="SYSTEM...", help="A file, an entry's folder, or `NAME=GLOB`, where each file is a run."),
]


class TableFormat(StrEnum):
    table = "table"
    latex = "latex"
    markdown = "markdown"
    csv = "csv"
    json = "json"


def _cell(cell: Cell) -> str:
    """Return a figure for the terminal, where * stands for bold."""
    mark = "*" if cell.is_best else ""
    return " ".join(filter(None, [str(cell), mark, cell.interval]))


def _print_panels(figures: Tabulation, wide: bool | None) -> None:
    for panel in panels_of(figures, wide):
        rows = [[row.name, str(row.runs or ""), *map(_cell, row.cells)] for row in panel.systems + panel.references]
        print_table([*map(one_line, panel.header)], rows)
        say()
    say(f"{textwrap.fill(caption(figures, '*'), 100)}\n{figures.signature}")


@opt.with_groups
def table(
    systems: Systems,
    *,
    metric: opt.Metrics = None,
    by: ByOption = None,
    format: Annotated[TableFormat, typer.Option("--format")] = TableFormat.table,
    digits: Annotated[int, typer.Option("--digits", min=1, max=10, help="Decimals to show.")] = 4,
    wide: Annotated[
        bool | None, typer.Option("--wide/--tall", help="Tasks side by side, or in blocks. Default: wide if it fits.")
    ] = None,
    references: Annotated[
        bool, typer.Option("--references/--no-references", help="Rows for people and for the paper's best.")
    ] = True,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
) -> None:
    """Make a table of systems: mean ± sd over runs, the best, and those level with it."""
    if not metric and format in ("json", "csv"):
        metric = ["all"]
    metrics, named = metric_keys(metric or ()), find_systems(systems)
    tasks, options = replace(gold.load(task), may_lack_own=True), reading.parsed(files_of(named))
    opened = [open_system(each, tasks, split.value, options) for each in named]
    figures = tabulate(opened, metrics, digits, references, gold.title, one_by(by))
    result = Table(figures)
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        print(result.to_csv(), end="")
    elif format == "markdown":
        say(result.to_markdown(wide=wide))
    elif format == "latex":
        say(result.to_latex(wide=wide))
        warn(
            f"pdflatex cannot set all of {quoted(name)}, so it has code points in the table. Choose another name."
            for name in filter(lacks_glyphs, figures.names)
        )
    else:
        _print_panels(figures, wide)
    warn(result.warnings)
