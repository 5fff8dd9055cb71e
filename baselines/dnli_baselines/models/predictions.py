"""Someone's saved predictions as a Model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.models.model import Items, Spec, logarithm
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.cautions import attributed, warnings_about
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import sha256_of
from dnli_bench.predictions.meta import read_meta
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.submission import TaskLoader, check_submission
from dnli_bench.records.problems import Problems


class SavedPredictions:
    """The model that looks a task's items up in saved predictions. It cannot answer for new texts."""

    members = ()

    def __init__(self, predictions: Predictions, gold: TaskLoader, split: str, allow_partial: bool) -> None:
        self._predictions, self._gold, self._reading = predictions, gold, ReadOptions(allow_partial=allow_partial)
        submission = check_submission(predictions, gold, split, self._reading, Problems())
        self.name, self.tasks = submission.name, submission.tasks
        self._warnings = attributed(self.name, warnings_about(submission))
        self._metas = [(Path(path), read_meta(Path(path)) or {}) for path in predictions._files]
        self._sources = [
            {"file": path.name, "sha256": sha256_of(path) if path.is_file() else None, "command": meta.get("command")}
            for path, meta in self._metas
        ]
        if not self._metas:  # they were made in memory
            self._metas = [(Path(self.name), dict(predictions.meta))]
            self._sources = [{"run": self.name, **predictions.meta}]
        self.track = widest(meta["track"] for _, meta in self._metas if meta.get("track") in TRACKS)

    def log_probs(self, items: Items) -> Floats:
        if not items.keys:
            raise UsageError(f"{self.name}: saved predictions cannot answer for new texts. Give the model itself.")
        if items.task not in self.tasks:  # one that only lends its dev items
            lender = replace(self._gold, asked=[items.task])
            lent = check_submission(self._predictions, lender, "dev", self._reading, Problems())
            self.tasks = self.tasks | lent.tasks
        aligned, rows = self.tasks[items.task], list(items.keys)
        if max(rows) >= len(aligned.task.full) or aligned.task.full.take(np.array(rows)).texts != items.texts:
            raise UsageError(f"{self.name}: holds predictions for other gold than this. Fit again, on this task.")
        if aligned.is_one_score:
            raise InputError(
                f"{self.name}: has one score an item for {items.task}. This method needs all three probabilities."
            )
        return np.where(aligned.present[rows, None], logarithm(aligned.probs[rows]), np.nan)

    def spec(self) -> Spec:
        return {"kind": "predictions", "name": self.name}

    def facts(self) -> dict[str, Any]:
        unknown = [
            path.name for path, meta in self._metas if meta.get("track") not in TRACKS or meta.get("unknown_tracks")
        ]
        return {"predictions": self._sources, "unknown_tracks": unknown, "warnings": list(self._warnings)}

    def parameters_per_item(self, items: Items) -> int | None:
        for _, meta in self._metas:
            match meta.get("tasks", {}):
                case {items.task: {"parameters": int(count)}}:
                    return count
        return None
