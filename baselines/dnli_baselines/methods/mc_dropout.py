"""MC dropout: q = mean over k passes of softmax(z_k), with dropout left on. The tuned rate has the least dev loss."""

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_baselines.methods.dev import Dev, loss
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import HasDropout, Model
from dnli_baselines.models.wrappers import Dropout
from dnli_baselines.options import FITTING, MODELS, Options, Refusals
from dnli_bench.errors import UsageError


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    if not isinstance(model := trainer.plain(options.seed), HasDropout):
        raise UsageError(
            f"{model.name}: MC dropout needs a classifier. For a language model, use llm --readout sample."
        )
    passes, objective = options.passes or trainer.recipe.passes, options.objective or "kl"
    if not options.tune_rate:
        return Dropout([model], Sampling(passes, options.seed, options.dropout))
    rates, losses = trainer.recipe.dropout_rates, {}
    for rate in rates:
        found = dev.alone().ask([Dropout([model], Sampling(passes, options.seed, rate))])
        losses[rate] = float(loss(objective, found.human, np.exp(found.logits[0])).mean())
    best = min(losses, key=losses.__getitem__)
    at_end = len(rates) > 1 and best in (min(rates), max(rates))
    warnings = [f"{dev.task}: the best rate, {best}, is at an end of the recipe's dropout_rates."] * at_end
    fitted = {"dropout": best, **dev.facts(found, objective), "losses": losses, "warnings": warnings}
    return Dropout([model], Sampling(passes, options.seed, best), fitted=fitted, fitted_track=dev.track)


def _refusals(options: Options) -> Refusals:
    return {"with --tune-rate": {"dropout", "shared_fit"}} if options.tune_rate else {"without --tune-rate": FITTING}


METHOD = Method(
    fit,
    MODELS | FITTING | {"passes", "dropout", "tune_rate"},
    _refusals,
    uses_votes=lambda options: options.tune_rate,
)
