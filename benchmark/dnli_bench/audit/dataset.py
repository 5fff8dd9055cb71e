"""The rows of input files as something to learn: texts, answers and writers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.groups import Grouping, group_examples
from dnli_bench.audit.inputs import CHOICES_NAMES, LABEL_NAMES, QUESTION_NAMES, Columns, InputFile
from dnli_bench.audit.learner import LearningTask
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.cells import as_collection, as_name
from dnli_bench.records.fields import WRAPPERS, Field, joined_names
from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.rows import plain
from dnli_bench.tasks.inputs import PAIR, SINGLE
from dnli_bench.tasks.labelled.layout import Stated, find_texts
from dnli_bench.text import counted, quoted, some

MIN_EXAMPLES = 50
_MAX_CLASSES = 100
_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|answer)_?[0-9a-h]|[a-h]")


@dataclass(frozen=True, eq=False)
class Dataset:
    """`writers` holds each example's annotator by rank: 0 wrote the most. `read` says how the files were taken."""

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


class _Layout(NamedTuple):
    texts: list[Field]
    choices: list[Field]
    label: Field

    def __str__(self) -> str:
        roles = {"text": self.texts, "choices": self.choices, "label": [self.label]}
        return ", ".join(f"{role} {quoted(joined_names(fields))}" for role, fields in roles.items() if fields)


def _layout(file: InputFile, columns: Columns) -> _Layout:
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
    return _Layout(texts, choices, label)


def _choices(row: Mapping[str, Any], fields: list[Field]) -> tuple[list[str], list[str]]:
    """Their texts, and the names that the answer may call them by."""
    value: Any = as_collection(fields[0].of(row)) if len(fields) == 1 else [field.of(row) for field in fields]
    names: Any = [(field.key, *field.inner)[-1] for field in fields]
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
    """`Option 2` names the column `option2`."""
    return re.sub(r"[\s_]", "", name.casefold())


def _by_place(label: str, texts: list[str], names: list[str]) -> str | None:
    """`#2` for the third choice, or the bare number where it is not yet known whether counting starts at 0 or 1."""
    letters = [chr(ord("A") + index) for index in range(len(texts))]
    for options in (names, letters):
        if _bare(label) in (bare := [*map(_bare, options)]):
            return f"#{bare.index(_bare(label))}"
    return label if label.isdecimal() and len(label) < 4 and int(label) <= len(texts) else None


def _example(row: Mapping[str, Any], layout: _Layout, annotator: str) -> tuple[_Example, str | None] | None:
    """None if it has no gold label. Else also its answer if that is read as a choice's text, as "2" may be."""
    value, texts = layout.label.of(row), tuple(field.of(row) for field in layout.texts)
    if empty := [field.name for field, text in zip(layout.texts, texts, strict=True) if not isinstance(text, str)]:
        raise RowError("No text", f"{some(empty)} holds no text. Complete or remove the row.")
    label = as_name(value)
    if label == "-" or (label == "-1" and not layout.choices and len(texts) == 2):
        return None
    choices, names = _choices(row, layout.choices) if layout.choices else ([], [])
    by_text = next((f"#{index}" for index, text in enumerate(choices) if text.strip() == str(value).strip()), None)
    if by_text is None and label == "-1" and choices:
        return None
    if by_text is None and label is None:
        raise RowError(
            "No label", f"{quoted(layout.label.name)} holds no class. Fill it in, or write - to skip the row."
        )
    answer = _by_place(label or "", choices, names) if choices else (label or "").casefold()
    if answer is None and by_text is None:
        remedy = "Use its letter, number, column or text."
        raise RowError("Unknown answer", f"the answer {quoted(label)} is none of the choices. {remedy}")
    return _Example(texts, tuple(choices), answer or "", annotator), by_text


def _examples(file: InputFile, layout: _Layout, problems: Problems) -> list[_Example]:
    read = []
    for (line, row, _), annotator in zip(file.rows, file.annotators, strict=True):
        try:
            read.append(_example(row, layout, annotator))
        except RowError as error:
            problems.add(error.kind, place(file.name, line), error)
    found = [each for each in read if each]
    if unlabelled := len(read) - len(found):
        problems.warn(f"{file.name}: left out {counted(unlabelled, 'row')} with no gold label.")
    # Where every answer is a choice's text, and some can be nothing else, "2" or "a" is a text too.
    as_texts = all(by_text for _, by_text in found) and not all(example.label for example, _ in found)
    return [
        example._replace(label=by_text) if by_text and (as_texts or not example.label) else example
        for example, by_text in found
    ]


def _choice_answers(examples: list[_Example], name: str) -> list[int]:
    numbers = [(int(each.label), len(each.choices)) for each in examples if not each.label.startswith("#")]
    from_zero, from_one = any(n == 0 for n, _ in numbers), any(n == size for n, size in numbers)
    if numbers and from_zero == from_one:
        raise InputError(f"{name}: it is unclear whether its answers count from 0 or from 1. Write them as A, B, C.")
    return [int(each.label[1:]) if each.label.startswith("#") else int(each.label) - from_one for each in examples]


def _class_names(examples: list[_Example], name: str, problems: Problems) -> tuple[str, ...]:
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
    """Data that is only to be counted, and not `to_learn` from, may be of any size."""
    layouts = {file.name: _layout(file, columns) for file in files}
    name = ", ".join(file.name for file in files)
    # Sorted, so that the order of rows and files does not change the splits.
    examples = sorted(example for file in files for example in _examples(file, layouts[file.name], problems))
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
    taken = dict.fromkeys(f"writer {quoted(file.annotators_from)}, {layouts[file.name]}" for file in files)
    read = f"Read {size} from {name}: {'; '.join(taken)}."
    return Dataset(name, task, classes, annotators, writers, grouping, read)
