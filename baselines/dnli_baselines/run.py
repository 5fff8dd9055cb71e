"""One `baseline` command: fit, predict, write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.building import Builder
from dnli_baselines.choosing import TaskTrainer
from dnli_baselines.fitting import dev_votes, items_of, labelled_rows, predicted_rows
from dnli_baselines.methods import METHODS
from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method
from dnli_baselines.models.model import Model
from dnli_baselines.models.predictions import SavedPredictions
from dnli_baselines.models.saving import check_predictor_folder, save_predictor
from dnli_baselines.options import LABELLED_FILES, TRAINING, Options
from dnli_baselines.recipes.recipe import Recipe, load_recipe
from dnli_baselines.recording import record
from dnli_baselines.training.data import TrainingData
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.meta import check_meta_is_free, meta_path
from dnli_bench.predictions.submission import TaskLoader, parts_of, read_runs
from dnli_bench.predictions.writing import whole_task, write_predictions
from dnli_bench.progress import is_main_process, note
from dnli_bench.tasks.catalogue import task_names
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted, some


@dataclass(frozen=True)
class Written:
    path: Path
    meta: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run:
    """`devs` has one element for each of `tasks`."""

    options: Options
    method: Method
    recipe: Recipe
    tasks: list[Task]
    devs: list[Dev]
    saved: Sequence[Model]
    builder: Builder

    def fits(self) -> Iterator[tuple[int, list[Model]]]:
        """For each file to write, its seed and each task's model."""
        trainers = [TaskTrainer(task, self.recipe, self.builder, self.saved) for task in self.tasks]
        for seed in self.seeds:
            options = replace(self.options, seed=seed)
            yield seed, [self.method.fit(options, dev, each) for dev, each in zip(self.devs, trainers, strict=True)]

    @property
    def seeds(self) -> range:
        runs = (self.options.seeds or 1) if self.method.one_run_a_seed else 1
        return range(self.options.seed, self.options.seed + runs)

    def predict(self, task: Task, model: Model) -> Aligned:
        rows, probs = predicted_rows(task, self.options), np.full((len(task.full), len(task.labels)), np.nan)
        probs[rows] = np.exp(model.log_probs(items_of(task, rows)))
        present = ~np.isnan(probs[:, 0])
        return replace(whole_task(task, np.where(present[:, None], probs, 1 / len(task.labels))), present=present)


def checked(options: Options) -> Options:
    """With the method's own defaults filled in."""
    if options.method not in METHODS:
        raise UsageError(f"There is no method {quoted(options.method)}. Choose from {', '.join(METHODS)}.")
    method = METHODS[options.method]
    options = method.completed(options)
    options.check(method.options, method.refusals(options))
    return options


def _runs_of(argument: str) -> list[str]:
    """An entry's folder stands for its runs."""
    return [str(path) for path in sorted(Path(argument, "runs").glob("*.jsonl"))] or [argument]


def _tasks(options: Options, gold: TaskLoader, saved: Sequence[SavedPredictions]) -> list[Task]:
    names = gold.asked or task_names([METHODS[options.method].default_tasks])
    if saved and not gold.asked:
        names = list(dict.fromkeys(name for run in saved for name in run.tasks))
        if uneven := [name for name in names if any(name not in run.tasks for run in saved)]:
            raise UsageError(f"Only some of the runs cover {', '.join(uneven)}. Name the tasks to use with --task.")
    tasks = [gold.task(name) for name in names]
    if options.split == "dev" and (lacking := [task.name for task in tasks if not task.dev_size]):
        if len(lacking) == len(tasks):
            raise UsageError(
                f"--split dev: {', '.join(lacking)} has no dev split. Your own gold takes --gold-dev FILE."
            )
        note(f"Skipped for want of a dev split: {', '.join(lacking)}.")
    return tasks


def prepare(options: Options, gold: TaskLoader) -> Run:
    """Everything that can be checked before a model runs. `options` have been through `checked`."""
    method, recipe, reading = METHODS[options.method], load_recipe(options.recipe), options.reading
    files = [run for argument in options.saved for run in _runs_of(argument)]
    saved = [SavedPredictions(*run, gold, reading, options.split) for run in read_runs(files, gold, reading)]
    tasks = _tasks(options, gold, saved)
    builder = Builder(options, TrainingData(options, recipe, gold, tasks))
    if options.fit_on:
        devs = [labelled_rows(task, builder.data) for task in tasks]
    else:
        devs = dev_votes(tasks, options, gold) if method.uses_votes(options) else [Dev(task.name) for task in tasks]
    if idle := [prompt.name for prompt in builder.prompts if not any(prompt.suits(t.full.inputs) for t in tasks)]:
        raise UsageError(
            f"--prompt {some(idle)} suits no task of this run. Its placeholders must be among "
            f"{', '.join(tasks[0].full.inputs.fields)}, and its [options] must be {some(tasks[0].labels, 10)}."
        )
    for_training = {"seeds", *(TRAINING - LABELLED_FILES if options.fit_on else TRAINING)}
    unused = [f"--{name.replace('_', '-')}" for name in sorted(for_training) if getattr(options, name)]
    trains = (TaskTrainer(task, recipe, builder, saved).will_train for task in tasks)
    if unused and not method.always_trains(options) and not any(trains):
        raise UsageError(f"{', '.join(unused)} need training: give a checkpoint as --model, and add --train.")
    kept = [(task, dev) for task, dev in zip(tasks, devs, strict=True) if len(predicted_rows(task, options))]
    return Run(options, method, recipe, [task for task, _ in kept], [dev for _, dev in kept], saved, builder)


def _outputs(run: Run, output: Path, gold_files: Sequence[str]) -> dict[int, tuple[Path, Path | None]]:
    """For each seed, the predictions' file and the predictor's folder."""
    options, several = run.options, len(run.seeds) > 1
    saved = [part for argument in options.saved for each in _runs_of(argument) for part in parts_of(each)]
    inputs = [*gold_files, *saved, *options.train, *options.select, *options.fit_on, options.recipe, *options.prompt]
    outputs = {}
    for seed in run.seeds:
        path = output.with_name(f"{output.stem}.seed{seed}{output.suffix}") if several else output
        folder = Path(options.save, f"seed{seed}" if several else "") if options.save else None
        check_writable(path, inputs)
        check_writable(meta_path(path), inputs)
        check_meta_is_free(path)
        if folder:
            check_predictor_folder(folder)
        outputs[seed] = path, folder
    return outputs


def execute(run: Run, output: Path, command: str, gold_files: Sequence[str] = ()) -> list[Written]:
    outputs, written = _outputs(run, output, gold_files), []
    try:
        for seed, models in run.fits():
            predicted = [run.predict(task, model) for task, model in zip(run.tasks, models, strict=True)]
            if is_main_process():
                path, folder = outputs[seed]
                meta = record(replace(run.options, seed=seed), run.recipe, run.tasks, models, command)
                write_predictions(path, predicted, meta)
                written.append(Written(path, meta))
                if folder:
                    save_predictor(folder, dict(zip(run.tasks, models, strict=True)), meta)
        if run.options.save_model and is_main_process():
            run.builder.save_weights(Path(run.options.save_model))
    finally:
        run.builder.close()
    return written
