"""The data that the audit of writers learns from: each example's texts, its answer, and who wrote it."""

import io
import re
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from dnli_bench.data import Indices
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.data.layouts import Layout, Roles, Stated, find_texts
from dnli_bench.data.task import PAIR, SINGLE, TEXT_NAMES
from dnli_bench.data.votes import read_votes
from dnli_bench.io.errors import InputError, Problems, RowError, UsageError, place
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    INDEX,
    KEY,
    ROW,
    UID_NAMES,
    VALUE,
    WRAPPERS,
    Field,
    Fields,
    as_collection,
    as_name,
    is_null,
    joined_names,
    plain,
)
from dnli_bench.io.formats import CsvRows, Expected, JsonRows, Row, rows_in
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import DataFile, PathLike, Source, name_of, obtain, read_bytes
from dnli_bench.io.tables import Column, Table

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
_SEPARATOR = re.compile(r"\s*[,;|\n]\s*")
_VARIANTS: dict[str, Callable[[str], str]] = {
    "case": str.casefold,
    "leading zeros": lambda name: name.lstrip("0"),
    "punctuation or spacing": lambda name: re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)),
}

MIN_EXAMPLES = 50
_MAX_CLASSES = 100
_CHOSEN = Field("<chosen>")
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


def _annotator_in(cell: Any) -> str | list[Any] | None:
    """Return the name that a cell holds, its members if it holds several, or None if it is empty.

    11, 11.0, "11.0" and [11] all give "11".
    """
    value = as_collection(cell)
    if isinstance(value, dict):
        return list(value)
    if not isinstance(value, list):
        return as_name(value)
    if len(value) > 1:
        return value
    return as_name(value[0]) if value else None


def _names_for_nobody(names: Collection[str], skip_unknown: bool, problems: Problems) -> set[str]:
    """Return the names that mark a missing value, such as "null". Among initials, "NA" is a person too."""
    nobody = {name for name in names if name.casefold() in _NOBODY}
    others = set(names) - nobody
    if "NA" in nobody and others and all(map(_INITIALS.fullmatch, others)) and not skip_unknown:
        problems.warn(
            '"NA" is taken as someone\'s initials, like the other IDs. If it means none, pass --skip-unknown.'
        )
        nobody.remove("NA")
    return nobody


def _joined_lists(names: Collection[str], problems: Problems) -> set[str]:
    """Return the names that are several names in one text, as "w1,w2" is and "Smith, Jo" is not.

    Such texts are lists if their pieces are numbered, or if one piece is seen both first (or alone) and further on.
    """
    pieces = {name: [piece for piece in _SEPARATOR.split(name) if piece] for name in names}
    for name, found in pieces.items():
        if len(found) == 1 and all(map(_has_digit, words := name.split())):
            pieces[name] = words
    several = {name: found for name, found in pieces.items() if len(found) > 1}
    leading = {found[0] for found in pieces.values() if found}
    marked = [name for name in several if _SEPARATOR.search(name)]
    has_moving_piece = any(leading.intersection(found[1:]) for found in several.values())
    are_numbered = bool(marked) and all(_has_digit(piece) for name in marked for piece in several[name])
    if has_moving_piece or are_numbered:
        return set(several)
    if marked:
        problems.warn(f"IDs such as {quoted(min(marked))} count as one person each. If they list several, name one.")
    return set()


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _warn_of_variants(names: Collection[str], problems: Problems) -> None:
    """Warn of names that differ only in case, leading zeros or punctuation.

    Spreadsheets drop leading zeros and group digits, and people mix cases. But each of these can also tell two people
    apart, so the names are not merged.
    """
    for what, unified in _VARIANTS.items():
        spellings = defaultdict(list)
        for name in sorted(names):
            spellings[unified(name)].append(name)
        if alike := [name for each in spellings.values() if len(each) > 1 for name in each]:
            problems.warn(
                f"The IDs {some(alike)} differ only in {what}, so the experiments count them as different people. "
                "Unify them if they are not."
            )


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

    `rows` are those that have an annotator, and `annotators_from` names the field or the file that gave `annotators`.
    """

    name: str
    content: bytes
    is_stored: bool
    form: str
    encoding: str | None
    header: str | None
    fields: Fields
    rows: list[Row]
    annotators: Sequence[str] = ()
    annotators_from: str = ""


class _WriterCell(NamedTuple):
    """A row's annotator, as its file or the map gives it, with the place where it stands."""

    source: str
    line: int
    field: Field
    value: str | list[Any] | None


