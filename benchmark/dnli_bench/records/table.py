"""Holding a file's rows by column, so that work is done once for each distinct value and not once for each row."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnli_bench.arrays import Indices
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Field, Fields, keys_in
from dnli_bench.records.problems import Problems
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import BATCH, ROW, Expected, Row
from dnli_bench.records.table_rows import TableRows


class Column(NamedTuple):
    """A column that keeps each distinct value once: row i holds `values[codes[i]]`."""

    values: Sequence[Any]
    codes: Indices

    @staticmethod
    def of(cells: Sequence[Any]) -> "Column":
        return _ColumnBuilder(cells).column()

    def at(self, rows: Indices | slice = slice(None)) -> list[Any]:
        """Return the values of some rows, or of all."""
        return list(map(self.values.__getitem__, self.codes[rows].tolist()))

    def take(self, rows: Indices) -> "Column":
        """Return the column of these rows alone."""
        return Column(self.values, self.codes[rows])

    def where(self, test: Callable[[Any], bool]) -> NDArray[np.bool_]:
        """Return whether each row's value passes a test."""
        return np.array(list(map(test, self.values)), dtype=bool)[self.codes]


class _ColumnBuilder:
    """A column that is filled a batch of cells at a time."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self._code_of = defaultdict[Any, int](itertools.count().__next__)
        self._unhashed: list[Any] = []
        self._codes = array("i")
        self.extend(cells)

    def extend(self, cells: Sequence[Any], are_texts: bool = False) -> None:
        """Append cells. `are_texts` promises that all are texts, which spares a check of their types."""
        # True would equal 1, and a list has no hash, so such cells are keyed by their place.
        if not (are_texts or set(map(type, cells)) <= {str, int, float, type(None)}):
            start = len(self._unhashed)
            self._unhashed += cells
            cells = [(place,) for place in range(start, len(self._unhashed))]
        self._codes.fromlist(list(map(self._code_of.__getitem__, cells)))

    def column(self) -> Column:
        values = [self._unhashed[key[0]] if type(key) is tuple else key for key in self._code_of]
        return Column(values, np.asarray(self._codes))


class Groups(NamedTuple):
    """A grouping of rows: row i is in the group `codes[i]`.

    Groups are numbered as they appear, and `first` is each one's first row.
    """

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
    starts = first[codes]
    is_first = starts == rows
    return Groups(is_first.cumsum()[starts] - 1, np.flatnonzero(is_first))


def _batches(rows: Iterator[Row]) -> Iterator[tuple[Sequence[int], Mapping[str, Sequence[Any]]]]:
    """Yield some rows' lines and their cells by column, a batch at a time."""
    while batch := list(itertools.islice(rows, BATCH)):
        keys = keys_in(row.fields for row in batch)
        yield [row.line for row in batch], {key: [row.fields.get(key) for row in batch] for key in keys}


class Table(Fields):
    """A file's rows, held by column.

    `lines` is each row's line in the file. `header` is a CSV file's header line or "", and None for other files.
    """

    def __init__(self, source: str, lines: Indices, columns: dict[str, Column], header: str | None = None) -> None:
        self.source, self.lines, self.columns, self.header = source, lines, columns, header
        self.is_text = header is not None
        self.keys = list(columns)
        self._codes: dict[Field, Indices] = {}
        self._counts: dict[tuple[Field, ...], int] = {}

    @staticmethod
    def of(source: str, rows: Iterable[Row]) -> "Table":
        """Return the table of some rows. A field that a row lacks is None there."""
        header, batches = (rows.header, rows.batches()) if isinstance(rows, TableRows) else (None, _batches(iter(rows)))
        lines, builders = array("i"), dict[str, _ColumnBuilder]()
        for numbers, cells in batches:
            builders |= {key: _ColumnBuilder([None] * len(lines)) for key in cells if key not in builders}
            for key, builder in builders.items():
                builder.extend(cells.get(key) or [None] * len(numbers), are_texts=header is not None)
            lines.fromlist(list(numbers))
        return Table(source, np.asarray(lines), {key: builder.column() for key, builder in builders.items()}, header)

    def __len__(self) -> int:
        return len(self.lines)

    def _column(self, key: str) -> Column:
        return Column(range(1, len(self) + 1), np.arange(len(self))) if key == ROW else self.columns[key]

    def held(self, key: str) -> Sequence[Any]:
        return self._column(key).values

    def take(self, rows: Indices) -> "Table":
        """Return a table of these rows alone."""
        columns = {key: Column.of(column.at(rows)) for key, column in self.columns.items()}
        return Table(self.source, self.lines[rows], columns, self.header)

    def head(self, size: int) -> "Table":
        """Return a table of the first rows."""
        return self.take(np.arange(min(len(self), size)))

    def with_column(self, field: Field, values: Sequence[Any]) -> "Table":
        """Return this table with one more column."""
        return Table(self.source, self.lines, self.columns | {field.key: Column.of(values)}, self.header)

    def values(self, field: Field, rows: Indices | slice = slice(None)) -> list[Any]:
        """Return a field's value in each of the rows."""
        return [field.of({field.key: value}) for value in self._column(field.key).at(rows)]

    def distinct(self, fields: Iterable[Field]) -> tuple[Iterator[dict[str, Any]], Groups]:
        """Return the distinct rows that are left when only these fields are kept, and which of them each row is."""
        columns = {field.key: self._column(field.key) for field in fields}
        groups = grouped(len(self), (column.codes for column in columns.values()))
        cells = zip(*(column.at(groups.first) for column in columns.values()), strict=True) if columns else [()]
        return (dict(zip(columns, row, strict=True)) for row in cells), groups

    def map(self, fields: Sequence[Field], function: Callable[[dict[str, Any]], Any]) -> Column:
        """Return the column of `function(row)`, which is called once for each distinct row of these fields."""
        rows, groups = self.distinct(fields)
        return Column.of(list(map(function, rows))).take(groups.codes)

    def map_field(self, field: Field | None, function: Callable[[Any], Any]) -> Column:
        """Return the column of `function(value)` for a field's values. With no field, each value is None."""
        if field is None:
            return self.map([], lambda _: function(None))
        return self.map([field], lambda row: function(field.of(row)))

    def groups(self, *fields: Field) -> Groups:
        """Return the groups of rows that are the same in these fields."""
        return grouped(len(self), map(self._codes_of, fields))

    def _codes_of(self, field: Field) -> Indices:
        """Return a number for each row, which is the same where a field's values are the same as text."""
        if self.is_text and not field.inner:
            return self._column(field.key).codes
        if field not in self._codes:
            self._codes[field] = self.map_field(field, lambda value: str(value).strip()).codes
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
