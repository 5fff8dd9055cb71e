import csv
import json
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnli_bench
from support import HOSTILE, ROOT, in_view, write_jsonl

COLUMNS = "item=item,annotator=annotator,vote=vote"
RTE = "item=orig_id,annotator=!amt_worker_ids,vote=response"
GOLD = ("--gold", "votes.csv", "--gold-columns", COLUMNS)
BY_HAND = [
    *[("a", "kim", 1), ("a", "lee", 1), ("a", "max", 3)],
    *[("b", "kim", 2), ("b", "lee", 3)],
    *[("c", "kim", 3), ("c", "max", 3)],
    ("d", "sam", 1),
]


def write(rows, path="votes.csv", header=("item", "annotator", "vote")):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def study_of(rows, about=None, by=None, **options):
    return dnli_bench.annotators(dnli_bench.load_gold(write(rows), columns=COLUMNS, **options), about, by)


def rows_of(votes):
    """The rows of a table in which everyone votes on every item."""
    return [(f"i{item}", who, vote) for who, cast in votes.items() for item, vote in enumerate(cast)]


def readers(truth, count, random, accuracy=0.9, name="r"):
    return {f"{name}{n}": np.where(random.random(len(truth)) < accuracy, truth, 1 - truth) for n in range(count)}


def flags(study):
    return {name: each.flag for name, each in study.annotators.items() if each.flag}


def rated(random, shift=0.0, annotators=24, items=240):
    """Ratings from 1 to 5, four an item. Annotators with even numbers rate `shift` higher."""
    rows = []
    for item, level in enumerate(random.normal(3, 0.8, items)):
        for who in random.choice(annotators, 4, replace=False):
            rating = level + shift * (who % 2 == 0) + random.normal(0, 0.6)
            rows.append((f"i{item}", f"w{who}", int(np.clip(round(rating), 1, 5))))
    return rows


def sides(count=24):
    return {f"w{who}": {"side": "odd" if who % 2 else "even"} for who in range(count)}


def words(result):
    assert result.code == 0, result.err
    return " ".join(result.out.split())


def test_the_figures_are_those_worked_out_by_hand(cli):
    write(BY_HAND)
    found = cli("annotators", *GOLD, "--ordinal", "--format", "json").json
    kim, sam = found["annotators"]["kim"], found["annotators"]["sam"]
    assert (found["n_annotators"], found["groups"], found["differences"], kim["votes"]) == (4, {}, {}, 3)
    assert kim["agreement"]["value"] == pytest.approx((1 / 2 + 0 + 1) / 3)
    assert (kim["expected"], found["annotators"]["max"]["expected"]) == pytest.approx((1 / 3, 1 / 2))
    assert kim["shares"] == pytest.approx({"1": 1 / 3, "2": 1 / 3, "3": 1 / 3})
    assert kim["offset"] == pytest.approx((-1 - 1 + 0) / 3)
    assert kim["offset_ci"][0] < -2 and kim["agreement"]["ci"][1] > 0.8
    assert (sam["agreement"], sam["expected"], sam["offset"]) == ({"value": None, "ci": None}, None, None)
    assert study_of(BY_HAND, ordinal=True).to_dict() == found
    assert study_of(BY_HAND).annotators["kim"].offset is None


votes_by_pair = st.dictionaries(
    st.tuples(st.integers(0, 7), st.sampled_from("uvwx")), st.sampled_from("abc"), min_size=1
)


@given(votes_by_pair, st.booleans())
def test_agreement_is_what_a_plain_loop_counts(votes, ordinal):
    study = study_of([(*pair, vote) for pair, vote in votes.items()], labels="c,a,b", ordinal=ordinal)
    json.dumps(study.to_dict(), allow_nan=False)
    for name, each in study.annotators.items():
        own = {item: vote for (item, who), vote in votes.items() if who == name}
        others = {item: [vote for (at, who), vote in votes.items() if at == item and who != name] for item in own}
        if shared := [item for item in own if others[item]]:
            same = np.array([[others[at].count(own[item]) / len(others[at]) for at in shared] for item in shared])
            assert (each.agreement.value, each.expected) == pytest.approx((same.diagonal().mean(), same.mean()))
            assert 0 <= each.agreement.ci[0] <= each.agreement.value <= each.agreement.ci[1] <= 1
        assert [sum(row.values()) for row in each.confusion.values()] == pytest.approx([1] * len(each.confusion))


