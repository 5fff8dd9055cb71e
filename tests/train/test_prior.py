import json
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
from dnli_baselines import Prior, load
from support import write_jsonl

COUNTS = {
    "train": [{"a": 3, "b": 1}, {"a": 0, "b": 10}],
    "dev": [{"a": 1, "b": 3}],
    "test": [{"a": 4, "b": 0}, {"a": 2, "b": 2}],
}


def gold_with(*parts, **more):
    rows = [
        {"uid": f"{part}{number}", "split": part, "counts": counts | (more if part == "test" else {})}
        for part in parts
        for number, counts in enumerate(COUNTS[part])
    ]
    return write_jsonl(Path("gold.jsonl"), rows)


@pytest.mark.parametrize(
    ("parts", "shares", "track"),
    [
        (("train", "dev", "test"), [0.375, 0.625], "extra-soft-labels"),
        (("dev", "test"), [0.25, 0.75], "dev-soft-labels"),
    ],
)
def test_it_is_the_mean_of_the_train_part_or_else_of_dev(cli, parts, shares, track):
    assert cli("baseline", "prior", "--gold", gold_with(*parts), "--save", "saved").code == 0
    rows = [json.loads(line) for line in Path("prior.jsonl").read_text().splitlines()]
    assert np.array([[row["probs"]["a"], row["probs"]["b"]] for row in rows]) == pytest.approx(np.array([shares] * 3))
    assert json.loads(Path("prior.meta.json").read_text())["track"] == track
    assert load("saved").predict(["anything"])[0] == pytest.approx(shares)


def test_a_label_that_only_test_has_gets_half_an_item():
    task = dnli_bench.load_gold(gold_with("train", "test", c=1))
    assert Prior().fit(task).predict(["anything"])[0] == pytest.approx(np.array([0.75, 1.25, 0.5]) / 2.5)


def test_it_never_falls_back_on_the_test_votes(cli):
    result = cli("baseline", "prior", "--gold", gold_with("test"))
    assert (result.code, "--make-splits" in result.err, Path("prior.jsonl").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "metric", "expected", "within"),
    [
        ("CSC", "wasserstein", 1.168, 1e-3),  # published for a train part that still has 132 repeats of test items
        ("Paraphrase", "wasserstein", 3.23123, 1e-5),
        ("HS-Brexit", "cross_entropy", 0.38833, 1e-5),
    ],
)
def test_it_gives_the_known_values_on_lewidi(shared, name, metric, expected, within):
    test, dev, train = (next((shared / "corpora/lewidi").glob(f"{name}_{part}.*")) for part in ("test", "dev", "train"))
    task = dnli_bench.load_gold(test, dev=dev, train=train, ordinal=True)
    found = dnli_bench.score(Prior().fit(task).run(), task).tasks["custom"].metrics[metric].value
    assert found == pytest.approx(expected, abs=within)
