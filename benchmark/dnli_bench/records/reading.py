"""Choosing a file's reader by its content."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dnli_bench.records.decoding import PathLike, Source, read_source
from dnli_bench.records.json_rows import JsonRows
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import Expected, Row
from dnli_bench.records.table_rows import TableRows

# A bracket opens JSON, unless words follow it, as in a title such as "[draft] my run".
_JSON_START = re.compile(r"\s*+(?:(?:#|//)[^\n]*+\s*+)*+(?:\{|\[\s*+(?![^\W\d]))")


@dataclass(frozen=True)
class Records:
    """`rows` is read lazily, and adds to the problems as it goes. `header` is a table's header line, else None."""

    name: str
    sha256: str
    header: str | None
    rows: Iterable[Row]


def parse_records(source: Source, expected: Expected, problems: Problems) -> Records:
    if not source.text or source.text.isspace():
        return Records(source.name, source.sha256, None, ())
    if _JSON_START.match(source.text):
        return Records(source.name, source.sha256, None, JsonRows(source, expected, problems))
    table = TableRows(source, expected, problems)
    return Records(source.name, source.sha256, table.header, table)


def read_records(path: PathLike, expected: Expected, problems: Problems) -> Records:
    return parse_records(read_source(path, problems), expected, problems)
