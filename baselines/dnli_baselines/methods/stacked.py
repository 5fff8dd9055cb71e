"""Stacking: q = softmax(s(x) · Σ w_m ln q_m + b), with a weight for each model and a bias for each label.

The scale s(x) = exp(u · f(x)) is an inverse temperature that depends on how sure the models are of the item, and on
how far they disagree. The dev items of related tasks, which have the same labels, may join the fit at a lower weight.
Whether to use either, and how hard to pull the weights together, is chosen by repeated cross-validation on dev.
"""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev, LogitsAndVotes, mean_of_graded_heads
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import MODELS_OR_RUNS, DropoutRate, Members, NetworkMethod, Objective, Seeds
from dnli_baselines.models.model import Dropout, HasDropout, Model, Stack, Weighted, log_softmax
from dnli_baselines.settings import Fitting, Flag, Sampling, flags_given, refuse
from dnli_baselines.training.criterion import loss
from dnli_bench.data import Distributions, Floats
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import note
from dnli_bench.metrics.catalogue import floored

_FOLDS, _REPEATS = 5, 4
_RIDGE = 1e-3  # on b and u, which 100 items could otherwise push anywhere
# JSD comes to a point where an item is fitted exactly. Each such point is a pit, and rounding would decide which one
# the search falls into. So it minimises √(JSD² + this²), which is smooth; variants are still judged by JSD itself.
_SMOOTHING = 0.02
_TIE = 1e-5  # variants this close count as equal, and the first is taken


@dataclass(frozen=True)
class Variant:
    """The choices that cross-validation makes for a stack.

    `penalty` pulls the members' weights together. With `item_temperature`, the scale depends on the item. An item of a
    related task counts `related_weight` times as much as one of the task's own.
    """

    penalty: float
    item_temperature: bool
    related_weight: float

    def facts(self) -> dict[str, float]:
        """Return the variant as a meta file records it, where related tasks are called sisters."""
        return {
            "penalty": self.penalty,
            "item_temperature": self.item_temperature,
            "sister_weight": self.related_weight,
        }


def _losses_and_gradient(objective: str, human: Distributions, model: Distributions) -> tuple[Floats, Floats]:
    """Return each item's loss, (n,), and its gradient with respect to the item's logits, (n, labels)."""
    losses = loss(objective, human, model)
    if objective == "kl":
        return losses, model - human
    losses = np.hypot(losses, _SMOOTHING)
    by_probability = np.log(2 * model / (human + model)) / (4 * losses[:, None])
    return losses, model * (by_probability - np.sum(model * by_probability, axis=1, keepdims=True))


def fit_stack(dev: LogitsAndVotes, related: LogitsAndVotes | None, variant: Variant, objective: str) -> Stack:
    """Return the stack that minimises the loss on the dev items.

    The items of related tasks share w and u, but have a bias and a scale of their own, which are then dropped.
    """
    from scipy.optimize import minimize

    answers = LogitsAndVotes.joined([dev, related] if related and variant.related_weight else [dev])
    centred, features = Stack.inputs(answers.logits)
    members, size, labels = centred.shape
    is_related = np.arange(size) >= len(dev.human)
    group = np.column_stack([~is_related, is_related]).astype(float)  # (n, 2)
    if not variant.item_temperature:
        features = np.zeros_like(features)
    features = np.column_stack([features, is_related])
    share = group @ [1.0, variant.related_weight]
    share /= share.sum()
    ends = [members, members + 2 * labels]

    def value_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        w, b, u = np.split(parameters, ends)
        scale = np.exp(features @ u)[:, None]
        scaled = scale * np.tensordot(w, centred, 1)
        model = floored(np.exp(log_softmax(scaled + group @ b.reshape(2, labels))))
        losses, by_logit = _losses_and_gradient(objective, answers.human, model)
        g = share[:, None] * by_logit
        uneven = w - w.mean()
        value = share @ losses + variant.penalty * uneven @ uneven + _RIDGE * (b @ b + u @ u)
        by_w = np.tensordot(centred, g * scale, 2) + 2 * variant.penalty * uneven
        by_b = (group.T @ g).ravel() + 2 * _RIDGE * b
        by_u = (g * scaled).sum(axis=1) @ features + 2 * _RIDGE * u
        return float(value), np.concatenate([by_w, by_b, by_u])

    start = np.concatenate([np.full(members, 0.4 / members), np.zeros(2 * labels + 3)])
    bounds = [(-20.0, 20.0)] * ends[1] + [(-3.0, 3.0)] * 3
    best = minimize(
        value_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"ftol": 1e-14, "gtol": 1e-8, "maxcor": 30},
    ).x
    w, b, u = np.split(best, ends)
    return Stack(w, b[:labels], u[:2])


