"""Turning whatever the user hands over into checked predictions, aligned with their tasks. Commands start here.

A run is one set of predictions, in one or more files. A system has a name and one or more runs.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from dnli_bench.data import Indices
from dnli_bench.data.built_in import CUSTOM, SPECS
from dnli_bench.data.task import Task
from dnli_bench.data.task_files import is_task_file, load_task, task_names
from dnli_bench.io import sources
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.fields import VALUE, Fields
from dnli_bench.io.files import record_inputs
from dnli_bench.io.messages import note, quoted, some
from dnli_bench.io.sources import PathLike
from dnli_bench.io.tables import is_frame
from dnli_bench.predictions import reading, writing
from dnli_bench.predictions.matching import Aligned, align, candidate_tasks, check_complete, with_dev_uids
from dnli_bench.predictions.reading import Predictions, read_parts
from dnli_bench.predictions.rows import ReadOptions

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
        record_inputs(*task.files, task.task_file or "")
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
        return [file for task in self.own for file in (*task.files, task.task_file) if file]

    def with_gold_uids(self, predictions: Predictions) -> Predictions:
        """Return the predictions with their dev rows under the uids that the user's gold gives them."""
        for task in self.own:
            predictions = with_dev_uids(predictions, task)
        return predictions

    def completed(self, options: ReadOptions) -> ReadOptions:
        """Return the options for reading a run, which is multi-label if all the tasks that are asked for are."""
        are_multi_label = [name not in SPECS and self.task(name).full.is_multi_label for name in self.asked]
        return replace(options, multi_label=True) if are_multi_label and all(are_multi_label) else options

    @property
    def custom_labels(self) -> tuple[str, ...]:
        """Return all the labels of the user's own tasks."""
        return tuple(dict.fromkeys(label for task in self.own for label in task.labels))


