"""For each method: getting its models' logits on a task, and handing them to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_baselines.methods.chance import chance
from dnli_baselines.methods.deep_ensemble import deep_ensemble
from dnli_baselines.methods.distillation import distil
from dnli_baselines.methods.mc_dropout import mc_dropout, rate_losses
from dnli_baselines.methods.softmax import log_probabilities, softmax
from dnli_baselines.recipes.recipe import Recipe
from dnli_baselines.runs.calibration import Calibration, Logits
from dnli_baselines.runs.members import Member
from dnli_baselines.runs.request import Request
from dnli_bench.arrays import Distributions, Floats
from dnli_bench.board.tracks import DEV_SOFT_LABELS, OPEN, widest
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.submission import Gold
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.task import Task

if TYPE_CHECKING:
    from dnli_baselines.engine.predictor import Predictor
    from dnli_baselines.runs.workshop import Workshop


@dataclass(frozen=True, eq=False)
class Outcome:
    probs: Distributions
    members: Sequence[Member] = ()
    fitted: dict[str, Any] = field(default_factory=dict)


@dataclass
class Context:
    request: Request
    recipe: Recipe
    gold: Gold
    tasks: list[Task]
    saved: Sequence[Member]

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration(self.request, self.gold, self.tasks)

    @cached_property
    def workshop(self) -> "Workshop":
        """torch is imported only when a method first needs a model."""
        from dnli_baselines.runs.workshop import Workshop

        return Workshop(self.request, self.recipe, self.gold, self.tasks)

    @property
    def fits(self) -> bool:
        return self.request.tune_rate or self.request.method in ("recalibration", "distillation", "stacked")

    @property
    def fitting_track(self) -> str:
        return OPEN if self.request.oracle else DEV_SOFT_LABELS

    def sampling(self, rate: float | None) -> Sampling:
        return Sampling(self.request.passes or self.recipe.passes, self.request.seed, rate)

    def predictors(self, task: Task, names: Sequence[str]) -> list["Predictor"]:
        return [self.workshop.as_is(checkpoint) for checkpoint in self.workshop.checkpoints(task, names)]

    def models(self, task: Task) -> list["Predictor"]:
        """Several --model as they are, or else the one plain model."""
        if len(self.request.model) > 1 and not self.workshop.will_train(task):
            return self.predictors(task, self.request.model)
        return [self.workshop.plain(task, self.request.seed)]


def _logits_of(members: Sequence[Member]) -> Callable[[Task], Floats]:
    return cache(lambda task: np.stack([member.logits(task) for member in members]))


def _by_rows(logits: Callable[[Task], Floats]) -> Logits:
    return lambda task, rows: logits(task)[:, rows]


def _chance(context: Context, task: Task, seed: int) -> Outcome:
    return Outcome(chance(task.full.inputs))


def _softmax(context: Context, task: Task, seed: int) -> Outcome:
    model = context.workshop.plain(task, seed)
    return Outcome(softmax(model.logits(task)), [model])


def _mc_dropout(context: Context, task: Task, seed: int) -> Outcome:
    model, rate, fitted = context.workshop.plain(task, seed), context.request.dropout, {}
    if context.request.tune_rate:
        calibration, objective = context.calibration, context.request.objective or "kl"
        sources = calibration.sources(task)
        texts = [source.full.take(calibration.rows(source)).inputs for source in sources]

        def sample_dev(rate: float) -> Floats:
            what = f"{task.name}, tuning"
            return np.concatenate([model.passes(inputs, context.sampling(rate), what) for inputs in texts], axis=1)

        dev, rates = calibration.votes(sources), context.recipe.dropout_rates
        losses = rate_losses(sample_dev, dev, rates, objective)
        rate = min(losses, key=losses.__getitem__)
        if len(rates) > 1 and rate in (min(rates), max(rates)):
            calibration.warnings.append(
                f"{task.name}: the best rate, {rate}, is at an end of the recipe's dropout_rates."
            )
        fitted = {"dropout": rate, **calibration.facts(sources, dev, objective), "losses": losses}
    return Outcome(mc_dropout(model.passes(task.full.inputs, context.sampling(rate), task.name)), [model], fitted)


def _deep_ensemble(context: Context, task: Task, seed: int) -> Outcome:
    request, members = context.request, context.saved
    if len(request.model) > 1 and not (request.train or request.seeds):
        members = context.predictors(task, request.model)
    elif not members and (size := request.seeds or context.recipe.members) > 1:
        members = [context.workshop.trained(task, seed + offset) for offset in range(size)]
    if len(members) < 2:
        raise UsageError(
            f"{task.name}: an ensemble needs two members or more: repeat --from or --model, or raise --seeds."
        )
    logits = _logits_of(members)(task)
    if (logits == logits[0]).all():
        raise InputError(f"{task.name}: all members give the same predictions. Use runs that differ in seed or model.")
    return Outcome(deep_ensemble(logits), members)


def _recalibration(context: Context, task: Task, seed: int) -> Outcome:
    members = context.saved or context.models(task)
    logits = _logits_of(members)
    fit = context.calibration.temperature(task, members, _by_rows(logits))
    return Outcome(fit.apply(logits(task)), members, fit.facts)


def _stacked(context: Context, task: Task, seed: int) -> Outcome:
    members = context.saved or context.models(task)
    logits = _logits_of(members)
    if context.request.passes:
        models, sampling = context.models(task), context.sampling(context.request.dropout)

        @cache
        def logits(task: Task) -> Floats:
            passes = [model.passes(task.full.inputs, sampling, task.name) for model in models]
            return log_probabilities(np.stack([mc_dropout(each) for each in passes]))

    fit = context.calibration.stack(task, members, _by_rows(logits))
    return Outcome(fit.apply(logits(task)), members, fit.facts)


def _distillation(context: Context, task: Task, seed: int) -> Outcome:
    workshop, calibration = context.workshop, context.calibration
    texts = workshop.training_set(task).inputs
    named = context.request.teacher
    teachers = context.predictors(task, named) if named else [workshop.first_teacher(task, seed)]

    def ask(inputs: Inputs, what: str) -> Floats:
        return np.concatenate([teacher.passes(inputs, None, what) for teacher in teachers])

    fit = (calibration.stack if len(teachers) > 1 else calibration.temperature)(
        task, teachers, lambda source, rows: ask(source.full.take(rows).inputs, f"{source.name}, fitting")
    )
    track = widest([context.fitting_track, *(teacher.track for teacher in teachers)])
    student = distil(
        texts,
        lambda inputs: fit.apply(ask(inputs, "the training set")),
        lambda _, soft_labels: workshop.trained(task, seed + 1, soft_labels, track),
    )
    return Outcome(softmax(student.logits(task)), [student, *teachers], fit.facts)


PROCEDURES: dict[str, Callable[[Context, Task, int], Outcome]] = {
    "chance": _chance,
    "softmax": _softmax,
    "mc_dropout": _mc_dropout,
    "deep_ensemble": _deep_ensemble,
    "recalibration": _recalibration,
    "distillation": _distillation,
    "stacked": _stacked,
}
