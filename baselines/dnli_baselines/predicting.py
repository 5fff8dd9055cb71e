"""Predicting for a file of texts, a chunk at a time, as `predict --input` does."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dnli_baselines.fits import Fits
from dnli_baselines.recording import described
from dnli_bench.errors import UsageError
from dnli_bench.predictions.writing import rounded, write_predictions
from dnli_bench.progress import note
from dnli_bench.records.problems import place
from dnli_bench.tasks.catalogue import CUSTOM, known_name
from dnli_bench.tasks.texts import TextRow

_CHUNK = 8192  # holds the whole benchmark, so that its items meet in the batches that they had in the run


def _predict_chunk(fits: Fits, chunk: list[TextRow], source: str, noticed: set[str]) -> list[dict[str, Any]]:
    """Return a row of format 1 for each row of texts. `noticed` holds the notices that were shown already.

    A row that names a task, as those of `tasks export` do, gets the fit for it unless --task chose another.
    """
    groups: dict[tuple[str | None, int], list[int]] = {}
    for index, row in enumerate(chunk):
        named = row.task if row.task in fits.stored.tasks and row.task != CUSTOM else known_name(row.task or "")
        groups.setdefault((named, len(row.texts)), []).append(index)
    predicted: list[dict[str, Any]] = [{} for _ in chunk]
    for (stated, texts), indices in groups.items():
        try:
            task, notice = fits.task_for(texts, stated if stated in fits.stored.tasks and not fits.chosen else None)
        except UsageError as error:
            raise UsageError(f"{source}:{chunk[indices[0]].line}: {error}") from error
        if notice and notice not in noticed:
            noticed.add(notice)
            note(f"{notice} Choose with --task.")
        places = [place(source, chunk[index].line) for index in indices]
        labels = fits.shape(task).labels
        probs = fits.probs(task, [chunk[index].texts for index in indices], stated, places)
        task_field = {"task": stated} if stated else {}
        for index, values in zip(indices, probs, strict=True):
            shares = dict(zip(labels, rounded(values), strict=True))
            predicted[index] = {"uid": chunk[index].uid, **task_field, "probs": shares}
    return predicted


def predict_rows(fits: Fits, rows: Iterable[TextRow], source: str) -> Iterator[dict[str, Any]]:
    """Yield a row of format 1 for each row of texts."""
    remaining, noticed = iter(rows), set[str]()
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        yield from _predict_chunk(fits, chunk, source, noticed)


def meta_of(fits: Fits) -> dict[str, Any]:
    """Return what a meta file says of the fits that have been used."""
    return described(list(fits.loaded.values()), fits.stored.track, fits.stored.unknown_tracks)


def predict_file(fits: Fits, rows: Iterable[TextRow], source: str, output: Path, command: str) -> dict[str, Any]:
    """Write the predictions and their meta file, and return that meta."""
    about = {"format": 1, "command": command, "method": "predict"}
    write_predictions(output, predict_rows(fits, rows, source), lambda: about | meta_of(fits))
    return about | meta_of(fits)
