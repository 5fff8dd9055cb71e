"""Models that know who is asked, models of multi-label gold, and what a predictor knows of its own train items."""

import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
from dnli_baselines import Prior, load, train
from made_up_votes import SPLITS, long_rows, task_of, untrained, words, write_rows

HEIGHT = {"surely": 4, "perhaps": 3, "never": 2}
MIDDLE = "perhaps " * 6 + "w1 w2 w3 w4"
LEANING = {"harsh": -1, "kind": 1, "plain": 0, "even": 0}


def rated(leaning=LEANING, per_item=3):
    """A cue word gives each item's height on a scale, and each annotator adds their own leaning."""
    rng, rows = random.Random(0), []
    for item in range(150):
        cue = rng.choice(list(HEIGHT))
        text = f"{cue} " * 6 + words(rng)
        for who in rng.sample(list(leaning), per_item):
            rows.append({"item_id": f"i{item}", "text": text, "annotator": who, "vote": HEIGHT[cue] + leaning[who]})
    return rows


def ticked():
    """Multi-label votes: "surely" means joy, "never" means anger, and only kim ever adds fear."""
    rng, rows = random.Random(0), []
    for item in range(150):
        cues = rng.sample(["surely", "never"], rng.randint(0, 2))
        labels = [{"surely": "joy", "never": "anger"}[cue] for cue in cues]
        votes = {"kim": [*labels, "fear"], "lee": labels, "ana": labels}
        rows.append({"uid": f"i{item}", "text": " ".join([*cues * 6, words(rng)]), "votes": votes})
    Path("gold.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ("--gold", "gold.jsonl", "--multi-label", *SPLITS)


@pytest.fixture
def trained(cli, encoder):
    gold = ("--gold", write_rows(rated()), "--ordinal", *SPLITS)
    assert cli("tasks", "new", "t", *gold, "--metric", "annotator_error").code == 0
    flags = ("--per-annotator", "--recipe", untrained(encoder), "-o", "model", "--format", "json")
    return cli("train", "--task", "t.toml", *flags).json


def error_in(score):
    return score["tasks"]["t"]["metrics"]["annotator_error"]["value"]


def test_each_annotators_leaning_is_learned(cli, trained):
    assert error_in(trained["score"]) < 0.03 < 0.1 < error_in(trained["prior"])
    assert trained["metric"] == "kl"  # no temperature can be fitted by the task's own
    assert trained["from_crowd"]["ci"][1] < -0.03
    asked = [part for who in LEANING for part in ("--annotator", who)]
    found = cli("predict", "--predictor", "model", MIDDLE, *asked, "--format", "json").json
    assert found["votes"] == {who: str(3 + leaning) for who, leaning in LEANING.items()}
    predictor, texts = load("model"), [MIDDLE]
    each = [predictor.predict(texts, annotator=who)[0] for who in LEANING]
    assert list(found["probs"].values()) == pytest.approx(np.mean(each, axis=0))
    assert predictor.predict(texts, annotator="stranger") == pytest.approx(predictor.predict(texts))
    assert sorted(predictor.annotators) == sorted(LEANING)


def test_the_export_is_predicted_scored_entered_and_verified_as_reported(cli, trained):
    cli("tasks", "export", "t.toml", "-o", "inputs.jsonl")
    assert cli("predict", "--predictor", "model", "--input", "inputs.jsonl", "-o", "run.jsonl").code == 0
    scored = cli("score", "run.jsonl", "--task", "t.toml", "--format", "json")
    assert error_in(scored.json) == pytest.approx(error_in(trained["score"]))
    assert scored.value("kl") == pytest.approx(trained["score"]["tasks"]["t"]["metrics"]["kl"]["value"], abs=1e-5)
    assert "people" in Path("model/README.md").read_text()
    assert cli("submit", "run.jsonl", "--name", "mine", "--track", "extra-soft-labels", "--task", "t.toml").code == 0
    entry = [path for path in Path("submissions/mine").rglob("*.*") if path.suffix != ".jsonl"]
    assert [(path.name, "harsh" in path.read_text()) for path in entry] == [("entry.toml", False)]


def test_verify_checks_each_annotators_vote(cli):
    cli("tasks", "new", "t", "--gold", write_rows(rated()), *SPLITS)
    cli("baseline", "prior", "--per-annotator", "--task", "t.toml", "--save", "model")
    submit = ("--name", "mine", "--track", "extra-soft-labels", "--task", "t.toml", "--predictor", "model")
    assert "annotators" in cli("submit", "prior.jsonl", *submit).err
    assert cli("verify", "submissions/mine", "--task", "t.toml").code == 0
    run = Path("submissions/mine/runs/run1.jsonl")
    rows = list(map(json.loads, run.read_text().splitlines()))
    rows[-1]["votes"] = {who: "1" if vote == "5" else "5" for who, vote in rows[-1]["votes"].items()}
    run.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert cli("verify", "submissions/mine", "--task", "t.toml").code == 1


def test_someone_with_no_train_vote_gets_the_leaning_of_their_group(encoder):
    leaning = {f"p{number}": 1 if number % 2 else -1 for number in range(12)}
    rows = [row | {"split": ("train", "train", "dev", "test")[int(row["item_id"][1:]) % 4]} for row in rated(leaning)]
    task = dnli_bench.load_gold(
        write_rows([row for row in rows if row["annotator"] != "p1" or row["split"] == "test"]), ordinal=True
    )
    about = write_rows([{"annotator": who, "team": "up" if up > 0 else "down"} for who, up in leaning.items()], "a.csv")

    def mean_of_p1(**options):
        predictor = train(task, recipe=untrained(encoder), per_annotator=True, **options).predictor
        return predictor.predict([MIDDLE], annotator="p1")[0] @ np.array(predictor.labels, float)

    assert (mean_of_p1(), mean_of_p1(about=about)) == pytest.approx((3, 4), abs=0.45)


def test_the_test_votes_move_no_annotator(encoder):
    def effects(rows):
        train(task_of(rows, ordinal=True), "model", recipe=untrained(encoder), per_annotator=True)
        return json.loads(Path("model/predictor.json").read_text())["tasks"]["custom"]["model"]["effects"]

    tested = task_of(rated()).test.uids
    assert effects([row | {"vote": 1} if row["item_id"] in tested else row for row in rated()]) == effects(rated())


def test_prior_gives_each_annotator_their_most_frequent_vote():
    task, cast = task_of(rated()), defaultdict(Counter)
    for row in rated():
        if row["item_id"] in task.train.uids:
            cast[row["annotator"]][str(row["vote"])] += 1
    Prior(per_annotator=True).fit(task).run().save("run.jsonl")
    for row in map(json.loads, Path("run.jsonl").read_text().splitlines()):
        assert all(cast[who][vote] == max(cast[who].values()) for who, vote in row["votes"].items())


@pytest.mark.parametrize(
    ("name", "flag", "error", "soft"),
    [
        ("CSC", "--ordinal", pytest.approx(0.2375, abs=0.0016), ("wasserstein", 1.168)),
        ("Paraphrase", "--ordinal", pytest.approx(0.36182, abs=1e-5), ("wasserstein", 3.23123)),
        ("VariErrNLI", "--multi-label", pytest.approx(0.34056, abs=1e-5), ("manhattan", 0.595)),
    ],
)
def test_prior_gives_the_shared_tasks_baselines(cli, shared, name, flag, error, soft):
    test, part = (next((shared / "corpora/lewidi").glob(f"{name}_{part}.json*")) for part in ("test", "train"))
    command = ("baseline", "prior", "--gold", test, "--gold-train", part, flag, "--format", "json")
    assert cli(*command, "--per-annotator").value("annotator_error") == error
    assert cli(*command).value(soft[0]) == pytest.approx(soft[1], abs=1e-3)


@pytest.mark.parametrize("per_annotator", [False, True])
def test_several_labels_are_trained_saved_and_predicted(cli, encoder, per_annotator):
    gold, flags = ticked(), ["--per-annotator"] if per_annotator else []
    found = cli("train", *gold, "--model", encoder, *flags, "-o", "model", "--format", "json").json
    assert found["beats_prior"]
    one = cli("predict", "--predictor", "model", "surely never " * 6 + "w1 w2 w3 w4", "--format", "json").json
    assert one["probs"] == pytest.approx({"anger": 1, "fear": 1 / 3, "joy": 1}, abs=0.2)
    cli("tasks", "export", *gold, "-o", "inputs.jsonl")
    cli("predict", "--predictor", "model", "--input", "inputs.jsonl", "-o", "run.jsonl")
    again = cli("score", "run.jsonl", *gold, "--format", "json").json["tasks"]["custom"]["metrics"]
    reported = found["score"]["tasks"]["custom"]["metrics"]
    assert {key: each["value"] for key, each in again.items() if key in ("kl", "annotator_error")} == pytest.approx(
        {key: each["value"] for key, each in reported.items() if key in ("kl", "annotator_error")}, abs=1e-5
    )
    if per_annotator:
        assert again["annotator_error"]["value"] < 0.05
    assert len(list(Path("model").rglob("*.safetensors"))) == 1


def test_chance_gives_each_label_one_half(cli):
    assert cli("baseline", "chance", *ticked()).code == 0
    assert json.loads(Path("chance.jsonl").read_text().splitlines()[0])["probs"] == dict.fromkeys(
        ["anger", "fear", "joy"], 0.5
    )


@pytest.mark.parametrize("output", ["all.jsonl", "all.csv"])
def test_items_that_a_predictor_was_trained_on_are_never_scored_as_test(cli, encoder, output):
    gold = ("--gold", write_rows(long_rows()))
    cli("train", *gold, *SPLITS, "--recipe", untrained(encoder), "-o", "model")
    cli("predict", "--predictor", "model", "--input", "votes.csv", "-o", output)
    assert cli("score", output, *gold, *SPLITS).code == 0
    for other_split in ([], [*SPLITS, "--split-seed", "1"]):
        assert cli("score", output, *gold, *other_split).code == 1
        assert cli("judge", output, *gold, *other_split).code == 1
        assert cli("baseline", "softmax", "--model", "model", *gold, *other_split).code == 1


def test_what_needs_annotators_is_refused_without_them(cli, encoder):
    gold = ("--gold", write_rows(long_rows()), *SPLITS)
    nobody = ("--gold-columns", "item=item_id,vote=vote,annotator=@none", "--per-annotator")
    assert cli("train", *gold, *nobody, "-o", "model").code == cli("baseline", "prior", *gold, *nobody).code == 2
    assert cli("train", *gold, "--about", "votes.csv", "-o", "model").code == 2
    cli("baseline", "prior", *gold, "--save", "model")
    assert cli("predict", "--predictor", "model", "w1", "--annotator", "kim").code == 2


def test_the_card_replaces_no_file_of_the_users(cli):
    command = ("baseline", "prior", "--gold", write_rows(long_rows()), *SPLITS, "--save", "model")
    assert (cli(*command, "--per-annotator").code, cli(*command).code) == (0, 0)
    assert not Path("model/README.md").exists()
    Path("model/README.md").write_text("Mine")
    assert (cli(*command, "--per-annotator").code, Path("model/README.md").read_text()) == (1, "Mine")


@pytest.mark.parametrize("damage", [{"effects": {"kim": [0.0]}}, {"positions": [1]}, {"labels": ["a", "b", "c"]}])
def test_damaged_effects_are_refused(damage):
    Prior(per_annotator=True).fit(task_of(long_rows())).save("model")
    stored = json.loads(Path("model/predictor.json").read_text())
    stored["tasks"]["custom"]["model"] |= damage
    Path("model/predictor.json").write_text(json.dumps(stored))
    with pytest.raises(dnli_bench.InputError, match=r"predictor\.json"):
        load("model")
