"""Tests of how predictions relate to the gold: as they should, under another label order, backwards, or not at all.

`human` is (n, labels), or (n, 1) for P(entailment), which is then held against the model's first column.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnli_bench.arrays import Floats, PerItem
from dnli_bench.metrics.correlation import standardised
from dnli_bench.metrics.per_item import floored, js_distance
from dnli_bench.metrics.resampling import sample_rows

_FEWEST_ITEMS = 10
_ENOUGH_ITEMS = 5000
_CONVINCING_Z = 3.5  # standard errors: once in 4,000 by chance
_WEAKEST_USEFUL = 0.25  # correlation
_CLEAR_GAIN = 0.15  # in correlation
_LAGS = (1, -1, 2, -2)


class _Relation(NamedTuple):
    """How closely a model follows the gold.

    `r` is the correlation over all labels, and `sd` its standard deviation if the rows were shuffled. `z` is the
    evidence that r > 0, in standard errors. `spread` is how far the model varies, relative to the gold.
    """

    r: float
    sd: float
    z: float
    spread: float


def _z_score(values: PerItem) -> float:
    """Return how many standard errors the mean lies above zero."""
    return float(values.mean() / (values.std(ddof=1) / np.sqrt(len(values)) + 1e-12))


def _centred(values: Floats) -> Floats:
    centred: Floats = values - values.mean(axis=0)
    return centred


def _subsample(values: Floats) -> Floats:
    """Return enough of the rows to judge by. Arrays of the same length get the same rows."""
    return values[sample_rows(len(values), _ENOUGH_ITEMS)]


def _relation(human: Floats, model: Floats) -> _Relation:
    """Measure how closely the model's distributions follow the human ones."""
    h, q = _centred(human), _centred(model[:, : human.shape[1]])
    size_h, size_q = float(np.linalg.norm(h)), float(np.linalg.norm(q))
    if min(size_h, size_q) < 1e-9:
        return _Relation(0.0, np.inf, 0.0, 0.0)
    products = (h * q).sum(axis=1) / (size_h * size_q)
    sd = float(np.sqrt(max(float(np.vdot(h.T @ h, q.T @ q)), 0.0) / (len(h) - 1))) / (size_h * size_q) + 1e-12
    r = float(products.sum())
    # Rare labels skew the products, which misleads one of these two measures or the other.
    return _Relation(r, sd, min(r / sd, _z_score(products)), size_q / size_h)


def _best_order(human: Floats, model: Floats, graded: bool) -> list[int]:
    """Return, for each label, the model's column that covaries most with it.

    All orders are tried for up to five labels. For more, labels and columns are paired greedily.
    """
    covariance, size = _centred(human).T @ model, model.shape[1]
    if graded:
        return [int(column) for column in np.argsort(-covariance[0] / (model.std(axis=0) + 1e-12), kind="stable")]
    if size <= 5:
        return list(max(itertools.permutations(range(size)), key=lambda order: covariance[range(size), order].sum()))
    order, labels, columns = np.arange(size), np.arange(size), np.arange(size)
    covariance[order, order] += 1e-9  # a label that nothing speaks for stays where it is
    while len(labels):
        left = covariance[np.ix_(labels, columns)]
        wanted = left.argmax(axis=1)
        is_mutual = left.argmax(axis=0)[wanted] == np.arange(len(labels))
        order[labels[is_mutual]] = columns[wanted[is_mutual]]
        labels, columns = labels[~is_mutual], np.delete(columns, wanted[is_mutual])
    return [int(column) for column in order]


def _reordered_by_other_half(human: Floats, model: Floats, graded: bool) -> Floats:
    """Return the centred model, with each half of the items in the order that suits the other half.

    No item then has a say in its own order, so chance alone gives no gain.
    """
    first = np.zeros(len(human), dtype=bool)
    first[np.argsort(np.random.PCG64(0).random_raw(len(human)))[::2]] = True
    moved = np.empty_like(model)
    for half in (first, ~first):
        moved[half] = _centred(model)[half][:, _best_order(human[~half], model[~half], graded)]
    return moved


