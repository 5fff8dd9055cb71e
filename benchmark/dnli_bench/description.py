"""Describing tasks: which ones are built in, and a gold's size, its votes and how far people agree."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dnli_bench.metrics.agreement import krippendorff_alpha, noise_by_metric, vote_noise
from dnli_bench.metrics.per_item import entropy
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks.catalogue import BENCHMARK
from dnli_bench.tasks.downloads import location
from dnli_bench.tasks.task import Task


def built_in_tasks(data_dir: PathLike | None) -> dict[str, dict[str, Any]]:
    """Return the "tasks" of `tasks --format json`, without reading or downloading any gold."""
    return {
        name: {
            "labels": spec.labels,
            "dev": spec.dev_size,
            "test": spec.test_size,
            "metric": spec.main_metric,
            "on_disk": all(location(file, data_dir).is_file() for file in spec.files),
        }
        for name, spec in BENCHMARK.items()
    }


def describe(task: Task, split: str) -> dict[str, Any]:
    """Return one task's part of `tasks describe --format json`. A figure that its gold cannot give is None."""
    gold = task.full.take(task.rows(split))
    votes = votes_per_item = alpha = None
    if (totals := gold.vote_totals) is not None:
        votes = round(totals.sum())
        votes_per_item = {"min": float(totals.min()), "mean": float(totals.mean()), "max": float(totals.max())}
        # The counts are rounded, as some files store their shares to two decimals.
        alpha = krippendorff_alpha(np.round(gold.human * totals[:, None]))
    return {
        "split": split,
        "kind": task.kind,
        "items": len(gold),
        "dev": task.dev_size,
        "test": len(task.full) - task.dev_size,
        "labels": list(task.labels),
        "shares": dict(zip(task.labels, gold.human.mean(axis=0).tolist(), strict=False)),
        "votes": votes,
        "votes_per_item": votes_per_item,
        "entropy": None if task.is_graded else float(entropy(gold.human).mean()),
        "unanimous": None if task.is_graded else float((gold.human.max(axis=1) == 1).mean()),
        "alpha": alpha,
        "vote_noise": noise_by_metric(vote_noise(gold, task.main_metric)),
        "human": asdict(task.human_bound) if task.human_bound else None,
        "data": task.data,
        "read": task.read,
    }
