"""The one place where a text, as --model takes it, becomes a member of a method.

One call of `Method.fit`: choosing the tasks, checking all that can be checked first, and building each model.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dnli_baselines.fitting.dev import (
    Dev,
    dev_votes,
    examples_from_dev,
    examples_from_file,
    labelled_rows,
    tasks_in_split,
)
from dnli_baselines.fitting.trainer import Builder, Trainer, is_checkpoint
from dnli_baselines.llm.prompt import BUILT_IN, Examples
from dnli_baselines.methods.llm import LanguageModel
from dnli_baselines.methods.method import AnyMethod, Member, Method, NetworkMethod, members_of, with_seed_added
from dnli_baselines.models.function import Function, SavedPredictions
from dnli_baselines.models.model import Model, nested
from dnli_baselines.models.saving import is_predictor
from dnli_baselines.predictor import Origin, Predictor, fitted_predictor, load
from dnli_baselines.settings import PREFIX, EngineSettings, flags_given, paths_of, refuse
from dnli_baselines.training.corpus import guard_prompt
from dnli_baselines.training.data import TrainingData
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, Task
from dnli_bench.data.task_files import task_names
from dnli_bench.io.errors import UsageError
from dnli_bench.io.install import require_extra
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, find_systems, parts_of, read_runs
from dnli_bench.predictions.writing import DEV_SOFT_LABELS, widest


def run_files(argument: str) -> list[str]:
    """Return the runs in an entry's folder or of NAME=GLOB, or else the argument itself."""
    if "=" in argument and not all(map(os.path.lexists, parts_of(argument))):
        return [",".join(run) for system in find_systems([argument]) for run in system.runs]
    return [str(path) for path in sorted(Path(argument, "runs").glob("*.jsonl"))] or [argument]


def saved_runs(arguments: Sequence[str], gold: TaskLoader, reading: ReadOptions) -> list[Predictions]:
    """Read files and entries' folders. Files that share no uid, such as a dev and a test file, are one run."""
    return [run for _, run in read_runs([file for each in arguments for file in run_files(each)], gold, reading)]


def language_model_in(member: object, **options: Any) -> LanguageModel | None:
    """Return the language model that a text of the form `llm:NAME` stands for, with these options."""
    if isinstance(member, str) and member.startswith(PREFIX):
        return LanguageModel(member.removeprefix(PREFIX), **options)
    return None


def _resolve_member(member: object, outer: Method, gold: TaskLoader) -> list[Member]:
    """Return what one member of `outer` stands for. An entry's folder may stand for several saved runs."""
    member = language_model_in(member) or member
    if isinstance(member, Method):
        if member._option("engine", None) == EngineSettings():  # it states none of its own
            member = replace(member, engine=outer._engine)  # type: ignore[call-arg]
        return [resolve_members(with_seed_added(member, outer._option("seed", 0)), gold)]
    if isinstance(member, Predictor | Predictions | Function):
        return [member]
    if not isinstance(member, str | os.PathLike):
        remedy = (
            "Wrap it: from_function(it, labels=[…])" if callable(member) else "Give a name, a folder or a predictor"
        )
        raise UsageError(f"A {type(member).__name__} cannot be a member of {type(outer).__name__}. {remedy}.")
    name = os.fspath(member)
    if is_predictor(name):
        return [load(name, device=outer._engine.device)]
    if Path(name).is_file() or Path(name, "entry.toml").is_file() or name.endswith((".jsonl", ".csv", ".tsv", ".gz")):
        return list(saved_runs([name], gold, ReadOptions()))
    return [name]


def resolve_members(method: AnyMethod, gold: TaskLoader) -> AnyMethod:
    """Return the method with each text among its members replaced by what it stands for.

    `llm:NAME` is a language model. A predictor's folder or name is that predictor. A file or an entry's folder is saved
    predictions. Any other text names a checkpoint or an adapter, and stays a text.

    A method among the members runs as the outer one does, unless it has its own `engine`, and the outer seed is added
    to its own.
    """
    members: dict[str, Any] = {}
    for field, named in members_of(method).items():
        members[field] = tuple(each for member in named for each in _resolve_member(member, method, gold))
    return replace(method, **members)


def _members(method: Method) -> list[Any]:
    """Return the method's own members, from all its options that take any."""
    return [member for members in members_of(method).values() for member in members]


def _members_within(method: Method) -> Iterator[Any]:
    """Yield the method's members, and those of any methods among them."""
    for member in _members(method):
        yield member
        if isinstance(member, Method):
            yield from _members_within(member)


def _labelled_files(method: Method) -> list[str]:
    """Return every labelled file that the method reads: to train, select or fit on, or to draw examples from."""
    training = method._training
    named = (training.train, training.select, method._option("fit_on", ()), method._option("shots_from", ()))
    return [file for files in named for file in paths_of(files)]


def _check_tasks_have_texts(method: Method, tasks: list[Task]) -> None:
    """Refuse a task that has votes but no texts, if the method would show its items to a network or a server."""
    members = _members(method)
    uses_recipes_checkpoint = isinstance(method, NetworkMethod) and not members
    reads_texts = isinstance(method, LanguageModel) or uses_recipes_checkpoint or any(map(is_checkpoint, members))
    for task in tasks:
        if reads_texts and not task.full.inputs.fields:
            raise UsageError(f"{task.name} has no texts for a model to read. {HOW_TO_NAME_TEXTS}")


