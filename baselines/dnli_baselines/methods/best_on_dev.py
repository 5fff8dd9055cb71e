"""The method behind `train`: the best on dev of a linear head, a fine-tuned encoder, and their mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods.members import NETWORK, Members, NetworkMethod
from dnli_baselines.methods.random_effects import with_random_effects
from dnli_baselines.methods.recalibration import recalibrate_members
from dnli_baselines.models.model import Model
from dnli_baselines.settings import Fitting
from dnli_baselines.training.criterion import loss
from dnli_bench.predictions.systems import TaskLoader


@dataclass(frozen=True)
class BestOnDev(NetworkMethod):
    """Give each candidate its own temperature, and keep the one whose `metric` is lowest on dev.

    Neither kind of model wins everywhere: a linear head learns more from a few hundred pairs, and fine-tuning learns
    what the frozen vectors do not hold. Without `fine_tunes`, the linear head is the only candidate. `per_annotator`
    adds random effects to the winner, and `groups` then has the groups that each annotator is in.
    """

    name = "train"

    model: Annotated[Members, NETWORK] = None
    fitting: Fitting = Fitting()
    metric: str = "kl"
    fine_tunes: bool = True
    per_annotator: bool = False
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    def _always_trains(self) -> bool:
        return True

    def _request(self, gold: TaskLoader, outer_seed: int = 0) -> FitRequest:
        request = super()._request(gold, outer_seed)
        return replace(request, per_annotator=self.per_annotator, takes_multi_label=not self.fine_tunes)

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        linear = fitter.linear_head(dev.task, self.model)
        candidates = {"linear head": [linear]}
        if self.fine_tunes:
            tuned = fitter.train(dev.task, self.model, self.seed)
            candidates |= {"fine-tuned": [tuned], "mean of both": [linear, tuned]}
        dev = dev.without_test_items()
        models = {name: recalibrate_members(members, dev, self.metric) for name, members in candidates.items()}
        figures = {}
        for name, model in models.items():
            answers = dev.answers_of([model])
            figures[name] = float(loss(self.metric, answers.human, np.exp(answers.logits[0]), dev.positions).mean())
        best = min(figures, key=figures.__getitem__)
        crowd = replace(models[best], fitted=models[best].fitted | {"chosen": best, "on_dev": figures})
        return with_random_effects(crowd, dev, self.groups) if self.per_annotator else crowd