def test_no_figure_depends_on_the_order_of_rows_or_labels():
    rows, random = rated(np.random.default_rng(0)), np.random.default_rng(1)
    first = study_of(rows, sides(), "side", labels="1,2,3,4,5")
    second = study_of([rows[at] for at in random.permutation(len(rows))], sides(), "side", labels="4,2,5,1,3")
    assert first.aggregate() == second.aggregate()
    assert (first.differences, first.alpha) == (second.differences, pytest.approx(second.alpha))
    assert (first.annotators, first.groups) == (second.annotators, second.groups)


def test_votes_that_never_vary_do_not_look_certain():
    same = study_of(rows_of(dict.fromkeys("xy", [1, 2] * 20)), ordinal=True).annotators["x"]
    assert same.agreement.ci[0] < 0.95 and same.offset_ci[0] < 0 < same.offset_ci[1]
    assert study_of(rows_of({"x": [1, 2] * 20, "y": [2, 1] * 20})).alpha_ci is None


def test_ties_favour_no_label_and_are_marked():
    rows = study_of(rows_of({"kim": ["no"] * 200, "lee": ["yes"] * 200})).aggregate()
    assert all(row["majority_is_tied"] for row in rows)
    for key in ("majority", "dawid_skene"):
        assert 75 < Counter(row[key] for row in rows)["yes"] < 125


def test_the_confusion_of_a_known_annotator_is_recovered():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=2000)
    harsh = truth * (random.random(2000) < 0.6)
    confusion = study_of(rows_of(readers(truth, 4, random) | {"harsh": harsh})).annotators["harsh"].confusion
    assert (confusion["0"]["0"], confusion["1"]["0"]) == pytest.approx((1, 0.4), abs=0.04)


def test_only_those_whose_votes_say_nothing_are_flagged():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=200)
    odd = {
        "coin": random.integers(2, size=200),
        "loaded": (random.random(200) < 0.75).astype(int),
        "same": [1] * 200,
        "same too": [1] * 200,
        "harsh": truth * (random.random(200) < 0.15),
        "lenient": truth | (random.random(200) < 0.6),
        "inverted": 1 - truth,
        "brief": [1] * 10,
    }
    study = study_of(rows_of(readers(truth, 6, random) | odd))
    assert flags(study) == {"coin": "random", "loaded": "random", "same": "constant", "same too": "constant"}
    assert [study.annotators[name].verdict for name in ("inverted", "brief")] == ["contrary", "unknown"]
    assert study.camps == ()


@pytest.mark.parametrize("rare", [0, 0.01, 0.05])
def test_a_truthful_annotator_on_skewed_data_is_not_flagged(rare):
    random = np.random.default_rng(0)
    truth = (random.random(1000) < rare).astype(int)
    votes = readers(truth, 3, random, accuracy=0.95) | {"truthful": truth, "brief": truth[:60]}
    assert flags(study_of(rows_of(votes))) == {}


def test_nobody_is_flagged_as_random_where_all_is_noise():
    random = np.random.default_rng(0)
    study = study_of(rows_of({f"w{n}": random.integers(3, size=100) for n in range(30)}))
    assert (flags(study), study.camps) == ({}, ())


def test_many_labels_still_show_a_random_voter():
    random = np.random.default_rng(0)
    truth, noise = random.integers(40, size=300), random.integers(40, size=(5, 300))
    votes = {f"r{n}": np.where(random.random(300) < 0.7, truth, noise[n]) for n in range(4)} | {"coin": noise[4]}
    for ordinal in (False, True):
        assert flags(study_of(rows_of(votes), ordinal=ordinal)) == {"coin": "random"}


@pytest.mark.parametrize("view", ["opposite", "unrelated"])
def test_a_minority_is_a_camp_and_a_random_voter_is_in_none(view):
    random = np.random.default_rng(0)
    truth, other, coin = random.integers(2, size=(3, 300))
    minority = readers(1 - truth if view == "opposite" else other, 2, random, name="m")
    study = study_of(rows_of(readers(truth, 7, random) | minority | {"coin": coin}))
    assert [camp.members for camp in study.camps] == [tuple(f"r{n}" for n in range(7)), ("m0", "m1")]
    assert flags(study) == {"coin": "random"}
    assert study.camps[0].within.value == pytest.approx(0.8**2, abs=0.06)


