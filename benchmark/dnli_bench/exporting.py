"""A task's items as `tasks export` writes them: the texts for a model, with the votes of dev items only."""

from typing import Any

from dnli_bench.tasks.task import Split, Task


def _votes(gold: Split, row: int) -> list[float]:
    """Return an item's count of votes for each label, or its shares if the gold has no counts."""
    total = 1 if gold.vote_totals is None else gold.vote_totals[row]
    return [int(votes) if votes.is_integer() else votes for votes in (gold.human[row] * total).round(9).tolist()]


def exported_items(task: Task, split: str) -> list[dict[str, Any]]:
    """Return a row for each item of a split, with its uid and its texts. Only a dev item's row has its votes."""
    gold, items = task.full, []
    for row in task.rows(split):
        is_dev = row < task.dev_size
        item: dict[str, Any] = {"uid": gold.uids[row], "task": task.name, "split": "dev" if is_dev else "test"}
        item |= zip(gold.inputs.fields, gold.texts[row], strict=True)
        if is_dev:
            # The key is not "probs" or "counts", so that a script which adds its prediction to each row cannot pass
            # the gold along as one.
            item["human_votes"] = dict(zip(task.labels, _votes(gold, row), strict=True))
        items.append(item)
    return items
