"""A row of figures for each scored item, for people's own analyses."""

from collections.abc import Iterator
from typing import Any

from dnli_bench.metrics.measuring import per_item_values
from dnli_bench.metrics.per_item import entropy
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.systems import System, on_shared_items
from dnli_bench.slices import Slicing


def _item_columns(aligned: Aligned, split: str) -> dict[str, list[Any]]:
    """Return the figures of one run's scored items on one task, as a list of values for each column."""
    task, rows = aligned.task, aligned.covered(split)
    gold, probs, choice = task.full.take(rows), aligned.probs[rows], aligned.choice[rows]
    found: dict[str, list[Any]] = {
        "task": [task.name] * len(rows),
        "uid": list(gold.uids),
        "split": ["dev" if row < task.dev_size else "test" for row in rows],
    }
    if task.is_graded:
        return found | {"human_score": gold.human[:, 0].tolist(), "model_score": probs[:, 0].tolist()}
    found |= {key: values.tolist() for key, values in per_item_values(gold, probs, choice).items()}
    if gold.vote_totals is not None:
        found["n_votes"] = [int(total) if total.is_integer() else total for total in gold.vote_totals.tolist()]
    for who, table, top in (("human", gold.human, gold.majority), ("model", probs, choice)):
        found |= {f"{who}_entropy": entropy(table).tolist(), f"{who}_label": [task.labels[index] for index in top]}
        found |= {f"{who}[{label}]": column for label, column in zip(task.labels, table.T.tolist(), strict=True)}
    return found


def item_rows(system: System, slicing: Slicing | None) -> Iterator[dict[str, Any]]:
    """Yield a row for each item and run. Where there are several runs, `run` names the row's own."""
    for task in system.tasks:
        (shared,) = on_shared_items([system], task)
        for run, aligned in zip(system.runs, shared, strict=True):
            columns = _item_columns(aligned, system.split)
            if slicing:
                rows = aligned.covered(system.split)
                names = {row: each.name for each in slicing.slices(aligned.task, rows) for row in each.rows}
                columns["slice"] = [names.get(row) for row in rows]
            start = {"run": run.name} if len(system.runs) > 1 else {}
            for values in zip(*columns.values(), strict=True):
                yield start | dict(zip(columns, values, strict=True))
