"""`Model`, the interface through which every source of predictions is used, and the models made of other models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dnli_baselines.settings import Sampling
from dnli_bench.data import Floats
from dnli_bench.data.task import ABDUCTIVE, Inputs
from dnli_bench.io.errors import InputError
from dnli_bench.metrics.catalogue import FLOOR
from dnli_bench.predictions.writing import NO_SOFT_LABELS, widest

Spec = dict[str, Any]
"""The description of a model that predictor.json stores. A model that is built from others has theirs as "members"."""

LOG_OF_ZERO = float(np.log(1e-38))
"""An exact zero is taken as the smallest number that float32 holds."""


@dataclass(frozen=True)
class Items(Inputs):
    """The texts that a model is asked to predict, with no uid and no vote. `what` names them in messages.

    The items of a task have `keys`, which are their rows in the task named `task`, whose gold has the fingerprint
    `data`. Saved predictions are looked up by these, since texts may repeat or be absent.
    """

    what: str = field(default="the input", kw_only=True)
    task: str = field(default="", kw_only=True)
    data: str = field(default="", kw_only=True)
    keys: tuple[int, ...] = field(default=(), kw_only=True)
    graded: bool = field(default=False, kw_only=True)
    """Whether only the first label's probability counts, as a graded label does."""
    places: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """Where each item came from, such as "pairs.csv:12", if it is a user's own."""

    @staticmethod
    def of(inputs: Inputs, what: str, keys: Sequence[int] = ()) -> "Items":
        """Return a task's or a file's inputs as items to predict."""
        return Items(inputs.labels, inputs.fields, inputs.texts, what=what, keys=tuple(keys))


def segments_of(inputs: Inputs) -> list[list[tuple[str, ...]]]:
    """Return the network's inputs for each item: one input or, for αNLI, one for each hypothesis."""
    if inputs.fields == ABDUCTIVE:
        return [[(f"{first} {guess}", second) for guess in guesses] for first, second, *guesses in inputs.texts]
    return [[texts] for texts in inputs.texts]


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


class Uniform:
    """The model that gives every label the same share."""

    name, track, members = "chance", NO_SOFT_LABELS, ()

    def log_probs(self, items: Items) -> Floats:
        return np.full((len(items), len(items.labels)), -np.log(len(items.labels)))

    def spec(self) -> Spec:
        return {"kind": "uniform"}

    def facts(self) -> dict[str, Any]:
        return {}

    def parameters_per_item(self, items: Items) -> int | None:
        return 0


@dataclass(frozen=True, eq=False)
class Wrapper:
    """The base of the models that are built from `members`.

    `fitted` records how the wrapper's own values were found, and `fitted_track` is the track of the votes that this
    took.
    """

    members: Sequence[Model]
    fitted: dict[str, Any] = field(default_factory=dict, kw_only=True)
    fitted_track: str = field(default=NO_SOFT_LABELS, kw_only=True)

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def track(self) -> str:
        return widest([self.fitted_track, *(member.track for member in self.members)])

    def facts(self) -> dict[str, Any]:
        return self.fitted

    def parameters_per_item(self, items: Items) -> int | None:
        counts = [member.parameters_per_item(items) for member in self.members]
        return None if None in counts else sum(filter(None, counts))

    def _member_log_probs(self, items: Items) -> Floats:
        """Return the members' log-probabilities, (members, n, labels)."""
        return np.stack([member.log_probs(items) for member in self.members])

    def _spec(self, kind: str, **settings: Any) -> Spec:
        return {"kind": kind, **settings, "members": [member.spec() for member in self.members]}


@dataclass(frozen=True, eq=False)
class Dropout(Wrapper):
    """The mean of several passes through its one member, with dropout on."""

    members: Sequence[HasDropout]
    sampling: Sampling

    def log_probs(self, items: Items) -> Floats:
        return log_mean(self.members[0].passes(items, self.sampling))

    def spec(self) -> Spec:
        return self._spec("dropout", **asdict(self.sampling))

    def parameters_per_item(self, items: Items) -> int | None:
        count = self.members[0].parameters_per_item(items)
        return None if count is None else count * self.sampling.passes


