"""The benchmark's metrics for the `evaluate` library. Only `evaluate.load` imports this file."""

from typing import Any

import datasets
import evaluate

from dnli_bench.scoring.scores import score_arrays

_USAGE = """
Args:
    predictions: one row an item: probabilities, or logits with from_logits=True.
    references: the human votes, as counts or distributions, with the labels in the same order.
    majority: each item's majority label, as an index. By default the first of the most voted.
Returns:
    jsd (the Jensen-Shannon distance), kl, accuracy and the other metrics of `dnli-bench score`.
"""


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
        return score_arrays(predictions, references, from_logits=from_logits, majority=majority)
