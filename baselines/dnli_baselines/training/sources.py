"""Reading training data: from a user's files, from the hub, and from public samples that are pinned by hash."""

import itertools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_baselines.training.teacher import with_teacher_labels
from dnli_bench.data.labels import ABDUCTIVE_LABELS, NLI_LABELS, is_no_vote, label_index, label_number
from dnli_bench.data.layouts import ROLES, Layout, Stated, find_layout, find_texts, matching_layouts, open_table
from dnli_bench.data.task import ABDUCTIVE, PAIR, Inputs
from dnli_bench.data.votes import VoteFile, drop_flags, parts_of, read_votes
from dnli_bench.io.errors import InputError, Problems, RowError, UnavailableError, UsageError
from dnli_bench.io.fields import ROW, Field, check_targets, joined_names, number_in, pairs_for, parse_pairs
from dnli_bench.io.formats import Row
from dnli_bench.io.messages import counted, note, quoted, some, warn
from dnli_bench.io.sources import GITHUB, DataFile, PathLike, obtain_path, read_text
from dnli_bench.io.tables import Column, FileTable

HUB_ROWS = {"stanfordnlp/snli:train": 550_152, "nyu-mll/multi_nli:train": 392_702, "allenai/art:train": 169_654}
"""From the data sets' cards, so that a dry run needs no download."""

_FLAG = "--columns"
_HUB_CODE = {"0": "entailment", "1": "neutral", "2": "contradiction"}
_LABEL_NAMES = ("gold_label", "label", "hard_label")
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
            pairs_for(file, _FLAG, columns, (*ROLES, "score")),
            pairs_for(file, "--label-code", codes),
            tuple(dropped),
        )
        for file in files
    }


def _with_labels_beside(table: FileTable) -> FileTable:
    """Return the table with a column for the labels that αNLI keeps in a file of their own, if there is one."""
    path = Path(table.source)
    listed = path.with_name(f"{path.name.removesuffix('.gz').removesuffix('.jsonl')}-labels.lst")
    if not listed.is_file():
        return table
    if len(labels := read_text(listed).split()) != len(table):
        counts = f"has {len(table):,} rows but {len(labels):,} labels beside it"
        raise InputError(f"{table.source}: {counts}. Use the matching pair.")
    return table.with_columns({_BESIDE.key: Column.of(labels)})


def _label_of_rows(table: FileTable, stated: Stated) -> Field | None:
    """Return the field that gives each row its one label, or None if the file is to be read as people's votes."""
    roles = stated.roles(table)
    if stated.says_where_votes_are or "label" in roles:
        return roles["label"][0] if roles.get("label") and not stated.says_where_votes_are else None
    if len(usual := table.all_usual(_LABEL_NAMES)) > 1:
        names = some([each.name for each in usual])
        raise InputError(f"{table.source}: {names} could each be the label. Say which: {_FLAG} label=FIELD")
    if not usual:
        return _BESIDE if _BESIDE.key in table.keys else None
    texts = [each for fields in find_texts(table, stated).values() for each in fields]
    for layout, own in matching_layouts(table, stated, roles):
        if layout.role != "vote":
            flag = f"{_FLAG} {layout.role}={joined_names(own[layout.role])}"
            note(f"{table.source}: training on {quoted(usual[0].name)}. To train on its votes, pass {flag}")
            break
        if 3 * len(table.distinct(texts)[1].first) <= 2 * len(table):  # and not a row for each item, with its writer
            return None
    return usual[0]


def _read(table: FileTable, stated: Stated, part: str, label: Field | None) -> tuple[VoteFile, list[bool]]:
    """Return a file's votes, or with `label` its one label a row, and which items are in the wanted part."""
    if not (texts := find_texts(table, stated)):
        remedy = f"Name them: {_FLAG} text=FIELD, or premise=FIELD,hypothesis=FIELD"
        raise InputError(f"{table.source}: has no texts among {table}. {remedy}")
    if label:
        split = stated.roles(table).get("split", tuple(table.all_usual(["split"])))
        layout = Layout({"item": (Field(ROW),), "vote": (label,), **texts} | ({"split": split} if split else {}))
    else:
        layout = find_layout(table, stated, needs_item=False)
    votes, problems = read_votes(table, layout, stated), Problems()
    for item in (item for item, found in enumerate(votes.texts) if found is None):
        where = votes.table.place(votes.items.first[item])
        problems.add("No text", where, f"its {' or '.join(texts)} holds no text. Complete or remove the row.")
    problems.raise_if_any()
    is_wanted = [each == part for each in parts_of(votes, stated, part)]
    if not all(is_wanted):
        note(f"{table.source}: left out {counted(is_wanted.count(False), 'item')} whose split is not {part}.")
    return votes, is_wanted


