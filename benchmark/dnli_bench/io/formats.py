"""Reading the rows of JSON, CSV and Parquet, as people and programs save them. The content tells the format."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from dnli_bench.io.errors import InputError, Problems, UnavailableError, place
from dnli_bench.io.fields import INDEX, KEY, UID_NAMES, VALUE, plain
from dnli_bench.io.messages import quoted, some
from dnli_bench.io.sources import MAX_BYTES, Source

BATCH = 512
"""How many rows are read at a time."""
MARGINS = " \t\n\r\xa0\u3000\ufeff\x1a"
"""What is no part of a cell. Files joined with `cat` bring their byte-order marks along, and DOS ends with a mark."""

_MAX_DEPTH = 64
_GAP = re.compile(r"[\s,:]*")
_SPACE = re.compile(r"(?:[\s\ufeff\x1a]++|(?:#|//)[^\n]*+)*+")  # and comment lines
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++')
_TOO_DEEP = f"nested deeper than the limit of {_MAX_DEPTH} levels. Write one flat object an item."
_JSON_START = re.compile(r"\s*+(?:\{|\[\s*+(?![^\W\d]))")  # but not a title such as "[draft] my run"

_SEPARATORS = "\t;,| "
_HEADER_WITHIN = 50
_DECIMAL = re.compile(r"-?[0-9]*[.,][0-9]+")
_BARE_PAIR = re.compile(r"[^\t]+\t\s*\[[^\t]*\]\s*")  # LeWiDi 2025's submissions

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook or a torch file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array, which holds no uids",
    b"\x80": "a Python pickle",
    b"```": "Markdown, since it begins with a code fence",
}


class Row(NamedTuple):
    """A row of a file. `raw` is its JSON text, or a table's cells joined again without their quotation marks."""

    line: int
    fields: dict[str, Any]
    raw: str


@dataclass(frozen=True)
class Expected:
    """A caller's description of the rows that it expects.

    `is_field` says whether a `plain` name is that of a known field, which tells a header from a title, and a row from
    a collection of rows. `is_label` does the same for the names of label columns, which count for less, as cells and
    uids can look like them. `header_example` is the remedy for a missing header. `system` chooses among several systems
    in one file. With `any_header`, a table with no known name has its widest line as its header. `bare_pair` names the
    columns of a table that has an id and a list on each line, and no header. `is_keyed` says that each key of a JSON
    object is a row.
    """

    is_field: Callable[[str], bool]
    header_example: str
    system: str | None = None
    headerless: bool = False
    is_label: Callable[[str], bool] = lambda name: False
    any_header: bool = False
    bare_pair: tuple[str, str] | None = None
    is_keyed: bool = False


def _head(source: Source, size: int, skips_comments: bool = False) -> list[str]:
    """Return a file's first lines."""
    with source.lines() as stream:
        lines = (line for line in stream if not (skips_comments and _SPACE.fullmatch(line)))
        return [line.rstrip("\n") for line in itertools.islice(lines, size)]


class _Member(NamedTuple):
    """A value in a JSON array or object, with its key if it has one, and its place in the text."""

    key: str | None
    value: Any
    start: int
    end: int


class _Repeating(dict[str, Any]):
    """An object that names a key twice, of which `json` would keep the last without a word."""

    repeated: str


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Return the place in a text after whatever the pattern matches at `at`."""
    found = pattern.match(text, at)
    return found.end() if found else at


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
    return value if keys == line.count(":") and line.count("[") < _MAX_DEPTH - 2 else None


def _explain(error: json.JSONDecodeError) -> str:
    """Return what a message says of broken JSON, with its remedy."""
    if error.msg == _TOO_DEEP:
        return _TOO_DEEP
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON is incomplete: it ends too early. Was the file cut short? Write it again."
    remedy = "Python's str() is not JSON: use json.dumps." if error.doc[error.pos] == "'" else "Correct or remove it."
    return f"not valid JSON at column {error.colno} ({error.msg}). {remedy}"


def _are_shares(groups: Iterable[Collection[Any]]) -> bool:
    """Return whether each group holds only small numbers, which sum to 1."""
    return all(
        all(type(value) in (int, float) and abs(value) < 2 for value in group) and abs(sum(group) - 1) < 0.02
        for group in groups
    )


def _is_pandas_split(document: dict[str, Any]) -> bool:
    """Return whether a document is what `to_json(orient="split")` or `to_dict("tight")` makes of a frame or series."""
    has_parts = isinstance(document.get("data"), list) and bool(document.keys() & {"columns", "index"})
    return has_parts and document.keys() <= {"columns", "index", "data", "name", "index_names", "column_names"}


def _columns_in(document: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the columns of a table as pandas writes it, with its index. Raise ValueError if they do not line up."""
    if _is_pandas_split(document):
        names, columns = [document.get("name") or VALUE], [document["data"]]
        if "columns" in document:
            names, columns = document["columns"], list(map(list, zip(*document["data"], strict=True)))
        if len(set(map(str, names))) < len(names):
            raise ValueError
        index = {INDEX: document["index"]} if "index" in document else {}
        return index | dict(zip(map(str, names), columns, strict=True))
    first = next(iter(document.values()))
    if not all(type(column) is type(first) for column in document.values()) or not isinstance(first, dict | list):
        raise ValueError
    if isinstance(first, list):
        return document
    if any(column.keys() != first.keys() for column in document.values()):
        raise ValueError
    return {INDEX: list(first)} | {name: [column[at] for at in first] for name, column in document.items()}


