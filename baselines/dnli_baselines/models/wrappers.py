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
    """`fitted` says how its settings were found, and `fitted_track` which votes that took."""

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

    def weights_used(self, items: Items) -> int | None:
        counts = [member.weights_used(items) for member in self.members]
        return None if None in counts else sum(filter(None, counts))

    def _of_members(self, items: Items) -> Floats:
        return np.stack([member.log_probs(items) for member in self.members])

    def _spec(self, kind: str, **settings: Any) -> Spec:
        return {"kind": kind, **settings, "members": [member.spec() for member in self.members]}


@dataclass(frozen=True, eq=False)
class Dropout(_Wrapper):
    """The mean of k passes with dropout on."""

    members: Sequence[HasDropout]
    sampling: Sampling

    def log_probs(self, items: Items) -> Floats:
        return log_mean(self.members[0].passes(items, self.sampling))

    def spec(self) -> Spec:
        return self._spec("dropout", **asdict(self.sampling))

    def weights_used(self, items: Items) -> int | None:
        count = self.members[0].weights_used(items)
        return count and count * self.sampling.passes


@dataclass(frozen=True, eq=False)
class Ensemble(_Wrapper):
    """The mean of the members' probabilities."""

    must_differ: bool = False

    def log_probs(self, items: Items) -> Floats:
        each = self._of_members(items)
        if self.must_differ and all(np.array_equal(other, each[0], equal_nan=True) for other in each[1:]):
            raise InputError(
                f"{items.what}: all members give the same predictions. Use runs that differ in seed or model."
            )
        return log_mean(each)

    def spec(self) -> Spec:
        return self._spec("ensemble")


@dataclass(frozen=True, eq=False)
class Tempered(_Wrapper):
    """softmax(z / T). Several members are averaged first."""

    temperature: float

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(merged(self._of_members(items)) / self.temperature)

    def spec(self) -> Spec:
        return self._spec("tempered", temperature=self.temperature)


def merged(member_logs: Floats) -> Floats:
    """(members, n, labels) -> (n, labels). A lone member skips the way through probabilities, which underflow."""
    return member_logs[0] if len(member_logs) == 1 else log_mean(member_logs)


def evidence_of(member_logs: Floats) -> tuple[Floats, Floats]:
    """Centred log-probabilities, (members, n, labels), and f(x), (n, 2): their sureness and their disagreement."""
    logs = np.maximum(log_softmax(member_logs), np.log(FLOOR))
    evidence = logs - logs.mean(axis=-1, keepdims=True)
    sureness, disagreement = evidence.mean(axis=0).std(axis=-1), evidence.std(axis=0).mean(axis=-1)
    return evidence, np.log1p(np.column_stack([sureness, disagreement])) - 1


@dataclass(frozen=True, eq=False)
class Stack:
    """softmax(exp(u · f(x)) Σ w_m ln q_m + b): `weights` are w, `bias` is b and `slopes` are u."""

    weights: Floats
    bias: Floats
    slopes: Floats

    def __call__(self, member_logs: Floats) -> Floats:
        """(members, n, labels) -> log-probabilities, (n, labels)."""
        evidence, features = evidence_of(member_logs)
        scale = np.exp(features @ self.slopes)[:, None]
        return log_softmax(scale * np.tensordot(self.weights, evidence, 1) + self.bias)

    def as_lists(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in asdict(self).items()}


@dataclass(frozen=True, eq=False)
class Weighted(_Wrapper):
    """The members, weighed by a stack."""

    stack: Stack

    def log_probs(self, items: Items) -> Floats:
        return self.stack(self._of_members(items))

    def spec(self) -> Spec:
        return self._spec("stacked", **self.stack.as_lists())


@dataclass(frozen=True, eq=False)
class _First(_Wrapper):
    """Only the first member predicts, or is saved."""

    def log_probs(self, items: Items) -> Floats:
        return self.members[0].log_probs(items)

    def spec(self) -> Spec:
        return self.members[0].spec()

    def weights_used(self, items: Items) -> int | None:
        return self.members[0].weights_used(items)


@dataclass(frozen=True, eq=False)
class Distilled(_First):
    """A student, then its teacher, which stays on record."""


@dataclass(frozen=True, eq=False)
class Nested(_First):
    """A whole predictor's model within another. What was fitted for it is recorded apart."""
