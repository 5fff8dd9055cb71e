"""Reading training data, from local files and from the hub."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_baselines.training.graded import read_graded
from dnli_bench.errors import InputError, UnavailableError, UsageError
from dnli_bench.progress import note
from dnli_bench.records.cells import is_null
from dnli_bench.records.decoding import read_source
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import Field, check_targets, pairs_for
from dnli_bench.records.labels import ABDUCTIVE_LABELS, NLI_LABELS, label_index, label_number
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import Row
from dnli_bench.records.table import Table, read_table
from dnli_bench.tasks.inputs import ABDUCTIVE, Inputs
from dnli_bench.tasks.labelled import guesses, recognising
from dnli_bench.tasks.labelled.asking import Reader
from dnli_bench.tasks.labelled.doubts import Search
from dnli_bench.tasks.labelled.label_set import drop_flags
from dnli_bench.tasks.labelled.layout import ROLES, Layout, Stated
from dnli_bench.tasks.labelled.votes import Votes, read_votes
from dnli_bench.text import counted, quoted, some

HUB_ROWS = {"stanfordnlp/snli:train": 550_152, "nyu-mll/multi_nli:train": 392_702, "allenai/art:train": 169_654}
"""From the data sets' cards, so that a dry run needs no download."""

_FLAG = "--columns"
_HUB_CODE = {"0": "entailment", "1": "neutral", "2": "contradiction"}
_UNLABELLED = {"-", "-1"}
_HEAD = 1000  # rows that show whether a file has votes too
_BESIDE = Field("<labels file>")


@dataclass(frozen=True)
class FileOptions:
    """The user's statement about a file: the column of each role, the label of each code, and its spoilt votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    code: Mapping[str, str] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()


def file_options(
    files: Sequence[str], columns: Sequence[str], codes: Sequence[str], dropped: Sequence[str] = ()
) -> dict[str, FileOptions]:
    """Return each file's options, from the values of --columns, --label-code and --drop-vote."""
    for flag, values in ((_FLAG, columns), ("--label-code", codes)):
        check_targets(flag, values, files)
        if values and not files:
            raise UsageError(f"{flag} {values[0]}: names no file given to --train, --select or --fit-on.")
    return {
        file: FileOptions(
            pairs_for(file, _FLAG, columns, (*ROLES, "score")), pairs_for(file, "--label-code", codes), tuple(dropped)
        )
        for file in files
    }


def _with_labels_beside(table: Table) -> Table:
    """Return the table with a column for the labels that αNLI keeps in a file of their own, if there is one."""
    path = Path(table.source)
    listed = path.with_name(f"{path.name.removesuffix('.gz').removesuffix('.jsonl')}-labels.lst")
    if not listed.is_file():
        return table
    if len(labels := read_source(listed, Problems()).text.split()) != len(table):
        counts = f"has {len(table):,} rows but {len(labels):,} labels beside it"
        raise InputError(f"{table.source}: {counts}. Use the matching pair.")
    return table.with_column(_BESIDE, labels)


def _mention_votes(table: Table, stated: Stated, chosen: Layout) -> None:
    """Say so if a file that is read by its labels also has several votes an item, which it could be trained on."""
    search = Search(table.head(_HEAD), stated)
    try:
        layout = replace(recognising.layout_of_votes(search), item=(), label=None)
        votes = read_votes(search, layout)
    except InputError:
        return
    is_about_labels = any(isinstance(n, int) or label_index(n, stated.labels) is not None for n in votes.names)
    if layout.kind != "vote" and (is_about_labels or layout.kind == "votes") and not np.max(votes.totals) <= 1:
        flag = stated.with_roles({layout.kind: layout.answers[0].title})
        note(f"{table.source}: training on {quoted(chosen.answers[0].title)}. To train on its votes, pass {flag}")


def _find_layout(search: Search) -> Layout:
    """Return the layout of a training file: one label per item if it has that, or else its votes.

    This refuses a file without texts, and may join αNLI's file of labels to `search.table`.
    """
    layout = recognising.layout_of_labels(search)
    if not search.known.texts:
        raise search.refusal(
            "no column has the role text, or the roles premise and hypothesis", guesses.texts_of(search)
        )
    if not (layout or search.stated.answer_roles):
        search.table = _with_labels_beside(search.table)
        if _BESIDE.key in search.table.keys:
            layout = Layout((Answer("label", (_BESIDE,)),), texts=search.known.texts)
    layout = layout or recognising.layout_of_votes(search)
    return replace(layout, item=layout.item if layout.kind == "vote" else (), label=None)


def _label_index(name: str | int, labels: tuple[str, ...], code: Mapping[str, str]) -> int | None:
    """Return the index in `labels` of a vote's name, -1 for "no label", or None if the name is unknown.

    A position in a list follows the task's order, unless the code covers it.
    """
    if isinstance(name, int) and str(name) not in code:
        return name if name < len(labels) else None
    meaning = code.get(str(name), str(name))
    index = label_index(meaning, labels)
    return -1 if index is None and meaning in _UNLABELLED else index


