"""Systems to figures: the mean and spread over runs, the best of each column, and those level with it."""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.board.published import PUBLISHED, papers_best
from dnli_bench.cautions import attributed, warnings_about
from dnli_bench.errors import InputError
from dnli_bench.metrics.catalogue import HEADLINE, METRICS, check_measured
from dnli_bench.metrics.measuring import Measure, mean_of
from dnli_bench.metrics.seeds import TEST, level_with_best
from dnli_bench.scoring import estimate, measure_task, signature
from dnli_bench.tables.systems import System, name_of
from dnli_bench.tasks.catalogue import title_of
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
class Table:
    """`runs` counts each system's runs."""

    split: str
    runs: dict[str, int]
    tasks: list[TaskFigures]
    signature: str
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `table --format json` prints."""

        def result(each: TaskFigures, name: str) -> dict[str, Any]:
            metrics = {key: asdict(figure) for key, figure in each.systems[name].items()}
            return {"n": len(each.items), "partial": each.partial, "metrics": metrics}

        systems = [
            {
                "name": name,
                "runs": runs,
                "tasks": {t.task.name: result(t, name) for t in self.tasks if name in t.systems},
            }
            for name, runs in self.runs.items()
        ]
        return {
            "format": 1,
            "signature": self.signature,
            "systems": systems,
            "references": {each.task.name: each.references for each in self.tasks},
            "warnings": self.warnings,
        }


def _figure(runs: Sequence[Measure]) -> Figure:
    mean, values = estimate(mean_of(runs)), tuple(run.value if math.isfinite(run.value) else None for run in runs)
    has_spread = len(runs) > 1 and mean.value is not None
    return Figure(mean.value, statistics.stdev(run.value for run in runs) if has_spread else None, mean.ci, values)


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
    runs = [run for system in systems for run in system.runs]
    split, task = runs[0].split, runs[0].tasks[name].task
    present = functools.reduce(np.logical_and, (run.tasks[name].present for run in runs))
    items = replace(runs[0].tasks[name], present=present).covered(split)
    if not len(items):
        raise InputError(f"No item of {name} is in every run. Give runs on the same items.")
    measures = {
        system.name: [measure_task(replace(run.tasks[name], present=present), split) for run in system.runs]
        for system in systems
    }
    known = measures[systems[0].name][0]
    metrics = [key for key in wanted if key in known]
    columns = {
        key: _column(key, {system: [run[key] for run in each] for system, each in measures.items()}, digits)
        for key in metrics
    }
    partial = len(items) < len(task.rows(split))
    figures = {system: {key: columns[key][system] for key in metrics} for system in measures}
    return TaskFigures(
        task,
        title_of(name),
        items,
        partial,
        metrics,
        figures,
        _references(task, split == "test" and not partial, metrics),
    )


def _warnings(systems: Sequence[System], tasks: Sequence[TaskFigures]) -> list[str]:
    found = [line for system in systems for run in system.runs for line in attributed(run.name, warnings_about(run))]
    for each in tasks:
        name = each.task.name
        if each.partial:
            found.append(f"{name}: every figure is on the {len(each.items):,} items that all runs cover.")
        for system in (system for system in systems if system.name in each.systems):
            if len({run.tasks[name].probs[each.items].tobytes() for run in system.runs}) < len(system.runs):
                found.append(f"{system.name}: has identical runs on {name}. If a file is a copy, the sd is too small.")
    return list(dict.fromkeys(found))


def tabulate(
    systems: Sequence[System],
    metrics: Sequence[str] = (),
    digits: int = 4,
    references: bool = True,
    gold_file: str | None = None,
) -> Table:
    """Each task gets those of `metrics` that suit it, or its headline ones. A `gold_file` lends its name."""
    tasks = [
        _task_figures(name, [system for system in systems if name in system.runs[0].tasks], metrics or HEADLINE, digits)
        for name in dict.fromkeys(name for system in systems for name in system.runs[0].tasks)
    ]
    check_measured(list(metrics), (key for each in tasks for key in each.metrics))
    warnings = [f"{t.task.name} is left out: no chosen metric applies to it." for t in tasks if not t.metrics]
    tasks = [each if references else replace(each, references={}) for each in tasks if each.metrics]
    if gold_file:
        tasks = [replace(each, title=name_of(gold_file)) for each in tasks]
    first = systems[0].runs[0]
    treatment = max(run.treatment for system in systems for run in system.runs)
    stamp = signature(first.split, any(each.partial for each in tasks), treatment) + f"|{TEST}"
    runs = {system.name: len(system.runs) for system in systems}
    return Table(first.split, runs, tasks, stamp, _warnings(systems, tasks) + warnings)
