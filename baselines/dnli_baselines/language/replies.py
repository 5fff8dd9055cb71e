"""Every reply on disk, so that a killed run resumes and a repeated one asks nothing."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError, UnavailableError
from dnli_bench.files import write_file


def _path(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.json"


@dataclass(frozen=True)
class Replies:
    """With no folder, replies last as long as the run.

    To `refresh` is to read nothing from the folder and add nothing to it, but to replace each reply that is there.
    """

    folder: Path | None
    refresh: bool = False
    _in_memory: dict[str, dict[str, Any]] = field(default_factory=dict)

    def get(self, key: str) -> dict[str, Any] | None:
        """Return None if the reply is absent or damaged."""
        if self.folder is None or self.refresh:
            return self._in_memory.get(key)
        try:
            reply = json.loads(_path(self.folder, key).read_bytes())
        except (OSError, ValueError):
            return None
        return reply if isinstance(reply, dict) else None

    def put(self, key: str, reply: dict[str, Any]) -> None:
        if self.folder is None or self.refresh:
            self._in_memory[key] = reply
        if self.folder is None or (self.refresh and not _path(self.folder, key).exists()):
            return
        try:
            write_file(_path(self.folder, key), json.dumps(reply))
        except InputError as error:
            raise UnavailableError(
                f"{self.folder}: replies cannot be kept here, so the run stops. Set DNLI_BENCH_CACHE to another folder."
            ) from error
