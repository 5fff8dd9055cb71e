"""The groups that users state for their items: in a field of their gold, in a table of their own, or in a mapping."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_collection, as_id, as_name
from dnli_bench.records.fields import UID_NAMES, Field, Fields
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import ROW, Expected, are_positions, plain
from dnli_bench.tasks.custom_task import CustomTask
from dnli_bench.tasks.labelled.layout import texts_of
from dnli_bench.tasks.task import DEV_PREFIX, Task
from dnli_bench.text import quoted, some

_FLAG = "--by"
_MAPPING = "<mapping>"


@dataclass(frozen=True)
class StatedGroups:
    """The groups that a `column` of a `source` states. `groups` has, by task, each item's group or None."""

    source: str
    column: str
    groups: dict[str, list[str | None]]
    warnings: list[str]


class _Cell(NamedTuple):
    """The `value` that one row gives as the group of the item `uid`. `where` names the row's file and line."""

    where: str
    uid: str
    value: Any


def _group_of_uids(cells: Iterable[_Cell], column: str, uids: Collection[str], problems: Problems) -> dict[str, str]:
    """Return the group of each of `uids` that has one. All the rows of an item that are filled in must agree."""
    found: dict[str, tuple[str, str]] = {}
    for where, uid, value in (cell for cell in cells if cell.uid in uids):
        if isinstance(as_collection(value), list | dict):
            problems.add("Several groups", where, f"{quoted(column)} holds {quoted(value)}. Give an item one group.")
        elif (group := as_name(value)) is not None:
            first, first_at = found.setdefault(uid, (group, where))
            if group != first:
                message = (
                    f"{quoted(column)} is {quoted(group)} for the uid {quoted(uid)}, but {quoted(first)} at "
                    f"{first_at}. Slice by a column that has one value for each item."
                )
                problems.add("Several groups", where, message)
    return {uid: group for uid, (group, _) in found.items()}


def _groups_from_cells(
    source: str, column: str, cells: list[_Cell], tasks: Sequence[Task], problems: Problems
) -> StatedGroups:
    """Return the groups that the cells give the tasks' items, with a warning if two are spelled almost alike."""
    group_of = _group_of_uids(cells, column, {uid for task in tasks for uid in task.full.uids}, problems)
    problems.raise_if_any()
    spellings = defaultdict(list)
    for group in sorted(set(group_of.values())):
        spellings["".join(group.casefold().split()).rstrip(".")].append(group)
    if alike := [group for groups in spellings.values() if len(groups) > 1 for group in groups]:
        problems.warn(f"{source}: {some(alike)} differ only in case, spacing or a full stop, and are separate slices.")
    groups = {task.name: [group_of.get(uid) for uid in task.full.uids] for task in tasks}
    return StatedGroups(source, column, groups, problems.warnings)


def _read_rows(path: str, names: Sequence[str], problems: Problems) -> tuple[Fields, list[str]]:
    """Return a file's rows, and where each of them is. `names` tell its header from any title above it."""
    known = {*UID_NAMES, *map(plain, names)}
    is_headerless = len(names) > 1 and are_positions(names)
    expected = Expected(known.__contains__, "uid,group", headerless=is_headerless, any_header=True)
    records = read_records(path, expected, problems)
    rows = list(records.rows)
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{records.name}: holds no rows, so {_FLAG} finds no groups in it. Check the file.")
    return Fields(records.name, [row.fields for row in rows]), [place(records.name, row.line) for row in rows]


def _uid_field(fields: Fields, tasks: Sequence[Task]) -> Field:
    """Return the column named "uid", or else the only one with a usual name for ids that holds uids of the gold."""
    if stated := fields.usual(["uid"]):
        return stated
    uids = {uid for task in tasks for uid in task.full.uids}
    usual = [field for field in dict.fromkeys([fields.uid(), *fields.all_usual(UID_NAMES)]) if field]
    holding = [field for field in usual if any(as_id(field.of(row)) in uids for row in fields.rows)]
    if len(holding) != 1:
        example = quoted(tasks[0].full.uids[-1])
        raise InputError(
            f'{fields.source}: {_FLAG} cannot tell which of {fields} holds the uids, such as {example}. Name it "uid".'
        )
    return holding[0]


