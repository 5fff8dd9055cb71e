"""Finding fields, by their usual names or by what the user said. Gold, predictions, training and audit share this."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_collection
from dnli_bench.records.rows import KEY, VALUE, plain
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

_NESTED_WITHIN = 1000  # rows


def _inside(value: Any, key: str) -> Any:
    value = as_collection(value)
    if isinstance(value, list):
        return [_inside(item, key) for item in value]
    return value.get(key) if isinstance(value, dict) else None


def _has(value: Any, key: str) -> bool:
    value = as_collection(value)
    if isinstance(value, list):
        return any(_has(item, key) for item in value)
    return isinstance(value, dict) and key in value


@dataclass(frozen=True)
class Field:
    """A row's key, then the keys inside it. A path through a list gives a list."""

    key: str
    inner: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join((self.key, *self.inner))

    def of(self, row: Mapping[str, Any]) -> Any:
        """None where the row lacks it."""
        value = row.get(self.key)
        for key in self.inner:
            value = _inside(value, key)
        return value


class Fields:
    """The fields that some rows of the file `source` have."""

    def __init__(self, source: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.source, self.rows = source, rows
        self.keys = list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys))
        nested = dict.fromkeys(
            (key, inner)
            for row in rows[:_NESTED_WITHIN]
            for key, value in row.items()
            if type(value) is dict
            for inner in value
        )
        self._by_name = {plain(f"{key}.{inner}"): Field(key, (inner,)) for key, inner in nested}
        self._by_name |= {plain(key): Field(key) for key in reversed(self.keys) if key not in (KEY, VALUE)}

    def __str__(self) -> str:
        return some([key for key in self.keys if key not in (KEY, VALUE, "")], 15)

    def values(self, field: Field) -> list[Any]:
        return [field.of(row) for row in self.rows]

    def all_usual(self, names: Iterable[str], within: Sequence[str] = ()) -> list[Field]:
        """Those that have one of the `plain` names, in that order; then those inside one of `within`."""
        names = tuple(names)
        wanted = (*names, *(f"{outer}_{name}" for outer in within for name in names))
        return [self._by_name[name] for name in wanted if name in self._by_name]

    def usual(self, names: Iterable[str], within: Sequence[str] = ()) -> Field | None:
        return next(iter(self.all_usual(names, within)), None)

    def uid(self) -> Field | None:
        """A row's key in a JSON object yields only to "uid". pandas' unnamed index serves where nothing else does."""
        named = self.usual(UID_NAMES)
        if KEY in self.keys and (named is None or plain(named.key) != "uid"):
            return Field(KEY)
        return named or (Field("") if "" in self.keys else self.usual(UID_NAMES, WRAPPERS))

    def find(self, name: str) -> Field | None:
        """`a.b` is a nested field where no field has that very name. Case and punctuation count only if they must."""
        if name in self.keys:
            return Field(name)
        for key in sorted((key for key in self.keys if name.startswith(f"{key}.")), key=len, reverse=True):
            *path, last = name[len(key) + 1 :].split(".")
            if any(_has(Field(key, tuple(path)).of(row), last) for row in self.rows):
                return Field(key, (*path, last))
        alike = [
            field for other, field in self._by_name.items() if other.replace("_", "") == plain(name).replace("_", "")
        ]
        return None if name[:1] == "-" else self._by_name.get(plain(name)) or (alike[0] if len(alike) == 1 else None)

    def named(self, names: str, flag: str) -> tuple[Field, ...]:
        """The fields of `a+b+c`, which the user gave to `flag`."""
        found = []
        for name in [names] if names in self.keys else [name.strip() for name in names.split("+")]:
            if (field := self.find(name)) is None:
                scope = ", or begin it with FILE: to mean one file" * (flag == "--columns")
                raise InputError(f"{self.source}: has no column {quoted(name)}, only {self}. Correct {flag}{scope}.")
            found.append(field)
        if len(set(found)) < len(found):
            raise UsageError(f"{flag}: {quoted(names)} names a field twice. Name each once.")
        return tuple(found)

    def one(self, name: str, flag: str) -> Field:
        field, *more = self.named(name, flag)
        if more:
            raise UsageError(f"{flag}: {quoted(name)} names several fields where one belongs.")
        return field


def joined_names(fields: Iterable[Field]) -> str:
    return "+".join(field.name for field in fields)


def parse_pairs(flag: str, text: str, roles: Collection[str] | None = None) -> dict[str, str]:
    """`a=b,c=d`. A comma with no `=` after it is part of a field's name."""
    parts = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", text.strip().rstrip(","))]
    pairs = {key.strip(): value.strip() for key, _, value in parts}
    if len(pairs) < len(parts) or not all([*pairs, *pairs.values()]):
        raise UsageError(f"{flag} {text}: write it as name=value,name=value, each name once.")
    if unknown := [role for role in pairs if roles is not None and role not in roles]:
        raise UsageError(f"{flag}: there is no role {some(unknown)}. The roles are {', '.join(roles or ())}.")
    return pairs


def target_of(value: str) -> tuple[str, str]:
    """`FILE:a=b` -> (FILE, `a=b`). FILE is empty if the value is meant for every file."""
    target = value.partition("=")[0].rpartition(":")[0]
    return target, value[len(target) :].removeprefix(":")


def is_meant(target: str, file: str | os.PathLike[str]) -> bool:
    return target == Path(file).name or os.path.normpath(target) == os.path.normpath(file)


def pairs_for(
    file: str | os.PathLike[str], flag: str, values: Sequence[str], roles: Collection[str] | None = None
) -> dict[str, str]:
    """What the `[FILE:]a=b,c=d` values say of one file. Those without FILE hold if it has none of its own."""
    parsed = [(target, parse_pairs(flag, pairs, roles)) for target, pairs in map(target_of, values)]
    own = [pairs for target, pairs in parsed if target and is_meant(target, file)]
    return {k: v for pairs in own or [pairs for target, pairs in parsed if not target] for k, v in pairs.items()}


def check_targets(flag: str, values: Sequence[str], files: Iterable[str | os.PathLike[str]]) -> None:
    files = list(files)
    for value in values:
        if (target := target_of(value)[0]) and not any(is_meant(target, file) for file in files):
            raise UsageError(f"{flag} {value}: names no file that this command reads it for. Check {quoted(target)}.")
