"""Krippendorff's alpha and the vote noise, as `tasks describe` and `score` give them."""

import itertools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance

import dnli_bench
from support import ROOT, write_jsonl

one_trial = runpy.run_path(str(ROOT / "scripts" / "simulate_noise.py"))["one_trial"]


def described(cli, counts, *flags):
    rows = [{"uid": f"i{n}", "counts": dict(zip("1259", map(int, row), strict=False))} for n, row in enumerate(counts)]
    found = cli("tasks", "describe", "--gold", write_jsonl("gold.jsonl", rows), *flags, "--format", "json")
    return found.json["tasks"]["custom"]


def alpha_from_coincidences(counts, is_ordinal):
    """Krippendorff's own definition."""
    pairs = sum((np.outer(row, row) - np.diag(row)) / (row.sum() - 1) for row in np.array(counts) if row.sum() > 1)
    n, squared = pairs.sum(axis=0), np.zeros_like(pairs)
    for c, k in itertools.combinations(range(len(n)), 2):
        squared[c, k] = (n[c : k + 1].sum() - (n[c] + n[k]) / 2) ** 2 if is_ordinal else 1
    return 1 - (n.sum() - 1) * (pairs * squared).sum() / (np.outer(n, n) * squared).sum()


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 3), min_size=4, max_size=4).filter(any), max_size=6), st.booleans())
def test_alpha_is_that_of_the_coincidence_matrix(cli, counts, is_ordinal):
    counts = [*counts, [0, 0, 1, 0], [2, 1, 0, 0]]
    found = described(cli, counts, *["--ordinal"] * is_ordinal)
    assert found["alpha"] == pytest.approx(alpha_from_coincidences(counts, is_ordinal))
    assert found["alpha_level"] == ("ordinal" if is_ordinal else "nominal")


@pytest.mark.parametrize("counts", [[[1, 0], [0, 1]], [[3, 0], [2, 0], [0, 1]]])
def test_alpha_needs_pairs_of_votes_and_two_labels_among_them(cli, counts):
    assert described(cli, counts)["alpha"] is None


@pytest.mark.parametrize(
    ("name", "flags", "alpha"),
    [("HS-Brexit", [], 0.3521), ("CSC", ["--ordinal"], 0.374873), ("Paraphrase", ["--ordinal"], 0.642161)],
)
def test_lewidi_has_its_known_alpha(cli, shared, name, flags, alpha):
    found = cli("tasks", "describe", "--gold", shared / f"corpora/lewidi/{name}_test.json", *flags, "--format", "json")
    assert found.json["tasks"]["custom"]["alpha"] == pytest.approx(alpha, abs=1e-6 if flags else 5e-5)


def test_describe_gives_the_known_figures_of_chaosnli(cli, real_data):
    found = cli("tasks", "describe", "--format", "json").json["tasks"]
    chaos = [found[f"chaosnli-{name}"] for name in ("s", "m", "alpha")]
    assert [each["alpha"] for each in chaos] == pytest.approx([0.4473, 0.2828, 0.6478], abs=5e-5)
    # With 100 votes, the noise is near that of the gold against one fresh draw from its own shares.
    assert [each["vote_noise"]["jsd"] for each in chaos] == pytest.approx([0.040, 0.044, 0.027], rel=0.15)
    assert [each["votes"] for each in chaos] == [151_400, 159_900, 153_200]
    assert chaos[1]["entropy"] == pytest.approx(stats.entropy(dnli_bench.load_task("chaosnli-m").full.human.T).mean())
    assert (found["pk2019"]["human"], found["unli"]["vote_noise"]) == (None, None)
    assert found["pk2019"]["votes_per_item"]["min"] == 15


@pytest.mark.parametrize("votes", [2, 3, 10, 5000])
def test_vote_noise_is_what_the_true_distributions_score(cli, votes):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1.5, 0.8, 0.4], 1500)
    counts = rng.multinomial(votes, truth)
    shares, noise = counts / votes, described(cli, counts, "--ordinal")["vote_noise"]
    real = {
        "jsd": distance.jensenshannon(shares, truth, axis=1),
        "kl": stats.entropy(shares, truth, axis=1),
        "brier": np.square(shares - truth).sum(axis=1),
        "cross_entropy": -(shares * np.log(truth)).sum(axis=1),
        "accuracy": shares[np.arange(1500), truth.argmax(axis=1)] == shares.max(axis=1),
        "wasserstein": np.abs((shares - truth).cumsum(axis=1)) @ [1, 3, 0],
    }
    assert {key: noise[key] for key in real} == pytest.approx({key: real[key].mean() for key in real}, rel=0.1)
    assert noise.keys() >= {"tvd", "manhattan", "js_divergence", "js_divergence_bits", "entce", "rankcs"}


