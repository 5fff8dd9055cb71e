"""Measuring how far a distribution is spread, and grouping errors by the spread of the votes, for two of the plots.

The data that the plots of one task draw, and the names that they draw it under.

The report's plots, drawn at the width of a paper's column. Each takes the systems that were scored on one task.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dnli_bench.data import Floats, PerItem
from dnli_bench.data.task import Split
from dnli_bench.io.messages import quoted
from dnli_bench.metrics.catalogue import METRICS, entropy, per_item_values
from dnli_bench.metrics.statistics import sample_rows
from dnli_bench.reports.charts import Chart, colour, fitted, font_families, panels
from dnli_bench.reports.figures import TaskFigures
from dnli_bench.scoring.slices import FEWEST_ITEMS

FEWEST_FOR_INTERVAL = 10

_BINS = 5
_DRAWS = 4000  # items' worth


class Bin(NamedTuple):
    """Items of like spread: their mean spread, their mean error, and half the width of its 95% interval, or NaN."""

    spread: float
    error: float
    margin: float


def mean_step(gold: Split, probs: Floats) -> PerItem:
    """Return the mean of each row of (n, labels) on the gold's scale, whose lowest step is 0."""
    means: PerItem = probs @ np.argsort(gold.scale or ())
    return means


def spread(gold: Split, probs: Floats) -> PerItem:
    """Return each row's entropy or, if the gold is on a scale, its standard deviation in steps."""
    if gold.scale is None:
        return entropy(probs)
    distances = np.argsort(gold.scale) - mean_step(gold, probs)[:, None]
    deviations: PerItem = np.sqrt((probs * distances**2).sum(axis=1))
    return deviations