def _label_index(name: str | int, labels: tuple[str, ...], options: FileOptions) -> int:
    """Return the index in `labels` of a vote's name, or -1 for "no label". Raise RowError if the name is unknown."""
    code, example = options.code, ",".join(f"{number}={label}" for number, label in enumerate(labels[:10]))
    if isinstance(name, int) and str(name) not in code:
        raise RowError("Unstated label code", f"its list names no labels. Say them, as in --label-code {example}")
    meaning = code.get(str(name), str(name))
    if Stated(dropped=options.dropped).drops(str(name)):
        return -1
    if (index := label_index(meaning, labels)) is not None:
        return index
    if meaning == "-1" or is_no_vote(meaning):
        return -1
    if label_number(meaning) is not None and name not in code:
        message = f"the label {name} has no stated meaning, and corpora differ. Say it, as in --label-code {example}"
        raise RowError("Unstated label code", message)
    remedy = f"Map it with --label-code, or pass {drop_flags([str(name)[:60]])}"
    raise RowError("Unknown label", f"{quoted(meaning)} is none of {some(labels, 10)}. {remedy}")


def _is_code_for(labels: tuple[str, ...], code: Mapping[str, str]) -> bool:
    """Return whether every meaning in a --label-code is one of these labels, or "no label"."""
    return all(meaning in ("-", "-1") or label_index(meaning, labels) is not None for meaning in code.values())


def _corpus_of(table: FileTable, options: FileOptions, labels: tuple[str, ...], part: str) -> Corpus:
    """Return the corpus in a table, and say what was read. A data set from the hub has no hash."""
    name, stated, problems = table.source, Stated(options.columns, labels, options.dropped, _FLAG), Problems()
    label = _label_of_rows(table, stated)
    votes, is_wanted = _read(table, stated, part, label)
    if (fields := tuple(votes.layout.texts)) == ABDUCTIVE:
        if _is_code_for(labels, options.code) and not _is_code_for(ABDUCTIVE_LABELS, options.code):
            options = replace(options, code={})  # it was given for the run's other files
        labels = ABDUCTIVE_LABELS
    columns = votes.columns(lambda vote: _label_index(vote, labels, options), len(labels), problems)
    problems.raise_if_any()
    weights = votes.weights(columns, len(labels))
    is_kept = (weights.sum(axis=1) > 0) & np.array(is_wanted)
    if not is_kept.any():
        raise InputError(f"{name}: holds no labelled row. Check the file, and its label column.")
    weights, unlabelled = weights[is_kept], sum(is_wanted) - int(is_kept.sum())
    source = Path(name).name if table.sha256 else name
    facts = {"source": source, "sha256": table.sha256 or None, "rows": len(weights), "unlabelled": unlabelled}
    if label:
        note(f"{name}: {counted(len(weights), 'labelled row')}; {unlabelled:,} without a label dropped.")
    else:
        facts["votes"] = str(votes.layout)
        spoilt = {
            ("row", "with no vote"): unlabelled,
            ("vote", "for no label"): votes.entries.weight[columns < 0].sum(),
        }
        left_out = ", ".join(f"{counted(round(n), noun)} {why}" for (noun, why), n in (spoilt | votes.left_out).items())
        note(f"{name}: {counted(len(weights), 'row')} with people's votes; {votes.layout}; left out: {left_out}.")
    return Corpus(
        name,
        Inputs(labels, fields, tuple(filter(None, itertools.compress(votes.texts, is_kept)))),
        weights.argmax(axis=1).tolist(),
        votes.table.lines[votes.items.first[is_kept]].tolist(),
        facts,
        None if label else weights / weights.sum(axis=1, keepdims=True),
        totals=None if label or "probs" in votes.layout.answers else weights.sum(axis=1),
    )


