"""The data that the plots of one task draw, and the names that they draw it under."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dnli_bench.arrays import Floats, PerItem
from dnli_bench.lettering import fitted
from dnli_bench.metrics.measuring import per_item_values
from dnli_bench.tables.figures import TaskFigures
from dnli_bench.tasks.task import Split
from dnli_bench.text import quoted

FONT_SIZE = 8

_FEW_VOTES = 30
_WHOLE_NAME = 300


@dataclass(frozen=True, eq=False)
class PlottedSystem:
    """A system's `runs`, as (runs, n, labels). `index` is its place in the whole report, and gives its colour."""

    name: str
    index: int
    runs: Floats


@dataclass(frozen=True, eq=False)
class PlotData:
    """What the plots of one task draw, and their `width` in inches. `figures` has the task's main metric first."""

    figures: TaskFigures
    gold: Split
    systems: list[PlottedSystem]
    width: float

    @property
    def metric(self) -> str:
        return self.figures.metrics[0]

    @property
    def label_order(self) -> list[int]:
        """The columns of the gold, from the lowest step to the highest if they are a scale."""
        return list(self.gold.scale or range(self.gold.human.shape[1]))

    @property
    def has_few_votes(self) -> bool:
        """Whether items have so few votes that their shares look surer than the people are."""
        return self.gold.vote_totals is not None and bool(np.median(self.gold.vote_totals) < _FEW_VOTES)

    def errors(self, probs: Floats, metric: str) -> PerItem:
        """Return each item's figure, for a metric that is a distance between distributions."""
        return per_item_values(self.gold, probs, probs.argmax(axis=1))[metric]


@dataclass
class PlotNames:
    """Users' names as one plot draws them. A name with no room or no font gets a stand-in, which `key` explains."""

    key: list[str] = field(default_factory=list)

    def drawn(self, name: str, stand_in: str, inches: float, lines: int = 3, points: float = FONT_SIZE) -> str:
        """Return `name` wrapped to fit `lines` of this width, or else `stand_in`, which the key then explains."""
        if text := fitted(name, inches, points, lines):
            return text
        sentence = f"{stand_in} is {quoted(name, _WHOLE_NAME)}."
        if sentence not in self.key:
            self.key.append(sentence)
        return stand_in

    def system(self, system: PlottedSystem, inches: float) -> str:
        """Return a system's name as it is drawn in this width."""
        return self.drawn(system.name, f"System {system.index + 1}", inches)

    def labels(self, labels: Sequence[str], inches: float, lines: int = 1, points: float = FONT_SIZE) -> list[str]:
        """Return the labels' names as they are drawn in this width."""
        return [self.drawn(label, f"Label {number}", inches, lines, points) for number, label in enumerate(labels, 1)]
