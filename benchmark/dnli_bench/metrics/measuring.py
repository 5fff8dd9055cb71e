"""Every metric of one system on one set of items, with its bootstrap replicates."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Floats, Indices, PerItem
from dnli_bench.metrics import correlation
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.metrics.per_item import entropy, floored
from dnli_bench.metrics.resampling import bootstrap_weights
from dnli_bench.tasks.task import Split

Resamples = Callable[[int], Iterable[Floats]]


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one run on one set of items.

    `value` is the mean of `per_item`, or NaN if the metric is undefined. `replicates` has the metric in each bootstrap
    resample. Systems that are scored on the same items share their resamples.
    """

    value: float
    per_item: PerItem
    replicates: Floats


def mean_of(measures: Sequence[Measure]) -> Measure:
    """Return the mean of several runs' measures on the same items."""
    return Measure(
        float(np.mean([measure.value for measure in measures])),
        np.mean([measure.per_item for measure in measures], axis=0),
        np.mean([measure.replicates for measure in measures], axis=0),
    )


def _correlation_measure(moments: Floats, replicates: Floats) -> Measure:
    return Measure(float(correlation.pearson_from(moments.mean(axis=0))), moments[:, -1], replicates)


def _graded_measures(gold: PerItem, predicted: PerItem, resamples: Resamples) -> dict[str, Measure]:
    """Return the two correlations that score a task whose gold is one probability an item."""
    moments = correlation.moments(gold, predicted)
    rerankers = correlation.ResampleRanks(gold), correlation.ResampleRanks(predicted)
    means, spearman = [], []
    for weights in resamples(len(gold)):
        means.append(weights @ moments / len(gold))
        spearman.append(correlation.resampled_spearman(*rerankers, weights))
    rank_moments = correlation.moments(correlation.ranks(gold), correlation.ranks(predicted))
    return {
        "pearson": _correlation_measure(moments, correlation.pearson_from(np.concatenate(means))),
        "spearman": _correlation_measure(rank_moments, np.concatenate(spearman)),
    }


def per_item_values(gold: Split, probs: Floats, choice: Indices) -> dict[str, PerItem]:
    """Return each item's value of every metric that is a mean over items and suits this gold."""
    steps = slice(None) if gold.scale is None else list(gold.scale)
    human, model = gold.human[:, steps], floored(probs)[:, steps]
    found = {key: m.formula(human, model) for key, m in METRICS.items() if m.formula and gold.kind in m.kinds}
    found["accuracy"] = (choice == gold.majority).astype(float)
    if gold.old_label is not None:
        found["old_accuracy"] = (choice == gold.old_label).astype(float)
    return {key: found[key] for key in METRICS if key in found}


def measure(
    gold: Split, probs: Floats, choice: Indices, resamples: Resamples = bootstrap_weights
) -> dict[str, Measure]:
    """Return every metric that suits the gold, by its key.

    `probs` is (n, labels) and `choice` is each item's predicted label, both in the order of `gold`.
    """
    if gold.kind == "graded":
        return _graded_measures(gold.human[:, 0], probs[:, 0], resamples)
    model, columns = floored(probs), per_item_values(gold, probs, choice)
    names = list(columns)
    # Rounded, or the floor would give one-hot predictions an entropy that varies.
    moments = correlation.moments(entropy(gold.human).round(12), entropy(model).round(12))
    table = np.column_stack([*(columns[name] for name in names), moments])
    means = np.concatenate([weights @ table for weights in resamples(len(table))]) / len(table)
    measures = {name: Measure(float(columns[name].mean()), columns[name], means[:, i]) for i, name in enumerate(names)}
    return measures | {
        "entropy_correlation": _correlation_measure(moments, correlation.pearson_from(means[:, len(names) :]))
    }
