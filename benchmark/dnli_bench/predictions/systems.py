"""Finding and opening the files of systems. A system has a name and one or more runs."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import (
    Run,
    Submission,
    TaskLoader,
    check_submission,
    open_submission,
    parts_of,
    read_runs,
)
from dnli_bench.records.problems import Problems
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted, some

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


def _is_in_entry(run: RunFiles) -> bool:
    """Return whether a run's files all lie in an entry's folder."""
    return all(Path(path).parent.name == "runs" and (Path(path).parent.parent / "entry.toml").is_file() for path in run)


def _open_files(run: RunFiles, loader: TaskLoader, split: str, options: ReadOptions) -> Submission:
    """Open one run. The reading options describe the user's own files, so an entry's run is read as it is stored."""
    if _is_in_entry(run):
        options = ReadOptions(allow_partial=options.allow_partial)
    return open_submission(run, loader, split, options)


def _system(name: str, runs: list[Submission]) -> System:
    """Return the system of these runs, which must all cover the same tasks."""
    for run in runs:
        if run.tasks.keys() != runs[0].tasks.keys():
            raise InputError(
                f"{run.name}: covers other tasks than {runs[0].name}, another run of {quoted(name)}. Choose "
                "tasks with --task, or join the parts of each run with commas, as in 'NAME=*-s.jsonl,*-m.jsonl'."
            )
    return System(name, runs)


def open_system(named: Named, loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Read and check each run of a system whose files were found."""
    return _system(named.name, [_open_files(run, loader, split, options) for run in named.runs])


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
    sources: Any = [given] if _is_one_run(given, loader) else given
    runs, files = [], []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            runs.append(open_submission(source, loader, split, options))
        elif found := _runs(os.fspath(source)):
            files += found
            runs += [_open_files(run, loader, split, options) for run in found]
        else:
            raise InputError(f"{source}: matches no file. Give a file, a glob or an entry's folder.")
    _check_each_file_once(name, files)
    return _system(name, runs)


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
