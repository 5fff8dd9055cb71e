"""What the votes alone say: how far people agree, and how well any predictor could do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.task import Split
from dnli_bench.metrics.catalogue import METRICS, floored, headline
from dnli_bench.metrics.statistics import sample_rows

_DRAWS = 4000  # items' worth, which leaves a standard error of about 1% of each figure


@dataclass(frozen=True)
class VoteNoise:
    """The score of a perfect predictor, which knows each item's true distribution, against as many fresh votes.

    Votes are a sample, so no system can be expected to do better. With few votes an item, the figures are optimistic.

    Attributes:
        jsd: Its Jensen-Shannon distance.
        kl: Its Kullback-Leibler divergence.
        accuracy: Its accuracy.
        others: Its figures on any other metric that the task shows by default, by key: "wasserstein" for a scale,
            and the task's main metric.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("unanimous.csv").write_text("uid,yes,no\\na,5,0\\nb,0,5\\n")
    >>> gold = dnli_bench.load_gold("unanimous.csv", columns="counts=yes+no")
    >>> run = {"a": {"yes": 0.9, "no": 0.1}, "b": {"yes": 0.2, "no": 0.8}}
    >>> dnli_bench.score(run, gold).tasks["custom"].vote_noise.accuracy
    1.0
    """

    jsd: float
    kl: float
    accuracy: float
    others: Mapping[str, float] = field(default_factory=dict, hash=False)


def noise_on(gold: Split, metrics: Iterable[str]) -> dict[str, float] | None:
    """Return the vote noise on each of some metrics that are means over items, or None if the votes are not counted.

    The observed shares stand for the true ones, so with few votes the figures are optimistic.
    """
    if gold.vote_totals is None or not len(gold):
        return None
    rows = np.tile(sample_rows(len(gold), 5 * _DRAWS), 1 + _DRAWS // len(gold))
    truth, votes = gold.human[rows], gold.vote_totals[rows].round().clip(1, 1e9).astype(int)
    fresh, model = np.random.default_rng(0).multinomial(votes, truth) / votes[:, None], floored(truth)
    # A tie for the most fresh votes is shared, as either label could be recorded as the majority.
    is_top = fresh == fresh.max(axis=1, keepdims=True)
    accuracy = is_top[np.arange(len(rows)), truth.argmax(axis=1)] / is_top.sum(axis=1)
    steps, found = slice(None) if gold.scale is None else list(gold.scale), {}
    for key in metrics:
        formula = METRICS[key].formula
        found[key] = float((formula(fresh[:, steps], model[:, steps]) if formula else accuracy).mean())
    return found


def vote_noise(gold: Split, main_metric: str = "jsd") -> VoteNoise | None:
    """Return the vote noise on the metrics that a task shows by default, or None if the votes are not counted."""
    found = noise_on(gold, [key for key in headline(main_metric) if gold.kind in METRICS[key].kinds])
    if not found:
        return None
    return VoteNoise(found.pop("jsd"), found.pop("kl"), found.pop("accuracy"), others=found)


def noise_by_metric(noise: VoteNoise | None) -> dict[str, float] | None:
    """Return all the figures of the vote noise by their metrics' keys, as JSON has them."""
    if noise is None:
        return None
    return {"jsd": noise.jsd, "kl": noise.kl, "accuracy": noise.accuracy, **noise.others}


def krippendorff_alpha(counts: Floats) -> float | None:
    """Return Krippendorff's nominal alpha for vote counts of shape (n, labels).

    It is None unless some items have two votes or more, and those votes are not all for one label.
    """
    counts = counts[counts.sum(axis=1) >= 2]
    votes, by_label = counts.sum(axis=1), counts.sum(axis=0)
    observed = ((votes**2 - np.square(counts).sum(axis=1)) / (votes - 1)).sum()
    expected = by_label.sum() ** 2 - np.square(by_label).sum()
    return float(1 - (votes.sum() - 1) * observed / expected) if expected else None
