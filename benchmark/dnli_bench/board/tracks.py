"""The tracks, each of which says what human votes a system was allowed to see."""

from collections.abc import Iterable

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
