"""Holding a file's rows by column, so that work is done once for each distinct value and not once for each row."""

import hashlib
import itertools
import operator
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnli_bench.io.errors import InputError, Problems, UsageError, place
from dnli_bench.io.fields import INDEX, ROW, Field, Fields, as_collection, as_name, keys_in
from dnli_bench.io.formats import BATCH, MARGINS, CsvRows, Expected, Row, rows_in
from dnli_bench.io.messages import quoted
from dnli_bench.io.sources import Source, name_of, read_bytes

Codes = NDArray[np.intp]
Reshape = Callable[[str, Iterable[Row]], Iterable[Row]]
FRAME = "<data frame>"


class Column(NamedTuple):
    """A column that keeps each distinct value once: row i holds `values[codes[i]]`."""

    values: Sequence[Any]
    codes: Codes

    @staticmethod
    def of(cells: Sequence[Any]) -> "Column":
        builder = _ColumnBuilder()
        builder.extend(cells)
        return builder.column()

    def at(self, rows: Codes | slice = slice(None)) -> list[Any]:
        """Return the values of some rows, or of all."""
        return list(map(self.values.__getitem__, self.codes[rows].tolist()))

    def take(self, rows: Codes) -> "Column":
        """Return the column of these rows alone."""
        return Column(self.values, self.codes[rows])

    def map(self, function: Callable[[Any], Any]) -> "Column":
        """Return the column of `function(value)`."""
        values = list(map(function, self.values))
        return self if all(map(operator.is_, values, self.values)) else Column.of(values).take(self.codes)

    def where(self, test: Callable[[Any], Any]) -> NDArray[np.bool_]:
        """Return whether each row's value passes a test."""
        return np.array([bool(test(value)) for value in self.values], dtype=bool)[self.codes]


class _ColumnBuilder:
    """A column that is filled a batch of cells at a time."""

    def __init__(self) -> None:
        self._code_of = defaultdict[Any, int](itertools.count().__next__)
        self._unhashed: list[Any] = []
        self._codes = array("i")

    def __len__(self) -> int:
        return len(self._codes)

    def extend(self, cells: Sequence[Any], are_texts: bool = False) -> None:
        """Append cells. `are_texts` promises that all are texts, which spares a check of their types."""
        # True would equal 1, and a list has no hash, so such cells are keyed by their place.
        if not (are_texts or set(map(type, cells)) <= {str, int, float, type(None)}):
            start = len(self._unhashed)
            self._unhashed += cells
            cells = [(at,) for at in range(start, len(self._unhashed))]
        self._codes.frombytes(np.fromiter(map(self._code_of.__getitem__, cells), np.intc, len(cells)).tobytes())

    def column(self) -> Column:
        values = list(self._code_of)
        if self._unhashed:
            values = [self._unhashed[key[0]] if type(key) is tuple else key for key in values]
        return Column(values, np.asarray(self._codes))


class Groups(NamedTuple):
    """A grouping of rows. Row i is in the group `codes[i]`, and `first` is each group's first row, in rising order."""

    codes: Codes
    first: Codes


def grouped(size: int, columns: Iterable[Codes]) -> Groups:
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


