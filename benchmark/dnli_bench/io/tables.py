"""Reading JSON documents that hold a table by column, as pandas writes them.

The index becomes the field "", as in a CSV file.

Reading rows from JSON Lines, an array, an object keyed by uid, or such objects keyed by system.

Reading rows from Parquet, through pyarrow.

Reading rows from CSV and its relatives, as people and spreadsheets save them.

Choosing a file's reader by its content.

Reading the rows of a file that is never held whole, for inputs that are read once and may be large.

Holding a file's rows by column, so that work is done once for each distinct value and not once for each row.
"""

import csv
import functools
import gzip
import io
import itertools
import json
import re
import shutil
import sys
import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from dnli_bench.io.errors import InputError, Problems, UnavailableError, place
from dnli_bench.io.fields import BATCH, KEY, ROW, UID_NAMES, VALUE, Expected, Field, Fields, Row, keys_in, plain
from dnli_bench.io.messages import quoted, some
from dnli_bench.io.sources import GZIP, MAX_BYTES, Opener, PathLike, Source, name_of, read_bytes, reading, source_from


def is_pandas_split(document: dict[str, Any]) -> bool:
    """Return whether a document is what `to_json(orient="split")` or `to_dict("tight")` makes of a frame or series."""
    known = {"columns", "index", "data", "name", "index_names", "column_names"}
    has_parts = isinstance(document.get("data"), list) and bool(document.keys() & {"columns", "index"})
    return has_parts and document.keys() <= known


def _are_shares(groups: Iterable[Collection[Any]]) -> bool:
    """Return whether each group holds only small numbers, which sum to 1."""
    return all(
        all(type(value) in (int, float) and abs(value) < 2 for value in group) and abs(sum(group) - 1) < 0.02
        for group in groups
    )


def is_columns(document: dict[str, Any], is_name: Callable[[str], bool]) -> bool:
    """Return whether the outer keys are columns rather than uids, by their names or by which way numbers sum to 1."""
    columns = list(document.values())
    if any(plain(key) in UID_NAMES for key in document):
        return True
    if not columns or not all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return False
    if not columns[0] or any(map(is_name, columns[0])):
        return False
    across = ([column[key] for column in columns] for key in columns[0])
    return any(map(is_name, document)) or (_are_shares(across) and not _are_shares(c.values() for c in columns))


