import random
import re
import runpy
from collections import Counter

import numpy as np
import pytest

from audit.made_up import INPUTS, WORDS, biased, coin_flips, planted
from support import ROOT, write_jsonl


def test_a_planted_shortcut_is_found(cli):
    result = cli("audit", write_jsonl("data.jsonl", planted()), "--format", "json").json
    assert biased(result) == {"recognition", "generalisation", "augmentation"}
    assert all(-65 < split["difference"] < -35 for split in result["generalisation"]["single"])
    assert [split["ranks"] for split in result["generalisation"]["multi"]] == [[6, 7], [8, 9], [10, 11]]


def test_shuffled_ids_yield_no_finding(cli):
    rows, rng = planted(shuffle=True), random.Random(0)
    noisy = [row | {"label": rng.choice(["yes", "no"])} if rng.random() < 0.5 else row for row in rows]
    result = cli("audit", write_jsonl("data.jsonl", noisy), "--format", "json").json
    assert [finding for finding in result["findings"] if finding["clear"]] == []
    assert (result["outcome"], result["accuracy_outcome"], result["examples_needed"]) == (
        "not_found",
        "not_found",
        None,
    )
    assert f"a loss of {result['smallest_effects']['generalisation']:.1f} points" in result["verdict"]


def test_the_id_can_matter_in_multiple_choice(cli):
    rng, rows = random.Random(0), []
    for number in range(400):
        choices = rng.sample(["red", "blue", "green"], 3)
        favourite = ["red", "blue"][number % 2]
        rows.append(
            {"annotator": favourite, "question": f"q{number}", "choices": choices, "answer": choices.index(favourite)}
        )
    result = cli("audit", write_jsonl("data.jsonl", rows), "--experiment", "id-feature", "--format", "json").json
    assert (result["id_feature"]["with_id"], result["recognition"]) == (1, None)
    assert result["id_feature"]["without_id"] < 0.6
    assert biased(result) == {"id_feature"}


def test_a_premise_that_only_one_writer_saw_does_not_identify_them(cli):
    rng = random.Random(0)
    rows = [
        {
            "AnonId": number % 4,
            "premise": f"topic{number} thing{number}",
            "hypothesis": rng.choice(WORDS),
            "label": label,
        }
        for number in range(200)
        for label in ("entailment", "neutral", "contradiction")
    ]
    assert biased(cli("audit", write_jsonl("data.jsonl", rows), "--format", "json").json) == set()


def test_openbookqa_has_the_published_coverage_and_signs_and_its_findings(cli, real_data):
    result = cli("audit", "openbookqa", "--format", "json").json
    assert (result["coverage"]["examples"], result["coverage"]["annotators"]) == (5457, 84)
    assert [round(100 * share, 1) for share in result["coverage"]["top_shares"]] == [24.0, 7.8, 7.3, 7.1, 6.6]
    multi = result["generalisation"]["multi"]
    assert [round(100 * split["share"], 1) for split in multi] == [2.4, 1.7, 1.2, 1.0, 0.8]
    assert all(split["difference"] < 0 for split in multi)
    assert result["recognition"]["f1"][0] == pytest.approx(0.8, abs=0.07)
    clear = Counter(finding["experiment"] for finding in result["findings"] if finding["clear"])
    assert clear == {"id_feature": 1, "recognition": 5, "generalisation": 1, "augmentation": 1}
    assert [result["overlaps"][1][key] for key in ("later", "shared_examples", "examples")] == [
        "openbookqa:test",
        496,
        500,
    ]
    overlap = cli("audit-overlap", "openbookqa")
    assert (overlap.code, "496 of 500" in overlap.out) == (1, True)


def test_random_words_with_a_stock_premise_yield_no_finding(cli):
    result = cli("audit", INPUTS / "no-style-one-stock-premise.jsonl", "--format", "json").json
    assert [finding for finding in result["findings"] if finding["clear"]] == []
    assert max(result["recognition"]["f1"]) < 0.4


def test_writers_with_small_shares_are_recognised_on_base_wiki(cli, shared):
    path = shared / "corpora/vania2020/base_wiki_train.jsonl"
    result = cli("audit", path, "--experiment", "recognition", "--format", "json").json
    assert [finding["bias"] for finding in result["findings"][:3]] == [True] * 3
    assert min(np.mean(result["recognition"]["f1"][:3]), np.mean(result["recognition"]["f1"])) >= 0.17


def test_little_data_gets_no_all_clear(cli):
    path = write_jsonl("data.jsonl", planted(shuffle=True, writers=4, each=10))
    result = cli("audit", path, "--format", "json").json
    assert (result["outcome"], result["smallest_effects"]["generalisation"] > 10) == ("too_little_data", True)
    assert cli("audit", path, "--experiment", "coverage", "--format", "json").json["outcome"] is None


@pytest.mark.parametrize("premises", [1, 2, 3])
def test_a_few_premises_that_each_went_to_one_writer_tell_nothing(cli, premises):
    rng = random.Random(0)
    rows = [
        {"writer": n % 2, "premise": f"topic{n % 2} part{n // 2 % premises}", "label": rng.choice("ab")}
        | {"hypothesis": f"t{n % 2} {rng.choice(WORDS)}"}
        for n in range(300)
    ]
    assert cli("audit", write_jsonl("data.jsonl", rows), "--format", "json").json["outcome"] == "too_little_data"


