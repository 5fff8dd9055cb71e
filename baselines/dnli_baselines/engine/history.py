"""The history that a model trained by dnli-bench records: what it was trained on, and which track that leaves it."""

import json
from typing import Any

from dnli_baselines.engine.checkpoint import HISTORY_KEY, Checkpoint, file_of
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.errors import InputError

HISTORY_FILE = "dnli-bench.json"
"""A copy of the history beside the model, for people to read. Models saved by the first release have only this."""


def _track_in(record: Any) -> str:
    """Return the track that a history states, or raise a ValueError if it is no track's name."""
    if record["track"] not in TRACKS:
        raise ValueError(record["track"])
    return str(record["track"])


def history_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return a checkpoint's history, which is empty unless dnli-bench trained it or its base."""
    records = [getattr(checkpoint.config, HISTORY_KEY)] if hasattr(checkpoint.config, HISTORY_KEY) else []
    path, where = file_of(checkpoint.name, checkpoint.revision, HISTORY_FILE), f'"{HISTORY_KEY}" in config.json'
    try:
        tracks = [_track_in(record) for record in records]
        if path:
            where = HISTORY_FILE
            records.append(json.loads(path.read_bytes()))
            tracks.append(_track_in(records[-1]))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{checkpoint.name}: {where} is damaged, so the model's track is unknown. Restore it or train again."
        ) from error
    if not records:
        return history_of(checkpoint.base) if checkpoint.base else {}
    return dict(records[-1], track=widest(tracks))
