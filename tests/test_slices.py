"""Scores on slices of the items, in `score`, `compare` and `table`."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats
from scipy.spatial.distance import jensenshannon

import dnli_bench
from support import HOSTILE, LABELS, ROOT, noisy_rows, read_jsonl, write_jsonl

TASK = "chaosnli-m"


def sizes(result, task="custom"):
    return {name: each["n"] for name, each in result.json["tasks"][task]["slices"].items()}


@pytest.mark.parametrize("by", ["label", "agreement"])
def test_slices_of_chaosnli_m_equal_a_calculation_from_the_raw_files_and_add_up(cli, real_data, by):
    predicted = {row["uid"]: row["probs"] for row in read_jsonl(ROOT / "submissions/stacked/runs/run1.jsonl")}
    expected = {}
    for item in read_jsonl(real_data / "chaosnli/chaosNLI_mnli_m.jsonl")[100:]:
        votes, probs = item["label_count"], [predicted[item["uid"]][label] for label in LABELS]
        majority = LABELS["enc".index(item["majority_label"])]
        agreement = "low" if max(votes) < 60 else "medium" if max(votes) < 80 else "high"
        figures = [jensenshannon(votes, probs), stats.entropy(votes, probs), LABELS[np.argmax(probs)] == majority]
        expected.setdefault(majority if by == "label" else agreement, []).append(figures)
    found = cli("score", ROOT / "submissions/stacked", "-t", TASK, "--by", by, "--format", "json").json["tasks"][TASK]
    assert {name: each["n"] for name, each in found["slices"].items()} == {k: len(v) for k, v in expected.items()}
    for column, metric in enumerate(("jsd", "kl", "accuracy")):
        for name, figures in expected.items():
            values, figure = np.array(figures)[:, column], found["slices"][name]["metrics"][metric]
            assert figure["value"] == pytest.approx(values.mean(), abs=1e-9)
            assert np.ptp(figure["ci"]) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.12)
        whole = sum(each["n"] * each["metrics"][metric]["value"] for each in found["slices"].values()) / 1499
        assert whole == pytest.approx(found["metrics"][metric]["value"], abs=1e-12)


@given(st.lists(st.sampled_from(["a", "b", 3, None]), min_size=40, max_size=40).filter(any))
def test_any_groups_count_every_item_once_and_their_weighted_mean_is_the_whole(groups):
    task, probs = dnli_bench.load_task("demo"), [row["probs"] for row in noisy_rows("demo")[20:]]
    result = dnli_bench.score(probs, task, by=dict(zip(task.test.uids, groups, strict=True)))
    whole, names = result.tasks["demo"], ["(no group)" if group is None else str(group) for group in groups]
    assert {name: (each.n, each.too_small) for name, each in whole.slices.items()} == {
        name: (names.count(name), names.count(name) < 30) for name in names
    }
    weighted = sum(each.n * each.metrics["jsd"].value for each in whole.slices.values()) / 40
    assert weighted == pytest.approx(jensenshannon(task.test.human, probs, axis=1).mean())
    assert [row["slice"] for row in result.per_item()] == names
    assert any("gives no group" in warning for warning in result.warnings) == (None in groups)


@pytest.fixture
def own(cli):
    """Write gold from its rows, and return a function that scores an even split on it."""

    def call(rows, *flags, by="genre", gold="gold.jsonl"):
        if rows:
            write_jsonl(gold, rows)
        made = cli("baseline", "chance", "--gold", gold, *flags, "-o", "run.jsonl")
        assert made.code == 0, made.err
        split = "full" if "--gold-dev" in flags else "test"
        return cli("score", "run.jsonl", "--gold", gold, *flags, "--by", by, "--split", split, "--format", "json")

    return call


def items(*genres):
    return [{"uid": f"i{n}", "counts": {"x": 3, "y": n % 3}, "genre": genre} for n, genre in enumerate(genres)]


def test_three_votes_of_five_are_medium_and_four_are_high(own):
    rows = [{"uid": str(n), "counts": {"x": n, "y": 5 - n, "z": 0}} for n in (3, 4, 5)]
    rows.append({"uid": "low", "counts": {"x": 2, "y": 2, "z": 1}})
    assert list(sizes(own(rows, by="agreement")).items()) == [("low", 1), ("medium", 1), ("high", 2)]
    assert sizes(own(rows, by="label")) == {"x": 3, "(tie)": 1}


def test_a_field_of_the_gold_slices_it_in_python_too(own):
    result = own(items(10, 2.0, "2", None, ""))
    assert list(sizes(result).items()) == [("2", 2), ("10", 1), ("(no group)", 2)]
    assert dnli_bench.score("run.jsonl", dnli_bench.load_gold("gold.jsonl"), by="genre").to_dict() == result.json
    assert result.json["tasks"]["custom"]["slices"]["10"]["metrics"]["jsd"]["ci"] is None


def test_a_field_is_found_for_a_row_a_vote_and_must_agree_within_an_item(own):
    rows = [f"s{n},w{worker},{'xy'[(n + worker) % 2]},{'ab'[n > 0]}" for n in range(3) for worker in range(3)]
    Path("votes.csv").write_text("\n".join(["sentence,who,answer,genre", *rows]))
    flags = ("--gold-columns", "item=sentence,annotator=who,vote=answer")
    assert sizes(own(None, *flags, gold="votes.csv")) == {"a": 1, "b": 2}
    refused = own(None, *flags, gold="votes.csv", by="who")
    assert (refused.code, 'votes.csv:3: "who" is "w1"' in refused.err) == (1, True)


def test_a_field_follows_items_that_share_an_id_or_come_from_the_dev_file(own):
    write_jsonl("dev.jsonl", [row | {"text": f"d{n}"} for n, row in enumerate(items("d", "d", "d"))])
    rows = [row | {"uid": f"i{n // 2}", "text": f"t{n}"} for n, row in enumerate(items("a", "b", "b", "b", "c"))]
    rows.insert(1, rows[0])  # a copy counts once
    assert sizes(own(rows, "--gold-dev", "dev.jsonl")) == {"a": 1, "b": 3, "c": 1, "d": 3}
    task = dnli_bench.load_gold("gold.jsonl", dev="dev.jsonl")
    slices = {row["uid"]: row["slice"] for row in dnli_bench.score("run.jsonl", task, by="genre").per_item()}
    assert [slices[f"i0#{number}"] for number in (1, 2)] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "columns", "by"),
    [
        ("genre,x,y\na,1,2\nb,2,1\nb,3,0\n", "item=@row,counts=x+y", "genre"),
        ("i,a,x\nj,b,y\nk,b,y\n", "item=1,vote=3", "2"),
    ],
)
def test_a_field_is_found_in_a_file_with_no_ids_or_no_header(own, text, columns, by):
    Path("gold.csv").write_text(text)
    assert sizes(own(None, "--gold-columns", columns, gold="gold.csv", by=by)) == {"a": 1, "b": 2}


def test_a_table_gives_groups_to_a_built_in_task_and_one_that_it_lacks_is_counted(cli):
    uids = dnli_bench.load_task("demo").test.uids
    frame = pd.DataFrame({"id": uids[:35], "length: words": [1] * 30 + [np.nan] + [2] * 4})
    frame.to_csv("groups.csv", sep=";")
    run = write_jsonl("run.jsonl", noisy_rows("demo"))
    result = cli("score", run, "--by", "groups.csv:length: words", "--format", "json")
    assert sizes(result, "demo") == {"1": 30, "2": 4, "(no group)": 6}
    assert "6 of 40" in result.err
    from_series = dnli_bench.score(run, by=frame.set_index("id")["length: words"])
    assert from_series.to_dict()["tasks"] == result.json["tasks"]
    assert "also an input" in cli("score", run, "--by", "groups.csv:id", "--per-item", "groups.csv").err


@pytest.mark.parametrize(
    ("table", "by", "code", "said"),
    [
        ("uid,kind\ni0,a\n", "groups.csv:genre", 1, 'has no column "genre"'),
        ("uid,kind\nother,a\n", "groups.csv:kind", 1, "gives no scored item a group"),
        ("name,kind\ni0,a\n", "groups.csv:kind", 1, 'Name it "uid"'),
        ("id,guid,kind\ni0,i1,a\n", "groups.csv:kind", 1, 'Name it "uid"'),
        ("uid,kind\ni0,a\ni0,b\n", "groups.csv:kind", 1, "groups.csv:3"),
        ("", "groups.csv:kind", 1, "holds no rows"),
        ("", "counts", 1, "gold.jsonl:1"),
        ("uid,kind\ni0,News\ni1,news\n", "groups.csv:kind", 0, "differ only in case"),
    ],
)
def test_groups_that_are_in_doubt_are_named(own, table, by, code, said):
    Path("groups.csv").write_text(table)
    result = own(items("a", "b"), by=by)
    assert (result.code, said in result.err) == (code, True), result.err


def test_what_cannot_be_sliced_is_said(cli, made_up_gold):
    run = write_jsonl("run.jsonl", noisy_rows("unli") + noisy_rows(TASK))
    assert "unli has no slices by label" in cli("score", run, "--by", "label").err
    for flags in (["-t", "unli", "--by", "label"], ["--by", "genre"], ["--by", "label", "--by", "agreement"]):
        assert cli("score", run, *flags).code == 2


@pytest.fixture
def opposites(made_up_gold):
    """Write two runs, each the better on one of two slices, and a table that also has a slice of ten items."""
    groups = ["first"] * 90 + ["second"] * 70 + [HOSTILE] * 10  # the first 20 are dev
    good, bad = noisy_rows(TASK, 0, 0.3), noisy_rows(TASK, 1, 2)
    write_jsonl("groups.jsonl", [{"uid": row["uid"], "half": group} for row, group in zip(good, groups, strict=True)])
    return write_jsonl("a.jsonl", good[:90] + bad[90:]), write_jsonl("b.jsonl", bad[:90] + good[90:])


def test_compare_tests_each_slice_that_is_large_enough_and_corrects_for_all(cli, opposites):
    result = cli("compare", *opposites, "--by", "groups.jsonl:half", "-m", "jsd", "--format", "json").json
    rows = {row["slice"]: row for row in result["comparisons"]}
    human = dnli_bench.load_task(TASK).full.human
    a, b = (jensenshannon(human, [row["probs"] for row in read_jsonl(run)], axis=1) for run in opposites)
    assert [rows[name]["difference"] for name in (None, "first", "second")] == pytest.approx(
        [(b - a)[part].mean() for part in (slice(20, None), slice(20, 90), slice(90, 160))]
    )
    assert rows["first"]["p_holm"] == pytest.approx(3 * rows["first"]["p_value"])
    assert [rows[HOSTILE][key] for key in ("n", "too_small", "p_value", "p_holm")] == [10, True, None, None]
    assert "too small" in cli("compare", *opposites, "--by", "groups.jsonl:half").out
    assert "slice" not in cli("compare", *opposites, "--format", "json").json["comparisons"][0]


def test_a_table_marks_the_best_of_each_slice_in_every_format(cli, opposites):
    flags = [*opposites, "--by", "groups.jsonl:half", "-m", "jsd", "--format"]
    rows = csv.DictReader(io.StringIO(cli("table", *flags, "csv").out))
    best = [(row["slice"], row["system"], row["n"]) for row in rows if row["slice"] and row["best"] == "true"]
    assert best == [("first", "a", "70"), ("second", "b", "70")]
    figure = cli("table", *flags, "json").json["systems"][0]["tasks"][TASK]["slices"]["first"]["metrics"]["jsd"]
    for format in ("table", "latex", "markdown"):
        text = cli("table", *flags, format).out
        assert "first (n = 70)" in text and "(n = 10, too small)" in text
        assert "[{:.4f}, {:.4f}]".format(*figure["ci"]) in text


@pytest.mark.parametrize("command", ["score", "compare", "table"])
def test_a_groups_name_stays_text(cli, opposites, command):
    arguments = [command, *opposites[: 1 if command == "score" else 2], "--by", "groups.jsonl:half", "--format"]
    html = MarkdownIt("commonmark").enable("table").render(cli(*arguments, "markdown").out)
    assert "=a|b &lt;script&gt;" in html
    assert "\x1b" not in cli(*arguments, "table").out
    assert ",'=a|b <script>" in cli(*arguments, "csv").out


def test_equal_systems_are_seldom_told_apart_on_any_of_many_slices(made_up_gold):
    task = dnli_bench.load_task(TASK)
    by, told_apart = {uid: n % 5 for n, uid in enumerate(task.test.uids)}, 0
    for seed in range(60):
        runs = {name: np.array([row["probs"] for row in noisy_rows(TASK, [seed, name])]) for name in (0, 1)}
        systems = dnli_bench.table(runs, task, by=by, metrics="jsd").to_dict()["systems"]
        told_apart += '"level_with_best": false' in json.dumps([each["tasks"][TASK]["slices"] for each in systems])
    assert told_apart <= 7  # 3 are expected, and 14 without the correction
