"""Reading rows from CSV and its relatives, as people and spreadsheets save them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import MAX_BYTES, Source
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.rows import BATCH, Expected, Row, plain
from dnli_bench.text import quoted

_SEPARATORS = "\t;,| "
_HEADER_WITHIN = 50
_MTURK = {"hitid", "assignmentid", "workerid"}
_DECIMAL = re.compile(r"-?[0-9]*[.,][0-9]+")
_BARE_PAIR = re.compile(r"[^\t]+\t\s*\[[^\t]*\]\s*")  # LeWiDi 2025's submissions


def _cells(line: str, separator: str) -> list[str]:
    """Return the cells of a single line. A line whose quotation marks are broken is split at every separator."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return line.split(separator)


def _width(cells: list[str]) -> int:
    """Return a line's number of cells, less the empty ones with which a spreadsheet pads a title."""
    return sum(map(bool, cells)) if not any(cells[-2:]) else len(cells)


def _is_a_row(line: str, below: list[str], separator: str) -> bool:
    """Return whether most cells of a line are found again below it, as a header's names would not be."""
    cells = _cells(line, separator)
    others = {cell for other in below if other != line for cell in _cells(other, separator)}
    return bool(cells[0]) and 2 * sum(cell in others for cell in cells) > len(cells)


class _KnownNames(NamedTuple):
    fields: int
    labels: int


def _known_names(cells: list[str], separator: str, expected: Expected) -> _KnownNames:
    """Count the cells of a line that name a known field, and those that name a label. Both are 0 for no header."""
    names = list(map(plain, cells))
    words = [name for name in names if name and not name.replace("_", "").isdigit()]
    fields = sum(map(expected.is_field, set(words)))
    labels = sum(expected.is_label(word) and not expected.is_field(word) for word in set(words))
    if names in (["", *map(str, range(start, start + len(names) - 1))] for start in (0, 1)):
        fields += 1  # pandas' own header for a bare array, or for a scale
    is_values = not fields and any(_DECIMAL.fullmatch(cell.strip()) for cell in cells)  # whose id may spell a label
    is_sentence = separator == " " and (fields + labels) * 2 <= len(words)
    return _KnownNames(0, 0) if len(cells) < 2 or is_values or is_sentence else _KnownNames(fields, labels)


def duplicate_key(name: str) -> str:
    """Return the key of a second column of this name. Such a table can be read if neither column is used."""
    return f"<another {name.casefold()}>"


