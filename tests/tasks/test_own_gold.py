"""A user's own gold: what is said about it, what is refused, and how it is divided."""

import json
import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dnli_bench
from support import INPUTS, read_jsonl, write_jsonl

OWN = INPUTS / "own-data"
LONG = pd.DataFrame({"item": list("aaabbbcccddd"), "label": list("122133222113")})


def gold_of(content, **options):
    Path("gold").write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return dnli_bench.load_gold("gold", **options)


def counts_of(task):
    return (task.full.human * task.full.vote_totals[:, None]).round().tolist()


def rows(field, values, **more):
    return [{"uid": f"u{number}", field: value, **more} for number, value in enumerate(values)]


@pytest.mark.parametrize("command", ["score good.jsonl", "validate good.jsonl", "tasks export", "tasks describe"])
def test_every_command_says_what_it_took_and_shows_the_first_item(cli, monkeypatch, command):
    monkeypatch.chdir(OWN)
    summary, first = cli(*command.split(), "--gold", "long.csv").err.splitlines()[:2]
    assert all(figure in summary for figure in ("6 items", "60 votes", "10 annotators", "3 labels"))
    assert all(value in first for value in ('"p0"', '"w0"', '"neutral"'))


# The file, the flag that its refusal names, the arguments that settle it, and the first item's counts then.
IN_DOUBT = {
    "raters by name": ("id,kim,lee\na,no,yes\nb,no,no\n", "votes=", {"columns": "votes=kim+lee"}, [1, 1]),
    "a gold label beside each vote": (
        "item,worker,label,picked\na,w1,no,no\na,w2,no,yes\nb,w1,yes,yes\nb,w2,yes,yes\n",
        "vote=",
        {"columns": "vote=picked"},
        [1, 1],
    ),
    "two fields for the vote": (
        "item,worker,answer,rating\na,w1,no,3\na,w2,yes,4\nb,w1,yes,5\nb,w2,yes,3\n",
        "vote=",
        {"columns": "vote=answer"},
        [1, 1],
    ),
    "two fields for the item": (
        [{"pairID": "a", "id": 1, "votes": [0, 1, 1]}],
        "item=",
        {"columns": "item=id"},
        [1, 2],
    ),
    "two fields for the text": (
        rows("votes", [[0, 1, 1]], text="one", sentence="two"),
        "text=",
        {"columns": "text=text"},
        [1, 2],
    ),
    "counts and shares": (
        rows("counts", [{"x": 2, "y": 1}], probs={"x": 0.9, "y": 0.1}),
        "counts=",
        {"columns": "counts=counts"},
        [2, 1],
    ),
    "a constant beside counts": (
        "id,cat,dog,year\na,3,1,2020\nb,0,4,2020\n",
        "counts=",
        {"labels": "cat,dog"},
        [3, 1],
    ),
    "lists with one sum": (rows("votes", [[2, 1], [0, 3]]), "counts=", {"columns": "votes=votes"}, [0, 1, 1, 0]),
    "numbers by name": (
        rows("annotations", [{"kim": 1, "lee": 2}, {"kim": 2, "lee": 2}]),
        "votes=",
        {"columns": "votes=annotations"},
        [1, 1],
    ),
    "ticks": (rows("labels", [[0, 1, 1], [0, 0, 1]]), "votes=", {"columns": "votes=labels"}, [1, 2]),
    "labels that apply": (
        rows("labels", [["joy", "fear"], ["joy"], ["anger"]]),
        "multi-label",
        {"columns": "votes=labels"},
        [0, 1, 1],
    ),
    "no id": ([{"votes": [0, 1, 1]}, {"votes": [0, 0]}], "item=@row", {"columns": "item=@row"}, [1, 2]),
    "an index beside another column": (",key,yes,no\n0,b,0,1\n1,a,3,1\n", "item=", {"columns": "item=key"}, [3, 1]),
    "two votes by one person": (
        "item,worker,label\na,w1,no\na,w1,yes\nb,w1,no\nb,w2,no\n",
        "annotator=@none",
        {"columns": "annotator=@none,vote=label"},
        [1, 1],
    ),
    "too few annotators": (
        rows("votes", [["no", "yes", "yes"]], annotators=["kim", "lee"]),
        "annotator=@none",
        {"columns": "annotator=@none"},
        [1, 2],
    ),
    "two texts": (
        "item,worker,text,label\na,w1,one,no\na,w2,two,yes\na,w3,two,yes\n",
        "text=@none",
        {"columns": "text=@none"},
        [1, 2],
    ),
    "a status": (
        "item,worker,label,status\na,w1,no,ok\na,w2,no,Rejected\na,w3,yes,ok\na,w4,yes,ok\n",
        "status=status",
        {"columns": "status=status"},
        [1, 2],
    ),
    "an unknown split": (rows("votes", [[0, 1, 1]], split="left"), "split=@none", {"columns": "split=@none"}, [1, 2]),
    "a split within an item": (
        "item,worker,split,label\na,w1,dev,no\na,w2,test,yes\na,w3,test,yes\n",
        "split=@none",
        {"columns": "split=@none"},
        [1, 2],
    ),
    "a majority that is no label": (
        rows("votes", [[0, 1, 1]], majority_label="x"),
        "label=@none",
        {"columns": "label=@none"},
        [1, 2],
    ),
    "a word among numbers": (rows("votes", [[1, 1, 2, "x"]]), "--drop-vote x", {"drop_votes": "x"}, [2, 1]),
    "a fourth label of NLI": (rows("votes", [[*"eencx"]]), "--drop-vote x", {"drop_votes": "X"}, [2, 1, 1]),
    "a mark that is a label": (rows("votes", [["-", "-", "+"]]), "--gold-labels", {"labels": "+,-"}, [1, 2]),
    "a mark that is none": (rows("votes", [["a", "a", "b", "NA"]]), "--gold-labels", {"labels": "a,b"}, [2, 1]),
    "a total among prefixed counts": (
        "id,count_x,count_y,count_all\na,3,1,4\nb,2,3,5\n",
        "--drop-vote all",
        {"drop_votes": "all"},
        [3, 1],
    ),
    "a total among keyed counts": (
        rows("counts", [{"x": 2, "y": 1, "n_votes": 3}, {"x": 1, "y": 3, "n_votes": 4}]),
        "--drop-vote n_votes",
        {"drop_votes": "n_votes"},
        [2, 1],
    ),
    "an item called total": ("id,yes,no\nTotal,3,4\na,1,2\nb,2,2\n", "item=id", {"columns": "item=id"}, [3, 4]),
    "a label counted twice": (
        "item,question,label,count\na,q1,x,3\na,q1,y,1\na,q2,x,2\na,q2,y,2\n",
        "--keep",
        {"keep": "question=q1"},
        [3, 1],
    ),
    "counts in a text": ('id,votes\na,"3,1"\nb,"2,2"\n', "counts=", {"columns": "votes=votes"}, [1, 0, 1]),
    "a rater who has no number": (
        "id,rater1,rater2,rater_kim\na,x,y,x\nb,x,x,y\n",
        "rater_kim",
        {"columns": "votes=rater*"},
        [2, 1],
    ),
    "a second header": (
        "id,rater1,rater2\nItem,Kim,Lee\na,x,y\nb,x,x\nc,y,y\n",
        "--gold-labels",
        {"labels": "x,y", "drop_votes": ["Kim", "Lee"]},
        [1, 1],
    ),
    "two spellings of a word": (
        rows("votes", [["not sure", "Not_sure", "sure", "sure"]]),
        "--gold-labels",
        {"labels": "not sure,sure"},
        [2, 2],
    ),
    "two spellings of a number": (rows("votes", [["0,5", "0.50", 1, 1]]), "--gold-labels", {"labels": "0.5,1"}, [2, 2]),
    "labels that differ in a sign": (rows("votes", [["A+", "A", "A"]]), "--gold-labels", {"labels": "A+,A"}, [1, 2]),
    "other marks": (rows("votes", [["a", "a", "b", "--", "N.A.", "."]]), "--drop-vote", {"labels": "a,b"}, [2, 1]),
    "a split by another name": (
        "id,set,yes,no\na,train,1,2\nb,test,2,1\n",
        "split=set",
        {"columns": "split=set"},
        [2, 1],
    ),
    "a nested split": (
        [
            {"id": part, "meta": {"split": part}, "votes": [*votes]}
            for part, votes in (("train", "xxy"), ("test", "xyy"))
        ],
        "split=meta.split",
        {"columns": "split=meta.split"},
        [1, 2],
    ),
    "a record with two answers": (
        rows("annotations", [[{"label": label, "value": 0.5} for label in "xyy"]]),
        "votes=",
        {"columns": "votes=annotations.label"},
        [1, 2],
    ),
    "records of counts": (
        rows("votes", [[{"label": "x", "count": 7}, {"label": "y", "count": 2}], [{"label": "x", "count": 7}]]),
        "--gold-columns",
        {"columns": "counts=votes"},
        [7, 2],
    ),
    "ticks beside a field that is named as votes are": (
        "item,rater,answer,is_x,is_y\na,k,ok,1,0\na,l,so,0,1\na,m,ok,0,1\na,n,ok,0,0\n",
        "is_x+is_y",
        {"columns": "vote=is_*"},
        [1, 2],
    ),
    "numbered votes": ("id,votes1,votes2\na,1,2\nb,2,2\n", "votes=", {"columns": "votes=votes*"}, [1, 1]),
    "a status of items": (
        "id,yes,no,status\na,1,2,rejected\nb,2,1,ok\n",
        "status=status",
        {"columns": "status=status", "labels": "yes,no"},
        [2, 1],
    ),
    "no header": ("yes,no,yes\nno,no,yes\n", "@row", {"columns": "item=@row,votes=1+2+3"}, [1, 2]),
}


