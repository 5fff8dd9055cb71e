"""Choosing a file's reader by its content."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import PathLike, Source, name_of, read_bytes, source_from
from dnli_bench.records.json_rows import JsonRows
from dnli_bench.records.parquet_rows import PARQUET, parquet_rows
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import Expected, Row
from dnli_bench.records.table_rows import TableRows

# A bracket opens JSON, unless words follow it, as in a title such as "[draft] my run".
JSON_START = re.compile(r"\s*+(?:(?:#|//)[^\n]*+\s*+)*+(?:\{|\[\s*+(?![^\W\d]))")
_UNREAD = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook or a torch file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array, which holds no uids",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
}


@dataclass(frozen=True)
class Records:
    """`rows` is read lazily, and adds to the problems as it goes. `header` is a table's header line, else None.

    `form` is "json lines", "json", "table" or "parquet". `encoding` is the codec of a file that is text.
    """

    name: str
    sha256: str
    header: str | None
    rows: Iterable[Row]
    form: str = "table"
    encoding: str | None = None


def parse_records(source: Source, expected: Expected, problems: Problems) -> Records:
    name, digest, encoding = source.name, source.sha256, source.encoding
    if not source.text or source.text.isspace():
        return Records(name, digest, None, (), "json lines", encoding)
    if JSON_START.match(source.text):
        rows = JsonRows(source, expected, problems)
        return Records(name, digest, None, rows, "json lines" if rows.is_json_lines() else "json", encoding)
    table = TableRows(source, expected, problems)
    return Records(name, digest, table.header, table, "table", encoding)


def refuse_unread_forms(name: str, start: bytes) -> None:
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{name}: this is {what}. Save it as JSON Lines, CSV or Parquet.")


def records_from(name: str, data: bytes, expected: Expected, problems: Problems, sha256: str | None = None) -> Records:
    digest = sha256 or hashlib.sha256(data).hexdigest()
    if data.startswith(PARQUET):
        return Records(name, digest, None, parquet_rows(name, data), "parquet")
    refuse_unread_forms(name, data)
    return parse_records(source_from(name, data, problems, digest), expected, problems)


def read_records(path: PathLike, expected: Expected, problems: Problems) -> Records:
    data, digest = read_bytes(path)
    return records_from(name_of(path), data, expected, problems, digest)
