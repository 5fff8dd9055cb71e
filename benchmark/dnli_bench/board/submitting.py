"""Writing predictions as an entry, which is a folder under submissions/.

The rules that a new or changed entry must satisfy. The board itself loads whatever was once accepted.
"""

import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dnli_bench.board.entry import (
    PREDICTOR_FILE,
    Entry,
    adapter_files,
    check_name,
    check_no_links,
    check_predictor_track,
    checked_entry,
    entry_folders,
    obstacle_to_checking,
    predictor_path,
    read_entry,
    read_stored_predictor,
    without_local_paths,
)
from dnli_bench.data import Floats
from dnli_bench.data.built_in import BENCHMARK
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import write_files
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import Submission, TaskLoader, open_submission, run_files
from dnli_bench.predictions.writing import LABELS_SEEN, TRACKS, UNKNOWN_TRACK, format_predictions, read_meta, widest
from dnli_bench.scoring.cautions import warnings_about


@dataclass(frozen=True)
class Submitted:
    """An entry that has just been written, with its folder, its tasks and the warnings for its author."""

    folder: Path
    entry: Entry
    tasks: list[str]
    warnings: list[str]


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


def _without_nulls(value: Any) -> Any:
    """Return JSON data with every null left out, since TOML has none."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _run_meta(parts: Sequence[str]) -> dict[str, Any]:
    """Return the meta data of a run. That of several files lists each one's as "parts", under their widest track."""
    metas = [meta for part in parts if (meta := read_meta(Path(part)))]
    if len(metas) < 2:
        return metas[0] if metas else {}
    return {"track": widest(meta["track"] for meta in metas if meta.get("track") in TRACKS), "parts": metas}


def _dicts_in(value: Any) -> list[dict[str, Any]]:
    """Return the dictionaries in a list, or none if the value is no list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _metas_of_parts(metas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the meta data of every file of these runs, undoing the nesting that `_run_meta` makes."""
    return [part for meta in metas for part in _dicts_in(meta.get("parts")) or [meta]]