def _split_rows(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a document in pandas' split form, or None if its parts do not line up."""
    data, names, index = document["data"], document.get("columns"), document.get("index")
    if names is None:
        data, names = [[value] for value in data], [document.get("name") or VALUE]
    if not isinstance(names, list) or not all(isinstance(row, list) and len(row) == len(names) for row in data):
        return None
    index_fits = index is None or (type(index) is list and len(index) == len(data))
    if len(set(map(str, names))) < len(names) or not index_fits:
        return None
    rows = [dict(zip(map(str, names), row, strict=True)) for row in data]
    return rows if index is None else [{"": key} | row for key, row in zip(index, rows, strict=True)]


def as_rows(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that is stored by column, or None if its columns do not line up."""
    if is_pandas_split(document):
        return _split_rows(document)
    columns = {key: dict(enumerate(c)) if isinstance(c, list) else c for key, c in document.items()}
    indices = [column.keys() if isinstance(column, dict) else None for column in columns.values()]
    if indices[0] is None or any(index != indices[0] for index in indices):
        return None
    if isinstance(next(iter(document.values())), dict):
        columns = {"": {at: at for at in indices[0]}} | columns
    return [{key: column[at] for key, column in columns.items()} for at in indices[0]]


Indices = NDArray[np.intp]

MAX_DEPTH = 64

_GAP = re.compile(r"[\s,:]*")
_SPACE = re.compile(r"(?:\s++|(?:#|//)[^\n]*+)*+")  # and comment lines
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++')
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Write one flat object an item."


class _Repeating(dict[str, Any]):
    """An object that names a key twice, of which `json` would keep the last without a word."""

    repeated: str


class _Member(NamedTuple):
    """A value in an array or an object, with its key if it has one, and its place in the text."""

    key: str | None
    value: Any
    start: int
    end: int


class _Parser:
    """A JSON parser that notices repeated keys, and refuses values that are nested too deeply."""

    def __init__(self) -> None:
        self.saw_repeat = False
        self.decode = json.JSONDecoder(object_pairs_hook=self._object, strict=False).raw_decode

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) == len(pairs):
            return fields
        self.saw_repeat = True
        marked = _Repeating(fields)
        marked.repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        return marked

    def value(self, text: str, start: int = 0) -> tuple[Any, int]:
        """Return the JSON value that begins at `start`, and where it ends."""
        try:
            value, end = self.decode(text, start)
        except RecursionError:
            raise json.JSONDecodeError(_TOO_DEEP, text, start) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise json.JSONDecodeError("A number has too many digits", text, start) from None
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH:
            brackets = np.frombuffer(_NOT_BRACKETS.sub("", text[start:end]).encode(), np.uint8)
            if np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0) > MAX_DEPTH:
                raise json.JSONDecodeError(_TOO_DEEP, text, start)
        return value, end

    def members(self, text: str, start: int) -> Iterator[_Member]:
        """Yield the members of the array or object at `start`, which is known to be valid."""
        keyed, at = text[start] == "{", _skip(_GAP, text, start + 1)
        while text[at] not in "]}":
            begin, key = at, None
            if keyed:
                key, at = self.decode(text, at)
                at = _skip(_GAP, text, at)
            value, end = self.decode(text, at)
            yield _Member(key, value, at if isinstance(value, dict | list) else begin, end)
            at = _skip(_GAP, text, end)


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Return the place in a text after whatever the pattern matches at `at`."""
    found = pattern.match(text, at)
    return found.end() if found else at


def significant_lines(source: Source) -> Iterator[str]:
    """Yield the lines that are neither empty nor comments."""
    return (line for line in source.lines() if not _SPACE.fullmatch(line))


def _repeated_key(value: Any) -> str | None:
    """Return a key that some object inside a parsed value repeats, or None."""
    if isinstance(value, _Repeating):
        return value.repeated
    if not isinstance(value, dict | list):
        return None
    children = value.values() if isinstance(value, dict) else value
    return next((key for child in children if (key := _repeated_key(child)) is not None), None)


def _parse_quickly(line: str) -> dict[str, Any] | None:
    """Return a line's object by the fast parser, if counting shows that it is shallow and repeats no key."""
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    if type(value) is not dict:
        return None
    keys = len(value)
    for item in value.values():
        if type(item) is dict:
            keys += len(item)
    return value if keys == line.count(":") and line.count("[") < MAX_DEPTH - 2 else None


def _explain(error: json.JSONDecodeError) -> str:
    """Return what a message says of broken JSON, with its remedy."""
    if error.msg == _TOO_DEEP:
        return _TOO_DEEP
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON is incomplete: it ends too early. Was the file cut short? Write it again."
    remedy = "Python's str() is not JSON: use json.dumps." if error.doc[error.pos] == "'" else "Correct or remove it."
    return f"not valid JSON at column {error.colno} ({error.msg}). {remedy}"


class JsonRows:
    """The rows of a JSON text in any of its forms. Iterating adds the faulty ones to `problems`."""

    def __init__(self, source: Source, expected: Expected, problems: Problems) -> None:
        self._source, self._expected, self._problems = source, expected, problems
        self._parser = _Parser()

    def __iter__(self) -> Iterator[Row]:
        for line, value, raw in self._lines() if self.is_json_lines() else self._documents():
            if not isinstance(value, dict):
                message = 'expected an object with named fields, such as {"uid": …}.'
                self._problems.add("Not an item", place(self._source.name, line), message)
                continue
            if self._parser.saw_repeat and (key := _repeated_key(value)) is not None:
                message = f"the key {quoted(key)} appears twice. Keep the one you mean."
                self._problems.add("Repeated key", place(self._source.name, line), message)
            yield Row(line, value, raw)

    def _is_row(self, value: Any) -> bool:
        """Return whether a value is a row: an object with a text or number under a field's or a label's name."""
        return isinstance(value, dict) and any(
            not isinstance(item, dict | list) and (self._is_name(key) or self._expected.is_label(plain(key)))
            for key, item in value.items()
        )

    def _is_name(self, key: str) -> bool:
        """Return whether a key is the name of a field or a label, and surely no uid, as "c" or "p0" may be."""
        name = plain(key)
        return self._expected.is_field(name) or (len(name) > 1 and name[-1].isalpha() and self._expected.is_label(name))

    def is_json_lines(self) -> bool:
        """Return whether one of the first lines is a whole row, in a file that opens no array or long object."""
        head = list(itertools.islice(significant_lines(self._source), 5))
        if len(head) < 2 or head[0].lstrip().startswith("[") or head[0].strip() == "{":
            return False
        return any(line.lstrip().startswith("{") for line in head[1:]) and any(self._is_object(line) for line in head)

    def _is_object(self, line: str) -> bool:
        """Return whether a line holds one whole JSON object."""
        try:
            value, end = self._parser.value(line.strip())
        except json.JSONDecodeError:
            return False
        return isinstance(value, dict) and not line.strip()[end:].strip(",")

    def _lines(self) -> Iterator[tuple[int, Any, str]]:
        """Yield the line number, value and text of each row of JSON Lines."""
        for number, raw in enumerate(self._source.lines(), 1):
            line = raw.strip()
            if (value := _parse_quickly(line)) is not None:
                yield number, value, line
                continue
            if not line or line.startswith(("#", "//")):
                continue
            try:
                value, end = self._parser.value(line)
                if end < len(line) and line[end:] != ",":
                    raise json.JSONDecodeError("More follows the item; write one item a line", line, end)
            except json.JSONDecodeError as error:
                self._problems.add("Broken JSON", place(self._source.name, number), _explain(error))
            else:
                yield number, value, line[:end]

    def _documents(self) -> Iterator[tuple[int, Any, str]]:
        """Yield the line number, value and text of each row in one or more whole JSON documents."""
        text = self._source.text
        at, line, counted_to = _skip(_SPACE, text, 0), 1, 0
        while at < len(text):
            try:
                value, end = self._parser.value(text, at)
            except json.JSONDecodeError as error:
                raise InputError(f"{place(self._source.name, error.lineno)}: {_explain(error)}") from None
            for key, item, start, stop in self._items(text, _Member(None, value, at, end)):
                line, counted_to = line + text.count("\n", counted_to, start), start
                if key is not None:
                    item = item if isinstance(item, dict) else {VALUE: item}
                    item[KEY] = key
                yield line, item, text[start:stop]
            at = _skip(_SPACE, text, end)

    def _items(self, text: str, document: _Member) -> Iterator[_Member]:
        """Tell the forms of a whole document apart, and yield its rows."""
        value = document.value
        if isinstance(value, list):
            yield from self._parser.members(text, document.start)
        elif not isinstance(value, dict):
            yield document
        elif is_pandas_split(value):
            yield from self._rows_of_columns(document)
        elif systems := [key for key, item in value.items() if self._is_system(key, item)]:
            chosen = self._chosen_system(systems, value)
            wanted = next(m for m in self._parser.members(text, document.start) if m.key == chosen)
            yield from self._parser.members(text, wanted.start)
        elif self._is_row(value):
            yield document
        elif is_columns(value, self._is_name):
            yield from self._rows_of_columns(document)
        else:
            yield from self._parser.members(text, document.start)

    def _is_system(self, key: str, value: Any) -> bool:
        """Return whether a value is one system's predictions: a list of rows, or rows by uid."""
        if not value or self._is_name(key):
            return False
        if isinstance(value, list):
            return self._is_row(value[0])
        return isinstance(value, dict) and all(
            isinstance(item, dict | list) and not self._is_name(k) for k, item in value.items()
        )

    def _chosen_system(self, systems: list[str], document: dict[str, Any]) -> str:
        """Return the system that the user named, or the only one in the document."""
        name, wanted = self._source.name, self._expected.system
        if isinstance(document, _Repeating):
            raise InputError(f"{name}: the key {quoted(document.repeated)} appears twice. Keep the one you mean.")
        if wanted in systems or (wanted is None and len(systems) == 1):
            return wanted or systems[0]
        lack = "" if wanted is None else f" none named {quoted(wanted)}, but"
        raise InputError(f"{name}: holds{lack} the systems {some(systems, 20)}. Pick one with --system.")

    def _rows_of_columns(self, document: _Member) -> Iterator[_Member]:
        """Return the rows of a table that is stored by column. They have no place of their own in the text."""
        if (rows := as_rows(document.value)) is None or _repeated_key(document.value):
            raise InputError(
                f"{self._source.name}: its columns differ in length or repeat a key. Write one item a line."
            )
        return (_Member(None, row, document.start, document.start) for row in rows)


PARQUET = b"PAR1"

_PANDAS_INDEX = "__index_level_0__"


def parquet_rows(name: str, stream: BinaryIO) -> Iterator[Row]:
    """Yield the rows of a Parquet file, and close its stream.

    A row's number, from 1, stands for its line. pandas' unnamed index is the field "", as in a CSV file.
    """
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UnavailableError(
            f'{name}: Parquet needs the parquet extra. In the dnli-bench folder, run: pip install ".[parquet]"'
        ) from error
    numbers = itertools.count(1)
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        names = ["" if column == _PANDAS_INDEX else column for column in file.schema_arrow.names]
        if repeated := [column for column in names if names.count(column) > 1]:
            raise InputError(f"{name}: two columns are named {quoted(repeated[0])}. Rename one.")
        for batch in file.iter_batches(4096, use_threads=False):
            for fields in batch.rename_columns(names).to_pylist(maps_as_pydicts="strict"):
                yield Row(next(numbers), fields, "")
    except (OSError, ValueError, KeyError, pyarrow.ArrowException) as error:
        raise InputError(f"{name}: the Parquet file is damaged or cut short. Write or copy it again.") from error
    finally:
        stream.close()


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
