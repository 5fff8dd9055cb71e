"""What a fine-tuning minimises, and how its checkpoints are judged.

Targets are (n, outputs). With a graded head the last column is the graded label, and a row has NaN where it has no
target: in that column if it has a label or votes, and in all the others if it is graded.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dnli_baselines.recipes.recipe import Schedule
from dnli_bench.arrays import Floats

_SOFTENING = 1e-6  # the square root has no slope to follow at 0


def _loss_of_rows(logits: Tensor, targets: Tensor, schedule: Schedule) -> Tensor:
    """Return each row's cross-entropy or Jensen–Shannon distance, (n,), after any label smoothing."""
    targets = (1 - schedule.label_smoothing) * targets + schedule.label_smoothing / targets.shape[1]
    if schedule.loss == "cross_entropy":
        return functional.cross_entropy(logits, targets, reduction="none")
    logs = logits.log_softmax(-1)
    log_middle = torch.logaddexp(logs, targets.log()) - np.log(2)
    divergence = torch.xlogy(targets, targets) - targets * log_middle + logs.exp() * (logs - log_middle)
    distance: Tensor = (divergence.sum(-1).clamp(min=0) / 2 + _SOFTENING).sqrt()
    return distance


def batch_loss(logits: Tensor, targets: Tensor, schedule: Schedule, *, graded: bool) -> Tensor:
    """Return the mean loss of a batch. A hard label is the one-hot case, and a graded label a choice between two."""
    logits = logits.float()
    if not graded:
        return _loss_of_rows(logits, targets, schedule).mean()
    is_graded = ~targets[:, -1].isnan()
    score, label = logits[is_graded, -1], targets[is_graded, -1]
    labelled = _loss_of_rows(logits[~is_graded, :-1], targets[~is_graded, :-1], schedule)
    scored = _loss_of_rows(torch.stack([score, 0 * score], 1), torch.stack([label, 1 - label], 1), schedule)
    return torch.cat([labelled, scored]).mean()


def selection_figures(logits: Floats, targets: Floats, *, graded: bool) -> dict[str, float]:
    """Return the accuracy on labelled rows, Pearson's r on graded rows, and their mean, which picks the checkpoint."""
    figures = {}
    if graded:
        is_graded = ~np.isnan(targets[:, -1])
        if is_graded.sum() > 1:
            with np.errstate(invalid="ignore"):  # labels that are all equal have no correlation
                r = np.corrcoef(np.tanh(logits[is_graded, -1] / 2), targets[is_graded, -1])[0, 1]
            figures["pearson"] = float(np.nan_to_num(r))
        logits, targets = logits[~is_graded, :-1], targets[~is_graded, :-1]
    if len(targets):
        figures["accuracy"] = float((logits.argmax(-1) == targets.argmax(-1)).mean())
    return figures | {"merit": sum(figures.values()) / max(len(figures), 1)}
