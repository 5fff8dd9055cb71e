"""What a system was allowed to see."""

from collections.abc import Iterable

TRACKS = NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, OPEN = (
    "no-soft-labels",
    "dev-soft-labels",
    "extra-soft-labels",
    "open",
)
"""Each allows all that the one before it does."""

RANKED = (NO_SOFT_LABELS, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS)
ALL = "all"
"""The name of the table that holds every ranked track. No entry has this track."""

LABELS_SEEN = {NO_SOFT_LABELS: "none", DEV_SOFT_LABELS: "dev", EXTRA_SOFT_LABELS: "dev", OPEN: "test"}
RULES = {
    NO_SOFT_LABELS: "ordinary training data",
    DEV_SOFT_LABELS: "also the votes on the 100 dev items",
    EXTRA_SOFT_LABELS: "also votes on other items, which share no premise or story with ChaosNLI",
    OPEN: "anything, test votes included; not ranked",
}


def widest(tracks: Iterable[str]) -> str:
    return max(tracks, key=TRACKS.index, default=NO_SOFT_LABELS)
