"""Stacking: q = softmax(s(x) · Σ w_m ln q_m + b), with a weight for each model and a bias for each label.

The scale s(x) = exp(u · f(x)) is an inverse temperature that depends on how sure the models are of the item, and on
how far they disagree. Dev items of a sister task may join the fit at a lower weight. Whether to use either, and how
hard to pull the weights together, is chosen by repeated cross-validation on the dev items.
"""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_baselines.methods.dev import Dev, Labelled, loss
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import HasDropout, Model, log_softmax
from dnli_baselines.models.wrappers import Dropout, Stack, Stacked, evidence_of
from dnli_baselines.options import FITTING, MODELS, Options
from dnli_bench.arrays import Distributions, Floats
from dnli_bench.errors import UsageError
from dnli_bench.metrics.per_item import floored

_FOLDS, _REPEATS = 5, 4
_RIDGE = 1e-3  # on b and u, which 100 items could otherwise push anywhere


@dataclass(frozen=True)
class Variant:
    penalty: float
    item_temperature: bool
    sister_weight: float


def _gradient(objective: str, human: Distributions, model: Distributions, losses: Floats) -> Floats:
    """Of each item's loss with respect to its logits, (n, labels)."""
    if objective == "kl":
        return model - human
    by_probability = np.log(2 * model / (human + model)) / (4 * losses[:, None] + 1e-9)
    by_logit: Floats = model * (by_probability - np.sum(model * by_probability, axis=1, keepdims=True))
    return by_logit


def fit_stack(dev: Labelled, sister: Labelled | None, variant: Variant, objective: str) -> Stack:
    """The sister's items share w and u, but have a bias and a scale of their own, which are then dropped."""
    from scipy.optimize import minimize

    parts = [dev, sister] if sister and variant.sister_weight else [dev]
    evidence, features = evidence_of(np.concatenate([part.logits for part in parts], axis=1))
    human = np.concatenate([part.human for part in parts])
    members, size, labels = evidence.shape
    group = np.eye(2)[(np.arange(size) >= len(dev.human)).astype(int)]  # (n, 2): own item, or sister's
    features = np.column_stack([features * variant.item_temperature, group[:, 1]])
    share = group @ [1.0, variant.sister_weight]
    share /= share.sum()
    ends = [members, members + 2 * labels]

    def value_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        w, b, u = np.split(parameters, ends)
        scale = np.exp(features @ u)[:, None]
        scaled = scale * np.tensordot(w, evidence, 1)
        model = floored(np.exp(log_softmax(scaled + group @ b.reshape(2, labels))))
        losses = loss(objective, human, model)
        g = share[:, None] * _gradient(objective, human, model, losses)
        uneven = w - w.mean()
        value = share @ losses + variant.penalty * uneven @ uneven + _RIDGE * (b @ b + u @ u)
        by_w = np.tensordot(evidence, g * scale, 2) + 2 * variant.penalty * uneven
        by_b = (group.T @ g).ravel() + 2 * _RIDGE * b
        by_u = (g * scaled).sum(axis=1) @ features + 2 * _RIDGE * u
        return float(value), np.concatenate([by_w, by_b, by_u])

    start = np.concatenate([np.full(members, 0.4 / members), np.zeros(2 * labels + 3)])
    bounds = [(-20.0, 20.0)] * ends[1] + [(-3.0, 3.0)] * 3
    best = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
    w, b, u = np.split(best, ends)
    return Stack(w, b[:labels], u[:2])


def cross_validate(dev: Labelled, sister: Labelled | None, objective: str) -> dict[Variant, float]:
    """Each variant's mean loss on held-out dev items."""
    size = len(dev.human)
    orders = np.argsort(np.random.PCG64(0).random_raw((_REPEATS, size)), axis=1)
    folds = [held for order in orders for held in np.array_split(order, min(_FOLDS, size))]

    def held_out_loss(variant: Variant) -> float:
        total = 0.0
        for held in folds:
            rest = Labelled(np.delete(dev.logits, held, axis=1), np.delete(dev.human, held, axis=0))
            stack = fit_stack(rest, sister, variant, objective)
            total += loss(objective, dev.human[held], np.exp(stack(dev.logits[:, held]))).sum()
        return total / (_REPEATS * size)

    grid = itertools.product((3.0, 0.3, 0.03), (False, True), (0.0, 0.3, 1.0) if sister else (0.0,))
    return {variant: held_out_loss(variant) for variant in itertools.starmap(Variant, grid)}


def stacked(members: Sequence[Model], dev: Dev, objective: str | None) -> Stacked:
    objective, own = objective or "jsd", dev.ask(members)
    sister = dev.ask(members, sisters=True) if dev.sisters else None
    if len(own.human) < 2:
        raise UsageError("stacked needs at least two dev items to cross-validate. Raise --dev-size.")
    losses = cross_validate(own, sister, objective)
    variant = min(losses, key=lambda variant: round(losses[variant], 6))
    stack = fit_stack(own, sister, variant, objective)
    fitted = {
        **stack.as_lists(),
        "variant": asdict(variant),
        "cross_validated": losses[variant],
        **dev.facts(own, objective),
        "sisters": [part.items.task for part in dev.sisters],
        "variants": [asdict(each) | {"loss": round(value, 5)} for each, value in losses.items()],
        "warnings": own.floor_warnings(dev.task),
    }
    return Stacked(members, stack, fitted=fitted, fitted_track=dev.track)


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    members = trainer.members(options.seed)
    if options.passes:
        sampling = Sampling(options.passes, options.seed, options.dropout)
        members = [Dropout([member], sampling) if isinstance(member, HasDropout) else member for member in members]
    return stacked(members, dev, options.objective)


METHOD = Method(
    fit,
    MODELS | FITTING | {"saved", "seeds", "passes", "dropout"},
    lambda options: {"with --passes": {"seeds"}} if options.passes else {"without --passes": {"dropout"}},
    uses_votes=lambda options: True,
)