def _label_indices(votes: Votes, labels: tuple[str, ...], code: Mapping[str, str], problems: Problems) -> list[int]:
    """Return the label's index for each name in the votes, or -1 to leave it out. An unknown name adds a problem."""
    columns = [_label_index(name, labels, code) for name in votes.names]
    for name in [name for name, column in zip(votes.names, columns, strict=True) if column is None][:1000]:
        meaning = code.get(str(name), str(name))
        or_drop = "." if votes.layout.kind == "label" else f", or pass {drop_flags([str(name)])}"
        kind = "Unknown label"
        message = f"{quoted(meaning)} is none of {some(labels, 10)}. Map it with --label-code{or_drop}"
        if isinstance(name, int):
            message = f"its list is longer than the labels {some(labels, 10)}. Key the values by label."
        elif label_number(name) is not None and name not in code:
            example = ",".join(f"{number}={label}" for number, label in enumerate(labels))
            kind = "Unstated label code"
            message = (
                f"the label {name} has no stated meaning, and corpora differ. Say it with --label-code, as in {example}"
            )
        for item in votes.items_with(name):
            problems.add(kind, votes.place(item), message)
    if 0 in votes.names:
        for item in votes.items_with_wrong_length(len(labels)):
            message = f"its list does not match the labels {some(labels, 10)}. Key the values by label."
            problems.add("Wrong labels", votes.place(item), message)
        if "0" not in code:
            problems.warn(
                f"{votes.source}: its lists name no labels; read as {some(labels, 10)}. Change that with --label-code "
                "0=LABEL,1=LABEL,…"
            )
    return [-1 if column is None else column for column in columns]


def _check_words_are_labels(code: Mapping[str, str], search: Search, votes: Votes) -> None:
    """Raise InputError if there is no vote, or one is a word that is no label. Numbers may yet get a meaning."""
    words = [name for name in votes.names if isinstance(name, str) and label_number(name) is None]
    if not votes.names or any(_label_index(name, search.stated.labels, code) is None for name in words):
        raise InputError(f"{votes.source}: its votes are no labels.")


def _is_code_for(labels: tuple[str, ...], code: Mapping[str, str]) -> bool:
    """Return whether every meaning in a --label-code is one of these labels, or "no label"."""
    return all(meaning in _UNLABELLED or label_index(meaning, labels) is not None for meaning in code.values())


def _corpus_of(table: Table, sha256: str, options: FileOptions, labels: tuple[str, ...], problems: Problems) -> Corpus:
    """Return the corpus in a table, and say what was read. `sha256` is "" for a data set from the hub."""
    name, code = table.source, options.code
    if not (len(table) and table.keys):
        raise InputError(f"{name}: holds no labelled row. Check the path.")
    declared = (*labels, *(mark for mark in code if (mark == "-" or is_null(mark)) and mark not in labels))
    stated = Stated(options.columns, declared, options.dropped, _FLAG)
    votes = Reader(_find_layout, functools.partial(_check_words_are_labels, code)).read(table, stated, problems)
    fields, has_votes = tuple(votes.layout.texts), votes.layout.kind != "label"
    if not (has_votes or "label" in options.columns or votes.layout.answers[0].fields == (_BESIDE,)):
        _mention_votes(table, stated, votes.layout)
    if fields == ABDUCTIVE:
        if _is_code_for(labels, code) and not _is_code_for(ABDUCTIVE_LABELS, code):
            code = {}  # it was given for the run's other files
        labels = ABDUCTIVE_LABELS
    weights = votes.weights(_label_indices(votes, labels, code, problems), len(labels))
    for item in (item for item, texts in enumerate(votes.items.texts) if texts is None):
        problems.add("No text", votes.place(item), f"its {' or '.join(fields)} holds no text. Complete or remove it.")
    problems.raise_if_any()
    is_kept = weights.sum(axis=1) > 0
    if not is_kept.any():
        raise InputError(f"{name}: holds no labelled row. Check the file, and its label column.")
    weights, unlabelled = weights[is_kept], int((~is_kept).sum())
    source = Path(name).name if sha256 else name
    facts = {"source": source, "sha256": sha256 or None, "rows": len(weights), "unlabelled": unlabelled}
    if has_votes:
        facts["votes"] = str(votes.layout)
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
        Inputs(labels, fields, tuple(filter(None, itertools.compress(votes.items.texts, is_kept)))),
        weights.argmax(axis=1).tolist(),
        list(itertools.compress(votes.items.lines, is_kept)),
        facts,
        weights / weights.sum(axis=1, keepdims=True) if has_votes else None,
    )


def read_corpus(file: str, options: FileOptions, labels: tuple[str, ...] = NLI_LABELS) -> Corpus:
    """Return the training data in a local file, whose labels must be among `labels`.

    Graded files have no labels, and those of αNLI always have its own two.
    """
    if "score" in options.columns:
        return read_graded(file, options.columns)
    problems = Problems()
    table, sha256 = read_table(file, recognising.expected_of(Stated(options.columns, labels, flag=_FLAG)), problems)
    return _corpus_of(table, sha256, options, labels, problems)


def hub_corpus(name: str) -> Corpus:
    """Return the training data that "data set:split" names on the hub.

    It must have the columns and label codes of SNLI, MNLI or ART there.
    """
    import datasets

    path, _, split = name.rpartition(":")
    datasets.disable_progress_bars()
    try:
        rows = datasets.load_dataset(path, split=split)
    except Exception as error:  # the hub client and datasets share no base class
        reason = str(error).partition("\n")[0]
        message = f"{name}: the data set cannot be loaded ({reason}). Give local files with --train."
        raise UnavailableError(message) from error
    names = getattr(rows.features.get("label"), "names", None)
    code = {str(number): label for number, label in enumerate(names)} if names and len(names) == 3 else _HUB_CODE
    is_alpha = "observation_1" in rows.features
    rows = rows.remove_columns([column for column in rows.features if column.endswith("_parse")])  # most of MNLI's size
    table = Table.of(name, (Row(number, row, "") for number, row in enumerate(rows, 1)))
    return _corpus_of(table, "", FileOptions(code={} if is_alpha else code), NLI_LABELS, Problems())
