"""The LeWiDi sets as published, against the reference figures and a scorer that is written out here."""

import gzip
import json
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

SCALES = {"CSC": [str(step) for step in range(1, 7)], "Paraphrase": [str(step) for step in range(-5, 6)]}
NLI = ["entailment", "neutral", "contradiction"]


@pytest.fixture
def sets(shared):
    return shared / "corpora/lewidi"


def items(folder, name, part):
    (path,) = folder.glob(f"{name}_{part}.json*")
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def votes_by_annotator(train):
    found = defaultdict(list)
    for item in train.values():
        for who, vote in item["annotations"].items():
            found[who.strip()].append(vote)
    return found


def write_rows(rows):
    Path("run.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "run.jsonl"


@pytest.mark.parametrize(
    ("name", "of_uniform", "of_train"), [("CSC", 1.34549, 1.168), ("Paraphrase", 3.13545, 3.23123)]
)
def test_the_soft_track_on_a_scale(cli, sets, name, of_uniform, of_train):
    labels, train, test = SCALES[name], items(sets, name, "train"), items(sets, name, "test")
    average = [mean(item["soft_label"].get(label, 0) for item in train.values()) for label in labels]
    steps = list(map(int, labels))
    for probs, published in (([1 / len(labels)] * len(labels), of_uniform), (average, of_train)):
        Path("X_test_soft.tsv").write_text("".join(f"{uid}\t{probs}\n" for uid in test))
        gold = ["--gold", sets / f"{name}_test.json", "--ordinal"]
        found = cli("score", "X_test_soft.tsv", *gold, "--format", "json").value("wasserstein")
        shares = ([item["soft_label"][label] for label in labels] for item in test.values())
        assert found == pytest.approx(mean(wasserstein_distance(steps, steps, each, probs) for each in shares))
        assert found == pytest.approx(published, abs=1e-3)


@pytest.mark.parametrize(("name", "low", "high"), [("CSC", 0.2355, 0.2395), ("Paraphrase", 0.36181, 0.36183)])
def test_each_annotators_most_frequent_vote_on_a_scale(cli, sets, name, low, high):
    cast, test = votes_by_annotator(items(sets, name, "train")), items(sets, name, "test")
    usual = {who: int(Counter(votes).most_common(1)[0][0]) for who, votes in cast.items()}
    predicted = {uid: {who: usual.get(who, 1) for who in item["annotations"]} for uid, item in test.items()}
    expected = mean(
        mean(abs(predicted[uid][who] - int(vote)) for who, vote in item["annotations"].items()) / len(SCALES[name])
        for uid, item in test.items()
    )
    assert low < expected < high
    (train,) = sets.glob(f"{name}_train.json*")
    gold = ["--gold", sets / f"{name}_test.json", "--gold-train", train, "--ordinal"]
    run = write_rows({"uid": uid, "votes": votes} for uid, votes in predicted.items())
    by_name = cli("score", run, *gold, "--format", "json")
    assert by_name.value("annotator_error") == pytest.approx(expected)

    assert cli("validate", run, *gold, "--format", "lewidi").code == 0
    soft, pe = f"{name}_test_soft.tsv", f"{name}_test_pe.tsv"
    lines = [line.split("\t") for line in Path(pe).read_text().splitlines()]
    assert [(uid, json.loads(votes)) for uid, votes in lines] == [
        (uid, [*each.values()]) for uid, each in predicted.items()
    ]
    for files in ([pe], [soft, pe]):
        again = cli("score", *files, *gold, "--format", "json")
        assert again.value("annotator_error") == pytest.approx(expected)
        assert again.value("wasserstein") == pytest.approx(by_name.value("wasserstein"))


def test_varierr_in_both_tracks(cli, sets):
    train, test = items(sets, "VariErrNLI", "train"), items(sets, "VariErrNLI", "test")
    gold = ["--gold", sets / "VariErrNLI_test.json", "--multi-label"]
    average = {label: mean(item["soft_label"][label]["1"] for item in train.values()) for label in NLI}
    for probs, published in ((dict.fromkeys(NLI, 0.5), 0.706), (average, 0.595)):
        run = write_rows({"uid": uid, "probs": probs} for uid in test)
        found = cli("score", run, *gold, "--format", "json").value("manhattan")
        shares = [
            (label, mean(label in vote for vote in item["annotations"].values()))
            for item in test.values()
            for label in NLI
        ]
        assert found == pytest.approx(mean(2 * abs(share - probs[label]) for label, share in shares))
        assert found == pytest.approx(published, abs=1e-3)  # which are against shares that were rounded

    usual = {
        who: [label for label in NLI if mean(label in vote for vote in votes) > 0.5]
        for who, votes in votes_by_annotator(train).items()
    }
    run = write_rows({"uid": uid, "votes": usual} for uid in test)
    assert cli("score", run, *gold, "--format", "json").value("annotator_error") == pytest.approx(0.34056, abs=1e-5)
    refused = cli("validate", run, *gold, "--format", "lewidi")
    assert (refused.code, list(Path().glob("*.tsv"))) == (2, [])
    assert "--multi-label" in cli("score", run, *gold[:2]).err


def test_two_labels_and_no_scale(cli, sets):
    train, test = items(sets, "HS-Brexit", "train"), items(sets, "HS-Brexit", "test")
    probs = {label: mean(item["soft_label"][label] for item in train.values()) for label in "01"}
    votes = {f"Ann{number}": int(number == 5) for number in range(1, 7)}
    run = write_rows({"uid": uid, "probs": probs, "votes": votes} for uid in test)
    found = cli("score", run, "--gold", sets / "HS-Brexit_test.json", "--format", "json")
    cast = np.array([item["annotations"].split(",") for item in test.values()], dtype=int)
    assert found.value("cross_entropy") == pytest.approx(0.38833, abs=1e-5)
    assert found.value("annotator_error") == pytest.approx((cast != list(votes.values())).mean())
