"""What a killed training needs, beyond the Trainer's own checkpoints, to end at the weights of an unbroken one."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from dnli_baselines.caches import is_sealed, seal
from dnli_baselines.engine import devices
from dnli_bench.progress import is_main_process

_ORDER_FILE = "order.npy"


class Shuffler:
    """The sampler that gives each epoch's order of items, in batches of like length.

    The order is drawn from torch's global generator, which dropout moves too. So the first process draws for all, and
    a later epoch that is resumed half-way reads its order from the checkpoint `resumed`.
    """

    def __init__(self, lengths: list[int], batch_size: int, device: torch.device, resumed: Path | None = None) -> None:
        self._lengths, self._batch_size, self._device, self._resumed = lengths, batch_size, device, resumed
        self.order: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        if self._resumed:
            self.order, self._resumed = np.load(self._resumed / _ORDER_FILE).tolist(), None
        else:
            drawn = get_length_grouped_indices(self._lengths, self._batch_size) if is_main_process() else []
            self.order = devices.gather(drawn, self._device)
        return iter(self.order)


class Sealer(transformers.TrainerCallback):  # type: ignore[misc]
    """The callback that adds the epoch's order of items to each checkpoint that the Trainer saves, and seals it."""

    def __init__(self, shuffler: Shuffler) -> None:
        self._shuffler = shuffler

    def on_save(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        devices.gather([True], arguments.device)  # each process adds a file
        if is_main_process():
            folder = Path(arguments.output_dir, f"checkpoint-{state.global_step}")
            np.save(folder / _ORDER_FILE, self._shuffler.order)
            seal(folder)


def last_whole_checkpoint(folder: Path) -> tuple[Path | None, int]:
    """Return the path and the step of the last checkpoint to resume from, or (None, 0), and delete all later ones.

    That checkpoint must be whole, and so must the best one before it, which the Trainer may load at the end.
    """
    steps = {path: int(path.name.rpartition("-")[2]) for path in folder.glob("checkpoint-*") if path.is_dir()}
    for path in sorted(steps, key=steps.__getitem__, reverse=True):
        if is_sealed(path):
            best = json.loads((path / "trainer_state.json").read_bytes())["best_model_checkpoint"]
            if best is None or Path(best) == path or is_sealed(Path(best)):
                return path, steps[path]
        shutil.rmtree(path)
    return None, 0
