"""Chance: q = 1 / labels."""

import numpy as np

from dnli_bench.arrays import Distributions
from dnli_bench.tasks.inputs import Inputs


def chance(inputs: Inputs) -> Distributions:
    return np.full((len(inputs), len(inputs.labels)), 1 / len(inputs.labels))
