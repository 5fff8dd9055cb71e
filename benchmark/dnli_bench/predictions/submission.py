"""Turning whatever the user hands over into checked predictions, aligned with their tasks. Commands start here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.alignment import Aligned, align, candidate_tasks, check_complete, with_dev_uids
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import (
    Predictions,
    as_rows,
    frame_rows,
    from_fields,
    from_one_array,
    is_frame,
    read_parts,
)
from dnli_bench.progress import note
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Fields
from dnli_bench.records.problems import Problems
from dnli_bench.tasks.catalogue import CUSTOM, SPECS, is_task_file, load_task, task_names
from dnli_bench.tasks.custom_task import CustomTask
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

Run = Predictions | PathLike | Sequence[PathLike] | Mapping[str, Any] | ArrayLike
"""One run as a user hands it over."""
TaskChoice = Task | PathLike | Sequence[Task | PathLike] | None


@dataclass
class TaskLoader:
    """A loader that reads each task once, and knows the names of those that the user `asked` for, if any.

    A run must cover each task that is asked for, unless it `may_lack_own` and that task is not built in.
    """

    asked: list[str]
    data_dir: PathLike | None = None
    _loaded: dict[str, Task] = field(default_factory=dict)
    may_lack_own: bool = False

    @staticmethod
    def of(choice: TaskChoice, data_dir: PathLike | None = None) -> "TaskLoader":
        """Return a loader that is asked for these tasks."""
        loader = TaskLoader([], data_dir)
        loader.asked = loader.add(choice)
        return loader

    def add(self, choice: TaskChoice) -> list[str]:
        """Return the names of these tasks, by which `task` then gives them. Task files are read at once."""
        names = []
        for each in [choice] if isinstance(choice, Task | str | os.PathLike) else choice or ():
            for task in [each] if isinstance(each, Task) else task_names([each]):
                if isinstance(task, str) and not is_task_file(task):
                    names.append(task)
                else:
                    names.append(self._keep(load_task(task) if isinstance(task, str) else task))
        return list(dict.fromkeys(names))

    def _keep(self, task: Task) -> str:
        """Keep a loaded task and return its name, which no task with other gold may have."""
        for other in self._loaded.values():
            is_same = (other.name, other.data, other.labels) == (task.name, task.data, task.labels)
            if other.name.casefold() == task.name.casefold() and not is_same:
                remedy = "Give each a task file (`dnli-bench tasks new`)" if task.name == CUSTOM else "Rename one"
                raise UsageError(f"Two of the tasks are named {quoted(task.name)}, and their gold differs. {remedy}.")
        return self._loaded.setdefault(task.name, task).name

    def task(self, name: str) -> Task:
        """Return the task of this name, and load it if that has not been done."""
        if name not in self._loaded:
            self._loaded[name] = load_task(name, data_dir=self.data_dir)
        return self._loaded[name]

    @property
    def own(self) -> list[Task]:
        """Return the tasks asked for that are the user's own: task files, or the gold of --gold."""
        return [self.task(name) for name in self.asked if name not in SPECS]

    @property
    def files(self) -> list[Path]:
        """Return the user's files behind those tasks, which no output may replace."""
        own = [task for task in self.own if isinstance(task, CustomTask)]
        return [file for task in own for file in (*task.files, task.task_file) if file]

    def with_gold_uids(self, predictions: Predictions) -> Predictions:
        """Return the predictions with their dev rows under the uids that the user's gold gives them."""
        for task in self.own:
            predictions = with_dev_uids(predictions, task)
        return predictions

    @property
    def custom_labels(self) -> tuple[str, ...]:
        """Return all the labels of the user's own tasks."""
        return tuple(dict.fromkeys(label for task in self.own for label in task.labels))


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
    """Return the files of an argument that stands for a whole run, in which `dev.json,test.json` names two parts."""
    return [argument] if os.path.lexists(argument) else argument.split(",")


def _read(system: Run, loader: TaskLoader, split: str, options: ReadOptions, problems: Problems) -> Predictions:
    """Return the predictions in any form of run: files, Predictions, a mapping, a data frame or an array."""
    if isinstance(system, str | os.PathLike):
        return read_parts([system], options, loader.custom_labels, problems)
    if isinstance(system, list | tuple) and system and all(isinstance(part, str | os.PathLike) for part in system):
        return read_parts(system, options, loader.custom_labels, problems)
    if isinstance(system, Predictions):
        given = {key: value for key in ("label_order", "invalid", "smooth") if (value := getattr(options, key))}
        return replace(system, _options=replace(system._options, **given))
    if isinstance(system, Mapping):
        return from_fields(({"uid": uid, "probs": value} for uid, value in system.items()), (), options, "<mapping>")
    if is_frame(system) and _names_its_items(system, loader, options):
        return from_fields(frame_rows(system), loader.custom_labels, options, "<data frame>")
    if hasattr(system, "run"):
        raise UsageError("A predictor holds no predictions yet. Make them with its run(task).")
    if isinstance(system, list | tuple) and system and isinstance(system[0], Predictions):
        raise UsageError('This takes one run. For several, use dnli_bench.table({"Name": runs}).')
    if len(loader.asked) != 1:
        raise UsageError("An array holds no uids, so name its one task: score(probs, task).")
    if loader.own:  # its items are sorted, so rows in the order of the user's file would be mismatched
        raise UsageError("For your own gold, say which row is which: Predictions.from_arrays(uids, probs=…).")
    task = loader.task(loader.asked[0])
    items = task.full if len(as_rows(system, "<array>")) == len(task.full) else task.full.take(task.rows(split))
    return from_one_array(items.uids, "probs", system, options, "<array>")


