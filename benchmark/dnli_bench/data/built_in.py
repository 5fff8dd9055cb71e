"""The built-in tasks: where their gold comes from, and how their items are made from it."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson

from dnli_bench.data.labels import ABDUCTIVE_LABELS, NLI_LABELS
from dnli_bench.data.task import ABDUCTIVE, PAIR, HumanBound, Inputs, Split
from dnli_bench.io.sources import GITHUB, DataFile


@dataclass(frozen=True)
class TaskSpec:
    """The description of a built-in task. `build` makes its items from the content of its `files`.

    `uid_pattern` matches every uid of the task, so that a submission needs only the gold that it may touch.
    """

    name: str
    title: str
    labels: tuple[str, ...]
    dev_size: int
    test_size: int
    uid_pattern: str
    files: tuple[DataFile, ...]
    build: Callable[..., Split]
    human_bound: HumanBound | None = None
    main_metric: str = "jsd"


DEV_SIZE = 100
_FOLDERS = (
    f"{GITHUB}/jsbaan/calibration-on-disagreement-data/990e81cacadac5d0268160d1c02bad19d4ddb9a3/data/chaosNLI_v1.0/",
    "https://huggingface.co/datasets/earino/chaosnli/resolve/eb7cc18dbfa0f161d93a2b22c7856ca0faafcf2b/raw/",
)
_LICENCE = "ChaosNLI is by Nie, Zhou and Bansal (2020), under CC BY-NC 4.0: no commercial use."
_ESTIMATE = "the authors' estimate (Zhou, Nie and Bansal 2022)"
_INDEX = {"e": 0, "n": 1, "c": 2, 1: 0, 2: 1}


def _chaosnli(content: bytes) -> Split:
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
    build=_chaosnli,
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
    build=_chaosnli,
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
    build=_chaosnli,
    human_bound=HumanBound(0.0421, 0.0373, 0.97, _ESTIMATE),
)


_THRESHOLD = 16.7


def _votes(ratings: list[float]) -> tuple[int, int, int]:
    """Return how many ratings are for entailment, neutral and contradiction."""
    entailment = len([rating for rating in ratings if rating > _THRESHOLD])
    contradiction = len([rating for rating in ratings if rating < -_THRESHOLD])
    return entailment, len(ratings) - entailment - contradiction, contradiction


def _pk2019(content: bytes) -> Split:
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


_PK2019_FILE = DataFile(
    "pk2019/preprocessed-data.jsonl",
    "ce1724dc0139e26d5e4769025e45fb1d4b6ccd4e5445d96825c34212f765dd13",
    915674,
    (f"{GITHUB}/epavlick/NLI-variation-data/0fce1bab0ee3b68d12f9600aaabec8e1b554c835/sentence-pair-analysis/",),
    "The data is by Pavlick and Kwiatkowski (2019), who state no licence.",
)

PK2019 = TaskSpec("pk2019", "PK2019", NLI_LABELS, 0, 297, r"(?:dnc|rte2|joci)_.+", (_PK2019_FILE,), _pk2019)


# The paper drops pairs that are in ChaosNLI-S dev, but its filter misses these. They stay, to match its 2,998 items.
_KEPT_OVERLAP = {"124", "1258", "1284", "2299", "2675", "2844"}


def _unli(content: bytes, chaos_s: bytes) -> Split:
    """Return UNLI's dev pairs, less those in the dev split of ChaosNLI-S, whose file is `chaos_s`."""
    dev = [orjson.loads(line)["example"] for line in chaos_s.split(b"\n", DEV_SIZE)[:-1]]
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


_UNLI_FILE = DataFile(
    "unli/dev.csv",
    "a7b2d306b401c52831f5362f5b92917ae436fcf5be9813f6eff506c841df2e0d",
    424893,
    (f"{GITHUB}/mariomeissner/AmbiNLI/23b96cba33f6ffbb6f01fda94c5228da94f923a3/data/unli/",),
    "UNLI is by Chen et al. (2020), who state no licence; its text is SNLI's, under CC BY-SA 4.0.",
)

UNLI = TaskSpec("unli", "UNLI", NLI_LABELS, 0, 2998, r"unli_\d+", (_UNLI_FILE, SNLI_FILE), _unli, main_metric="pearson")


DEMO_FILE = Path(__file__).with_name("demo.tsv")


def _demo() -> Split:
    """Return all the items of the demo, whose file has two texts and three percentages a line."""
    rows = [line.split("\t") for line in DEMO_FILE.read_text(encoding="utf-8").splitlines()]
    human = np.array([row[2:] for row in rows], dtype=float) / 100
    return Split(
        uids=tuple(f"demo-{number + 1:02}" for number in range(len(rows))),
        inputs=Inputs(NLI_LABELS, PAIR, tuple((row[0], row[1]) for row in rows)),
        human=human,
        majority=human.argmax(axis=1),
    )


DEMO = TaskSpec("demo", "Demo (a model-labelled illustration)", NLI_LABELS, 20, 40, r"demo-\d+", (), _demo)


BENCHMARK = {spec.name: spec for spec in (S, M, ALPHA, PK2019, UNLI)}
SPECS = {**BENCHMARK, DEMO.name: DEMO}
CHAOS_TASKS = (S.name, M.name, ALPHA.name)
CUSTOM = "custom"


def known_name(name: str) -> str | None:
    """Return the name of the built-in task that a name spells in any case, or None."""
    return spelled if (spelled := name.strip().casefold()) in SPECS else None


def can_be_ranked(name: str) -> bool:
    """Say whether a task can have a board, and so a track that matters: the benchmark's can, and a task file's."""
    return name not in ("", CUSTOM, DEMO.name)


def title_of(name: str) -> str:
    """Return a built-in task's title, or the name itself for any other task."""
    return SPECS[name].title if name in SPECS else name
