"""Writing format 1, and the meta file beside it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.arrays import Distributions
from dnli_bench.files import write_files
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.meta import format_meta, meta_path
from dnli_bench.tasks.task import Task

_DIGITS = 10  # beyond float32, and far beyond any figure that is reported


def rounded(probs: Iterable[float]) -> list[float]:
    return [float(f"{value:.{_DIGITS}g}") for value in probs]


def whole_task(task: Task, probs: Distributions) -> Aligned:
    return Aligned(task, probs, np.ones(len(probs), dtype=bool), probs.argmax(axis=1), None)


def format_predictions(tasks: Iterable[Aligned]) -> str:
    lines = []
    for aligned in tasks:
        task = aligned.task
        for position in aligned.covered("full"):
            row: dict[str, Any] = {"uid": task.full.uids[position], "task": task.name}
            if aligned.probs.shape[1] == 1:
                row["score"] = float(aligned.probs[position, 0])
            else:
                values = rounded(aligned.probs[position])
                row["probs"] = dict(zip(task.labels, values, strict=True))
                if values.index(max(values)) != aligned.choice[position]:
                    row["predicted_label"] = task.labels[aligned.choice[position]]
            lines.append(json.dumps(row, allow_nan=False) + "\n")
    return "".join(lines)


def write_predictions(path: Path, tasks: Iterable[Aligned], meta: Mapping[str, Any]) -> None:
    text = format_predictions(tasks)
    digest = hashlib.sha256(text.encode()).hexdigest()
    write_files({path: text, meta_path(path): format_meta({**meta, "sha256": digest})})
