"""Score predictions of human label distributions. What `__all__` lists is the public API; all else may change."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from dnli_bench.data.task import HumanBound, Split, Task, Votes
from dnli_bench.data.task_files import load_task, new_task
from dnli_bench.io.errors import DnliError, InputError, UnavailableError, UsageError
from dnli_bench.io.install import __version__
from dnli_bench.metrics.agreement import VoteNoise
from dnli_bench.predictions.reading import Predictions, read_predictions
from dnli_bench.scoring.scores import Estimate, Score, SliceScore, TaskScore, score

if TYPE_CHECKING:
    from dnli_bench.crowd.study import AnnotatorStudy, annotators
    from dnli_bench.data.gold import load_gold
    from dnli_bench.reports.table import Table, table
    from dnli_bench.scoring.comparison import Comparison, Difference, compare
    from dnli_bench.scoring.judges import Judgement, judge
else:
    # These are loaded on first use, since they would add a twentieth to the time of a plain `score`.
    _MODULES = {
        **dict.fromkeys(("AnnotatorStudy", "annotators"), "crowd.study"),
        **dict.fromkeys(("Comparison", "Difference", "compare"), "scoring.comparison"),
        **dict.fromkeys(("Judgement", "judge"), "scoring.judges"),
        **dict.fromkeys(("Table", "table"), "reports.table"),
        "load_gold": "data.gold",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


EVALUATE_MODULE = str(Path(__file__).parent / "metrics" / "evaluate_module" / "dnli.py")
"""The path to hand to `evaluate.load`."""

__all__ = [
    "EVALUATE_MODULE",
    "AnnotatorStudy",
    "Comparison",
    "Difference",
    "DnliError",
    "Estimate",
    "HumanBound",
    "InputError",
    "Judgement",
    "Predictions",
    "Score",
    "SliceScore",
    "Split",
    "Table",
    "Task",
    "TaskScore",
    "UnavailableError",
    "UsageError",
    "VoteNoise",
    "Votes",
    "__version__",
    "annotators",
    "compare",
    "judge",
    "load_gold",
    "load_task",
    "new_task",
    "read_predictions",
    "score",
    "table",
]
