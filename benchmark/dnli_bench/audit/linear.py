"""The default learner: logistic regression on TF-IDF. Vocabulary and IDF come from all the texts, and use no label."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit.fitting import FeatureRows, QuickLearner
from dnli_bench.audit.learner import LearningTask, Matrix, Run, Writing
from dnli_bench.audit.terms import grams, style_similarity, tfidf, tokens


def _overlap(first: str, second: str) -> float:
    words = set(tokens(second))
    return len(words & set(tokens(first))) / max(len(words), 1)


def _text_features(task: LearningTask) -> Any:
    """A row for each example or, in multiple choice, for each choice."""
    texts = task.texts
    dense: list[tuple[float, float, float]]
    if task.choices:
        rows = [(" ".join(q), c, cs) for q, cs in zip(texts, task.choices, strict=True) for c in cs]
        dense = [(_overlap(q, c), len(c) == max(map(len, cs)), len(c) == min(map(len, cs))) for q, c, cs in rows]
        blocks = [tfidf([choice for _, choice, _ in rows], lambda text: grams(tokens(text)))]
    elif len(texts[0]) == 2:
        dense = [(_overlap(a, b), _overlap(b, a), len(b) > len(a)) for a, b in texts]
        blocks = [
            tfidf(texts, lambda pair: grams(tokens(pair[1]))),
            tfidf(texts, lambda pair: tokens(pair[0])) / 2,
        ]
    else:
        return tfidf(texts, lambda each: grams(tokens(each[0])))
    return sparse.hstack([*blocks, sparse.csr_matrix(np.array(dense, dtype=float) / 2)], format="csr")


def _crossed(features: Any, writers: Indices) -> Any:
    """Add a copy of the features for each writer. Alone, an ID would raise all choices of a question alike."""
    own = sparse.hstack([features, sparse.csr_matrix(np.ones((len(writers), 1)))]).tocoo()
    _, columns = np.unique(writers[own.row].astype(np.int64) * own.shape[1] + own.col, return_inverse=True)
    return sparse.hstack([features, sparse.csr_matrix((own.data, (own.row, columns)))], format="csr")


def _scores(train: Any, is_right: Any, test: Any, share: float) -> Floats:
    """The right rows weigh as `share` of the training set, as they do in all the data.

    Otherwise a test set that is rich in one class by luck would leave training poor in it. On small data that alone
    can sink the accuracy, and pass for a writer's doing.
    """
    if is_right.all() or not is_right.any():
        return np.full(test.shape[0], np.inf if is_right.any() else -np.inf)
    weights = np.where(is_right, share / is_right.mean(), (1 - share) / (1 - is_right.mean()))
    # On small data, scikit-learn's checks of its arguments take as long as the fit.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model = LogisticRegression(solver="liblinear", tol=1e-3).fit(train, is_right, weights)
    scores: Floats = test @ model.coef_[0] + model.intercept_[0]
    return scores


class LinearLearner(QuickLearner):
    def __init__(self) -> None:
        super().__init__("linear")

    def similarity(self, writings: Sequence[Writing]) -> Matrix:
        return style_similarity(writings)

    def prepare(self, task: LearningTask) -> Callable[[Run], Indices]:
        rows, features = FeatureRows(task), _text_features(task)
        if task.writer_ids is not None:
            features = _crossed(features, task.writer_ids.repeat(rows.sizes))
        shares = rows.targets.mean(axis=0)

        def answer(run: Run) -> Indices:
            chosen = rows.of(run.train)
            train, test, targets = features[chosen], features[rows.of(run.test)], rows.targets[chosen]
            if targets.shape[1] == 2:  # the first class's model would mirror the second's
                return rows.answers(run.test, np.outer(_scores(train, targets[:, 1], test, shares[1]), [-1, 1]))
            scores = [_scores(train, each, test, share) for each, share in zip(targets.T, shares, strict=True)]
            return rows.answers(run.test, np.column_stack(scores))

        return answer
