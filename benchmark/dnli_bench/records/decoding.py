"""Bytes to text: standard input, gzip, encodings, line ends, and the limits on size."""

import codecs
import gzip
import hashlib
import io
import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dnli_bench.errors import InputError
from dnli_bench.records.problems import Problems

MAX_BYTES = 1 << 30
MAX_LINE = 1 << 28

PathLike = str | os.PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook or a torch file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array, which holds no uids",
    b"PAR1": "a Parquet file",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
}


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    sha256: str

    def lines(self) -> Iterator[str]:
        """Split at line feeds alone (JSON strings may hold U+2028), without a second copy of the text."""
        start, text = 0, self.text
        while start < len(text):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            yield text[start:end]
            start = end + 1


def _too_large(name: str, what: str) -> InputError:
    return InputError(f"{name}: {what} is over the limit of {MAX_BYTES >> 20:,} MiB. Split it, or drop unused fields.")


def _read_capped(stream: io.BufferedIOBase, name: str, what: str) -> bytearray:
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        if len(data) > MAX_BYTES:
            raise _too_large(name, what)
    return data


def _read_bytes(path: PathLike, name: str) -> bytearray:
    try:
        if path == "-":
            if sys.stdin is None:
                raise InputError("Standard input is closed. Pipe the predictions in, or name a file.")
            return _read_capped(sys.stdin.buffer, name, "the input")  # type: ignore[arg-type]
        if Path(path).stat().st_size > MAX_BYTES:
            raise _too_large(name, "the file")
        with Path(path).open("rb") as stream:
            return _read_capped(stream, name, "the file")
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from error


def _encoding(data: bytearray) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
    if abs(even - odd) > len(data[:200]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decode(data: bytearray, name: str, problems: Problems) -> str:
    for magic, what in _BINARY.items():
        if data.startswith(magic):
            raise InputError(f"{name}: this is {what}. Save it as JSON Lines or CSV.")
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if encoding != "utf-8":
            raise InputError(f"{name}:{line}: the text is damaged or cut short. Save it again as UTF-8.") from error
        problems.warn(f"{name}:{line}: not UTF-8; read as Windows-1252. If letters look wrong, save it as UTF-8.")
        return data.decode("cp1252", "replace")


def _check_lines(text: str, name: str) -> None:
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(f"{name}:{line}: holds NUL bytes, so it is not text. Save it as JSON Lines or CSV.")
    start = 0
    while len(text) - start > MAX_LINE:
        end = text.rfind("\n", start, start + MAX_LINE + 1)
        if end < 0:
            line = text.count("\n", 0, start) + 1
            raise InputError(
                f"{name}:{line}: the line is over the limit of {MAX_LINE:,} characters. Write one item a line."
            )
        start = end + 1


def _unfenced(text: str) -> str:
    """Without the Markdown code fence that pasted text may bring. Lines keep their numbers."""
    if text.startswith("```") and "\n" in text and text.rstrip().endswith("\n```"):
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text


def read_source(path: PathLike, problems: Problems) -> Source:
    """`-` is standard input."""
    name = "<stdin>" if path == "-" else os.fspath(path)
    data = _read_bytes(path, name)
    digest = hashlib.sha256(data).hexdigest()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _read_capped(gzip.GzipFile(fileobj=io.BytesIO(data)), name, "the decompressed file")
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{name}: the gzip data is damaged or cut short. Write or copy it again.") from error
    # Files joined with `cat` bring their byte-order marks along.
    text = _decode(data, name, problems).replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    _check_lines(text, name)
    return Source(name, _unfenced(text.lstrip("\ufeff").rstrip("\x1a")), digest)
