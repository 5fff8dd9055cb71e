"""Score predictions of human label distributions. What `__all__` lists is the public API; all else may change."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from dnli_bench.errors import DnliError, InputError, UnavailableError, UsageError
from dnli_bench.metrics.agreement import VoteNoise
from dnli_bench.predictions.reading import Predictions, read_predictions
from dnli_bench.scoring import Estimate, Score, SliceScore, TaskScore, score
from dnli_bench.tasks.catalogue import load_task
from dnli_bench.tasks.task import HumanBound, Split, Task
from dnli_bench.version import __version__

if TYPE_CHECKING:
    from dnli_bench.comparison import Comparison, Difference, compare
    from dnli_bench.tables.table import Table, table
    from dnli_bench.tasks.custom import load_gold
    from dnli_bench.tasks.task_writing import new_task
else:
    # These are loaded on first use, since they would add a twentieth to the time of a plain `score`.
    _MODULES = {
        "Comparison": "comparison",
        "Difference": "comparison",
        "compare": "comparison",
        "Table": "tables.table",
        "table": "tables.table",
        "load_gold": "tasks.custom",
        "new_task": "tasks.task_writing",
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
    "Comparison",
    "Difference",
    "DnliError",
    "Estimate",
    "HumanBound",
    "InputError",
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
    "__version__",
    "compare",
    "load_gold",
    "load_task",
    "new_task",
    "read_predictions",
    "score",
    "table",
]
