"""Curves of a score against k, which is the number of MC dropout's passes or of an ensemble's members."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from dnli_baselines.methods.deep_ensemble import DeepEnsemble
from dnli_baselines.methods.method import Method
from dnli_baselines.methods.softmax import Softmax
from dnli_baselines.predictor import RunWarning
from dnli_bench.metrics.catalogue import HEADLINE, METRICS
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.systems import TaskLoader
from dnli_bench.scoring.scores import score

if TYPE_CHECKING:
    from dnli_bench.reports.charts import Chart


class Point(TypedDict):
    """The value of each metric at one k of one curve, on one task."""

    curve: str
    task: str
    k: int
    metrics: dict[str, float | None]


def growing_ensembles(members: Sequence[Predictions]) -> list[Method]:
    """Return the first member alone, then the ensemble of the first two, and so on."""
    return [Softmax(members[0]), *(DeepEnsemble(members[:k]) for k in range(2, len(members) + 1))]


def curve_points(
    curve: str, methods: Sequence[Method], gold: TaskLoader, split: str, warn: Callable[[Iterable[str]], None]
) -> list[Point]:
    """Fit and score the methods for k = 1, 2 and so on. `warn` gets the last one's warnings, which stand for all."""
    tasks = [gold.task(name) for name in gold.asked]
    points = []
    for k, method in enumerate(methods, 1):
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            run = method.fit(tasks, split=split, data_dir=gold.data_dir).run(split=split)
        scored = score(run, [gold.task(name) for name in run.meta["tasks"]], split=split)
        for name, found in scored.tasks.items():
            values = {key: found.metrics[key].value for key in HEADLINE if key in found.metrics}
            points.append(Point(curve=curve, task=name, k=k, metrics=values))
    warn(dict.fromkeys([*run.meta["warnings"], *scored.warnings]))
    return points


def metrics_in(points: Sequence[Point]) -> list[str]:
    """Return the names of the metrics that any of the points has."""
    return [key for key in HEADLINE if any(key in point["metrics"] for point in points)]


def lines_of(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Group the points into one line for each curve and task, under the name that a legend gives it."""
    lines: dict[str, list[Point]] = {}
    for point in points:
        lines.setdefault(f"{point['curve']}, {point['task']}", []).append(point)
    return lines


def draw_curves(points: Sequence[Point]) -> "Chart":
    """Draw the lines, with a panel for each metric."""
    from matplotlib.ticker import MaxNLocator

    from dnli_bench.reports.charts import Chart, colour, panels

    keys = metrics_in(points)
    figure, axes = panels(len(keys), 3.7, 3.8)
    drawn = {}
    for index, (name, line) in enumerate(lines_of(points).items()):
        for panel, key in zip(axes, keys, strict=True):
            if key in line[0]["metrics"]:
                values = np.array([point["metrics"][key] for point in line], dtype=float)
                [drawn[name]] = panel.plot([point["k"] for point in line], values, "o-", ms=3, color=colour(index))
            panel.set(xlabel="k", ylabel=METRICS[key].title)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=3, frameon=False)
    return Chart("curves", "", figure)