@dataclass(frozen=True, eq=False)
class Ensemble(Wrapper):
    """The mean of the members' probabilities. With `must_differ`, members that agree on a task are refused."""

    must_differ: bool = False

    def log_probs(self, items: Items) -> Floats:
        each = self._member_log_probs(items)
        is_task = bool(items.keys)  # on a few new texts, members may well agree
        if self.must_differ and is_task and all(np.array_equal(other, each[0], equal_nan=True) for other in each[1:]):
            raise InputError(
                f"{items.what}: all members give the same predictions. Use runs that differ in seed or model."
            )
        return log_mean(each)

    def spec(self) -> Spec:
        return self._spec("ensemble")


@dataclass(frozen=True, eq=False)
class Tempered(Wrapper):
    """The model softmax(z / T), where z is the logarithm of the members' mean and T the `temperature`."""

    temperature: float

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(mean_of_members(self._member_log_probs(items)) / self.temperature)

    def spec(self) -> Spec:
        return self._spec("tempered", temperature=self.temperature)


def mean_of_members(member_logs: Floats) -> Floats:
    """Return the logarithm of the members' mean: from log-probabilities (members, n, labels) to (n, labels).

    A lone member's values are returned unchanged, since very small probabilities would underflow on the way.
    """
    return member_logs[0] if len(member_logs) == 1 else log_mean(member_logs)


@dataclass(frozen=True, eq=False)
class Stack:
    """The function softmax(exp(u · f(x)) Σ w_m ln q_m + b), where `weights` are w, `bias` is b and `slopes` are u."""

    weights: Floats
    bias: Floats
    slopes: Floats

    @staticmethod
    def inputs(member_logs: Floats) -> tuple[Floats, Floats]:
        """Return the members' centred log-probabilities, (members, n, labels), and the features f(x), (n, 2).

        The two features measure how sure the members are of an item, and how far they disagree on it.
        """
        logs = np.maximum(log_softmax(member_logs), np.log(FLOOR))
        centred = logs - logs.mean(axis=-1, keepdims=True)
        sureness, disagreement = centred.mean(axis=0).std(axis=-1), centred.std(axis=0).mean(axis=-1)
        return centred, np.log1p(np.column_stack([sureness, disagreement])) - 1

    def __call__(self, member_logs: Floats) -> Floats:
        """Combine the members' log-probabilities, (members, n, labels), into log-probabilities, (n, labels)."""
        centred, features = self.inputs(member_logs)
        scale = np.exp(features @ self.slopes)[:, None]
        return log_softmax(scale * np.tensordot(self.weights, centred, 1) + self.bias)

    def as_lists(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in asdict(self).items()}


@dataclass(frozen=True, eq=False)
class Weighted(Wrapper):
    """The model that combines its members by a `Stack`."""

    stack: Stack

    def log_probs(self, items: Items) -> Floats:
        return self.stack(self._member_log_probs(items))

    def spec(self) -> Spec:
        return self._spec("stacked", **self.stack.as_lists())


@dataclass(frozen=True, eq=False)
class Reordered(Wrapper):
    """Its one member, which was fitted with the labels in the order `labels`, on items that have them in another."""

    labels: tuple[str, ...]

    def log_probs(self, items: Items) -> Floats:
        logs = self.members[0].log_probs(replace(items, labels=self.labels))
        return logs[:, [self.labels.index(label) for label in items.labels]]

    def spec(self) -> Spec:
        return self._spec("reordered", labels=list(self.labels))


class FirstMember(Wrapper):
    """A wrapper of which only the first member predicts, or is saved."""

    def log_probs(self, items: Items) -> Floats:
        return self.members[0].log_probs(items)

    def spec(self) -> Spec:
        return self.members[0].spec()

    def parameters_per_item(self, items: Items) -> int | None:
        return self.members[0].parameters_per_item(items)


class Nested(FirstMember):
    """The model of a whole predictor or method that is a member of another. Its fitted values are recorded apart."""


def nested(model: Model) -> Model:
    """Return a model as the member of an outer method. One with no members has no fitted values, and is not wrapped."""
    return Nested([model]) if model.members else model
