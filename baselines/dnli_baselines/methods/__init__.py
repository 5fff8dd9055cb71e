"""One file a method: its formula, its options, and how it is fitted. It sees texts and dev votes, and no uid."""

from dnli_baselines.methods import chance, deep_ensemble, distillation, llm, mc_dropout, recalibration, softmax, stacked
from dnli_baselines.methods.method import Method

METHODS: dict[str, Method] = {
    "chance": chance.METHOD,
    "softmax": softmax.METHOD,
    "mc_dropout": mc_dropout.METHOD,
    "deep_ensemble": deep_ensemble.METHOD,
    "recalibration": recalibration.METHOD,
    "distillation": distillation.METHOD,
    "stacked": stacked.METHOD,
    "llm": llm.METHOD,
}