def _from_table(path: str, column: str, tasks: Sequence[Task]) -> StatedGroups:
    """Read the groups from a column of a table that has the items' uids."""
    problems = Problems()
    fields, places = _read_rows(path, [column], problems)
    group, uid = fields.one(column, _FLAG), _uid_field(fields, tasks)
    cells = [_Cell(at, as_id(uid.of(row)) or "", group.of(row)) for at, row in zip(places, fields.rows, strict=True)]
    return _groups_from_cells(fields.source, group.name, cells, tasks, problems)


def _cells_of_gold(path: str, column: str, task: CustomTask, prefix: str) -> list[_Cell]:
    """Read a field of one gold file, with each row under the uid that `load_gold` gave its item.

    An id that several items share has become "id#1", "id#2" and so on. The texts tell which of them a row is.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: cannot be read a second time, as {_FLAG} needs. Save the gold to a file.")
    layout, uids, numbered = task.layout, set(task.full.uids), defaultdict(list)
    for uid, texts in zip(task.full.uids, task.full.texts, strict=True):
        if match := re.fullmatch(r"(.*)#\d+", uid, re.DOTALL):
            numbered[match[1], texts].append(uid)
    names = [column, *(field.name for _, fields in layout.roles() for field in fields)]
    fields, places = _read_rows(path, names, Problems())  # `load_gold` has given the file's warnings
    group, cells = fields.one(column, _FLAG), []
    for number, (at, row) in enumerate(zip(places, fields.rows, strict=True), 1):
        uid = prefix + "+".join(as_id(field.of({**row, ROW: number})) or "" for field in layout.item)
        meant = [uid] if uid in uids else numbered[uid, texts_of(row, layout.texts) or ()]
        cells += [_Cell(at, each, group.of(row)) for each in meant]
    return cells


def _from_gold(column: str, tasks: Sequence[Task]) -> StatedGroups:
    """Read the groups from a field of the user's own gold."""
    own = [task for task in tasks if isinstance(task, CustomTask)]
    if not own:
        raise UsageError(
            f"{_FLAG} {column}: choose label, agreement, or FILE:COLUMN of a table with uids that exists. "
            "Any other name is a field of your own --gold."
        )
    cells = []
    for task in own:
        dev_prefix = DEV_PREFIX if task.full.uids[0].startswith(DEV_PREFIX) else ""
        for file, prefix in zip(task.files, ("", dev_prefix), strict=False):  # the test file, and any dev file
            cells += _cells_of_gold(str(file), column, task, prefix)
    return _groups_from_cells(f"the field {quoted(column)}", column, cells, tasks, Problems())


def _as_builtin(value: Any) -> Any:
    """Return a NumPy scalar, such as a pandas Series holds, as Python's own type."""
    return value.item() if hasattr(value, "item") else value


def stated_groups(by: Any, tasks: Sequence[Task]) -> StatedGroups:
    """Read the groups that `by` names: "FILE:COLUMN", a field of the user's gold, or a mapping from uid to group."""
    uids = [uid for task in tasks for uid in task.full.uids]
    if len(set(uids)) < len(uids) and any(isinstance(task, CustomTask) for task in tasks):
        raise UsageError(f"{_FLAG} finds an item's group by its uid, and these tasks share uids. Give one --task.")
    if not isinstance(by, str):
        if not hasattr(by, "items"):
            raise UsageError('by takes "label", "agreement", a field, "FILE:COLUMN", or a mapping from uid to group.')
        cells = [_Cell(_MAPPING, as_id(_as_builtin(uid)) or "", _as_builtin(group)) for uid, group in by.items()]
        return _groups_from_cells(_MAPPING, "group", cells, tasks, Problems())
    # Both a path and a column's name may hold a colon.
    for at in (index for index, character in enumerate(by) if character == ":"):
        if at and Path(by[:at]).exists():
            return _from_table(by[:at], by[at + 1 :], tasks)
    return _from_gold(by, tasks)
