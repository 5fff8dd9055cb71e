"""The audit's HTML report, with the three figures of the paper."""

from typing import Any

import numpy as np

from dnli_bench.audit.running import Audit
from dnli_bench.audit.tables import ranks_title, tables_of
from dnli_bench.charts import Chart, colour, panels
from dnli_bench.pages import render


def _coverage(found: dict[str, Any]) -> Chart:
    figure, (axes,) = panels()
    axes.plot(np.arange(len(found["shares"]) + 1), np.cumsum([0, *found["shares"]]), color=colour(0), label="This data")
    axes.plot([0, len(found["shares"])], [0, 1], "k--", lw=1, label="Equal shares")
    axes.set(xlabel="Annotators, most prolific first", ylabel="Share of examples covered")
    axes.legend(frameon=False)
    return Chart("coverage", "How much of the data the most prolific annotators wrote.", figure)


def _recognition(found: dict[str, Any]) -> Chart:
    figure, (axes,) = panels()
    ranks, (low, high) = np.arange(1, len(found["f1"]) + 1), np.transpose(found["ci"])
    axes.bar(ranks, found["f1"], color=colour(0), label="F1")
    axes.vlines(ranks, low, high, color="black")
    axes.plot(ranks, found["chance"], "D", color=colour(4), label="Guessing: the share written")
    axes.set(xlabel="Annotator's rank", ylabel="F1", ylim=(0, 1), xticks=ranks)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return Chart("recognition", "Recognition of the top annotators from their text, with 95% intervals.", figure)


def _augmentation(found: dict[str, Any]) -> Chart:
    kinds = [kind for kind in ("single", "multi") if found[kind]] or ["single"]
    figure, axes = panels(len(kinds), 4.6)
    moved = [0, *(100 * fraction for fraction in found["fractions"])]
    for each, kind in zip(axes, kinds, strict=True):
        each.axhline(0, color="black", lw=1, ls="--", label="No gain")
        for index, row in enumerate(found[kind]):
            spread = [0, *(sd or 0 for sd in row["sd"])]
            each.errorbar(
                moved, [0, *row["gain"]], spread, marker="o", capsize=2, color=colour(index), label=ranks_title(row)
            )
        each.set(xlabel="Held-out examples moved into training (%)", ylabel="Gain (points)", xticks=moved)
        each.set_title(f"{kind.capitalize()}-annotator splits", fontsize=10)
        each.legend(frameon=False, fontsize=8)
    return Chart("augmentation", "Gain on held-out annotators as training sees their examples; mean ± sd.", figure)


def audit_page(audit: Audit) -> str:
    plots = {"coverage": _coverage, "recognition": _recognition, "augmentation": _augmentation}
    charts = [plot(audit.results[key]) for key, plot in plots.items() if audit.results[key]]
    return render("audit.html", audit=audit, tables=tables_of(audit), charts=charts)