@pytest.mark.parametrize("case", IN_DOUBT)
def test_what_is_in_doubt_is_refused_with_the_flag_that_settles_it(case):
    content, flag, options, first = IN_DOUBT[case]
    with pytest.raises(dnli_bench.InputError) as refusal:
        gold_of(content)
    assert flag in str(refusal.value)
    assert counts_of(gold_of(content, **options))[0] == first


def test_a_refusal_profiles_the_columns():
    with pytest.raises(dnli_bench.InputError) as refusal:
        dnli_bench.load_gold(INPUTS / "exports/demographics.csv")
    assert ['"gender"', "text", "2", '"Man"'] in [line.split() for line in str(refusal.value).splitlines()]


@pytest.mark.parametrize(
    ("content", "labels", "expected"),
    [
        (rows("votes", [[True, False, True], [False]]), ("false", "true"), [[1, 2], [1, 0]]),
        ("id,rater1,rater2\na,True,false\nb,true,TRUE\n", ("false", "TRUE"), [[1, 1], [0, 2]]),
        ("id,rater1,rater2\na,1,2.0\nb,２,2e+00\n", ("1", "2"), [[1, 1], [0, 2]]),
        (
            "id,label1,label2,label3\na,e,n,c\nb,e,e,-\n",
            ("entailment", "neutral", "contradiction"),
            [[1] * 3, [2, 0, 0]],
        ),
        (rows("counts", [{"x": 1, "y": 2}], label="y"), ("x", "y"), [[1, 2]]),
        (f'id,votes\na,"{np.array(["not so", "so", "so"])}"\n', ("not so", "so"), [[1, 2]]),
        ('id,votes\na,"[not so, so, so]"\n', ("not so", "so"), [[1, 2]]),
        (rows("votes", [[0, 1, 1], 0]), ("0", "1"), [[1, 2], [1, 0]]),
        (rows("votes", [["c", "n", "n"]]), ("c", "n"), [[1, 2]]),
        ("item,worker,label\na,NA,x\na,NA,x\na,lee,y\n", ("x", "y"), [[2, 1]]),
        ("id,yes,no,Note,note\na,3,1,fine,ok\n", ("yes", "no"), [[3, 1]]),
    ],
)
def test_votes_as_tools_spell_them(content, labels, expected):
    task = gold_of(content)
    assert (task.labels, counts_of(task), task.warnings) == (labels, expected, ())


