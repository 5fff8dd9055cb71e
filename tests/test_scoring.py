"""`score` and `compare` against published figures."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import dnli_bench
from support import LABELS, noisy_rows, write_jsonl

FOUR = ("jsd", "kl", "accuracy", "old_accuracy")


def figures(result, keys=FOUR):
    (task,) = result.tasks.values()
    return [task.n, *(task.metrics[key].value for key in keys)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("snli", [1414, 0.4525807765, 1.2880724742, 0.3302687412, 0.3302687412]),
        ("mnli", [1499, 0.4011745024, 1.0490601997, 0.3829219480, 0.3769179453]),
        ("abdnli", [1432, 0.3718345261, 0.9982096826, 0.4713687151, 0.4713687151]),
    ],
)
def test_official_files_get_the_authors_scores(shared, name, expected):
    result = dnli_bench.score(shared / f"predictions/official/{name}_random_baseline.json")
    assert figures(result) == pytest.approx(expected, abs=1e-9)
    assert ["unrelated to the gold" in warning for warning in result.warnings] == [True]  # they are random


def test_baan_files_get_the_authors_scores_in_their_own_order(baan):
    result = dnli_bench.score(baan(0), label_order="e,c,n")
    assert figures(result) == pytest.approx([1414, 0.2437078146, 0.6070425109, 0.7446958982, 0.7284299859], abs=1e-9)
    assert not any("label order" in warning for warning in result.warnings)


@pytest.mark.parametrize("given_order", [None, "n,c,e", "c,n,e"])
def test_under_any_wrong_order_the_alarm_names_the_right_one(baan, given_order):
    assert "--label-order e,c,n" in " ".join(dnli_bench.score(baan(0), label_order=given_order).warnings)


def test_the_baan_mnli_run_lacks_29_items(baan):
    with pytest.raises(dnli_bench.InputError, match=r"29 of the 1,499 test items.*--allow-partial"):
        dnli_bench.score(baan(0, "MNLI"), label_order="e,c,n")
    result = dnli_bench.score(baan(0, "MNLI"), label_order="e,c,n", allow_partial=True)
    assert figures(result) == pytest.approx([1470, 0.2995708787, 0.7109701085, 0.5455782313, 0.5673469388], abs=1e-9)
    assert result.tasks["chaosnli-m"].partial


@pytest.mark.parametrize(
    ("name", "jsd"), [("chaosnli-alpha", 0.32053), ("chaosnli-s", 0.38294), ("chaosnli-m", 0.30224), ("pk2019", 0.3276)]
)
def test_uniform_predictions_get_the_published_chance(real_data, name, jsd):
    task = dnli_bench.load_task(name)
    uniform = np.full(task.full.human.shape, 1 / len(task.labels))
    metrics = dnli_bench.score(uniform, task, split="full").tasks[name].metrics
    assert metrics["jsd"].value == pytest.approx(jsd, abs=5e-5 if name == "pk2019" else 5e-6)
    assert metrics["entropy_correlation"].value is None
    if name == "pk2019":
        assert metrics["kl"].value == pytest.approx(0.4673, abs=5e-5)


def test_unli_takes_a_lone_score_or_the_entailment_probability(real_data):
    rows, gold = noisy_rows("unli"), dnli_bench.load_task("unli").test.human[:, 0]
    scores = [round(row["probs"][0], 2) for row in rows]
    lone = write_jsonl("lone.jsonl", [{"id": row["uid"], "score": s} for row, s in zip(rows, scores, strict=True)])
    expected = [2998, stats.pearsonr(gold, scores)[0], stats.spearmanr(gold, scores)[0]]
    assert figures(dnli_bench.score(lone), ("pearson", "spearman")) == pytest.approx(expected, abs=1e-12)
    assert figures(dnli_bench.score(scores, "unli"), ("pearson", "spearman")) == pytest.approx(expected, abs=1e-12)
    assert dnli_bench.score(write_jsonl("whole.jsonl", rows)).warnings == ()
    backwards = write_jsonl("backwards.jsonl", [row | {"probs": row["probs"][::-1]} for row in rows])
    assert "label order looks wrong" in dnli_bench.score(backwards).warnings[0]


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_row_order_changes_nothing_intervals_included(seed):
    rows = noisy_rows("demo")
    gold = [{"uid": row["uid"], "probs": row["probs"]} for row in noisy_rows("demo", seed=1)]

    def both():
        custom = dnli_bench.load_gold(write_jsonl("gold.jsonl", gold), labels=LABELS)
        path = write_jsonl("run.jsonl", rows)
        return dnli_bench.score(path).to_dict(), dnli_bench.score(path, custom).tasks["custom"].metrics

    before = both()
    random.Random(seed).shuffle(rows)
    random.Random(seed + 1).shuffle(gold)
    assert both() == before


def test_files_arrays_and_mappings_give_one_score():
    rows, task = noisy_rows("demo"), dnli_bench.load_task("demo")
    probs, expected = np.array([row["probs"] for row in rows]), dnli_bench.score(write_jsonl("run.jsonl", rows))
    assert dnli_bench.score(probs, task) == dnli_bench.score(probs[20:], "demo") == expected
    assert dnli_bench.score(dict(zip(task.full.uids, probs, strict=True))) == expected
    assert dnli_bench.score(dnli_bench.read_predictions("run.jsonl")) == expected
    logits = dnli_bench.Predictions.from_arrays(task.full.uids, logits=np.log(probs)[:, ::-1], label_order="c,n,e")
    assert figures(dnli_bench.score(logits), ("jsd", "kl")) == pytest.approx(figures(expected, ("jsd", "kl")))
    with pytest.raises(dnli_bench.InputError, match="59 rows for 40 uids"):
        dnli_bench.score(probs[1:], task)


def test_without_dev_items_the_alarm_uses_the_scored_split(real_data):
    rows = [row | {"probs": row["probs"][::-1]} for row in noisy_rows("chaosnli-m")[100:]]
    (warning,) = dnli_bench.score(write_jsonl("run.jsonl", rows)).warnings
    assert "fits the test items" in warning
    assert "--label-order c,n,e" in warning


def test_some_copied_gold_is_noticed_among_ordinary_predictions(real_data):
    task, probs = dnli_bench.load_task("chaosnli-m"), np.array([row["probs"] for row in noisy_rows("chaosnli-m")])
    probs[::5] = task.full.human[::5]
    assert "exact copies" in " ".join(dnli_bench.score(probs, task).warnings)


def test_the_baan_ensemble_beats_seed_1_by_the_known_margin(cli, baan):
    runs = [flag for seed in range(3) for flag in ("--from", ",".join(baan(seed)))]
    assert cli("baseline", "deep_ensemble", *runs, "--label-order", "e,c,n").code == 0
    result = cli("compare", ",".join(baan(1)), "deep_ensemble.jsonl", "--label-order", "e,c,n", "--format", "json")
    row = result.json["comparisons"][0]
    assert (row["metric"], row["difference"]) == ("jsd", pytest.approx(-0.0073, abs=5e-5))
    assert row["ci"] == pytest.approx([-0.011, -0.004], abs=6e-4)
    assert row["p_value"] <= row["p_holm"] < 0.01


def test_identical_systems_do_not_differ(real_data):
    path = write_jsonl("run.jsonl", noisy_rows("unli") + noisy_rows("pk2019"))
    rows = dnli_bench.compare(path, path).comparisons
    assert [(row.difference, row.ci, row.p_value, row.p_holm) for row in rows] == [(0, (0, 0), 1, 1)] * 5


def test_partial_systems_are_compared_on_the_items_they_share():
    rows = noisy_rows("demo")
    (row, *_) = dnli_bench.compare(
        write_jsonl("a", rows[:50]), write_jsonl("b", rows[30:]), allow_partial=True
    ).comparisons
    assert (row.n, row.partial, row.difference) == (20, True, 0)
