"""UNLI (Chen et al. 2020): one probability of entailment for each SNLI pair."""

import csv
import io

import numpy as np
import orjson

from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.tasks import chaosnli
from dnli_bench.tasks.downloads import GITHUB, DataFile
from dnli_bench.tasks.inputs import PAIR, Inputs
from dnli_bench.tasks.spec import TaskSpec
from dnli_bench.tasks.task import Split

# The paper drops pairs that are in ChaosNLI-S dev, but its filter misses these. They stay, to match its 2,998 items.
_KEPT_OVERLAP = {"124", "1258", "1284", "2299", "2675", "2844"}


def build(content: bytes, chaos_s: bytes) -> Split:
    """Return UNLI's dev pairs, less those in the dev split of ChaosNLI-S, whose file is `chaos_s`."""
    dev = [orjson.loads(line)["example"] for line in chaos_s.split(b"\n", chaosnli.DEV_SIZE)[:-1]]
    seen = {(example["premise"], example["hypothesis"]) for example in dev}
    _, *table = csv.reader(io.StringIO(content.decode(), newline=""))
    rows = [
        (number, (premise, hypothesis), probability)
        for number, premise, hypothesis, _, probability in table
        if (premise, hypothesis) not in seen or number in _KEPT_OVERLAP
    ]
    return Split(
        uids=tuple(f"unli_{number}" for number, _, _ in rows),
        inputs=Inputs(NLI_LABELS, PAIR, tuple(pair for _, pair, _ in rows)),
        human=np.array([float(probability) for _, _, probability in rows])[:, None],
        majority=np.zeros(len(rows), dtype=np.intp),
        kind="graded",
    )


_FILE = DataFile(
    "unli/dev.csv",
    "a7b2d306b401c52831f5362f5b92917ae436fcf5be9813f6eff506c841df2e0d",
    424893,
    (f"{GITHUB}/mariomeissner/AmbiNLI/23b96cba33f6ffbb6f01fda94c5228da94f923a3/data/unli/",),
    "UNLI is by Chen et al. (2020), who state no licence; its text is SNLI's, under CC BY-SA 4.0.",
)

SPEC = TaskSpec(
    "unli", "UNLI", NLI_LABELS, 0, 2998, r"unli_\d+", (_FILE, chaosnli.SNLI_FILE), build, main_metric="pearson"
)
