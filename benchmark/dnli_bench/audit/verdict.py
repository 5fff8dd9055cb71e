"""The audit's answer: bias was found or was not, or else the data or the experiments were too few to tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dnli_bench.audit.findings import LARGE_EFFECT, Finding
from dnli_bench.text import listed


class Outcome(StrEnum):
    found = "found"
    not_found = "not_found"
    too_little_data = "too_little_data"
    incomplete = "incomplete"


@dataclass(frozen=True)
class _Sought:
    """What an experiment looks for. An all-clear needs data that could have shown an effect of this `size`."""

    size: float
    effect: str
    question: str


# The paper's effects on OpenBookQA are an F1 over 0.5 above guessing, and 10 to 20 points.
_SOUGHT = {
    "recognition": _Sought(
        0.25, "an F1 {:.2f} above that of shuffled writers", "whether the text gives its writer away"
    ),
    "id_feature": _Sought(
        LARGE_EFFECT, "a gain of {:.1f} points from the writer's ID", "whether knowing the writer helps"
    ),
    "generalisation": _Sought(
        LARGE_EFFECT, "a loss of {:.1f} points on unseen writers", "whether unseen writers are harder"
    ),
    "augmentation": _Sought(
        LARGE_EFFECT,
        "a gain of {:.1f} points from seeing some of their examples",
        "whether a few of a writer's examples help",
    ),
}
_HELD_OUT_FOR_ALL_CLEAR = 650
"""With an accuracy near 50%, this many examples by the top five writers show a loss of 10 points four times in five."""


@dataclass(frozen=True)
class Verdict:
    """The outcome in words. `summary` needs no term of the audit's, and `limits` says what the data could have shown.

    `smallest_effects` has each experiment's most sensitive test, or None if the data allowed it no test of any use.
    `examples_needed` is the size at which an all-clear becomes possible, if the data is too little for one.
    """

    outcome: Outcome | None
    headline: str
    summary: str
    limits: str
    smallest_effects: dict[str, float | None]
    not_run: list[str]
    examples_needed: int | None

    @property
    def text(self) -> str:
        return f"{self.summary} {self.limits}".strip()


def _limits_text(smallest: Mapping[str, float | None]) -> str:
    """Return sentences on the smallest effects that the data could show, and on what it could not test."""
    shown = [_SOUGHT[name].effect.format(size) for name, size in smallest.items() if size is not None]
    untested = [_SOUGHT[name].question for name, size in smallest.items() if size is None]
    sentences = []
    if shown:
        sentences.append(f"The smallest effects that this data could have shown: {'; '.join(shown)}.")
    if untested:
        sentences.append(f"The data has too few examples to tell {', or '.join(untested)}.")
    return " ".join(sentences)


def _examples_needed(smallest: Mapping[str, float | None], examples: int, top_share: float) -> int | None:
    """Return the size, rounded up, at which every experiment could show its sought effect, or None if all can now.

    The smallest effect shrinks with the square root of the size. Where there is none to go by, the examples at hand
    are counted for nothing.
    """
    sizes = []
    for name, size in smallest.items():
        if size is None:
            sizes.append(examples + _HELD_OUT_FOR_ALL_CLEAR / top_share)
        elif size > _SOUGHT[name].size:
            sizes.append(examples * (size / _SOUGHT[name].size) ** 2)
    if not sizes:
        return None
    unit: int = 10 ** (len(str(int(max(sizes)))) - 2)
    return math.ceil(max(sizes) / unit) * unit


def reach_verdict(findings: Sequence[Finding], experiments: Sequence[str], examples: int, top_share: float) -> Verdict:
    """Judge the findings of the `experiments` that ran. `top_share` of the examples are the top five writers'."""
    smallest = {
        name: min((f.smallest_effect for f in findings if f.experiment == name and f.smallest_effect), default=None)
        for name in _SOUGHT
        if name in experiments
    }
    not_run = [name for name in _SOUGHT if name not in experiments]
    biased = {finding.experiment for finding in findings if finding.bias}
    needed = None if biased else _examples_needed(smallest, examples, top_share)

    def verdict(outcome: Outcome | None, headline: str, summary: str, limits: str = "") -> Verdict:
        if not_run:
            summary += f" Not run: {listed([f'`{name}` ({_SOUGHT[name].question})' for name in not_run])}."
        return Verdict(outcome, headline, summary, limits, smallest, not_run, needed)

    if not smallest:
        return verdict(None, "Nothing was tested", "No effect was tested.")
    if biased - {"recognition"}:
        return verdict(Outcome.found, "Annotator bias found", "Accuracy depends on who wrote the examples.")
    if biased:
        of_accuracy = {name: size for name, size in smallest.items() if name != "recognition"}
        summary = "At least one writer can be told from the others by their text."
        if of_accuracy:
            summary += " The other experiments did not show that accuracy depends on the writer."
        return verdict(Outcome.found, "Annotator bias found in the text", summary, _limits_text(of_accuracy))
    if needed:
        summary = (
            "Too little data to tell: no bias stands out, but a large one could have been missed. To rule that out "
            f"would take roughly {needed:,} examples in place of these {examples:,}, by the same writers and on new "
            "premises or questions."
        )
        return verdict(Outcome.too_little_data, "Too little data to tell", summary, _limits_text(smallest))
    if not_run:
        summary = "No bias stands out in what was run, but an all-clear takes every experiment."
        return verdict(Outcome.incomplete, "Only some experiments were run", summary, _limits_text(smallest))
    summary = "No sign of annotator bias stands out from the noise. A stronger model may find more."
    return verdict(Outcome.not_found, "No annotator bias found", summary, _limits_text(smallest))
