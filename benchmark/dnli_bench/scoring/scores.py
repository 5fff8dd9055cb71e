"""Scoring one system's predictions against its tasks' gold, and the `Score` that results."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dnli_bench.data import Indices
from dnli_bench.data.task import HumanBound
from dnli_bench.io.install import __version__
from dnli_bench.io.messages import one_line
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics import catalogue
from dnli_bench.metrics.agreement import VoteNoise, noise_on, why_no_noise
from dnli_bench.metrics.catalogue import FLOOR, METRICS, Measure, headline, mean_of, measure, per_item_values
from dnli_bench.metrics.statistics import RESAMPLES, SEED, interval
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.rows import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.systems import (
    Run,
    Submission,
    System,
    TaskChoice,
    TaskLoader,
    on_shared_items,
    open_given,
    scored_rows,
)
from dnli_bench.scoring.cautions import warnings_about_runs
from dnli_bench.scoring.slices import By, Slicing, slicing_for

METHOD = f"jsd:distance,ln|floor:{FLOOR:g}|bs:{RESAMPLES},seed{SEED}"


@dataclass(frozen=True)
class Estimate:
    """The value of one metric, with its uncertainty.

    Attributes:
        value: The figure or, of several runs, their mean. It is None where the metric is undefined.
        ci: The 95% bootstrap interval over items, or None where that is undefined.
        sd: The standard deviation over runs, or None for a single run.

    >>> import dnli_bench
    >>> jsd = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo").tasks["demo"].metrics["jsd"]
    >>> jsd.ci[0] < jsd.value < jsd.ci[1]
    True
    >>> print(dnli_bench.Estimate(0.2, (0.19, 0.21), sd=0.005))
    0.2000 ± 0.0050 [0.1900, 0.2100]
    """

    value: float | None
    ci: tuple[float, float] | None
    sd: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        text = f"{self.value:.4f}"
        if self.sd is not None:
            text += f" ± {self.sd:.4f}"
        if self.ci:
            text += f" [{self.ci[0]:.4f}, {self.ci[1]:.4f}]"
        return text


@dataclass(frozen=True)
class SliceScore:
    """The score on one slice, which is a group of a task's items that `score(..., by=...)` scores by itself.

    Attributes:
        n: The number of items in the slice.
        too_small: Whether the slice has under 30 items, which is too few to judge by.
        metrics: Each metric's `Estimate`, by its key.

    >>> import dnli_bench
    >>> slices = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo", by="label").tasks["demo"].slices
    >>> slices["entailment"].metrics["accuracy"].value, slices["entailment"].too_small
    (1.0, True)
    """

    n: int
    too_small: bool
    metrics: Mapping[str, Estimate]


@dataclass(frozen=True)
class TaskScore:
    """The score of one system on one task.

    Attributes:
        split: The split that was scored: "test", "dev" or "full".
        n: The number of items that were scored.
        partial: Whether the predictions lack some items of the split.
        data: The gold's fingerprint. Scores compare only under the same one.
        metrics: Each metric's `Estimate`, by its key, such as "jsd".
        human: The published estimate of people's own score, or None if there is none.
        labels: The task's labels, in order.
        read: For your own gold, a line on what was read from it.
        vote_noise: What a perfect predictor would score, or None if the gold's votes cannot tell.
        slices: Each slice's `SliceScore`, by its name. It is empty unless slices were asked for.
        main_metric: The key of the metric that ranks systems on this task.
        why_no_noise: A sentence on why gold whose votes are counted has no vote noise, or None.

    >>> import dnli_bench
    >>> result = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo").tasks["demo"]
    >>> result.split, result.n, result.partial, result.main_metric
    ('test', 40, False, 'jsd')
    """

    split: str
    n: int
    partial: bool
    data: str
    metrics: Mapping[str, Estimate]
    human: HumanBound | None
    labels: tuple[str, ...] = ()
    read: str | None = None
    vote_noise: VoteNoise | None = None
    slices: Mapping[str, SliceScore] = field(default_factory=dict)
    main_metric: str = "jsd"
    why_no_noise: str | None = None


def noise_by_metric(noise: VoteNoise) -> dict[str, float]:
    """Return all the figures of the vote noise by their metrics' keys, as JSON has them."""
    return {"jsd": noise.jsd, "kl": noise.kl, "accuracy": noise.accuracy, **noise.others}


