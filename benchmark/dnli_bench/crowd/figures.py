"""A task's votes as arrays, and what is counted from them: agreement, offsets, and Dawid and Skene's model.

No array has a cell for each annotator and item, or for each pair of annotators.
"""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.data.task import ANONYMOUS, Split
from dnli_bench.metrics.catalogue import scale_positions

Z_95 = 1.959964
FEWEST_ITEMS = 20
"""On fewer shared items than this, nothing is tested."""

_MOST_CLASSES = 6
_MOST_STEPS = 11
_MOST_ROUNDS = 100
_SETTLED = 1e-5  # the gain in log-likelihood a vote at which Dawid and Skene's model stops
_SMOOTHING = 0.01  # votes added to each cell of a confusion matrix, so that no single vote rules a label out


def sums(index: Indices, values: NDArray[Any], size: int) -> Floats:
    """Return the sum of the values at each index. The shape (..., n) becomes (..., size)."""
    if values.ndim > 1:
        return np.array([sums(index, row, size) for row in values])
    return np.bincount(index, values, size).astype(float, copy=False)


def ratio(above: NDArray[Any], below: NDArray[Any], otherwise: float = 0.0) -> Floats:
    """Return `above / below`, with `otherwise` wherever `below` is not positive."""
    result = np.full(np.broadcast_shapes(above.shape, below.shape), otherwise)
    np.divide(above, below, out=result, where=below > 1e-12)
    return result


def dot(first: Floats, second: Floats) -> Floats:
    """Return the inner product of each column of one array with the same column of another."""
    product: Floats = np.einsum("dn,dn->n", first, second)
    return product


def t_95(freedom: Any) -> Any:
    """Return the 97.5th percentile of Student's t. The series is within 1% from two degrees of freedom."""
    return Z_95 + 2.37227 / freedom + 2.8225 / freedom**2 + 2.55585 / freedom**3 + 1.58953 / freedom**4


def share_intervals(total: Floats, squares: Floats, count: Floats) -> Floats:
    """Return the mean of values from 0 to 1, and the ends of its 95% interval, from their sums. It is NaN for none.

    Two values are imagined at each end, as Agresti and Coull do, so that a few equal values do not look certain.
    """
    size = count + Z_95**2
    mean, centre = ratio(total, count, np.nan), (total + Z_95**2 / 2) / size
    margin = Z_95 * np.sqrt(((squares + Z_95**2 / 2) / size - centre**2) / size)
    return np.array([mean, np.minimum(centre - margin, mean), np.maximum(centre + margin, mean)]).clip(0, 1)


