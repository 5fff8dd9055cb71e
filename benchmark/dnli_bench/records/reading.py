"""Choosing a file's reader by its content."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import Opener, PathLike, name_of, read_bytes, source_from
from dnli_bench.records.json_rows import JsonRows, significant_lines
from dnli_bench.records.parquet_rows import PARQUET, parquet_rows
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import Expected, Row
from dnli_bench.records.table_rows import TableRows

# A bracket opens JSON, unless words follow it, as in a title such as "[draft] my run".
_JSON_START = re.compile(r"\s*+(?:\{|\[\s*+(?![^\W\d]))")
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook or a torch file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array, which holds no uids",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
}


@dataclass(frozen=True)
class Records:
    """A file that is open for reading. `rows` is read lazily, and adds to the problems as it goes.

    `form` is "json lines", "json", "table" or "parquet". `header` is a table's header line, and None for other forms.
    `encoding` is the codec of a file that is text.
    """

    name: str
    sha256: str
    header: str | None
    rows: Iterable[Row]
    form: str = "table"
    encoding: str | None = None


def records_from(
    name: str, data: bytes, expected: Expected, problems: Problems, sha256: str = "", opener: Opener | None = None
) -> Records:
    """Return the records in `data`, or in the file that `opener` opens, of which `data` is then a sample."""
    if data.startswith(PARQUET):
        return Records(name, sha256, None, parquet_rows(name, opener() if opener else io.BytesIO(data)), "parquet")
    for magic, what in _UNSUPPORTED.items():
        if data.startswith(magic):
            raise InputError(f"{name}: this is {what}. Save it as JSON Lines, CSV or Parquet.")
    source = source_from(name, data, problems, opener)
    if _JSON_START.match(next(significant_lines(source), "{")):
        rows = JsonRows(source, expected, problems)
        return Records(name, sha256, None, rows, "json lines" if rows.is_json_lines() else "json", source.encoding)
    table = TableRows(source, expected, problems)
    return Records(name, sha256, table.header, table, "table", source.encoding)


def read_records(path: PathLike, expected: Expected, problems: Problems) -> Records:
    """Return the records in a file, whatever its form."""
    data, digest = read_bytes(path)
    return records_from(name_of(path), data, expected, problems, digest)
