"""How much of a later split was written by the writers of an earlier one."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from dnli_bench.audit.inputs import InputFile
from dnli_bench.records.cells import as_name

_SPLIT_NAMES = ("split", "set", "partition")
_RANDOM_TEST = 0.1


class SplitWriters(NamedTuple):
    """One split of a data set, with the annotator of each of its examples."""

    name: str
    annotators: Sequence[str]


@dataclass(frozen=True)
class Overlap:
    """How many examples of `later` were written by someone who also wrote in `earlier`."""

    earlier: str
    later: str
    examples: int
    shared_examples: int
    shared_annotators: int
    share: float


def overlaps(parts: Sequence[SplitWriters | InputFile]) -> list[Overlap]:
    """Return the overlap of every pair of splits, which are given from the earliest to the latest."""
    found = []
    for earlier, later in itertools.combinations(parts, 2):
        both = set(earlier.annotators) & set(later.annotators)
        shared, size = sum(annotator in both for annotator in later.annotators), len(later.annotators)
        found.append(Overlap(earlier.name, later.name, size, shared, len(both), shared / size))
    return found


def _stage(name: str) -> int | None:
    """Return 0 if a split's name says training, 1 if it says dev, 2 if it says test, and else None."""
    words = re.findall("[a-z]+", name.casefold())
    stages = ({"train", "training"}, {"dev", "val", "valid", "validation"}, {"test", "testing"})
    return next((stage for stage, names in enumerate(stages) if names.intersection(words)), None)


def splits_of(files: Sequence[InputFile]) -> list[SplitWriters]:
    """Return the data's splits: its files, or the parts that a single file's split column names.

    Where their names tell, training comes first and test last.
    """
    parts = [SplitWriters(file.name, file.annotators) for file in files]
    if len(files) == 1 and (field := files[0].fields.usual(_SPLIT_NAMES)):
        by_name: dict[str, list[str]] = {}
        for row, annotator in zip(files[0].rows, files[0].annotators, strict=True):
            by_name.setdefault(as_name(field.of(row.fields)) or "", []).append(annotator)
        parts = [SplitWriters(name, people) for name, people in by_name.items() if _stage(name) is not None] or parts

    def place(part: SplitWriters) -> int:
        stage = _stage(PurePath(part.name).name)
        return 1 if stage is None else stage

    return sorted(parts, key=place)


def overlap_sentence(parts: Sequence[SplitWriters]) -> str:
    """Return a sentence on how far the last split shares writers with the first, or else any two splits do.

    For data with no splits, it says what a random split would be expected to give.
    """
    if len(parts) > 1:
        (found,) = overlaps([parts[0], parts[-1]])
        if not found.shared_examples:
            found = max([found, *overlaps(parts)], key=lambda overlap: overlap.share)
        return (
            f"{found.shared_examples:,} of the {found.examples:,} examples in {found.later} ({found.share:.1%}) are by "
            f"people who also wrote for {found.earlier}."
        )
    counts = Counter(parts[0].annotators).values()
    share = sum(count * (1 - _RANDOM_TEST ** (count - 1)) for count in counts) / sum(counts)
    return (
        f"No splits were given. If a random tenth of this data were the test set, about {share:.0%} of it would be by "
        "people who also wrote training examples."
    )
