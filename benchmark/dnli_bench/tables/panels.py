"""A table's figures laid out in rows and columns, with its caption: what the terminal, Markdown and LaTeX share."""

from collections.abc import Sequence
from dataclasses import dataclass

from dnli_bench.board.published import papers_best
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.tables.figures import HUMAN, PAPER, Figure, Tabulation, TaskFigures

LEVEL_MARK = "†"
_MOST_COLUMNS_WITH_SD, _MOST_COLUMNS = 4, 6  # what a page of a paper takes beside the names


@dataclass(frozen=True)
class Cell:
    value: str
    sd: str = ""
    is_best: bool = False
    is_level: bool = False

    def __str__(self) -> str:
        return self.value + f" ± {self.sd}" * bool(self.sd) + f" {LEVEL_MARK}" * self.is_level


@dataclass(frozen=True)
class Row:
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


def heading(metric: str) -> str:
    return f"{METRICS[metric].title} {'↓' if METRICS[metric].lower_is_better else '↑'}"


def cell_of(figure: Figure | None, digits: int) -> Cell:
    if figure is None:
        return Cell("–")
    if figure.value is None:
        return Cell("undefined")
    sd = "" if figure.sd is None else f"{figure.sd:.{digits}f}"
    return Cell(f"{figure.value:z.{digits}f}", sd, figure.best, figure.level_with_best and not figure.best)


def _quoted_cell(value: float | None, digits: int) -> Cell:
    """With no more digits than its source gives."""
    return Cell("–" if value is None else f"{value:.{min(digits, 2 if round(value, 2) == value else 4)}f}")


def panel_of(table: Tabulation, tasks: Sequence[TaskFigures]) -> Panel:
    digits = table.digits
    columns = [(each, metric) for each in tasks for metric in each.metrics]
    systems = [
        Row(name, runs, [cell_of(each.systems.get(name, {}).get(metric), digits) for each, metric in columns])
        for name, runs in table.runs.items()
        if any(name in each.systems for each in tasks)
    ]
    references = [
        Row(name, None, [_quoted_cell(each.references.get(name, {}).get(metric), digits) for each, metric in columns])
        for name in (PAPER, HUMAN)
        if any(name in each.references for each in tasks)
    ]
    titles = [each.title + f" (PARTIAL, n = {len(each.items):,})" * each.partial for each in tasks]
    groups = [(title, [*map(heading, each.metrics)]) for title, each in zip(titles, tasks, strict=True)]
    return Panel(groups, systems, references)


def panels_of(table: Tabulation, wide: bool | None) -> list[Panel]:
    """One wide panel, or one for each task. Unless told, wide if it fits a page."""
    if wide is None:
        most = _MOST_COLUMNS_WITH_SD if max(table.runs.values()) > 1 else _MOST_COLUMNS
        wide = sum(len(each.metrics) for each in table.tasks) <= most
    return [panel_of(table, tasks) for tasks in ([table.tasks] if wide else [[each] for each in table.tasks])]


def caption(table: Tabulation, best_mark: str) -> str:
    """Without the signature."""
    counts = set(table.runs.values())
    figures = [figure for each in table.tasks for row in each.systems.values() for figure in row.values()]
    over = f"{max(counts)} runs" if len(counts) == 1 else "runs"
    parts = [f"Results on the {table.split} split" + f": mean ± standard deviation over {over}" * (counts != {1}) + "."]
    if any(figure.best for figure in figures):
        test = "a t-test over items" + " and runs" * (counts != {1})
        parts.append(
            f"{best_mark} marks the best system, and {LEVEL_MARK} any that {test} cannot tell from it "
            "(5%, with Holm's correction)." + " A single run hides the spread over seeds." * (1 in counts)
        )
    methods: dict[str, list[str]] = {}
    for each in (each for each in table.tasks if PAPER in each.references):
        methods.setdefault(papers_best(each.task.name), []).append(each.title)
    if methods:
        which = "; ".join(f"{', '.join(tasks)}: " * (len(methods) > 1) + method for method, tasks in methods.items())
        parts.append(f"{PAPER} is that paper's best method, as reported ({which}).")
    if any(HUMAN in each.references for each in table.tasks):
        parts.append("Human is " + ("its authors' estimate." if methods else f"the estimate of {PAPER}."))
    return " ".join(parts)
