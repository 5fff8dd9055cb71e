"""Slices, which are groups of a task's items that are each scored by themselves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.errors import InputError, UsageError
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, quoted, some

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
    from dnli_bench.slice_files import stated_groups  # a plain `score` is spared the import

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
