"""A row's fields: finding one by its name, and reading its value, whether that came from JSON or from a table."""

import ast
import functools
import itertools
import json
import math
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.io.errors import InputError, NoAnswerError, RowError, UsageError
from dnli_bench.io.messages import quoted, some

KEY = "<key>"
"""The field that holds a row's key, where rows are the members of one JSON object."""
VALUE = "<value>"
"""The field that holds such a member's value, where that is not itself an object."""
INDEX = ""
"""The column that pandas writes with no name."""
ROW = "@row"
"""The row's number, from 1, which a user may name as if it were a field."""
_UNNAMED = {"@key": KEY, "@value": VALUE, "<index>": INDEX}

UNNAMED_NAMES = (INDEX, "index", "unnamed_0")
"""The `plain` names that a data frame's index has after it was saved, reset or read again."""
UID_NAMES = ("uid", "pairid", "pair_id", "id", "item_id", "example_id", "guid")
ANNOTATOR_NAMES = (
    *("annotator", "annotator_id", "annotatorid", "annid", "ann_id", "anonid", "anon_id", "turkidanonymized"),
    *("turkid", "turk_id", "workerid", "worker_id", "worker", "rater", "rater_id", "raterid", "coder", "coder_id"),
    *("judge", "judge_id", "labeler", "labeller", "participant", "participant_id", "prolific_pid", "prolific_id"),
    *("completed_by", "user_id", "username"),
)
WRAPPERS = ("example", "data", "fields", "doc", "input")
"""Where ChaosNLI, Label Studio, Argilla, lm-evaluation-harness and MTurk keep an item's own fields."""

JOINED = re.compile(r"\s*[,;|\n]\s*")
"""What stands between votes, or labels, that share one cell."""

_OBJECTS_SEARCHED = 1000  # for the names of nested fields

_NUMBER = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+|-?[0-9](?:\.[0-9]+)?[eE]\+0[0-9]")  # as pandas and numpy.savetxt write 2
_TO_ASCII = str.maketrans(  # full-width letters and digits, the minus sign, the no-break space
    {chr(code + 0xFEE0): chr(code) for code in range(128) if chr(code).isalnum()}
    | {"\u2212": "-", "\xa0": " ", "．": "."}
)
_NULLS = {"", "nan", "NaN", "null", "NULL", "<NA>", "#N/A"}
_LONGEST_COLLECTION = 1_000_000

# How NumPy, torch and TensorFlow print a value: np.float64(0.5), tensor([0.5, 0.5], device='cuda:0').
_CALL = r"(?:(?:np|numpy|torch|tf)\.)?(?:float[0-9]*|u?int[0-9]*|str_|bool_|[tT]ensor|[aA]rray)\("
_STARTS_WRAPPED = re.compile(_CALL)
_WRAPPED = re.compile(rf"\b{_CALL}([^()]*)\)")
_KEYWORD = re.compile(r",\s*(?:device|dtype|grad_fn|requires_grad|shape)=(?:\([^()]*\)|[^,()]*)")
_BARE_LIST = re.compile(r"""[^'"\[\]{}()]*""")
_ELEMENT = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s'"\[\]{}(),]++""")
_BARE_WORD = re.compile(r"(?<=[\s:,\[(])-?(?:inf|nan)(?=\s*[,\]})])")


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in lower case, with one underscore for any punctuation: `P(Entailment)` becomes `p_entailment`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def as_id(value: Any) -> str | None:
    """Return a text or a whole number as an id, or None if the value is empty or of another kind."""
    if isinstance(value, str):
        if not value.isascii():
            value = unicodedata.normalize("NFKC" if value.isdecimal() else "NFC", value)
        return value.strip() or None
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return None


def is_null(value: Any) -> bool:
    """Return whether a value is what JSON, pandas or a spreadsheet writes for no value.

    "NA" and "None" may be names, so they are not null.
    """
    return value is None or value != value or (isinstance(value, str) and value.strip() in _NULLS)


def as_name(value: Any) -> str | None:
    """Return a vote or an annotator as text, or None if the value is null or no name.

    A data frame with gaps turns 11 into 11.0, which is still "11".
    """
    if is_null(value):
        return None
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float and not value.is_integer():
        return str(value)
    if (name := as_id(value)) is None:
        return None
    name = name.translate(_TO_ASCII)
    if whole := _WHOLE.fullmatch(name):
        return whole[1] or f"{float(name):.15g}"
    return name


def as_vote(value: Any) -> str | None:
    """Return a value as `as_name` does, but keep a text such as "null", which the user may have declared a label."""
    return as_name(value) or (as_id(value) if isinstance(value, str) else None)


def _unwrapped(text: str) -> str:
    """Return a text without the calls that NumPy and torch print around values: "np.float64(0.5)" becomes "0.5"."""
    if "(" not in text or not _STARTS_WRAPPED.search(text):
        return text
    return _WRAPPED.sub(r"\1", _WRAPPED.sub(r"\1", _KEYWORD.sub("", text))).strip()


