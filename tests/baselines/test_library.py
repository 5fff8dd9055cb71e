"""The methods from Python, on small networks."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import dnli_bench
import tiny
from dnli_baselines import (
    Chance,
    DeepEnsemble,
    Distillation,
    EngineSettings,
    Fitting,
    LanguageModel,
    MCDropout,
    Recalibration,
    Softmax,
    Stacked,
    Training,
    from_function,
    load,
)
from support import read_meta, read_probs, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECIPE, TRAINING = Training(recipe="tiny.toml"), Training(recipe="tiny.toml", train="train.jsonl")


@pytest.fixture
def task(gold):
    tiny.save_language_model("lm")
    tiny.save_model("other", seed=1)
    Path("tiny.toml").write_text(
        f'model = "{tiny.save_model("m")}"\n{tiny.RECIPE.replace("epochs = 10", "epochs = 1")}'
    )
    write_jsonl("train.jsonl", tiny.pairs(40, seed=5))
    return dnli_bench.load_gold(gold)


def test_the_designs_example(task):
    def my_model(pairs):
        return np.array([[4.0 * hypothesis.startswith(cue) for cue in tiny.CUES[::-1]] for _, hypothesis in pairs])

    mine = from_function(my_model, labels=["contradiction", "neutral", "entailment"], returns="logits")
    fitted = Recalibration(mine, objective="kl").fit(task)
    np.testing.assert_allclose(fitted.predict([("w1", "surely w2")]), [[0.6, 0.2, 0.2]], atol=1e-5)
    run = fitted.run(task)
    run.save("mine.jsonl")
    assert read_meta("mine.jsonl")["tasks"]["custom"]["fitted"]["temperature"] == pytest.approx(4 / np.log(3), abs=1e-4)
    stack = Stacked([fitted, "m", LanguageModel("lm", orders=1)]).fit(task)
    table = dnli_bench.table({"Mine": [run], "Stack": [stack.run(task)]}, task)
    assert ["Mine" in text and "Stack" in text for text in (table.to_latex(), table.to_markdown())] == [True, True]
    assert dnli_bench.score(stack.run(task), task).tasks["custom"].metrics["jsd"].value < 0.1


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("", Chance()),
        ("--model m --max-length 12", Softmax("m", engine=EngineSettings(max_length=12))),
        ("--model m --passes 2 --seed 3", MCDropout("m", passes=2, seed=3)),
        ("--recipe tiny.toml --tune-rate", MCDropout(tune_rate=True, training=RECIPE)),
        ("--recipe tiny.toml --train train.jsonl", DeepEnsemble(training=TRAINING)),
        ("--model m --dev-size 9", Recalibration("m", fitting=Fitting(dev_size=9))),
        ("--recipe tiny.toml --train train.jsonl --teacher other", Distillation(teacher="other", training=TRAINING)),
        ("--model m --model llm:lm --objective kl", Stacked(["m", "llm:lm"], objective="kl")),
        ("--model lm --orders 2", LanguageModel("lm", orders=2)),
    ],
)
def test_python_and_the_command_line_give_the_same_run(cli, gold, task, flags, method):
    method.fit(task).run().save("python.jsonl")
    result = cli("baseline", method.name, *flags.split(), "--gold", gold, "-o", "cli.jsonl")
    assert result.code == 0, result.err
    assert Path("python.jsonl").read_bytes() == Path("cli.jsonl").read_bytes()
    assert read_meta("python.jsonl") == {
        key: value for key, value in read_meta("cli.jsonl").items() if key != "command"
    }


def test_nested_predictors_are_saved_whole(cli, gold, task):
    Recalibration("m").fit(task).save("inner")
    outer = DeepEnsemble(["inner", MCDropout("other", passes=3)]).fit(task)
    outer.save("outer")
    expected = outer.predict(task.full.texts)
    for folder in ("m", "other", "inner"):
        Path(folder).rename(f"{folder}-gone")
    np.testing.assert_allclose(load("outer").predict(task.full.texts), expected, atol=1e-6)
    assert cli("baseline", "softmax", "--model", "outer", "--gold", gold).code == 0
    meta = read_meta("softmax.jsonl")
    size = sum(weights.numel() for weights in tiny.load_classifier("m-gone").parameters())
    assert (meta["track"], meta["tasks"]["custom"]["parameters"]) == ("dev-soft-labels", 4 * size)


def test_runs_repeats_a_method_with_seeds_that_count_up(cli, gold, task):
    command = ["baseline", "mc_dropout", "--model", "m", "--gold", gold, "--passes", 2, "--format", "json"]
    result = cli(*command, "--seed", 4, "--runs", 2, "--save", "kept")
    assert result.json["runs"][1] == cli(*command, "--seed", 5, "-o", "five.jsonl").json
    assert not np.array_equal(read_probs("mc_dropout.seed4.jsonl"), read_probs("mc_dropout.seed5.jsonl"))
    assert ("over 2 seeds" in result.err, "warning" in result.err, load("kept/seed5").tasks) == (
        True,
        False,
        ("custom",),
    )


def test_runs_that_depend_on_no_seed_are_said_to_do_so(cli, gold, task):
    assert "--fine-tune" in cli("baseline", "softmax", "--model", "m", "--gold", gold, "--runs", 2).err
    training = ["--recipe", "tiny.toml", "--train", "train.jsonl", "--gold", gold]
    assert "--fine-tune" not in cli("baseline", "softmax", *training, "--seeds", 2, "--save-model", "bare").err
    assert sorted(path.name for path in Path("bare").iterdir()) == ["nli-seed0", "nli-seed1"]


def test_the_runs_of_an_ensemble_share_no_member(cli, gold, task):
    training = ["--recipe", "tiny.toml", "--train", "train.jsonl", "--gold", gold]
    assert cli("baseline", "deep_ensemble", *training, "--runs", 2, "-o", "mean.jsonl").code == 0
    assert cli("baseline", "softmax", *training, "--runs", 4, "-o", "one.jsonl").code == 0
    members = np.array([read_probs(f"one.seed{seed}.jsonl") for seed in range(4)])
    for seed, own in enumerate((members[:2], members[2:])):
        np.testing.assert_allclose(read_probs(f"mean.seed{seed}.jsonl"), own.mean(axis=0), atol=1e-8)
        assert read_meta(f"mean.seed{seed}.jsonl")["seed"] == seed


@pytest.mark.parametrize(
    ("method", "trainings"),
    [
        (Recalibration(seeds=3, training=TRAINING), 3),
        (Stacked(seeds=2, training=TRAINING, fitting=Fitting(dev_size=2)), 2),
        (DeepEnsemble([Softmax(seed=seed, training=TRAINING) for seed in range(2)]), 2),
        (DeepEnsemble([DeepEnsemble(training=TRAINING), Softmax(seed=2, training=TRAINING)]), 3),
    ],
)
def test_each_run_of_any_method_has_fine_tunings_of_its_own(task, method, trainings):
    assert f"training  {3 * trainings} × " in method.plan(task, runs=3)


def test_a_teacher_has_no_seed_of_another_runs_student(task):
    tiny.save_model("headless", labels=("a", "b"))
    Distillation("headless", seed=1, training=TRAINING).fit(task).save_weights("bare")
    assert sorted(path.name for path in Path("bare").iterdir()) == ["nli-seed2", "student-custom"]


def test_a_cut_text_is_named_by_its_row(cli, task):
    Softmax("m").fit(task).save("kept")
    write_jsonl("pairs.jsonl", [{"premise": "w1 " * size, "hypothesis": "w2"} for size in (3, 90, 99)])
    result = cli("predict", "--predictor", "kept", "--input", "pairs.jsonl", "-o", "out.tsv")
    assert re.search(r"\b2 .* cut.*pairs\.jsonl:2\b", result.err), result.err
    assert Path("out.tsv").read_text().startswith("uid\tprob_entailment\t")


def test_a_baseline_says_how_many_texts_it_cut(cli, model):
    rows = [row | {"premise": "w1 " * (90 + at)} if at < 7 else row for at, row in enumerate(tiny.pairs(30, seed=1))]
    result = cli("baseline", "recalibration", "--model", model, "--gold", tiny.write_gold("long.jsonl", rows))
    assert re.search(r"\b7 .* cut", result.err), result.err


def test_each_point_of_a_curve_is_the_score_of_that_method(cli, gold, model):
    common = ["--gold", gold, "--format", "json"]
    runs = cli("baseline", "mc_dropout", "--model", model, "--passes", 2, "--runs", 3, *common).json["runs"]
    points = cli("curves", "--model", model, "--passes", 3, "--from", "Runs=mc_dropout.seed*.jsonl", *common).json[
        "points"
    ]
    found = {(point["curve"], point["k"]): point["metrics"]["jsd"] for point in points}
    assert [found["MC dropout", 2], found["Ensemble", 1]] == pytest.approx(
        [runs[0]["tasks"]["custom"]["metrics"]["jsd"]["value"]] * 2
    )
    mean = np.mean([read_probs(f"mc_dropout.seed{seed}.jsonl")[20:] for seed in range(3)], axis=0)
    expected = jensenshannon(dnli_bench.load_gold(gold).test.human, mean, axis=1).mean()
    assert (len(found), found["Ensemble", 3]) == (6, pytest.approx(expected))
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_plan_counts_each_member_by_its_own_recipe_and_data(task, model):
    tiny.write_recipe(model, epochs=7, batch_size=10)
    write_jsonl("other.jsonl", tiny.pairs(100, seed=8))
    write_jsonl("more.jsonl", tiny.pairs(200, seed=9))
    members = [Softmax(training=Training(recipe="tiny.toml", train=file)) for file in ("other.jsonl", "more.jsonl")]
    plan = DeepEnsemble(members).plan(task)
    assert "with the tiny.toml recipe" in plan
    assert "1 × 56 steps: 7 epochs" in plan  # 20 rows are held out, which leaves 8 batches
    assert "1 × 126 steps: 7 epochs" in plan
