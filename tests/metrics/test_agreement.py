import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

import dnli_bench
from dnli_bench.metrics.agreement import krippendorff_alpha, vote_noise
from support import write_jsonl


def test_alpha_by_hand():
    # Of 7 pairable votes, 4 are for the first label; the coincidences of unlike labels weigh 2, against 2·4·3 / 6.
    assert krippendorff_alpha(np.array([[2.0, 0], [2, 1], [0, 2], [1, 0]])) == pytest.approx(1 - 2 / 4)
    assert krippendorff_alpha(np.array([[1.0, 0], [0, 1]])) is None


def test_describe_gives_the_known_figures_of_chaosnli(cli, real_data):
    found = cli("tasks", "describe", "--format", "json").json["tasks"]
    chaos = [found[f"chaosnli-{name}"] for name in ("s", "m", "alpha")]
    assert [each["alpha"] for each in chaos] == pytest.approx([0.4473, 0.2828, 0.6478], abs=5e-5)
    assert [each["vote_noise"]["jsd"] for each in chaos] == pytest.approx([0.040, 0.044, 0.027], abs=0.002)
    assert [each["votes"] for each in chaos] == [151_400, 159_900, 153_200]
    assert chaos[1]["entropy"] == pytest.approx(stats.entropy(dnli_bench.load_task("m").full.human.T).mean())
    assert (found["pk2019"]["human"], found["unli"]["vote_noise"]) == (None, None)
    assert found["pk2019"]["votes_per_item"]["min"] == 15
    assert "0.2828" in cli("tasks", "describe", "m").out


def test_describe_takes_custom_gold(cli, shared):
    found = cli("tasks", "describe", "--gold", shared / "corpora/lewidi/HS-Brexit_test.json", "--format", "json")
    assert found.json["tasks"]["custom"]["alpha"] == pytest.approx(0.3521, abs=5e-5)


def test_vote_noise_is_the_expectation_under_the_binomial():
    truth, outcomes = [0.75, 0.25], [[k / 4, 1 - k / 4] for k in range(5)]
    chances = stats.binom.pmf(range(5), 4, 0.75)
    jsd = chances @ [distance.jensenshannon(each, truth) for each in outcomes]
    kl = chances @ [stats.entropy(each, truth) for each in outcomes]
    noise = vote_noise(dnli_bench.load_gold(write_jsonl("gold", [{"uid": "a", "counts": {"x": 3, "y": 1}}])).test)
    assert (noise.jsd, noise.kl, noise.accuracy) == pytest.approx((jsd, kl, chances @ [0, 0, 0.5, 1, 1]), rel=0.05)


def test_bare_shares_have_no_ceiling():
    assert vote_noise(dnli_bench.load_task("demo").test) is None


def test_vote_noise_is_right_where_the_items_of_a_large_set_alternate_in_kind():
    one = dnli_bench.load_gold(write_jsonl("gold", [{"uid": str(n), "counts": {"x": 2, "y": 2 * n}} for n in (0, 1)]))
    chances = stats.binom.pmf(range(5), 4, 0.5)
    of_disputed = chances @ [distance.jensenshannon([k, 4 - k], [1, 1]) for k in range(5)]
    assert vote_noise(one.test.take(np.arange(30_000) % 2)).jsd == pytest.approx(of_disputed / 2, rel=0.03)


@pytest.mark.parametrize("main", ["jsd", "tvd"])
def test_score_gives_the_vote_noise_of_every_metric_that_the_board_does(cli, main):
    write_jsonl("gold.jsonl", [{"uid": f"item-{n}", "counts": {"1": 3, "2": 0, "3": 1}} for n in range(4)])
    write_jsonl("run.jsonl", [{"uid": f"item-{n}", "probs": {"1": 0.2, "2": 0.5, "3": 0.3}} for n in range(4)])
    assert cli("tasks", "new", "stars", "--gold", "gold.jsonl", "--ordinal", "--metric", main).code == 0
    scored = ["run.jsonl", "--task", "stars.toml"]
    noise = cli("score", *scored, "--format", "json").json["tasks"]["stars"]["vote_noise"]
    # The share that differs from the truth has moved from one end of the scale to the other, which is two steps.
    moved = stats.binom.pmf(range(5), 4, 0.75) @ np.abs(np.arange(5) / 4 - 0.75)
    assert noise["wasserstein"] == pytest.approx(2 * moved, rel=0.05)
    assert noise.get("tvd") == (pytest.approx(moved, rel=0.05) if main == "tvd" else None)
    line = next(line for line in cli("score", *scored).out.splitlines() if "Wasserstein" in line)
    assert line.split()[-1] == f"{noise['wasserstein']:.3f}"
    assert cli("tasks", "describe", "stars.toml", "--format", "json").json["tasks"]["stars"]["vote_noise"] == noise

    assert cli("submit", *scored, "--name", "mine", "--track", "open").code == 0
    assert cli("leaderboard", "--task", "stars.toml").code == 0
    board = json.loads(Path("leaderboard/results.json").read_text(encoding="utf-8"))
    assert board["references"]["stars"]["vote_noise"] == pytest.approx(noise, abs=5e-5)
