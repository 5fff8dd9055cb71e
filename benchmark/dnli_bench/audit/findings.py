"""From measured effects to findings and a verdict. Nothing is claimed unless it stands out among all the tests."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from dnli_bench.data import Floats, Indices
from dnli_bench.metrics.statistics import holm

LEVEL = 0.01
POWER = 0.8
LARGE_EFFECT = 10.0
"""The change in accuracy points that an all-clear rules out. A test that could show it is of use at any accuracy."""

_SOUGHT = {"recognition": 0.25} | dict.fromkeys(("id_feature", "generalisation", "augmentation"), LARGE_EFFECT)
"""The effect that each experiment must be able to show for an all-clear.

The paper's effects on OpenBookQA are an F1 over 0.5 above guessing, and 10 to 20 points.
"""
_FEW_GROUPS = 10
_HELD_OUT_FOR_ALL_CLEAR = 650
"""With an accuracy near 50%, this many examples by the top five writers show a loss of 10 points four times in five."""
_MARGIN = 2.0
"""The factor on an estimate of the data needed, which would else be too low more often than not.

A small set's errors are noisy, its most sensitive test is partly the luckiest, and a larger set has more tests.
"""


@dataclass(frozen=True)
class Effect:
    """A change in accuracy points, with its standard error and that error's degrees of freedom."""

    value: float
    error: float
    degrees_of_freedom: float = math.inf

    def _quantile(self, share: float) -> float:
        return float(stdtrit(self.degrees_of_freedom, share))

    @property
    def ci(self) -> list[float]:
        margin = self._quantile(0.975) * self.error
        return [self.value - margin, self.value + margin]

    @property
    def interval(self) -> str:
        return "(95% interval {:+.1f} to {:+.1f})".format(*self.ci)

    @property
    def p_value(self) -> float:
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.value) / self.error))

    def smallest_detectable(self, level: float) -> float:
        """Return the least true change that a test at this level finds four times in five."""
        return min(100.0, (self._quantile(1 - level / 2) + self._quantile(POWER)) * self.error)

    def to_dict(self) -> dict[str, Any]:
        return {"difference": self.value, "ci": self.ci}


def _sums_and_sizes(values: Floats, groups: Indices) -> tuple[Floats, Floats]:
    """Return the sum of each group's values, and each group's size."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.bincount(numbers, values).astype(float), np.bincount(numbers).astype(float)


def paired_effect(changes: Floats, groups: Indices) -> Effect:
    """Return the mean of the examples' changes, with a standard error that is clustered by group."""
    sums, sizes = _sums_and_sizes(changes - changes.mean(), groups)
    # The evidence of a few large groups is that of a few examples.
    degrees_of_freedom = max(len(changes) ** 2 / float(sizes @ sizes) - 1, 1.0)
    # Where two models agree on every example, the next example might still part them.
    squares = max(float(sums @ sums) * (1 + 1 / degrees_of_freedom), 100.0**2)
    return Effect(float(changes.mean()), math.sqrt(squares) / len(changes), degrees_of_freedom)


def sampling_variances(points: Sequence[Floats], groups: Sequence[Indices]) -> list[float]:
    """Return, for each test set, the variance that its accuracy has from the luck of its examples.

    That is the binomial variance times Kish's design effect. The correlation within groups is estimated from all the
    sets together, and taken as 1 for a set of too few groups to tell.
    """
    level = float(np.mean([each.mean() for each in points]))
    spread = max(level * (100 - level), 100.0)
    grouped = [_sums_and_sizes(each - level, numbers) for each, numbers in zip(points, groups, strict=True)]
    products = sum(sums @ sums for sums, _ in grouped) - sum(((each - level) ** 2).sum() for each in points)
    pairs = sum(sizes @ (sizes - 1) for _, sizes in grouped)
    correlation = float(np.clip(products / max(pairs, 1) / spread, 0, 1))
    variances = []
    for _, sizes in grouped:
        size, typical = sizes.sum(), sizes @ sizes / sizes.sum()
        within = correlation if size / typical >= _FEW_GROUPS else 1
        variances.append(float(spread / size * (1 + (typical - 1) * within)))
    return variances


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
        f"{effect.interval}.",
        f"{subject} has no clear effect: {effect.value:+.1f} points {effect.interval}{doubt}.",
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
    text = f"{subject} shows no gain: {effect.value:+.1f} points {effect.interval}."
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


