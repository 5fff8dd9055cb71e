"""From whatever the user hands over to checked predictions, aligned with their tasks. Every command starts here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import ArrayLike

from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.alignment import Aligned, align, candidate_tasks, check_complete, with_dev_uids
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import Predictions, as_rows, frame_rows, from_array, from_fields, is_frame, scan
from dnli_bench.progress import note
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Fields
from dnli_bench.records.problems import Problems
from dnli_bench.tasks.catalogue import CUSTOM, load_task, task_names
from dnli_bench.tasks.task import Task

Run = Predictions | PathLike | Sequence[PathLike] | Mapping[str, Any] | ArrayLike
"""One run as a user hands it over."""
TaskChoice = Task | str | Sequence[Task | str] | None


@dataclass
class TaskLoader:
    """The tasks that the user asked for, if any, and those loaded so far."""

    asked: list[str]
    data_dir: PathLike | None = None
    _loaded: dict[str, Task] = field(default_factory=dict)

    @staticmethod
    def of(choice: TaskChoice, data_dir: PathLike | None = None) -> "TaskLoader":
        chosen = [choice] if isinstance(choice, Task | str) else list(choice or ())
        names = [name for task in chosen for name in ([task.name] if isinstance(task, Task) else task_names([task]))]
        return TaskLoader(list(dict.fromkeys(names)), data_dir, {t.name: t for t in chosen if isinstance(t, Task)})

    def task(self, name: str) -> Task:
        if name not in self._loaded:
            self._loaded[name] = load_task(name, data_dir=self.data_dir)
        return self._loaded[name]

    def with_gold_uids(self, predictions: Predictions) -> Predictions:
        return with_dev_uids(predictions, self.task(CUSTOM)) if CUSTOM in self.asked else predictions

    @property
    def custom_labels(self) -> tuple[str, ...]:
        return self.task(CUSTOM).labels if CUSTOM in self.asked else ()


@dataclass(frozen=True, eq=False)
class Submission:
    """One run, checked and aligned with its tasks.

    `treatment` ends the signature: it says whether unusable answers were filled in, or counts smoothed. A run that was
    made in memory has its `meta`; one that was read has its `files`, beside which any meta files lie.
    """

    name: str
    split: str
    tasks: dict[str, Aligned]
    warnings: tuple[str, ...]
    treatment: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[PathLike, ...] = ()


def parts_of(argument: str) -> list[str]:
    """Where an argument stands for a whole run, `dev.json,test.json` names its parts."""
    return [argument] if os.path.lexists(argument) else argument.split(",")


def _read(system: Run, gold: TaskLoader, split: str, reading: ReadOptions, problems: Problems) -> Predictions:
    if isinstance(system, str | os.PathLike):
        return scan([system], reading, gold.custom_labels, problems)
    if isinstance(system, list | tuple) and system and all(isinstance(part, str | os.PathLike) for part in system):
        return scan(system, reading, gold.custom_labels, problems)
    if isinstance(system, Predictions):
        given = {key: value for key in ("label_order", "invalid", "smooth") if (value := getattr(reading, key))}
        return replace(system, _options=replace(system._options, **given))
    if isinstance(system, Mapping):
        return from_fields(({"uid": uid, "probs": value} for uid, value in system.items()), (), reading, "<mapping>")
    if is_frame(system) and _names_its_items(system, gold, reading):
        return from_fields(frame_rows(system), gold.custom_labels, reading, "<data frame>")
    if len(gold.asked) != 1:
        raise UsageError("An array holds no uids, so name its one task: score(probs, task).")
    if gold.asked == [CUSTOM]:  # its items are sorted, so rows in the order of the user's file would be mismatched
        raise UsageError("For your own gold, say which row is which: Predictions.from_arrays(uids, probs=…).")
    task = gold.task(gold.asked[0])
    items = task.full if len(as_rows(system, "<array>")) == len(task.full) else task.full.take(task.rows(split))
    return from_array(items.uids, "probs", system, reading, "<array>")


def _names_its_items(frame: Any, gold: TaskLoader, reading: ReadOptions) -> bool:
    """By a column or by its index. pandas' own numbering is no id, but other numbers may be those of custom gold."""
    has_column = frame.ndim == 2 and Fields("", [dict.fromkeys(map(str, frame.columns))]).uid() is not None
    is_own_numbering = frame.index.name is None and set(frame.index) == set(range(len(frame)))
    is_indexed = any(isinstance(uid, str) for uid in frame.index) or (gold.asked == [CUSTOM] and not is_own_numbering)
    return bool(has_column or is_indexed or any("uid=" in value for value in reading.columns))


def open_submission(system: Run, gold: TaskLoader, split: str, reading: ReadOptions) -> Submission:
    """Raises one InputError that holds every problem."""
    problems = Problems()
    return check_submission(_read(system, gold, split, reading, problems), gold, split, reading, problems)


def check_submission(
    predictions: Predictions, gold: TaskLoader, split: str, reading: ReadOptions, problems: Problems
) -> Submission:
    name, predictions = predictions.name, gold.with_gold_uids(predictions)
    tasks = [gold.task(task) for task in gold.asked or candidate_tasks(predictions)]
    for warning in (*(warning for task in tasks for warning in task.warnings), *predictions.warnings):
        problems.warn(warning)
    aligned = {result.task.name: result for result in align(predictions, tasks, problems)}
    for task in gold.asked:
        if aligned and task not in aligned:
            problems.add("Missing task", name, f"holds no item of {task}. Predict it, or leave it out of --task.")
    kept = {}
    for task, result in aligned.items():
        if not len(result.task.rows(split)):
            problems.warn(f"{task} has no dev split, so it was skipped.")
            continue
        check_complete(result, split, name, reading.allow_partial, problems)
        if len(result.covered(split)):
            kept[task] = result
    problems.raise_if_any()
    if not kept:
        raise InputError(f"{name}: holds no {split} item of {', '.join(aligned)}. Choose another --split.")
    treatment = predictions._options.treatment
    return Submission(name, split, kept, tuple(problems.warnings), treatment, predictions.meta, predictions._files)


def read_runs(arguments: Sequence[str], gold: TaskLoader, reading: ReadOptions) -> list[tuple[list[str], Predictions]]:
    """Each run's files and predictions. Files that share no uid, such as a dev and a test file, are one run."""
    runs: list[tuple[list[str], Predictions, set[str]]] = []
    for paths in map(parts_of, arguments):
        problems = Problems()
        found = replace(scan(paths, reading, gold.custom_labels, problems), warnings=tuple(problems.warnings))
        problems.raise_if_any()
        found = gold.with_gold_uids(found)
        uids = {row.uid for row in found._rows}
        index = next((index for index, (_, _, taken) in enumerate(runs) if taken.isdisjoint(uids)), None)
        if index is None:
            runs.append((paths, found, uids))
            continue
        earlier, first, taken = runs[index]
        name, warnings = f"{first.name} + {found.name}", first.warnings + found.warnings
        runs[index] = (
            [*earlier, *paths],
            Predictions(name, first._rows + found._rows, found._options, warnings, _files=(*earlier, *paths)),
            taken | uids,
        )
        note(f"Read as one run, since they share no uid: {name}")
    return [(paths, found) for paths, found, _ in runs]
