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
    """`answers` index `inputs.labels`. `lines` say where each row came from, and `facts` go into the meta file.

    `shares` is (n, labels) where the targets are people's votes; `answers` are then the most voted labels.
    `scores` is (n,) where each row has a graded label instead, and `answers` then mean nothing.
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
        """For the meta file: the source's facts, and how many of its rows these are."""
        return self.facts | {"used": len(self)}

    @property
    def targets(self) -> Distributions:
        """(n, labels): the shares of the votes, or all on the one label."""
        return np.eye(len(self.inputs.labels))[self.answers] if self.shares is None else self.shares

    def take(self, rows: Sequence[int]) -> "Corpus":
        inputs = replace(self.inputs, texts=tuple(self.inputs.texts[row] for row in rows))
        answers, lines = [self.answers[row] for row in rows], [self.lines[row] for row in rows]
        places = np.asarray(rows, dtype=np.intp)
        shares, scores = (None if each is None else each[places] for each in (self.shares, self.scores))
        return replace(self, inputs=inputs, answers=answers, lines=lines, shares=shares, scores=scores)


def track_of(corpora: Sequence[Corpus]) -> str:
    if any(corpus.facts.keys() & {"test_rows", "shared_premises"} for corpus in corpora):
        return OPEN
    return EXTRA_SOFT_LABELS if any(corpus.has_soft_labels for corpus in corpora) else NO_SOFT_LABELS


def draw(corpora: Sequence[Corpus], size: int) -> tuple[list[Corpus], list[Corpus]]:
    """`size` rows, as evenly from the corpora as they allow, and the rest. The draw is the same for every seed."""
    drawn, rest, left = {}, {}, size or sum(map(len, corpora))
    for done, index in enumerate(sorted(range(len(corpora)), key=lambda index: len(corpora[index]))):
        corpus = corpora[index]
        share = min(len(corpus), left // (len(corpora) - done))
        order = np.argsort(np.random.PCG64(0).random_raw(len(corpus)), kind="stable").tolist()
        drawn[index], rest[index], left = corpus.take(order[:share]), corpus.take(order[share:]), left - share
    return [drawn[index] for index in sorted(drawn)], [rest[index] for index in sorted(rest)]


def _with_graded_column(corpus: Corpus) -> Floats:
    if corpus.scores is None:
        return np.column_stack([corpus.targets, np.full(len(corpus), np.nan)])
    return np.column_stack([np.full(corpus.targets.shape, np.nan), corpus.scores])


def joined(corpora: Sequence[Corpus], *, graded: bool = False) -> tuple[Inputs, Distributions]:
    """Return all the texts and their targets. For a `graded` head these have one more column, as `losses` describes."""
    inputs = replace(corpora[0].inputs, texts=tuple(texts for corpus in corpora for texts in corpus.inputs.texts))
    return inputs, np.concatenate([_with_graded_column(corpus) if graded else corpus.targets for corpus in corpora])
