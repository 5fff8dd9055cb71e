"""The rules that a new or changed entry must satisfy. The board itself loads whatever was once accepted."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.board.entry import Entry, read_entry
from dnli_bench.errors import InputError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.submission import Submission, TaskLoader, open_submission
from dnli_bench.predictions.systems import run_files
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

SAME_WITHIN = 0.005
"""Two runs are the same if an item's probabilities differ by less than this, on average.

Rounding to two decimals moves an item by less. Seeds of even a short fine-tuning move it by 0.02.
"""

PUBLIC_KEYS = ("checkpoint", "training_data", "command", "meta")
"""The keys of entry.toml that come from meta files, and so may hold local paths."""

_FILLER = "the|s|best|upper|bound|estimate|performance|baseline|level|annotators?|raters?|votes?|reported|v"
_REFERENCE_ROW = re.compile(rf"(?:{_FILLER})*(?:hu(?:m|rn)an|people|paper)(?:{_FILLER})*")

RunProbs = Mapping[str, Floats]
"""A run's probabilities on each task's test items."""


@dataclass(frozen=True, eq=False)
class Rival:
    """An entry that is on the board already, with the runs that a new entry must not copy."""

    entry: Entry
    runs: Sequence[RunProbs]


def probs_on_test(submission: Submission) -> RunProbs:
    return {name: aligned.probs[aligned.task.rows("test")] for name, aligned in submission.tasks.items()}


def check_new_name(name: str, taken: Iterable[str]) -> None:
    """Refuse a name that differs from a taken one only in case, or that would pass for a reference row."""
    for other in taken:
        if other != name and other.casefold() == name.casefold():
            raise InputError(
                f"{other} exists already, and on Windows and macOS {name} would be the same folder. "
                "Choose another name."
            )
    check_title(name)


def check_title(title: str | None) -> None:
    """Refuse a title that a reader would take for the board's row for people or for the paper."""
    if title and _REFERENCE_ROW.fullmatch(re.sub(r"[\W\d_]", "", title.casefold())):
        raise InputError(
            f"{quoted(title)} would pass for the board's row for people or for the paper. Name it for your system."
        )


def _tasks_with_same_probs(a: RunProbs, b: RunProbs) -> list[str]:
    def is_same(first: Floats, second: Floats) -> bool:
        width = min(first.shape[1], second.shape[1])  # UNLI takes one score, or three probabilities
        return bool(np.abs(first[:, :width] - second[:, :width]).max(axis=1).mean() < SAME_WITHIN)

    return [task for task in a if task in b and is_same(a[task], b[task])]


def check_runs_differ(runs: Sequence[RunProbs], names: Sequence[str]) -> None:
    """Refuse an entry in which two runs are the same on every task."""
    for (a, first), (b, second) in itertools.combinations(zip(runs, names, strict=True), 2):
        if len(_tasks_with_same_probs(a, b)) == len(a):
            raise InputError(
                f"{first} and {second} are the same run, rounding aside, which would shrink the spread over runs. "
                "Give each run once."
            )


def check_no_copy(entry: Entry, runs: Sequence[RunProbs], names: Sequence[str], rivals: Sequence[Rival]) -> None:
    """Refuse an entry that copies a run of one of its `rivals` on some task.

    The rivals may include the entry's own earlier version, whose runs it may keep. Authors may also carry a run of
    theirs into an entry that adds tasks or seeds to it.
    """
    former = [run for rival in rivals if rival.entry.name == entry.name for run in rival.runs]
    for rival, (run, name) in itertools.product(rivals, zip(runs, names, strict=True)):
        kept = {task for other in former for task in _tasks_with_same_probs(run, other)}
        is_own = bool(entry.authors) and set(entry.authors) == set(rival.entry.authors)
        for other in rival.runs:
            same = [task for task in _tasks_with_same_probs(run, other) if task not in kept]
            if same and not (is_own and (len(same) < len(run) or len(runs) > len(rival.runs))):
                raise InputError(
                    f"{name}: is a copy of a run of the entry {rival.entry.name} on {', '.join(same)}, rounding aside. "
                    "Enter your own predictions; to change an entry of yours, submit under its name with --force."
                )


def _stored_run(path: Path, tasks: Sequence[Task]) -> RunProbs:
    """Return a stored run's probabilities on those of the tasks that it covers whole."""
    predictions = read_predictions(path)
    run: dict[str, Floats] = {}
    for task in tasks:
        with suppress(InputError):
            run |= probs_on_test(open_submission(predictions, TaskLoader.of(task), "test", ReadOptions()))
    return run


def read_rivals(folders: Iterable[Path], tasks: Sequence[Task]) -> list[Rival]:
    """Read the entries in these folders, on the given tasks alone, since the user may have no other gold.

    A broken entry is skipped, as it is not the user's fault.
    """
    rivals = []
    for folder in folders:
        with suppress(InputError):
            rivals.append(Rival(read_entry(folder), [_stored_run(path, tasks) for path in run_files(folder)]))
    return rivals
