"""The data that the audit of writers learns from: each example's texts, its answer, and who wrote it."""

import io
import re
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from dnli_bench.data import Indices, layouts
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.data.task import PAIR, SINGLE, TEXT_NAMES
from dnli_bench.data.votes import read_votes
from dnli_bench.io.errors import InputError, Problems, RowError, UsageError
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    JOINED,
    UID_NAMES,
    WRAPPERS,
    Field,
    as_collection,
    as_name,
    joined_names,
    plain,
)
from dnli_bench.io.formats import Expected, Row, rows_in
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import DataFile, PathLike, Source, name_of, obtain, read_bytes
from dnli_bench.io.tables import FileTable, read_table

Matrix: TypeAlias = NDArray[np.float32]

OPENBOOKQA = DataFile(
    "openbookqa/OpenBookQA-V1-Sep2018.zip",
    "82368cf05df2e3b309c17d162e10b888b4d768fad6e171e0a041954c8553be46",
    1446098,
    (
        "https://s3-us-west-2.amazonaws.com/ai2-website/data/",
        "https://ai2-public-datasets.s3.amazonaws.com/open-book-qa/",
    ),
    "OpenBookQA is by Mihaylov et al. (2018); its archive states no licence.",
)
_OPENBOOKQA_PART = "OpenBookQA-V1-Sep2018/Data/Additional/{}_complete.jsonl"
_WRITER_NAMES = (*ANNOTATOR_NAMES, "writer", "writer_id", "author", "author_id")
_LABEL_NAMES = ("gold_label", "label", "answerkey", "answer_key", "answer", "class", "target")
_QUESTION_NAMES = ("question_stem", "question", "stem")
_CHOICES_NAMES = ("question_choices", "choices", "options", "endings")
_ID_NAMES = (*UID_NAMES, "qid", "question_id")
_TEXTS = (name for names in TEXT_NAMES.values() for name in names)
_KNOWN = {*_WRITER_NAMES, *_LABEL_NAMES, *_QUESTION_NAMES, *_CHOICES_NAMES, *_ID_NAMES, *_TEXTS}

_NOBODY = {"null", "none", "nan", "n/a", "na"}
_INITIALS = re.compile("[A-Z]{2,3}")
_DIGIT = re.compile(r"\d")

MIN_EXAMPLES = 50
_MAX_CLASSES = 100
_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|answer)_?[0-9a-h]|[a-h]")
_STOCK_SHARE, _STOCK_ROWS = 0.05, 20


class Writing(NamedTuple):
    """One example as its writer met it: the text that they were `given`, if any, and the texts that they wrote."""

    given: str
    written: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LearningTask:
    """What a learner is to predict from each example's texts.

    `answers` are classes or, where there are `choices`, positions among them. `writer_ids`, if given, are shown to the
    learner.
    """

    texts: tuple[tuple[str, ...], ...]
    choices: tuple[tuple[str, ...], ...] | None
    answers: Indices
    writer_ids: Indices | None = None

    def writing(self, row: int) -> Writing:
        """Return one example as its writer met it.

        Of a pair, the writer was given the first text and wrote the second. Choices are always the writer's own.
        """
        *given, last = self.texts[row]
        return Writing(" ".join(given), (last, " ; ".join(self.choices[row])) if self.choices else (last,))


@dataclass(frozen=True, eq=False)
class Trial:
    """One training of a learner. `train` and `test` are the indices of the task's examples on each side."""

    task: LearningTask
    train: Indices
    test: Indices
    seed: int


class Learner(Protocol):
    """A kind of model that the experiments can train and test."""

    name: str

    def predict(self, runs: Sequence[Trial], what: str) -> list[Indices]:
        """Train afresh on each run's train rows, and return its answers on its test rows.

        `what` names the work in the progress bar.
        """


@runtime_checkable
class FixedFeatures(Protocol):
    """A learner whose features do not depend on the answers, so that it can be refitted for every shuffle of them."""

    def similarity(self, writings: Sequence[Writing]) -> Matrix:
        """Return the inner products, as (n, n), of the examples' features, which have about unit length."""


