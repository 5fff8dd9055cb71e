"""A table's figures as JSON, CSV and Markdown."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dnli_bench.tables.figures import Tabulation, TaskFigures
from dnli_bench.tables.panels import Cell, Panel, caption
from dnli_bench.text import csv_table, markdown_table, markdown_text


def _result(figures: TaskFigures, system: str) -> dict[str, Any]:
    metrics = {
        key: asdict(figure) | {"ci": figure.ci and list(figure.ci), "values": list(figure.values)}
        for key, figure in figures.systems[system].items()
    }
    return {"n": len(figures.items), "partial": figures.partial, "metrics": metrics}


def as_dict(table: Tabulation) -> dict[str, Any]:
    systems = []
    for name, runs in table.runs.items():
        tasks = {each.task.name: _result(each, name) for each in table.tasks if name in each.systems}
        systems.append({"name": name, "runs": runs, "tasks": tasks})
    return {
        "format": 1,
        "signature": table.signature,
        "systems": systems,
        "references": {each.task.name: each.references for each in table.tasks},
        "warnings": table.warnings,
    }


def as_csv(table: Tabulation) -> str:
    header = "system runs task n partial metric value sd ci_low ci_high best level_with_best signature"
    rows = []
    for each in table.tasks:
        where = [each.task.name, len(each.items), each.partial]
        for name, figures in each.systems.items():
            for key, figure in figures.items():
                numbers = [figure.value, figure.sd, *(figure.ci or (None, None))]
                marks = [figure.best, figure.level_with_best]
                rows.append([name, table.runs[name], *where, key, *numbers, *marks, table.signature])
    return csv_table(header.split(), rows)


def _markdown_cell(cell: Cell) -> str:
    if cell.is_best:
        return str(cell).replace(cell.value, f"**{cell.value}**", 1)
    return str(cell)


def as_markdown(table: Tabulation, panels: Sequence[Panel]) -> str:
    blocks = []
    for panel in panels:
        rows = [
            [markdown_text(row.name), str(row.runs or ""), *map(_markdown_cell, row.cells)]
            for row in panel.systems + panel.references
        ]
        blocks.append(markdown_table([*map(markdown_text, panel.header)], rows))
    return "\n".join([*blocks, f"{caption(table, 'Bold')} `{table.signature}`"])
