"""Rows of a crowdsourced data set, each with the ID of whoever wrote it."""

import hashlib
import io
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_id
from dnli_bench.records.decoding import PathLike, Source, read_source
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import parse_records, read_records
from dnli_bench.records.rows import KEY, VALUE, Expected, Row, plain
from dnli_bench.records.spreads import UID_FIELDS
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
ANNOTATOR_NAMES = (
    *("annotator", "annotator_id", "annotatorid", "anonid", "anon_id", "annid", "turkidanonymized", "turkid", "turk_id"),
    *("workerid", "worker_id", "worker", "writer", "writer_id", "author", "author_id"),
)
LABEL_NAMES = ("gold_label", "label", "answerkey", "answer_key", "answer", "class", "target")
QUESTION_NAMES = ("question_stem", "question", "stem")
CHOICES_NAMES = ("question_choices", "choices", "options", "endings")
_ID_NAMES = (*UID_FIELDS, "qid", "question_id")
_TEXTS = (name for names in TEXT_NAMES.values() for name in names)
_KNOWN = {*ANNOTATOR_NAMES, *LABEL_NAMES, *QUESTION_NAMES, *CHOICES_NAMES, *_ID_NAMES, *_TEXTS}
_NOBODY = {"null", "none", "nan", "n/a", "na"}


@dataclass(frozen=True)
class Columns:
    """What the user named; anything left out is looked for under its usual names."""

    annotator: str | None = None
    label: str | None = None
    text: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    id: str | None = None
    annotators_file: str | None = None
    skip_unknown: bool = False

    @property
    def expected(self) -> Expected:
        named = {plain(name) for name in (self.annotator, self.label, self.id, *self.text, *self.choices) if name}
        return Expected(
            lambda name: name in _KNOWN or name in named, "Name your columns with --annotator, --text and --label."
        )


@dataclass(frozen=True)
class AuthoredFile:
    """`rows` have their nested fields flattened, as `question.stem`."""

    name: str
    header: str | None
    rows: list[Row]
    annotators: list[str]


def find_column(fields: Mapping[str, Any], named: str | None, usual: Sequence[str], where: str) -> str | None:
    by_name = {plain(key): key for key in fields if key != KEY}
    if named is None:
        return next((by_name[name] for name in usual if name in by_name), None)
    if plain(named) not in by_name:
        raise InputError(f"{where}: has no column {quoted(named)}. Its columns are {some(list(fields), 15)}.")
    return by_name[plain(named)]


def _flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        if isinstance(value, dict) and plain(key) not in CHOICES_NAMES:
            flat |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            flat[key] = value
    return flat


def _writer(value: Any) -> str | None:
    name = as_id(value)
    return None if name is None or name.casefold() in _NOBODY else name


def _read_map(path: str, columns: Columns, problems: Problems) -> dict[str, str]:
    """Example id -> annotator, from a JSON object or a table of two columns."""
    writers: dict[str, str] = {}
    expected = Expected(columns.expected.is_field, "Begin it with the header: id,annotator")
    for line, fields, _ in read_records(path, expected, problems).rows:
        named = [plain(name) for name in (columns.id, columns.annotator) if name]
        id_key = KEY if KEY in fields else find_column(fields, None, (*_ID_NAMES, *named[:1]), path)
        key = VALUE if VALUE in fields else find_column(fields, None, (*ANNOTATOR_NAMES, *named[-1:]), path)
        uid, writer = as_id(fields.get(id_key or "")), _writer(fields.get(key or ""))
        if uid is None or writer is None:
            problems.add("Incomplete map", place(path, line), 'needs an "id" and an "annotator". Fill in both.')
        elif writers.setdefault(uid, writer) != writer:
            problems.add("Two annotators", place(path, line), f"{quoted(uid)} has another annotator above. Keep one.")
    problems.raise_if_any()
    return writers


def _authored(source: Source, columns: Columns, writers: dict[str, str] | None, problems: Problems) -> AuthoredFile:
    records, name = parse_records(source, columns.expected, problems), source.name
    rows = [row._replace(fields=_flattened(row.fields)) for row in records.rows]
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{name}: holds no rows. Check the path.")
    seen = {key: None for row in rows[:1000] for key in row.fields}
    if writers is None:
        key = find_column(seen, columns.annotator, ANNOTATOR_NAMES, name)
        remedy = "no annotator column among {}. Name it with --annotator, or join IDs with --annotators MAP."
    else:
        key = find_column(seen, columns.id, _ID_NAMES, name)
        remedy = "no id column to join --annotators on, among {}. Name it with --id."
    if key is None:
        raise InputError(f"{name}: {remedy.format(some(list(seen), 15))}")
    kept, annotators = [], []
    for row in rows:
        value = row.fields.get(key)
        if writer := _writer(value) if writers is None else writers.get(as_id(value) or ""):
            kept.append(row)
            annotators.append(writer)
        elif not columns.skip_unknown:
            fault = (
                f"the annotator ID in {quoted(key)} is empty"
                if writers is None
                else f"{quoted(value)} is not in the map"
            )
            problems.add("No annotator", place(name, row.line), f"{fault}. Fill it in, or pass --skip-unknown.")
    if columns.skip_unknown and len(kept) < len(rows):
        problems.warn(f"{name}: left out {counted(len(rows) - len(kept), 'row')} with no annotator.")
    problems.raise_if_any()
    if not kept:
        raise InputError(f"{name}: no row has an annotator. Check --annotator, or the ids in --annotators.")
    return AuthoredFile(name, records.header, kept, annotators)


def _openbookqa(parts: Sequence[str], data_dir: PathLike | None) -> list[Source]:
    with zipfile.ZipFile(io.BytesIO(obtain(OPENBOOKQA, data_dir))) as archive:
        contents = {
            part: archive.read(f"OpenBookQA-V1-Sep2018/Data/Additional/{part}_complete.jsonl") for part in parts
        }
    return [
        Source(f"openbookqa:{part}", data.decode(), hashlib.sha256(data).hexdigest()) for part, data in contents.items()
    ]


def read_authored(
    paths: Sequence[str],
    columns: Columns,
    problems: Problems,
    data_dir: PathLike | None = None,
    with_test: bool = False,
) -> list[AuthoredFile]:
    """The name `openbookqa` stands for its train and dev files, as in the paper, and its test file if asked."""
    writers = _read_map(columns.annotators_file, columns, problems) if columns.annotators_file else None
    if [path.casefold() for path in paths] == ["openbookqa"]:
        sources = _openbookqa(("train", "dev", "test") if with_test else ("train", "dev"), data_dir)
    else:
        sources = [read_source(path, problems) for path in paths]
    files = [_authored(source, columns, writers, problems) for source in sources]
    names = sorted({name for file in files for name in file.annotators})
    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        problems.warn(
            f"The IDs {some(alike)} differ only in case, and count as different people. Unify them if they are not."
        )
    return files
