"""Signs that a score is due to the floor, or to gold that reached the predictions."""

import numpy as np

from dnli_bench.arrays import Distributions, Floats
from dnli_bench.metrics.agreement import vote_noise
from dnli_bench.metrics.correlation import pearson
from dnli_bench.metrics.per_item import FLOOR, floored, js_distance, kl_divergence
from dnli_bench.tasks.task import Split


def floor_share(human: Distributions, probs: Distributions) -> tuple[int, float]:
    """Return how many items give no probability to a label that got votes, and those labels' share of all KL."""
    model, is_floored = floored(probs), (probs <= FLOOR) & (human > FLOOR)
    from_floor = float((human[is_floored] * np.log(human[is_floored] / model[is_floored])).sum())
    total = float(kl_divergence(human, model).sum())
    return int(is_floored.any(axis=1).sum()), min(1.0, from_floor / max(total, 1e-12))


def too_good(gold: Split, probs: Floats) -> str | None:
    """Return the reason why these predictions look copied from the gold, or None if they do not."""
    human = gold.human
    if gold.kind == "graded":
        r = pearson(human[:, 0], probs[:, 0])
        if r > 0.95:
            return f"Pearson's r is {r:.3f}, where a model trained on UNLI reaches about 0.68"
    elif gold.vote_totals is not None:
        jsd = js_distance(human, floored(probs)).mean()
        # The divergence is below χ² / 2, whose mean is (labels − 1) / votes: most files need no draw to be cleared.
        could_be = jsd <= np.sqrt((human.shape[1] - 1) / (2 * gold.vote_totals.clip(1))).mean()
        if could_be and (noise := vote_noise(gold)) and jsd <= noise.jsd:
            return f"JSD {jsd:.4f} is at or below the {noise.jsd:.4f} that vote noise gives a perfect predictor"
    # Unanimous items are matched by any confident model, and spreads of a handful of votes by luck.
    is_disputed = (human.max(axis=1) < 0.999) & (human.max(axis=1) > 0.001)
    is_copy = np.abs(human - probs[:, : human.shape[1]]).max(axis=1) < 1e-6
    copies = int((is_disputed & is_copy).sum())
    has_few_votes = gold.kind != "graded" and (gold.vote_totals is None or gold.vote_totals.min() < 15)
    suspicious_share = 0.5 if has_few_votes else 0.1
    if copies >= max(3, suspicious_share * is_disputed.sum()):
        return f"{copies:,} predictions are exact copies of the gold"
    return None
