"""What goes in, what comes out, and the page of the docs."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import dnli_bench
from chat_server import ChatServer, first_token
from support import ROOT, write_jsonl


def write_json(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def by_uid(labels):
    return {f"i{item}": label for item, label in enumerate(labels)}


def agreements(found):
    return {name: each["agreement"]["value"] for name, each in found["judges"].items()}


def test_every_form_of_a_judge_gives_the_same_figures(study, truth):
    good, poor = by_uid(truth), by_uid(study.rater(truth, 0.7))
    expected = agreements(study.json(study.answers("good", good.values()), study.answers("poor", poor.values())))
    assert expected["good"] > expected["poor"]
    both = write_json("both.json", {"good": good, "poor": poor})
    wide = study.table("wide.csv", ["uid", "good", "poor"], [[uid, good[uid], poor[uid]] for uid in good])
    shares = {uid: {"No": 0.2, "Yes": 0.2} | {label: 0.8} for uid, label in poor.items()}
    for arguments in [
        [both],
        [wide, "--columns", "label=good+poor"],
        [write_json("good.json", good), write_json("poor.json", shares)],
        [f"good={write_json('one.json', {'x': good})}", "poor=poor.csv"],
        [write_json("mixed.json", {"good": good, "poor": shares})],
    ]:
        assert agreements(study.json(*arguments)) == expected, arguments
    assert list(study.json(both, "--system", "poor")["judges"]) == ["poor"]
    assert set(study.json(both, f"v2={both}")["judges"]) == {"good", "poor", "v2/good", "v2/poor"}
    in_python = dnli_bench.judge({"good": pd.Series(good), "poor": poor}, dnli_bench.load_gold("votes.csv"))
    assert json.loads(json.dumps(in_python.to_dict()))["judges"] == study.json(both)["judges"]


def test_columns_and_items_are_not_taken_for_judges(study):
    study.table("votes.csv", ["item", "annotator", "vote"], [[uid, who, uid] for uid in "123" for who in "ab"])
    one_hot = {uid: {label: float(label == uid) for label in "123"} for uid in "123"}
    for document in [one_hot, {"label": {uid: uid for uid in "123"}}]:
        assert agreements(study.json(write_json("j.json", document))) == {"j": 1}
    study.votes([["No", "Yes"]] * 2)
    assert agreements(study.json(write_json("j.json", {"No": by_uid([1, 0]), "Yes": by_uid([0, 1])}))) == {"j": 1}


def test_an_unknown_label_is_refused_with_its_line_until_it_is_declared_unusable(study, truth, cli):
    answers = study.answers("j", [*truth[:5], "Maybe", *truth[6:]])
    for result in (study.run(answers), cli("score", answers, "--gold", "votes.csv")):
        assert result.code == 1
        assert all(words in result.err for words in ("j.csv:7", "Maybe", "--invalid uniform"))
    found = study.json(answers, "--invalid", "uniform")
    assert (found["judges"]["j"]["unusable"], found["warnings"]) == (1, [])
    assert cli("score", study.answers("j", truth), "--gold", "votes.csv", "--format", "json").value("accuracy") > 0.9


def test_swapped_labels_get_a_warning_under_the_judges_name(study, truth):
    swapped = study.answers("swapped", [{"No": "Yes", "Yes": "No"}[label] for label in truth])
    (warning,) = study.json(swapped, study.answers("right", truth))["warnings"]
    assert warning.startswith("swapped")


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (["j.csv", "--epsilon", "10"], 2, "--epsilon"),
        (["j.csv", "--epsilon", "nan"], 2, "--epsilon"),
        (["j.csv", "j.csv"], 2, "twice"),
        (["runs=?.csv"], 2, "2 runs"),
        (["j.csv", "--html", "j.csv"], 1, "j.csv"),
        (["j.csv", "--html", "votes.csv"], 1, "votes.csv"),
        (["j.csv", "--split", "dev"], 1, "--split"),
        (["stranger.json"], 1, "stranger.json"),
    ],
)
def test_mistakes_are_refused_and_lose_nothing(study, truth, arguments, code, named):
    files = ["votes.csv", study.answers("j", truth), study.answers("k", truth)]
    write_json("stranger.json", {"j": by_uid(truth), "k": {"other": "No"}})
    before = [Path(file).read_bytes() for file in files]
    result = study.run(*arguments)
    assert (result.code, result.out, named in result.err) == (code, "", True)
    assert [Path(file).read_bytes() for file in files] == before


def test_gold_of_shares_has_no_people_and_gold_of_one_number_is_refused(cli, made_up_gold):
    write_jsonl("shares.jsonl", [{"uid": "a", "probs": {"x": 0.75, "y": 0.25}}])
    found = cli("judge", write_json("j.json", {"a": "y"}), "--gold", "shares.jsonl", "--format", "json").json
    assert (agreements(found), found["people"]) == ({"j": 0.25}, None)
    assert cli("judge", "j.json", "--task", "unli").code == cli("judge", "j.json").code == 2


def test_it_needs_only_the_light_install_and_reads_a_pipe(study, truth):
    heavy = ["pandas", "pyarrow", "scipy", "sklearn", "matplotlib", "torch", "openai"]
    program = f"import sys; sys.modules |= dict.fromkeys({heavy}); from dnli_bench.cli.app import main; main()"
    flags = ["judge", "mine=-", "--gold", "votes.csv", "--epsilon", "0.1", "--html", "page.html"]
    answers = json.dumps(by_uid(truth))
    done = subprocess.run([sys.executable, "-c", program, *flags], input=answers, text=True, capture_output=True)
    assert done.stdout.startswith("mine can stand in"), done.stderr


def test_the_docs_go_from_votes_and_a_served_model_to_their_verdict(study, cli):
    page = (ROOT / "docs/judges.md").read_text(encoding="utf-8")
    truth = study.truth(60, ["safe", "unsafe"], [0.7, 0.3])
    rows = [
        [item, who, vote, f"Question {item}?"]
        for who in ("kim", "lee", "max", "noa")
        for item, vote in enumerate(study.rater(truth))
    ]
    study.table("votes.csv", re.search(r"```csv\n(.*)", page)[1].split(","), rows)
    refused = set()

    def answer(request):
        prompt = request["messages"][-1]["content"]
        item = int(re.search(r"Question (\d+)", prompt)[1])
        if item in refused:
            return first_token({"Sorry": 1.0})
        right = re.search(rf"(?m)^([AB])\. {truth[item]}$", prompt)[1]
        return first_token({"A": 0.1, "B": 0.1} | {right: 0.9})

    with ChatServer() as server:
        server.answer = answer
        commands = re.search(r"(?s)```sh\n(.*?)```", page)[1].replace("http://localhost:11434/v1", server.url)
        ask, judge = (shlex.split(line)[1:] for line in commands.splitlines())
        assert cli(*ask).code == 0
        assert cli(*judge).out.splitlines()[0] == re.search(r"(?m)^> (.*)", page)[1]
        refused |= {3, 4}
        assert cli(*ask, "--no-cache").code == 0
    assert cli(*judge, "--format", "json").json["judges"]["llama"]["unusable"] == 2


def test_the_items_that_a_judge_misses_are_listed_from_the_most_voted(study):
    study.votes([list("xxxxyx"), list("xxxxyy"), [None, None, None, "x"]], text=[f"text {at}" for at in range(6)])
    text = study.text(study.answers("j", "yyyyyy"), study.answers("k", "xxxxyx"))
    assert "j misses 4 of 5 such items (3 shown; JSON has all)." in text
    assert "k misses 0 of 5 such items." in text
    assert re.findall(r"i(\d) x \((\d) votes\) y text \1", text) == [("3", "3"), ("0", "2"), ("1", "2")]


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_the_page_fits_its_window_and_users_text_stays_text(study, visit, width, scheme):
    markup = "<img src=x onerror=alert(1)>"
    truth = study.truth(60, [markup, "[bold]x\x1b[31m"])
    texts = [f"<script>alert({item})</script>{'w' * 90}" for item in range(60)]
    study.votes([study.rater(truth) for _ in range(3)], text=texts, topic=[markup, "`b`"] * 30)
    name = f"<b>{'long' * 20}</b>"
    write_json("j.json", {name: by_uid([None, *study.rater(truth, 0.6)[1:]]), "good": by_uid(truth)})
    flags = ["j.json", "--epsilon", 0.2, "--by", "topic"]
    result = study.run(*flags, "--html", "page.html")
    assert (result.code, "\x1b" in result.out, "[bold]x" in result.out) == (0, False, True)
    page = visit("page.html", width=width, color_scheme=scheme)
    verdicts = [each["verdict"] for each in study.json(*flags)["judges"].values()]
    assert page.locator(".verdict").all_inner_texts() == verdicts
    assert page.locator(".recommended").all_inner_texts() == verdicts[:1]
    page.locator("summary").last.click()
    assert "<script>alert(" in page.locator("details").last.inner_text()
    assert f"{name} has 0 missing answers and 1 unusable" in page.inner_text("main")
    assert page.locator("main :is(img, b, script)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
