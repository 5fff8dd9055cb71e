"""What a new or changed entry must satisfy. The board itself loads whatever was once accepted."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.board.entry import Entry, read_entry, run_files
from dnli_bench.errors import InputError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.submission import Submission, TaskLoader, open_submission
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

SAME_WITHIN = 0.005
"""Rounding to two decimals moves an item by less, on average. Seeds of even a short fine-tuning move it by 0.02."""

PUBLIC_KEYS = ("checkpoint", "training_data", "command", "meta")
"""The keys of entry.toml that come from meta files, and so may hold local paths."""

_FILLER = "the|s|best|upper|bound|estimate|performance|baseline|level|annotators?|raters?|votes?|reported|v"
_REFERENCE_ROW = re.compile(rf"(?:{_FILLER})*(?:hu(?:m|rn)an|people|paper)(?:{_FILLER})*")

Run = Mapping[str, Floats]
"""A run's probabilities on each task's test items."""


@dataclass(frozen=True, eq=False)
class Rival:
    entry: Entry
    runs: Sequence[Run]


def run_of(submission: Submission) -> Run:
    return {name: aligned.probs[aligned.task.rows("test")] for name, aligned in submission.tasks.items()}


def check_new_name(name: str, taken: Iterable[str]) -> None:
    for other in taken:
        if other != name and other.casefold() == name.casefold():
            raise InputError(
                f"{other} exists already, and on Windows and macOS {name} would be the same folder. "
                "Choose another name."
            )
    check_title(name)


def check_title(title: str | None) -> None:
    """Refuse what an entry is shown as, if a reader would take it for a reference row."""
    if title and _REFERENCE_ROW.fullmatch(re.sub(r"[\W\d_]", "", title.casefold())):
        raise InputError(
            f"{quoted(title)} would pass for the board's row for people or for the paper. Name it for your system."
        )


def _same_tasks(a: Run, b: Run) -> list[str]:
    def is_same(first: Floats, second: Floats) -> bool:
        width = min(first.shape[1], second.shape[1])  # UNLI takes one score, or three probabilities
        return bool(np.abs(first[:, :width] - second[:, :width]).max(axis=1).mean() < SAME_WITHIN)

    return [task for task in a if task in b and is_same(a[task], b[task])]


def check_runs_differ(runs: Sequence[Run], names: Sequence[str]) -> None:
    for (a, first), (b, second) in itertools.combinations(zip(runs, names, strict=True), 2):
        if len(_same_tasks(a, b)) == len(a):
            raise InputError(
                f"{first} and {second} are the same run, rounding aside, which would shrink the spread over runs. "
                "Give each run once."
            )


def check_no_copy(entry: Entry, runs: Sequence[Run], names: Sequence[str], rivals: Sequence[Rival]) -> None:
    """What the entry's former self among `rivals` held is its own.

    Authors may also carry a run of theirs into an entry that adds tasks or seeds to it.
    """
    former = [run for rival in rivals if rival.entry.name == entry.name for run in rival.runs]
    for rival, (run, name) in itertools.product(rivals, zip(runs, names, strict=True)):
        kept = {task for other in former for task in _same_tasks(run, other)}
        is_own = bool(entry.authors) and set(entry.authors) == set(rival.entry.authors)
        for other in rival.runs:
            same = [task for task in _same_tasks(run, other) if task not in kept]
            if same and not (is_own and (len(same) < len(run) or len(runs) > len(rival.runs))):
                raise InputError(
                    f"{name}: is a copy of a run of the entry {rival.entry.name} on {', '.join(same)}, rounding aside. "
                    "Enter your own predictions; to change an entry of yours, submit under its name with --force."
                )


def _stored_run(path: Path, tasks: Sequence[Task]) -> Run:
    predictions = read_predictions(path)
    run: dict[str, Floats] = {}
    for task in tasks:
        with suppress(InputError):
            run |= run_of(open_submission(predictions, TaskLoader.of(task), "test", ReadOptions()))
    return run


def read_rivals(folders: Iterable[Path], tasks: Sequence[Task]) -> list[Rival]:
    """Entries on these tasks alone, as the user may have no other gold. A broken one is not the user's fault."""
    rivals = []
    for folder in folders:
        with suppress(InputError):
            rivals.append(Rival(read_entry(folder), [_stored_run(path, tasks) for path in run_files(folder)]))
    return rivals
