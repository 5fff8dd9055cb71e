"""Reading an entry's folder: its entry.toml, its runs, and its saved predictors, none of whose models is loaded."""

import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jsonschema

from dnli_bench.data import Floats
from dnli_bench.data.built_in import BENCHMARK
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import sha256_of
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import read_json, read_text
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import Submission, TaskLoader, open_submission, run_files
from dnli_bench.predictions.writing import LABELS_SEEN, TRACKS, widest

SCHEMA_FILE = Path(__file__).with_name("entry-1.schema.json")
ENTRY_FILE, PREDICTOR_FILE = "entry.toml", "predictor.json"
MOST_ADAPTER_BYTES = 10_000_000
"""The limit on the size of all the adapters of one entry together."""

RunProbs = Mapping[str, Floats]
"""A run's probabilities on each task's test items."""

_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,62}[A-Za-z0-9])?")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_ADAPTER_FILE = re.compile(r"adapters/[0-9a-f]{16}/(?:adapter_config\.json|adapter_model\.safetensors|config\.json)")
_VALIDATOR = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Entry:
    """The content of an entry.toml. docs/submitting.md explains its keys."""

    format: int
    name: str
    track: str
    labels_seen: str
    authors: list[str] = field(default_factory=list)
    description: str = ""
    links: list[str] = field(default_factory=list)
    checkpoint: list[str] = field(default_factory=list)
    training_data: list[str] = field(default_factory=list)
    command: str = ""
    core_minutes: int | None = None
    download_gb: float | None = None
    memory_gb: float | None = None
    title: str | None = None
    family: str | None = None
    parameters: float | None = None
    task_parameters: dict[str, float] | None = None
    meta: dict[str, dict[str, Any]] = field(default_factory=dict)


def check_name(name: str) -> None:
    """Raise an InputError unless an entry's name is safe as a folder's name on every system."""
    if not _NAME.fullmatch(name) or ".." in name or _WINDOWS_DEVICE.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is not safe as a folder name. Use up to 64 letters, digits, dots, hyphens and "
            "underscores, beginning and ending with a letter or digit."
        )


def check_track(entry: Entry, needed: object, reason: str, where: object) -> None:
    """Refuse an entry whose track is narrower than the one that is `needed` for some `reason`, if that is a track."""
    if needed in TRACKS and widest([str(needed), entry.track]) != entry.track:
        raise InputError(f"{where}: the track cannot be {entry.track}: {reason}. Use the track {needed}.")


def checked_entry(table: dict[str, Any], where: str) -> Entry:
    """Return the entry that a TOML table describes, or raise an InputError that begins with `where`.

    The table must fit the schema, and its track must allow all that the entry and its meta files say was used.
    """
    if isinstance(table.get("format"), int) and table["format"] > 1:
        raise InputError(
            f"{where}: is in format {table['format']}, which is newer than this release. Upgrade dnli-bench."
        )
    if error := next(_VALIDATOR.iter_errors(table), None):
        key = f"{error.path[0]}: " if error.path else ""
        raise InputError(f"{where}: {key}{error.message[-300:]}. Correct it; docs/submitting.md lists the keys.")
    entry = Entry(**table)
    check_name(entry.name)
    for key, value in table.items():
        numbers = value.values() if isinstance(value, dict) else [value]
        if any(isinstance(number, float) and math.isnan(number) for number in numbers):
            raise InputError(f"{where}: {key}: nan is not a number. Correct it, or leave it out.")
    declared = next(track for track, seen in LABELS_SEEN.items() if seen == entry.labels_seen)
    check_track(entry, declared, f'labels_seen is "{entry.labels_seen}"', where)
    for run, meta in entry.meta.items():
        check_track(entry, meta.get("track"), f"{run} records what it was fitted on", where)
    return entry


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file, unchecked."""
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct it.") from error


def read_entry(folder: Path) -> Entry:
    """Read and check the entry.toml in a folder."""
    path = folder / ENTRY_FILE
    entry = checked_entry(read_toml(path), str(path))
    if entry.name != folder.name:
        raise InputError(
            f"{path}: name is {quoted(entry.name)}, but its folder is {quoted(folder.name)}. Make them agree."
        )
    return entry


def entry_folders(submissions: Path) -> list[Path]:
    """Return every path in `submissions` that should be an entry, which is all but hidden files and notes."""
    paths = sorted(submissions.iterdir(), key=lambda path: path.name) if submissions.is_dir() else []
    return [path for path in paths if not path.name.startswith(".") and (path.is_dir() or path.suffix != ".md")]


def check_no_links(folder: Path) -> None:
    """Raise an InputError if the folder is or holds a symbolic link, which could lead to any file of the machine."""
    paths = [folder] if folder.is_symlink() else folder.rglob("*")
    for path in paths:
        if path.is_symlink():
            raise InputError(f"{path}: is a symbolic link. Commit the file itself.")


def open_whole_runs(runs: Sequence[Sequence[str]], gold: TaskLoader, reading: ReadOptions) -> list[Submission]:
    """Open an entry's runs, each given as its files. All must cover every test item of the same tasks."""
    # Gaps are refused here: the reader's own refusal would recommend --allow-partial.
    opened = [open_submission(parts, gold, "test", replace(reading, allow_partial=True)) for parts in runs]
    for run in opened:
        for name, aligned in run.tasks.items():
            missing = [aligned.task.full.uids[row] for row in aligned.task.rows("test") if not aligned.present[row]]
            if missing:
                raise InputError(
                    f"{run.name}: lacks {counted(len(missing), 'test item')} of {name}: {some(missing)}. "
                    "Predict them too: the board takes no partial run."
                )
        if others := sorted(run.tasks.keys() - BENCHMARK.keys() - {task.name for task in gold.own}):
            raise InputError(
                f"{run.name}: {', '.join(others)} is not on the leaderboard. Submit only {', '.join(BENCHMARK)}, or "
                "the task files of another board."
            )
        if run.tasks.keys() != opened[0].tasks.keys():
            raise InputError(
                f"{run.name}: covers other tasks than {opened[0].name}. Each file is one run of the same system; "
                "join the parts of one run with commas."
            )
    return opened


