"""Summing up a task's result in a few sentences, each of which its tables bear out.

The report: findings, then scores, plots and worst items for each task.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.io.messages import counted, listed, quoted
from dnli_bench.metrics.catalogue import MEANINGS, METRICS
from dnli_bench.predictions.systems import System
from dnli_bench.reports.charts import Chart, colour
from dnli_bench.reports.figures import HUMAN, PAPER, Figure, Figures, SliceFigures, Tabulation, TaskFigures, tabulate
from dnli_bench.reports.pages import render
from dnli_bench.reports.panels import Panel, notes_on, panel_of, slice_panel
from dnli_bench.reports.plots import PlotData, PlottedSystem, charts_for
from dnli_bench.scoring.slices import FEWEST_ITEMS, By

_MOST_NAMED = 3


def _column(figures: Figures, metric: str) -> dict[str, Figure]:
    """Return each system's figure on one metric, leaving out those that are undefined."""
    return {name: row[metric] for name, row in figures.items() if row[metric].value is not None}


def _ranking_sentence(column: Mapping[str, Figure], metric: str, items: int) -> str:
    """Return the sentence that says who leads. `column` has only systems that can be marked as the best."""
    title, better = METRICS[metric].title, METRICS[metric].better
    best = [name for name, figure in column.items() if figure.best] or list(column)
    score = f"{title} {column[best[0]].value:.4f} ({better} is better)"
    level = [name for name, figure in column.items() if figure.level_with_best and not figure.best]
    behind = [name for name in column if name not in best + level]
    if len(column) == 1:
        sentence = f"{best[0]} has {score}."
    elif len(best) > 1:
        sentence = f"{listed(best)} tie with {score}."
    elif level:
        sentence = f"{best[0]} leads with {score}, but is not clearly ahead of {listed(level)}."
    else:
        sentence = f"{best[0]} is best, with {score}, clearly ahead of {listed(behind)}."
    if items < FEWEST_ITEMS:
        sentence += f" This rests on only {counted(items, 'item')}."
    return sentence


def _reference_sentences(figures: TaskFigures, metric: str) -> list[str]:
    """Return a sentence with the figures of the paper and of people, if the task has any."""
    scale = [
        f"{who} {figures.references[key][metric]:.4f}"
        for key, who in ((PAPER, f"the best of {PAPER} has"), (HUMAN, "people have"))
        if metric in figures.references.get(key, {})
    ]
    return [f"For scale, {listed(scale)}."] if scale else []


def _slice_sentences(figures: TaskFigures, metric: str, leader: str) -> list[str]:
    """Return sentences on where the leader does worst, and on where another system is ahead of it."""
    columns = {part.name: _column(part.systems, metric) for part in figures.slices if not part.too_small}
    values = {name: column[leader].value or 0.0 for name, column in columns.items() if leader in column}
    sentences = []
    if len(values) > 1:
        worst = max(values, key=lambda name: METRICS[metric].sort_key(values[name]))
        among = "Of the slices" if len(values) == len(figures.slices) else "Of the slices that can be judged"
        sentences.append(f"{among}, {leader} has its worst figure on {quoted(worst)}: {values[worst]:.4f}.")
    upsets = []
    for name in values:
        ahead = [system for system, figure in columns[name].items() if figure.best]
        if ahead and leader not in ahead:
            how = "ahead of it, though not clearly" if columns[name][leader].level_with_best else "clearly ahead of it"
            upsets.append(f"On {quoted(name)}, {ahead[0]} is {how}.")
    if len(upsets) > _MOST_NAMED:
        upsets = [f"On {len(upsets)} slices, another system has a better figure."]
    if small := sum(part.too_small for part in figures.slices):
        upsets.append(f"Too small to judge: {small:,} of {counted(len(figures.slices), 'slice')}.")
    return sentences + upsets


def finding(figures: TaskFigures, unranked: list[str]) -> str:
    """Return a paragraph that sums up a task on its first metric.

    The systems in `unranked` may have been fitted on the scored votes, so none of them is called the best.
    """
    metric = figures.metrics[0]
    title, column = METRICS[metric].title, _column(figures.systems, metric)
    ranked = {name: figure for name, figure in column.items() if name not in unranked}
    sentences = [_ranking_sentence(ranked, metric, len(figures.items))] if ranked else []
    for name in figures.systems:
        if name not in column:
            sentences.append(f"{title} is undefined for {name}, as its predictions or the gold never vary.")
        elif name not in ranked:
            sentences.append(f"{name} has {title} {column[name].value:.4f}, but may have been fitted on these votes.")
    sentences += _reference_sentences(figures, metric)
    if ranked:
        leader = next((name for name, figure in ranked.items() if figure.best), next(iter(ranked)))
        sentences += _slice_sentences(figures, metric, leader)
    return " ".join(sentences)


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
