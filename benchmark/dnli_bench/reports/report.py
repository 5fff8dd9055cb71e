"""The report: for each task, the facts behind its findings, and its scores, plots and worst items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.data.task import HOW_TO_NAME_TEXTS, Split
from dnli_bench.metrics.catalogue import MEANINGS, METRICS, Metric, per_item_values
from dnli_bench.predictions.systems import System
from dnli_bench.reports.charts import Chart, colour
from dnli_bench.reports.figures import Figure, SliceFigures, Tabulation, TaskFigures, tabulate
from dnli_bench.reports.pages import render
from dnli_bench.reports.plots import PlotData, PlottedSystem, charts_for
from dnli_bench.reports.table import Panel, caption, panel_of, slice_panel
from dnli_bench.scoring.scores import stated_labels
from dnli_bench.scoring.slices import FEWEST_ITEMS, By

_WORST = 10
_WORST_BY = ("wasserstein", "kl")  # the first that suits the gold; only Wasserstein knows a near miss from a far one
_MOST_LABELS_SHOWN = 12
_CM_AN_INCH = 2.54


@dataclass(frozen=True)
class SliceFinding:
    """How a system does on the slices that are large enough to judge.

    `figures` has each slice's name and figure, from the best, unless all are alike. Its wins are the slices on which it
    is the best while the leader of the whole task is not.
    """

    system: str
    figures: list[tuple[str, float]]
    clear_wins: list[str]
    narrow_wins: list[str]


@dataclass(frozen=True)
class WorstItem:
    """One of the worst items. `shares` has each label with its human and its predicted probability."""

    uid: str
    texts: list[tuple[str, str]]
    shares: list[tuple[str, float, float]]
    error: float


@dataclass(frozen=True)
class Section:
    """One task's part of the page.

    `ranked` has the main metric of each system that can be the best, and `leader` names the first that is. `worst_by`
    is the title of the figure by which the `worst` items are chosen.
    """

    title: str
    metric: Metric
    ranked: dict[str, Figure]
    leader: str | None
    by_slice: list[SliceFinding]
    figures: TaskFigures
    scores: Panel
    slices: list[tuple[SliceFigures, Panel]]
    charts: list[Chart]
    worst_by: str
    worst: dict[str, list[WorstItem]]


@dataclass(frozen=True)
class Report:
    """The page, its plots by themselves, and the warnings about the systems on it."""

    html: str
    charts: list[Chart]
    warnings: list[str]


def _slice_finding(figures: TaskFigures, system: str, leader: str) -> SliceFinding:
    metric, values = METRICS[figures.task.main_metric], {}
    clear_wins: list[str] = []
    narrow_wins: list[str] = []
    for part in figures.slices:
        own, leaders = part.systems[system][metric.key], part.systems[leader][metric.key]
        if own.value is not None and not part.too_small:
            values[part.name] = round(own.value, 4)
        if own.best and not leaders.best and leaders.value is not None:
            wins = clear_wins if leaders.clearly_behind else narrow_wins
            wins.append(part.name)
    ordered = sorted(values.items(), key=lambda pair: metric.sort_key(pair[1]))
    return SliceFinding(system, ordered if len(set(values.values())) > 1 else [], clear_wins, narrow_wins)


def _worst_items(gold: Split, system: PlottedSystem, metric: str | None) -> list[WorstItem]:
    """Return the items on which a system's first run is furthest from the gold, by a metric or else the difference."""
    probs, items = system.runs[0], []
    errors = system.values[0][metric] if metric else np.abs(gold.human - probs)[:, 0]
    columns = gold.scale or range(gold.human.shape[1])
    for row in np.argsort(-errors, kind="stable")[:_WORST]:
        shares = [(gold.inputs.labels[at], gold.human[row, at], probs[row, at]) for at in columns]
        if len(shares) > _MOST_LABELS_SHOWN:
            shares = [share for share in shares if max(share[1:]) >= 0.005]
        texts = list(zip(gold.inputs.fields, gold.texts[row], strict=True))
        items.append(WorstItem(gold.uids[row], texts, shares, errors[row]))
    return items


def _plotted(system: System, index: int, figures: TaskFigures, gold: Split) -> PlottedSystem:
    """Return a system's predictions and figures on each scored item of a task, whose `gold` this is."""
    runs, rows = [run.tasks[figures.task.name] for run in system.runs], figures.items
    probs = np.stack([run.probs[rows, : gold.human.shape[1]] for run in runs])
    keys = (figures.task.main_metric, *_WORST_BY)
    values = [
        per_item_values(gold, each, stated_labels(run, rows), keys) for run, each in zip(runs, probs, strict=True)
    ]
    return PlottedSystem(system.name, index, probs, values)


def _section(table: Tabulation, figures: TaskFigures, systems: Sequence[System], width_cm: float) -> Section:
    """Return one task's part of the page, with plots that are `width_cm` wide."""
    gold, metric = figures.task.full.take(figures.items), METRICS[figures.task.main_metric]
    column = {name: row[metric.key] for name, row in figures.systems.items()}
    ranked = {name: each for name, each in column.items() if each.value is not None and name not in table.unranked}
    leader = min(ranked, key=lambda name: metric.sort_key(ranked[name].value), default=None)
    plotted = [
        _plotted(each, index, figures, gold) for index, each in enumerate(systems) if each.name in figures.systems
    ]
    by_slice = [_slice_finding(figures, name, leader) for name in figures.systems] if leader else []
    worst_by = next((key for key in _WORST_BY if key in figures.available), None)
    return Section(
        title=f"{figures.title} (PARTIAL)" if figures.partial else figures.title,
        metric=metric,
        ranked=ranked,
        leader=leader,
        by_slice=[found for found in by_slice if found.figures or found.clear_wins or found.narrow_wins],
        figures=figures,
        scores=panel_of(table, [figures], with_intervals=True),
        slices=[(part, slice_panel(table, figures, part)) for part in figures.slices],
        charts=charts_for(PlotData(figures, gold, plotted, width_cm / _CM_AN_INCH)),
        worst_by=METRICS[worst_by].title if worst_by else "Absolute error",
        worst={system.name: _worst_items(gold, system, worst_by) for system in plotted},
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
        meanings=[MEANINGS[key] for key in metrics],
        caption=caption(table, "Bold"),
        how_to_name_texts=HOW_TO_NAME_TEXTS,
        shorten=shorten,
        fewest_items=FEWEST_ITEMS,
    )
    return Report(html, [chart for section in sections for chart in section.charts], table.warnings)