@pytest.mark.parametrize(
    "name", ["chaosnli-s", "chaosnli-m", "chaosnli-alpha", "skewed binary", "5-point scale", "100 labels, 60 items"]
)
def test_the_noise_of_few_votes_and_the_plan_for_more_are_within_15_percent(real_data, name):
    cases = one_trial(name, 0)
    assert len(cases) == 5
    for figures in cases.values():
        for real, estimate in (figures[key] for key in ("jsd", "majority") if key in figures):
            assert estimate == pytest.approx(real, rel=0.15)


def test_vote_noise_is_right_with_hundreds_of_labels(cli):
    rng = np.random.default_rng(0)
    truth = 0.7 * np.eye(200)[rng.integers(200, size=800)] + 0.3 / 200
    counts = rng.multinomial(4, truth)
    rows = [{"uid": f"i{n}", "votes": [f"t{k}" for k in np.arange(200).repeat(row)]} for n, row in enumerate(counts)]
    found = cli("tasks", "describe", "--gold", write_jsonl("gold.jsonl", rows), "--format", "json").json
    real = distance.jensenshannon(counts, truth, axis=1).mean()
    assert found["tasks"]["custom"]["vote_noise"]["jsd"] == pytest.approx(real, rel=0.15)


def test_vote_noise_is_right_where_the_items_of_a_large_set_alternate_in_kind(cli):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([3, 3], 8000)
    truth[::2] = 1, 0
    counts = rng.multinomial(10, truth)
    real = stats.entropy(counts, truth, axis=1).mean()
    assert described(cli, counts)["vote_noise"]["kl"] == pytest.approx(real, rel=0.15)


def test_vote_noise_is_right_where_few_items_of_a_large_set_have_more_than_one_vote(cli):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([0.15] * 3, 60_300)
    counts = rng.multinomial([1] * 60_000 + [5] * 300, truth)
    real = stats.entropy(counts, truth, axis=1).mean()
    assert described(cli, counts)["vote_noise"]["kl"] == pytest.approx(real, rel=0.1)


def test_bare_shares_have_no_vote_noise():
    result = dnli_bench.score([[0.5, 0.3, 0.2]] * 40, "demo").tasks["demo"]
    assert (result.vote_noise, result.why_no_noise) == (None, None)


def test_with_one_vote_an_item_score_says_why_there_is_no_noise(cli):
    assert described(cli, [[1, 0], [0, 1]] * 20 + [[1, 1]])["vote_noise"] is None
    scored = [write_jsonl("run.jsonl", [{"uid": f"i{n}", "probs": {"1": 0.4, "2": 0.6}} for n in range(41)])]
    found = cli("score", *scored, "--gold", "gold.jsonl", "--format", "json").json["tasks"]["custom"]
    assert found["vote_noise"] is None
    assert found["why_no_noise"] in cli("score", *scored, "--gold", "gold.jsonl").out


def test_score_describe_and_the_board_give_one_vote_noise(cli):
    write_jsonl("gold.jsonl", [{"uid": f"item-{n}", "counts": {"1": 3, "2": n % 2, "3": 1}} for n in range(4)])
    write_jsonl("run.jsonl", [{"uid": f"item-{n}", "probs": {"1": 0.2, "2": 0.5, "3": 0.3}} for n in range(4)])
    assert cli("tasks", "new", "stars", "--gold", "gold.jsonl", "--ordinal", "--metric", "tvd").code == 0
    scored = ["run.jsonl", "--task", "stars.toml"]
    noise = cli("score", *scored, "--format", "json").json["tasks"]["stars"]["vote_noise"]
    line = next(line for line in cli("score", *scored).out.splitlines() if "Wasserstein" in line)
    assert line.split()[-1] == f"{noise['wasserstein']:.3f}"
    assert cli("tasks", "describe", "stars.toml", "--format", "json").json["tasks"]["stars"]["vote_noise"] == noise

    assert cli("submit", *scored, "--name", "mine", "--track", "open").code == 0
    assert cli("leaderboard", "--task", "stars.toml").code == 0
    shown = json.loads(Path("leaderboard/results.json").read_text(encoding="utf-8"))["references"]["stars"]
    assert shown["vote_noise"] == pytest.approx({key: noise[key] for key in shown["chance"]}, abs=5e-5)
