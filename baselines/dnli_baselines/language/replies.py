"""Every reply on disk, so that a killed run resumes and a repeated one asks nothing."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError, UnavailableError
from dnli_bench.files import cache_root, write_file


@dataclass(frozen=True)
class Replies:
    """With no folder, replies last as long as the run."""

    folder: Path | None
    _in_memory: dict[str, dict[str, Any]] = field(default_factory=dict)

    @staticmethod
    def of(keep: bool) -> "Replies":
        return Replies(cache_root() / "replies" if keep else None)

    def get(self, key: str) -> dict[str, Any] | None:
        """None if the reply is absent or damaged."""
        if self.folder is None:
            return self._in_memory.get(key)
        try:
            reply = json.loads((self.folder / key[:2] / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return reply if isinstance(reply, dict) else None

    def put(self, key: str, reply: dict[str, Any]) -> None:
        if self.folder is None:
            self._in_memory[key] = reply
            return
        try:
            write_file(self.folder / key[:2] / f"{key}.json", json.dumps(reply))
        except InputError as error:
            raise UnavailableError(
                f"{self.folder}: replies cannot be kept here, so the run stops. Set DNLI_BENCH_CACHE to another folder."
            ) from error