def _names_its_items(frame: Any, loader: TaskLoader, options: ReadOptions) -> bool:
    """Return whether a data frame has uids, in a column or in its index.

    pandas' own numbering is no id, but other numbers may be the ids of the user's gold.
    """
    has_column = frame.ndim == 2 and Fields("", [dict.fromkeys(map(str, frame.columns))]).uid() is not None
    is_own_numbering = frame.index.name is None and set(frame.index) == set(range(len(frame)))
    is_indexed = any(isinstance(uid, str) for uid in frame.index) or (loader.own and not is_own_numbering)
    return bool(has_column or is_indexed or any("uid=" in value for value in options.columns))


def open_submission(system: Run, loader: TaskLoader, split: str, options: ReadOptions) -> Submission:
    """Read a run and check it against its tasks. A faulty run raises one InputError that holds every problem."""
    problems = Problems()
    return check_submission(_read(system, loader, split, options, problems), loader, split, options, problems)


def _warn_of_other_gold(predictions: Predictions, task: Task, problems: Problems) -> None:
    """Warn if a run's meta says that it was made for other gold than this task's.

    A user's ids are often 1, 2, 3 in every file, so the ids cannot show that.
    """
    if task.name in SPECS:
        return
    from dnli_bench.predictions.meta import meta_path, stated_fingerprint

    metas: list[Mapping[str, Any] | Path] = [meta_path(Path(file)) for file in predictions._files if Path(file).name]
    for meta in [predictions.meta, *metas]:
        if (data := stated_fingerprint(meta, task.name)) not in (None, task.data):
            problems.warn(
                f"{predictions.name}: was made for other gold than this (data {data}, not {task.data}), or for this "
                "gold when it was read in another way. Make sure that its uids mean the same items."
            )


def check_submission(
    predictions: Predictions, loader: TaskLoader, split: str, options: ReadOptions, problems: Problems
) -> Submission:
    """Align predictions with their tasks, and check that they cover the split.

    All faults, with those already in `problems`, are raised as one InputError.
    """
    name, predictions = predictions.name, loader.with_gold_uids(predictions)
    tasks = [loader.task(task) for task in loader.asked or candidate_tasks(predictions)]
    for warning in (*(warning for task in tasks for warning in task.warnings), *predictions.warnings):
        problems.warn(warning)
    aligned = {result.task.name: result for result in align(predictions, tasks, problems)}
    for task in loader.asked:
        if aligned and task not in aligned and not (loader.may_lack_own and task not in SPECS):
            remedy = "Predict it, leave it out of --task, or join one run's files with commas: A.jsonl,B.jsonl"
            problems.add("Missing task", name, f"holds no item of {task}. {remedy}")
    for result in aligned.values():
        _warn_of_other_gold(predictions, result.task, problems)
    kept = {}
    for task, result in aligned.items():
        if not len(result.task.rows(split)):
            problems.warn(f"{task} has no dev split, so it was skipped.")
            continue
        check_complete(result, split, name, options.allow_partial, problems)
        if len(result.covered(split)):
            kept[task] = result
    problems.raise_if_any()
    if not kept:
        raise InputError(f"{name}: holds no {split} item of {', '.join(aligned)}. Choose another --split.")
    treatment = predictions._options.treatment
    return Submission(name, split, kept, tuple(problems.warnings), treatment, predictions.meta, predictions._files)


def read_runs(
    arguments: Sequence[str], loader: TaskLoader, options: ReadOptions
) -> list[tuple[list[str], Predictions]]:
    """Return each run's files and predictions. Files that share no uid, such as dev and test files, are one run."""
    runs: list[tuple[list[str], Predictions, set[tuple[str | None, str]]]] = []
    named = {task.name for task in loader.own} if len(loader.asked) > 1 else set()  # their uids may collide
    for paths in map(parts_of, arguments):
        problems = Problems()
        found = replace(read_parts(paths, options, loader.custom_labels, problems), warnings=tuple(problems.warnings))
        problems.raise_if_any()
        found = loader.with_gold_uids(found)
        uids = {(row.task if row.task in named else None, row.uid) for row in found._rows}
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
        note(f"Read as one run, since they share no item: {name}")
    return [(paths, found) for paths, found, _ in runs]
