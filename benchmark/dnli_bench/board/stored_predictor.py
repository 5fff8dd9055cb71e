"""An entry's saved predictors, as far as the board can judge them without loading a model."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dnli_bench.board.entry import Entry
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.errors import InputError
from dnli_bench.files import sha256_of
from dnli_bench.predictions.systems import run_files
from dnli_bench.records.decoding import read_json
from dnli_bench.text import quoted

PREDICTOR_FILE = "predictor.json"
MOST_ADAPTER_BYTES = 10_000_000
"""The limit on the size of all the adapters of one entry together."""

_ADAPTER_FILE = re.compile(r"adapters/[0-9a-f]{16}/(?:adapter_config\.json|adapter_model\.safetensors|config\.json)")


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


def check_predictor_track(stored: dict[str, Any], entry: Entry, where: Path) -> None:
    """Refuse a predictor whose track is wider than its entry's."""
    if (track := stored.get("track")) in TRACKS and widest([track, entry.track]) != entry.track:
        raise InputError(f"{where}: the track cannot be {entry.track}: the predictor's is {track}. Use that track.")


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
        except InputError:  # an entry has always been free to keep any file beside its runs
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
