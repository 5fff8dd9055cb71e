"""Whether two systems differ, when both the items and the runs of each are a sample.

The variance of a difference follows Obuchowski and Rockette's model of readers by cases, with runs for readers and with
Hillis's truncation and degrees of freedom. Runs of different systems are not paired; items are.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dnli_bench.metrics.measuring import Measure, mean_of
from dnli_bench.metrics.resampling import holm

LEVEL = 0.05
TEST = "level:t,items+runs,holm"
"""The test, as a signature names it."""

_STEPS = 20_000
_MOST_DEGREES = 1e5


def student_p_value(t: float, degrees: float) -> float:
    """Return P(|T| ≥ |t|) under Student's distribution, by integration, so that scoring needs no SciPy.

    With T = √ν tan θ, the density of θ is proportional to cos(θ) ** (ν − 1).
    """
    degrees = min(degrees, _MOST_DEGREES)
    start, midpoints = math.atan(abs(t) / math.sqrt(degrees)), (np.arange(_STEPS) + 0.5) / _STEPS
    inside = start * float((np.cos(start * midpoints) ** (degrees - 1)).mean())
    half = math.sqrt(math.pi) / 2 * math.exp(math.lgamma(degrees / 2) - math.lgamma((degrees + 1) / 2))
    return max(0.0, 1 - inside / half)


def _t_test(a: Sequence[Measure], b: Sequence[Measure]) -> float:
    """Return the two-sided p-value of the t-test whose variance adds the spread over runs to that over items."""
    values = [np.array([run.value for run in runs]) for runs in (a, b)]
    replicates = [np.array([run.replicates for run in runs]) for runs in (a, b)]  # (runs, resamples)
    defined = np.isfinite(np.vstack(replicates)).all(axis=0)
    difference = float(values[0].mean() - values[1].mean())
    if abs(difference) < 1e-12 or defined.sum() < 2:
        return 1.0
    replicates = [each[:, defined] for each in replicates]
    by_items = float(np.var(replicates[0].mean(axis=0) - replicates[1].mean(axis=0), ddof=1))
    by_runs = []
    for value, replicate in zip(values, replicates, strict=True):
        if (runs := len(value)) > 1:
            by_runs.append((float(value.var(ddof=1)) / runs, runs - 1))
            # The noise of single runs on single items is in both variances, and must count once.
            by_items -= float((replicate - replicate.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean()) / runs
    parts = [*by_runs, (max(by_items, 0.0), max(len(a[0].per_item) - 1, 1))]
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return 0.0
    return student_p_value(difference / math.sqrt(variance), 1 / sum((part / variance) ** 2 / df for part, df in parts))


def p_value(a: Sequence[Measure], b: Sequence[Measure]) -> float:
    """Test, two-sided, that two systems have the same mean. Each has one measure a run, all on the same resamples.

    On a few items, the variance can be near zero by luck. So the p-value is never below the chance that all the items
    on which the systems differ would favour the same one.
    """
    differing = int((np.abs(mean_of(a).per_item - mean_of(b).per_item) > 1e-12).sum())
    return max(_t_test(a, b), min(1.0, 0.5 ** (differing - 1)))


def level_with_best(contests: Sequence[tuple[Mapping[str, Sequence[Measure]], str]]) -> list[set[str]]:
    """Return, for each contest, the names of the systems that do not differ significantly from its best.

    Holm's correction spans the tests of all the contests.

    A contest is each system's runs and the name of the best system, which is always in the result.
    """
    tests = [(index, name) for index, (systems, best) in enumerate(contests) for name in systems if name != best]
    p_values = [p_value(systems[name], systems[best]) for systems, best in contests for name in systems if name != best]
    level = [{best} for _, best in contests]
    for (index, name), adjusted in zip(tests, holm(p_values), strict=True):
        if adjusted >= LEVEL:
            level[index].add(name)
    return level
