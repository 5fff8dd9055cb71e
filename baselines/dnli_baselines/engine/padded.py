"""The general path: any network's own forward pass, on batches that are padded in a way that it ignores."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from dnli_baselines.engine.batches import Batch, Encoded
from dnli_baselines.engine.devices import random_states
from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.linear import use_onednn

_GLOBAL_GENERATOR = threading.Lock()

INCOMPATIBILITY_ERRORS = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)
"""What a network raises when it is built otherwise than a way of running it assumes."""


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
        with suppress(*INCOMPATIBILITY_ERRORS):
            if logits_agree(padding.logits(network, probe.sequences), expected):
                return padding
    config.pad_token_id = stated
    return Padding("single")


class PaddedNetwork:
    """A network that predicts by its own forward pass, on batches that are padded as `padding` says."""

    path = "general"

    def __init__(self, network: Any, padding: Padding) -> None:
        self._network, self.padding = network, padding
        self.draws_globally = False
        """Whether the network takes random numbers from torch's global generator, outside `F.dropout`."""
        for module in network.modules():
            if hasattr(module, "layerdrop"):
                module.layerdrop = 0.0  # it skips whole layers for a whole batch, which is not dropout

    def use_onednn(self) -> None:
        use_onednn(self._network)

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        self._network.train(sampling)
        if sampling:
            device = self._network.device
            before = random_states(device)
            self._forward(probe, LiveDropout(0, None, device))
            self.draws_globally = not all(map(torch.equal, before, random_states(device)))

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
