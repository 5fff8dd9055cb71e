"""The report: scores, plots and worst items for each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.charts import Chart
from dnli_bench.metrics.measuring import HEADLINE, TITLES
from dnli_bench.metrics.per_item import floored, kl_divergence
from dnli_bench.pages import render
from dnli_bench.predictions.submission import Submission
from dnli_bench.report.plots import Plotted, charts_for
from dnli_bench.scoring import TaskScore, attributed, score_submission, signature
from dnli_bench.tasks.catalogue import title_of

_WORST = 10

Table = tuple[str, list[str], list[list[str]]]


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    scores: list[list[str]]
    charts: list[Chart]
    worst: list[Table]


@dataclass(frozen=True)
class Report:
    html: str
    charts: list[Chart]
    warnings: list[str]


def _worst(system: Plotted) -> Table:
    gold, width = system.gold, system.gold.human.shape[1]
    probs = system.probs[:, :width]
    errors = np.abs(gold.human - probs)[:, 0] if width == 1 else kl_divergence(gold.human, floored(probs))
    labels = " / ".join(gold.inputs.labels[:width])
    rows = [
        [
            gold.uids[row],
            *gold.texts[row],
            *(" / ".join(f"{value:.2f}" for value in values[row]) for values in (gold.human, probs)),
            f"{errors[row]:.3f}",
        ]
        for row in np.argsort(-errors, kind="stable")[:_WORST]
    ]
    return (
        f"{system.name} ({labels})",
        ["uid", *gold.inputs.fields, "Human", "Predicted", "Error" if width == 1 else "KL"],
        rows,
    )


def _section(task: str, scored: list[tuple[Submission, TaskScore]]) -> Section:
    first = scored[0][1]
    metrics = [key for key in HEADLINE if key in first.metrics]
    systems, rows = [], []
    for run, result in scored:
        aligned, name = run.tasks[task], run.name + " (PARTIAL)" * result.partial
        covered = aligned.covered(run.split)
        systems.append(Plotted(name, aligned.task.full.take(covered), aligned.probs[covered]))
        rows.append([name, f"{result.n:,}", *(str(result.metrics[key]) for key in metrics)])
    if first.human:
        rows.append([f"Human: {first.human.source}", "", *(f"{getattr(first.human, key):g}" for key in metrics)])
    header = ["System", "n", *(f"{TITLES[key]} [95% interval]" for key in metrics)]
    return Section(
        f"{title_of(task)}, {first.split} split", header, rows, charts_for(task, systems), [*map(_worst, systems)]
    )


def build_report(runs: Sequence[Submission]) -> Report:
    scored = [(run, score_submission(run)) for run in runs]
    sections = [
        _section(task, [(run, result.tasks[task]) for run, result in scored if task in run.tasks])
        for task in dict.fromkeys(task for run in runs for task in run.tasks)
    ]
    warnings = [warning for run, result in scored for warning in attributed(run.name, result.warnings)]
    partial = any(task.partial for _, result in scored for task in result.tasks.values())
    html = render("report.html", sections=sections, warnings=warnings, signature=signature(runs[0].split, partial))
    return Report(html, [chart for section in sections for chart in section.charts], warnings)