class JsonRows:
    """The rows of JSON Lines, an array, an object with a key for each row, or an object of columns or of systems.

    Iterating adds the faulty rows to `problems`.
    """

    def __init__(self, source: Source, expected: Expected, problems: Problems) -> None:
        self._source, self._expected, self._problems = source, expected, problems
        self._saw_repeat = False
        self._decode = json.JSONDecoder(object_pairs_hook=self._object, strict=False).raw_decode
        head = [line.strip(MARGINS) for line in _head(source, 5, skips_comments=True)]
        opens_more = len(head) < 2 or head[0].startswith("[") or head[0] == "{"
        has_further_row = any(line.startswith("{") for line in head[1:])
        self.is_json_lines = not opens_more and has_further_row and any(map(self._is_object, head))

    def __iter__(self) -> Iterator[Row]:
        for line, value, raw in self._lines() if self.is_json_lines else self._documents():
            if not isinstance(value, dict):
                message = 'expected an object with named fields, such as {"uid": …}.'
                self._problems.add("Not an item", place(self._source.name, line), message)
                continue
            if self._saw_repeat and (key := _repeated_key(value)) is not None:
                message = f"the key {quoted(key)} appears twice. Keep the one you mean."
                self._problems.add("Repeated key", place(self._source.name, line), message)
            yield Row(line, value, raw)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) == len(pairs):
            return fields
        self._saw_repeat = True
        marked = _Repeating(fields)
        marked.repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        return marked

    def _value(self, text: str, start: int = 0) -> tuple[Any, int]:
        """Return the JSON value that begins at `start`, and where it ends."""
        try:
            value, end = self._decode(text, start)
        except RecursionError:
            raise json.JSONDecodeError(_TOO_DEEP, text, start) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise json.JSONDecodeError("A number has too many digits", text, start) from None
        if text.count("[", start, end) + text.count("{", start, end) > _MAX_DEPTH:
            steps = (1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", text[start:end]))
            if max(itertools.accumulate(steps), default=0) > _MAX_DEPTH:
                raise json.JSONDecodeError(_TOO_DEEP, text, start)
        return value, end

    def _members(self, text: str, start: int) -> Iterator[_Member]:
        """Yield the members of the array or object at `start`, which is known to be valid."""
        keyed, at = text[start] == "{", _skip(_GAP, text, start + 1)
        while text[at] not in "]}":
            begin, key = at, None
            if keyed:
                key, at = self._decode(text, at)
                at = _skip(_GAP, text, at)
            value, end = self._decode(text, at)
            yield _Member(key, value, at if isinstance(value, dict | list) else begin, end)
            at = _skip(_GAP, text, end)

    def _is_object(self, line: str) -> bool:
        """Return whether a line holds one whole JSON object."""
        try:
            value, end = self._value(line)
        except json.JSONDecodeError:
            return False
        return isinstance(value, dict) and not line[end:].strip(",")

    def _lines(self) -> Iterator[tuple[int, Any, str]]:
        """Yield the line number, value and text of each row of JSON Lines."""
        with self._source.lines() as stream:
            for number, raw in enumerate(stream, 1):
                line = raw.strip(MARGINS)
                if (value := _parse_quickly(line)) is not None:
                    yield number, value, line
                elif line and not line.startswith(("#", "//")):
                    try:
                        value, end = self._value(line)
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
                value, end = self._value(text, at)
            except json.JSONDecodeError as error:
                raise InputError(f"{place(self._source.name, error.lineno)}: {_explain(error)}") from None
            for key, item, start, stop in self._rows_in(text, _Member(None, value, at, end)):
                line, counted_to = line + text.count("\n", counted_to, start), start
                if key is not None:
                    item = item if isinstance(item, dict) else {VALUE: item}
                    item[KEY] = key
                yield line, item, text[start:stop]
            at = _skip(_SPACE, text, end)

    def _rows_in(self, text: str, document: _Member) -> Iterable[_Member]:
        """Tell the forms of a whole document apart, and return its rows."""
        value = document.value
        if not isinstance(value, dict | list):
            return [document]
        if isinstance(value, list) or self._expected.is_keyed:
            return self._members(text, document.start)
        if _is_pandas_split(value):
            return self._rows_of_columns(document)
        if systems := [key for key, item in value.items() if self._is_system(key, item)]:
            chosen = self._chosen_system(systems, value)
            return self._members(text, next(m.start for m in self._members(text, document.start) if m.key == chosen))
        if self._is_row(value):
            return [document]
        return self._rows_of_columns(document) if self._is_columns(value) else self._members(text, document.start)

    def _is_name(self, key: str) -> bool:
        """Return whether a key is the name of a field or a label, and surely no uid, as "c" or "p0" may be."""
        name = plain(key)
        return self._expected.is_field(name) or (len(name) > 1 and name[-1].isalpha() and self._expected.is_label(name))

    def _is_row(self, value: Any) -> bool:
        """Return whether a value is a row: an object with a text or number under a field's or a label's name."""
        return isinstance(value, dict) and any(
            not isinstance(item, dict | list) and (self._is_name(key) or self._expected.is_label(plain(key)))
            for key, item in value.items()
        )

    def _is_columns(self, document: dict[str, Any]) -> bool:
        """Return whether the outer keys are columns rather than uids, by their names or by which way numbers sum."""
        columns = list(document.values())
        if any(plain(key) in UID_NAMES for key in document):
            return True
        if not columns or not all(isinstance(each, dict) and each.keys() == columns[0].keys() for each in columns):
            return False
        if not columns[0] or any(map(self._is_name, columns[0])):
            return False
        across = ([column[key] for column in columns] for key in columns[0])
        return any(map(self._is_name, document)) or (_are_shares(across) and not _are_shares(map(dict.values, columns)))

    def _is_system(self, key: str, value: Any) -> bool:
        """Return whether a value is one system's predictions: a list of rows, or rows by uid."""
        if not value or not isinstance(value, dict | list) or self._is_name(key):
            return False
        if key == self._expected.system:
            return True
        if isinstance(value, list):
            return self._is_row(value[0])
        return all(isinstance(item, dict | list) and not self._is_name(uid) for uid, item in value.items())

    def _chosen_system(self, systems: list[str], document: dict[str, Any]) -> str:
        """Return the system that the user named, or the only one in the document."""
        name, wanted = self._source.name, self._expected.system
        if isinstance(document, _Repeating):
            raise InputError(f"{name}: the key {quoted(document.repeated)} appears twice. Keep the one you mean.")
        if wanted in systems or (wanted is None and len(systems) == 1):
            return wanted or systems[0]
        if self._expected.any_header:
            raise InputError(f"{name}: holds rows under each of {some(systems, 20)}. Save each as a file of its own.")
        lack = "" if wanted is None else f" none named {quoted(wanted)}, but"
        raise InputError(f"{name}: holds{lack} the systems {some(systems, 20)}. Pick one with --system.")

    def _rows_of_columns(self, document: _Member) -> list[_Member]:
        """Return the rows of a table that is stored by column. They have no place of their own in the text."""
        fault = f"{self._source.name}: its columns differ in length or repeat a key. Write one item a line."
        if _repeated_key(document.value):
            raise InputError(fault)
        try:
            columns = _columns_in(document.value)
            rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        except (ValueError, TypeError) as error:
            raise InputError(fault) from error
        return [_Member(None, row, document.start, document.start) for row in rows]


def _cells(line: str, separator: str) -> list[str]:
    """Return the cells of a single line. A line whose quotation marks are broken is split at every separator."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return line.split(separator)


def _known_names(line: str, separator: str, expected: Expected) -> tuple[int, int]:
    """Count the cells of a line that name a known field, and those that name a label. Both are 0 for no header."""
    cells = _cells(line, separator)
    names = list(map(plain, cells))
    words = [name for name in names if name and not name.replace("_", "").isdigit()]
    fields = sum(map(expected.is_field, set(words)))
    labels = sum(expected.is_label(word) and not expected.is_field(word) for word in set(words))
    if names in (["", *map(str, range(start, start + len(names) - 1))] for start in (0, 1)):
        fields += 1  # pandas' own header for a bare array, or for a scale
    is_values = not fields and any(_DECIMAL.fullmatch(cell.strip()) for cell in cells)  # whose id may spell a label
    is_sentence = separator == " " and (fields + labels) * 2 <= len(words)
    return (0, 0) if len(cells) < 2 or is_values or is_sentence else (fields, labels)


def _find_header(head: list[str], expected: Expected) -> tuple[int, str] | None:
    """Return the number of the first line that has the most known names, and its separator."""
    places = [(number, separator) for number in range(1, len(head) + 1) for separator in _SEPARATORS]
    known = {(number, separator): _known_names(head[number - 1], separator, expected) for number, separator in places}
    spaced = {number for number, separator in places if separator != " " and any(known[number, separator])}
    places = [(number, separator) for number, separator in places if separator != " " or number not in spaced]
    best = max(places, key=known.__getitem__)
    if known[best][0] or not expected.any_header:
        return best if any(known[best]) else None
    first = next(number for number, line in enumerate(head, 1) if line.strip())
    if expected.is_field(plain(head[first - 1])):
        return first, "\n"  # a table of one column, whose cells may hold any separator

    def width(at: tuple[int, str]) -> int:
        """Return a line's number of cells, less the empty ones with which a spreadsheet pads a title."""
        cells = _cells(head[at[0] - 1], at[1])
        return len(cells) if any(cells[-2:]) else sum(map(bool, cells))

    return max((at for at in places if at[1] != " "), key=width)


def twin_of(name: str) -> str:
    """Return the key of a second column of this name. With `any_header`, the caller refuses it if it uses either."""
    return f"<another {name.casefold()}>"


class CsvRows:
    """The rows of a table. Iterating adds the faulty ones to `problems`. With no header, `keys` count from "1"."""

    def __init__(self, source: Source, expected: Expected, problems: Problems) -> None:
        self._source, self._problems = source, problems
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        head = [line[:100_000] for line in _head(source, _HEADER_WITHIN)]
        first = next((line for line in head if line.strip()), "")
        self._skip, self.header = 0, ""
        if not first or "\0" in "".join(head):
            raise InputError(f"{source.name}: is not text, or is damaged. Save it as JSON Lines or CSV, in UTF-8.")
        if expected.headerless:
            self._separator = next((mark for mark in _SEPARATORS if mark in first), ",")
            self._names = [str(number) for number in range(1, len(_cells(first, self._separator)) + 1)]
            if _cells(first, self._separator) in (self._names, ["0", *self._names[:-1]]):
                problems.warn(f"{source.name}: its first line was read as a row. If it is a header, remove it.")
        elif expected.bare_pair and _BARE_PAIR.fullmatch(first):
            self._separator, self._names = "\t", list(expected.bare_pair)
        elif found := _find_header(head, expected):
            self._skip, self._separator = found
            self.header = head[self._skip - 1]
            self._names = [cell.strip(MARGINS) for cell in _cells(self.header, self._separator.replace("\n", ","))]
        else:
            fault = f"not JSON, and no header with known column names in the first {_HEADER_WITHIN} lines."
            raise InputError(f"{source.name}:1: {fault} {expected.header_example}")
        self.keys = self._keys(expected)

    def _keys(self, expected: Expected) -> list[str]:
        """Return a key for each column, up to the last one that has a name."""
        width = max((number for number, name in enumerate(self._names, 1) if name), default=1)
        keys: dict[str, str] = {}
        for number, name in enumerate(self._names[:width], 1):
            key = name if name or number == 1 else f"<column {number}>"
            while key.casefold() in keys:
                if not expected.any_header:
                    where = place(self._source.name, self._skip)
                    raise InputError(f"{where}: two columns are named {quoted(name)}. Rename one.")
                key = twin_of(key)
            keys[key.casefold()] = key
        return list(keys.values())

    def _is_one_row_a_line(self) -> bool:
        """Return whether every line is a whole row, so that a stray quotation mark (MNLI has many) joins no lines."""
        if self._separator != "\t":
            return False
        with self._source.lines() as stream:
            body = itertools.islice(stream, self._skip, None)
            return all(line.count("\t") == len(self._names) - 1 for line in body if line != "\n")

    def _split_line(self, line: str) -> list[str]:
        cells = _cells(line, "\t") if '"' in line else []
        return cells if len(cells) == len(self._names) else line.split("\t")

    def _records(self) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Yield batches of records, however many cells they have, with the line on which each begins."""
        with self._source.lines() as stream:
            body, line = itertools.islice(stream, self._skip, None), self._skip + 1
            if self._is_one_row_a_line():
                while batch := [self._split_line(text.rstrip("\n")) for text in itertools.islice(body, BATCH)]:
                    yield range(line, line := line + len(batch)), batch
                return
            separator = self._separator.replace("\n", "\x1f")
            reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
            while True:
                batch, is_broken = [], False
                try:
                    batch.extend(itertools.islice(reader, BATCH))
                except csv.Error:
                    is_broken = True
                starts: Sequence[int] = range(line, line + len(batch) + 1)
                if starts[-1] != (end := self._skip + reader.line_num + 1):
                    starts = list(itertools.accumulate((1 + "".join(row).count("\n") for row in batch), initial=line))
                yield starts[:-1], batch
                if is_broken:
                    message = 'a quotation mark is not closed, or text follows it. In a quoted cell, write " as "".'
                    self._problems.add("Broken row", place(self._source.name, starts[-1]), message)
                elif not batch:
                    return
                line = end

    def _may_lack(self, start: int) -> bool:
        """Return whether a row may end before this column, as MTurk ends a row after its last answer."""
        return all(key.startswith(("Answer.", "Approve", "Reject")) for key in self.keys[start:])

    def _is_kept(self, line: int, cells: list[str]) -> bool:
        """Return whether a record is a row, and give it one cell for each key. A record that cannot is a problem."""
        bare, width = [cell.strip(MARGINS) for cell in cells], len(self.keys)
        if not any(bare) or (self.header and bare == self._names) or (len(bare) == 1 < width and bare[0][0] == "#"):
            return False
        if self._may_lack(len(cells)) and not any(bare[width:]):
            cells[:] = cells[:width] + [""] * (width - len(cells))
            return True
        wanted = f"the header names {width}" if self.header else f"the first line has {width}"
        remedy = f"Complete or remove the row, and quote any cell that holds {quoted(self._separator)}."
        self._problems.add("Broken row", place(self._source.name, line), f"{len(cells)} cells, but {wanted}. {remedy}")
        return False

    def batches(self) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Yield batches of rows with their lines. Each row has a cell for each key, which may have `MARGINS`."""
        suspects = {"", "\x1a", self._names[0], f"\ufeff{self._names[0]}"}  # begin an empty row, or the header again
        for lines, batch in self._records():
            sizes = set(map(len, batch))
            if len(sizes) == 1 < len(batch) and lines[0] == self._skip + 1 and not self._may_lack(min(sizes)):
                fault = f"the header names {len(self.keys)} columns, but the rows below it have {min(sizes)} cells."
                raise InputError(f"{place(self._source.name, self._skip)}: {fault} Correct the header.")
            if sizes != {len(self.keys)} or not suspects.isdisjoint(map(itemgetter(0), batch)):
                kept = list(map(self._is_kept, lines, batch))
                lines, batch = list(itertools.compress(lines, kept)), list(itertools.compress(batch, kept))
            yield lines, batch

    def __iter__(self) -> Iterator[Row]:
        for lines, batch in self.batches():
            for line, cells in zip(lines, batch, strict=True):
                fields = dict(zip(self.keys, [cell.strip(MARGINS) for cell in cells], strict=True))
                yield Row(line, fields, "\t".join(cells))


def _parquet_rows(source: Source) -> Iterator[Row]:
    """Yield the rows of a Parquet file. A row's number, from 1, stands for its line."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        remedy = 'In the dnli-bench folder, run: pip install ".[parquet]"'
        raise UnavailableError(f"{source.name}: Parquet needs the parquet extra. {remedy}") from error
    numbers = itertools.count(1)
    try:
        with source.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            names = [INDEX if name == "__index_level_0__" else name for name in file.schema_arrow.names]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{source.name}: two columns are named {quoted(repeated[0])}. Rename one.")
            for batch in file.iter_batches(4096, use_threads=False):
                for fields in batch.rename_columns(names).to_pylist(maps_as_pydicts="strict"):
                    yield Row(next(numbers), fields, "")
    except (OSError, ValueError, KeyError, pyarrow.ArrowException) as error:
        raise InputError(f"{source.name}: the Parquet file is damaged or cut short. Write or copy it again.") from error


def rows_in(source: Source, expected: Expected, problems: Problems) -> Iterable[Row]:
    """Return the rows of a file in any format. They are read lazily, and add their faults to `problems`."""
    if source.start.startswith(b"PAR1"):
        return _parquet_rows(source)
    for magic, what in _UNSUPPORTED.items():
        if source.start.startswith(magic):
            raise InputError(f"{source.name}: this is {what}. Save it as JSON Lines, CSV or Parquet.")
    head = _head(source, 1, skips_comments=True)
    is_json = not head or _JSON_START.match(head[0])
    return JsonRows(source, expected, problems) if is_json else CsvRows(source, expected, problems)
