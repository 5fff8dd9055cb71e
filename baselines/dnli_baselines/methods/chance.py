"""Chance: q = 1 / labels."""

from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import Model
from dnli_baselines.models.uniform import Uniform
from dnli_baselines.options import Options


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    return Uniform()


METHOD = Method(fit, frozenset(), default_tasks="all")