def _training_sources(metas: list[dict[str, Any]], models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return what the meta files say of each file that a model was trained on, or that a method was fitted on."""
    sources = []
    for model in models:
        if isinstance(training := model.get("training"), dict):
            sources += _dicts_in(training.get("train"))
    for meta in metas:
        tasks = meta["tasks"] if isinstance(meta.get("tasks"), dict) else {}
        for task in _dicts_in(list(tasks.values())):
            if isinstance(fitted := task.get("fitted"), dict):
                sources += _dicts_in(fitted.get("files"))
    return sources


def _fields_from_metas(metas: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the entry's checkpoints, training data and command, as far as the runs' meta files know them.

    The files may be anyone's, so no key or type is taken for granted.
    """
    parts = _metas_of_parts(metas)
    models = [model for meta in parts for model in _dicts_in(meta.get("models"))]
    bases_of_adapters = _dicts_in([model.get("base") for model in models])
    names = [
        f"{model['checkpoint']}@{model['revision']}" if model.get("revision") else str(model["checkpoint"])
        for model in [*bases_of_adapters, *models]
        if model.get("checkpoint")
    ]
    data = [
        f"{source['source']} (SHA-256 {source['sha256']})" if source.get("sha256") else str(source["source"])
        for source in _training_sources(parts, models)
        if source.get("source")
    ]
    return {
        "checkpoint": list(dict.fromkeys(names)),
        "training_data": list(dict.fromkeys(data)),
        "command": " && ".join(dict.fromkeys(str(meta["command"]) for meta in parts if meta.get("command"))),
    }


def _stated_weights(meta: dict[str, Any], task: str) -> int | None:
    """Return the number of weights that an item of a task passes through, if a run's meta data states it."""
    for part in _metas_of_parts([meta]):
        tasks = part.get("tasks")
        match tasks.get(task) if isinstance(tasks, dict) else None:
            case {"parameters": int(count)} if 0 <= count < 1e18:
                return count
    return None


def _parameters_from_metas(metas: list[dict[str, Any]], tasks: list[str]) -> dict[str, Any]:
    """Return the entry's keys for its size, if the meta files count the weights of every run on every task."""
    by_task = {}
    for task in tasks:
        counts = [count for meta in metas if (count := _stated_weights(meta, task)) is not None]
        if len(counts) < len(metas):
            return {}
        by_task[task] = float(f"{max(counts) / 1e6:.4g}")
    most = max(by_task.values())
    fewer = {task: count for task, count in by_task.items() if count < most}
    return {"parameters": most, "task_parameters": fewer} if fewer else {"parameters": most}


def _old_predictors(folder: Path) -> list[Path]:
    return [*folder.glob(PREDICTOR_FILE), *folder.glob(f"predictors/run*/{PREDICTOR_FILE}")]


def _install(files: Mapping[str, str | bytes], folder: Path) -> None:
    """Write an entry's files into its folder, in place of any earlier runs and predictors.

    The folder is built aside and swapped in, so that it is the old entry or the new, and never a mixture.
    """
    outdated = {folder / "entry.toml", *folder.glob("runs/*.jsonl")}
    for path in _old_predictors(folder):
        outdated |= {path, *path.parent.glob(f"adapters/{'[0-9a-f]' * 16}")}

    def replaced(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in outdated]

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as aside:
            new, old = Path(aside, "new"), Path(aside, "old")
            if folder.is_dir():  # a user's own notes or scripts in the folder are kept
                shutil.copytree(folder, new, ignore=replaced)
            write_files({new / name: text for name, text in files.items()})
            if folder.is_dir():
                folder.rename(old)
            try:
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another --submissions.") from error


def _check_place(name: str, submissions: Path, force: bool) -> None:
    """Refuse a name that is unsafe, or that is taken and not to be replaced."""
    check_name(name)
    taken = [folder.name for folder in entry_folders(submissions)]
    if name not in taken:
        check_new_name(name, taken)
    elif not force:
        raise InputError(f"{submissions / name}: exists already. Choose another --name, or replace it with --force.")
    check_no_links(submissions / name)


def _has_unknown_track(metas: list[dict[str, Any]]) -> bool:
    return any(meta.get("unknown_tracks") or meta.get("track") == UNKNOWN_TRACK for meta in _metas_of_parts(metas))


def submit(
    runs: Sequence[Sequence[str]],
    stated: dict[str, Any],
    submissions: Path,
    gold: TaskLoader,
    reading: ReadOptions,
    force: bool,
    predictors: Sequence[Path] = (),
) -> Submitted:
    """Check some runs, each given as its files, and write them as an entry in the folder `submissions`.

    `stated` holds the entry's fields that the user gave, and the meta files fill in the others. `predictors` are the
    folders of the runs' saved predictors, in the same order.
    """
    if len(predictors) > len(runs):
        raise UsageError("There are more predictors than runs. Give one --predictor for each run, in the same order.")
    folder = submissions / stated["name"]
    _check_place(stated["name"], submissions, force)
    check_title(stated.get("title"))
    opened = open_whole_runs(runs, gold, reading)
    tasks, warnings = list(opened[0].tasks), [warning for run in opened for warning in warnings_about(run)]
    treated = {"treatment": reading.treatment.lstrip("|")} if reading.treatment else {}
    metas = {f"run{number}": _without_nulls(_run_meta(parts)) | treated for number, parts in enumerate(runs, 1)}
    table = {"format": 1, "labels_seen": LABELS_SEEN[stated["track"]], **_fields_from_metas(list(metas.values()))}
    if stated.get("parameters") is None:
        table |= _parameters_from_metas(list(metas.values()), tasks)
    table |= {key: value for key, value in stated.items() if value not in (None, "", [])}
    table["meta"] = {run: meta for run, meta in metas.items() if meta}
    public, paths = without_local_paths({key: table[key] for key in PUBLIC_KEYS})
    entry = checked_entry(table | public, opened[0].name)

    probs, names = [*map(probs_on_test, opened)], [run.name for run in opened]
    check_runs_differ(probs, names)
    check_no_copy(entry, probs, names, read_rivals(entry_folders(submissions), [*map(gold.task, tasks)]))

    adapters = adapter_files([predictor / PREDICTOR_FILE for predictor in predictors])
    files: dict[str, str | bytes] = {
        f"runs/{run}.jsonl": format_predictions(each.tasks.values()) for run, each in zip(metas, opened, strict=True)
    }
    for run, predictor in zip(metas, predictors, strict=False):
        path = predictor / PREDICTOR_FILE
        stored, more = without_local_paths(read_stored_predictor(path))
        check_predictor_track(stored, entry, path)
        in_entry = predictor_path(run, run == "run1")
        files[str(in_entry)] = json.dumps(stored, indent=2) + "\n"
        files |= {str(in_entry.parent / name): (predictor / name).read_bytes() for name in adapters[path]}
        paths += more
    if not predictors and _old_predictors(folder):
        warnings.append(f"The old entry's {PREDICTOR_FILE} went with its runs. To keep one, pass --predictor.")
    if not entry.authors:
        warnings.append("The entry names no author. Pass --author NAME, with --force to write it again.")
    if paths:
        warnings.append(f"An entry is public, so local paths were cut to their last name: {some(sorted({*paths}))}.")
    if _has_unknown_track(list(metas.values())):
        warnings.append(
            f"The run uses a model or a file whose track is not known. Make sure that {entry.track} allows it."
        )
    _install(files | {"entry.toml": tomli_w.dumps(_without_nulls(asdict(entry)))}, folder)
    if predictors and (obstacle := obstacle_to_checking(folder, tasks)):
        warnings.append(f"The board will show this entry as not checkable. {obstacle}")
    return Submitted(folder, entry, tasks, list(dict.fromkeys(warnings)))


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
