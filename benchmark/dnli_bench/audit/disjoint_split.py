"""Splitting a data set into train, dev and test files so that no annotator is in two of them."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.copying import SUFFIXES, copy_parts, suffix_of
from dnli_bench.audit.inputs import InputFile
from dnli_bench.errors import InputError
from dnli_bench.files import check_writable, write_files
from dnli_bench.records.problems import Problems
from dnli_bench.text import counted

PARTS = ("train", "dev", "test")
_ATTEMPTS = 200
_NOTABLE_MISS = 0.02  # of all rows


def _fill_part(counts: Indices, free: Indices, room: float, most: int) -> tuple[Indices, float]:
    """Choose at most `most` of the `free` annotators for a part that has `room` for so many rows.

    They are taken in order, each if they fit, and then the smallest of the rest if that brings the size nearer. The
    result is their positions in `free`, and the room that is left.
    """
    sizes, taken = counts[free], np.zeros(len(free), dtype=bool)
    waiting = np.arange(len(free))
    while most and len(waiting := waiting[sizes[waiting] <= room]):
        fitting = waiting[: min(most, np.searchsorted(sizes[waiting].cumsum(), room, side="right"))]
        taken[fitting] = True
        room -= sizes[fitting].sum()
        most -= len(fitting)
        waiting = waiting[len(fitting) :]
    rest = np.flatnonzero(~taken)
    smallest = rest[np.argmin(sizes[rest] * len(counts) + free[rest])]
    if most and (not taken.any() or sizes[smallest] < 2 * room):
        taken[smallest] = True
        room -= sizes[smallest]
    return np.flatnonzero(taken), room


def assign(annotators: Sequence[str], shares: dict[str, float], seed: int) -> dict[str, str]:
    """Return the part for each annotator, given the annotator of every row and each part's share of the rows.

    Parts are filled from the smallest up, with annotators in random order, so that a test set has many writers rather
    than one who happens to fit. The first attempt that comes closest to the requested sizes wins.
    """
    tally = Counter(annotators)
    names, parts = sorted(tally), sorted(shares, key=shares.__getitem__)
    if len(names) < len(parts):
        raise InputError(
            f"{counted(len(names), 'annotator')} cannot fill {len(parts)} disjoint parts. Set a part's size to 0."
        )
    counts, rooms = np.array([tally[name] for name in names]), [shares[part] * len(annotators) for part in parts[:-1]]
    bits, unavoidable = np.random.PCG64(seed), sum(abs(room - round(room)) for room in rooms)
    least, best = np.inf, np.zeros(len(names), dtype=int)
    for _ in range(_ATTEMPTS):
        free, chosen, miss = np.argsort(bits.random_raw(len(names))), np.full(len(names), len(rooms)), 0.0
        for index, room in enumerate(rooms):
            taken, left = _fill_part(counts, free, room, len(free) - (len(rooms) - index))
            chosen[free[taken]] = index
            free = np.delete(free, taken)
            miss += abs(left)
        if miss < least:
            least, best = miss, chosen
        if least <= unavoidable:
            break
    return {name: parts[index] for name, index in zip(names, best.tolist(), strict=True)}


@dataclass(frozen=True)
class WrittenPart:
    """One file of a split. `share` is its part of all the rows, and `asked` is the part that the user asked for."""

    path: Path
    rows: int
    share: float
    asked: float
    annotators: int


def _clear_earlier_split(output: Path, suffix: str, written: Collection[str], problems: Problems) -> None:
    """Remove the parts that an earlier split left in the folder, since they share their writers with the new parts.

    A file in another format may be the user's own, so it only gets a warning.
    """
    for part, other in itertools.product(PARTS, SUFFIXES):
        path = output / f"{part}{other}"
        if not path.exists() or (other == suffix and part in written):
            continue
        if other != suffix:
            problems.warn(f"{path}: is no part of this split, and may share its writers.")
            continue
        try:
            path.unlink()
        except OSError as error:
            raise InputError(f"{path}: is left from an earlier split ({error.strerror}). Remove it.") from error
        problems.warn(f"{path}: removed, since it was left from an earlier split.")


def write_split(
    files: Sequence[InputFile],
    shares: dict[str, float],
    output: Path,
    *,
    seed: int,
    force: bool,
    inputs: Sequence[str],
    problems: Problems,
) -> list[WrittenPart]:
    """Copy the files' rows into parts of about the given `shares`, in the folder `output`.

    No part may replace one of the paths in `inputs`, nor any other file unless `force` is set.
    """
    writers = [name for file in files for name in file.annotators]
    part_of = assign(writers, shares, seed)
    contents, suffix = copy_parts(files, part_of, problems), suffix_of(files)
    paths = {part: output / f"{part}{suffix}" for part in PARTS}
    for path in paths.values():
        check_writable(path, inputs)
        if path.exists() and not force:
            raise InputError(f"{path}: exists already. Choose another folder, or pass --force.")
    write_files({paths[part]: content for part, content in contents.items()})
    _clear_earlier_split(output, suffix, shares, problems)
    rows, people = Counter(part_of[name] for name in writers), Counter(part_of.values())
    written = [
        WrittenPart(paths[part], rows[part], rows[part] / len(writers), asked, people[part])
        for part, asked in shares.items()
    ]
    if any(abs(part.share - part.asked) > _NOTABLE_MISS for part in written):
        problems.warn("The sizes miss those asked for, because whole annotators must stay together.")
    return written
