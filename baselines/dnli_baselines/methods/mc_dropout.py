"""MC dropout: q = mean over k passes of softmax(z_k), with dropout left on. Each pass is an ensemble member."""

from collections.abc import Callable, Sequence

from dnli_baselines.methods.deep_ensemble import deep_ensemble
from dnli_baselines.methods.objectives import loss
from dnli_bench.arrays import Distributions, Floats
from dnli_bench.tasks.inputs import Votes


def mc_dropout(pass_logits: Floats) -> Distributions:
    """(passes, n, labels) -> (n, labels)."""
    return deep_ensemble(pass_logits)


def rate_losses(
    sample_dev: Callable[[float], Floats], dev: Votes, rates: Sequence[float], objective: str
) -> dict[float, float]:
    """The dev loss at each dropout rate; the tuned rate is the one with the least. `sample_dev` runs the passes."""
    return {rate: float(loss(objective, dev.human, mc_dropout(sample_dev(rate))).mean()) for rate in rates}
