"""Custom gold: what is said about it, what is asked, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
from support import INPUTS, read_jsonl, write_jsonl
from tasks.offers import offered

OWN = INPUTS / "own-data"


def gold_of(content, **options):
    Path("gold").write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return dnli_bench.load_gold("gold", **options)


def counts_of(task):
    return (task.full.human * task.full.vote_totals[:, None]).round().tolist()


def rows(field, values, **more):
    return [{"uid": f"u{number}", field: value, **more} for number, value in enumerate(values)]


@pytest.mark.parametrize(
    "command",
    ["score good.jsonl", "validate good.jsonl", "compare good.jsonl good.jsonl", "tasks export", "tasks describe"],
)
def test_every_command_says_in_one_line_what_it_took(cli, monkeypatch, command):
    monkeypatch.chdir(OWN)
    result = cli(*command.split(), "--gold", "spoilt-votes.jsonl", "--drop-vote", "x")
    assert (result.code, result.err.splitlines()[0]) == (
        0,
        'Read spoilt-votes.jsonl: 6 items, 60 votes; item=uid, votes=votes; 3 labels: "entailment", "neutral", '
        '"contradiction"; left out: 3 votes for "x".',
    )


def test_the_json_says_it_too(cli):
    task = cli("score", OWN / "good.jsonl", "--gold", OWN / "long.csv", "--format", "json").json["tasks"]["custom"]
    assert "6 items, 60 votes by 10 annotators; item=item, annotator=annotator, vote=label" in task["read"]
    assert (task["labels"], task["human"]) == (["entailment", "neutral", "contradiction"], None)


ASKED = {
    "MTurk": ((OWN / "mturk.csv").read_text(), [9, 1, 0]),
    "raters by name": ("id,kim,lee\na,no,yes\nb,no,no\n", [1, 1]),
    "a list under another name": (rows("crowd", [["no", "yes", "yes"], ["no", "no"]]), [1, 2]),
    "the gold label beside each vote": (
        "item,worker,label,picked\na,w1,no,no\na,w2,no,yes\nb,w1,yes,yes\nb,w2,yes,yes\n",
        [1, 1],
    ),
    "two fields that could be the vote": (
        "item,worker,answer,rating\na,w1,no,3\na,w2,yes,4\nb,w1,yes,5\nb,w2,yes,3\n",
        [1, 1],
    ),
    "a number that is no label": ("id,cat,dog,year\na,3,1,2020\nb,0,5,2021\n", [3, 1]),
    "a column that spoils an even total": ("id,cat,dog,x\na,3,1,7\nb,0,4,2\nc,2,2,9\n", [3, 1]),
    "a total under another name": ("id,cat,dog,z\na,3,1,4\nb,0,5,5\nc,2,1,3\n", [3, 1]),
    "a label that completes the total": ("id,e,n,c,hmm\na,3,1,0,1\nb,0,5,0,0\nc,1,1,1,2\n", [3, 1, 0, 1]),
    "rows of votes whose numbers could be counts": ("id,text,who,mark\n1,t,7,0\n1,t,8,1\n2,u,9,1\n2,u,7,1\n", [1, 1]),
    "names beside what may be counts": (rows("votes", [[2, 1], [0, 4]], labels=["no", "yes"]), [2, 1]),
    "negative ratings": ("id,kim,lee\na,-1,1\nb,1,1\n", [1, 1]),
    "quoted numbers by name": (rows("annotations", [{"kim": "1", "lee": "2"}, {"kim": "2", "lee": "2"}]), [1, 1]),
    "no id": ([{"text": "a", "votes": [0, 1, 1]}, {"text": "b", "votes": [0, 0]}], [1, 2]),
    "two votes by one person": ("item,worker,label\na,w1,no\na,w1,yes\nb,w1,no\nb,w2,no\n", [1, 1]),
}


@pytest.mark.parametrize("case", ASKED)
def test_a_refusal_gives_the_very_flag_to_paste(case):
    content, first = ASKED[case]
    with pytest.raises(dnli_bench.InputError) as refusal:
        gold_of(content)
    assert counts_of(gold_of(content, columns=offered(str(refusal.value))[0]))[0] == first


DOUBTFUL = {
    "votes=a1+a2+a3": ("id,a1,a2,a3\nx,2,1,1\ny,1,2,1\nz,0,0,4\n", [2, 1, 1]),
    "votes=score1+score2": ("id,score1,score2\nx,2,1\ny,3,3\n", [2, 1]),
    "votes=kim+lee": ("id,kim,lee\nx,2,1\ny,3,3\n", [2, 1]),
    "votes=annotations": (rows("annotations", [{"kim": 2, "lee": 1}, {"kim": 1, "lee": 1}]), [2, 1]),
    "counts=e+n+c+foo": ("id,e,n,c,foo\nx,2,1,0,3\ny,1,1,3,1\n", [2, 1, 0]),
    "counts=cat+dog": ("id,cat,dog,weight\na,3,1,2\nb,0,5,0\nc,1,1,1\n", [3, 1, 2]),
    "counts=yes+no": ("id,yes,no,time\na,3,1,7\nb,0,5,4\nc,1,1,9\n", [3, 1, 7]),
    "votes=kim+lee+sam": ("id,kim,lee,sam\na,0,0,1\nb,0,1,1\nc,1,1,1\nd,1,1,0\n", [0, 0, 1]),
    "counts=votes": (rows("votes", [[2, 1, 0], [0, 0, 3], [1, 1, 1]]), [1, 1, 1, 0]),
    "votes=crowd": (rows("labels", [["a", "a", "b"]], crowd=["b", "a", "b"]), [2, 1]),
}


@pytest.mark.parametrize("other_reading", DOUBTFUL)
def test_a_released_reading_stands_with_a_warning_that_names_the_other(other_reading):
    content, first = DOUBTFUL[other_reading]
    task = gold_of(content)
    assert counts_of(task)[0] == first
    assert f"--gold-columns {other_reading}" in task.warnings[0]


@pytest.mark.parametrize("other", ["n_annotators", "mean_age"])
def test_bookkeeping_beside_the_counts_of_nli_is_left_out_without_a_warning(other):
    task = gold_of(f"id,e,n,c,{other}\nx,2,1,0,31\ny,1,1,3,25\n")
    assert (counts_of(task), list(task.warnings)) == ([[2, 1, 0], [1, 1, 3]], [])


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


TICKS = {
    "lists of labels that apply": rows("labels", [["joy"], ["joy", "fear"], ["anger"]]),
    "ticked columns": "id,joy,fear,anger\na,1,1,0\nb,0,1,0\nc,0,0,1\nd,1,0,0\n",
    "ticks by label": rows("counts", [{"joy": 1, "fear": number % 2, "anger": 0} for number in range(10)]),
}


@pytest.mark.parametrize("case", TICKS)
def test_ticks_are_read_as_votes_with_a_warning_that_they_may_be_multi_label(case):
    task = gold_of(TICKS[case])
    assert set(task.labels) == {"joy", "fear", "anger"}
    assert any("multi-label" in warning and offered(warning) for warning in task.warnings)


@pytest.mark.parametrize("header", ["time,place,person", "count_time,count_place,count_person"])
def test_a_label_named_like_a_measurement_is_read_with_a_warning(header):
    task = gold_of(f"id,{header}\na,3,1,0\nb,1,0,5\nc,2,2,3\n")
    assert (task.labels, counts_of(task)[0]) == (("time", "place", "person"), [3, 1, 0])
    assert "does not look like a label" in task.warnings[0]


@pytest.mark.parametrize("other", ["time", "confidence", "count"])
def test_columns_named_count_are_the_labels_whatever_stands_beside_them(other):
    task = gold_of(f"id,count_time,count_place,count_person,{other}\na,1,1,0,383\nb,2,2,0,385\n")
    assert (task.labels, counts_of(task)) == (("time", "place", "person"), [[1, 1, 0], [2, 2, 0]])


@pytest.mark.parametrize(("opposed", "is_read"), [(0, True), (21, True), (35, False)])
def test_lists_follow_the_order_of_the_votes_unless_a_swap_fits_clearly_better(opposed, is_read):
    task = gold_of(rows("votes", [["yes", "no", "no"], ["yes", "yes", "no"]] * 20))
    right = [[0.4, 0.6], [0.6, 0.4]] * 20
    run = {f"u{number}": probs[::-1] if number < opposed else probs for number, probs in enumerate(right)}
    if is_read:
        result = dnli_bench.score(run, task)
        expected = (opposed * (0.6 - 1 / 3) + (40 - opposed) * (0.4 - 1 / 3)) / 40
        assert result.tasks["custom"].metrics["tvd"].value == pytest.approx(expected)
        assert any("--label-order yes,no" in warning for warning in result.warnings)
    else:
        with pytest.raises(dnli_bench.InputError, match="--label-order"):
            dnli_bench.score(run, task)


@pytest.mark.parametrize("answer", [{"votes": ["no", "yes", "yes"]}, {"counts": {"no": 1, "yes": 2}}])
def test_an_item_that_was_sampled_twice_keeps_both_its_uids(answer):
    task = gold_of([{"uid": uid, "text": f"Text {uid}", **answer} for uid in "aba"])
    assert task.test.uids == ("a#1", "a#2", "b")
    assert "remove the copies" in task.warnings[0]


@pytest.mark.parametrize(
    ("content", "labels", "expected"),
    [
        (rows("votes", [[True, False, True], [False]]), ("false", "true"), [[1, 2], [1, 0]]),
        ("id,rater1,rater2\na,TRUE,false\nb,True,\n", ("false", "TRUE"), [[1, 1], [0, 1]]),
        ("id,rater1,rater2\na,1,2.0\nb,2,NaN\n", ("1", "2"), [[1, 1], [0, 1]]),
        (
            "id,r_1,label1,label2,label3\na,x,e,n,c\nb,y,e,e,\n",
            ("entailment", "neutral", "contradiction"),
            [[1] * 3, [2, 0, 0]],
        ),
        ("id,label1,worker1,label2,worker2\na,0,w7,1,w8\nb,1,w8,1,w9\n", ("0", "1"), [[1, 1], [0, 2]]),
        ([{"uid": "a", "counts": {"no": 3}}, {"uid": "b", "votes": ["no", "yes"]}], ("no", "yes"), [[3, 0], [1, 1]]),
        (
            "id,e,n,c,year,total\na,1,2,0,2020,3\nb,0,0,4,2021,4\n",
            ("entailment", "neutral", "contradiction"),
            [[1, 2, 0], [0, 0, 4]],
        ),
    ],
)
def test_votes_as_tools_spell_them(content, labels, expected):
    task = gold_of(content)
    assert (task.labels, counts_of(task), task.warnings) == (labels, expected, ())


def test_a_label_may_have_the_name_of_a_role():
    assert gold_of("id,question,answer,judge\na,3,1,1\nb,0,5,0\nc,1,1,3\nd,0,5,0\n").labels == (
        "question",
        "answer",
        "judge",
    )


def test_a_sheet_as_people_type_it():
    task = gold_of("id,rater1,rater2\na,２,2e+00\nb,\u22121,-1.0\nTotal,1,1\n")
    assert (task.labels, counts_of(task)) == (("-1", "2"), [[0, 2], [2, 0]])
    assert "gold:4: left out the last row" in task.warnings[0]
    assert counts_of(
        gold_of("id,text,Worker Id,label\na,b c,w1,no\na,b\xa0c ,w2,yes\n", columns="annotator=WorkerId")
    ) == [[1, 1]]


def test_a_typing_error_does_not_turn_a_label_into_remarks():
    with pytest.raises(dnli_bench.InputError, match=r'gold:3: uid "b".*"l"'):
        gold_of("id,cat,dog,fox\na,1,2,0\nb,l,2,0\nc,3,0,0\n")


def test_one_id_gathers_the_votes_on_two_texts_only_if_it_is_stated():
    content = "id,text,label\na,one,no\na,two,yes\n"
    with pytest.raises(dnli_bench.InputError, match=r"gold:3: .*another text on line 2"):
        gold_of(content, columns="vote=label")
    task = gold_of(content, columns="item=id,vote=label")
    assert (counts_of(task), offered(task.warnings[0])) == ([[1, 1]], ["item=id+text,vote=label"])


def test_spoilt_votes_are_named_and_an_item_with_no_other_is_left_out():
    content = rows("votes", [["e", "n", "x"], ["c", "X"], ["x"]])
    assert "--drop-vote" in gold_of(content).warnings[0]
    task = gold_of(content, drop_votes="x")
    assert counts_of(task) == [[1, 1, 0], [0, 0, 1]]
    assert task.read.endswith('left out: 2 votes for "x", 1 vote for "X", 1 item with no vote.')
    assert task.data != gold_of(content).data


def test_training_rows_are_not_scored_beside_test_rows():
    marks = ["train", "validation", "test", "test"]
    task = gold_of([{"uid": number, "votes": [0, 1], "split": mark} for number, mark in enumerate(marks)])
    assert (task.dev.uids, task.test.uids) == (("1",), ("2", "3"))
    assert '1 item of the split "train"' in task.warnings[0]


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
    assert "unevenly" in gold_of(rows("votes", [[1, 2, 5]]), ordinal=True).warnings[0]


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
