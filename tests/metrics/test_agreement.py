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