def test_three_camps_are_found():
    random, votes = np.random.default_rng(0), {}
    for name in "abc":
        votes |= readers(random.integers(2, size=400), 3, random, name=name)
    assert [camp.members for camp in study_of(rows_of(votes)).camps] == [tuple(x + n for n in "012") for x in "abc"]


def test_unequal_skill_makes_no_camps():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=2000)
    study = study_of(rows_of(readers(truth, 4, random, 0.97) | readers(truth, 4, random, 0.65, "weak")))
    assert (study.camps, flags(study)) == ((), {})


def test_a_shift_of_half_a_point_is_found_and_measured():
    study = study_of(rated(np.random.default_rng(0), 0.5), sides(), "side", ordinal=True)
    even, odd = study.groups["side"].values()
    assert study.differences["side"].p < 0.001
    assert (even.annotators, even.votes + odd.votes) == (12, 960)
    assert even.offset - odd.offset == pytest.approx(0.5, abs=0.1)


def test_groups_that_saw_different_items_do_not_differ_for_that(cli):
    random, rows = np.random.default_rng(0), []
    for item in range(300):  # the even annotators mostly see the high items
        is_high = item % 2 == 0
        people = random.choice(24, 3, replace=False, p=np.tile([9, 1] if is_high else [1, 9], 12) / 120)
        rows += [(item, f"w{who}", 1 + 2 * is_high + random.integers(3)) for who in people]
    study = study_of(rows, sides(), "side", ordinal=True)
    assert study.groups["side"]["even"].shares["5"] > 4 * study.groups["side"]["odd"].shares["5"]
    assert study.differences["side"].p > 0.05
    apart = [(*row, int(row[1][1:]) % 2) for row in rows if row[0] % 2 == int(row[1][1:]) % 2]
    write(apart, header=("item", "annotator", "vote", "side"))
    assert cli("annotators", *GOLD, "--by", "side", "--format", "json").json["differences"]["side"]["p"] is None


def test_three_against_three_is_too_few_to_tell(cli):
    rows = rated(np.random.default_rng(0), 2, annotators=6)
    write([(*row, int(row[1][1:]) % 2) for row in rows], header=("item", "annotator", "vote", "side"))
    arguments = ("annotators", *GOLD, "--ordinal", "--by", "side")
    assert cli(*arguments, "--format", "json").json["differences"]["side"]["p"] == pytest.approx(2 / 20)
    assert "too few annotators" in words(cli(*arguments))


def test_a_quantity_is_tested_for_a_trend_and_missing_values_are_no_group():
    ages = {f"w{who}": 20 + who + 30 * (who % 2 == 0) for who in range(20)}
    ages |= {"w20": "nan", "w21": "DATA_EXPIRED", "w22": "CONSENT_REVOKED"}
    rows = [(age, who, age if isinstance(age, str) else ["Man", "man.", "Woman"][age % 3]) for who, age in ages.items()]
    about = write(rows, "about.csv", ("Age", "who", "gender"))
    study = study_of(rated(np.random.default_rng(0), 0.8), about, ["Age", "gender"], ordinal=True)
    assert list(study.groups["Age"]) == ["21 to 29", "31 to 39", "50 to 58", "60 to 68"]
    assert list(study.groups["gender"]) == ["Man", "Woman"]
    age = study.differences["Age"]
    assert (age.is_trend, age.p < 0.01, age.p_holm) == (True, True, 2 * age.p)
    assert age.left_out == {"(no value)": 2, "CONSENT_REVOKED": 1, "DATA_EXPIRED": 1}
    with pytest.raises(dnli_bench.InputError, match="1,000"):
        study_of(rated(np.random.default_rng(0)), {f"w{n}": {"pay": f"{n * 100:,}"} for n in range(24)}, "pay")


def test_every_form_of_the_annotators_table_gives_the_same():
    import pandas as pd

    rows = [(item, who[1:], vote) for item, who, vote in rated(np.random.default_rng(0), annotators=6, items=30)]
    about = {str(who): {"children": 5 - who, "side": "ab"[who < 2]} for who in range(6)}
    records = [{"worker_id": int(who), **row} for who, row in about.items()]
    Path("keyed.json").write_text(json.dumps(about))
    Path("list.json").write_text(json.dumps(records[::-1]))
    forms = ["keyed.json", "list.json", write_jsonl("a.jsonl", records), pd.DataFrame(records[::-1])]
    expected = study_of(rows, about, "side").groups
    assert [group.annotators for group in expected["side"].values()] == [4, 2]
    assert [study_of(rows, form, "side").groups for form in forms] == [expected] * 4


