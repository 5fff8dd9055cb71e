"""The default learner: logistic regression on TF-IDF. Vocabulary and IDF come from all the texts, and use no label."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit.learner import Problem, Run
from dnli_bench.progress import progress

_TOKEN = re.compile(r"\w+|[^\w\s]")


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _grams(tokens: list[str]) -> list[str]:
    edged = ["<s>", *tokens, "</s>"]
    return [*edged[:-1], *map(" ".join, itertools.pairwise(edged))]


def _style(text: str) -> list[str]:
    """Case, punctuation and length tell writers apart as well as their words do."""
    tokens = _TOKEN.findall(text)
    shapes = ["Aa" if token[0].isupper() else "a" if token.isalpha() else token for token in tokens]
    return [*_grams(tokens), *(f"shape {gram}" for gram in _grams(shapes)), f"length {len(tokens).bit_length()}"]


def _tfidf(documents: Sequence[Any], terms: Callable[[Any], list[str]]) -> Any:
    return TfidfVectorizer(analyzer=lambda each: ["<any>", *terms(each)], min_df=2, sublinear_tf=True).fit_transform(
        documents
    )


def _overlap(first: str, second: str) -> float:
    words = set(_tokens(second))
    return len(words & set(_tokens(first))) / max(len(words), 1)


def _text_features(problem: Problem) -> Any:
    """A row for each example or, in multiple choice, for each choice."""
    texts = problem.texts
    dense: list[tuple[float, float, float]]
    if problem.of_style:
        return _tfidf(texts, lambda each: [f"{side} {term}" for side, text in enumerate(each) for term in _style(text)])
    if problem.choices:
        rows = [(" ".join(q), c, cs) for q, cs in zip(texts, problem.choices, strict=True) for c in cs]
        dense = [(_overlap(q, c), len(c) == max(map(len, cs)), len(c) == min(map(len, cs))) for q, c, cs in rows]
        blocks = [_tfidf([choice for _, choice, _ in rows], lambda text: _grams(_tokens(text)))]
    elif len(texts[0]) == 2:
        dense = [(_overlap(a, b), _overlap(b, a), len(b) > len(a)) for a, b in texts]
        blocks = [
            _tfidf(texts, lambda pair: _grams(_tokens(pair[1]))),
            _tfidf(texts, lambda pair: _tokens(pair[0])) / 2,
        ]
    else:
        return _tfidf(texts, lambda each: _grams(_tokens(each[0])))
    return sparse.hstack([*blocks, sparse.csr_matrix(np.array(dense, dtype=float) / 2)], format="csr")


def _crossed(features: Any, writers: Indices) -> Any:
    """Add a copy of the features for each writer. Alone, an ID would raise all choices of a question alike."""
    own = sparse.hstack([features, sparse.csr_matrix(np.ones((len(writers), 1)))]).tocoo()
    _, columns = np.unique(writers[own.row].astype(np.int64) * own.shape[1] + own.col, return_inverse=True)
    return sparse.hstack([features, sparse.csr_matrix((own.data, (own.row, columns)))], format="csr")


def _scores(train: Any, is_right: Any, test: Any, balanced: bool) -> Floats:
    if is_right.all() or not is_right.any():
        return np.full(test.shape[0], np.inf if is_right.any() else -np.inf)
    model = LogisticRegression(
        solver="liblinear", tol=1e-3, C=10 if balanced else 1, class_weight="balanced" if balanced else None
    )
    scores: Floats = model.fit(train, is_right).decision_function(test)
    return scores


class _Prepared:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._sizes = np.array([len(each) for each in problem.choices or [[0]] * len(problem.texts)])
        self._starts = self._sizes.cumsum() - self._sizes
        self._features = _text_features(problem)
        if problem.writer_ids is not None:
            self._features = _crossed(self._features, problem.writer_ids.repeat(self._sizes))

    def _rows(self, examples: Indices) -> tuple[Any, Indices, Indices]:
        """Their feature rows and, for each, which of `examples` and which choice it is."""
        sizes = self._sizes[examples]
        owner = np.arange(len(examples)).repeat(sizes)
        position = np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]
        return self._features[self._starts[examples][owner] + position], owner, position

    def predict(self, run: Run) -> Indices:
        problem, answers = self._problem, self._problem.answers[run.train]
        (train, owner, position), (test, test_owner, test_position) = self._rows(run.train), self._rows(run.test)
        if problem.choices:
            table = np.full((len(run.test), self._sizes.max()), -np.inf)
            table[test_owner, test_position] = _scores(train, position == answers[owner], test, False)
        else:
            classes = range(problem.answers.max() + 1)
            table = np.column_stack([_scores(train, answers == each, test, problem.of_style) for each in classes])
        best: Indices = table.argmax(axis=1)
        return best


class LinearLearner:
    name = "linear"

    def __init__(self) -> None:
        self._prepared: dict[Problem, _Prepared] = {}
        self._done: dict[tuple[Problem, bytes], Indices] = {}

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        for problem in dict.fromkeys(run.problem for run in runs if run.problem not in self._prepared):
            self._prepared[problem] = _Prepared(problem)
        # This learner has no seed, so runs on the same rows are fitted once.
        keys = [(run.problem, hashlib.sha256(run.train.tobytes() + b"|" + run.test.tobytes()).digest()) for run in runs]
        to_do = {key: run for key, run in zip(keys, runs, strict=True) if key not in self._done}
        with (
            threadpool_limits(1),
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
            progress(what, len(to_do)) as advance,
        ):
            for key, answers in zip(
                to_do, pool.map(lambda run: self._prepared[run.problem].predict(run), to_do.values()), strict=True
            ):
                self._done[key] = answers
                advance(1)
        return [self._done[key] for key in keys]
