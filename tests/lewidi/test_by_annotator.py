"""Predictions of each annotator's vote, on gold that is small enough to score by hand."""

import json
from pathlib import Path

import numpy as np
import pytest

import dnli_bench

GOLD = "item,annotator,label\na,lee,1\na,kim,3\nb,kim,2\nb,max,2\nb,lee,4\n"
RUN = {"a": {"kim": 3, "lee": 4}, "b": {"kim": 2, "lee": 4, "max": 1}}


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def by_annotator(votes, name="run.jsonl", **more):
    return write(name, [{"uid": uid, "votes": each, **more} for uid, each in votes.items()])


@pytest.fixture
def score(cli):
    Path("gold.csv").write_text(GOLD)
    return lambda *arguments: cli("score", *arguments, "--gold", "gold.csv", "--format", "json")


def test_the_error_is_a_mean_over_annotators_and_then_over_items(score):
    assert score(by_annotator(RUN)).value("annotator_error") == pytest.approx((1 / 2 + 1 / 3) / 2)
    on_scale = score("run.jsonl", "--ordinal").json["tasks"]["custom"]["metrics"]["annotator_error"]
    assert on_scale["value"] == pytest.approx((3 / 2 + 1 / 3) / 2 / 4)
    assert on_scale["ci"] == pytest.approx([1 / 3 / 4, 3 / 2 / 4])


def test_the_annotators_mean_is_the_distribution_unless_the_row_has_one(score):
    assert score(by_annotator(RUN)).value("tvd") == pytest.approx((1 / 2 + 1 / 3) / 2)
    both = score(by_annotator(RUN, probs=[0, 1, 0, 0]))
    assert both.value("tvd") == pytest.approx((1 + 1 / 3) / 2)
    assert both.value("annotator_error") == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_someone_who_did_not_vote_is_ignored_and_counted(score):
    plain = score(by_annotator(RUN)).json
    found = score(by_annotator({"a": RUN["a"] | {"max": 1, "zoe": 2}, "b": RUN["b"]})).json
    assert found["tasks"] == plain["tasks"]
    assert "2 predictions" in found["warnings"][0]


@pytest.mark.parametrize(
    "second", [{"votes": {"kim": 2, "lee": 4}}, {"votes": RUN["b"] | {"max": None}}, {"probs": [1, 0, 0, 0]}]
)
def test_a_missing_vote_is_refused_with_its_uid_and_annotator(score, second):
    found = score(write("run.jsonl", [{"uid": "a", "votes": RUN["a"]}, {"uid": "b", **second}]))
    assert found.code == 1
    assert 'run.jsonl:2: uid "b"' in found.err
    assert '"max"' in found.err


def test_counts_and_samples_in_votes_stay_distributions(score):
    for votes in ({"1": 1, "3": 1}, [1, 3]):
        found = score(by_annotator({"a": votes, "b": votes}))
        assert found.value("tvd") == pytest.approx(1 / 2)
        assert "annotator_error" not in found.json["tasks"]["custom"]["metrics"]
    assert score("run.jsonl", "--metric", "annotator_error").code == 2


def test_keys_that_are_both_labels_and_annotators_are_refused_until_stated(score):
    Path("gold.csv").write_text("item,annotator,label\na,1,1\na,2,2\n")
    refused = score(by_annotator({"a": {"1": 2, "2": 2}}))
    assert refused.code == 1
    assert "annotator_votes=votes" in refused.err
    assert score("run.jsonl", "--columns", "annotator_votes=votes").value("annotator_error") == 0.5
    assert score("run.jsonl", "--columns", "counts=votes").value("tvd") == 0


def test_a_list_follows_the_order_of_the_items_votes_in_the_file(score):
    Path("X_test_pe.tsv").write_text("a\t[1,3]\nb\t[2,2,4]\n")
    assert score("X_test_pe.tsv").value("annotator_error") == 0
    for wrong in ("[2,2]", "[2,2,4,4]", "[2,2,9]"):
        Path("X_test_pe.tsv").write_text(f"a\t[1,3]\nb\t{wrong}\n")
        assert "X_test_pe.tsv:2" in score("X_test_pe.tsv").err


def test_gold_that_names_nobody_is_refused(score):
    Path("gold.csv").write_text("item,count_yes,count_no\na,2,1\nb,0,3\n")
    assert score(by_annotator({"a": {"kim": "yes"}, "b": {"kim": "no"}})).code == 1


