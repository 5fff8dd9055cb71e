"""Checking that an entry's runs are what its saved predictors give, on test items that nobody can know in advance."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.board.entry import check_no_links, read_entry
from dnli_bench.board.stored_predictor import adapter_files, obstacle_to_checking, stored_predictors
from dnli_bench.board.submitting import open_whole_runs
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.predictions.systems import run_files
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.text import some

TOLERANCE = 1e-3
"""How far a rerun probability may lie from the stored one.

Batching and another CPU move a float32 model's probabilities far less, and a blend with 1% of gold moves them more.
"""


class Rerunnable(Protocol):
    """The part of the baselines' predictor that is needed here, where they cannot be imported."""

    def shape(self, task: str, /) -> Inputs: ...

    def probs(self, task: str, texts: Sequence[tuple[str, ...]], /) -> Floats: ...

    def depends_on_batch(self, task: str, /) -> bool: ...


@dataclass(frozen=True)
class Check:
    """The result of rerunning `items` of one run on one task.

    `differing` counts the items with a probability beyond the tolerance, and `largest` is the largest difference.
    """

    run: str
    task: str
    items: int
    differing: int
    largest: float


@dataclass(frozen=True)
class Verification:
    """The result of verifying the entry `name`. `obstacle` says why not all of it could be checked, if that is so."""

    name: str
    checks: list[Check]
    obstacle: str | None


OpenPredictor = Callable[[Path], tuple[Rerunnable, Container[str]] | None]
"""A function that opens a predictor.json. It gives the predictor and its tasks, or None if a stranger cannot run it."""


def _rerun(run: Path, aligned: Aligned, predictor: Rerunnable, items: int) -> Check:
    """Predict some test items of one task again, and count those that differ from the stored run.

    If an item's answer depends on its batch, as under dropout, the whole task is rerun.
    """
    task, rows = aligned.task, aligned.task.rows("test")
    shape = predictor.shape(task.name)
    if shape.labels != task.labels or shape.fields not in (task.full.inputs.fields, ()):
        raise InputError(f"{run}: its predictor does not fit {task.name}. Submit the one that made the run.")
    if predictor.depends_on_batch(task.name):
        rerun = predictor.probs(task.name, task.full.texts)[rows]
    else:
        rows = np.random.default_rng().permutation(rows)[:items]  # unseeded, or the other items would be safe to fake
        rerun = predictor.probs(task.name, task.full.take(rows).texts)
    stored = aligned.probs[rows]
    if task.is_graded:
        stored, rerun = stored[:, :1], rerun[:, :1]
    gaps = np.nan_to_num(np.abs(stored - rerun).max(axis=1), nan=1.0)
    return Check(run.stem, task.name, len(rows), int((gaps > TOLERANCE).sum()), float(gaps.max()))


def verify_entry(folder: Path, gold: TaskLoader, items: int, open_predictor: OpenPredictor) -> Verification:
    """Rerun each saved predictor of an entry on `items` random test items of each task that it covers."""
    check_no_links(folder)
    name, files = read_entry(folder.resolve()).name, run_files(folder)
    opened = open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    if gold.asked:
        covered = {row.task for path in files for row in read_predictions(path)._rows if row.task}
        if unchecked := sorted(covered - opened[0].tasks.keys()):
            raise UsageError(f"{name}: also covers {some(unchecked)}. Give a --task for each task of the entry.")
    runs, predictors = dict(zip(files, opened, strict=True)), stored_predictors(folder)
    adapter_files(list(predictors.values()))  # this refuses adapters that are missing, altered or too large
    checks = []
    for path, predictor_file in predictors.items():
        if (found := open_predictor(predictor_file)) is None:
            continue
        predictor, tasks = found
        for task, aligned in runs[path].tasks.items():
            if task in tasks:
                checks.append(_rerun(path, aligned, predictor, items))
    return Verification(name, checks, obstacle_to_checking(folder, list(opened[0].tasks)))