@pytest.mark.parametrize(
    "content",
    [
        pd.crosstab(LONG["item"], LONG["label"], margins=True).to_csv(),
        pd.crosstab(LONG["item"], LONG["label"]).to_csv() + ",4,5,3\n",
        "Count of label,Column Labels,,,\n"
        + pd.crosstab(LONG["item"], LONG["label"], margins=True).to_csv().replace("item", "Row Labels"),
    ],
)
def test_a_row_of_totals_is_no_item(content):
    assert counts_of(gold_of(content)) == [[1, 2, 0], [1, 0, 2], [0, 3, 0], [2, 0, 1]]


def test_a_last_row_of_ratings_is_a_total_only_if_it_is_off_the_scale():
    sheet = "id,rater1,rater2\na,0,1\nb,1,0\nc,0,0\n"
    assert [len(gold_of(sheet + last).test) for last in ("d,1,1\n", "d,1,1\nSum,2,2\n")] == [4, 4]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("id,yes,no\na,1,2\nb,l,2\nc,3,0\n", "gold:3"),
        ("id,rater1,rater2,rater1\na,yes,no,no\n", "rater1"),
        ('id,text,yes,no\na,"two\nlines",1,2\nb,one,-1,2\n', "gold:4"),
        ("id,yes,no\na,1,2\n,3,0\n", "gold:3"),
        ("item,worker,label\na,w1,no\na,w2,yes\n#N/A,w1,no\n", "gold:4"),
        ("item,worker,label\na,w1,no\na,w2,yes\n1.23457E+17,w1,no\n", "gold:4"),
        ('id,votes\na,"[0 0]"\nb,"[0 1 1 ... 0 0 1]"\n', "gold:3"),
        ("id,votes\na,\"['yes', 'yes']\"\nb,\"['yes', 'no', 'no\"\n", "gold:3"),
        ("id,rater1,rater2\na,1,2\nb,2,2\nMean,1.5,2\n", "gold:4"),
        ("id,yes,no,unsure\na,1,2,-\nb,0,1,-\nc,1,1,2\n", "unsure"),
        ('{"uid": "a", "counts": {"x": NaN, "y": 2}}', "gold:1"),
    ],
)
def test_a_fault_is_refused_with_its_place(content, place):
    with pytest.raises(dnli_bench.InputError, match=place):
        gold_of(content)


