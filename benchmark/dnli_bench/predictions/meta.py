"""Finding the meta file beside predictions, and making sure that it describes them."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.progress import note
from dnli_bench.records.decoding import read_bytes, read_json, read_source
from dnli_bench.records.problems import Problems

UNKNOWN_TRACK = "unknown"

_PREDICTION_SUFFIXES = {"", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".gz"}


def meta_path(predictions: Path) -> Path:
    """Return where the meta file of some predictions belongs: run.meta.json for run.jsonl."""
    name = predictions.name.removesuffix(".gz")
    return predictions.with_name(f"{Path(name).stem}.meta.json")


def format_meta(meta: dict[str, Any]) -> str:
    return json.dumps(meta, indent=2, allow_nan=False) + "\n"


def _digest(predictions: Path) -> str | None:
    """Return a file's hash as it was written: before any gzip, and before git or an editor changed its line ends."""
    try:
        return hashlib.sha256(read_bytes(predictions)[0].replace(b"\r\n", b"\n")).hexdigest()
    except InputError:
        return None


def _parsed(path: Path) -> dict[str, Any]:
    """Return a meta file's content, or raise InputError if it is no JSON object."""
    try:
        meta = read_json(path)
        if not isinstance(meta, dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: the meta file cannot be read ({error}). Restore it, or remove it.") from error
    return meta


def _of_entry(predictions: Path) -> dict[str, Any] | None:
    """Return the meta of a run in an entry's folder, which entry.toml holds with its track, or None."""
    runs = predictions.resolve().parent
    if runs.name != "runs" or not (path := runs.with_name("entry.toml")).is_file():
        return None
    try:
        entry = tomllib.loads(read_source(path, Problems()).text)
        meta = dict(entry.get("meta", {}).get(predictions.stem, {}), track=entry["track"])
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: cannot be read, so the track of {predictions.name} is lost. Restore it.") from error
    # The entry's authors have declared the track, and `submit` wrote the predictions anew.
    return {key: value for key, value in meta.items() if key not in ("unknown_tracks", "sha256")}


def read_meta(predictions: Path) -> dict[str, Any] | None:
    """Return the meta of some predictions, or None if they have none.

    Of a meta file that describes other predictions, only the track is taken.
    """
    if not predictions.name:
        return None
    if not (path := meta_path(predictions)).is_file():
        return _of_entry(predictions)
    meta = _parsed(path)
    if "sha256" not in meta or meta["sha256"] == _digest(predictions):
        return meta
    track = meta.get("track", UNKNOWN_TRACK)
    note(
        f"warning: {path} describes other predictions than {predictions.name} now holds. Only its track, {track}, is "
        "taken, in case they are an edited copy. If they are not, rename them."
    )
    return {"track": track, "unknown_tracks": [predictions.name]}


def check_meta_is_free(output: Path) -> None:
    """Refuse an output whose meta file belongs to other predictions, as run.json and run.jsonl would share one."""
    if not (path := meta_path(output)).is_file():
        return
    digest = _parsed(path).get("sha256")
    sharing = [other for other in sorted(output.parent.iterdir()) if other.is_file() and meta_path(other) == path]
    owners = [each for each in sharing if (_digest(each) == digest if digest else each.suffix in _PREDICTION_SUFFIXES)]
    if other := next((each for each in owners if each.name != output.name), None):
        raise InputError(
            f"{output}: its meta file, {path.name}, already describes {other.name}, and would be lost. "
            "Choose a name that differs before the dot."
        )


def stated_fingerprint(meta: Mapping[str, Any] | Path, task: str) -> str | None:
    """Return the gold's fingerprint that a meta states for a task, or None if it has none or cannot be read."""
    try:
        return str((_parsed(meta) if isinstance(meta, Path) else meta)["tasks"][task]["data"])[:64]
    except (InputError, KeyError, TypeError):
        return None
