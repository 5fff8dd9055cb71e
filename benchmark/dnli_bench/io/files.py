"""Writing files and folders whole or not at all, and never over an input.

While a command runs, readers call `record_inputs` and the command calls `check_writable` or `check_folder` for each
output. Whichever of the two comes second finds a clash, and every writer here looks once more before it replaces.
"""

import hashlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from dnli_bench.io.errors import InputError

Paths = Iterable[str | os.PathLike[str]]


def cache_root() -> Path:
    """Return the folder for downloads, logits and trained models."""
    if chosen := os.environ.get("DNLI_BENCH_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("dnli-bench", appauthor=False)


def sha256_of(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


@dataclass
class _CommandFiles:
    """The files that a command has read, and those that each of its outputs is going to replace."""

    inputs: set[Path] = field(default_factory=set)
    replaced_by: dict[Path, list[Path]] = field(default_factory=dict)


_commands: list[_CommandFiles] = []


def _current() -> _CommandFiles:
    """Return the record of the running command. Outside a command, nothing is remembered between calls."""
    return _commands[-1] if _commands else _CommandFiles()


@contextmanager
def own_record() -> Iterator[None]:
    """Give the block a record of inputs and outputs to itself.

    Each command has one. So has a step that reads a file in order to update it, which is then not the command's input.
    """
    _commands.append(_CommandFiles())
    try:
        yield
    finally:
        _commands.pop()


def _input_files(paths: Paths) -> set[Path]:
    """Return the files among some names. A folder stands for the files directly in it, and `-` for standard input."""
    found = set()
    for name in paths:
        with suppress(OSError, ValueError):  # such as the name of a model on the hub, or a text
            path = Path("/dev/stdin" if name == "-" else name).absolute()
            found |= set(filter(Path.is_file, path.iterdir() if name and path.is_dir() else [path]))
    return found


def _refuse_clash(output: Path, replaced: Iterable[Path], inputs: Collection[Path]) -> None:
    """Raise an InputError if a file that `output` replaces is an input, by whatever path or link."""
    for file in filter(Path.is_file, replaced):
        for other in sorted(inputs):
            if other.is_file() and file.samefile(other):
                fault = f"holds {file.name}, which is" if output.is_dir() else "is"
                raise InputError(f"{output}: {fault} also an input, and would be lost. Choose another output.")


def record_inputs(*paths: str | os.PathLike[str]) -> None:
    """Keep the command's outputs off these files. A folder stands for the files in it; other names are passed over."""
    record, files = _current(), _input_files(paths)
    record.inputs |= files
    for output, replaced in list(record.replaced_by.items()):
        _refuse_clash(output, replaced, files)


def _claim(output: Path, replaced: Iterable[Path], inputs: Paths) -> None:
    """Record that `output` is going to replace some files, unless one of them is an input."""
    record, files = _current(), [file.absolute() for file in replaced]
    record.inputs |= _input_files(inputs)
    _refuse_clash(output, files, record.inputs)
    record.replaced_by[output] = files


def release(output: Path) -> None:
    """Record that an output has been written, so that the command may read it."""
    _current().replaced_by.pop(output, None)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Turn an OSError within the block into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}). Choose another place.") from error


def _has_writable_parent(path: Path) -> bool:
    folder = next((parent for parent in _real(path).parents if parent.exists()), path)
    return folder.is_dir() and os.access(folder, os.W_OK)


def _real(path: Path) -> Path:
    """Return where a path leads. Unlike `Path.resolve`, this leaves a loop of links to fail as an OSError."""
    return Path(os.path.realpath(path))


def is_device(path: Path) -> bool:
    """Say whether a path is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def foreign_file_error(path: Path) -> InputError:
    """Return the error for a file that is in an output's way, and that neither the user named nor dnli-bench wrote."""
    return InputError(f"{path}: would be replaced, but dnli-bench did not write it. Move it, or choose another output.")


def check_writable(path: Path, inputs: Paths = (), *, mark: str | None = None) -> None:
    """Refuse an output that cannot be written, or that is an input. Call it before a long run.

    `inputs` are files that the command has yet to read. For a file that the user did not name, `mark` is a text that
    dnli-bench always writes into it. A file without the mark is someone else's, and is refused.
    """
    with _writing(path):
        _claim(path, [path], inputs)
        has_place = is_device(path) or _has_writable_parent(path)
        if path.is_dir() or not has_place or (path.exists() and not os.access(path, os.W_OK)):
            raise InputError(f"{path}: cannot be written. Name a file in a folder that you may write to.")
        if mark and path.is_file() and mark.encode() not in path.read_bytes():
            raise foreign_file_error(path)


