"""The one place where votes are handed to a method to fit on. Test votes get out only under --oracle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnli_baselines.methods.dev import Dev, VotedItems
from dnli_baselines.models.model import Items
from dnli_baselines.settings import Fitting
from dnli_baselines.training.corpus import joined
from dnli_baselines.training.data import TrainingData
from dnli_bench.arrays import Indices
from dnli_bench.errors import UsageError
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.progress import note
from dnli_bench.tasks.catalogue import SPECS
from dnli_bench.tasks.task import Task

_HOW_TO_GIVE_DEV = (
    "Beside your own --gold, here or in `tasks new`, give --gold-dev FILE (in Python, load_gold(…, dev=FILE)), or name "
    'a column of "dev" and "test" with --gold-columns split=FIELD.'
)


def items_of(task: Task, rows: Indices, what: str | None = None) -> Items:
    """Return some rows of a task as a model is shown them. `what` names them in messages."""
    items = Items.of(task.full.take(rows).inputs, what or task.name, task.name, rows.tolist())
    return replace(items, graded=task.is_graded)


def predicted_rows(task: Task, split: str) -> Indices:
    """Return the rows that a run predicts: the dev items, and unless `split` is "dev" the test items too."""
    return task.rows("dev" if split == "dev" else "full")


def tasks_in_split(tasks: Sequence[Task], split: str) -> list[Task]:
    """Return the tasks that have items to predict, and say which have none."""
    if split not in ("test", "dev"):
        raise UsageError('split is "test", for the dev and test items, or "dev", for the dev items alone.')
    lacking = [task.name for task in tasks if not len(predicted_rows(task, split))]
    if len(lacking) == len(tasks):
        raise UsageError(f"--split dev: {', '.join(lacking)} has no dev split. {_HOW_TO_GIVE_DEV}")
    if lacking:
        note(f"Skipped for want of a dev split: {', '.join(lacking)}.")
    return [task for task in tasks if task.name not in lacking]


def _related_tasks(task: Task, tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks that have this one's labels and kind of texts, and a dev split."""
    kind = (task.labels, task.full.inputs.fields)
    return [other for other in tasks if (other.labels, other.full.inputs.fields) == kind and other.dev_size]


def _tasks_to_fit_on(task: Task, tasks: Sequence[Task], fitting: Fitting, gold: TaskLoader) -> list[Task]:
    """Return the tasks whose votes are fitted on for `task`: itself, its related tasks, or a lender of dev items."""
    if fitting.oracle:
        if task.is_graded:
            raise UsageError(f"--oracle needs votes, and {task.name} has none. Leave it out of --task.")
        return [task]
    if fitting.shared_fit and _related_tasks(task, tasks) and (task.dev_size or not fitting.calibrate_on):
        return _related_tasks(task, tasks)
    if task.dev_size:
        return [task]
    if not fitting.calibrate_on:
        remedy = "Borrow" if task.name in SPECS else f"{_HOW_TO_GIVE_DEV} Or borrow"
        raise UsageError(
            f"{task.name} has no dev split to fit on. {remedy} another task's, as in --calibrate-on chaosnli-m (in "
            'Python, fitting=Fitting(calibrate_on="chaosnli-m")).'
        )
    lenders = [gold.task(name) for name in gold.add(fitting.calibrate_on)]
    if any(lender.labels != task.labels or not lender.dev_size for lender in lenders):
        raise UsageError(f"--calibrate-on needs a task with a dev split and the labels of {task.name}.")
    return lenders


def _votes_of(source: Task, tasks: Sequence[Task], fitting: Fitting, split: str) -> VotedItems:
    """Return the items of `source` that are fitted on, with their votes."""
    rows, size = source.rows("test" if fitting.oracle else "dev"), fitting.dev_size
    if size is not None and size > len(rows):
        raise UsageError(f"--dev-size {size}: {source.name} has only {len(rows)} dev items.")
    gold = source.full.take(rows[:size])
    human = np.eye(len(source.labels))[gold.majority] if fitting.hard_labels else gold.human
    items = items_of(source, rows[:size], f"{source.name}, fitting")
    predicted = items_of(source, predicted_rows(source, split)) if source in tasks else items
    return VotedItems(items, human, predicted)


def dev_votes(tasks: Sequence[Task], fitting: Fitting, gold: TaskLoader, split: str, allow_partial: bool) -> list[Dev]:
    """Return, for each task, the votes that its method may fit on."""
    if fitting.oracle and split == "dev":
        raise UsageError("--oracle cannot be used with --split dev.")
    if fitting.calibrate_on and all(task.dev_size for task in tasks):
        raise UsageError("--calibrate-on is for tasks with no dev split, and every task of this run has its own.")
    found = []
    for task in tasks:
        sources = _tasks_to_fit_on(task, tasks, fitting, gold)
        own = [_votes_of(source, tasks, fitting, split) for source in sources]
        others = [other for other in _related_tasks(task, tasks) if other not in sources]
        related = [_votes_of(other, tasks, fitting, split) for other in others]
        fitted_split = "test" if fitting.oracle else "dev"
        found.append(Dev(task.name, own, related, fitted_split, allow_partial, is_graded=task.is_graded))
    return found


def labelled_rows(task: Task, data: TrainingData, size: int | None) -> Dev:
    """Return the rows of --fit-on, or `size` of them, in place of any vote on the task's own items."""
    corpora = data.to_fit_on(task, size or 0)
    inputs, targets = joined(corpora)
    items = Items.of(inputs, "the rows of --fit-on", keys=range(len(targets)))
    return Dev(task.name, [VotedItems(items, targets, items)], corpora=corpora, is_graded=task.is_graded)
