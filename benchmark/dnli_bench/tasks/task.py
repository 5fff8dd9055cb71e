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
    """The published estimate of how well a second group of people would score on a task.

    Args:
        jsd: Their Jensen-Shannon distance from the gold.
        kl: Their Kullback-Leibler divergence from the gold.
        accuracy: How often their majority label is the gold's.
        source: Where the estimate comes from.

    >>> HumanBound(jsd=0.06, kl=0.04, accuracy=0.94, source="a second round of votes").jsd
    0.06
    """

    jsd: float
    kl: float
    accuracy: float
    source: str


@dataclass(frozen=True, eq=False)
class Split:
    """Some items of a task, in their fixed order. A task's `dev`, `test` and `full` are splits.

    Args:
        uids: Each item's id, by which predictions name it.
        inputs: The labels, and each item's texts.
        human: The share of the votes for each label, as (items, labels). For the kind "graded" it is (items, 1).
        majority: The index of each item's majority label.
        old_label: The index of each item's label in the corpus that it came from, if that is known.
        vote_totals: Each item's number of votes, if that is known.
        kind: "categorical", "ordinal" for labels on a scale, or "graded" for one probability an item.
        scale: The columns of an ordinal split, from lowest to highest.

    >>> import dnli_bench
    >>> test = dnli_bench.load_task("demo").test
    >>> len(test), test.uids[0], test.human.shape, len(test.texts[0])
    (40, 'demo-21', (40, 3), 2)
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
        """Return a tuple of texts for each item, such as its premise and its hypothesis."""
        return self.inputs.texts

    def take(self, rows: Indices) -> "Split":
        """Return a split of the items at these positions."""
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
    """Return the items of two splits of a user's gold as one split. Such gold has no old labels."""
    if not len(first):
        return second
    totals = None
    if first.vote_totals is not None and second.vote_totals is not None:
        totals = np.concatenate([first.vote_totals, second.vote_totals])
    return replace(
        second,
        uids=first.uids + second.uids,
        inputs=replace(second.inputs, texts=first.texts + second.texts),
        human=np.concatenate([first.human, second.human]),
        majority=np.concatenate([first.majority, second.majority]),
        vote_totals=totals,
    )


@dataclass(frozen=True, eq=False)
class Task:
    """A set of items with people's votes, divided into dev items to fit on and test items to score.

    Get one from `load_task` or `load_gold`.

    Args:
        name: The task's key in every output.
        full: All items, with the dev items first.
        dev_size: The number of dev items.
        data: A fingerprint of the gold. For a built-in task it is the start of the gold file's SHA-256.
        human_bound: The published score of a second group of people, if there is one.
        labels_are_ordered: Whether a prediction's plain list may be read in the order of `labels`.
        warnings: What was in doubt when a user's gold was read.
        read: A sentence that says how a user's gold was taken.
        title: What tables and boards call the task. The default is its name.
        main_metric: The key of the metric that ranks systems on the task.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> task.name, task.labels, len(task.dev), len(task.test)
    ('demo', ('entailment', 'neutral', 'contradiction'), 20, 40)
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
        """Return the labels, in the order of the columns of `human` and of predictions."""
        return self.full.inputs.labels

    @property
    def kind(self) -> Kind:
        return self.full.kind

    @property
    def is_graded(self) -> bool:
        """Return whether the gold is one probability of entailment, scored by correlation."""
        return self.kind == "graded"

    @property
    def dev(self) -> Split:
        """Return the items that a method may fit on."""
        return self.full.take(self.rows("dev"))

    @property
    def test(self) -> Split:
        """Return the items that are scored by default."""
        return self.full.take(self.rows("test"))

    def rows(self, split: str) -> Indices:
        """Return where the items of the split "test", "dev" or "full" are in `full`."""
        if split not in SPLITS:
            raise UsageError(f'There is no split "{split}". Choose test, dev or full.')
        return np.arange(self.dev_size if split == "test" else 0, self.dev_size if split == "dev" else len(self.full))