@pytest.mark.parametrize(
    ("table", "arguments", "code", "named"),
    [
        ("annotator,side\nkim,a\nlee,b\nkim,b\n", ["--by", "side"], 1, "about.csv:4"),
        ("annotator,side\nx,a\ny,b\n", ["--by", "side"], 1, "kim"),
        ("who,boss,side\nkim,lee,a\nlee,kim,b\n", ["--by", "side"], 1, "boss"),
        ("annotator,side\nkim,\nlee,nan\n", ["--by", "side"], 1, "side"),
        ("annotator,side\nkim,a\n", ["--by", "age"], 1, "side"),
        ("annotator,side\nkim,a\n", [], 2, "--by"),
        ("annotator,side\nkim,a\n", ["--by", "side", "--html", "about.csv"], 1, "about.csv"),
        ("annotator,side\nkim,a\n", ["--by", "side", "--aggregate", "votes.csv"], 1, "votes.csv"),
        ("annotator,side\nkim,a\n", ["--by", "side", "--aggregate", "x", "--html", "./x"], 2, "--html"),
    ],
)
def test_what_is_in_doubt_is_refused_and_no_input_is_lost(cli, table, arguments, code, named):
    before = Path(write(BY_HAND)).read_text()
    Path("about.csv").write_text(table)
    result = cli("annotators", *GOLD, "--about", "about.csv", *arguments)
    assert (result.code, result.out) == (code, "")
    assert named in result.err.partition("error:")[2]
    assert (Path("votes.csv").read_text(), Path("about.csv").read_text()) == (before, table)


def test_gold_that_names_nobody_is_refused(cli):
    Path("counts.csv").write_text("uid,yes,no\na,4,1\nb,0,5\n")
    write_jsonl("lists.jsonl", [{"uid": uid, "votes": ["yes", "no", "no"]} for uid in "ab"])
    for gold in (("--gold", "counts.csv"), ("--gold", "lists.jsonl"), ("--task", "demo")):
        result = cli("annotators", *gold)
        assert (result.code, "annotator=" in result.err) == (1, True)
    assert cli("annotators").code == 2


def test_a_task_file_is_studied_with_all_its_parts_and_without_those_it_drops(cli):
    write(rated(np.random.default_rng(0)))
    made = cli("tasks", "new", "mine", *GOLD, "--make-splits", "50,25,25", "--drop-annotator", "w3")
    assert made.code == 0, made.err
    found = cli("annotators", "--task", "mine.toml", "--format", "json").json
    assert (found["n_items"], found["n_annotators"], "w3" in found["annotators"]) == (240, 23, False)


def test_votes_that_name_nobody_count_only_as_others(cli):
    write([*BY_HAND, ("d", "", 1), ("d", "", 2)])
    found = cli("annotators", *GOLD, "--format", "json").json
    assert (found["n_annotators"], found["n_votes"], found["annotators"]["sam"]["agreement"]["value"]) == (4, 10, 0.5)


