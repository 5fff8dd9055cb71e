"""How a judge's labels stand to people's votes: disagreement, kappa, and the alternative annotator test.

The test is that of Calderon, Reichart and Dror (2025), "The Alternative Annotator Test for LLM-as-a-Judge".

A judge's `answers` are (items, labels). A row shares 1 among the labels that tie for the judge's first choice, and is
all zeros if the judge gave no answer. `distance` is (labels, labels), and says how much two labels disagree.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dnli_bench.data import Floats, PerItem
from dnli_bench.data.task import ANONYMOUS, Split, Votes
from dnli_bench.io.messages import counted, listed
from dnli_bench.metrics.catalogue import label_positions
from dnli_bench.metrics.statistics import LEVEL, student_p_value

ANNOTATORS_NEEDED = 3
ITEMS_NEEDED = 30
_GROWTHS = (1.25, 1.5, 2, 3, 5, 10)
_ROUNDING = 1e-9


def label_distances(gold: Split) -> Floats:
    """Return how much each two labels disagree: 1 if they differ or, on a scale, the square of the gap between them."""
    if gold.scale is None:
        return 1 - np.eye(gold.human.shape[1])
    position = label_positions(gold)
    return (position[:, None] - position) ** 2


def judge_disagreement(answers: Floats, human: Floats, distance: Floats) -> PerItem:
    """Return each item's mean distance between the answer and a vote. No answer is as far from a vote as can be."""
    of_answer: PerItem = np.vecdot(answers @ distance, human)
    return np.where(answers.any(axis=1), of_answer, human @ distance.max(axis=1))


def people_disagreement(human: Floats, totals: PerItem, distance: Floats) -> PerItem:
    """Return each item's mean distance between one vote and another. Each item needs two votes."""
    disagreement: PerItem = np.vecdot(human @ distance, human) * totals / (totals - 1)
    return disagreement


def _kappa(observed: float, by_chance: float) -> float | None:
    return float(1 - observed / by_chance) if by_chance > 1e-12 else None


def judge_kappa(answers: Floats, human: Floats, distance: Floats) -> float | None:
    """Return Cohen's kappa between a judge and a vote drawn from each item, or None if chance never disagrees."""
    if not answers.any():
        return None
    by_chance = answers.sum(axis=0) / answers.sum() @ distance @ human.mean(axis=0)
    return _kappa(judge_disagreement(answers, human, distance).mean(), by_chance)


def people_kappa(gold: Split, totals: PerItem, distance: Floats) -> float | None:
    """Return kappa between annotators, where chance pairs the votes of two different people on any items.

    That is Cohen's kappa for two annotators, Conger's for more who all see every item, and Fleiss's with no ids.
    """
    everyone = gold.human.sum(axis=0)
    pairs = np.outer(everyone, everyone)
    if votes := gold.votes:
        is_named = votes.annotator != ANONYMOUS
        own = np.zeros((len(votes.annotators), len(everyone)))
        np.add.at(own, (votes.annotator[is_named], votes.label[is_named]), 1 / totals[votes.item[is_named]])
        pairs -= own.T @ own
    return _kappa(people_disagreement(gold.human, totals, distance).mean(), (pairs * distance).sum() / pairs.sum())


@dataclass(frozen=True)
class AltTest:
    """The result of the alternative annotator test for one judge.

    Attributes:
        wins: The number of annotators whose lead over the judge is clearly under epsilon.
        annotators: The number of annotators that were tested.
        winning_rate: The first divided by the second.
        advantage: The share of items on which the judge is at least as close to the others as an annotator is.
        passes: Whether the winning rate is at least a half.
        p_values: Each tested annotator's p-value, before any correction.
        items_to_pass: Roughly how many items would pass a judge that fails, if its rates held. It is None if the judge
            passes, or if ten times the items would not do.
    """

    wins: int
    annotators: int
    winning_rate: float
    advantage: float
    passes: bool
    p_values: Mapping[str, float]
    items_to_pass: int | None


