"""Slices, which are groups of a task's items that are each scored by themselves."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Indices
from dnli_bench.data.labels import as_numbers
from dnli_bench.data.multi_label import check_one_label
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import INDEX, UID_NAMES, Field, as_id, plain
from dnli_bench.io.formats import Expected, Row
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.tables import Column, FileTable, native, read_table

FEWEST_ITEMS = 30
"""On fewer items, a bootstrap interval is too narrow to trust, so a smaller slice is marked and never tested."""

NO_GROUP = "(no group)"
TIE = "(tie)"
TOO_SMALL_NOTE = (
    f"A slice of under {FEWEST_ITEMS} items is too small to judge: it is not tested, and its interval is rough."
)

By = str | Mapping[Any, Any] | None
"""What a user slices by: "label", "agreement", a field of their gold, "FILE:COLUMN", or each uid's group."""

_AGREEMENT_LEVELS = ("low", "medium", "high")
_AGREEMENT_BOUNDS = (0.6, 0.8)


@dataclass(frozen=True, eq=False)
class Slice:
    """One group's items, as `rows` of the task's full gold."""

    name: str
    rows: Indices

    @property
    def is_too_small(self) -> bool:
        return len(self.rows) < FEWEST_ITEMS


@dataclass(frozen=True, eq=False)
class ItemGroups:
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
    groups: Mapping[str, ItemGroups]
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


def _by_label(task: Task) -> ItemGroups:
    """Group a task's items by their majority label. Items on which several labels tie are a group of their own."""
    gold = task.full
    is_tied = np.zeros(len(gold), bool) if gold.right is None else gold.right.sum(axis=1) > 1
    of_item = [TIE if tied else task.labels[index] for index, tied in zip(gold.majority, is_tied, strict=True)]
    return ItemGroups(of_item, [*(task.labels[column] for column in gold.scale or range(len(task.labels))), TIE])


def _by_agreement(task: Task) -> ItemGroups:
    """Group a task's items by the top label's share of the votes."""
    top = task.full.human.max(axis=1).round(6)  # or three votes of five might fall just short of 0.6
    return ItemGroups([_AGREEMENT_LEVELS[level] for level in np.digitize(top, _AGREEMENT_BOUNDS)], _AGREEMENT_LEVELS)


def _by_votes(by: str, scored: Sequence[tuple[Task, Indices]]) -> Slicing:
    """Return the slicing by "label" or by "agreement". A task with one number an item gets a warning instead."""
    for task, _ in scored:
        check_one_label(task, f"--by {by}")
    with_labels = [(task, rows) for task, rows in scored if task.full.human.shape[1] > 1]
    without = [task.name for task, _ in scored if task.full.human.shape[1] == 1]
    if not with_labels:
        raise UsageError(f"--by {by} needs votes on labels, which {without[0]} lacks. Use --by FILE:COLUMN.")
    warnings = [f"{name} has no slices by {by}, since its gold is one probability an item." for name in without]
    if by == "label":
        groups = {task.name: _by_label(task) for task, _ in with_labels}
        return Slicing(by, "Slices are by the majority label.", groups, warnings)
    low, medium = _AGREEMENT_BOUNDS
    meaning = (
        "Slices are by agreement, the top label's share of the votes: "
        f"low under {low:.0%}, medium under {medium:.0%}, else high."
    )
    groups = {task.name: _by_agreement(task) for task, _ in with_labels}
    return Slicing(by, meaning, groups, warnings)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort distinct names as numbers if they all are, and else as text in which "topic 2" comes before "topic 10"."""
    distinct = sorted(set(names))
    if numbers := as_numbers(distinct):
        return [name for _, name in sorted(zip(numbers, distinct, strict=True))]
    return sorted(distinct, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()))


def _uid_column(table: FileTable, tasks: Sequence[Task]) -> Column:
    """Return the uids in the column "uid", or else in the only one with a usual name for ids that holds the gold's."""
    uids = {uid: uid for task in tasks for uid in task.full.uids}
    uids |= {text: uid for task in tasks for text, uid in task.uid_of_text.items()}
    usual = [table.usual(["uid"])] if table.usual(["uid"]) else [table.uid(), *table.all_usual((*UID_NAMES, INDEX))]
    columns = [table.column(field).map(lambda cell: uids.get(as_id(cell) or "")) for field in {*usual} if field]
    holding = [column for column in columns if any(column.values) or len(columns) == 1]
    if len(holding) != 1:
        example = quoted(tasks[0].full.uids[-1])
        raise InputError(
            f'{table.source}: --by cannot tell which of {table} holds uids, such as {example}. Name it "uid".'
        )
    return holding[0]


