"""What a fit on votes minimises: one of the metrics, which on a scale may need to know where the labels lie."""

from typing import TypeAlias

import numpy as np

from dnli_bench.data import Distributions, PerItem
from dnli_bench.data.task import Split, Task, has_few_votes
from dnli_bench.metrics.catalogue import ANNOTATOR_ERROR, METRICS, floored, label_positions, wasserstein

Positions: TypeAlias = tuple[float, ...] | None
"""Where each label lies on its scale, in the order of the labels. It is None for labels that have no order."""

FIT_METRICS = tuple(
    key for key, metric in METRICS.items() if metric.is_mean and metric.lower_is_better and key != ANNOTATOR_ERROR
)
"""The metrics that a fit can minimise. The others, such as accuracy, do not move with a temperature."""


def positions_of(gold: Split) -> Positions:
    """Return where each of a split's labels lies on its scale."""
    if gold.scale is None:
        return None
    return tuple(label_positions(gold).tolist())


def metric_to_fit(task: Task) -> str:
    """Return the task's main metric or, if no fit can minimise that, the one that suits its number of votes."""
    if task.main_metric in FIT_METRICS:
        return task.main_metric
    return "kl" if has_few_votes(task.full) else "jsd"


def loss(metric: str, human: Distributions, model: Distributions, positions: Positions = None) -> PerItem:
    """Return each item's value of one of `FIT_METRICS`, (n,). Wasserstein needs `positions`."""
    if formula := METRICS[metric].formula:
        return formula(human, floored(model))
    assert positions
    steps = np.argsort(positions)
    return wasserstein(human[:, steps], model[:, steps], np.diff(np.sort(positions)))
