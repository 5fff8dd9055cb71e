"""The splits of the experiments: by annotator, and at random."""

from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.dataset import Dataset
from dnli_bench.text import counted, listed

TOP = 5
FOLDS = 5
MIN_HELD_OUT = 20
_FIRST_MULTI_RANK, _MULTI_SPLITS, _MULTI_SIZE = 20, 5, 5


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A split that tests on the annotators of some `ranks`, counted from 0, and trains on all the others."""

    ranks: range
    test: Indices
    train: Indices

    @property
    def title(self) -> str:
        return ranks_title(self.ranks.start + 1, self.ranks.stop)


def ranks_title(first: int, last: int) -> str:
    """Return the name of a run of ranks that are counted from 1, such as "rank 3" or "ranks 21–25"."""
    return f"rank {first}" if first == last else f"ranks {first}–{last}"


def shuffled(together: Indices, rows: Indices, *seed: int) -> Indices:
    """Return `rows` in random order, keeping side by side those that have the same number in `together`."""
    keys = np.random.PCG64(list(seed)).random_raw(together.max() + 1)
    return rows[np.argsort(keys[together[rows]], kind="stable")]


def apart_from(taken: Indices, rows: Indices, together: Indices) -> Indices:
    """Return those of `rows` that share no number in `together` with any of `taken`, in rising order."""
    return np.sort(rows[~np.isin(together[rows], together[taken])])


def random_split(data: Dataset, like: Indices, *seed: int) -> tuple[Indices, Indices]:
    """Return train and test rows, as if the writers of the examples `like` had got their batches at random.

    The test side has as many examples of each stock prompt as they have. An annotator split cuts no batch, so a random
    split that did would measure that leak instead: where the last batch is cut to size, its rest is on neither side,
    unless nothing else would be left to train on.
    """
    batch, stock = data.grouping.batch, data.grouping.stock
    order, counts = shuffled(batch, np.arange(len(data)), *seed), np.unique(stock[like], return_counts=True)
    test = np.sort(np.concatenate([order[stock[order] == each][:count] for each, count in zip(*counts, strict=True)]))
    train = apart_from(test, order, batch)
    return train if len(train) else np.setdiff1d(order, test), test


def folds(groups: Indices, seed: int, most: int | None) -> list[tuple[Indices, Indices]]:
    """Return the train and test rows of at most `most` folds, none of which splits a group.

    A group falls in the fold where its middle does, so very large groups leave fewer folds.
    """
    order = shuffled(groups, np.arange(len(groups)), seed)
    middles = np.bincount(groups[order], np.arange(len(groups))) / np.maximum(np.bincount(groups), 1)
    fold = (middles[groups] * FOLDS / len(groups)).astype(int)
    found = [(np.flatnonzero(fold != each), np.flatnonzero(fold == each)) for each in np.unique(fold)]
    return found[:most] if len(found) > 1 else []


def _held_out(data: Dataset, candidates: list[range], notes: list[str]) -> list[HeldOut]:
    """Return a split for each candidate range of ranks that is large enough, and add notes on the others."""
    splits, too_small = [], []
    for ranks in candidates:
        inside = (data.writers >= ranks.start) & (data.writers < ranks.stop)
        split = HeldOut(ranks, np.flatnonzero(inside), np.flatnonzero(~inside))
        if min(len(split.test), len(split.train)) < MIN_HELD_OUT:
            too_small.append(split.title)
            continue
        for index, name in enumerate(data.class_names):
            if index not in data.task.answers[split.train]:
                notes.append(f'Without {split.title}, the class "{name}" is missing from training: only they used it.')
        splits.append(split)
    if too_small:
        notes.append(f"Not held out, since one side would have under {MIN_HELD_OUT} examples: {listed(too_small)}.")
    return splits


def single_splits(data: Dataset, notes: list[str]) -> list[HeldOut]:
    """Return the splits that each hold out one of the top five annotators."""
    if len(data.annotators) < TOP:
        notes.append(
            f"With {counted(len(data.annotators), 'annotator')}, there are as many single-annotator splits, not five."
        )
    return _held_out(data, [range(rank, rank + 1) for rank in range(min(TOP, len(data.annotators)))], notes)


def multi_splits(data: Dataset, notes: list[str]) -> list[HeldOut]:
    """Return the splits that each hold out several annotators: as in the paper, ranks 21 to 45 in fives.

    With fewer annotators the groups start earlier, and then get smaller.
    """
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
