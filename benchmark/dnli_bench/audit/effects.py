"""Changes in accuracy and their uncertainty, allowing for the examples of a group not being independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from dnli_bench.arrays import Floats, Indices

POWER = 0.8
_FEW_GROUPS = 10


@dataclass(frozen=True)
class Effect:
    """A change in accuracy points, with its standard error and that error's degrees of freedom."""

    value: float
    error: float
    degrees_of_freedom: float = math.inf

    def _quantile(self, share: float) -> float:
        return float(stdtrit(self.degrees_of_freedom, share))

    @property
    def ci(self) -> list[float]:
        margin = self._quantile(0.975) * self.error
        return [self.value - margin, self.value + margin]

    @property
    def p_value(self) -> float:
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.value) / self.error))

    def smallest_detectable(self, level: float) -> float:
        """Return the least true change that a test at this level finds four times in five."""
        return min(100.0, (self._quantile(1 - level / 2) + self._quantile(POWER)) * self.error)

    def to_dict(self) -> dict[str, Any]:
        return {"difference": self.value, "ci": self.ci}


def _sums_and_sizes(values: Floats, groups: Indices) -> tuple[Floats, Floats]:
    """Return the sum of each group's values, and each group's size."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.bincount(numbers, values).astype(float), np.bincount(numbers).astype(float)


def paired_effect(changes: Floats, groups: Indices) -> Effect:
    """Return the mean of the examples' changes, with a standard error that is clustered by group."""
    sums, sizes = _sums_and_sizes(changes - changes.mean(), groups)
    # The evidence of a few large groups is that of a few examples.
    degrees_of_freedom = max(len(changes) ** 2 / float(sizes @ sizes) - 1, 1.0)
    # Where two models agree on every example, the next example might still part them.
    squares = max(float(sums @ sums) * (1 + 1 / degrees_of_freedom), 100.0**2)
    return Effect(float(changes.mean()), math.sqrt(squares) / len(changes), degrees_of_freedom)


def sampling_variances(points: Sequence[Floats], groups: Sequence[Indices]) -> list[float]:
    """Return, for each test set, the variance that its accuracy has from the luck of its examples.

    That is the binomial variance times Kish's design effect. The correlation within groups is estimated from all the
    sets together, and taken as 1 for a set of too few groups to tell.
    """
    level = float(np.mean([each.mean() for each in points]))
    spread = max(level * (100 - level), 100.0)
    grouped = [_sums_and_sizes(each - level, numbers) for each, numbers in zip(points, groups, strict=True)]
    products = sum(sums @ sums for sums, _ in grouped) - sum(((each - level) ** 2).sum() for each in points)
    pairs = sum(sizes @ (sizes - 1) for _, sizes in grouped)
    correlation = float(np.clip(products / max(pairs, 1) / spread, 0, 1))
    variances = []
    for _, sizes in grouped:
        size, typical = sizes.sum(), sizes @ sizes / sizes.sum()
        within = correlation if size / typical >= _FEW_GROUPS else 1
        variances.append(float(spread / size * (1 + (typical - 1) * within)))
    return variances
