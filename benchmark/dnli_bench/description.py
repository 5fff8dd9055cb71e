"""What a task's gold is like, before any model is scored on it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dnli_bench.metrics.agreement import krippendorff_alpha, vote_noise
from dnli_bench.metrics.per_item import entropy
from dnli_bench.tasks.task import Task


def describe(task: Task, split: str) -> dict[str, Any]:
    """One task's part of `tasks describe --format json`. A figure that its gold cannot give is None."""
    gold = task.full.take(task.rows(split))
    totals, noise = gold.vote_totals, vote_noise(gold)
    per_item = None
    if totals is not None:
        per_item = {"min": float(totals.min()), "mean": float(totals.mean()), "max": float(totals.max())}
    return {
        "split": split,
        "kind": task.kind,
        "items": len(gold),
        "dev": (dev := len(task.rows("dev"))),
        "test": len(task.full) - dev,
        "labels": list(task.labels),
        "shares": dict(zip(task.labels, gold.human.mean(axis=0).tolist(), strict=False)),
        "votes": None if totals is None else round(totals.sum()),
        "votes_per_item": per_item,
        "entropy": None if task.is_graded else float(entropy(gold.human).mean()),
        "unanimous": None if task.is_graded else float((gold.human.max(axis=1) == 1).mean()),
        # Rounded, as some files store their shares to two decimals.
        "alpha": None if totals is None else krippendorff_alpha(np.round(gold.human * totals[:, None])),
        "vote_noise": noise and asdict(noise),
        "human": task.human_bound and asdict(task.human_bound),
        "data": task.data,
        "read": task.read,
    }