@dataclass(frozen=True)
class Columns:
    """The columns that the user named for the audit. Any other is looked for under its usual names."""

    annotator: str | None = None
    label: str | None = None
    text: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    id: str | None = None
    annotators_file: str | None = None
    skip_unknown: bool = False

    @property
    def expected(self) -> Expected:
        """Return what tells a file's header: the usual names, and those that the user gave."""
        stated = [name for name in (self.annotator, self.label, self.id, *self.text, *self.choices) if name]
        named = {plain(piece) for name in stated for piece in (name, *name.split("+"), name.partition(".")[0])}
        return Expected(
            lambda name: name in _KNOWN or name in named, "Name your columns with --annotator, --text and --label."
        )

    @property
    def flags(self) -> list[str]:
        """Return the arguments that make another command find the same annotators and texts."""
        given = [("--annotator", self.annotator), ("--annotators", self.annotators_file), ("--id", self.id)]
        given += [*(("--text", name) for name in self.text), *(("--choices", name) for name in self.choices)]
        flags = [word for flag, value in given if value for word in (flag, value)]
        return [*flags, "--skip-unknown"] if self.skip_unknown else flags


@dataclass(frozen=True)
class InputFile:
    """A file to audit. `content` is its bytes, decompressed, and `is_stored` says that it can be read again.

    Its `reader` gave the `rows`, of which only those are kept that have one of the `writers`.
    """

    name: str
    content: bytes
    is_stored: bool
    reader: Iterable[Row]
    rows: list[Row]
    writers: Sequence[str] = ()

    @cached_property
    def table(self) -> FileTable:
        return FileTable.of(self.name, self.rows)


def _read(name: str, content: bytes, is_stored: bool, columns: Columns, problems: Problems) -> InputFile:
    rows = list(reader := rows_in(Source.of(name, content), columns.expected, problems))
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{name}: holds no rows. Check the path.")
    return InputFile(name, content, is_stored, reader, rows)


def _read_map(path: str, columns: Columns, problems: Problems) -> dict[str, str]:
    """Return the writer of each example's id, from a JSON object or a table of two columns."""
    table = read_table(path, Expected(columns.expected.is_field, "Begin it with the header: id,annotator"), problems)
    uid = table.find("@key") or table.find(columns.id or "id") or table.usual(_ID_NAMES)
    who = table.find("@value") or table.find(columns.annotator or "annotator") or table.usual(_WRITER_NAMES)
    if uid is None or who is None:
        raise InputError(f'{table.source}: needs the columns "id" and "annotator", and has {table}. Rename them.')
    return table.values_by(table.column(uid).map(as_name), who, "id")


def _writer_field(table: FileTable, columns: Columns) -> Field:
    """Return the field that names each row's writer or, where a map of writers is joined, its id."""
    if columns.annotators_file:
        usual = table.usual(_ID_NAMES) or table.uid() or table.find("<index>")
        if field := table.one(columns.id, "--id") if columns.id else usual:
            return field
        raise InputError(f"{table.source}: no id column to join --annotators on, among {table}. Name it with --id.")
    if columns.annotator:
        return table.one(columns.annotator, "--annotator")
    if not (found := table.all_usual(_WRITER_NAMES, WRAPPERS)):
        remedy = "Name it with --annotator, or join IDs with --annotators MAP."
        raise InputError(f"{table.source}: no annotator column among {table}. {remedy}")
    if len(found) > 1:
        names = some([field.name for field in found])
        raise InputError(f"{table.source}: {names} could each be the writer. Say which with --annotator.")
    return found[0]


def _ids_in(cell: Any) -> list[str]:
    """Return the IDs that a cell holds. 11, 11.0, "11.0" and [11] all hold "11"."""
    value = as_collection(cell)
    return [name for each in (value if isinstance(value, list | dict) else [value]) if (name := as_name(each))]


def _ids_for_nobody(ids: Collection[str], skip_unknown: bool, problems: Problems) -> set[str]:
    """Return the IDs that mark a missing value, such as "null". Among initials, "NA" is a person too."""
    nobody = {name for name in ids if name.casefold() in _NOBODY}
    others = set(ids) - nobody
    if "NA" in nobody and others and all(map(_INITIALS.fullmatch, others)) and not skip_unknown:
        problems.warn('"NA" is taken as initials, like the other IDs. If it means none, pass --skip-unknown.')
        nobody.remove("NA")
    return nobody


