"""Turning the rows of input files into something to learn: texts, answers and writers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.groups import Grouping, group_examples
from dnli_bench.audit.inputs import CHOICES_NAMES, LABEL_NAMES, QUESTION_NAMES, Columns, InputFile
from dnli_bench.audit.learner import LearningTask
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_collection, as_name
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import WRAPPERS, Field, joined_names
from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.rows import plain
from dnli_bench.records.table import Table
from dnli_bench.tasks.inputs import PAIR, SINGLE
from dnli_bench.tasks.labelled.doubts import Search
from dnli_bench.tasks.labelled.layout import Layout, Stated, Texts, find_texts
from dnli_bench.tasks.labelled.votes import read_votes
from dnli_bench.text import counted, quoted, some

MIN_EXAMPLES = 50
_MAX_CLASSES = 100
_WRITER, _CHOSEN = Field("<writer>"), Field("<chosen>")
_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|answer)_?[0-9a-h]|[a-h]")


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


def _layout(file: InputFile, columns: Columns) -> tuple[Layout, list[Field]]:
    """Return a layout in which each row is its writer's one vote, and the fields of the choices, if it has any."""
    fields = file.fields

    def usual(names: Sequence[str]) -> list[Field]:
        return fields.all_usual(names, WRAPPERS)[:1]

    def named(names: Sequence[str], flag: str) -> list[Field]:
        return [field for name in names for field in fields.named(name, flag)]

    found = find_texts(fields, Stated())
    pair, single = ([field for role in roles for field in found.get(role, ())] for roles in (PAIR, SINGLE))
    texts = named(columns.text, "--text") or pair or usual(QUESTION_NAMES) or (single if len(single) == 1 else [])
    if len(texts) > 2:
        raise UsageError("--text takes one column, or two for a sentence pair.")
    lettered = [Field(key) for key in sorted(fields.keys, key=plain) if _CHOICE_COLUMN.fullmatch(plain(key))]
    lettered = [field for field in lettered if field not in texts and not pair]
    choices = named(columns.choices, "--choices") or usual(CHOICES_NAMES) or (lettered if len(lettered) > 1 else [])
    label = fields.one(columns.label, "--label") if columns.label else fields.usual(LABEL_NAMES, WRAPPERS)
    if not texts or label is None:
        lacking, flag = ("label", "--label") if texts else ("text", "--text (twice for a pair)")
        raise InputError(f"{file.name}: no {lacking} column among {fields}. Name it with {flag}.")
    by_role: Texts = {role: (field,) for role, field in zip(PAIR if texts[1:] else SINGLE, texts, strict=True)}
    return Layout((Answer("vote", (label,)),), annotator=(_WRITER,), texts=by_role), choices


def _described(file: InputFile, layout: Layout, choices: list[Field]) -> str:
    """Return which field of a file was taken for each role, in words."""
    roles = {"text": layout.text_fields, "choices": choices, "label": layout.answers[0].fields}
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
    table = Table.of(file.name, file.rows).with_column(_WRITER, file.annotators)
    (label,) = layout.answers[0].fields
    choices: list[list[str]] = [[]] * len(table)
    if choice_fields:
        choices, answers = _chosen(file, label, choice_fields, problems)
        table, layout = table.with_column(_CHOSEN, answers), replace(layout, answers=(Answer("vote", (_CHOSEN,)),))
    unlabelled = ("-", "-1") if len(layout.texts) == len(PAIR) else ("-",)  # as in SNLI, and on the hub
    votes = read_votes(Search(table, Stated(dropped=unlabelled), problems), layout)
    for row, value in enumerate(table.values(layout.answers[0].fields[0])):
        if votes.items.texts[row] is None:
            names = quoted(joined_names(layout.text_fields))
            problems.add("No text", votes.place(row), f"{names} holds no text. Complete or remove the row.")
        elif not votes.totals[row] and as_name(value) not in unlabelled:
            message = f"{quoted(label.name)} holds no class. Fill it in, or write - to skip the row."
            problems.add("No label", votes.place(row), message)
    if left_out := len(table) - len(votes.item):
        problems.warn(f"{file.name}: left out {counted(left_out, 'row')} with no gold label.")
    return [
        _Example(votes.items.texts[row] or (), tuple(choices[row]), str(answer).casefold(), writer)
        for row, writer, answer in zip(votes.item.tolist(), votes.annotator.at(), votes.label.at(), strict=True)
    ]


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
