"""Measuring how far a distribution is spread, and grouping errors by the spread of the votes, for two of the plots."""

from typing import NamedTuple

import numpy as np

from dnli_bench.arrays import Floats, PerItem
from dnli_bench.metrics.per_item import entropy
from dnli_bench.tasks.task import Split

FEWEST_FOR_INTERVAL = 10

_BINS = 5
_DRAWS = 4000  # items' worth


class Bin(NamedTuple):
    """Items of like spread: their mean spread, their mean error, and half the width of its 95% interval, or NaN."""

    spread: float
    error: float
    margin: float


def mean_step(gold: Split, probs: Floats) -> PerItem:
    """Return the mean of each row of (n, labels) on the gold's scale, whose lowest step is 0."""
    means: PerItem = probs @ np.argsort(gold.scale or ())
    return means


def spread(gold: Split, probs: Floats) -> PerItem:
    """Return each row's entropy or, if the gold is on a scale, its standard deviation in steps."""
    if gold.scale is None:
        return entropy(probs)
    distances = np.argsort(gold.scale) - mean_step(gold, probs)[:, None]
    deviations: PerItem = np.sqrt((probs * distances**2).sum(axis=1))
    return deviations


def as_drawn_votes(probs: Floats, vote_totals: Floats) -> Floats:
    """Draw from each prediction as many votes as its item has, several times over, and return their shares."""
    rows = np.tile(np.arange(len(probs)), 1 + _DRAWS // len(probs))
    votes = vote_totals[rows].round().clip(1, 1e9).astype(int)
    drawn = np.random.default_rng(0).multinomial(votes, probs[rows] / probs[rows].sum(axis=1, keepdims=True))
    shares: Floats = drawn / votes[:, None]
    return shares


def error_bins(spreads: PerItem, errors: PerItem) -> list[Bin]:
    """Group items by their spread: one bin for each value if there are few, and else fifths of the items.

    Items of equal spread stay together, so that no bin is an accident of their order.
    """
    spreads = spreads.round(9)
    edges = np.unique(spreads)
    if len(edges) > _BINS:
        edges = np.quantile(spreads, np.arange(1, _BINS) / _BINS)
    bins, found = np.searchsorted(edges, spreads), []
    for index in np.unique(bins):
        inside = errors[bins == index]
        margin = 1.96 * inside.std(ddof=1) / np.sqrt(len(inside)) if len(inside) >= FEWEST_FOR_INTERVAL else np.nan
        found.append(Bin(float(spreads[bins == index].mean()), float(inside.mean()), float(margin)))
    return found
