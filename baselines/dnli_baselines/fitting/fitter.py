"""Carrying out a method's `fit`: checking what it asks for, and supplying it with dev votes and its members' models.

A method states what it needs as a `FitRequest`, so this module knows no method. torch is imported only when a network
is first needed.
"""

import atexit
import copy
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from dnli_baselines.fitting.dev import Dev, cast_votes, dev_votes, examples_for, labelled_rows, train_votes
from dnli_baselines.llm.answers import Backend, Prompted, Prompting
from dnli_baselines.llm.prompt import Examples, Prompt
from dnli_baselines.llm.server import ServerBackend
from dnli_baselines.models.by_annotator import PerLabel
from dnli_baselines.models.function import Function, SavedPredictions
from dnli_baselines.models.model import Ensemble, Model, nested
from dnli_baselines.predictor import Origin, Predictor, fitted_predictor, tasks_in_split
from dnli_baselines.settings import EngineSettings, Fitting, Serving, Training, flags_given, paths_of, refuse
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_bench.data.multi_label import check_one_label, question_tasks
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, Inputs, Task
from dnli_bench.data.task_files import task_names
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import cache_root
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import is_main_process, note
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.systems import TaskLoader

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint

T = TypeVar("T")
Source: TypeAlias = "str | FitRequest | Predictor | Predictions | Function"
"""A member as a fit takes it. A text names a checkpoint or an adapter, and only those can be trained."""


@dataclass(frozen=True, eq=False)
class FitRequest:
    """What one method needs for its fit.

    `build` makes the method's model for one task. It gets dev votes only if `fitting` says which, or rows of the files
    `fit_on` in their place. `prompts` is None unless the method is a language model, and then holds its own prompts by
    their files. `check_tasks` refuses options that suit none of the tasks. A method that `sees_train_votes` gets
    those of the train part, where there is one, in place of dev votes, and one that is `per_annotator` also learns who
    cast them. One that `takes_multi_label` gold is built once for each label's yes-or-no question.
    """

    name: str
    build: Callable[[Dev, "Fitter"], Model]
    default_tasks: str = "chaosnli-s,chaosnli-m"
    members: tuple[Source, ...] = ()
    reads_texts: bool = True
    sees_train_votes: bool = False
    per_annotator: bool = False
    takes_multi_label: bool = False
    seed: int = 0
    seeds: int | None = None
    always_trains: bool = False
    training: Training = Training()
    engine: EngineSettings = EngineSettings()
    fitting: Fitting | None = None
    fit_on: tuple[str, ...] = ()
    prompts: Mapping[str, Prompt] | None = None
    shots: int = 0
    shots_from: tuple[str, ...] = ()
    check_tasks: Callable[[Sequence[Inputs]], None] = lambda tasks: None

    @property
    def files(self) -> list[str]:
        """Every labelled file that the method reads: to train, select or fit on, or to draw examples from."""
        return [*paths_of(self.training.train), *paths_of(self.training.select), *self.fit_on, *self.shots_from]

    def sources(self) -> Iterator[Source]:
        """Yield the request itself and its members, at any depth."""
        yield self
        for member in self.members:
            yield from member.sources() if isinstance(member, FitRequest) else [member]


def _scratch_folder(engine: EngineSettings) -> Path:
    """Return a folder that all processes of a launch share, and that lasts as long as this program."""
    from dnli_baselines.engine import devices

    made = ""
    if is_main_process():
        made = tempfile.mkdtemp(prefix="dnli-bench-")
        atexit.register(shutil.rmtree, made, ignore_errors=True)
    return Path(devices.gather([made], devices.pick_device(engine.device))[0])


