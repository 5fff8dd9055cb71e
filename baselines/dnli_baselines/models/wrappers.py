"""Models made of other models."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dnli_baselines.engine.settings import Sampling
from dnli_baselines.models.model import HasDropout, Items, Model, Spec, log_mean, log_softmax
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import NO_SOFT_LABELS, widest
from dnli_bench.errors import InputError
from dnli_bench.metrics.per_item import FLOOR


@dataclass(frozen=True, eq=False)
class _Wrapper:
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
class Dropout(_Wrapper):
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
class Ensemble(_Wrapper):
    """The mean of the members' probabilities. With `must_differ`, members that all agree exactly are refused."""

    must_differ: bool = False

    def log_probs(self, items: Items) -> Floats:
        each = self._member_log_probs(items)
        if self.must_differ and all(np.array_equal(other, each[0], equal_nan=True) for other in each[1:]):
            raise InputError(
                f"{items.what}: all members give the same predictions. Use runs that differ in seed or model."
            )
        return log_mean(each)

    def spec(self) -> Spec:
        return self._spec("ensemble")


@dataclass(frozen=True, eq=False)
class Tempered(_Wrapper):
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


def centred_logs_and_features(member_logs: Floats) -> tuple[Floats, Floats]:
    """Return the members' centred log-probabilities, (members, n, labels), and the stack's features f(x), (n, 2).

    The two features measure how sure the members are of an item, and how far they disagree on it.
    """
    logs = np.maximum(log_softmax(member_logs), np.log(FLOOR))
    evidence = logs - logs.mean(axis=-1, keepdims=True)
    sureness, disagreement = evidence.mean(axis=0).std(axis=-1), evidence.std(axis=0).mean(axis=-1)
    return evidence, np.log1p(np.column_stack([sureness, disagreement])) - 1


@dataclass(frozen=True, eq=False)
class Stack:
    """The function softmax(exp(u · f(x)) Σ w_m ln q_m + b), where `weights` are w, `bias` is b and `slopes` are u."""

    weights: Floats
    bias: Floats
    slopes: Floats

    def __call__(self, member_logs: Floats) -> Floats:
        """Combine the members' log-probabilities, (members, n, labels), into log-probabilities, (n, labels)."""
        evidence, features = centred_logs_and_features(member_logs)
        scale = np.exp(features @ self.slopes)[:, None]
        return log_softmax(scale * np.tensordot(self.weights, evidence, 1) + self.bias)

    def as_lists(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in asdict(self).items()}


@dataclass(frozen=True, eq=False)
class Weighted(_Wrapper):
    """The model that combines its members by a `Stack`."""

    stack: Stack

    def log_probs(self, items: Items) -> Floats:
        return self.stack(self._member_log_probs(items))

    def spec(self) -> Spec:
        return self._spec("stacked", **self.stack.as_lists())


@dataclass(frozen=True, eq=False)
class _FirstMember(_Wrapper):
    """A wrapper of which only the first member predicts, or is saved."""

    def log_probs(self, items: Items) -> Floats:
        return self.members[0].log_probs(items)

    def spec(self) -> Spec:
        return self.members[0].spec()

    def parameters_per_item(self, items: Items) -> int | None:
        return self.members[0].parameters_per_item(items)


@dataclass(frozen=True, eq=False)
class Distilled(_FirstMember):
    """A student, which is the first member and predicts, with its teacher, which is kept for the meta file."""


@dataclass(frozen=True, eq=False)
class Nested(_FirstMember):
    """The model of a whole predictor or method that is a member of another. Its fitted values are recorded apart."""


def nested(model: Model) -> Model:
    """Return a model as the member of an outer method. One with no members has no fitted values, and is not wrapped."""
    return Nested([model]) if model.members else model
