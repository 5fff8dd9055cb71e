"""Whether the text gives its writer away, judged against shuffles of the writers over whole batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit import splits
from dnli_bench.audit.dataset import Dataset
from dnli_bench.audit.effects import POWER
from dnli_bench.audit.groups import Grouping, shuffled_writers
from dnli_bench.audit.learner import FixedFeatures, Learner, LearningTask, Matrix, Run
from dnli_bench.audit.recognisers import Guesses, Marks, Recogniser, Ridge
from dnli_bench.audit.splits import TOP

MOST_EXAMPLES = 6000
"""Ridge's memory grows with the square of this, and its time with the cube."""
_SHUFFLES, _ROUNDS = 250, 20
_ENOUGH_AS_HIGH = 10
_RESAMPLES = 1000


@dataclass(frozen=True)
class Recognised:
    """One writer's result. `batches` is how many they wrote, fewer if those differ in size."""

    f1: float
    ci: list[float]
    shuffled_f1: float
    shuffled_sd: float
    p_value: float
    shuffles: int
    batches: float

    def smallest(self, level: float) -> float:
        """The least F1 above that of shuffles that would pass a test at this level four times in five; 1 if none."""
        if self.batches < splits.FOLDS or not self.shuffled_sd:  # too few to learn from, or no shuffle moves them
            return 1.0
        by_luck = math.sqrt(self.shuffled_f1 * (1 - self.shuffled_f1) / self.batches)
        passing = min(1.0, self.shuffled_f1 + ndtri(1 - level) * max(self.shuffled_sd, by_luck))
        needed = passing + ndtri(POWER) * math.sqrt(passing * (1 - passing) / self.batches)
        return float(needed - self.shuffled_f1) if needed < 1 else 1.0


@dataclass(frozen=True, eq=False)
class _Trial:
    """`classes` are the top writers' ranks, and TOP for OTHER. An example stands for `weights[its class]` examples."""

    recogniser: Recogniser
    grouping: Grouping
    classes: Indices
    weights: Floats
    tested: Indices
    seed: int

    @cached_property
    def _first_shuffles(self) -> Indices:
        return self._shuffles(0)

    def _shuffles(self, number: int) -> Indices:
        return shuffled_writers(self.grouping, self.classes, _SHUFFLES, np.random.PCG64([self.seed, number]))

    def _scored(self, writer: int, ways: Indices) -> tuple[Marks, Matrix]:
        """For each way of handing out the batches, which tested examples are the writer's, and their scores."""
        theirs = ways == writer
        return theirs[:, self.grouping.batch[self.tested]], self.recogniser.scores(writer, theirs)

    def _later_rounds(self, writer: int) -> Iterator[Floats]:
        return (_covariance(*self._scored(writer, self._shuffles(number))) for number in range(1, _ROUNDS))

    def judge(self, writer: int) -> Recognised:
        batch = self.grouping.batch[self.tested]
        ways = np.vstack([self.classes[self.grouping.firsts], self._first_shuffles])
        theirs, scores = self._scored(writer, ways)
        weights = self.weights[ways][:, batch]
        named = self.recogniser.named(scores, weights, (weights * theirs).sum(axis=1))
        hits, both = weights * (theirs & named), weights * theirs + weights * named
        f1, covariance = _f1(hits.sum(axis=1), both.sum(axis=1)), _covariance(theirs, scores)
        widening = self.recogniser.widening
        p_value, shuffles = permutation_p_value(covariance[0], covariance[1:], self._later_rounds(writer), widening)
        sizes = np.bincount(batch, theirs[0])
        return Recognised(
            float(f1[0]),
            _interval(np.bincount(batch, hits[0]), np.bincount(batch, both[0])),
            float(f1[1:].mean()),
            float(f1[1:].std()) * widening,
            # Scores can lean the right way while the F1 that we report is still no better than luck or guessing.
            p_value if f1[0] > max(f1[1:].mean(), np.average(theirs[0], weights=weights[0])) else 1.0,
            shuffles,
            max(1.0, float(sizes.sum() ** 2 / max(sizes @ sizes, 1))),
        )


