"""What a method minimises on the dev items."""

from dnli_bench.arrays import Distributions, PerItem
from dnli_bench.metrics.per_item import floored, js_distance, kl_divergence

OBJECTIVES = {"kl": kl_divergence, "jsd": js_distance}


def loss(objective: str, human: Distributions, model: Distributions) -> PerItem:
    return OBJECTIVES[objective](human, floored(model))
