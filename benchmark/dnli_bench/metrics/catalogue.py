"""The metrics: their formulas, which kinds of gold each suits, and a run's measure on them.

A formula takes the human and the floored model distributions as (n, labels), and returns (n,). Logarithms are natural.
A new metric is a formula, a line in `METRICS` and a sentence in meanings.json.
"""

import json
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.data import Bools, Distributions, Floats, Indices, PerItem, multi_label
from dnli_bench.data.task import Kind, Split
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import quoted
from dnli_bench.metrics import statistics

FLOOR = 1e-15
ANNOTATOR_ERROR = "annotator_error"
_BLOCK = 1 << 20  # values at a time, so that many labels need no copies of a whole table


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
    return np.concatenate([cross_entropy(block, block) for block in np.array_split(p, 1 + p.size // _BLOCK)])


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


def wasserstein(human: Distributions, model: Distributions, gaps: Floats) -> PerItem:
    """Return the earth mover's distance. The columns are in the scale's order, and `gaps` lie between them."""
    return np.abs(np.cumsum(human - model, axis=1))[:, :-1] @ gaps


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


def most_probable(p: Distributions) -> Bools:
    """Return which labels share each item's highest probability, up to rounding."""
    is_top: Bools = p >= p.max(axis=1, keepdims=True) - 1e-12
    return is_top


def predicted_labels(gold: Split, probs: Distributions, stated: Indices | None = None) -> Bools:
    """Return which labels each row predicts, as (n, labels): the one that it `stated` (-1 if none), or its likeliest.

    On a built-in task the first of several likeliest labels counts alone, as in the authors' scorer.
    """
    columns = np.arange(probs.shape[1])
    predicted = columns == probs.argmax(axis=1)[:, None] if gold.right is None else most_probable(probs)
    if stated is None:
        return predicted
    return np.where(stated[:, None] >= 0, columns == stated[:, None], predicted)


def right_labels(gold: Split) -> Bools:
    """Return which labels accuracy counts as right, as (n, labels)."""
    return np.arange(gold.human.shape[1]) == gold.majority[:, None] if gold.right is None else gold.right


def scale_positions(gold: Split) -> Floats:
    """Return where each step of a scale lies, from the lowest. Labels that are not numbers are one apart."""
    return np.array(gold.positions or range(gold.human.shape[1]), dtype=float)


def label_positions(gold: Split) -> Floats:
    """Return where each label of an ordinal split lies on its scale, in the order of the labels."""
    assert gold.scale is not None
    return scale_positions(gold)[np.argsort(gold.scale)]


def annotator_error(gold: Split, predicted: Indices) -> PerItem:
    """Return the mean error of each item's annotators, as LeWiDi has it. `predicted` is shaped as the votes' labels.

    An error is 0 or 1. On a scale it is the distance divided by the number of points, and with several labels it is the
    share of them that differ.
    """
    assert gold.votes is not None
    if gold.scale:
        position = label_positions(gold)
        errors = np.abs(position[predicted] - position[gold.votes.label]) / (np.ptp(position) + 1)
    else:
        errors = (predicted != gold.votes.label).reshape(len(predicted), -1).mean(axis=1)
    means: PerItem = np.bincount(gold.votes.item, errors) / np.bincount(gold.votes.item)
    return means


@dataclass(frozen=True)
class Metric:
    """One metric, with the `key` that names it in JSON and the `title` that tables show.

    A metric has a `formula` if it needs nothing but the two distributions. `kinds` are the kinds of gold on which it
    scores a distribution. A headline metric is shown unless others are asked for. `is_mean` says that it is a mean over
    items, which a correlation is not.
    """

    key: str
    title: str
    formula: Callable[[Distributions, Distributions], PerItem] | None = None
    lower_is_better: bool = True
    kinds: tuple[Kind, ...] = ("categorical", "ordinal", "multi_label")
    is_headline: bool = False
    is_mean: bool = True

    @property
    def better(self) -> str:
        """The word for the better direction: "lower" or "higher"."""
        return "lower" if self.lower_is_better else "higher"

    @property
    def heading(self) -> str:
        """The title of a table's column, with an arrow that points in the better direction."""
        return f"{self.title} {'↓' if self.lower_is_better else '↑'}"

    def sort_key(self, value: float | None) -> float:
        """Return a key that sorts this metric's best value first, and an undefined one last."""
        if value is None:
            return math.inf
        return value if self.lower_is_better else -value


METRICS = {
    metric.key: metric
    for metric in (
        Metric("jsd", "JSD", js_distance, is_headline=True),
        Metric("kl", "KL", kl_divergence, is_headline=True),
        Metric("accuracy", "Accuracy", lower_is_better=False, is_headline=True),
        Metric("old_accuracy", "Old accuracy", lower_is_better=False),
        Metric("tvd", "TVD", total_variation),
        Metric("manhattan", "Manhattan", manhattan),
        Metric("wasserstein", "Wasserstein", kinds=("ordinal",), is_headline=True),
        Metric(ANNOTATOR_ERROR, "Annotator error", kinds=(), is_headline=True),
        Metric("brier", "Brier", brier),
        Metric("cross_entropy", "Cross-entropy", cross_entropy),
        Metric("js_divergence", "JS divergence", js_divergence),
        Metric("js_divergence_bits", "JS divergence (bits)", js_divergence_bits),
        Metric("entce", "EntCE", entropy_error),
        Metric("rankcs", "RankCS", same_ranking, lower_is_better=False),
        Metric(
            "entropy_correlation",
            "Entropy correlation",
            lower_is_better=False,
            kinds=("categorical", "ordinal"),
            is_mean=False,
        ),
        Metric("pearson", "Pearson", lower_is_better=False, kinds=("graded",), is_headline=True, is_mean=False),
        Metric("spearman", "Spearman", lower_is_better=False, kinds=("graded",), is_headline=True, is_mean=False),
    )
}
HEADLINE = tuple(key for key, metric in METRICS.items() if metric.is_headline)
MEANINGS: dict[str, str] = json.loads(Path(__file__).with_name("meanings.json").read_bytes())
VOTES_EXAMPLE = 'Write rows such as {"uid": "17", "votes": {"Ann1": 4}}.'
Resamples = Callable[[int], Iterable[Floats]]


def metrics_for(gold: Split) -> list[str]:
    """Return the keys of the metrics that suit this gold. Graded gold has only its two correlations."""
    keys = [key for key, metric in METRICS.items() if gold.kind in metric.kinds]
    return [key for key in keys if key != "old_accuracy" or gold.old_label is not None]


def headline(main: str) -> tuple[str, ...]:
    """Return the metrics that are shown for a task unless others are asked for, with its main one first."""
    return tuple(dict.fromkeys([main, *HEADLINE]))


def metric_keys(names: str | Iterable[str]) -> list[str]:
    """Return the keys of the metrics that the user named, with `all` spelled out and nothing twice."""
    chosen: list[str] = []
    for listed in [names] if isinstance(names, str) else names:
        for name in listed.split(","):
            key = name.strip().casefold().replace("-", "_")
            if key == "all":
                chosen += METRICS
            elif key in METRICS:
                chosen.append(key)
            else:
                raise UsageError(f"There is no metric {quoted(key)}. Choose from {', '.join(METRICS)}, or all.")
    return list(dict.fromkeys(chosen))


def check_measured(chosen: list[str], measured: Iterable[str]) -> None:
    """Raise a UsageError if a chosen metric was measured on none of the tasks, unless all were chosen."""
    have = list(dict.fromkeys(measured))
    if len(chosen) < len(METRICS) and (lacking := [key for key in chosen if key not in have]):
        hint = " It needs gold of your own that is --ordinal." if METRICS[lacking[0]].kinds == ("ordinal",) else ""
        if lacking[0] == ANNOTATOR_ERROR:
            raise UsageError(
                f"--metric {ANNOTATOR_ERROR} needs runs that predict each annotator's vote. {VOTES_EXAMPLE}"
            )
        raise UsageError(f"--metric {lacking[0]} suits none of these tasks.{hint} They have {', '.join(have)}.")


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
    if len(measures) == 1:
        return measures[0]
    return Measure(
        float(np.mean([measure.value for measure in measures])),
        np.mean([measure.per_item for measure in measures], axis=0),
        np.mean([measure.replicates for measure in measures], axis=0),
    )


def per_item_values(
    gold: Split,
    probs: Floats,
    stated: Indices | None = None,
    keys: Collection[str] = METRICS,
    votes: Indices | None = None,
) -> dict[str, PerItem]:
    """Return each item's value of those of `keys` that are means over items and suit this gold.

    `probs` is (n, labels). `stated` is the label by which each row breaks a tie for its likeliest, or -1. `votes`
    has a prediction for each of the gold's votes, if the run has those.
    """
    if votes is not None and ANNOTATOR_ERROR in keys:
        return per_item_values(gold, probs, stated, keys) | {ANNOTATOR_ERROR: annotator_error(gold, votes)}
    if gold.is_multi_label:
        pairs = zip(multi_label.questions(gold), multi_label.yes_or_no(probs.T), strict=True)
        return multi_label.mean_over_labels(per_item_values(*pair, keys=keys) for pair in pairs)
    # With few labels, sums over them are several times as fast if each label's column is whole in memory.
    human, probs = np.asfortranarray(gold.human), np.asfortranarray(probs)
    model, found = floored(probs), {}
    for key in (key for key in metrics_for(gold) if key in keys):
        if formula := METRICS[key].formula:
            found[key] = formula(human, model)
        elif key == "wasserstein":
            steps = list(gold.scale or ())
            found[key] = wasserstein(human[:, steps], model[:, steps], np.diff(scale_positions(gold)))
        elif key == "accuracy":
            predicted = predicted_labels(gold, probs, stated)
            found[key] = (predicted & right_labels(gold)).sum(axis=1) / predicted.sum(axis=1)
        elif key == "old_accuracy":
            found[key] = (predicted_labels(gold, probs, stated).argmax(axis=1) == gold.old_label).astype(float)
    return found


def _correlation_measure(moments: Floats, replicates: Floats) -> Measure:
    return Measure(float(statistics.pearson_from(moments.mean(axis=0))), moments[:, -1].copy(), replicates)


def _graded_measures(gold: PerItem, predicted: PerItem, resamples: Resamples) -> dict[str, Measure]:
    """Return the two correlations that score a task whose gold is one probability an item."""
    of_values = statistics.moments(gold, predicted)
    of_ranks = statistics.moments(statistics.ranks(gold), statistics.ranks(predicted))
    rerankers = statistics.ResampleRanks(gold), statistics.ResampleRanks(predicted)
    means, spearman = [], []
    for weights in resamples(len(gold)):
        means.append(weights @ of_values / len(gold))
        spearman.append(statistics.resampled_spearman(*rerankers, weights))
    return {
        "pearson": _correlation_measure(of_values, statistics.pearson_from(np.concatenate(means))),
        "spearman": _correlation_measure(of_ranks, np.concatenate(spearman)),
    }


def measure(
    gold: Split,
    probs: Floats,
    stated: Indices | None = None,
    resamples: Resamples = statistics.bootstrap_weights,
    keys: Collection[str] = METRICS,
    votes: Indices | None = None,
) -> dict[str, Measure]:
    """Return the measure of each of `keys` that suits the gold. The arguments are those of `per_item_values`."""
    if gold.kind == "graded":
        found = _graded_measures(gold.human[:, 0], probs[:, 0], resamples)
    else:
        columns = per_item_values(gold, probs, stated, keys, votes)
        # Rounded, or the floor would give one-hot predictions an entropy that varies.
        entropies = statistics.moments(entropy(gold.human).round(12), entropy(floored(probs)).round(12))
        table = np.column_stack([*columns.values(), entropies])
        means = np.concatenate([weights @ table for weights in resamples(len(table))]) / len(table)
        found = {key: Measure(float(each.mean()), each, means[:, at]) for at, (key, each) in enumerate(columns.items())}
        replicates = statistics.pearson_from(means[:, len(columns) :])
        found["entropy_correlation"] = _correlation_measure(entropies, replicates)
    suited = {*metrics_for(gold), ANNOTATOR_ERROR}
    return {key: found[key] for key in found if key in keys and key in suited}