def cross_validate(dev: LogitsAndVotes, related: LogitsAndVotes | None, objective: str) -> dict[Variant, float]:
    """Return each variant's mean loss on held-out dev items."""
    size = len(dev.human)
    orders = np.argsort(np.random.PCG64(0).random_raw((_REPEATS, size)), axis=1)
    folds = [held for order in orders for held in np.array_split(order, min(_FOLDS, size))]

    def held_out_loss(variant: Variant) -> float:
        total = 0.0
        for held in folds:
            rest = LogitsAndVotes(np.delete(dev.logits, held, axis=1), np.delete(dev.human, held, axis=0))
            stack = fit_stack(rest, related, variant, objective)
            total += loss(objective, dev.human[held], np.exp(stack(dev.logits[:, held]))).sum()
        return total / (_REPEATS * size)

    grid = itertools.product((3.0, 0.3, 0.03), (False, True), (0.0, 0.3, 1.0) if related else (0.0,))
    return {variant: held_out_loss(variant) for variant in itertools.starmap(Variant, grid)}


def stack_members(members: Sequence[Model], dev: Dev, objective: str) -> Weighted:
    """Return the stack of the members, in the variant that cross-validation prefers."""
    own = dev.answers_of(members)
    related = dev.answers_of(members, related=True) if dev.related else None
    if len(own.human) < 2:
        raise UsageError("stacked needs at least two dev items to cross-validate. Raise --dev-size.")
    losses = cross_validate(own, related, objective)
    variant = next(variant for variant, value in losses.items() if value <= min(losses.values()) + _TIE)
    stack = fit_stack(own, related, variant, objective)
    fitted = {
        **stack.as_lists(),
        "variant": variant.facts(),
        "cross_validated": losses[variant],
        **dev.facts(own, objective),
        "sisters": [part.items.task for part in dev.related],
        "variants": [each.facts() | {"loss": round(value, 5)} for each, value in losses.items()],
        "warnings": own.floor_warnings(dev.task),
    }
    return Weighted(members, stack, fitted=fitted, fitted_track=dev.track)


@dataclass(frozen=True)
class Stacked(NetworkMethod):
    """Weigh several models' log-probabilities, with weights, a bias and a temperature that are fitted on dev.

    Args:
        models: The models to weigh, or their saved predictions. The default is the recipe's checkpoint alone.
        objective: What the fit minimises: "kl" or "jsd". The default is "jsd" on a built-in task. On your own gold
            it is "jsd" if that is the main metric, and else "kl".
        fitting: Which votes the stack is fitted on. See `Fitting`.
        seeds: How many times to fine-tune each checkpoint first. Its fine-tuned copies are averaged into one model.
        passes: How many passes of MC dropout through each checkpoint to average first. The default is no dropout.
        dropout: One rate for all dropout in those passes, in place of each checkpoint's own rates.
        seed: The seed of the dropout masks, or of the fine-tunings, whose own count up from seed × seeds.
        training: Whether and how checkpoints are fine-tuned first. See `Training`.
        engine: How networks are run. See `EngineSettings`.

    >>> from dnli_baselines import from_function
    >>> negation = from_function(lambda pairs: [[0, 0, "not" in h] for _, h in pairs], "e,n,c", returns="logits")
    >>> length = from_function(lambda pairs: [[0, len(h) / 20, 0] for _, h in pairs], "e,n,c", returns="logits")
    >>> len(Stacked([negation, length]).fit("demo").run().meta["tasks"]["demo"]["fitted"]["weights"])
    2
    """

    name = "stacked"

    models: Annotated[Members, MODELS_OR_RUNS] = None
    _: KW_ONLY
    objective: Objective = None
    fitting: Fitting = Fitting()
    seeds: Seeds = None
    passes: Annotated[int | None, Flag(int, "Average so many passes of MC dropout first.", minimum=1)] = None
    dropout: DropoutRate = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.passes:
            refuse(flags_given(self, "seeds"), "with --passes")
        else:
            refuse(flags_given(self, "dropout"), "without --passes")

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        members = fitter.load_or_train(dev.task, self.models, self.seed, self.seeds)
        if self.passes:
            if not any(isinstance(member, HasDropout) for member in members):
                note(f"warning: {dev.task}: --passes has no effect, since no member is a classifier's checkpoint.")
            sampling = Sampling(self.passes, self.seed, self.dropout)
            members = [Dropout([each], sampling) if isinstance(each, HasDropout) else each for each in members]
        return mean_of_graded_heads(members, dev) or stack_members(members, dev, self.objective or dev.objective("jsd"))
