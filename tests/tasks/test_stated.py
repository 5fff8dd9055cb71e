"""What the user states wins, and every flag that is offered has been tried."""

import csv
import os
import re
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dnli_bench
from support import INPUTS, write_jsonl
from tasks.offers import offered

LABELS = [("yes", "no"), ("entailment", "neutral", "contradiction"), ("1", "2", "3")]
PEOPLE = ("kim", "lee", "sam")
NAMES = st.sampled_from(
    [
        *("status", "AssignmentStatus", "n", "votes", "count", "counts", "probs", "label", "labels", "answer", "id"),
        *("uid", "item", "text", "premise", "hypothesis", "annotator", "worker", "total", "rater4", "weight", "split"),
        *(
            "majority_label",
            "annotations",
            "soft_label",
            "crowd.status",
            "entailment",
            "count_yes",
            "a+b",
            "1=low, 5=high",
        ),
    ]
) | st.text("abc_. é", min_size=1, max_size=6).filter(lambda name: name == name.strip())
WORDS = [
    "rejected",
    "approved",
    "draft",
    "dev",
    "test",
    "train",
    "Total",
    "mean",
    "yes",
    "x",
    "-",
    "",
    "two words here",
]
CELLS = st.sampled_from(
    [st.integers(0, 4), st.sampled_from(WORDS), st.lists(st.sampled_from(["yes", "no"]), max_size=3)]
)

LAYOUTS = {
    "item=key,annotator=by,vote=pick": lambda v, _: [{"by": who, "pick": vote} for who, vote in v.items()],
    "item=key,vote=pick": lambda v, _: [{"pick": vote} for vote in v.values()],
    "item=key,vote=pick,counts=times": lambda v, _: [{"pick": k, "times": n} for k, n in Counter(v.values()).items()],
    "item=key,votes=crowd": lambda v, _: [{"crowd": list(v.values())}],
    "item=key,votes=kim+lee+sam": lambda v, _: [dict.fromkeys(PEOPLE) | v],
    "item=key,counts=tally": lambda v, labels: [{"tally": {k: [*v.values()].count(k) for k in labels}}],
}


@st.composite
def files(draw, most_added):
    """Return a layout's flag, its rows with some further columns, and each item's votes by label."""
    columns, labels = draw(st.sampled_from(list(LAYOUTS))), draw(st.sampled_from(LABELS))
    item = st.dictionaries(st.sampled_from(PEOPLE), st.sampled_from(labels), min_size=1)
    votes = [dict(zip(PEOPLE, labels, strict=False)), *draw(st.lists(item, min_size=1, max_size=5))]
    rows = [{"key": f"u{n}", **row} for n, each in enumerate(votes) for row in LAYOUTS[columns](each, labels)]
    for name in draw(st.lists(NAMES, min_size=1, max_size=most_added, unique_by=str.casefold)):
        assume(name not in rows[0])
        cell, is_first = draw(CELLS), draw(st.booleans())
        rows = [{name: draw(cell)} | row if is_first else row | {name: draw(cell)} for row in rows]
    return columns, rows, {f"u{n}": Counter(each.values()) for n, each in enumerate(votes)}


def write(rows, as_table):
    if not as_table:
        return write_jsonl("gold", rows)
    with Path("gold").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return Path("gold")


def votes_of(split):
    counts = (split.human * split.vote_totals[:, None]).round().tolist()
    labels = split.inputs.labels
    return {uid: +Counter(dict(zip(labels, row, strict=True))) for uid, row in zip(split.uids, counts, strict=True)}


def gold_of(content, **options):
    Path("gold").write_text(content, "utf-8")
    return dnli_bench.load_gold("gold", **options)


def scored(task):
    """Return all that decides a score: the dev items, and each test item's votes and majority label."""
    majority = [task.labels[index] for index in task.test.majority]
    return task.dev.uids, votes_of(task.test), majority


