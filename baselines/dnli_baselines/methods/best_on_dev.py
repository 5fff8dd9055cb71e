"""The method behind `train`: the best on dev of a linear head, a fine-tuned encoder, and their mean."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import NETWORK, Members, NetworkMethod
from dnli_baselines.methods.recalibration import recalibrate_members
from dnli_baselines.models.model import Model
from dnli_baselines.settings import Fitting
from dnli_baselines.training.criterion import loss


@dataclass(frozen=True)
class BestOnDev(NetworkMethod):
    """Give each candidate its own temperature, and keep the one whose `metric` is lowest on dev.

    Neither kind of model wins everywhere: a linear head learns more from a few hundred pairs, and fine-tuning learns
    what the frozen vectors do not hold.
    """

    name = "train"

    model: Annotated[Members, NETWORK] = None
    fitting: Fitting = Fitting()
    metric: str = "kl"

    def _always_trains(self) -> bool:
        return True

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        linear, tuned = fitter.linear_head(dev.task, self.model), fitter.train(dev.task, self.model, self.seed)
        candidates = {"linear head": [linear], "fine-tuned": [tuned], "mean of both": [linear, tuned]}
        dev = dev.without_test_items()
        models = {name: recalibrate_members(members, dev, self.metric) for name, members in candidates.items()}
        figures = {}
        for name, model in models.items():
            answers = dev.answers_of([model])
            figures[name] = float(loss(self.metric, answers.human, np.exp(answers.logits[0]), dev.positions).mean())
        best = min(figures, key=figures.__getitem__)
        return replace(models[best], fitted=models[best].fitted | {"chosen": best, "on_dev": figures})
