"""`--dry-run`: what a run would do, and how long it would take on this machine."""

from dataclasses import dataclass

import numpy as np

from dnli_baselines.engine.predictor import segments_of
from dnli_baselines.runs.procedures import Context
from dnli_baselines.runs.workshop import is_alpha
from dnli_baselines.training.examples import Examples
from dnli_baselines.training.sources import HUB_ROWS
from dnli_baselines.training.trainer import Job, steps_for, time_step, typical_batch
from dnli_bench.progress import duration
from dnli_bench.tasks.task import Task


@dataclass(frozen=True)
class _Work:
    """For the tasks of one kind: fine-tunings, passes over the training set, and passes over the tasks."""

    trainings: int
    relabellings: int
    passes: int


def _work(context: Context, tasks: list[Task]) -> _Work:
    request, workshop, task = context.request, context.workshop, tasks[0]
    if request.method == "distillation":
        students = len({tuple(context.calibration.sources(each)) for each in tasks})
        teachers = len(request.teacher) or 1
        return _Work(students + (not request.teacher and not workshop.suits(task)), teachers, teachers + 1)
    if len(request.model) > 1 and not workshop.will_train(task):
        return _Work(0, 0, len(request.model) * (request.passes or 1))
    if request.method == "deep_ensemble":
        members = request.seeds or context.recipe.members
        return _Work(members, 0, members)
    passes = context.sampling(None).passes if request.method == "mc_dropout" else request.passes or request.seeds or 1
    return _Work(workshop.will_train(task) * (request.seeds or 1), 0, passes)


def _training_rows(context: Context, task: Task) -> tuple[int, str]:
    settings = context.workshop.settings(task)
    if not context.request.train and all(name in HUB_ROWS for name in settings.train):
        rows = sum(HUB_ROWS[name] for name in settings.train)
        return min(rows, settings.examples or rows), ", ".join(settings.train)
    data = context.workshop.training_set(task)
    return len(data.inputs), ", ".join(source["source"] for source in data.facts["train"])


def describe_plan(context: Context) -> str:
    workshop, total = context.workshop, 0.0
    lines = [f"{context.request.method} with the {context.recipe.name} recipe, on {workshop.device}"]
    for alpha in (False, True):
        if not (tasks := [task for task in context.tasks if is_alpha(task) == alpha]):
            continue
        task, work, schedule = tasks[0], _work(context, tasks), workshop.settings(tasks[0]).schedule
        start = workshop.checkpoints(task, context.request.model or [context.recipe.model])[0]
        items = [item for each in tasks for item in segments_of(each.full.inputs)]
        stand_in = Examples(
            items, np.full((len(items), len(task.labels)), 1 / len(task.labels)), None if alpha else task.labels
        )
        step, forward = time_step(
            Job(start, typical_batch(stand_in, schedule.batch_size), None, schedule, 0, workshop.device)
        )
        rows, sources = _training_rows(context, task) if work.trainings else (0, "")
        steps = steps_for(rows, schedule)
        total += work.trainings * steps * step
        total += (work.relabellings * rows + work.passes * len(items)) / schedule.batch_size * forward
        lines += ["", f"{', '.join(each.name for each in tasks)}:", f"  model     {start.name}"]
        if work.trainings:
            lines += [
                f"  data      {rows:,} rows of {sources}",
                f"  training  {work.trainings} × {steps:,} steps: {schedule.epochs:g} epochs, "
                f"batch {schedule.batch_size}, "
                f"learning rate {schedule.learning_rate:g}, {schedule.warmup:.0%} warm-up",
            ]
        lines += [
            f"  predict   {work.passes} × {len(items):,} items",
            f"  measured  {step:.2f} s a step, {forward:.2f} s forward",
        ]
    lines += [
        "",
        f"Estimated time: {duration(total)}, from one batch of the tasks' texts, in one process, with an empty cache.",
    ]
    return "\n".join(lines)
