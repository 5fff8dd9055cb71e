"""The output of a network's frozen layers, kept on disk for every network that has the same ones."""

import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from dnli_baselines.caches import CHECKSUM_BYTES, ArrayCache, key_of
from dnli_baselines.engine.batches import Encoded
from dnli_baselines.engine.checkpoint import HISTORY_KEY
from dnli_bench.errors import UsageError

_FORMAT = 1  # raise it with any change that alters the states
_LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "DNLI_BENCH_FROZEN_GB", "8"
_STARTED = time.time()
_NOT_OF_THE_BODY = {
    *("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache", HISTORY_KEY),
    *("id2label", "label2id", "problem_type"),
}


def _limit_in_bytes() -> float:
    stated = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(stated) < math.inf:
            return float(stated) * 1e9
    raise UsageError(f"{_LIMIT_VARIABLE} is {stated!r}. Make it a number of gigabytes, such as {_DEFAULT_GIGABYTES}.")


def _key_of_layers(network: Any, depth: int) -> str:
    """Return a hash of the weights and settings of everything below layer `depth`."""
    base = network.base_model
    above = [*base.encoder.layer[depth:], getattr(base, "pooler", None) or torch.nn.Identity()]
    skipped = {id(weights) for module in above for weights in module.parameters()}
    digest = hashlib.sha256()
    for weights in base.parameters():
        if id(weights) not in skipped:
            digest.update(weights.detach().cpu().contiguous().numpy().data)
    settings = {key: repr(value) for key, value in network.config.to_dict().items() if key not in _NOT_OF_THE_BODY}
    software = (_FORMAT, torch.__version__, transformers.__version__, network.device.type)
    return key_of(software, settings, depth, digest.hexdigest())


class _DiskBudget:
    """The space that a folder may still take. It stays under its limit by deleting what earlier runs used longest ago.

    What this run has used is never deleted: each epoch reads every entry, so making room for one would lose the next.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._free = folder, _limit_in_bytes()
        self._oldest_last: list[Path] | None = None
        self._lock = threading.Lock()

    def _survey(self) -> list[Path]:
        """Charge the files that are there already to the budget, and return them with the most recently used first."""
        last_used = {}
        for path in self._folder.glob("*"):
            with suppress(OSError):
                status = path.stat()
                last_used[path] = status.st_mtime
                self._free -= status.st_size
        return sorted(last_used, key=last_used.__getitem__, reverse=True)

    def take(self, size: int) -> bool:
        """Reserve `size` bytes, deleting old files if need be, and say whether there was room."""
        with self._lock:
            if self._oldest_last is None:
                self._oldest_last = self._survey()
            while self._free < size and self._oldest_last:
                path = self._oldest_last.pop()
                with suppress(OSError):
                    if (status := path.stat()).st_mtime < _STARTED:
                        path.unlink()
                        self._free += status.st_size
            if self._free < size:
                return False
            self._free -= size
            return True


class FrozenStates:
    """The kept output of the lowest `depth` layers of a network, which are frozen.

    Each sequence has a file of its own, in float32, so that any batch of any seed can be put together from them. They
    lie under `models`, the folder of the trained models that share them.
    """

    def __init__(self, models: Path, network: Any, depth: int) -> None:
        self.depth, self._device, self._folder = depth, network.device, models / "frozen"
        self._layers_key = _key_of_layers(network, depth)
        self._files, self._budget = ArrayCache(self._folder), _DiskBudget(self._folder)

    def _read(self, sequence: Encoded) -> NDArray[np.float32] | None:
        key = key_of(self._layers_key, sequence.ids, sequence.types)
        if (states := self._files.get(key, len(sequence.ids))) is not None:
            with suppress(OSError):
                os.utime(self._folder / key)
        return states

    def _write(self, sequence: Encoded, states: NDArray[np.float32]) -> None:
        if self._budget.take(states.nbytes + CHECKSUM_BYTES):
            self._files.put(key_of(self._layers_key, sequence.ids, sequence.types), states)

    def of(self, sequences: Sequence[Encoded], compute: Callable[[Sequence[Encoded]], Tensor]) -> Tensor:
        """Return the frozen layers' output, (tokens, hidden). `compute` gets the sequences that are not kept yet."""
        distinct = dict.fromkeys(sequences)
        found = {sequence: states for sequence in distinct if (states := self._read(sequence)) is not None}
        if missing := [sequence for sequence in distinct if sequence not in found]:
            parts = compute(missing).cpu().split([len(sequence.ids) for sequence in missing])
            for sequence, part in zip(missing, parts, strict=True):
                found[sequence] = part.numpy()
                self._write(sequence, found[sequence])
        return torch.from_numpy(np.concatenate([found[sequence] for sequence in sequences])).to(self._device)
