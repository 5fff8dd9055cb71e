import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance

import dnli_bench
from dnli_bench.metrics import statistics as correlation
from dnli_bench.metrics import statistics as resampling
from dnli_bench.metrics.catalogue import METRICS, floored

PER_ITEM = {key: metric.formula for key, metric in METRICS.items() if metric.formula}


@st.composite
def two_tables(draw):
    width = draw(st.integers(2, 5))
    row = st.lists(st.integers(0, 20), min_size=width, max_size=width).filter(any)
    pairs = np.array(draw(st.lists(st.tuples(row, row), min_size=1, max_size=6)), dtype=float)
    pairs /= pairs.sum(axis=2, keepdims=True)
    return pairs[:, 0], floored(pairs[:, 1])


def ranked_alike(p, q):
    return all(q[i] > q[j] for i, j in itertools.permutations(range(len(p)), 2) if p[i] > p[j])


INDEPENDENT = {
    "jsd": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q)),
    "kl": stats.entropy,
    "tvd": lambda p, q: distance.cityblock(p, q) / 2,
    "manhattan": distance.cityblock,
    "wasserstein": lambda p, q: stats.wasserstein_distance(range(len(p)), range(len(q)), p, q),
    "brier": distance.sqeuclidean,
    "cross_entropy": lambda p, q: stats.entropy(p) + stats.entropy(p, q),
    "js_divergence": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q)) ** 2,
    "js_divergence_bits": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q, base=2)) ** 2,
    "entce": lambda p, q: abs(stats.entropy(q) - stats.entropy(p)),
    "rankcs": ranked_alike,
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", PER_ITEM)
@given(two_tables())
def test_per_item_metrics_agree_with_scipy(name, tables):
    expected = [INDEPENDENT[name](p, q) for p, q in zip(*tables, strict=True)]
    np.testing.assert_allclose(PER_ITEM[name](*tables), expected, atol=1e-7 if name == "jsd" else 1e-11)


@pytest.mark.filterwarnings("ignore:An input array is constant")
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-9, 9)), min_size=3, max_size=30))
def test_correlations_agree_with_scipy_on_the_items_and_on_resamples(pairs):
    x, y = np.array(pairs, dtype=float).T
    assert correlation.pearson(x, y) == pytest.approx(stats.pearsonr(x, y)[0], abs=1e-9, nan_ok=True)
    np.testing.assert_array_equal(correlation.ranks(x), stats.rankdata(x))
    weights = next(resampling.bootstrap_weights(len(x)))[:4]
    drawn = [(x.repeat(row), y.repeat(row)) for row in weights.astype(int)]
    spearman = correlation.resampled_spearman(correlation.ResampleRanks(x), correlation.ResampleRanks(y), weights)
    np.testing.assert_allclose(spearman, [stats.spearmanr(*pair)[0] for pair in drawn], atol=1e-9)
    pearson = correlation.pearson_from(weights @ correlation.moments(x, y) / len(x))
    np.testing.assert_allclose(pearson, [stats.pearsonr(*pair)[0] for pair in drawn], atol=1e-9)


def test_the_interval_is_scipys_percentile_bootstrap_up_to_sampling_error():
    values = np.random.default_rng(1).exponential(size=501)
    weights = np.concatenate(list(resampling.bootstrap_weights(len(values))))
    assert weights.shape == (1000, 501)
    assert (weights.sum(axis=1) == 501).all()
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert resampling.interval(weights @ values / 501) == pytest.approx(tuple(expected), abs=0.012)


def test_the_permutation_test_matches_the_exact_one():
    differences = np.array([1.0, 2, -1, 3, 0.5, 2, -0.5, 1, 0, 1])
    exact = stats.permutation_test([differences], np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    assert resampling.permutation_p_values([differences]) == pytest.approx([exact], abs=0.01)


def test_under_the_null_about_one_test_in_twenty_rejects():
    rng = np.random.default_rng(0)
    human = rng.dirichlet([1, 1, 1], 200)
    a, b = ([PER_ITEM["jsd"](human, rng.dirichlet([2, 2, 2], 200)) for _ in range(2000)] for _ in "ab")
    p_values = resampling.permutation_p_values(list(np.subtract(a, b)))
    assert np.mean(np.less(p_values, 0.05)) == pytest.approx(0.05, abs=0.012)


def test_holm_by_hand():
    assert resampling.holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_the_evaluate_module_gives_the_same_metrics(tmp_path):
    import evaluate

    metric = evaluate.load(dnli_bench.EVALUATE_MODULE, cache_dir=str(tmp_path))
    probs, votes = [[0.6, 0.3, 0.1], [0.5, 0.25, 0.25], [0.2, 0.2, 0.6]], [[7, 2, 1], [8, 2, 0], [1, 3, 6]]
    result = metric.compute(predictions=np.log(probs), references=votes, from_logits=True)
    assert (result["jsd"], result["kl"], result["accuracy"]) == pytest.approx((0.174847, 0.136837, 1), abs=1e-6)
    with pytest.raises(dnli_bench.InputError, match="logits"):
        metric.compute(predictions=np.log(probs), references=votes)