@dataclass(frozen=True, eq=False)
class Submission:
    """One run, checked and aligned with its tasks.

    `treatment` ends the signature: it says whether unusable answers were filled in, or counts smoothed. A run that was
    made in memory has its `meta`; one that was read has its `files`, beside which any meta files lie.
    `row_tracks` has the tracks that the rows of each source state.
    """

    name: str
    split: str
    tasks: dict[str, Aligned]
    warnings: tuple[str, ...]
    treatment: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[PathLike, ...] = ()
    row_tracks: Mapping[str, set[str | None]] = field(default_factory=dict)

    def metas(self) -> list[dict[str, Any]]:
        """Return the provenance of each of the run's files, or of the run if it was made in memory.

        That is its meta file, whose "track" is no narrower than its rows say. It is empty if neither tells anything.
        A meta file that cannot be read raises InputError.
        """
        return self._with_rows([writing.read_meta(Path(file)) or {} for file in self.files])

    @property
    def track(self) -> str:
        """The run's track: one of TRACKS, one with "or wider" after it, or "unknown"."""
        with suppress(InputError):  # predictions can be scored without their meta file
            return writing.row_track(*self.metas())
        return writing.row_track(*self._with_rows([{} for _ in self.files]), {})

    def _with_rows(self, metas: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Return the meta of each file, widened by the tracks that its rows state."""
        if not self.files:
            return [writing.with_tracks_of_rows(self.meta, set().union(*self.row_tracks.values()), self.name)]
        return [
            writing.with_tracks_of_rows(meta, self.row_tracks.get(sources.name_of(file), ()), Path(file).name)
            for file, meta in zip(self.files, metas, strict=True)
        ]


def parts_of(argument: str) -> list[str]:
    """Return the files of an argument that stands for a whole run, in which `dev.json,test.json` names two parts."""
    return [argument] if os.path.lexists(argument) else argument.split(",")


def _are_paths(run: Any) -> TypeGuard[list[str]]:
    return isinstance(run, list | tuple) and bool(run) and all(isinstance(part, str | os.PathLike) for part in run)


def _read(system: Run, loader: TaskLoader, split: str, options: ReadOptions, problems: Problems) -> Predictions:
    """Return the predictions in any form of run: files, Predictions, a mapping, a data frame or an array."""
    if _are_paths(parts := [system] if isinstance(system, str | os.PathLike) else system):
        return read_parts(parts, options, loader.custom_labels, problems)
    if isinstance(system, Predictions):
        keys = ("label_order", "invalid", "smooth", "allows_gaps")
        given = {key: value for key in keys if (value := getattr(options, key))}
        return replace(system, _options=replace(system._options, **given))
    if isinstance(system, Mapping):
        rows = (
            {"uid": uid, VALUE if value is None or np.isscalar(value) else "probs": value}
            for uid, value in system.items()
        )
        return reading.from_fields(rows, (), options, "<mapping>")
    if is_frame(system) and _names_its_items(system, loader, options):
        return reading.from_fields(reading.frame_rows(system), loader.custom_labels, options, "<data frame>")
    if hasattr(system, "run"):
        raise UsageError("A predictor holds no predictions yet. Make them with its run(task).")
    if isinstance(system, list | tuple) and system and isinstance(system[0], Predictions):
        raise UsageError('This takes one run. For several, use dnli_bench.table({"Name": runs}).')
    if len(loader.asked) != 1:
        raise UsageError("An array holds no uids, so name its one task: score(probs, task).")
    if loader.own:  # its items are sorted, so rows in the order of the user's file would be mismatched
        raise UsageError("For your own gold, say which row is which: Predictions.from_arrays(uids, probs=…).")
    task = loader.task(loader.asked[0])
    items = task.full if len(reading.as_rows(system, "<array>")) == len(task.full) else task.full.take(task.rows(split))
    return reading.from_one_array(items.uids, "probs", system, options, "<array>")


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
    problems, options = Problems(), loader.completed(options)
    return check_submission(_read(system, loader, split, options, problems), loader, split, options, problems)


def _warn_of_other_gold(predictions: Predictions, task: Task, problems: Problems) -> None:
    """Warn if a run's meta says that it was made for other gold than this task's.

    A user's ids are often 1, 2, 3 in every file, so the ids cannot show that.
    """
    metas: list[Mapping[str, Any] | Path] = [predictions.meta]
    metas += [writing.meta_path(Path(file)) for file in predictions._files if Path(file).name]
    for meta in metas:
        if (data := writing.stated_fingerprint(meta, task.name)) not in (None, task.data):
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
    for file in predictions._files:
        writing.record_provenance(Path(file))
    tasks = [loader.task(task) for task in loader.asked or candidate_tasks(predictions)]
    for warning in (*(warning for task in tasks for warning in task.warnings), *predictions.warnings):
        problems.warn(warning)
    aligned = {result.task.name: result for result in align(predictions, tasks, problems)}
    for task in loader.asked:
        if aligned and task not in aligned and not (loader.may_lack_own and task not in SPECS):
            remedy = "Predict it, leave it out of --task, or join one run's files with commas: A.jsonl,B.jsonl"
            problems.add("Missing task", name, f"holds no item of {task}. {remedy}")
    kept = {}
    for task, result in aligned.items():
        if task not in SPECS:
            _warn_of_other_gold(predictions, result.task, problems)
        if not len(result.task.rows(split)):
            problems.warn(f"{task} has no dev split, so it was skipped.")
            continue
        if not options.allows_gaps:
            check_complete(result, split, name, options.allow_partial, problems)
        if len(result.covered(split)):
            kept[task] = result
    problems.raise_if_any()
    if not kept:
        raise InputError(f"{name}: holds no {split} item of {', '.join(aligned)}. Choose another --split.")
    tracks: dict[str, set[str | None]] = {}
    for source, track in {(row.source, row.track) for row in predictions._rows}:
        tracks.setdefault(source, set()).add(track)
    treatment, warnings = predictions._options.treatment, tuple(problems.warnings)
    return Submission(name, split, kept, warnings, treatment, predictions.meta, predictions._files, tracks)


def read_runs(
    arguments: Sequence[str], loader: TaskLoader, options: ReadOptions
) -> list[tuple[list[str], Predictions]]:
    """Return each run's files and predictions. Files that share no uid, such as dev and test files, are one run."""
    runs: list[tuple[list[str], Predictions, set[tuple[str | None, str]]]] = []
    named = {task.name for task in loader.own} if len(loader.asked) > 1 else set()  # their uids may collide
    for paths in map(parts_of, arguments):
        problems = Problems()
        found = replace(
            read_parts(paths, loader.completed(options), loader.custom_labels, problems),
            warnings=tuple(problems.warnings),
        )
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


RunFiles = list[str]
"""The parts of one run."""


@dataclass(frozen=True)
class Named:
    """A system whose files are found but not yet read. `named_by` says where its name came from."""

    name: str
    runs: list[RunFiles]
    named_by: Literal["user", "folder", "files"]


@dataclass(frozen=True, eq=False)
class System:
    """A system whose runs are checked and aligned. They all cover the same tasks."""

    name: str
    runs: list[Submission]

    @property
    def split(self) -> str:
        return self.runs[0].split

    @property
    def tasks(self) -> list[str]:
        return list(self.runs[0].tasks)


def name_of(file: str) -> str:
    """Return the name that a file gives its system: its own, without folders or extensions."""
    return Path(file.removesuffix(".gz")).stem


def run_files(entry: Path) -> list[Path]:
    """Return the runs in an entry's folder."""
    files = sorted(path for path in (entry / "runs").glob("*") if not path.name.startswith("."))
    for path in files:
        if path.suffix != ".jsonl":
            raise InputError(
                f"{path}: would not be scored. Keep only .jsonl files in runs/, as `dnli-bench submit` does."
            )
    if not files:
        raise InputError(f"{entry / 'runs'}: holds no run. Write the entry with `dnli-bench submit`.")
    return files


def _is_folder(argument: str) -> bool:
    return bool(argument) and Path(argument).is_dir()


def _matches(pattern: str) -> list[str]:
    """Return the files of predictions that a path or a glob names."""
    if pattern == "-" or os.path.lexists(pattern):
        return [pattern]
    import glob  # a plain `score` is spared the import

    found = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207 (pathlib takes no absolute pattern)
    return sorted(path for path in found if not path.endswith(".meta.json") and not Path(path).is_dir())


def _entry_runs(folder: Path) -> list[RunFiles]:
    """Return the runs of an entry, or raise InputError if the folder is none."""
    if not (folder / "entry.toml").is_file():
        raise InputError(f"{folder}: is a folder, but not an entry. Name its runs, as in 'NAME={folder / '*.jsonl'}'.")
    return [[str(path)] for path in run_files(folder)]


def _distinguishing_parts(paths: list[str]) -> list[str]:
    """Return the part of each path that tells it from the others."""
    start, end = (len(os.path.commonprefix(names)) for names in (paths, [path[::-1] for path in paths]))  # noqa: RUF071
    return [path[start : len(path) - end] for path in paths]


def _runs(source: str) -> list[RunFiles]:
    """Return the runs of an entry or a glob. With globs joined by commas, each run has one file of each."""
    if _is_folder(source):
        return _entry_runs(Path(source))
    parts = [_matches(pattern) for pattern in parts_of(source)]
    if not all(parts):
        return []
    if any(_distinguishing_parts(part) != _distinguishing_parts(parts[0]) for part in parts):
        raise InputError(
            f"{source}: the patterns' files do not pair up into runs ({'; '.join(map(some, parts))}). "
            "Give each run by itself, as NAME=PART,PART, and repeat the name."
        )
    return [list(run) for run in zip(*parts, strict=True)]


def _named(argument: str) -> Named:
    """Return the system that one argument names: an entry's folder, NAME=GLOB, or the files of one run."""
    if _is_folder(argument):
        return Named(Path(argument).resolve().name, _entry_runs(Path(argument)), "folder")
    parts = parts_of(argument)
    if "=" not in argument or all(map(os.path.lexists, parts)):
        if any(not os.path.lexists(part) and _matches(part) not in ([], ["-"]) for part in parts):
            raise UsageError(
                f"{quoted(argument)} needs a name, if its files are runs of one system: 'NAME={argument}'."
            )
        return Named(" + ".join(map(name_of, parts)), [parts], "files")
    # Both a name and a path may hold "=", as in "T=2=runs/T=2/*.jsonl".
    for at in (index for index, character in enumerate(argument) if character == "="):
        if argument[:at].strip() and (runs := _runs(argument[at + 1 :])):
            return Named(argument[:at].strip(), runs, "user")
    raise InputError(f"{argument}: matches no file. Give a file, an entry's folder, or 'NAME=GLOB'.")


def _check_each_file_once(name: str, runs: Sequence[RunFiles]) -> None:
    files = Counter(os.path.realpath(path) for run in runs for path in run)
    if twice := [path for run in runs for path in run if files[os.path.realpath(path)] > 1]:
        raise UsageError(f"{twice[0]} is given twice for {quoted(name)}. Give each run once.")


def find_systems(arguments: Sequence[str]) -> list[Named]:
    """Find the systems of a command line: files, entries' folders, and NAME=GLOB.

    A name that is stated twice adds runs. Files and folders that would share a name go by their paths.
    """
    found = [_named(argument) for argument in arguments]
    uses = Counter(named.name for named in found)
    systems: dict[str | int, Named] = {}
    for place, (argument, named) in enumerate(zip(arguments, found, strict=True)):
        if named.named_by == "user":
            earlier = systems[named.name].runs if named.name in systems else []
            systems[named.name] = replace(named, runs=earlier + named.runs)
            _check_each_file_once(named.name, systems[named.name].runs)
        elif uses[named.name] > 1:
            systems[place] = replace(named, name=argument)
        else:
            systems[place] = named
    return list(systems.values())


def check_names_differ(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{quoted(twice[0])} is given twice. Give each system once, or name them with NAME=.")


def files_of(systems: Sequence[Named]) -> list[str]:
    """Return every file of every run of the systems."""
    return [path for system in systems for run in system.runs for path in run]


def _open_system(name: str, runs: Sequence[Run], loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Open a system's runs. The `options` describe the user's own files, so an entry's run is read as it is stored."""
    opened, as_stored = [], ReadOptions(allow_partial=options.allow_partial)
    for run in runs:
        is_in_entry = _are_paths(run) and all(writing.entry_file(Path(path)) for path in run)
        opened.append(open_submission(run, loader, split, as_stored if is_in_entry else options))
        if opened[-1].tasks.keys() != opened[0].tasks.keys():
            raise InputError(
                f"{opened[-1].name}: covers other tasks than {opened[0].name}, another run of {quoted(name)}. Choose "
                "tasks with --task, or join the parts of each run with commas, as in 'NAME=*-s.jsonl,*-m.jsonl'."
            )
    return System(name, opened)


def open_system(named: Named, loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Read and check each run of a system whose files were found."""
    return _open_system(named.name, named.runs, loader, split, options)


def open_given(given: Named | Run, loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Open a system for `score` or `compare`, where a run that was given no name goes by its path."""
    if isinstance(given, str | os.PathLike):
        (given,) = find_systems([os.fspath(given)])
    if isinstance(given, Named) and given.named_by != "files":
        return open_system(given, loader, split, options)
    run = open_submission(given.runs[0] if isinstance(given, Named) else given, loader, split, options)
    return System(run.name, [run])


def _is_one_run(given: Any, loader: TaskLoader) -> bool:
    """Tell a run from a list of runs. A list is one run if it holds numbers, or rows with a number for each label."""
    if not isinstance(given, list | tuple):
        return True
    first = given[0]
    if isinstance(first, list | tuple | np.ndarray) and len(first) and isinstance(first[0], Real):
        return len(loader.asked) != 1 or len(first) <= len(loader.task(loader.asked[0]).labels)
    return isinstance(first, Real)


def open_runs(name: str, given: Run | Sequence[Run], loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Open a system from Python: a list of runs, or a lone one. A path may also be a glob or an entry's folder."""
    if isinstance(given, list | tuple) and not given:
        raise UsageError(f"{quoted(name)} has no run. Give it one, or leave it out.")
    listed: Any = [given] if _is_one_run(given, loader) else given
    runs: list[Run] = []
    for source in listed:
        if not (found := _runs(os.fspath(source)) if isinstance(source, str | os.PathLike) else [source]):
            raise InputError(f"{source}: matches no file. Give a file, a glob or an entry's folder.")
        runs += found
    _check_each_file_once(name, [run for run in runs if _are_paths(run)])
    return _open_system(name, runs, loader, split, options)


def on_shared_items(systems: Sequence[System], task: str) -> list[list[Aligned]]:
    """Return each system's runs on a task, cut to the items that every run of every system covers."""
    runs = [run for system in systems for run in system.runs]
    present = np.logical_and.reduce([run.tasks[task].present for run in runs])
    shared = [[replace(run.tasks[task], present=present) for run in system.runs] for system in systems]
    if not len(shared[0][0].covered(runs[0].split)):
        raise InputError(f"{some([run.name for run in runs])} share no item of {task}. Give runs on the same items.")
    return shared


def scored_rows(systems: Sequence[System]) -> list[tuple[Task, Indices]]:
    """Return each task of the systems, with the rows of its gold that any of their runs covers."""
    runs = [aligned for system in systems for run in system.runs for aligned in run.tasks.values()]
    tasks = {aligned.task.name: aligned.task for aligned in runs}
    found = []
    for task in tasks.values():
        rows = task.rows(systems[0].split)
        present = np.logical_or.reduce([aligned.present for aligned in runs if aligned.task.name == task.name])
        found.append((task, rows[present[rows]]))
    return found


def open_joining_parts(systems: Sequence[Named], loader: TaskLoader, split: str, options: ReadOptions) -> list[System]:
    """Open systems for `report`, where files with no name that share no uid, such as dev and test, are one run."""
    bare = [named for named in systems if named.named_by == "files"]
    check_names_differ([named.name for named in systems])
    opened = {}
    for paths, predictions in read_runs([",".join(named.runs[0]) for named in bare], loader, options):
        parts = [named for named in bare if set(named.runs[0]) <= set(paths)]
        parts = [named for named in parts if named.runs[0] == paths] or parts
        run = check_submission(predictions, loader, split, options, Problems())
        opened[parts[0].name] = System(" + ".join(named.name for named in parts), [run])
    opened |= {named.name: open_system(named, loader, split, options) for named in systems if named not in bare}
    return [opened[named.name] for named in systems if named.name in opened]
