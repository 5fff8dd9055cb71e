"""The statistics behind intervals and tests: the bootstrap, the paired permutation test, Holm's method, correlations.

Draws come from PCG64's raw bits, which NumPy keeps the same in every release, unlike its distributions. NaN marks a
correlation that is undefined.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dnli_bench.data import Floats, Indices, PerItem

LEVEL = 0.05
RESAMPLES = 1000
PERMUTATIONS = 10_000
SEED = 0
_STEPS = 20_000
_MOST_DEGREES = 1e7
_CHUNK = 1 << 15  # numbers at a time: small enough to stay in the processor's cache
_FEWEST_ROWS = 10  # beyond that, resamples share each pass over the items


def bootstrap_weights(size: int) -> Iterator[Floats]:
    """Yield how often each of `size` items is drawn in each resample, in chunks of (some resamples, size)."""
    bits, rows = np.random.PCG64(SEED), max(_FEWEST_ROWS, _CHUNK // size)
    offsets = np.arange(rows)[:, None] * size
    for start in range(0, RESAMPLES, rows):
        count = min(rows, RESAMPLES - start)
        raw = bits.random_raw((count, (size + 1) // 2)).astype("<u8", copy=False).view("<u4")[:, :size]
        drawn = np.multiply(raw, size, dtype=np.int64)
        drawn >>= 32
        drawn += offsets[:count]
        yield np.bincount(drawn.ravel(), minlength=count * size).reshape(count, size).astype(float)


def sample_rows(size: int, most: int) -> Indices:
    """Return all of `size` rows, or `most` of them drawn at random, in rising order.

    Every k-th row would not do, since the items of a file often alternate in kind.
    """
    if size <= most:
        return np.arange(size)
    return np.sort(np.argpartition(np.random.PCG64(SEED).random_raw(size), most)[:most])


def interval(replicates: Floats) -> tuple[float, float] | None:
    """Return the 95% percentile interval, or None if the statistic is undefined in over 5% of the resamples."""
    defined = np.sort(replicates[np.isfinite(replicates)])
    if len(defined) < 0.95 * len(replicates):
        return None
    low, high = np.interp(np.array([0.025, 0.975]) * (len(defined) - 1), np.arange(len(defined)), defined)
    return float(low), float(high)


def permutation_p_values(differences: Sequence[PerItem]) -> list[float]:
    """Return, for each array of per-item differences, the two-sided p-value that its mean is zero.

    The test swaps the two systems at random, item by item.
    """
    columns = np.column_stack(differences)
    size, total = len(columns), columns.sum(axis=0)
    # Swaps that tie with the observed sum count against it, whatever the rounding.
    observed = np.abs(total) - 1e-9 * np.abs(columns).sum(axis=0) - 1e-12 * size
    bits, rows = np.random.PCG64(SEED), max(1, 8 * _CHUNK // size)
    as_extreme = np.zeros(columns.shape[1])
    for start in range(0, PERMUTATIONS, rows):
        raw = bits.random_raw((min(rows, PERMUTATIONS - start), math.ceil(size / 64))).astype("<u8", copy=False)
        swapped = np.unpackbits(raw.view(np.uint8), axis=1, count=size).astype(float)
        as_extreme += (np.abs(total - 2 * (swapped @ columns)) >= observed).sum(axis=0)
    return [float(count + 1) / (PERMUTATIONS + 1) for count in as_extreme]


def student_p_value(t: float, degrees: float) -> float:
    """Return P(|T| ≥ |t|) under Student's distribution, by integration, so that scoring needs no SciPy.

    With T = √ν tan θ, the density of θ is proportional to cos(θ) ** (ν − 1). The tail itself is integrated, as far as
    it has any weight, so that a tiny p-value has six right digits too.
    """
    degrees = min(degrees, _MOST_DEGREES)
    start = math.atan(abs(t) / math.sqrt(degrees))
    width = max(0.0, math.acos(math.cos(start) * math.exp(-25 / degrees)) - start)
    midpoints = start + width * (np.arange(_STEPS) + 0.5) / _STEPS
    tail = width * float((np.cos(midpoints) ** (degrees - 1)).mean())
    half = math.sqrt(math.pi) / 2 * math.exp(math.lgamma(degrees / 2) - math.lgamma((degrees + 1) / 2))
    return min(1.0, tail / half)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted by Holm's method, so that the chance of any false rejection stays at the level."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def standardised(x: PerItem) -> PerItem:
    """Return `x` scaled to mean 0 and variance 1, or all zeros if it is constant up to rounding."""
    scaled = x / (np.abs(x).max() or 1.0)
    return (scaled - scaled.mean()) / scaled.std() if np.ptp(scaled) > 1e-12 else np.zeros_like(x)


def ranks(x: PerItem) -> PerItem:
    """Return the rank of each value, from 1. Tied values share their mean rank."""
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    middle: Floats = sizes.cumsum() - (sizes - 1) / 2
    return middle[group]


def moments(x: PerItem, y: PerItem) -> Floats:
    """Return x, y, x², y² and xy of the standardised values, as (n, 5). Their means determine Pearson's r."""
    x, y = standardised(x), standardised(y)
    return np.column_stack([x, y, x * x, y * y, x * y])


def _correlation(covariance: Floats, variance_x: Floats, variance_y: Floats) -> Floats:
    """Return the covariance over the product of the standard deviations, or NaN where either is zero."""
    defined = (variance_x > 1e-12) & (variance_y > 1e-12)
    r = covariance / np.sqrt(np.where(defined, variance_x * variance_y, 1))
    return np.where(defined, np.clip(r, -1, 1), np.nan)


def pearson_from(means: Floats) -> Floats:
    """Return Pearson's r from means of `moments`. The shape (..., 5) becomes (...)."""
    x, y, xx, yy, xy = np.moveaxis(means, -1, 0)
    return _correlation(xy - x * y, xx - x * x, yy - y * y)


def pearson(x: PerItem, y: PerItem) -> float:
    """Return Pearson's r, or NaN if either variable is constant."""
    return float(pearson_from(moments(x, y).mean(axis=0)))


class ResampleRanks:
    """A function that ranks one variable within each resample. It sorts once, and not once for each resample."""

    def __init__(self, x: PerItem) -> None:
        _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
        self._order = np.argsort(group, kind="stable")
        self._above, self._below = sizes.cumsum()[group], (sizes.cumsum() - sizes)[group]

    def __call__(self, weights: Floats) -> Floats:
        """Return twice each item's distance from the mean rank, given how often each resample drew it.

        Both `weights` and the result are (resamples, n).
        """
        by_item = weights.T.astype(np.int32, order="C")  # so that each item's weights move as one block
        drawn = np.zeros((len(by_item) + 1, len(weights)), dtype=np.int32)
        np.cumsum(by_item.take(self._order, axis=0), axis=0, dtype=np.int32, out=drawn[1:])
        doubled = drawn.take(self._above, axis=0) + drawn.take(self._below, axis=0) - len(by_item)
        return np.array(doubled.T, dtype=float, order="C")


def resampled_spearman(x: ResampleRanks, y: ResampleRanks, weights: Floats) -> Floats:
    """Return Spearman's correlation in each resample, given the items' `weights` as (resamples, n)."""
    rank_x, rank_y = x(weights), y(weights)
    weighted_x = weights * rank_x
    return _correlation(
        np.vecdot(weighted_x, rank_y), np.vecdot(weighted_x, rank_x), np.vecdot(weights * rank_y, rank_y)
    )
