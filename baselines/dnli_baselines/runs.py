"""`Run`, a predictor's predictions for whole tasks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.dev_votes import items_of, predicted_rows
from dnli_baselines.models.model import Model
from dnli_bench.board.tracks import OPEN
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import Predictions, from_fields
from dnli_bench.predictions.writing import check_output, rows_of, whole_task, write_predictions
from dnli_bench.progress import is_main_process
from dnli_bench.tasks.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class Run(Predictions):
    """The predictions that `Predictor.run` made for whole tasks.

    A run is a `dnli_bench.Predictions`, so `dnli_bench.score`, `compare` and `table` take it, and it can be a member of
    a method. It is not constructed directly.

    Attributes:
        meta: What the run's meta file records: the models, the fitted values, the track and any warnings.

    >>> from dnli_baselines import Chance
    >>> run = Chance().fit("demo").run()
    >>> len(run), run.meta["method"]
    (60, 'chance')
    """

    _lines: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)

    def __repr__(self) -> str:
        return f"<Run {self.name}: {len(self):,} items of {', '.join(self.meta['tasks'])}; track {self.track}>"

    @property
    def track(self) -> str:
        """The leaderboard track that the run may enter, which follows from the human votes that its models have seen.

        It is "unknown" if `meta["unknown_tracks"]` names any model, unless the run is in the open track already.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run().track
        'no-soft-labels'
        """
        if self.meta.get("unknown_tracks") and self.meta["track"] != OPEN:
            return UNKNOWN_TRACK
        return str(self.meta["track"])

    def save(self, path: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Write the predictions, and their meta file beside them as NAME.meta.json.

        Args:
            path: The file to write. A .csv or .tsv file gets a table, and any other gets JSON Lines. A further .gz
                compresses it.
            command: The command that repeats the run, which the meta file then records.

        >>> from pathlib import Path
        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run().save("chance.jsonl")
        >>> Path("chance.meta.json").is_file()
        True
        """
        if is_main_process():
            check_output(Path(path))
            meta = {"format": 1, "command": command} if command else {}
            write_predictions(Path(path), self._lines, lambda: meta | dict(self.meta))


def predict_task(model: Model, task: Task, split: str) -> Aligned:
    """Predict the dev items and, unless `split` is "dev", the test items too."""
    rows, probs = predicted_rows(task, split), np.full((len(task.full), len(task.labels)), np.nan)
    probs[rows] = np.exp(model.log_probs(items_of(task, rows)))
    present = ~np.isnan(probs[:, 0])
    return replace(whole_task(task, np.where(present[:, None], probs, 1 / len(task.labels))), present=present)


def run_of(name: str, predicted: list[Aligned], meta: Mapping[str, Any]) -> Run:
    """Return the run that holds these predictions.

    Its rows pass the same checks as a file's, so that a run and its file always get the same score.
    """
    lines = tuple(rows_of(predicted))
    read = from_fields(lines, (), ReadOptions(), name)
    return Run(name, read._rows, read._options, read.warnings, meta=meta, _lines=lines)
