"""Whether an entry's runs are what its saved predictors give, on test items that nobody could know in advance."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.errors import InputError
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.submission import Submission
from dnli_bench.tasks.inputs import Inputs

TOLERANCE = 1e-3
"""Batching and another CPU move a float32 model's probabilities far less; a blend with 1% of gold moves them more."""


class Rerunnable(Protocol):
    """The part of the baselines' predictor that is needed here, where they cannot be imported."""

    def shape(self, task: str, /) -> Inputs: ...

    def probs(self, task: str, texts: Sequence[tuple[str, ...]], /) -> Floats: ...

    def depends_on_batch(self, task: str, /) -> bool: ...


@dataclass(frozen=True)
class Check:
    """Of `items` on one task of one run, `differing` have a probability that is over the tolerance away."""

    run: str
    task: str
    items: int
    differing: int
    largest: float


def _check(run: Path, aligned: Aligned, predictor: Rerunnable, items: int) -> Check:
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


def check_run(path: Path, run: Submission, predictor: Rerunnable, tasks: Container[str], items: int) -> Iterator[Check]:
    """On those of the run's tasks that are among the predictor's `tasks`."""
    return (_check(path, aligned, predictor, items) for name, aligned in run.tasks.items() if name in tasks)
