"""Training data from local files and from the hub."""

import itertools
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_bench.errors import InputError, UnavailableError, UsageError
from dnli_bench.progress import note
from dnli_bench.records.decoding import read_source
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import Field, Fields, check_targets, pairs_for
from dnli_bench.records.labels import ABDUCTIVE_LABELS, NLI_LABELS, label_index, label_number
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import Records, read_records
from dnli_bench.records.rows import Row
from dnli_bench.tasks.inputs import ABDUCTIVE, Inputs
from dnli_bench.tasks.labelled import recognising
from dnli_bench.tasks.labelled.layout import ANSWER_ROLES, ROLES, Layout, Stated, find_texts
from dnli_bench.tasks.labelled.votes import Votes, read_votes
from dnli_bench.text import counted, quoted, some

HUB_ROWS = {"stanfordnlp/snli:train": 550_152, "nyu-mll/multi_nli:train": 392_702, "allenai/art:train": 169_654}
"""From the data sets' cards, so that a dry run needs no download."""

_FLAG = "--columns"
_HUB_CODE = {"0": "entailment", "1": "neutral", "2": "contradiction"}
_UNLABELLED = {"-", "-1"}
_HEAD = 1000  # rows that show a file's layout
_BESIDE = Field("<labels file>")


@dataclass(frozen=True)
class FileOptions:
    """What the user said about a file: the column of each role, the label that each code stands for, spoilt votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    code: Mapping[str, str] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()


def layouts(
    files: Sequence[str], columns: Sequence[str], codes: Sequence[str], dropped: Sequence[str] = ()
) -> dict[str, FileOptions]:
    """From the values of --columns, --label-code and --drop-vote."""
    for flag, values in ((_FLAG, columns), ("--label-code", codes)):
        check_targets(flag, values, files)
        if values and not files:
            raise UsageError(f"{flag} {values[0]}: names no file given to --train, --select or --fit-on.")
    return {
        file: FileOptions(
            pairs_for(file, _FLAG, columns, ROLES), pairs_for(file, "--label-code", codes), tuple(dropped)
        )
        for file in files
    }


def _with_labels_beside(name: str, rows: Iterable[Row], problems: Problems) -> Iterator[Row] | None:
    """αNLI keeps its labels in a file of their own, one a line."""
    path = Path(name)
    listed = path.with_name(f"{path.name.removesuffix('.gz').removesuffix('.jsonl')}-labels.lst")
    if not listed.is_file():
        return None

    def labelled(labels: list[str]) -> Iterator[Row]:
        seen = 0
        for seen, row in enumerate(rows, 1):
            yield row._replace(fields=row.fields | {_BESIDE.key: "".join(labels[seen - 1 : seen])})
        if seen != len(labels):
            message = f"has {seen:,} rows but {len(labels):,} labels beside it. Use the matching pair."
            problems.add("Labels file", name, message)

    return labelled(read_source(listed, problems).text.split())


def _mention_votes(head: list[Row], fields: Fields, stated: Stated, chosen: Layout) -> None:
    """A file that also has several votes an item could be trained on those."""
    try:
        layout = replace(recognising.layout_of_votes(fields, stated, Problems()), item=(), label=None)
        votes = read_votes(fields.source, head, layout, stated, Problems())
    except InputError:
        return
    is_about_labels = any(isinstance(n, int) or label_index(n, stated.labels) is not None for n in votes.names)
    if layout.kind != "vote" and (is_about_labels or layout.kind == "votes") and not np.max(votes.totals) <= 1:
        flag = stated.flag_for(**{layout.kind: layout.answers[0].title})
        note(f"{fields.source}: training on {quoted(chosen.answers[0].title)}. To train on its votes, pass {flag}")


def _read_votes(records: Records, stated: Stated, problems: Problems) -> Votes:
    name, rest = records.name, iter(records.rows)
    head = list(itertools.islice(rest, _HEAD))
    if not head:
        problems.raise_if_any()
        raise InputError(f"{name}: holds no labelled row. Check the path.")
    if recognising.may_be_row_a_vote(fields := Fields(name, [row.fields for row in head]), stated):
        head += rest  # one item's rows may lie far apart
        fields = Fields(name, [row.fields for row in head])
    if not (texts := find_texts(fields, stated)):
        raise InputError(
            f"{name}: no premise and hypothesis among {fields}. Name them: {_FLAG} premise=NAME,hypothesis=NAME "
            f"or, for one text, {_FLAG} text=NAME"
        )
    rows: Iterable[Row] = itertools.chain(head, rest)
    if layout := recognising.layout_of_labels(fields, stated):
        if "label" not in stated.columns:
            _mention_votes(head[:_HEAD], fields, stated, layout)
    elif not stated.columns.keys() & ANSWER_ROLES and (labelled := _with_labels_beside(name, rows, problems)):
        layout, rows = Layout((Answer("label", (_BESIDE,)),), texts=texts), labelled
    else:
        layout = recognising.layout_of_votes(fields, stated, problems)
        layout = layout if layout.kind == "vote" else replace(layout, item=())
    return read_votes(name, rows, replace(layout, label=None), stated, problems)


def _column(name: str | int, labels: tuple[str, ...], code: Mapping[str, str]) -> int | None:
    """-1 for "no label". A position in a plain list follows the task's order, unless the code covers it."""
    if isinstance(name, int) and str(name) not in code:
        return name if name < len(labels) else None
    meaning = code.get(str(name), str(name))
    index = label_index(meaning, labels)
    return -1 if index is None and meaning in _UNLABELLED else index


