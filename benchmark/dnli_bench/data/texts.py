"""Reading the texts to predict for from a user's file, a row at a time."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dnli_bench.data.built_in import known_name
from dnli_bench.data.layouts import USUAL_NAMES, Roles, Stated, find_texts, texts_of
from dnli_bench.data.task import TEXT_NAMES
from dnli_bench.io.errors import InputError, Problems, RowError, place
from dnli_bench.io.fields import (
    ROW,
    UNNAMED_NAMES,
    WRAPPERS,
    Field,
    Fields,
    as_collection,
    as_id,
    as_name,
    check_targets,
    pairs_for,
    read_uid,
)
from dnli_bench.io.formats import Row, rows_in
from dnli_bench.io.messages import quoted, warn
from dnli_bench.io.sources import PathLike, name_of, streamed

_FLAG = "--columns"
_SHAPES_KEPT = 256


class TextRow(NamedTuple):
    """An item to predict for. `texts` has one text for each of `fields`.

    Where the file has no uids, `uid` is the row's number from 1. It `is_numbered` if another field might be the
    real id. `annotators` are those that the row lists, as the rows of `tasks export` do.
    """

    line: int
    uid: str
    task: str | None
    split: str | None
    fields: tuple[str, ...]
    texts: tuple[str, ...]
    annotators: tuple[str, ...] = ()
    is_numbered: bool = False


class _RowLayout(NamedTuple):
    """The fields of the id, which are none if rows are numbered, and of the texts, the task and the split."""

    item: tuple[Field, ...]
    texts: Roles
    task: Field | None
    split: Field | None
    may_have_other_id: bool


def _with_known(fields: Fields, columns: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """Return the stated columns, and the `known` ones of the id and of the texts, where the row has those.

    The rows of `tasks export` name each field by its role already.
    """
    found = dict(columns)
    if {"uid", "task", "split"} <= set(fields.keys):
        return found
    for roles in (("uid", "item"), tuple(TEXT_NAMES)):
        own = {role: known[role] for role in roles if role in known}
        names = [name for each in own.values() for name in each.split("+")]
        if columns.keys().isdisjoint(roles) and all(name != ROW and fields.matching(name) for name in names):
            found |= own
    return found


def _layout(fields: Fields, stated: Stated) -> _RowLayout:
    if not (texts := find_texts(fields, stated)):
        raise InputError(
            f"{fields.source}: no premise and hypothesis, and no text, among {fields}. Name them and the id: {_FLAG} "
            "uid=FIELD,text=FIELD, or uid=FIELD,premise=FIELD,hypothesis=FIELD"
        )
    usual = fields.uid() or fields.usual((*USUAL_NAMES["item"], *UNNAMED_NAMES), WRAPPERS)
    item = stated.roles(fields).get("item", (usual,) if usual else ())
    task, split = fields.usual(["task"]), fields.usual(["split"])
    used = {ROW, *(field.key for field in (task, split, *itertools.chain(*texts.values())) if field)}
    may_have_other_id = not item and not used.issuperset(fields.keys)
    return _RowLayout(() if item == (Field(ROW),) else item, texts, task, split, may_have_other_id)


def _annotators(cell: object) -> tuple[str, ...]:
    """Return the distinct ids in a list of annotators. Any other value, such as how many there are, names nobody."""
    listed = as_collection(cell)
    return tuple(dict.fromkeys(filter(None, map(as_name, listed)))) if isinstance(listed, list) else ()


def _rows(path: PathLike, stated: Stated, problems: Problems) -> Iterator[Row]:
    with streamed(path) as source:
        yield from rows_in(source, stated.expected(), problems)


def stream_texts(
    path: PathLike, columns: Sequence[str] = (), known: Mapping[str, str] | None = None
) -> Iterator[TextRow]:
    """Yield a file's rows, given the values of --columns. The first faulty row raises InputError.

    A uid that comes again with the same texts, as in a file with a row for each vote, is yielded once. `known` are
    the columns of the gold that the predictor was fitted on, which serve where the user states no others.
    """
    check_targets(_FLAG, columns, [path])
    name, stated = name_of(path), Stated(pairs_for(path, _FLAG, columns, ("uid", "item", *TEXT_NAMES)), flag=_FLAG)
    problems, number = Problems(), 0
    seen: dict[tuple[str | None, str], tuple[int, int]] = {}  # each uid's line, and the hash of its texts

    @functools.lru_cache(_SHAPES_KEPT)
    def layout_of(keys: tuple[str, ...]) -> _RowLayout:
        """Return the layout of the current row, which then serves all rows with these keys."""
        fields = Fields(place(name, line), [row])
        return _layout(fields, Stated(_with_known(fields, stated.columns, known or {}), flag=_FLAG))

    for number, (line, row, _) in enumerate(_rows(path, stated, problems), 1):
        problems.raise_if_any()
        item, texts, *marks, is_numbered = layout_of(tuple(row))
        try:
            uid = read_uid(row, item, _FLAG) if item else str(number)
        except RowError as error:
            raise InputError(f"{place(name, line)}: {error}") from error
        if (found := texts_of(row, texts)) is None or not all(map(str.strip, found)):
            raise InputError(
                f"{place(name, line)}: its {' or '.join(texts)} holds no text. Complete or remove the row."
            )
        task, split = (as_id(field.of(row)) if field else None for field in marks)
        if item and (key := (known_name(task or "") or task, uid)) in seen:
            if seen[key][1] == hash(found):
                continue
            raise InputError(
                f"{place(name, line)}: the uid {quoted(uid)} is on line {seen[key][0]} too, with other texts. Give "
                f"each row its own, or number the rows with {_FLAG} uid={ROW}"
            )
        if item:
            seen[key] = (line, hash(found))
        yield TextRow(line, uid, task, split, tuple(texts), found, _annotators(row.get("annotators")), is_numbered)
    problems.raise_if_any()
    warn(problems.warnings)
    if not number:
        raise InputError(f"{name}: holds no rows. Check the path.")
