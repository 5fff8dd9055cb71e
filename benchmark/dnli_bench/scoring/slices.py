"""The groups that users state for their items: in a field of their gold, in a table of their own, or in a mapping.

Slices, which are groups of a task's items that are each scored by themselves.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.data import Indices
from dnli_bench.data.custom_task import CustomTask
from dnli_bench.data.labelled.layout import texts_of
from dnli_bench.data.task import DEV_PREFIX, Task
from dnli_bench.io.errors import InputError, Problems, UsageError, place
from dnli_bench.io.fields import (
    ROW,
    UID_NAMES,
    Expected,
    Field,
    Fields,
    are_positions,
    as_collection,
    as_id,
    as_name,
    plain,
)
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.tables import read_records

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


FEWEST_ITEMS = 30
"""On fewer items, a bootstrap interval is too narrow to trust, so a smaller slice is marked and never tested."""

NO_GROUP = "(no group)"
TOO_SMALL_NOTE = (
    f"A slice of under {FEWEST_ITEMS} items is too small to judge: it is not tested, and its interval is rough."
)

By = str | Mapping[Any, Any] | None
"""What a user slices by: "label", "agreement", a field of their gold, "FILE:COLUMN", or each uid's group."""

_AGREEMENT_LEVELS = ("low", "medium", "high")
_AGREEMENT_BOUNDS = (0.6, 0.8)
_NOTABLE_SHARE_OF_TIES = 0.1


@dataclass(frozen=True, eq=False)
class Slice:
    """One group's items, as `rows` of the task's full gold."""

    name: str
    rows: Indices

    @property
    def is_too_small(self) -> bool:
        return len(self.rows) < FEWEST_ITEMS


@dataclass(frozen=True, eq=False)
class Groups:
    """The group of each item of a task's full gold, or None, and the `order` in which the groups are shown."""

    of_item: Sequence[str | None]
    order: Sequence[str]


@dataclass(frozen=True, eq=False)
class Slicing:
    """A way to split items into slices. `by` names it, and `meaning` is a sentence that says what a slice is.

    `groups` is by task, and lacks any task that cannot be split in this way.
    """

    by: str
    meaning: str
    groups: Mapping[str, Groups]
    warnings: Sequence[str]

    def slices(self, task: Task, rows: Indices) -> list[Slice]:
        """Split `rows` of a task into slices, so that each row is in exactly one. Items with no group come last."""
        if task.name not in self.groups:
            return []
        groups = self.groups[task.name]
        members: dict[str, list[int]] = {name: [] for name in (*groups.order, NO_GROUP)}
        for row in rows.tolist():
            members[groups.of_item[row] or NO_GROUP].append(row)
        return [Slice(name, np.array(found, dtype=np.intp)) for name, found in members.items() if found]


def _by_label(task: Task) -> Groups:
    """Group a task's items by their majority label."""
    order = [task.labels[column] for column in task.full.scale or range(len(task.labels))]
    return Groups([task.labels[index] for index in task.full.majority], order)


def _by_agreement(task: Task) -> Groups:
    """Group a task's items by the top label's share of the votes."""
    top = task.full.human.max(axis=1).round(6)  # or three votes of five might fall just short of 0.6
    return Groups([_AGREEMENT_LEVELS[level] for level in np.digitize(top, _AGREEMENT_BOUNDS)], _AGREEMENT_LEVELS)


def _tie_warnings(task: Task, rows: Indices) -> list[str]:
    """Warn where ties for the most votes make up a notable part of one label's slice."""
    human, majority = task.full.human[rows], task.full.majority[rows]
    is_tied = np.isclose(human, human.max(axis=1, keepdims=True)).sum(axis=1) > 1
    if not any(is_tied[majority == label].mean() >= _NOTABLE_SHARE_OF_TIES for label in np.unique(majority)):
        return []
    return [
        f"{task.name}: the most votes are tied on {counted(int(is_tied.sum()), 'item')}. As for accuracy, such an item "
        "counts under the majority label that the gold states, or else under the first of the tied labels."
    ]


def _by_votes(by: str, scored: Sequence[tuple[Task, Indices]]) -> Slicing:
    """Return the slicing by "label" or by "agreement". Graded tasks have no labels, and get a warning instead."""
    with_labels = [(task, rows) for task, rows in scored if not task.is_graded]
    graded = [task.name for task, _ in scored if task.is_graded]
    if not with_labels:
        raise UsageError(f"--by {by} needs votes on labels, which {graded[0]} lacks. Use --by FILE:COLUMN.")
    warnings = [f"{name} has no slices by {by}, since its gold is one probability an item." for name in graded]
    if by == "label":
        warnings += [warning for task, rows in with_labels for warning in _tie_warnings(task, rows)]
        groups = {task.name: _by_label(task) for task, _ in with_labels}
        return Slicing(by, "Slices are by the majority label.", groups, warnings)
    low, medium = _AGREEMENT_BOUNDS
    meaning = (
        "Slices are by agreement, the top label's share of the votes: "
        f"low under {low:.0%}, medium under {medium:.0%}, else high."
    )
    groups = {task.name: _by_agreement(task) for task, _ in with_labels}
    return Slicing(by, meaning, groups, warnings)


def _in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort names as numbers if they all are, and else as text."""
    distinct = sorted(set(names), key=lambda name: (name.casefold(), name))
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return distinct


def _by_stated_groups(by: By, scored: Sequence[tuple[Task, Indices]]) -> Slicing:
    """Return the slicing by groups that the user states, in a field of their gold, a table or a mapping."""
    pass  # MOVED  # a plain `score` is spared the import

    stated = stated_groups(by, [task for task, _ in scored])
    groups, source, warnings = {}, stated.source, stated.warnings
    for task, rows in scored:
        of_item = stated.groups[task.name]
        lacking = [task.full.uids[row] for row in rows if of_item[row] is None]
        if len(lacking) == len(rows):
            warnings.append(f"{task.name} has no slices, since {source} gives none of its items a group.")
            continue
        if lacking:
            warnings.append(
                f"{task.name}: {source} gives no group to {len(lacking):,} of {counted(len(rows), 'item')} "
                f"({some(lacking, 3)}). They are the slice {NO_GROUP}."
            )
        groups[task.name] = Groups(of_item, _in_natural_order(name for name in of_item if name is not None))
    if not groups:
        task, rows = scored[0]
        raise InputError(
            f"{source}: gives no scored item a group. Fill in the groups, and use the uids of "
            f"`dnli-bench tasks export`, such as {quoted(task.full.uids[rows[0]])}."
        )
    return Slicing(stated.column, f"Slices are by {quoted(stated.column)}.", groups, warnings)


def slicing_for(by: By, scored: Sequence[tuple[Task, Indices]]) -> Slicing | None:
    """Return the slicing that the user asked for, if any. `scored` has each task with its rows that are scored."""
    if by is None:
        return None
    if isinstance(by, str) and by in ("label", "agreement"):
        return _by_votes(by, scored)
    return _by_stated_groups(by, scored)