def label_studio(*results):
    return rows("annotations", [[{"completed_by": who, "result": [each]} for who, each in enumerate(results)]], data={})


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (label_studio(*({"from_name": q, "value": {"choices": [q[0]]}} for q in ("tone", "tone", "aim"))), {}, "aim"),
        (label_studio(*({"value": {"start": 0, "end": 3, "labels": [tag]}} for tag in "xxy")), {}, "start"),
        ("id,yes,no,not sure\na,1,2,3\n", {"labels": "yes,no,unsure"}, "not sure"),
        ("item,label,task:status\na,x,REJECTED\na,y,APPROVED\n", {"columns": "vote=label"}, "status=task:status"),
        ("at,who,Q1\n9:00,k,x\n9:05,l,y\n9:09,m,y\n", {"columns": "annotator=who,items=*"}, 'uid "at"'),
        (rows("probs", [{"x": 0.5, "y": 0.5}], n=4), {"columns": "tally=n"}, "tally=@none"),
        ("id,yes,no\na,1,2\nb,2,2\n", {"make_splits": "70,15,15"}, "--make-splits"),
        ("item,label\na,x\na,y\n", {"columns": "vote=label,tally=label"}, "tally"),
        ("id,yes,no\na,1,2\n", {"dev": pd.DataFrame([{"id": "b", "count_0": 1, "count_1": 2}])}, "--gold-labels"),
        ("id,yes,no\na,1,2\n", {"dev": [{"id": "b"}]}, "DataFrame"),
    ],
)
def test_votes_that_may_not_belong_together_are_refused(content, options, named):
    with pytest.raises(dnli_bench.DnliError, match=named):
        gold_of(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("item,worker,label,split\na,k,x,test\na,l,y,Testing\na,m,y,test\n", {}, [1, 2]),
        (rows("counts", [[1, 2, 3]]), {"labels": "a,b,c", "drop_votes": "c"}, [1, 2, 0]),
        ("item,worker,label\na,k,x\na,l,y\na,m,y\na,s,x\na,s,y\n", {"drop_annotators": "s"}, [1, 2]),
    ],
)
def test_each_vote_counts_for_its_own_label_and_item(content, options, expected):
    assert counts_of(gold_of(content, **options)) == [expected]


def test_columns_that_differ_only_in_a_sign_are_never_one_label():
    content = "id,count_A+,count_A-,count_B\na,1,2,4\n"
    with pytest.raises(dnli_bench.InputError, match="--gold-labels"):
        gold_of(content)
    assert counts_of(gold_of(content, columns="counts=count_*", labels="A+,A-,B")) == [[1, 2, 4]]


def test_rounded_percentages_are_no_numbers_of_votes():
    task = gold_of("id,e,n,c\na,33,33,33\nb,67,33,0\n")
    assert (task.test.vote_totals, task.test.human[0]) == (None, pytest.approx([1 / 3] * 3))


def test_all_other_columns_as_votes_leave_the_id_the_text_and_the_split_their_roles():
    task = gold_of("id,text,split,kim,lee\na,one,train,x,x\nb,two,test,x,y\n", columns="votes=*")
    assert (task.train.uids, task.test.texts, counts_of(task)) == (("a",), (("two",),), [[1, 1]])


def test_a_series_of_counts_is_read():
    counts = LONG.groupby("item")["label"].value_counts()
    assert counts_of(dnli_bench.load_gold(counts)) == [[1, 2, 0], [1, 0, 2], [0, 3, 0], [2, 0, 1]]


def test_rows_may_differ_in_their_kind_of_answer_if_both_are_stated():
    content = [{"uid": "a", "counts": {"no": 3}}, {"uid": "b", "votes": ["no", "yes"]}]
    assert counts_of(gold_of(content, columns="counts=counts,votes=votes")) == [[3, 0], [1, 1]]


