"""Correlations, for the items as they are and for many resamples at once. NaN marks an undefined value."""

import numpy as np

from dnli_bench.arrays import Floats, PerItem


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
    return np.where(
        defined, np.clip(covariance / np.sqrt(np.where(defined, variance_x * variance_y, 1)), -1, 1), np.nan
    )


def pearson_from(means: Floats) -> Floats:
    """Return Pearson's r from means of `moments`. The shape (..., 5) becomes (...)."""
    x, y, xx, yy, xy = np.moveaxis(means, -1, 0)
    return _correlation(xy - x * y, xx - x * x, yy - y * y)


def pearson(x: PerItem, y: PerItem) -> float:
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
        size = weights.shape[1]
        drawn = np.zeros((len(weights), size + 1), dtype=np.int32)
        np.cumsum(weights.astype(np.int32).take(self._order, axis=1), axis=1, out=drawn[:, 1:])
        return np.array(drawn.take(self._above, axis=1) + drawn.take(self._below, axis=1) - size, dtype=float)


def resampled_spearman(x: ResampleRanks, y: ResampleRanks, weights: Floats) -> Floats:
    """Return Spearman's correlation in each resample, given the items' `weights` as (resamples, n)."""
    rank_x, rank_y = x(weights), y(weights)
    weighted_x = weights * rank_x
    return _correlation(
        np.vecdot(weighted_x, rank_y), np.vecdot(weighted_x, rank_x), np.vecdot(weights * rank_y, rank_y)
    )
