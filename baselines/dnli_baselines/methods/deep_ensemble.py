"""Deep ensemble: q = mean over k models of softmax(z_k). The models are fine-tunings that differ in seed."""

from dnli_baselines.methods.softmax import softmax
from dnli_bench.arrays import Distributions, Floats


def deep_ensemble(member_logits: Floats) -> Distributions:
    """(members, n, labels) -> (n, labels). Probabilities are averaged, not logits."""
    mean: Distributions = softmax(member_logits).mean(axis=0)
    return mean
