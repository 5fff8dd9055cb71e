"""Reading the texts to predict for from a user's file, a row at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnli_bench.data.built_in import known_name
from dnli_bench.data.distributions import read_uid
from dnli_bench.data.labelled.layout import Stated, Texts, find_texts, texts_of
from dnli_bench.data.labelled.long import usual_item
from dnli_bench.data.labelled.recognising import expected_of
from dnli_bench.data.task import TEXT_NAMES
from dnli_bench.io.errors import InputError, Problems, RowError, place
from dnli_bench.io.fields import ROW, Field, Fields, as_id, check_targets, pairs_for
from dnli_bench.io.messages import note, quoted
from dnli_bench.io.sources import PathLike, name_of
from dnli_bench.io.tables import stream_rows

_FLAG = "--columns"
_SHAPES_KEPT = 256


class TextRow(NamedTuple):
    """An item to predict for. `texts` has one text for each of `fields`.

    Where the file has no uids, `uid` is the row's number from 1.
    """

    line: int
    uid: str
    task: str | None
    split: str | None
    fields: tuple[str, ...]
    texts: tuple[str, ...]


class _RowLayout(NamedTuple):
    """The roles of a row's fields. `item` is empty if the rows are numbered."""

    item: tuple[Field, ...]
    texts: Texts
    task: Field | None
    split: Field | None


def _find_row_layout(fields: Fields, stated: Stated) -> _RowLayout:
    """Return the fields of the id, the texts, the task and the split. Raise InputError if there are no texts."""
    if not (texts := find_texts(fields, stated)):
        raise InputError(
            f"{fields.source}: no premise and hypothesis, and no text, among {fields}. Give {_FLAG} the fields of the "
            "roles premise and hypothesis, or of the role text."
        )
    item = stated.fields("item", fields)
    if item == (Field(ROW),):
        item = ()
    elif not item and (usual := usual_item(fields)):
        item = (usual,)
    return _RowLayout(item, texts, fields.usual(["task"]), fields.usual(["split"]))


def stream_texts(path: PathLike, columns: Sequence[str] = ()) -> Iterator[TextRow]:
    """Yield a file's rows, given the values of --columns. The first faulty row or repeated uid raises InputError."""
    check_targets(_FLAG, columns, [path])
    name, stated = name_of(path), Stated(pairs_for(path, _FLAG, columns, ("uid", "item", *TEXT_NAMES)), flag=_FLAG)
    problems, number = Problems(), 0
    line_of: dict[tuple[str | None, str], int] = {}

    @functools.lru_cache(_SHAPES_KEPT)
    def layout_of(keys: tuple[str, ...]) -> _RowLayout:
        """Return the layout of the current row, which then serves all rows with these keys."""
        return _find_row_layout(Fields(place(name, line), [row]), stated)

    for number, (line, row, _) in enumerate(stream_rows(path, expected_of(stated), problems), 1):
        problems.raise_if_any()
        item, texts, *marks = layout_of(tuple(row))
        try:
            uid = "+".join(read_uid(row, field, _FLAG) for field in item) or str(number)
        except RowError as error:
            raise InputError(f"{place(name, line)}: {error}") from error
        if (found := texts_of(row, texts)) is None or not all(map(str.strip, found)):
            raise InputError(
                f"{place(name, line)}: its {' or '.join(texts)} holds no text. Complete or remove the row."
            )
        task, split = (as_id(field.of(row)) if field else None for field in marks)
        if item and (key := (known_name(task or "") or task, uid)) in line_of:
            raise InputError(
                f"{place(name, line)}: the uid {quoted(uid)} is on line {line_of[key]} too. Give each row its own, or "
                f"number the rows with {stated.with_roles({'item' if 'item' in stated.columns else 'uid': ROW})}"
            )
        if item:
            line_of[key] = line
        yield TextRow(line, uid, task, split, tuple(texts), found)
    problems.raise_if_any()
    for warning in problems.warnings:
        note(f"warning: {warning}")
    if not number:
        raise InputError(f"{name}: holds no rows. Check the path.")
