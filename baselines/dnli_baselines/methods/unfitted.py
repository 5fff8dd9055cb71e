"""The methods that take models as they are, and fit nothing on dev.

Chance: q = 1 / labels. Softmax: q = exp(z) / Σ exp(z), from one deterministic pass. Deep ensemble: q = mean over k
models of softmax(z_k), where the models are fine-tunings that differ in seed.
"""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods import Method
from dnli_baselines.methods.members import ANY_MODEL, MODELS_OR_RUNS, Members, NetworkMethod
from dnli_baselines.models.model import Ensemble, Model, Uniform
from dnli_baselines.settings import Flag, as_tuple
from dnli_baselines.training.recipe import load_recipe
from dnli_bench.io.errors import UsageError
from dnli_bench.predictions.systems import TaskLoader


@dataclass(frozen=True)
class Chance(Method):
    """Give every label the same share.

    It has no options, and is the floor that any other method should beat.

    >>> Chance().fit("demo").predict([("A dog runs.", "An animal moves.")]).round(2)
    array([[0.33, 0.33, 0.33]])
    """

    name = "chance"

    def _request(self, gold: TaskLoader) -> FitRequest:
        return FitRequest(self.name, self._build, default_tasks="all", reads_texts=False, takes_multi_label=True)

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        return Uniform()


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


@dataclass(frozen=True)
class DeepEnsemble(NetworkMethod):
    """Average the probabilities of several models.

    Args:
        models: The models to average. A lone checkpoint, or by default the recipe's, is fine-tuned several times to
            make them.
        seeds: How many times to fine-tune each checkpoint. For a lone one, the default is the recipe's `members`.
        seed: The run's seed. With k fine-tunings, their seeds count up from seed × k, so no two runs share one.
        training: How checkpoints are fine-tuned. See `Training`.
        engine: How networks are run. See `EngineSettings`.

    >>> from dnli_baselines import Chance, from_function
    >>> sure = from_function(lambda pairs: [[1, 0, 0]] * len(pairs), labels=["e", "n", "c"])
    >>> DeepEnsemble([sure, Chance()]).fit("demo").predict([("A dog runs.", "It moves.")]).round(2)
    array([[0.67, 0.17, 0.17]])
    """

    name = "deep_ensemble"

    models: Annotated[Members, MODELS_OR_RUNS] = None
    _: KW_ONLY
    seeds: Annotated[int | None, Flag(int, "Fine-tunings of each checkpoint. Default: the recipe's.", minimum=1)] = None

    def _always_trains(self) -> bool:
        members = as_tuple(self.models)
        return len(members) < 2 and all(isinstance(member, str | os.PathLike) for member in members)

    def _own_seeds(self) -> int:
        if self._always_trains():
            return self.seeds or load_recipe(os.fspath(self.training.recipe)).members
        return self.seeds or 1

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        members = []
        if not self._always_trains():
            members = fitter.load_or_train(dev.task, self.models, self.seed, self.seeds)
        elif (size := self._own_seeds()) > 1:
            members = [fitter.train(dev.task, self.models, self.seed + offset) for offset in range(size)]
        if len(members) < 2:
            raise UsageError(
                f"{dev.task}: an ensemble needs two members or more: repeat --from or --model, or raise --seeds."
            )
        return Ensemble(members, must_differ=True)
