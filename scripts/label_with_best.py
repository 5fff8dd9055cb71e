"""Label rows of the pinned samples with the predictor `best`, for students to learn from as `SAMPLE:best`.

    python scripts/label_with_best.py chaosnli-s=800 chaosnli-m=400 chaosnli-alpha=120

Each argument adds so many rows to that task's file, so a stopped run loses only its last argument. On AVX2, a row takes
0.6, 1.7 and 3 core-seconds. Three pairs in four are those of which the entry `minilm-recalibration`, a student before
its training, is least sure. The fourth is random, so that a student also sees easy ones. Stories are all random. The
column `chosen` says which a row is.
"""

import csv
import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np

import dnli_baselines
import dnli_bench
from dnli_baselines.training.corpus import Corpus, drop_shared_premises
from dnli_baselines.training.sources import read_sample
from dnli_baselines.training.teacher import teacher_file
from dnli_bench.data.built_in import BENCHMARK, CHAOS_TASKS
from dnli_bench.data.task import ABDUCTIVE, item_key
from dnli_bench.io.files import cache_root, write_file
from dnli_bench.io.messages import csv_table

SAMPLES = {
    "chaosnli-s": "corpora/snli/snli_1.0_train_0.01.jsonl.gz",
    "chaosnli-m": "corpora/mnli/train_10k.jsonl",
    "chaosnli-alpha": "corpora/alphanli/train_7pct.jsonl",
}
UNTRAINED_STUDENT = Path(__file__).parent.parent / "submissions/minilm-recalibration"
MOST_CHARACTERS = 420  # a longer item costs as much as several others


def pool_for(task: str) -> Corpus:
    """Return the distinct rows of a task's sample that are no item of the benchmark, nor share a ChaosNLI premise."""
    corpus = read_sample(SAMPLES[task], None)
    tasks = [each for each in map(dnli_bench.load_task, BENCHMARK) if each.labels == corpus.inputs.labels]
    corpus = drop_shared_premises(corpus, [each for each in tasks if each.name in CHAOS_TASKS], allow=False)
    taken, rows = {item_key(texts) for each in tasks for texts in each.full.texts}, []
    for row, texts in enumerate(corpus.inputs.texts):
        if item_key(texts) not in taken and sum(map(len, texts)) <= MOST_CHARACTERS:
            taken.add(item_key(texts))
            rows.append(row)
    return corpus.take(rows)


def order_of(task: str, pool: Corpus) -> dict[int, str]:
    """Return the pool's rows in the order in which they are labelled, each with how it was chosen."""
    shuffled = list(range(len(pool)))
    random.Random(0).shuffle(shuffled)
    if pool.inputs.fields == ABDUCTIVE:
        return dict.fromkeys(shuffled, "random")
    kept = cache_root() / f"teacher-order-{task}.json"
    if not kept.is_file():
        sureness = dnli_baselines.load(UNTRAINED_STUDENT, task=task).predict(pool.inputs.texts).max(axis=1)
        queues = {"unsure": iter(np.argsort(sureness, kind="stable").tolist()), "random": iter(shuffled)}
        order: dict[int, str] = {}
        while len(order) < len(pool):
            chosen = "random" if len(order) % 4 == 3 else "unsure"
            order[next(row for row in queues[chosen] if row not in order)] = chosen
        write_file(kept, json.dumps(list(order.items())))
    return dict(json.loads(kept.read_text(encoding="utf-8")))


def add_rows(task: str, count: int) -> None:
    """Label the next `count` rows for a task, and add them to its file. Captions also get UNLI's graded label."""
    pool, file = pool_for(task), teacher_file(SAMPLES[task])
    table: list[list[Any]] = [*csv.reader(file.read_text(encoding="utf-8").splitlines())][1:] if file.is_file() else []
    done, order = {int(row[0]) for row in table}, order_of(task, pool)
    rows = [row for row in order if pool.lines[row] not in done][:count]
    teacher, texts = dnli_baselines.load("best", task=task), pool.take(rows).inputs.texts
    header, values = ["line", "chosen", *teacher.labels], teacher.predict(texts)
    if task == "chaosnli-s":
        header, values = [*header, "unli"], np.column_stack([values, teacher.predict(texts, task="unli")[:, 0]])
    table += [[pool.lines[row], order[row], *each] for row, each in zip(rows, values.round(4).tolist(), strict=True)]
    write_file(file, csv_table(header, table))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, size = argument.partition("=")
        add_rows(name, int(size))
