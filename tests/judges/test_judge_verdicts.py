"""Who is recommended, and each sentence on data where it is true and where it would be false."""

import pytest

from support import write_jsonl


def test_on_skewed_votes_the_constant_passes_the_test_but_only_another_annotator_is_recommended(study):
    truth = study.truth(600, shares=[0.85, 0.15])
    people = [study.rater(truth, 0.25) for _ in range(5)]
    assert sum(each.count("No") for each in people) / 3000 == pytest.approx(0.85, abs=0.02)
    study.votes(people)
    nearly = truth[:10] + ["No"] * 590
    judges = {"lazy": ["No"] * 600, "peer": study.rater(truth, 0.25), "nearly": nearly}
    found = study.json(*(study.answers(*each) for each in judges.items()), "--epsilon", 0.2)
    lazy, peer, nearly = (found["judges"][name] for name in judges)
    assert [each["alt_test"]["passes"] for each in (lazy, peer, nearly, found["constant"])] == [True] * 4
    assert [each["recommended"] for each in (lazy, peer, nearly)] == [False, True, False]
    assert all(words in lazy["verdict"] for words in ("not recommended", "passes", 'but always says "No"'))
    assert nearly["agreement"]["value"] > found["constant"]["agreement"]["value"]  # but only as by chance
    assert "not clearly better" in nearly["verdict"]
    assert peer["verdict"].startswith("peer can stand in")
    assert not any(words in peer["verdict"] for words in ("not ", "but ", "no answer", "would pass"))
    assert peer["agreement"]["ci"][0] < found["people"]["agreement"]["value"] < peer["agreement"]["ci"][1]


@pytest.mark.parametrize("flags", [[], ["--ordinal"]])
def test_skipping_the_hard_items_is_worse_than_getting_them_wrong(study, flags):
    truth = study.truth(200, [1, 2, 3])
    people = [study.rater(truth, 0.4) for _ in range(3)]
    study.votes(people)
    is_easy = [len(set(votes)) == 1 for votes in zip(*people, strict=True)]
    files = [
        study.answers(name, [vote if easy else gap for vote, easy in zip(people[0], is_easy, strict=True)])
        for name, gap in {"skips": None, "blank": "", "refuses": "refused", "guesses": 1}.items()
    ]
    judges, hard = study.json(*files, *flags, "--epsilon", 0.2)["judges"], is_easy.count(False)
    assert [(judges[name]["missing"], judges[name]["unusable"]) for name in ("skips", "blank", "refuses")] == [
        *((hard, 0), (0, hard), (0, hard))
    ]
    for name in ("skips", "blank", "refuses"):
        found = judges[name]
        assert (found["n"], found["recommended"], found["alt_test"]["wins"]) == (200, False, 0)
        assert (found["agreement"]["value"], found["alt_test"]["advantage"]) == pytest.approx([1 - hard / 200] * 2)
        assert found["kappa"] < judges["guesses"]["kappa"]
        assert f"no answer on {hard} of 200" in found["verdict"]
    text = study.text(*files, *flags)
    assert f"skips has {hard} missing answers and 0 unusable" in text
    assert "guesses has" not in text


def test_abstaining_on_the_rare_label_earns_no_kappa(study):
    truth = ["No"] * 85 + ["Yes"] * 15
    study.votes([truth] * 3)
    found = study.json(study.answers("j", ["No"] * 85 + [""] * 15))["judges"]["j"]
    assert (found["kappa"], found["beats_constant"]) == (pytest.approx(0), False)
    assert [miss["judge"] for miss in found["misses"]] == [[]] * 15
    assert "so it is no better" not in found["verdict"]  # it does not always say "No"


def test_a_judge_with_no_answer_at_all_has_no_kappa(study, truth):
    write_jsonl("j.jsonl", [{"uid": f"i{item}", "probs": {"No": 0.5, "Yes": 0.5}} for item in range(120)])
    found = study.json("j.jsonl", "--epsilon", 0.2)["judges"]["j"]
    assert (found["unusable"], found["kappa"], found["agreement"]["value"]) == (120, None, 0)
    assert not found["recommended"]


