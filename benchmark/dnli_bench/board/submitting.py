"""Writing predictions as an entry, which is a folder under submissions/."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import tomli_w

from dnli_bench.board import entries
from dnli_bench.board.entries import ENTRY_FILE, PREDICTOR_FILE, Entry
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import foreign_file_error, own_record, replaced_folder, write_files
from dnli_bench.io.messages import some
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import Submission, TaskLoader
from dnli_bench.predictions.writing import LABELS_SEEN, TRACKS, UNKNOWN_TRACK, format_predictions, widest
from dnli_bench.scoring.cautions import warnings_about

KEYS = {each.name for each in fields(Entry)} - {"format", "meta"}
"""The keys of an entry that its authors may state."""


@dataclass(frozen=True)
class Submitted:
    """An entry that has just been written. `kept` has the keys whose values come from the entry that it replaced."""

    folder: Path
    entry: Entry
    tasks: list[str]
    kept: list[str]
    warnings: list[str]


def _without_nulls(value: Any) -> Any:
    """Return JSON data with every null left out, since TOML has none."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _run_meta(run: Submission) -> dict[str, Any]:
    """Return the meta data of a run. That of several files lists each one's as "parts", under their widest track."""
    metas = [meta for meta in run.metas() if meta]
    if len(metas) < 2:
        return metas[0] if metas else {}
    return {"track": widest(meta["track"] for meta in metas if meta.get("track") in TRACKS), "parts": metas}


def _dicts_in(value: Any) -> list[dict[str, Any]]:
    """Return the dictionaries in a list, or none if the value is no list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _dict_at(table: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the dictionary under a key, or an empty one if something else stands there."""
    value = table.get(key)
    return value if isinstance(value, dict) else {}


