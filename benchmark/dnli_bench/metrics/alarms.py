"""Signs that a valid file will still give a misleading number."""

import itertools

import numpy as np

from dnli_bench.arrays import Distributions, Floats, PerItem
from dnli_bench.metrics.correlation import pearson, standardised
from dnli_bench.metrics.per_item import FLOOR, floored, js_distance, kl_divergence
from dnli_bench.tasks.task import Split

_Z = 3.0
_ENOUGH_ITEMS = 5000


def _z(values: PerItem) -> float:
    """How many standard errors the mean lies above zero."""
    return float(values.mean() / (values.std(ddof=1) / np.sqrt(len(values)) + 1e-12))


def _thinned(values: Floats) -> Floats:
    return values[:: 1 + len(values) // _ENOUGH_ITEMS]


def _orders_to_try(covariance: Floats) -> list[list[int]]:
    """All of them for a few labels; for many, the one that pairs labels and columns greedily."""
    size = len(covariance)
    if size <= 5:
        return [list(order) for order in itertools.permutations(range(size))]
    order, left = [0] * size, covariance.copy()
    for _ in range(size):
        label, column = divmod(int(left.argmax()), size)
        order[label], left[label], left[:, column] = column, -np.inf, -np.inf
    return [order]


def better_order(human: Floats, probs: Floats) -> list[int] | None:
    """Columns of `probs` that fit the labels far better than the given ones, if there are such.

    Both conditions are needed: a predictor that only has the base rates wrong also gains from another order.
    """
    human, probs = _thinned(human), _thinned(probs)
    if len(human) < 10 or probs.shape[1] == 1:
        return None
    if human.shape[1] == 1:
        return _better_entailment_column(human[:, 0], probs)
    model, centred = floored(probs), human - human.mean(axis=0)
    best = min(_orders_to_try(centred.T @ model), key=lambda order: js_distance(human, model[:, order]).mean())
    gain = js_distance(human, model) - js_distance(human, model[:, best])
    covariation = (centred * (model - model.mean(axis=0))[:, best]).sum(axis=1)
    return best if _z(gain) > _Z and _z(covariation) > _Z else None


def _better_entailment_column(gold: PerItem, probs: Floats) -> list[int] | None:
    products = [standardised(gold) * standardised(column) for column in probs.T]
    best, *rest = sorted(range(len(products)), key=lambda column: -products[column].mean())
    return [best, *rest] if _z(products[best] - products[0]) > _Z and _z(products[best]) > _Z else None


def floor_share(human: Distributions, probs: Distributions) -> tuple[int, float]:
    """How many items give no probability to a label that got votes, and those labels' share of all KL."""
    model, hit = floored(probs), (probs <= FLOOR) & (human > FLOOR)
    due = float((human[hit] * np.log(human[hit] / model[hit])).sum())
    return int(hit.any(axis=1).sum()), min(1.0, due / max(float(kl_divergence(human, model).sum()), 1e-12))


def vote_noise(human: Distributions, totals: PerItem) -> float:
    """The JSD that a perfect predictor would get: the gold against fresh draws of as many votes."""
    repeats = 1 + 2000 // len(human)
    human = np.tile(_thinned(human), (repeats, 1))
    votes = np.tile(_thinned(totals), repeats).round().clip(1, 1e9).astype(int)
    drawn = np.random.default_rng(0).multinomial(votes, human)
    return float(js_distance(human, floored(drawn / votes[:, None])).mean())


def too_good(gold: Split, probs: Floats) -> str | None:
    """Why these predictions look copied from the gold, if they do."""
    human = gold.human
    if human.shape[1] == 1:
        r = pearson(human[:, 0], probs[:, 0])
        if r > 0.95:
            return f"Pearson's r is {r:.3f}, where a model trained on UNLI reaches about 0.68"
    elif gold.vote_totals is not None:
        jsd, noise = js_distance(human, floored(probs)).mean(), vote_noise(human, gold.vote_totals)
        if jsd <= noise:
            return f"JSD {jsd:.4f} is at or below the {noise:.4f} that vote noise gives a perfect predictor"
    # Unanimous items are matched by any confident model, and spreads of a handful of votes by luck.
    open_items = (human.max(axis=1) < 0.999) & (human.max(axis=1) > 0.001)
    copies = int((open_items & (np.abs(human - probs[:, : human.shape[1]]).max(axis=1) < 1e-6)).sum())
    coarse = gold.vote_totals is None or gold.vote_totals.min() < 15
    if copies >= max(3, (0.5 if coarse and human.shape[1] > 1 else 0.1) * open_items.sum()):
        return f"{copies:,} predictions are exact copies of the gold"
    return None
