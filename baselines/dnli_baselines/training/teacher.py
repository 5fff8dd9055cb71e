"""The answers of the predictor `best` on some rows of the pinned samples, which it knows by their lines."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from dnli_baselines.training.corpus import Corpus
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import sha256_of
from dnli_bench.io.sources import read_text

_FOLDER = Path(__file__).with_name("teacher_labels")


def teacher_file(sample: str) -> Path:
    """Return where the answers of `best` on a sample are kept."""
    return _FOLDER / f"{Path(sample).name.partition('.jsonl')[0]}.csv"


def with_teacher_labels(corpus: Corpus, path: str, choice: str) -> Corpus:
    """Return the rows of a sample that `best` has answered, with its shares or its graded label as their targets."""
    file, answered = teacher_file(path), list[dict[str, str]]()
    if file.is_file():
        answered = list(csv.DictReader(read_text(file).splitlines()))
    columns = ("unli",) if choice == "best-unli" else corpus.inputs.labels
    if not answered or columns[0] not in answered[0]:
        raise UsageError(f"{path} has no such labels. Leave out :{choice}.")
    row_of = {line: row for row, line in enumerate(corpus.lines)}
    taken = corpus.take([row_of[int(each["line"])] for each in answered])
    values = np.array([[each[column] for column in columns] for each in answered], dtype=float)
    facts = corpus.facts | {"teacher": choice, "teacher_rows": len(taken), "teacher_sha256": sha256_of(file)}
    if choice == "best-unli":
        return replace(taken, facts=facts, scores=values[:, 0])
    shares = values / values.sum(axis=1, keepdims=True)
    return replace(taken, facts=facts, answers=shares.argmax(axis=1).tolist(), shares=shares)
