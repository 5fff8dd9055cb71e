"""The warnings about runs whose score is likely to mislead."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

import dnli_bench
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


def gold_of(table, field="probs"):
    names = [f"topic{number}" for number in range(table.shape[1])]
    rows = [{"uid": f"i{n:04}", field: dict(zip(names, row, strict=True))} for n, row in enumerate(table.tolist())]
    return dnli_bench.load_gold(write_jsonl("gold.jsonl", rows), labels=names)


def said_of(probs, task):
    run = dnli_bench.Predictions.from_arrays(task.full.uids, probs=probs, label_order=task.labels)
    return " ".join(dnli_bench.score(run, task).warnings)


@pytest.mark.parametrize("labels", [2, 3, 5, 20, 100])
def test_the_order_alarm_is_quiet_on_random_files(labels):
    human, *runs = np.random.default_rng(0).dirichlet(np.ones(labels), (31, 100))
    task = gold_of(human)
    assert not any("label order" in said_of(run, task) for run in runs)


def test_the_order_alarm_is_quiet_on_predictors_that_only_miss_the_base_rates():
    rng = np.random.default_rng(0)
    task = gold_of(rng.dirichlet([3, 1, 0.4], 100))
    assert sum("label order" in said_of(rng.dirichlet([0.4, 1, 3], 100), task) for _ in range(100)) <= 1


def test_the_order_alarm_finds_a_shuffle_of_many_labels():
    human, order = np.random.default_rng(0).dirichlet([0.3] * 8, 200), [3, 0, 1, 2, 7, 6, 5, 4]
    flag = ",".join(f"topic{number}" for number in order)
    assert f"--label-order {flag}" in said_of((0.5 * human + 0.5 / 8)[:, order], gold_of(human))


@pytest.mark.parametrize("main_metric", ["kl", "jsd"])
@pytest.mark.parametrize(("labels", "votes", "items"), [(2, 2, 400), (2, 3, 30), (3, 3, 1000), (5, 5, 100)])
def test_with_few_votes_no_honest_run_is_too_good_and_a_leak_is(main_metric, labels, votes, items):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(labels), items)
    counts = rng.multinomial(votes, truth)
    task = replace(gold_of(counts, "counts"), main_metric=main_metric)
    overconfident = truth**3 / (truth**3).sum(axis=1, keepdims=True)
    for honest in (truth, overconfident, rng.multinomial(votes, truth) / votes, np.full_like(truth, 1 / labels)):
        assert "too good" not in said_of(honest, task)
    for leaked in (counts / votes, 0.95 * counts / votes + 0.05 * truth):
        assert "too good" in said_of(leaked, task)


def test_samples_that_match_as_many_votes_by_luck_are_no_copies():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1, 1], 400)
    votes, samples = rng.multinomial(30, truth, (2, 400))
    assert (votes == samples).all(axis=1).mean() > 0.1
    assert "too good" not in said_of(samples / 30, gold_of(votes, "counts"))


def test_with_many_votes_jsd_below_the_noise_is_too_good(real_data):
    task = dnli_bench.load_task("chaosnli-m")
    noisy = np.array([row["probs"] for row in noisy_rows("chaosnli-m")])
    assert "too good to be true: JSD" in said_of(0.95 * task.full.human + 0.05 * noisy, task)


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