@pytest.fixture
def task(cli):
    """A task of 40 items that is ranked by annotator error, and three runs: good, poor, and one without votes."""
    rng, people = np.random.default_rng(0), ["kim", "lee", "max", "zoe"]
    cast = {
        f"i{n}": {str(who): str(rng.choice(["no", "yes"])) for who in rng.permutation(people)[:3]} for n in range(40)
    }
    write("gold.jsonl", [{"uid": uid, "votes": votes} for uid, votes in cast.items()])
    assert cli("tasks", "new", "t", "--gold", "gold.jsonl", "--metric", "annotator_error").code == 0
    by_annotator(
        {uid: dict.fromkeys(people, "no") | votes | {"kim": "no", "lee": "no"} for uid, votes in cast.items()},
        "good.jsonl",
    )
    by_annotator({uid: dict.fromkeys(people, "no") for uid in cast}, "poor.jsonl")
    write("soft.jsonl", [{"uid": uid, "probs": {"no": 0.4, "yes": 0.6}} for uid in cast])
    return cast


def test_compare_and_table_show_the_error_of_the_runs_that_have_one(cli, task):
    gain = np.mean([sum(votes.get(who) == "yes" for who in ("max", "zoe")) / 3 for votes in task.values()])
    row = dnli_bench.compare("poor.jsonl", "good.jsonl", task="t.toml").comparisons[0]
    assert (row.metric, row.difference) == ("annotator_error", pytest.approx(-gain))
    assert row.p_holm < 0.01
    rows = dnli_bench.compare("good.jsonl", "soft.jsonl", task="t.toml").comparisons
    assert "annotator_error" not in [row.metric for row in rows]
    table = dnli_bench.table(["soft.jsonl", "poor.jsonl", "good.jsonl"], "t.toml")
    figures = [each["tasks"]["t"]["metrics"].get("annotator_error") for each in table.to_dict()["systems"]]
    assert [each and each["best"] for each in figures] == [None, False, True]
    assert "| soft | 1 | – |" in table.to_markdown()
    assert cli("report", "good.jsonl", "--task", "t.toml").code == 2


def test_the_export_lists_annotators_and_no_test_vote(cli, task):
    rows = list(map(json.loads, cli("tasks", "export", "t.toml").out.splitlines()))
    assert {row["uid"]: row["annotators"] for row in rows} == {uid: list(votes) for uid, votes in task.items()}
    assert "yes" not in json.dumps(rows)
    assert "kim" not in cli("tasks", "export", "t.toml", "--no-annotators").out


def test_a_board_ranks_by_the_error_and_tells_nothing_of_who_voted(cli, task):
    Path("X_pe.tsv").write_text("".join(f"{uid}\t[yes,no,yes]\n" for uid in task))
    by_annotator(task, "copy.jsonl")
    submit = ["--track", "no-soft-labels", "--author", "A", "--task", "t.toml"]
    for name, file in {"good": "good.jsonl", "poor": "poor.jsonl", "listed": "X_pe.tsv", "copy": "copy.jsonl"}.items():
        assert cli("submit", file, "--name", name, *submit).code == 0
    assert cli("submit", "soft.jsonl", "--name", "soft", *submit).code == 1
    assert cli("leaderboard", "--task", "t.toml").code == 0
    board = json.loads(Path("leaderboard/results.json").read_text())
    results = {entry["name"]: entry["tasks"]["t"] for entry in board["entries"]}
    assert (results["good"]["rank"], results["copy"]["flagged"]) == (1, True)
    expected = np.mean([vote == "yes" for votes in task.values() for vote in votes.values()])
    assert results["poor"]["metrics"]["annotator_error"]["value"] == round(expected, 4)
    assert board["references"]["t"]["chance"]["annotator_error"]["value"] == 0.5

    assert "a share for each label" not in " ".join(Path("leaderboard/README.md").read_text().split())

    stored = list(map(json.loads, Path("submissions/poor/runs/run1.jsonl").read_text().splitlines()))
    assert all(row.keys() == {"uid", "task", "votes"} and len(row["votes"]) == 4 for row in stored)
    public = [*Path("leaderboard").iterdir(), *Path("submissions/listed").rglob("*.*")]
    assert not any("zoe" in path.read_text() for path in public)
    for name in ("poor", "listed"):
        assert cli("validate", f"submissions/{name}/runs/run1.jsonl", "--task", "t.toml", "--strict").code == 0