@dataclass(frozen=True, eq=False)
class Crowd:
    """The votes on some items, in an order that no file's order of rows, labels or annotators can change.

    `item`, `annotator` and `label` have an entry a vote. `labels` are sorted by name, or are a scale from its lowest
    step, with `positions`. Votes that name nobody belong to one more annotator, after those of `names`.
    """

    uids: tuple[str, ...]
    names: tuple[str, ...]
    labels: tuple[str, ...]
    positions: Floats | None
    item: Indices
    annotator: Indices
    label: Indices

    @staticmethod
    def of(gold: Split) -> "Crowd":
        assert gold.votes
        votes, labels = gold.votes, gold.inputs.labels
        order = gold.scale or sorted(range(len(labels)), key=labels.__getitem__)
        label = np.argsort(order)[votes.label]
        voted = np.flatnonzero(np.bincount(votes.annotator[votes.annotator != ANONYMOUS]))
        number = np.full(len(votes.annotators) + 1, len(voted))
        number[voted] = np.arange(len(voted))
        annotator = number[votes.annotator]
        rows = np.argsort((votes.item * (len(voted) + 1) + annotator) * len(labels) + label, kind="stable")
        return Crowd(
            gold.uids,
            tuple(votes.annotators[at] for at in voted),
            tuple(labels[at] for at in order),
            scale_positions(gold) if gold.scale else None,
            votes.item[rows],
            annotator[rows],
            label[rows],
        )

    @property
    def size(self) -> int:
        return len(self.names) + 1

    def by_annotator(self, values: NDArray[Any]) -> Floats:
        return sums(self.annotator, values, self.size)

    def by_item(self, values: NDArray[Any]) -> Floats:
        return sums(self.item, values, len(self.uids))

    def of_others(self, values: NDArray[Any]) -> Floats:
        """Return, for each vote, the sum of the values of the other votes on its item."""
        others: Floats = self.by_item(values).take(self.item, axis=-1)
        others -= values
        return others

    def above_others(self, values: Floats) -> Floats:
        """Return each vote's value less the mean of the other votes on its item, or 0 for a vote that is alone."""
        above: Floats = (values - self.of_others(values) / np.maximum(self.others, 1)) * self.is_shared
        return above

    def _counts(self, index: Indices, size: int) -> Floats:
        """Return the number of votes for each label at each index, as (labels, size). `index` has an entry a vote."""
        cells = np.bincount(self.label * size + index, minlength=len(self.labels) * size)
        return cells.reshape(-1, size).astype(float)

    @functools.cached_property
    def item_counts(self) -> Floats:
        return self._counts(self.item, len(self.uids))

    @functools.cached_property
    def annotator_counts(self) -> Floats:
        return self._counts(self.annotator, self.size)

    @functools.cached_property
    def votes(self) -> Floats:
        """Each annotator's number of votes."""
        votes: Floats = self.annotator_counts.sum(axis=0)
        return votes

    @functools.cached_property
    def others(self) -> Floats:
        """The number of other votes on each vote's item."""
        return self.of_others(np.ones(len(self.item)))

    @functools.cached_property
    def is_shared(self) -> Bools:
        return self.others > 0

    @functools.cached_property
    def shared(self) -> Floats:
        """Each annotator's number of items that have another vote."""
        return self.by_annotator(self.is_shared)

    @functools.cached_property
    def coding(self) -> tuple[Indices, Floats]:
        """Each vote's class, and each class as a vector, as (dimensions, classes). The tests work on these.

        A class is a label, but many labels share a few classes, which bounds the work. On a scale the vector is the
        standardised position. Otherwise the classes are the corners of a simplex.
        """
        used = self.item_counts.sum(axis=1)
        if self.positions is None:
            width = min(len(used), _MOST_CLASSES)
            class_of = np.argsort(np.argsort(-used, kind="stable")) % width
            return class_of[self.label], np.linalg.eigh(np.eye(width) - 1 / width)[1][:, 1:].T
        width = min(len(used), _MOST_STEPS)
        class_of = np.arange(len(used)) * width // len(used)
        place = np.bincount(class_of, self.positions) / np.bincount(class_of)
        place -= np.average(place[class_of], weights=used)
        spread = np.sqrt(np.average(place[class_of] ** 2, weights=used))
        return class_of[self.label], place[None] / max(spread, 1e-6)

    def vectors(self) -> Floats:
        """Return each vote as a vector, as (dimensions, votes)."""
        classes, code = self.coding
        return code.take(classes, axis=1)


def agreement(crowd: Crowd) -> tuple[Floats, Floats]:
    """Return each annotator's agreement, and what their shares would reach blind, each as (value, low, high)."""
    counts, weight = crowd.item_counts, ratio(crowd.is_shared, crowd.others)
    cell = crowd.label * crowd.size + crowd.annotator
    shares = ratio(sums(cell, crowd.is_shared, len(counts) * crowd.size).reshape(len(counts), -1), crowd.shared)
    same, blind = counts[crowd.label, crowd.item] - 1, -shares.take(cell)
    for of_annotator, of_item in zip(shares, counts, strict=True):
        blind += of_annotator.take(crowd.annotator) * of_item.take(crowd.item)
    found, expected = (
        share_intervals(crowd.by_annotator(values), crowd.by_annotator(values**2), crowd.shared)
        for values in (same * weight, blind * weight)
    )
    return found, expected


def offsets(crowd: Crowd) -> Floats:
    """Return each annotator's mean distance above the others on a scale, as (value, low, high), or NaN."""
    if crowd.positions is None or not crowd.is_shared.any():
        return np.full((3, crowd.size), np.nan)
    above, count = crowd.above_others(crowd.positions[crowd.label]), crowd.shared
    mean = ratio(crowd.by_annotator(above), count, np.nan)
    # Two imagined votes with the crowd's spread, or half a step, keep equal distances from looking certain.
    squares = crowd.by_annotator(above**2) - count * mean**2 + 2 * max(above @ above / count.sum(), 0.25)
    margin = t_95(count + 1) * np.sqrt(ratio(squares / (count + 1), count))
    return np.array([mean, mean - margin, mean + margin])


