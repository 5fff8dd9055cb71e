"""Metrics with one value an item: (n, labels), (n, labels) -> (n,). Natural logarithms; `model` is floored."""

import numpy as np

from dnli_bench.arrays import Distributions, Floats, PerItem

FLOOR = 1e-15


def _sum_over_labels(values: Floats) -> PerItem:
    total: PerItem = values.sum(axis=1)
    return total


def floored(model: Distributions) -> Distributions:
    """No probability is below the floor, as in the authors' scorer, so that KL is finite."""
    raised = np.maximum(model, FLOOR)
    return raised / _sum_over_labels(raised)[:, None]


def _x_log_y(x: Floats, y: Floats) -> Floats:
    """x ln y, with 0 ln 0 = 0."""
    return x * np.log(np.where(x > 0, y, 1.0))


def entropy(p: Distributions) -> PerItem:
    return 0 - _sum_over_labels(_x_log_y(p, p))


def cross_entropy(human: Distributions, model: Distributions) -> PerItem:
    return 0 - _sum_over_labels(_x_log_y(human, model))


def kl_divergence(human: Distributions, model: Distributions) -> PerItem:
    """KL(human ‖ model). Rounding can leave a tiny negative where the two are equal."""
    return np.maximum(_sum_over_labels(_x_log_y(human, human / model)), 0.0)


def js_divergence(human: Distributions, model: Distributions) -> PerItem:
    middle = (human + model) / 2
    return np.maximum(_sum_over_labels(_x_log_y(human, human / middle) + _x_log_y(model, model / middle)) / 2, 0.0)


def js_divergence_bits(human: Distributions, model: Distributions) -> PerItem:
    return js_divergence(human, model) / float(np.log(2))


def js_distance(human: Distributions, model: Distributions) -> PerItem:
    """The benchmark's "JSD": the square root is taken for each item, before the mean."""
    return np.sqrt(js_divergence(human, model))


def manhattan(human: Distributions, model: Distributions) -> PerItem:
    return _sum_over_labels(np.abs(human - model))


def total_variation(human: Distributions, model: Distributions) -> PerItem:
    return manhattan(human, model) / 2


def wasserstein(human: Distributions, model: Distributions) -> PerItem:
    """In steps of the scale, which the columns must follow."""
    return manhattan(human.cumsum(axis=1), model.cumsum(axis=1))


def brier(human: Distributions, model: Distributions) -> PerItem:
    return _sum_over_labels(np.square(human - model))


def entropy_error(human: Distributions, model: Distributions) -> PerItem:
    return np.abs(entropy(model) - entropy(human))


def same_ranking(human: Distributions, model: Distributions) -> PerItem:
    """1 where the model strictly orders, the same way, every pair of labels that people strictly order."""
    order = np.lexsort((model, human), axis=1)
    human_steps, model_steps = (np.diff(np.take_along_axis(p, order, axis=1), axis=1) for p in (human, model))
    agrees: PerItem = ((human_steps == 0) | (model_steps > 0)).all(axis=1).astype(float)
    return agrees
