"""Softmax: q = exp(z) / Σ exp(z), from one deterministic pass."""

from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import Model
from dnli_baselines.options import MODELS, Options


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    return trainer.plain(options.seed)


METHOD = Method(fit, MODELS | {"seeds"}, one_run_a_seed=True)
