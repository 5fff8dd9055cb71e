"""Training files whose label is graded: a number from 0 to 1, such as UNLI's probability of entailment.

Reading training data, from local files and from the hub.

Public training samples, pinned by hash and downloaded like the gold. Recipes and --train name them by path.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_bench.data.distributions import Answer
from dnli_bench.data.labelled import guesses, recognising
from dnli_bench.data.labelled.asking import Reader
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.label_set import drop_flags
from dnli_bench.data.labelled.layout import ROLES, Layout, Stated
from dnli_bench.data.labelled.votes import Votes, read_votes
from dnli_bench.data.labels import ABDUCTIVE_LABELS, NLI_LABELS, label_index, label_number
from dnli_bench.data.task import ABDUCTIVE, PAIR, TEXT_NAMES, Inputs
from dnli_bench.io.errors import InputError, Problems, UnavailableError, UsageError, place
from dnli_bench.io.fields import (
    Expected,
    Field,
    Fields,
    Row,
    check_targets,
    is_null,
    number_in,
    pairs_for,
    parse_pairs,
    plain,
)
from dnli_bench.io.messages import counted, note, quoted, some
from dnli_bench.io.sources import GITHUB, DataFile, PathLike, obtain_path, read_source
from dnli_bench.io.tables import Table, read_records, read_table

_FLAG = "--columns"


def read_graded(file: str, columns: Mapping[str, str]) -> Corpus:
    """Read pairs of texts with the label in the column that `columns` names for the role `score`."""
    if others := sorted(columns.keys() - {*PAIR, "score"}):
        raise UsageError(f"{file}: with score, {_FLAG} takes only premise and hypothesis. Leave out {others[0]}.")
    names = {*map(plain, columns.values()), *(name for role in PAIR for name in TEXT_NAMES[role])}
    by_position = all(name.isdecimal() for name in columns.values())
    problems = Problems()
    expected = Expected(names.__contains__, "premise,hypothesis,score", headerless=by_position)
    records = read_records(file, expected, problems)
    rows = list(records.rows)
    problems.raise_if_any()
    if not rows:
        raise InputError(f"{records.name}: holds no labelled row. Check the path.")
    fields = Fields(records.name, [row.fields for row in rows])
    found = []
    for role in (*PAIR, "score"):
        candidates = [fields.one(columns[role], _FLAG)] if role in columns else fields.all_usual(TEXT_NAMES[role])
        if len(candidates) != 1:
            raise InputError(f"{records.name}: which of {fields} is the {role}? Add {role}=NAME to {_FLAG}.")
        found.append([candidates[0].of(row.fields) for row in rows])
    *texts, labels = found
    pairs, scores = tuple(zip(*texts, strict=True)), [number_in(label) for label in labels]
    for row, pair, label, score in zip(rows, pairs, labels, scores, strict=True):
        where = place(records.name, row.line)
        if score is None or not 0 <= score <= 1:
            message = f"the graded label {quoted(label)} is not a number from 0 to 1. Rescale it, or remove the row."
            problems.add("Graded label", where, message)
        if not all(isinstance(text, str) and text.strip() for text in pair):
            problems.add("No text", where, "its premise or hypothesis holds no text. Complete or remove it.")
    problems.raise_if_any()
    note(f"{records.name}: {counted(len(rows), 'row')} with a graded label.")
    for warning in problems.warnings:
        note(f"warning: {warning}")
    facts = {"source": Path(file).name, "sha256": records.sha256, "rows": len(rows), "score": columns["score"]}
    lines = [row.line for row in rows]
    return Corpus(records.name, Inputs(NLI_LABELS, PAIR, pairs), [0] * len(rows), lines, facts, scores=np.array(scores))


HUB_ROWS = {"stanfordnlp/snli:train": 550_152, "nyu-mll/multi_nli:train": 392_702, "allenai/art:train": 169_654}
"""From the data sets' cards, so that a dry run needs no download."""