def _read(name: str, content: bytes, is_stored: bool, expected: Expected, problems: Problems) -> InputFile:
    """Return the file that has this content, with no annotators yet."""
    source = Source.of(name, content)
    rows = list(reader := rows_in(source, expected, problems))
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{name}: holds no rows. Check the path.")
    fields = Fields(name, [row.fields for row in rows])
    form, header, encoding = "parquet", None, source.encoding.removesuffix("-sig").replace("-", "_")
    if isinstance(reader, CsvRows):
        form, header = "table", reader.header
    elif isinstance(reader, JsonRows):
        form = "json lines" if reader.is_json_lines else "json"
    return InputFile(name, content, is_stored, form, None if form == "parquet" else encoding, header, fields, rows)


def _read_path(path: str, expected: Expected, problems: Problems) -> InputFile:
    return _read(name_of(path), read_bytes(path)[0], path != "-" and Path(path).is_file(), expected, problems)


def _read_map(path: str, columns: Columns, problems: Problems) -> dict[str, _WriterCell]:
    """Return the annotator of each example's id, from a JSON object or a table of two columns."""
    file = _read_path(path, Expected(columns.expected.is_field, "Begin it with the header: id,annotator"), problems)
    fields, cells = file.fields, dict[str, _WriterCell]()

    def column(key: str, stated: str | None, usual: Sequence[str]) -> Field | None:
        if key in fields.keys:
            return Field(key)
        return (fields.find(stated) if stated else None) or fields.usual(usual)

    uid, who = column(KEY, columns.id, _ID_NAMES), column(VALUE, columns.annotator, _WRITER_NAMES)
    if uid is None or who is None:
        raise InputError(f'{file.name}: needs the columns "id" and "annotator", and has {fields}. Rename them.')
    for line, row, _ in file.rows:
        key, cell = as_name(uid.of(row)), _WriterCell(file.name, line, who, _annotator_in(who.of(row)))
        if key is None or cell.value is None:
            problems.add("Incomplete map", place(path, line), 'needs an "id" and an "annotator". Fill in both.')
        elif cells.setdefault(key, cell).value != cell.value:
            problems.add("Two annotators", place(path, line), f"{quoted(key)} has another annotator above. Keep one.")
    problems.raise_if_any()
    return cells


def _own_cells(file: InputFile, columns: Columns) -> list[_WriterCell]:
    """Return what each row says of its annotator, in the stated field or the only one of a usual name."""
    fields = file.fields
    usual = fields.all_usual(_WRITER_NAMES, WRAPPERS)
    found = [fields.one(columns.annotator, "--annotator")] if columns.annotator else usual
    if not found:
        raise InputError(
            f"{file.name}: no annotator column among {fields}. Name it with --annotator, or join IDs with "
            "--annotators MAP."
        )
    field, *others = found
    if others:
        names = some([each.name for each in found])
        raise InputError(f"{file.name}: {names} could each be the writer. Say which with --annotator.")
    return [_WriterCell(file.name, line, field, _annotator_in(field.of(row))) for line, row, _ in file.rows]


