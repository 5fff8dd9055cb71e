"""The benchmark's metrics for the `evaluate` library. Only `evaluate.load` imports this file."""

from typing import Any

import datasets
import evaluate
import numpy as np

from dnli_bench import InputError, Predictions, Split, Task, score
from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.task import Inputs
from dnli_bench.metrics.catalogue import most_probable
from dnli_bench.predictions.reading import as_rows

_USAGE = """
Args:
    predictions: one row an item: probabilities, or logits with from_logits=True.
    references: the human votes, as counts or distributions, with the labels in the same order.
    majority: each item's majority label, as an index. By default any of the most voted is right.
Returns:
    jsd (the Jensen-Shannon distance), kl, accuracy and the other metrics of `dnli-bench score`.
"""


def _gold(references: Any, majority: Any) -> Split:
    """Return rows of votes as gold whose items and labels are numbered."""
    votes = np.array(as_rows(references, "references"))
    is_table = votes.ndim == 2 and votes.shape[1] >= 2
    if not (is_table and np.isfinite(votes).all() and (votes >= 0).all() and (votes.sum(axis=1) > 0).all()):
        raise InputError("references: give one row an item, with the votes or the share of each label.")
    (items, width), shares = votes.shape, votes / votes.sum(axis=1, keepdims=True)
    if majority is not None and (np.shape(majority) != (items,) or not np.isin(majority, range(width)).all()):
        raise InputError("majority: give one label index an item.")
    right = most_probable(shares) if majority is None else np.arange(width) == np.array(majority)[:, None]
    inputs = Inputs(tuple(map(str, range(width))), (), ((),) * items)
    return Split(tuple(map(str, range(items))), inputs, shares, right.argmax(axis=1), right=right)


class Dnli(evaluate.Metric):  # type: ignore[misc]
    """The metric that `evaluate.load(dnli_bench.EVALUATE_MODULE)` returns."""

    def _info(self) -> Any:
        rows = datasets.Sequence(datasets.Value("float64"))
        return evaluate.MetricInfo(
            description="Distance between predicted and human label distributions, as dnli-bench defines it.",
            citation="Zhou, Nie and Bansal (2022), Distributed NLI. Findings of ACL.",
            inputs_description=_USAGE,
            features=datasets.Features({"predictions": rows, "references": rows}),
        )

    def _compute(
        self, predictions: Any, references: Any, from_logits: bool = False, majority: Any = None
    ) -> dict[str, float | None]:
        gold = _gold(references, majority)
        if from_logits:
            run = Predictions.from_arrays(gold.uids, logits=predictions)
        else:
            run = Predictions.from_arrays(gold.uids, probs=predictions)
        return {key: found.value for key, found in score(run, Task(CUSTOM, gold, 0, "")).tasks[CUSTOM].metrics.items()}
