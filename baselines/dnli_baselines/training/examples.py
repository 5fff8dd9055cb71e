"""Training examples, and their token ids in an Arrow file that all seeds and processes map."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock

from dnli_baselines.caches import is_sealed, key_of, seal
from dnli_baselines.engine.batches import Batch, Encoded, Segments, encode
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_bench.arrays import Distributions

_FORMAT = 1  # raise it with any change that alters the token ids
_CHUNK = 4096  # items that are Python objects at one time
_SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "types": pa.list_(pa.int8()), "length": pa.int32()})


@dataclass(frozen=True, eq=False)
class Examples:
    """Items to train on, as the network takes them, and their targets.

    An item is one input, with a distribution over `labels`. Where `labels` is None, it is one input for each choice,
    with a distribution over those. `targets` has one more column where some labels are graded, as `losses` describes.
    """

    items: Sequence[Sequence[Segments]]
    targets: Distributions
    labels: tuple[str, ...] | None

    @property
    def is_graded(self) -> bool:
        return self.labels is not None and self.targets.shape[1] > len(self.labels)

    def chunks(self) -> Iterator[list[Segments]]:
        """Yield the inputs of all items, a few thousand items at a time."""
        for start in range(0, len(self.items), _CHUNK):
            yield [segments for item in self.items[start : start + _CHUNK] for segments in item]

    @cached_property
    def texts_digest(self) -> str:
        """A hash of the texts alone, on which the token ids depend."""
        return key_of(len(self.items), [key_of(chunk) for chunk in self.chunks()])

    @cached_property
    def digest(self) -> str:
        """A hash of the texts, targets and labels, on which a trained model depends."""
        # Soft labels are rounded so that the last bits of a teacher's arithmetic do not force a new training.
        targets = hashlib.sha256(self.targets.astype("<f8").round(4).tobytes()).hexdigest()
        return key_of(self.texts_digest, targets, self.labels)


def _write_tokens(examples: Examples, tokenizer: Any, max_length: int, folder: Path) -> None:
    """Write the examples' token ids to an Arrow file in `folder`, and beside it how many inputs were cut."""
    truncated = 0
    with pa.OSFile(str(folder / "tokens.arrow"), "wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
        for chunk in examples.chunks():
            sequences, cut = encode(tokenizer, chunk, max_length)
            columns = [[s.ids for s in sequences], [s.types for s in sequences], [len(s.ids) for s in sequences]]
            writer.write(pa.record_batch(columns, schema=_SCHEMA))
            truncated += len(cut)
    (folder / "truncated.json").write_text(json.dumps(truncated))


class Dataset:
    """The examples as the Trainer reads them: for each item's number, its sequences and its target.

    `truncated` counts the inputs that were cut. `columns` is the network's output for each label, where their orders
    may differ. The token ids are kept under `models`.
    """

    def __init__(
        self, examples: Examples, checkpoint: Checkpoint, max_length: int, columns: list[int] | None, models: Path
    ) -> None:
        key = key_of(_FORMAT, examples.texts_digest, checkpoint.tokenizer_digest, max_length)
        folder = models / "tokens" / key[:24]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not is_sealed(folder):
                _write_tokens(examples, checkpoint.tokenizer, max_length, folder)
                seal(folder)
        self.truncated: int = json.loads((folder / "truncated.json").read_bytes())
        self._table = pa.ipc.open_file(pa.memory_map(str(folder / "tokens.arrow"))).read_all()
        self._choices = len(examples.items[0])
        self.lengths: list[int] = self._table["length"].to_numpy().reshape(-1, self._choices).max(axis=1).tolist()
        self._targets = examples.targets.astype(np.float32)
        if columns:
            self._targets[:, columns] = examples.targets[:, : len(columns)]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, item: int) -> tuple[list[Encoded], torch.Tensor]:
        rows = self._table.slice(item * self._choices, self._choices).to_pylist()
        sequences = [Encoded(tuple(row["ids"]), tuple(row["types"]) if row["types"] else None) for row in rows]
        return sequences, torch.from_numpy(self._targets[item])


def collate(items: Sequence[tuple[list[Encoded], torch.Tensor]]) -> dict[str, Any]:
    """Join items into the arguments of `Trainee.forward`. Padding is left to the network, which may need none."""
    sequences = tuple(sequence for choices, _ in items for sequence in choices)
    labels = torch.stack([target for _, target in items])
    return {"labels": labels, "batch": Batch(tuple(range(len(sequences))), sequences)}
