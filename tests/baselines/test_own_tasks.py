"""Training, saving and checking models on task files."""

from pathlib import Path

import numpy as np
import pytest

import tiny
from support import LABELS, read_jsonl, read_meta, read_probs, snapshot, write_jsonl

BOTH = ["--task", "nli.toml", "--task", "cues.toml"]


def with_cues(rows):
    """The same toy language, with its cue words as the labels."""
    return [row | {"label": tiny.CUES[LABELS.index(row["label"])]} for row in rows]


@pytest.fixture
def tasks(cli):
    tiny.write_gold("nli.jsonl", tiny.pairs(40, seed=1))
    rows = enumerate(with_cues(tiny.pairs(40, seed=2)))
    votes = [
        {"uid": f"item{at:03}", "split": "dev" if at < 20 else "test", "votes": [row["label"]] * 3 + list(tiny.CUES)}
        | {key: row[key] for key in ("premise", "hypothesis")}
        for at, row in rows
    ]
    write_jsonl("cues.jsonl", votes)
    for name in ("nli", "cues"):
        assert cli("tasks", "new", name, "--gold", f"{name}.jsonl").code == 0
    return ["--recipe", tiny.write_recipe(tiny.save_model("start", spread=0.05), epochs=12, dropout=False)]


def test_one_predictor_holds_tasks_whose_labels_differ(cli, tasks):
    files = [
        write_jsonl("a.jsonl", tiny.pairs(120, seed=5)),
        write_jsonl("b.jsonl", with_cues(tiny.pairs(120, seed=6))),
    ]
    command = ["baseline", "recalibration", *tasks, *BOTH, "--train", files[0], "--train", files[1]]
    result = cli(*command, "--save", "kept", "--format", "json")
    assert [result.value("accuracy", task) > 0.9 for task in ("nli", "cues")] == [True, True]
    assert "unknown_tracks" not in read_meta("recalibration.jsonl")
    cli("tasks", "export", "nli.toml", "cues.toml", "-o", "texts.jsonl")
    assert cli("predict", "--predictor", "kept", "--input", "texts.jsonl", "-o", "again.jsonl").code == 0
    assert [row["task"] for row in read_jsonl("again.jsonl")] == ["nli"] * 40 + ["cues"] * 40
    np.testing.assert_allclose(read_probs("again.jsonl"), read_probs("recalibration.jsonl"), atol=1e-5)
    Path("cues.jsonl").unlink()  # predicting needs no gold
    one = cli("predict", "w1", "never w2", "--predictor", "kept", "--task", "cues.toml", "--format", "json").json
    assert (one["task"], max(one["probs"], key=one["probs"].get)) == ("cues", "never")


def test_a_task_files_test_items_are_guarded_and_a_model_trained_for_another_is_in_doubt(cli, tasks):
    write_jsonl("leaky.jsonl", [*tiny.pairs(20, seed=5), tiny.pairs(40, seed=2)[30]])
    refused = cli("baseline", "softmax", *tasks, *BOTH, "--train", "leaky.jsonl")
    assert (refused.code, "leaky.jsonl:21" in refused.err, "1 in cues" in refused.err) == (1, True, True)
    assert cli("baseline", "softmax", *tasks, *BOTH[:2], "--train", "leaky.jsonl", "--save-model", "bare").code == 0
    cli("tasks", "new", "other", "--gold", tiny.write_gold("other.jsonl", tiny.pairs(40, seed=3)))
    assert "Track: unknown" in cli("baseline", "softmax", "--model", "bare", "--task", "other.toml").err
    assert "Track: no-soft-labels" in cli("baseline", "softmax", "--model", "bare", *BOTH[:2]).err


@pytest.mark.parametrize("method", [["softmax"], ["mc_dropout", "--model", "any"], ["llm", "--model", "any"]])
def test_a_task_without_texts_is_refused_by_methods_that_read_them(cli, method):
    write_jsonl("votes.jsonl", [{"uid": f"i{at}", "votes": [*LABELS, LABELS[at % 3]]} for at in range(5)])
    assert "no model can run" in cli("tasks", "new", "bare", "--gold", "votes.jsonl").err
    refused = cli("baseline", *method, "--task", "bare.toml")
    assert (refused.code, "bare has no texts" in refused.err, "premise=FIELD" in refused.err) == (2, True, True)
    assert cli("baseline", "chance", "--task", "bare.toml").code == 0


@pytest.fixture
def few_votes():
    """The flags of a gold with three votes an item, whose ids are its texts."""
    lines = ["words,who,answer,part"]
    for at, row in enumerate(tiny.pairs(16, seed=3)):
        for who, vote in (("ann", row["label"]), ("bo", row["label"]), ("cy", LABELS[at % 3])):
            lines.append(f"private {row['hypothesis']},{who},{vote},{'dev' if at < 8 else 'test'}")
    Path("votes.csv").write_text("\n".join(lines))
    return ["--gold", "votes.csv", "--gold-columns", "item=words,text=words,annotator=who,vote=answer,split=part"]


def test_with_few_votes_fits_and_curves_follow_kl(cli, model, few_votes):
    result = cli("baseline", "stacked", "--model", model, "--dev-size", 3, *few_votes)
    assert read_meta("stacked.jsonl")["tasks"]["custom"]["fitted"]["objective"] == "kl", result.err
    curve = cli("curves", "--model", model, "--passes", 2, "--format", "csv", *few_votes)
    assert curve.out.startswith("curve,task,k,kl,jsd,")


def test_no_output_quotes_a_gold_whose_ids_are_its_texts(cli, model, few_votes):
    command = ["baseline", "recalibration", *few_votes]
    assert cli(*command, "--model", model, "--max-length", 8, "--save", "out/kept", "-o", "out/run.jsonl").code == 0
    assert cli(*command, "--from", "out/run.jsonl", "-o", "out/again.jsonl").code == 0
    assert [path for path, content in snapshot("out").items() if b"private" in content] == []