class Outcome(StrEnum):
    found = "found"
    not_found = "not_found"
    too_little_data = "too_little_data"
    incomplete = "incomplete"


@dataclass(frozen=True)
class Verdict:
    """The audit's answer, as a whole and to the question of whether accuracy is biased by the writer.

    `smallest_effects` has each experiment's most sensitive test, or None if the data allowed it no test of any use.
    `examples_needed` is the size that would settle what this data is too little for. An outcome is None where nothing
    was tested.
    """

    outcome: Outcome | None
    accuracy_outcome: Outcome | None
    smallest_effects: dict[str, float | None]
    not_run: list[str]
    examples: int
    examples_needed: int | None

    @property
    def limits(self) -> dict[str, float | None]:
        """The smallest effects on those of the questions where no bias was found."""
        if self.accuracy_outcome == Outcome.found:
            return {}
        return _of_accuracy(self.smallest_effects) if self.outcome == Outcome.found else self.smallest_effects


def _of_accuracy(by_experiment: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: size for name, size in by_experiment.items() if name != "recognition"}


def _outcome(smallest: Mapping[str, float | None], biased: set[str], wanted: Collection[str]) -> Outcome | None:
    """Return the answer of the experiments in `smallest`, of which an all-clear takes all that are `wanted`."""
    if not smallest:
        return None
    if biased & smallest.keys():
        return Outcome.found
    if any(size is None or size > _SOUGHT[name] for name, size in smallest.items()):
        return Outcome.too_little_data
    return Outcome.not_found if len(smallest) == len(wanted) else Outcome.incomplete


def _examples_needed(smallest: Mapping[str, float | None], examples: int, top_share: float) -> int:
    """Return the size, rounded up, at which every experiment is likely to be able to show its sought effect.

    The smallest effect shrinks with the square root of the size. Where there is none to go by, the examples at hand
    are counted for nothing.
    """
    sizes = [
        examples * (size / _SOUGHT[name]) ** 2 if size else examples + _HELD_OUT_FOR_ALL_CLEAR / top_share
        for name, size in smallest.items()
    ]
    needed = _MARGIN * max(sizes)
    unit: int = 10 ** (len(str(int(needed))) - 2)
    return math.ceil(needed / unit) * unit


def reach_verdict(
    findings: Sequence[Finding], experiments: Collection[str], examples: int, top_share: float
) -> Verdict:
    """Judge the findings of the `experiments` that ran. `top_share` of the examples are the top five writers'."""
    smallest = {
        name: min((f.smallest_effect for f in findings if f.experiment == name and f.smallest_effect), default=None)
        for name in _SOUGHT
        if name in experiments
    }
    not_run = [name for name in _SOUGHT if name not in experiments]
    biased = {finding.experiment for finding in findings if finding.bias}
    outcome = _outcome(smallest, biased, _SOUGHT)
    accuracy_outcome = _outcome(_of_accuracy(smallest), biased, _of_accuracy(_SOUGHT))
    needed = None
    if Outcome.too_little_data in (outcome, accuracy_outcome):
        needed = _examples_needed(_of_accuracy(smallest) if biased else smallest, examples, top_share)
    return Verdict(outcome, accuracy_outcome, smallest, not_run, examples, needed)


@dataclass(frozen=True)
class Audit:
    """The result of an audit. `results` has each experiment's figures, or None for one that was not run."""

    data: str
    learner: str
    seed: int
    results: dict[str, Any]
    findings: list[Finding]
    verdict: Verdict
    notes: list[str]
