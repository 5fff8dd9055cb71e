"""Whether the text gives its writer away, judged against shuffles of the writers over whole batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, sparse
from scipy.special import ndtri

from dnli_bench.audit.dataset import Dataset, FixedFeatures, Grouping, Learner, LearningTask, Matrix, Trial, numbered
from dnli_bench.audit.findings import POWER
from dnli_bench.data import Floats, Indices

Marks: TypeAlias = NDArray[np.bool_]

TOP = 5
FOLDS = 5
MOST_EXAMPLES = 6000
"""Ridge's memory grows with the square of this, and its time with the cube."""
_SHUFFLES, _ROUNDS = 250, 20
_ENOUGH_AS_HIGH = 10
_RESAMPLES = 1000
_RIDGE = 4.0  # the best of 1, 4 and 16 on LingNLI's first round


def shuffled(together: Indices, rows: Indices, *seed: int) -> Indices:
    """Return `rows` in random order, keeping side by side those that have the same number in `together`."""
    keys = np.random.PCG64(list(seed)).random_raw(together.max() + 1)
    return rows[np.argsort(keys[together[rows]], kind="stable")]


def shuffled_writers(grouping: Grouping, writers: Indices, count: int, bits: np.random.PCG64) -> Indices:
    """Return `count` other ways in which the batches might have been handed out, as (count, batches).

    A batch swaps its writer only with batches of like size and the same stock prompt. So who was given which prompt,
    and how many examples each was asked for, are the same in every shuffle, and cannot pass for style.
    """
    firsts = grouping.firsts
    size_class = np.ceil(np.log2(np.bincount(grouping.batch))).astype(np.intp)
    strata = numbered(zip(grouping.stock[firsts].tolist(), size_class.tolist(), strict=True))
    keys = strata + bits.random_raw((count, len(firsts))) / 2.0**65
    shuffles = np.empty(keys.shape, dtype=np.intp)
    shuffles[:, np.argsort(strata, kind="stable")] = writers[firsts][np.argsort(keys, axis=1)]
    return shuffles


def folds(groups: Indices, seed: int, most: int | None) -> list[tuple[Indices, Indices]]:
    """Return the train and test rows of at most `most` folds, none of which splits a group.

    A group falls in the fold where its middle does, so very large groups leave fewer folds.
    """
    order = shuffled(groups, np.arange(len(groups)), seed)
    middles = np.bincount(groups[order], np.arange(len(groups))) / np.maximum(np.bincount(groups), 1)
    fold = (middles[groups] * FOLDS / len(groups)).astype(int)
    found = [(np.flatnonzero(fold != each), np.flatnonzero(fold == each)) for each in np.unique(fold)]
    return found[:most] if len(found) > 1 else []


def _inverse(matrix: Matrix) -> Matrix:
    """Return the inverse of a positive definite matrix, which is overwritten.

    Cholesky takes half the time of a general inverse.
    """
    factor = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
    half: Matrix = linalg.lapack.spotri(factor, overwrite_c=True)[0].T
    half += np.tril(half, -1).T
    return half


class Ridge:
    """Cross-validated kernel ridge regression, one writer against the rest.

    Its held-out scores are linear in the targets: with A = (K + λI)⁻¹, those of fold f are −A_ff⁻¹ A_f,rest y_rest.
    So one inverse serves every fold, writer and shuffle, and a refit is one product.
    """

    widening = 1.0

    def __init__(self, similarity: Matrix, tests: list[Indices], batch: Indices) -> None:
        """Prepare the held-out scores of the folds in `tests`. `batch` is each example's batch.

        `similarity` is the kernel matrix, and is overwritten.
        """
        size, means = len(batch), similarity.mean(axis=0)
        similarity -= means
        similarity -= (means - means.mean())[:, None]
        similarity[np.diag_indices(size)] += _RIDGE
        inverse = _inverse(similarity)
        members = sparse.csr_array((np.ones(size, np.float32), (np.arange(size), batch)))
        shares, blocks = (np.bincount(batch) / size).astype(np.float32), []
        for test in tests:
            block = -_inverse(inverse[np.ix_(test, test)]) @ inverse[test]
            block[:, test] = 0
            blocks.append(block @ members - np.outer(block.sum(axis=1), shares))  # as if the targets had mean 0
        self._smoother = np.vstack(blocks)

    def scores(self, writer: int, theirs: Marks) -> Matrix:
        """Return how like the writer each tested example is, as (ways, tested).

        `theirs` is (ways, batches). Each way, the true one or a shuffle, marks the batches that are the writer's.
        """
        scores: Matrix = theirs.astype(np.float32) @ self._smoother.T
        return scores

    def named(self, scores: Matrix, weights: Floats, total: Floats) -> Marks:
        """Return which examples it calls the writer's, as (ways, tested): the `total` weight that they wrote.

        A fixed threshold would never name a writer with a small share.
        """
        order = np.argsort(-scores, axis=1)
        ranked, named = np.take_along_axis(weights, order, axis=1), np.empty(scores.shape, dtype=bool)
        np.put_along_axis(named, order, ranked.cumsum(axis=1) - ranked / 2 < total[:, None], axis=1)
        return named


@dataclass(frozen=True, eq=False)
class Guesses:
    """The answers of a learner that takes too long to refit, held fixed under shuffles.

    That is exact for one fold. Several folds were trained on each other's writers, so their sum is given the widest
    spread that any dependence among them allows: `widening`, or √folds, times that of independent folds.
    """

    guesses: Indices
    widening: float

    def scores(self, writer: int, theirs: Marks) -> Matrix:
        return np.tile((self.guesses == writer).astype(np.float32), (len(theirs), 1))

    def named(self, scores: Matrix, weights: Floats, total: Floats) -> Marks:
        return scores > 0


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
        if self.batches < FOLDS or not self.shuffled_sd:  # too few to learn from, or no shuffle moves them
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

    recogniser: Ridge | Guesses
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
    order = shuffled(data.grouping.batch, np.arange(len(data)), seed)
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
    parts = folds(grouping.group, seed, repeats)
    if not parts:
        return [], 0, len(rows)
    tests = [test for _, test in parts]
    recogniser: Ridge | Guesses
    if isinstance(learner, FixedFeatures):
        recogniser = Ridge(learner.similarity(writings), tests, grouping.batch)
    else:
        task = LearningTask(tuple(each.written for each in writings), None, classes)
        guesses = learner.predict([Trial(task, train, test, seed) for train, test in parts], "Recognition")
        recogniser = Guesses(np.concatenate(guesses), math.sqrt(len(parts)))
    weights = np.bincount(classes) / np.bincount(classes[rows])
    permutation_test = _PermutationTest(recogniser, grouping, classes[rows], weights, np.concatenate(tests), seed)
    return [permutation_test.judge(writer) for writer in range(min(TOP, len(data.annotators)))], len(parts), len(rows)
