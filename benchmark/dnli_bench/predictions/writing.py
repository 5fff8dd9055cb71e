"""Writing predictions with their provenance, and finding that provenance again.

A run's track, which says what human votes its system saw, is in every row, so that it follows a copy or a pipe. The
rest is in a meta file beside the predictions, which holds their hash.
"""

import csv
import gzip
import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Distributions, Indices
from dnli_bench.data.task import Task
from dnli_bench.io import files
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import note, quoted
from dnli_bench.io.sources import read_bytes, read_json, read_text
from dnli_bench.predictions.by_annotator import fields_by_item
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.rows import ANNOTATOR_VOTES, NUMBERED, TRAINED_ON

TRACKS = ("no-soft-labels", "dev-soft-labels", "extra-soft-labels", "open")
"""The tracks from the strictest to the widest. Each allows all that the one before it does."""

NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, OPEN = TRACKS
RANKED = (NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS)
ALL = "all"
"""The name of the table that holds every ranked track. No entry has this track."""

LABELS_SEEN = {NO_SOFT_LABELS: "none", DEV_SOFT_LABELS: "dev", EXTRA_SOFT_LABELS: "dev", OPEN: "test"}
"""What an entry of each track declares by default about the labels of its tasks that were seen."""

UNKNOWN_TRACK = "unknown"
_OR_WIDER = " or wider"
_ROW_TRACKS = {*TRACKS, *(track + _OR_WIDER for track in RANKED), UNKNOWN_TRACK}

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_PREDICTION_SUFFIXES = {"", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".gz"}
_NOT_WRITTEN = {
    *(".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".ods", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".h5"),
    *(".zip", ".bz2", ".xz", ".zst", ".tar", ".html", ".md", ".tex", ".xml", ".yaml", ".yml", ".pdf"),
}
_DIGITS = 10  # beyond float32, and far beyond any figure that is reported


def widest(tracks: Iterable[str]) -> str:
    """Return the one of these tracks that allows the most, or the strictest track if none is given."""
    return max(tracks, key=TRACKS.index, default=NO_SOFT_LABELS)


def row_track(*metas: Mapping[str, Any]) -> str:
    """Return the "track" for the rows of a run whose parts have these metas.

    If some source's track is not known, that is "unknown", or what is known with "or wider" after it.
    """
    track = widest(meta["track"] for meta in metas if meta.get("track") in TRACKS)
    are_known = metas and all(meta.get("track") in TRACKS and not meta.get("unknown_tracks") for meta in metas)
    if track == OPEN or are_known:
        return track
    return UNKNOWN_TRACK if track == NO_SOFT_LABELS else track + _OR_WIDER


def with_tracks_of_rows(meta: Mapping[str, Any], tracks: Collection[str | None], name: str) -> dict[str, Any]:
    """Return the meta of the file `name`, widened by the `tracks` that its rows state. A meta never narrows those."""
    stated = [track for track in tracks if track and track in _ROW_TRACKS]
    if not stated:
        return dict(meta)
    known = [str(track).removesuffix(_OR_WIDER) for track in (*stated, meta.get("track"))]
    known = [track for track in known if track in TRACKS]
    found = {**meta, "track": widest(known) if known else UNKNOWN_TRACK}
    if meta.get("track") not in TRACKS and not all(track in TRACKS for track in tracks):
        found.setdefault("unknown_tracks", [name])
    return found


def meta_path(predictions: Path) -> Path:
    """Return where the meta file of some predictions belongs: run.meta.json for run.jsonl, or for a link to it."""
    file = Path(os.path.realpath(predictions)) if predictions.is_symlink() else predictions
    return _beside(file)


def _beside(file: Path) -> Path:
    return file.parent / f"{Path(file.name.removesuffix('.gz')).stem}.meta.json"


def _waiting(meta_file: Path) -> tuple[Path, Path]:
    """Return the hidden names of the new and the old meta file, which they have while predictions are replaced."""
    return meta_file.with_name(f".{meta_file.name}.new"), meta_file.with_name(f".{meta_file.name}.old")


def _meta_files(predictions: Path) -> list[Path]:
    """Return the files that may be the meta file of some predictions."""
    places = [meta_path(predictions), _beside(predictions), *_waiting(meta_path(predictions))]
    return [path for path in dict.fromkeys(places) if path.is_file()]


def entry_file(predictions: Path) -> Path | None:
    """Return the entry.toml of a run that lies in an entry's folder."""
    runs = Path(os.path.realpath(predictions)).parent
    return path if runs.name == "runs" and (path := runs.with_name("entry.toml")).is_file() else None


def record_provenance(predictions: Path) -> None:
    """Count as inputs of the command some predictions, and the files that say where they came from."""
    files.record_inputs(predictions, *_meta_files(predictions), entry_file(predictions) or "")


def _digest(predictions: Path) -> str | None:
    """Return a file's hash as it was written: before any gzip, and before git or an editor changed its line ends."""
    if not predictions.is_file():
        return None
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
    if not (path := entry_file(predictions)):
        return None
    import tomllib  # a plain `score` is spared the import

    try:
        entry = tomllib.loads(read_text(path))
        meta = dict(entry.get("meta", {}).get(predictions.resolve().stem, {}), track=entry["track"])
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: cannot be read, so the track of {predictions.name} is lost. Restore it.") from error
    # The entry's authors have declared the track, and `submit` wrote the predictions anew.
    return {key: value for key, value in meta.items() if key not in ("unknown_tracks", "sha256")}


def read_meta(predictions: Path) -> dict[str, Any] | None:
    """Return what lies beside some predictions of their meta, or None. `Submission.metas` adds what their rows say.

    Of a meta file that describes other predictions, only the track is taken.
    """
    metas = {path: _parsed(path) for path in _meta_files(predictions)}
    if not metas:
        return _of_entry(predictions)
    digest = _digest(predictions)
    for meta in metas.values():
        if meta.get("sha256", digest) == digest:
            return meta
    path, meta = next(iter(metas.items()))
    track = meta.get("track", UNKNOWN_TRACK)
    note(
        f"warning: {path} describes other predictions than {predictions.name} now holds. Only its track, {track}, is "
        "taken, in case they are an edited copy. If they are not, rename them."
    )
    return {"track": track, "unknown_tracks": [predictions.name]}


def stated_fingerprint(meta: Mapping[str, Any] | Path, task: str) -> str | None:
    """Return the gold's fingerprint that a meta states for a task, or None if it has none or cannot be read."""
    try:
        return str((_parsed(meta) if isinstance(meta, Path) else meta)["tasks"][task]["data"])[:64]
    except (InputError, KeyError, TypeError):
        return None


def rounded(probs: Iterable[float]) -> list[float]:
    """Return probabilities rounded to the digits that are written."""
    return [float(f"{value:.{_DIGITS}g}") for value in probs]


def whole_task(task: Task, probs: Distributions, votes: Indices | None = None) -> Aligned:
    """Return probabilities for all of a task's items, as (items, labels), as aligned predictions.

    `votes` has a prediction for each of the task's votes, and is shaped as their labels are.
    """
    predicted = None if votes is None or task.votes is None else replace(task.votes, label=votes)
    return Aligned(task, probs, np.ones(len(probs), dtype=bool), votes=predicted)


def rows_of(tasks: Iterable[Aligned]) -> Iterator[dict[str, Any]]:
    """Yield a row of format 1 for each item that is predicted.

    Votes that were read are written as they were given, and without their mean, so as to tell nothing of who voted.
    """
    for aligned in tasks:
        task = aligned.task
        votes = aligned.votes_as_given or (fields_by_item(task, aligned.votes) if aligned.votes else {})
        for position in aligned.covered("full"):
            row: dict[str, Any] = {"uid": task.full.uids[position], "task": task.name}
            if aligned.is_one_score:
                row["score"] = float(aligned.probs[position, 0])
            elif position in aligned.from_votes:
                pass
            elif task.full.is_multi_label:
                row |= {
                    "multi_label": True,
                    "probs": dict(zip(task.labels, rounded(aligned.probs[position]), strict=True)),
                }
            else:
                values = rounded(aligned.probs[position])
                row["probs"] = dict(zip(task.labels, values, strict=True))
                stated = -1 if aligned.stated is None else aligned.stated[position]
                label = stated if stated >= 0 else aligned.probs[position].argmax()
                # A label is written where it breaks a tie: the run's own, or one that the rounding made.
                if values.index(max(values)) != label or (stated >= 0 and values.count(max(values)) > 1):
                    row["predicted_label"] = task.labels[label]
            yield {**row, **votes.get(position, {})}


def with_track(rows: Iterable[Mapping[str, Any]], meta: Callable[[], Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the rows with their run's track. `meta` is called after the first row, when the models are loaded."""
    track = None
    for row in rows:
        track = track or row_track(meta())
        yield {**row, "track": track}


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Return a line of JSON for each row."""
    return (json.dumps(row, allow_nan=False) + "\n" for row in rows)


def json_for(path: Path, rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the text of rows as the file's name asks: one list for a .json file, and JSON Lines for any other."""
    if _form_of(path) != ".json":
        yield from json_lines(rows)
        return
    yield "["
    for number, line in enumerate(json_lines(rows)):
        yield (",\n" if number else "\n") + line.rstrip()
    yield "\n]\n"


def format_predictions(tasks: Iterable[Aligned], *metas: Mapping[str, Any]) -> str:
    """Return the text of a file in format 1. The rows say their track, if the `metas` of the run's parts tell it."""
    track = row_track(*metas)
    return "".join(json_lines(row if track == UNKNOWN_TRACK else row | {"track": track} for row in rows_of(tasks)))


def _table_lines(rows: Iterable[Mapping[str, Any]], delimiter: str, path: Path) -> Iterator[str]:
    """Yield the text of a table with a column for each label, so all rows must have the same labels."""
    header: list[str] = []
    for row in rows:
        if row.keys() & {"votes", ANNOTATOR_VOTES}:
            raise UsageError(f"{path}: a table cannot hold each annotator's vote. Name a .jsonl file.")
        cells = {key: row[key] for key in ("uid", "task", "multi_label", TRAINED_ON, NUMBERED) if key in row}
        cells |= {f"prob_{label}": share for label, share in row["probs"].items()}
        cells["track"] = row["track"]
        if header not in ([], list(cells)):
            raise UsageError(f"{path}: one table cannot hold tasks whose labels differ. Name a .jsonl file.")
        if row["uid"].startswith(("=", "+", "-", "@")) and not row["uid"][1:].isdecimal():
            raise UsageError(f"{path}: a spreadsheet would run the uid {quoted(row['uid'])}. Name a .jsonl file.")
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
        if not header:
            writer.writerow(header := list(cells))
        writer.writerow(cells.values())
        yield text.getvalue()


def _form_of(path: Path) -> str:
    """Return the extension that says how a file is written, such as .csv for run.csv.gz."""
    return Path(path.name.casefold().removesuffix(".gz")).suffix


def _check_replaceable(output: Path, is_named: bool) -> None:
    """Refuse to replace a meta file that is someone else's, or that describes other predictions, as run.json's may.

    Predictions that the user did not name must be the ones that the meta file describes.
    """
    path, meta = meta_path(output), {}
    if path.is_file():
        with suppress(InputError):
            meta = _parsed(path)
        if not (isinstance(meta.get("versions"), dict) and "dnli-bench" in meta["versions"]):
            raise files.foreign_file_error(path)
        digest = meta.get("sha256")
        sharing = [other for other in sorted(path.parent.iterdir()) if other.is_file() and _beside(other) == path]
        for other in sharing:
            is_output = output.exists() and other.samefile(output)
            if not is_output and (_digest(other) == digest if digest else other.suffix in _PREDICTION_SUFFIXES):
                raise InputError(
                    f"{output}: its meta file, {path.name}, already describes {other.name}, and would be lost. "
                    "Choose a name that differs before the dot."
                )
    if not is_named and output.is_file() and not (meta and meta.get("sha256") in (None, _digest(output))):
        raise files.foreign_file_error(output)


def check_output(path: Path, inputs: files.Paths = (), *, is_named: bool = True) -> None:
    """Find out before a long run that its predictions can be written as their name says, and that nothing is lost.

    A file that is not named by the user, such as a seed's, is replaced only if dnli-bench wrote it.
    """
    inputs = list(inputs)
    files.check_writable(path, inputs)
    if _form_of(path) in _NOT_WRITTEN or path.name.casefold().endswith(".meta.json"):
        form = _form_of(path) if _form_of(path) in _NOT_WRITTEN else ".meta.json"
        raise UsageError(f"{path}: predictions are not written as {form}. Name a .jsonl, .json, .csv or .tsv file.")
    if not files.is_device(path):
        _settle_meta(path)
        files.check_writable(meta_path(path), inputs)
        with files.own_record():
            _check_replaceable(path, is_named)


def _settle_meta(predictions: Path) -> None:
    """Of the meta files that wait under hidden names, put in place the one that describes the predictions."""
    path = meta_path(predictions)
    new, old = _waiting(path)
    with files.own_record():
        if not path.exists():
            is_replaced = new.is_file() and _parsed(new).get("sha256") == _digest(predictions)
            with suppress(FileNotFoundError):
                (new if is_replaced else old).replace(path)
    new.unlink(missing_ok=True)
    old.unlink(missing_ok=True)


def write_predictions(path: Path, rows: Iterable[Mapping[str, Any]], meta: Callable[[], Mapping[str, Any]]) -> None:
    """Write rows of format 1 in the form that the file's name says, with their track, and their meta file.

    `meta` is called after the first row and after the last. If anything fails, earlier files stay as they were. Two
    files cannot be replaced in one step, so both meta files wait under hidden names while the predictions are. After a
    kill, `read_meta` finds the right one there, and no other lies beside the predictions.
    """
    delimiter, digest = _DELIMITERS.get(_form_of(path)), hashlib.sha256()
    meta_file, rows = meta_path(path), with_track(rows, meta)
    new, old = _waiting(meta_file)

    def set_metas_aside() -> None:
        files.check_writable(meta_file)
        files.write_file(new, json.dumps({**meta(), "sha256": digest.hexdigest()}, indent=2, allow_nan=False) + "\n")
        if meta_file.is_file():
            shutil.copymode(meta_file, new)
            meta_file.replace(old)

    try:
        with files.streamed_file(path, set_metas_aside) as file:
            is_compressed = path.name.casefold().endswith(".gz")
            with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_compressed else nullcontext(file) as stream:
                for line in _table_lines(rows, delimiter, path) if delimiter else json_for(path, rows):
                    stream.write(data := line.encode("utf-8", "replace"))
                    digest.update(data.replace(b"\r\n", b"\n"))
        if not files.is_device(path):
            new.replace(meta_file)
    finally:
        if new.is_file() or old.is_file():
            _settle_meta(path)
    files.release(meta_file)
