"""`Trainer`, which supplies a method with its members' models for one task, and fine-tunes them where asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dnli_baselines.building import Builder
from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.flags import as_tuple
from dnli_baselines.language.examples import Examples
from dnli_baselines.language.prompt import Prompt
from dnli_baselines.language.settings import Asking, Serving
from dnli_baselines.models.model import Model
from dnli_baselines.models.wrappers import Ensemble
from dnli_baselines.recipes.recipe import Recipe
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_bench.errors import UsageError
from dnli_bench.progress import note
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.task import Task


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
