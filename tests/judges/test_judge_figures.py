"""The figures, against the authors', SciPy's, scikit-learn's and plain loops."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import dnli_bench
from dnli_bench.metrics.statistics import student_p_value
from support import write_jsonl

PUBLISHED = {
    "mtbench": (["--epsilon", 0.2], 3, [(0, 0.772810), (0, 0.764513), (0, 0.683193)]),
    "cebab_stars": (["--epsilon", 0.1, "--ordinal"], 10, [(9, 0.898588), (8, 0.866624), (5, 0.829068)]),
}


def plain_test(votes, answers, epsilon, ordinal):
    """The paper's protocol in loops. `votes` is {annotator: {item: label}}. Return p-values, wins and advantage."""

    def closeness(label, others):
        if ordinal:
            return -math.sqrt(sum((label - other) ** 2 for other in others) / len(others))
        return others.count(label) / len(others)

    p_values, advantages = {}, []
    for who, own in votes.items():
        wins = []
        for item, vote in own.items():
            if others := [each[item] for name, each in votes.items() if name != who and item in each]:
                person = closeness(vote, others)
                judge = closeness(answers[item], others) if item in answers else -math.inf
                wins.append((int(person >= judge), int(judge >= person)))
        if len(wins) >= 30:
            p_values[who] = stats.ttest_1samp([a - b for a, b in wins], epsilon, alternative="less").pvalue
            advantages.append(np.mean([judge for _, judge in wins]))
    adjusted = stats.false_discovery_control(list(p_values.values()), method="by")
    return p_values, (adjusted <= 0.05).sum(), np.mean(advantages)


def check_test(found, *arguments):
    p_values, wins, advantage = plain_test(*arguments)
    assert found["p_values"] == pytest.approx(p_values, rel=5e-7, abs=0)
    assert (found["wins"], found["annotators"]) == (wins, len(p_values))
    assert (found["winning_rate"], found["passes"]) == (wins / len(p_values), wins / len(p_values) >= 0.5)
    assert found["advantage"] == pytest.approx(advantage)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_authors_files_give_the_published_figures(cli, shared, name):
    flags, annotators, published = PUBLISHED[name]
    people, models = (shared / f"corpora/alt-test/{name}_{who}_annotations.json" for who in ("human", "llm"))
    gold = ["--gold", people, "--gold-columns", "annotator=@key,items=*"]
    judges = cli("judge", models, *gold, *flags, "--format", "json").json["judges"]
    for judge, (wins, advantage) in zip(["gpt-4o", "gemini_pro", "mistral-v03"], published, strict=True):
        test = judges[judge]["alt_test"]
        assert (test["wins"], test["annotators"], round(test["advantage"], 6)) == (wins, annotators, advantage)
    if name == "mtbench":
        shown = {who: float(f"{p:.6g}") for who, p in judges["gpt-4o"]["alt_test"]["p_values"].items()}
        assert shown == {"author_0": 0.0191824, "author_4": 0.026003, "expert_24": 0.314542}
    for judge, answers in json.loads(models.read_text()).items():
        check_test(judges[judge]["alt_test"], json.loads(people.read_text()), answers, flags[1], "--ordinal" in flags)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0, 0.1, 0.2]), st.floats(0, 0.9), st.booleans())
def test_the_test_is_scipys_on_sparse_votes_with_gaps_in_the_answers(study, seed, epsilon, noise, ordinal):
    study.random = np.random.default_rng(seed)
    truth = study.truth(150, [1, 2, 5, 10])

    def thinned(labels, kept):
        return {f"i{item}": label for item, label in enumerate(labels) if study.random.random() < kept}

    votes = {f"a{who}": thinned(study.rater(truth, 0.5), kept) for who, kept in enumerate([0.9, 0.6, 0.6, 0.4, 0.1])}
    answers = thinned(study.rater(truth, noise), 0.97)
    Path("votes.json").write_text(json.dumps(votes))
    task = dnli_bench.load_gold("votes.json", columns="annotator=@key,items=*", ordinal=ordinal)
    found = dnli_bench.judge({"j": answers}, task, epsilon=epsilon).to_dict()
    check_test(found["judges"]["j"]["alt_test"], votes, answers, epsilon, ordinal)


@pytest.mark.parametrize(("labels", "weights"), [("abc", None), ([1, 2, 3, 4], "quadratic"), ([1, 2, 5], "quadratic")])
def test_kappa_is_scikit_learns_on_two_raters(study, labels, weights):
    truth = study.truth(25, list(labels))
    first, second = study.rater(truth, 0.3), [labels[0]] * 8 + study.rater(truth, 0.5)[8:]
    expected = cohen_kappa_score(first, second, labels=[1, 2, 3, 4, 5] if weights else None, weights=weights)
    flags = [study.answers("j", second), *(["--ordinal"] if weights else [])]
    study.votes([first, second])
    assert study.json(*flags)["people"]["kappa"] == pytest.approx(expected, abs=1e-12)
    study.votes([first])
    found = study.json(*flags)
    assert found["judges"]["j"]["kappa"] == pytest.approx(expected, abs=1e-12)
    assert (found["people"], found["constant"]["kappa"]) == (None, pytest.approx(0, abs=1e-12))


