"""What the votes alone say: how far people agree, how well any predictor could do, and what more votes would buy.

The last two rest on draws of each item's true distribution. Its prior is a mixture of Dirichlets, with one component
that leans to each label. That is fitted by EM, with the fixed-point step of Minka's "Estimating a Dirichlet
distribution". There, `counts` is (distinct rows, labels), and `items` says how many items have each of those rows.
"""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.data.multi_label import mean_over_labels, questions
from dnli_bench.data.task import Split
from dnli_bench.metrics.catalogue import METRICS, most_probable, per_item_values

_ITEMS_TO_FIT_ON = 30
_DRAWS = 4000  # and at least half as many, which leaves a standard error of about 2% of each figure
_MOST_VALUES = 1_000_000  # in all the draws; with many labels, fewer draws are as exact
_MOST_LABELS = 128  # for components with parameters of their own, whose number is the square of the labels'

# A component starts with this much on its own label, and this much shared among all. Three votes an item leave some
# doubt about the prior, and these values err about as often to either side of it.
_LEAN, _SPREAD = 2.5, 1.5
_MOST_ROUNDS = 300
_SMALL_GAIN = 5e-6  # in an item's log-likelihood, times its votes squared: with many votes, a rough prior will do


@dataclass(frozen=True)
class VoteNoise:
    """The score of a perfect predictor, which knows each item's true distribution, against the gold's votes.

    Votes are only a sample of that distribution, so even this predictor misses them.

    Attributes:
        jsd: Its Jensen-Shannon distance.
        kl: Its Kullback-Leibler divergence.
        accuracy: Its accuracy.
        others: Its figure on each other metric that is a mean over items, by key.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("votes.csv").write_text("uid,yes,no\\na,4,1\\nb,0,5\\nc,2,3\\n")
    >>> gold = dnli_bench.load_gold("votes.csv", columns="counts=yes+no")
    >>> run = {uid: {"yes": 0.4, "no": 0.6} for uid in "abc"}
    >>> 0.1 < dnli_bench.score(run, gold).tasks["custom"].vote_noise.jsd < 0.2
    True
    """

    jsd: float
    kl: float
    accuracy: float
    others: Mapping[str, float] = field(default_factory=dict, hash=False)


