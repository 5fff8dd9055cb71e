"""The tracks, each of which says what human votes a system was allowed to see.

Finding the meta file beside predictions, and making sure that it describes them.

Writing format 1, and the meta file beside it.
"""

import csv
import gzip
import hashlib
import io
import json
import os
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.data import Distributions
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.files import check_writable, streamed_file, write_file
from dnli_bench.io.messages import note, quoted
from dnli_bench.io.sources import read_bytes, read_json, read_source
from dnli_bench.predictions.matching import Aligned

TRACKS = NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, OPEN = (
    "no-soft-labels",
    "dev-soft-labels",
    "extra-soft-labels",
    "open",
)
"""The tracks from the strictest to the widest. Each allows all that the one before it does."""

RANKED = (NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS)
ALL = "all"
"""The name of the table that holds every ranked track. No entry has this track."""

LABELS_SEEN = {NO_SOFT_LABELS: "none", DEV_SOFT_LABELS: "dev", EXTRA_SOFT_LABELS: "dev", OPEN: "test"}
"""What an entry of each track declares by default about the labels of its tasks that were seen."""


def widest(tracks: Iterable[str]) -> str:
    """Return the one of these tracks that allows the most, or the strictest track if none is given."""
    return max(tracks, key=TRACKS.index, default=NO_SOFT_LABELS)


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


_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_NOT_WRITTEN = {
    *(".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".ods", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".h5"),
    *(".zip", ".bz2", ".xz", ".zst", ".tar", ".html", ".md", ".tex", ".xml", ".yaml", ".yml", ".pdf"),
}
_DIGITS = 10  # beyond float32, and far beyond any figure that is reported


def rounded(probs: Iterable[float]) -> list[float]:
    """Return probabilities rounded to the digits that are written."""
    return [float(f"{value:.{_DIGITS}g}") for value in probs]


def whole_task(task: Task, probs: Distributions) -> Aligned:
    """Return probabilities for all of a task's items, as (items, labels), as aligned predictions."""
    return Aligned(task, probs, np.ones(len(probs), dtype=bool), probs.argmax(axis=1), None)


def rows_of(tasks: Iterable[Aligned]) -> Iterator[dict[str, Any]]:
    """Yield a row of format 1 for each item that is predicted."""
    for aligned in tasks:
        task = aligned.task
        for position in aligned.covered("full"):
            row: dict[str, Any] = {"uid": task.full.uids[position], "task": task.name}
            if aligned.is_one_score:
                row["score"] = float(aligned.probs[position, 0])
            else:
                values = rounded(aligned.probs[position])
                row["probs"] = dict(zip(task.labels, values, strict=True))
                if values.index(max(values)) != aligned.choice[position]:
                    row["predicted_label"] = task.labels[aligned.choice[position]]
            yield row


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Return a line of JSON for each row."""
    return (json.dumps(row, allow_nan=False) + "\n" for row in rows)


def format_predictions(tasks: Iterable[Aligned]) -> str:
    """Return the text of a file in format 1."""
    return "".join(json_lines(rows_of(tasks)))


def _table_lines(rows: Iterable[Mapping[str, Any]], delimiter: str, path: Path) -> Iterator[str]:
    """Yield the text of a table with a column for each label, so all rows must have the same labels."""
    header: list[str] = []
    for row in rows:
        cells = {key: row[key] for key in ("uid", "task") if key in row}
        cells |= {f"prob_{label}": share for label, share in row["probs"].items()}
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


def check_output(path: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Find out before a long run that its predictions can be written as their name says, and replace no input."""
    inputs = list(inputs)
    check_writable(path, inputs)
    if _form_of(path) in _NOT_WRITTEN:
        raise UsageError(f"{path}: predictions are not written as {_form_of(path)}. Name a .jsonl, .csv or .tsv file.")
    check_writable(meta_path(path), inputs)
    check_meta_is_free(path)


def write_predictions(path: Path, rows: Iterable[Mapping[str, Any]], meta: Callable[[], Mapping[str, Any]]) -> None:
    """Write rows of format 1 in the form that the file's name says, and their meta file.

    `meta` is called after the last row. If anything fails, earlier files of these names stay as they were.
    """
    delimiter, digest = _DELIMITERS.get(_form_of(path)), hashlib.sha256()
    with streamed_file(path) as file:
        is_compressed = path.name.casefold().endswith(".gz")
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_compressed else nullcontext(file) as stream:
            for line in _table_lines(rows, delimiter, path) if delimiter else json_lines(rows):
                digest.update(data := line.encode("utf-8", "replace"))
                stream.write(data)
        file.flush()  # a full disk shows here, before the meta file is replaced
        write_file(meta_path(path), format_meta({**meta(), "sha256": digest.hexdigest()}))