def number_in(value: Any) -> float | None:
    """Return the number that a value holds or spells, finite or not, or None if there is none."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value) if abs(value) < 1.7e308 else math.nan
    if not isinstance(value, str):
        return None
    text = _unwrapped(value).strip().translate(_TO_ASCII)
    digits = text.removesuffix("%").rstrip()
    if _NUMBER.fullmatch(digits):
        return float(digits.replace(",", ".")) / (1 if digits == text else 100)
    return float(text) if re.fullmatch(r"(?ai)[+-]?(?:nan|inf|infinity)", text) else None


def as_number(value: Any, field: str, kind: str = "probs") -> float:
    """Return the number in a value of `field`, or raise RowError.

    It must be finite, except that it may be minus infinity where `kind` is a kind of logarithm.
    """
    if kind == "counts" and isinstance(value, str) and _MAYBE_THOUSANDS.fullmatch(value.strip()):
        raise RowError("Not a number", f"{quoted(field)} has {quoted(value)}. Write counts with no separator.")
    number, is_logarithm = number_in(value), kind in ("logits", "log_probs")
    if value is None or value == "":
        remedy = "Fill it in (the logarithm of 0 is -Infinity)" if is_logarithm else "Fill it in"
        raise NoAnswerError("Not a number", f"{quoted(field)} has an empty value where a number belongs. {remedy}.")
    if number is None:
        raise RowError("Not a number", f"{quoted(field)} has {quoted(value)} where a number belongs. Fill it in.")
    if not (math.isfinite(number) or (is_logarithm and number < 0)):
        raise NoAnswerError("Not finite", f"{quoted(field)} has NaN or infinity. Correct it; a model may need float32.")
    return number


def _dict_without_repeats(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Return an object's pairs as a dict, or raise RowError if a key is repeated."""
    fields = {str(key): item for key, item in pairs}
    if len(fields) < len(pairs):
        raise RowError("Repeated key", f"{quoted(pairs)} names a key twice. Keep the one you mean.")
    return fields


def _from_python(node: ast.expr) -> Any:
    """Return what `ast.literal_eval` would, but with lists for tuples, and an error for a repeated key."""
    if isinstance(node, ast.Dict):
        keys = [_from_python(key) for key in node.keys if key]
        return _dict_without_repeats(list(zip(keys, map(_from_python, node.values), strict=True)))
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_from_python, node.elts))
    return ast.literal_eval(node)


def as_collection(value: Any) -> Any:
    """Return the list or dict that Python, NumPy, torch or JSON wrote into a cell. Any other value stays as it is."""
    if not isinstance(value, str) or len(value) > _LONGEST_COLLECTION or not value.endswith(("]", "}", ")")):
        return value
    text = _unwrapped(value)
    if not text.startswith(("[", "{", "(")):
        return value
    if text[0] == "[" and text[-1] == "]":
        is_batch_of_one = text.startswith("[[") and text.count("[") == 2
        inside = text[2:-2] if is_batch_of_one else text[1:-1]
        if _BARE_LIST.fullmatch(inside):
            words = inside.rstrip(", ").split(",") if "," in inside else inside.split()
            return [None if word in ("None", "null") else word for word in map(str.strip, words)]
        if not _ELEMENT.sub("", inside).strip():  # NumPy prints no commas, and Python would join its texts
            text = f"[{', '.join(_ELEMENT.findall(inside))}]"
    try:
        if '"' in text and text.count("[") + text.count("{") < 500 and "'" not in text[:4]:
            return json.loads(text, object_pairs_hook=_dict_without_repeats)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return _from_python(ast.parse(_BARE_WORD.sub(r"'\g<0>'", text), mode="eval").body)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value


def as_list(value: Any) -> list[Any]:
    """Return the elements of a list, or of a text such as "yes,no". An empty cell has none, and another value one."""
    value = as_collection(value)
    if value is None or value == "":
        return []
    if isinstance(value, str):
        return JOINED.split(value.strip())
    return value if isinstance(value, list) else [value]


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