class FileTable(Fields):
    """A file's rows, held by column. `lines` is each row's line in the file, and `sha256` is the file's hash."""

    def __init__(self, source: str, lines: Codes, columns: dict[str, Column], sha256: str = "") -> None:
        self.source, self.lines, self.columns, self.sha256 = source, lines, columns, sha256
        self.keys = [key for key in columns if key != ROW]
        columns.setdefault(ROW, Column(range(1, len(lines) + 1), np.arange(len(lines))))

    @staticmethod
    def of(source: str, rows: Iterable[Row], sha256: str = "") -> "FileTable":
        """Return the table of some rows. A field that a row lacks is None there."""
        lines, builders = array("i"), defaultdict[str, _ColumnBuilder](_ColumnBuilder)
        if isinstance(rows, CsvRows):
            for numbers, records in rows.batches():
                lines.extend(numbers)
                for key, cells in zip(rows.keys, zip(*records, strict=True), strict=False):
                    builders[key].extend(cells, are_texts=True)
            columns = {key: each.column().map(lambda cell: cell.strip(MARGINS)) for key, each in builders.items()}
            return FileTable(source, np.asarray(lines), columns, sha256)
        remaining = iter(rows)
        while batch := list(itertools.islice(remaining, BATCH)):
            for key in keys_in([builders, *(row.fields for row in batch)]):
                builders[key].extend([None] * (len(lines) - len(builders[key])) + [r.fields.get(key) for r in batch])
            lines.extend(row.line for row in batch)
        return FileTable(source, np.asarray(lines), {key: each.column() for key, each in builders.items()}, sha256)

    def __len__(self) -> int:
        return len(self.lines)

    def held(self, key: str) -> Sequence[Any]:
        return self.columns[key].values

    def place(self, row: int, uid: str | None = None) -> str:
        """Return the start of a message about a row."""
        return place(self.source, int(self.lines[row]), uid)

    def take(self, rows: Codes) -> "FileTable":
        """Return a table of these rows alone. They keep their numbers."""
        columns = {key: Column.of(column.at(rows)) for key, column in self.columns.items()}
        return FileTable(self.source, self.lines[rows], columns, self.sha256)

    def with_columns(self, columns: Mapping[str, Column]) -> "FileTable":
        return FileTable(self.source, self.lines, self.columns | dict(columns), self.sha256)

    def column(self, field: Field) -> Column:
        """Return a field's values."""
        column = self.columns[field.key]
        return column.map(lambda value: field.of({field.key: value})) if field.inner else column

    def distinct(self, fields: Iterable[Field]) -> tuple[Iterator[dict[str, Any]], Groups]:
        """Return the distinct rows that are left when only these fields are kept, and which of them each row is."""
        columns = {field.key: self.columns[field.key] for field in fields}
        groups = grouped(len(self), (column.codes for column in columns.values()))
        cells = zip(*(column.at(groups.first) for column in columns.values()), strict=True) if columns else [()]
        return (dict(zip(columns, row, strict=True)) for row in cells), groups

    def values_by(self, keys: Column, field: Field, noun: str) -> dict[str, str]:
        """Return the one value that a field has for each key, such as each item's topic or each annotator's age.

        `keys` has a key or None for each row, and `noun` says what a key is. Empty cells are passed over.
        """
        column, found, problems = self.column(field), dict[str, tuple[str, int]](), Problems()
        rows = grouped(len(self), [keys.codes, column.codes]).first
        for row, key, cell in zip(rows.tolist(), keys.at(rows), column.at(rows), strict=True):
            if key is not None and isinstance(as_collection(cell), list | dict):
                message = f"{quoted(field.name)} holds {quoted(cell)}. Give each {noun} one value."
                problems.add("Several values", self.place(row), message)
            elif key is not None and (value := as_name(cell)) is not None:
                first, first_row = found.setdefault(key, (value, row))
                if value != first:
                    message = (
                        f"{quoted(field.name)} is {quoted(value)} for the {noun} {quoted(key)}, but {quoted(first)} at "
                        f"{self.place(first_row)}. Choose a field that has one value for each {noun}."
                    )
                    problems.add("Several values", self.place(row), message)
        problems.raise_if_any()
        return {key: value for key, (value, _) in found.items()}


def is_frame(value: Any) -> bool:
    """Return whether a value is a pandas DataFrame or Series, without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "index")


def native(value: Any) -> Any:
    """Return a value with its arrays, tensors and series turned into plain lists and dicts."""
    if isinstance(value, Mapping) or (is_frame(value) and all(isinstance(key, str) for key in value.index)):
        return {str(key): native(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [native(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _table_of_frame(frame: Any) -> FileTable:
    """Return a data frame as the table that its CSV file would give. Its hash is that of its content."""
    if frame.ndim == 1:
        frame = frame.to_frame()
    frame = frame.reset_index(names=[name or INDEX for name in frame.index.names], allow_duplicates=True)
    if frame.columns.has_duplicates:
        raise InputError(f"{FRAME}: two columns have the same name. Rename one, or drop the index.")
    cells = frame.astype(object).where(frame.notna(), None)
    columns = {str(key): Column.of(column.tolist()).map(native) for key, column in cells.items()}
    content = repr(
        [(key, column.values, hashlib.sha256(column.codes.data).digest()) for key, column in columns.items()]
    )
    return FileTable(FRAME, np.arange(1, len(frame) + 1), columns, hashlib.sha256(content.encode()).hexdigest())


def read_table(file: Any, expected: Expected, problems: Problems, reshape: Reshape | None = None) -> FileTable:
    """Return the table in a file or a data frame, or raise InputError with every broken row.

    `reshape` takes the file's name and its rows, and returns the rows of the table.
    """
    if is_frame(file):
        table = _table_of_frame(file)
        if reshape:
            cells = zip(*(table.columns[key].at() for key in table.keys), strict=True)
            rows = (Row(line, dict(zip(table.keys, row, strict=True)), "") for line, row in enumerate(cells, 1))
            table = FileTable.of(FRAME, reshape(FRAME, rows), table.sha256)
    elif not isinstance(file, str | os.PathLike):
        raise UsageError(f"Give a file's path or a pandas DataFrame, not a {type(file).__name__}.")
    else:
        content, sha256 = read_bytes(file)
        name = name_of(file)
        found = rows_in(Source.of(name, content), expected, problems)
        table = FileTable.of(name, reshape(name, found) if reshape else found, sha256)
    problems.raise_if_any()
    if not (len(table) and table.keys):
        raise InputError(f"{table.source}: holds no rows. Check the path.")
    return table
