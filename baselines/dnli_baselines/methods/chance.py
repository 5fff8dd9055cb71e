"""Chance: q = 1 / labels."""

from dataclasses import dataclass

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods import Method
from dnli_baselines.models.model import Model, Uniform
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
        return FitRequest(self.name, self._build, default_tasks="all", reads_texts=False)

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        return Uniform()
