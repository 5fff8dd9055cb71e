"""What the board says beside its tables: where the best entry stands, which model to use, and what size buys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import ALL
from dnli_bench.board.views import Board, Row, View, badness

_SCORE_TICKS = 5
_MOST_PICKS = 3


@dataclass(frozen=True)
class Standing:
    """The best entry of all ranked tracks among the references, on one task."""

    view: View
    best: Row

    @property
    def rows(self) -> list[Row]:
        return [row for row in self.view.rows if row is self.best or row in self.view.references]

    @property
    def measure(self) -> str:
        where = "mean of the three ChaosNLI tasks" if self.view.task == OVERALL else self.view.task_title
        if self.view.main.lower_is_better:
            return f"Distance from people's votes ({self.view.main.title}, {where}). Lower is better."
        if self.view.main.is_mean:
            return f"Agreement with people's votes ({self.view.main.title}, {where}). Higher is better."
        return f"Correlation with people's judgements ({self.view.main.title}, {where}). Higher is better."

    def length(self, row: Row) -> str:
        return f"{max(row.value or 0, 0) / max(0.01, *(other.value or 0 for other in self.rows)):.1%}"


def standing(tables: Sequence[View]) -> Standing | None:
    """Return the standing on the first task that has a ranked entry."""
    leaders = (Standing(view, row) for view in tables if view.track == ALL for row in view.entries if row.rank == 1)
    return next(leaders, None)


def best_for_their_size(view: View, rows: Sequence[Row]) -> list[Row]:
    """Return the rows that beat every smaller one, from the best down. One of unknown size counts as the largest."""
    found: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.parameters or math.inf, badness(view.main, row.value))):
        if not found or badness(view.main, row.value) < badness(view.main, found[-1].value):
            found.append(row)
    return found[::-1]


@dataclass(frozen=True)
class Advice:
    """The entries that anyone can run, and that no smaller such entry beats on one task. `picks` says why each."""

    view: View
    picks: list[tuple[str, Row]]

    @property
    def basis(self) -> str:
        better = "lower" if self.view.main.lower_is_better else "higher"
        return (
            "These are chosen from the ranked entries that are ready to run, having a saved predictor, by "
            f"{self.view.main.title} on {self.view.task_title} ({better} is better)."
        )


def advice(board: Board, tables: Sequence[View]) -> Advice | None:
    """Advise on the task that the most ready entries cover, and of several such, on the largest."""
    ready = [(view, [row for row in view.entries if row.predict and row.rank]) for view in tables if view.track == ALL]
    if not any(rows for _, rows in ready):
        return None
    view, rows = max(ready, key=lambda pair: (len(pair[1]), board["references"][pair[0].task]["n"]))
    best, *smaller = best_for_their_size(view, rows)
    picks = [("The best", best), *(("Smaller", row) for row in smaller[:-1][: _MOST_PICKS - 2])]
    if smaller:
        picks.append(("The smallest", smaller[-1]))
    return Advice(view, picks)


@dataclass(frozen=True)
class SizePlot:
    """Entries' scores against their parameters, on a logarithmic axis. `sizes` and `scores` are the axes' ticks."""

    rows: list[Row]
    front: list[Row]
    sizes: list[float]
    scores: list[float]

    def x(self, parameters: float) -> str:
        return f"{math.log(parameters / self.sizes[0]) / math.log(self.sizes[-1] / self.sizes[0]):.1%}"

    def y(self, score: float) -> str:
        return f"{(self.scores[-1] - score) / (self.scores[-1] - self.scores[0]):.1%}"


def _score_ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers, evenly spaced, from below `low` to above `high`."""
    steps = (digit * 10.0**power for power in range(-2, 9) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step < _SCORE_TICKS)
    return [round(index * step, 2) for index in range(math.ceil(low / step) - 1, math.floor(high / step) + 2)]


def size_plot(view: View) -> SizePlot | None:
    """Return the plot of a table's entries, folded ones included, if two or more state their parameters."""
    rows = [row for row in view.entries if row.parameters and row.value is not None and not row.flagged]
    if len(rows) < 2:
        return None
    powers, values = [math.log10(row.parameters or 1) for row in rows], [row.value or 0.0 for row in rows]
    sizes = [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
    return SizePlot(rows, best_for_their_size(view, rows), sizes, _score_ticks(min(values), max(values)))
