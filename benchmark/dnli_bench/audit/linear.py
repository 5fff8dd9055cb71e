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
from dnli_bench.audit.terms import ngrams, style_similarity, tfidf, tokens


def _word_overlap(first: str, second: str) -> float:
    """Return the share of the second text's words that the first has too."""
    words = set(tokens(second))
    return len(words & set(tokens(first))) / max(len(words), 1)


def _text_features(task: LearningTask) -> Any:
    """Return a sparse matrix with a row for each example or, in multiple choice, for each choice."""
    texts = task.texts
    dense: list[tuple[float, float, float]]
    if task.choices:
        dense = []
        for question, choices in zip(texts, task.choices, strict=True):
            longest, shortest = max(map(len, choices)), min(map(len, choices))
            for choice in choices:
                overlap = _word_overlap(" ".join(question), choice)
                dense.append((overlap, len(choice) == longest, len(choice) == shortest))
        every_choice = [choice for choices in task.choices for choice in choices]
        blocks = [tfidf(every_choice, lambda text: ngrams(tokens(text)))]
    elif len(texts[0]) == 2:
        dense = [(_word_overlap(a, b), _word_overlap(b, a), len(b) > len(a)) for a, b in texts]
        blocks = [
            tfidf(texts, lambda pair: ngrams(tokens(pair[1]))),
            tfidf(texts, lambda pair: tokens(pair[0])) / 2,
        ]
    else:
        return tfidf(texts, lambda each: ngrams(tokens(each[0])))
    return sparse.hstack([*blocks, sparse.csr_matrix(np.array(dense, dtype=float) / 2)], format="csr")


def _with_writer_copies(features: Any, writers: Indices) -> Any:
    """Return the features with a copy of them for each writer, which is zero on the others' rows.

    An ID by itself would not do, since it would raise all the choices of a question alike.
    """
    own = sparse.hstack([features, sparse.csr_matrix(np.ones((len(writers), 1)))]).tocoo()
    _, columns = np.unique(writers[own.row].astype(np.int64) * own.shape[1] + own.col, return_inverse=True)
    return sparse.hstack([features, sparse.csr_matrix((own.data, (own.row, columns)))], format="csr")


def _logistic_scores(train: Any, is_right: Any, test: Any, share: float) -> Floats:
    """Fit a logistic regression that tells the right rows from the rest, and return its scores on `test`.

    The right rows weigh as `share` of the training set, as they do in all the data. Otherwise a test set that is rich
    in one class by luck would leave training poor in it. On small data that alone can sink the accuracy, and pass for a
    writer's doing.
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
    """A learner that fits one logistic regression for each class, or one for all choices, on TF-IDF features."""

    def __init__(self) -> None:
        super().__init__("linear")

    def similarity(self, writings: Sequence[Writing]) -> Matrix:
        return style_similarity(writings)

    def prepare(self, task: LearningTask) -> Callable[[Run], Indices]:
        rows, features = FeatureRows(task), _text_features(task)
        if task.writer_ids is not None:
            features = _with_writer_copies(features, task.writer_ids.repeat(rows.sizes))
        shares = rows.targets.mean(axis=0)

        def answer(run: Run) -> Indices:
            chosen = rows.of(run.train)
            train, test, targets = features[chosen], features[rows.of(run.test)], rows.targets[chosen]
            if targets.shape[1] == 2:  # the first class's model would mirror the second's
                return rows.answers(
                    run.test, np.outer(_logistic_scores(train, targets[:, 1], test, shares[1]), [-1, 1])
                )
            scores = [_logistic_scores(train, each, test, share) for each, share in zip(targets.T, shares, strict=True)]
            return rows.answers(run.test, np.column_stack(scores))

        return answer
