"""`predict --input`: a file of texts to a file of predictions, a chunk at a time."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from dnli_baselines.models.predictor import Fits
from dnli_baselines.recording import described
from dnli_bench.errors import UsageError
from dnli_bench.files import streamed_file, write_file
from dnli_bench.predictions.meta import format_meta, meta_path
from dnli_bench.predictions.writing import rounded
from dnli_bench.progress import note
from dnli_bench.tasks.catalogue import known_name
from dnli_bench.tasks.texts import TextRow

_CHUNK = 8192  # holds the whole benchmark, so that its items meet in the batches that they had in the run


def _lines(fits: Fits, chunk: list[TextRow], source: str, noticed: set[str]) -> bytes:
    """A row that names a task, as those of `tasks export` do, gets the fit for it unless --task chose another."""
    groups: dict[tuple[str | None, int], list[int]] = {}
    for index, row in enumerate(chunk):
        groups.setdefault((known_name(row.task or ""), len(row.texts)), []).append(index)
    lines = [""] * len(chunk)
    for (stated, texts), indices in groups.items():
        try:
            task, notice = fits.task_for(texts, stated if stated in fits.stored.tasks and not fits.chosen else None)
        except UsageError as error:
            raise UsageError(f"{source}:{chunk[indices[0]].line}: {error}") from error
        if notice and notice not in noticed:
            noticed.add(notice)
            note(f"{notice} Choose with --task.")
        labels, probs = fits.shape(task).labels, fits.probs(task, [chunk[index].texts for index in indices], stated)
        for index, values in zip(indices, probs, strict=True):
            line = {"uid": chunk[index].uid, **({"task": stated} if stated else {})}
            lines[index] = json.dumps(line | {"probs": dict(zip(labels, rounded(values), strict=True))}) + "\n"
    return "".join(lines).encode()


def write_stream(fits: Fits, rows: Iterable[TextRow], source: str, stream: BinaryIO) -> dict[str, Any]:
    """Returns what a meta file says of the predictions."""
    digest, remaining, noticed = hashlib.sha256(), iter(rows), set[str]()
    while data := _lines(fits, list(itertools.islice(remaining, _CHUNK)), source, noticed):
        digest.update(data)
        stream.write(data)
    meta = described(list(fits.loaded.values()), fits.stored.track, fits.stored.unknown_tracks)
    return meta | {"sha256": digest.hexdigest()}


def predict_file(fits: Fits, rows: Iterable[TextRow], source: str, output: Path, command: str) -> dict[str, Any]:
    with streamed_file(output) as stream:
        meta = {"format": 1, "command": command, "method": "predict", **write_stream(fits, rows, source, stream)}
    write_file(meta_path(output), format_meta(meta))
    return meta
