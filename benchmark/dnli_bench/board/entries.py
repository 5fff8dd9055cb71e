"""An entry's folder: reading its entry.toml, runs and saved predictors, and the rules for a new or changed one.

The board itself loads whatever was once accepted. No predictor's model is loaded here.
"""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.built_in import BENCHMARK
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import sha256_of
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import read_json, read_text
from dnli_bench.metrics.catalogue import ANNOTATOR_ERROR, VOTES_EXAMPLE
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.reading import read_predictions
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

SAME_WITHIN = 0.005
"""Two runs are the same if an item's probabilities differ by less than this, on average.

Rounding to two decimals moves an item by less. Seeds of even a short fine-tuning move it by 0.02.
"""

PUBLIC_KEYS = ("checkpoint", "training_data", "command", "meta")
"""The keys of entry.toml that come from meta files, and so may hold local paths."""

_SHORTEST_QUOTE = 20  # characters; a shorter text of the gold, such as "Thank you.", can be anywhere by chance

_FILLER = "the|s|best|upper|bound|estimate|performance|baseline|level|annotators?|raters?|votes?|reported|v"
_REFERENCE_ROW = re.compile(rf"(?:{_FILLER})*(?:hu(?:m|rn)an|people|paper)(?:{_FILLER})*")

_START = r"(?:file://|(?:~[\w.-]*|\$HOME)[/\\]|/(?=[^\s/]+/[^\s/])|[A-Za-z]:(?:\\|/(?!/))|\\\\(?=\w))"
_PATH = re.compile(
    rf"(?<=['\"]){_START}[^'\"\n]*(?=['\"])"  # in quotes, it may hold spaces
    rf"|(?<![^\s=,:(\['\"]){_START}[^\s,:;'\")\]]*"
)
_HOME = re.compile(r"(?i)(?:file://)?(?:[a-z]:)?/(?:home|users)/[^/]+")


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
            if aligned.task.main_metric == ANNOTATOR_ERROR and aligned.votes is None:
                raise InputError(
                    f"{run.name}: {name} is ranked by each annotator's vote, and it predicts none. {VOTES_EXAMPLE}"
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


def _ranked_predictions(aligned: Aligned) -> Floats:
    """Return what a run is ranked by: its probabilities for each test item, or its prediction for each test vote."""
    rows = aligned.task.rows("test")
    if aligned.task.main_metric != ANNOTATOR_ERROR or aligned.votes is None:
        return aligned.probs[rows]
    labels = aligned.votes.take(rows).label
    return labels.astype(float) if labels.ndim == 2 else np.eye(len(aligned.task.labels))[labels]


def probs_on_test(submission: Submission) -> RunProbs:
    return {name: _ranked_predictions(aligned) for name, aligned in submission.tasks.items()}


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
        if len(first) != len(second):  # only one of them predicts votes
            return False
        return bool(np.abs(first[:, :width] - second[:, :width]).max(axis=1).mean() < SAME_WITHIN)

    return [task for task in a if task in b and is_same(a[task], b[task])]


def check_no_copy(entry: Entry, runs: Sequence[RunProbs], names: Sequence[str], rivals: Sequence[Rival]) -> None:
    """Refuse an entry that has one run twice, or that copies a run of one of its `rivals` on some task.

    The rivals may include the entry's own earlier version, whose runs it may keep. Authors may also carry a run of
    theirs into an entry that adds tasks or seeds to it.
    """
    for (a, first), (b, second) in itertools.combinations(zip(runs, names, strict=True), 2):
        if len(_tasks_with_same_probs(a, b)) == len(a):
            raise InputError(
                f"{first} and {second} are the same run, rounding aside, which would shrink the spread over runs. "
                "Give each run once."
            )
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


def open_to_verify(folder: Path, gold: TaskLoader) -> dict[Path, Submission]:
    """Return each run of an entry by its file, having checked all that its predictors will be given."""
    check_no_links(folder)
    name, files = read_entry(folder.resolve()).name, run_files(folder)
    opened = open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    if gold.asked:
        covered = {row.task for path in files for row in read_predictions(path)._rows if row.task}
        if unchecked := sorted(covered - opened[0].tasks.keys()):
            raise UsageError(f"{name}: also covers {some(unchecked)}. Give a --task for each task of the entry.")
    adapter_files(list(stored_predictors(folder).values()))  # this refuses any that are missing, altered or too large
    return dict(zip(files, opened, strict=True))
