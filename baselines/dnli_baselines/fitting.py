"""The one place where votes are handed to a method. Test votes get out only under --oracle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnli_baselines.methods.dev import Dev, Part
from dnli_baselines.models.model import Items
from dnli_baselines.options import Options
from dnli_baselines.training.corpus import joined
from dnli_baselines.training.data import TrainingData
from dnli_bench.arrays import Indices
from dnli_bench.errors import UsageError
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.tasks.catalogue import task_names
from dnli_bench.tasks.task import Task


def items_of(task: Task, rows: Indices, what: str | None = None) -> Items:
    items = Items.of(task.full.take(rows).inputs, what or task.name, task.name, rows.tolist())
    return replace(items, graded=task.is_graded)


def predicted_rows(task: Task, options: Options) -> Indices:
    return task.rows("dev" if options.split == "dev" else "full")


def _sisters(task: Task, tasks: Sequence[Task]) -> list[Task]:
    return [other for other in tasks if other.labels == task.labels and other.dev_size]


def _sources(task: Task, tasks: Sequence[Task], options: Options, gold: TaskLoader) -> list[Task]:
    """The tasks whose votes are fitted on."""
    if options.oracle:
        if task.is_graded:
            raise UsageError(f"--oracle needs votes, and {task.name} has none. Leave it out of --task.")
        return [task]
    if options.shared_fit and _sisters(task, tasks) and (task.dev_size or not options.calibrate_on):
        return _sisters(task, tasks)
    if task.dev_size:
        return [task]
    if not options.calibrate_on:
        remedy = "Give one with --gold-dev FILE, or borrow" if task.name == "custom" else "Borrow"
        raise UsageError(f"{task.name} has no dev split to fit on. {remedy} one: --calibrate-on chaosnli-m (or -s).")
    lenders = [gold.task(name) for name in task_names([options.calibrate_on])]
    if any(lender.labels != task.labels or not lender.dev_size for lender in lenders):
        raise UsageError(f"--calibrate-on needs a task with a dev split and the labels of {task.name}.")
    return lenders


def _part(source: Task, tasks: Sequence[Task], options: Options) -> Part:
    rows, size = source.rows("test" if options.oracle else "dev"), options.dev_size
    if size is not None and size > len(rows):
        raise UsageError(f"--dev-size {size}: {source.name} has only {len(rows)} dev items.")
    gold = source.full.take(rows[:size])
    human = np.eye(len(source.labels))[gold.majority] if options.hard_labels else gold.human
    items = items_of(source, rows[:size], f"{source.name}, fitting")
    return Part(items, human, items_of(source, predicted_rows(source, options)) if source in tasks else items)


def dev_votes(tasks: Sequence[Task], options: Options, gold: TaskLoader) -> list[Dev]:
    """For each of the run's tasks, what its method may fit on."""
    if options.calibrate_on and all(task.dev_size for task in tasks):
        raise UsageError("--calibrate-on is for tasks with no dev split, and every task of this run has its own.")
    found = []
    for task in tasks:
        sources = _sources(task, tasks, options, gold)
        parts = [_part(source, tasks, options) for source in sources]
        sisters = [_part(other, tasks, options) for other in _sisters(task, tasks) if other not in sources]
        split = "test" if options.oracle else "dev"
        found.append(Dev(task.name, parts, sisters, split, options.reading.allow_partial))
    return found


def labelled_rows(task: Task, data: TrainingData) -> Dev:
    """The rows of --fit-on, in place of any vote on the task's own items."""
    corpora = data.to_fit_on(task)
    inputs, targets = joined(corpora)
    items = Items.of(inputs, "the rows of --fit-on", keys=range(len(targets)))
    return Dev(task.name, [Part(items, targets, items)], corpora=corpora)