def test_a_prompt_that_every_row_shares_hides_no_writer(cli):
    rows = [row | {"premise": "Write something.", "hypothesis": row["text"]} for row in planted(writers=4)]
    result = cli("audit", write_jsonl("data.jsonl", rows), "--experiment", "recognition", "--format", "json").json
    assert (result["outcome"], min(result["recognition"]["f1"]) > 0.9) == ("found", True)


def test_made_up_data_with_no_bias_gets_no_finding_and_a_planted_one_is_found():
    script = runpy.run_path(str(ROOT / "scripts/audit_power.py"))
    clean = [script["audited"](size, None, seed) for size, sets in ((150, 6), (400, 3)) for seed in range(sets)]
    assert not any(map(script["has_finding"], clean))
    assert [script["audited"](400, kind, 0).verdict.outcome for kind in script["PLANTED"]] == ["found", "found"]


def test_one_experiment_gives_no_all_clear_and_the_others_are_named(cli):
    path = write_jsonl("data.jsonl", planted(shuffle=True, writers=5))
    result = cli("audit", path, "--experiment", "recognition", "--format", "json").json
    assert (result["outcome"], result["not_run"]) == ("incomplete", ["id_feature", "generalisation", "augmentation"])
    assert all(name in result["verdict"] for name in result["not_run"])


def test_too_little_data_says_how_much_is_needed_and_names_no_impossible_effect(cli):
    result = cli("audit", write_jsonl("few.jsonl", coin_flips(60)), "--format", "json").json
    needed = result["examples_needed"]
    assert (result["outcome"], f"{needed:,} examples" in result["verdict"]) == ("too_little_data", True)
    most = {"recognition": 0.85, "id_feature": 65, "generalisation": 65, "augmentation": 65}
    assert all((finding["smallest_effect"] or 0) < most[finding["experiment"]] for finding in result["findings"])
    outcomes = [
        cli("audit", write_jsonl("more.jsonl", coin_flips(more)), "--format", "json").json["outcome"]
        for more in (needed // 8, needed)
    ]
    assert outcomes == ["too_little_data", "not_found"]


def test_a_small_set_with_recognised_writers_leaves_accuracy_open_until_it_has_the_size_asked_for(cli):
    def audited(size):
        rows = [row | {"text": f"{row['text']} habit{row['writer']}"} for row in coin_flips(size, writers=3)]
        return cli("audit", write_jsonl("data.jsonl", rows), "--format", "json").json

    small = audited(150)
    assert (small["outcome"], biased(small), small["accuracy_outcome"]) == ("found", {"recognition"}, "too_little_data")
    assert f"{small['examples_needed']:,} examples" in small["verdict"]
    grown = audited(small["examples_needed"])
    assert (grown["outcome"], grown["accuracy_outcome"], grown["examples_needed"]) == ("found", "not_found", None)


def test_a_writer_whom_no_shuffle_moves_could_have_shown_nothing(cli):
    rows = [{"writer": "one", "premise": "long", "hypothesis": f"h{n}", "label": n % 2} for n in range(40)]
    rows += [{"writer": n % 4, "premise": f"p{n}", "hypothesis": WORDS[n % 7], "label": n % 2} for n in range(120)]
    result = cli("audit", write_jsonl("data.jsonl", rows), "--experiment", "recognition", "--format", "json").json
    one, other, *_ = result["findings"]
    assert (one["p_holm"], one["smallest_effect"], 0.1 < other["smallest_effect"] < 0.6) == (1, None, True)


def test_a_sample_gives_the_f1_of_the_true_shares(cli, monkeypatch):
    rng = random.Random(0)
    rows = coin_flips(3000, writers=100)
    rows += [{"writer": "own", "text": f"tell {' '.join(rng.choices(WORDS, k=5))}", "label": "a"} for _ in range(60)]
    monkeypatch.setattr("dnli_bench.audit.recognition.MOST_EXAMPLES", 500)
    result = cli("audit", write_jsonl("data.jsonl", rows), "--experiment", "recognition", "--format", "json").json
    found = result["recognition"]
    assert (found["examples"], found["f1"][0] > 0.8, min(found["p_value"][1:]) > 0.01) == (500, True, True)
    assert found["shuffled_f1"][0] == pytest.approx(60 / 3060, abs=0.01)


def test_the_sentence_on_augmentation_has_a_row_that_lies_among_the_others(cli):
    path = write_jsonl("data.jsonl", planted(writers=2, each=25))
    found = cli("audit", path, "--experiment", "augmentation", "--format", "json").json
    gains, mean = [row["gain"][-1] for row in found["augmentation"]["single"]], found["augmentation"]["means"]["single"]
    assert min(gains) <= mean["gain"][-1] <= max(gains)
    text = cli("audit", path, "--experiment", "augmentation").out
    row = re.search(r"all single .* \+(\S+) \[(\S+), (\S+)\]", text)
    assert "{} points (95% interval {} to {})".format(*row.groups()) in text