def _joined_ids(ids: Collection[str], problems: Problems) -> set[str]:
    """Return the IDs that are several in one text, as "w1,w2" is and "Smith, Jo" is not.

    Such texts are lists if their pieces are numbered, or if one piece is seen both first (or alone) and further on.
    """
    marked = {name: [*filter(None, JOINED.split(name))] for name in ids if JOINED.search(name)}
    spaced = {name: name.split() for name in ids if all(map(_DIGIT.search, name.split()))}
    pieces = {name: marked.get(name) or spaced.get(name) or [name] for name in ids}
    leading = {first for first, *_ in pieces.values()}
    are_numbered = bool(marked) and all(_DIGIT.search(piece) for each in marked.values() for piece in each)
    if are_numbered or any(leading.intersection(later) for _, *later in pieces.values()):
        return {name for name in ids if len(pieces[name]) > 1}
    if marked:
        problems.warn(f"IDs such as {quoted(min(marked))} count as one person each. If they list several, name one.")
    return set()


def _warn_of_look_alikes(ids: Collection[str], problems: Problems) -> None:
    """Warn of IDs that a spreadsheet or a typist may have changed. They may be two people's, so they stay apart."""
    spellings = defaultdict(list)
    for name in sorted(ids):
        spellings[re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold().lstrip("0")].append(name)
    if alike := [name for each in spellings.values() if len(each) > 1 for name in each]:
        problems.warn(
            f"The IDs {some(alike)} differ only in case, leading zeros or punctuation, so the experiments count them "
            "as different people. Unify them if they are not."
        )


def _with_writers(files: Sequence[InputFile], columns: Columns, problems: Problems) -> Iterator[InputFile]:
    """Yield each file with its rows' writers, and without the rows that have none."""
    fields = [_writer_field(file.table, columns) for file in files]
    cells = [file.table.column(field).at() for file, field in zip(files, fields, strict=True)]
    if columns.annotators_file:
        writer_of = _read_map(columns.annotators_file, columns, problems)
        cells = [[writer_of.get(as_name(uid) or "") for uid in of_file] for of_file in cells]
    ids = {name for of_file in cells for cell in of_file for name in _ids_in(cell)}
    nobody, joined = _ids_for_nobody(ids, columns.skip_unknown, problems), _joined_ids(ids, problems)
    _warn_of_look_alikes(ids - nobody, problems)
    for file, field, of_file in zip(files, fields, cells, strict=True):
        where, rows, writers = quoted(columns.annotators_file or field.name), [], []
        for at, cell in enumerate(of_file):
            if len(names := _ids_in(cell)) > 1 or joined.intersection(names):
                raise InputError(
                    f"{file.table.place(at)}: {where} is a list, {quoted(cell)}, and an example has one writer. These "
                    "may be the people who labelled it. Name the writer's column with --annotator, or write a row for "
                    "each."
                )
            if names and names[0] not in nobody:
                rows.append(file.rows[at])
                writers.append(names[0])
            elif not columns.skip_unknown:
                fault = f"is {quoted(names[0])}, taken as missing" if names else "is missing"
                message = f"the annotator ID in {where} {fault}. Fill it in, or pass --skip-unknown."
                problems.add("No annotator", file.table.place(at), message)
        problems.raise_if_any()
        if not rows:
            raise InputError(f"{file.name}: no row has an annotator. Check --annotator, or the ids in --annotators.")
        if left_out := len(file.rows) - len(rows):
            taken = f" ({some(sorted(nobody))} taken as missing)" if nobody else ""
            problems.warn(f"{file.name}: left out {counted(left_out, 'row')} with no annotator{taken}.")
        yield replace(file, rows=rows, writers=writers)


def is_openbookqa(paths: Sequence[str]) -> bool:
    """Return whether the paths are the one name that stands for OpenBookQA's files."""
    return [path.casefold() for path in paths] == ["openbookqa"]


