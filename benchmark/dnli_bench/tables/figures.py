"""Systems to figures: the mean and spread over runs, the best of each column, and those level with it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from dnli_bench.arrays import Indices
from dnli_bench.board.published import PUBLISHED, papers_best
from dnli_bench.cautions import warnings_about_systems
from dnli_bench.errors import UsageError
from dnli_bench.metrics.catalogue import METRICS, check_measured, headline
from dnli_bench.metrics.measuring import Measure
from dnli_bench.metrics.seeds import TEST, level_with_best
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.systems import System, check_names_differ, on_shared_items, scored_rows
from dnli_bench.scoring import estimate, measure_runs, signature, treatment_of
from dnli_bench.seen_votes import seen_votes_warning, track_that_saw_the_votes
from dnli_bench.slices import By, Slicing, slicing_for
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.tasks.task import Task

HUMAN, PAPER = "Human", "Zhou et al. (2022)"


@dataclass(frozen=True)
class Figure:
    """`value` is the mean of `values`, one a run, or None if one is undefined. `ci` covers the choice of items."""

    value: float | None
    sd: float | None = None
    ci: tuple[float, float] | None = None
    values: tuple[float | None, ...] = ()
    best: bool = False
    level_with_best: bool = False


Figures = dict[str, dict[str, Figure]]
"""The figures on one set of items, by system and then by metric."""


@dataclass(frozen=True)
class SliceFigures:
    """The figures on one slice of a task. In one that is `too_small`, no system is marked as the best."""

    name: str
    n: int
    too_small: bool
    systems: Figures


@dataclass(frozen=True, eq=False)
class TaskFigures:
    """The figures on a task's `items`, the rows of its gold that every run covers. `references` are quoted figures."""

    task: Task
    title: str
    items: Indices
    partial: bool
    metrics: list[str]
    systems: Figures
    references: dict[str, dict[str, float]]
    slices: list[SliceFigures]


@dataclass(frozen=True, eq=False)
class Tabulation:
    """All the figures of a table. `runs` counts each system's runs, and `digits` is the decimals to show.

    `saw_votes` names the systems that may have been fitted on votes of the scored split. On dev, which is what methods
    are fitted on, they are also `unranked`: none can be marked as the best.
    """

    split: str
    runs: dict[str, int]
    tasks: list[TaskFigures]
    digits: int
    slicing: Slicing | None
    saw_votes: list[str]
    unranked: list[str]
    signature: str
    warnings: list[str]

    @property
    def names(self) -> list[str]:
        """Every name in the table that a user chose."""
        return [*self.runs, *(each.name for task in self.tasks for each in task.slices)]


_Measures = dict[str, dict[str, list[Measure]]]
"""Each run's measure on one set of items, by system and then by metric."""


def _figure(runs: Sequence[Measure]) -> Figure:
    mean, values = estimate(*runs), tuple(run.value if math.isfinite(run.value) else None for run in runs)
    return Figure(mean.value, mean.sd, mean.ci, values)


def _mark_best(sets: Sequence[tuple[Figures, _Measures]], metric: str, rivals: Collection[str], digits: int) -> None:
    """Mark, on each set of items, the best of `rivals` and those level with it, correcting for all the sets' tests.

    Figures that print alike are the best together.
    """
    contested, contests = [], []
    for figures, measures in sets:
        values = {name: value for name in rivals if (value := figures[name][metric].value) is not None}
        if len(values) > 1:
            best = (min if METRICS[metric].lower_is_better else max)(values, key=values.__getitem__)
            contested.append((figures, values, best))
            contests.append(({name: measures[name][metric] for name in values}, best))
    for (figures, values, best), level in zip(contested, level_with_best(contests), strict=True):
        for name, value in values.items():
            is_best = round(value, digits) == round(values[best], digits)
            figures[name][metric] = replace(
                figures[name][metric], best=is_best, level_with_best=is_best or name in level
            )


