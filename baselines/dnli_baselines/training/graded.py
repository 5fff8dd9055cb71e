"""Training files whose label is graded: a number from 0 to 1, such as UNLI's probability of entailment."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_bench.errors import InputError, UsageError
from dnli_bench.progress import note
from dnli_bench.records.cells import number_in
from dnli_bench.records.fields import Fields
from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import read_records
from dnli_bench.records.rows import Expected, plain
from dnli_bench.tasks.inputs import PAIR, TEXT_NAMES, Inputs
from dnli_bench.text import counted, quoted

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