def test_one_id_with_two_texts_is_two_items_and_a_copy_is_none():
    task = gold_of([{"uid": uid, "text": text, "votes": [*"xyy"]} for uid, text in ("ax", "by", "az", "by")])
    assert task.test.uids == ("a#1", "a#2", "b")


@pytest.mark.parametrize(
    ("content", "options", "order"),
    [
        (rows("votes", [["yes", "no", "no"]]), {}, None),
        (rows("votes", [["yes", "no", "no"]]), {"labels": "yes,no"}, ("yes", "no")),
        ("id,count_yes,count_no\nu0,1,2\n", {}, ("yes", "no")),
        (rows("votes", [[10, 9, 9]]), {}, ("9", "10")),
        ("id,count_2,count_1\nu0,1,2\n", {}, None),
    ],
)
def test_a_plain_list_needs_one_order(content, options, order):
    task = gold_of(content, **options)
    if order is None:
        with pytest.raises(dnli_bench.InputError, match="--label-order"):
            dnli_bench.score({"u0": [1, 0]}, task)
    else:
        assert (task.labels, dnli_bench.score({"u0": [1, 0]}, task).tasks["custom"].n) == (order, 1)


def test_train_rows_are_a_part_of_their_own():
    marks = ["Training", "validation", "test", "test"]
    task = gold_of([{"uid": number, "votes": [0] + [1] * number, "split": mark} for number, mark in enumerate(marks)])
    assert (task.train.uids, task.dev.uids, task.test.uids) == (("0",), ("1",), ("2", "3"))
    assert np.bincount(task.everything.votes.item).tolist() == [1, 2, 3, 4]


def test_gold_of_only_train_rows_is_described_but_not_scored(cli):
    gold = write_jsonl("gold", rows("counts", [{"x": 1, "y": 2}], split="train"))
    assert cli("tasks", "describe", "--gold", gold, "--format", "json").json["tasks"]["custom"]["votes"] == 3
    assert cli("baseline", "chance", "--gold", gold).code == 1
    with pytest.raises(dnli_bench.InputError, match="--gold-train"):
        dnli_bench.score({"u0": [1, 0]}, dnli_bench.load_gold(gold))


def test_gold_of_only_dev_rows_is_scored_under_any_split_and_never_fitted_on(cli):
    run, gold = INPUTS / "exports/dev-only-run.jsonl", INPUTS / "exports/dev-only.jsonl"
    assert cli("score", run, "--gold", gold, "--format", "json").value() == pytest.approx(0.183908, abs=1e-6)
    assert "human_votes" not in cli("tasks", "export", "--gold", gold).out
    assert cli("baseline", "recalibration", "--from", run, "--gold", gold).code != 0


