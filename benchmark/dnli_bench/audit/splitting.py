"""The audit's remedy: making and checking splits that share no writer and no example."""

import io
import itertools
import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from dnli_bench.audit.dataset import Columns, InputFile, texts_of
from dnli_bench.data import Indices
from dnli_bench.data.task import text_key
from dnli_bench.io.errors import InputError, Problems
from dnli_bench.io.fields import KEY, as_name
from dnli_bench.io.files import check_folder, foreign_file_error, replaced_folder, sha256_of
from dnli_bench.io.formats import CsvRows, JsonRows
from dnli_bench.io.messages import counted

PARTS = ("train", "dev", "test")

_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")
_RECORD = ".audit-split.json"  # the hash of each part, by which a later split knows that it may replace them
_ATTEMPTS = 200
_NOTABLE_MISS = 0.02  # of all rows
_SPLIT_NAMES = ("split", "set", "partition")
_RANDOM_TEST = 0.1
_BYTE_ORDER_MARK = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")  # as the reader counts lines


class RowKey(NamedTuple):
    """A row as splits are compared: who wrote it, and the keys of its texts, which are empty if it has none."""

    writer: str
    texts: tuple[str, ...]


class Part(NamedTuple):
    """One split of a data set."""

    name: str
    examples: list[RowKey]


def keyed_parts(files: Sequence[InputFile], columns: Columns | None, problems: Problems) -> list[Part]:
    """Return a part for each file. Without `columns`, texts are not compared.

    IDs that differ only in case count as one writer here, since a split that parts them may leak.
    """
    spellings = {name.casefold(): name for name in sorted({name for file in files for name in file.writers})}
    parts = []
    for file in files:
        texts = texts_of(file, columns) if columns else None
        if columns and texts is None:
            problems.warn(f"{file.name}: no text column was found, so only writers are compared. Name it with --text.")
        rows = zip(file.writers, texts or [()] * len(file.rows), strict=True)
        examples = [RowKey(spellings[name.casefold()], tuple(map(text_key, each))) for name, each in rows]
        parts.append(Part(file.name, examples))
    return parts


def _header(file: InputFile) -> str | None:
    """Return a table's header, which is empty if it has none, or None for a file that is no table."""
    return file.reader.header if isinstance(file.reader, CsvRows) else None


def _suffix_of(files: Sequence[InputFile]) -> str:
    """Return the suffix for the files of a split, or raise an InputError if the rows cannot be copied unchanged."""
    first = files[0]
    is_text = isinstance(first.reader, CsvRows | JsonRows)
    for file in files:
        if (type(file.reader), _header(file)) != (type(first.reader), _header(first)):
            raise InputError(f"{file.name}: its format or header is not that of {first.name}. Make them the same.")
        if is_text and any(KEY in row.fields or not row.raw for row in file.rows):
            raise InputError(f"{file.name}: its rows cannot be copied out of this layout unchanged. Use JSON Lines.")
    if not is_text:
        return ".parquet"
    if (header := _header(first)) is not None:
        return ".tsv" if "\t" in header else ".csv"
    return ".json" if any("\n" in row.raw for file in files for row in file.rows) else ".jsonl"


def _codec(file: InputFile) -> str:
    """Return a codec that keeps a byte order mark as a character, and so gives back the file's very bytes."""
    encoding = json.detect_encoding(file.content).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if file.content.startswith(b"\xff\xfe") else "-be")
    return encoding


def _as_written(file: InputFile) -> tuple[str, list[str], str]:
    """Return what comes before a text file's rows, each row with its line end, and the file's usual line end."""
    text = file.content.decode(_codec(file))
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    lines = _LINE.findall(text.lstrip(_BYTE_ORDER_MARK).rstrip("\x1a"))
    usual_end = lines[0][1] or "\n"
    whole = [line.lstrip(_BYTE_ORDER_MARK) + (end or usual_end) for line, end in lines]
    if isinstance(file.reader, JsonRows) and not file.reader.is_json_lines:
        return mark, [row.raw.replace("\n", usual_end) + usual_end for row in file.rows], usual_end
    rows = ["".join(whole[row.line - 1 : row.line + row.raw.count("\n")]) for row in file.rows]
    return mark + (header + usual_end if (header := _header(file)) else ""), rows, usual_end


def _text_parts(
    files: Sequence[InputFile], parts: Sequence[str | None], as_array: bool, problems: Problems
) -> dict[str, bytes]:
    """Return the content of each part, given the part, if any, of every row. `as_array` makes a JSON array."""
    written = [_as_written(file) for file in files]
    start, _, end = written[0]
    used = {_codec(file) for file in files if not (file.content.isascii() and _codec(file) == "utf-8")}
    if len(used) > 1:
        problems.warn("The files differ in encoding, so the parts are written as UTF-8.")
    codec = used.pop() if len(used) == 1 else "utf-8"
    rows, contents = [row for _, rows_of_file, _ in written for row in rows_of_file], {}
    for part in dict.fromkeys(filter(None, parts)):
        lines = [row for row, each in zip(rows, parts, strict=True) if each == part]
        if as_array:
            lines = [f"[{end}", f",{end}".join(map(str.rstrip, lines)), f"{end}]{end}"]
        contents[part] = (start + "".join(lines)).encode(codec)
    return contents


