"""Softmax: q = exp(z) / Σ exp(z), from one deterministic pass."""

import numpy as np

from dnli_bench.arrays import Floats


def softmax(logits: Floats) -> Floats:
    """Over the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probs: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return probs


def log_probabilities(probs: Floats) -> Floats:
    """Logits whose softmax is `probs`. An exact zero is taken as the smallest number that float32 holds."""
    return np.log(np.where(probs > 0, probs, 1e-38))