@settings(max_examples=300)
@given(files(most_added=2), st.booleans())
def test_with_the_roles_stated_no_other_column_changes_anything_by_its_name_alone(file, as_table):
    columns, rows, expected = file
    own_fields = set(re.findall(r"[=+](\w+)", columns))
    bare_rows = [{name: cell for name, cell in row.items() if name in own_fields} for row in rows]
    bare = dnli_bench.load_gold(write(bare_rows, as_table), columns=columns)
    task = dnli_bench.load_gold(write(rows, as_table), columns=columns)
    # The releases took these two columns where their values bear out their names, so they are taken with a warning.
    evidence = {"split": ("split", ("dev", "test", "train")), "label": ("majority_label", bare.labels)}
    for role, (name, values) in evidence.items():
        if scored(task) != scored(bare) and any(str(row.get(name)) in values for row in rows):
            flags = [flag for flag in offered(" ".join(task.warnings)) if f"{role}=@none" in flag]
            columns = flags[0] if flags else columns
            task = dnli_bench.load_gold("gold", columns=columns)
    assert votes_of(task.test) == expected
    assert scored(task) == scored(bare)


@pytest.mark.parametrize(
    ("name", "cells", "is_taken"),
    [
        ("split", ("dev", "test", "test"), True),
        ("split", ("dev", "", ""), True),
        ("split", ("left", "right", "left"), False),
        ("majority_label", ("yes", "yes", "yes"), True),
        ("majority_label", ("yes", "unsure", "yes"), False),
    ],
)
def test_an_unstated_split_or_majority_is_taken_only_on_its_values_and_can_be_turned_off(name, cells, is_taken):
    bare = gold_of("id,kim,lee\na,no,yes\nb,no,yes\nc,yes,no\n", columns="votes=kim+lee")
    content = "id,kim,lee,{}\na,no,yes,{}\nb,no,yes,{}\nc,yes,no,{}\n".format(name, *cells)
    task = gold_of(content, columns="votes=kim+lee")
    assert (scored(task) != scored(bare), bool(task.warnings)) == (is_taken, is_taken)
    if is_taken:
        confirmed, ignored = (gold_of(content, columns=columns) for columns in offered(task.warnings[0]))
        assert (scored(confirmed), scored(ignored), ignored.warnings) == (scored(task), scored(bare), ())


@settings(max_examples=60)
@given(
    files(most_added=3), st.booleans(), st.sampled_from(["key", "id"]), st.sampled_from(["pick", "label", "it's 1+1"])
)
def test_every_flag_that_is_offered_works_when_pasted(file, as_table, key, pick):
    renamed = {"key": key, "pick": pick}
    path = write([{renamed.get(name, name): cell for name, cell in row.items()} for row in file[1]], as_table)
    try:
        messages = dnli_bench.load_gold(path).warnings
    except dnli_bench.InputError as refusal:
        messages = [str(refusal)]
        assert len(offered(messages[0])) <= 3
    flags = [columns for message in messages for columns in offered(message)]
    assume(flags)
    for columns in flags:
        assert len(dnli_bench.load_gold(path, columns=columns).test)


def test_a_refusal_profiles_the_columns_and_leaves_out_facts_about_the_annotator():
    with pytest.raises(dnli_bench.InputError) as refusal:
        dnli_bench.load_gold(INPUTS / "exports/demographics.csv")
    assert ['"gender"', "text", "2", '"Man"'] in [line.split() for line in str(refusal.value).splitlines()]
    assert offered(str(refusal.value)) == ["item=instance_id,annotator=user_id,vote=rudeness"]


def test_a_table_with_no_header_keeps_its_first_row():
    content = "yes,no,yes\nno,no,yes\nyes,yes,no\n"
    with pytest.raises(dnli_bench.InputError) as refusal:
        gold_of(content)
    task = gold_of(content, columns=offered(str(refusal.value))[0])
    assert votes_of(task.test) == {"1": {"yes": 2, "no": 1}, "2": {"yes": 1, "no": 2}, "3": {"yes": 2, "no": 1}}


