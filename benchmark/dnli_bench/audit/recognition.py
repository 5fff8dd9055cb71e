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
    """How well one writer is recognised, beside the mean and the sd of the F1 with the writers shuffled.

    `batches` is the effective number of batches that they wrote, which is lower if those differ in size.
    """

    f1: float
    ci: list[float]
    shuffled_f1: float
    shuffled_sd: float
    p_value: float
    shuffles: int
    batches: float

    def smallest_detectable(self, level: float) -> float:
        """Return the least gain in F1 over shuffles that a test at this level finds four times in five.

        It is 1 if no gain would be found.
        """
        if self.batches < splits.FOLDS or not self.shuffled_sd:  # too few to learn from, or no shuffle moves them
            return 1.0
        by_luck = math.sqrt(self.shuffled_f1 * (1 - self.shuffled_f1) / self.batches)
        passing = min(1.0, self.shuffled_f1 + ndtri(1 - level) * max(self.shuffled_sd, by_luck))
        needed = passing + ndtri(POWER) * math.sqrt(passing * (1 - passing) / self.batches)
        return float(needed - self.shuffled_f1) if needed < 1 else 1.0


@dataclass(frozen=True, eq=False)
class _PermutationTest:
    """The test of whether a recogniser finds the true writers better than it finds shuffled ones.

    `classes` are the top writers' ranks, and TOP for OTHER. An example stands for `weights[its class]` examples.
    """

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
        """Return, for each way to hand out the batches, which tested examples are the writer's, and all scores."""
        theirs = ways == writer
        return theirs[:, self.grouping.batch[self.tested]], self.recogniser.scores(writer, theirs)

    def _later_rounds(self, writer: int) -> Iterator[Floats]:
        """Yield the test's statistic for one more round of shuffles at a time, for as long as it is asked."""
        return (_covariance(*self._scored(writer, self._shuffles(number))) for number in range(1, _ROUNDS))

    def judge(self, writer: int) -> Recognised:
        """Return how well the writer of this rank is recognised. Row 0 of each array is the true assignment."""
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
            _f1_interval(np.bincount(batch, hits[0]), np.bincount(batch, both[0])),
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
    """Return the test's statistic, which is the covariance of the scores with being the writer's.

    It varies far less by luck than F1, which sees only one side of a threshold.
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    found: Floats = (centred * theirs).sum(axis=1, dtype=np.float64)
    return found


def _f1_interval(hits: ArrayLike, written_and_named: ArrayLike) -> list[float]:
    """Return the 95% bootstrap interval of F1, given the counts of each batch."""
    kinds, counts = np.unique(np.column_stack([hits, written_and_named]), axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES) @ kinds
    return [float(bound) for bound in np.quantile(_f1(*drawn.T), [0.025, 0.975])]


def permutation_p_value(observed: float, first: Floats, later: Iterator[Floats], widening: float) -> tuple[float, int]:
    """Return the share of shuffles that do as well as `observed`, and how many shuffles were drawn.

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
    """Return at most MOST_EXAMPLES examples, as evenly from each class as can be, so that a small class is whole."""
    order = splits.shuffled(data.grouping.batch, np.arange(len(data)), seed)
    # Long batches give their first few examples only, until every batch has given some.
    order = order[np.argsort(_occurrence_numbers(data.grouping.batch[order]) // 3, kind="stable")]
    return np.sort(order[np.argsort(_occurrence_numbers(classes[order]), kind="stable")[:MOST_EXAMPLES]])


def _occurrence_numbers(keys: Indices) -> Indices:
    """Return, for each key, how many equal keys come before it."""
    order, places = np.argsort(keys, kind="stable"), np.empty(len(keys), dtype=np.intp)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def recognise(data: Dataset, learner: Learner, seed: int, repeats: int | None) -> tuple[list[Recognised], int, int]:
    """Return each top writer's result, the number of folds, and the number of examples that were used."""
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
    permutation_test = _PermutationTest(recogniser, grouping, classes[rows], weights, np.concatenate(tests), seed)
    return [permutation_test.judge(writer) for writer in range(min(TOP, len(data.annotators)))], len(folds), len(rows)
