"""A row for each scored item, for people's own analyses."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dnli_bench.metrics.measuring import per_item_values
from dnli_bench.metrics.per_item import entropy
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.submission import Submission
from dnli_bench.text import csv_table


def _columns(aligned: Aligned, split: str) -> dict[str, list[Any]]:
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


def item_rows(submission: Submission) -> Iterator[dict[str, Any]]:
    for aligned in submission.tasks.values():
        columns = _columns(aligned, submission.split)
        yield from (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def format_items(submission: Submission, path: Path) -> str:
    """CSV or a JSON array if the name ends so, and else JSON Lines."""
    rows, suffix = list(item_rows(submission)), path.suffix.casefold()
    if suffix == ".csv":
        header = list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys))
        return csv_table(header, ([row.get(key) for key in header] for row in rows))
    lines = [json.dumps(row, allow_nan=False) for row in rows]
    return "[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "\n".join(lines) + "\n"
