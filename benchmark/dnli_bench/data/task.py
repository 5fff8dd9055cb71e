"""A task, its splits, and their votes."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from dnli_bench.data import Bools, Floats, Indices
from dnli_bench.io.errors import UsageError
from dnli_bench.io.tables import Column, FileTable

PAIR = ("premise", "hypothesis")
ABDUCTIVE = ("obs1", "obs2", "hyp1", "hyp2")
SINGLE = ("text",)

TEXT_NAMES = {
    "premise": ("premise", "sentence1", "sentence_1", "text1", "text_a"),
    "hypothesis": ("hypothesis", "sentence2", "sentence_2", "text2", "text_b"),
    "obs1": ("obs1", "observation_1"),
    "obs2": ("obs2", "observation_2"),
    "hyp1": ("hyp1", "hypothesis_1"),
    "hyp2": ("hyp2", "hypothesis_2"),
    "text": ("text", "sentence"),
}
"""The usual column names for each text."""

HOW_TO_NAME_TEXTS = (
    "Beside --gold, here or in `tasks new`, name the fields that hold them: --gold-columns "
    "premise=FIELD,hypothesis=FIELD, or text=FIELD."
)

SPLITS = ("test", "dev", "full")
DEV_SPLITS = ("dev", "val", "valid", "validation", "development")
PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(DEV_SPLITS, "dev")
"""The part that each value of the role `split` means."""
DEV_PREFIX = "dev:"
"""What a dev file's uids begin with, if that file uses ids of the test file again."""

_FEW_VOTES = 20
"""With fewer votes an item, JSD rewards overconfidence, so a user's gold is ranked by KL."""

ANONYMOUS = -1
"""The annotator of a vote that names nobody."""

Kind: TypeAlias = Literal["categorical", "ordinal", "graded", "multi_label"]
"""A distribution over labels, or over a scale; one probability, scored by correlation; or one for each label."""


@dataclass(frozen=True)
class Inputs:
    """The labels and texts of some items, which is all that a method may see of them.

    `texts` has one tuple an item, with one text for each of `fields`.
    """

    labels: tuple[str, ...]
    fields: tuple[str, ...]
    texts: tuple[tuple[str, ...], ...]

    def __len__(self) -> int:
        return len(self.texts)


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate` that deletes spacing and punctuation. It is filled as characters are met."""

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        is_dropped = character.isspace() or character == "`" or unicodedata.category(character).startswith("P")
        self[code] = None if is_dropped else code
        return self[code]


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def text_key(text: str) -> str:
    """Return what two texts share if they differ only in case, spacing and punctuation.

    Emoji and combining marks carry meaning, so they stay. So does the punctuation of a text that has nothing else.
    """
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.translate(_WITHOUT_PUNCTUATION) or "".join(folded.split())


