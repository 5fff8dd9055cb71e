"""Whatever gives logits on a task: a checkpoint, or someone's saved predictions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dnli_baselines.methods.softmax import log_probabilities
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.errors import InputError
from dnli_bench.files import sha256_of
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.reading import Predictions, Reading
from dnli_bench.predictions.submission import Gold, check_submission
from dnli_bench.predictions.writing import read_meta
from dnli_bench.records.problems import Problems
from dnli_bench.scoring import attributed, warnings_about
from dnli_bench.tasks.task import Task


class Member(Protocol):
    name: str
    track: str
    warnings: list[str]

    def logits(self, task: Task) -> Floats:
        """(items of task.full, labels)."""

    def present(self, task: Task) -> NDArray[np.bool_]:
        """Which of those rows mean something."""

    def describe(self) -> dict[str, Any]:
        """For the meta file."""


class SavedRun:
    def __init__(self, paths: Sequence[str], predictions: Predictions, gold: Gold, reading: Reading) -> None:
        submission = check_submission(predictions, gold, "test", reading, Problems())
        self.name, self.tasks = submission.name, submission.tasks
        self.warnings = attributed(self.name, warnings_about(submission))
        self._paths, self._predictions, self._gold, self._reading = list(map(Path, paths)), predictions, gold, reading
        self._metas = [read_meta(path) or {} for path in self._paths]
        self.track = widest(meta["track"] for meta in self._metas if meta.get("track") in TRACKS)

    def _aligned(self, task: Task) -> Aligned:
        if task.name not in self.tasks:  # one that only lends its dev items
            lender = replace(self._gold, asked=[task.name])
            self.tasks = (
                self.tasks | check_submission(self._predictions, lender, "dev", self._reading, Problems()).tasks
            )
        return self.tasks[task.name]

    def logits(self, task: Task) -> Floats:
        if (probs := self._aligned(task).probs).shape[1] == 1:
            raise InputError(
                f"{self.name}: has one score an item for {task.name}. This method needs all three probabilities."
            )
        return log_probabilities(probs)

    def present(self, task: Task) -> NDArray[np.bool_]:
        return self._aligned(task).present

    def describe(self) -> dict[str, Any]:
        return {
            "predictions": [
                {
                    "file": path.name,
                    "sha256": sha256_of(path) if path.is_file() else None,
                    "command": meta.get("command"),
                }
                for path, meta in zip(self._paths, self._metas, strict=True)
            ]
        }
