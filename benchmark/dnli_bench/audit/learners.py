"""The quick learners, which fit a linear model on features that are made once.

The default one uses TF-IDF, whose vocabulary comes from all the texts and uses no label. The frozen one uses the
vectors of a sentence encoder that is not trained.
"""

import hashlib
import itertools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, ridge_regression
from threadpoolctl import ThreadpoolController

from dnli_bench.audit.dataset import LearningTask, Matrix, Trial, Writing
from dnli_bench.data import Floats, Indices
from dnli_bench.io.messages import progress

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each character is a token
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_SHORT_WORD = 3
_RIDGE = 30.0  # the best on LingNLI's first round and CommonsenseQA's dev set, taken together


def tokens(text: str) -> list[str]:
    """Return the words and punctuation marks of a text, in lower case."""
    return _TOKEN.findall(text.casefold())


def ngrams(words: list[str]) -> list[str]:
    """Return the unigrams and bigrams of a list of words, with markers for its start and end."""
    edged = ["<s>", *words, "</s>"]
    return [*edged[:-1], *map(" ".join, itertools.pairwise(edged))]


def tfidf(documents: Sequence[Any], terms: Callable[[Any], list[str]]) -> Any:
    """Return a sparse TF-IDF matrix of the documents, each of which `terms` turns into its list of terms."""
    vectorizer = TfidfVectorizer(analyzer=lambda each: ["<any>", *terms(each)], min_df=2, sublinear_tf=True)
    return vectorizer.fit_transform(documents)


def _shape(token: str) -> str:
    """Return "Aa" for a capitalised word, "a" for any other word, and a number or a mark as it is."""
    if token[0].isupper():
        return "Aa"
    return "a" if token.isalpha() else token


def _style_terms(writing: Writing) -> list[str]:
    """Return terms for a writer's words, case, punctuation and length.

    A word that is taken from the given text shows the topic and not the writer, so it is masked.
    """
    given, terms = {word for word in tokens(writing.given) if len(word) > _SHORT_WORD}, []
    for side, text in enumerate(writing.written):
        words = _TOKEN.findall(text)
        own = ["<copied>" if word.casefold() in given else word for word in words]
        shapes = [_shape(word) for word in words]
        found = [*ngrams(own), *(f"shape {gram}" for gram in ngrams(shapes)), f"length {len(words).bit_length()}"]
        terms += [f"{side} {term}" for term in found]
    return terms


class FeatureRows:
    """The map from a task's examples to the rows of its features.

    An example has one row or, in multiple choice, a row for each choice. `sizes` and `starts` give each example's
    rows. In multiple choice, `targets` is (rows, 1) and says whether a choice is right. Otherwise it is
    (rows, classes) and says whether the example is of a class.
    """

    def __init__(self, task: LearningTask) -> None:
        self._has_choices = task.choices is not None
        self.sizes = np.array([*map(len, task.choices)]) if task.choices else np.ones(len(task.texts), dtype=int)
        self.starts = self.sizes.cumsum() - self.sizes
        if self._has_choices:
            self.targets = np.isin(np.arange(self.sizes.sum()), self.starts + task.answers)[:, None]
        else:
            self.targets = task.answers[:, None] == np.arange(task.answers.max() + 1)

    def _places(self, examples: Indices) -> tuple[Indices, Indices]:
        """Return, for each row of these examples, which of them it belongs to and its position within that one."""
        sizes = self.sizes[examples]
        owner = np.arange(len(examples)).repeat(sizes)
        return owner, np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]

    def of(self, examples: Indices) -> Indices:
        """Return the rows of these examples."""
        owner, position = self._places(examples)
        rows: Indices = self.starts[examples][owner] + position
        return rows

    def answers(self, examples: Indices, scores: Floats) -> Indices:
        """Return each example's best class or choice, given `scores` that are shaped like its rows' targets."""
        if self._has_choices:
            table = np.full((len(examples), self.sizes.max()), -np.inf)
            table[self._places(examples)] = scores[:, 0]
            scores = table
        best: Indices = scores.argmax(axis=1)
        return best


class QuickLearner(ABC):
    """A learner on fixed features, which fits its runs side by side in threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._prepared: dict[LearningTask, Callable[[Trial], Indices]] = {}
        self._done: dict[tuple[LearningTask, bytes], Indices] = {}
        self._threads = ThreadpoolController()

    @abstractmethod
    def prepare(self, task: LearningTask) -> Callable[[Trial], Indices]:
        """Make the features, and return a function that trains on a run's rows and answers its test rows."""

    def predict(self, runs: Sequence[Trial], what: str) -> list[Indices]:
        """Return each run's answers on its test rows, fitting only the runs that were not fitted before."""
        for task in dict.fromkeys(run.task for run in runs if run.task not in self._prepared):
            self._prepared[task] = self.prepare(task)
        # These learners have no seed, so runs on the same rows are fitted once.
        keys = [(run.task, hashlib.sha256(run.train.tobytes() + b"|" + run.test.tobytes()).digest()) for run in runs]
        to_do = {key: run for key, run in zip(keys, runs, strict=True) if key not in self._done}
        with (
            self._threads.limit(limits=1),
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
            progress(what, len(to_do)) as advance,
        ):
            fitted = pool.map(lambda run: self._prepared[run.task](run), to_do.values())
            for key, answers in zip(to_do, fitted, strict=True):
                self._done[key] = answers
                advance(1)
        return [self._done[key] for key in keys]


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
        """Return the inner products, as (n, n), of the examples' TF-IDF vectors of style."""
        features = tfidf(writings, _style_terms).astype(np.float32).tocsc()
        # A term that most pairs of examples share is far quicker to multiply as a dense column.
        is_common = np.diff(features.indptr) > len(writings) / 50
        common, rare = features[:, is_common].toarray(), features[:, ~is_common]
        products: Matrix = common @ common.T
        products += (rare @ rare.T).toarray()
        return products

    def prepare(self, task: LearningTask) -> Callable[[Trial], Indices]:
        rows, features = FeatureRows(task), _text_features(task)
        if task.writer_ids is not None:
            features = _with_writer_copies(features, task.writer_ids.repeat(rows.sizes))
        shares = rows.targets.mean(axis=0)

        def answer(run: Trial) -> Indices:
            chosen = rows.of(run.train)
            train, test, targets = features[chosen], features[rows.of(run.test)], rows.targets[chosen]
            if targets.shape[1] == 2:  # the first class's model would mirror the second's
                return (_logistic_scores(train, targets[:, 1], test, shares[1]) > 0).astype(np.intp)
            scores = [_logistic_scores(train, each, test, share) for each, share in zip(targets.T, shares, strict=True)]
            return rows.answers(run.test, np.column_stack(scores))

        return answer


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

    def __call__(self, run: Trial) -> Indices:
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

    def __init__(self, name: str, embed: Callable[[Sequence[str]], Matrix]) -> None:
        """`embed` turns texts into vectors of unit length, of shape (texts, width)."""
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

    def prepare(self, task: LearningTask) -> Callable[[Trial], Indices]:
        rows = FeatureRows(task)
        features, targets = np.hstack([*map(_standardised, self._blocks(task))]), rows.targets.astype(float)
        if task.choices:  # only the differences among a question's choices can tell the answer
            for values in (features, targets):
                values -= (np.add.reduceat(values, rows.starts) / rows.sizes[:, None]).repeat(rows.sizes, axis=0)
        writers = None if task.writer_ids is None else task.writer_ids.repeat(rows.sizes)
        return _RidgeHead(features, rows, targets, writers)