def test_made_splits_ignore_the_order_of_rows_and_keep_a_text_in_one_part():
    texts = [f"Text {number % 180}" + "!" * (number // 180) for number in range(200)]
    content = [{"uid": number, "text": text, "votes": ["a", "b", "b"]} for number, text in enumerate(texts)]
    task = gold_of(content, make_splits="70,15,15")
    parts = [{text.strip("!") for (text,) in part.texts} for part in (task.train, task.dev, task.test)]
    assert (sum(map(len, parts)), len(task.everything)) == (180, 200)
    assert [len(task.train), len(task.dev), len(task.test)] == pytest.approx([140, 30, 30], abs=1)
    random.Random(0).shuffle(content)
    assert gold_of(content, make_splits=(70, 15, 15)).full.uids == task.full.uids
    assert gold_of(content, make_splits="70,15,15", split_seed=1).full.uids != task.full.uids


@pytest.mark.parametrize("sizes", ["70,30", "70,20,20", "100,0,0", "a,b,c"])
def test_made_splits_need_three_percentages(sizes):
    with pytest.raises(dnli_bench.UsageError, match="--make-splits"):
        gold_of(rows("votes", [[0, 1, 1]]), make_splits=sizes)


@pytest.mark.parametrize("texts", ["abcd", [None] * 4, [None, *"bcd"], ["a", "", "c", "d"]])
def test_an_export_never_has_the_votes_of_a_test_item_that_dev_repeats(cli, texts):
    items = [{"uid": n, "counts": {"x": n, "y": 9}, "text": text} for n, text in enumerate(texts)]
    files = ["--gold", write_jsonl("test", items[:3]), "--gold-dev", write_jsonl("dev", items[1:])]
    exported = [json.loads(line) for line in cli("tasks", "export", *files).out.splitlines()]
    assert [row["human_votes"] for row in exported if "human_votes" in row] == [{"x": 3, "y": 9}]


def test_ids_that_are_texts_become_digests_and_predictions_may_use_either(cli):
    Path("gold.csv").write_text("text,yes,no\nmy secret,3,1\nanother,0,4\n")
    Path("run.csv").write_text("uid,yes,no\nmy secret,0.75,0.25\nanother,0,1\n")
    flags = ["--gold", "gold.csv", "--gold-columns", "item=text"]
    assert cli("score", "run.csv", *flags, "--format", "json").value("tvd") == pytest.approx(0)
    assert cli("baseline", "chance", *flags, "--format", "json").value("tvd") == pytest.approx(0.375)
    assert "secret" not in Path("chance.jsonl").read_text() + Path("chance.meta.json").read_text()
    assert "secret" not in str([json.loads(line)["uid"] for line in cli("tasks", "export", *flags).out.splitlines()])


def test_an_id_that_is_a_sentence_without_spaces_becomes_a_digest():
    assert gold_of("id,yes,no\n这是一个私人的句子。,1,2\n").test.uids[0].isascii()


def test_a_dropped_annotator_changes_the_gold_and_its_fingerprint():
    content = "item,worker,age,label\na,kim,30,no\na,lee,40,yes\na,sam,,yes\nb,lee,40,no\n"
    whole, task = gold_of(content), gold_of(content, drop_annotators=["lee"])
    assert (counts_of(task), task.votes.annotators, task.data != whole.data) == ([[1, 1]], ("kim", "sam"), True)
    assert whole.annotator_field("age") == {"kim": "30", "lee": "40"}
    with pytest.raises(dnli_bench.UsageError, match="Lea"):
        gold_of(content, drop_annotators="Lea")
    with pytest.raises(dnli_bench.UsageError, match="who voted"):
        gold_of(rows("votes", [[0, 1, 1]]), drop_annotators="kim")


def test_keep_takes_any_of_a_fields_values_and_refuses_one_that_no_row_has():
    content = [{"uid": n, "lang": lang, "votes": [*"xyy"]} for n, lang in enumerate(["en", "de", "fr"])]
    assert gold_of(content, keep=["lang=en", "lang=fr"]).test.uids == ("0", "2")
    with pytest.raises(dnli_bench.InputError, match="--keep"):
        gold_of(content, keep={"lang": "eng"})


def test_a_data_frame_is_read_as_its_file_is():
    frame = pd.DataFrame({"idx": [7, 5], "rater1": [1, 2], "rater2": [2, np.nan], "rater3": [2, 2]}, index=[1, 0])
    frame.to_csv("gold.csv")
    for task in map(dnli_bench.load_gold, (frame, frame.set_index("idx"), "gold.csv")):
        assert (task.test.uids, counts_of(task)) == (("5", "7"), [[0, 2], [1, 2]])


def test_predictions_with_no_ids_can_be_numbered_like_their_gold():
    task = gold_of("yes,no\n3,1\n1,1\n", columns="item=@row")
    Path("run").write_text("yes,no\n0.75,0.25\n0.5,0.5\n")
    run = dnli_bench.read_predictions("run", columns="uid=@row,probs=yes+no")
    assert dnli_bench.score(run, task).tasks["custom"].metrics["tvd"].value == 0


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("uid,label\nu0,2\nu1,1\n", None),
        ('{"u0": 2, "u1": "1"}', None),
        ("uid,label,answer\nu0,1,2\nu1,1,1\n", "label=answer"),
    ],
)
def test_a_hard_label_is_a_one_hot_row(content, columns):
    task = gold_of(rows("votes", [[1, 2, 2, 2], [1, 2]]))
    Path("run").write_text(content)
    result = dnli_bench.score(dnli_bench.read_predictions("run", columns=columns), task)
    assert result.tasks["custom"].metrics["tvd"].value == pytest.approx((0.25 + 0.5) / 2)


@pytest.mark.parametrize(
    ("content", "said"), [("uid,label\nu0,2\nu1,3\n", "run:3"), ("uid,label,answer\nu0,1,2\nu1,1,1\n", "label=")]
)
def test_a_hard_label_that_is_unknown_or_may_be_the_gold_is_refused(content, said):
    task = gold_of(rows("votes", [[1, 2, 2, 2], [1, 2]]))
    Path("run").write_text(content)
    with pytest.raises(dnli_bench.InputError, match=said):
        dnli_bench.score("run", task)


