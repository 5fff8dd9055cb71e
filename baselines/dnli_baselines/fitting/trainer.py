"""Making the networks that a fit needs: ready checkpoints, fine-tuned ones, and language models.

torch is imported only when a network is first needed. `planning` puts stand-ins in their place.

`Trainer`, which supplies a method with its members' models for one task, and fine-tunes them where asked.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dnli_baselines.llm.answers import Backend
from dnli_baselines.llm.prompt import Examples, Prompt
from dnli_baselines.llm.server import ServerBackend
from dnli_baselines.models.language import Prompted
from dnli_baselines.models.model import Ensemble, Model
from dnli_baselines.settings import Asking, EngineSettings, Serving, as_tuple
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.recipe import Recipe
from dnli_bench.data.task import Inputs, Task
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import cache_root
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import is_main_process, note

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint


T = TypeVar("T")


def _scratch_folder(engine: EngineSettings) -> Path:
    """Return a folder that all processes of a launch share, and that lasts as long as this program."""
    from dnli_baselines.engine import devices

    made = ""
    if is_main_process():
        made = tempfile.mkdtemp(prefix="dnli-bench-")
        atexit.register(shutil.rmtree, made, ignore_errors=True)
    return Path(devices.gather([made], devices.pick_device(engine.device))[0])


class Builder:
    """A maker of networks and their models. It makes each once, however many tasks and methods ask for it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self.trained: dict[str, Path] = {}
        """The folder of each model that was fine-tuned, by its role, such as "nli-seed0"."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave the first time that this key was asked for."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def checkpoint(self, name: str) -> "Checkpoint":
        """Find the checkpoint or adapter of this name, on the hub or in a folder."""
        require_extra("baselines", f"The checkpoint {name}")
        from dnli_baselines.engine.checkpoint import find_checkpoint

        return self.once(("checkpoint", name), lambda: find_checkpoint(name))

    def classifier(self, checkpoint: "Checkpoint", engine: EngineSettings) -> Model:
        """Return the model that predicts with a checkpoint, with no further training."""
        from dnli_baselines.models.classifier import Classifier

        return self.once(("classifier", checkpoint.name, engine), lambda: Classifier(checkpoint, engine))

    def backend(self, name: str, serving: Serving, engine: EngineSettings, seed: int) -> Backend:
        """Return the back end that answers for a language model: a server's if `serving` has an endpoint."""
        if serving.endpoint:
            require_extra("llm", "--endpoint")
            return ServerBackend(name, serving, seed, keep=engine.cache)
        checkpoint = self.checkpoint(name)
        from dnli_baselines.llm.local import LocalBackend

        return LocalBackend(checkpoint, engine, seed)

    def language_model(
        self, name: str, serving: Serving, engine: EngineSettings, prompt: Prompt, asking: Asking, examples: Examples
    ) -> Prompted:
        """Return the model that puts a prompt to a language model. Its prompts share one back end."""
        backend_key = (name, serving, engine, asking.seed)
        backend = self.once(backend_key, lambda: self.backend(name, serving, engine, asking.seed))
        model_key = (backend_key, repr(prompt), asking, examples)
        return self.once(model_key, lambda: Prompted(backend, prompt, asking, examples))

    def fine_tuned(
        self,
        start: "Checkpoint",
        task: Task,
        data: TrainingData,
        engine: EngineSettings,
        seed: int,
        teacher: Model | None,
    ) -> Model:
        """Return `start`, trained on the training set's own labels or on the teacher's."""
        from dnli_baselines.engine.checkpoint import find_checkpoint
        from dnli_baselines.engine.devices import pick_device
        from dnli_baselines.models.classifier import Classifier
        from dnli_baselines.training.fine_tuning import fine_tune
        from dnli_baselines.training.jobs import job_for

        job = job_for(start, task, data, pick_device(engine.device), seed, teacher)

        def train() -> Model:
            role = self._role(task, seed, is_student=teacher is not None)
            models = cache_root() / "models" if engine.cache else self.once("scratch", lambda: _scratch_folder(engine))
            self.trained[role] = fine_tune(job, models, f"Training {role}")
            return Classifier(find_checkpoint(str(self.trained[role])), engine, f"{start.name} ({role})")

        return self.once((job.key, engine), train)

    def _role(self, task: Task, seed: int, *, is_student: bool) -> str:
        """Return a name for a fine-tuned model that no other model of this fit has."""
        role = f"student-{task.name}" if is_student else f"{'alpha' if is_alpha(task) else 'nli'}-seed{seed}"
        return f"{role}-{len(self.trained)}" if role in self.trained else role