def _columns(votes: Votes, labels: tuple[str, ...], code: Mapping[str, str], problems: Problems) -> list[int]:
    columns = [_column(name, labels, code) for name in votes.names]
    for name in [name for name, column in zip(votes.names, columns, strict=True) if column is None][:1000]:
        meaning = code.get(str(name), str(name))
        kind, message = "Unknown label", f"{quoted(meaning)} is none of {some(labels, 10)}. Map it with --label-code"
        message += "." if votes.layout.kind == "label" else f", or pass --drop-vote {shlex.quote(meaning[:60])}"
        if isinstance(name, int):
            message = f"its list is longer than the labels {some(labels, 10)}. Key the values by label."
        elif label_number(name) is not None and name not in code:
            example = ",".join(f"{number}={label}" for number, label in enumerate(labels))
            kind = "Unstated label code"
            message = (
                f"the label {name} has no stated meaning, and corpora differ. Say it with --label-code, as in {example}"
            )
        for item in votes.items_with(name).tolist():
            problems.add(kind, place(votes.source, votes.lines[item]), message)
    if 0 in votes.names:
        for item in votes.misfits(len(labels)).tolist():
            message = f"its list does not match the labels {some(labels, 10)}. Key the values by label."
            problems.add("Wrong labels", place(votes.source, votes.lines[item]), message)
        if "0" not in code:
            problems.warn(
                f"{votes.source}: its lists name no labels; read as {some(labels, 10)}. Change that with --label-code "
                "0=LABEL,1=LABEL,…"
            )
    return [-1 if column is None else column for column in columns]


def _build(records: Records, options: FileOptions, labels: tuple[str, ...], problems: Problems) -> Corpus:
    name = records.name
    votes = _read_votes(records, Stated(options.columns, labels, options.dropped, _FLAG), problems)
    fields, has_votes, code = tuple(votes.layout.texts), votes.layout.kind != "label", options.code
    if fields == ABDUCTIVE:
        labels = ABDUCTIVE_LABELS
        code = code if set(code.values()) <= set(labels) else {}
    weights = votes.table(_columns(votes, labels, code, problems), len(labels))
    for line, texts in zip(votes.lines, votes.texts, strict=True):
        if texts is None:
            problems.add(
                "No text", place(name, line), f"its {' or '.join(fields)} holds no text. Complete or remove it."
            )
    problems.raise_if_any()
    is_kept = weights.sum(axis=1) > 0
    if not is_kept.any():
        raise InputError(f"{name}: holds no labelled row. Check the file, and its label column.")
    weights, unlabelled = weights[is_kept], int((~is_kept).sum())
    facts = {"source": Path(name).name if records.sha256 else name, "sha256": records.sha256 or None}
    counts = {"rows": len(weights), "unlabelled": unlabelled} | ({"votes": str(votes.layout)} if has_votes else {})
    if has_votes:
        left_out = "".join(f", {counted(number, 'vote')} {why}" for why, number in votes.left_out.items())
        note(
            f"{name}: {counted(len(weights), 'row')} with people's votes; {votes.layout}; "
            f"left out: {counted(unlabelled, 'row')} with no vote{left_out}."
        )
    else:
        note(f"{name}: {counted(len(weights), 'labelled row')}; {unlabelled:,} without a label dropped.")
    for warning in problems.warnings:
        note(f"warning: {warning}")
    return Corpus(
        name,
        Inputs(labels, fields, tuple(filter(None, itertools.compress(votes.texts, is_kept)))),
        weights.argmax(axis=1).tolist(),
        list(itertools.compress(votes.lines, is_kept)),
        {**facts, **counts},
        weights / weights.sum(axis=1, keepdims=True) if has_votes else None,
    )


def read_corpus(file: str, options: FileOptions, labels: tuple[str, ...] = NLI_LABELS) -> Corpus:
    problems, expected = Problems(), recognising.expected_of(Stated(options.columns, labels, flag=_FLAG))
    return _build(read_records(file, expected, problems), options, labels, problems)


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
    records = Records(name, "", None, (Row(number, row, "") for number, row in enumerate(rows, 1)))
    return _build(records, FileOptions(code={} if is_alpha else code), NLI_LABELS, Problems())