def _draft_path(path: Path) -> Path:
    """Return an unused, hidden name beside `path`, for what will replace it once it is whole."""
    return _real(path).parent / f".dnli-bench.{secrets.token_hex(4)}.tmp"


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """Yield an empty file beside `path`, with its mode. The draft is removed unless the block has renamed it."""
    draft = _draft_path(path)
    with _writing(path):
        _refuse_clash(path, [path], _current().inputs)
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if path.is_file() else 0o666)
        try:
            if path.is_file():
                shutil.copymode(path, draft)
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write several files, all or none. Text is written as UTF-8, and a file that is replaced keeps its mode.

    Each is written beside its target first, so that a full disk leaves all the old ones as they were.
    """
    drafts = {}
    with ExitStack() as stack:
        for path, content in contents.items():
            data = content.encode("utf-8", "replace") if isinstance(content, str) else content
            with _writing(path):
                if is_device(path) or path.is_dir():  # a folder fails here, before anything is replaced
                    path.write_bytes(data)
                else:
                    drafts[path] = stack.enter_context(_draft(path))
                    drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(_real(path))
            release(path)


def write_file(path: Path, content: str | bytes) -> None:
    """Write one file, whole or not at all."""
    write_files({path: content})


@contextmanager
def streamed_file(path: Path, before_replacing: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """Yield a stream for content that is too large to hold. The file is replaced only when the block ends well.

    Until then the content has no name on disk, so a run that is killed leaves nothing behind. `before_replacing` is
    called once the content is safely on disk.
    """
    with _writing(path):
        if is_device(path):
            with path.open("wb") as stream:
                yield stream
            return
        _real(path).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=_real(path).parent) as content:
            yield content
            content.seek(0)
            with _draft(path) as draft:
                with draft.open("wb") as stream:
                    shutil.copyfileobj(content, stream)
                before_replacing()
                draft.replace(_real(path))
        release(path)


def _files_within(paths: Iterable[Path]) -> list[Path]:
    """Return these files, and all that lie at any depth in those of the paths that are folders."""
    return [file for path in paths for file in (path, *path.rglob("*")) if file.is_symlink() or file.is_file()]


def _is_fixed(folder: Path) -> bool:
    """Say whether a folder must stay where it is, as the working directory and a mounted volume must."""
    is_in_use = Path.cwd().is_relative_to(_real(folder)) or os.path.ismount(_real(folder))
    return folder.is_dir() and (is_in_use or not _has_writable_parent(folder))


def check_folder(folder: Path, ours: Iterable[Path] = (), inputs: Paths = ()) -> None:
    """Refuse, before a long run, a folder that `replaced_folder` could not replace.

    `ours` is as there. `inputs` are files that the command has yet to read.
    """
    with _writing(folder):
        replaced = _files_within(ours)
        _claim(folder, replaced, inputs)
        if replaced and _is_fixed(folder):
            raise InputError(f"{folder}: cannot be moved, so it cannot be replaced whole. Name a folder inside it.")
        if not _has_writable_parent(folder / "file"):
            raise InputError(f"{folder}: cannot be written. Name a folder in a place that you may write to.")


def _carry_over(folder: Path, draft: Path, ours: Collection[Path]) -> None:
    """Link into the draft all that is in the old folder and is not `ours`, and keep the modes of what is replaced."""
    for old in sorted(folder.rglob("*")):
        new = draft / old.relative_to(folder)
        if old.is_dir() and not old.is_symlink():
            if not any(old.iterdir()):
                new.mkdir(parents=True, exist_ok=True)
        elif old not in ours:
            if os.path.lexists(new):
                raise foreign_file_error(old)
            new.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(old, new, follow_symlinks=False)
            except (OSError, NotImplementedError):  # not every file system has links
                shutil.copy2(old, new, follow_symlinks=False)
    for new in (draft, *draft.rglob("*")):
        if (old := folder / new.relative_to(draft)).exists() and not new.is_symlink():
            shutil.copymode(old, new)


def _move_in(draft: Path, folder: Path) -> None:
    """Add the draft's contents to a folder that cannot be swapped, and in which nothing is replaced."""
    added = {new: folder / new.name for new in sorted(draft.iterdir())}
    for path in filter(os.path.lexists, added.values()):
        raise foreign_file_error(path)
    for new, path in added.items():
        new.rename(path)


def _exchange(first: Path, second: Path) -> None:
    """Swap the names of two folders. Linux does that in one step, which a kill cannot split."""
    if sys.platform == "linux":
        import ctypes

        here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        if rename and rename(here, bytes(first), here, bytes(second), exchange) == 0:
            return
    aside = second.with_name(f"{second.name}.{secrets.token_hex(4)}.old")
    try:
        second.rename(aside)
        first.rename(second)
    finally:
        if aside.exists():
            aside.rename(first if second.exists() else second)


@contextmanager
def replaced_folder(folder: Path, ours: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `folder` if the block ends well.

    Until then `folder` is untouched, so the block may copy from it. `ours` are the files and subfolders in it that
    dnli-bench wrote, as `folder / name`. Only they go. Any other file is kept, and no new one may have its name.
    """
    ours = set(_files_within(ours))
    check_folder(folder, ours)
    is_fixed = _is_fixed(folder)
    draft = _draft_path(folder / "file" if is_fixed else folder)
    with _writing(folder):
        draft.mkdir(parents=True)
        try:
            yield draft
            check_folder(folder, ours)
            if is_fixed:
                _move_in(draft, folder)
            elif folder.exists():
                _carry_over(folder, draft, ours)
                _exchange(draft, _real(folder))
            else:
                draft.rename(_real(folder))
            release(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
