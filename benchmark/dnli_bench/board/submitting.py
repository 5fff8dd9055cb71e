"""Predictions to a folder under submissions/."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomli_w

from dnli_bench.board.entry import Entry, check_name, checked_entry
from dnli_bench.board.tracks import LABELS_SEEN, TRACKS, widest
from dnli_bench.errors import InputError
from dnli_bench.files import write_files
from dnli_bench.predictions.reading import Reading
from dnli_bench.predictions.submission import Gold, Submission, open_submission
from dnli_bench.predictions.writing import format_predictions, read_meta
from dnli_bench.scoring import warnings_about
from dnli_bench.tasks.catalogue import BENCHMARK


@dataclass(frozen=True)
class Submitted:
    folder: Path
    entry: Entry
    tasks: list[str]
    warnings: list[str]


def open_runs(runs: Sequence[Sequence[str]], gold: Gold, reading: Reading) -> list[Submission]:
    """Whole runs on the benchmark's own tasks, all on the same ones."""
    try:
        opened = [open_submission(parts, gold, "test", reading) for parts in runs]
    except InputError as error:
        raise InputError(
            str(error).replace(", or score the rest with --allow-partial", ": the board takes no partial run")
        ) from error
    for run in opened:
        if others := sorted(run.tasks.keys() - BENCHMARK.keys()):
            raise InputError(
                f"{run.name}: {', '.join(others)} is not on the leaderboard. Submit only {', '.join(BENCHMARK)}."
            )
        if run.tasks.keys() != opened[0].tasks.keys():
            raise InputError(
                f"{run.name}: covers other tasks than {opened[0].name}. Each file is one run of the same system; "
                "join the parts of one run with commas."
            )
    return opened


def _without_nulls(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _run_meta(parts: Sequence[str]) -> dict[str, Any]:
    metas = [meta for part in parts if (meta := read_meta(Path(part)))]
    if len(metas) < 2:
        return metas[0] if metas else {}
    return {"track": widest(meta["track"] for meta in metas if meta.get("track") in TRACKS), "parts": metas}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _from_metas(metas: list[dict[str, Any]]) -> dict[str, Any]:
    """What the meta files know of the entry's fields. They may be anyone's, so nothing is taken for granted."""
    whole = [part for meta in metas for part in _objects(meta.get("parts")) or [meta]]
    models = [model for meta in whole for model in _objects(meta.get("models"))]
    trainings = _objects([model.get("training") for model in models])
    sources = [source for training in trainings for source in _objects(training.get("train"))]
    names = [f"{m['checkpoint']}@{m['revision']}" if m.get("revision") else m.get("checkpoint") for m in models]
    data = [f"{s.get('source')} (SHA-256 {s['sha256']})" if s.get("sha256") else s.get("source") for s in sources]
    return {
        "checkpoint": list(dict.fromkeys(str(name) for name in names if name)),
        "training_data": list(dict.fromkeys(str(name) for name in data if name)),
        "command": " && ".join(dict.fromkeys(str(meta["command"]) for meta in whole if meta.get("command"))),
    }


def _install(files: dict[str, str], folder: Path) -> None:
    """The folder is built aside and swapped in, so that it is the old entry or the new, never a mixture."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as aside:
            new, old = Path(aside, "new"), Path(aside, "old")
            write_files({new / name: text for name, text in files.items()})
            if folder.is_dir():  # a user's own notes or scripts in the folder are kept
                shutil.copytree(folder, new, dirs_exist_ok=True, ignore=shutil.ignore_patterns("entry.toml", "runs"))
                folder.rename(old)
            try:
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another --submissions.") from error


def submit(
    runs: Sequence[Sequence[str]], said: dict[str, Any], submissions: Path, gold: Gold, reading: Reading, force: bool
) -> Submitted:
    """`said` holds the entry's fields that the user gave; the meta files fill in the others."""
    name = said["name"]
    check_name(name)
    for other in submissions.iterdir() if submissions.is_dir() else ():
        if other.name.casefold() == name.casefold() and (other.name != name or not force):
            raise InputError(f"{other}: exists already. Choose another --name, or replace {other.name} with --force.")
    opened = open_runs(runs, gold, reading)
    metas = {f"run{number}": _without_nulls(_run_meta(parts)) for number, parts in enumerate(runs, 1)}
    table = {"format": 1, "labels_seen": LABELS_SEEN[said["track"]], **_from_metas(list(metas.values()))}
    table |= {key: value for key, value in said.items() if value}
    entry = checked_entry(table | {"meta": {run: meta for run, meta in metas.items() if meta}}, opened[0].name)
    files = {
        f"runs/{run}.jsonl": format_predictions(each.tasks.values()) for run, each in zip(metas, opened, strict=True)
    }
    if len(set(files.values())) < len(files):
        raise InputError("Two of the runs are the same, which would shrink their spread. Give each run once.")
    _install(files | {"entry.toml": tomli_w.dumps(asdict(entry))}, submissions / name)
    warnings = [warning for run in opened for warning in warnings_about(run)]
    return Submitted(submissions / name, entry, list(opened[0].tasks), list(dict.fromkeys(warnings)))