def test_kappa_among_many_is_congers_with_ids_and_fleisss_without(study):
    columns = [list("xxxxxxyy"), list("xxxyyyyy"), list("xyxxxyyy")]
    observed = np.mean([np.equal(a, b).mean() for a, b in itertools.combinations(np.array(columns) == "x", 2)])
    shares = [column.count("x") / 8 for column in columns]
    conger = np.mean([p * q + (1 - p) * (1 - q) for p, q in itertools.combinations(shares, 2)])
    fleiss = np.mean(shares) ** 2 + (1 - np.mean(shares)) ** 2
    study.votes(columns)
    for flags, chance in [([], conger), (["--gold-columns", "item=item,vote=vote,annotator=@none"], fleiss)]:
        people = study.json(study.answers("j", "x" * 8), *flags)["people"]
        assert people["agreement"]["value"] == pytest.approx(observed)
        assert people["kappa"] == pytest.approx((observed - chance) / (1 - chance))


def test_figures_by_hand_on_a_scale_of_words(study):
    study.votes([["low", "high", "mid"], ["low", "high", "high"], ["mid", "high", None]], topic="aab")
    answers = study.answers("j", ["low", "mid", None])
    found = study.json(answers, "--ordinal", "--gold-labels", "low,mid,high", "--by", "topic")
    judge, people = found["judges"]["j"], found["people"]
    assert judge["agreement"]["value"] == pytest.approx((2 / 3 + 0 + 0) / 3)
    assert judge["rmse"]["value"] == pytest.approx(math.sqrt((1 / 3 + 1 + (1 + 4) / 2) / 3))
    assert people["agreement"]["value"] == pytest.approx((1 / 3 + 1 + 0) / 3)
    assert people["rmse"]["value"] == pytest.approx(math.sqrt((2 / 3 + 0 + 1) / 3))
    assert found["constant"]["label"] == "mid"  # by distance, though "high" has most votes
    assert judge["labels"]["low"] == {"share": pytest.approx(1 / 3), "agreement": 1}
    assert people["labels"]["low"] == {"share": pytest.approx(2 / 9), "agreement": pytest.approx(1 / 2)}
    assert (found["slices"], judge["slices"]["b"]) == ({"a": 2, "b": 1}, {"value": 0, "ci": None})
    assert (judge["slices"]["a"]["value"], people["slices"]["a"]["value"]) == pytest.approx((1 / 3, 2 / 3))
    assert judge["misses"] == [{"uid": "i1", "votes": 3, "people": "high", "judge": ["mid"]}]


def test_people_and_judges_are_measured_on_the_same_items(study):
    truth = study.truth(100)
    study.votes([truth, truth[:40], truth[:40]])
    answers = study.answers("j", truth[:40] + ["No"] * 60)
    found = study.json(answers)
    assert (found["judges"]["j"]["n"], found["people"]["n"], found["single_votes"]) == (40, 40, 60)
    assert found["judges"]["j"]["agreement"]["value"] == 1
    assert "(60 here)" in study.text(answers)
    study.votes([truth, truth[:5]])
    found = study.json(answers)
    assert (found["judges"]["j"]["n"], found["people"], found["single_votes"]) == (100, None, 0)


def test_a_tied_top_label_earns_the_mean_in_any_order_of_labels(study):
    truth = study.truth(60, list("xyz"))
    study.votes([study.rater(truth, 0.4) for _ in range(3)])
    write_jsonl("tied.jsonl", [{"uid": f"i{item}", "probs": {"x": 0.4, "y": 0.4, "z": 0.2}} for item in range(60)])
    files = ["tied.jsonl", study.answers("first", "x" * 60), study.answers("second", "y" * 60), "--epsilon", 0.1]
    one, other = (study.json(*files, "--gold-labels", order)["judges"] for order in ("x,y,z", "z,y,x"))
    for key, figure in [("agreement", "value"), ("alt_test", "advantage")]:
        mean = (one["first"][key][figure] + one["second"][key][figure]) / 2
        assert (one["tied"][key][figure], other["tied"][key][figure]) == pytest.approx((mean, mean))
    assert one["tied"]["alt_test"]["p_values"] == pytest.approx(other["tied"]["alt_test"]["p_values"])
    assert (one["tied"]["tied"], one["first"]["tied"], one["tied"]["misses"]) == (60, 0, other["tied"]["misses"])
    assert "tied ties between labels on 60 items" in study.text(*files)


def test_a_stated_label_breaks_a_tie_and_a_tie_between_constants_goes_by_name(study):
    study.votes([list("xy"), list("xy")])
    rows = [{"uid": f"i{at}", "probs": {"x": 0.5, "y": 0.5}, "predicted_label": each} for at, each in enumerate("xy")]
    write_jsonl("j.jsonl", rows)
    for order in ("x,y", "y,x"):
        found = study.json("j.jsonl", "--gold-labels", order)
        assert (found["judges"]["j"]["agreement"]["value"], found["constant"]["label"]) == (1, "x")


@pytest.mark.parametrize("degrees", [1, 2.5, 29, 330, 100_000])
def test_students_distribution_is_scipys_to_six_digits_far_into_the_tail(degrees):
    for t in (0, 0.3, 2, 6, 25):
        assert student_p_value(t, degrees) == pytest.approx(2 * stats.t.sf(t, degrees), rel=5e-7, abs=0)
