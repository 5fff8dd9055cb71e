"""Every metric of one system on one set of items, with its bootstrap replicates."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Floats, Indices, PerItem
from dnli_bench.metrics import correlation
from dnli_bench.metrics.per_item import PER_ITEM, entropy, floored
from dnli_bench.metrics.resampling import bootstrap_weights
from dnli_bench.tasks.task import Split

HEADLINE = ("jsd", "kl", "accuracy", "pearson", "spearman")
TITLES = {"jsd": "JSD", "kl": "KL", "accuracy": "Accuracy", "pearson": "Pearson", "spearman": "Spearman"}
LOWER_IS_BETTER = {"jsd", "kl"}

Resamples = Callable[[int], Iterable[Floats]]


@dataclass(frozen=True, eq=False)
class Measure:
    """`value` is the mean of `per_item`, or NaN if undefined.

    Systems scored on the same items share their resamples.
    """

    value: float
    per_item: PerItem
    replicates: Floats


def mean_of(measures: Sequence[Measure]) -> Measure:
    """The mean over several runs on the same items."""
    return Measure(
        float(np.mean([measure.value for measure in measures])),
        np.mean([measure.per_item for measure in measures], axis=0),
        np.mean([measure.replicates for measure in measures], axis=0),
    )


def _correlation(moments: Floats, replicates: Floats) -> Measure:
    return Measure(float(correlation.pearson_from(moments.mean(axis=0))), moments[:, -1], replicates)


def _graded(gold: PerItem, predicted: PerItem, resamples: Resamples) -> dict[str, Measure]:
    moments = correlation.moments(gold, predicted)
    rerankers = correlation.Reranker(gold), correlation.Reranker(predicted)
    means, spearman = [], []
    for weights in resamples(len(gold)):
        means.append(weights @ moments / len(gold))
        spearman.append(correlation.resampled_spearman(*rerankers, weights))
    rank_moments = correlation.moments(correlation.ranks(gold), correlation.ranks(predicted))
    return {
        "pearson": _correlation(moments, correlation.pearson_from(np.concatenate(means))),
        "spearman": _correlation(rank_moments, np.concatenate(spearman)),
    }


def measure(
    gold: Split, probs: Floats, choice: Indices, resamples: Resamples = bootstrap_weights
) -> dict[str, Measure]:
    """`probs` and `choice` are in the order of `gold`."""
    if gold.human.shape[1] == 1:
        return _graded(gold.human[:, 0], probs[:, 0], resamples)
    model = floored(probs)
    columns = {name: metric(gold.human, model) for name, metric in PER_ITEM.items()}
    columns["accuracy"] = (choice == gold.majority).astype(float)
    if gold.old_label is not None:
        columns["old_accuracy"] = (choice == gold.old_label).astype(float)
    names = sorted(columns, key=lambda name: (name not in HEADLINE, name != "old_accuracy"))
    # Rounded, or the floor would give one-hot predictions an entropy that varies.
    moments = correlation.moments(entropy(gold.human).round(12), entropy(model).round(12))
    table = np.column_stack([*(columns[name] for name in names), moments])
    means = np.concatenate([weights @ table for weights in resamples(len(table))]) / len(table)
    measures = {name: Measure(float(columns[name].mean()), columns[name], means[:, i]) for i, name in enumerate(names)}
    return measures | {"entropy_correlation": _correlation(moments, correlation.pearson_from(means[:, len(names) :]))}
