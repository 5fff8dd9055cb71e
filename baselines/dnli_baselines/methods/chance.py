"""Chance: q = 1 / labels."""

from dataclasses import dataclass

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.trainer import Trainer
from dnli_baselines.methods.method import Method
from dnli_baselines.models.model import Model, Uniform


@dataclass(frozen=True)
class Chance(Method):
    """Give every label the same share.

    It has no options, and is the floor that any other method should beat.

    >>> Chance().fit("demo").predict([("A dog runs.", "An animal moves.")]).round(2)
    array([[0.33, 0.33, 0.33]])
    """

    name = "chance"
    default_tasks = "all"

    def _build(self, dev: Dev, trainer: Trainer) -> Model:
        return Uniform()
