"""The test over items and runs. It is called directly, since its error rate takes thousands of comparisons."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dnli_bench.metrics.catalogue import Measure
from dnli_bench.metrics.statistics import bootstrap_weights
from dnli_bench.scoring.comparison import p_value, student_p_value

ITEMS = 200
WEIGHTS = np.vstack(list(bootstrap_weights(ITEMS))) / ITEMS


def runs(table):
    return [Measure(row.mean(), row, WEIGHTS @ row) for row in table]


@given(st.floats(-30, 30), st.floats(1, 1e6))
def test_students_distribution_is_scipys(t, degrees):
    assert student_p_value(t, degrees) == pytest.approx(2 * stats.t.sf(abs(t), degrees), abs=1e-4)


def test_with_no_spread_over_items_it_is_welchs_test():
    a, b = [0.20, 0.21, 0.23], [0.22, 0.27, 0.25, 0.30]
    found = p_value(*(runs(np.outer(values, np.ones(ITEMS))) for values in (a, b)))
    assert found == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_with_one_run_each_it_is_the_paired_test():
    a, noise = np.random.default_rng(0).normal(size=(2, 1, ITEMS))
    b = a + noise - noise.mean() + 0.13
    assert p_value(runs(a), runs(b)) == pytest.approx(stats.ttest_rel(a[0], b[0]).pvalue, abs=0.015)


@pytest.mark.parametrize("by_seed", [0, 0.02])
def test_equal_methods_are_told_apart_one_time_in_twenty(by_seed):
    rng = np.random.default_rng(0)

    def method():
        return runs(rng.normal(0, 0.1, ITEMS) + rng.normal(0, by_seed, (3, 1)) + rng.normal(0, 0.05, (3, ITEMS)))

    assert 0.025 < np.mean([p_value(method(), method()) < 0.05 for _ in range(1000)]) < 0.075


@pytest.mark.parametrize("differing", [1, 2, 5])
def test_a_few_items_are_never_more_evidence_than_the_sign_test_gives(differing):
    better = (np.arange(ITEMS) < differing).astype(float)
    found = p_value(runs([better]), runs([np.zeros(ITEMS)]))
    assert found == pytest.approx(stats.binomtest(differing, differing).pvalue)
