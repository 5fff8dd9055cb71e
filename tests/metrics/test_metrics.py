"""Each metric, interval and test against SciPy's."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance

import dnli_bench
from dnli_bench.metrics.statistics import bootstrap_weights
from support import noisy_rows, write_jsonl

STEPS = (0.5, 1, 2.5, 3, 10)


@st.composite
def two_tables(draw):
    width = draw(st.integers(2, 5))
    row = st.lists(st.integers(0, 20), min_size=width, max_size=width).filter(any)
    pairs = np.array(draw(st.lists(st.tuples(row, row), min_size=1, max_size=6)))
    return pairs[:, 0], pairs[:, 1] / pairs[:, 1].sum(axis=1, keepdims=True)


def by_uid(table):
    return {f"i{n:03}": dict(zip(map(str, STEPS), row, strict=False)) for n, row in enumerate(table.tolist())}


def gold_of(counts, **options):
    rows = [{"uid": uid, "counts": row} for uid, row in by_uid(counts).items()]
    return dnli_bench.load_gold(write_jsonl("gold.jsonl", rows), **options)


def ranked_alike(p, q):
    return all(q[i] > q[j] for i, j in itertools.permutations(range(len(p)), 2) if p[i] > p[j])


INDEPENDENT = {
    "jsd": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q)),
    "kl": stats.entropy,
    "tvd": lambda p, q: distance.cityblock(p, q) / 2,
    "manhattan": distance.cityblock,
    "wasserstein": lambda p, q: stats.wasserstein_distance(STEPS[: len(p)], STEPS[: len(p)], p, q) / 0.5,
    "accuracy": lambda p, q: np.mean(p[q == q.max()] == p.max()),
    "brier": distance.sqeuclidean,
    "cross_entropy": lambda p, q: stats.entropy(p) + stats.entropy(p, q),
    "js_divergence": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q)) ** 2,
    "js_divergence_bits": lambda p, q: np.nan_to_num(distance.jensenshannon(p, q, base=2)) ** 2,
    "entce": lambda p, q: abs(stats.entropy(q) - stats.entropy(p)),
    "rankcs": ranked_alike,
}


@pytest.mark.filterwarnings("ignore:invalid value")
@given(two_tables())
def test_per_item_metrics_agree_with_scipy(tables):
    counts, probs = tables
    rows = dnli_bench.score(by_uid(probs), gold_of(counts, ordinal=True)).per_item()
    floored = probs.clip(1e-15) / probs.clip(1e-15).sum(axis=1, keepdims=True)
    for name, formula in INDEPENDENT.items():
        expected = [formula(p / p.sum(), q) for p, q in zip(counts, floored, strict=True)]
        np.testing.assert_allclose([row[name] for row in rows], expected, atol=1e-7 if name == "jsd" else 1e-11)


def test_the_intervals_of_correlations_are_scipys_on_the_same_resamples(made_up_gold):
    gold = dnli_bench.load_task("unli").test.human[:, 0]
    scores = [round(row["probs"][0], 1) for row in noisy_rows("unli")]  # with many ties
    metrics = dnli_bench.score(scores, "unli").tasks["unli"].metrics
    weights = np.concatenate(list(bootstrap_weights(len(gold)))).astype(int)
    x, y = (np.array([np.repeat(values, row) for row in weights]) for values in (gold, scores))
    for key, pair in (("pearson", (x, y)), ("spearman", stats.rankdata([x, y], axis=2))):
        assert metrics[key].ci == pytest.approx(np.quantile(stats.pearsonr(*pair, axis=1)[0], [0.025, 0.975]))


def test_the_interval_is_scipys_percentile_bootstrap_up_to_sampling_error():
    rng = np.random.default_rng(1)
    counts, probs = rng.multinomial(9, [0.5, 0.3, 0.2], 501), rng.dirichlet([2, 2, 2], 501)
    metrics = dnli_bench.score(by_uid(probs), gold_of(counts)).tasks["custom"].metrics
    expected = stats.bootstrap([stats.entropy(counts, probs, axis=1)], np.mean, method="percentile", rng=0)
    assert metrics["kl"].ci == pytest.approx(tuple(expected.confidence_interval), abs=0.005)
    entropies = stats.entropy(counts, axis=1), stats.entropy(probs, axis=1)
    assert metrics["entropy_correlation"].value == pytest.approx(stats.pearsonr(*entropies)[0])


def test_the_permutation_test_matches_the_exact_one():
    rng = np.random.default_rng(0)
    counts, (a, b) = rng.multinomial(9, [0.5, 0.3, 0.2], 10), rng.dirichlet([2, 2, 2], (2, 10))
    differences = stats.entropy(counts, b, axis=1) - stats.entropy(counts, a, axis=1)
    exact = stats.permutation_test([differences], np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    (row,) = dnli_bench.compare(by_uid(a), by_uid(b), task=gold_of(counts), metrics="kl").comparisons
    assert row.p_value == pytest.approx(exact, abs=0.015)


def test_under_the_null_p_values_are_uniform_and_holms_correction_is_as_defined():
    pairs = np.random.default_rng(0).dirichlet([2, 2, 2], (150, 2, 40))
    task = dnli_bench.load_task("demo")
    results = [dnli_bench.compare(*pair, task=task, metrics="jsd,kl,brier").comparisons for pair in pairs]
    assert stats.kstest([rows[0].p_value for rows in results], "uniform").pvalue > 0.05
    for rows in results:
        raw, adjusted = np.array(sorted((row.p_value, row.p_holm) for row in rows)).T
        assert adjusted == pytest.approx(np.maximum.accumulate(raw * [3, 2, 1]).clip(max=1))


def test_the_evaluate_module_gives_the_same_metrics(tmp_path):
    import evaluate

    metric = evaluate.load(dnli_bench.EVALUATE_MODULE, cache_dir=str(tmp_path))
    probs, votes = [[0.6, 0.3, 0.1], [0.5, 0.25, 0.25], [0.2, 0.2, 0.6]], [[7, 2, 1], [8, 2, 0], [1, 3, 6]]
    result = metric.compute(predictions=np.log(probs), references=votes, from_logits=True)
    assert (result["jsd"], result["kl"], result["accuracy"]) == pytest.approx((0.174847, 0.136837, 1), abs=1e-6)
    with pytest.raises(dnli_bench.InputError, match="logits"):
        metric.compute(predictions=np.log(probs), references=votes)
    tied = {"predictions": [[0.3, 0.7], [0.5, 0.5]], "references": [[2, 2], [3, 1]]}
    assert (metric.compute(**tied)["accuracy"], metric.compute(**tied, majority=[0, 0])["accuracy"]) == (0.75, 0.25)
