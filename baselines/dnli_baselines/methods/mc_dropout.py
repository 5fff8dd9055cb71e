"""MC dropout: q = mean over k passes of softmax(z_k), with dropout left on. The tuned rate has the least dev loss."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods.members import NETWORK, DropoutRate, Members, NetworkMethod, Objective
from dnli_baselines.models.model import Dropout, HasDropout, Model
from dnli_baselines.settings import Fitting, Flag, Sampling, flags_given, refuse
from dnli_baselines.training.criterion import loss
from dnli_bench.io.errors import UsageError
from dnli_bench.predictions.systems import TaskLoader


@dataclass(frozen=True)
class MCDropout(NetworkMethod):
    """Average the probabilities of several passes through one network, with its dropout left on.

    Args:
        model: A checkpoint or an adapter. The default is the recipe's.
        passes: How many passes to average. The default is the recipe's, which is 10.
        dropout: One rate for all dropout, in place of the checkpoint's own rates.
        tune_rate: Whether to choose the rate on the dev items, among the recipe's `dropout_rates`.
        objective: What the tuned rate minimises: "kl" or "jsd". The default is that of `Recalibration`.
        fitting: Which votes the rate is tuned on. See `Fitting`.
        seed: The seed of the dropout masks, and of any fine-tuning.
        training: Whether and how the checkpoint is fine-tuned first. See `Training`.
        engine: How the network is run. See `EngineSettings`.

    >>> method = MCDropout("FacebookAI/roberta-large-mnli", passes=5)
    >>> run = method.fit("chaosnli-m").run()  # doctest: +SKIP
    """

    name = "mc_dropout"

    model: Annotated[Members, NETWORK] = None
    _: KW_ONLY
    passes: Annotated[int | None, Flag(int, "How many passes to average. Default: the recipe's, 10.", minimum=1)] = None
    dropout: DropoutRate = None
    tune_rate: Annotated[bool, Flag(bool, "Choose the dropout rate on dev.")] = False
    objective: Objective = None
    fitting: Fitting = Fitting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tune_rate:
            refuse(flags_given(self, "dropout") + flags_given(self.fitting, "shared_fit"), "with --tune-rate")
        else:
            refuse(flags_given(self, "objective") + flags_given(self.fitting), "without --tune-rate")

    def _request(self, gold: TaskLoader, outer_seed: int = 0) -> FitRequest:
        request = super()._request(gold, outer_seed)
        return request if self.tune_rate else replace(request, fitting=None)

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        [model] = fitter.load_or_train(dev.task, fitter.only_one(dev.task, self.model), self.seed)
        if not isinstance(model, HasDropout):
            raise UsageError(
                f"{model.name}: MC dropout needs a classifier's checkpoint, in which it can turn dropout on. For a "
                "language model, use llm --readout sample."
            )
        passes, objective = self.passes or fitter.recipe.passes, self.objective or dev.objective("kl")
        if not self.tune_rate:
            return Dropout([model], Sampling(passes, self.seed, self.dropout))
        rates, losses = fitter.recipe.dropout_rates, {}
        for rate in rates:
            answers = dev.without_test_items().answers_of([Dropout([model], Sampling(passes, self.seed, rate))])
            losses[rate] = float(loss(objective, answers.human, np.exp(answers.logits[0])).mean())
        best, warnings = min(losses, key=losses.__getitem__), []
        if len(rates) > 1 and best in (min(rates), max(rates)):
            warnings.append(f"{dev.task}: the best rate, {best}, is at an end of the recipe's dropout_rates.")
        fitted = {"dropout": best, **dev.facts(answers, objective), "losses": losses, "warnings": warnings}
        return Dropout([model], Sampling(passes, self.seed, best), fitted=fitted, fitted_track=dev.track)
