"""The report's plots, drawn at the width of a paper's column. Each takes the systems that were scored on one task."""

import textwrap
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dnli_bench.arrays import Floats
from dnli_bench.charts import Chart, colour, literal, panels
from dnli_bench.metrics.per_item import entropy, floored, js_distance
from dnli_bench.tasks.task import Split

_BINS = 5
_CORNERS = np.array([[0.0, 0.0], [0.5, np.sqrt(3) / 2], [1.0, 0.0]])
_MOST_POINTS = 5000
_MARKERS = "os^Dv<>"  # for print in grey
_HUMAN = "#333333"
_DPI = 300
_LINE = 0.15  # inches for a line of text
_CHARACTERS_AN_INCH = 13


@dataclass(frozen=True, eq=False)
class Plotted:
    """`index` is the system's place in the whole report, and gives its colour. `runs` is (runs, n, labels)."""

    name: str
    index: int
    runs: Floats


@dataclass(frozen=True, eq=False)
class Subject:
    """What is plotted for one task, and how many inches wide."""

    task: str
    gold: Split
    is_graded: bool
    systems: list[Plotted]
    width: float

    def chart(self, name: str, caption: str, figure: Figure) -> Chart:
        return Chart(f"{self.task}-{name}", caption, figure, _DPI)

    def label(self, name: str, share: float = 1) -> str:
        """Wrapped to a share of the width."""
        lines = textwrap.wrap(name, max(8, int(self.width * share * _CHARACTERS_AN_INCH)), max_lines=3, placeholder="…")
        return "\n".join(literal(line, 200) for line in lines)

    @property
    def first_run(self) -> str:
        return " Of several runs, the first is shown." * any(len(system.runs) > 1 for system in self.systems)


def entropy_bins(human: Floats, runs: Floats) -> list[tuple[float, float, float]]:
    """(mean human entropy, mean JSD, half the width of its 95% interval) for bins of about as many items each."""
    spread, error = entropy(human), np.mean([js_distance(human, floored(probs)) for probs in runs], axis=0)
    # Items of equal entropy stay together, so that no bin is an accident of their order.
    bins = np.searchsorted(np.quantile(spread, np.arange(1, _BINS) / _BINS), spread)
    groups = [bins == index for index in np.unique(bins)]
    return [(spread[g].mean(), error[g].mean(), 1.96 * error[g].std() / np.sqrt(g.sum())) for g in groups]


def _curves(subject: Subject, extra_lines: int = 0) -> tuple[Figure, Axes]:
    """With room for a legend below."""
    lines = extra_lines + sum(1 + subject.label(system.name).count("\n") for system in subject.systems)
    figure, (axes,) = panels(1, subject.width, 0.66 * subject.width + _LINE * (lines + 1))
    return figure, axes


def _style(system: Plotted) -> dict[str, Any]:
    return {"color": colour(system.index), "marker": _MARKERS[system.index % len(_MARKERS)]}


def _error_by_entropy(subject: Subject) -> Chart:
    figure, axes = _curves(subject)
    for system in subject.systems:
        x, y, half = zip(*entropy_bins(subject.gold.human, system.runs), strict=True)
        axes.errorbar(x, y, half, capsize=2, label=subject.label(system.name), **_style(system))
    axes.set(xlabel="Entropy of the human votes (nats)", ylabel="JSD (lower is better)", ylim=(0, None))
    figure.legend(loc="outside lower left", frameon=False)
    caption = (
        "Error by how far people disagree, from agreement on the left: mean JSD with its 95% interval. Lower is better."
    )
    return subject.chart("error-by-entropy", caption, figure)


def _entropy_quantiles(subject: Subject) -> Chart:
    figure, axes = _curves(subject, extra_lines=1)
    levels = np.linspace(0, 1, 201)
    axes.plot(levels, np.quantile(entropy(subject.gold.human), levels), "--", color=_HUMAN, label="Human", zorder=3)
    for system in subject.systems:
        curve = np.quantile(entropy(np.concatenate(system.runs)), levels)
        axes.plot(levels, curve, markevery=40, label=subject.label(system.name), **_style(system))
    axes.set(xlabel="Quantile of items", ylabel="Entropy (nats)")
    figure.legend(loc="outside lower left", frameon=False)
    caption = "How unsure each system is. Closer to the dashed curve is better: below it, a system is too sure."
    return subject.chart("entropy-quantiles", caption, figure)


