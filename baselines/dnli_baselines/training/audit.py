"""What the audit of writers needs torch for: sentence vectors, and fine-tuning with the paper's recipe."""

import shutil
from collections.abc import Callable, Sequence

import numpy as np

from dnli_baselines.cache import ArrayCache, key_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.padded import Segments, encode
from dnli_baselines.engine.runner import Engine
from dnli_baselines.models.encoder import SentenceEncoder
from dnli_baselines.settings import EngineSettings
from dnli_baselines.training.fine_tuning import Job, TrainingItems, fine_tune, time_step
from dnli_baselines.training.recipe import Schedule
from dnli_bench.audit.dataset import LearningTask, Matrix, Trial
from dnli_bench.data import Indices
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import cache_root
from dnli_bench.io.messages import counted, duration, is_main_process, note

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_LENGTH = 256
_FINE_TUNING_LENGTH = 128


def embedding_function(model: str, device: str) -> Callable[[Sequence[str]], Matrix]:
    """Return the function that gives texts their vectors from a frozen encoder."""
    encoder = SentenceEncoder(find_checkpoint(model), EngineSettings(device, max_length=_MAX_LENGTH))

    def embed(texts: Sequence[str]) -> Matrix:
        vectors, cut = encoder.vectors([(text,) for text in texts])
        if cut:
            note(f"warning: the encoder reads only the first {encoder.max_length} tokens of {counted(cut, 'text')}.")
        return vectors

    return embed


def _inputs_of(task: LearningTask, row: int) -> list[Segments]:
    """Return the network's inputs for one row: one input, or one for each of its choices."""
    first, *rest = task.texts[row]
    if task.writer_ids is not None:
        first = f"{task.writer_ids[row]} {first}"  # the writer's rank: one token, where a hash would be many
    if task.choices:
        return [(" ".join([first, *rest]), choice) for choice in task.choices[row]]
    return [(first, *rest)]


def _examples(task: LearningTask, rows: Indices) -> TrainingItems:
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
    return TrainingItems([_inputs_of(task, row) for row in rows], np.eye(size)[task.answers[rows]], labels)


class TransformerLearner:
    """The audit's learner that fine-tunes a checkpoint for each run.

    Each run's logits are kept and its model is deleted, so that an audit resumes run by run on little disk.
    """

    def __init__(self, model: str, epochs: float, learning_rate: float, device: str) -> None:
        self.name = f"{model} ({epochs:g} epochs, learning rate {learning_rate:g})"
        self._start, self._device = find_checkpoint(model), devices.pick_device(device)
        self._schedule = Schedule(
            epochs,
            learning_rate,
            warmup=0.1,
            batch_size=10,
            max_length=_FINE_TUNING_LENGTH,
            trained_layers=0,
            checkpoints=3,
        )
        self._settings = EngineSettings(device, max_length=self._schedule.max_length, cache=False)
        self._finished = ArrayCache(cache_root() / "audit")
        self._measured: set[LearningTask] = set()

    def _report_cut_texts(self, task: LearningTask, what: str) -> None:
        """Say, once for each task, how many of its inputs are longer than the network reads."""
        if task.writer_ids is not None or task in self._measured:
            return
        self._measured.add(task)
        inputs = [segments for row in range(len(task.texts)) for segments in _inputs_of(task, row)]
        limit = min(_FINE_TUNING_LENGTH, self._start.max_length)
        if cut := encode(self._start.tokenizer, inputs, limit)[1]:
            note(f"warning: {what}: the model reads only the first {limit} tokens of {counted(len(cut), 'input')}.")

    def _job(self, run: Trial) -> tuple[Job, TrainingItems, str]:
        """Return a run's fine-tuning, its test examples, and the key under which their logits are kept."""
        train, test = _examples(run.task, run.train), _examples(run.task, run.test)
        job = Job(self._start, train, None, self._schedule, run.seed, self._device, {"track": "open"})
        return job, test, key_of(job.key, test.items)

    def estimate(self, runs: Sequence[Trial]) -> str:
        """Return a sentence that says how many of the runs are left, and how long they would take."""
        seconds, left, step_times = 0.0, 0, dict[LearningTask, float]()
        for run in runs:
            job, _, key = self._job(run)
            if self._finished.get(key, len(run.test)) is None:
                if run.task not in step_times:
                    step_times[run.task], _ = time_step(job)
                seconds += self._schedule.steps_for(len(run.train)) * step_times[run.task]
                left += 1
        return (
            f"{counted(len(runs), 'fine-tuning')}, {left} still to run. Estimated time on {self._device}: "
            f"{duration(seconds)}."
        )

    def predict(self, runs: Sequence[Trial], what: str) -> list[Indices]:
        """Return each run's answers on its test rows, training those runs that are not finished."""
        answers = []
        for number, run in enumerate(runs, 1):
            self._report_cut_texts(run.task, what)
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
