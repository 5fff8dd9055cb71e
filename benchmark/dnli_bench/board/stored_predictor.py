"""An entry's saved predictors, as far as the board can judge them without loading a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dnli_bench.board.entry import Entry, run_files
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.errors import InputError
from dnli_bench.records.decoding import read_json

PREDICTOR_FILE = "predictor.json"


def predictor_path(run: str, is_first: bool) -> Path:
    """Within an entry. With one run, the entry's folder is thus a predictor's folder too."""
    return Path(PREDICTOR_FILE) if is_first else Path("predictors", run, PREDICTOR_FILE)


def stored_predictors(folder: Path) -> dict[Path, Path]:
    """The predictor's file for each run that has one."""
    paths = {run: folder / predictor_path(run.stem, index == 0) for index, run in enumerate(run_files(folder))}
    return {run: path for run, path in paths.items() if path.exists()}


def read_stored_predictor(path: Path) -> dict[str, Any]:
    remedy = "Save one with `dnli-bench baseline … --save DIR`."
    try:
        stored = read_json(path)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error}). {remedy}") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("tasks"), dict) or "obstacle" not in stored:
        raise InputError(f"{path}: is not a saved predictor. {remedy}")
    return stored


def check_predictor_fits(stored: dict[str, Any], entry: Entry, where: Path) -> None:
    if (track := stored.get("track")) in TRACKS and widest([track, entry.track]) != entry.track:
        raise InputError(f"{where}: the track cannot be {entry.track}: the predictor's is {track}. Use that track.")


def obstacle_to_checking(folder: Path, tasks: Sequence[str]) -> str | None:
    """Why a stranger cannot `verify` every run on every task, if they cannot."""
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
    return None
