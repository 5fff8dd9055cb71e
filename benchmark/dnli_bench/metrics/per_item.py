"""The metrics that have one value for each item.

Each takes the human and the model distributions as (n, labels), and returns (n,). `model` is already floored, and
logarithms are natural.
"""

import numpy as np

from dnli_bench.arrays import Distributions, Floats, PerItem

FLOOR = 1e-15


def _sum_over_labels(values: Floats) -> PerItem:
    total: PerItem = values.sum(axis=1)
    return total


def floored(model: Distributions) -> Distributions:
    """Raise each probability to at least FLOOR and renormalise, as the authors' scorer does, so that KL is finite."""
    raised = np.maximum(model, FLOOR)
    return raised / _sum_over_labels(raised)[:, None]


def _x_log_y(x: Floats, y: Floats) -> Floats:
    """Return x ln y, taking 0 ln 0 as 0."""
    return x * np.log(np.where(x > 0, y, 1.0))


def entropy(p: Distributions) -> PerItem:
    return 0 - _sum_over_labels(_x_log_y(p, p))


def cross_entropy(human: Distributions, model: Distributions) -> PerItem:
    return 0 - _sum_over_labels(_x_log_y(human, model))


def kl_divergence(human: Distributions, model: Distributions) -> PerItem:
    """Return KL(human ‖ model). It is clipped at 0, since rounding can leave a tiny negative for equal rows."""
    return np.maximum(_sum_over_labels(_x_log_y(human, human / model)), 0.0)


def js_divergence(human: Distributions, model: Distributions) -> PerItem:
    middle = (human + model) / 2
    return np.maximum(_sum_over_labels(_x_log_y(human, human / middle) + _x_log_y(model, model / middle)) / 2, 0.0)


def js_divergence_bits(human: Distributions, model: Distributions) -> PerItem:
    return js_divergence(human, model) / float(np.log(2))


def js_distance(human: Distributions, model: Distributions) -> PerItem:
    """Return the benchmark's "JSD", which is the square root of each item's divergence, taken before any mean."""
    return np.sqrt(js_divergence(human, model))


def manhattan(human: Distributions, model: Distributions) -> PerItem:
    return _sum_over_labels(np.abs(human - model))


def total_variation(human: Distributions, model: Distributions) -> PerItem:
    return manhattan(human, model) / 2


def wasserstein(human: Distributions, model: Distributions) -> PerItem:
    """Return the earth mover's distance, in steps of the scale. The columns must be in the scale's order."""
    return manhattan(human.cumsum(axis=1), model.cumsum(axis=1))


def brier(human: Distributions, model: Distributions) -> PerItem:
    return _sum_over_labels(np.square(human - model))


def entropy_error(human: Distributions, model: Distributions) -> PerItem:
    """Return the absolute difference between the two entropies, whose mean is EntCE."""
    return np.abs(entropy(model) - entropy(human))


def same_ranking(human: Distributions, model: Distributions) -> PerItem:
    """Return 1 for an item if the model strictly orders each pair of labels as people strictly do, and else 0."""
    order = np.lexsort((model, human), axis=1)
    human_steps, model_steps = (np.diff(np.take_along_axis(p, order, axis=1), axis=1) for p in (human, model))
    agrees: PerItem = ((human_steps == 0) | (model_steps > 0)).all(axis=1).astype(float)
    return agrees
