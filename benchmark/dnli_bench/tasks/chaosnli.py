"""ChaosNLI (Nie, Zhou and Bansal 2020): 100 votes an item. The first 100 lines of each file are its dev split."""

from operator import itemgetter

import numpy as np
import orjson

from dnli_bench.records.labels import ABDUCTIVE_LABELS, NLI_LABELS
from dnli_bench.tasks.downloads import GITHUB, DataFile
from dnli_bench.tasks.inputs import ABDUCTIVE, PAIR, Inputs
from dnli_bench.tasks.spec import TaskSpec
from dnli_bench.tasks.task import HumanBound, Split

DEV_SIZE = 100
_FOLDERS = (
    f"{GITHUB}/jsbaan/calibration-on-disagreement-data/990e81cacadac5d0268160d1c02bad19d4ddb9a3/data/chaosNLI_v1.0/",
    "https://huggingface.co/datasets/earino/chaosnli/resolve/eb7cc18dbfa0f161d93a2b22c7856ca0faafcf2b/raw/",
)
_LICENCE = "ChaosNLI is by Nie, Zhou and Bansal (2020), under CC BY-NC 4.0: no commercial use."
_ESTIMATE = "the authors' estimate (Zhou, Nie and Bansal 2022)"
_INDEX = {"e": 0, "n": 1, "c": 2, 1: 0, 2: 1}


def build(content: bytes) -> Split:
    """Return all the items in one of ChaosNLI's files."""
    rows = [orjson.loads(line) for line in content.splitlines()]
    labels, fields = (ABDUCTIVE_LABELS, ABDUCTIVE) if "obs1" in rows[0]["example"] else (NLI_LABELS, PAIR)
    texts_of = itemgetter(*fields)
    counts = np.array([row["label_count"] for row in rows], dtype=float)
    return Split(
        uids=tuple(row["uid"] for row in rows),
        inputs=Inputs(labels, fields, tuple(texts_of(row["example"]) for row in rows)),
        human=counts / counts.sum(axis=1, keepdims=True),
        majority=np.array([_INDEX[row["majority_label"]] for row in rows]),  # on ties, not always the first argmax
        old_label=np.array([_INDEX[row["old_label"]] for row in rows]),
        vote_totals=counts.sum(axis=1),
    )


def _file(name: str, sha256: str, size: int) -> DataFile:
    return DataFile(f"chaosnli/chaosNLI_{name}.jsonl", sha256, size, _FOLDERS, _LICENCE)


SNLI_FILE = _file("snli", "99f9015ddda7d85f66a087452bc30d53974314fe27e7d589e2f41ad44bd509c1", 768107)

S = TaskSpec(
    name="chaosnli-s",
    title="ChaosNLI-S",
    labels=NLI_LABELS,
    dev_size=DEV_SIZE,
    test_size=1414,
    uid_pattern=r"\w+(?:\.jpg#\d)?r\d[enc]",
    files=(SNLI_FILE,),
    build=build,
    human_bound=HumanBound(0.0614, 0.0411, 0.94, _ESTIMATE),
)
M = TaskSpec(
    name="chaosnli-m",
    title="ChaosNLI-M",
    labels=NLI_LABELS,
    dev_size=DEV_SIZE,
    test_size=1499,
    uid_pattern=r"\d+[enc]",
    files=(_file("mnli_m", "8eb49b589488e7b1a9ec95fb8a864bd50f0509b4f808eed0aed3f8167617664d", 871731),),
    build=build,
    human_bound=HumanBound(0.0695, 0.0381, 0.86, _ESTIMATE),
)
ALPHA = TaskSpec(
    name="chaosnli-alpha",
    title="ChaosNLI-α",
    labels=ABDUCTIVE_LABELS,
    dev_size=DEV_SIZE,
    test_size=1432,
    uid_pattern=r"[0-9a-f]{8}-[0-9a-f-]+",
    files=(_file("alphanli", "f55817ecc11a02ba3030cd7d2c567d23843456809020723abad53f4fde024c9e", 793550),),
    build=build,
    human_bound=HumanBound(0.0421, 0.0373, 0.97, _ESTIMATE),
)
