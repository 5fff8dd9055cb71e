"""A table's figures laid out in rows and columns, with its caption: what the terminal, Markdown and LaTeX share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dnli_bench.board.published import papers_best
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.slices import TOO_SMALL_NOTE
from dnli_bench.tables.figures import HUMAN, PAPER, Figure, SliceFigures, Tabulation, TaskFigures
from dnli_bench.text import listed

LEVEL_MARK = "†"
_MOST_COLUMNS_WITH_SD, _MOST_COLUMNS = 4, 6  # what a page of a paper takes beside the names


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
class Row:
    """One line of a panel. `runs` is None for a row of quoted figures, such as Human."""

    name: str
    runs: int | None
    cells: list[Cell]


@dataclass(frozen=True)
class Panel:
    """Tasks side by side. `groups` has each one's title and the headings of its columns."""

    groups: list[tuple[str, list[str]]]
    systems: list[Row]
    references: list[Row]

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
    digits = table.digits
    columns = [(each, metric) for each in tasks for metric in each.metrics]
    systems = [
        Row(name, runs, [_cell(each.systems.get(name, {}).get(key), digits, with_intervals) for each, key in columns])
        for name, runs in table.runs.items()
        if any(name in each.systems for each in tasks)
    ]
    references = [
        Row(name, None, [_quoted_cell(each.references.get(name, {}).get(metric), digits) for each, metric in columns])
        for name in (PAPER, HUMAN)
        if any(name in each.references for each in tasks)
    ]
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


def _about_marks(table: Tabulation, best_mark: str) -> list[str]:
    """Return the caption's sentences on the marks for the best system and for those level with it."""
    counts, sentences = set(table.runs.values()), []
    sets = [each.systems for each in table.tasks] + [part.systems for each in table.tasks for part in each.slices]
    if any(figure.best for figures in sets for row in figures.values() for figure in row.values()):
        test = "a t-test over items" if counts == {1} else "a t-test over items and runs"
        sentences.append(
            f"{best_mark} marks the best system, and {LEVEL_MARK} any that {test} cannot tell from it "
            "(5%, with Holm's correction)."
        )
        if table.slicing:
            sentences.append("The correction spans a task's slices.")
        if 1 in counts:
            sentences.append("A single run hides the spread over seeds.")
    if table.saw_votes:
        ending = ", and so cannot be marked as the best" if table.unranked else ""
        sentences.append(f"{listed(table.saw_votes)} may have been fitted on votes of this split{ending}.")
    return sentences


def _about_references(table: Tabulation) -> list[str]:
    """Return the caption's sentences on the rows that are quoted from the paper."""
    methods: dict[str, list[str]] = {}
    for each in table.tasks:
        if PAPER in each.references:
            methods.setdefault(papers_best(each.task.name), []).append(each.title)
    sentences = []
    if methods:
        which = [*methods] if len(methods) == 1 else [f"{', '.join(on)}: {method}" for method, on in methods.items()]
        sentences.append(f"{PAPER} is that paper's best method, as reported ({'; '.join(which)}).")
    if any(HUMAN in each.references for each in table.tasks):
        sentences.append("Human is its authors' estimate." if methods else f"Human is the estimate of {PAPER}.")
    return sentences


def notes_on(table: Tabulation, best_mark: str) -> list[str]:
    """Return the sentences that explain a table's marks, reference rows and slices."""
    sentences = [*_about_marks(table, best_mark), *_about_references(table)]
    if table.slicing:
        sentences.append(table.slicing.meaning)
    if any(part.too_small for each in table.tasks for part in each.slices):
        sentences.append(TOO_SMALL_NOTE)
    return sentences


def caption(table: Tabulation, best_mark: str) -> str:
    """Return the table's caption as plain text, without the signature."""
    counts, opening = set(table.runs.values()), f"Results on the {table.split} split"
    if counts != {1}:
        opening += ": mean ± standard deviation over " + (f"{max(counts)} runs" if len(counts) == 1 else "runs")
    sentences = [f"{opening}.", *notes_on(table, best_mark)]
    if table.slicing:
        sentences.append("Brackets are 95% bootstrap intervals over items.")
    return " ".join(sentences)
