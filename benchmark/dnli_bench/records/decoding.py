"""Reading files as bytes, and bytes as text: standard input, gzip, encodings, line ends, and the limit on size."""

import functools
import gzip
import hashlib
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import charset_normalizer

from dnli_bench.errors import InputError
from dnli_bench.records.problems import Problems

MAX_BYTES = 1 << 30
GZIP = b"\x1f\x8b"
_FENCED = re.compile(r"\A```[^\n]*+(.*\n)```\s*\Z", re.DOTALL)

PathLike = str | os.PathLike[str]
Opener = Callable[[], Any]
"""A function that returns a new binary stream of a file's content."""


@dataclass(frozen=True)
class Source:
    """A text that can be read any number of times, a line at a time."""

    name: str
    open: Opener
    encoding: str

    def lines(self) -> Iterator[str]:
        """Yield the lines, each with a line feed as its end. A code fence around pasted text is left out."""
        with io.TextIOWrapper(self.open(), self.encoding) as stream:
            start = stream.readline().lstrip("\ufeff")
            if start.startswith("```"):
                start = _FENCED.sub(r"\1", start + stream.read())
            for line in itertools.chain(io.StringIO(start), stream):
                # Files joined with `cat` bring their byte-order marks along, and DOS ends a file with a mark.
                yield line.lstrip("\ufeff").rstrip("\x1a")

    @property
    def text(self) -> str:
        return "".join(self.lines())


def name_of(path: PathLike) -> str:
    """Return what messages call a file. The path `-` is standard input."""
    return "<stdin>" if path == "-" else os.fspath(path)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn what can go wrong while the file `name` is read into an InputError."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: the gzip data is damaged or cut short. Write or copy it again.") from error
    except OSError as error:
        is_folder = isinstance(error, IsADirectoryError)
        remedy = "Name a file in it; an entry's are in runs/" if is_folder else "Check the path"
        raise InputError(f"{name}: cannot be read ({error.strerror}). {remedy}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: is not {error.encoding} throughout, as its start is. Save it as UTF-8.") from error


def _read_capped(stream: Any, name: str, what: str, known_size: int = 0) -> bytes:
    """Return a stream's content, or raise InputError as soon as it is known to be over the limit."""
    data = io.BytesIO()
    while max(known_size, data.tell()) <= MAX_BYTES:
        if not data.write(stream.read(1 << 20)):
            return data.getvalue()
    raise InputError(f"{name}: {what} is over the limit of {MAX_BYTES >> 20:,} MiB. Split it, or drop unused fields.")


def read_bytes(path: PathLike) -> tuple[bytes, str]:
    """Return the content, decompressed, and the SHA-256 of the file as it is stored. `-` is standard input."""
    with reading(name := name_of(path)):
        if path != "-":
            with open(path, "rb") as stream:  # noqa: PTH123
                data = _read_capped(stream, name, "the file", os.fstat(stream.fileno()).st_size)
        elif sys.stdin is None:
            raise InputError("Standard input is closed. Pipe the predictions in, or name a file.")
        else:
            data = _read_capped(sys.stdin.buffer, name, "the input")
        digest = hashlib.sha256(data).hexdigest()
        if data.startswith(GZIP):
            data = _read_capped(gzip.GzipFile(fileobj=io.BytesIO(data)), name, "the decompressed file")
    return data, digest


def source_from(name: str, data: bytes, problems: Problems, opener: Opener | None = None) -> Source:
    """Return the text of `data`, or of the file that `opener` opens, of which `data` is then a sample.

    Every reader gets its text here. The text is in the form of Unicode that its first bytes show, or else in
    Windows-1252.
    """
    # No chunk is judged by its looks, since valid UTF-8 with symbols or mixed scripts can look worse than a misreading.
    # Unjudged, UTF-16 with no byte-order mark would pass as UTF-8, so only one form of Unicode is on the list.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{name}: is not text, or is damaged. Save it as JSON Lines or CSV, in UTF-8.")
    if match.encoding == "cp1252":
        problems.warn(f"{name}: not UTF-8; read as Windows-1252. If letters look wrong, save it as UTF-8.")
    return Source(name, opener or functools.partial(io.BytesIO, data), match.encoding)


def read_source(path: PathLike, problems: Problems) -> Source:
    """Return the text of a file."""
    return source_from(name_of(path), read_bytes(path)[0], problems)


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def read_json(path: PathLike) -> Any:
    """Return a document of strict JSON. Any other raises ValueError or RecursionError, for the caller to explain."""
    return json.loads(read_source(path, Problems()).text, parse_constant=_refuse_constant)
