"""What a method is, and where it gets its models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from dnli_baselines.methods.dev import Dev
from dnli_baselines.models.model import Model
from dnli_baselines.options import Options, Refusals
from dnli_baselines.recipes.recipe import Recipe


class Trainer(Protocol):
    """The models for one task."""

    @property
    def recipe(self) -> Recipe: ...

    def as_they_are(self, names: Sequence[str]) -> list[Model]:
        """Those of the named models that suit the task."""

    def plain(self, seed: int) -> Model:
        """The one --model or the recipe's, fine-tuned first if the run has training data."""

    def members(self, seed: int) -> list[Model]:
        """The runs of --from, or each --model as `plain` gives it; with --seeds, the mean of so many fine-tunings."""

    def fine_tuned(self, seed: int, teacher: Model | None = None) -> Model:
        """The starting checkpoint, trained on the training set's own labels or on the teacher's."""

    def has_head(self) -> bool:
        """Whether the starting checkpoint can predict the task as it is."""


@dataclass(frozen=True)
class Method:
    """`options` are the flags that it takes. The other fields tell a run what to check and record beforehand."""

    fit: Callable[[Options, Dev, Trainer], Model]
    options: frozenset[str]
    refusals: Callable[[Options], Refusals] = lambda options: {}
    uses_votes: Callable[[Options], bool] = lambda options: False
    always_trains: Callable[[Options], bool] = lambda options: False
    completed: Callable[[Options], Options] = lambda options: options
    """The options with the method's own defaults filled in."""
    one_run_a_seed: bool = False
    default_tasks: str = "chaosnli-s,chaosnli-m"
