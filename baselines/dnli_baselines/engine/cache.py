"""Logits on disk, one small file a batch, so that a killed run loses only the batches in flight."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dnli_bench.errors import InputError
from dnli_bench.files import write_file


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@dataclass(frozen=True)
class LogitsCache:
    """With no folder, nothing is kept."""

    folder: Path | None

    def get(self, key: str, rows: int) -> NDArray[np.float32] | None:
        """(rows, outputs), or None if the entry is absent or damaged."""
        if self.folder is None:
            return None
        try:
            stored = (self.folder / key).read_bytes()
        except OSError:
            return None
        seal, payload = stored[:32], stored[32:]
        return np.frombuffer(payload, "<f4").reshape(rows, -1) if seal == _seal(key, payload) else None

    def put(self, key: str, logits: NDArray[np.float32]) -> None:
        if self.folder is not None:
            payload = logits.astype("<f4").tobytes()
            with suppress(InputError):  # a full or read-only cache costs time, not the run
                write_file(self.folder / key, _seal(key, payload) + payload)
