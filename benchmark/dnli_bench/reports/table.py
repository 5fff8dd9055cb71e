"""Systems side by side for a paper: a table's rows and columns, its formats, and the `table` that users call."""

import itertools
import os
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import csv_table, one_line
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.catalogue import METRICS, metric_keys
from dnli_bench.predictions.rows import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.systems import Run, TaskChoice, TaskLoader, find_systems, open_runs, open_system
from dnli_bench.reports.figures import REFERENCES, Figure, SliceFigures, Tabulation, TaskFigures, papers_best, tabulate
from dnli_bench.reports.pages import render
from dnli_bench.scoring.slices import FEWEST_ITEMS, By

LEVEL_MARK = "†"
_MOST_COLUMNS_WITH_SD, _MOST_COLUMNS = 4, 6  # what a page of a paper takes beside the names

_LATEX = tomllib.loads(Path(__file__).with_name("latex.toml").read_text(encoding="utf-8"))
_SIGNS: dict[str, str] = _LATEX["signs"]
_ACCENTS: dict[str, str] = _LATEX["accents"]
_LONG_NAME = 24
_CHARACTERS_IN_A_COLUMN = 48  # of a two-column paper, in small type


@dataclass(frozen=True)
class Cell:
    """One figure as text. `interval` is empty where it is not to be shown."""

    value: str
    sd: str = ""
    is_best: bool = False
    is_level: bool = False
    interval: str = ""

    def __str__(self) -> str:
        text = f"{self.value} ± {self.sd}" if self.sd else self.value
        return f"{text} {LEVEL_MARK}" if self.is_level else text


@dataclass(frozen=True)
class PanelRow:
    """One line of a panel. `runs` is None for a row of quoted figures, such as Human."""

    name: str
    runs: int | None
    cells: list[Cell]


@dataclass(frozen=True)
class Panel:
    """Tasks side by side. `groups` has each one's title and the headings of its columns."""

    groups: list[tuple[str, list[str]]]
    systems: list[PanelRow]
    references: list[PanelRow]

    @property
    def headings(self) -> list[str]:
        return [heading for _, headings in self.groups for heading in headings]

    @property
    def header(self) -> list[str]:
        """The headings of all columns in one row, for formats that cannot span them."""
        if len(self.groups) == 1:
            return [self.groups[0][0], "Runs", *self.headings]
        return ["System", "Runs", *(f"{title} {each}" for title, headings in self.groups for each in headings)]


def _cell(figure: Figure | None, digits: int, with_interval: bool) -> Cell:
    """Format a system's figure. `figure` is None if the system does not cover the task."""
    if figure is None:
        return Cell("–")
    if figure.value is None:
        return Cell("undefined")
    sd = "" if figure.sd is None else f"{figure.sd:.{digits}f}"
    interval = f"[{figure.ci[0]:z.{digits}f}, {figure.ci[1]:z.{digits}f}]" if figure.ci and with_interval else ""
    return Cell(f"{figure.value:z.{digits}f}", sd, figure.best, figure.level_with_best and not figure.best, interval)


def _quoted_cell(value: float | None, digits: int) -> Cell:
    """Format a figure that is quoted from a paper, with no more decimals than the paper gives."""
    if value is None:
        return Cell("–")
    published_digits = 2 if round(value, 2) == value else 4
    return Cell(f"{value:.{min(digits, published_digits)}f}")


def panel_of(table: Tabulation, tasks: Sequence[TaskFigures], with_intervals: bool = False) -> Panel:
    """Lay out some tasks side by side, with a row for each system or reference that covers any of them."""
    columns = [(each, metric) for each in tasks for metric in each.metrics]
    systems, references = [], []
    for name, runs in table.runs.items():
        if any(name in each.systems for each in tasks):
            cells = [_cell(each.systems.get(name, {}).get(key), table.digits, with_intervals) for each, key in columns]
            systems.append(PanelRow(name, runs, cells))
    for name in REFERENCES:
        if any(name in each.references for each in tasks):
            cells = [_quoted_cell(each.references.get(name, {}).get(key), table.digits) for each, key in columns]
            references.append(PanelRow(name, None, cells))
    titles = [f"{each.title} (PARTIAL, n = {len(each.items):,})" if each.partial else each.title for each in tasks]
    groups = [
        (title, [METRICS[key].heading for key in each.metrics]) for title, each in zip(titles, tasks, strict=True)
    ]
    return Panel(groups, systems, references)


def slice_panel(table: Tabulation, task: TaskFigures, part: SliceFigures) -> Panel:
    """Lay out one slice. Its figures have their intervals, since a slice's are much wider than the whole task's."""
    size = f"n = {part.n:,}, too small" if part.too_small else f"n = {part.n:,}"
    as_task = replace(task, title=f"{task.title}: {part.name} ({size})", partial=False, systems=part.systems)
    return panel_of(table, [replace(as_task, references={})], with_intervals=True)


