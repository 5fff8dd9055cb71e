"""Small files of votes on texts whose first word gives the answer, for the tests of `train`."""

import csv
import random
from pathlib import Path

import dnli_bench
import tiny

SPLITS = ("--make-splits", "60,20,20")
WORDS = {"surely": "yes", "perhaps": "unsure", "never": "no"}
STARS = {"surely": "5", "perhaps": "2", "never": "1"}


def words(rng):
    return " ".join(rng.choices(tiny.FILLERS, k=4))


def write_rows(rows, name="votes.csv"):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def long_rows(items=120, labels=WORDS, fields=("text",), noise=0.2):
    """A row for each vote. A cue word in the last field gives the vote, but for a share of `noise` that is random."""
    rng, rows = random.Random(0), []
    for item in range(items):
        cue, texts = rng.choice(list(labels)), {field: words(rng) for field in fields}
        texts[fields[-1]] = f"{cue} {texts[fields[-1]]}"
        for annotator in rng.sample(["kim", "lee", "ana", "bo", "cy", "di"], rng.randint(3, 5)):
            vote = rng.choice(list(labels.values())) if rng.random() < noise else labels[cue]
            rows.append({"item_id": f"i{item}", **texts, "annotator": annotator, "vote": vote})
    return rows


def task_of(rows, **options):
    return dnli_bench.load_gold(write_rows(rows), make_splits=(60, 20, 20), **options)


def untrained(encoder):
    """A recipe under which fine-tuning learns nothing, so that the linear head wins."""
    return tiny.write_recipe(encoder, learning_rate=1e-9, epochs=0.1)
