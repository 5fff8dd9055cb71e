"""Correlations, for the items as they are and for many resamples at once. NaN marks an undefined value."""

import numpy as np

from dnli_bench.arrays import Floats, PerItem


def standardised(x: PerItem) -> PerItem:
    """Mean 0 and variance 1; all zero if `x` is constant up to rounding."""
    scaled = x / (np.abs(x).max() or 1.0)
    return (scaled - scaled.mean()) / scaled.std() if np.ptp(scaled) > 1e-12 else np.zeros_like(x)


def ranks(x: PerItem) -> PerItem:
    """Tied values share their mean rank."""
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    middle: Floats = sizes.cumsum() - (sizes - 1) / 2
    return middle[group]


def moments(x: PerItem, y: PerItem) -> Floats:
    """(n, 5): the columns whose means determine Pearson's r."""
    x, y = standardised(x), standardised(y)
    return np.column_stack([x, y, x * x, y * y, x * y])


def _ratio(covariance: Floats, variance_x: Floats, variance_y: Floats) -> Floats:
    defined = (variance_x > 1e-12) & (variance_y > 1e-12)
    return np.where(
        defined, np.clip(covariance / np.sqrt(np.where(defined, variance_x * variance_y, 1)), -1, 1), np.nan
    )


def pearson_from(means: Floats) -> Floats:
    """Means of `moments`, (..., 5) -> (...)."""
    x, y, xx, yy, xy = np.moveaxis(means, -1, 0)
    return _ratio(xy - x * y, xx - x * x, yy - y * y)


def pearson(x: PerItem, y: PerItem) -> float:
    return float(pearson_from(moments(x, y).mean(axis=0)))


class Reranker:
    """Ranks of one variable within resamples, from one sort rather than one for each resample."""

    def __init__(self, x: PerItem) -> None:
        _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
        self._order = np.argsort(group, kind="stable")
        self._above, self._below = sizes.cumsum()[group], (sizes.cumsum() - sizes)[group]

    def __call__(self, weights: Floats) -> Floats:
        """How often each item was drawn, (resamples, n) -> twice its rank less the mean rank, (resamples, n)."""
        size = weights.shape[1]
        drawn = np.zeros((len(weights), size + 1), dtype=np.int32)
        np.cumsum(weights.astype(np.int32).take(self._order, axis=1), axis=1, out=drawn[:, 1:])
        return np.array(drawn.take(self._above, axis=1) + drawn.take(self._below, axis=1) - size, dtype=float)


def resampled_spearman(x: Reranker, y: Reranker, weights: Floats) -> Floats:
    """(resamples, n) -> (resamples,)."""
    rank_x, rank_y = x(weights), y(weights)
    weighted_x = weights * rank_x
    return _ratio(np.vecdot(weighted_x, rank_y), np.vecdot(weighted_x, rank_x), np.vecdot(weights * rank_y, rank_y))
