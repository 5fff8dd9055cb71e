"""Training examples as the Trainer takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import torch

from dnli_baselines.engine.batches import Segments, encode
from dnli_baselines.engine.cache import key_of
from dnli_bench.arrays import Distributions


@dataclass(frozen=True, eq=False)
class Examples:
    """Each item is one input and a distribution over `labels` or, where that is None, one input for each choice."""

    items: Sequence[Sequence[Segments]]
    targets: Distributions
    labels: tuple[str, ...] | None

    @property
    def digest(self) -> str:
        # Soft labels are rounded so that the last bits of a teacher's arithmetic do not force a new training.
        return key_of(self.items, self.targets.round(4).tolist(), self.labels)


def to_dataset(examples: Examples, tokenizer: Any, max_length: int, columns: list[int] | None) -> tuple[Any, int]:
    """The data set, and how many inputs were truncated. `columns` is the network's output for each label."""
    flat, truncated = encode(tokenizer, [segments for item in examples.items for segments in item], max_length)
    width = len(examples.items[0])
    items = [flat[start : start + width] for start in range(0, len(flat), width)]
    targets = examples.targets.copy()
    if columns:
        targets[:, columns] = examples.targets
    table = {
        "input_ids": [[list(sequence.ids) for sequence in item] for item in items],
        "labels": targets.tolist(),
        "length": [max(len(sequence.ids) for sequence in item) for item in items],
    }
    if flat[0].types is not None:
        table["token_type_ids"] = [[list(sequence.types or ()) for sequence in item] for item in items]
    return datasets.Dataset.from_dict(table), truncated


@dataclass(frozen=True)
class Collator:
    pad_id: int
    multiple_choice: bool

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        width = max(row["length"] for row in rows)

        def padded(items: list[list[list[int]]], filler: int) -> torch.Tensor:
            values = torch.tensor([[ids + [filler] * (width - len(ids)) for ids in item] for item in items])
            return values if self.multiple_choice else values[:, 0]

        batch = {
            "input_ids": padded([row["input_ids"] for row in rows], self.pad_id),
            "attention_mask": padded([[[1] * len(ids) for ids in row["input_ids"]] for row in rows], 0),
            "labels": torch.tensor([row["labels"] for row in rows]),
        }
        if "token_type_ids" in rows[0]:
            batch["token_type_ids"] = padded([row["token_type_ids"] for row in rows], 0)
        return batch
