"""Recognising who wrote a text, for the true writers and for shuffles of them."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit.learner import Matrix

Marks: TypeAlias = NDArray[np.bool_]

_RIDGE = 4.0  # the best of 1, 4 and 16 on LingNLI's first round


class Recogniser(Protocol):
    """A model that says which of the tested examples one writer wrote.

    It answers for several ways of assigning batches of examples to that writer at once: the true way, and shuffles.
    """

    @property
    def widening(self) -> float:
        """Return the most by which its spread over shuffles may fall short of the spread that refitting would show."""

    def scores(self, writer: int, theirs: Marks) -> Matrix:
        """Return how like the writer each tested example is, as (ways, tested).

        `theirs` is (ways, batches), and marks the batches that the writer is taken to have written.
        """

    def named(self, scores: Matrix, weights: Floats, total: Floats) -> Marks:
        """Return which examples it calls the writer's, as (ways, tested), if they wrote a `total` weight of them."""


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
        scores: Matrix = theirs.astype(np.float32) @ self._smoother.T
        return scores

    def named(self, scores: Matrix, weights: Floats, total: Floats) -> Marks:
        """Name as many examples as the writer wrote. A fixed threshold would never name a writer with a small share."""
        order = np.argsort(-scores, axis=1)
        ranked, named = np.take_along_axis(weights, order, axis=1), np.empty(scores.shape, dtype=bool)
        np.put_along_axis(named, order, ranked.cumsum(axis=1) - ranked / 2 < total[:, None], axis=1)
        return named


@dataclass(frozen=True, eq=False)
class Guesses:
    """The answers of a learner that takes too long to refit, held fixed under shuffles.

    That is exact for one fold. Several folds were trained on each other's writers, so their sum is given the widest
    spread that any dependence among them allows: √folds times that of independent folds.
    """

    guesses: Indices
    widening: float

    def scores(self, writer: int, theirs: Marks) -> Matrix:
        return np.tile((self.guesses == writer).astype(np.float32), (len(theirs), 1))

    def named(self, scores: Matrix, weights: Floats, total: Floats) -> Marks:
        return scores > 0
