"""Turning measured effects into sentences. Nothing is claimed unless it stands out among all the audit's tests."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dnli_bench.audit.effects import Effect
from dnli_bench.metrics.resampling import holm

LEVEL = 0.01
LARGE_EFFECT = 10.0
"""The change in accuracy points that an all-clear rules out. A test that could show it is of use at any accuracy."""


@dataclass(frozen=True)
class Claim:
    """One test, with its sentence for either result. The `explanation` holds if the effect is real.

    `smallest_detectable` gives the least effect that the test would find at a level of significance.
    """

    experiment: str
    p_value: float
    points_to_bias: bool
    if_real: str
    if_noise: str
    smallest_detectable: Callable[[float], float]
    largest_possible: float
    explanation: str | None = None


def _interval(effect: Effect) -> str:
    return "(95% interval {:+.1f} to {:+.1f})".format(*effect.ci)


def claim_of_change(
    experiment: str, subject: str, effect: Effect, before: float, explanation: str | None = None
) -> Claim:
    """Return the claim that accuracy moves either way from `before`, in points. A loss points to bias."""
    low, high = effect.ci
    doubt = ", which could be chance among this many tests" if low * high > 0 else ""
    return Claim(
        experiment,
        effect.p_value,
        effect.value < 0,
        f"{subject} {'raises' if effect.value > 0 else 'lowers'} accuracy by {abs(effect.value):.1f} points "
        f"{_interval(effect)}.",
        f"{subject} has no clear effect: {effect.value:+.1f} points {_interval(effect)}{doubt}.",
        effect.smallest_detectable,
        max(before, LARGE_EFFECT),
        explanation,
    )


def claim_of_gain(
    experiment: str, subject: str, effect: Effect, before: float, explanation: str | None = None
) -> Claim:
    """Return the claim that accuracy rises from `before`, which points to bias.

    A loss says only that the learner fitted noise, so it is never a finding.
    """
    claim = replace(
        claim_of_change(experiment, subject, effect, before, explanation),
        largest_possible=max(100 - before, LARGE_EFFECT),
    )
    if effect.value > 0:
        return replace(claim, points_to_bias=True)
    text = f"{subject} shows no gain: {effect.value:+.1f} points {_interval(effect)}."
    return replace(claim, p_value=1.0, points_to_bias=False, if_real=text, if_noise=text)


@dataclass(frozen=True)
class Finding:
    """A claim that has been judged among all the audit's tests.

    It is `clear` if it stands out from the noise, and shows `bias` if it is clear and in the direction that annotator
    bias predicts. `smallest_effect` is the least that this test would find four times in five: in F1 above that of
    shuffled writers for recognition, else in accuracy points. It is None if no effect that is possible would be found.
    """

    experiment: str
    text: str
    p_holm: float
    clear: bool
    bias: bool
    smallest_effect: float | None
    explanation: str | None


def judge(claims: list[Claim]) -> list[Finding]:
    """Return a finding for each claim, after Holm's correction over all of them."""
    findings = []
    for claim, p_holm in zip(claims, holm([claim.p_value for claim in claims]), strict=True):
        clear = p_holm < LEVEL
        text, explanation = (claim.if_real, claim.explanation) if clear else (claim.if_noise, None)
        smallest = claim.smallest_detectable(LEVEL / len(claims))
        possible = smallest if smallest < claim.largest_possible else None
        findings.append(
            Finding(claim.experiment, text, p_holm, clear, clear and claim.points_to_bias, possible, explanation)
        )
    return findings
