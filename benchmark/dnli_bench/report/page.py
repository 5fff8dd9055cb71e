"""The report: findings, then scores, plots and worst items for each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnli_bench.charts import Chart, colour
from dnli_bench.metrics.per_item import floored, kl_divergence
from dnli_bench.pages import render
from dnli_bench.predictions.systems import System
from dnli_bench.report.findings import finding
from dnli_bench.report.plots import Plotted, Subject, charts_for
from dnli_bench.tables.figures import Tabulation, TaskFigures, tabulate
from dnli_bench.tables.panels import Panel, caption, panel_of

_WORST = 10
_CM_AN_INCH = 2.54


@dataclass(frozen=True)
class Item:
    """`shares` has each label's human and predicted probability."""

    uid: str
    texts: list[tuple[str, str]]
    shares: list[tuple[str, float, float]]
    error: str


@dataclass(frozen=True)
class Section:
    title: str
    finding: str
    figures: TaskFigures
    scores: Panel
    charts: list[Chart]
    worst: dict[str, list[Item]]


@dataclass(frozen=True)
class Report:
    html: str
    charts: list[Chart]
    warnings: list[str]


def _worst(subject: Subject, system: Plotted) -> list[Item]:
    gold, probs = subject.gold, system.runs[0]
    errors = np.abs(gold.human - probs)[:, 0] if subject.is_graded else kl_divergence(gold.human, floored(probs))
    return [
        Item(
            gold.uids[row],
            list(zip(gold.inputs.fields, gold.texts[row], strict=True)),
            list(zip(gold.inputs.labels, gold.human[row], probs[row], strict=False)),
            f"{'Error' if subject.is_graded else 'KL'} {errors[row]:.3f}",
        )
        for row in np.argsort(-errors, kind="stable")[:_WORST]
    ]


def _section(table: Tabulation, figures: TaskFigures, systems: Sequence[System], width_cm: float) -> Section:
    task, items = figures.task, figures.items
    gold = task.full.take(items)
    plotted = [
        Plotted(
            system.name,
            index,
            np.stack([run.tasks[task.name].probs[items, : gold.human.shape[1]] for run in system.runs]),
        )
        for index, system in enumerate(systems)
        if system.name in figures.systems
    ]
    subject = Subject(task.name, gold, task.is_graded, plotted, width_cm / _CM_AN_INCH)
    worst = {system.name: _worst(subject, system) for system in plotted}
    title = figures.title + " (PARTIAL)" * figures.partial
    return Section(title, finding(figures), figures, panel_of(table, [figures]), charts_for(subject), worst)


def build_report(systems: Sequence[System], width_cm: float, title: str | None = None) -> Report:
    table = tabulate(systems, title=title)
    sections = [_section(table, figures, systems, width_cm) for figures in table.tasks]
    colours = {system.name: colour(index) for index, system in enumerate(systems)}
    html = render("report.html", table=table, sections=sections, colours=colours, caption=caption(table, "Bold"))
    return Report(html, [chart for section in sections for chart in section.charts], table.warnings)