class Fitter:
    """The fit of one method on some tasks.

    Making a fitter checks all that can be checked without running a model. `predictor` then has the method build its
    model for each task, for which it calls `load`, `train` and the like. These take the task's name and some of the
    method's members, and where there are none the recipe's checkpoint stands in. Each network is made only once.
    """

    def __init__(self, request: FitRequest, gold: TaskLoader, split: str, allow_partial: bool) -> None:
        self._gold, self._split, self._allow_partial = gold, split, allow_partial
        self._made: dict[Hashable, Any] = {}
        self._trained: dict[str, Path] = {}
        self._inputs: list[str | Path] = []
        sources = list(request.sources())
        self._files = [file for each in sources if isinstance(each, FitRequest) for file in each.files]
        self._saved = {
            each: SavedPredictions(each, gold, split, allow_partial)
            for each in sources
            if isinstance(each, Predictions)
        }
        self._trained_on: set[str] = set()
        asked = [gold.task(name) for name in gold.asked or self._default_tasks(request)]
        for task in () if request.takes_multi_label else asked:
            check_one_label(task, f"`{request.name}`")
        self._questions = {task: question_tasks(task) for task in asked}
        self._asked = [question for questions in self._questions.values() for question in questions]
        gold.add([question for question in self._asked if question not in asked])
        self._tasks = tasks_in_split(asked, split)
        if request.prompts is not None and not request.shots_from:
            refuse(flags_given(request.training, "columns", "label_code", "allow_leak"), "without --shots-from")
        self._prepare(request)

    def models(self) -> dict[Task, Model]:
        """Build the method's model for each task."""
        models = {}
        for task in self._tasks:
            built = [self._request.build(self._devs[question.name], self) for question in self._questions[task]]
            models[task] = PerLabel(built, task.labels) if task.full.is_multi_label else built[0]
        return models

    def predictor(self) -> Predictor:
        """Build the models, and return them as a predictor."""
        models, request = self.models(), self._request
        settings = {"recipe": str(request.training.recipe), "seed": request.seed}
        origin = Origin(request.name, settings, self._gold, self._trained, self._inputs)
        trained_on = [task for task in models if self._questions[task][0].name in self._trained_on]
        return fitted_predictor(models, origin, trained_on)

    def load(self, task: str, members: Any) -> list[Model]:
        """Return those members that suit the task, untrained."""
        return [self._model_of(task, member) for member in self._suited(task, members)]

    def train(self, task: str, members: Any, seed: int, teacher: Model | None = None) -> Model:
        """Fine-tune the one checkpoint that suits the task, on the training set's own labels or on a teacher's."""
        self._record_training(task)
        return self._fine_tuned(self._start(task, members), self._gold.task(task), seed, teacher)

    def linear_head(self, task: str, members: Any) -> Model:
        """Fit a linear head on the frozen vectors of the one checkpoint that suits the task."""
        from dnli_baselines.models.encoder import Features, SentenceEncoder
        from dnli_baselines.training.linear import fit_linear_head

        self._record_training(task)
        start, engine = self._start(task, members), self._request.engine
        features = self._once(("features", start.name), lambda: Features(SentenceEncoder(start.base or start, engine)))
        return fit_linear_head(features, self._data.of(self._gold.task(task)))

    def load_or_train(self, task: str, members: Any, seed: int, seeds: int | None = None) -> list[Model]:
        """Return those members that suit the task, with each checkpoint fine-tuned if the settings ask for that.

        With `seeds`, a checkpoint becomes the mean of so many fine-tunings.
        """
        models = []
        for member in self._suited(task, members):
            if isinstance(member, str) and self._will_train(task, members):
                trained = [self.train(task, [member], seed + offset) for offset in range(seeds or 1)]
                models.append(trained[0] if len(trained) == 1 else Ensemble(trained))
                continue
            if isinstance(member, str) and self._request.training.train:
                note(f"{task}: --train holds no data of its kind, so {member} is used as it is.")
            models.append(self._model_of(task, member))
        return models

    def only_one(self, task: str, members: Any) -> list[Source]:
        """Return the one member that suits the task, if any is named, and refuse several."""
        found = self._suited(task, members) if members else []
        if len(found) > 1:
            raise UsageError(f"This method starts from one --model here, not {len(found)}.")
        return found

    def has_head(self, task: str, members: Any) -> bool:
        """Say whether the one checkpoint that suits the task has a head for it already."""
        from dnli_baselines.engine.checkpoint import output_columns

        start, found = self._start(task, members), self._gold.task(task)
        return start.is_multiple_choice if is_alpha(found) else output_columns(start, found.labels) is not None

    def language_model(
        self, name: str, serving: Serving, prompt: Prompt, settings: Prompting, examples: Examples
    ) -> Prompted:
        """Return the model that puts a prompt to the language model of that name. Its prompts share one back end."""
        key = (name, serving, self._request.engine, settings.seed)
        backend = self._once(key, lambda: self._backend(name, serving, settings.seed))
        return self._once(
            (key, repr(prompt), settings, examples), lambda: Prompted(backend, prompt, settings, examples)
        )

    def _record_training(self, task: str) -> None:
        """Remember a task whose own train part a model learns, since those items must never be scored as test."""
        if self._data.uses_train_part(self._gold.task(task)):
            self._trained_on.add(task)

    def _default_tasks(self, request: FitRequest) -> list[str]:
        """Return the tasks of the saved predictions among the members, or else the method's default tasks."""
        runs = self._saved.values()
        names = list(dict.fromkeys(name for run in runs for name in run.tasks))
        if uneven := [name for name in names if any(name not in run.tasks for run in runs)]:
            raise UsageError(f"Only some of the runs cover {', '.join(uneven)}. Name the tasks to use with --task.")
        return names or task_names([request.default_tasks])

    def _prepare(self, request: FitRequest) -> None:
        """Become the fitter of this request, and check it.

        A method among its members gets a copy of this fitter, so that all of them share the tasks and the networks.
        """
        tasks = self._asked
        if request.reads_texts and (bare := [task.name for task in tasks if not task.full.inputs.fields]):
            raise UsageError(f"{bare[0]} has no texts for a model to read. {HOW_TO_NAME_TEXTS}")
        self._request = request
        self._data = TrainingData(request.training, request.fit_on, self._gold, tasks, request.shots_from, self._files)
        self.recipe = self._data.recipe
        self._devs = {
            dev.task: replace(dev, cast=cast_votes(task)) if request.per_annotator else dev
            for task, dev in zip(tasks, self._votes(), strict=True)
        }
        request.check_tasks([task.full.inputs for task in tasks])
        if request.prompts is None:
            self._check_training_is_used()
        self._inner = {member: copy.copy(self) for member in request.members if isinstance(member, FitRequest)}
        for member, fitter in self._inner.items():
            fitter._prepare(member)

    def _votes(self) -> list[Dev]:
        """Return, for each task, what the method may fit on or be shown."""
        request, tasks, data = self._request, self._asked, self._data
        if request.prompts is not None:
            drawn = [examples_for(task, data, request.prompts, request.shots, request.seed) for task in tasks]
            return [Dev.of(task, examples=examples) for task, examples in zip(tasks, drawn, strict=True)]
        if request.sees_train_votes:
            return [train_votes(task) for task in tasks]
        if request.fitting is None:
            return [Dev.of(task) for task in tasks]
        require_extra("analysis", request.name)
        if not request.fit_on:
            return dev_votes(tasks, request.fitting, self._gold, self._split, self._allow_partial)
        if any(isinstance(member, Predictions) for member in request.members):
            refuse(["--fit-on"], "with --from, whose predictions cannot answer for new texts")
        return [labelled_rows(task, data, request.fitting.dev_size) for task in tasks]

    def _check_training_is_used(self) -> None:
        """Refuse options about training for a method that will train nothing."""
        request = self._request
        if request.always_trains or any(self._will_train(task.name, request.members) for task in self._asked):
            return
        unused = ["--seeds"] if request.seeds else []
        unused += flags_given(request.training, "train", "select", "fine_tune")
        if not self._files:
            unused += flags_given(request.training, "columns", "label_code", "allow_leak")
        if unused:
            raise UsageError(f"{', '.join(unused)} need training: give a checkpoint as --model, and add --train.")

    def _will_train(self, task: str, members: Sequence[Source]) -> bool:
        """Say whether `load_or_train` fine-tunes the checkpoints among the members."""
        training = self._request.training
        if members and not any(isinstance(member, str) for member in members):
            return False
        if training.train:
            return self._data.has_files_for(self._gold.task(task))
        return bool(self._request.seeds) or training.fine_tune or (self.recipe.fine_tune and not members)

    def _suited(self, task: str, members: Sequence[Source]) -> list[Source]:
        """Return the members that suit the task.

        Multiple-choice checkpoints serve αNLI and other checkpoints the rest, unless that would leave no checkpoint.
        """
        named, is_choice = list(members or [self.recipe.model]), is_alpha(self._gold.task(task))
        checkpoints = [member for member in named if isinstance(member, str)]
        unsuited = [name for name in checkpoints if self._checkpoint(name).is_multiple_choice != is_choice]
        if unsuited == checkpoints:
            return named
        return [member for member in named if member not in unsuited]

    def _start(self, task: str, members: Sequence[Source]) -> "Checkpoint":
        """Return the checkpoint from which a fine-tuning starts."""
        [name] = self.only_one(task, members) or [self.recipe.model]
        return self._checkpoint(str(name))

    def _model_of(self, task: str, member: Source) -> Model:
        """Return the model that a member gives for a task, with no further training."""
        if isinstance(member, str):
            return self._classifier(self._checkpoint(member))
        if isinstance(member, Predictions):
            return self._saved[member]
        if isinstance(member, FitRequest):
            inner = self._inner[member]
            return nested(member.build(inner._devs[task], inner))
        if isinstance(member, Predictor):
            self._inputs += member._inputs
            return member._as_member(self._gold.task(task))
        member.check_labels(self._gold.task(task).labels, task)
        # A copy remembers no answers of an earlier fit, since which the user's model may have been trained further.
        return self._once(member, lambda: replace(member))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave the first time that this key was asked for."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def _checkpoint(self, name: str) -> "Checkpoint":
        """Find the checkpoint or adapter of this name, on the hub or in a folder."""
        require_extra("baselines", f"The checkpoint {name}")
        from dnli_baselines.engine.checkpoint import find_checkpoint

        found = self._once(("checkpoint", name), lambda: find_checkpoint(name))
        self._inputs += [Path(each.name).absolute() for each in (found, found.base) if each]
        return found

    def _classifier(self, checkpoint: "Checkpoint") -> Model:
        from dnli_baselines.models.classifier import Classifier

        engine = self._request.engine
        return self._once(("classifier", checkpoint.name, engine), lambda: Classifier(checkpoint, engine))

    def _backend(self, name: str, serving: Serving, seed: int) -> Backend:
        """Return the back end that answers for a language model: a server's if `serving` has an endpoint."""
        if serving.endpoint:
            require_extra("llm", "--endpoint")
            return ServerBackend(name, serving, seed, keep=self._request.engine.cache)
        checkpoint = self._checkpoint(name)
        from dnli_baselines.llm.local import LocalBackend

        return LocalBackend(checkpoint, self._request.engine, seed)

    def _fine_tuned(self, start: "Checkpoint", task: Task, seed: int, teacher: Model | None) -> Model:
        """Return `start` after training, and record its folder under a role, such as "nli-seed0", that no other has."""
        from dnli_baselines.engine.checkpoint import find_checkpoint
        from dnli_baselines.engine.devices import pick_device
        from dnli_baselines.models.classifier import Classifier
        from dnli_baselines.training.fine_tuning import fine_tune, job_for

        engine = self._request.engine
        job = job_for(start, task, self._data, pick_device(engine.device), seed, teacher)

        def train() -> Model:
            rows = task.name if task.train_part else "alpha" if is_alpha(task) else "nli"
            role = f"student-{task.name}" if teacher else f"{rows}-seed{seed}"
            if role in self._trained:
                role = f"{role}-{len(self._trained)}"
            models = cache_root() / "models" if engine.cache else self._once("scratch", lambda: _scratch_folder(engine))
            self._trained[role] = fine_tune(job, models, f"Training {role}")
            trained = find_checkpoint(str(self._trained[role]))
            return Classifier(trained, engine, f"{start.name} ({role})", just_trained=True)

        return self._once((job.key, engine), train)