def as_drawn_votes(probs: Floats, vote_totals: Floats) -> Floats:
    """Draw from each prediction as many votes as its item has, several times over, and return their shares."""
    rows = np.tile(np.arange(len(probs)), 1 + _DRAWS // len(probs))
    votes = vote_totals[rows].round().clip(1, 1e9).astype(int)
    drawn = np.random.default_rng(0).multinomial(votes, probs[rows] / probs[rows].sum(axis=1, keepdims=True))
    shares: Floats = drawn / votes[:, None]
    return shares


def error_bins(spreads: PerItem, errors: PerItem) -> list[Bin]:
    """Group items by their spread: one bin for each value if there are few, and else fifths of the items.

    Items of equal spread stay together, so that no bin is an accident of their order.
    """
    spreads = spreads.round(9)
    edges = np.unique(spreads)
    if len(edges) > _BINS:
        edges = np.quantile(spreads, np.arange(1, _BINS) / _BINS)
    bins, found = np.searchsorted(edges, spreads), []
    for index in np.unique(bins):
        inside = errors[bins == index]
        margin = 1.96 * inside.std(ddof=1) / np.sqrt(len(inside)) if len(inside) >= FEWEST_FOR_INTERVAL else np.nan
        found.append(Bin(float(spreads[bins == index].mean()), float(inside.mean()), float(margin)))
    return found


FONT_SIZE = 8

_FEW_VOTES = 30
_WHOLE_NAME = 300


@dataclass(frozen=True, eq=False)
class PlottedSystem:
    """A system's `runs`, as (runs, n, labels). `index` is its place in the whole report, and gives its colour."""

    name: str
    index: int
    runs: Floats


@dataclass(frozen=True, eq=False)
class PlotData:
    """What the plots of one task draw, and their `width` in inches. `figures` has the task's main metric first."""

    figures: TaskFigures
    gold: Split
    systems: list[PlottedSystem]
    width: float

    @property
    def metric(self) -> str:
        return self.figures.metrics[0]

    @property
    def label_order(self) -> list[int]:
        """The columns of the gold, from the lowest step to the highest if they are a scale."""
        return list(self.gold.scale or range(self.gold.human.shape[1]))

    @property
    def has_few_votes(self) -> bool:
        """Whether items have so few votes that their shares look surer than the people are."""
        return self.gold.vote_totals is not None and bool(np.median(self.gold.vote_totals) < _FEW_VOTES)

    def errors(self, probs: Floats, metric: str) -> PerItem:
        """Return each item's figure, for a metric that is a distance between distributions."""
        return per_item_values(self.gold, probs, probs.argmax(axis=1))[metric]


@dataclass
class PlotNames:
    """Users' names as one plot draws them. A name with no room or no font gets a stand-in, which `key` explains."""

    key: list[str] = field(default_factory=list)

    def drawn(self, name: str, stand_in: str, inches: float, lines: int = 3, points: float = FONT_SIZE) -> str:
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

    def labels(self, labels: Sequence[str], inches: float, lines: int = 1, points: float = FONT_SIZE) -> list[str]:
        """Return the labels' names as they are drawn in this width."""
        return [self.drawn(label, f"Label {number}", inches, lines, points) for number, label in enumerate(labels, 1)]


_CORNERS = np.array([[0.0, 0.0], [0.5, np.sqrt(3) / 2], [1.0, 0.0]])
_MOST_POINTS = 5000
_MOST_SLICES = 15
_MARKERS = "os^Dv<>"  # for print in grey
_HUMAN = "#333333"
_DPI = 300
_LINE = 0.15  # inches for a line of text
_LEGEND_HANDLE = 0.5  # inches


def _chart(data: PlotData, name: str, figure: Figure, names: PlotNames, *sentences: str) -> Chart:
    """Return a finished chart, whose caption is the `sentences` followed by the key to any stand-in names."""
    caption = " ".join(filter(None, [*sentences, *names.key]))
    return Chart(f"{data.figures.task.name}-{name}", caption, figure, _DPI, tuple(names.key))


def _first_run_note(data: PlotData) -> str:
    return "Of several runs, the first is shown." if any(len(each.runs) > 1 for each in data.systems) else ""


def _line_counts(texts: Sequence[str]) -> list[int]:
    return [1 + text.count("\n") for text in texts]


def _with_legend(data: PlotData, names: PlotNames, height: float) -> tuple[Figure, Axes, list[dict[str, Any]]]:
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
    """Draw each system's main metric on each slice, with its interval."""
    names, slices, metric = PlotNames(), data.figures.slices, METRICS[data.metric]
    ticks = [
        names.drawn(part.name, f"Slice {number}", data.width / 3, lines=2, points=7) + f"\nn = {part.n:,}"
        for number, part in enumerate(slices, 1)
    ]
    slice_height = max(0.09 * len(data.systems), _LINE * max(_line_counts(ticks))) + 0.1
    figure, axes, styles = _with_legend(data, names, 0.5 + slice_height * len(slices))
    offsets = 0.7 * ((np.arange(len(styles)) + 0.5) / len(styles) - 0.5)
    for system, style, offset in zip(data.systems, styles, offsets, strict=True):
        figures = [part.systems[system.name][data.metric] for part in slices]
        places = np.arange(len(slices)) + offset
        axes.plot(np.array([figure.value for figure in figures], dtype=float), places, linestyle="", **style)
        low, high = np.transpose([figure.ci or (np.nan, np.nan) for figure in figures])
        axes.hlines(places, low, high, style["color"])
    axes.set_yticks(range(len(slices)), ticks)
    axes.set(xlabel=f"{metric.title} ({metric.better} is better)", ylim=(len(slices) - 0.5, -0.5))
    figure.legend(loc="outside lower left", frameon=False)
    return _chart(data, "by-slice", figure, names, f"{metric.title} on each slice, with its 95% interval.")


def _error_by_spread(data: PlotData) -> Chart:
    """Draw each system's error against how far people disagree on an item."""
    names, title, (word, measure, unit) = PlotNames(), METRICS[data.metric].title, _spread_words(data)
    figure, axes, styles = _with_legend(data, names, 0.66 * data.width)
    human, is_binned = spread(data.gold, data.gold.human), len(data.gold) >= FEWEST_ITEMS
    for system, style in zip(data.systems, styles, strict=True):
        errors = np.mean([data.errors(probs, data.metric) for probs in system.runs], axis=0)
        if is_binned:
            x, y, margins = np.transpose(error_bins(human, errors))
            axes.errorbar(x, y, margins, capsize=2, **style)
        else:
            axes.plot(human, errors, linestyle="", clip_on=False, **style)
    axes.set(xlabel=f"{measure} of the votes ({unit})", ylabel=f"{title} (lower is better)", ylim=(0, None))
    figure.legend(loc="outside lower left", frameon=False)
    sentences = ["Error by how far people disagree, from agreement on the left."]
    if is_binned:
        sentences.append(
            f"A point is the mean over items of like {word}, with a 95% interval if there are {FEWEST_FOR_INTERVAL} "
            "or more."
        )
    else:
        sentences.append("A point is one item.")
    if data.has_few_votes:
        sentences.append("With so few votes, an item can look agreed or disputed by luck, which bends the trend.")
    return _chart(data, f"error-by-{word}", figure, names, *sentences)


def _spread_quantiles(data: PlotData) -> Chart:
    """Draw the quantiles of each system's spread beside those of the votes, to show who is surer."""
    names, gold, (word, measure, unit) = PlotNames(), data.gold, _spread_words(data)
    figure, axes, styles = _with_legend(data, names, 0.66 * data.width + _LINE)
    levels = np.linspace(0, 1, 201)

    def curve(probs: Floats) -> Floats:
        return np.quantile(spread(gold, probs), levels, method="inverted_cdf")

    axes.plot(levels, curve(gold.human), "--", color=_HUMAN, label="Human", zorder=3)
    for system, style in zip(data.systems, styles, strict=True):
        runs = list(system.runs)
        if data.has_few_votes and gold.vote_totals is not None:
            runs = [as_drawn_votes(probs, gold.vote_totals) for probs in runs]
        axes.plot(levels, curve(np.concatenate(runs)), markevery=40, **style)
    axes.set(xlabel="Share of items, from the surest", ylabel=f"{measure} ({unit})")
    figure.legend(loc="outside lower left", frameon=False)
    sentences = ["How unsure each system is. Below the dashed curve, it is surer than the votes, and above, less sure."]
    if data.has_few_votes:
        sentences.append(
            "A few votes look surer than the people are, so a system's curve is of as many votes, drawn from its "
            "predictions."
        )
    elif gold.vote_totals is None:
        sentences.append("If the gold's shares come from a few votes, even a perfect predictor lies above the curve.")
    return _chart(data, f"{word}-quantiles", figure, names, *sentences)


def _scatter(axes: Axes, points: Floats, shade: str) -> None:
    """Draw points of shape (n, 2). They are drawn as an image, so that thousands of them keep a PDF small."""
    size, alpha = (2.5, 0.35) if len(points) > 300 else (7, 0.6)
    shown = points[sample_rows(len(points), _MOST_POINTS)]
    axes.scatter(shown[:, 0], shown[:, 1], size, shade, alpha=alpha, lw=0, rasterized=True, clip_on=False)


def _against_diagonal(axes: Axes, human: Floats, model: Floats, system: PlottedSystem, top: int = 1) -> None:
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
    caption = "Predicted against human probability, a point for each item and label. Closer to the diagonal is better."
    return _chart(data, "against-human", figure, names, caption, _first_run_note(data))


def _against_human(data: PlotData) -> Chart:
    """Draw predicted against human probability, with a panel for each system.

    A scale is shown by its mean. Of two labels only one is shown, as the other mirrors it.
    """
    names, gold, labels = PlotNames(), data.gold, data.gold.inputs.labels
    columns = min(2, len(data.systems))
    side, rows = data.width / columns, math.ceil(len(data.systems) / columns)
    titles = [names.system(system, side - 0.35) for system in data.systems]
    figure, axes = panels(len(titles), side, side + _LINE * (max(_line_counts(titles)) + 1 / rows), columns)
    shown = slice(1, 2) if len(labels) == 2 else slice(None)
    for each, system, title in zip(axes, data.systems, titles, strict=True):
        if gold.scale:
            _against_diagonal(
                each, mean_step(gold, gold.human), mean_step(gold, system.runs[0]), system, len(labels) - 1
            )
            each.set(xticklabels=["low", "high"], yticklabels=["low", "high"])
        else:
            _against_diagonal(each, gold.human[:, shown], system.runs[0][:, shown], system)
        each.set_title(title)
    if gold.scale:
        low, high = (quoted(labels[gold.scale[end]]) for end in (0, -1))
        what = f"mean on the scale from {low} to {high}, a point for each item"
    elif len(labels) == 2:
        what = f"probability of {quoted(labels[1])}, a point for each item"
    elif gold.kind == "graded":
        what = "probability, a point for each item"
    else:
        what = "probability, a point for each item and label"
    figure.supxlabel("Human mean" if gold.scale else "Human probability")
    figure.supylabel("Predicted")
    caption = f"Predicted against human {what}. Closer to the diagonal is better."
    return _chart(data, "against-human", figure, names, caption, _first_run_note(data))


def _triangle(data: PlotData) -> Chart:
    """Draw the votes and each system's predictions in the triangle whose corners are the three labels."""
    names, side = PlotNames(), data.width / 2
    clouds = [("Human", data.gold.human, _HUMAN)]
    clouds += [(names.system(each, side - 0.15), each.runs[0], colour(each.index)) for each in data.systems]
    labels = names.labels(data.gold.inputs.labels, 0.45 * side, points=6.5)
    figure, axes = panels(
        len(clouds), side, side + _LINE * max(_line_counts([title for title, _, _ in clouds])), columns=2
    )
    for each, (title, probs, shade) in zip(axes, clouds, strict=True):
        each.fill(*_CORNERS.T, fill=False, color="#999999", lw=0.6)
        _scatter(each, probs @ _CORNERS, shade)
        for (x, y), label, align in zip(_CORNERS, labels, ("left", "center", "right"), strict=True):
            each.text(x, y + (0.03 if y else -0.1), label, ha=align, fontsize=6.5)
        each.set(aspect="equal", xlim=(-0.02, 1.02), ylim=(-0.13, 0.97))
        each.set_title(title)
        each.set_axis_off()
    sentences = ["The label triangle: a corner is certainty, the centre an even split."]
    if data.has_few_votes:
        sentences.append("A few votes can fall on few points only, so Human's points may hide each other.")
    else:
        sentences.append("More like Human is better.")
    return _chart(data, "triangle", figure, names, *sentences, _first_run_note(data))


def charts_for(data: PlotData) -> list[Chart]:
    """Draw the plots that suit the gold: one probability has no spread, and only three labels make a triangle."""
    gold, plots = data.gold, []
    has_three_labels = gold.human.shape[1] == len(_CORNERS)
    if 0 < len(data.figures.slices) <= _MOST_SLICES:
        plots.append(_by_slice)
    if gold.kind != "graded":
        plots += [_error_by_spread, _spread_quantiles]
    plots.append(_against_human_by_label if has_three_labels and not gold.scale else _against_human)
    if has_three_labels:
        plots.append(_triangle)
    texts = [*gold.inputs.labels, *(each.name for each in data.systems), *(s.name for s in data.figures.slices)]
    style: Any = dict.fromkeys(["font.size", "axes.titlesize", "figure.labelsize"], FONT_SIZE)
    style |= {"font.family": font_families(texts), "lines.linewidth": 1.1, "lines.markersize": 3}
    with matplotlib.rc_context(style):
        charts = [plot(data) for plot in plots]
    for axes in (axes for chart in charts for axes in chart.figure.axes):
        axes.tick_params(labelsize=7, length=2, pad=2)
    return charts
