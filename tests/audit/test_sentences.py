"""Each sentence of the audit's page, on data where it is true and on all the other data here, where it is false."""

import html
import json
import random
import re
from pathlib import Path

import pytest

from audit.made_up import WORDS, coin_flips, planted
from support import write_jsonl


def with_habits(size):
    return [row | {"text": f"{row['text']} habit{row['writer']}"} for row in coin_flips(size, writers=3)]


def of_uneven_ease():
    """The first writer's texts always give their label, the second's never, and the others' half the time."""
    rng, rows = random.Random(0), []
    for number in range(1500):
        label, ease = rng.choice(["yes", "no"]), [1, 0, 0.5, 0.5, 0.5][number % 5]
        words = [*rng.choices(WORDS, k=5), label if rng.random() < ease else rng.choice(["yes", "no"])]
        rows.append({"writer": number % 5, "text": " ".join(words), "label": label})
    return rows


def with_splits(rows, is_test):
    return [row | {"split": "test" if is_test(n, row) else "train"} for n, row in enumerate(rows)]


def lopsided():
    """One writer has nine examples in ten, so 30% of them cannot take the place of as many others."""
    return [row | {"writer": int(n % 10 == 0)} for n, row in enumerate(coin_flips(300))]


def with_a_repeat():
    rows = with_splits(coin_flips(60), lambda _, row: row["writer"] == 0)
    return [*rows, rows[1] | {"writer": 0, "split": "test", "text": rows[1]["text"].upper()}]


DATA = {
    "shortcut": (lambda: planted(writers=9, each=40), []),
    "own labels": (lambda: [row | {"label": "ab"[row["writer"]]} for row in coin_flips(200, 2)], ["id_feature"]),
    "few with habits": (lambda: with_habits(90), []),
    "many with habits": (lambda: with_habits(1500), []),
    "habits, text only": (lambda: with_habits(90), ["recognition"]),
    "habits, one more": (lambda: with_habits(1000), ["recognition", "id_feature"]),
    "few": (lambda: coin_flips(60), []),
    "many": (lambda: coin_flips(1500, writers=4), []),
    "many, one experiment": (lambda: coin_flips(1000), ["id_feature"]),
    "uneven": (of_uneven_ease, ["id_feature", "generalisation"]),
    "lopsided": (lopsided, ["augmentation"]),
    "apart": (lambda: with_splits(coin_flips(60), lambda _, row: row["writer"] == 0), ["coverage"]),
    "mixed": (lambda: with_splits(coin_flips(60), lambda n, _: n < 6), ["coverage"]),
    "repeat": (with_a_repeat, ["coverage"]),
}
HABITS = {"few with habits", "many with habits", "habits, text only", "habits, one more"}
COUNTED = {"apart", "mixed", "repeat"}
BIASED = {"shortcut", "own labels", "uneven"}

TRUE_OF = {
    "Annotator bias found": BIASED | HABITS,
    "Annotator bias found in the text": HABITS,
    "No annotator bias found": {"many"},
    "Too little data to tell": {"few", "lopsided"},
    "Only some experiments were run": {"many, one experiment"},
    "Nothing was tested": COUNTED,
    "Accuracy depends on who wrote": BIASED,
    "can be told from the others by their text": HABITS,
    "biases accuracy could not be answered": {"few with habits"},
    "biases accuracy was not tested": {"habits, text only"},
    "the data could have shown a large one": {"many with habits"},
    "No bias in accuracy stands out in what was run": {"habits, one more"},
    "An answer would take roughly": {"few", "few with habits", "lopsided"},
    "too few examples to tell": {"few"},
    "Not run:": {name for name, (_, experiments) in DATA.items() if experiments},
    "The learner, the kind of model": DATA.keys() - COUNTED,
    "No test stands out": {"few", "many", "many, one experiment", "lopsided"},
    "Knowing the writer helps the model": {"own labels"},
    "The writer says something about the answer": {"own labels"},
    "The text gives its writer away": HABITS | {"shortcut"},
    "3 of the top 3 annotators can be recognised": HABITS,
    "The model does worse on some writers": {"shortcut", "uneven"},
    "The model does better on a writer once": {"shortcut"},
    "Not bias: some writers' examples are easier": {"uneven"},
    "Their examples are simply easier": {"uneven"},
    "mostly just harder": {"uneven"},
    "closes half of the gap or more": {"shortcut"},
    "Augmentation leaves out rank 1": {"lopsided"},
    "the multi-annotator splits hold out": {"shortcut"},
    "Not held out, since one side": {"few"},
    "too few annotators wrote five examples": {
        "few with habits",
        "many with habits",
        "few",
        "many",
        "uneven",
        "lopsided",
    },
    "missing from training": set(),
    "Recognition used a sample": set(),
    "not clearly more than shuffled IDs": set(),
    "cannot split this data": set(),
    "What to do": BIASED | HABITS,
    "Nothing to split": {"apart"},
    "These splits share no writer": {"apart"},
    "Split the data so that nobody": DATA.keys() - {"apart"},
    "No training and test splits were found": DATA.keys() - COUNTED,
    "If this is one part of a split already": DATA.keys() - COUNTED,
    "6 of the 6 examples in test (100.0%)": {"mixed"},
    "Texts of train come again in 1 example of test": {"repeat"},
}


def page_text(cli, rows, *flags):
    result = cli("audit", write_jsonl("data.jsonl", rows), *flags, "-o", "out")
    assert result.code == 0, result.err
    return html.unescape(re.sub("<[^>]*>", "", Path("out/audit.html").read_text(encoding="utf-8")))


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """Drawing the charts takes longer than these audits."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.mark.parametrize("name", DATA)
def test_the_page_says_what_is_true_of_the_data_and_nothing_else(cli, name):
    rows, experiments = DATA[name]
    text = page_text(cli, rows(), *(word for each in experiments for word in ("--experiment", each)))
    assert {said for said in TRUE_OF if said in text} == {said for said, names in TRUE_OF.items() if name in names}
    check_findings_say_what_their_figures_do(json.loads(Path("out/audit.json").read_text())["findings"])


def check_findings_say_what_their_figures_do(findings):
    for finding in findings:
        text = finding["text"]
        low, high = map(float, re.search(r"interval (\S+) to (\S+)\)", text).groups())
        assert bool(re.search("raises|lowers|can be recognised", text)) == finding["clear"]
        assert ("raises" not in text or low > 0, "lowers" not in text or high < 0) == (True, True)
        assert "could be chance" not in text or low * high >= 0


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_caption_tells_of_a_spread_only_where_there_is_one(cli, repeats):
    text = page_text(cli, planted(writers=2, each=25), "--experiment", "augmentation", "--repeats", repeats)
    assert ("mean ± sd" in text) == (repeats > 1)


def test_a_class_is_said_to_be_missing_only_without_the_writer_who_alone_used_it(cli):
    rows = [row | {"label": "own"} if row["writer"] == 1 else row for row in coin_flips(90, writers=3)]
    text = page_text(cli, rows, "--experiment", "generalisation")
    assert re.findall(r'Without rank (\d), the class "(\w+)" is missing', text) == [("2", "own")]


def test_a_loss_is_not_explained_without_the_experiment_that_would_explain_it(cli):
    text = page_text(cli, planted(writers=3), "--experiment", "generalisation")
    assert ("Either the model relies on habits" in text, "of the gap" in text) == (True, False)
