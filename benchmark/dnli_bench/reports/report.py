"""The report: each task's plots, the facts behind its findings, and its worst items. The prose is in `templates`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from dnli_bench.data import Floats, PerItem
from dnli_bench.data.multi_label import check_one_label
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, Split
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import quoted
from dnli_bench.metrics.catalogue import (
    ANNOTATOR_ERROR,
    MEANINGS,
    METRICS,
    Metric,
    entropy,
    per_item_values,
    scale_positions,
)
from dnli_bench.metrics.statistics import sample_rows
from dnli_bench.predictions.systems import System
from dnli_bench.reports.charts import Chart, colour, fitted, font_families, panels
from dnli_bench.reports.figures import Figure, SliceFigures, Tabulation, TaskFigures, tabulate
from dnli_bench.reports.pages import render
from dnli_bench.reports.table import Panel, caption, panel_of, slice_panel
from dnli_bench.scoring.scores import stated_labels
from dnli_bench.scoring.slices import FEWEST_ITEMS, By

_FEW_VOTES = 30
_FEWEST_FOR_INTERVAL = 10
_BINS = 5
_DRAWS = 4000  # items' worth
_MOST_POINTS = 5000
_MOST_SLICES = 50
_WHOLE_NAME = 300

_CORNERS = np.array([[0.0, 0.0], [0.5, np.sqrt(3) / 2], [1.0, 0.0]])
_MARKERS = "os^Dv<>"  # for print in grey
_HUMAN = "#333333"
_FONT_SIZE = 8
_DPI = 300
_LINE = 0.15  # inches for a line of text
_LEGEND_HANDLE = 0.5  # inches

_WORST = 10
_WORST_BY = ("wasserstein", "kl")  # the first that suits the gold; only Wasserstein knows a near miss from a far one
_MOST_LABELS_SHOWN = 12
_CM_AN_INCH = 2.54


def _steps(gold: Split) -> Floats:
    """Return where the label of each column lies on the gold's scale, whose lowest label is at 0."""
    steps: Floats = scale_positions(gold)[np.argsort(gold.scale or ())] - scale_positions(gold)[0]
    return steps


def _spread(gold: Split, probs: Floats) -> PerItem:
    """Return each row's entropy or, if the gold is on a scale, its standard deviation in steps."""
    if gold.scale is None:
        return entropy(probs)
    distances = _steps(gold) - (probs @ _steps(gold))[:, None]
    deviations: PerItem = np.sqrt((probs * distances**2).sum(axis=1))
    return deviations


def _error_bins(spreads: PerItem, errors: PerItem) -> list[tuple[float, float, float]]:
    """Group items by their spread: one bin for each value if there are few, and else fifths of the items.

    Each bin gives its mean spread, its mean error, and half the width of that error's 95% interval, or NaN. Items of
    equal spread stay together, so that no bin is an accident of their order.
    """
    spreads = spreads.round(9)
    edges = np.unique(spreads)
    if len(edges) > _BINS:
        edges = np.quantile(spreads, np.arange(1, _BINS) / _BINS)
    bins, found = np.searchsorted(edges, spreads), []
    for index in np.unique(bins):
        inside = errors[bins == index]
        margin = 1.96 * inside.std(ddof=1) / np.sqrt(len(inside)) if len(inside) >= _FEWEST_FOR_INTERVAL else np.nan
        found.append((float(spreads[bins == index].mean()), float(inside.mean()), float(margin)))
    return found


@dataclass(frozen=True, eq=False)
class PlottedSystem:
    """A system's `runs` as (runs, n, labels), and each run's `values` of every metric that is a mean over items.

    `index` is its place in the whole report, and gives its colour.
    """

    name: str
    index: int
    runs: Floats
    values: list[dict[str, PerItem]]