def _parts(metas: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the meta data of every file of these runs, undoing the nesting that `_run_meta` makes."""
    return [part for meta in metas for part in _dicts_in(meta.get("parts")) or [meta]]


def _sources_from_metas(metas: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the entry's checkpoints, training data and command, as far as the runs' meta files know them.

    The files may be anyone's, so no key or type is taken for granted.
    """
    parts = _parts(metas)
    models = [model for meta in parts for model in _dicts_in(meta.get("models"))]
    names = [
        f"{model['checkpoint']}@{model['revision']}" if model.get("revision") else str(model["checkpoint"])
        for model in [*(_dict_at(model, "base") for model in models), *models]
        if model.get("checkpoint")
    ]
    files = [file for model in models for file in _dicts_in(_dict_at(model, "training").get("train"))]
    for meta in parts:
        for task in _dicts_in(list(_dict_at(meta, "tasks").values())):
            files += _dicts_in(_dict_at(task, "fitted").get("files"))
    data = [
        f"{file['source']} (SHA-256 {file['sha256']})" if file.get("sha256") else str(file["source"])
        for file in files
        if file.get("source")
    ]
    return {
        "checkpoint": list(dict.fromkeys(names)),
        "training_data": list(dict.fromkeys(data)),
        "command": " && ".join(dict.fromkeys(str(meta["command"]) for meta in parts if meta.get("command"))),
    }


def _stated_weights(meta: dict[str, Any], task: str) -> int | None:
    """Return the number of weights that an item of a task passes through, if a run's meta data states it."""
    for part in _parts([meta]):
        match _dict_at(part, "tasks").get(task):
            case {"parameters": int(count)} if 0 <= count < 1e18:
                return count
    return None


def _parameters_from_metas(metas: list[dict[str, Any]], tasks: Iterable[str]) -> dict[str, Any]:
    """Return the entry's keys for its size, if the meta files count the weights of every run on every task."""
    by_task = {}
    for task in tasks:
        counts = [count for meta in metas if (count := _stated_weights(meta, task)) is not None]
        if len(counts) < len(metas):
            return {}
        by_task[task] = float(f"{max(counts) / 1e6:.4g}")
    most = max(by_task.values(), default=0)
    fewer = {task: count for task, count in by_task.items() if count < most}
    return {"parameters": most, "task_parameters": fewer or None} if by_task else {}


def _defaults(metas: list[dict[str, Any]], tasks: Iterable[str], track: str) -> dict[str, Any]:
    """Return the keys of an entry that follow from its meta files and its track."""
    return {"labels_seen": LABELS_SEEN.get(track), **_sources_from_metas(metas), **_parameters_from_metas(metas, tasks)}


def _kept_from(folder: Path, defaults: dict[str, Any]) -> dict[str, Any]:
    """Return what the entry in `folder` says of itself, but for keys on which the new runs have other `defaults`."""
    if not (folder / ENTRY_FILE).is_file():
        return {}
    with own_record():
        old = entries.read_toml(folder / ENTRY_FILE)
    metas = _dicts_in(list(_dict_at(old, "meta").values()))
    before = _defaults(
        metas, {task for part in _parts(metas) for task in _dict_at(part, "tasks")}, str(old.get("track"))
    )
    return {key: value for key, value in old.items() if key in KEYS and before.get(key) == defaults.get(key)}


def _predictors_in(folder: Path) -> list[Path]:
    """Return the saved predictors that an earlier `submit` put into a folder."""
    found = []
    for path in [*folder.glob(PREDICTOR_FILE), *folder.glob(f"predictors/run*/{PREDICTOR_FILE}")]:
        with own_record(), suppress(InputError):
            entries.read_stored_predictor(path)
            found.append(path)
    return found


def _install(files: Mapping[Path, str | bytes], folder: Path) -> None:
    """Replace an entry's folder whole or not at all. A user's own notes or scripts in it are kept."""
    ours = [folder / ENTRY_FILE, *folder.glob("runs/*.jsonl")]
    for path in _predictors_in(folder):
        ours += [path, *path.parent.glob(f"adapters/{'[0-9a-f]' * 16}")]
    with replaced_folder(folder, ours) as draft:
        write_files({draft / name: content for name, content in files.items()})


def _check_place(name: str, submissions: Path, force: bool) -> None:
    """Refuse a name that is unsafe, or that is taken and not to be replaced."""
    entries.check_name(name)
    folder, taken = submissions / name, [each.name for each in entries.entry_folders(submissions)]
    if name not in taken:
        entries.check_new_name(name, taken)
    elif not force:
        raise InputError(f"{folder}: exists already. Choose another --name, or replace it with --force.")
    elif not (folder / ENTRY_FILE).exists() and (run := next(folder.glob("runs/*"), None)):
        raise foreign_file_error(run)
    entries.check_no_links(folder)


def _predictor_files(
    predictors: Sequence[Path], entry: Entry, tasks: Sequence[Task]
) -> tuple[dict[Path, str | bytes], list[str]]:
    """Return the files of the runs' saved predictors by their paths in the entry, and the local paths that were cut."""
    adapters, cut_paths = entries.adapter_files([predictor / PREDICTOR_FILE for predictor in predictors]), []
    files: dict[Path, str | bytes] = {}
    for number, predictor in enumerate(predictors, 1):
        path, in_entry = predictor / PREDICTOR_FILE, entries.predictor_path(f"run{number}", number == 1)
        stored, paths = entries.made_public(entries.read_stored_predictor(path))
        entries.check_predictor(stored, entry, tasks, path)
        files[in_entry] = json.dumps(stored, indent=2) + "\n"
        files |= {in_entry.parent / name: (predictor / name).read_bytes() for name in adapters[path]}
        cut_paths += paths
    return files, cut_paths


def _warnings(entry: Entry, runs: Sequence[Submission], cut_paths: Iterable[str]) -> list[str]:
    """Return what the entry's author should look into."""
    warnings = [warning for run in runs for warning in warnings_about(run)]
    if not entry.authors:
        warnings.append("The entry names no author. Pass --author NAME, with --force to write it again.")
    if paths := sorted(set(cut_paths)):
        warnings.append(f"An entry is public, so local paths were cut to their last name: {some(paths)}.")
    if any(meta.get("unknown_tracks") or meta.get("track") == UNKNOWN_TRACK for meta in _parts(entry.meta.values())):
        warnings.append(
            f"The run uses a model or a file whose track is not known. Make sure that {entry.track} allows it."
        )
    return list(dict.fromkeys(warnings))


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

    `stated` holds the entry's keys that the user gave, of which an empty one is cleared. The entry that is replaced
    and the meta files fill in the others. `predictors` are the folders of the runs' saved predictors, in their order.
    """
    if len(predictors) > len(runs):
        raise UsageError("There are more predictors than runs. Give one --predictor for each run, in the same order.")
    folder = submissions / stated["name"]
    _check_place(stated["name"], submissions, force)
    entries.check_title(stated.get("title"))
    opened = {f"run{number}": run for number, run in enumerate(entries.open_whole_runs(runs, gold, reading), 1)}
    names = list(opened["run1"].tasks)
    tasks = [gold.task(name) for name in names]

    treated = {"treatment": reading.treatment.lstrip("|")} if reading.treatment else {}
    metas, cut_paths = entries.made_public(
        {key: _without_nulls(_run_meta(run)) | treated for key, run in opened.items()}
    )
    defaults = _defaults(list(metas.values()), names, stated["track"])
    kept = {key: value for key, value in _kept_from(folder, defaults).items() if key not in stated}
    table = {"format": 1, **defaults, **kept, **stated, "meta": {key: meta for key, meta in metas.items() if meta}}
    if "parameters" in stated | kept:  # the sizes by task come from where the size does
        table["task_parameters"] = None if "parameters" in stated else kept.get("task_parameters")
    public, paths = entries.made_public({key: table[key] for key in entries.PUBLIC_KEYS})
    table = {key: value for key, value in (table | public).items() if value not in (None, "")}
    entry = entries.checked_entry(table, opened["run1"].name)
    entries.check_quotes_no_gold(table, tasks, folder / ENTRY_FILE)
    with own_record():  # the entry that is being replaced is among these
        rivals = entries.read_rivals(entries.entry_folders(submissions), tasks)
    entries.check_no_copy(
        entry, [*map(entries.probs_on_test, opened.values())], [run.name for run in opened.values()], rivals
    )

    files, more_paths = _predictor_files(predictors, entry, tasks)
    files[Path(ENTRY_FILE)] = tomli_w.dumps(_without_nulls(asdict(entry)))
    for key, run in opened.items():
        files[Path("runs", f"{key}.jsonl")] = format_predictions(run.tasks.values(), *run.metas())
    warnings = _warnings(entry, list(opened.values()), [*cut_paths, *paths, *more_paths])
    if not predictors and _predictors_in(folder):
        warnings.append(f"The old entry's {PREDICTOR_FILE} went with its runs. To keep one, pass --predictor.")
    _install(files, folder)
    if predictors and (obstacle := entries.obstacle_to_checking(folder, names)):
        warnings.append(f"The board will show this entry as not checkable. {obstacle}")
    return Submitted(
        folder, entry, names, [key for key in kept if kept[key] and kept[key] != defaults.get(key)], warnings
    )
