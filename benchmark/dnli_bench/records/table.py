"""A file's rows held by column, so that work is done once for each distinct value and not once for each row."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Field, Fields
from dnli_bench.records.problems import Problems
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import BATCH, ROW, Expected, Row
from dnli_bench.records.table_rows import TableRows


class Column(NamedTuple):
    """Row i holds `values[codes[i]]`. Equal texts and numbers share a code."""

    values: Sequence[Any]
    codes: Indices

    def at(self, rows: Indices | slice) -> list[Any]:
        return list(map(self.values.__getitem__, self.codes[rows].tolist()))


class _Growing:
    """A column that is filled a batch of cells at a time."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self._code_of = defaultdict[Any, int](itertools.count().__next__)
        self._unique: list[Any] = []
        self._codes = array("i")
        self.extend(cells)

    def extend(self, cells: Sequence[Any], are_texts: bool = False) -> None:
        # True would equal 1, and a list has no hash, so such cells are keyed by their place.
        if not (are_texts or set(map(type, cells)) <= {str, int, float, type(None)}):
            self._unique += cells
            cells = list(zip(range(len(self._unique) - len(cells), len(self._unique))))
        self._codes.fromlist(list(map(self._code_of.__getitem__, cells)))

    def column(self) -> Column:
        values = [self._unique[key[0]] if type(key) is tuple else key for key in self._code_of]
        return Column(values, np.asarray(self._codes))


class Groups(NamedTuple):
    """Row i is in the group `codes[i]`. Groups are numbered as they appear, and `first` is each one's first row."""

    codes: Indices
    first: Indices


def grouped(size: int, columns: Iterable[Indices]) -> Groups:
    """Return the groups of rows that have the same codes in all of `columns`."""
    rows, codes = np.arange(size), np.zeros(size, np.intp)
    for column in columns:
        codes = codes * (int(column.max(initial=0)) + 1) + column
        if codes.max(initial=0) >= size:
            codes = np.unique(codes, return_inverse=True)[1]
    first = np.full(size, size)
    np.minimum.at(first, codes, rows)
    is_first = (starts := first[codes]) == rows
    return Groups(is_first.cumsum()[starts] - 1, np.flatnonzero(is_first))


def _batches(rows: Iterator[Row]) -> Iterator[tuple[Sequence[int], Mapping[str, Sequence[Any]]]]:
    while batch := list(itertools.islice(rows, BATCH)):
        keys = dict.fromkeys(key for keys in dict.fromkeys(tuple(row.fields) for row in batch) for key in keys)
        yield [row.line for row in batch], {key: [row.fields.get(key) for row in batch] for key in keys}


class Table(Fields):
    """`lines` is each row's line in the file. `header` is a CSV file's header line or "", and None for other files."""

    def __init__(self, source: str, lines: Indices, columns: dict[str, Column], header: str | None = None) -> None:
        self.source, self.lines, self.columns, self.header = source, lines, columns, header
        self.is_text = header is not None
        self.keys = list(columns)
        self._codes: dict[Field, Indices] = {}
        self._counts: dict[tuple[Field, ...], int] = {}

    @staticmethod
    def of(source: str, rows: Iterable[Row]) -> "Table":
        lines, growing = array("i"), dict[str, _Growing]()
        for numbers, cells in rows.batches() if isinstance(rows, TableRows) else _batches(iter(rows)):
            growing |= {key: _Growing([None] * len(lines)) for key in cells if key not in growing}
            for key, column in growing.items():
                column.extend(cells.get(key) or [None] * len(numbers), isinstance(rows, TableRows))
            lines.fromlist(list(numbers))
        columns = {key: column.column() for key, column in growing.items()}
        return Table(source, np.asarray(lines), columns, rows.header if isinstance(rows, TableRows) else None)

    def __len__(self) -> int:
        return len(self.lines)

    def _column(self, key: str) -> Column:
        return Column(range(1, len(self) + 1), np.arange(len(self))) if key == ROW else self.columns[key]

    def held(self, key: str) -> Sequence[Any]:
        return self._column(key).values

    def take(self, rows: Indices) -> "Table":
        columns = {key: _Growing(column.at(rows)).column() for key, column in self.columns.items()}
        return Table(self.source, self.lines[rows], columns, self.header)

    def with_column(self, field: Field, values: Sequence[Any]) -> "Table":
        return Table(self.source, self.lines, self.columns | {field.key: _Growing(values).column()}, self.header)

    def values(self, field: Field, rows: Indices | slice = slice(None)) -> list[Any]:
        return [field.of({field.key: value}) for value in self._column(field.key).at(rows)]

    def distinct(self, fields: Iterable[Field]) -> tuple[Iterator[dict[str, Any]], Groups]:
        """Return the distinct rows that are left when only these fields are kept, and which of them each row is."""
        columns = {field.key: self._column(field.key) for field in fields}
        groups = grouped(len(self), (column.codes for column in columns.values()))
        cells = zip(*(column.at(groups.first) for column in columns.values()), strict=True) if columns else [()]
        return map(dict, map(zip, itertools.repeat(list(columns)), cells)), groups

    def map(self, fields: Sequence[Field], function: Callable[[dict[str, Any]], Any]) -> Column:
        """Return the column of `function(row)`, which is called once for each distinct row of these fields."""
        rows, groups = self.distinct(fields)
        results = _Growing(list(map(function, rows))).column()
        return Column(results.values, results.codes[groups.codes])

    def groups(self, *fields: Field) -> Groups:
        """Return the groups of rows that are the same in these fields."""
        return grouped(len(self), map(self._codes_of, fields))

    def _codes_of(self, field: Field) -> Indices:
        if self.is_text and not field.inner:
            return self._column(field.key).codes
        if field not in self._codes:
            self._codes[field] = self.map([field], lambda row: str(field.of(row)).strip()).codes
        return self._codes[field]

    def count(self, *fields: Field) -> int:
        """Return how many distinct values these fields have together."""
        if fields not in self._counts:
            self._counts[fields] = len(self.groups(*fields).first)
        return self._counts[fields]


def read_table(path: PathLike, expected: Expected, problems: Problems) -> tuple[Table, str]:
    """Return a file's table and its SHA-256, or raise InputError with every broken row."""
    records = read_records(path, expected, problems)
    table = Table.of(records.name, records.rows)
    problems.raise_if_any()
    return table, records.sha256
