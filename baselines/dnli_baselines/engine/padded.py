"""The general path: any network's own forward pass, on batches of like length."""

import threading
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from dnli_baselines.engine.batches import Batch
from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.linear import Linear

_GLOBAL_GENERATOR = threading.Lock()


class PaddedNetwork:
    path = "general"

    def __init__(self, network: Any, pad_id: int, *, multiple_choice: bool) -> None:
        self._network, self._pad_id, self._multiple_choice = network, pad_id, multiple_choice
        self._draws_globally = False
        for module in network.modules():
            if hasattr(module, "layerdrop"):
                module.layerdrop = 0.0  # it skips whole layers for a whole batch, which is not dropout

    def use_onednn(self) -> None:
        for parent in list(self._network.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, Linear(child.weight, child.bias, onednn=True))

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        self._network.train(sampling)
        if sampling:
            before = torch.get_rng_state()
            self._forward(probe, LiveDropout(0, None, self._network.device))
            self._draws_globally = not torch.equal(before, torch.get_rng_state())

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        """(sequences, outputs)."""
        if dropout is None or not self._draws_globally:
            return self._forward(batch, dropout)
        with _GLOBAL_GENERATOR:  # randomness outside F.dropout repeats only if batches take turns
            torch.manual_seed(dropout.seed)
            return self._forward(batch, dropout)

    def _forward(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        width = max(len(sequence.ids) for sequence in batch.sequences)

        def padded(rows: list[tuple[int, ...]], filler: int) -> Tensor:
            values = torch.tensor([row + (filler,) * (width - len(row)) for row in rows], device=self._network.device)
            return values[:, None] if self._multiple_choice else values

        inputs = {
            "input_ids": padded([s.ids for s in batch.sequences], self._pad_id),
            "attention_mask": padded([(1,) * len(s.ids) for s in batch.sequences], 0),
        }
        if batch.sequences[0].types is not None:
            inputs["token_type_ids"] = padded([s.types or () for s in batch.sequences], 0)
        with dropout or nullcontext():
            logits: Tensor = self._network(**inputs).logits
        return logits