def _measured(runs: Mapping[str, Sequence[Aligned]], rows: Indices, wanted: Sequence[str]) -> tuple[Figures, _Measures]:
    measures = {system: measure_runs(aligned, rows) for system, aligned in runs.items()}
    figures = {system: {key: _figure(each[key]) for key in wanted if key in each} for system, each in measures.items()}
    return figures, measures


def _references(task: Task, split: str, metrics: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the quoted figures that hold for a whole split. None was measured on the dev items alone."""
    known = {}
    if split == "test" and task.name in PUBLISHED:
        known[PAPER] = PUBLISHED[task.name][papers_best(task.name)]
    if split != "dev" and task.human_bound:
        known[HUMAN] = asdict(task.human_bound)
    rows = {name: {key: row[key] for key in metrics if key in row} for name, row in known.items()}
    return {name: row for name, row in rows.items() if row}


def _task_figures(
    name: str,
    systems: Sequence[System],
    wanted: Sequence[str],
    digits: int,
    slicing: Slicing | None,
    unranked: Collection[str],
) -> TaskFigures:
    split, shared = systems[0].split, on_shared_items(systems, name)
    task, items = shared[0][0].task, shared[0][0].covered(split)
    runs = {system.name: aligned for system, aligned in zip(systems, shared, strict=True)}
    figures, measures = _measured(runs, items, wanted)
    slices, judged = [], []
    for each in slicing.slices(task, items) if slicing else ():
        of_slice = _measured(runs, each.rows, wanted)
        slices.append(SliceFigures(each.name, len(each.rows), each.is_too_small, of_slice[0]))
        if not each.is_too_small:
            judged.append(of_slice)
    metrics, rivals = list(figures[systems[0].name]), [system for system in runs if system not in unranked]
    for metric in metrics:
        _mark_best([(figures, measures)], metric, rivals, digits)
        _mark_best(judged, metric, rivals, digits)
    partial = len(items) < len(task.rows(split))
    references = {} if partial else _references(task, split, metrics)
    return TaskFigures(task, task.title, items, partial, metrics, figures, references, slices)


def tabulate(
    systems: Sequence[System],
    metrics: Sequence[str] = (),
    digits: int = 4,
    references: bool = True,
    title: str | None = None,
    by: By = None,
) -> Tabulation:
    """Give each task those of `metrics` that suit it, or its headline ones. `title` heads the user's own gold."""
    if not systems:
        raise UsageError("A table needs at least one system.")
    if not 1 <= digits <= 10:
        raise UsageError("digits takes a number of decimals from 1 to 10.")
    check_names_differ([system.name for system in systems])
    split, scored = systems[0].split, scored_rows(systems)
    slicing, warnings, saw_votes = slicing_for(by, scored), warnings_about_systems(systems), []
    for system in systems:
        if track := track_that_saw_the_votes(system):
            saw_votes.append(system.name)
            warnings.append(seen_votes_warning(system, track))
    unranked = saw_votes if split == "dev" else []
    tasks = []
    for task, _ in scored:
        covering = [system for system in systems if task.name in system.tasks]
        tasks.append(
            _task_figures(task.name, covering, metrics or headline(task.main_metric), digits, slicing, unranked)
        )
    check_measured(list(metrics), (key for each in tasks for key in each.metrics))
    for each in tasks:
        if not each.metrics:
            warnings.append(f"{each.task.name} is left out: no chosen metric applies to it.")
        elif each.partial:
            warnings.append(f"{each.task.name}: every figure is on the {len(each.items):,} items that all runs cover.")
    if slicing:
        warnings += slicing.warnings
    tasks = [each if references else replace(each, references={}) for each in tasks if each.metrics]
    if title:
        tasks = [replace(each, title=title) if each.task.name == CUSTOM else each for each in tasks]
    stamp = signature(split, any(each.partial for each in tasks), treatment_of(systems)) + f"|{TEST}"
    runs = {system.name: len(system.runs) for system in systems}
    return Tabulation(split, runs, tasks, digits, slicing, saw_votes, unranked, stamp, warnings)