def probs_on_test(submission: Submission) -> RunProbs:
    return {name: aligned.probs[aligned.task.rows("test")] for name, aligned in submission.tasks.items()}


def predictor_path(run: str, is_first: bool) -> Path:
    """Return the path of a run's predictor.json within an entry.

    The first run's lies at the top, so that an entry's folder is a predictor's folder too.
    """
    return Path(PREDICTOR_FILE) if is_first else Path("predictors", run, PREDICTOR_FILE)


def stored_predictors(folder: Path) -> dict[Path, Path]:
    """Return, by the file of each run of an entry that has a predictor, the path of its predictor.json."""
    paths = {run: folder / predictor_path(run.stem, index == 0) for index, run in enumerate(run_files(folder))}
    return {run: path for run, path in paths.items() if path.exists()}


def read_stored_predictor(path: Path) -> dict[str, Any]:
    """Return the content of a predictor.json, having checked only the keys that the board uses."""
    remedy = "Save one with `dnli-bench baseline … --save DIR`."
    try:
        stored = read_json(path)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error}). {remedy}") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("tasks"), dict) or "obstacle" not in stored:
        raise InputError(f"{path}: is not a saved predictor. {remedy}")
    return stored


def _adapters_named(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the hash of each adapter's file that any part of a predictor names."""
    match value:
        case {"adapter": {"folder": folder, "files": dict(files)}}:
            yield from ((f"{folder}/{name}", digest) for name, digest in files.items())
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _adapters_named(part)


def adapter_files(predictors: Sequence[Path]) -> dict[Path, list[str]]:
    """Return, for each of an entry's predictor.json files, its adapters' files as paths from its folder.

    Adapters that are missing, altered, or too large together are refused. None is loaded.
    """
    named = {path: dict(_adapters_named(read_stored_predictor(path)["tasks"])) for path in predictors}
    size = 0
    for path, files in named.items():
        for name, digest in files.items():
            if not _ADAPTER_FILE.fullmatch(name) or not (file := path.parent / name).is_file():
                raise InputError(f"{path}: its adapter's file {quoted(name, 99)} is missing. Save the predictor again.")
            if (size := size + file.stat().st_size) > MOST_ADAPTER_BYTES:
                raise InputError(
                    f"{file}: an entry may carry {MOST_ADAPTER_BYTES / 1e6:g} MB of adapters, and this is past that. "
                    "Train with a lower adapter_rank, or submit without --predictor."
                )
            if sha256_of(file) != digest:
                raise InputError(
                    f"{file}: is not the file that {path.name} names by its hash. Save the predictor again."
                )
    return {path: list(files) for path, files in named.items()}


def obstacle_to_checking(folder: Path, tasks: Sequence[str]) -> str | None:
    """Return the reason why a stranger cannot `verify` every run on every task, or None if they can."""
    paths = stored_predictors(folder)
    if not paths:
        return "It has no saved predictor."
    if len(paths) < len(run_files(folder)):
        return "Only some of its runs have a saved predictor."
    for path in paths.values():
        try:
            stored = read_stored_predictor(path)
        except InputError:  # an entry may keep any file beside its runs
            return f"Its {PREDICTOR_FILE} is not a saved predictor."
        if stored["obstacle"]:
            return f"Others cannot rerun its predictor: {str(stored['obstacle'])[:300].rstrip('.')}."
        if lacking := [task for task in tasks if task not in stored["tasks"]]:
            return f"Its predictor does not cover {', '.join(lacking)}."
    try:
        adapter_files(list(paths.values()))
    except InputError:
        return "Its adapters are missing, altered or too large."
    return None