def better_order(human: Floats, probs: Floats, *, graded: bool = False) -> list[int] | None:
    """Return an order of the columns of `probs` that fits the labels far better than the given one, or None.

    JSD alone would not do as the test: a predictor that only has the base rates wrong also gains from another order.
    """
    human, probs = _subsample(human), _subsample(probs)
    if len(human) < _FEWEST_ITEMS or probs.shape[1] < 2:
        return None
    model, width = floored(probs), human.shape[1]
    if (best := _best_order(human, model, graded))[:width] == list(range(width)):
        return None
    moved = _reordered_by_other_half(human, model, graded)
    gain = (_centred(human) * (moved - _centred(model))[:, :width]).sum(axis=1)
    is_closer = graded or js_distance(human, model[:, best]).mean() < js_distance(human, model).mean()
    return best if is_closer and _z_score(gain) > _CONVINCING_Z and _relation(human, moved).z > _CONVINCING_Z else None


def better_order_on_scale(
    human: Floats, probs: Floats, scale: Sequence[int], labels: Sequence[str]
) -> list[int] | None:
    """Return columns of `probs` that fit the steps of a scale far better than the given ones, if there are such.

    Sound predictions confuse neighbouring steps, and often sit a step too high or too low. So another order counts
    only if the items' means correlate better under it. The two usual slips are tried: a reversed scale, and labels
    sorted as text. Any other order must gain much more.
    """
    if len(human) < _FEWEST_ITEMS:
        return None
    human, probs, steps = _subsample(human), _subsample(probs), np.argsort(scale)
    target, given = standardised(human @ steps), standardised(probs @ steps)
    backwards, as_text = [scale[-1 - step] for step in steps], [sorted(labels).index(label) for label in labels]
    found, most = None, 0.0
    for order, margin in ((backwards, 0.0), (as_text, 0.0), (better_order(human, probs), _CLEAR_GAIN)):
        if order:
            gain = target * (standardised(probs[:, order] @ steps) - given)
            if gain.mean() > most + margin and _z_score(gain) > _CONVINCING_Z:
                found, most = order, gain.mean()
    return found


def is_opposed(human: Floats, probs: Floats, *, graded: bool = False) -> bool:
    """Say whether the predictions fit once their logits are negated, and no order of the labels fits better."""
    human, probs = _subsample(human), _subsample(probs)
    if len(human) < _FEWEST_ITEMS or np.vdot(_centred(human), probs[:, : human.shape[1]]) >= 0:
        return False
    if graded and probs.shape[1] == 1:  # one score an item
        return _relation(human, -probs).z > _CONVINCING_Z
    inverse = 1 / floored(probs)
    negated = _relation(human, inverse / inverse.sum(axis=1, keepdims=True))
    return (
        negated.z > _CONVINCING_Z
        and negated.r > _relation(human, _reordered_by_other_half(human, probs, graded)).r - 1e-6
    )


def better_lag(human: Floats, probs: Floats) -> int | None:
    """Return how many rows below its item each prediction seems to stand, or None if they are not shifted.

    The rows must be in the order of the user's file. A negative lag means above.
    """
    human, probs = human[:_ENOUGH_ITEMS], probs[:_ENOUGH_ITEMS]
    if len(human) < _FEWEST_ITEMS:
        return None
    h, q = _centred(human), _centred(probs[:, : human.shape[1]])
    products = {lag: (h * np.roll(q, -lag, axis=0)).sum(axis=1) for lag in (0, *_LAGS)}
    lag = max(products, key=lambda lag: products[lag].sum())
    if lag == 0 or _z_score(products[lag] - products[0]) < _CONVINCING_Z:
        return None
    return lag if _relation(human, np.roll(probs, -lag, axis=0)).z > _CONVINCING_Z + 0.5 else None


def is_unrelated(human: Floats, probs: Floats) -> bool:
    """Say whether the predictions show no relation to the gold, although they vary as if they had one.

    There must be enough items to rule out a useful relation. A calibrated model that varies `spread` times as much as
    the gold correlates with it by `spread`.
    """
    if len(human) < 10 * _FEWEST_ITEMS:
        return False
    found = _relation(_subsample(human), _subsample(probs))
    margin = 3 * found.sd
    return found.r < margin and found.r + margin < _WEAKEST_USEFUL and max(found.r, 0) + margin < found.spread / 2