@pytest.mark.parametrize("flag", ["--gold", "--gold-dev", "--gold-train"])
def test_a_second_gold_file_is_a_usage_error(cli, flag):
    assert cli("tasks", "describe", flag, "a.csv", flag, "b.csv").code == 2


def test_a_file_over_the_limit_is_refused_from_its_size():
    Path("gold").touch()
    os.truncate("gold", (1 << 30) + 1)
    tracemalloc.start()
    with pytest.raises(dnli_bench.InputError, match="1,024 MiB"):
        dnli_bench.load_gold("gold")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


def test_a_field_that_appears_late_in_a_long_file_is_read():
    content = [*rows("votes", [["no", "yes", "no"]] * 1500), {"uid": "z", "votes": ["no"], "topic": "late"}]
    assert gold_of(content).item_field("topic") == {"z": "late"}


@pytest.mark.parametrize(
    ("name", "sizes", "people"), [("HS-Brexit", (784, 168, 168), 6), ("CSC", (5496, 694, 704), 872)]
)
def test_lewidi_keeps_its_annotators_and_its_train_part(shared, name, sizes, people):
    test, dev, train = (next((shared / "corpora/lewidi").glob(f"{name}_{part}.*")) for part in ("test", "dev", "train"))
    task = dnli_bench.load_gold(test, dev=dev, train=train, ordinal=True)
    assert (len(task.train), len(task.dev), len(task.test)) == sizes
    assert (len(task.votes.annotators), len(task.labels)) == (people, 2 if people == 6 else 6)
    votes, published = task.test.votes, json.loads(test.read_text())[task.test.uids[0]]
    assert [votes.annotators[who] for who in votes.annotator[votes.item == 0]] == published["annotators"].split(",")


MULTI_LABEL = {
    "a list in one vote": rows("annotations", [{"w1": ["joy", "fear"], "w2": ["joy"]}]),
    "joined labels in one vote": "item,worker,label\na,w1,joy|fear\na,w2,joy\nb,w1,fear\nb,w2,joy\n",
    "a probability for each": rows("probs", [{"joy": 0.9, "fear": 0.8}]),
    "several choices": rows("annotations", [[{"result": [{"value": {"choices": ["joy", "fear"]}}]}]]),
}


@pytest.mark.parametrize("case", MULTI_LABEL)
def test_multi_label_gold_is_refused_as_such(case):
    with pytest.raises(dnli_bench.InputError, match="multi-label"):
        gold_of(MULTI_LABEL[case])


@pytest.fixture
def twins():
    """Dev and test files with the same ids, and a run for each that is exactly right."""
    for name, votes in (("dev", [[3, 1], [1, 1]]), ("test", [[0, 4], [1, 3]])):
        write_jsonl(f"gold-{name}.jsonl", rows("counts", [dict(zip("ab", each, strict=True)) for each in votes]))
        write_jsonl(f"run_{name}.jsonl", rows("counts", votes))
    return ["--gold", "gold-test.jsonl", "--gold-dev", "gold-dev.jsonl", "--split", "full", "--format", "json"]


def test_dev_predictions_are_told_from_test_predictions_with_the_same_ids(cli, twins):
    dev, test = read_jsonl("run_dev.jsonl"), read_jsonl("run_test.jsonl")
    by_split = write_jsonl("a.jsonl", test + [row | {"split": "dev"} for row in dev])
    by_uid = write_jsonl("b.jsonl", test + [row | {"uid": f"dev:{row['uid']}"} for row in dev])
    for files in ([by_split], [by_uid], ["run_test.jsonl", "run_dev.jsonl"]):
        assert cli("score", *files, *twins).value("tvd") < 1e-12
    unmarked = cli("score", write_jsonl("c.jsonl", dev), write_jsonl("d.jsonl", test), *twins)
    assert (unmarked.code, '"split": "dev"' in unmarked.err) == (1, True)


def test_the_test_file_cannot_be_its_own_dev_split(cli, twins):
    assert cli("tasks", "describe", "--gold", "gold-test.jsonl", "--gold-dev", "./gold-test.jsonl").code == 2


