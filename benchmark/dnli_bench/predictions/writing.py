"""Writing format 1, and the meta file beside it."""

import csv
import gzip
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.arrays import Distributions
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, streamed_file, write_file
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.meta import check_meta_is_free, format_meta, meta_path
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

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
