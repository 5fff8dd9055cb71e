"""Deep ensemble: q = mean over k models of softmax(z_k). The models are fine-tunings that differ in seed."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import MODELS_OR_RUNS, Members, NetworkMethod
from dnli_baselines.models.model import Ensemble, Model
from dnli_baselines.settings import Flag, as_tuple
from dnli_baselines.training.recipe import load_recipe
from dnli_bench.io.errors import UsageError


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
