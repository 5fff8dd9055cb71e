"""The audit's maths against SciPy and scikit-learn. No command shows its folds, shuffles or scores."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import f1_score

from audit.made_up import dataset, planted
from dnli_bench.audit import experiments, recognition
from dnli_bench.audit.dataset import LearningTask, Trial, group_examples
from dnli_bench.audit.findings import Effect, paired_effect, sampling_variances
from dnli_bench.audit.learners import LinearLearner
from dnli_bench.audit.recognition import Ridge, shuffled_writers
from support import write_jsonl

ROWS = st.lists(
    st.tuples(st.sampled_from([0] * 8 + [1] * 3 + [*range(2, 12)]), st.integers(0, 3)), min_size=5, max_size=90
)


def grouped(rows):
    writers = np.array([writer for _, writer in rows])
    return group_examples([(f"p{premise}", f"h{n}") for n, (premise, _) in enumerate(rows)], writers), writers


@given(ROWS, st.integers(0, 99))
def test_folds_test_each_example_once_and_part_no_premise_but_a_stock_one(rows, seed):
    grouping, _ = grouped(rows)
    folds = recognition.folds(grouping.group, seed, None)
    assert sorted(row for _, test in folds for row in test) in ([], [*range(len(rows))])
    for train, test in folds:
        parted = {rows[row][0] for row in train} & {rows[row][0] for row in test}
        for premise in parted:
            writers = [writer for each, writer in rows if each == premise]
            assert (len(writers) > 20, len(set(writers)) > 1) == (True, True)


@given(ROWS, st.integers(0, 99))
def test_a_shuffle_keeps_each_writers_number_of_batches_in_each_stock_prompt(rows, seed):
    grouping, writers = grouped(rows)
    stock = grouping.stock[grouping.firsts]
    for shuffle in shuffled_writers(grouping, writers, 3, np.random.PCG64(seed)):
        assert Counter(zip(stock, shuffle, strict=True)) == Counter(zip(stock, writers[grouping.firsts], strict=True))


def test_case_and_spacing_make_no_new_premise():
    assert group_examples([("A  cat", "x"), ("a cat ", "y"), ("a dog", "x")], np.zeros(3, int)).group.tolist() == [
        0,
        0,
        1,
    ]


def test_a_random_split_parts_no_batch():
    rows = [{"writer": n // 7 % 3, "premise": f"p{n // 7}", "hypothesis": f"h{n}", "label": n % 2} for n in range(140)]
    data = dataset(write_jsonl("data.jsonl", rows))
    train, test = experiments.random_split(data, np.arange(30), 0)
    assert (len(test), len(train)) == (30, 140 - 35)
    assert not {data.task.texts[row][0] for row in train} & {data.task.texts[row][0] for row in test}


@pytest.mark.parametrize("seed", range(3))
def test_one_inverse_gives_what_scikit_learn_gives_by_refitting_each_fold(seed):
    rng = np.random.default_rng(seed)
    features, batch, theirs = rng.normal(size=(60, 8)), rng.permutation(60) // 3, rng.random((2, 20)) < 0.3
    folds, centred = recognition.folds(batch, seed, None), features - features.mean(axis=0)
    ridge = Ridge((features @ features.T).astype(np.float32), [test for _, test in folds], batch)
    targets = (theirs[:, batch] - theirs[:, batch].mean(axis=1, keepdims=True)).T
    refitted = [
        KernelRidge(alpha=4).fit(centred[train], targets[train]).predict(centred[test]) for train, test in folds
    ]
    assert ridge.scores(0, theirs) == pytest.approx(np.vstack(refitted).T, abs=1e-4)


def test_the_p_value_counts_shuffles_until_it_is_settled():
    def p_value(observed, widening=1.0):
        rounds = iter(np.random.default_rng(0).normal(size=(20, 250)))
        return recognition.permutation_p_value(observed, next(rounds), rounds, widening)

    assert p_value(1) == (pytest.approx(stats.norm.sf(1), abs=0.05), 250)
    assert p_value(2.5)[0] == pytest.approx(stats.norm.sf(2.5), rel=0.5)
    assert (p_value(8), p_value(100)) == ((1 / 5001, 5000), (1 / 5001, 250))
    assert p_value(2, widening=2) == (pytest.approx(stats.norm.sf(1), abs=0.05), 250)
    assert recognition.permutation_p_value(3, np.full(250, 3.0), iter([]), 1) == (1, 250)


class Seldom:
    """Is right about 20 examples of the first writer, and otherwise names the last."""

    name = "seldom"

    def predict(self, runs, what):
        sure = np.flatnonzero(runs[0].task.answers == 0)[:20]
        return [np.where(np.isin(run.test, sure), 0, 4) for run in runs]


def test_a_fine_tuned_learners_f1_is_scikit_learns_and_a_few_sure_hits_are_no_recognition():
    data = dataset(write_jsonl("data.jsonl", planted(writers=5, each=400)))
    found, _, _ = recognition.recognise(data, Seldom(), 0, None)
    (guesses,) = Seldom().predict([Trial(LearningTask((), None, data.writers), None, np.arange(len(data)), 0)], "")
    assert [each.f1 for each in found] == pytest.approx(f1_score(data.writers, guesses, average=None))
    assert found[0].p_value == 1


def test_augmentation_keeps_the_training_size_and_the_test_rows():
    data = dataset(write_jsonl("data.jsonl", planted()))
    runs = experiments.planned_runs(experiments.Study(data, LinearLearner()), ["augmentation"])[:4]
    assert [(data.writers[run.train] == 0).sum() for run in runs] == [0, 14, 27, 40]
    assert {(len(run.train), run.test.tobytes(), np.isin(run.test, run.train).any()) for run in runs} == {
        (len(data) - 135, runs[0].test.tobytes(), False)
    }


@given(st.integers(0, 99), st.integers(1, 5))
def test_a_paired_effect_is_a_t_test_on_the_groups_means(seed, size):
    changes = np.random.default_rng(seed).choice([-100.0, 0, 100], size=(30, size))
    effect, expected = (
        paired_effect(changes.ravel(), np.arange(30).repeat(size)),
        stats.ttest_1samp(changes.mean(axis=1), 0),
    )
    assert [effect.p_value, *effect.ci] == pytest.approx([expected.pvalue, *expected.confidence_interval()])


def test_copies_of_an_example_add_no_evidence():
    points = np.tile([0.0, 100.0], 20)
    assert sampling_variances([points], [np.arange(40)]) == [2500 / 40]
    assert sampling_variances([points.repeat(5)], [np.arange(40).repeat(5)]) == [2500 / 40]


def test_the_smallest_effect_is_the_textbooks_2_8_standard_errors():
    assert Effect(0, 2).smallest_detectable(0.05) == pytest.approx(5.6, abs=0.01)
