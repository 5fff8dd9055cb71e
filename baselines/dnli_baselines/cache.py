"""Results that are kept on disk, so that a killed run resumes and a repeated one computes nothing.

Each entry is one file, named by `key_of` everything that its content depends on. An entry that is missing, cut short or
damaged reads as absent, and is made again. Arrays can be computed anew for nothing but time, so a cache that cannot
take them is passed over. Replies may have been paid for, so a cache that cannot take those stops the run.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnli_bench.io.errors import InputError, UnavailableError
from dnli_bench.io.files import cache_root, sha256_of, write_file

CHECKSUM_BYTES = hashlib.sha256().digest_size
"""How much larger an array's file is than the array."""


def key_of(*parts: object) -> str:
    """Return the SHA-256 of any values that JSON can hold, in hexadecimal."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def seed_of(*parts: object) -> int:
    """Return a seed of 60 bits that depends on these values alone."""
    return int(key_of(*parts)[:15], 16)


def _read(path: Path) -> bytes:
    """Return a file's content, or nothing if it cannot be read. Every reader below takes that for a damaged entry."""
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@dataclass(frozen=True)
class ArrayCache:
    """A folder of float32 matrices, such as the logits of one batch each. With no folder, nothing is kept."""

    folder: Path | None

    @staticmethod
    def for_logits(fingerprint: str, *, keep: bool) -> "ArrayCache":
        """Return the cache for the outputs of the checkpoint with this fingerprint."""
        return ArrayCache(cache_root() / "logits" / fingerprint[:16] if keep else None)

    def get(self, key: str, rows: int) -> NDArray[np.float32] | None:
        """Return the matrix of so many rows that is kept under `key`, or None if it is absent or damaged."""
        if self.folder is None:
            return None
        stored = _read(self.folder / key)
        checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if checksum != _checksum(key, payload):
            return None
        return np.frombuffer(payload, "<f4").reshape(rows, -1)

    def put(self, key: str, values: NDArray[np.float32]) -> None:
        """Keep a matrix under `key`, unless the folder is full or read-only."""
        if self.folder is not None:
            payload = values.astype("<f4").tobytes()
            with suppress(InputError):
                write_file(self.folder / key, _checksum(key, payload) + payload)


@dataclass(frozen=True)
class ReplyCache:
    """The replies of language models, as JSON. Every release must be able to read these files.

    Without `keep`, nothing is read from the disk or added to it, and replies last as long as the run. With `refresh`,
    a new reply then still replaces one that is on the disk, so that a later run does not go back to the stale one.
    """

    keep: bool
    refresh: bool = False
    _folder: Path = field(default_factory=lambda: cache_root() / "replies")
    _in_memory: dict[str, dict[str, Any]] = field(default_factory=dict)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"

    def get(self, key: str) -> dict[str, Any] | None:
        """Return the reply that is kept under `key`, or None if it is absent or damaged."""
        if not self.keep:
            return self._in_memory.get(key)
        try:
            reply = json.loads(_read(self._path(key)))
        except ValueError:
            return None
        return reply if isinstance(reply, dict) else None

    def put(self, key: str, reply: dict[str, Any]) -> None:
        """Keep a reply under `key`, or stop the run if it cannot be written."""
        path = self._path(key)
        if not self.keep:
            self._in_memory[key] = reply
            if not (self.refresh and path.exists()):
                return
        try:
            write_file(path, json.dumps(reply))
        except InputError as error:
            raise UnavailableError(
                f"{self._folder}: replies cannot be kept here, so the run stops. Set DNLI_BENCH_CACHE to another "
                "folder."
            ) from error


def _seal_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.sha256")


def _digest_of_files(folder: Path) -> str:
    return key_of({path.name: sha256_of(path) for path in folder.iterdir() if path.is_file()})


def seal(folder: Path) -> None:
    """Mark an entry that is a whole folder, such as a trained model, as finished: write its files' digest beside it."""
    write_file(_seal_path(folder), _digest_of_files(folder))


def is_sealed(folder: Path) -> bool:
    """Say whether a folder was sealed, and none of its files has changed since."""
    stored = _read(_seal_path(folder))
    try:
        return bool(stored) and stored == _digest_of_files(folder).encode()
    except OSError:
        return False
