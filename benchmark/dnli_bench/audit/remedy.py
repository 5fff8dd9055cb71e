"""Splits in which no annotator is on two sides, and measuring the overlap of existing ones."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.audit.authored import AuthoredFile
from dnli_bench.errors import InputError
from dnli_bench.records.rows import KEY
from dnli_bench.text import counted

_ATTEMPTS = 200


@dataclass(frozen=True)
class Overlap:
    """How many examples of `later` were written by someone who also wrote in `earlier`."""

    earlier: str
    later: str
    examples: int
    shared_examples: int
    shared_annotators: int
    share: float


def overlaps(files: Sequence[AuthoredFile]) -> list[Overlap]:
    found = []
    for earlier, later in itertools.combinations(files, 2):
        both = set(earlier.annotators) & set(later.annotators)
        shared, size = sum(annotator in both for annotator in later.annotators), len(later.annotators)
        found.append(Overlap(earlier.name, later.name, size, shared, len(both), shared / size))
    return found


def assign(annotators: Sequence[str], shares: dict[str, float], seed: int) -> dict[str, str]:
    """The part for each annotator.

    Parts are filled from the smallest up, with annotators in random order, so that a test set has many writers rather
    than one who happens to fit. The attempt closest to the requested sizes wins.
    """
    counts = Counter(annotators)
    names, parts = sorted(counts), sorted(shares, key=shares.__getitem__)
    if len(names) < len(parts):
        raise InputError(
            f"{counted(len(names), 'annotator')} cannot fill {len(parts)} disjoint parts. Set a part's size to 0."
        )
    bits, attempts = np.random.PCG64(seed), []
    for _ in range(_ATTEMPTS):
        free = dict.fromkeys(names[index] for index in np.argsort(bits.random_raw(len(names))))
        chosen, miss = {}, 0.0
        for index, part in enumerate(parts[:-1]):
            room, spare = shares[part] * len(annotators), len(free) - (len(parts) - 1 - index)
            taken: list[str] = []
            for name in free:
                if len(taken) < spare and counts[name] <= room:
                    taken.append(name)
                    room -= counts[name]
            nearest = min((name for name in free.keys() - set(taken)), key=lambda name: (counts[name], name))
            if len(taken) < spare and (not taken or counts[nearest] < 2 * room):
                taken.append(nearest)
                room -= counts[nearest]
            for name in taken:
                chosen[name] = part
                del free[name]
            miss += abs(room)
        attempts.append((miss, chosen | dict.fromkeys(free, parts[-1])))
    return min(attempts, key=lambda attempt: attempt[0])[1]


def split_texts(files: Sequence[AuthoredFile], part_of: dict[str, str]) -> dict[str, tuple[str, str]]:
    """For each part, a file name and its text: the rows as they were written, in their order."""
    header = files[0].header
    rows = [
        (part_of[annotator], row) for file in files for row, annotator in zip(file.rows, file.annotators, strict=True)
    ]
    if other := next((file for file in files if file.header != header), None):
        raise InputError(
            f"{other.name}: its format or header differs from that of {files[0].name}. Make them the same."
        )
    if any(KEY in row.fields or not row.raw for _, row in rows):
        raise InputError(f"{files[0].name}: its rows cannot be copied out of this layout unchanged. Use JSON Lines.")
    as_array = header is None and any("\n" in row.raw for _, row in rows)
    suffix = ".json" if as_array else ".jsonl" if header is None else ".tsv" if "\t" in header else ".csv"
    texts = {}
    for part in set(part_of.values()):
        lines = [row.raw for owner, row in rows if owner == part]
        text = "[\n" + ",\n".join(lines) + "\n]" if as_array else "\n".join([header, *lines] if header else lines)
        texts[part] = (part + suffix, text + "\n")
    return texts
