"""Files on disk: where the cache is, their hashes, and writing them whole or not at all."""

import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dnli_bench.io.errors import InputError


def cache_root() -> Path:
    """Return the folder for downloads, logits and trained models."""
    if chosen := os.environ.get("DNLI_BENCH_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("dnli-bench", appauthor=False)


def sha256_of(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


@contextmanager
def _explaining_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError within the block into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error


def _draft_path(path: Path) -> Path:
    """Return an unused, hidden name beside `path`, for a file that will replace it once it is whole."""
    return path.resolve().with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write several files, all or none.

    Each is written beside its target first, so that a full disk leaves all the old ones as they were.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            data = content.encode("utf-8", "replace") if isinstance(content, str) else content
            with _explaining_write_errors(path):
                if path.exists() and not path.is_file():
                    path.write_bytes(data)  # a pipe or a device must not be replaced; a folder fails here
                    continue
                path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path] = _draft_path(path)
                drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            with _explaining_write_errors(path):
                draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    """Write one file, whole or not at all."""
    write_files({path: content})


@contextmanager
def streamed_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream for content that is too large to hold. The file is replaced only when the block ends well.

    Until then the content has no name on disk, so a run that is killed leaves nothing behind.
    """
    with _explaining_write_errors(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream:
                yield stream
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_path(path)
        with tempfile.TemporaryFile(dir=draft.parent) as content:
            yield content
            content.seek(0)
            try:
                with draft.open("wb") as stream:
                    shutil.copyfileobj(content, stream)
                draft.replace(path.resolve())
            finally:
                draft.unlink(missing_ok=True)


def check_writable(path: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Raise an InputError if `path` cannot be written, or is one of `inputs`. Call it before a long run."""
    with _explaining_write_errors(path):
        if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
            raise InputError(f"{path}: is also an input, and would be lost. Choose another name for the output.")
        folder = next(parent for parent in path.resolve().parents if parent.exists()) if path.name else path
        if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
            raise InputError(f"{path}: cannot be written. Name a file in a folder that you may write to.")
