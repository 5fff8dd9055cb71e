"""Reading rows from JSON Lines, an array, an object keyed by uid, or such objects keyed by system."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import Source
from dnli_bench.records.documents import as_rows, is_columns, is_pandas_split
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.rows import KEY, VALUE, Expected, Row, plain
from dnli_bench.text import quoted, some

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
