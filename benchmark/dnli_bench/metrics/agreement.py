"""What the votes alone say: how far people agree, how well any predictor could do, and what more votes would buy."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from dnli_bench.data import Floats, Indices
from dnli_bench.data.task import Split
from dnli_bench.metrics.catalogue import METRICS, most_probable, per_item_values
from dnli_bench.metrics.prior import MOST_LABELS, draw_true_shares

_FEW_VOTES = 20
_ITEMS_TO_FIT_ON = 30
_DRAWS = 4000  # and at least half as many, which leaves a standard error of about 2% of each figure
_MOST_VALUES = 1_000_000  # in all the draws; with many labels, fewer draws are as exact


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


def has_few_votes(gold: Split) -> bool:
    """Return whether the median item has under 20 votes. JSD then rewards overconfidence, which KL never does."""
    if gold.vote_totals is None:
        return False
    totals, size = np.sort(gold.vote_totals), len(gold)  # np.median would slow `score` by importing numpy.ma
    return bool(totals[(size - 1) // 2] + totals[size // 2] < 2 * _FEW_VOTES)


def _counted_cells(gold: Split, totals: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the item, the label and the count of each cell that has votes, which with many labels few cells have.

    The counts are rounded, as some files store their shares to two decimals.
    """
    item, label = np.nonzero(gold.human)
    return item, label, np.round(gold.human[item, label] * totals[item])


def alpha_of(gold: Split) -> tuple[float | None, Literal["nominal", "ordinal"]]:
    """Return Krippendorff's alpha and its level, which is ordinal for a scale.

    Alpha is None unless some items have two votes or more, and those votes are not all for one label.
    """
    level: Literal["nominal", "ordinal"] = "nominal" if gold.scale is None else "ordinal"
    if gold.vote_totals is None:
        return None, level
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
    if gold.scale is not None and len(gold.scale) > MOST_LABELS:
        return f"Vote noise cannot be fitted on a scale of over {MOST_LABELS} steps."
    return None


def _sample_by_votes(gold: Split, totals: Floats, place: Indices, most: int) -> tuple[Indices, Indices]:
    """Return at most `most` items, in an order that only their votes decide, and a key that is equal for equal votes.

    The sample takes each pattern of votes in proportion. `place` is each label's place in the order of their names.
    """
    item, label, count = _counted_cells(gold, totals)
    of_count, of_right = np.random.PCG64(0).random_raw((2, len(place))).view(np.int64)[:, place]
    keys = np.zeros(len(gold), dtype=np.int64)
    np.add.at(keys, item, of_count[label] * count.astype(np.int64))
    if gold.right is not None:
        item, label = np.nonzero(gold.right)
        np.add.at(keys, item, of_right[label])
    counted = np.flatnonzero(gold.human.max(axis=1) * totals > 0.5)  # weights may round to no vote at all
    size = min(most, len(counted))
    rows = counted[np.argsort(keys[counted], kind="stable")][(2 * np.arange(size) + 1) * len(counted) // (2 * size)]
    return rows, keys[rows]


@functools.lru_cache(maxsize=4)
def _true_shares(counts: bytes, pattern: bytes, repeats: int, width: int, steps: tuple[int, ...] | None) -> Floats:
    """Return `repeats` draws for each item. The arrays come as bytes, so that all runs on one gold share one fit."""
    rows = np.frombuffer(pattern, dtype=np.intp)
    table, items = np.frombuffer(counts).reshape(-1, width), np.bincount(rows).astype(float)
    return draw_true_shares(table, np.tile(rows, repeats), items, None if steps is None else np.array(steps))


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
    rows, keys = _sample_by_votes(gold, totals, place, draws)
    if not len(rows):
        return None
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.round(gold.human[rows[first]] * totals[rows[first], None])[:, by_name]
    steps = None if gold.scale is None else tuple(np.argsort(gold.scale)[by_name].tolist())
    repeats = draws // len(rows)
    truth = _true_shares(counts.tobytes(), pattern.tobytes(), repeats, width, steps)
    return replace(gold, votes=None).take(np.tile(rows, repeats)), truth[:, place], place


def _means(gold: Split, truth: Floats, keys: Collection[str]) -> dict[str, float]:
    return {key: float(values.mean()) for key, values in per_item_values(gold, truth, keys=keys).items()}


def noise_on(gold: Split, keys: Collection[str] = METRICS) -> dict[str, float] | None:
    """Return the vote noise on each of these metrics that is a mean over items, or None if it cannot be told."""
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


def vote_noise(gold: Split) -> VoteNoise | None:
    """Return the vote noise as a `TaskScore` has it."""
    found = noise_on(gold)
    return VoteNoise(found.pop("jsd"), found.pop("kl"), found.pop("accuracy"), others=found) if found else None


def noise_by_metric(noise: VoteNoise | None) -> dict[str, float] | None:
    """Return all the figures of the vote noise by their metrics' keys, as JSON has them."""
    if noise is None:
        return None
    return {"jsd": noise.jsd, "kl": noise.kl, "accuracy": noise.accuracy, **noise.others}