def test_predictions_with_no_ids_can_be_numbered_like_their_gold():
    task = gold_of("yes,no\n3,1\n1,1\n", columns="item=@row")
    Path("run").write_text("yes,no\n0.75,0.25\n0.5,0.5\n")
    run = dnli_bench.read_predictions("run", columns="uid=@row,probs=yes+no")
    assert dnli_bench.score(run, task).tasks["custom"].metrics["tvd"].value == 0


SPLIT = "id,split,kim,lee\na,dev,no,yes\nb,test,no,no\nc,test,yes,yes\n"


def test_a_split_column_that_is_not_stated_still_splits_but_is_asked_about():
    task = gold_of(SPLIT, columns="votes=kim+lee")
    confirmed, ignored = (gold_of(SPLIT, columns=columns) for columns in offered(task.warnings[0]))
    assert [(each.dev.uids, each.warnings) for each in (confirmed, ignored)] == [(("a",), ()), ((), ())]
    assert task.dev.uids == ("a",)


@pytest.mark.parametrize("marks", [("left", "right", "left"), ("dev", "test", "train")])
def test_a_split_column_that_divides_an_items_votes_is_not_the_split(marks):
    rows = "".join(f"a,{mark},{vote}\n" for mark, vote in zip(marks, ("no", "no", "yes"), strict=True))
    assert votes_of(gold_of(f"id,split,pick\n{rows}", columns="item=id,vote=pick").test) == {"a": {"no": 2, "yes": 1}}


@pytest.mark.parametrize(
    ("columns", "no_votes", "warns"),
    [
        (None, 1, True),
        ("item=item,vote=label", 2, True),
        ("item=item,vote=label,status=status", 1, False),
        ("status=@none", 2, False),
    ],
)
def test_a_status_outside_a_platforms_export_never_drops_a_vote_silently(columns, no_votes, warns):
    task = gold_of("item,worker,label,status\na,w1,no,ok\na,w2,no,Rejected\na,w3,yes,ok\n", columns=columns)
    assert (votes_of(task.test)["a"]["no"], bool(task.warnings)) == (no_votes, warns)


@pytest.mark.parametrize("mark", ["-", "null", "NaN", "#N/A"])
def test_a_mark_for_no_vote_is_a_label_where_it_is_declared(mark):
    content = f"id,rater1,rater2,rater3\na,{mark},x,y\nb,{mark},{mark},x\n"
    assert votes_of(gold_of(content, labels=["x", "y", mark]).test)["b"] == {mark: 2, "x": 1}
    undeclared = gold_of(content)
    assert (votes_of(undeclared.test)["b"], f'3 votes for "{mark}"' in undeclared.read) == ({"x": 1}, True)


def test_columns_named_plus_and_minus_can_be_stated():
    assert votes_of(gold_of("id,+,-\na,3,1\n", columns="counts=++-").test) == {"a": {"+": 3, "-": 1}}


@pytest.mark.parametrize(
    ("last", "items"), [("Mean,3.67,6.3", 3), ("total,11,19", 3), ("total,1,9", 4), ("all,2,8", 4)]
)
def test_a_last_row_is_left_out_only_if_it_sums_up_the_others(last, items):
    task = gold_of(f"id,yes,no\nkind,9,1\ncruel,0,10\nlazy,2,8\n{last}\n")
    assert (len(task.test), "gold:5" in task.warnings[0]) == (items, True)


