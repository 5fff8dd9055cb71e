"""Prior: q = the mean distribution of the train part, or else of dev, whatever the item."""

from dataclasses import dataclass

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods import Method
from dnli_baselines.models.model import Model, Stack, Uniform, Weighted
from dnli_bench.predictions.systems import TaskLoader


@dataclass(frozen=True)
class Prior(Method):
    """Give every item the mean distribution of the train part, or else of dev.

    It reads no text, so a model that does not beat it has learned nothing from the texts. A label that nobody chose
    there gets the share of half an item, since a share of 0 would make this baseline's KL as bad as any can be.

    >>> Prior().fit("demo").run().track
    'dev-soft-labels'
    """

    name = "prior"

    def _request(self, gold: TaskLoader) -> FitRequest:
        return FitRequest(self.name, self._build, reads_texts=False, sees_train_votes=True)

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        human = dev.own[0].human
        sums = np.where(human.any(axis=0), human.sum(axis=0), 0.5)
        bias_alone = Stack(weights=np.zeros(1), bias=np.log(sums / sums.sum()), slopes=np.zeros(2))
        fitted = {"fitted_on": dev.sources, "items": len(human)}
        return Weighted([Uniform()], bias_alone, fitted=fitted, fitted_track=dev.track)
