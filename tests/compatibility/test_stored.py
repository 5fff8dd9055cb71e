"""What each release stored still opens, and gives the figures that it gave then.

The releases themselves wrote these files: `predictors/` is of commit bef0f65, and `stored/write.sh` tells the rest.
The reply cache is in tests/language/test_cache.py.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import dnli_baselines
import dnli_bench
from support import read_jsonl, read_meta, read_probs

HERE = Path(__file__).parent
PAIRS = ["--task", "b111bad/pairs.toml"]


@pytest.fixture(autouse=True)
def in_a_copy(isolated, tmp_path, monkeypatch):
    """Work in a copy of `stored`, from which the files' relative paths lead where they did."""
    for folder in ("stored", "predictors"):
        shutil.copytree(HERE / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path / "stored")


def assert_repeats(cli, stored, *command):
    result = cli(*command, "-o", "again.jsonl")
    assert result.code == 0, result.err
    np.testing.assert_allclose(read_probs("again.jsonl"), read_probs(stored), atol=1e-5)


def jsd_on_test(run):
    counts = [list(row["counts"].values()) for row in read_jsonl("gold.jsonl")]
    return jensenshannon(counts, read_probs(run), axis=1)[6:].mean()


@pytest.mark.parametrize(
    ("run", "gold", "track"),
    [
        ("2e68b8c/trained.jsonl", ["--gold", "gold.jsonl"], "no-soft-labels"),
        ("2e68b8c/oracle.jsonl", ["--gold", "gold.jsonl"], "open"),
        ("bef0f65/prompted.jsonl", ["--gold", "gold.jsonl"], "no-soft-labels"),
        ("b111bad/adapted.jsonl", PAIRS, "dev-soft-labels"),
    ],
)
def test_predictions_are_scored_and_their_meta_file_gives_their_track(cli, run, gold, track):
    result = cli("score", run, *gold, "--format", "json")
    assert (result.value("jsd"), "other gold" in result.err) == (pytest.approx(jsd_on_test(run)), False)
    assert cli("baseline", "chance", *gold).code == 0
    assert cli("baseline", "deep_ensemble", "--from", run, "--from", "chance.jsonl", *gold).code == 0
    assert read_meta("deep_ensemble.jsonl")["track"] == track
    assert cli("baseline", "chance", *gold, "-o", run).code == 0  # the meta file is known as dnli-bench's own


def test_a_saved_model_predicts_the_same(cli):
    command = ["baseline", "softmax", "--model", "2e68b8c/model", "--gold", "gold.jsonl"]
    assert_repeats(cli, "2e68b8c/trained.jsonl", *command)
    history = json.loads(Path("2e68b8c/model/dnli-bench.json").read_text())
    assert read_meta("again.jsonl")["models"][0]["training"]["train"] == history["train"]


def test_a_recipe_plans_the_same_training(cli):
    flags = ["--gold", "gold.jsonl", "--recipe", "2e68b8c/recipe.toml", "--train", "train.jsonl", "--dry-run"]
    plan = cli("baseline", "deep_ensemble", *flags).out  # 32 rows are left once 8 are held out
    assert "3 × 2 steps: 1 epochs, batch 16, learning rate 0.01, 10% warm-up" in plan


def test_a_prompt_gets_the_same_answers(cli):
    model = read_meta("bef0f65/prompted.jsonl")["models"][0]["checkpoint"]
    flags = ["--gold", "gold.jsonl", "--prompt", "bef0f65/prompt.toml", "--orders", 2]
    assert_repeats(cli, "bef0f65/prompted.jsonl", "baseline", "llm", "--model", model, *flags)


def test_a_task_file_reads_its_gold_as_it_did(cli):
    then = json.loads(Path("b111bad/stars-score.json").read_text())["tasks"]["stars"]
    now = cli("score", "stars-run.jsonl", "--task", "b111bad/stars.toml", "--format", "json")
    for metric in ("jsd", "kl", "wasserstein"):
        assert now.value(metric) == pytest.approx(then["metrics"][metric]["value"])
    task = dnli_bench.load_task("b111bad/stars.toml")
    assert (task.labels, task.kind, task.main_metric) == (("low", "mid", "high"), "ordinal", "jsd")
    assert (task.dev.uids, task.test.vote_totals.tolist(), len(task.test.texts[0])) == (("r0", "r1"), [4, 4, 3, 4], 1)


def test_an_adapter_and_its_predictor_predict_the_same(cli):
    predict = ["predict", "--predictor", "b111bad/predictor", "--input", "gold.jsonl"]
    assert_repeats(cli, "b111bad/adapted.jsonl", *predict)
    settings = Path("b111bad/adapter/adapter_config.json")  # its base has moved with the copy
    settings.write_text(settings.read_text().replace("/tmp/released", Path.cwd().parent.as_posix()))
    command = ["baseline", "recalibration", "--model", "b111bad/adapter", "--objective", "kl", *PAIRS]
    assert_repeats(cli, "b111bad/adapted.jsonl", *command)


def board_entry(cli, submissions, *flags):
    result = cli("leaderboard", "--submissions", submissions, *flags)
    assert result.code == 0, result.err
    [entry] = json.loads(Path("leaderboard/results.json").read_text(encoding="utf-8"))["entries"]
    return entry


def test_an_entry_on_a_built_in_task_is_on_the_board(cli, real_data):
    entry, then = board_entry(cli, "2e68b8c/submissions"), json.loads(Path("2e68b8c/entry-score.json").read_text())
    assert (entry["name"], entry["track"], entry["description"]) == ("first", "no-soft-labels", "Uniform.")
    jsd = then["tasks"]["pk2019"]["metrics"]["jsd"]["value"]
    assert entry["tasks"]["pk2019"]["metrics"]["jsd"]["value"] == pytest.approx(jsd, abs=1e-4)


def test_an_entry_on_a_task_file_is_on_the_board(cli):
    entry, jsd = board_entry(cli, "b111bad/submissions", *PAIRS), jsd_on_test("b111bad/adapted.jsonl")
    assert (entry["name"], entry["track"], entry["description"]) == ("adapted", "dev-soft-labels", "Adapted.")
    assert entry["tasks"]["pairs"]["metrics"]["jsd"]["value"] == pytest.approx(jsd, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*first token")
@pytest.mark.parametrize("name", ["stack", "ensemble", "temperature"])
def test_a_predictor_predicts_the_same_and_can_be_saved_again(name):
    expected, folder = json.loads((HERE / "predictors/expected.json").read_text()), Path("../predictors", name)
    track = json.loads((folder / "predictor.json").read_text())["track"]
    for _ in range(2):
        predictor = dnli_baselines.load(folder)
        predictor.save(folder)
        np.testing.assert_allclose(predictor.predict(expected["pairs"]), expected["probs"][name], atol=1e-5)
    assert json.loads((folder / "predictor.json").read_text())["track"] == track
