"""The checks on a new or changed entry: the rules, and the rerun of its saved predictors.

The board itself loads whatever was once accepted.
"""

import itertools
import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dnli_bench.board.entry import (
    Entry,
    RunProbs,
    adapter_files,
    check_no_links,
    check_track,
    obstacle_to_checking,
    open_whole_runs,
    probs_on_test,
    read_entry,
    stored_predictors,
)
from dnli_bench.data import Floats
from dnli_bench.data.task import Inputs, Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import quoted, some
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, open_submission, run_files

SAME_WITHIN = 0.005
"""Two runs are the same if an item's probabilities differ by less than this, on average.

Rounding to two decimals moves an item by less. Seeds of even a short fine-tuning move it by 0.02.
"""

PUBLIC_KEYS = ("checkpoint", "training_data", "command", "meta")
"""The keys of entry.toml that come from meta files, and so may hold local paths."""

TOLERANCE = 1e-3
"""How far a rerun probability may lie from the stored one.

Batching and another CPU move a float32 model's probabilities far less, and a blend with 1% of gold moves them more.
"""

_SHORTEST_QUOTE = 20  # characters; a shorter text of the gold, such as "Thank you.", can be anywhere by chance

_FILLER = "the|s|best|upper|bound|estimate|performance|baseline|level|annotators?|raters?|votes?|reported|v"
_REFERENCE_ROW = re.compile(rf"(?:{_FILLER})*(?:hu(?:m|rn)an|people|paper)(?:{_FILLER})*")

_START = r"(?:file://|(?:~[\w.-]*|\$HOME)[/\\]|/(?=[^\s/]+/[^\s/])|[A-Za-z]:(?:\\|/(?!/))|\\\\(?=\w))"
_PATH = re.compile(
    rf"(?<=['\"]){_START}[^'\"\n]*(?=['\"])"  # in quotes, it may hold spaces
    rf"|(?<![^\s=,:(\['\"]){_START}[^\s,:;'\")\]]*"
)
_HOME = re.compile(r"(?i)(?:file://)?(?:[a-z]:)?/(?:home|users)/[^/]+")


def _last_name(path: str) -> str:
    """Return the last part of a path, or "~" for a home folder, whose last part is a user's name."""
    path = path.replace("\\", "/").rstrip("/")
    return "~" if _HOME.fullmatch(path) else path.rpartition("/")[2]


def _cut_paths(text: str, is_command: bool, found: list[str]) -> str:
    """Return the text with each path cut to its last name, and add the paths to `found`.

    A text that starts as a path is one whole path, spaces included, unless it is a command.
    """

    def record_and_shorten(match: re.Match[str]) -> str:
        found.append(match[0])
        return _last_name(match[0])

    if not is_command and (whole := re.fullmatch(f"{_START}.*", text)):
        return record_and_shorten(whole)
    return _PATH.sub(record_and_shorten, text)


