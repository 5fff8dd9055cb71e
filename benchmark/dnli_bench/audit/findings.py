"""From measured effects to sentences. Nothing is claimed unless it stands out among all the audit's tests."""

from collections.abc import Callable
from dataclasses import dataclass

from dnli_bench.audit.effects import Effect
from dnli_bench.metrics.resampling import holm

LEVEL = 0.01


@dataclass(frozen=True)
class Claim:
    """`smallest` gives the least effect that the test would find at a level. `explanation` holds if it is real."""

    experiment: str
    p_value: float
    points_to_bias: bool
    if_real: str
    if_noise: str
    smallest: Callable[[float], float]
    explanation: str | None = None


def _interval(effect: Effect) -> str:
    return "(95% interval {:+.1f} to {:+.1f})".format(*effect.ci)


def claim_of_change(experiment: str, subject: str, effect: Effect, explanation: str | None = None) -> Claim:
    """That accuracy moves either way. A loss points to bias."""
    low, high = effect.ci
    doubt = ", which could be chance among this many tests" if low * high > 0 else ""
    return Claim(
        experiment,
        effect.p_value,
        effect.value < 0,
        f"{subject} {'raises' if effect.value > 0 else 'lowers'} accuracy by {abs(effect.value):.1f} points "
        f"{_interval(effect)}.",
        f"{subject} has no clear effect: {effect.value:+.1f} points {_interval(effect)}{doubt}.",
        effect.smallest,
        explanation,
    )


def claim_of_gain(experiment: str, subject: str, effect: Effect, explanation: str | None = None) -> Claim:
    """That accuracy rises, which points to bias. A loss says only that the learner fitted noise."""
    either = claim_of_change(experiment, subject, effect)
    if effect.value > 0:
        return Claim(experiment, effect.p_value, True, either.if_real, either.if_noise, effect.smallest, explanation)
    text = f"{subject} does not help: {effect.value:+.1f} points {_interval(effect)}."
    return Claim(experiment, 1.0, False, text, text, effect.smallest)


@dataclass(frozen=True)
class Finding:
    """`clear` is outside the noise; `bias` is clear, and in the direction that annotator bias predicts.

    `smallest_effect` is the least that this test would find four times in five: in F1 above that of shuffled writers
    for recognition, else in accuracy points.
    """

    experiment: str
    text: str
    p_holm: float
    clear: bool
    bias: bool
    smallest_effect: float
    explanation: str | None


def judge(claims: list[Claim]) -> list[Finding]:
    findings = []
    for claim, p_holm in zip(claims, holm([claim.p_value for claim in claims]), strict=True):
        clear = p_holm < LEVEL
        text, explanation = (claim.if_real, claim.explanation) if clear else (claim.if_noise, None)
        smallest = claim.smallest(LEVEL / len(claims))
        findings.append(
            Finding(claim.experiment, text, p_holm, clear, clear and claim.points_to_bias, smallest, explanation)
        )
    return findings
