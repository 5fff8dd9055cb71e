"""Labelled training texts, and drawing a subset of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.arrays import Distributions, Floats
from dnli_bench.board.tracks import EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN
from dnli_bench.tasks.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Corpus:
    """The labelled rows of one file or data set.

    `answers` index `inputs.labels`. `lines` say where each row came from, and `facts` go into the meta file.
    Where the targets are people's votes, `shares` is (n, labels), and `answers` are the most voted labels.
    Where each row has a graded label instead, `scores` is (n,), and `answers` mean nothing.
    """

    name: str
    inputs: Inputs
    answers: list[int]
    lines: list[int]
    facts: dict[str, Any]
    shares: Distributions | None = None
    scores: Floats | None = None

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def has_votes(self) -> bool:
        return self.shares is not None

    @property
    def is_graded(self) -> bool:
        return self.scores is not None

    @property
    def has_soft_labels(self) -> bool:
        return self.has_votes or self.is_graded

    @property
    def record(self) -> dict[str, Any]:
        """What a meta file records of these rows: their source's facts, and how many are used."""
        return self.facts | {"used": len(self)}

    @property
    def targets(self) -> Distributions:
        """Each row's distribution, (n, labels): the shares of its votes, or all on its one label."""
        return np.eye(len(self.inputs.labels))[self.answers] if self.shares is None else self.shares

    def take(self, rows: Sequence[int]) -> "Corpus":
        """Return the corpus of these rows alone."""
        inputs = replace(self.inputs, texts=tuple(self.inputs.texts[row] for row in rows))
        answers, lines = [self.answers[row] for row in rows], [self.lines[row] for row in rows]
        places = np.asarray(rows, dtype=np.intp)
        shares = None if self.shares is None else self.shares[places]
        scores = None if self.scores is None else self.scores[places]
        return replace(self, inputs=inputs, answers=answers, lines=lines, shares=shares, scores=scores)


def track_of(corpora: Sequence[Corpus]) -> str:
    """Return the track of a model that learns from these corpora. Any overlap with a test split makes it open."""
    if any(corpus.facts.keys() & {"test_rows", "shared_premises"} for corpus in corpora):
        return OPEN
    return EXTRA_SOFT_LABELS if any(corpus.has_soft_labels for corpus in corpora) else NO_SOFT_LABELS


def shuffled_rows(count: int, seed: int) -> list[int]:
    """Return the numbers below `count` in a random order, which is the same in every version of NumPy."""
    order: list[int] = np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable").tolist()
    return order


def draw(corpora: Sequence[Corpus], size: int) -> tuple[list[Corpus], list[Corpus]]:
    """Draw `size` rows, as evenly from the corpora as they allow, and return those rows and the rest.

    A `size` of 0 draws all rows. The draw is the same for every seed.
    """
    drawn, rest, left = {}, {}, size or sum(map(len, corpora))
    smallest_first = sorted(range(len(corpora)), key=lambda index: len(corpora[index]))
    for done, index in enumerate(smallest_first):
        corpus = corpora[index]
        share = min(len(corpus), left // (len(corpora) - done))
        order = shuffled_rows(len(corpus), 0)
        drawn[index], rest[index] = corpus.take(order[:share]), corpus.take(order[share:])
        left -= share
    return [drawn[index] for index in sorted(drawn)], [rest[index] for index in sorted(rest)]


def _with_graded_column(corpus: Corpus) -> Floats:
    """Return the targets with one more column for a graded label, and NaN for the kind of label that a row lacks."""
    if corpus.scores is None:
        return np.column_stack([corpus.targets, np.full(len(corpus), np.nan)])
    return np.column_stack([np.full(corpus.targets.shape, np.nan), corpus.scores])


def joined(corpora: Sequence[Corpus], *, graded: bool = False) -> tuple[Inputs, Distributions]:
    """Return all the texts and their targets. For a `graded` head these have one more column, as `losses` describes."""
    inputs = replace(corpora[0].inputs, texts=tuple(texts for corpus in corpora for texts in corpus.inputs.texts))
    return inputs, np.concatenate([_with_graded_column(corpus) if graded else corpus.targets for corpus in corpora])
