"""Grouping the examples that belong together, and shuffling writers without splitting those groups."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Indices

_STOCK_SHARE, _STOCK_ROWS = 0.05, 20


@dataclass(frozen=True, eq=False)
class Grouping:
    """Three numberings of the examples, which say which of them belong together.

    A `group` shares its first text, and no fold splits it. A `batch` is one writer's examples in a group: they were
    handed out together, so they change writer together. `stock` is 0, or the number of a stock prompt: a first text
    that several writers used so often that it cannot stay in one fold. Its examples are grouped by all their text.
    """

    group: Indices
    batch: Indices
    stock: Indices

    def of(self, rows: Indices) -> "Grouping":
        """Return the grouping of some of the examples, with the batches numbered from 0 again."""
        return Grouping(self.group[rows], np.unique(self.batch[rows], return_inverse=True)[1], self.stock[rows])

    @property
    def firsts(self) -> Indices:
        """The index of the first example of each batch."""
        return np.unique(self.batch, return_index=True)[1]


def _numbered(keys: Iterable[Hashable]) -> Indices:
    """Return a number for each key, counting from 0, that is the same for equal keys."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _normalised(text: str) -> str:
    return " ".join(text.casefold().split())


def group_examples(texts: Sequence[tuple[str, ...]], writers: Indices) -> Grouping:
    """Return the grouping of examples, given each one's writer and its texts, the premise or question first."""
    first = _numbered(_normalised(each[0]) for each in texts)
    people = np.bincount(np.unique(np.column_stack([first, writers]), axis=0)[:, 0])
    is_stock = (np.bincount(first) > max(_STOCK_ROWS, _STOCK_SHARE * len(texts))) & (people > 1)
    stock = np.where(is_stock[first], first + 1, 0)
    group = _numbered(
        tuple(map(_normalised, each)) if alone else number
        for each, number, alone in zip(texts, first, stock, strict=True)
    )
    return Grouping(group, _numbered(zip(group.tolist(), writers.tolist(), strict=True)), stock)


def shuffled_writers(grouping: Grouping, writers: Indices, count: int, bits: np.random.PCG64) -> Indices:
    """Return `count` other ways in which the batches might have been handed out, as (count, batches).

    A batch swaps its writer only with batches of like size and the same stock prompt. So who was given which prompt,
    and how many examples each was asked for, are the same in every shuffle, and cannot pass for style.
    """
    firsts = grouping.firsts
    size_class = np.ceil(np.log2(np.bincount(grouping.batch))).astype(np.intp)
    strata = _numbered(zip(grouping.stock[firsts].tolist(), size_class.tolist(), strict=True))
    keys = strata + bits.random_raw((count, len(firsts))) / 2.0**65
    shuffles = np.empty(keys.shape, dtype=np.intp)
    shuffles[:, np.argsort(strata, kind="stable")] = writers[firsts][np.argsort(keys, axis=1)]
    return shuffles