def _mapped_cells(
    file: InputFile, columns: Columns, writers: dict[str, _WriterCell], problems: Problems
) -> list[_WriterCell]:
    """Return what the map of annotators says of each row, which is looked up by its id."""
    fields, cells = file.fields, []
    field = (
        fields.one(columns.id, "--id")
        if columns.id
        else fields.usual(_ID_NAMES) or fields.uid() or fields.usual([INDEX])
    )
    if field is None:
        raise InputError(f"{file.name}: no id column to join --annotators on, among {fields}. Name it with --id.")
    for line, row, _ in file.rows:
        cells.append(writers.get(as_name(field.of(row)) or "") or _WriterCell(file.name, line, field, None))
        if cells[-1].value is None and not columns.skip_unknown:
            fault = f"{quoted(field.of(row))} is not in the map. Fill it in, or pass --skip-unknown."
            problems.add("No annotator", place(file.name, line), fault)
    problems.raise_if_any()
    return cells


def _with_annotators(
    file: InputFile, cells: list[_WriterCell], nobody: set[str], lists: set[str], columns: Columns, problems: Problems
) -> InputFile:
    """Return the file with each row's annotator, and without the rows that have none.

    `nobody` holds the IDs that stand for a missing annotator, and `lists` those that join several people.
    """
    rows, annotators = [], []
    for row, (source, line, field, value) in zip(file.rows, cells, strict=True):
        if isinstance(value, list) or value in lists:
            column = "the annotator" if field.key == VALUE else quoted(field.name)
            raise InputError(
                f"{place(source, line)}: {column} is a list, {quoted(value)}, and an example has one writer. These may "
                "be the people who labelled it. Name the writer's column with --annotator, or write a row for each."
            )
        if value is not None and value not in nobody:
            rows.append(row)
            annotators.append(value)
        elif not columns.skip_unknown:
            fault = "is empty. Fill it in" if value is None else f"is {quoted(value)}, taken as missing. Give another"
            message = f"the annotator ID in {quoted(field.name)} {fault}, or pass --skip-unknown."
            problems.add("No annotator", place(source, line), message)
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{file.name}: no row has an annotator. Check --annotator, or the ids in --annotators.")
    if left_out := len(cells) - len(rows):
        marks = sorted(nobody.intersection(cell.value for cell in cells))
        taken = f" ({some(marks)} taken as missing)" if marks else ""
        problems.warn(f"{file.name}: left out {counted(left_out, 'row')} with no annotator{taken}.")
    return replace(
        file, rows=rows, annotators=annotators, annotators_from=columns.annotators_file or cells[0].field.name
    )


def is_openbookqa(paths: Sequence[str]) -> bool:
    """Return whether the paths are the one name that stands for OpenBookQA's files."""
    return [path.casefold() for path in paths] == ["openbookqa"]


def read_inputs(
    paths: Sequence[str], columns: Columns, problems: Problems, data_dir: PathLike | None = None
) -> list[InputFile]:
    """Return the files with their annotators. The name `openbookqa` stands for its train, dev and test files."""
    writers = _read_map(columns.annotators_file, columns, problems) if columns.annotators_file else None
    if is_openbookqa(paths):
        with zipfile.ZipFile(io.BytesIO(obtain(OPENBOOKQA, data_dir))) as archive:
            parts = {part: archive.read(_OPENBOOKQA_PART.format(part)) for part in ("train", "dev", "test")}
        files = [_read(f"openbookqa:{part}", data, True, columns.expected, problems) for part, data in parts.items()]
    else:
        files = [_read_path(path, columns.expected, problems) for path in paths]
    cells = [
        _own_cells(file, columns) if writers is None else _mapped_cells(file, columns, writers, problems)
        for file in files
    ]
    names = {cell.value for each in cells for cell in each if isinstance(cell.value, str)}
    nobody, lists = _names_for_nobody(names, columns.skip_unknown, problems), _joined_lists(names, problems)
    _warn_of_variants(names - nobody, problems)
    return [_with_annotators(*pair, nobody, lists, columns, problems) for pair in zip(files, cells, strict=True)]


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


