"""Texts as TF-IDF vectors: of their words, and of their writer's style."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from dnli_bench.audit.learner import Matrix, Writing

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each character is a token
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_SHORT_WORD = 3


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


def style_similarity(writings: Sequence[Writing]) -> Matrix:
    """Return the inner products, as (n, n), of the examples' TF-IDF vectors of style."""
    features = tfidf(writings, _style_terms).astype(np.float32).tocsc()
    # A term that most pairs of examples share is far quicker to multiply as a dense column.
    is_common = np.diff(features.indptr) > len(writings) / 50
    common, rare = features[:, is_common].toarray(), features[:, ~is_common]
    products: Matrix = common @ common.T
    products += (rare @ rare.T).toarray()
    return products
