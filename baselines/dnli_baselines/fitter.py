"""One call of `Method.fit`: choosing the tasks, checking all that can be checked first, and building each model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from dnli_baselines.building import Builder
from dnli_baselines.dev_votes import dev_votes, labelled_rows, tasks_in_split
from dnli_baselines.flags import flags_given, refuse
from dnli_baselines.language.examples import Examples
from dnli_baselines.language.prompt import BUILT_IN
from dnli_baselines.members import resolve_members
from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.llm import LanguageModel
from dnli_baselines.methods.method import Method, NetworkMethod, members_of
from dnli_baselines.models.model import Model
from dnli_baselines.models.predictions import SavedPredictions
from dnli_baselines.models.wrappers import nested
from dnli_baselines.predictor import Origin, Predictor, fitted_predictor
from dnli_baselines.settings import paths_of
from dnli_baselines.shots import examples_from_dev, examples_from_file
from dnli_baselines.trainer import Trainer, is_checkpoint
from dnli_baselines.training.data import TrainingData
from dnli_baselines.training.leaks import guard_prompt
from dnli_bench.board.tracks import DEV_SOFT_LABELS, widest
from dnli_bench.errors import UsageError
from dnli_bench.extras import require_extra
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.tasks.catalogue import task_names
from dnli_bench.tasks.inputs import HOW_TO_NAME_TEXTS
from dnli_bench.tasks.task import Task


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
