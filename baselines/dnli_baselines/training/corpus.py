"""Labelled training texts, and drawing a subset of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.tasks.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Corpus:
    """`answers` index `inputs.labels`. `lines` say where each row came from, and `facts` go into the meta file."""

    name: str
    inputs: Inputs
    answers: list[int]
    lines: list[int]
    facts: dict[str, Any]

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: Sequence[int]) -> "Corpus":
        inputs = replace(self.inputs, texts=tuple(self.inputs.texts[row] for row in rows))
        return replace(
            self, inputs=inputs, answers=[self.answers[r] for r in rows], lines=[self.lines[r] for r in rows]
        )


def draw(corpora: Sequence[Corpus], size: int) -> tuple[list[Corpus], list[Corpus]]:
    """`size` rows, as evenly from the corpora as they allow, and the rest. The draw is the same for every seed."""
    drawn, rest, left = {}, {}, size or sum(map(len, corpora))
    for done, index in enumerate(sorted(range(len(corpora)), key=lambda index: len(corpora[index]))):
        corpus = corpora[index]
        share = min(len(corpus), left // (len(corpora) - done))
        order = np.argsort(np.random.PCG64(0).random_raw(len(corpus)), kind="stable").tolist()
        drawn[index], rest[index], left = corpus.take(order[:share]), corpus.take(order[share:]), left - share
    return [drawn[index] for index in sorted(drawn)], [rest[index] for index in sorted(rest)]


def joined(corpora: Sequence[Corpus]) -> tuple[Inputs, list[int]]:
    inputs = replace(corpora[0].inputs, texts=tuple(texts for corpus in corpora for texts in corpus.inputs.texts))
    return inputs, [answer for corpus in corpora for answer in corpus.answers]
