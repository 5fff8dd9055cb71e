"""The report: findings, then scores, plots and worst items for each task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.charts import Chart, colour
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.metrics.meanings import MEANINGS
from dnli_bench.pages import render
from dnli_bench.predictions.systems import System
from dnli_bench.report.findings import finding
from dnli_bench.report.plot_data import PlotData, PlottedSystem
from dnli_bench.report.plots import charts_for
from dnli_bench.slices import FEWEST_ITEMS, By
from dnli_bench.tables.figures import SliceFigures, Tabulation, TaskFigures, tabulate
from dnli_bench.tables.panels import Panel, notes_on, panel_of, slice_panel

_WORST = 10
_MOST_LABELS_SHOWN = 12
_CM_AN_INCH = 2.54


@dataclass(frozen=True)
class Item:
    """One of the worst items. `shares` has each label with its human and its predicted probability."""

    uid: str
    texts: list[tuple[str, str]]
    shares: list[tuple[str, float, float]]
    error: float


@dataclass(frozen=True)
class Section:
    """One task's part of the page. `worst_by` is the title of the figure by which the `worst` items are chosen."""

    title: str
    finding: str
    figures: TaskFigures
    scores: Panel
    slices: list[tuple[SliceFigures, Panel]]
    charts: list[Chart]
    worst_by: str
    worst: dict[str, list[Item]]


@dataclass(frozen=True)
class Report:
    """The page, its plots by themselves, and the warnings about the systems on it."""

    html: str
    charts: list[Chart]
    warnings: list[str]


def _metric_for_worst(data: PlotData) -> str | None:
    """Return the metric that picks the worst items, or None for gold that is one probability."""
    return {"categorical": "kl", "ordinal": "wasserstein"}.get(data.gold.kind)


def _worst_items(data: PlotData, system: PlottedSystem) -> list[Item]:
    """Return the items on which a system's first run is furthest from the gold, from the worst."""
    gold, probs, metric = data.gold, system.runs[0], _metric_for_worst(data)
    errors = data.errors(probs, metric) if metric else np.abs(gold.human - probs)[:, 0]
    items = []
    for row in np.argsort(-errors, kind="stable")[:_WORST]:
        shares = [(gold.inputs.labels[at], gold.human[row, at], probs[row, at]) for at in data.label_order]
        if len(shares) > _MOST_LABELS_SHOWN:
            shares = [share for share in shares if max(share[1:]) >= 0.005]
        texts = list(zip(gold.inputs.fields, gold.texts[row], strict=True))
        items.append(Item(gold.uids[row], texts, shares, errors[row]))
    return items


def _section(table: Tabulation, figures: TaskFigures, systems: Sequence[System], width_cm: float) -> Section:
    """Return one task's part of the page, with plots that are `width_cm` wide."""
    task, items = figures.task, figures.items
    if task.kind == "ordinal" and task.main_metric == "jsd":  # only this metric knows the scale, so it leads
        figures = replace(figures, metrics=sorted(figures.metrics, key=lambda key: key != "wasserstein"))
    gold = task.full.take(items)
    plotted = [
        PlottedSystem(
            system.name,
            index,
            np.stack([run.tasks[task.name].probs[items, : gold.human.shape[1]] for run in system.runs]),
        )
        for index, system in enumerate(systems)
        if system.name in figures.systems
    ]
    data = PlotData(figures, gold, plotted, width_cm / _CM_AN_INCH)
    worst_by = _metric_for_worst(data)
    return Section(
        f"{figures.title} (PARTIAL)" if figures.partial else figures.title,
        finding(figures, table.unranked),
        figures,
        panel_of(table, [figures], with_intervals=True),
        [(part, slice_panel(table, figures, part)) for part in figures.slices],
        charts_for(data),
        METRICS[worst_by].title if worst_by else "Absolute error",
        {system.name: _worst_items(data, system) for system in plotted},
    )


def build_report(
    systems: Sequence[System],
    width_cm: float,
    title: str | None = None,
    by: By = None,
    shorten: Callable[[str], str] = str,
) -> Report:
    """Build the page and its plots. `shorten` takes local paths out of the names and messages that the page shows."""
    systems = [replace(system, name=shorten(system.name)) for system in systems]
    table = tabulate(systems, title=title, by=by)
    sections = [_section(table, figures, systems, width_cm) for figures in table.tasks]
    metrics = dict.fromkeys(key for section in sections for key in section.figures.metrics)
    html = render(
        "report.html",
        table=table,
        sections=sections,
        colours={system.name: colour(index) for index, system in enumerate(systems)},
        meanings=[MEANINGS[key] for key in MEANINGS if key in metrics],
        notes=notes_on(table, "Bold"),
        shorten=shorten,
        fewest_items=FEWEST_ITEMS,
    )
    return Report(html, [chart for section in sections for chart in section.charts], table.warnings)
