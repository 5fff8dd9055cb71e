"""The audit's HTML report: the verdict, the remedy, the findings, and the three figures of the paper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.audit import glossary
from dnli_bench.audit.findings import Finding
from dnli_bench.audit.running import Audit, Context
from dnli_bench.audit.splits import ranks_title
from dnli_bench.audit.tables import tables_of
from dnli_bench.charts import Chart, colour, panels
from dnli_bench.pages import render
from dnli_bench.short_paths import shortener

_SIZE = (3.9, 2.9)  # inches: small enough that the labels can be read on a phone
_TITLES = {
    ("id_feature", True): "Knowing the writer helps the model",
    ("recognition", True): "The text gives its writer away",
    ("generalisation", True): "The model does worse on some writers that it has not seen",
    ("augmentation", True): "The model learns a writer from a few examples",
    ("generalisation", False): "Not bias: some writers' examples are easier",
}


class _Topic(NamedTuple):
    """The clear findings of one experiment, under a heading. Each of `lines` is a sentence and its explanation."""

    title: str
    bias: bool
    lines: list[tuple[str, str | None]]


def _coverage_charts(found: dict[str, Any]) -> list[Chart]:
    figure, (axes,) = panels(1, *_SIZE)
    axes.plot(np.arange(len(found["shares"]) + 1), np.cumsum([0, *found["shares"]]), color=colour(0), label="This data")
    axes.plot([0, len(found["shares"])], [0, 1], "k--", lw=1, label="Equal shares")
    axes.set(xlabel="Annotators, most prolific first", ylabel="Share of examples covered")
    axes.legend(frameon=False)
    return [Chart("coverage", "How much of the data the most prolific annotators wrote.", figure)]


def _recognition_charts(found: dict[str, Any]) -> list[Chart]:
    figure, (axes,) = panels(1, *_SIZE)
    ranks, (low, high) = np.arange(1, len(found["f1"]) + 1), np.transpose(found["ci"])
    axes.bar(ranks, found["f1"], color=colour(0), label="F1")
    axes.vlines(ranks, low, high, color="black")
    axes.plot(ranks, found["shuffled_f1"], "D", color=colour(4), label="With writers shuffled")
    axes.set(xlabel="Annotator's rank", ylabel="F1", ylim=(0, 1), xticks=ranks)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return [Chart("recognition", "Recognition of the top annotators from their text, with 95% intervals.", figure)]


def _gain_chart(kind: str, rows: list[dict[str, Any]], moved: list[float]) -> Chart:
    figure, (axes,) = panels(1, _SIZE[0], _SIZE[1] + 0.4)
    axes.axhline(0, color="black", lw=1, ls="--")
    for index, row in enumerate(rows):
        spread = [0, *(sd or 0 for sd in row["sd"])]
        label = ranks_title(*row["ranks"])
        axes.errorbar(moved, [0, *row["gain"]], spread, marker="o", capsize=2, color=colour(index), label=label)
    axes.set(xlabel="Their examples moved into training (%)", ylabel="Gain (points)", xticks=moved)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9, handlelength=1, columnspacing=1)
    return Chart("augmentation", f"Gain in the {kind}-annotator splits; mean ± sd over repeats.", figure)


def _augmentation_charts(found: dict[str, Any]) -> list[Chart]:
    moved = [0, *(100 * fraction for fraction in found["fractions"])]
    return [_gain_chart(kind, found[kind], moved) for kind in ("single", "multi") if found[kind]]


def _sensitivity_sentence(finding: Finding) -> str:
    """Return a sentence on the smallest effect that a test could have found."""
    size = finding.smallest_effect
    if size is None:
        return "This test had too few examples to show any effect."
    effect = f"a rise in F1 of {size:.2f}" if finding.experiment == "recognition" else f"{size:.1f} points"
    return f"This test reliably finds {effect} or more."


def _topic_lines(audit: Audit, findings: list[Finding]) -> list[tuple[str, str | None]]:
    """Return the sentence and the explanation of each of one experiment's clear findings.

    Several recognised writers make one sentence, since the table has each one's figures.
    """
    if findings[0].experiment != "recognition" or len(findings) == 1:
        return [(finding.text, finding.explanation) for finding in findings]
    is_clear = [finding.clear for finding in audit.findings if finding.experiment == "recognition"]
    f1, shuffled = (np.array(audit.results["recognition"][key])[is_clear] for key in ("f1", "shuffled_f1"))
    text = (
        f"{len(findings)} of the top {len(is_clear)} annotators can be recognised from their text, with an F1 of "
        f"{f1.min():.2f} to {f1.max():.2f}."
    )
    return [(text, f"With the writers shuffled, it is {shuffled.max():.2f} at most.")]


def audit_page(audit: Audit, context: Context, files: Sequence[str]) -> str:
    """Return the page. Only the commands to run hold the whole paths of the audited `files`."""
    plots = {"coverage": _coverage_charts, "recognition": _recognition_charts, "augmentation": _augmentation_charts}
    charts = [chart for key, plot in plots.items() if audit.results[key] for chart in plot(audit.results[key])]
    clear = []
    for (experiment, bias), title in _TITLES.items():
        findings = [
            each for each in audit.findings if each.clear and (each.experiment, each.bias) == (experiment, bias)
        ]
        if findings:
            clear.append(_Topic(title, bias, _topic_lines(audit, findings)))
    unclear = [finding for finding in audit.findings if not finding.clear]
    return render(
        "audit.html",
        audit=audit,
        context=context,
        glossary=glossary,
        shorten=shortener(files),
        clear=clear,
        unclear=unclear,
        limit_of=_sensitivity_sentence,
        tables=tables_of(audit),
        charts=charts,
    )