def _parquet_parts(files: Sequence[InputFile], parts: Sequence[str | None]) -> dict[str, bytes]:
    """Return the content of each part as a Parquet file, given the part, if any, of every row."""
    import pyarrow
    import pyarrow.parquet

    tables = []
    for file in files:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content)).read()
        tables.append(table.take([row.line - 1 for row in file.rows]))
        if not table.schema.equals(tables[0].schema):
            raise InputError(f"{file.name}: its columns differ from those of {files[0].name}. Make them the same.")
    whole, contents = pyarrow.concat_tables(tables), {}
    for part in dict.fromkeys(filter(None, parts)):
        pyarrow.parquet.write_table(whole.filter([each == part for each in parts]), out := io.BytesIO())
        contents[part] = out.getvalue()
    return contents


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


def _assign(annotators: Sequence[str], shares: dict[str, float], seed: int) -> dict[str, str]:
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


def _without_repeats(examples: Sequence[RowKey], parts: Sequence[str], problems: Problems) -> list[str | None]:
    """Return the part of each row, or None for a row whose texts are also in a later part."""
    last: dict[tuple[str, ...], str] = {}
    for example, part in zip(examples, parts, strict=True):
        last[example.texts] = max(part, last.get(example.texts, part), key=PARTS.index)
    kept = [
        part if not example.texts or last[example.texts] == part else None
        for example, part in zip(examples, parts, strict=True)
    ]
    remedy = "If the texts are not what the writers wrote, name those with --text, or pass --writers-only."
    for part in sorted(set(parts) - set(kept)):
        raise InputError(f"Every row of the {part} part has the texts of a row in a later part. {remedy}")
    if repeats := kept.count(None):
        problems.warn(f"Left out {counted(repeats, 'row')} whose texts are also in a later part. {remedy}")
    return kept


