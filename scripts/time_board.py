"""Measure the time and peak memory of `submit` and `leaderboard` on a lab's task of several sizes.

Needs Linux or macOS. Every figure is of a whole process. It fails if a board over 100,000 items takes 600 MB, or if
memory grows faster than the input.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

LABELS = ("low", "mid", "high")
VOTES = 5
MOST_MEGABYTES = 600


def measure(*arguments: str) -> tuple[float, float]:
    """Run a command of dnli-bench, and return its CPU seconds and its peak memory in megabytes."""
    command = [sys.executable, "-m", "dnli_bench", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: dnli-bench {' '.join(arguments)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def write_gold(items: int) -> None:
    """Write gold with a text and a few random votes for each item."""
    rng = random.Random(0)
    with Path("gold.jsonl").open("w") as out:
        for number in range(items):
            votes = rng.choices(LABELS, [rng.random() for _ in LABELS], k=VOTES)
            counts = {label: votes.count(label) for label in LABELS}
            print(json.dumps({"uid": f"item-{number}", "text": f"This is text {number}.", "counts": counts}), file=out)


def write_run(items: int, seed: int) -> None:
    """Write random predictions for the gold's items."""
    rng = random.Random(seed)
    with Path("run.jsonl").open("w") as out:
        for number in range(items):
            logits = {label: round(rng.gauss(0, 1), 4) for label in LABELS}
            print(json.dumps({"uid": f"item-{number}", "logits": logits}), file=out)


def board_memory(items: int, entries: int) -> float:
    """Build a board in a folder of its own, print the figures, and return the board's megabytes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_gold(items)
        measure("tasks", "new", "big", "--gold", "gold.jsonl")
        task = ("--task", "big.toml")
        for seed in range(1, entries + 1):
            write_run(items, seed)
            submit = measure("submit", "run.jsonl", "--name", f"entry-{seed}", "--track", "no-soft-labels", *task)
        seconds, megabytes = measure("leaderboard", *task)
    print(
        f"{items:,} items, {entries} entries: leaderboard {seconds:.1f} s and {megabytes:.0f} MB; "
        f"the last submit {submit[0]:.1f} s and {submit[1]:.0f} MB"
    )
    return megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=3, choices=range(1, 101), metavar="N")
    entries = parser.parse_args().entries
    small, large = (board_memory(items, entries) for items in (25_000, 100_000))
    if large >= MOST_MEGABYTES or large > 4 * small:
        sys.exit("The board takes too much memory.")


if __name__ == "__main__":
    main()
