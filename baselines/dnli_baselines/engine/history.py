"""What a model that was trained here records of its training."""

import json
from pathlib import Path
from typing import Any

from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_bench.board.tracks import TRACKS
from dnli_bench.errors import InputError

HISTORY_FILE = "dnli-bench.json"
"""Beside a model that was trained here: on what, and which track that leaves it."""


def history_of(checkpoint: Checkpoint) -> dict[str, Any]:
    path = Path(checkpoint.name, HISTORY_FILE)
    if not path.is_file():
        return {}
    try:
        history = json.loads(path.read_bytes())
        TRACKS.index(history["track"])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: damaged, so the model's track is unknown. Restore it or train again.") from error
    return dict(history)