def read_inputs(
    paths: Sequence[str], columns: Columns, problems: Problems, data_dir: PathLike | None = None
) -> list[InputFile]:
    """Return the files with their writers. The name `openbookqa` stands for its train, dev and test files."""
    if is_openbookqa(paths):
        with zipfile.ZipFile(io.BytesIO(obtain(OPENBOOKQA, data_dir))) as archive:
            parts = {part: archive.read(_OPENBOOKQA_PART.format(part)) for part in ("train", "dev", "test")}
        sources = [(f"openbookqa:{part}", content, True) for part, content in parts.items()]
    else:
        sources = [(name_of(path), read_bytes(path)[0], path != "-" and Path(path).is_file()) for path in paths]
    return list(_with_writers([_read(*source, columns, problems) for source in sources], columns, problems))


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


def numbered(keys: Iterable[Hashable]) -> Indices:
    """Return a number for each key, counting from 0, that is the same for equal keys."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _normalised(text: str) -> str:
    return " ".join(text.casefold().split())


def group_examples(texts: Sequence[tuple[str, ...]], writers: Indices) -> Grouping:
    """Return the grouping of examples, given each one's writer and its texts, the premise or question first."""
    first = numbered(_normalised(each[0]) for each in texts)
    people = np.bincount(np.unique(np.column_stack([first, writers]), axis=0)[:, 0])
    is_stock = (np.bincount(first) > max(_STOCK_ROWS, _STOCK_SHARE * len(texts))) & (people > 1)
    stock = np.where(is_stock[first], first + 1, 0)
    group = numbered(
        tuple(map(_normalised, each)) if alone else number
        for each, number, alone in zip(texts, first, stock, strict=True)
    )
    return Grouping(group, numbered(zip(group.tolist(), writers.tolist(), strict=True)), stock)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The examples to audit.

    `writers` holds each example's annotator by rank, where 0 wrote the most. `read` says how the files were taken.
    """

    name: str
    task: LearningTask
    class_names: tuple[str, ...]
    annotators: tuple[str, ...]
    writers: Indices
    grouping: Grouping
    read: str

    def __len__(self) -> int:
        return len(self.writers)


class _Example(NamedTuple):
    """A row that has an answer. `names` are what the file calls its `choices`, if anything."""

    texts: tuple[str, ...]
    choices: tuple[str, ...]
    label: str
    writer: str
    names: tuple[str, ...]
    place: str


def _text_fields(table: FileTable, columns: Columns) -> tuple[list[Field], list[Field]]:
    """Return the fields of an example's texts and those of its choices. Either may be empty."""
    found = {} if columns.text else layouts.find_texts(table, layouts.Stated())
    pair, single = ([field for role in roles for field in found.get(role, ())] for roles in (PAIR, SINGLE))
    texts = [field for name in columns.text for field in table.named(name, "--text")]
    texts = texts or pair or table.all_usual(_QUESTION_NAMES, WRAPPERS)[:1] or (single if len(single) == 1 else [])
    if len(texts) > 2:
        raise UsageError("--text takes one column, or two for a sentence pair.")
    lettered = [Field(key) for key in sorted(table.keys, key=plain) if _CHOICE_COLUMN.fullmatch(plain(key))]
    lettered = [field for field in lettered if field not in texts and not pair]
    choices = [field for name in columns.choices for field in table.named(name, "--choices")]
    return texts, choices or table.all_usual(_CHOICES_NAMES, WRAPPERS)[:1] or (lettered if len(lettered) > 1 else [])