def _part_as_dict(part: TaskScore | SliceScore) -> dict[str, Any]:
    found = asdict(part)
    for figure in found["metrics"].values():
        figure["ci"] = list(figure["ci"]) if figure["ci"] else None
        if figure["sd"] is None:
            del figure["sd"]
    return found


def _task_as_dict(task: TaskScore) -> dict[str, Any]:
    found = _part_as_dict(task) | {"labels": list(task.labels)}
    found["vote_noise"] = noise_by_metric(task.vote_noise) if task.vote_noise else None
    if task.why_no_noise is None:
        del found["why_no_noise"]
    if found.pop("slices"):
        found["slices"] = {name: _part_as_dict(each) for name, each in task.slices.items()}
    return found


def _headline_text(metrics: Mapping[str, Estimate], main: str) -> str:
    return ", ".join(f"{METRICS[key].title} {metrics[key]}" for key in headline(main) if key in metrics)


@dataclass(frozen=True)
class Score:
    """The score of one system on each of its tasks, as `score` returns it. Printing it gives a summary.

    Attributes:
        signature: A line that says how the figures were computed. Quote it with them.
        tasks: Each task's `TaskScore`, by its name.
        warnings: The reasons, if any, why a figure is likely to mislead.
        runs: The number of runs that each figure is the mean of.
        by: What the items were sliced by, or None.
        about_slices: A sentence that says what a slice is, or None.

    >>> import dnli_bench
    >>> result = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo")
    >>> list(result.tasks), result.runs, result.warnings
    (['demo'], 1, ())
    """

    signature: str
    tasks: Mapping[str, TaskScore]
    warnings: tuple[str, ...]
    runs: int = 1
    by: str | None = None
    about_slices: str | None = None
    _item_rows: Callable[[], Iterable[dict[str, Any]]] = field(default=tuple, kw_only=True, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the score as plain data.

        Returns:
            The dictionary that `score --format json` prints.

        >>> import dnli_bench
        >>> dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo").to_dict()["tasks"]["demo"]["n"]
        40
        """
        tasks = {name: _task_as_dict(task) for name, task in self.tasks.items()}
        found: dict[str, Any] = {"format": 1, "signature": self.signature}
        if self.runs > 1:
            found["runs"] = self.runs
        if self.by:
            found["by"] = self.by
        return found | {"tasks": tasks, "warnings": list(self.warnings)}

    def per_item(self) -> list[dict[str, Any]]:
        """Return the figures of each scored item, as `score --per-item` writes them.

        Returns:
            A row for each item, which `pandas.DataFrame` takes. With several runs there is a row for each item and
            run, and `run` says which. With slices, `slice` names the item's. The rows hold the gold's votes, so keep
            them away from models.

        >>> import dnli_bench
        >>> rows = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo").per_item()
        >>> len(rows), rows[0]["model_label"], rows[0]["model[neutral]"]
        (40, 'entailment', 0.3)
        """
        return list(self._item_rows())

    def __str__(self) -> str:
        lines = []
        for name, task in self.tasks.items():
            about = [task.split, f"n={task.n}"]
            if self.runs > 1:
                about.append(f"mean of {self.runs} runs")
            if task.partial:
                about.append("PARTIAL")
            lines.append(f"{name} ({', '.join(about)}): {_headline_text(task.metrics, task.main_metric)}")
            for group, each in task.slices.items():
                size = f"n={each.n}, too small to judge" if each.too_small else f"n={each.n}"
                lines.append(f"  {one_line(group)} ({size}): {_headline_text(each.metrics, task.main_metric)}")
        return "\n".join([*lines, self.signature, *(f"warning: {warning}" for warning in self.warnings)])


def estimate(*runs: Measure) -> Estimate:
    """Return the mean over runs of one metric, with its interval and, of several runs, their standard deviation."""
    mean = mean_of(runs)
    if not math.isfinite(mean.value):
        return Estimate(None, None)
    sd = float(np.std([run.value for run in runs], ddof=1)) if len(runs) > 1 else None
    return Estimate(mean.value, interval(mean.replicates) if len(mean.per_item) > 1 else None, sd)


def signature(split: str, is_partial: bool, treatment: str = "") -> str:
    """Return the line that says how a score was computed. `treatment` is from `treatment_of`."""
    ending = "|partial" if is_partial else ""
    return f"dnli-bench:{__version__}|split:{split}|{METHOD}{treatment}{ending}"


def treatment_of(systems: Sequence[System]) -> str:
    """Return the part of a signature that says whether any run's counts were smoothed or its gaps filled."""
    return "".join(dict.fromkeys(run.treatment for system in systems for run in system.runs))


def stated_labels(run: Aligned, rows: Indices) -> Indices | None:
    """Return the label by which each of these rows breaks a tie for its likeliest (or -1), if any row can."""
    return None if run.stated is None else run.stated[rows]


def predicted_votes(run: Aligned, rows: Indices) -> Indices | None:
    """Return the label that a run predicts for each vote on these rows, if it predicts votes."""
    return None if run.votes is None else run.votes.take(rows).label


def measure_task(aligned: Aligned, split: str) -> dict[str, Measure]:
    """Return each metric's measure of one run, on the items of a split that it covers."""
    return {key: runs[0] for key, runs in measure_runs([aligned], aligned.covered(split)).items()}


def measure_runs(runs: Sequence[Aligned], rows: Indices) -> dict[str, list[Measure]]:
    """Return, for each metric that all the runs have, the measure of each on these rows of the gold."""
    gold = runs[0].task.full.take(rows)
    measures = [
        measure(gold, run.probs[rows], stated_labels(run, rows), votes=predicted_votes(run, rows)) for run in runs
    ]
    shared = [key for key in measures[0] if all(key in each for each in measures)]
    return {key: [each[key] for each in measures] for key in shared}


def _item_columns(run: Aligned, rows: Indices) -> dict[str, list[Any]]:
    """Return the figures of one run on some rows of a task, as a list of values for each column."""
    task = run.task
    gold, probs, stated = task.full.take(rows), run.probs[rows], stated_labels(run, rows)
    text_of_uid = {uid: text for text, uid in task.uid_of_text.items()}
    found: dict[str, list[Any]] = {
        "task": [task.name] * len(rows),
        "uid": [text_of_uid.get(uid, uid) for uid in gold.uids],
        "split": ["dev" if row < task.dev_size else "test" for row in rows],
    }
    values = per_item_values(gold, probs, stated, votes=predicted_votes(run, rows))
    if not values:  # the gold is one probability an item, which only correlations score
        return found | {"human_score": gold.human[:, 0].tolist(), "model_score": probs[:, 0].tolist()}
    found |= {key: each.tolist() for key, each in values.items()}
    if gold.vote_totals is not None:
        found["n_votes"] = [int(total) if total.is_integer() else total for total in gold.vote_totals.tolist()]
    right, predicted = catalogue.right_labels(gold), catalogue.predicted_labels(gold, probs, stated)
    for who, table, is_top in (("human", gold.human, right), ("model", probs, predicted)):
        if not gold.is_multi_label:
            found[f"{who}_entropy"] = catalogue.entropy(table).tolist()
            found[f"{who}_label"] = ["|".join(sorted(itertools.compress(task.labels, row))) for row in is_top.tolist()]
        found |= {f"{who}[{label}]": column for label, column in zip(task.labels, table.T.tolist(), strict=True)}
    return found


def _item_rows(system: System, slicing: Slicing | None) -> Iterator[dict[str, Any]]:
    """Yield a row for each item and run. Where there are several runs, `run` names the row's own."""
    for task in system.tasks:
        (shared,) = on_shared_items([system], task)
        for run, aligned in zip(system.runs, shared, strict=True):
            rows = aligned.covered(system.split)
            columns = _item_columns(aligned, rows)
            if slicing:
                names = {row: each.name for each in slicing.slices(aligned.task, rows) for row in each.rows}
                columns["slice"] = [names.get(row) for row in rows]
            start = {"run": run.name} if len(system.runs) > 1 else {}
            for values in zip(*columns.values(), strict=True):
                yield start | dict(zip(columns, values, strict=True))


def _estimates(runs: Sequence[Aligned], rows: Indices) -> dict[str, Estimate]:
    return {key: estimate(*measures) for key, measures in measure_runs(runs, rows).items()}


def _task_score(runs: Sequence[Aligned], split: str, slicing: Slicing | None) -> TaskScore:
    """Return the score of one system's runs, which all cover the same items of one task."""
    task, rows = runs[0].task, runs[0].covered(split)
    gold, slices = task.full.take(rows), slicing.slices(task, rows) if slicing else []
    noise = noise_on(gold)
    return TaskScore(
        split,
        len(rows),
        len(rows) < len(task.rows(split)),
        task.data,
        _estimates(runs, rows),
        task.human_bound,
        task.labels,
        task.read,
        VoteNoise(noise.pop("jsd"), noise.pop("kl"), noise.pop("accuracy"), others=noise) if noise else None,
        {each.name: SliceScore(len(each.rows), each.is_too_small, _estimates(runs, each.rows)) for each in slices},
        task.main_metric,
        why_no_noise(gold),
    )


def score_system(system: System, by: By = None) -> Score:
    """Return the score of a system whose runs are already read and checked."""
    slicing = slicing_for(by, scored_rows([system]))
    tasks = {name: _task_score(on_shared_items([system], name)[0], system.split, slicing) for name in system.tasks}
    stamp = signature(system.split, any(task.partial for task in tasks.values()), treatment_of([system]))
    warnings, rows = tuple(warnings_about_runs(system)), partial(_item_rows, system, slicing)
    if slicing is None:
        return Score(stamp, tasks, warnings, len(system.runs), _item_rows=rows)
    warnings += tuple(slicing.warnings)
    return Score(stamp, tasks, warnings, len(system.runs), slicing.by, slicing.meaning, _item_rows=rows)


def score_submission(submission: Submission) -> Score:
    """Return the score of a single run that is already read and checked."""
    return score_system(System(submission.name, [submission]))


def score(
    predictions: Run,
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
    by: By = None,
) -> Score:
    """Score one system.

    Args:
        predictions: A path, a list of paths that are parts of one run, a `Predictions`, a mapping from uid to
            probabilities, a data frame, or an array of probabilities in the order of the task's split. An entry's
            folder or "NAME=GLOB" gives the mean over those runs.
        task: A task, its name, or a list of these. By default the uids find it.
        split: "test", "dev" or "full".
        label_order: The labels of plain lists, in their order.
        allow_partial: Whether to score predictions that lack some items. The result is marked as partial.
        system: The system to take, from a file that holds several.
        data_dir: The folder of the gold files, in place of a download.
        columns: Which field of a file has which role, such as {"uid": "id"}.
        invalid: "uniform" gives that distribution to an item with no usable answer.
        smooth: The number to add to each label's count.
        by: What to slice the items by: "label", "agreement", a field of your own gold, "FILE:COLUMN", or a mapping
            from uid to group.

    Returns:
        A `Score`. Read its `warnings`: they say when a figure is likely to mislead.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> dnli_bench.score(0.7 * task.test.human + 0.1, task).tasks["demo"].metrics["accuracy"].value
    1.0
    """
    reading = ReadOptions(
        label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
    )
    return score_system(open_given(predictions, TaskLoader.of(task, data_dir), split, reading), by)
