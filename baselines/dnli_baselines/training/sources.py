"""Training data from local files and from the hub."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dnli_baselines.training.corpus import Corpus
from dnli_bench.errors import InputError, UnavailableError, UsageError
from dnli_bench.files import sha256_of
from dnli_bench.progress import note
from dnli_bench.records.cells import as_id
from dnli_bench.records.decoding import read_source
from dnli_bench.records.labels import ABDUCTIVE_LABELS, NLI_LABELS, label_index, label_number
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.reading import Records, read_records
from dnli_bench.records.rows import Expected, Row, plain
from dnli_bench.tasks.inputs import ABDUCTIVE, PAIR, SINGLE, TEXT_NAMES, Inputs
from dnli_bench.text import counted, quoted, some

HUB_ROWS = {"stanfordnlp/snli:train": 550_152, "nyu-mll/multi_nli:train": 392_702, "allenai/art:train": 169_654}
"""From the data sets' cards, so that a dry run needs no download."""

_HUB_CODE = {"0": "entailment", "1": "neutral", "2": "contradiction"}
_NAMES = {**TEXT_NAMES, "label": ("gold_label", "label", "labels", "answer")}
_UNLABELLED = {None, "-", "-1"}


@dataclass(frozen=True)
class Layout:
    """What the user said about a file: the column of each role, and the label that each code stands for."""

    columns: Mapping[str, str] = field(default_factory=dict)
    code: Mapping[str, str] = field(default_factory=dict)


def layouts(files: Sequence[str], columns: Sequence[str], codes: Sequence[str]) -> dict[str, Layout]:
    """Each value is `[FILE:]a=b,c=d`. Without FILE it holds for every file that has no value of its own."""

    def by_file(flag: str, values: Sequence[str]) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for value in sorted(values, key=lambda value: ":" in value):
            target, _, pairs = value.rpartition(":")
            parts = [pair.partition("=") for pair in pairs.split(",")]
            mapping = {key.strip(): meaning.strip() for key, _, meaning in parts}
            if len(mapping) < len(parts) or not all([*mapping, *mapping.values()]):
                raise UsageError(f"{flag} {value}: write it as [FILE:]name=value,name=value, each name once.")
            chosen = [file for file in files if target in ("", file, Path(file).name)]
            if not chosen:
                raise UsageError(f"{flag} {value}: names no file given to --train or --select.")
            found |= dict.fromkeys(chosen, mapping)
        return found

    named, coded = by_file("--columns", columns), by_file("--label-code", codes)
    if unknown := sorted({role for mapping in named.values() for role in mapping} - _NAMES.keys()):
        raise UsageError(f"--columns: there is no role {some(unknown)}. The roles are {', '.join(_NAMES)}.")
    return {file: Layout(named.get(file, {}), coded.get(file, {})) for file in files}