class TableRows:
    """The rows of a table. Iterating adds the faulty ones to `problems`.

    In a table with no header, fields are named by position, from "1".
    """

    def __init__(self, source: Source, expected: Expected, problems: Problems) -> None:
        self._source, self._problems = source, problems
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        head = [line[:100_000].rstrip("\n") for line in itertools.islice(source.lines(), _HEADER_WITHIN)]
        first = next(line for line in [*head, "?"] if line.strip())
        self._skip, self.header = 0, ""
        if expected.bare_pair and not expected.headerless and _BARE_PAIR.fullmatch(first):
            self._separator, self._names = "\t", list(expected.bare_pair)
        elif not expected.headerless and (found := self._find_header(head, expected)):
            self._skip, self._separator = found
            self.header = head[self._skip - 1]
            self._names = [cell.strip() for cell in _cells(self.header, self._separator)]
        else:
            self._separator = next((mark for mark in _SEPARATORS if mark in first), ",")
            cells = _cells(first, self._separator)
            self._names = [str(number + 1) for number in range(len(cells))]
            if cells in (self._names, ["0", *self._names[:-1]]) or (cells[1:] and not any(cells[1:])):
                problems.warn(
                    f"{source.name}: its first line was read as a row. If it is a header or title, remove it."
                )
        for name, count in Counter(name.casefold() for name in self._names if name).items():
            if count > 1 and (not expected.any_header or expected.is_field(plain(name))):
                raise InputError(f"{place(source.name, self._skip)}: two columns are named {quoted(name)}. Rename one.")

    def _find_header(self, head: list[str], expected: Expected) -> tuple[int, str] | None:
        """Return the first line, and the separator, that give the most known names. None means that all are rows."""
        best, found = _KnownNames(0, 0), None
        for number, line in enumerate(head, 1):
            for separator in _SEPARATORS:
                if separator == " " and found and found[0] == number:
                    continue  # its names hold spaces
                if (known := _known_names(_cells(line, separator), separator, expected)) > best:
                    best, found = known, (number, separator)
        if expected.any_header and not best.fields:
            widths = {
                (number, mark): _width(_cells(line, mark))
                for number, line in enumerate(head, 1)
                for mark in _SEPARATORS[:-1]
            }
            if max(widths.values()) > 1:
                number, separator = found = max(widths, key=widths.__getitem__)
                if not best.labels and _is_a_row(head[number - 1], head[number:], separator):
                    return None
        if found is None:
            raise InputError(
                f"{self._source.name}:1: not JSON, and no header with known column names in the first "
                f"{_HEADER_WITHIN} lines. {expected.header_example}"
            )
        return found

    def _body(self) -> Iterator[str]:
        """Return the lines below the header."""
        return itertools.islice(self._source.lines(), self._skip, None)

    def _records(self, problems: Problems) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line and the cells of each record, however many cells it has."""
        tabs = len(self._names) - 1
        if self._separator == "\t" and all(line.count("\t") == tabs for line in self._body() if line.strip("\n")):
            # Every line is a whole row, so a stray quotation mark (MNLI has many) must not join it to the next.
            for number, line in enumerate(self._body(), self._skip + 1):
                cells = _cells(line.rstrip("\n"), "\t") if '"' in line else []
                yield number, cells if len(cells) == tabs + 1 else line.rstrip("\n").split("\t")
            return
        reader = csv.reader(self._body(), delimiter=self._separator, skipinitialspace=True, strict=True)
        while True:
            number = self._skip + reader.line_num + 1
            try:
                for cells in reader:
                    yield number, cells
                    number = self._skip + reader.line_num + 1
                return
            except csv.Error:
                message = 'a quotation mark is not closed, or text follows it. Inside a quoted cell, write " as "".'
                problems.add("Broken row", place(self._source.name, number), message)

    def _keys(self) -> list[str]:
        """Return a distinct key for each column, up to the last one that has a name."""
        width = max((index + 1 for index, name in enumerate(self._names) if name), default=0)
        keys: dict[str, str] = {}
        for index, name in enumerate(self._names[:width]):
            key = name if name or index == 0 else f"<column {index + 1}>"
            while key.casefold() in keys:
                key = duplicate_key(key)
            keys[key.casefold()] = key
        return list(keys.values())

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line, and one cell for each key."""
        width = least = len(self._keys())
        if set(map(plain, self._names)) >= _MTURK:  # MTurk ends a row after its last answer
            least = next((at for at, name in enumerate(self._names) if plain(name).startswith("answer_")), width)
        first = itertools.islice(self._records(Problems()), _HEADER_WITHIN)
        sizes = [len(cells) for _, cells in first if any(cells)]
        wanted = f"the header names {width}" if self.header else f"the first line has {width}"
        if len(sizes) > 1 and min(sizes) == max(sizes) < least:
            fault = f"{wanted} columns, but the rows below it have {sizes[0]} cells. Correct the header."
            raise InputError(f"{place(self._source.name, self._skip)}: {fault}")
        header = self._names if self.header else None
        suspect_starts = {"", self._names[0]}  # of an empty row, or of the header again
        for number, cells in self._records(self._problems):
            if len(cells) == width > 1 and cells[0].strip() not in suspect_starts:
                yield number, cells
                continue
            bare = [cell.strip() for cell in cells]
            if not any(bare) or bare == header or (len(cells) == 1 and cells[0].startswith("#")):
                continue
            if len(cells) >= least and not any(bare[width:]):
                yield number, cells[:width] + [""] * (width - len(cells))
            else:
                remedy = f"Complete or remove the row, and quote any cell that holds {quoted(self._separator)}."
                where = place(self._source.name, number)
                self._problems.add("Broken row", where, f"{len(cells)} cells, but {wanted}. {remedy}")

    def __iter__(self) -> Iterator[Row]:
        keys = self._keys()
        for number, cells in self._rows():
            yield Row(number, dict(zip(keys, map(str.strip, cells), strict=True)), self._separator.join(cells))

    def batches(self) -> Iterator[tuple[Sequence[int], dict[str, Sequence[str]]]]:
        """Yield the rows' lines and their cells by column, which is quicker than making a Row of each."""
        keys, rows = self._keys(), self._rows()
        while batch := list(itertools.islice(rows, BATCH)):
            numbers, cells = zip(*batch, strict=True)
            columns = zip(keys, zip(*cells, strict=True), strict=True)
            yield numbers, {key: list(map(str.strip, column)) for key, column in columns}
