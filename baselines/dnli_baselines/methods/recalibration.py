"""Re-calibration: q = softmax(z / T), with the one T that brings the dev items closest to their votes.

With --fit-on, other labelled rows take their place. On single labels, the least KL is the most likelihood.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev, mean_of_graded_heads
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import MODELS_OR_RUNS, Members, NetworkMethod, Objective, Seeds
from dnli_baselines.models.model import Model, Tempered, log_softmax, mean_of_members
from dnli_baselines.settings import Files, Fitting, Flag, flags_given, refuse
from dnli_baselines.training.criterion import Positions, loss
from dnli_bench.data import Distributions, Floats
from dnli_bench.io.errors import InputError
from dnli_bench.io.messages import counted, note

_LOW, _HIGH = 0.01, 100.0


def _fit_temperature(logits: Floats, human: Distributions, objective: str, positions: Positions) -> float:
    """Return the temperature T that minimises the loss of softmax(logits / T) against `human`.

    JSD can have several minima, so a grid search comes before Brent's method.
    """
    from scipy.optimize import minimize_scalar

    def dev_loss(temperature: float) -> float:
        return float(loss(objective, human, np.exp(log_softmax(logits / temperature)), positions).mean())

    grid = np.geomspace(_LOW, _HIGH, 81)
    best = int(np.argmin([dev_loss(temperature) for temperature in grid]))
    valley = (float(grid[max(best - 1, 0)]), float(grid[min(best + 1, len(grid) - 1)]))
    refined = float(minimize_scalar(dev_loss, bounds=valley, method="bounded", options={"xatol": 1e-9}).x)
    return min(float(grid[best]), refined, key=dev_loss)


def _no_temperature_error(dev: Dev, rows: int, *, is_low: bool) -> InputError:
    """Return the error for a fit on labelled files whose best temperature is at a bound of the search."""
    cause = (
        "the model is right on all of them. Give more rows, or harder ones that it was not trained on"
        if is_low
        else "the model's answers say nothing of their labels. Check --label-code and --columns, or give more rows"
    )
    return InputError(f"{', '.join(dev.sources)}: no temperature fits these {counted(rows, 'row')}, as {cause}.")


def recalibrate_members(members: Sequence[Model], dev: Dev, objective: str) -> Tempered:
    """Return the mean of the members, at the temperature that fits it to the votes."""
    answers = dev.answers_of(members)
    temperature = _fit_temperature(mean_of_members(answers.logits), answers.human, objective, dev.positions)
    warnings = answers.floor_warnings(dev.task)
    if not _LOW * 1.001 < temperature < _HIGH / 1.001:
        if dev.corpora:
            raise _no_temperature_error(dev, len(answers.human), is_low=temperature < 1)
        if temperature > 1:
            advice = "The logits say little about the votes: check the label order, or use more dev items."
        elif objective == "jsd":
            advice = "Every prediction becomes certain. With few dev items or votes, fit with --objective kl."
        else:
            advice = "Every prediction becomes certain. Use more dev items, and some that people dispute."
        warnings.append(
            f"{dev.task}: the best temperature, {temperature:.3g}, is at a bound of the search ({_LOW:g} to "
            f"{_HIGH:g}). {advice}"
        )
    fitted = {"temperature": temperature, **dev.facts(answers, objective), "warnings": warnings}
    return Tempered(members, temperature, fitted=fitted, fitted_track=dev.track)


@dataclass(frozen=True)
class Recalibration(NetworkMethod):
    """Divide a model's logits by the one temperature that brings its dev predictions closest to the votes.

    Args:
        model: The model to re-calibrate, or its saved predictions. Several are averaged first. The default is the
            recipe's checkpoint.
        objective: What the temperature minimises: "kl" or "jsd". The default is the paper's "kl" on a built-in task.
            On your own gold it is "jsd" if that is the main metric, and else "kl".
        fitting: Which votes the temperature is fitted on. See `Fitting`.
        fit_on: Labelled files to fit on in place of any dev votes. `fitting.dev_size` then draws so many rows.
        seeds: How many times to fine-tune each checkpoint first. The fine-tuned copies are averaged.
        seed: The run's seed. Those of the fine-tunings count up from seed × seeds.
        training: Whether and how checkpoints are fine-tuned first. See `Training`.
        engine: How networks are run. See `EngineSettings`.

    >>> from dnli_baselines import from_function
    >>> mine = from_function(lambda pairs: [[0, 0, 9] if "not" in h else [9, 6, 0] for _, h in pairs], "e,n,c",
    ...                      returns="logits")
    >>> Recalibration(mine).fit("demo").run().meta["tasks"]["demo"]["fitted"]["temperature"] > 1
    True
    """

    name = "recalibration"

    model: Annotated[Members, MODELS_OR_RUNS] = None
    _: KW_ONLY
    objective: Objective = None
    fitting: Fitting = Fitting()
    fit_on: Annotated[Files, Flag(list, "A labelled file to fit on, in place of dev votes.", metavar="FILE")] = ()
    seeds: Seeds = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fit_on:
            about_votes = flags_given(self.fitting, "hard_labels", "calibrate_on", "shared_fit", "oracle")
            refuse(flags_given(self, "objective") + about_votes, "with --fit-on")

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        members = fitter.load_or_train(dev.task, self.model, self.seed, self.seeds)
        if len(members) > 1:
            note(
                f"{dev.task}: the {len(members)} members are averaged, and one temperature is fitted to their mean. "
                "For one fit and one output for each member, add --each."
            )
        return mean_of_graded_heads(members, dev) or recalibrate_members(
            members, dev, self.objective or dev.objective("kl")
        )
