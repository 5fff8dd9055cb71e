import runpy

import numpy as np
import pytest

import dnli_bench
from dnli_bench.scoring import cautions as relation
from support import ROOT, noisy_rows, write_jsonl

count_alarms = runpy.run_path(str(ROOT / "scripts" / "simulate_alarms.py"))["count_alarms"]


@pytest.mark.parametrize("kind", ["sound", "constant"])
def test_simulated_sound_files_raise_no_alarm(kind):
    fired = [count_alarms(labels, (20, 150), kind, 60 // (1 + labels // 10)) for labels in (2, 3, 5, 20, 100)]
    assert sum(each.total() for each in fired) <= 1


@pytest.mark.parametrize("labels", [3, 20])
@pytest.mark.parametrize(
    ("fault", "alarm"),
    [("labels moved", "order"), ("rows shifted", "shifted"), ("rows shuffled", "unrelated"), ("negated", "opposed")],
)
def test_each_fault_raises_its_own_alarm_and_no_other(labels, fault, alarm):
    assert count_alarms(labels, [400], fault, 5) == {alarm: 5}


@pytest.mark.parametrize("labels", [2, 3, 5, 20, 100])
def test_the_order_alarm_is_quiet_on_random_files(labels):
    rng = np.random.default_rng(0)
    files = (rng.dirichlet(np.ones(labels), (2, 100)) for _ in range(100))
    assert sum(relation.better_order(*pair) is not None for pair in files) <= 1


def test_the_order_alarm_is_quiet_on_predictors_that_only_miss_the_base_rates():
    rng = np.random.default_rng(0)
    human = rng.dirichlet([3, 1, 0.4], 100)
    assert sum(relation.better_order(human, rng.dirichlet([0.4, 1, 3], 100)) is not None for _ in range(500)) <= 5


def test_the_order_alarm_finds_a_shuffle_of_many_labels():
    human, order = np.random.default_rng(0).dirichlet([0.3] * 8, 200), [3, 0, 1, 2, 7, 6, 5, 4]
    assert relation.better_order(human, (0.5 * human + 0.5 / 8)[:, np.argsort(order)]) == order


def warning_on(rows):
    (warning,) = dnli_bench.score(write_jsonl("run.jsonl", rows)).warnings
    return warning


@pytest.mark.parametrize("task", ["chaosnli-m", "chaosnli-alpha", "pk2019", "unli"])
def test_uids_that_were_sorted_or_shifted_apart_from_their_predictions(real_data, task):
    rows = noisy_rows(task)
    uids = [row["uid"] for row in rows]
    for moved, words in ((sorted(uids, key=lambda uid: uid[::-1]), "unrelated"), (uids[1:] + uids[:1], "1 row below")):
        assert words in warning_on([row | {"uid": uid} for row, uid in zip(rows, moved, strict=True)])


@pytest.mark.parametrize("task", ["chaosnli-s", "unli"])
def test_negated_logits_are_not_taken_for_another_label_order(real_data, task):
    warning = warning_on([{"uid": row["uid"], "logits": [*-np.log(row["probs"])]} for row in noisy_rows(task)])
    assert ("negated" in warning, "--label-order" in warning) == (True, False)


def test_a_flipped_unli_score(real_data):
    assert "flipped" in warning_on([{"uid": row["uid"], "score": 1 - row["probs"][0]} for row in noisy_rows("unli")])


def warnings_on_a_scale(change, seed):
    """Score bell curves that sit a step too high, and are too timid, on a scale from −3 to 3."""
    rng, steps = np.random.default_rng(seed), np.arange(-3, 4)
    truth = rng.uniform(-3.5, 3.5, (400, 1))
    votes = (truth + rng.normal(0, 0.7, (400, 4))).round().clip(-3, 3).astype(int)
    rows = [{"uid": f"i{n:03}", "votes": row} for n, row in enumerate(votes.tolist())]
    task = dnli_bench.load_gold(write_jsonl("gold.jsonl", rows), ordinal=True)
    weights = np.exp(-((steps - 1 - 0.7 * truth - rng.normal(0, 0.5, (400, 1))) ** 2))
    probs = change(weights / weights.sum(axis=1, keepdims=True))
    run = dnli_bench.Predictions.from_arrays(task.full.uids, probs=probs, label_order=task.labels)
    return " ".join(dnli_bench.score(run, task).warnings)


@pytest.mark.parametrize("seed", range(3))
def test_on_a_scale_the_order_alarm_spares_a_biased_model_and_names_a_reversed_one(seed):
    assert "label order" not in warnings_on_a_scale(lambda probs: probs, seed)
    assert "--label-order 3,2,1,0,-1,-2,-3" in warnings_on_a_scale(lambda probs: probs[:, ::-1], seed)
