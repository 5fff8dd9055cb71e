"""Re-calibration: q = softmax(z / T), with the one T that brings the dev items closest to their votes.

With --fit-on, other labelled rows take their place. On single labels, the least KL is the most likelihood.
"""

from collections.abc import Sequence

import numpy as np

from dnli_baselines.methods.dev import Dev, loss
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import Model, log_softmax
from dnli_baselines.models.wrappers import Tempered, merged
from dnli_baselines.options import FITTING, MODELS, Options
from dnli_bench.arrays import Distributions, Floats
from dnli_bench.errors import InputError
from dnli_bench.text import counted

_LOW, _HIGH = 0.01, 100.0


def fit_temperature(logits: Floats, human: Distributions, objective: str = "kl") -> float:
    """A grid finds the right valley, since JSD may have several, and Brent's method finds its floor."""
    from scipy.optimize import minimize_scalar

    def dev_loss(temperature: float) -> float:
        return float(loss(objective, human, np.exp(log_softmax(logits / temperature))).mean())

    grid = np.geomspace(_LOW, _HIGH, 81)
    best = int(np.argmin([dev_loss(temperature) for temperature in grid]))
    valley = (float(grid[max(best - 1, 0)]), float(grid[min(best + 1, len(grid) - 1)]))
    found = float(minimize_scalar(dev_loss, bounds=valley, method="bounded", options={"xatol": 1e-9}).x)
    return min(float(grid[best]), found, key=dev_loss)


def _unfit(dev: Dev, rows: int, *, is_low: bool) -> InputError:
    cause = (
        "the model is right on all of them. Give more rows, or harder ones that it was not trained on"
        if is_low
        else "the model's answers say nothing of their labels. Check --label-code and --columns, or give more rows"
    )
    return InputError(f"{', '.join(dev.sources)}: no temperature fits these {counted(rows, 'row')}, as {cause}.")


def recalibrated(members: Sequence[Model], dev: Dev, objective: str | None) -> Tempered:
    objective, found = objective or "kl", dev.ask(members)
    temperature, warnings = (
        fit_temperature(merged(found.logits), found.human, objective),
        found.floor_warnings(dev.task),
    )
    if not _LOW * 1.001 < temperature < _HIGH / 1.001:
        if dev.corpora:
            raise _unfit(dev, len(found.human), is_low=temperature < 1)
        warnings.append(
            f"{dev.task}: the best temperature, {temperature:.3g}, is at a bound of the search ({_LOW:g} to "
            f"{_HIGH:g}). The logits say little about the votes: check the label order, or use more dev items."
        )
    fitted = {"temperature": temperature, **dev.facts(found, objective), "warnings": warnings}
    return Tempered(members, temperature, fitted=fitted, fitted_track=dev.track)


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    return recalibrated(trainer.members(options.seed), dev, options.objective)


METHOD = Method(fit, MODELS | FITTING | {"saved", "seeds", "fit_on"}, uses_votes=lambda options: True)