def _find_columns(keys: Sequence[str], layout: Layout, name: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The kind of texts that a file holds, and the column of each role."""
    by_name = {plain(key): key for key in keys}
    found = {role: by_name[usual] for role, names in _NAMES.items() for usual in names[::-1] if usual in by_name}
    for role, column in layout.columns.items():
        if plain(column) not in by_name:
            raise InputError(
                f"{name}: has no column {quoted(column)}, only {some(keys, 12)}. Correct --columns, "
                "or begin it with FILE: to mean one file."
            )
        found[role] = by_name[plain(column)]
    fields = next((roles for roles in (ABDUCTIVE, PAIR, SINGLE) if found.keys() >= set(roles)), None)
    if fields is None:
        raise InputError(
            f"{name}: no premise and hypothesis among {some(keys, 12)}. Name them: "
            "--columns premise=NAME,hypothesis=NAME"
        )
    return fields, found


def _answer(value: str, labels: tuple[str, ...], code: Mapping[str, str]) -> int:
    index = label_index(code.get(value, value), labels)
    if index is not None:
        return index
    if label_number(value) is not None and value not in code:
        example = ",".join(f"{number}={label}" for number, label in enumerate(labels))
        message = (
            f"the label {value} has no stated meaning, and corpora differ. Say it with --label-code, as in {example}"
        )
        raise RowError("Unstated label code", message)
    raise RowError(
        "Unknown label", f"{quoted(code.get(value, value))} is none of {some(labels, 10)}. Map it with --label-code."
    )


def _labels_beside(path: Path) -> list[str] | None:
    """αNLI keeps its labels in a file of their own, one a line."""
    stem = path.name.removesuffix(".gz").removesuffix(".jsonl")
    listed = path.with_name(f"{stem}-labels.lst")
    return read_source(listed, Problems()).text.split() if listed.is_file() else None


def _build(records: Records, layout: Layout, labels: tuple[str, ...], problems: Problems) -> Corpus:
    name, beside = records.name, None
    fields: tuple[str, ...] = ()
    texts, answers, lines, seen, unlabelled = [], [], [], 0, 0
    for seen, (line, row, _) in enumerate(records.rows, 1):
        if not fields:
            fields, columns = _find_columns(list(row), layout, name)
            labels = ABDUCTIVE_LABELS if fields == ABDUCTIVE else labels
            code = {} if fields == ABDUCTIVE and not set(layout.code.values()) <= set(labels) else layout.code
            if "label" not in columns and (beside := _labels_beside(Path(name))) is None:
                raise InputError(f"{name}: has no label column and no -labels.lst beside it. Use --columns label=NAME.")
        try:
            if missing := [columns[role] for role in fields if not isinstance(row.get(columns[role]), str)]:
                raise RowError("No text", f"{some(missing)} holds no text. Complete or remove the row.")
            value = as_id(row.get(columns["label"]) if beside is None else "".join(beside[seen - 1 : seen]))
            if value in _UNLABELLED and value not in code and value not in labels:
                unlabelled += 1
                continue
            answers.append(_answer(str(value), labels, code))
            texts.append(tuple(row[columns[role]] for role in fields))
            lines.append(line)
        except RowError as error:
            problems.add(error.kind, place(name, line), error)
    if beside is not None and len(beside) != seen:
        problems.add(
            "Labels file", name, f"has {seen:,} rows but {len(beside):,} labels beside it. Use the matching pair."
        )
    problems.raise_if_any()
    if not answers:
        raise InputError(f"{name}: holds no labelled row. Check the file, and its label column.")
    note(f"{name}: {counted(len(answers), 'labelled row')}; {unlabelled:,} without a label dropped.")
    facts = {"source": Path(name).name if records.sha256 else name, "sha256": records.sha256 or None}
    facts_with_counts: dict[str, Any] = {**facts, "rows": len(answers), "unlabelled": unlabelled}
    return Corpus(name, Inputs(labels, fields, tuple(texts)), answers, lines, facts_with_counts)


def _numbered(rows: Iterable[dict[str, Any]]) -> Iterator[Row]:
    return (Row(number, row, "") for number, row in enumerate(rows, 1))


def _parquet_rows(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.read_table(path).to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: the Parquet file is damaged or cut short. Write or copy it again.") from error


def read_corpus(file: str, layout: Layout, labels: tuple[str, ...] = NLI_LABELS) -> Corpus:
    problems, path = Problems(), Path(file)
    if path.is_file():
        with path.open("rb") as handle:
            if handle.read(4) == b"PAR1":
                return _build(
                    Records(file, sha256_of(path), None, _numbered(_parquet_rows(path))), layout, labels, problems
                )
    known = {*(name for names in _NAMES.values() for name in names), *map(plain, layout.columns.values())}
    expected = Expected(
        known.__contains__,
        "With no header, give positions, such as --columns label=1,premise=2,hypothesis=3.",
        headerless=bool(layout.columns) and all(column.isdecimal() for column in layout.columns.values()),
    )
    corpus = _build(read_records(file, expected, problems), layout, labels, problems)
    for warning in problems.warnings:
        note(f"warning: {warning}")
    return corpus


def hub_corpus(name: str) -> Corpus:
    """`name` is "data set:split", with the columns and label codes of SNLI, MNLI or ART on the hub."""
    import datasets

    path, _, split = name.rpartition(":")
    datasets.disable_progress_bars()
    try:
        rows = datasets.load_dataset(path, split=split)
    except Exception as error:  # the hub client and datasets share no base class
        raise UnavailableError(
            f"{name}: the data set cannot be loaded ({str(error).partition(chr(10))[0]}). "
            "Give local files with --train."
        ) from error
    names = getattr(rows.features.get("label"), "names", None)
    code = {str(number): label for number, label in enumerate(names)} if names and len(names) == 3 else _HUB_CODE
    is_alpha = "observation_1" in rows.features
    return _build(
        Records(name, "", None, _numbered(rows)), Layout(code={} if is_alpha else code), NLI_LABELS, Problems()
    )
