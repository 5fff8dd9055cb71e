"""Finding fields, by their usual names or by what the user stated. Gold, predictions, training and audit share this."""

import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_collection
from dnli_bench.records.rows import KEY, ROW, VALUE, plain
from dnli_bench.text import quoted, some

UID_NAMES = ("uid", "pairid", "pair_id", "id", "item_id", "example_id", "guid")
ANNOTATOR_NAMES = (
    *("annotator", "annotator_id", "annotatorid", "annid", "ann_id", "anonid", "anon_id", "turkidanonymized"),
    *("turkid", "turk_id", "workerid", "worker_id", "worker", "rater", "rater_id", "raterid", "coder", "coder_id"),
    *("judge", "judge_id", "labeler", "labeller", "participant", "participant_id", "prolific_pid", "prolific_id"),
    *("completed_by", "user_id", "username"),
)
WRAPPERS = ("example", "data", "fields", "doc", "input")
"""Where ChaosNLI, Label Studio, Argilla, lm-evaluation-harness and MTurk keep an item's own fields."""

INDEX = "<index>"
"""The name by which a user states the column that pandas writes with no name."""

_OBJECTS_SEARCHED = 1000  # for the names of nested fields


def keys_in(objects: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys that any of the objects has, in the order in which they appear."""
    return list(dict.fromkeys(itertools.chain.from_iterable(objects)))


def _inside(value: Any, key: str) -> Any:
    """Return the value under a key of an object, or a list of such values for a list of objects."""
    value = as_collection(value)
    if isinstance(value, list):
        return [_inside(item, key) for item in value]
    return value.get(key) if isinstance(value, dict) else None


def _has(value: Any, key: str) -> bool:
    """Return whether an object has a key, or any object in a list has it."""
    value = as_collection(value)
    if isinstance(value, list):
        return any(_has(item, key) for item in value)
    return isinstance(value, dict) and key in value


@dataclass(frozen=True)
class Field:
    """A path to a value in a row: the row's key, then the keys inside it. A path through a list gives a list."""

    key: str
    inner: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join((self.key, *self.inner)) or INDEX

    @property
    def last_key(self) -> str:
        return self.inner[-1] if self.inner else self.key

    def of(self, row: Mapping[str, Any]) -> Any:
        """Return this field's value in a row, or None if the row lacks it."""
        value = row.get(self.key)
        for key in self.inner:
            value = _inside(value, key)
        return value


class Fields:
    """The fields that some rows of the file `source` have."""

    def __init__(self, source: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.source, self.rows = source, rows
        self.keys = keys_in(rows)

    def __str__(self) -> str:
        return some([key for key in self.keys if key not in (KEY, VALUE, "")], 15)

    def held(self, key: str) -> Sequence[Any]:
        """Return the values under a key, each at least once, beginning with the first row's."""
        return [row.get(key) for row in self.rows]

    def nested(self, field: Field) -> list[Field]:
        """Return the fields inside the first objects that a field holds."""
        values = (field.of({field.key: value}) for value in self.held(field.key) if type(value) is dict)
        objects = (value for value in values if value and type(value) is dict)
        return [Field(field.key, (*field.inner, key)) for key in keys_in(itertools.islice(objects, _OBJECTS_SEARCHED))]

    @functools.cached_property
    def _by_name(self) -> dict[str, Field]:
        """Return the fields, and those nested one level down, by their `plain` names."""
        nested = {plain(field.name): field for key in self.keys for field in self.nested(Field(key))}
        return nested | {plain(key): Field(key) for key in reversed(self.keys) if key not in (KEY, VALUE)}

    def all_usual(self, names: Iterable[str], within: Sequence[str] = ()) -> list[Field]:
        """Return the fields that have one of the `plain` names, in that order, then those inside one of `within`."""
        names = tuple(names)
        wanted = (*names, *(f"{outer}_{name}" for outer in within for name in names))
        return [self._by_name[name] for name in wanted if name in self._by_name]

    def usual(self, names: Iterable[str], within: Sequence[str] = ()) -> Field | None:
        """Return the first field that `all_usual` finds, or None."""
        return next(iter(self.all_usual(names, within)), None)

    def uid(self) -> Field | None:
        """Return the field that usually names the item, or None.

        A row's key in a JSON object yields only to "uid". pandas' unnamed index serves where nothing else does.
        """
        named = self.usual(UID_NAMES)
        if KEY in self.keys and (named is None or plain(named.key) != "uid"):
            return Field(KEY)
        return named or (Field("") if "" in self.keys else self.usual(UID_NAMES, WRAPPERS))

    def find(self, name: str) -> Field | None:
        """Return the field that the user means by a name, or None.

        `a.b` is a nested field where no field has that very name. Case and punctuation count only if they must.
        """
        if name in self.keys or name == ROW:
            return Field(name)
        if name == INDEX and "" in self.keys:
            return Field("")
        for key in sorted((key for key in self.keys if name.startswith(f"{key}.")), key=len, reverse=True):
            *path, last = name[len(key) + 1 :].split(".")
            if any(_has(Field(key, tuple(path)).of({key: value}), last) for value in self.held(key)):
                return Field(key, (*path, last))
        if name.startswith("-"):  # "-1" must not find "1"
            return None
        letters = plain(name).replace("_", "")
        alike = [field for other, field in self._by_name.items() if other.replace("_", "") == letters]
        return alike[0] if len(alike) == 1 else self._by_name.get(plain(name))

    def named(self, names: str, flag: str) -> tuple[Field, ...]:
        """Return the fields of `a+b+c`, which the user gave to `flag`. A field's own name may hold a `+`."""
        found, pieces = [], names.split("+")
        while pieces:
            size = next((n for n in range(len(pieces), 1, -1) if "+".join(pieces[:n]).strip() in self.keys), 1)
            name, pieces = "+".join(pieces[:size]).strip(), pieces[size:]
            if not name or (field := self.find(name)) is None:
                scope = ", or begin it with FILE: to mean one file" if flag == "--columns" else ""
                raise InputError(f"{self.source}: has no column {quoted(name)}, only {self}. Correct {flag}{scope}.")
            found.append(field)
        if len(set(found)) < len(found):
            raise UsageError(f"{flag}: {quoted(names)} names a field twice. Name each once.")
        return tuple(found)

    def one(self, name: str, flag: str) -> Field:
        """Return the single field that the user gave to `flag`."""
        field, *more = self.named(name, flag)
        if more:
            raise UsageError(f"{flag}: {quoted(name)} names several fields where one belongs.")
        return field


def joined_names(fields: Iterable[Field]) -> str:
    """Return fields' names as a flag takes them: `a+b+c`."""
    return "+".join(field.name for field in fields)


def parse_pairs(flag: str, text: str, roles: Collection[str] | None = None) -> dict[str, str]:
    """Return the pairs of `a=b,c=d`. A comma with no name and `=` after it is part of a field's name."""
    next_name = r",(?=[^,=]*=)" if roles is None else r",(?=\s*[A-Za-z][\w-]*\s*=)"
    parts = [pair.partition("=") for pair in re.split(next_name, text.strip().rstrip(","))]
    written = [(key.strip(), value.strip()) for key, _, value in parts]
    pairs = dict(written)
    if len(pairs) < len(set(written)) or not all([*pairs, *pairs.values()]):
        raise UsageError(f"{flag} {text}: write it as name=value,name=value, each name once.")
    if unknown := [role for role in pairs if roles is not None and role not in roles]:
        raise UsageError(f"{flag}: there is no role {some(unknown)}. The roles are {', '.join(roles or ())}.")
    return pairs


def format_pairs(pairs: Mapping[str, str]) -> str:
    """Return pairs in the form that `parse_pairs` reads."""
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def target_of(value: str) -> tuple[str, str]:
    """Split `FILE:a=b` into FILE and `a=b`. FILE is empty if the value is meant for every file."""
    target = value.partition("=")[0].rpartition(":")[0]
    return target, value[len(target) :].removeprefix(":")


def is_meant(target: str, file: str | os.PathLike[str]) -> bool:
    """Return whether the FILE of a flag's value means this file, by its name or by its path."""
    return target == Path(file).name or os.path.normpath(target) == os.path.normpath(file)


def pairs_for(
    file: str | os.PathLike[str], flag: str, values: Sequence[str], roles: Collection[str] | None = None
) -> dict[str, str]:
    """Return what the `[FILE:]a=b,c=d` values say of one file. Those without FILE hold if it has none of its own."""
    parsed = [(target, parse_pairs(flag, pairs, roles)) for target, pairs in map(target_of, values)]
    own = [pairs for target, pairs in parsed if target and is_meant(target, file)]
    general = [pairs for target, pairs in parsed if not target]
    return {key: value for pairs in own or general for key, value in pairs.items()}


def check_targets(flag: str, values: Sequence[str], files: Iterable[str | os.PathLike[str]]) -> None:
    """Raise UsageError if the FILE of a `FILE:a=b` value is none of the files that the command reads."""
    files = list(files)
    for value in values:
        if (target := target_of(value)[0]) and not any(is_meant(target, file) for file in files):
            raise UsageError(f"{flag} {value}: names no file that this command reads it for. Check {quoted(target)}.")
