"""The frozen learner, which fits a ridge head on the vectors of a sentence encoder that is not trained."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy import linalg
from sklearn.linear_model import ridge_regression

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit.fitting import FeatureRows, QuickLearner
from dnli_bench.audit.learner import LearningTask, Matrix, Run, Writing

Embed: TypeAlias = Callable[[Sequence[str]], Matrix]
"""A function from texts to vectors of unit length, of shape (texts, width)."""

_RIDGE = 30.0  # the best on LingNLI's first round and CommonsenseQA's dev set, taken together


def _standardised(block: Matrix) -> Matrix:
    """Return the features centred, with rows of length 1 on average, so that one penalty suits any encoder."""
    centred: Matrix = block - block.mean(axis=0)
    return centred / np.float32(max(float((centred**2).sum(axis=1).mean()), 1e-12) ** 0.5)


class _RidgeHead:
    """A function that fits a ridge regression on a run's training rows, and answers its test rows.

    Runs leave few rows out, so each takes its normal equations from those of all the rows. The intercept is the
    classes' shares in all the data, for the reason that the linear learner weighs them so.
    """

    def __init__(self, features: Matrix, rows: FeatureRows, targets: Floats, writers: Indices | None) -> None:
        self._features, self._rows, self._writers = features, rows, writers
        self._shares = targets.mean(axis=0)
        self._targets = targets - self._shares
        self._gram = (features.T @ features).astype(float) + _RIDGE * np.eye(features.shape[1])
        self._moments = features.T @ self._targets

    def _with_ones(self, rows: Indices) -> Floats:
        return np.column_stack([self._features[rows], np.ones(len(rows))])

    def __call__(self, run: Run) -> Indices:
        train, test = self._rows.of(run.train), self._rows.of(run.test)
        unused = np.setdiff1d(np.arange(len(self._features)), train, assume_unique=True)
        left_out = self._features[unused]
        gram, moments = self._gram - left_out.T @ left_out, self._moments - left_out.T @ self._targets[unused]
        weights = linalg.cho_solve(linalg.cho_factor(gram, check_finite=False), moments)
        scores = self._features[test] @ weights + self._shares
        # With IDs, each writer gets a head of their own for what the common one leaves unexplained.
        if (writers := self._writers) is not None:
            for writer in np.intersect1d(writers[train], writers[test]):
                own, is_theirs = train[writers[train] == writer], writers[test] == writer
                residuals = self._targets[own] - self._features[own] @ weights
                extra = ridge_regression(self._with_ones(own), residuals, _RIDGE).reshape(scores.shape[1], -1)
                scores[is_theirs] += self._with_ones(test[is_theirs]) @ extra.T
        return self._rows.answers(run.test, scores)


class FrozenLearner(QuickLearner):
    """A learner that embeds each distinct text once, and fits only a linear head for each run."""

    def __init__(self, name: str, embed: Embed) -> None:
        super().__init__(name)
        self._embed, self._vectors = embed, dict[str, Matrix]()

    def _embedded(self, texts: Sequence[str]) -> Matrix:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self._embed(new), strict=True))
        return np.stack([self._vectors[text] for text in texts])

    def similarity(self, writings: Sequence[Writing]) -> Matrix:
        sides = zip(*(each.written for each in writings), strict=True)
        features = _standardised(np.hstack([self._embedded(texts) for texts in sides]))
        products: Matrix = features @ features.T
        return products

    def _blocks(self, task: LearningTask) -> list[Matrix]:
        """Return the blocks of features for each row, as in InferSent.

        For a pair, or for a question and a choice, they are the second text's vector and how it differs from the
        first's.
        """
        pairs = task.texts
        if task.choices:
            questions = zip(task.texts, task.choices, strict=True)
            pairs = tuple((" ".join(texts), choice) for texts, choices in questions for choice in choices)
        *given, own = (self._embedded(texts) for texts in zip(*pairs, strict=True))
        if not given:
            return [own]
        product = given[0] * own
        return [own, product, np.abs(given[0] - own), product.sum(axis=1, keepdims=True)]

    def prepare(self, task: LearningTask) -> Callable[[Run], Indices]:
        rows = FeatureRows(task)
        features, targets = np.hstack([*map(_standardised, self._blocks(task))]), rows.targets.astype(float)
        if task.choices:  # only the differences among a question's choices can tell the answer
            for values in (features, targets):
                values -= (np.add.reduceat(values, rows.starts) / rows.sizes[:, None]).repeat(rows.sizes, axis=0)
        writers = None if task.writer_ids is None else task.writer_ids.repeat(rows.sizes)
        return _RidgeHead(features, rows, targets, writers)
