"""The audit's answer: bias was found, was not found, or the data is too little to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from dnli_bench.audit.findings import Finding


class Outcome(StrEnum):
    found = "found"
    not_found = "not_found"
    too_little_data = "too_little_data"


@dataclass(frozen=True)
class _Sought:
    """An all-clear needs data that could have shown an effect of this `size`."""

    size: float
    wording: str
    name: str


# The paper's effects on OpenBookQA are an F1 over 0.5 above guessing, and 10 to 20 points.
_SOUGHT = {
    "recognition": _Sought(0.25, "a writer recognised with an F1 {:.2f} above chance", "recognition"),
    "id_feature": _Sought(10, "a gain of {:.1f} points from the writer's ID", "the gain from the writer's ID"),
    "generalisation": _Sought(10, "a loss of {:.1f} points on unseen writers", "the loss on unseen writers"),
    "augmentation": _Sought(10, "a gain of {:.1f} points from seeing some of their examples", "augmentation"),
}


@dataclass(frozen=True)
class Verdict:
    """`smallest_effects` has each experiment's most sensitive test, or None if the data allowed it no test."""

    outcome: Outcome | None
    headline: str
    text: str
    smallest_effects: dict[str, float | None]


def _limits(smallest: dict[str, float | None]) -> str:
    shown = [_SOUGHT[name].wording.format(size) for name, size in smallest.items() if size is not None]
    untested = [_SOUGHT[name].name for name, size in smallest.items() if size is None]
    sentences = [f"The smallest effects that this data could have shown: {'; '.join(shown)}."] if shown else []
    return " ".join(sentences + [f"It has too few examples to test {' or '.join(untested)}."] * bool(untested))


def reach_verdict(findings: Sequence[Finding], experiments: Sequence[str]) -> Verdict:
    smallest = {
        name: min((finding.smallest_effect for finding in findings if finding.experiment == name), default=None)
        for name in _SOUGHT
        if name in experiments
    }
    biased = {finding.experiment for finding in findings if finding.bias}
    if not smallest:
        return Verdict(None, "Nothing was tested", "No effect was tested.", smallest)
    if biased - {"recognition"}:
        text = (
            "Accuracy depends on who wrote the examples. Keep test writers out of training: "
            "see `dnli-bench audit-split`."
        )
        return Verdict(Outcome.found, "Annotator bias found", text, smallest)
    if biased:
        others = {name: size for name, size in smallest.items() if name != "recognition"}
        text = "Writers can be told apart by their text. These experiments did not show that accuracy depends on it. "
        return Verdict(Outcome.found, "Annotator bias found in the text", (text + _limits(others)).strip(), smallest)
    if all(size is not None and size <= _SOUGHT[name].size for name, size in smallest.items()):
        text = f"No sign of annotator bias stands out from the noise. {_limits(smallest)}"
        return Verdict(
            Outcome.not_found, "No annotator bias found", f"{text} A stronger learner may find more.", smallest
        )
    text = f"Too little data to tell: no bias stands out, but a large one could have been missed. {_limits(smallest)}"
    return Verdict(Outcome.too_little_data, "Too little data to tell", text, smallest)
