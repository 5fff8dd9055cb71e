"""The audit's learner on a transformer, with the recipe of Geva, Goldberg and Berant."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnli_baselines.caches import ArrayCache, key_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.batches import Segments
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.runner import Engine
from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.recipes.recipe import Schedule
from dnli_baselines.training.examples import Examples
from dnli_baselines.training.fine_tuning import Job, fine_tune
from dnli_baselines.training.timing import time_step, typical_batch
from dnli_bench.arrays import Indices
from dnli_bench.audit.learner import LearningTask, Run
from dnli_bench.errors import InputError
from dnli_bench.files import cache_root
from dnli_bench.progress import duration, is_main_process
from dnli_bench.text import counted


def _inputs_of(task: LearningTask, row: int) -> list[Segments]:
    """Return the network's inputs for one row: one input, or one for each of its choices."""
    first, *rest = task.texts[row]
    if task.writer_ids is not None:
        first = f"{task.writer_ids[row]} {first}"  # the writer's rank: one token, where a hash would be many
    if task.choices:
        return [(" ".join([first, *rest]), choice) for choice in task.choices[row]]
    return [(first, *rest)]


def _examples(task: LearningTask, rows: Indices) -> Examples:
    """Return some rows of a task, with their answers as one-hot targets."""
    size = int(task.answers.max()) + 1
    if task.choices:
        if len(sizes := set(map(len, task.choices))) > 1:
            raise InputError(
                f"A checkpoint needs as many choices for every question; these have {sorted(sizes)}. "
                "Use --model linear."
            )
        size = sizes.pop()
    labels = None if task.choices else tuple(f"class {index}" for index in range(size))
    return Examples([_inputs_of(task, row) for row in rows], np.eye(size)[task.answers[rows]], labels)


class TransformerLearner:
    """The audit's learner that fine-tunes a checkpoint for each run.

    Each run's logits are kept and its model is deleted, so that an audit resumes run by run on little disk.
    """

    def __init__(self, model: str, epochs: float, learning_rate: float, device: str) -> None:
        self.name = f"{model} ({epochs:g} epochs, learning rate {learning_rate:g})"
        self._start, self._device = find_checkpoint(model), devices.pick_device(device)
        self._schedule = Schedule(
            epochs, learning_rate, warmup=0.1, batch_size=10, max_length=128, trained_layers=0, checkpoints=3
        )
        self._settings = EngineSettings(device, max_length=self._schedule.max_length, cache=False)
        self._finished = ArrayCache(cache_root() / "audit")

    def _job(self, run: Run) -> tuple[Job, Examples, str]:
        """Return a run's fine-tuning, its test examples, and the key under which their logits are kept."""
        train, test = _examples(run.task, run.train), _examples(run.task, run.test)
        job = Job(self._start, train, None, self._schedule, run.seed, self._device, {"track": "open"})
        return job, test, key_of(job.key, test.items)

    def estimate(self, runs: Sequence[Run]) -> str:
        """Return a sentence that says how many of the runs are left, and how long they would take."""
        seconds, left, step_times = 0.0, 0, dict[LearningTask, float]()
        for run in runs:
            job, _, key = self._job(run)
            if self._finished.get(key, len(run.test)) is None:
                if run.task not in step_times:
                    batch = typical_batch(job.train, self._schedule.batch_size)
                    step_times[run.task], _ = time_step(replace(job, train=batch))
                seconds += self._schedule.steps_for(len(run.train)) * step_times[run.task]
                left += 1
        return (
            f"{counted(len(runs), 'fine-tuning')}, {left} still to run. Estimated time on {self._device}: "
            f"{duration(seconds)}."
        )

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        """Return each run's answers on its test rows, training those runs that are not finished."""
        answers = []
        for number, run in enumerate(runs, 1):
            job, test, key = self._job(run)
            if (logits := self._finished.get(key, len(run.test))) is None:
                folder = fine_tune(job, cache_root() / "models", f"{what}, run {number} of {len(runs)}")
                flat = [segments for item in test.items for segments in item]
                outputs = Engine(find_checkpoint(str(folder)), self._settings).logits(flat, None, what)
                logits = outputs.reshape(len(run.test), -1).astype(np.float32)
                self._finished.put(key, logits)
                if is_main_process():
                    shutil.rmtree(folder, ignore_errors=True)
            answers.append(logits.argmax(axis=1))
        return answers