@pytest.mark.parametrize(
    ("rows", "rival"),
    [
        ([{"pairID": "a", "id": 1, "votes": [0, 1]}], "item=id"),
        ([{"uid": "a", "text": "one", "sentence": "two", "votes": [0, 1]}], "text=sentence"),
        ([{"uid": "a", "counts": {"x": 1, "y": 1}, "probs": {"x": 0.9, "y": 0.1}}], "probs=probs"),
        ([{"item": "a", "rating": n % 2, "tone": n // 2} for n in range(4)], "vote=tone"),
    ],
)
def test_of_two_fields_for_one_role_the_released_one_is_taken_with_a_flag_for_the_other(rows, rival):
    assert rival in offered(" ".join(dnli_bench.load_gold(write_jsonl("gold", rows)).warnings))


def test_fields_that_agree_raise_no_doubt(shared):
    assert dnli_bench.load_gold(shared / "data/chaosnli/chaosNLI_snli.jsonl").warnings == ()


def test_gold_of_only_dev_rows_is_scored_under_any_split_and_never_fitted_on(cli):
    run, gold = INPUTS / "exports/dev-only-run.jsonl", INPUTS / "exports/dev-only.jsonl"
    result = cli("score", run, "--gold", gold, "--format", "json")
    assert (result.value(), "only dev rows" in result.json["warnings"][0]) == (pytest.approx(0.183908, abs=1e-6), True)
    assert "human_votes" not in cli("tasks", "export", "--gold", gold).out
    assert cli("baseline", "recalibration", "--from", run, "--gold", gold).code != 0


@pytest.mark.parametrize("flag", ["--gold", "--gold-dev"])
def test_a_second_gold_file_is_a_usage_error(cli, flag):
    result = cli("tasks", "describe", flag, "a.csv", flag, "b.csv")
    assert (result.code, f"{flag} is given more than once" in result.err) == (2, True)


def test_a_file_over_the_limit_is_refused_from_its_size():
    Path("gold").touch()
    os.truncate("gold", (1 << 30) + 1)
    tracemalloc.start()
    with pytest.raises(dnli_bench.InputError, match="over the limit of 1,024 MiB"):
        dnli_bench.load_gold("gold")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


def test_a_field_that_appears_late_in_a_long_file_is_read():
    rows = [{"uid": n, "votes": ["no", "no"]} for n in range(1500)] + [{"uid": "z", "counts": {"yes": 2, "no": 1}}]
    found = votes_of(dnli_bench.load_gold(write_jsonl("gold", rows)).test)
    assert (len(found), found["7"], found["z"]) == (1501, {"no": 2}, {"yes": 2, "no": 1})


@pytest.mark.parametrize(
    ("answer", "role"), [([0.25, 0.75], "probs"), ([1, 3], "counts"), ([-1.0986122886681098, 0], "logits")]
)
def test_the_flag_offered_for_a_prediction_fits_its_numbers(cli, answer, role):
    write_jsonl("gold", [{"uid": uid, "counts": {"yes": 1, "no": 3}} for uid in "ab"])
    write_jsonl("run", [{"key": uid, "out": {"p": answer}} for uid in "ab"])
    (columns,) = set(offered(cli("score", "run", "--gold", "gold", "--columns", "uid=key").err, "--columns"))
    assert columns == f"uid=key,{role}=out.p"
    assert cli("score", "run", "--gold", "gold", "--columns", columns, "--format", "json").value("tvd") < 1e-12


def test_two_columns_may_share_a_name_only_if_neither_is_used():
    assert votes_of(gold_of("id,yes,no,Note,note\na,3,1,fine,ok\n").test) == {"a": {"yes": 3, "no": 1}}
    with pytest.raises(dnli_bench.InputError, match='two columns are named "rater1"'):
        gold_of("id,rater1,rater2,rater1\na,yes,no,no\n")


def test_names_with_spaces_do_not_make_the_space_the_separator():
    content = "Submission id, Participant id, Status, item, response\ns1, P1, APPROVED, a, yes\n"
    content += "s2, P2, SCREENED OUT, a, yes\ns3, P3, AWAITING REVIEW, a, no\n"
    assert votes_of(gold_of(content).test) == {"a": {"yes": 1, "no": 1}}