def _counted_cells(gold: Split, totals: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the item, the label and the count of each cell that has votes, which with many labels few cells have.

    The counts are rounded, as some files store their shares to two decimals.
    """
    item, label = np.nonzero(gold.human)
    return item, label, np.round(gold.human[item, label] * totals[item])


def alpha_of(gold: Split) -> tuple[float | None, Literal["nominal", "ordinal"]]:
    """Return Krippendorff's alpha and its level, which is ordinal for a scale.

    Alpha is None unless some items have two votes or more, and those votes are not all for one label. With several
    labels a vote, it is the mean over the labels that have an alpha.
    """
    level: Literal["nominal", "ordinal"] = "nominal" if gold.scale is None else "ordinal"
    if gold.vote_totals is None:
        return None, level
    if gold.is_multi_label:
        alphas = [alpha for alpha, _ in map(alpha_of, questions(gold)) if alpha is not None]
        return float(np.mean(alphas)) if alphas else None, level
    item, label, count = _counted_cells(gold, gold.vote_totals)
    votes = np.bincount(item, count)
    count = np.where(votes[item] >= 2, count, 0)
    by_label = np.bincount(label, count, minlength=gold.human.shape[1])
    if np.count_nonzero(by_label) < 2:
        return None, level
    # The sums of the squared distances between all pairs of votes: within each item, and in the whole set.
    if gold.scale is None:
        within = np.square(votes) - np.bincount(item, np.square(count))
        overall = by_label.sum() ** 2 - np.square(by_label).sum()
    else:  # the ordinal distance between two labels is that between their votes' mean ranks
        on_scale = by_label[list(gold.scale)]
        rank = (on_scale.cumsum() - on_scale / 2 - on_scale.sum() / 2)[np.argsort(gold.scale)]
        weighted = count * rank[label]
        within = 2 * (votes * np.bincount(item, weighted * rank[label]) - np.square(np.bincount(item, weighted)))
        overall = 2 * by_label.sum() * (by_label @ np.square(rank))
    observed, expected = within[votes >= 2] @ (1 / (votes[votes >= 2] - 1)), overall / (by_label.sum() - 1)
    return float(1 - observed / expected), level


def why_no_noise(gold: Split) -> str | None:
    """Return why gold whose votes are counted has no vote noise, or None if it has some or has no counts."""
    if gold.vote_totals is None:
        return None
    if (gold.vote_totals >= 2).sum() < min(_ITEMS_TO_FIT_ON, len(gold) / 2):
        return "Vote noise cannot be fitted with one vote an item: nothing shows how far people disagree."
    if gold.scale is not None and len(gold.scale) > _MOST_LABELS:
        return f"Vote noise cannot be fitted on a scale of over {_MOST_LABELS} steps."
    return None


def _log_gamma(x: Floats) -> Floats:
    """Return ln Γ(x) less a constant, by Stirling's series at x + 3, since NumPy lacks the function."""
    y = x + 3
    return (y - 0.5) * np.log(y) - y + 1 / (12 * y) - np.log(x * (x + 1) * (x + 2))


def _digamma(x: Floats) -> Floats:
    """Return the derivative of `_log_gamma`."""
    y = x + 3
    return np.log(y) - 0.5 / y - 1 / (12 * y * y) - 1 / x - 1 / (x + 1) - 1 / (x + 2)


def _log_rising(alpha: Floats, count: Floats) -> tuple[Floats, Floats]:
    """Return ln Γ(α + count) − ln Γ(α), of which a Dirichlet's likelihood is made, and its derivative in α."""
    both = np.stack([alpha + count, np.broadcast_to(alpha, np.broadcast(alpha, count).shape)])
    value, slope = _log_gamma(both), _digamma(both)
    return value[0] - value[1], slope[0] - slope[1]


def _base_rates(counts: Floats, items: Floats) -> Floats:
    """Return how common each label is, with some room for those that nobody chose."""
    seen: Floats = items @ (counts > 0) + 1
    return seen / float(seen.sum())


def _free_mixture(counts: Floats, items: Floats, steps: Indices | None) -> tuple[Floats, Floats]:
    """Return each component's parameters, as (components, labels), and each row's chance of being from each.

    A component that few items speak for would fit their votes exactly, and so find no noise. Each is therefore drawn
    towards what all have in common: one value for a component's own label and one for the rest or, on a scale, one
    for each distance between two `steps`.
    """
    width, base = counts.shape[1], _base_rates(counts, items)
    distance = 1 - np.eye(width, dtype=np.intp) if steps is None else np.abs(steps[:, None] - steps)
    shape = np.where(distance == 0, 1.0, base)
    alpha = start = _SPREAD * base + _LEAN * np.eye(width)
    # A cell is a label with a count, and the rows' totals are one more label. Few cells are distinct.
    with_totals = np.column_stack([counts, counts.sum(axis=1)])
    row, column = np.nonzero(with_totals)
    cells, cell = np.unique(with_totals[row, column] * (width + 1) + column, return_inverse=True)
    count, label = np.divmod(cells, width + 1)
    signed = np.zeros((len(cells), len(counts)))
    signed[cell, row] = np.where(column < width, 1, -1)
    label_of_cell = np.eye(width + 1)[label.astype(int)]

    weights, previous = base, -np.inf
    small_gain = _SMALL_GAIN * float(items @ np.square(with_totals[:, -1]))
    for _ in range(_MOST_ROUNDS):
        value, slope = _log_rising(np.column_stack([alpha, alpha.sum(axis=1)])[:, label.astype(int)], count)
        log_joint = value @ signed + np.log(weights)[:, None]  # (components, rows)
        top = log_joint.max(axis=0)
        joint = np.exp(log_joint - top)
        chances = joint / joint.sum(axis=0)
        likelihood = float(items @ (top + np.log(joint.sum(axis=0))))
        if abs(likelihood - previous) < small_gain:
            break
        members, previous = chances * items, likelihood
        gradient = (slope * (members @ signed.T)) @ label_of_cell
        # Minka's step is `found / exposure`. One more item, which has the starting values, keeps them all above 0.
        found, exposure = alpha * gradient[:, :-1], -gradient[:, -1:]
        of_one_item = exposure.sum() / items.sum()
        all_found = np.bincount(distance.ravel(), (found + of_one_item * start / width).ravel())
        pooled = all_found / np.bincount(distance.ravel(), ((exposure + of_one_item / width) * shape).ravel())
        pull = 2 * width * of_one_item
        alpha = (found + pull * pooled[distance] * shape) / (exposure + pull)
        weights = (members.sum(axis=1) + 1) / (items.sum() + width)
    return alpha, chances.T


def _tied_mixture(counts: Floats, items: Floats) -> tuple[Floats, float, Floats]:
    """Fit components that differ only in which label they lean to, in time that grows as the votes do.

    Return the parameters that all share, what each adds to its own label, and each row's chance of being from each.
    """
    base, lean, spread = _base_rates(counts, items), _LEAN, _SPREAD
    row, label = np.nonzero(counts)
    cells, cell = np.unique(np.column_stack([base[label], counts[row, label]]), axis=0, return_inverse=True)
    rate, count, cell = cells[:, 0], cells[:, 1], cell.ravel()
    starts, totals = np.searchsorted(row, np.arange(len(counts))), counts.sum(axis=1)
    unvoted = np.maximum(1 - np.bincount(row, base[label]), 0)
    for _ in range(_MOST_ROUNDS):
        own, own_slope = _log_rising(spread * rate + lean, count)
        other, other_slope = _log_rising(spread * rate, count)
        log_odds = (own - other)[cell]  # against the components of labels that got no vote
        top = np.maximum.reduceat(log_odds, starts)
        joint = base[label] * np.exp(log_odds - top[row])
        evidence = np.bincount(row, joint) + unvoted * np.exp(-top)
        chance = joint / evidence[row]
        leaning, plain = np.bincount(cell, items[row] * chance), np.bincount(cell, items[row] * (1 - chance))
        exposure = float(items @ _log_rising(np.array(lean + spread), totals)[1])
        of_one_item = exposure / items.sum()
        found = lean * float(leaning @ own_slope), spread * float(rate @ (leaning * own_slope + plain * other_slope))
        lean = (found[0] + of_one_item * _LEAN) / (exposure + of_one_item)
        spread = (found[1] + of_one_item * _SPREAD) / (exposure + of_one_item)
    chances = np.outer(np.exp(-top) / evidence, base)
    chances[row, label] = chance
    return spread * base, lean, chances


def _draw_components(chances: Floats, rng: np.random.Generator) -> Indices:
    drawn: Indices = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
    return drawn


@functools.lru_cache(maxsize=4)
def _draw_true_shares(table: bytes, weights: bytes, wanted: bytes, steps: tuple[int, ...] | None) -> Floats:
    """Fit the prior to a `table` of counts, and return a seeded draw from the posterior of each `wanted` row of it.

    `steps` is each label's step, on a scale. The arrays come as bytes, so that all runs on one gold share one fit.
    """
    items, rows, rng = np.frombuffer(weights), np.frombuffer(wanted, dtype=np.intp), np.random.default_rng(0)
    counts = np.frombuffer(table).reshape(len(items), -1)
    if counts.shape[1] <= _MOST_LABELS:
        alpha, chances = _free_mixture(counts, items, None if steps is None else np.array(steps))
        posterior = counts[rows] + alpha[_draw_components(chances[rows], rng)]
    else:
        shared, lean, chances = _tied_mixture(counts, items)
        posterior = counts[rows] + shared
        posterior[np.arange(len(rows)), _draw_components(chances[rows], rng)] += lean
    drawn = rng.standard_gamma(posterior)
    shares: Floats = drawn / drawn.sum(axis=1, keepdims=True)
    return shares


def _vote_keys(gold: Split, totals: Floats, place: Indices) -> Indices:
    """Return a key for each item that only its votes decide. `place` is each label's place by name."""
    item, label, count = _counted_cells(gold, totals)
    of_count, of_right = np.random.PCG64(0).random_raw((2, len(place))).view(np.int64)[:, place]
    keys = np.zeros(len(gold), dtype=np.int64)
    np.add.at(keys, item, of_count[label] * count.astype(np.int64))
    if gold.right is not None:
        item, label = np.nonzero(gold.right)
        np.add.at(keys, item, of_right[label])
    return keys


def _sample_by_key(keys: Indices, is_eligible: Bools, most: int) -> Indices:
    """Return at most `most` of the eligible items, in the order of their keys, and with each key in proportion."""
    rows = np.flatnonzero(is_eligible)
    size = min(most, len(rows))
    return rows[np.argsort(keys[rows], kind="stable")][(2 * np.arange(size) + 1) * len(rows) // (2 * size)]


def _with_true_shares(gold: Split) -> tuple[Split, Floats, Indices] | None:
    """Return a sample of the items, a draw of each one's true distribution, and each label's place by name.

    All that is random sees the labels in the order of their names, so that no order in a file can change a draw.
    """
    if gold.vote_totals is None or not len(gold) or why_no_noise(gold):
        return None
    width = gold.human.shape[1]
    by_name = np.array(sorted(range(width), key=gold.inputs.labels.__getitem__))
    place, draws = np.argsort(by_name), min(_DRAWS, max(200, _MOST_VALUES // width))
    totals = gold.vote_totals.clip(max=1e9)  # more leave no noise to speak of, and would overflow
    keys, has_votes = _vote_keys(gold, totals, place), gold.human.max(axis=1) * totals > 0.5  # weights may round to 0
    # A lone vote shows no disagreement, so such items are kept from crowding the others out of the fit.
    fitted, scored = _sample_by_key(keys, has_votes & (totals >= 2), draws), _sample_by_key(keys, has_votes, draws)
    if not len(fitted):
        return None
    both, repeats = np.concatenate([fitted, scored]), draws // len(scored)
    _, first, row = np.unique(keys[both], return_index=True, return_inverse=True)
    counts = np.round(gold.human[both[first]] * totals[both[first], None])[:, by_name]
    items = np.bincount(row[: len(fitted)], minlength=len(counts)).astype(float)
    steps = None if gold.scale is None else tuple(np.argsort(gold.scale)[by_name].tolist())
    truth = _draw_true_shares(counts.tobytes(), items.tobytes(), np.tile(row[len(fitted) :], repeats).tobytes(), steps)
    return replace(gold, votes=None).take(np.tile(scored, repeats)), truth[:, place], place


def _means(gold: Split, truth: Floats, keys: Collection[str]) -> dict[str, float]:
    return {key: float(values.mean()) for key, values in per_item_values(gold, truth, keys=keys).items()}


def noise_on(gold: Split, keys: Collection[str] = METRICS) -> dict[str, float] | None:
    """Return the vote noise on each of these metrics that is a mean over items, or None if it cannot be told."""
    if gold.is_multi_label:
        by_label = [noise for question in questions(gold) if (noise := noise_on(question, keys)) is not None]
        return mean_over_labels(by_label) if by_label else None
    if (drawn := _with_true_shares(gold)) is None:
        return None
    sample, truth, _ = drawn
    return _means(sample, truth, keys)


def plan_votes(gold: Split, sizes: Iterable[int]) -> dict[int, dict[str, Any]] | None:
    """Return what each number of fresh votes an item would buy, or None if the gold has no vote noise.

    Each has the "vote_noise" by metric, and as "true_majority" how often the most-voted label would be the one that is
    truly likeliest, if ties are broken at random.
    """
    if (drawn := _with_true_shares(gold)) is None:
        return None
    (sample, truth, place), plan = drawn, {}
    for size in sizes:
        shares = np.random.default_rng(size).multinomial(size, truth[:, np.argsort(place)])[:, place] / size
        is_top = most_probable(shares)
        true_majority = is_top[np.arange(len(truth)), truth.argmax(axis=1)] / is_top.sum(axis=1)
        right = None if gold.right is None else is_top
        fresh = replace(sample, human=shares, majority=shares.argmax(axis=1), right=right, old_label=None)
        plan[size] = {"vote_noise": _means(fresh, truth, METRICS), "true_majority": float(true_majority.mean())}
    return plan