def _numbered(keys: Iterable[Hashable]) -> Indices:
    """Return a number for each key, counting from 0, that is the same for equal keys."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _normalised(text: str) -> str:
    return " ".join(text.casefold().split())


def group_examples(texts: Sequence[tuple[str, ...]], writers: Indices) -> Grouping:
    """Return the grouping of examples, given each one's writer and its texts, the premise or question first."""
    first = _numbered(_normalised(each[0]) for each in texts)
    people = np.bincount(np.unique(np.column_stack([first, writers]), axis=0)[:, 0])
    is_stock = (np.bincount(first) > max(_STOCK_ROWS, _STOCK_SHARE * len(texts))) & (people > 1)
    stock = np.where(is_stock[first], first + 1, 0)
    group = _numbered(
        tuple(map(_normalised, each)) if alone else number
        for each, number, alone in zip(texts, first, stock, strict=True)
    )
    return Grouping(group, _numbered(zip(group.tolist(), writers.tolist(), strict=True)), stock)


def shuffled_writers(grouping: Grouping, writers: Indices, count: int, bits: np.random.PCG64) -> Indices:
    """Return `count` other ways in which the batches might have been handed out, as (count, batches).

    A batch swaps its writer only with batches of like size and the same stock prompt. So who was given which prompt,
    and how many examples each was asked for, are the same in every shuffle, and cannot pass for style.
    """
    firsts = grouping.firsts
    size_class = np.ceil(np.log2(np.bincount(grouping.batch))).astype(np.intp)
    strata = _numbered(zip(grouping.stock[firsts].tolist(), size_class.tolist(), strict=True))
    keys = strata + bits.random_raw((count, len(firsts))) / 2.0**65
    shuffles = np.empty(keys.shape, dtype=np.intp)
    shuffles[:, np.argsort(strata, kind="stable")] = writers[firsts][np.argsort(keys, axis=1)]
    return shuffles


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
    texts: tuple[str, ...]
    choices: tuple[str, ...]
    label: str
    annotator: str


def _text_fields(fields: Fields, columns: Columns) -> tuple[list[Field], list[Field]]:
    """Return the fields of an example's texts and those of its choices. Either may be empty."""

    def usual(names: Sequence[str]) -> list[Field]:
        return fields.all_usual(names, WRAPPERS)[:1]

    def named(names: Sequence[str], flag: str) -> list[Field]:
        return [field for name in names for field in fields.named(name, flag)]

    found = {} if columns.text else find_texts(fields, Stated())
    pair, single = ([field for role in roles for field in found.get(role, ())] for roles in (PAIR, SINGLE))
    texts = named(columns.text, "--text") or pair or usual(_QUESTION_NAMES) or (single if len(single) == 1 else [])
    if len(texts) > 2:
        raise UsageError("--text takes one column, or two for a sentence pair.")
    lettered = [Field(key) for key in sorted(fields.keys, key=plain) if _CHOICE_COLUMN.fullmatch(plain(key))]
    lettered = [field for field in lettered if field not in texts and not pair]
    choices = named(columns.choices, "--choices") or usual(_CHOICES_NAMES) or (lettered if len(lettered) > 1 else [])
    return texts, choices


def texts_of(file: InputFile, columns: Columns) -> list[tuple[str, ...]] | None:
    """Return each row's texts and then its choices, or None if the file has no text column. No label is needed."""
    texts, choices = _text_fields(file.fields, columns)
    if not texts:
        return None
    found = []
    for row in file.rows:
        values = [as_name(field.of(row.fields)) or "" for field in texts]
        with suppress(RowError):
            values += _choices(row.fields, choices)[0] if choices else []
        found.append(tuple(values) if any(values) else ())
    return found


