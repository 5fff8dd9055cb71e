"""Re-calibration: q = softmax(z / T), with the one T that brings the dev items closest to their votes."""

import numpy as np
from scipy.optimize import minimize_scalar

from dnli_baselines.methods.objectives import loss
from dnli_baselines.methods.softmax import softmax
from dnli_bench.arrays import Distributions, Floats
from dnli_bench.tasks.inputs import Votes

BOUNDS = (0.01, 100.0)


def recalibrate(logits: Floats, temperature: float) -> Distributions:
    return softmax(logits / temperature)


def fit_temperature(logits: Floats, dev: Votes, objective: str = "kl") -> float:
    """A grid finds the right valley, since JSD may have several, and Brent's method finds its floor."""

    def dev_loss(temperature: float) -> float:
        return float(loss(objective, dev.human, recalibrate(logits, temperature)).mean())

    grid = np.geomspace(*BOUNDS, 81)
    best = int(np.argmin([dev_loss(temperature) for temperature in grid]))
    valley = (float(grid[max(best - 1, 0)]), float(grid[min(best + 1, len(grid) - 1)]))
    found = float(minimize_scalar(dev_loss, bounds=valley, method="bounded", options={"xatol": 1e-9}).x)
    return min(float(grid[best]), found, key=dev_loss)


def is_at_bound(temperature: float) -> bool:
    return not BOUNDS[0] * 1.001 < temperature < BOUNDS[1] / 1.001
