"""Reading the rows of a file that is never held whole, for inputs that are read once and may be large."""

import functools
import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dnli_bench.records.decoding import GZIP, Opener, PathLike, name_of, reading
from dnli_bench.records.problems import Problems
from dnli_bench.records.reading import records_from
from dnli_bench.records.rows import Expected, Row

_HEAD = 1 << 18


def _sample(opener: Opener) -> bytes:
    """Return the file's first bytes and its first block that is not ASCII, cut where no character is split."""
    with opener() as stream:
        data = stream.read(_HEAD)
        while data.isascii() and (more := stream.read(_HEAD)):
            data = data[:8] + more
        if not stream.read(1):
            return bytes(data)
    ends = (end for end in range(len(data), 0, -4) if data[end - 1] < 0x80 and not 0xD8 <= data[end - 2] <= 0xDB)
    return bytes(data[: next(ends, None)])


def stream_rows(path: PathLike, expected: Expected, problems: Problems) -> Iterator[Row]:
    """Yield a file's rows. JSON Lines, CSV and Parquet take the same memory at any length. A pipe is copied first."""
    with reading(name := name_of(path)), tempfile.TemporaryDirectory() as folder:
        file = Path(path)
        if path == "-" or not file.is_file():
            file = Path(folder, "input")
            with file.open("wb") as copy, sys.stdin.buffer if path == "-" else Path(path).open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        with file.open("rb") as stored:
            opener = functools.partial(gzip.open if stored.read(2) == GZIP else open, file, "rb")
        yield from records_from(name, _sample(opener), expected, problems, opener=opener).rows