def _check_training_is_used(method: Method, data: TrainingData, trainers: list[Trainer], has_files: bool) -> None:
    """Refuse options about training for a method that will train nothing."""
    members, seeds = _members(method), method._option("seeds", None)
    if method._always_trains() or any(trainer.will_train(members, seeds) for trainer in trainers):
        return
    unused = flags_given(method, "seeds") + flags_given(data.training, "train", "select", "fine_tune")
    if not has_files:
        unused += flags_given(data.training, "columns", "label_code", "allow_leak")
    if unused:
        raise UsageError(f"{', '.join(unused)} need training: give a checkpoint as --model, and add --train.")


def _examples_for(method: LanguageModel, task: Task, data: TrainingData) -> Examples:
    """Return the examples that a language model is shown on a task, once its prompt has passed the leak guard."""
    if data.shots_from:
        examples = examples_from_file(task, data, method.shots, method.seed)
    elif method.shots:
        examples = examples_from_dev(task, method.shots, method.seed)
    else:
        examples = Examples()
    for file, prompt in zip(paths_of(method.prompt), method._prompts, strict=True):
        if file in BUILT_IN or not prompt.suits(task.full.inputs):
            continue
        if pasted := guard_prompt(prompt, file, task, data.guarded_tasks(task.full.inputs.fields)):
            examples = replace(examples, pasted=tuple(pasted), track=widest([examples.track, DEV_SOFT_LABELS]))
    return examples


class Fitter:
    """The fit of one method, and of any methods among its members, on the same tasks.

    Making a `Fitter` checks all that can be checked without running a model. `models` then builds the models.
    """

    def __init__(
        self, method: Method, gold: TaskLoader, split: str, allow_partial: bool, builder: Builder | None = None
    ) -> None:
        self.gold, self.split, self._allow_partial = gold, split, allow_partial
        self.builder, self.method = builder or Builder(), resolve_members(method, gold)
        self._saved = {
            member: SavedPredictions(member, gold, split, allow_partial)
            for member in _members_within(self.method)
            if isinstance(member, Predictions)
        }
        self._asked = [gold.task(name) for name in gold.asked or self._default_tasks()]
        self.tasks = tasks_in_split(self._asked, split)
        self._builds: dict[tuple[int, Task], Callable[[], Model]] = {}
        methods = [each for each in (self.method, *_members_within(self.method)) if isinstance(each, Method)]
        self._files = [file for each in methods for file in _labelled_files(each)]
        for each in methods:
            self._prepare(each)

    def _default_tasks(self) -> list[str]:
        """Return the tasks of the saved predictions among the members, or else the method's default tasks."""
        runs = self._saved.values()
        names = list(dict.fromkeys(name for run in runs for name in run.tasks))
        if uneven := [name for name in names if any(name not in run.tasks for run in runs)]:
            raise UsageError(f"Only some of the runs cover {', '.join(uneven)}. Name the tasks to use with --task.")
        return names or task_names([self.method.default_tasks])

    def votes_for(self, method: Method, data: TrainingData) -> list[Dev]:
        """Return, for each task, what the method may fit on or be shown."""
        if isinstance(method, LanguageModel):
            if method is self.method and not method.shots_from:
                refuse(flags_given(method, "columns", "label_code", "allow_leak"), "without --shots-from")
            return [Dev(task.name, examples=_examples_for(method, task, data)) for task in self._asked]
        if (fitting := method._fitting) is None:
            return [Dev(task.name) for task in self._asked]
        require_extra("analysis", method.name)
        if not data.fit_on:
            return dev_votes(self._asked, fitting, self.gold, self.split, self._allow_partial)
        if any(isinstance(member, Predictions) for member in _members(method)):
            refuse(["--fit-on"], "with --from, whose predictions cannot answer for new texts")
        return [labelled_rows(task, data, fitting.dev_size) for task in self._asked]

    def _prepare(self, method: Method) -> None:
        """Check one method, and record how its model for each task is built."""
        _check_tasks_have_texts(method, self._asked)
        fit_on, shots_from = paths_of(method._option("fit_on", ())), paths_of(method._option("shots_from", ()))
        data = TrainingData(method._training, fit_on, self.gold, self._asked, shots_from, self._files)
        trainers = [Trainer(task, data, method._engine, self.builder, self.model_of) for task in self._asked]
        for task, dev, trainer in zip(self._asked, self.votes_for(method, data), trainers, strict=True):
            self._builds[id(method), task] = partial(method._build, dev, trainer)
        method._check_tasks([task.full.inputs for task in self._asked])
        if not isinstance(method, LanguageModel):
            _check_training_is_used(method, data, trainers, bool(self._files))

    def model_of(self, member: Any, task: Task) -> Model:
        """Return the model that a member gives for a task. Checkpoints are the trainer's to load."""
        if isinstance(member, Predictions):
            return self._saved[member]
        if isinstance(member, Predictor):
            return member._as_member(task)
        if isinstance(member, Method):
            return nested(self._builds[id(member), task]())
        member.check_labels(task.labels, task.name)
        # A copy remembers no answers of an earlier fit, since which the user's model may have been trained further.
        function: Model = self.builder.once(member, lambda: replace(member))
        return function

    def models(self) -> dict[Task, Model]:
        """Build the method's model for each task."""
        return {task: self._builds[id(self.method), task]() for task in self.tasks}

    def predictor(self) -> Predictor:
        """Build the models, and return them as a predictor."""
        models = self.models()
        settings = {"recipe": str(self.method._training.recipe), "seed": self.method._option("seed", 0)}
        return fitted_predictor(models, Origin(self.method.name, settings, self.gold, self.builder.trained))
