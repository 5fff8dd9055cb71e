"""Time `dnli-bench annotators` on a million votes by 5,000 annotators, beside crowd-kit's Dawid-Skene.

    python scripts/time_annotators.py [--crowd-kit PYTHON] [--rte FILE]

PYTHON is an interpreter that has crowd-kit, which is no dependency. Our time is the whole command's, with its start
and all its figures. crowd-kit's is given both with its imports and as only its reading of the file and its fit.
With --rte, the labels of both are also compared on Snow and others' votes.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dnli_bench

CROWD_KIT = """
import sys, time
import pandas
from crowdkit.aggregation import DawidSkene
start, (file, output, *names) = time.perf_counter(), sys.argv[1:]
votes = pandas.read_csv(file).rename(columns={"task": "unused"})
labels = DawidSkene().fit_predict(votes.rename(columns=dict(zip(names, ["task", "worker", "label"]))))
print(time.perf_counter() - start)
labels.to_csv(output, header=False)
"""


def write_votes(path: Path, items: int = 200_000, annotators: int = 5000, votes: int = 5) -> None:
    """Write votes for three labels, by annotators of whom one in twenty votes at random."""
    random = np.random.default_rng(0)
    skill = np.where(random.random(annotators) < 0.05, 0, random.uniform(0.5, 0.9, annotators))
    steps = random.integers(1, annotators // votes, (items, votes)).cumsum(axis=1)
    who = (random.integers(annotators, size=(items, 1)) + steps) % annotators
    is_right = random.random(who.shape) < skill[who]
    label = np.where(is_right, random.integers(3, size=(items, 1)), random.integers(3, size=who.shape))
    with path.open("w", encoding="utf-8") as file:
        file.write("item,annotator,vote\n")
        for item in range(items):
            file.writelines(f"i{item},w{a},{'abc'[k]}\n" for a, k in zip(who[item], label[item], strict=True))


def measured(command: list[str]) -> tuple[float, float, str]:
    """Return the seconds, the peak megabytes and the output of a command."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def compare_labels(task: dnli_bench.Task, file: Path) -> None:
    theirs = dict(csv.reader(file.read_text(encoding="utf-8").splitlines()))
    same = [row["dawid_skene"] == theirs[row["uid"]] for row in dnli_bench.annotators(task).aggregate()]
    print(f"The same label as crowd-kit's on {sum(same):,} of {len(same):,} items")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowd-kit", metavar="PYTHON")
    parser.add_argument("--rte", metavar="FILE")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        votes, labels = Path(folder, "votes.csv"), Path(folder, "labels.csv")
        write_votes(votes)
        theirs = [given.crowd_kit, "-c", CROWD_KIT]
        for _ in range(given.repeats):
            seconds, peak, _ = measured([sys.executable, "-m", "dnli_bench", "annotators", "--gold", str(votes)])
            print(f"dnli-bench {seconds:5.1f} s {peak:5.0f} MB")
            if given.crowd_kit:
                seconds, peak, inner = measured([*theirs, str(votes), str(labels), "item", "annotator", "vote"])
                print(f"crowd-kit  {seconds:5.1f} s {peak:5.0f} MB, of which reading and fitting {float(inner):.1f} s")
        if given.crowd_kit:
            compare_labels(dnli_bench.load_gold(votes), labels)
        if given.crowd_kit and given.rte:
            columns = {"item": "orig_id", "annotator": "!amt_worker_ids", "vote": "response"}
            measured([*theirs, given.rte, str(labels), *columns.values()])
            compare_labels(dnli_bench.load_gold(given.rte, columns=columns), labels)


if __name__ == "__main__":
    main()