def is_checkpoint(member: object) -> bool:
    """Say whether a resolved member is a checkpoint or an adapter, which are the members that can be trained."""
    return isinstance(member, str)


@dataclass(frozen=True, eq=False)
class Trainer:
    """The source of a method's models for one task.

    Wherever `members` is empty, the recipe's checkpoint stands in. `_model_of` makes the model of any member that is no
    checkpoint.
    """

    _task: Task
    _data: TrainingData
    _engine: EngineSettings
    _builder: Builder
    _model_of: Callable[[Any, Task], Model]

    @property
    def recipe(self) -> Recipe:
        return self._data.recipe

    @property
    def shape(self) -> Inputs:
        """The task's labels and the names of its texts, with no item."""
        return replace(self._task.full.inputs, texts=())

    def load(self, members: object) -> list[Model]:
        """Return those members that suit the task, untrained."""
        return [self._load(member) for member in self._suited_members(members)]

    def train(self, members: object, seed: int, teacher: Model | None = None) -> Model:
        """Fine-tune the one checkpoint that suits the task, on the training set's own labels or on a teacher's."""
        start = self._builder.checkpoint(self.sole_member(members) or self.recipe.model)
        return self._builder.fine_tuned(start, self._task, self._data, self._engine, seed, teacher)

    def load_or_train(self, members: object, seed: int, seeds: int | None = None) -> list[Model]:
        """Return those members that suit the task, with each checkpoint fine-tuned if the settings ask for that.

        With `seeds`, a checkpoint becomes the mean of so many fine-tunings.
        """
        models = []
        for member in self._suited_members(members):
            if is_checkpoint(member) and self.will_train(members, seeds):
                trained = [self.train(member, seed + offset) for offset in range(seeds or 1)]
                models.append(trained[0] if len(trained) == 1 else Ensemble(trained))
                continue
            if is_checkpoint(member) and self._data.training.train:
                note(f"{self._task.name}: --train holds no data of its kind, so {member} is used as it is.")
            models.append(self._load(member))
        return models

    def will_train(self, members: object, seeds: int | None = None) -> bool:
        """Say whether `load_or_train` would fine-tune."""
        named, training = as_tuple(members), self._data.training
        if named and not any(map(is_checkpoint, named)):
            return False
        if training.train:
            return self._data.has_files_for(self._task)
        return bool(seeds) or training.fine_tune or (self.recipe.fine_tune and not named)

    def sole_member(self, members: object) -> Any:
        """Return the one member that suits the task, or None if none is named."""
        if not as_tuple(members):
            return None
        if len(found := self._suited_members(members)) > 1:
            raise UsageError(f"This method starts from one --model here, not {len(found)}.")
        return found[0]

    def has_head_for_task(self, members: object) -> bool:
        """Say whether the one checkpoint that suits the task has a head for it already."""
        from dnli_baselines.engine.checkpoint import output_columns

        start = self._builder.checkpoint(self.sole_member(members) or self.recipe.model)
        if is_alpha(self._task):
            return start.is_multiple_choice
        return output_columns(start, self._task.labels) is not None

    def prompt(self, name: str, serving: Serving, prompt: Prompt, asking: Asking, examples: Examples) -> Model:
        """Return the model that puts `prompt` to the language model of that name."""
        return self._builder.language_model(name, serving, self._engine, prompt, asking, examples)

    def _suited_members(self, members: object) -> list[Any]:
        """Return the members that suit the task.

        Multiple-choice checkpoints serve αNLI and other checkpoints the rest, unless that would leave no checkpoint.
        """
        named = list(as_tuple(members) or [self.recipe.model])
        checkpoints = {name: self._builder.checkpoint(name) for name in filter(is_checkpoint, named)}
        unsuited = [name for name, found in checkpoints.items() if found.is_multiple_choice != is_alpha(self._task)]
        if len(unsuited) == len(checkpoints):
            return named
        return [member for member in named if member not in unsuited]

    def _load(self, member: Any) -> Model:
        if is_checkpoint(member):
            return self._builder.classifier(self._builder.checkpoint(member), self._engine)
        return self._model_of(member, self._task)
