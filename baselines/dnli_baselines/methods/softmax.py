"""Softmax: q = exp(z) / Σ exp(z), from one deterministic pass."""

from dataclasses import dataclass
from typing import Annotated

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import ANY_MODEL, Members, NetworkMethod
from dnli_baselines.models.model import Model


@dataclass(frozen=True)
class Softmax(NetworkMethod):
    """Take one model's own probabilities.

    Args:
        model: A checkpoint's or an adapter's name or folder, a `LanguageModel`, a wrapped function or a predictor. The
            default is the recipe's checkpoint. Of a classifier and a multiple-choice checkpoint, αNLI gets the second
            and all other tasks the first.
        seed: The seed of any fine-tuning.
        training: Whether and how a checkpoint is fine-tuned first. See `Training`.
        engine: How networks are run. See `EngineSettings`.

    >>> from dnli_baselines import from_function
    >>> mine = from_function(lambda pairs: [[0.7, 0.2, 0.1]] * len(pairs), labels=["c", "n", "e"])
    >>> Softmax(mine).fit("demo").predict([("A dog runs.", "A cat sleeps.")])
    array([[0.1, 0.2, 0.7]])
    """

    name = "softmax"

    model: Annotated[Members, ANY_MODEL] = None

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        return fitter.load_or_train(dev.task, fitter.only_one(dev.task, self.model), self.seed)[0]