def _layout(file: InputFile, columns: Columns) -> tuple[Layout, list[Field]]:
    """Return a layout in which each row is its writer's one vote, and the fields of the choices, if it has any."""
    fields = file.fields
    texts, choices = _text_fields(fields, columns)
    label = fields.one(columns.label, "--label") if columns.label else fields.usual(_LABEL_NAMES, WRAPPERS)
    if not texts or label is None:
        lacking, flag = ("label", "--label") if texts else ("text", "--text (twice for a pair)")
        raise InputError(f"{file.name}: no {lacking} column among {fields}. Name it with {flag}.")
    by_role: Roles = {role: (field,) for role, field in zip(PAIR if texts[1:] else SINGLE, texts, strict=True)}
    return Layout({"item": (Field(ROW),), "vote": (label,), **by_role}), choices


def _described(file: InputFile, layout: Layout, choices: list[Field]) -> str:
    """Return which field of a file was taken for each role, in words."""
    roles = {"text": layout.text_fields, "choices": choices, "label": layout.roles["vote"]}
    named = (f"{role} {quoted(joined_names(fields))}" for role, fields in roles.items() if fields)
    return ", ".join([f"writer {quoted(file.annotators_from)}", *named])


def _choices(row: Mapping[str, Any], fields: list[Field]) -> tuple[list[str], list[str]]:
    """Return the texts of a row's choices, and the names that its answer may call them by."""
    value: Any = as_collection(fields[0].of(row)) if len(fields) == 1 else [field.of(row) for field in fields]
    names: Any = [field.last_key for field in fields]
    if isinstance(value, dict):
        value, names = (value["text"], value.get("label")) if "text" in value else (list(value.values()), list(value))
    elif isinstance(value, list) and all(isinstance(choice, dict) for choice in value):
        value, names = [choice.get("text") for choice in value], [choice.get("label") for choice in value]
    if not isinstance(value, list) or len(value) < 2 or not all(isinstance(text, str | int | float) for text in value):
        raise RowError(
            "No choices", f"{quoted(joined_names(fields))} should hold two or more answer texts. Check --choices."
        )
    named = isinstance(names, list) and len(names) == len(value) and all(map(as_name, names))
    return list(map(str, value)), [str(name) for name in names] if named else []


def _bare(name: str) -> str:
    """Return a name without case, spaces or underscores, so that `Option 2` names the column `option2`."""
    return re.sub(r"[\s_]", "", name.casefold())


def _by_place(label: str, texts: list[str], names: list[str]) -> str | None:
    """Return the position that an answer names, such as `#2` for the third choice, or None.

    A bare number stays as it is, since it is not yet known whether counting starts at 0 or 1.
    """
    letters = [chr(ord("A") + index) for index in range(len(texts))]
    for options in (names, letters):
        if _bare(label) in (bare := [*map(_bare, options)]):
            return f"#{bare.index(_bare(label))}"
    return label if label.isdecimal() and len(label) < 4 and int(label) <= len(texts) else None


def _chosen(
    file: InputFile, label: Field, fields: list[Field], problems: Problems
) -> tuple[list[list[str]], list[str]]:
    """Return each row's choices, and its answer as `_by_place` gives it. That is "-" for a row with no gold label."""
    choices, answers = [], []
    for line, row, _ in file.rows:
        name, text = as_name(label.of(row)), str(label.of(row)).strip()
        try:
            texts, names = ([], []) if name == "-" else _choices(row, fields)
            by_text = next((f"#{index}" for index, each in enumerate(texts) if each.strip() == text), None)
            by_place = "-" if name in ("-", "-1") and not by_text else _by_place(name or "", texts, names)
            if name and not (by_text or by_place):
                remedy = "Use its letter, number, column or text."
                raise RowError("Unknown answer", f"the answer {quoted(name)} is none of the choices. {remedy}")
            choices.append(texts)
            answers.append((by_place, by_text))
        except RowError as error:
            problems.add(error.kind, place(file.name, line), error)
    problems.raise_if_any()
    # Where every answer is a choice's text, and some can be nothing else, "2" or "a" is a text too.
    all_are_texts = all(by_text or by_place == "-" for by_place, by_text in answers)
    if all_are_texts and not all(by_place for by_place, _ in answers):
        return choices, [by_text or by_place or "" for by_place, by_text in answers]
    return choices, [by_place or by_text or "" for by_place, by_text in answers]