def keys_in(objects: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys that any of the objects has, in the order in which they appear."""
    return list(dict.fromkeys(itertools.chain.from_iterable(objects)))


@dataclass(frozen=True)
class Field:
    """A path to a value in a row: the row's key, then the keys inside it. A path through a list gives a list."""

    key: str
    inner: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Return the name by which a flag states this field."""
        key = next((name for name, key in _UNNAMED.items() if key == self.key), self.key)
        return ".".join((key, *self.inner))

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
        return some([Field(key).name for key in self.keys], 15)

    def held(self, key: str) -> Sequence[Any]:
        """Return the values under a key, each at least once, beginning with the first row's."""
        return [row.get(key) for row in self.rows]

    def nested(self, key: str) -> list[Field]:
        """Return the fields inside the first objects that are held under a key."""
        objects = (value for value in self.held(key) if type(value) is dict and value)
        return [Field(key, (inner,)) for inner in keys_in(itertools.islice(objects, _OBJECTS_SEARCHED))]

    @functools.cached_property
    def all(self) -> list[Field]:
        """Return the fields, and then those that are nested one level down."""
        return [*map(Field, self.keys), *(field for key in self.keys for field in self.nested(key))]

    def all_usual(self, names: Iterable[str], within: Sequence[str] = ()) -> list[Field]:
        """Return the fields that have one of the `plain` names, in that order, then those inside one of `within`."""
        names = tuple(names)
        wanted = (*names, *(f"{outer}_{name}" for outer in within for name in names))
        found = [field for field in self.all if field.key not in (KEY, VALUE) and plain(field.name) in wanted]
        return sorted(found, key=lambda field: wanted.index(plain(field.name)))

    def usual(self, names: Iterable[str], within: Sequence[str] = ()) -> Field | None:
        """Return the first field that `all_usual` finds, or None."""
        return next(iter(self.all_usual(names, within)), None)

    def uid(self) -> Field | None:
        """Return the field that usually names the item, or None. A row's key in a JSON object yields only to "uid"."""
        named = self.usual(UID_NAMES)
        if KEY in self.keys and (named is None or plain(named.key) != "uid"):
            return Field(KEY)
        return named or self.usual(UID_NAMES, WRAPPERS)

    def find(self, name: str) -> Field | None:
        """Return the field that the user means by a name, or None.

        `a.b` is a nested field where no field has that very name. Case and punctuation count only if they must.
        """
        if name in self.keys or name == ROW:
            return Field(name)
        if name in _UNNAMED:
            return Field(_UNNAMED[name]) if _UNNAMED[name] in self.keys else None
        for key in sorted((key for key in self.keys if name.startswith(f"{key}.")), key=len, reverse=True):
            *path, last = name[len(key) + 1 :].split(".")
            if any(_has(Field(key, tuple(path)).of({key: value}), last) for value in self.held(key)):
                return Field(key, (*path, last))
        letters = plain(name).replace("_", "")
        alike = [field for field in self.all if plain(field.name).replace("_", "") == letters]
        return alike[0] if len(alike) == 1 and name[:1].isalpha() else None  # "-1" must not find "1"

    def matching(self, name: str) -> list[Field]:
        """Return the field of a name, or all that fit a name with `*`, which stands for any letters."""
        if "*" not in name or name in self.keys:
            return [field] if (field := self.find(name)) else []
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
        candidates = self.all if "." in name else map(Field, self.keys)
        return [field for field in candidates if field.key not in _UNNAMED.values() and pattern.fullmatch(field.name)]

    def named(self, names: str, flag: str) -> tuple[Field, ...]:
        """Return the fields of `a+b+c`, which the user gave to `flag`. A field's own name may hold a `+`."""
        found, pieces = [], names.split("+")
        while pieces:
            size = next((n for n in range(len(pieces), 1, -1) if "+".join(pieces[:n]).strip() in self.keys), 1)
            name, pieces = "+".join(pieces[:size]).strip(), pieces[size:]
            if not name or not (fields := self.matching(name)):
                scope = ", or begin it with FILE: to mean one file" if flag == "--columns" else ""
                raise InputError(f"{self.source}: has no column {quoted(name)}, only {self}. Correct {flag}{scope}.")
            found += fields
        if len(set(found)) < len(found):
            raise UsageError(f"{flag}: {quoted(names)} names a field twice. Name each once.")
        return tuple(found)

    def one(self, name: str, flag: str) -> Field:
        """Return the single field that the user gave to `flag`."""
        field, *more = self.named(name, flag)
        if more:
            raise UsageError(f"{flag}: {quoted(name)} names several fields where one belongs.")
        return field


def read_uid(row: Mapping[str, Any], fields: Sequence[Field], flag: str) -> str:
    """Return a row's uid, which joins the values of `fields`, or raise RowError. `flag` lets the user name them."""
    parts = [as_id(field.of(row)) or "" for field in fields]
    if not parts or "" in parts:
        lack = f"in {quoted(joined_names(fields))}" if fields else f"among {some(list(row), 8)}"
        raise RowError("No uid", f'the item has no "uid" {lack}. Add it, as text, or name its field: {flag} uid=FIELD')
    uid = "+".join(parts)
    if KEY in row and fields[0].key == "uid" and row[KEY].strip() != uid and not row[KEY].isdigit():
        raise RowError("Two uids", f'it is filed under {quoted(row[KEY])}, but its "uid" is {quoted(uid)}. Fix one.')
    return uid


def are_positions(names: Iterable[str]) -> bool:
    """Return whether the user named fields, and named them all by number, as in `2+3+4`."""
    numbered = [name.replace("+", "").isdecimal() for name in names if not name.startswith("@")]
    return bool(numbered) and all(numbered)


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
