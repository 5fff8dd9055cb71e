"""Rows of a file that is never held whole, for inputs that are read once and may be large."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import GZIP, PathLike, Source, name_of, source_from, unreadable
from dnli_bench.records.json_rows import JsonRows
from dnli_bench.records.parquet_rows import PARQUET, parquet_rows
from dnli_bench.records.problems import Problems
from dnli_bench.records.reading import JSON_START, records_from, refuse_unread_forms
from dnli_bench.records.rows import Expected, Row
from dnli_bench.records.table_rows import TableRows

_HEAD = 1 << 20


def _rows_on_disk(name: str, path: Path, expected: Expected, problems: Problems) -> Iterator[Row]:
    with path.open("rb") as stored:
        opener = gzip.open if stored.read(2) == GZIP else open
    with opener(path, "rb") as stream:
        head = stream.read(_HEAD)
    if len(head) < _HEAD:
        yield from records_from(name, head, expected, problems).rows
        return
    if head.startswith(PARQUET):
        yield from parquet_rows(name, path)
        return
    refuse_unread_forms(name, head)
    start = source_from(name, head.rpartition(b"\n")[0] or head, problems)

    class OnDisk(Source):
        def lines(self) -> Iterator[str]:
            with opener(path, "rt", encoding=start.encoding) as stream:
                yield from (line.removesuffix("\n").lstrip("\ufeff") for line in stream)

    source = OnDisk(name, start.text, "")
    if not JSON_START.match(start.text):
        yield from TableRows(source, expected, problems)
    elif (rows := JsonRows(source, expected, problems)).is_json_lines():
        yield from rows
    else:  # one JSON document
        with opener(path, "rb") as stream:
            yield from records_from(name, stream.read(), expected, problems).rows


def stream_rows(path: PathLike, expected: Expected, problems: Problems) -> Iterator[Row]:
    """JSON Lines, CSV and Parquet take the same memory at any length. A pipe is copied to a temporary file first."""
    name = name_of(path)
    try:
        if path != "-" and (Path(path).is_file() or not Path(path).exists()):
            yield from _rows_on_disk(name, Path(path), expected, problems)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "input")
            with copy.open("wb") as out, sys.stdin.buffer if path == "-" else Path(path).open("rb") as pipe:
                shutil.copyfileobj(pipe, out)
            yield from _rows_on_disk(name, copy, expected, problems)
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: is not {error.encoding} throughout, as its start is. Save it as UTF-8.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: the gzip data is damaged or cut short. Write or copy it again.") from error
    except OSError as error:
        raise unreadable(name, error) from error
