"""Writing format 1, and the meta file beside it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.arrays import Distributions
from dnli_bench.errors import InputError
from dnli_bench.files import write_files
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.tasks.task import Task

_DIGITS = 10  # beyond float32, and far beyond any figure that is reported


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
                values = [float(f"{value:.{_DIGITS}g}") for value in aligned.probs[position]]
                row["probs"] = dict(zip(task.labels, values, strict=True))
                if values.index(max(values)) != aligned.choice[position]:
                    row["predicted_label"] = task.labels[aligned.choice[position]]
            lines.append(json.dumps(row, allow_nan=False) + "\n")
    return "".join(lines)


def meta_path(predictions: Path) -> Path:
    name = predictions.name.removesuffix(".gz")
    return predictions.with_name(f"{Path(name).stem}.meta.json")


def write_predictions(path: Path, tasks: Iterable[Aligned], meta: Mapping[str, Any]) -> None:
    write_files({path: format_predictions(tasks), meta_path(path): json.dumps(meta, indent=2, allow_nan=False) + "\n"})


def read_meta(predictions: Path) -> dict[str, Any] | None:
    """The meta file beside `predictions`, if there is one."""
    if not predictions.name or not (path := meta_path(predictions)).is_file():
        return None

    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}")

    try:
        meta = json.loads(path.read_bytes(), parse_constant=refuse)
        if not isinstance(meta, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: the meta file cannot be read ({error}). Restore it, or remove it.") from error
    return meta
