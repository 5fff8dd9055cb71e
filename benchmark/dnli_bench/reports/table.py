"""A table's figures as JSON, CSV and Markdown.

`table`, which sets systems side by side for a paper, and the `Table` that it returns.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import csv_table, markdown_table, markdown_text
from dnli_bench.io.python_advice import ARGUMENT_FOR_FLAG, advice_for_python
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.catalogue import metric_keys
from dnli_bench.predictions.rows import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.systems import Run, TaskChoice, TaskLoader, find_systems, open_runs, open_system
from dnli_bench.reports.figures import Figure, SliceFigures, Tabulation, TaskFigures, tabulate
from dnli_bench.reports.panels import Cell, Panel, caption, latex_table, panels_of
from dnli_bench.scoring.slices import By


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


_PYTHON_SPELLINGS = ARGUMENT_FOR_FLAG | {"NAME=": '{"NAME": [RUN, …]}'}


@dataclass(frozen=True, eq=False)
class Table:
    """Systems side by side, as `table` returns them. Printing it gives Markdown, followed by any warnings.

    Attributes:
        warnings: The reasons, if any, why a figure is likely to mislead.

    >>> import dnli_bench
    >>> result = dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo")
    >>> result.warnings
    ()
    """

    _figures: Tabulation = field(repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons, if any, why a figure is likely to mislead."""
        return tuple(self._figures.warnings)

    def to_latex(self, *, wide: bool | None = None) -> str:
        """Return the table in LaTeX.

        Args:
            wide: Whether tasks stand side by side (True) or in blocks (False). By default they stand side by side if
                that fits a page.

        Returns:
            A float with its caption. It needs the package booktabs.

        >>> import dnli_bench
        >>> "tabular" in dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo").to_latex()
        True
        """
        return latex_table(self._figures, panels_of(self._figures, wide))

    def to_markdown(self, *, wide: bool | None = None) -> str:
        """Return the table in Markdown.

        Args:
            wide: As in `to_latex`.

        Returns:
            One table or several, and then the caption.

        >>> import dnli_bench
        >>> result = dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo", metrics="jsd", digits=2)
        >>> result.to_markdown().splitlines()[2]
        '| Even | 1 | 0.41 |'
        """
        return as_markdown(self._figures, panels_of(self._figures, wide))

    def to_csv(self) -> str:
        """Return the table's figures as CSV.

        Returns:
            A header, and a row for each system, task, slice and metric.

        >>> import dnli_bench
        >>> dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo").to_csv().split(",")[:3]
        ['system', 'runs', 'task']
        """
        return as_csv(self._figures)

    def to_dict(self) -> dict[str, Any]:
        """Return the table's figures as plain data.

        Returns:
            The dictionary that `table --format json` prints.

        >>> import dnli_bench
        >>> dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo").to_dict()["systems"][0]["name"]
        'Even'
        """
        return as_dict(self._figures)

    def __str__(self) -> str:
        return "\n".join([self.to_markdown(), *(f"warning: {warning}" for warning in self.warnings)])


def table(
    systems: Mapping[str, Run | Sequence[Run]] | Sequence[PathLike] | PathLike,
    task: TaskChoice = None,
    *,
    metrics: str | Sequence[str] = (),
    digits: int = 4,
    references: bool = True,
    title: str | None = None,
    split: str = "test",
    label_order: str | Sequence[str] | None = None,
    allow_partial: bool = False,
    system: str | None = None,
    data_dir: PathLike | None = None,
    columns: ColumnChoice = None,
    invalid: str | None = None,
    smooth: float = 0.0,
    by: By = None,
) -> Table:
    """Set systems side by side, each with the mean and the standard deviation over its runs.

    The table marks the best system of each column, and those that a test over items and runs cannot tell from it.

    Args:
        systems: Each system's name and its list of runs. A run is anything that `score` takes, and a lone run, a glob
            or an entry's folder may stand for the list. A list of paths and "NAME=GLOB" texts serves too.
        task: A task, its name, or a list of these. By default the uids find it.
        metrics: Keys of metrics, or "all". By default each task gets those that `score` shows.
        digits: The decimals to show. Figures that print alike are the best together.
        references: Whether to add rows for people and for the paper's best method.
        title: The heading over your own gold.

    The other arguments are those of `score`.

    Returns:
        A `Table`. Read its `warnings`: they say when a figure is likely to mislead.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> runs = {"Even": [[1 / 3] * 3] * 40, "Near": [0.7 * task.test.human + 0.1, 0.4 * task.test.human + 0.2]}
    >>> result = dnli_bench.table(runs, task, metrics="jsd")
    >>> [(each["name"], each["runs"]) for each in result.to_dict()["systems"]]
    [('Even', 1), ('Near', 2)]
    """
    with advice_for_python(_PYTHON_SPELLINGS):
        keys, gold = metric_keys(metrics), replace(TaskLoader.of(task, data_dir), may_lack_own=True)
        reading = ReadOptions(
            label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
        )
        if isinstance(systems, Mapping):
            opened = [open_runs(str(name), runs, gold, split, reading) for name, runs in systems.items()]
        else:
            paths = [systems] if isinstance(systems, str | os.PathLike) else list(systems)
            if not all(isinstance(path, str | os.PathLike) for path in paths):
                raise UsageError('Runs in memory need names: table({"Mine": [run]}, task).')
            opened = [open_system(named, gold, split, reading) for named in find_systems([*map(str, paths)])]
        return Table(tabulate(opened, keys, digits, references, title, by))
