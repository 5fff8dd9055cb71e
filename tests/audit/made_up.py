"""Small data sets that the audit's tests share."""

import csv
import random
from pathlib import Path

from dnli_bench.audit.dataset import Columns, build_dataset, read_inputs
from dnli_bench.io.errors import Problems

INPUTS = Path(__file__).with_name("inputs")
WORDS = [f"w{number}" for number in range(30)]


def planted(seed=0, shuffle=False, writers=12, each=80):
    """Each writer marks each class with a word of their own, which tells nothing about anyone else's examples."""
    rng, rows = random.Random(seed), []
    for writer in range(writers):
        for _ in range(each + 5 * writer):
            label = rng.choice(["yes", "no"])
            text = " ".join([*rng.choices(WORDS, k=5), f"tell{writer}{label}"])
            rows.append({"WorkerId": f"W{writer}", "text": text, "label": label})
    if shuffle:
        for row, name in zip(rows, rng.sample([row["WorkerId"] for row in rows], len(rows)), strict=True):
            row["WorkerId"] = name
    return rows


def dataset(*paths, **columns):
    named, problems = Columns(**columns), Problems()
    return build_dataset(read_inputs([str(path) for path in paths], named, problems), named, problems)


def coin_flips(size, writers=6):
    """Nobody has a style, and no text tells its label."""
    rng = random.Random(size)
    return [
        {"writer": n % writers, "text": " ".join(rng.choices(WORDS, k=6)), "label": rng.choice("ab")}
        for n in range(size)
    ]


def biased(result):
    return {finding["experiment"] for finding in result["findings"] if finding["bias"]}


def write_csv(path, rows):
    with Path(path).open("w", newline="") as out:
        csv.writer(out, delimiter=";").writerows([["who", "body", "stars"], *rows])
