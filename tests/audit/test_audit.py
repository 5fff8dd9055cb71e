import random
import re
import runpy
from collections import Counter

import numpy as np
import pytest

from audit.made_up import INPUTS, WORDS, biased, dataset, planted
from dnli_bench.audit import experiments
from dnli_bench.audit import recognition as splits
from support import ROOT, write_jsonl


def test_a_planted_shortcut_is_found(cli):
    result = cli("audit", write_jsonl("data.jsonl", planted()), "--format", "json").json
    assert biased(result) == {"recognition", "generalisation", "augmentation"}
    assert all(-65 < split["difference"] < -35 for split in result["generalisation"]["single"])
    assert "ranks 6 to 11 in groups of 2" in " ".join(result["notes"])


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_ids_yield_no_finding(cli, seed):
    rows, rng = planted(seed, shuffle=True), random.Random(seed)
    noisy = [row | {"label": rng.choice(["yes", "no"])} if rng.random() < 0.5 else row for row in rows]
    result = cli("audit", write_jsonl("data.jsonl", noisy), "--format", "json").json
    assert [finding for finding in result["findings"] if finding["clear"]] == []
    assert (result["outcome"], result["verdict"][:7]) == ("not_found", "No sign")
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


def test_augmentation_keeps_the_training_size_and_the_test_rows():
    data = dataset(write_jsonl("data.jsonl", planted()))
    split = splits.single_splits(data, [])[0]
    runs = experiments.augmented_runs(data, split, seed=0)
    assert [np.isin(run.train, split.test).sum() for run in runs] == [0, 14, 27, 40]
    assert {(len(run.train), run.test.tobytes(), np.isin(run.test, run.train).any()) for run in runs} == {
        (len(data) - 135, runs[0].test.tobytes(), False)
    }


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


def test_a_writer_whose_examples_are_easier_or_harder_is_explained(cli):
    rng, rows = random.Random(0), []
    for number in range(1500):
        label, ease = rng.choice(["yes", "no"]), [1, 0, 0.5, 0.5, 0.5][number % 5]
        words = [*rng.choices(WORDS, k=5), label if rng.random() < ease else rng.choice(["yes", "no"])]
        rows.append({"writer": number % 5, "text": " ".join(words), "label": label})
    findings = cli("audit", write_jsonl("data.jsonl", rows), "--format", "json").json["findings"]
    easier, harder = (finding for finding in findings if finding["clear"])
    assert ("rank 1" in easier["text"], easier["bias"], "simply easier" in easier["explanation"]) == (True, False, True)
    assert ("rank 2" in harder["text"], "just harder" in harder["explanation"]) == (True, True)


def test_made_up_data_with_no_bias_gets_no_finding_and_a_planted_one_is_found():
    script = runpy.run_path(str(ROOT / "scripts/audit_power.py"))
    clean = [script["audited"](size, None, seed) for size, sets in ((150, 10), (400, 6)) for seed in range(sets)]
    assert not any(map(script["has_finding"], clean))
    assert [script["audited"](1000, kind, 0).verdict.outcome for kind in script["PLANTED"]] == ["found", "found"]


def test_one_experiment_gives_no_all_clear_and_the_others_are_named(cli):
    path = write_jsonl("data.jsonl", planted(shuffle=True))
    result = cli("audit", path, "--experiment", "recognition", "--format", "json").json
    assert (result["outcome"], result["not_run"]) == ("incomplete", ["id_feature", "generalisation", "augmentation"])
    assert all(name in result["verdict"] for name in result["not_run"])


def coin_flips(size):
    rng = random.Random(size)
    return [
        {"writer": n % 6, "text": " ".join(rng.choices(WORDS, k=6)), "label": rng.choice("ab")} for n in range(size)
    ]


@pytest.mark.parametrize("size", [60, 150])
def test_too_little_data_says_how_much_is_needed_and_names_no_impossible_effect(cli, size):
    result = cli("audit", write_jsonl("few.jsonl", coin_flips(size)), "--format", "json").json
    needed = result["examples_needed"]
    assert (result["outcome"], f"{needed:,} examples" in result["verdict"]) == ("too_little_data", True)
    most = {"recognition": 0.85, "id_feature": 65, "generalisation": 65, "augmentation": 65}
    assert all((finding["smallest_effect"] or 0) < most[finding["experiment"]] for finding in result["findings"])
    outcomes = [
        cli("audit", write_jsonl("more.jsonl", coin_flips(more)), "--format", "json").json["outcome"]
        for more in (needed // 4, needed * 5 // 4)
    ]
    assert outcomes == ["too_little_data", "not_found"]


def test_the_sentence_on_augmentation_has_a_row_that_lies_among_the_others(cli):
    path = write_jsonl("data.jsonl", planted(writers=2, each=25))
    found = cli("audit", path, "--experiment", "augmentation", "--format", "json").json
    gains, mean = [row["gain"][-1] for row in found["augmentation"]["single"]], found["augmentation"]["means"]["single"]
    assert min(gains) <= mean["gain"][-1] <= max(gains)
    text = cli("audit", path, "--experiment", "augmentation").out
    row = re.search(r"all single .* \+(\S+) \[(\S+), (\S+)\]", text)
    assert "{} points (95% interval {} to {})".format(*row.groups()) in text
