"""A language model, prompted: q = mean over orders of the options of its renormalised answers."""

from dataclasses import replace

from dnli_baselines.language.settings import PREFIX
from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import Model
from dnli_baselines.options import PROMPTING, Options
from dnli_bench.errors import UsageError


def _completed(options: Options) -> Options:
    if len(options.model) != 1:
        raise UsageError(
            "llm takes one --model: a checkpoint such as google/flan-t5-base or, with --endpoint, the server's name "
            f"for it. To combine several, give each as --model {PREFIX}NAME to deep_ensemble or stacked."
        )
    return replace(options, model=(PREFIX + options.model[0].removeprefix(PREFIX),))


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    return trainer.as_they_are(options.model)[0]


METHOD = Method(fit, PROMPTING | {"model", "seed", "dry_run"}, completed=_completed)