def test_a_scale_runs_in_numeric_or_stated_order():
    def wasserstein(counts, probs, **options):
        task = gold_of(rows("counts", [counts]), ordinal=True, **options)
        return dnli_bench.score({"u0": probs}, task).tasks["custom"].metrics["wasserstein"].value

    assert wasserstein({"10": 1, "8": 0, "9": 0}, {"8": 1, "9": 0, "10": 0}) == pytest.approx(2)
    counts, probs = {"high": 1, "low": 0, "mid": 0}, {"low": 0.5, "mid": 0.5, "high": 0}
    assert wasserstein(counts, probs, labels="low,mid,high") == pytest.approx(1.5)
    assert wasserstein({"e": 1}, [0, 0, 1], labels="n,e,c") == pytest.approx(1)
    with pytest.raises(dnli_bench.UsageError, match="--gold-labels"):
        wasserstein(counts, probs)
    assert wasserstein({"0": 1, "0.5": 0, "2": 0}, {"0": 0, "0.5": 0, "2": 1}) == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("HS-Brexit", ("text",), {"n": 168, "jsd": 0.36371, "manhattan": 0.80560}),
        (
            "Paraphrase",
            ("premise", "hypothesis"),
            {"n": 50, "jsd": 0.62616, "manhattan": 1.50909, "wasserstein": 3.13545},
        ),
        ("CSC", ("premise", "hypothesis"), {"n": 704, "manhattan": 1.07765, "wasserstein": 1.34549}),
    ],
)
def test_lewidi_scores_as_it_is(shared, name, fields, expected):
    task = dnli_bench.load_gold(shared / f"corpora/lewidi/{name}_test.json", ordinal=True)
    uniform = dict.fromkeys(task.test.uids, np.full(len(task.labels), 1 / len(task.labels)))
    found = dnli_bench.score(uniform, task).tasks["custom"]
    values = {"n": found.n} | {key: figure.value for key, figure in found.metrics.items()}
    assert {key: values[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert (task.test.inputs.fields, task.warnings) == (fields, ())


def test_a_lewidi_submission_scores_as_it_is(cli, shared):
    gold, run = shared / "corpora/lewidi/Paraphrase_test.json", shared / "predictions/lewidi/Paraphrase_test_soft.tsv"
    result = cli("score", run, "--gold", gold, "--ordinal", "--format", "json")
    assert (result.value(), result.value("wasserstein")) == pytest.approx((0.469481, 1.605170), abs=1e-6)


def test_varierr_is_refused_as_multi_label(shared):
    for columns in (None, "votes=annotations"):
        with pytest.raises(dnli_bench.InputError, match="multi-label"):
            dnli_bench.load_gold(shared / "corpora/lewidi/VariErrNLI_test.json", columns=columns)


@pytest.mark.parametrize(
    ("name", "items", "votes"), [("base", 234, 1161), ("sim", 229, 1120), ("translate", 222, 1099)]
)
def test_vanias_files_load_with_flags_alone(shared, name, items, votes):
    for columns in (None, "votes=label1+label2+label3+label4+label5"):
        task = dnli_bench.load_gold(
            shared / f"corpora/vania2020/{name}_wiki_test.jsonl", columns=columns, drop_votes="x"
        )
        assert (len(task.test), task.test.vote_totals.sum(), task.labels[0]) == (items, votes, "entailment")


def test_hs_brexit_is_recalibrated_on_its_dev_file(cli, shared):
    """An overconfident reader of the first annotator, in LeWiDi's own format: a file a split, ids from 1 in each."""
    folder = shared / "corpora/lewidi"
    for part in ("dev", "test"):
        items = json.loads((folder / f"HS-Brexit_{part}.json").read_text())
        lists = {
            uid: [0.001, 0.999] if item["annotations"][0] == "1" else [0.999, 0.001] for uid, item in items.items()
        }
        Path(f"{part}.tsv").write_text("".join(f"{uid}\t{probs}\n" for uid, probs in lists.items()))
    gold = ["--gold", folder / "HS-Brexit_test.json", "--gold-dev", folder / "HS-Brexit_dev.json", "--format", "json"]
    after = cli("baseline", "recalibration", "--from", "dev.tsv", "--from", "test.tsv", *gold)
    assert after.value("kl") < cli("score", "test.tsv", *gold).value("kl") / 2


@pytest.mark.parametrize(
    ("last", "is_refused"), [(99, True), (9, True), (-1, True), (-99, True), (0, False), (7, False)]
)
def test_a_surveys_code_for_no_answer_is_not_taken_for_a_step_of_the_scale(last, is_refused):
    votes = enumerate([1, 2, 3, 3, 4, 5, 2, 2, last])
    Path("gold.csv").write_text("item,annotator,vote\n" + "".join(f"i{n // 3},w{n % 3},{vote}\n" for n, vote in votes))
    if is_refused:
        with pytest.raises(dnli_bench.InputError, match=r"gold\.csv:10"):
            dnli_bench.load_gold("gold.csv", ordinal=True)
    task = dnli_bench.load_gold("gold.csv", ordinal=True, drop_votes=[str(last)] * is_refused)
    assert len(task.labels) == 6 - is_refused
