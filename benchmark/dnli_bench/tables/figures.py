"""Systems to figures: the mean and spread over runs, the best of each column, and those level with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from dnli_bench.arrays import Indices
from dnli_bench.board.published import PUBLISHED, papers_best
from dnli_bench.cautions import warnings_about_systems
from dnli_bench.errors import UsageError
from dnli_bench.metrics.catalogue import HEADLINE, METRICS, check_measured
from dnli_bench.metrics.measuring import Measure
from dnli_bench.metrics.seeds import TEST, level_with_best
from dnli_bench.predictions.systems import System, check_names_differ, on_shared_items
from dnli_bench.scoring import estimate, measure_runs, signature, treatment_of
from dnli_bench.tasks.catalogue import SPECS, title_of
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


@dataclass(frozen=True, eq=False)
class TaskFigures:
    """`items` are the rows of the gold that every run covers. `systems` and `references` are by name, then metric."""

    task: Task
    title: str
    items: Indices
    partial: bool
    metrics: list[str]
    systems: dict[str, dict[str, Figure]]
    references: dict[str, dict[str, float]]


@dataclass(frozen=True, eq=False)
class Tabulation:
    """All the figures of a table. `runs` counts each system's runs, and `digits` is the decimals to show."""

    split: str
    runs: dict[str, int]
    tasks: list[TaskFigures]
    digits: int
    signature: str
    warnings: list[str]


def _figure(runs: Sequence[Measure]) -> Figure:
    mean, values = estimate(*runs), tuple(run.value if math.isfinite(run.value) else None for run in runs)
    return Figure(mean.value, mean.sd, mean.ci, values)


def _column(metric: str, systems: Mapping[str, Sequence[Measure]], digits: int) -> dict[str, Figure]:
    """Figures that print alike are the best together."""
    figures = {name: _figure(runs) for name, runs in systems.items()}
    values = {name: figure.value for name, figure in figures.items() if figure.value is not None}
    if len(values) < 2:
        return figures
    best = (min if METRICS[metric].lower_is_better else max)(values, key=values.__getitem__)
    level = level_with_best({name: systems[name] for name in values}, best)
    for name, value in values.items():
        is_best = round(value, digits) == round(values[best], digits)
        figures[name] = replace(figures[name], best=is_best, level_with_best=is_best or name in level)
    return figures


def _references(task: Task, is_papers_set: bool, metrics: Sequence[str]) -> dict[str, dict[str, float]]:
    known = {
        PAPER: PUBLISHED[task.name][papers_best(task.name)] if is_papers_set and task.name in PUBLISHED else {},
        HUMAN: asdict(task.human_bound) if task.human_bound else {},
    }
    rows = {name: {key: row[key] for key in metrics if key in row} for name, row in known.items()}
    return {name: row for name, row in rows.items() if row}


def _task_figures(name: str, systems: Sequence[System], wanted: Sequence[str], digits: int) -> TaskFigures:
    shared, split = on_shared_items(systems, name), systems[0].split
    task, items = shared[0][0].task, shared[0][0].covered(split)
    measures = {system.name: measure_runs(runs, items) for system, runs in zip(systems, shared, strict=True)}
    metrics = [key for key in wanted if key in measures[systems[0].name]]
    columns = {key: _column(key, {system: each[key] for system, each in measures.items()}, digits) for key in metrics}
    partial = len(items) < len(task.rows(split))
    figures = {system: {key: columns[key][system] for key in metrics} for system in measures}
    references = _references(task, split == "test" and not partial, metrics)
    return TaskFigures(task, title_of(name), items, partial, metrics, figures, references)


def tabulate(
    systems: Sequence[System],
    metrics: Sequence[str] = (),
    digits: int = 4,
    references: bool = True,
    title: str | None = None,
) -> Tabulation:
    """Give each task those of `metrics` that suit it, or its headline ones. `title` heads the user's own gold."""
    if not systems:
        raise UsageError("A table needs at least one system.")
    if not 1 <= digits <= 10:
        raise UsageError("digits takes a number of decimals from 1 to 10.")
    check_names_differ([system.name for system in systems])
    tasks = [
        _task_figures(name, [system for system in systems if name in system.tasks], metrics or HEADLINE, digits)
        for name in dict.fromkeys(name for system in systems for name in system.tasks)
    ]
    check_measured(list(metrics), (key for each in tasks for key in each.metrics))
    warnings = warnings_about_systems(systems)
    for each in tasks:
        if not each.metrics:
            warnings.append(f"{each.task.name} is left out: no chosen metric applies to it.")
        elif each.partial:
            warnings.append(f"{each.task.name}: every figure is on the {len(each.items):,} items that all runs cover.")
    tasks = [each if references else replace(each, references={}) for each in tasks if each.metrics]
    if title:
        tasks = [each if each.task.name in SPECS else replace(each, title=title) for each in tasks]
    split = systems[0].split
    stamp = signature(split, any(each.partial for each in tasks), treatment_of(systems)) + f"|{TEST}"
    return Tabulation(split, {system.name: len(system.runs) for system in systems}, tasks, digits, stamp, warnings)
