"""Gold in which a vote may name several labels. It is a stack of yes-or-no questions, one for each label.

Each question is an ordinary split with the same items, so whatever suits two labels suits it. A figure of the whole is
the mean over the questions, taken item by item, so that intervals and tests resample items.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.task import Split, Task, joined_splits
from dnli_bench.io.errors import UsageError

ANSWERS = ("no", "yes")

_Figure = TypeVar("_Figure", float, Floats)


def yes_or_no(yes: Floats) -> Floats:
    """Return probabilities of yes as distributions over `ANSWERS`. The shape (...) becomes (..., 2)."""
    return np.stack([1 - yes, yes], axis=-1)


def questions(gold: Split) -> Iterator[Split]:
    """Yield the question of each label, as a split whose labels are `ANSWERS`."""
    inputs = replace(gold.inputs, labels=ANSWERS)
    for column, yes in enumerate(gold.human.T):
        human = yes_or_no(yes)
        votes = None if gold.votes is None else replace(gold.votes, label=gold.votes.label[:, column])
        right = human >= 0.5 - 1e-9
        yield Split(
            gold.uids, inputs, human, right.argmax(axis=1), vote_totals=gold.vote_totals, right=right, votes=votes
        )


def question_tasks(task: Task) -> list[Task]:
    """Return the question of each label as a task of its own, or the task itself if its votes are for one label."""
    if not task.full.is_multi_label:
        return [task]
    train_parts = list(questions(task.train_part)) if task.train_part else [None] * len(task.labels)
    return [
        replace(task, name=f"{task.name} ({label})", full=full, train_part=train)
        for label, full, train in zip(task.labels, questions(task.full), train_parts, strict=True)
    ]


def mean_over_labels(figures: Iterable[Mapping[str, _Figure]]) -> dict[str, _Figure]:
    """Return the mean of each figure over the questions, given each question's figures by their keys."""
    listed = list(figures)
    return {key: np.mean([each[key] for each in listed], axis=0) for key in listed[0]}


def as_distributions(gold: Split, probs: Floats) -> tuple[Split, Floats]:
    """Return gold and predictions in which every row is a distribution.

    With several labels, that is the first question's row for each item, then the second's, and so on.
    """
    if not gold.is_multi_label:
        return gold, probs
    stack = functools.reduce(joined_splits, questions(replace(gold, votes=None)))
    return stack, yes_or_no(probs.T.ravel())


def check_one_label(task: Task, what: str) -> None:
    """Refuse a task whose votes may name several labels. `what` is the command or method that cannot take it."""
    if task.full.is_multi_label:
        raise UsageError(
            f"{what} needs each vote to be for one label, and {task.name} is multi-label. Give it gold that "
            "has the yes-or-no votes on one of the labels."
        )
