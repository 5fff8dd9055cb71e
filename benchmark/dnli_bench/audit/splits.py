"""The splits of the experiments: by annotator, and at random."""

from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.dataset import Dataset
from dnli_bench.text import counted

TOP = 5
FOLDS = 5
MIN_HELD_OUT = 20
_FIRST_MULTI_RANK, _MULTI_SPLITS, _MULTI_SIZE = 20, 5, 5


@dataclass(frozen=True, eq=False)
class HeldOut:
    ranks: range
    test: Indices
    train: Indices

    @property
    def title(self) -> str:
        return f"rank {self.ranks.stop}" if len(self.ranks) == 1 else f"ranks {self.ranks.start + 1}–{self.ranks.stop}"


def shuffled(data: Dataset, rows: Indices, *seed: int) -> Indices:
    """Examples that share a premise stay side by side.

    An annotator split keeps them together too, so a random split that parted them would measure that leak instead.
    """
    keys = np.random.PCG64(list(seed)).random_raw(data.groups.max() + 1)
    return rows[np.argsort(keys[data.groups[rows]], kind="stable")]


def cut(order: Indices, start: int, stop: int) -> tuple[Indices, Indices]:
    """(the rest, the part)."""
    return np.sort(np.concatenate([order[:start], order[stop:]])), np.sort(order[start:stop])


def folds(data: Dataset, seed: int, most: int | None) -> list[tuple[Indices, Indices]]:
    order, edges = shuffled(data, np.arange(len(data)), seed), np.linspace(0, len(data), FOLDS + 1).astype(int)
    return [cut(order, edges[fold], edges[fold + 1]) for fold in range(FOLDS)][:most]


def _held_out(data: Dataset, candidates: list[range], notes: list[str]) -> list[HeldOut]:
    splits = []
    for ranks in candidates:
        inside = (data.writers >= ranks.start) & (data.writers < ranks.stop)
        split = HeldOut(ranks, np.flatnonzero(inside), np.flatnonzero(~inside))
        if min(len(split.test), len(split.train)) < MIN_HELD_OUT:
            notes.append(f"The split of {split.title} is left out: one side has under {MIN_HELD_OUT} examples.")
            continue
        for index, name in enumerate(data.class_names):
            if index not in data.task.answers[split.train]:
                notes.append(f'Without {split.title}, the class "{name}" is missing from training: only they used it.')
        splits.append(split)
    return splits


def single_splits(data: Dataset, notes: list[str]) -> list[HeldOut]:
    if len(data.annotators) < TOP:
        notes.append(
            f"With {counted(len(data.annotators), 'annotator')}, there are as many single-annotator splits, not five."
        )
    return _held_out(data, [range(rank, rank + 1) for rank in range(min(TOP, len(data.annotators)))], notes)


def multi_splits(data: Dataset, notes: list[str]) -> list[HeldOut]:
    """The paper's ranks 21 to 45 in fives. With fewer annotators the groups start earlier, then get smaller."""
    first, size, usable = _FIRST_MULTI_RANK, _MULTI_SIZE, len(data.annotators)
    if usable < first + _MULTI_SPLITS * size:
        usable = int((np.bincount(data.writers) >= 5).sum())
        first = max(TOP, usable - _MULTI_SPLITS * size)
        size = max(2, (usable - first) // _MULTI_SPLITS)
    groups = [range(start, start + size) for start in range(first, usable - size + 1, size)][:_MULTI_SPLITS]
    if not groups:
        notes.append("There are too few annotators beyond the top five for multi-annotator splits.")
    elif first != _FIRST_MULTI_RANK:
        notes.append(
            f"With {len(data.annotators)} annotators, the multi-annotator splits hold out ranks {first + 1} to "
            f"{groups[-1].stop} in groups of {size}, not the paper's 21 to 45 in fives."
        )
    return _held_out(data, groups, notes)
