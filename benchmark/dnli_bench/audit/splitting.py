"""Copying the input's rows into the files of a split, byte for byte and in their order.

Splitting a data set into train, dev and test files so that no annotator is in two of them.

How much of a later split was written by the writers of an earlier one.

The remedy that an audit suggests: the commands that make and check a split with no annotator on two sides.
"""

import codecs
import io
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from dnli_bench.audit.dataset import InputFile
from dnli_bench.data import Indices
from dnli_bench.io.errors import InputError, Problems
from dnli_bench.io.fields import KEY, as_name
from dnli_bench.io.files import check_writable, write_files
from dnli_bench.io.messages import counted

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")

_BYTE_ORDER_MARK = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")  # as the reader counts lines


def suffix_of(files: Sequence[InputFile]) -> str:
    """Return the suffix for the files of a split, or raise an InputError if the rows cannot be copied unchanged."""
    first = files[0]
    for file in files:
        if (file.header, file.form == "parquet") != (first.header, first.form == "parquet"):
            raise InputError(
                f"{file.name}: its format or header differs from that of {first.name}. Make them the same."
            )
        if file.form != "parquet" and any(KEY in row.fields or not row.raw for row in file.rows):
            raise InputError(f"{file.name}: its rows cannot be copied out of this layout unchanged. Use JSON Lines.")
    if first.form == "parquet":
        return ".parquet"
    if first.header is not None:
        return ".tsv" if "\t" in first.header else ".csv"
    return ".json" if any("\n" in row.raw for file in files for row in file.rows) else ".jsonl"


def _codec(file: InputFile) -> str:
    """Return a codec that encodes the file's text back to the very same bytes.

    For UTF-16 and UTF-32 it names the byte order, so that a byte order mark is kept as a character.
    """
    if file.encoding in ("utf_16", "utf_32"):
        return file.encoding + ("_le" if file.content.startswith(codecs.BOM_LE) else "_be")
    return file.encoding or "utf_8"


def _as_written(file: InputFile) -> tuple[str, list[str], str]:
    """Return what comes before a text file's rows, each row with its line end, and the file's usual line end."""
    text = file.content.decode(_codec(file))
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    lines = _LINE.findall(text.lstrip(_BYTE_ORDER_MARK).rstrip("\x1a"))
    usual_end = lines[0][1] or "\n"
    whole = [line.lstrip(_BYTE_ORDER_MARK) + (end or usual_end) for line, end in lines]
    if file.form == "json":
        return mark, [row.raw.replace("\n", usual_end) + usual_end for row in file.rows], usual_end
    rows = ["".join(whole[row.line - 1 : row.line + row.raw.count("\n")]) for row in file.rows]
    return mark + (file.header + usual_end if file.header else ""), rows, usual_end


def _text_parts(
    files: Sequence[InputFile], parts: Sequence[str], as_array: bool, problems: Problems
) -> dict[str, bytes]:
    """Return the content of each part, given the part of every row. `as_array` joins the rows as a JSON array."""
    written = [_as_written(file) for file in files]
    start, _, end = written[0]
    used = {_codec(file) for file in files if not (file.content.isascii() and _codec(file) == "utf_8")} or {"utf_8"}
    if len(used) > 1:
        problems.warn("The files differ in encoding, so the parts are written as UTF-8.")
    codec = used.pop() if len(used) == 1 else "utf_8"
    rows: dict[str, list[str]] = {part: [] for part in parts}
    all_rows = [row for _, rows_of_file, _ in written for row in rows_of_file]
    for part, row in zip(parts, all_rows, strict=True):
        rows[part].append(row)

    def joined(lines: list[str]) -> str:
        if not as_array:
            return "".join(lines)
        elements = f",{end}".join(line.rstrip() for line in lines)
        return f"[{end}{elements}{end}]{end}"

    return {part: (start + joined(lines)).encode(codec) for part, lines in rows.items()}


def _parquet_parts(files: Sequence[InputFile], parts: Sequence[str]) -> dict[str, bytes]:
    """Return the content of each part as a Parquet file, given the part of every row."""
    import pyarrow
    import pyarrow.parquet

    tables = []
    for file in files:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content)).read()
        tables.append(table.take([row.line - 1 for row in file.rows]))
        if not table.schema.equals(tables[0].schema):
            raise InputError(f"{file.name}: its columns differ from those of {files[0].name}. Make them the same.")
    whole, contents = pyarrow.concat_tables(tables), {}
    for part in dict.fromkeys(parts):
        pyarrow.parquet.write_table(whole.filter([each == part for each in parts]), out := io.BytesIO())
        contents[part] = out.getvalue()
    return contents


def copy_parts(files: Sequence[InputFile], part_of: Mapping[str, str], problems: Problems) -> dict[str, bytes]:
    """Return the content of each part of a split, given the part of each annotator."""
    suffix, parts = suffix_of(files), [part_of[name] for file in files for name in file.annotators]
    if suffix == ".parquet":
        return _parquet_parts(files, parts)
    return _text_parts(files, parts, suffix == ".json", problems)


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
