"""Which of the named models serve a task, and whether they are fine-tuned first."""

from collections.abc import Sequence
from dataclasses import dataclass

from dnli_baselines.building import Builder
from dnli_baselines.language.settings import PREFIX
from dnli_baselines.models.model import Model
from dnli_baselines.models.wrappers import Ensemble
from dnli_baselines.recipes.recipe import Recipe
from dnli_baselines.training.data import is_alpha
from dnli_bench.errors import UsageError
from dnli_bench.progress import note
from dnli_bench.tasks.task import Task


@dataclass(frozen=True, eq=False)
class TaskTrainer:
    """The `Trainer` that a method is handed."""

    task: Task
    recipe: Recipe
    builder: Builder
    saved: Sequence[Model]

    def _suited(self, names: Sequence[str]) -> list[str]:
        """Multiple-choice checkpoints serve αNLI and other checkpoints the rest, unless that would leave none."""
        checkpoints = {name: self.builder.checkpoint(name) for name in names if not name.startswith(PREFIX)}
        others = {name for name, found in checkpoints.items() if found.is_multiple_choice != is_alpha(self.task)}
        return [name for name in names if name not in others or len(others) == len(checkpoints)]

    def _as_it_is(self, name: str) -> Model:
        if name.startswith(PREFIX):
            return self.builder.language_model(name, self.task)
        return self.builder.as_it_is(self.builder.checkpoint(name))

    def as_they_are(self, names: Sequence[str]) -> list[Model]:
        return [self._as_it_is(name) for name in self._suited(names)]

    def _one(self, names: Sequence[str]) -> str:
        found = self._suited(names or [self.recipe.model])
        if len(found) > 1:
            raise UsageError(f"{self.builder.options.method} starts from one --model here, not {len(found)}.")
        return found[0]

    @property
    def _start(self) -> str:
        return self._one([name for name in self.builder.options.model if not name.startswith(PREFIX)])

    @property
    def will_train(self) -> bool:
        """Whether the task's checkpoints are fine-tuned before they predict."""
        options = self.builder.options
        if options.model and all(name.startswith(PREFIX) for name in options.model):
            return False
        if options.train:
            return self.builder.data.has_files_for(self.task)
        return bool(options.seeds) or (self.recipe.fine_tune and not options.model)

    def _prepared(self, name: str, seeds: range) -> Model:
        if name.startswith(PREFIX):
            return self._as_it_is(name)
        if not self.will_train:
            if self.builder.options.train:
                note(f"{self.task.name}: --train holds no data of its kind, so {name} is used as it is.")
            return self._as_it_is(name)
        each = [self.builder.fine_tuned(self.builder.checkpoint(name), self.task, seed, None) for seed in seeds]
        return each[0] if len(each) == 1 else Ensemble(each)

    def plain(self, seed: int) -> Model:
        return self._prepared(self._one(self.builder.options.model), range(seed, seed + 1))

    def members(self, seed: int) -> list[Model]:
        options = self.builder.options
        if self.saved:
            return list(self.saved)
        seeds = range(seed, seed + (options.seeds or 1))
        return [self._prepared(name, seeds) for name in self._suited(options.model or [self.recipe.model])]

    def fine_tuned(self, seed: int, teacher: Model | None = None) -> Model:
        return self.builder.fine_tuned(self.builder.checkpoint(self._start), self.task, seed, teacher)

    def has_head(self) -> bool:
        from dnli_baselines.engine.checkpoint import output_columns

        start = self.builder.checkpoint(self._start)
        return start.is_multiple_choice if is_alpha(self.task) else output_columns(start, self.task.labels) is not None
