"""Reading the rows of a crowdsourced data set, each with the ID of whoever wrote it."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from dnli_bench.audit.annotators import annotator_in, joined_lists, names_for_nobody, warn_of_variants
from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_name
from dnli_bench.records.decoding import PathLike, name_of, read_bytes
from dnli_bench.records.fields import ANNOTATOR_NAMES, UID_NAMES, WRAPPERS, Field, Fields
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import records_from
from dnli_bench.records.rows import KEY, VALUE, Expected, Row, plain
from dnli_bench.tasks.downloads import DataFile, obtain
from dnli_bench.tasks.inputs import TEXT_NAMES
from dnli_bench.text import counted, quoted, some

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
_WRITERS_AFTER = ANNOTATOR_NAMES.index("worker") + 1  # raters and judges are less likely to have written the text
_WRITER_NAMES = (
    *ANNOTATOR_NAMES[:_WRITERS_AFTER],
    *("writer", "writer_id", "author", "author_id"),
    *ANNOTATOR_NAMES[_WRITERS_AFTER:],
)
LABEL_NAMES = ("gold_label", "label", "answerkey", "answer_key", "answer", "class", "target")
QUESTION_NAMES = ("question_stem", "question", "stem")
CHOICES_NAMES = ("question_choices", "choices", "options", "endings")
_ID_NAMES = (*UID_NAMES, "qid", "question_id")
_TEXTS = (name for names in TEXT_NAMES.values() for name in names)
_KNOWN = {*_WRITER_NAMES, *LABEL_NAMES, *QUESTION_NAMES, *CHOICES_NAMES, *_ID_NAMES, *_TEXTS}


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
    def annotator_flags(self) -> list[str]:
        """Return the arguments that make another command find the same annotators."""
        given = {"--annotator": self.annotator, "--annotators": self.annotators_file, "--id": self.id}
        flags = [word for flag, value in given.items() if value for word in (flag, value)]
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


class _Cell(NamedTuple):
    """A row's annotator, as its file or the map gives it, with the place where it stands."""

    source: str
    line: int
    field: Field
    value: str | list[Any] | None


def _read(name: str, content: bytes, is_stored: bool, expected: Expected, problems: Problems) -> InputFile:
    """Return the file that has this content, with no annotators yet."""
    records = records_from(name, content, expected, problems)
    rows = list(records.rows)
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{name}: holds no rows. Check the path.")
    fields = Fields(name, [row.fields for row in rows])
    return InputFile(name, content, is_stored, records.form, records.encoding, records.header, fields, rows)


def _read_path(path: str, expected: Expected, problems: Problems) -> InputFile:
    return _read(name_of(path), read_bytes(path)[0], path != "-" and Path(path).is_file(), expected, problems)


def _read_map(path: str, columns: Columns, problems: Problems) -> dict[str, _Cell]:
    """Return the annotator of each example's id, from a JSON object or a table of two columns."""
    file = _read_path(path, Expected(columns.expected.is_field, "Begin it with the header: id,annotator"), problems)
    fields, cells = file.fields, dict[str, _Cell]()

    def column(key: str, stated: str | None, usual: Sequence[str]) -> Field | None:
        if key in fields.keys:
            return Field(key)
        return (fields.find(stated) if stated else None) or fields.usual(usual)

    uid, who = column(KEY, columns.id, _ID_NAMES), column(VALUE, columns.annotator, _WRITER_NAMES)
    if uid is None or who is None:
        raise InputError(f'{file.name}: needs the columns "id" and "annotator", and has {fields}. Rename them.')
    for line, row, _ in file.rows:
        key, cell = as_name(uid.of(row)), _Cell(file.name, line, who, annotator_in(who.of(row)))
        if key is None or cell.value is None:
            problems.add("Incomplete map", place(path, line), 'needs an "id" and an "annotator". Fill in both.')
        elif cells.setdefault(key, cell).value != cell.value:
            problems.add("Two annotators", place(path, line), f"{quoted(key)} has another annotator above. Keep one.")
    problems.raise_if_any()
    return cells


def _own_cells(file: InputFile, columns: Columns, problems: Problems) -> list[_Cell]:
    """Return what each row says of its annotator, in the stated field or the likeliest one."""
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
        problems.warn(
            f"{file.name}: the writer is taken from {quoted(field.name)}, not {some([each.name for each in others])}. "
            "If that is wrong, pass --annotator."
        )
    return [_Cell(file.name, line, field, annotator_in(field.of(row))) for line, row, _ in file.rows]


def _mapped_cells(file: InputFile, columns: Columns, writers: dict[str, _Cell], problems: Problems) -> list[_Cell]:
    """Return what the map of annotators says of each row, which is looked up by its id."""
    fields, cells = file.fields, []
    field = fields.one(columns.id, "--id") if columns.id else fields.usual(_ID_NAMES) or fields.uid()
    if field is None:
        raise InputError(f"{file.name}: no id column to join --annotators on, among {fields}. Name it with --id.")
    for line, row, _ in file.rows:
        cells.append(writers.get(as_name(field.of(row)) or "") or _Cell(file.name, line, field, None))
        if cells[-1].value is None and not columns.skip_unknown:
            fault = f"{quoted(field.of(row))} is not in the map. Fill it in, or pass --skip-unknown."
            problems.add("No annotator", place(file.name, line), fault)
    problems.raise_if_any()
    return cells


def _with_annotators(
    file: InputFile, cells: list[_Cell], nobody: set[str], lists: set[str], columns: Columns, problems: Problems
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
        _own_cells(file, columns, problems) if writers is None else _mapped_cells(file, columns, writers, problems)
        for file in files
    ]
    names = {cell.value for each in cells for cell in each if isinstance(cell.value, str)}
    nobody, lists = names_for_nobody(names, columns.skip_unknown, problems), joined_lists(names, problems)
    warn_of_variants(names - nobody, problems)
    return [_with_annotators(*pair, nobody, lists, columns, problems) for pair in zip(files, cells, strict=True)]