def panels_of(table: Tabulation, wide: bool | None) -> list[Panel]:
    """Return the tasks in one wide panel or in one each, followed by a panel for each slice.

    If `wide` is None, the tasks share a panel if that fits a page.
    """
    if wide is None:
        most = _MOST_COLUMNS_WITH_SD if max(table.runs.values()) > 1 else _MOST_COLUMNS
        wide = sum(len(each.metrics) for each in table.tasks) <= most
    panels = [panel_of(table, table.tasks)] if wide else [panel_of(table, [each]) for each in table.tasks]
    return panels + [slice_panel(table, task, part) for task in table.tasks for part in task.slices]


def caption(table: Tabulation, best_mark: str) -> str:
    """Return the table's caption as plain text, without the signature."""
    return render("caption.txt", table=table, best_mark=best_mark, papers_best=papers_best, fewest_items=FEWEST_ITEMS)


def _latex_character(character: str) -> str | None:
    """Return the LaTeX for one character, or None if pdflatex cannot set it."""
    if character in _SIGNS or character.isascii():
        return _SIGNS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return None


def _normalised(text: str) -> str:
    """Return the text on one line, with each letter and its accent composed into one character."""
    return unicodedata.normalize("NFC", one_line(text))


def lacks_glyphs(text: str) -> bool:
    """Say whether the text has a character that pdflatex cannot set."""
    return any(_latex_character(character) is None for character in _normalised(text))


def _latex_text(text: str, may_break_after: str = "") -> str:
    """Return plain text escaped for LaTeX. A character that pdflatex cannot set becomes its code point.

    A line may break after each of the characters in `may_break_after`.
    """
    clean, parts = _normalised(text), []
    for character, following in itertools.zip_longest(clean, clean[1:]):
        parts.append(_latex_character(character) or f"[U+{ord(character):04X}]")
        if character == "-" == following:
            parts.append("{}")  # or two hyphens would be a dash
        if character in may_break_after:
            parts.append(r"\allowbreak{}")
    return "".join(parts)


def _fits_a_column(panel: Panel, with_runs: bool) -> bool:
    """Estimate, from its number of characters, whether a panel fits one column of a two-column paper."""
    rows = panel.systems + panel.references
    names = min(_LONG_NAME, max(len(row.name) for row in rows))
    figures = 0
    for place, heading in enumerate(panel.headings):
        cells = [row.cells[place] for row in rows]
        figures += max(len(heading), *(max(len(str(cell)), len(cell.interval)) for cell in cells))
    runs = 6 if with_runs else 0
    return names + runs + max(figures, sum(len(title) for title, _ in panel.groups)) <= _CHARACTERS_IN_A_COLUMN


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

    def _rendered(self, template: str, **values: Any) -> str:
        return render(template, table=self._figures, caption=caption(self._figures, "Bold"), **values).strip()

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
        panels, with_runs = panels_of(self._figures, wide), len(set(self._figures.runs.values())) > 1
        is_narrow = all(_fits_a_column(panel, with_runs) for panel in panels)
        layout = {"with_runs": with_runs, "is_narrow": is_narrow, "long_name": _LONG_NAME}
        return self._rendered("table.tex", panels=panels, latex=_latex_text, **layout)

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
        return self._rendered("table.md", panels=panels_of(self._figures, wide))

    def to_csv(self) -> str:
        """Return the table's figures as CSV.

        Returns:
            A header, and a row for each system, task, slice and metric. A whole task's rows have no slice.

        >>> import dnli_bench
        >>> dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo").to_csv().split(",")[:3]
        ['system', 'runs', 'task']
        """
        table, rows = self._figures, []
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

    def to_dict(self) -> dict[str, Any]:
        """Return the table's figures as plain data.

        Returns:
            The dictionary that `table --format json` prints.

        >>> import dnli_bench
        >>> dnli_bench.table({"Even": [[1 / 3] * 3] * 40}, "demo").to_dict()["systems"][0]["name"]
        'Even'
        """
        table, systems = self._figures, []
        for name, runs in table.runs.items():
            tasks = {each.task.name: _task_as_dict(each, name) for each in table.tasks if name in each.systems}
            systems.append({"name": name, "runs": runs, "tasks": tasks})
        found: dict[str, Any] = {"format": 1, "signature": table.signature}
        if table.slicing:
            found["by"] = table.slicing.by
        references = {each.task.name: each.references for each in table.tasks}
        return found | {"systems": systems, "references": references, "warnings": table.warnings}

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

    The table marks the best system of each column, and the runners-up that a test cannot tell from it.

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