def item_key(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return what identifies an item. For αNLI, the same two observations are the same story."""
    return tuple(map(text_key, texts[:2]))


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
class Votes:
    """Who said what about which item. The three arrays have one entry a vote, and are sorted by item.

    Args:
        item: The position of each vote's item in its split.
        annotator: The position of each vote's annotator in `annotators`, or -1 if the file does not say who voted.
        label: The position of each vote's label in the task's labels. In multi-label gold it is (votes, labels)
            instead, with 1 for each label that the vote names, and else 0.
        annotators: The annotators' ids. All splits of a task share them. It is empty if the file names nobody.

    >>> import numpy as np
    >>> votes = Votes(np.array([0, 0, 1]), np.array([0, 1, 0]), np.array([1, 1, 0]), ("kim", "lee"))
    >>> len(votes), votes.annotators[votes.annotator[1]]
    (3, 'lee')
    """

    item: Indices
    annotator: Indices
    label: Indices
    annotators: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.item)

    def take(self, items: Indices) -> "Votes":
        """Return the votes on the items at these positions, with the items numbered in that order."""
        bounds = np.searchsorted(self.item, np.arange(items.max(initial=0) + 2))
        starts, sizes = bounds[items], np.diff(bounds)[items]
        chosen = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        item = np.repeat(np.arange(len(items)), sizes)
        return Votes(item, self.annotator[chosen], self.label[chosen], self.annotators)

    def shares(self, items: int, labels: int) -> Floats:
        """Return the share of each item's votes that name each label, as (items, labels)."""
        counts = np.zeros((items, labels))
        if self.label.ndim == 2:
            np.add.at(counts, self.item, self.label)
        else:
            np.add.at(counts, (self.item, self.label), 1)
        shares: Floats = counts / np.bincount(self.item, minlength=items).clip(1)[:, None]
        return shares


@dataclass(frozen=True, eq=False)
class Split:
    """Some items of a task, in their fixed order. A task's `train`, `dev`, `test` and `full` are splits.

    Args:
        uids: Each item's id, by which predictions name it.
        inputs: The labels, and each item's texts.
        human: The share of the votes for each label, as (items, labels). For the kind "graded" it is (items, 1).
            For "multi_label" its rows need not sum to 1.
        majority: The index of each item's majority label.
        old_label: The index of each item's label in the corpus that it came from, if that is known.
        vote_totals: Each item's number of votes, if that is known.
        kind: "categorical", "ordinal" for labels on a scale, "graded" for one probability an item, or "multi_label"
            if a vote may name several labels.
        scale: The columns of an ordinal split, from lowest to highest.
        positions: Where each of the columns in `scale` lies, in units of the smallest gap between two labels.
        right: Which labels accuracy counts as right, as (items, labels): the stored majority, or else all the
            most-voted ones. It is None for a built-in task, whose authors count `majority` alone.
        votes: The single votes, unless the gold has only counts or shares.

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
    positions: tuple[float, ...] | None = None
    right: Bools | None = None
    votes: Votes | None = None

    def __len__(self) -> int:
        return len(self.uids)

    @property
    def texts(self) -> tuple[tuple[str, ...], ...]:
        """Return a tuple of texts for each item, such as its premise and its hypothesis."""
        return self.inputs.texts

    @property
    def is_multi_label(self) -> bool:
        """Return whether a vote may name several labels, or none."""
        return self.kind == "multi_label"

    @property
    def names_annotators(self) -> bool:
        """Return whether the gold says who cast each of its votes."""
        return self.votes is not None and bool((self.votes.annotator != ANONYMOUS).all())

    def take(self, rows: Indices) -> "Split":
        """Return a split of the items at these positions."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        places = rows.tolist()
        texts = self.texts
        return replace(
            self,
            uids=tuple([self.uids[row] for row in places]),
            inputs=replace(self.inputs, texts=tuple([texts[row] for row in places])),
            human=self.human[rows],
            majority=self.majority[rows],
            old_label=None if self.old_label is None else self.old_label[rows],
            vote_totals=None if self.vote_totals is None else self.vote_totals[rows],
            right=None if self.right is None else self.right[rows],
            votes=None if self.votes is None else self.votes.take(rows),
        )


def has_few_votes(gold: Split) -> bool:
    """Return whether the median item has under 20 votes. JSD then rewards overconfidence, which KL never does."""
    if gold.vote_totals is None or not len(gold):
        return False
    totals, size = np.sort(gold.vote_totals), len(gold)  # np.median would slow `score` by importing numpy.ma
    return bool(totals[(size - 1) // 2] + totals[size // 2] < 2 * _FEW_VOTES)


class GoldRows(NamedTuple):
    """The rows of a user's gold file, with each row's dev or test uid and its annotator, where it has them."""

    table: FileTable
    uids: Column
    annotators: Column


def joined_splits(first: Split, second: Split) -> Split:
    """Return the items of two splits of a user's gold as one split."""
    if not len(first):
        return second
    totals = right = votes = None
    if first.vote_totals is not None and second.vote_totals is not None:
        totals = np.concatenate([first.vote_totals, second.vote_totals])
    if first.right is not None and second.right is not None:
        right = np.concatenate([first.right, second.right])
    if first.votes and second.votes:
        item = np.concatenate([first.votes.item, second.votes.item + len(first)])
        annotator = np.concatenate([first.votes.annotator, second.votes.annotator])
        votes = Votes(item, annotator, np.concatenate([first.votes.label, second.votes.label]), first.votes.annotators)
    return replace(
        second,
        uids=first.uids + second.uids,
        inputs=replace(second.inputs, texts=first.texts + second.texts),
        human=np.concatenate([first.human, second.human]),
        majority=np.concatenate([first.majority, second.majority]),
        vote_totals=totals,
        right=right,
        votes=votes,
    )


@dataclass(frozen=True, eq=False)
class Task:
    """A set of items with people's votes, divided into items to train on, dev items to fit on, and test items to score.

    Get one from `load_task` or `load_gold`.

    Args:
        name: The task's key in every output.
        full: The dev items, and then the test items.
        dev_size: The number of dev items.
        data: A fingerprint of the gold. For a built-in task it is the start of the gold file's SHA-256.
        human_bound: The published score of a second group of people, if there is one.
        labels_are_ordered: Whether a prediction's plain list may be read in the order of `labels`.
        warnings: What was worth a warning when a user's gold was read.
        read: A sentence that says how a user's gold was taken.
        title: What tables and boards call the task. The default is its name.
        main_metric: The key of the metric that ranks systems on the task.
        train_part: The items to train on, if there are any. `train` gives them as a split in any case.
        is_all_dev: Whether the gold has only dev items. They are then scored under any split, and never fitted on.
        uid_of_text: Where the gold's ids are its texts, each one's uid, which is a digest that keeps it private.
        files: The files that a user's gold was read from.
        first_item: A line that shows the first item of a user's gold with its votes.
        columns: The field of each role in that gold, as `load_gold` takes them.
        gold_rows: Its rows, from which `item_field` and `annotator_field` are read.
        task_file: The task file that names them, if there is one.
        description: A task file's description.
        citation: A task file's citation.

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
    train_part: Split | None = field(default=None, kw_only=True, repr=False)
    is_all_dev: bool = field(default=False, kw_only=True)
    uid_of_text: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    files: tuple[Path, ...] = field(default=(), kw_only=True)
    first_item: str = field(default="", kw_only=True, repr=False)
    columns: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    gold_rows: tuple[GoldRows, ...] = field(default=(), kw_only=True, repr=False)
    task_file: Path | None = field(default=None, kw_only=True)
    description: str = field(default="", kw_only=True)
    citation: str = field(default="", kw_only=True)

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
    def votes(self) -> Votes | None:
        """Return the single votes on the items of `full`, unless the gold has only counts or shares."""
        return self.full.votes

    @property
    def train(self) -> Split:
        """Return the items that a model may be trained on. They are never scored, and are no part of `full`."""
        return self.train_part or self.full.take(np.arange(0))

    @property
    def dev(self) -> Split:
        """Return the items that a method may fit on."""
        return self.full.take(self.rows("dev"))

    @property
    def test(self) -> Split:
        """Return the items that are scored by default."""
        return self.full.take(self.rows("test"))

    @property
    def everything(self) -> Split:
        """Return the train, dev and test items together. Train uids begin "train:" if they repeat any other."""
        if self.train_part is None or not len(self.full):
            return self.train_part or self.full
        train = self.train_part
        if not set(train.uids).isdisjoint(self.full.uids):
            train = replace(train, uids=tuple(f"train:{uid}" for uid in train.uids))
        return joined_splits(train, self.full)

    def has_field(self, name: str) -> bool:
        """Return whether a user's gold has a field of this name."""
        return any(rows.table.find(name) for rows in self.gold_rows)

    def item_field(self, name: str) -> dict[str, str]:
        """Return what a field of a user's gold, such as a topic, holds for each dev and test uid that has a value."""
        return self._field(name, "item")

    def annotator_field(self, name: str) -> dict[str, str]:
        """Return what a field of a user's gold, such as an age, holds for each annotator who has rows of their own."""
        return self._field(name, "annotator")

    def _field(self, name: str, noun: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for table, uids, annotators in [rows for rows in self.gold_rows if rows.table.find(name)] or self.gold_rows:
            found |= table.values_by(uids if noun == "item" else annotators, table.one(name, "--by"), noun)
        return found

    def rows(self, split: str) -> Indices:
        """Return where the items of the split "test", "dev" or "full" are in `full`."""
        if split not in SPLITS:
            raise UsageError(f'There is no split "{split}". Choose test, dev or full.')
        end = self.dev_size if split == "dev" and not self.is_all_dev else len(self.full)
        return np.arange(self.dev_size if split == "test" else 0, end)
