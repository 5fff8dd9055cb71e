"""What `table` and `report` take: a file, an entry's folder, or NAME=GLOB, where each file is a run."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dnli_bench.board.entry import run_files
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import (
    Submission,
    TaskLoader,
    check_submission,
    open_submission,
    parts_of,
    read_runs,
)
from dnli_bench.records.problems import Problems
from dnli_bench.text import quoted, some

RunFiles = list[str]
"""The parts of one run."""


@dataclass(frozen=True)
class Named:
    """`is_bare` says that the user gave one run's files and no name."""

    name: str
    runs: list[RunFiles]
    is_bare: bool = False


@dataclass(frozen=True, eq=False)
class System:
    """All runs cover the same tasks."""

    name: str
    runs: list[Submission]


def name_of(file: str) -> str:
    return Path(file.removesuffix(".gz")).stem


def _matches(pattern: str) -> list[str]:
    if pattern == "-" or os.path.lexists(pattern):
        return [pattern]
    found = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207 (pathlib takes no absolute pattern)
    return sorted(path for path in found if not path.endswith(".meta.json") and not Path(path).is_dir())


def _entry_runs(folder: Path) -> list[RunFiles]:
    if not (folder / "entry.toml").is_file():
        raise InputError(f"{folder}: is a folder, but not an entry. Name its runs, as in 'NAME={folder / '*.jsonl'}'.")
    return [[str(path)] for path in run_files(folder)]


def _wild(paths: list[str]) -> list[str]:
    """What tells each path from the others."""
    start, end = (len(os.path.commonprefix(names)) for names in (paths, [path[::-1] for path in paths]))  # noqa: RUF071
    return [path[start : len(path) - end] for path in paths]


def _runs(source: str) -> list[RunFiles]:
    """With patterns joined by commas, each run has one file of each."""
    if os.path.isdir(source):  # noqa: PTH112 (Path("") would be the current folder)
        return _entry_runs(Path(source))
    parts = [_matches(pattern) for pattern in parts_of(source)]
    if not all(parts):
        return []
    if any(_wild(part) != _wild(parts[0]) for part in parts):
        raise InputError(
            f"{source}: the patterns' files do not pair up into runs ({'; '.join(map(some, parts))}). "
            "Give each run by itself, as NAME=PART,PART, and repeat the name."
        )
    return [list(run) for run in zip(*parts, strict=True)]


def _named(argument: str) -> Named:
    if os.path.isdir(argument):  # noqa: PTH112
        return Named(Path(argument).resolve().name, _entry_runs(Path(argument)))
    parts = parts_of(argument)
    if "=" not in argument or all(map(os.path.lexists, parts)):
        if any(not os.path.lexists(part) and _matches(part) not in ([], ["-"]) for part in parts):
            raise UsageError(
                f"{quoted(argument)} needs a name, if its files are runs of one system: 'NAME={argument}'."
            )
        return Named(" + ".join(map(name_of, parts)), [parts], is_bare=True)
    # Both a name and a path may hold "=", as in "T=2=runs/T=2/*.jsonl".
    for at in (index for index, character in enumerate(argument) if character == "="):
        if argument[:at].strip() and (runs := _runs(argument[at + 1 :])):
            return Named(argument[:at].strip(), runs)
    raise InputError(f"{argument}: matches no file. Give a file, an entry's folder, or 'NAME=GLOB'.")


def find_systems(arguments: Sequence[str]) -> list[Named]:
    """A name given twice adds runs. Files and folders that would share a name go by their paths."""
    found = [(argument, _named(argument)) for argument in arguments]
    uses = Counter(named.name for _, named in found)
    systems: dict[str, Named] = {}
    for argument, named in found:
        is_implied = named.is_bare or os.path.isdir(argument)  # noqa: PTH112
        name = argument if is_implied and uses[named.name] > 1 else named.name
        if name in systems and (is_implied or name in arguments):
            raise UsageError(f"{quoted(name)} is given twice. Give each system once, or name them with NAME=.")
        runs = [*(systems[name].runs if name in systems else []), *named.runs]
        files = Counter(os.path.realpath(path) for run in runs for path in run)
        if twice := [path for run in runs for path in run if files[os.path.realpath(path)] > 1]:
            raise UsageError(f"{twice[0]} is given twice for {quoted(name)}. Give each run once.")
        systems[name] = Named(name, runs, named.is_bare)
    return list(systems.values())


def files_of(systems: Sequence[Named]) -> list[str]:
    return [path for system in systems for run in system.runs for path in run]


def _is_in_entry(run: RunFiles) -> bool:
    return all(Path(path).parent.name == "runs" and (Path(path).parent.parent / "entry.toml").is_file() for path in run)


def open_system(named: Named, gold: TaskLoader, split: str, reading: ReadOptions) -> System:
    as_stored = ReadOptions(allow_partial=reading.allow_partial)  # the options describe the user's own files
    runs = [open_submission(parts, gold, split, as_stored if _is_in_entry(parts) else reading) for parts in named.runs]
    for run in runs:
        if run.tasks.keys() != runs[0].tasks.keys():
            raise InputError(
                f"{run.name}: covers other tasks than {runs[0].name}, another run of {quoted(named.name)}. Choose "
                "tasks with --task, or join the parts of each run with commas, as in 'NAME=*-s.jsonl,*-m.jsonl'."
            )
    return System(named.name, runs)


def open_joining_parts(systems: Sequence[Named], gold: TaskLoader, split: str, reading: ReadOptions) -> list[System]:
    """Files with no name that share no uid, such as a dev and a test file, are one system."""
    bare = [named for named in systems if named.is_bare]
    opened = {}
    for paths, predictions in read_runs([",".join(named.runs[0]) for named in bare], gold, reading):
        parts = [named for named in bare if set(named.runs[0]) <= set(paths)]
        parts = [named for named in parts if named.runs[0] == paths] or parts
        run = check_submission(predictions, gold, split, reading, Problems())
        opened[parts[0].name] = System(" + ".join(named.name for named in parts), [run])
    opened |= {named.name: open_system(named, gold, split, reading) for named in systems if not named.is_bare}
    return [opened[named.name] for named in systems if named.name in opened]
