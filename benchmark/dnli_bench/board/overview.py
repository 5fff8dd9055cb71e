"""What the board says beside its tables: where the best entry stands, which model to use, and what size buys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import ALL
from dnli_bench.board.views import Board, Row, View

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
    def caption(self) -> str:
        where = "mean of the three ChaosNLI tasks" if self.view.task == OVERALL else self.view.task_title
        if self.view.main.lower_is_better:
            return f"Distance from people's votes ({self.view.main.title}, {where}). Lower is better."
        if self.view.main.is_mean:
            return f"Agreement with people's votes ({self.view.main.title}, {where}). Higher is better."
        return f"Correlation with people's judgements ({self.view.main.title}, {where}). Higher is better."

    def bar_length(self, row: Row) -> str:
        """Return the length of a row's bar, as a CSS percentage of the longest."""
        longest = max(0.01, *(other.value or 0 for other in self.rows))
        return f"{max(row.value or 0, 0) / longest:.1%}"


def standing(tables: Sequence[View]) -> Standing | None:
    """Return the standing on the first task that has a ranked entry."""
    for view in tables:
        for row in view.entries:
            if view.track == ALL and row.rank == 1:
                return Standing(view, row)
    return None


def best_for_their_size(view: View, rows: Sequence[Row]) -> list[Row]:
    """Return the rows that beat every smaller one, from the best down. One of unknown size counts as the largest."""
    found: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.parameters or math.inf, view.main.sort_key(row.value))):
        if not found or view.main.sort_key(row.value) < view.main.sort_key(found[-1].value):
            found.append(row)
    return found[::-1]


@dataclass(frozen=True)
class Advice:
    """The entries to recommend: those that anyone can run, and that no smaller such entry beats on one task.

    `picks` has each entry with the reason for it, such as "The smallest".
    """

    view: View
    picks: list[tuple[str, Row]]

    @property
    def basis(self) -> str:
        """The sentence that says how the entries were chosen."""
        return (
            "These are chosen from the ranked entries that are ready to run, having a saved predictor, by "
            f"{self.view.main.title} on {self.view.task_title} ({self.view.main.better} is better)."
        )


def advice(board: Board, tables: Sequence[View]) -> Advice | None:
    """Return the advice for the task that the most runnable entries cover, and of several such, the largest."""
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
    """A plot of entries' scores against their parameters, on a logarithmic axis.

    `front` has the entries that beat every smaller one. `sizes` and `scores` are the ticks of the two axes.
    """

    rows: list[Row]
    front: list[Row]
    sizes: list[float]
    scores: list[float]

    def x(self, parameters: float) -> str:
        """Return the place of a size on the axis, as a CSS percentage from the left."""
        return f"{math.log(parameters / self.sizes[0]) / math.log(self.sizes[-1] / self.sizes[0]):.1%}"

    def y(self, score: float) -> str:
        """Return the place of a score on the axis, as a CSS percentage from the top."""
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