def _f1(hits: Floats, written_and_named: Floats) -> Floats:
    return 2 * hits / np.maximum(written_and_named, 1)


def _covariance(theirs: Marks, scores: Matrix) -> Floats:
    """The test's statistic. It varies far less by luck than F1, which sees only one side of a threshold."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    found: Floats = (centred * theirs).sum(axis=1, dtype=np.float64)
    return found


def _interval(hits: ArrayLike, written_and_named: ArrayLike) -> list[float]:
    """F1's 95% interval, from resampling batches."""
    kinds, counts = np.unique(np.column_stack([hits, written_and_named]), axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES) @ kinds
    return [float(bound) for bound in np.quantile(_f1(*drawn.T), [0.025, 0.975])]


def permutation_p_value(observed: float, first: Floats, later: Iterator[Floats], widening: float) -> tuple[float, int]:
    """The share of shuffles that do as well, and how many were drawn.

    Drawing stops once several have done as well (Besag and Clifford's rule), or where the observed value lies so far
    out that, by Cantelli's inequality, no distribution of this mean and spread would reach it once in all the rounds.
    """
    most, spread = len(first) * _ROUNDS, first.std()
    excess = (observed - first.mean()) / widening
    bar = first.mean() + excess - 1e-4 * (abs(observed) + spread)  # ties count against it, whatever the rounding
    as_high, drawn = int((first >= bar).sum()), len(first)
    if not as_high and excess > math.sqrt(most) * spread > 0:
        return 1 / (most + 1), drawn
    while as_high < _ENOUGH_AS_HIGH and (values := next(later, None)) is not None:
        as_high, drawn = as_high + int((values >= bar).sum()), drawn + len(values)
    return (as_high + 1) / (drawn + 1), drawn


def _sample(data: Dataset, classes: Indices, seed: int) -> Indices:
    """At most MOST_EXAMPLES, as evenly from each class as they allow, so that a small share is kept whole."""
    order = splits.shuffled(data.grouping.batch, np.arange(len(data)), seed)
    # Long batches give their first few examples only, until every batch has given some.
    order = order[np.argsort(_places(data.grouping.batch[order]) // 3, kind="stable")]
    return np.sort(order[np.argsort(_places(classes[order]), kind="stable")[:MOST_EXAMPLES]])


def _places(keys: Indices) -> Indices:
    """For each key, how many like it come before."""
    order, places = np.argsort(keys, kind="stable"), np.empty(len(keys), dtype=np.intp)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def recognise(data: Dataset, learner: Learner, seed: int, repeats: int | None) -> tuple[list[Recognised], int, int]:
    """Each top writer's result, the number of folds, and the number of examples used."""
    classes = np.minimum(data.writers, TOP)
    rows = _sample(data, classes, seed) if isinstance(learner, FixedFeatures) else np.arange(len(data))
    grouping, writings = data.grouping.of(rows), [data.task.writing(row) for row in rows]
    folds = splits.folds(grouping.group, seed, repeats)
    if not folds:
        return [], 0, len(rows)
    tests = [test for _, test in folds]
    recogniser: Recogniser
    if isinstance(learner, FixedFeatures):
        recogniser = Ridge(learner.similarity(writings), tests, grouping.batch)
    else:
        task = LearningTask(tuple(each.written for each in writings), None, classes)
        guesses = learner.predict([Run(task, train, test, seed) for train, test in folds], "Recognition")
        recogniser = Guesses(np.concatenate(guesses), math.sqrt(len(folds)))
    weights = np.bincount(classes) / np.bincount(classes[rows])
    trial = _Trial(recogniser, grouping, classes[rows], weights, np.concatenate(tests), seed)
    return [trial.judge(writer) for writer in range(min(TOP, len(data.annotators)))], len(folds), len(rows)
