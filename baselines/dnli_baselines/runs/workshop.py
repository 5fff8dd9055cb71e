"""The models of a run: checkpoints as they are, or fine-tuned on the run's data."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import Checkpoint, find_checkpoint, output_columns
from dnli_baselines.engine.history import history_of
from dnli_baselines.engine.predictor import Predictor, segments_of
from dnli_baselines.recipes.recipe import Recipe, Training
from dnli_baselines.runs.request import Request
from dnli_baselines.training.corpus import Corpus, draw, joined
from dnli_baselines.training.leaks import guard
from dnli_baselines.training.sources import hub_corpus, layouts, read_corpus
from dnli_bench.arrays import Distributions
from dnli_bench.board.tracks import NO_SOFT_LABELS, OPEN, widest
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import cache_root
from dnli_bench.predictions.submission import Gold
from dnli_bench.progress import is_main_process, note
from dnli_bench.records.labels import ABDUCTIVE_LABELS, NLI_LABELS
from dnli_bench.tasks.catalogue import BENCHMARK
from dnli_bench.tasks.inputs import ABDUCTIVE, Inputs
from dnli_bench.tasks.task import Task

_HELD_OUT = 2000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    inputs: Inputs
    one_hot: Distributions
    select_inputs: Inputs
    select_one_hot: Distributions
    facts: dict[str, Any]
    track: str


def is_alpha(task: Task) -> bool:
    return task.full.inputs.fields == ABDUCTIVE


class Workshop:
    def __init__(self, request: Request, recipe: Recipe, gold: Gold, tasks: Sequence[Task]) -> None:
        self.request, self.recipe, self._gold, self._tasks = request, recipe, gold, tasks
        self.device = devices.pick_device(request.engine.device)
        self.trained_models: dict[str, Predictor] = {}
        self._checkpoints: dict[str, Checkpoint] = {}
        self._predictors: dict[str, Predictor] = {}
        self._sets: dict[tuple[str, ...], TrainingSet] = {}
        self._scratch: Path | None = None

    def checkpoints(self, task: Task, names: Sequence[str]) -> list[Checkpoint]:
        """Of those named, the ones for this kind of task: multiple-choice checkpoints serve αNLI, others the rest."""
        for name in names:
            if name not in self._checkpoints:
                self._checkpoints[name] = find_checkpoint(name)
        named = [self._checkpoints[name] for name in names]
        return [checkpoint for checkpoint in named if checkpoint.is_multiple_choice == is_alpha(task)] or named

    def start(self, task: Task) -> Checkpoint:
        found = self.checkpoints(task, self.request.model or [self.recipe.model])
        if len(found) > 1:
            raise UsageError(f"{self.request.method} starts from one --model here, not {len(found)}.")
        return found[0]

    def as_is(self, checkpoint: Checkpoint) -> Predictor:
        key = f"{checkpoint.name}@{checkpoint.fingerprint}"
        if key not in self._predictors:
            self._predictors[key] = Predictor(checkpoint, self.request.engine)
        return self._predictors[key]

    def will_train(self, task: Task) -> bool:
        """Whether the task's plain model is fine-tuned first."""
        if self.request.train:
            return bool(self.local(task, self.request.train))
        return bool(self.request.seeds) or (self.recipe.fine_tune and not self.request.model)

    def plain(self, task: Task, seed: int) -> Predictor:
        if self.will_train(task):
            return self.trained(task, seed)
        if self.request.train:
            note(f"{task.name}: --train holds no data of its kind, so the checkpoint is used as it is.")
        return self.as_is(self.start(task))

    def suits(self, task: Task) -> bool:
        """Whether the starting checkpoint already has a head for this kind of task."""
        start = self.start(task)
        return start.is_multiple_choice if is_alpha(task) else output_columns(start, task.labels) is not None

    def first_teacher(self, task: Task, seed: int) -> Predictor:
        """Where no --teacher is named: the starting checkpoint, fine-tuned first if it has no head for the task."""
        return self.as_is(self.start(task)) if self.suits(task) else self.trained(task, seed)

    def settings(self, task: Task) -> Training:
        return self.recipe.alpha if is_alpha(task) else self.recipe.nli

    @cached_property
    def _files(self) -> dict[str, Corpus]:
        request = self.request
        labels = next((task.labels for task in self._tasks if not is_alpha(task)), NLI_LABELS)
        said = layouts([*request.train, *request.select], request.columns, request.label_code)
        corpora = {file: self._guarded(read_corpus(file, layout, labels)) for file, layout in said.items()}
        for file, corpus in corpora.items():
            if all(corpus.inputs.fields != task.full.inputs.fields for task in self._tasks):
                hint = " Add --task chaosnli-alpha." * (corpus.inputs.fields == ABDUCTIVE)
                raise UsageError(
                    f"{file}: its texts ({', '.join(corpus.inputs.fields)}) fit no task of this run.{hint}"
                )
        return corpora

    def _guarded(self, corpus: Corpus) -> Corpus:
        """Against the run's tasks and, since the model may later predict them, the benchmark's others of its kind."""
        names = [task.name for task in self._tasks]
        if BENCHMARK.keys() & names:
            labels = ABDUCTIVE_LABELS if corpus.inputs.fields == ABDUCTIVE else NLI_LABELS
            names += [name for name, spec in BENCHMARK.items() if spec.labels == labels]
        return guard(corpus, [self._gold.task(name) for name in dict.fromkeys(names)], self.request.allow_leak)

    def local(self, task: Task, files: Sequence[str]) -> list[Corpus]:
        return [self._files[file] for file in files if self._files[file].inputs.fields == task.full.inputs.fields]

    def training_set(self, task: Task) -> TrainingSet:
        kind = task.full.inputs.fields
        if kind not in self._sets:
            self._sets[kind] = self._gather(task)
        return self._sets[kind]

    def _gather(self, task: Task) -> TrainingSet:
        request, settings = self.request, self.settings(task)
        train, select = self.local(task, request.train), self.local(task, request.select)
        if not request.train:
            train = [self._guarded(hub_corpus(name)) for name in settings.train]
            select = select or [self._guarded(hub_corpus(name)) for name in settings.select]
        if not train or any(corpus.inputs.labels != task.labels for corpus in train):
            raise UsageError(f"There is no training data for {task.name}. Give a file of its kind to --train.")
        held_out = not select
        if held_out:
            size = min(settings.select_examples or _HELD_OUT, sum(map(len, train)) // 5)
            if size == 0:
                raise InputError(f"{train[0].name}: too few rows to train on and to hold some out. Give at least five.")
            select, train = draw(train, size)
        train, select = draw(train, settings.examples)[0], draw(select, settings.select_examples)[0]
        facts = {
            "train": [corpus.facts | {"used": len(corpus)} for corpus in train],
            "select": [corpus.facts | {"used": len(corpus), "held_out": held_out} for corpus in select],
        }
        track = OPEN if any("test_rows" in corpus.facts for corpus in (*train, *select)) else NO_SOFT_LABELS
        (inputs, answers), (select_inputs, select_answers) = joined(train), joined(select)
        one_hot = np.eye(len(task.labels))
        return TrainingSet(inputs, one_hot[answers], select_inputs, one_hot[select_answers], facts, track)

    def _models_folder(self) -> Path:
        if self.request.engine.cache:
            return cache_root() / "models"
        if self._scratch is None:
            made = tempfile.mkdtemp(prefix="dnli-bench-") if is_main_process() else ""
            self._scratch = Path(devices.gather([made], self.device)[0])
        return self._scratch

    def trained(
        self, task: Task, seed: int, soft: Distributions | None = None, track: str = NO_SOFT_LABELS
    ) -> Predictor:
        """The starting checkpoint, fine-tuned on the training set's own labels or on `soft` ones from `track`."""
        from dnli_baselines.training.examples import Examples
        from dnli_baselines.training.trainer import Job, fine_tune

        data, start = self.training_set(task), self.start(task)
        labels = None if is_alpha(task) else task.labels
        track = widest([track, data.track, history_of(start).get("track", NO_SOFT_LABELS)])
        facts = {"track": track, "start": start.name, "revision": start.revision, "soft_labels": soft is not None}
        train = Examples(segments_of(data.inputs), data.one_hot if soft is None else soft, labels)
        select = Examples(segments_of(data.select_inputs), data.select_one_hot, labels)
        job = Job(start, train, select, self.settings(task).schedule, seed, self.device, facts | data.facts)
        if (key := job.key) not in self._predictors:
            role = f"student-{task.name}" if soft is not None else f"{'alpha' if is_alpha(task) else 'nli'}-seed{seed}"
            folder = fine_tune(job, self._models_folder(), f"Training {role}")
            predictor = Predictor(find_checkpoint(str(folder)), self.request.engine, f"{start.name} ({role})")
            self._predictors[key] = self.trained_models[role] = predictor
        return self._predictors[key]

    def save_models(self, folder: Path) -> None:
        """One model fills the folder; several get a subfolder each."""
        for role, predictor in self.trained_models.items():
            target = folder if len(self.trained_models) == 1 else folder / role
            try:
                shutil.copytree(predictor.checkpoint.name, target, dirs_exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"{target}: the model cannot be saved here ({error}). Choose another folder."
                ) from error
            note(f"Saved a model for --model in {target}")

    def close(self) -> None:
        if self._scratch and is_main_process():
            shutil.rmtree(self._scratch, ignore_errors=True)
