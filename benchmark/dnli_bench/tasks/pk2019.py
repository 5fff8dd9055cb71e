"""Pavlick and Kwiatkowski (2019): slider ratings from -50 to 50, each cut into one of three votes."""

import numpy as np
import orjson

from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.tasks.downloads import GITHUB, DataFile
from dnli_bench.tasks.inputs import PAIR, Inputs
from dnli_bench.tasks.spec import TaskSpec
from dnli_bench.tasks.task import Split

_THRESHOLD = 16.7


def _votes(ratings: list[float]) -> tuple[int, int, int]:
    """Return how many ratings are for entailment, neutral and contradiction."""
    entailment = len([rating for rating in ratings if rating > _THRESHOLD])
    contradiction = len([rating for rating in ratings if rating < -_THRESHOLD])
    return entailment, len(ratings) - entailment - contradiction, contradiction


def build(content: bytes) -> Split:
    """Return the items that come from neither SNLI nor MNLI."""
    rows = [row for row in map(orjson.loads, content.splitlines()) if row["task"] not in ("snli", "mnli")]
    counts = np.array([_votes(row["labels"]) for row in rows], dtype=float)
    return Split(
        uids=tuple(f"{row['task']}_{row['id']}" for row in rows),
        inputs=Inputs(NLI_LABELS, PAIR, tuple((row["premise"], row["hypothesis"]) for row in rows)),
        human=counts / counts.sum(axis=1, keepdims=True),
        majority=counts.argmax(axis=1),
        vote_totals=counts.sum(axis=1),
    )


_FILE = DataFile(
    "pk2019/preprocessed-data.jsonl",
    "ce1724dc0139e26d5e4769025e45fb1d4b6ccd4e5445d96825c34212f765dd13",
    915674,
    (f"{GITHUB}/epavlick/NLI-variation-data/0fce1bab0ee3b68d12f9600aaabec8e1b554c835/sentence-pair-analysis/",),
    "The data is by Pavlick and Kwiatkowski (2019), who state no licence.",
)

SPEC = TaskSpec("pk2019", "PK2019", NLI_LABELS, 0, 297, r"(?:dnc|rte2|joci)_.+", (_FILE,), build)
