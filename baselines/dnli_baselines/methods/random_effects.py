"""Random effects: each annotator's distribution is softmax((1 + s) ln q + b), where q is the crowd's.

The offsets b and the slope s are a sum of the annotator's own and those of their groups. A penalty on their squares
shrinks them toward the crowd, so someone with few votes stays near it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnli_baselines.fitting.dev import CastVotes, Dev
from dnli_baselines.models.by_annotator import ByAnnotator, with_effects
from dnli_baselines.models.model import Model
from dnli_baselines.training.criterion import Positions
from dnli_bench.data import Floats, Indices

_PENALTIES = (1000, 100, 30, 10, 3, 1, 0.3)
_SLOPE_SIZE = 0.3  # beside an offset's, since a slope multiplies logarithms of several units
_SHARED_SLOPES = (-1, 9)
_STEPS = 200


class _Observed(NamedTuple):
    """For each vote: the crowd model's log-probabilities on its item, (votes, labels), who cast it, and its label."""

    crowd_logs: Floats
    annotator: Indices
    label: Indices

    @staticmethod
    def of(crowd: Model, cast: CastVotes) -> "_Observed":
        return _Observed(crowd.log_probs(cast.items)[cast.votes.item], cast.votes.annotator, cast.votes.label)

    def surprise(self, effects: Floats) -> float:
        """Return the mean of −ln p over the votes, given each annotator's effects."""
        logs = with_effects(self.crowd_logs, effects[self.annotator])
        return float(-logs[np.arange(len(logs)), self.label].mean())


def _directions(labels: int, positions: Positions) -> Floats:
    """Return the ways in which an annotator may differ from the crowd, as (ways, labels + 1).

    They may favour any label, and follow the crowd more or less closely. On a scale they may also vote higher or
    lower, and nearer to its ends or to its middle, which takes fewer votes to learn than each label does.
    """
    directions = np.diag([1.0] * labels + [_SLOPE_SIZE])
    if positions is None or labels < 3:
        return directions
    height = (np.array(positions) - np.mean(positions)) / np.std(positions)
    return np.vstack([directions, np.pad([height, height**2 - 1], ((0, 0), (0, 1)))])


def _design(names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> Any:
    """Return a sparse matrix (annotators, annotators + groups), with 1 for each one's own column and groups."""
    from scipy import sparse

    column_of: dict[str, int] = {}
    cells = [(row, row) for row in range(len(names))]
    for row, name in enumerate(names):
        cells += [(row, column_of.setdefault(group, len(names) + len(column_of))) for group in groups.get(name, ())]
    return sparse.csr_array((np.ones(len(cells)), tuple(zip(*cells, strict=True))))


def _fits(seen: _Observed, design: Any, directions: Floats) -> Iterator[Floats]:
    """Yield the annotators' effects under each of the penalties. Each search starts from the last one's result.

    One more row of weights is shared by all annotators, and is left out of the result. The crowd's model has learned
    these very votes, so that row would be too bold for any others.
    """
    from scipy import sparse
    from scipy.optimize import minimize

    each = np.arange(len(seen.label))
    cast_by = sparse.csr_array((np.ones(len(each)), (seen.annotator, each)), shape=(design.shape[0], len(each)))
    weights = np.zeros((design.shape[1] + 1, len(directions)))

    def loss_and_gradient(flat: Floats, penalty: float) -> tuple[float, Floats]:
        rows = flat.reshape(weights.shape)
        own, shared = rows[:-1], rows[-1]
        logs = with_effects(seen.crowd_logs, ((design @ own + shared) @ directions)[seen.annotator])
        excess = np.exp(logs)
        excess[each, seen.label] -= 1
        pull = cast_by @ np.column_stack([excess, (excess * seen.crowd_logs).sum(axis=1)]) @ directions.T
        loss = -logs[each, seen.label].sum() + (penalty * np.square(own).sum() + shared @ shared) / 2
        return loss, np.vstack([design.T @ pull + penalty * own, pull.sum(axis=0) + shared]).ravel()

    for penalty in _PENALTIES:
        found = minimize(
            loss_and_gradient, weights.ravel(), (penalty,), "L-BFGS-B", jac=True, options={"maxiter": _STEPS}
        )
        weights = found.x.reshape(weights.shape)
        yield design @ weights[:-1] @ directions


def _with_shared_slope(effects: Floats, held_out: _Observed) -> Floats:
    """Add the slope that all annotators share, fitted on held-out votes. One person is surer than a whole crowd is."""
    from scipy.optimize import minimize_scalar

    slope = np.eye(effects.shape[1])[-1]
    found = minimize_scalar(lambda size: held_out.surprise(effects + size * slope), bounds=_SHARED_SLOPES)
    shared: Floats = effects + found.x * slope
    return shared


def with_random_effects(crowd: Model, dev: Dev, groups: Mapping[str, Sequence[str]]) -> ByAnnotator:
    """Fit the annotators' effects on the train votes, under the penalty that makes the dev votes likeliest.

    `groups` has the groups that each annotator is in. Someone who has neither a group nor a train vote stays unknown.
    """
    names, labels = dev.cast["train"].votes.annotators, dev.shape.labels
    seen, held_out = _Observed.of(crowd, dev.cast["train"]), _Observed.of(crowd, dev.cast["dev"])
    own = _fits(seen, _design(names, groups), _directions(len(labels), dev.positions))
    fits = [_with_shared_slope(effects, held_out) for effects in own]
    best = int(np.argmin([held_out.surprise(effects) for effects in fits]))
    has_voted = np.bincount(seen.annotator, minlength=len(names)) > 0
    known = [row for row, name in enumerate(names) if has_voted[row] or groups.get(name)]
    fitted = {"annotators": len(known), "annotator_penalty": _PENALTIES[best]}
    annotators = tuple(names[row] for row in known)
    return ByAnnotator([crowd], labels, annotators, fits[best][known].round(6), dev.positions, fitted=fitted)
