"""Getting the bytes and the text of a file: from a path, standard input or gzip, or by a pinned download."""

import functools
import gzip
import hashlib
import io
import json
import math
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from dnli_bench.io.errors import InputError, UnavailableError
from dnli_bench.io.files import cache_root, record_inputs
from dnli_bench.io.messages import note, progress, quoted, some

MAX_BYTES = 1 << 30
_GZIP = b"\x1f\x8b"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A file that can be read any number of times. `open` returns a new binary stream of its content."""

    name: str
    open: Callable[[], Any]

    @staticmethod
    def of(name: str, content: bytes) -> "Source":
        return Source(name, functools.partial(io.BytesIO, content))

    @functools.cached_property
    def start(self) -> bytes:
        """Return the first bytes, which tell the kind of file."""
        with self.open() as stream:
            return bytes(stream.read(8))

    @property
    def encoding(self) -> str:
        return json.detect_encoding(self.start)

    @contextmanager
    def lines(self) -> Iterator[TextIO]:
        """Yield the text as a stream, in which every line ends in a line feed. Only Unicode is read."""
        try:
            with io.TextIOWrapper(self.open(), self.encoding) as stream:
                yield stream
        except UnicodeError as error:
            with io.TextIOWrapper(self.open(), self.encoding, "replace") as stream:
                number = next((number for number, line in enumerate(stream, 1) if "\ufffd" in line), 1)
            remedy = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
            raise InputError(f"{self.name}:{number}: is not valid {self.encoding.upper()}. {remedy}") from error

    @property
    def text(self) -> str:
        with self.lines() as stream:
            return stream.read()


def name_of(path: PathLike) -> str:
    """Return what messages call a file. The path `-` is standard input."""
    return "<stdin>" if path == "-" else os.fspath(path)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn what can go wrong while the file `name` is read into an InputError."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: the gzip data is damaged or cut short. Write or copy it again.") from error
    except OSError as error:
        is_folder = isinstance(error, IsADirectoryError)
        remedy = "Name a file in it; an entry's are in runs/" if is_folder else "Check the path"
        raise InputError(f"{name}: cannot be read ({error.strerror}). {remedy}.") from error


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """Yield the binary stream of a path, or of standard input for `-`. No output may then replace the file."""
    record_inputs(path)
    if path != "-":
        with Path(path).open("rb") as stream:
            yield stream
    elif sys.stdin is None:
        raise InputError("Standard input is closed. Pipe the predictions in, or name a file.")
    else:
        yield sys.stdin.buffer


def _read_capped(stream: Any, name: str, known_size: int = 0) -> bytes:
    """Return a stream's content, or raise InputError as soon as it is known to be over the limit."""
    data = io.BytesIO()
    while max(known_size, data.tell()) <= MAX_BYTES:
        if not data.write(stream.read(1 << 20)):
            return data.getvalue()
    raise InputError(f"{name}: is over the limit of {MAX_BYTES >> 20:,} MiB. Split it, or drop unused fields.")


def read_bytes(path: PathLike) -> tuple[bytes, str]:
    """Return the content, decompressed, and the SHA-256 of the file as it is stored. `-` is standard input."""
    with _reading(name := name_of(path)), _opened(path) as stream:
        data = _read_capped(stream, name, 0 if path == "-" else Path(path).stat().st_size)
        digest = hashlib.sha256(data).hexdigest()
        if data.startswith(_GZIP):
            data = _read_capped(gzip.GzipFile(fileobj=io.BytesIO(data)), name)
    return data, digest


@contextmanager
def streamed(path: PathLike) -> Iterator[Source]:
    """Yield a file of any size as a source that is never held in memory. A pipe is copied to disk first."""
    with _reading(name := name_of(path)), _opened(path) as stream, tempfile.TemporaryDirectory() as folder:
        file = Path(path)
        if path == "-" or not file.is_file():
            file = Path(folder, "input")
            with file.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        stored = Source(name, functools.partial(open, file, "rb"))
        yield Source(name, functools.partial(gzip.open, file)) if stored.start.startswith(_GZIP) else stored


def read_text(path: PathLike) -> str:
    return Source.of(name_of(path), read_bytes(path)[0]).text


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def read_json(path: PathLike) -> Any:
    """Return a document of strict JSON. Any other raises ValueError or RecursionError, for the caller to explain."""
    return json.loads(read_text(path), parse_constant=_refuse_constant)