def _examples(file: InputFile, layout: Layout, choice_fields: list[Field], problems: Problems) -> list[_Example]:
    """Return a file's examples, without those that have no gold label."""
    table, (label,) = Table.of(file.name, file.rows), layout.roles["vote"]
    choices: list[list[str]] = [[]] * len(table)
    if choice_fields:
        choices, answers = _chosen(file, label, choice_fields, problems)
        table = table.with_columns({_CHOSEN.key: Column.of(answers)})
        layout = Layout(layout.roles | {"vote": (_CHOSEN,)})
    votes, examples = read_votes(table, layout, Stated()), []
    answer_of = dict(zip(votes.entries.row.tolist(), votes.entries.label.at(), strict=True))
    unlabelled = ("-", "-1") if len(layout.texts) == len(PAIR) else ("-",)  # as in SNLI, and on the hub
    for row, (texts, writer) in enumerate(zip(votes.texts, file.annotators, strict=True)):
        if texts is None:
            names = quoted(joined_names(layout.text_fields))
            problems.add("No text", table.place(row), f"{names} holds no text. Complete or remove the row.")
        elif is_null(answer_of.get(row)):
            message = f"{quoted(label.name)} holds no class. Fill it in, or write - to skip the row."
            problems.add("No label", table.place(row), message)
        elif answer_of[row] not in unlabelled:
            examples.append(_Example(texts, tuple(choices[row]), answer_of[row].casefold(), writer))
    if left_out := len(table) - len(examples):
        problems.warn(f"{file.name}: left out {counted(left_out, 'row')} with no gold label.")
    return examples


def _choice_answers(examples: list[_Example], name: str) -> list[int]:
    """Return the index of each example's right choice, having settled whether numbers count from 0 or from 1."""
    numbers = [(int(each.label), len(each.choices)) for each in examples if not each.label.startswith("#")]
    from_zero, from_one = any(n == 0 for n, _ in numbers), any(n == size for n, size in numbers)
    if numbers and from_zero == from_one:
        raise InputError(f"{name}: it is unclear whether its answers count from 0 or from 1. Write them as A, B, C.")
    first = 1 if from_one else 0
    return [int(each.label[1:]) if each.label.startswith("#") else int(each.label) - first for each in examples]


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
    layouts = {file.name: _layout(file, columns) for file in files}
    name = ", ".join(file.name for file in files)
    # Sorted, so that the order of rows and files does not change the splits.
    examples = sorted(example for file in files for example in _examples(file, *layouts[file.name], problems))
    problems.raise_if_any()
    if len({(len(each.texts), bool(each.choices)) for each in examples}) > 1:
        raise InputError(f"{name}: these files hold different kinds of task. Audit them one at a time.")
    counts = Counter(each.annotator for each in examples)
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
    answers = [classes.index(each.label) for each in examples] if classes else _choice_answers(examples, name)
    annotators = tuple(sorted(counts, key=lambda annotator: (-counts[annotator], annotator)))
    rank = {annotator: index for index, annotator in enumerate(annotators)}
    writers = np.array([rank[each.annotator] for each in examples])
    grouping = group_examples([each.texts + each.choices for each in examples], writers)
    task = LearningTask(texts, None if classes else choices, np.array(answers))
    taken = dict.fromkeys(_described(file, *layouts[file.name]) for file in files)
    read = f"Read {size} from {name}: {'; '.join(taken)}."
    return Dataset(name, task, classes, annotators, writers, grouping, read)
