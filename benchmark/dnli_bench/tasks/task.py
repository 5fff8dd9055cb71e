"""A task and its splits."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from dnli_bench.arrays import Floats, Indices
from dnli_bench.errors import UsageError
from dnli_bench.tasks.inputs import Inputs

SPLITS = ("test", "dev", "full")
DEV_SPLITS = ("dev", "val", "valid", "validation", "development")
DEV_PREFIX = "dev:"
"""What a dev file's uids begin with, if that file uses ids of the test file again."""

Kind: TypeAlias = Literal["categorical", "ordinal", "graded"]
"""A distribution over labels; one over the steps of a scale; or one probability, scored by correlation."""


@dataclass(frozen=True)
class HumanBound:
    jsd: float
    kl: float
    accuracy: float
    source: str


@dataclass(frozen=True, eq=False)
class Split:
    """Items in their fixed order. `human` is (n, labels), or (n, 1) for the kind "graded".

    `scale` is the columns of an ordinal split, from lowest to highest.
    """

    uids: tuple[str, ...]
    inputs: Inputs
    human: Floats
    majority: Indices
    old_label: Indices | None = None
    vote_totals: Floats | None = None
    kind: Kind = "categorical"
    scale: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.uids)

    @property
    def texts(self) -> tuple[tuple[str, ...], ...]:
        return self.inputs.texts

    def take(self, rows: Indices) -> "Split":
        places = rows.tolist()
        texts = self.texts
        return Split(
            tuple([self.uids[row] for row in places]),
            replace(self.inputs, texts=tuple([texts[row] for row in places])),
            self.human[rows],
            self.majority[rows],
            None if self.old_label is None else self.old_label[rows],
            None if self.vote_totals is None else self.vote_totals[rows],
            self.kind,
            self.scale,
        )


def joined(first: Split, second: Split) -> Split:
    """Two splits of one custom gold, which has no old labels."""
    if not len(first):
        return second
    totals = first.vote_totals, second.vote_totals
    return replace(
        second,
        uids=first.uids + second.uids,
        inputs=replace(second.inputs, texts=first.texts + second.texts),
        human=np.concatenate([first.human, second.human]),
        majority=np.concatenate([first.majority, second.majority]),
        vote_totals=None if totals[0] is None or totals[1] is None else np.concatenate([totals[0], totals[1]]),
    )


@dataclass(frozen=True, eq=False)
class Task:
    """`full` holds the dev items first. `data` is the start of the gold file's SHA-256.

    `read` says how a user's gold was taken. `main_metric` is the key of the metric that ranks systems on the task.
    """

    name: str
    full: Split = field(repr=False)
    dev_size: int
    data: str
    human_bound: HumanBound | None = None
    labels_are_ordered: bool = True
    warnings: tuple[str, ...] = ()
    read: str | None = None
    title: str = field(default="", kw_only=True)
    main_metric: str = field(default="jsd", kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", self.title or self.name)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.full.inputs.labels

    @property
    def kind(self) -> Kind:
        return self.full.kind

    @property
    def is_graded(self) -> bool:
        """Whether the gold is one probability of entailment, scored by correlation."""
        return self.kind == "graded"

    @property
    def dev(self) -> Split:
        return self.full.take(self.rows("dev"))

    @property
    def test(self) -> Split:
        return self.full.take(self.rows("test"))

    def rows(self, split: str) -> Indices:
        """Where a split's items are in `full`."""
        if split not in SPLITS:
            raise UsageError(f'There is no split "{split}". Choose test, dev or full.')
        return np.arange(self.dev_size if split == "test" else 0, self.dev_size if split == "dev" else len(self.full))