def _earlier_split(output: Path) -> list[Path]:
    """Return the files that an earlier split wrote into the folder, and that are still as it wrote them."""
    try:
        hashes = dict(json.loads((output / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []
    paths = [output / f"{part}{suffix}" for part in PARTS for suffix in _SUFFIXES]
    return [output / _RECORD, *(path for path in paths if path.is_file() and sha256_of(path) == hashes.get(path.name))]


def write_split(
    files: Sequence[InputFile],
    shares: dict[str, float],
    output: Path,
    *,
    columns: Columns | None,
    seed: int,
    force: bool,
    problems: Problems,
) -> list[list[str]]:
    """Copy the files' rows into parts of about the given `shares`, in the folder `output`.

    `columns` is as for `keyed_parts`. With `force` an earlier split is replaced whole, but never any other file.
    The result has a row of cells for each part: its file, rows, share, the share asked for, and its writers.
    """
    suffix, earlier = _suffix_of(files), _earlier_split(output)
    check_folder(output, earlier)
    paths = {part: output / f"{part}{suffix}" for part in PARTS}
    for path in paths.values():
        if path.exists() and path not in earlier:
            raise foreign_file_error(path)
    if earlier[1:] and not force:
        raise InputError(f"{earlier[1]}: exists already. Choose another folder, or pass --force.")

    examples = [example for part in keyed_parts(files, columns, problems) for example in part.examples]
    part_of = _assign([example.writer for example in examples], shares, seed)
    parts = _without_repeats(examples, [part_of[example.writer] for example in examples], problems)
    if suffix == ".parquet":
        contents = _parquet_parts(files, parts)
    else:
        contents = _text_parts(files, parts, suffix == ".json", problems)
    with replaced_folder(output, earlier) as draft:
        for part, content in contents.items():
            (draft / paths[part].name).write_bytes(content)
        hashes = {path.name: sha256_of(path) for path in sorted(draft.iterdir())}
        (draft / _RECORD).write_text(json.dumps(hashes), encoding="utf-8")
    for part, other in itertools.product(PARTS, _SUFFIXES):
        if other != suffix and (path := output / f"{part}{other}").exists():
            problems.warn(f"{path}: is no part of this split, and may share its writers.")

    written = []
    for part, asked in shares.items():
        writers = [example.writer for example, each in zip(examples, parts, strict=True) if each == part]
        share = len(writers) / len(examples)
        if abs(share - asked) > _NOTABLE_MISS:
            problems.warn("The sizes miss those asked for. Each annotator's rows must stay together.")
        written.append(
            [str(paths[part]), f"{len(writers):,}", f"{share:.1%}", f"{asked:.1%}", f"{len(set(writers)):,}"]
        )
    return written


@dataclass(frozen=True)
class Overlap:
    """What the split `later` shares with `earlier`.

    Of its `examples`, the `shared_examples` are by someone who also wrote in `earlier`, and make up `share` of them.
    The `repeated_examples` have the texts of an example there, and are None if no texts were compared.
    """

    earlier: str
    later: str
    examples: int
    shared_examples: int
    shared_annotators: int
    share: float
    repeated_examples: int | None


def overlaps(parts: Sequence[Part]) -> list[Overlap]:
    """Return the overlap of every pair of splits, which are given from the earliest to the latest."""
    found = []
    for earlier, later in itertools.combinations(parts, 2):
        writers, texts = map(set, zip(*earlier.examples, strict=True))
        shared, size = [each.writer for each in later.examples if each.writer in writers], len(later.examples)
        compared = [each.texts for each in later.examples if each.texts]
        repeated = sum(each in texts for each in compared) if compared and any(texts) else None
        found.append(
            Overlap(earlier.name, later.name, size, len(shared), len(set(shared)), len(shared) / size, repeated)
        )
    return found


def _stage(name: str) -> int | None:
    """Return 0 if a split's name says training, 1 if it says dev, 2 if it says test, and else None."""
    words = re.findall("[a-z]+", name.casefold())
    stages = ({"train", "training"}, {"dev", "val", "valid", "validation"}, {"test", "testing"})
    return next((stage for stage, names in enumerate(stages) if names.intersection(words)), None)


def _splits_in(files: Sequence[InputFile], columns: Columns) -> list[Part]:
    """Return the data's splits: its files, or the parts that a single file's split column names.

    Where their names tell, training comes first and test last.
    """
    parts = keyed_parts(files, columns, Problems())
    if len(files) == 1 and (field := files[0].table.usual(_SPLIT_NAMES)):
        by_name: dict[str, list[RowKey]] = {}
        for row, example in zip(files[0].rows, parts[0].examples, strict=True):
            by_name.setdefault(as_name(field.of(row.fields)) or "", []).append(example)
        named = [Part(name, examples) for name, examples in by_name.items() if _stage(name) is not None]
        parts = named if len(named) > 1 else parts

    def place(part: Part) -> int:
        stage = _stage(PurePath(part.name).name)
        return 1 if stage is None else stage

    return sorted(parts, key=place)


@dataclass(frozen=True)
class Splits:
    """What an audit says of the data's splits, and the shell `commands` that split it anew and check the result.

    `random_share` is the share of a random test set that would be by writers of the rest. There is no command where
    there is an `obstacle`, or where the splits are apart already.
    """

    overlaps: list[Overlap]
    random_share: float
    commands: Sequence[str] = ()
    obstacle: str | None = None

    @property
    def shown(self) -> Overlap:
        """The overlap of the last split with the first or, if they share no writer, the largest of any two."""
        outer = [overlap for overlap in self.overlaps if overlap.earlier == self.overlaps[0].earlier][-1]
        return outer if outer.share else max([outer, *self.overlaps], key=lambda overlap: overlap.share)

    @property
    def are_apart(self) -> bool:
        return bool(self.overlaps) and not any(each.share or each.repeated_examples for each in self.overlaps)


def splits_of(
    files: Sequence[InputFile], columns: Columns, data: Sequence[str], flags: Sequence[str], beside: Path
) -> Splits:
    """Return what to say of the audited files' splits. The remedy's parts go into a new folder in `beside`.

    `data` and `flags` are the audit's own arguments.
    """
    parts = _splits_in(files, columns)
    counts = Counter(example.writer for part in parts for example in part.examples).values()
    found = Splits(overlaps(parts), sum(count * (1 - _RANDOM_TEST ** (count - 1)) for count in counts) / sum(counts))
    if found.are_apart:
        return found
    if not all(file.is_stored for file in files):
        return replace(found, obstacle="It came through a pipe. Save it to a file.")
    try:
        suffix = _suffix_of(files)
    except InputError as error:
        return replace(found, obstacle=str(error))
    names = itertools.chain(["splits"], (f"splits-{number}" for number in itertools.count(2)))
    folder = next(beside / name for name in names if not (beside / name).exists())
    has_dev = len(counts) > 2
    paths = [str(folder / f"{part}{suffix}") for part in PARTS if has_dev or part != "dev"]

    def command(name: str, arguments: Sequence[str], *options: str) -> str:
        safe = [f"./{path}" if path.startswith("-") else path for path in arguments]
        return shlex.join(["dnli-bench", name, *safe, *flags, *options])

    sizes = "80,10,10" if has_dev else "80,0,20"
    commands = [command("audit-split", data, "--sizes", sizes, "-o", str(folder)), command("audit-overlap", paths)]
    return replace(found, commands=commands)