def made_public(value: Any) -> tuple[Any, list[str]]:
    """Return a meta file's or a predictor's data as an entry may hold it, and the local paths that it held.

    Warnings are left out, since they may quote the gold. Each absolute path is cut to its last name, since it tells
    the world a user's name and folders, and helps nobody to repeat a run.
    """
    found: list[str] = []

    def walk(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {walk(name): walk(item, name) for name, item in value.items() if not _is_warnings(name, item)}
        if isinstance(value, list):
            return [walk(item, key) for item in value]
        return _cut_paths(value, key == "command", found) if isinstance(value, str) else value

    return walk(value), list(dict.fromkeys(found))


def _is_warnings(key: str, value: Any) -> bool:
    """Say whether a key holds any warning. A task may be named "warnings" too, but it holds a table."""
    return key == "warnings" and bool(value) and not isinstance(value, dict)


def check_quotes_no_gold(content: Any, tasks: Iterable[Task], where: object) -> None:
    """Refuse data that holds a text of the tasks' items, as a prompt or its examples may."""
    stored = json.dumps(content, ensure_ascii=False, default=str)
    for task in tasks:
        for texts in (*task.full.texts, *task.train.texts):
            quotes = [json.dumps(text, ensure_ascii=False)[1:-1] for text in texts if len(text) >= _SHORTEST_QUOTE]
            as_example = f'"texts": {json.dumps(texts, ensure_ascii=False)}'
            if any(quote in stored for quote in (*quotes, as_example)):
                raise InputError(
                    f"{where}: quotes an item of {task.name}, and an entry is public. Take the text out of the "
                    "description, the meta file or the prompt, or submit without --predictor."
                )


def check_predictor(stored: dict[str, Any], entry: Entry, tasks: Iterable[Task], where: Path) -> None:
    """Refuse a predictor that quotes the gold, or whose track is wider than its entry's."""
    check_track(entry, stored.get("track"), f"the predictor's is {stored.get('track')}", where)
    check_quotes_no_gold(stored, tasks, where)


@dataclass(frozen=True, eq=False)
class Rival:
    """An entry that is on the board already, with the runs that a new entry must not copy."""

    entry: Entry
    runs: Sequence[RunProbs]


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


class Rerunnable(Protocol):
    """The part of the baselines' predictor that is needed here, where they cannot be imported."""

    def shape(self, task: str, /) -> Inputs: ...

    def probs(self, task: str, texts: Sequence[tuple[str, ...]], /) -> Floats: ...

    def depends_on_batch(self, task: str, /) -> bool: ...


@dataclass(frozen=True)
class Rerun:
    """The result of rerunning `items` of one run on one task.

    `differing` counts the items with a probability beyond the tolerance, and `largest` is the largest difference.
    """

    run: str
    task: str
    items: int
    differing: int
    largest: float


@dataclass(frozen=True)
class Verification:
    """The result of verifying the entry `name`. `obstacle` says why not all of it could be checked, if that is so."""

    name: str
    checks: list[Rerun]
    obstacle: str | None


OpenPredictor = Callable[[Path], tuple[Rerunnable, Container[str]] | None]
"""A function that opens a predictor.json. It gives the predictor and its tasks, or None if a stranger cannot run it."""


def _rerun(run: Path, aligned: Aligned, predictor: Rerunnable, items: int) -> Rerun:
    """Predict some test items of one task again, and count those that differ from the stored run.

    If an item's answer depends on its batch, as under dropout, the whole task is rerun.
    """
    task, rows = aligned.task, aligned.task.rows("test")
    shape = predictor.shape(task.name)
    if shape.labels != task.labels or shape.fields not in (task.full.inputs.fields, ()):
        raise InputError(f"{run}: its predictor does not fit {task.name}. Submit the one that made the run.")
    if predictor.depends_on_batch(task.name):
        rerun = predictor.probs(task.name, task.full.texts)[rows]
    else:
        rows = np.random.default_rng().permutation(rows)[:items]  # unseeded, or the other items would be safe to fake
        rerun = predictor.probs(task.name, task.full.take(rows).texts)
    scored = slice(task.full.human.shape[1])
    gaps = np.nan_to_num(np.abs(aligned.probs[rows, scored] - rerun[:, scored]).max(axis=1), nan=1.0)
    return Rerun(run.stem, task.name, len(rows), int((gaps > TOLERANCE).sum()), float(gaps.max()))


def verify_entry(folder: Path, gold: TaskLoader, items: int, open_predictor: OpenPredictor) -> Verification:
    """Rerun each saved predictor of an entry on `items` random test items of each task that it covers."""
    check_no_links(folder)
    name, files = read_entry(folder.resolve()).name, run_files(folder)
    opened = open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    if gold.asked:
        covered = {row.task for path in files for row in read_predictions(path)._rows if row.task}
        if unchecked := sorted(covered - opened[0].tasks.keys()):
            raise UsageError(f"{name}: also covers {some(unchecked)}. Give a --task for each task of the entry.")
    runs, predictors = dict(zip(files, opened, strict=True)), stored_predictors(folder)
    adapter_files(list(predictors.values()))  # this refuses adapters that are missing, altered or too large
    checks = []
    for path, predictor_file in predictors.items():
        if (found := open_predictor(predictor_file)) is None:
            continue
        predictor, tasks = found
        for task, aligned in runs[path].tasks.items():
            if task in tasks:
                checks.append(_rerun(path, aligned, predictor, items))
    return Verification(name, checks, obstacle_to_checking(folder, list(opened[0].tasks)))
