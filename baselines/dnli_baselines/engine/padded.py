"""The general path from texts to logits: token ids, batches of like length, and any network's own forward pass.

Every way of running a network is held to a reference: that forward pass, on one input at a time.
"""

import hashlib
import itertools
import re
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dnli_baselines.engine.checkpoint import Checkpoint, first_line_of
from dnli_baselines.engine.devices import (
    INCOMPATIBILITY_ERRORS,
    LiveDropout,
    explain_out_of_memory,
    unless_incompatible,
)
from dnli_bench.io.errors import InputError

Segments = tuple[str, ...]
"""One input of the network: a text, or a pair of texts."""

_GLOBAL_GENERATOR = threading.Lock()
# Two of one length, and an odd and an even amount of padding.
_PAIRS = [
    ("A dog runs.", "It moves."),
    ("A cat sleeps.", "It rests."),
    ("A man sings loudly.", "It rains."),
    ("Two people wait for a late bus on a cold street, and one of them reads.", "They are not at home today."),
]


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


@dataclass(frozen=True)
class Padding:
    """A way to run sequences of several lengths through a network.

    "right" and "left" pad on that side. "equal" pads nothing, and runs the sequences of each length together. "single"
    runs each sequence alone.
    """

    kind: Literal["right", "left", "equal", "single"]
    pad_id: int = 0

    def logits(self, network: Any, sequences: Sequence[Encoded]) -> Tensor:
        """Return the network's logits, (sequences, outputs)."""
        if self.kind in ("right", "left"):
            return self._together(network, sequences)
        order = sorted(range(len(sequences)), key=lambda row: len(sequences[row].ids))
        groups = itertools.groupby(order, lambda row: row if self.kind == "single" else len(sequences[row].ids))
        logits = torch.cat([self._together(network, [sequences[row] for row in rows]) for _, rows in groups])
        return logits[torch.tensor(order).argsort()]

    def _together(self, network: Any, sequences: Sequence[Encoded]) -> Tensor:
        """Return the logits of the sequences from one forward pass."""
        width = max(len(sequence.ids) for sequence in sequences)

        def padded(rows: list[tuple[int, ...]], filler: int) -> Tensor:
            gaps = [(filler,) * (width - len(row)) for row in rows]
            whole = [gap + row if self.kind == "left" else row + gap for row, gap in zip(rows, gaps, strict=True)]
            values = torch.tensor(whole, device=network.device)
            return values[:, None] if type(network).__name__.endswith("ForMultipleChoice") else values

        inputs = {
            "input_ids": padded([s.ids for s in sequences], self.pad_id),
            "attention_mask": padded([(1,) * len(s.ids) for s in sequences], 0),
        }
        if sequences[0].types is not None:
            inputs["token_type_ids"] = padded([s.types or () for s in sequences], 0)
        logits: Tensor = network(**inputs).logits
        return logits


def logits_agree(logits: Tensor, expected: Tensor) -> bool:
    """Say whether two sets of logits differ by rounding alone.

    The bound scales with the logits, which a new head keeps small.
    """
    share = 5e-5 if logits.dtype == torch.float32 else 0.1
    return bool((logits.float().cpu() - expected).abs().max() <= share * expected.abs().max())


@torch.no_grad()
def choose_padding(network: Any, tokenizer: Any, probe: Batch, expected: Tensor) -> Padding:
    """Return the cheapest way to batch that gives `expected`, the logits of the probe's sequences run one by one."""
    config = network.config.get_text_config()
    stated = getattr(config, "pad_token_id", None)
    pad_id = next(token for token in (stated, tokenizer.pad_token_id, 0) if token is not None and token >= 0)
    if stated is None:
        config.pad_token_id = -1  # GPT-2 and its kin refuse any batch without one, and no token is this
    for padding in (Padding("right", pad_id), Padding("left", pad_id), Padding("equal")):
        with unless_incompatible():
            if logits_agree(padding.logits(network, probe.sequences), expected):
                return padding
    config.pad_token_id = stated
    return Padding("single")


class PaddedNetwork:
    """A network that predicts by its own forward pass, on batches that are padded as `padding` says."""

    def __init__(self, network: Any, padding: Padding) -> None:
        self._network, self.padding = network, padding
        self.draws_globally = False
        """Whether the network takes random numbers from torch's global generator, outside `F.dropout`."""
        for module in network.modules():
            if hasattr(module, "layerdrop"):
                module.layerdrop = 0.0  # it skips whole layers for a whole batch, which is not dropout

    def _random_states(self) -> list[Tensor]:
        """Return the states of the global random generators that the network can draw from."""
        device = self._network.device
        own = [] if device.type == "cpu" else [getattr(torch, device.type).get_rng_state(device)]
        return [torch.get_rng_state(), *own]

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        """Turn the network's dropout on or off. The probe shows where its randomness comes from."""
        self._network.train(sampling)
        if sampling:
            before = self._random_states()
            self._forward(probe, LiveDropout(0, None, self._network.device))
            self.draws_globally = not all(map(torch.equal, before, self._random_states()))

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        """Return the batch's logits, (sequences, outputs)."""
        if dropout is None or not self.draws_globally:
            return self._forward(batch, dropout)
        with _GLOBAL_GENERATOR:  # randomness outside F.dropout repeats only if batches take turns
            torch.manual_seed(dropout.seed)
            return self._forward(batch, dropout)

    def _forward(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        with dropout or nullcontext():
            return self.padding.logits(self._network, batch.sequences)


def probe_of(checkpoint: Checkpoint) -> Batch:
    """Return the probe, a small batch of mixed lengths on which the ways of running a network are compared."""
    return make_batches(encode(checkpoint.tokenizer, _PAIRS, checkpoint.max_length)[0], 10**6)[0]


@torch.no_grad()
def reference_logits(network: Any, probe: Batch, name: str) -> Tensor:
    """Return the network's logits for the probe, from one forward pass for each sequence.

    The network must be in float32: in half precision, rounding would hide a padding that it does not ignore.
    """
    try:
        with explain_out_of_memory(name):
            logits = Padding("single").logits(network, probe.sequences).cpu()
    except INCOMPATIBILITY_ERRORS as error:
        raise InputError(
            f"{name}: the network fails on a plain pair of sentences ({first_line_of(error)}). Check that its "
            "tokenizer and config.json belong to it."
        ) from error
    if not logits.isfinite().all():
        raise InputError(f"{name}: the network returned NaN or infinity. Check its weights.")
    return logits
