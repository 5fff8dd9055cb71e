"""Whether a system may have been fitted on the very votes that it is scored against."""

from contextlib import suppress
from pathlib import Path

from dnli_bench.errors import InputError
from dnli_bench.predictions.meta import read_meta
from dnli_bench.predictions.systems import System
from dnli_bench.tasks.task import SPLITS

_SPLITS_WITH_SEEN_VOTES = {"dev-soft-labels": ("dev", "full"), "extra-soft-labels": ("dev", "full"), "open": SPLITS}


def track_that_saw_the_votes(system: System) -> str | None:
    """Return a track of the system's runs that allows fitting on votes of the scored split, if they have one."""
    metas = [run.meta for run in system.runs]
    for path in (path for run in system.runs for path in run.files):
        with suppress(InputError):  # predictions can be scored without their meta file
            metas.append(read_meta(Path(path)) or {})
    tracks = (str(meta.get("track")) for meta in metas)
    return next((track for track in tracks if system.split in _SPLITS_WITH_SEEN_VOTES.get(track, ())), None)


def seen_votes_warning(system: System, track: str) -> str:
    """Return the warning for a system whose `track` allows fitting on the votes that it is scored against."""
    remedy = "" if track == "open" else " Compare systems on the test split."
    return (
        f"{system.name}: its track is {track}, so it may have been fitted or chosen on votes of the {system.split} "
        f"split, which would flatter it.{remedy}"
    )