@pytest.mark.parametrize(
    ("rows", "said", "unsaid"),
    [
        (BY_HAND, ["too few votes to flag"], ["Nobody is flagged", "No camps", "Offset", "These are"]),
        ([(n, f"w{n % 3}", n % 2) for n in range(30)], ["alpha is undefined", "too few votes"], ["No camps"]),
        (rows_of(dict.fromkeys("xyz", [0, 1] * 15)), ["Nobody is flagged", "cannot be looked for"], ["No camps"]),
        (rows_of(dict.fromkeys("wxyz", [0, 1] * 15)), ["No camps"], ["too few votes", "against"]),
        (
            rows_of(dict.fromkeys("xyzuv", [0, 1] * 15) | {"w": [1, 0] * 15}),
            ["Nobody", "votes against"],
            ["too few votes"],
        ),
        (
            rows_of(dict.fromkeys("xyz", [0, 1] * 25) | {"w": [0] * 50}),
            ["1 annotator is flagged as constant"],
            ["Nobody"],
        ),
    ],
)
def test_the_terminal_and_the_page_say_only_what_holds(cli, rows, said, unsaid):
    write(rows)
    printed = words(cli("annotators", *GOLD, "--html", "page.html"))
    page = Path("page.html").read_text(encoding="utf-8").partition("<h2>")[0]
    for text in (printed, page):
        assert [each for each in said + unsaid if each in text] == said


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_the_page_sorts_fits_and_keeps_text_as_text(cli, visit, width, scheme):
    random = np.random.default_rng(0)
    truth, other = random.integers(2, size=(2, 100))
    votes = readers(truth, 3, random, name=HOSTILE) | readers(other, 3, random, name="x" * 80) | {"few": [0] * 3}
    rows = [(f"={item}", who, ["<b>no", "=yes"][vote], f"<i>{who[:1]}") for item, who, vote in rows_of(votes)]
    write(rows, header=("item", "annotator", "vote", "side"))
    result = cli("annotators", *GOLD, "--by", "side", "--html", "page.html", "--aggregate", "labels.csv")
    assert result.code == 0 and "\x1b" not in result.out
    written = list(csv.reader(Path("labels.csv").read_text(encoding="utf-8").splitlines()))
    assert written[0][:3] == ["uid", "majority", "dawid_skene"] and len(written) == 101
    assert not any(cell.startswith("=") for row in written for cell in row)
    page = visit("page.html", width=width, color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert all(in_view(dot) for dot in page.locator("#plot circle").all()) and page.locator("#plot circle").count() == 7
    assert (page.locator("main script, main b").count(), page.locator("h3").count()) == (0, 2)
    assert page.locator("#people").get_by_text("<script>alert(1)</script>").count() == 3
    for place in (0, -1):
        page.get_by_role("button", name="Votes").click()
        assert page.locator("#people tbody th").all_inner_texts()[place] == "few"


def test_dawid_and_skene_beat_the_majority_on_rte(shared):
    file = shared / "corpora/crowd/rte.standardized.csv"
    with file.open(encoding="utf-8") as lines:
        experts = {row["orig_id"]: row["gold"] for row in csv.DictReader(lines)}
    study = dnli_bench.annotators(dnli_bench.load_gold(file, columns=RTE))
    right = {
        key: sum(row[key] == experts[row["uid"]] for row in study.aggregate()) for key in ("majority", "dawid_skene")
    }
    assert right["dawid_skene"] >= 740 and right["majority"] == pytest.approx(718, abs=8)
    assert (study.n_annotators, study.alpha) == (164, pytest.approx(0.241479, abs=1e-6))


@pytest.mark.parametrize("part", ["train", "test"])
def test_hs_brexit_has_its_two_camps(shared, part):
    study = dnli_bench.annotators(dnli_bench.load_gold(shared / f"corpora/lewidi/HS-Brexit_{part}.json"))
    assert [camp.members for camp in study.camps] == [("Ann1", "Ann2", "Ann3"), ("Ann4", "Ann5", "Ann6")]
    assert flags(study) == {}


def test_csc_is_compared_by_gender(cli, shared):
    folder = shared / "corpora/lewidi"
    about = ("--about", folder / "CSC_annotators_meta.json", "--by", "Gender")
    found = cli("annotators", "--gold", folder / "CSC_test.json", "--ordinal", *about, "--format", "json").json
    assert (list(found["groups"]["Gender"]), found["alpha"]) == (["Female", "Male"], pytest.approx(0.374873, abs=1e-6))
    assert 0 < found["differences"]["Gender"]["p"] <= 1


def test_planted_voters_are_flagged_and_honest_ones_are_not(shared):
    script, random = runpy.run_path(str(ROOT / "scripts/simulate_annotators.py")), np.random.default_rng(0)
    tasks, flagged = script["real_tasks"](shared / "corpora"), {True: [], False: []}
    for name in ("RTE", "CSC"):
        for size in (50, 75, 100, 200) * 2:
            task, kinds = script["planted"](tasks[name], size, random)
            found = dnli_bench.annotators(task).annotators
            for who, kind in kinds.items():
                flagged[kind in script["HONEST"]].append(found[who].flag is not None)
    assert np.mean(flagged[False]) >= 0.9 and np.mean(flagged[True]) <= 0.02
