"""An audit as a page, as text and as JSON. Cells and charts are made here, and the prose in templates."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dnli_bench.audit.experiments import ranks_title
from dnli_bench.audit.findings import Audit
from dnli_bench.audit.splitting import Splits
from dnli_bench.io.messages import one_line, shortener, table_text
from dnli_bench.reports.charts import Chart, colour, panels
from dnli_bench.reports.pages import render

Rows = list[list[str]]

_KINDS = ("single", "multi")
_SIZE = (3.9, 2.9)  # inches: small enough that the labels can be read on a phone


def _points_text(value: float, sd: float | None) -> str:
    return f"{value:+z.1f}" + ("" if sd is None else f" ± {sd:.1f}")


def _interval_text(row: dict[str, Any]) -> str:
    return "[{:+.1f}, {:+.1f}]".format(*row["ci"])


def _change_cells(row: dict[str, Any]) -> list[str]:
    return [_points_text(row["difference"], row.get("sd")), _interval_text(row)]


def _coverage_rows(found: dict[str, Any]) -> Rows:
    pairs = enumerate(zip(found["top_annotators"], found["top_shares"], strict=True), 1)
    return [[str(rank), name, f"{share:.1%}"] for rank, (name, share) in pairs]


def _id_feature_rows(found: dict[str, Any]) -> Rows:
    accuracies = [f"{found[key]:.1%}" for key in ("without_id", "with_id", "with_shuffled_id")]
    return [[*accuracies, *_change_cells(found)]]


def _recognition_rows(found: dict[str, Any]) -> Rows:
    figures = enumerate(zip(found["f1"], found["ci"], found["chance"], found["shuffled_f1"], strict=True), 1)
    return [
        [str(rank), f"{f1:.2f}", f"[{ci[0]:.2f}, {ci[1]:.2f}]", f"{chance:.2f}", f"{shuffled:.2f}"]
        for rank, (f1, ci, chance, shuffled) in figures
    ]


def _generalisation_rows(found: dict[str, Any]) -> Rows:
    rows = []
    for kind in _KINDS:
        for row in found[kind]:
            accuracies = [f"{row[key]:.1%}" for key in ("share", "accuracy", "random_accuracy")]
            rows.append([ranks_title(*row["ranks"]), *accuracies, *_change_cells(row)])
        if mean := found["means"].get(kind):
            rows.append([f"mean of {kind}", "", "", "", *_change_cells(mean)])
    return rows


def _augmentation_rows(found: dict[str, Any]) -> Rows:
    rows = []
    for kind in _KINDS:
        rows += [[ranks_title(*row["ranks"]), *map(_points_text, row["gain"], row["sd"])] for row in found[kind]]
        if mean := found["means"].get(kind):
            *fewer, most = (_points_text(gain, None) for gain in mean["gain"])
            rows.append([f"all {kind}", *fewer, f"{most} {_interval_text(mean)}"])
    return rows


def _tables(audit: Audit) -> dict[str, Rows]:
    """Return the rows of each experiment that has figures."""
    makers = {
        "coverage": _coverage_rows,
        "id_feature": _id_feature_rows,
        "recognition": _recognition_rows,
        "generalisation": _generalisation_rows,
        "augmentation": _augmentation_rows,
    }
    return {name: rows for name, found in audit.results.items() if found and (rows := makers[name](found))}


def _coverage_chart(found: dict[str, Any]) -> Chart:
    figure, (axes,) = panels(1, *_SIZE)
    axes.plot(np.arange(len(found["shares"]) + 1), np.cumsum([0, *found["shares"]]), color=colour(0), label="This data")
    axes.plot([0, len(found["shares"])], [0, 1], "k--", lw=1, label="Equal shares")
    axes.set(xlabel="Annotators, most prolific first", ylabel="Share of examples covered")
    axes.legend(frameon=False)
    return Chart("coverage", "How much of the data the most prolific annotators wrote.", figure)


def _recognition_chart(found: dict[str, Any]) -> Chart:
    figure, (axes,) = panels(1, *_SIZE)
    ranks, (low, high) = np.arange(1, len(found["f1"]) + 1), np.transpose(found["ci"])
    axes.bar(ranks, found["f1"], color=colour(0), label="F1")
    axes.vlines(ranks, low, high, color="black")
    axes.plot(ranks, found["shuffled_f1"], "D", color=colour(4), label="With writers shuffled")
    axes.set(xlabel="Annotator's rank", ylabel="F1", ylim=(0, 1), xticks=ranks)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return Chart("recognition", "Recognition of the top annotators from their text, with 95% intervals.", figure)


def _gain_chart(kind: str, rows: list[dict[str, Any]], moved: list[float]) -> Chart:
    figure, (axes,) = panels(1, _SIZE[0], _SIZE[1] + 0.4)
    axes.axhline(0, color="black", lw=1, ls="--")
    for index, row in enumerate(rows):
        spread = [0, *(sd or 0 for sd in row["sd"])]
        label = ranks_title(*row["ranks"])
        axes.errorbar(moved, [0, *row["gain"]], spread, marker="o", capsize=2, color=colour(index), label=label)
    axes.set(xlabel="Their examples moved into training (%)", ylabel="Gain (points)", xticks=moved)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9, handlelength=1, columnspacing=1)
    bars = "; mean ± sd over repeats" if any(sd is not None for row in rows for sd in row["sd"]) else ""
    return Chart("augmentation", f"Gain in the {kind}-annotator splits{bars}.", figure)


def audit_page(audit: Audit, splits: Splits, read: str, files: Sequence[str]) -> str:
    """Return the HTML page. `read` says how the `files` were taken. Only the commands to run hold their whole paths."""
    charts = [_coverage_chart(audit.results["coverage"])]
    if found := audit.results["recognition"]:
        charts.append(_recognition_chart(found))
    if found := audit.results["augmentation"]:
        moved = [0, *(100 * fraction for fraction in found["fractions"])]
        charts += [_gain_chart(kind, found[kind], moved) for kind in _KINDS if found[kind]]
    tables, shorten = _tables(audit), shortener(files)
    return render("audit.html", audit=audit, splits=splits, read=read, tables=tables, charts=charts, shorten=shorten)


def audit_text(audit: Audit, splits: Splits) -> str:
    """Return what the terminal shows."""
    values = {"splits": splits, "tables": _tables(audit), "table_text": table_text, "named": one_line}
    return render("audit.txt", audit=audit, only_verdict=False, **values)


def audit_json(audit: Audit, splits: Splits, read: str) -> dict[str, Any]:
    """Return what `audit --format json` prints."""
    verdict = render("audit.txt", audit=audit, only_verdict=True).strip()
    return {
        "format": 1,
        "data": audit.data,
        "learner": audit.learner,
        "seed": audit.seed,
        **audit.results,
        "findings": [*map(asdict, audit.findings)],
        "verdict": verdict,
        **{key: value for key, value in asdict(audit.verdict).items() if key != "examples"},
        "notes": audit.notes,
        "read": read,
        "overlaps": [*map(asdict, splits.overlaps)],
        "remedy": list(splits.commands),
    }
