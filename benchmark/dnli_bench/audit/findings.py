"""From measured effects to sentences. Nothing is claimed unless it stands out among all the audit's tests."""

import math
from dataclasses import dataclass
from typing import Any

from dnli_bench.arrays import Floats
from dnli_bench.metrics.resampling import holm

LEVEL = 0.01


@dataclass(frozen=True)
class Effect:
    """A change in accuracy points, with its standard error."""

    value: float
    error: float

    @property
    def ci(self) -> list[float]:
        return [self.value - 1.96 * self.error, self.value + 1.96 * self.error]

    @property
    def p_value(self) -> float:
        return math.erfc(abs(self.value) / max(self.error, 1e-12) / math.sqrt(2))

    def to_dict(self) -> dict[str, Any]:
        return {"difference": self.value, "ci": self.ci}


def paired_effect(changes: Floats) -> Effect:
    return Effect(float(changes.mean()), float(changes.std(ddof=1)) / math.sqrt(len(changes)))


@dataclass(frozen=True)
class Claim:
    experiment: str
    p_value: float
    points_to_bias: bool
    if_real: str
    if_noise: str

    @staticmethod
    def of(experiment: str, subject: str, effect: Effect, bias_sign: int) -> "Claim":
        low, high = effect.ci
        interval = f"(95% interval {low:+.1f} to {high:+.1f})"
        doubt = ", which could be chance among this many tests" if low * high > 0 else ""
        return Claim(
            experiment,
            effect.p_value,
            effect.value * bias_sign > 0,
            f"{subject} {'raises' if effect.value > 0 else 'lowers'} accuracy by {abs(effect.value):.1f} "
            f"points {interval}.",
            f"{subject} has no clear effect: {effect.value:+.1f} points {interval}{doubt}.",
        )


@dataclass(frozen=True)
class Finding:
    """`clear` is outside the noise; `bias` is clear, and in the direction that annotator bias predicts."""

    experiment: str
    text: str
    p_holm: float
    clear: bool
    bias: bool


def judge(claims: list[Claim]) -> list[Finding]:
    adjusted = holm([claim.p_value for claim in claims])
    return [
        Finding(c.experiment, c.if_real if p < LEVEL else c.if_noise, p, p < LEVEL, p < LEVEL and c.points_to_bias)
        for c, p in zip(claims, adjusted, strict=True)
    ]


def verdict(findings: list[Finding]) -> str:
    biased = {finding.experiment for finding in findings if finding.bias}
    if biased - {"recognition"}:
        return (
            "Accuracy depends on who wrote the examples. Keep test writers out of training: "
            "see `dnli-bench audit-split`."
        )
    if biased:
        return "Writers can be told apart by their text. These experiments did not show that accuracy depends on it."
    if findings:
        return (
            "No sign of annotator bias stands out from the noise. A stronger learner, or more data, "
            "may still find some."
        )
    return "No effect was tested."