def alpha_interval(crowd: Crowd, alpha: float | None) -> tuple[float, float] | None:
    """Return the 95% interval of Krippendorff's alpha over items, by the delta method, or None with too few items."""
    counts = crowd.item_counts[:, crowd.item_counts.sum(axis=0) >= 2]
    votes, used = counts.sum(axis=0), counts.sum(axis=1)
    if alpha is None or alpha == 1 or (counts[used.argmax()] < votes).sum() < FEWEST_ITEMS:
        return None
    rank = used.cumsum() - used / 2
    distance = 1 - np.eye(len(used)) if crowd.positions is None else np.subtract.outer(rank, rank) ** 2
    within, across = dot(counts, distance @ counts) / (votes - 1), used @ distance @ counts
    influence = within / within.sum() + votes / votes.sum() - 2 * across / across.sum()
    margin = t_95(len(votes) - 1) * np.sqrt(influence @ influence * len(votes) / (len(votes) - 1))
    if margin < 1e-9:
        return None
    return float(1 - (1 - alpha) * np.exp(margin)), float(1 - (1 - alpha) * np.exp(-margin))


@dataclass(frozen=True, eq=False)
class DawidSkene:
    """Dawid and Skene's model, in which each item has one true label and each annotator a confusion matrix.

    `probs` is (labels, items). `tallies` is (labels, cells): how often each label was the true one when an `annotator`
    `said` a label. Only the cells that occur are kept, in the order of the annotators.
    """

    probs: Floats
    tallies: Floats
    annotator: Indices
    said: Indices

    @staticmethod
    def fit(crowd: Crowd) -> "DawidSkene":
        """Fit the model by expectation maximisation, starting from the shares of the votes."""
        width = len(crowd.labels)
        pair = crowd.annotator * width + crowd.label
        occurs = np.bincount(pair) > 0
        cell, (annotator, said) = (occurs.cumsum() - 1)[pair], np.divmod(np.flatnonzero(occurs), width)

        def tallied(probs: Floats) -> Floats:
            return np.array([sums(cell, row.take(crowd.item), len(said)) for row in probs])

        probs, before = ratio(crowd.item_counts, crowd.item_counts.sum(axis=0)), -np.inf
        for _ in range(_MOST_ROUNDS):
            tallies = tallied(probs)
            met = sums(annotator, tallies, crowd.size)[:, annotator]
            log_confusion = np.log((tallies + _SMOOTHING) / (met + width * _SMOOTHING))
            joint = np.array([crowd.by_item(row.take(cell)) for row in log_confusion])
            joint += np.log(np.maximum(probs.mean(axis=1, keepdims=True), 1e-300))
            highest = joint.max(axis=0)
            probs = np.exp(joint - highest)
            total = probs.sum(axis=0)
            probs /= total
            likelihood = (highest + np.log(total)).sum() / len(cell)
            if abs(likelihood - before) < _SETTLED:
                break
            before = likelihood
        return DawidSkene(probs, tallied(probs), annotator, said)


def top_labels(crowd: Crowd, scores: Floats) -> tuple[Sequence[str], Bools]:
    """Return each item's label with the highest of `scores`, which are (labels, items), and whether that was a tie.

    A hash of the uid and the label decides a tie, so that it favours no label and follows no order.
    """
    is_top = scores >= scores.max(axis=0) - 1e-9
    chosen, is_tied = [crowd.labels[at] for at in is_top.argmax(axis=0).tolist()], is_top.sum(axis=0) > 1
    for item in np.flatnonzero(is_tied).tolist():
        tied = [(crowd.uids[item], crowd.labels[at]) for at in np.flatnonzero(is_top[:, item])]
        chosen[item] = min(tied, key=lambda pair: hashlib.sha256(ascii(pair).encode()).digest())[1]
    return chosen, is_tied
