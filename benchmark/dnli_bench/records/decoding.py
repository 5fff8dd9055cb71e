"""Files to bytes, and bytes to text: standard input, gzip, encodings, line ends, and the limit on size."""

import gzip
import hashlib
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import charset_normalizer

from dnli_bench.errors import InputError
from dnli_bench.records.problems import Problems

MAX_BYTES = 1 << 30
GZIP = b"\x1f\x8b"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    sha256: str
    encoding: str = "utf_8"

    def lines(self) -> Iterator[str]:
        """Split at line feeds alone (JSON strings may hold U+2028), without a second copy of the text."""
        start, text = 0, self.text
        while start < len(text):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            yield text[start:end]
            start = end + 1


def name_of(path: PathLike) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def unreadable(name: str, error: OSError) -> InputError:
    remedy = "Name a file in it; an entry's are in runs/" if isinstance(error, IsADirectoryError) else "Check the path"
    return InputError(f"{name}: cannot be read ({error.strerror}). {remedy}.")


def _read_capped(stream: io.BufferedIOBase, name: str, what: str) -> bytes:
    data = io.BytesIO()
    while chunk := stream.read(1 << 20):
        if data.write(chunk) and data.tell() > MAX_BYTES:
            raise InputError(
                f"{name}: {what} is over the limit of {MAX_BYTES >> 20:,} MiB. Split it, or drop unused fields."
            )
    return data.getvalue()


def read_bytes(path: PathLike) -> tuple[bytes, str]:
    """The content, decompressed, and the SHA-256 of the file as it is stored. `-` is standard input."""
    name = name_of(path)
    try:
        if path != "-":
            with open(path, "rb") as stream:  # noqa: PTH123
                data = _read_capped(stream, name, "the file")
        elif sys.stdin is None:
            raise InputError("Standard input is closed. Pipe the predictions in, or name a file.")
        else:
            data = _read_capped(sys.stdin.buffer, name, "the input")  # type: ignore[arg-type]
    except OSError as error:
        raise unreadable(name, error) from error
    digest = hashlib.sha256(data).hexdigest()
    if data.startswith(GZIP):
        try:
            data = _read_capped(gzip.GzipFile(fileobj=io.BytesIO(data)), name, "the decompressed file")
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{name}: the gzip data is damaged or cut short. Write or copy it again.") from error
    return data, digest


def _unfenced(text: str) -> str:
    """Without the Markdown code fence that pasted text may bring. Lines keep their numbers."""
    if text.startswith("```") and "\n" in text and text.rstrip().endswith("\n```"):
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text


def source_from(name: str, data: bytes, problems: Problems, sha256: str | None = None) -> Source:
    # No chunk is judged by its looks, since valid UTF-8 with symbols or mixed scripts can look worse than a misreading.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    found = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False
    )
    if (match := found.best()) is None or "\0" in (text := str(match)):
        raise InputError(f"{name}: is not text, or is damaged. Save it as JSON Lines or CSV, in UTF-8.")
    if match.encoding == "cp1252":
        problems.warn(f"{name}: not UTF-8; read as Windows-1252. If letters look wrong, save it as UTF-8.")
    # Files joined with `cat` bring their byte-order marks along.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")
    return Source(name, _unfenced(text), sha256 or hashlib.sha256(data).hexdigest(), match.encoding)


def read_source(path: PathLike, problems: Problems) -> Source:
    data, digest = read_bytes(path)
    return source_from(name_of(path), data, problems, digest)


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def read_json(path: PathLike) -> Any:
    """One document in strict JSON. What is not raises ValueError or RecursionError, for the caller to explain."""
    return json.loads(read_source(path, Problems()).text, parse_constant=_refuse)