def _graded_corpus(table: FileTable, stated: Stated, part: str) -> Corpus:
    """Return pairs of texts whose label, in the field of the role `score`, is a number from 0 to 1."""
    score, problems = table.one(stated.columns["score"], _FLAG), Problems()
    votes, is_wanted = _read(table, stated, part, Field(ROW))
    if tuple(votes.layout.texts) != PAIR or stated.columns.keys() - {*PAIR, "score", "split"}:
        raise UsageError(f"{table.source}: beside score, {_FLAG} takes a premise, a hypothesis and a split.")
    rows = np.flatnonzero(is_wanted)
    labels = table.column(score).at(rows)
    scores = [number_in(label) for label in labels]
    for row, label, number in zip(rows.tolist(), labels, scores, strict=True):
        if number is None or not 0 <= number <= 1:
            message = f"the graded label {quoted(label)} is not a number from 0 to 1. Rescale it, or remove the row."
            problems.add("Graded label", table.place(row), message)
        if not all(map(str.strip, votes.texts[row] or ())):
            problems.add("No text", table.place(row), "its premise or hypothesis holds no text. Complete or remove it.")
    problems.raise_if_any()
    note(f"{table.source}: {counted(len(rows), 'row')} with a graded label.")
    facts = {"source": Path(table.source).name, "sha256": table.sha256, "rows": len(rows), "score": score.name}
    inputs = Inputs(NLI_LABELS, PAIR, tuple(votes.texts[row] or () for row in rows))
    return Corpus(table.source, inputs, [0] * len(rows), table.lines[rows].tolist(), facts, scores=np.array(scores))


def read_corpus(file: str, options: FileOptions, labels: tuple[str, ...] = NLI_LABELS, part: str = "train") -> Corpus:
    """Return the training data in a local file, whose labels must be among `labels`.

    Of a file whose rows have different splits, only those of `part` are taken. Graded files have no labels, and those
    of αNLI always have its own two.
    """
    stated, problems = Stated(options.columns, labels, flag=_FLAG), Problems()
    table = open_table(file, stated, problems, _LABEL_NAMES)
    warn(problems.warnings)
    if "score" in options.columns:
        return _graded_corpus(table, stated, part)
    return _corpus_of(_with_labels_beside(table), options, labels, part)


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
    table = FileTable.of(name, (Row(number, row, "") for number, row in enumerate(rows, 1)))
    return _corpus_of(table, FileOptions(code={} if is_alpha else code), NLI_LABELS, "train")


@dataclass(frozen=True)
class Sample:
    """A built-in training sample: its file, any file of its labels, and how to read them.

    `columns` and `code` are what --columns and --label-code would say. `votes` names the field of people's votes.
    """

    file: DataFile
    labels_file: DataFile | None = None
    columns: str = ""
    code: str = ""
    votes: str = ""


def _pinned(entry: Mapping[str, Any], licence: str) -> DataFile:
    """Describe a file of samples.toml, which is downloaded from a repository's folder and kept under corpora/."""
    folders = (f"{GITHUB}/{entry['folder']}/",)
    return DataFile(f"corpora/{entry['path']}", entry["sha256"], entry["size"], folders, licence, entry.get("name", ""))


def _sample(entry: Mapping[str, Any]) -> Sample:
    labels = _pinned(entry["labels"], entry["licence"]) if "labels" in entry else None
    options = [entry.get(key, "") for key in ("columns", "code", "votes")]
    return Sample(_pinned(entry, entry["licence"]), labels, *options)


_LISTED = tomllib.loads(Path(__file__).with_name("samples.toml").read_text(encoding="utf-8"))["sample"]
SAMPLES = {sample.file.path: sample for sample in map(_sample, _LISTED)}


def is_sample(name: str) -> bool:
    """Say whether a name is a built-in sample's, with or without a choice of its labels, such as `:votes`."""
    path, _, choice = name.partition(":")
    return path in SAMPLES and choice in ("", "votes", "best", "best-unli")


def read_sample(name: str, data_dir: PathLike | None, stated: FileOptions | None = None) -> Corpus:
    """Download and read a built-in sample. Any options that the user has `stated` win over the sample's own.

    A name that ends in `:votes` is read with people's votes in place of its one label. One that ends in `:best`
    or `:best-unli` gives the rows that the predictor `best` has labelled, with its shares or its graded label.
    """
    listed, _, choice = name.partition(":")
    sample = SAMPLES[listed]
    columns = parse_pairs("--columns", sample.columns) if sample.columns else {}
    code = parse_pairs("--label-code", sample.code) if sample.code else {}
    if choice == "votes":
        if not sample.votes:
            raise UsageError(f"{sample.file.path} has one label an item. Leave out :votes.")
        columns["votes"] = sample.votes
    path = obtain_path(sample.file, data_dir)
    if sample.labels_file and obtain_path(sample.labels_file, data_dir).parent != path.parent:
        raise UsageError(f"{path}: its labels, {sample.labels_file.path}, must lie beside it. Copy them there.")
    stated = stated or FileOptions()
    corpus = read_corpus(str(path), replace(stated, columns=columns | dict(stated.columns), code=stated.code or code))
    if choice.startswith("best"):
        corpus = with_teacher_labels(corpus, listed, choice)
    return replace(corpus, totals=None)  # the published recipes weigh all their rows alike
