"""An illustration that needs no download. A language model wrote the pairs and the distributions: nobody voted."""

from pathlib import Path

import numpy as np

from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.tasks.inputs import PAIR, Inputs
from dnli_bench.tasks.spec import TaskSpec
from dnli_bench.tasks.task import Split

FILE = Path(__file__).with_name("demo.tsv")


def build() -> Split:
    """Return all the items of the demo, whose file has two texts and three percentages a line."""
    rows = [line.split("\t") for line in FILE.read_text(encoding="utf-8").splitlines()]
    human = np.array([row[2:] for row in rows], dtype=float) / 100
    return Split(
        uids=tuple(f"demo-{number + 1:02}" for number in range(len(rows))),
        inputs=Inputs(NLI_LABELS, PAIR, tuple((row[0], row[1]) for row in rows)),
        human=human,
        majority=human.argmax(axis=1),
    )


SPEC = TaskSpec("demo", "Demo (a model-labelled illustration)", NLI_LABELS, 20, 40, r"demo-\d+", (), build)
