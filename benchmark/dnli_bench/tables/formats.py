"""A table's figures as JSON, CSV and Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from dnli_bench.tables.figures import Figure, SliceFigures, Tabulation, TaskFigures
from dnli_bench.tables.panels import Cell, Panel, caption
from dnli_bench.text import csv_table, markdown_table, markdown_text


def _metrics_as_dict(figures: Mapping[str, Figure]) -> dict[str, Any]:
    return {
        key: asdict(figure) | {"ci": list(figure.ci) if figure.ci else None, "values": list(figure.values)}
        for key, figure in figures.items()
    }


def _task_as_dict(task: TaskFigures, system: str) -> dict[str, Any]:
    found = {"n": len(task.items), "partial": task.partial, "metrics": _metrics_as_dict(task.systems[system])}
    if task.slices:
        found["slices"] = {
            part.name: {"n": part.n, "too_small": part.too_small, "metrics": _metrics_as_dict(part.systems[system])}
            for part in task.slices
        }
    return found


def as_dict(table: Tabulation) -> dict[str, Any]:
    """Return what `table --format json` prints."""
    systems = []
    for name, runs in table.runs.items():
        tasks = {each.task.name: _task_as_dict(each, name) for each in table.tasks if name in each.systems}
        systems.append({"name": name, "runs": runs, "tasks": tasks})
    found: dict[str, Any] = {"format": 1, "signature": table.signature}
    if table.slicing:
        found["by"] = table.slicing.by
    references = {each.task.name: each.references for each in table.tasks}
    return found | {"systems": systems, "references": references, "warnings": table.warnings}


def as_csv(table: Tabulation) -> str:
    """Return a row for each task, slice, system and metric. A whole task's rows have no slice."""
    rows = []
    for task in table.tasks:
        for part in [SliceFigures("", len(task.items), False, task.systems), *task.slices]:
            for name, figures in part.systems.items():
                for key, figure in figures.items():
                    low, high = figure.ci or (None, None)
                    row = {"system": name, "runs": table.runs[name], "task": task.task.name, "n": part.n}
                    row |= {"partial": task.partial, "metric": key, "value": figure.value, "sd": figure.sd}
                    row |= {"ci_low": low, "ci_high": high, "best": figure.best}
                    row |= {"level_with_best": figure.level_with_best, "signature": table.signature}
                    if table.slicing:
                        row |= {"slice": part.name, "too_small": part.too_small}
                    rows.append(row)
    return csv_table(list(rows[0]), [list(row.values()) for row in rows])


def _markdown_cell(cell: Cell) -> str:
    marked = replace(cell, value=f"**{cell.value}**") if cell.is_best else cell
    return f"{marked} {cell.interval}".strip()


def as_markdown(table: Tabulation, panels: Sequence[Panel]) -> str:
    """Return a Markdown table for each panel, and then the caption with the signature."""
    blocks = []
    for panel in panels:
        rows = [
            [markdown_text(row.name), str(row.runs or ""), *map(_markdown_cell, row.cells)]
            for row in panel.systems + panel.references
        ]
        blocks.append(markdown_table([*map(markdown_text, panel.header)], rows))
    return "\n".join([*blocks, f"{markdown_text(caption(table, 'Bold'))} `{table.signature}`"])
