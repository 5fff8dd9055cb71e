"""`--dry-run`: the method runs on models that only count what they are asked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dnli_baselines.building import Builder
from dnli_baselines.engine.settings import Sampling
from dnli_baselines.language.backend import Backend
from dnli_baselines.language.estimate import CountingBackend
from dnli_baselines.models.model import Items, Model, Spec, log_softmax
from dnli_baselines.options import Options
from dnli_baselines.run import Run
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.sources import HUB_ROWS
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import NO_SOFT_LABELS
from dnli_bench.progress import duration
from dnli_bench.tasks.inputs import ABDUCTIVE
from dnli_bench.tasks.task import Task

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint


@dataclass
class _Work:
    """For one checkpoint and one kind of task. `trainings` holds each fine-tuning's rows and sources."""

    start: "Checkpoint"
    trainings: dict[object, tuple[int, str]] = field(default_factory=dict)
    asked: dict[object, tuple[int, int]] = field(default_factory=dict)
    """The passes and items of each distinct request."""


@dataclass(eq=False)
class _Counted:
    """Its answers are noise, so that the method's own checks and fits still run."""

    builder: "_CountingBuilder"
    start: "Checkpoint"
    name: str

    track, members = NO_SOFT_LABELS, ()

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        passes = sampling.passes if sampling else 1
        self.builder.work(self.start, items.fields == ABDUCTIVE).asked[self.name, items.what, sampling] = (
            passes,
            len(items),
        )
        return np.random.default_rng(list(self.name.encode())).normal(size=(passes, len(items), len(items.labels)))

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(self.passes(items, None)[0])

    def spec(self) -> Spec:
        return {"name": self.name}

    def facts(self) -> dict[str, Any]:
        return {}


class _CountingBuilder(Builder):
    def __init__(self, options: Options, data: TrainingData) -> None:
        super().__init__(options, data)
        self.works: dict[tuple[str, bool], _Work] = {}
        self.counters: list[CountingBackend] = []

    def work(self, start: "Checkpoint", alpha: bool) -> _Work:
        return self.works.setdefault((start.fingerprint, alpha), _Work(start))

    def as_it_is(self, checkpoint: "Checkpoint") -> Model:
        return _Counted(self, checkpoint, checkpoint.name)

    def backend(self, name: str) -> Backend:
        self.counters.append(CountingBackend(super().backend(name)))
        return self.counters[-1]

    def _training_items(self, task: Task) -> tuple[Items, str]:
        """The hub's large sets are not downloaded, unless a language model is to be paid for reading them."""
        settings, inputs = self.data.settings(task), task.full.inputs
        if self.options.train or self.options.language_models or not all(name in HUB_ROWS for name in settings.train):
            data = self.data.of(task)
            return Items.of(data.inputs, "the training set"), ", ".join(each["source"] for each in data.facts["train"])
        rows = sum(HUB_ROWS[name] for name in settings.train)
        stand_in = replace(inputs, texts=inputs.texts[:1] * min(rows, settings.examples or rows))
        return Items.of(stand_in, "the training set"), ", ".join(settings.train)

    def fine_tuned(self, start: "Checkpoint", task: Task, seed: int, teacher: Model | None) -> Model:
        items, sources = self._training_items(task)
        taught = hash(teacher.log_probs(items).tobytes()) if teacher else None
        self.work(start, is_alpha(task)).trainings[seed, taught] = len(items), sources
        return _Counted(self, start, f"{start.name} {seed} {taught}")


def _timed(work: _Work, tasks: Sequence[Task], builder: Builder) -> tuple[list[str], float]:
    """The plan's lines for this work, and its seconds."""
    from dnli_baselines.engine.devices import pick_device
    from dnli_baselines.models.classifier import segments_of
    from dnli_baselines.training.examples import Examples
    from dnli_baselines.training.trainer import Job, steps_for, time_step, typical_batch

    schedule, labels = builder.data.settings(tasks[0]).schedule, tasks[0].labels
    items = [item for task in tasks for item in segments_of(task.full.inputs)]
    stand_in = Examples(
        items, np.full((len(items), len(labels)), 1 / len(labels)), None if is_alpha(tasks[0]) else labels
    )
    device = pick_device(builder.options.engine.device)
    step, forward = time_step(Job(work.start, typical_batch(stand_in, schedule.batch_size), None, schedule, 0, device))
    lines, seconds = (
        ["", f"{', '.join(task.name for task in tasks)}:", f"  model     {work.start.name}, on {device}"],
        0.0,
    )
    for (rows, sources), count in Counter(work.trainings.values()).items():
        steps = steps_for(rows, schedule)
        seconds += count * steps * step
        lines += [
            f"  data      {rows:,} rows of {sources}",
            f"  training  {count} × {steps:,} steps: {schedule.epochs:g} epochs, batch {schedule.batch_size}, "
            f"learning rate {schedule.learning_rate:g}, {schedule.warmup:.0%} warm-up",
        ]
    passes: Counter[int] = Counter()
    for count, size in work.asked.values():
        passes[size] += count
        seconds += count * size / schedule.batch_size * forward
    lines += [
        f"  predict   {', '.join(f'{count} × {size:,}' for size, count in passes.items())} items",
        f"  measured  {step:.2f} s a step, {forward:.2f} s forward",
    ]
    return lines, seconds


def describe_plan(run: Run) -> str:
    builder = _CountingBuilder(replace(run.options, invalid="uniform"), run.builder.data)  # nothing will answer
    devs = [replace(dev, corpora=()) for dev in run.devs]  # or the rows of --fit-on are blamed for the noise
    for _, models in replace(run, builder=builder, devs=devs).fits():
        for task, model in zip(run.tasks, models, strict=True):
            run.predict(task, model)
    lines, total = [run.options.method + f" with the {run.recipe.name} recipe" * bool(builder.works)], 0.0
    for (_, alpha), work in builder.works.items():
        more, seconds = _timed(work, [task for task in run.tasks if is_alpha(task) == alpha], builder)
        lines, total = lines + more, total + seconds
    if builder.works:
        whose = " for the checkpoints" * bool(builder.counters)
        basis = "from one batch of the tasks' texts, in one process, with an empty cache"
        lines += ["", f"Estimated time{whose}: {duration(total)}, {basis}."]
    return "\n".join(lines + [line for counter in builder.counters for line in counter.plan()])
