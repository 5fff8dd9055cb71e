"""Fitting a linear head on a frozen encoder: logistic regression on votes, with fine-tuning's loss and weights."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dnli_baselines.models.encoder import Features, LinearHead
from dnli_baselines.training.criterion import loss
from dnli_baselines.training.data import TrainingSet
from dnli_baselines.training.networks import order_loss
from dnli_bench.io.messages import progress
from dnli_bench.predictions.writing import NO_SOFT_LABELS, widest

_PENALTIES = (1000, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01)
_BIAS_PENALTY = 0.01  # keeps the bias of a label that nobody chose finite
_STEPS = 100
_LEAST_SPREAD = 1e-3  # vectors that vary less hold only rounding


def _heads(x: Tensor, rows: TrainingSet) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the best matrix and bias under each of the penalties. Each search starts from the last one's result."""
    targets, weights = torch.tensor(rows.targets).float(), torch.tensor(rows.weights).float()
    matrix = torch.zeros(targets.shape[1], x.shape[1], requires_grad=True)
    bias = torch.zeros(targets.shape[1], requires_grad=True)
    for penalty in _PENALTIES:

        def total_loss(penalty: float = penalty) -> Tensor:
            matrix.grad = bias.grad = None
            logits = x @ matrix.T + bias
            losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
            losses = losses + order_loss(logits, targets, rows.positions)
            size = penalty * matrix.square().sum() + _BIAS_PENALTY * bias.square().sum()
            total = (weights @ losses + size / 2) / len(x)
            torch.autograd.backward(total)
            return total

        optimiser = torch.optim.LBFGS([matrix, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")
        optimiser.step(total_loss)
        yield matrix.detach().clone(), bias.detach().clone()


def fit_linear_head(features: Features, rows: TrainingSet) -> LinearHead:
    """Return the head for a training set of votes, under the penalty that does best on its rows to select on.

    The vectors are scaled to a total variance of 1, so that the same penalties suit every encoder.
    """
    x, select = (torch.tensor(features.of(inputs, "training")) for inputs in (rows.inputs, rows.select_inputs))
    scale = max(float(x.var(dim=0, correction=0).sum().sqrt()), _LEAST_SPREAD)
    centre, heads, figures = x.mean(dim=0), [], []
    with progress("Fitting a linear head", len(_PENALTIES)) as advance:
        for scaled_matrix, centred_bias in _heads((x - centre) / scale, rows):
            matrix = scaled_matrix / scale
            bias = centred_bias - matrix @ centre
            predicted = (select @ matrix.T + bias).double().softmax(-1).numpy()
            figures.append(float(loss(rows.metric, rows.select_targets, predicted, rows.positions).mean()))
            heads.append((matrix.double().numpy(), bias.double().numpy()))
            advance(1)
    best, earlier = int(np.argmin(figures)), features.encoder.checkpoint.history
    history = rows.facts | {
        "track": widest([rows.track, earlier.get("track", NO_SOFT_LABELS)]),
        "unknown_tracks": earlier.get("unknown_tracks", []),
        "penalty": _PENALTIES[best],
        f"selection_{rows.metric}": np.round(figures, 4).tolist(),
    }
    return LinearHead(features, *heads[best], history)