@dataclass(frozen=True, eq=False)
class PlotData:
    """What the plots of one task draw, and their `width` in inches."""

    figures: TaskFigures
    gold: Split
    systems: list[PlottedSystem]
    width: float

    @property
    def metric(self) -> Metric:
        return METRICS[self.figures.task.main_metric]

    @property
    def has_few_votes(self) -> bool:
        """Whether items have so few votes that their shares look surer than the people are."""
        return self.gold.vote_totals is not None and bool(np.median(self.gold.vote_totals) < _FEW_VOTES)

    def like_the_votes(self, probs: Floats) -> Floats:
        """Return predictions in a form that can be set beside the shares of the votes.

        With few votes, these are the shares of as many votes, drawn from each prediction several times over.
        """
        if self.gold.vote_totals is None or not self.has_few_votes:
            return probs
        rows = np.tile(np.arange(len(probs)), 1 + _DRAWS // len(probs))
        votes = self.gold.vote_totals[rows].round().clip(1, 1e9).astype(int)
        drawn = np.random.default_rng(0).multinomial(votes, probs[rows] / probs[rows].sum(axis=1, keepdims=True))
        shares: Floats = drawn / votes[:, None]
        return shares


@dataclass
class PlotNames:
    """Users' names as one plot draws them. A name with no room or no font gets a stand-in, which `key` explains."""

    key: list[str] = field(default_factory=list)

    def drawn(self, name: str, stand_in: str, inches: float, lines: int = 3, points: float = _FONT_SIZE) -> str:
        """Return `name` wrapped to fit `lines` of this width, or else `stand_in`, which the key then explains."""
        if text := fitted(name, inches, points, lines):
            return text
        sentence = f"{stand_in} is {quoted(name, _WHOLE_NAME)}."
        if sentence not in self.key:
            self.key.append(sentence)
        return stand_in

    def system(self, system: PlottedSystem, inches: float) -> str:
        """Return a system's name as it is drawn in this width."""
        return self.drawn(system.name, f"System {system.index + 1}", inches)

    def labels(self, labels: Sequence[str], inches: float, lines: int = 1, points: float = _FONT_SIZE) -> list[str]:
        """Return the labels' names as they are drawn in this width."""
        return [self.drawn(label, f"Label {number}", inches, lines, points) for number, label in enumerate(labels, 1)]


def _chart(data: PlotData, name: str, figure: Canvas, names: PlotNames, **facts: Any) -> Chart:
    """Return a finished chart. Its caption is made from the `facts`, and ends with the key to any stand-in names."""
    caption = render("plot_caption.txt", plot=name, data=data, key=names.key, most_points=_MOST_POINTS, **facts)
    return Chart(f"{data.figures.task.name}-{name}", caption, figure, _DPI, tuple(names.key))


def _line_counts(texts: Sequence[str]) -> list[int]:
    return [1 + text.count("\n") for text in texts]


def _with_legend(data: PlotData, names: PlotNames, height: float) -> tuple[Canvas, Axes, list[dict[str, Any]]]:
    """Return a figure of one panel with room for a legend below, and the style in which to draw each system."""
    labels = [names.system(system, data.width - _LEGEND_HANDLE) for system in data.systems]
    figure, (axes,) = panels(1, data.width, height + _LINE * (sum(_line_counts(labels)) + 1))
    styles = [
        {"label": label, "color": colour(system.index), "marker": _MARKERS[system.index % len(_MARKERS)]}
        for system, label in zip(data.systems, labels, strict=True)
    ]
    return figure, axes, styles


def _spread_words(data: PlotData) -> tuple[str, str, str]:
    """Return three words for the gold's measure of spread: one for file names, its title, and its unit."""
    if data.gold.scale:
        return "spread", "Standard deviation", "steps"
    return "entropy", "Entropy", "nats"


def _by_slice(data: PlotData) -> Chart:
    """Draw each system's main metric on each slice, with its interval. Of very many slices, the largest are drawn."""
    names, metric = PlotNames(), data.metric
    largest = {part.name for part in sorted(data.figures.slices, key=lambda part: -part.n)[:_MOST_SLICES]}
    slices = [part for part in data.figures.slices if part.name in largest]
    ticks = [
        names.drawn(part.name, f"Slice {number}", data.width / 3, lines=2, points=7) + f"\nn = {part.n:,}"
        for number, part in enumerate(slices, 1)
    ]
    slice_height = max(0.09 * len(data.systems), _LINE * max(_line_counts(ticks))) + 0.1
    figure, axes, styles = _with_legend(data, names, 0.5 + slice_height * len(slices))
    offsets = 0.7 * ((np.arange(len(styles)) + 0.5) / len(styles) - 0.5)
    for system, style, offset in zip(data.systems, styles, offsets, strict=True):
        figures = [part.systems[system.name][metric.key] for part in slices]
        places = np.arange(len(slices)) + offset
        axes.plot(np.array([figure.value for figure in figures], dtype=float), places, linestyle="", **style)
        low, high = np.transpose([figure.ci or (np.nan, np.nan) for figure in figures])
        axes.hlines(places, low, high, style["color"])
    axes.set_yticks(range(len(slices)), ticks)
    axes.set(xlabel=f"{metric.title} ({metric.better} is better)", ylim=(len(slices) - 0.5, -0.5))
    figure.legend(loc="outside lower left", frameon=False)
    return _chart(data, "by-slice", figure, names, slices=slices)


def _error_by_spread(data: PlotData) -> Chart:
    """Draw each system's main metric against how far people disagree on an item."""
    names, metric, (word, measure, unit) = PlotNames(), data.metric, _spread_words(data)
    figure, axes, styles = _with_legend(data, names, 0.66 * data.width)
    human, is_binned = _spread(data.gold, data.gold.human), len(data.gold) >= FEWEST_ITEMS
    for system, style in zip(data.systems, styles, strict=True):
        errors = np.mean([run[metric.key] for run in system.values], axis=0)
        if is_binned:
            x, y, margins = np.transpose(_error_bins(human, errors))
            axes.errorbar(x, y, margins, capsize=2, **style)
        else:
            axes.plot(human, errors, linestyle="", clip_on=False, **style)
    axes.set(
        xlabel=f"{measure} of the votes ({unit})", ylabel=f"{metric.title} ({metric.better} is better)", ylim=(0, None)
    )
    figure.legend(loc="outside lower left", frameon=False)
    return _chart(data, f"error-by-{word}", figure, names, is_binned=is_binned, fewest=_FEWEST_FOR_INTERVAL)


def _spread_quantiles(data: PlotData) -> Chart:
    """Draw the quantiles of each system's spread beside those of the votes, to show who is surer."""
    names, gold, (word, measure, unit) = PlotNames(), data.gold, _spread_words(data)
    figure, axes, styles = _with_legend(data, names, 0.66 * data.width + _LINE)
    levels = np.linspace(0, 1, 201)

    def curve(probs: Floats) -> Floats:
        return np.quantile(_spread(gold, probs), levels, method="inverted_cdf")

    axes.plot(levels, curve(gold.human), "--", color=_HUMAN, label="Human", zorder=3)
    for system, style in zip(data.systems, styles, strict=True):
        runs = [data.like_the_votes(probs) for probs in system.runs]
        axes.plot(levels, curve(np.concatenate(runs)), markevery=40, **style)
    axes.set(xlabel="Share of items, from the surest", ylabel=f"{measure} ({unit})")
    figure.legend(loc="outside lower left", frameon=False)
    return _chart(data, f"{word}-quantiles", figure, names)


def _scatter(axes: Axes, points: Floats, shade: str) -> None:
    """Draw points of shape (n, 2). They are drawn as an image, so that thousands of them keep a PDF small."""
    size, alpha = (2.5, 0.35) if len(points) > 300 else (7, 0.6)
    shown = points[sample_rows(len(points), _MOST_POINTS)]
    axes.scatter(shown[:, 0], shown[:, 1], size, shade, alpha=alpha, lw=0, rasterized=True, clip_on=False)


def _circles(axes: Axes, points: Floats, shade: str) -> None:
    """Draw a circle at each distinct point of (n, 2), whose area is the share of the points that lie there."""
    distinct, counts = np.unique(points.round(9), axis=0, return_counts=True)
    axes.scatter(distinct[:, 0], distinct[:, 1], 400 * counts / len(points), shade, alpha=0.6, lw=0, clip_on=False)


def _against_diagonal(axes: Axes, human: Floats, model: Floats, system: PlottedSystem, top: float = 1) -> None:
    """Draw predicted against human values from 0 to `top`, with the diagonal on which they would agree."""
    _scatter(axes, np.column_stack([human.ravel(), model.ravel()]), colour(system.index))
    axes.plot([0, top], [0, top], "--", color=_HUMAN, lw=0.7)
    axes.set(xticks=[0, top], yticks=[0, top])


def _against_human_by_label(data: PlotData) -> Chart:
    """Draw predicted against human probability, with a row per system and a panel for each of 3 labels."""
    names, side, human = PlotNames(), data.width / 3, data.gold.human
    titles = [names.system(system, 0.75 * data.width) for system in data.systems]
    labels = names.labels(data.gold.inputs.labels, 0.85 * side, lines=2)
    height = side + _LINE * (max(_line_counts(titles)) + max(_line_counts(labels)) / len(titles))
    figure, axes = panels(3 * len(titles), side, height, columns=3)
    for row, (system, title) in enumerate(zip(data.systems, titles, strict=True)):
        for column in range(3):
            _against_diagonal(axes[3 * row + column], human[:, column], system.runs[0][:, column], system)
        axes[3 * row + 1].set_title(title)
    for each, label in zip(axes[-3:], labels, strict=True):
        each.set_xlabel(label)
    figure.supxlabel("Human probability")
    figure.supylabel("Predicted")
    return _chart(data, "against-human", figure, names)


def _against_human(data: PlotData) -> Chart:
    """Draw predicted against human probability, with a panel for each system.

    A scale is shown by its mean. Of two labels only one is shown, as the other mirrors it.
    """
    names, gold = PlotNames(), data.gold
    columns = min(2, len(data.systems))
    side, rows = data.width / columns, math.ceil(len(data.systems) / columns)
    titles = [names.system(system, side - 0.35) for system in data.systems]
    figure, axes = panels(len(titles), side, side + _LINE * (max(_line_counts(titles)) + 1 / rows), columns)
    shown = slice(1, 2) if gold.human.shape[1] == 2 else slice(None)
    for each, system, title in zip(axes, data.systems, titles, strict=True):
        if gold.scale:
            steps = _steps(gold)
            _against_diagonal(each, gold.human @ steps, system.runs[0] @ steps, system, steps.max())
            each.set(xticklabels=["low", "high"], yticklabels=["low", "high"])
        else:
            _against_diagonal(each, gold.human[:, shown], system.runs[0][:, shown], system)
        each.set_title(title)
    figure.supxlabel("Human mean" if gold.scale else "Human probability")
    figure.supylabel("Predicted")
    return _chart(data, "against-human", figure, names)


def _triangle(data: PlotData) -> Chart:
    """Draw the votes and each system's predictions in the triangle whose corners are the three labels."""
    names, side = PlotNames(), data.width / 2
    clouds = [("Human", data.gold.human, _HUMAN)]
    for system in data.systems:
        clouds.append((names.system(system, side - 0.15), data.like_the_votes(system.runs[0]), colour(system.index)))
    draw = _circles if data.has_few_votes else _scatter
    gap = 0.13 if data.has_few_votes else 0.03  # a circle on a corner must not cover its label
    labels = names.labels(data.gold.inputs.labels, 0.45 * side, points=6.5)
    figure, axes = panels(
        len(clouds), side, side + _LINE * max(_line_counts([title for title, _, _ in clouds])), columns=2
    )
    for each, (title, probs, shade) in zip(axes, clouds, strict=True):
        each.fill(*_CORNERS.T, fill=False, color="#999999", lw=0.6)
        draw(each, probs @ _CORNERS, shade)
        for (x, y), label, align in zip(_CORNERS, labels, ("left", "center", "right"), strict=True):
            each.text(x, y + (gap if y else -gap - 0.07), label, ha=align, fontsize=6.5)
        each.set(aspect="equal", xlim=(-gap, 1 + gap), ylim=(-gap - 0.1, 0.94 + gap))
        each.set_title(title)
        each.set_axis_off()
    return _chart(data, "triangle", figure, names)


def charts_for(data: PlotData) -> list[Chart]:
    """Draw the plots that suit the gold: one probability has no spread, and only three labels make a triangle."""
    gold, plots = data.gold, []
    has_three_labels = gold.human.shape[1] == len(_CORNERS)
    if data.figures.slices:
        plots.append(_by_slice)
    if gold.human.shape[1] > 1:
        plots += [_error_by_spread, _spread_quantiles]
    plots.append(_against_human_by_label if has_three_labels and not gold.scale else _against_human)
    if has_three_labels:
        plots.append(_triangle)
    texts = [*gold.inputs.labels, *(each.name for each in data.systems), *(s.name for s in data.figures.slices)]
    style: Any = dict.fromkeys(["font.size", "axes.titlesize", "figure.labelsize"], _FONT_SIZE)
    style |= {"font.family": font_families(texts), "lines.linewidth": 1.1, "lines.markersize": 3}
    with matplotlib.rc_context(style):
        charts = [plot(data) for plot in plots]
    for axes in (axes for chart in charts for axes in chart.figure.axes):
        axes.tick_params(labelsize=7, length=2, pad=2)
    return charts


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
    for task in (aligned.task for system in systems for aligned in system.runs[0].tasks.values()):
        check_one_label(task, "`report`")
        if task.main_metric == ANNOTATOR_ERROR:
            raise UsageError(
                f"`report` plots distributions, and {task.name} is ranked by {ANNOTATOR_ERROR}. Use `dnli-bench "
                "table`, or give its votes to --gold."
            )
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
