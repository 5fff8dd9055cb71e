"""Texts to token ids, and token ids to batches of like length."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Segments = tuple[str, ...]
"""One input of the network: a text, or a pair of texts."""


@dataclass(frozen=True)
class Encoded:
    ids: tuple[int, ...]
    types: tuple[int, ...] | None


@dataclass(frozen=True)
class Batch:
    """Sequences in order of length, and the row of the input that each came from."""

    rows: tuple[int, ...]
    sequences: tuple[Encoded, ...]

    @property
    def tokens(self) -> int:
        return sum(len(sequence.ids) for sequence in self.sequences)

    @property
    def digest(self) -> str:
        """Token ids stand for the texts, the tokenizer and the truncation at once."""
        numbers = [n for s in self.sequences for n in (len(s.ids), *s.ids, *(s.types or ()))]
        return hashlib.sha256(np.array(numbers, dtype="<i4").tobytes()).hexdigest()


def encode(tokenizer: Any, inputs: Sequence[Segments], max_length: int) -> tuple[list[Encoded], int]:
    """The inputs' token ids, and how many inputs were cut to `max_length`."""
    columns = [list(column) for column in zip(*inputs, strict=True)]
    tokens = tokenizer(*columns, verbose=False)
    truncated = sum(len(ids) > max_length for ids in tokens["input_ids"])
    if truncated:
        tokens = tokenizer(*columns, truncation=True, max_length=max_length)
    types = tokens.get("token_type_ids") or [None] * len(inputs)
    pairs = zip(tokens["input_ids"], types, strict=True)
    return [Encoded(tuple(ids), None if kinds is None else tuple(kinds)) for ids, kinds in pairs], truncated


def make_batches(sequences: Sequence[Encoded], batch_tokens: int) -> list[Batch]:
    """Sorting by content too makes the batches, and so the dropout masks, independent of the order of the input."""
    groups: list[list[int]] = [[]]
    for row in sorted(range(len(sequences)), key=lambda row: (len(sequences[row].ids), sequences[row].ids)):
        if groups[-1] and (len(groups[-1]) + 1) * len(sequences[row].ids) > batch_tokens:
            groups.append([])
        groups[-1].append(row)
    return [Batch(tuple(group), tuple(sequences[row] for row in group)) for group in groups]