def _cloud(axes: Axes, points: Floats, shade: str) -> None:
    """Points are (n, 2). As an image, thousands of them keep a PDF small."""
    size, alpha = (2.5, 0.35) if len(points) > 300 else (7, 0.6)
    shown = points[:: 1 + len(points) // _MOST_POINTS]
    axes.scatter(shown[:, 0], shown[:, 1], size, shade, alpha=alpha, lw=0, rasterized=True, clip_on=False)


def _against_human(subject: Subject) -> Chart:
    """Three labels get a panel each; any other number share one."""
    human, labels = subject.gold.human, subject.gold.inputs.labels
    by_label = human.shape[1] == len(_CORNERS)
    columns = len(labels) if by_label else min(2, len(subject.systems))
    count, side = len(subject.systems) * (columns if by_label else 1), subject.width / columns
    figure, axes = panels(count, side, side + _LINE * (1 + 1 / -(-count // columns)), columns)
    for place, each in enumerate(axes):
        system = subject.systems[place // columns if by_label else place]
        chosen = [place % columns] if by_label else list(range(human.shape[1]))
        points = np.column_stack([human[:, chosen].ravel("F"), system.runs[0][:, chosen].ravel("F")])
        _cloud(each, points, colour(system.index))
        each.plot([0, 1], [0, 1], "--", color=_HUMAN, lw=0.7)
        each.set(xticks=[0, 1], yticks=[0, 1])
        if not by_label:
            each.set_title(subject.label(system.name, 0.85 / columns))
        elif place % columns == 1:
            each.set_title(subject.label(system.name, 0.9))
        if by_label and place >= count - columns:
            each.set_xlabel(literal(labels[place % columns], 14))
    figure.supxlabel("Human probability")
    figure.supylabel("Predicted")
    caption = "Predicted against human probability, a point for each item and label. Closer to the diagonal is better."
    return subject.chart("against-human", caption + subject.first_run, figure)


def _triangle(subject: Subject) -> Chart:
    clouds = [("Human", subject.gold.human, _HUMAN)]
    clouds += [(system.name, system.runs[0], colour(system.index)) for system in subject.systems]
    figure, axes = panels(len(clouds), subject.width / 2, subject.width / 2 + _LINE, columns=2)
    for each, (name, probs, shade) in zip(axes, clouds, strict=True):
        each.fill(*_CORNERS.T, fill=False, color="#999999", lw=0.6)
        _cloud(each, probs @ _CORNERS, shade)
        for (x, y), label, side in zip(_CORNERS, subject.gold.inputs.labels, ("left", "center", "right"), strict=True):
            each.text(x, y + (0.03 if y else -0.1), literal(label, 13), ha=side, fontsize=6.5)
        each.set(aspect="equal", xlim=(-0.02, 1.02), ylim=(-0.13, 0.97))
        each.set_title(subject.label(name, 0.5))
        each.set_axis_off()
    caption = "The label triangle: a corner is certainty, the centre an even split. More like Human is better."
    return subject.chart("triangle", caption + subject.first_run, figure)


def charts_for(subject: Subject) -> list[Chart]:
    """Gold that is one probability has no entropy, and only three labels make a triangle."""
    plots = [_against_human] if subject.is_graded else [_error_by_entropy, _entropy_quantiles, _against_human]
    plots += [_triangle] * (subject.gold.human.shape[1] == len(_CORNERS))
    with matplotlib.rc_context(
        {"font.size": 8, "axes.titlesize": 8, "figure.labelsize": 8, "lines.linewidth": 1.1, "lines.markersize": 3}
    ):
        charts = [plot(subject) for plot in plots]
    for axes in (axes for chart in charts for axes in chart.figure.axes):
        axes.tick_params(labelsize=7, length=2, pad=2)
    return charts