def _choices(row: Mapping[str, Any], fields: list[Field]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the texts of a row's choices, and the names that its answer may call them by."""
    if not fields:
        return (), ()
    value: Any = as_collection(fields[0].of(row)) if len(fields) == 1 else [field.of(row) for field in fields]
    names: Any = [field.last_key for field in fields]
    if isinstance(value, dict):
        value, names = (value["text"], value.get("label")) if "text" in value else (list(value.values()), list(value))
    elif isinstance(value, list) and all(isinstance(choice, dict) for choice in value):
        value, names = [choice.get("text") for choice in value], [choice.get("label") for choice in value]
    if not isinstance(value, list) or len(value) < 2 or not all(isinstance(text, str | int | float) for text in value):
        message = f"{quoted(joined_names(fields))} should hold two or more answer texts. Check --choices."
        raise RowError("No choices", message)
    are_named = isinstance(names, list) and len(names) == len(value) and all(map(as_name, names))
    return tuple(map(str, value)), tuple(map(str, names)) if are_named else ()


def texts_of(file: InputFile, columns: Columns) -> list[tuple[str, ...]] | None:
    """Return each row's texts and then its choices, or None if the file has no text column. No label is needed."""
    text_fields, choice_fields = _text_fields(file.table, columns)
    if not text_fields:
        return None
    found = []
    for row in file.rows:
        texts = [as_name(field.of(row.fields)) or "" for field in text_fields]
        with suppress(RowError):
            texts += _choices(row.fields, choice_fields)[0]
        found.append(tuple(texts) if any(texts) else ())
    return found


def _labels(table: FileTable, field: Field, has_choices: bool) -> dict[int, str]:
    """Return the label of each row that has one. A class is read as a vote is, but a choice's text may be anything."""
    if has_choices:
        return {row: str(cell).strip() for row, cell in enumerate(table.column(field).at()) if cell not in (None, "")}
    layout = layouts.Layout({"item": (Field("@row"),), "vote": (field,)})
    entries = read_votes(table, layout, layouts.Stated()).entries
    labels = zip(entries.row.tolist(), entries.label.at(), strict=True)
    return {row: label.casefold() for row, label in labels if as_name(label)}


def _examples(file: InputFile, columns: Columns, problems: Problems) -> tuple[list[_Example], str]:
    """Return a file's examples, without those that have no gold label, and in words which field was taken for what."""
    table = file.table
    text_fields, choice_fields = _text_fields(table, columns)
    field = table.one(columns.label, "--label") if columns.label else table.usual(_LABEL_NAMES, WRAPPERS)
    if not text_fields or field is None:
        lacking, flag = ("label", "--label") if text_fields else ("text", "--text (twice for a pair)")
        raise InputError(f"{file.name}: no {lacking} column among {table}. Name it with {flag}.")
    labels, examples = _labels(table, field, bool(choice_fields)), []
    may_skip_minus_one = bool(choice_fields) or len(text_fields) == 2  # as on the hub; of one text it may be a class
    for at, (row, writer) in enumerate(zip(file.rows, file.writers, strict=True)):
        texts = layouts.texts_of(row.fields, {each.name: (each,) for each in text_fields})
        try:
            if texts is None:
                raise RowError("No text", f"{quoted(joined_names(text_fields))} holds no text. Complete the row.")
            if not (label := labels.get(at)):
                raise RowError("No label", f"{quoted(field.name)} holds no class. Fill it in, or write - to skip it.")
            choices, names = ((), ()) if label == "-" else _choices(row.fields, choice_fields)
            if label in choices or not (label == "-" or (as_name(label) == "-1" and may_skip_minus_one)):
                examples.append(_Example(texts, choices, label, writer, names, table.place(at)))
        except RowError as error:
            problems.add(error.kind, table.place(at), error)
    if left_out := len(table) - len(examples):
        problems.warn(f"{file.name}: left out {counted(left_out, 'row')} with no gold label.")
    roles = {"writer": columns.annotators_file or _writer_field(table, columns).name, "text": joined_names(text_fields)}
    roles |= {"choices": joined_names(choice_fields), "label": field.name}
    return examples, ", ".join(f"{role} {quoted(name)}" for role, name in roles.items() if name)


def _bare(name: str) -> str:
    """Return a name without case, spaces or underscores, so that `Option 2` names the column `option2`."""
    return re.sub(r"[\s_]", "", (as_name(name) or name).casefold())


def _by_place(example: _Example, first: int) -> int | None:
    """Return the index of the choice whose name, letter or number is the answer. Numbers count from `first`."""
    indices, label = range(len(example.choices)), _bare(example.label)
    letters, numbers = [chr(ord("a") + index) for index in indices], [str(first + index) for index in indices]
    for options in ([*map(_bare, example.names)], letters, numbers):
        if label in options:
            return options.index(label)
    return None


def _by_text(example: _Example) -> int | None:
    return next((index for index, text in enumerate(example.choices) if text.strip() == example.label), None)


def _choice_answers(examples: list[_Example], name: str, problems: Problems) -> tuple[int | None, ...]:
    """Return the index of each right choice. All answers are read in one way, which must be the only one that fits."""
    readings = [tuple(_by_place(each, first) for each in examples) for first in (0, 1)]
    readings.append(tuple(map(_by_text, examples)))
    if len({reading for reading in readings if None not in reading}) > 1:
        doubt = "it is unclear whether its answers count from 0, count from 1, or are the choices' texts"
        raise InputError(f"{name}: {doubt}. Write them as A, B, C.")
    answers = min(readings, key=lambda reading: reading.count(None))
    for example, answer in zip(examples, answers, strict=True):
        if answer is None:
            remedy = "Give every answer as a letter, number or column, or every answer as its text."
            problems.add("Unknown answer", example.place, f"{quoted(example.label)} is none of the choices. {remedy}")
    problems.raise_if_any()
    return answers


def _class_names(examples: list[_Example], name: str, problems: Problems) -> tuple[str, ...]:
    """Return the classes in sorted order, or raise InputError if there are too few or too many."""
    classes = tuple(sorted({each.label for each in examples}))
    if len(classes) < 2:
        raise InputError(f"{name}: has the one class {some(classes)}, so there is nothing to learn. Check --label.")
    if len(classes) > _MAX_CLASSES:
        raise InputError(
            f"{name}: has {len(classes):,} classes ({some(classes, 3)}). Check --label, or name --choices."
        )
    counts = Counter(each.label for each in examples)
    if rare := [label for label in classes if counts[label] < 5]:
        problems.warn(f"{name}: the classes {some(rare)} have under five examples each. Are they misspelt?")
    if set(classes) < set(NLI_LABELS):
        problems.warn(f"{name}: the class {some(sorted(set(NLI_LABELS) - set(classes)))} is missing from the data.")
    return classes


def build_dataset(files: Sequence[InputFile], columns: Columns, problems: Problems, to_learn: bool = True) -> Dataset:
    """Return the examples of all the files as one data set.

    Data that is only to be counted, and not `to_learn` from, may be of any size.
    """
    name, found = ", ".join(file.name for file in files), [_examples(file, columns, problems) for file in files]
    # Sorted, so that the order of rows and files does not change the splits.
    examples = sorted(example for of_file, _ in found for example in of_file)
    problems.raise_if_any()
    if len({(len(each.texts), bool(each.choices)) for each in examples}) > 1:
        raise InputError(f"{name}: these files hold different kinds of task. Audit them one at a time.")
    counts = Counter(each.writer for each in examples)
    if len(counts) == 1:
        raise InputError(
            f"{name}: has only one annotator, {some(list(counts))}, and an audit needs two. Check --annotator."
        )
    size = f"{counted(len(examples), 'example')} by {counted(len(counts), 'writer')}"
    if len(examples) < (MIN_EXAMPLES if to_learn else 1):
        raise InputError(f"{name}: has {size}, too little data to tell. An audit needs {MIN_EXAMPLES} or more.")
    if to_learn and max(counts.values()) < 5:
        raise InputError(f"{name}: no annotator wrote five examples. Check that --annotator names people, not rows.")
    texts, choices = tuple(each.texts for each in examples), tuple(each.choices for each in examples)
    classes = () if choices[0] else _class_names(examples, name, problems)
    answers = [classes.index(each.label) for each in examples] if classes else _choice_answers(examples, name, problems)
    annotators = tuple(sorted(counts, key=lambda annotator: (-counts[annotator], annotator)))
    rank = {annotator: index for index, annotator in enumerate(annotators)}
    writers = np.array([rank[each.writer] for each in examples])
    grouping = group_examples([each.texts + each.choices for each in examples], writers)
    task = LearningTask(texts, None if classes else choices, np.array(answers))
    taken = dict.fromkeys(fields for _, fields in found)
    read = f"Read {size} from {name}: {'; '.join(taken)}."
    return Dataset(name, task, classes, annotators, writers, grouping, read)
