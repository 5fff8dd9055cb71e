"""Splits in which no annotator is on two sides, and the commands that make and check them."""

import itertools
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.copying import suffix_of
from dnli_bench.audit.inputs import InputFile
from dnli_bench.audit.overlap import Overlap
from dnli_bench.errors import InputError
from dnli_bench.text import counted

PARTS = ("train", "dev", "test")
_ATTEMPTS = 200


def _filled(counts: Indices, free: Indices, room: float, most: int) -> tuple[Indices, float]:
    """Which of the `free` annotators go in, as positions among them, and the room that is left.

    They are taken in order, each if they fit, and then the smallest of the rest if that brings the size nearer.
    """
    sizes, taken = counts[free], np.zeros(len(free), dtype=bool)
    waiting = np.arange(len(free))
    while most and len(waiting := waiting[sizes[waiting] <= room]):
        run = waiting[: min(most, np.searchsorted(sizes[waiting].cumsum(), room, side="right"))]
        taken[run], room, most, waiting = True, room - sizes[run].sum(), most - len(run), waiting[len(run) :]
    rest = np.flatnonzero(~taken)
    smallest = rest[np.argmin(sizes[rest] * len(counts) + free[rest])]
    if most and (not taken.any() or sizes[smallest] < 2 * room):
        taken[smallest], room = True, room - sizes[smallest]
    return np.flatnonzero(taken), room


def assign(annotators: Sequence[str], shares: dict[str, float], seed: int) -> dict[str, str]:
    """The part for each annotator.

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
            taken, left = _filled(counts, free, room, len(free) - (len(rooms) - index))
            chosen[free[taken]], free, miss = index, np.delete(free, taken), miss + abs(left)
        if miss < least:
            least, best = miss, chosen
        if least <= unavoidable:
            break
    return {name: parts[index] for name, index in zip(names, best.tolist(), strict=True)}


@dataclass(frozen=True)
class Remedy:
    """Shell commands that split this very data and check the result, and the `advice` that goes with them.

    There is no command where something stands in the way, or where the data `is_split` in that way already.
    """

    commands: list[str]
    advice: str
    is_split: bool = False


def remedy_for(
    files: Sequence[InputFile], shared: Sequence[Overlap], data: Sequence[str], flags: Sequence[str], beside: Path
) -> Remedy:
    """Return the remedy for files whose splits have `shared` writers. The parts go into a new folder in `beside`.

    `data` and `flags` are the audit's own arguments.
    """
    if shared and not any(overlap.shared_examples for overlap in shared):
        advice = (
            "These splits share no writer already, so a score on one of them cannot come from having trained on its "
            "writers in another. Keep them. Findings are about the data as a whole, and no split changes them."
        )
        return Remedy([], advice, is_split=True)
    if not all(file.is_stored for file in files):
        return Remedy([], "The data came through a pipe. Save it to a file, and give that to `dnli-bench audit-split`.")
    try:
        suffix = suffix_of(files)
    except InputError as error:
        return Remedy([], f"`dnli-bench audit-split` cannot split this data as it is. {error}")
    names = itertools.chain(["splits"], (f"splits-{number}" for number in itertools.count(2)))
    folder = next(beside / name for name in names if not (beside / name).exists())
    has_dev = len({name for file in files for name in file.annotators}) > 2
    parts = [str(folder / f"{part}{suffix}") for part in PARTS if has_dev or part != "dev"]

    def command(name: str, paths: Sequence[str], *options: str) -> str:
        safe = [f"./{path}" if path.startswith("-") else path for path in paths]
        return shlex.join(["dnli-bench", name, *safe, *flags, *options])

    sizes = "80,10,10" if has_dev else "80,0,20"
    commands = [command("audit-split", data, "--sizes", sizes, "-o", str(folder)), command("audit-overlap", parts)]
    advice = "Split the data so that nobody writes for two parts, then check the parts. Run these where the audit ran."
    if not shared:
        advice += " If this is one part of a split already, give all its parts to `dnli-bench audit-overlap` instead."
    return Remedy(commands, advice)
