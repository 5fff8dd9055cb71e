"""`Model`, the interface through which every source of predictions is used, and functions that work on any model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_bench.arrays import Floats
from dnli_bench.tasks.inputs import Inputs

Spec = dict[str, Any]
"""The description of a model that predictor.json stores. A model that is built from others has theirs as "members"."""

LOG_OF_ZERO = float(np.log(1e-38))
"""An exact zero is taken as the smallest number that float32 holds."""


@dataclass(frozen=True)
class Items(Inputs):
    """The texts that a model is asked to predict, with no uid and no vote. `what` names them in messages.

    The items of a task have `keys`, which are their rows in the task named `task`. Saved predictions are looked up by
    these, since texts may repeat.
    """

    what: str = field(default="the input", kw_only=True)
    task: str = field(default="", kw_only=True)
    keys: tuple[int, ...] = field(default=(), kw_only=True)
    graded: bool = field(default=False, kw_only=True)
    """Whether only the first label's probability counts, as a graded label does."""
    places: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """Where each item came from, such as "pairs.csv:12", if it is a user's own."""

    @staticmethod
    def of(inputs: Inputs, what: str, task: str = "", keys: Sequence[int] = ()) -> "Items":
        """Return a task's or a file's inputs as items to predict."""
        return Items(inputs.labels, inputs.fields, inputs.texts, what=what, task=task, keys=tuple(keys))


class Model(Protocol):
    """Anything that turns texts into log-probabilities: a network, a function, saved predictions, or a mix of these."""

    @property
    def name(self) -> str:
        """The name by which messages call the model."""

    @property
    def track(self) -> str:
        """The narrowest track that the model's predictions may enter."""

    @property
    def members(self) -> Sequence["Model"]:
        """The models that this one was built from."""

    def log_probs(self, items: Items) -> Floats:
        """Return log-probabilities, (n, labels). A row is NaN only where saved predictions lack the item."""

    def spec(self) -> Spec:
        """Return the description from which a saved predictor rebuilds the model."""

    def facts(self) -> dict[str, Any]:
        """Return what a meta file records: what the model is or, if it has members, what was fitted for it.

        Any list under "warnings" is shown to the user. One under "unknown_tracks" names sources of unknown track.
        """

    def parameters_per_item(self, items: Items) -> int | None:
        """Return how many weights one such item passes through, counting every member and pass, or None if unknown."""


@runtime_checkable
class HasDropout(Model, Protocol):
    """A model that can be run with its dropout on."""

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        """Return logits, (passes, n, labels). Without `sampling` there is one pass, with dropout off."""


def models_within(models: Iterable[Model]) -> list[Model]:
    """Return the models and all that they were built from, each once, and each before its members."""
    found: list[Model] = []
    for model in models:
        found += [model, *models_within(model.members)]
    return list(dict.fromkeys(found))


def listed_in_facts(models: Iterable[Model], key: str) -> list[str]:
    """Return the distinct texts that the models, and all that they were built from, list under `key` in their facts."""
    return list(dict.fromkeys(text for part in models_within(models) for text in part.facts().get(key, ())))


def specs_within(spec: Spec) -> Iterator[Spec]:
    """Yield a model's spec, and those of all that the model was built from."""
    yield spec
    for member in spec.get("members", ()):
        yield from specs_within(member)


def has_graded_head(model: Model) -> bool:
    """Say whether every network behind the model's predictions has a head for graded labels."""
    return all(spec.get("graded_head") or "members" in spec for spec in specs_within(model.spec()))


def log_softmax(logits: Floats) -> Floats:
    """Return the logarithm of the softmax over the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


def logarithm(probs: Floats) -> Floats:
    """Return the logarithm of probabilities, with `LOG_OF_ZERO` for an exact zero."""
    return np.log(np.where(probs == 0, np.exp(LOG_OF_ZERO), probs))


def log_mean(logits: Floats) -> Floats:
    """Return the logarithm of the members' mean probabilities: from logits (members, n, labels) to (n, labels)."""
    return logarithm(np.exp(log_softmax(logits)).mean(axis=0))
