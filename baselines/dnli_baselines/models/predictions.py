"""Someone's saved predictions as a Model."""

from collections.abc import Sequence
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
    members = ()

    def __init__(
        self, paths: Sequence[str], predictions: Predictions, gold: TaskLoader, reading: ReadOptions, split: str
    ) -> None:
        submission = check_submission(predictions, gold, split, reading, Problems())
        self.name, self.tasks = submission.name, submission.tasks
        self._warnings = attributed(self.name, warnings_about(submission))
        self._predictions, self._gold, self._reading = predictions, gold, reading
        self._metas = {Path(path): read_meta(Path(path)) or {} for path in paths}
        self.track = widest(meta["track"] for meta in self._metas.values() if meta.get("track") in TRACKS)

    def log_probs(self, items: Items) -> Floats:
        if items.task not in self.tasks:  # one that only lends its dev items
            lender = replace(self._gold, asked=[items.task])
            lent = check_submission(self._predictions, lender, "dev", self._reading, Problems())
            self.tasks = self.tasks | lent.tasks
        aligned, rows = self.tasks[items.task], list(items.keys)
        if aligned.probs.shape[1] == 1:
            raise InputError(
                f"{self.name}: has one score an item for {items.task}. This method needs all three probabilities."
            )
        return np.where(aligned.present[rows, None], logarithm(aligned.probs[rows]), np.nan)

    def spec(self) -> Spec:
        raise UsageError(f"{self.name}: saved predictions cannot answer for new texts. Use --model in place of --from.")

    def facts(self) -> dict[str, Any]:
        files = [
            {"file": path.name, "sha256": sha256_of(path) if path.is_file() else None, "command": meta.get("command")}
            for path, meta in self._metas.items()
        ]
        unknown = [
            path.name
            for path, meta in self._metas.items()
            if meta.get("track") not in TRACKS or meta.get("unknown_tracks")
        ]
        return {"predictions": files, "unknown_tracks": unknown, "warnings": list(self._warnings)}
