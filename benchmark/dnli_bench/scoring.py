"""Task + predictions -> Score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dnli_bench.cautions import warnings_about
from dnli_bench.errors import InputError
from dnli_bench.metrics.agreement import VoteNoise, vote_noise
from dnli_bench.metrics.catalogue import HEADLINE, METRICS
from dnli_bench.metrics.measuring import Measure, measure
from dnli_bench.metrics.per_item import FLOOR
from dnli_bench.metrics.resampling import RESAMPLES, SEED, interval
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.options import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.reading import Predictions, as_rows
from dnli_bench.predictions.submission import Submission, System, TaskChoice, TaskLoader, open_submission
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.task import HumanBound, Split, Task
from dnli_bench.version import __version__

METHOD = f"jsd:distance,ln|floor:{FLOOR:g}|bs:{RESAMPLES},seed{SEED}"


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% bootstrap interval. Either is None where it is undefined."""

    value: float | None
    ci: tuple[float, float] | None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        return f"{self.value:.4f}" + (f" [{self.ci[0]:.4f}, {self.ci[1]:.4f}]" if self.ci else "")


@dataclass(frozen=True)
class TaskScore:
    """`human` is the published estimate, quoted. `vote_noise` is computed from the gold's own votes."""

    split: str
    n: int
    partial: bool
    data: str
    metrics: Mapping[str, Estimate]
    human: HumanBound | None
    labels: tuple[str, ...] = ()
    read: str | None = None
    vote_noise: VoteNoise | None = None


@dataclass(frozen=True)
class Score:
    signature: str
    tasks: Mapping[str, TaskScore]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `score --format json` prints."""
        tasks: dict[str, Any] = {
            name: asdict(task) | {"labels": list(task.labels)} for name, task in self.tasks.items()
        }
        for figure in (figure for task in tasks.values() for figure in task["metrics"].values()):
            figure["ci"] = figure["ci"] and list(figure["ci"])
        return {"format": 1, "signature": self.signature, "tasks": tasks, "warnings": list(self.warnings)}

    def __str__(self) -> str:
        lines = [
            f"{name} ({task.split}, n={task.n}{', PARTIAL' * task.partial}): "
            + ", ".join(f"{METRICS[key].title} {task.metrics[key]}" for key in HEADLINE if key in task.metrics)
            for name, task in self.tasks.items()
        ]
        return "\n".join([*lines, self.signature, *(f"warning: {warning}" for warning in self.warnings)])


def estimate(found: Measure) -> Estimate:
    return Estimate(found.value, interval(found.replicates)) if math.isfinite(found.value) else Estimate(None, None)


def signature(split: str, partial: bool, treatment: str = "") -> str:
    return f"dnli-bench:{__version__}|split:{split}|{METHOD}{treatment}" + "|partial" * partial


def measure_task(aligned: Aligned, split: str) -> dict[str, Measure]:
    rows = aligned.covered(split)
    return measure(aligned.task.full.take(rows), aligned.probs[rows], aligned.choice[rows])


def score_submission(submission: Submission) -> Score:
    split, tasks = submission.split, {}
    for name, aligned in submission.tasks.items():
        task, rows = aligned.task, aligned.covered(split)
        is_partial, noise = len(rows) < len(task.rows(split)), vote_noise(task.full.take(rows))
        metrics = {key: estimate(found) for key, found in measure_task(aligned, split).items()}
        tasks[name] = TaskScore(
            split, len(rows), is_partial, task.data, metrics, task.human_bound, task.labels, task.read, noise
        )
    partial = any(task.partial for task in tasks.values())
    return Score(signature(split, partial, submission.treatment), tasks, tuple(warnings_about(submission)))


def score(
    predictions: System,
    task: TaskChoice = None,
    *,
    split: str = "test",
    label_order: str | Sequence[str] | None = None,
    allow_partial: bool = False,
    system: str | None = None,
    data_dir: PathLike | None = None,
    columns: ColumnChoice = None,
    invalid: str | None = None,
    smooth: float = 0.0,
) -> Score:
    """Score one system. Read `Score.warnings`: they say when a number is likely to mislead.

    `predictions` is a path, a list of paths that are parts of one run, a `Predictions`, a mapping from uid to
    probabilities, a data frame, or an array of probabilities in the order of the task's split. Without `task`, the
    uids find it.
    """
    reading = ReadOptions(
        label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
    )
    return score_submission(open_submission(predictions, TaskLoader.of(task, data_dir), split, reading))


def score_arrays(
    predictions: ArrayLike, references: ArrayLike, *, from_logits: bool, majority: ArrayLike | None
) -> dict[str, float | None]:
    """Rows of predictions against rows of votes, through the same checks as a file."""
    votes = np.array(as_rows(references, "references"))
    if (
        votes.ndim != 2
        or votes.shape[1] < 2
        or not ((votes >= 0).all() and (votes.sum(axis=1) > 0).all())
        or np.isinf(votes).any()
    ):
        raise InputError("references: give one row an item, with the votes or the share of each label.")
    winners = votes.argmax(axis=1) if majority is None else np.asarray(majority)
    if winners.shape != (len(votes),) or not np.isin(winners, range(votes.shape[1])).all():
        raise InputError("majority: give one label index an item.")
    uids, labels = tuple(map(str, range(len(votes)))), tuple(map(str, range(votes.shape[1])))
    gold = Split(uids, Inputs(labels, (), ((),) * len(uids)), votes / votes.sum(axis=1, keepdims=True), winners)
    rows = Predictions.from_arrays(
        uids, logits=predictions if from_logits else None, probs=None if from_logits else predictions
    )
    return {key: found.value for key, found in score(rows, Task(CUSTOM, gold, 0, "")).tasks[CUSTOM].metrics.items()}
