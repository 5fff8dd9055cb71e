"""What a model that was trained here records of its training: on what, and which track that leaves it."""

import json
from typing import Any

from dnli_baselines.engine.checkpoint import HISTORY_KEY, Checkpoint, file_of
from dnli_bench.board.tracks import TRACKS, widest
from dnli_bench.errors import InputError

HISTORY_FILE = "dnli-bench.json"
"""Beside the model, for people to read. Models saved by the first release have only this."""


def history_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Empty for a model that was not trained here."""
    records = [getattr(checkpoint.config, HISTORY_KEY)] if hasattr(checkpoint.config, HISTORY_KEY) else []
    path, where = file_of(checkpoint.name, checkpoint.revision, HISTORY_FILE), f'"{HISTORY_KEY}" in config.json'
    try:
        tracks = [TRACKS[TRACKS.index(record["track"])] for record in records]
        if path:
            where = HISTORY_FILE
            records.append(json.loads(path.read_bytes()))
            tracks.append(TRACKS[TRACKS.index(records[-1]["track"])])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{checkpoint.name}: {where} is damaged, so the model's track is unknown. Restore it or train again."
        ) from error
    if not records:
        return history_of(checkpoint.base) if checkpoint.base else {}
    return dict(records[-1], track=widest(tracks))