def _stated_groups(by: Any, tasks: Sequence[Task]) -> tuple[str, str, dict[str, str]]:
    """Return where the groups that `by` names come from, the name of their column, and each uid's group."""
    uids = [uid for task in tasks for uid in task.full.uids]
    if len(set(uids)) < len(uids) and any(task.gold_rows for task in tasks):
        raise UsageError("--by finds an item's group by its uid, and these tasks share uids. Give one --task.")
    if not isinstance(by, str):
        if not (hasattr(by, "items") and len(by)):
            raise UsageError('by takes "label", "agreement", a field, "FILE:COLUMN", or a mapping from uid to group.')
        rows = ({"uid": native(uid), "group": native(group)} for uid, group in by.items())
        table = FileTable.of("<mapping>", (Row(line, row, "") for line, row in enumerate(rows, 1)))
        return table.source, "group", table.values_by(_uid_column(table, tasks), Field("group"), "item")
    # Both a path and a column's name may hold a colon.
    for path, column in ((by[:at], by[at + 1 :]) for at, character in enumerate(by) if at and character == ":"):
        if Path(path).exists():
            known = {*UID_NAMES, plain(column)}
            table = read_table(path, Expected(known.__contains__, "uid,group", any_header=True), Problems())
            field = table.one(column, "--by")
            return table.source, field.name, table.values_by(_uid_column(table, tasks), field, "item")
    if not any(task.gold_rows for task in tasks):
        raise UsageError(
            f"--by {by}: choose label, agreement, or FILE:COLUMN of a table with uids that exists. "
            "Any other name is a field of your own --gold."
        )
    return f"the field {quoted(by)}", by, {uid: group for task in tasks for uid, group in task.item_field(by).items()}


def _by_stated_groups(by: By, scored: Sequence[tuple[Task, Indices]]) -> Slicing:
    """Return the slicing by groups that the user states, in a field of their gold, a table or a mapping."""
    source, column, group_of = _stated_groups(by, [task for task, _ in scored])
    groups, warnings, spellings = {}, [], defaultdict(list)
    for group in sorted(set(group_of.values())):
        spellings["".join(group.casefold().split()).rstrip(".")].append(group)
    if alike := [group for each in spellings.values() if len(each) > 1 for group in each]:
        warnings.append(
            f"{source}: {some(alike)} differ only in case, spacing or a full stop, and are separate slices."
        )
    for task, rows in scored:
        of_item = [group_of.get(uid) for uid in task.full.uids]
        lacking = [task.full.uids[row] for row in rows if of_item[row] is None]
        if len(lacking) == len(rows):
            warnings.append(f"{task.name} has no slices, since {source} gives none of its items a group.")
            continue
        if lacking:
            warnings.append(
                f"{task.name}: {source} gives no group to {len(lacking):,} of {counted(len(rows), 'item')} "
                f"({some(lacking, 3)}). They are the slice {NO_GROUP}."
            )
        groups[task.name] = ItemGroups(of_item, in_natural_order(name for name in of_item if name is not None))
    if not groups:
        task, rows = scored[0]
        raise InputError(
            f"{source}: gives no scored item a group. Fill in the groups, and use the uids of "
            f"`dnli-bench tasks export`, such as {quoted(task.full.uids[rows[0]])}."
        )
    return Slicing(column, f"Slices are by {quoted(column)}.", groups, warnings)


def slicing_for(by: By, scored: Sequence[tuple[Task, Indices]]) -> Slicing | None:
    """Return the slicing that the user asked for, if any. `scored` has each task with its rows that are scored."""
    if by is None:
        return None
    if isinstance(by, str) and by in ("label", "agreement"):
        return _by_votes(by, scored)
    return _by_stated_groups(by, scored)