def fault_in(table: Mapping[str, Any], schema: Path) -> str | None:
    """Say what is wrong with `table` and how to mend it, or return None.

    The "description" of each rule in the schema completes the sentence "Make it …".
    """
    import jsonschema

    # Unlike JSON, TOML tells 2.0 from 2, and has NaN and infinity.
    types = jsonschema.Draft202012Validator.TYPE_CHECKER.redefine_many(
        {
            "integer": lambda _, value: type(value) is int,
            "number": lambda _, value: type(value) is int or (type(value) is float and math.isfinite(value)),
        }
    )
    validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    error = next(validator(json.loads(schema.read_bytes())).iter_errors(table), None)
    if error is None:
        return None
    path = [step for step in error.absolute_path if isinstance(step, str)]
    if error.validator in ("required", "dependentRequired"):
        return f"it lacks a key: {error.message}. Add it."
    if error.validator == "additionalProperties":
        known = list(error.schema["properties"])
        unknown = next(key for key in error.instance if key not in known)
        where = f" in [{path[-1]}]" if path else ""
        return f"there is no key {quoted(unknown)}{where}. The keys are {some(known, 30)}."
    key = f"{path[-1]} in [{path[0]}]" if len(path) > 1 else path[0]
    value = quoted(error.instance) if str(error.instance).strip() else "empty"
    return f"{key} is {value}. Make it {error.schema['description']}."


GITHUB = "https://raw.githubusercontent.com"
SILENCE_SECONDS = 4.0
TOTAL_SECONDS = 300.0


@dataclass(frozen=True)
class DataFile:
    """A file that can be downloaded, pinned by its hash.

    `path` is its place in a data folder. Each of `folders` is an address to which its name is added, or `remote_name`
    if it has another name there. `licence` is shown when the download starts.
    """

    path: str
    sha256: str
    size: int
    folders: tuple[str, ...]
    licence: str
    remote_name: str = ""

    @property
    def urls(self) -> list[str]:
        """Return the addresses to try in turn. DNLI_BENCH_MIRROR replaces them all."""
        if mirror := os.environ.get("DNLI_BENCH_MIRROR"):
            return [f"{mirror.rstrip('/')}/{self.path}"]
        return [folder + (self.remote_name or Path(self.path).name) for folder in self.folders]


def _data_folder(data_dir: PathLike | None) -> Path | None:
    """Return the folder that the user named, by an argument or by DNLI_BENCH_DATA, or None."""
    chosen = data_dir or os.environ.get("DNLI_BENCH_DATA")
    return Path(chosen).expanduser() if chosen else None


def location(file: DataFile, data_dir: PathLike | None = None) -> Path:
    """Return where a file belongs: in the user's data folder if there is one, or else in the cache."""
    return (_data_folder(data_dir) or cache_root() / "data") / file.path


def _instructions(file: DataFile, target: Path) -> str:
    """Return the instructions for fetching a file by hand."""
    return (
        f"Get {target.name} (SHA-256 {file.sha256}) from\n  " + "\n  ".join(file.urls) + f"\nand save it as\n  {target}"
    )


def _download(file: DataFile, target: Path) -> None:
    """Save a file as `target` from the first address that gives the right hash, or raise UnavailableError."""
    import http.client
    import urllib.request

    import pooch

    def fetch(url: str, draft: str, _: object) -> None:
        deadline = time.monotonic() + TOTAL_SECONDS
        with (
            urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as reply,
            Path(draft).open("wb") as out,
            progress(target.name, file.size) as advance,
        ):
            while out.tell() <= file.size and (chunk := reply.read1(1 << 16)):
                if time.monotonic() > deadline:
                    raise TimeoutError("too slow")
                advance(out.write(chunk))

    note(f"Downloading {target.name}. {file.licence}")
    pooch.get_logger().setLevel("ERROR")
    failures = []
    for url in file.urls:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # pooch moves the draft into place only when its hash is right.
            pooch.retrieve(url, f"sha256:{file.sha256}", target.name, target.parent, downloader=fetch)
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(str(getattr(error, "reason", None) or error))
        except ValueError:
            failures.append("what came back is not the pinned file")
    raise UnavailableError(
        f"{target.name} could not be downloaded ({'; '.join(failures)}).\n{_instructions(file, target)}\n"
        f"or as {file.path} in a folder that you name with --data-dir or DNLI_BENCH_DATA."
    )


def _read_if_right(file: DataFile, path: Path) -> bytes | None:
    """Return the content at `path` if it has the file's hash, or else None."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if hashlib.sha256(content).hexdigest() == file.sha256 else None


def obtain(file: DataFile, data_dir: PathLike | None = None) -> bytes:
    """Return a file's content, checked against its hash. A data folder is never written to."""
    record_inputs(target := location(file, data_dir))
    content = _read_if_right(file, target)
    if content is None and _data_folder(data_dir) is None:
        _download(file, target)
        content = _read_if_right(file, target)
    if content is None:
        fault = "is not the pinned file: its SHA-256 differs" if target.is_file() else "is missing"
        remedy = f"{_instructions(file, target)}\nor leave out --data-dir and DNLI_BENCH_DATA to download it."
        raise UnavailableError(f"{target} {fault}.\n{remedy}")
    return content


def obtain_path(file: DataFile, data_dir: PathLike | None = None) -> Path:
    """Return the path of a file that a folder of gold need not hold, such as a training sample.

    It is looked for in that folder, beside it and in the cache, and else is downloaded to the cache.
    """
    given, cached = _data_folder(data_dir), cache_root() / "data" / file.path
    local = [given / file.path, given.resolve().parent / file.path] if given else []
    for path in [*local, cached]:
        if _read_if_right(file, path) is not None:
            return path
    _download(file, cached)
    return cached
