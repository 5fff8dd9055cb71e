"""Turning texts into token ids, and token ids into batches of like length."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Segments = tuple[str, ...]
"""One input of the network: a text, or a pair of texts."""


@dataclass(frozen=True)
class Encoded:
    """The token ids of one input, and its token types if the tokenizer gives any."""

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
        """A hash of the token ids, which stand for the texts, the tokenizer and the truncation at once."""
        numbers: list[int] = []
        for sequence in self.sequences:
            numbers += [len(sequence.ids), *sequence.ids, *(sequence.types or ())]
        return hashlib.sha256(np.array(numbers, dtype="<i4").tobytes()).hexdigest()


def _tokenize(tokenizer: Any, inputs: Sequence[Segments], **options: Any) -> list[Encoded]:
    columns = [list(column) for column in zip(*inputs, strict=True)]
    tokens = tokenizer(*columns, split_special_tokens=True, return_attention_mask=False, verbose=False, **options)
    types = tokens.get("token_type_ids") or [None] * len(tokens["input_ids"])
    pairs = zip(tokens["input_ids"], types, strict=True)
    return [Encoded(tuple(ids), None if kinds is None else tuple(kinds)) for ids, kinds in pairs]


def _break_special_tokens(segments: Segments, names: Iterable[str]) -> Segments:
    """Return the texts with a space inside each special token's name, even if its case or its width differs."""
    pattern = re.compile("|".join(map(re.escape, names)), re.IGNORECASE)
    return tuple(
        pattern.sub(lambda name: f"{name[0][0]} {name[0][1:]}", unicodedata.normalize("NFKC", text))
        for text in segments
    )


def encode(tokenizer: Any, inputs: Sequence[Segments], max_length: int) -> tuple[list[Encoded], list[int]]:
    """Return the inputs' token ids, and the rows that were cut to `max_length`. No text yields a special token.

    `split_special_tokens` is not enough for that: a SentencePiece vocabulary also holds "[SEP]" as an ordinary piece.
    """
    if not inputs:
        return [], []
    names = [name for name in tokenizer.all_special_tokens if len(name) > 1]
    special = set(tokenizer.convert_tokens_to_ids(names)) - {tokenizer.unk_token_id}

    def count_special(sequence: Encoded) -> int:
        return sum(map(special.__contains__, sequence.ids))

    added_by_tokenizer = count_special(_tokenize(tokenizer, [("a",) * len(inputs[0])])[0])
    sequences, truncated = _tokenize(tokenizer, inputs), []
    for row, segments in enumerate(inputs):
        if count_special(sequences[row]) > added_by_tokenizer:
            segments = _break_special_tokens(segments, names)
            [sequences[row]] = _tokenize(tokenizer, [segments])
        if count_special(sequences[row]) > added_by_tokenizer:  # the tokenizer drops characters that hid the name
            segments = tuple(" ".join(re.findall(r"\w+|\S", text)) for text in segments)
            [sequences[row]] = _tokenize(tokenizer, [segments])
        if len(sequences[row].ids) > max_length:
            [sequences[row]] = _tokenize(tokenizer, [segments], truncation=True, max_length=max_length)
            truncated.append(row)
    return sequences, truncated


def make_batches(sequences: Sequence[Encoded], batch_tokens: int) -> list[Batch]:
    """Group sequences of like length into batches that hold at most `batch_tokens` tokens once padded.

    They are sorted by content too, so that the batches and their dropout masks do not depend on the input's order.
    """
    groups: list[list[int]] = [[]]
    for row in sorted(range(len(sequences)), key=lambda row: (len(sequences[row].ids), sequences[row].ids)):
        if groups[-1] and (len(groups[-1]) + 1) * len(sequences[row].ids) > batch_tokens:
            groups.append([])
        groups[-1].append(row)
    return [Batch(tuple(group), tuple(sequences[row] for row in group)) for group in groups]
