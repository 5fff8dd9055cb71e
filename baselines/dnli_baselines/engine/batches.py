"""Texts to token ids, and token ids to batches of like length."""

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


def _tokenize(tokenizer: Any, inputs: Sequence[Segments], **options: Any) -> Any:
    columns = [list(column) for column in zip(*inputs, strict=True)]
    return tokenizer(*columns, split_special_tokens=True, return_attention_mask=False, verbose=False, **options)


def _sequences(tokens: Any) -> list[Encoded]:
    types = tokens.get("token_type_ids") or [None] * len(tokens["input_ids"])
    pairs = zip(tokens["input_ids"], types, strict=True)
    return [Encoded(tuple(ids), None if kinds is None else tuple(kinds)) for ids, kinds in pairs]


def _spelt_out(segments: Segments, names: Iterable[str]) -> Segments:
    """The texts, with a space inside each special token's name, also where a tokenizer would fold case or width."""
    pattern = re.compile("|".join(map(re.escape, names)), re.IGNORECASE)
    return tuple(
        pattern.sub(lambda name: f"{name[0][0]} {name[0][1:]}", unicodedata.normalize("NFKC", text))
        for text in segments
    )


def encode(tokenizer: Any, inputs: Sequence[Segments], max_length: int) -> tuple[list[Encoded], list[int]]:
    """The inputs' token ids, and which inputs were cut to `max_length`. No text yields a special token.

    `split_special_tokens` is not enough for that: a SentencePiece vocabulary also holds "[SEP]" as an ordinary piece.
    """
    if not inputs:
        return [], []
    names = [name for name in tokenizer.all_special_tokens if len(name) > 1]
    special = set(tokenizer.convert_tokens_to_ids(names)) - {tokenizer.unk_token_id}
    frame = sum(token in special for token in _tokenize(tokenizer, [("a",) * len(inputs[0])])["input_ids"][0])

    def forged(sequence: Encoded) -> bool:
        return sum(map(special.__contains__, sequence.ids)) > frame

    sequences, truncated = _sequences(_tokenize(tokenizer, inputs)), []
    for row, segments in enumerate(inputs):
        if forged(sequences[row]):
            segments = _spelt_out(segments, names)
            [sequences[row]] = _sequences(_tokenize(tokenizer, [segments]))
        if forged(sequences[row]):  # the tokenizer drops characters that hid the name
            segments = tuple(" ".join(re.findall(r"\w+|\S", text)) for text in segments)
            [sequences[row]] = _sequences(_tokenize(tokenizer, [segments]))
        if len(sequences[row].ids) > max_length:
            [sequences[row]] = _sequences(_tokenize(tokenizer, [segments], truncation=True, max_length=max_length))
            truncated.append(row)
    return sequences, truncated


def make_batches(sequences: Sequence[Encoded], batch_tokens: int) -> list[Batch]:
    """Sorting by content too makes the batches, and so the dropout masks, independent of the order of the input."""
    groups: list[list[int]] = [[]]
    for row in sorted(range(len(sequences)), key=lambda row: (len(sequences[row].ids), sequences[row].ids)):
        if groups[-1] and (len(groups[-1]) + 1) * len(sequences[row].ids) > batch_tokens:
            groups.append([])
        groups[-1].append(row)
    return [Batch(tuple(group), tuple(sequences[row] for row in group)) for group in groups]
