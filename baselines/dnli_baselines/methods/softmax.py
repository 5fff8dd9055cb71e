"""Softmax: q = exp(z) / Σ exp(z), from one deterministic pass."""

from dataclasses import dataclass
from typing import Annotated

from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import ANY_MODEL, Members, NetworkMethod
from dnli_baselines.models.model import Model
from dnli_baselines.trainer import Trainer


@dataclass(frozen=True)
class Softmax(NetworkMethod):
    """Take one model's own probabilities.

    Args:
        model: The member. Of several checkpoints, each task gets the one of its kind. The default is the recipe's.

    >>> from dnli_baselines import from_function
    >>> mine = from_function(lambda pairs: [[0.7, 0.2, 0.1]] * len(pairs), labels=["c", "n", "e"])
    >>> Softmax(mine).fit("demo").predict([("A dog runs.", "A cat sleeps.")])
    array([[0.1, 0.2, 0.7]])
    """

    name = "softmax"

    model: Annotated[Members, ANY_MODEL] = None

    def _build(self, dev: Dev, trainer: Trainer) -> Model:
        return trainer.load_or_train(trainer.only_one(self.model), self.seed)[0]
