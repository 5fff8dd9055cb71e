"""The report's plots. Each takes the systems that were scored on one task."""

from dataclasses import dataclass

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.charts import Chart, colour, literal, panels
from dnli_bench.metrics.per_item import entropy, floored, js_distance
from dnli_bench.tasks.task import Split

_BINS = 5
_CORNERS = np.array([[0.0, 0.0], [0.5, np.sqrt(3) / 2], [1.0, 0.0]])
_MOST_POINTS = 5000


@dataclass(frozen=True, eq=False)
class Plotted:
    name: str
    gold: Split
    probs: Floats


def entropy_bins(system: Plotted) -> list[tuple[float, float, float]]:
    """(mean human entropy, mean JSD, half the width of its 95% interval) for bins of about as many items each."""
    spread, error = entropy(system.gold.human), js_distance(system.gold.human, floored(system.probs))
    # Items of equal entropy stay together, so that no bin is an accident of their order.
    bins = np.searchsorted(np.quantile(spread, np.arange(1, _BINS) / _BINS), spread)
    groups = [bins == index for index in np.unique(bins)]
    return [(spread[g].mean(), error[g].mean(), 1.96 * error[g].std() / np.sqrt(g.sum())) for g in groups]


def _error_by_entropy(task: str, systems: list[Plotted]) -> Chart:
    figure, (axes,) = panels()
    for index, system in enumerate(systems):
        x, y, half = zip(*entropy_bins(system), strict=True)
        axes.errorbar(x, y, half, marker="o", capsize=3, color=colour(index), label=literal(system.name))
    axes.set(xlabel="Entropy of the human votes (nats)", ylabel="JSD", ylim=(0, None))
    axes.legend(frameon=False)
    caption = "Error by how far people disagree: mean JSD with its 95% interval, in five bins of human entropy."
    return Chart(f"{task}-error-by-entropy", caption, figure)


def _entropy_quantiles(task: str, systems: list[Plotted]) -> Chart:
    figure, (axes,) = panels()
    levels = np.linspace(0, 1, 201)
    axes.plot(levels, np.quantile(entropy(systems[0].gold.human), levels), "k--", label="Human")
    for index, system in enumerate(systems):
        axes.plot(levels, np.quantile(entropy(system.probs), levels), color=colour(index), label=literal(system.name))
    axes.set(xlabel="Quantile of items", ylabel="Entropy (nats)")
    axes.legend(frameon=False)
    caption = "Entropy quantiles. A curve below the human one belongs to a system that is too sure."
    return Chart(f"{task}-entropy-quantiles", caption, figure)


def _against_human(task: str, systems: list[Plotted]) -> Chart:
    figure, axes = panels(len(systems), 3.8, 3.8)
    for each, system in zip(axes, systems, strict=True):
        human, step = system.gold.human, 1 + system.gold.human.size // _MOST_POINTS
        for index, label in enumerate(system.gold.inputs.labels[: human.shape[1]]):
            each.scatter(
                human[::step, index],
                system.probs[::step, index],
                6,
                colour(index),
                alpha=0.35,
                lw=0,
                label=literal(label),
            )
        each.plot([0, 1], [0, 1], "k--", lw=1)
        each.set(xlabel="Human probability", ylabel="Predicted probability")
        each.set_title(literal(system.name), fontsize=10)
    if (count := systems[0].gold.human.shape[1]) <= 6:
        figure.legend(
            *axes[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=count,
            frameon=False,
            markerscale=3,
            fontsize=8,
        )
    return Chart(
        f"{task}-against-human", "Predicted against human probability, a point for each item and label.", figure
    )


def _triangle(task: str, systems: list[Plotted]) -> Chart:
    clouds = [("Human", systems[0].gold.human, "#333333")]
    clouds += [(system.name, system.probs, colour(index)) for index, system in enumerate(systems)]
    figure, axes = panels(len(clouds), 3.6, 3.4)
    for each, (name, probs, shade) in zip(axes, clouds, strict=True):
        each.fill(*_CORNERS.T, fill=False, color="#999999")
        points = probs[:: 1 + len(probs) // _MOST_POINTS] @ _CORNERS
        each.scatter(points[:, 0], points[:, 1], s=7, color=shade, alpha=0.3, lw=0)
        for (x, y), label, side in zip(
            _CORNERS, systems[0].gold.inputs.labels, ("left", "center", "right"), strict=True
        ):
            each.text(x, y + (0.03 if y else -0.08), literal(label, 16), ha=side, fontsize=9)
        each.set(aspect="equal", ylim=(-0.12, 1.0))
        each.set_title(literal(name), fontsize=10)
        each.set_axis_off()
    return Chart(f"{task}-triangle", "The label triangle. A corner is certainty, and the centre an even split.", figure)


def charts_for(task: str, systems: list[Plotted]) -> list[Chart]:
    """Gold that is one probability has no entropy, and only three labels make a triangle."""
    width = systems[0].gold.human.shape[1]
    plots = [_against_human] if width == 1 else [_error_by_entropy, _entropy_quantiles, _against_human]
    return [plot(task, systems) for plot in plots + [_triangle] * (width == len(_CORNERS))]
