"""Rows from CSV and its relatives, as people and spreadsheets save them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import MAX_BYTES, Source
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.rows import Expected, Row, plain
from dnli_bench.text import quoted

_SEPARATORS = "\t;,| "
_HEADER_WITHIN = 50
_DECIMAL = re.compile(r"-?[0-9]*[.,][0-9]+")
_BARE_PAIR = re.compile(r"[^\t]+\t\s*\[[^\t]*\]\s*")  # LeWiDi 2025's submissions


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return line.split(separator)


def _width(cells: list[str]) -> int:
    """A spreadsheet pads a title with empty cells, to the width of the table."""
    return sum(map(bool, cells)) if not any(cells[-2:]) else len(cells)


class TableRows:
    """In a table with no header, fields are named by position, from "1"."""

    def __init__(self, source: Source, expected: Expected, problems: Problems) -> None:
        self._source, self._problems = source, problems
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        head = [line[:100_000] for line in itertools.islice(source.lines(), _HEADER_WITHIN)]
        first = next(line for line in [*head, "?"] if line.strip())
        if expected.bare_pair and not expected.headerless and _BARE_PAIR.fullmatch(first):
            self._separator, self._skip, self.header, self._names = "\t", 0, "", list(expected.bare_pair)
        elif expected.headerless:
            self._separator = next((mark for mark in _SEPARATORS if mark in first), ",")
            self._skip, self.header = 0, ""
            self._names = [str(number + 1) for number in range(len(_cells(first, self._separator)))]
        else:
            self._skip, self._separator = self._find_header(head, expected)
            self.header = head[self._skip - 1]
            self._names = [cell.strip() for cell in _cells(self.header, self._separator)]
        for name, count in Counter(name.casefold() for name in self._names if name).items():
            if count > 1:
                raise InputError(f"{place(source.name, self._skip)}: two columns are named {quoted(name)}. Rename one.")

    def _find_header(self, head: list[str], expected: Expected) -> tuple[int, str]:
        """The first line, and the separator, that give the most known column names."""
        best, found = (0, 0), None
        for number, line in enumerate(head, 1):
            for separator in _SEPARATORS:
                names = [plain(cell) for cell in _cells(line, separator)]
                words = [name for name in names if name and not name.replace("_", "").isdigit()]
                fields = sum(map(expected.is_field, set(words)))
                labels = sum(expected.is_label(word) and not expected.is_field(word) for word in set(words))
                if names in (["", *map(str, range(start, start + len(names) - 1))] for start in (0, 1)):
                    fields += 1  # pandas' own header for a bare array, or for a scale
                if not fields and any(_DECIMAL.fullmatch(cell.strip()) for cell in _cells(line, separator)):
                    continue  # a row of values whose id happens to spell a label
                if separator == " " and (fields + labels) * 2 <= len(words):
                    continue  # a sentence that happens to hold such a word
                if len(names) > 1 and (fields, labels) > best:
                    best, found = (fields, labels), (number, separator)
        if expected.any_header and not best[0]:
            sizes = {
                (n, mark): _width(_cells(line, mark)) for n, line in enumerate(head, 1) for mark in _SEPARATORS[:-1]
            }
            found = max(sizes, key=sizes.__getitem__) if max(sizes.values()) > 1 else found
        if found is None:
            raise InputError(
                f"{self._source.name}:1: not JSON, and no header with known column names in the first "
                f"{_HEADER_WITHIN} lines. {expected.header_example}"
            )
        return found

    def _records(self, problems: Problems) -> Iterator[tuple[int, list[str], str]]:
        def body() -> Iterator[str]:
            return itertools.islice(self._source.lines(), self._skip, None)

        if self._separator == "\t" and all(line.count("\t") == len(self._names) - 1 for line in body() if line):
            # Every line is a whole row, so a stray quotation mark (MNLI has many) must not join it to the next.
            for number, line in enumerate(body(), self._skip + 1):
                cells = _cells(line, "\t") if '"' in line else []
                yield number, cells if len(cells) == len(self._names) else line.split("\t"), line
            return

        taken: list[str] = []

        def feed() -> Iterator[str]:
            for line in body():
                taken.append(line)
                yield line + "\n"

        reader = csv.reader(feed(), delimiter=self._separator, skipinitialspace=True, strict=True)
        while True:
            number = self._skip + reader.line_num + 1
            try:
                yield number, next(reader), "\n".join(taken)
            except StopIteration:
                return
            except csv.Error:
                message = 'a quotation mark is not closed, or text follows it. Inside a quoted cell, write " as "".'
                problems.add("Broken row", place(self._source.name, number), message)
            taken.clear()

    def _sizes(self) -> Counter[int]:
        """How many cells the first rows have."""
        first = itertools.islice(self._records(Problems()), _HEADER_WITHIN)
        return Counter(len(cells) for _, cells, _ in first if any(cells))

    def __iter__(self) -> Iterator[Row]:
        names = [name or ("" if index == 0 else f"<column {index + 1}>") for index, name in enumerate(self._names)]
        needed = max((index + 1 for index, name in enumerate(self._names) if name), default=0)
        if len(sizes := self._sizes()) == 1 and (size := min(sizes)) < needed and sizes[size] > 1:
            raise InputError(
                f"{place(self._source.name, self._skip)}: the header names {needed} columns, but the rows below it "
                f"have {size} cells. Correct the header."
            )
        for number, cells, raw in self._records(self._problems):
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells == self._names or (len(cells) == 1 and raw.startswith("#")):
                continue
            if len(cells) < needed or any(cells[needed:]):
                self._problems.add(
                    "Broken row",
                    place(self._source.name, number),
                    f"{len(cells)} cells, but the header names {needed}. Complete or remove the row, and quote any "
                    f"cell that holds {quoted(self._separator)}.",
                )
                continue
            yield Row(number, dict(zip(names[:needed], cells, strict=False)), raw)
