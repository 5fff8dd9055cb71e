"""`dnli-bench table`."""

import textwrap
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.metrics.catalogue import metric_keys
from dnli_bench.tables.figures import Table, tabulate
from dnli_bench.tables.latex import lacks_glyphs, latex_table
from dnli_bench.tables.panels import Cell, Panel, caption, panels_of
from dnli_bench.tables.systems import files_of, find_systems, open_system
from dnli_bench.text import csv_table, markdown_table, markdown_text, quoted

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


def _print_csv(result: Table) -> None:
    header = "system runs task n partial metric value sd ci_low ci_high best level_with_best signature"
    rows = []
    for each in result.tasks:
        where = [each.task.name, len(each.items), str(each.partial).lower()]
        for name, figures in each.systems.items():
            for key, figure in figures.items():
                marks = [str(mark).lower() for mark in (figure.best, figure.level_with_best)]
                numbers = [figure.value, figure.sd, *(figure.ci or (None, None))]
                rows.append([name, result.runs[name], *where, key, *numbers, *marks, result.signature])
    print(csv_table(header.split(), rows), end="")


def _print_panels(result: Table, panels: Sequence[Panel], markdown: bool) -> None:
    def text(cell: Cell) -> str:
        if not cell.is_best:
            return str(cell)
        return str(cell).replace(cell.value, f"**{cell.value}**", 1) if markdown else f"{cell} *"

    escape = markdown_text if markdown else str
    for panel in panels:
        if len(panel.groups) == 1:
            header = [panel.groups[0][0], "Runs", *panel.headings]
        else:
            header = ["System", "Runs", *(f"{title} {each}" for title, headings in panel.groups for each in headings)]
        rows = [[escape(r.name), str(r.runs or ""), *map(text, r.cells)] for r in panel.systems + panel.references]
        if markdown:
            say(markdown_table([*map(escape, header)], rows))
        else:
            print_table(header, rows)
            say()
    if markdown:
        say(f"{caption(result, 'Bold')} `{result.signature}`")
    else:
        say(f"{textwrap.fill(caption(result, '*'), 100)}\n{result.signature}")


@opt.with_groups
def table(
    systems: Systems,
    *,
    metric: opt.Metrics = None,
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
    metrics = metric_keys(metric or ["all"] * (format in ("json", "csv")))
    named = find_systems(systems)
    tasks, options = gold.load(task), reading.parsed(files_of(named))
    opened = [open_system(each, tasks, split.value, options) for each in named]
    result = tabulate(opened, metrics, digits, references, gold.gold)
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    elif format == "latex":
        say(latex_table(result, panels_of(result, digits, wide)))
        warn(
            f"pdflatex cannot set all of {quoted(name)}, so it has code points in the table. Choose another NAME=."
            for name in filter(lacks_glyphs, result.runs)
        )
    else:
        _print_panels(result, panels_of(result, digits, wide), format == "markdown")
    warn(result.warnings)