@pytest.mark.parametrize(
    ("sizes", "needed", "not_needed"),
    [
        ([20, 20, 20], "30 more votes", "more annotator"),
        ([50, 50], "1 more annotator", "more vote"),
        ([50, 50, 29, 5], "1 more vote ", "more annotator"),
        ([25, 25], "10 more votes from them and 1 more annotator", "no annotator"),
        ([50], "no annotator has such an item", "busiest"),
    ],
)
def test_with_too_few_votes_it_says_what_is_needed_and_gives_the_rest(study, sizes, needed, not_needed):
    truth = study.truth(max(sizes))
    study.votes([truth[:size] for size in sizes])
    flags = [study.answers("j", truth), "--epsilon", 0.1]
    found, text = study.json(*flags)["judges"]["j"], study.text(*flags)
    assert (found["alt_test"], found["recommended"], found["kappa"]) == (None, False, 1)
    assert text.startswith("j is untested")
    assert ("3 annotators with 30 items" in text, needed in text, not_needed in text) == (True, True, False)
    assert "--epsilon" not in text


def test_thirty_items_of_three_annotators_are_enough_even_if_nobody_ever_differs(study):
    truth = ["No", "Yes"] * 15
    study.votes([truth] * 3)
    answers = study.answers("j", truth)
    assert study.json(answers, "--epsilon", 0.1)["judges"]["j"]["recommended"]
    assert study.json(answers, "--epsilon", 0)["judges"]["j"]["alt_test"]["wins"] == 0


def test_without_epsilon_or_ids_the_flag_is_named(study, truth):
    answers = study.answers("j", truth)
    for flags, named, other in [
        ([], "--epsilon", "annotator=FIELD"),
        (["--epsilon", 0.1, "--gold-columns", "item=item,vote=vote,annotator=@none"], "annotator=FIELD", "--epsilon"),
    ]:
        found = study.json(answers, *flags)
        assert (found["judges"]["j"]["alt_test"], found["people"]["n"]) == (None, 120)
        assert (named in found["why_no_test"], other in found["why_no_test"]) == (True, False)


def test_a_near_miss_is_told_how_many_items_would_do_and_a_poor_judge_is_not(study):
    truth = ["No", "Yes"] * 20
    flipped = {"No": "Yes", "Yes": "No"}

    def judged(wrong, copies):
        study.votes([truth * copies] * 3)
        answers = [flipped[label] for label in truth[:wrong]] + truth[wrong:]
        return study.json(study.answers("j", answers * copies), "--epsilon", 0.2)["judges"]["j"]

    near, poor = judged(6, 1), judged(9, 1)
    assert (near["alt_test"]["passes"], near["alt_test"]["items_to_pass"]) == (False, 200)
    assert "about 200 items" in near["verdict"]
    assert (judged(6, 3)["recommended"], judged(6, 5)["recommended"]) == (False, True)
    assert (poor["beats_constant"], poor["alt_test"]["items_to_pass"]) == (True, None)
    assert ("fails" in poor["verdict"], "but is closer" in poor["verdict"]) == (True, True)
    assert "would pass" not in poor["verdict"]


def test_ties_with_the_best_judge_are_marked(study, truth):
    judges = {"poor": study.rater(truth, 0.8), "close": study.rater(truth, 0.03), "best": truth}
    files = [study.answers(*each) for each in judges.items()]
    found = study.json(*files)["judges"]
    assert [(name, each["level_with_best"]) for name, each in found.items()] == [
        *(("best", True), ("close", True), ("poor", False))
    ]
    text = study.text(*files)
    assert ("close *" in text, "poor *" in text, "*" in study.text(files[0])) == (True, False, False)


def test_notes_appear_only_where_they_are_true(study, truth):
    notes = ["People themselves", "left out", "no row for people", "ties between", "unusable", "RMSE", "weighted"]
    text = study.text(study.answers("j", truth), "--epsilon", 0.1)
    assert [note for note in [*notes, "The test needs", "chosen by the votes"] if note in text] == []
    assert "chosen by the votes" in study.text("j.csv", "--by", "agreement")
    study.votes([study.truth(120, shares=[0.8, 0.2]) for _ in range(3)])
    assert "People themselves" in study.text("j.csv")
    study.votes([truth])
    text = study.text("j.csv")
    assert [note for note in [*notes, "each annotator", "all agree", "Advantage"] if note in text] == [notes[2]]