def _items_of_annotators(votes: Votes) -> list[int]:
    """Return how many items each annotator voted on that have another vote too."""
    is_counted = (votes.annotator != ANONYMOUS) & (np.bincount(votes.item)[votes.item] > 1)
    return [int(size) for size in np.bincount(votes.annotator[is_counted]) if size]


def what_the_test_lacks(votes: Votes | None) -> str | None:
    """Return a sentence on what the votes lack for the test, or None if they are enough."""
    need = f"The test needs {ANNOTATORS_NEEDED} annotators with {ITEMS_NEEDED} items each that have another vote too"
    if not votes or not votes.annotators:
        return f"{need}, and the gold does not say who voted. If a field does, pass --gold-columns annotator=FIELD."
    busiest = sorted(_items_of_annotators(votes), reverse=True)[:ANNOTATORS_NEEDED]
    wanted = []
    if short := sum(max(0, ITEMS_NEEDED - size) for size in busiest):
        wanted.append(f"{counted(short, 'more vote')} from them")
    if absent := ANNOTATORS_NEEDED - len(busiest):
        wanted.append(counted(absent, "more annotator"))
    if not busiest:
        return f"{need}, and no annotator has such an item."
    sizes = listed([f"{size:,}" for size in busiest])
    return f"{need}. The busiest here have {sizes}, so it needs {listed(wanted)}." if wanted else None


def _p_value(leads: PerItem, epsilon: float, growth: float = 1) -> float:
    """Test, one-sided, that an annotator's mean lead is under epsilon, as if on `growth` times as many items."""
    size, gap, spread = len(leads) * growth, float(leads.mean()) - epsilon, float(leads.std(ddof=1))
    if spread < _ROUNDING:
        return 0.0 if gap < -_ROUNDING else 1.0
    tail = student_p_value(gap / spread * math.sqrt(size), size - 1) / 2
    return tail if gap < 0 else 1 - tail


def _rejections(p_values: list[float]) -> int:
    """Return how many hypotheses Benjamini and Yekutieli's procedure rejects."""
    rank = np.arange(1, len(p_values) + 1)
    is_under = np.sort(p_values) <= LEVEL * rank / len(rank) / (1 / rank).sum()
    return int(rank[is_under].max(initial=0))


def alt_test(answers: Floats, votes: Votes, distance: Floats, epsilon: float) -> AltTest:
    """Leave out each annotator in turn, and test whether the judge is as close to the others, but for `epsilon`.

    Each item must have two votes. The sum of distances orders two labels as agreement and RMSE do. An answer that ties
    between labels wins the share of them that would win, and an item with no answer is lost.
    """
    counts = np.zeros_like(answers)
    np.add.at(counts, (votes.item, votes.label), 1)
    from_others = (counts @ distance)[votes.item] - distance[votes.label]  # (votes, labels)
    from_own = from_others[np.arange(len(votes)), votes.label][:, None]
    judge_wins = np.vecdot(answers[votes.item], from_others <= from_own + _ROUNDING)
    annotator_wins = 1 - np.vecdot(answers[votes.item], from_others < from_own - _ROUNDING)
    order = np.argsort(votes.annotator, kind="stable")
    starts = np.searchsorted(votes.annotator[order], np.arange(len(votes.annotators)))
    leads, advantages = {}, []
    for name, own in zip(votes.annotators, np.split(order, starts)[1:], strict=True):  # anonymous votes sort first
        if len(own) >= ITEMS_NEEDED:
            leads[name] = annotator_wins[own] - judge_wins[own]
            advantages.append(judge_wins[own].mean())
    p_values = {name: _p_value(each, epsilon) for name, each in leads.items()}
    wins = _rejections(list(p_values.values()))
    passes, items_to_pass = 2 * wins >= len(leads), None
    for growth in () if passes else _GROWTHS:
        if 2 * _rejections([_p_value(each, epsilon, growth) for each in leads.values()]) >= len(leads):
            items_to_pass = math.ceil(growth * len(answers) / 10) * 10
            break
    return AltTest(wins, len(leads), wins / len(leads), float(np.mean(advantages)), passes, p_values, items_to_pass)
