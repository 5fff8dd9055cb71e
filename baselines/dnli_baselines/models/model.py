"""The one interface that every model has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_bench.arrays import Floats
from dnli_bench.tasks.inputs import Inputs

Spec = dict[str, Any]

LOG_OF_ZERO = float(np.log(1e-38))
"""An exact zero is taken as the smallest number that float32 holds."""


@dataclass(frozen=True)
class Items(Inputs):
    """Texts to predict, with no uid and no vote. `what` names them in messages.

    Saved predictions cannot go by the texts, which may repeat: they are looked up by `task` and the opaque `keys`.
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
        return Items(inputs.labels, inputs.fields, inputs.texts, what=what, task=task, keys=tuple(keys))


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def track(self) -> str: ...

    @property
    def members(self) -> Sequence["Model"]:
        """The models that it was built from."""

    def log_probs(self, items: Items) -> Floats:
        """(n, labels). A row is NaN only where saved predictions lack the item."""

    def spec(self) -> Spec:
        """What rebuilds it, as JSON."""

    def facts(self) -> dict[str, Any]:
        """For the meta file: what it is or, if it has members, what was fitted. "warnings" are shown to the user."""

    def weights_used(self, items: Items) -> int | None:
        """How many weights one such item passes through, with every member and pass counted, if that is known."""


@runtime_checkable
class HasDropout(Model, Protocol):
    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        """Logits, (passes, n, labels)."""


def within(model: Model) -> Iterator[Model]:
    """The model, and all that it was built from."""
    yield model
    for member in model.members:
        yield from within(member)


def unknown_tracks_of(model: Model) -> list[str]:
    """Name whatever the model was built from that has an unknown track."""
    return list(dict.fromkeys(name for part in within(model) for name in part.facts().get("unknown_tracks", ())))


def specs_within(spec: Spec) -> Iterator[Spec]:
    yield spec
    for member in spec.get("members", ()):
        yield from specs_within(member)


def has_graded_head(model: Model) -> bool:
    """Say whether every network behind the model's predictions has a head for graded labels."""
    return all(spec.get("graded_head") or "members" in spec for spec in specs_within(model.spec()))


def log_softmax(logits: Floats) -> Floats:
    """Over the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


def logarithm(probs: Floats) -> Floats:
    return np.log(np.where(probs == 0, np.exp(LOG_OF_ZERO), probs))


def log_mean(logits: Floats) -> Floats:
    """(members, n, labels) -> (n, labels). Probabilities are averaged, not logits."""
    return logarithm(np.exp(log_softmax(logits)).mean(axis=0))