_FLAG_SOURCES = "--columns"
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
    for flag, values in ((_FLAG_SOURCES, columns), ("--label-code", codes)):
        check_targets(flag, values, files)
        if values and not files:
            raise UsageError(f"{flag} {values[0]}: names no file given to --train, --select or --fit-on.")
    return {
        file: FileOptions(
            pairs_for(file, _FLAG_SOURCES, columns, (*ROLES, "score")),
            pairs_for(file, "--label-code", codes),
            tuple(dropped),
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
    stated = Stated(options.columns, declared, options.dropped, _FLAG_SOURCES)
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
    table, sha256 = read_table(
        file, recognising.expected_of(Stated(options.columns, labels, flag=_FLAG_SOURCES)), problems
    )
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


_VOTES = ":votes"

_SNLI = "SNLI (Bowman et al. 2015), CC BY-SA 4.0."
_MNLI = "MNLI (Williams et al. 2018), under the OANC's and Creative Commons licences."
_ALPHA = "αNLI (Bhagavatula et al. 2020); no licence is stated."
_LING = "LingNLI (Parrish et al. 2021); no licence is stated."
_UNLI = "UNLI (Chen et al. 2020); no licence is stated, and the text is SNLI's, CC BY-SA 4.0."
_WIKI = "Vania et al. (2020); the text is Wikipedia's, CC BY-SA 3.0."

_SNLI_FOLDER = "uclnlp/inferbeddings/979314241def/data/snli"
_ALPHA_TRAIN = "isi-nlp/ai2/09956e83feeb/task_data/alphanli-train-dev/increment_training/7"
_ALPHA_TEST = "Heidelberg-NLP/HYPEVENTS/a6ac31bbdcb6/data/anli"
_LING_FOLDER = "Alicia-Parrish/ling_in_loop/9def304e1916/NLI_data"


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


def _file(path: str, sha256: str, size: int, folder: str, licence: str, remote_name: str = "") -> DataFile:
    """Describe a sample's file, which is downloaded from a repository's `folder` and kept under corpora/`path`."""
    return DataFile(f"corpora/{path}", sha256, size, (f"{GITHUB}/{folder}/",), licence, remote_name)


_ALL = (
    Sample(
        _file(
            "snli/snli_1.0_train_0.01.jsonl.gz",
            "434c14d5aca2241a7767d3e0b8c0098846656b9b91094bed71aab7304bb1e175",
            866802,
            f"{_SNLI_FOLDER}/fractions",
            _SNLI,
        )
    ),
    Sample(
        _file(
            "snli/snli_1.0_test.jsonl.gz",
            "ef5f0721f18e6aafd80f0d67aa2ef9784277aa08ba6a582c03fc381367282ac5",
            1005357,
            _SNLI_FOLDER,
            _SNLI,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "mnli/train_10k.jsonl",
            "0b13bc0391204d7cfc38e516dc65c674ba6639df3139461c4197b05485941540",
            2324695,
            "successar/instance_attributions_NLP/ba463a9dbaa6/Datasets/MNLI",
            _MNLI,
            "train.jsonl",
        ),
        columns="premise=document,hypothesis=query",
        code="0=n,1=c,2=e",
    ),
    Sample(
        _file(
            "mnli/dev_mismatched_1k_tokenized.tsv",
            "f418302efa473eb78a7794c0838a042358c545dc97a3c15d54339ccaae61fdae",
            199827,
            "jind11/TextFooler/d47e72407a99/data",
            _MNLI,
            "mnli_mismatched",
        ),
        columns="label=1,premise=2,hypothesis=3",
    ),
    Sample(
        _file(
            "alphanli/train_7pct.jsonl",
            "369b0ed2730fa7a2811f58904fb4b7d1be2dbe3057bd50ff88ff20d73c26341a",
            3308639,
            _ALPHA_TRAIN,
            _ALPHA,
            "train.jsonl",
        ),
        _file(
            "alphanli/train_7pct-labels.lst",
            "5c7d0953aec99950ad8f7f656a6422bed770ba171e44975c688fb29ab4ade247",
            23750,
            _ALPHA_TRAIN,
            _ALPHA,
            "train-labels.lst",
        ),
    ),
    Sample(
        _file(
            "alphanli/test.jsonl",
            "93bd86eb8961583b2181ac0834cd9bd26da3fd822f043a4d5bc7bda61a08834f",
            864812,
            _ALPHA_TEST,
            _ALPHA,
        ),
        _file(
            "alphanli/test-labels.lst",
            "f4ffa9df8f82f0e617d9c225dfe0f861889d1a4a9099ea3742633b1ca83899d6",
            6118,
            _ALPHA_TEST,
            _ALPHA,
        ),
    ),
    Sample(
        _file(
            "lingnli/val_round5_base_combined.jsonl",
            "e8bc0d73466d008ea4e3b8717c7e7fc651c5e3ecac6dc9d3ddc4ce7a7c20c6f3",
            1069985,
            f"{_LING_FOLDER}/1_Baseline_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "lingnli/val_round5_LotS_combined.jsonl",
            "2ecd9b261abedb436c9919315185e7f2771622b71263a5d6a7fd28cbf13a1e05",
            1347357,
            f"{_LING_FOLDER}/2_Ling_on_side_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "lingnli/val_round5_LitL_combined.jsonl",
            "a342e4a66686ee9e48e782469fc6a55842d0ac4853ffe15182975ccbd260a9c3",
            1335265,
            f"{_LING_FOLDER}/3_Ling_in_loop_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "vania2020/base_wiki_train.jsonl",
            "83de83170fc1b05af72db18bee800abf0b3d1e9fe21788a1064ad78d69c24e07",
            827340,
            "nyu-mll/semi-automatic-nli/853c48013314/data/base_wiki",
            _WIKI,
            "train.jsonl",
        )
    ),
    Sample(
        _file(
            "mnli/dev_mismatched_sampled-1.jsonl",
            "3fb3ff7fb6834d17b63c0acf24b98f7b5f1cd7016db1063f3ce07c843559528b",
            3363950,
            "Yubelo3/NLI-HallucinationDetection/88290f4fbe3c048c7f4de97465b63d4d1eff7e96/data",
            _MNLI,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "unli/test.csv",
            "9b6e0b011afa6ad41bf04be70de57754e1d45afcaefbdaf2759c5ef977e04e79",
            420339,
            "mariomeissner/AmbiNLI/23b96cba33f6ffbb6f01fda94c5228da94f923a3/data/unli",
            _UNLI,
        ),
        columns="premise=pre,hypothesis=hyp,score=unli",
    ),
)
SAMPLES = {sample.file.path: sample for sample in _ALL}


def is_sample(name: str) -> bool:
    """Say whether a name is a built-in sample's, with or without `:votes`."""
    return name.removesuffix(_VOTES) in SAMPLES


def read_sample(name: str, data_dir: PathLike | None, stated: FileOptions | None = None) -> Corpus:
    """Download and read a built-in sample. Any options that the user has `stated` win over the sample's own.

    A name that ends in `:votes` is read with people's votes in place of its one label.
    """
    sample = SAMPLES[name.removesuffix(_VOTES)]
    columns = parse_pairs("--columns", sample.columns) if sample.columns else {}
    code = parse_pairs("--label-code", sample.code) if sample.code else {}
    if name.endswith(_VOTES):
        if not sample.votes:
            raise UsageError(f"{sample.file.path} has one label an item. Leave out {_VOTES}.")
        columns["votes"] = sample.votes
    path = obtain_path(sample.file, data_dir)
    if sample.labels_file and obtain_path(sample.labels_file, data_dir).parent != path.parent:
        raise UsageError(f"{path}: its labels, {sample.labels_file.path}, must lie beside it. Copy them there.")
    stated = stated or FileOptions()
    return read_corpus(str(path), replace(stated, columns=columns | dict(stated.columns), code=stated.code or code))
