"""The methods that train, from files and recipes: which rows they use, and which they refuse."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import tiny
from support import LABELS, read_jsonl, read_meta, read_probs, write_jsonl

RECIPE = tiny.RECIPE.replace("epochs = 10", "epochs = 8")


@pytest.fixture
def train(cli, gold):
    """Run a method with a tiny model on the toy language; returns its meta file and predictions."""
    Path("tiny.toml").write_text(f'model = "{tiny.save_model("start", spread=0.05)}"\n{RECIPE}')
    write_jsonl("train.jsonl", tiny.pairs(150, seed=5))

    def call(method, *more, data="train.jsonl", gold=gold):
        result = cli(
            "baseline", method, "--recipe", "tiny.toml", "--train", data, "--gold", gold, "-o", "out.jsonl", *more
        )
        assert result.code == 0, result.err
        return (read_meta("out.jsonl"), read_probs("out.jsonl")) if Path("out.jsonl").exists() else result

    return call


def shorten_recipe():
    """For tests in which nothing need be learned."""
    Path("tiny.toml").write_text(Path("tiny.toml").read_text().replace("epochs = 8", "epochs = 0.5"))


def accuracy(probs, gold, labels=LABELS):
    return np.mean([labels[p.argmax()] == row["label"] for p, row in zip(probs, read_jsonl(gold), strict=True)])


def test_the_loss_falls_and_the_saved_model_predicts_the_same(train, cli, gold):
    meta, probs = train("softmax", "--save-model", "saved")
    assert Path("saved/model.safetensors").stat().st_mode == Path(gold).stat().st_mode  # as any new file
    loss = meta["models"][0]["training"]["loss"]
    assert loss[-1] < loss[0] / 2
    assert accuracy(probs, gold) > 0.9
    assert cli("baseline", "softmax", "--model", "saved", "--gold", gold, "--no-cache").code == 0
    assert np.array_equal(read_probs("softmax.jsonl"), probs)


def test_a_checkpoint_with_its_own_label_order_keeps_it(train, gold):
    folder = tiny.save_model("other", labels=("contradiction", "entailment", "neutral"), spread=0.05)
    assert accuracy(train("softmax", "--model", folder)[1], gold) > 0.9


def test_members_differ_and_the_ensemble_is_their_mean(train):
    shorten_recipe()
    first, second = (train("softmax", "--seed", seed)[1] for seed in (0, 1))
    meta, probs = train("deep_ensemble")
    assert np.abs(first - second).max() > 1e-4
    np.testing.assert_allclose(probs, (first + second) / 2, atol=1e-8)
    assert meta["track"] == "no-soft-labels"


def test_the_student_ends_closer_to_its_teacher_than_one_trained_on_hard_labels(train, cli, gold):
    write_jsonl("train.jsonl", tiny.pairs(280, seed=5))  # enough for hard labels to make it overconfident
    _, hard = train("softmax", "--seed", 1)
    taught, teacher = train("recalibration", "--save-model", "teacher")
    meta, student = train("distillation", "--teacher", "teacher", "--save-model", "student")
    temperatures = [each["tasks"]["custom"]["fitted"]["temperature"] for each in (meta, taught)]
    assert temperatures[0] == pytest.approx(temperatures[1], rel=1e-4)
    assert np.abs(student - teacher).mean() < np.abs(hard - teacher).mean() / 2
    assert meta["track"] == "dev-soft-labels"
    cli("baseline", "softmax", "--model", "student", "--gold", gold)
    assert read_meta("softmax.jsonl")["track"] == "dev-soft-labels"


def test_multiple_choice_learns_and_distils(train):
    gold = tiny.write_gold("alpha.jsonl", tiny.stories(50, seed=1))
    data = write_jsonl("stories.jsonl", tiny.stories(200, seed=2))
    assert accuracy(train("softmax", data=data, gold=gold)[1], gold, "12") > 0.9
    _, student = train("distillation", data=data, gold=gold)
    assert student.max(axis=1).mean() == pytest.approx(12 / 16, abs=0.1)


def test_test_votes_change_no_prediction_outside_oracle(train, model):
    other = tiny.write_gold("other.jsonl", tiny.pairs(60, seed=1), test_votes=(8, 6))
    methods = [["softmax"], ["mc_dropout", "--tune-rate"], ["deep_ensemble"], ["recalibration"], ["stacked"]]
    for method in [*methods, ["distillation", "--teacher", model]]:
        assert np.array_equal(train(*method)[1], train(*method, gold=other)[1]), method
    meta, probs = train("recalibration", "--oracle")
    assert not np.allclose(probs, train("recalibration", "--oracle", gold=other)[1], atol=0.01)
    assert meta["track"] == "open"


def test_the_tuned_rate_has_the_least_dev_loss(train):
    meta, tuned = train("mc_dropout", "--tune-rate")
    fitted = meta["tasks"]["custom"]["fitted"]
    assert fitted["losses"][str(fitted["dropout"])] == min(fitted["losses"].values()) < max(fitted["losses"].values())
    assert np.array_equal(train("mc_dropout", "--dropout", fitted["dropout"])[1], tuned)
    assert meta["track"] == "dev-soft-labels"


def test_training_runs_under_accelerate_with_two_processes(train, gold):
    port = tiny.two_processes()[2].partition("=")[2]
    launch = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    command = ["baseline", "softmax", "--recipe", "tiny.toml", "--train", "train.jsonl", "--gold", str(gold)]
    done = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launch, "-m", "dnli_bench", *command, "--device", "cpu"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert accuracy(read_probs("softmax.jsonl"), gold) > 0.9
    assert done.stdout.count("JSD") == 1


def test_training_on_test_items_is_refused_or_forces_the_open_track(train, cli, gold):
    shorten_recipe()
    copies = [row | {"premise": row["premise"].upper() + " ."} for row in tiny.pairs(60, seed=1)[17:23]]
    write_jsonl("leaky.jsonl", tiny.pairs(40, seed=9) + copies)
    for flags in (["--train", "leaky.jsonl"], ["--train", "train.jsonl", "--select", "leaky.jsonl"]):
        result = cli("baseline", "softmax", "--recipe", "tiny.toml", "--gold", gold, *flags)
        assert (result.code, "leaky.jsonl:44: the first of 3 rows" in result.err) == (1, True)
    assert train("softmax", "--allow-leak", data="leaky.jsonl")[0]["track"] == "open"


def test_the_snli_dev_set_is_refused(cli, shared, model):
    result = cli("baseline", "softmax", "--model", model, "--train", shared / "corpora/snli/snli_1.0_dev.jsonl.gz")
    assert (result.code, "1,414 in chaosnli-s" in result.err) == (1, True)


def test_a_dry_run_plans_the_papers_sizes_and_writes_nothing(cli, model):
    result = cli("baseline", "deep_ensemble", "--recipe", "paper", "--model", model, "--task", "demo", "--dry-run")
    assert "942,854 rows" in result.out
    assert "10 × 58,930 steps" in result.out
    assert "Estimated time" in result.out
    assert not Path("deep_ensemble.jsonl").exists()


def test_a_recipe_reads_data_sets_in_the_hubs_layout(cli, gold, model):
    import datasets

    rows = [row | {"label": LABELS.index(row["label"])} for row in tiny.pairs(230, seed=5)]
    Path("hub").mkdir()
    datasets.Dataset.from_list([*rows[:200], rows[0] | {"label": -1}]).to_parquet("hub/train.parquet")
    datasets.Dataset.from_list(rows[200:]).to_parquet("hub/test.parquet")
    recipe = tiny.RECIPE.replace("[nli]", '[nli]\ntrain = ["hub:train"]\nselect = ["hub:test"]')
    Path("hub.toml").write_text(f"model = {json.dumps(tiny.save_model('m', spread=0.05))}\nfine_tune = true\n{recipe}")
    result = cli("baseline", "softmax", "--recipe", "hub.toml", "--gold", gold)
    assert "200 labelled rows; 1 without a label" in result.err
    assert accuracy(read_probs("softmax.jsonl"), gold) > 0.9


def test_two_processes_write_the_file_that_one_does(cli, model, gold):
    command = ["baseline", "mc_dropout", "--model", model, "--gold", str(gold), "--batch-tokens", "99", "--no-cache"]
    assert cli(*command, "--device", "cpu", "-o", "one.jsonl").code == 0
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *tiny.two_processes(),
            *command,
            "--device",
            "cpu",
            "-o",
            "two.jsonl",
        ],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert Path("one.jsonl").read_bytes() == Path("two.jsonl").read_bytes()
    assert done.stdout.count("JSD") == 1


def history_after(cli, *flags):
    result = cli("baseline", "softmax", "--task", "demo", *flags)
    assert result.code == 0, result.err
    return read_meta("softmax.jsonl")["models"][0]["training"], result.err


@pytest.fixture
def no_steps(monkeypatch):
    """Leave out the training itself, for tests of the rows that it is given."""
    monkeypatch.setattr("transformers.Trainer.train", lambda *_, **__: None)


@pytest.mark.usefixtures("no_steps")
@pytest.mark.parametrize(
    ("recipe", "rows", "select_rows"),
    [("cpu", 1700, 250), ("a copy of cpu", 1700, 250), ("[nli]\nexamples = 1600\nselect_examples = 200", 1600, 200)],
)
def test_the_users_rows_are_all_used_unless_their_recipe_says_otherwise(cli, model, recipe, rows, select_rows):
    Path("mine.toml").write_text(cli("recipe", "cpu").out if "copy" in recipe else recipe)
    files = [
        "--train",
        write_jsonl("a.jsonl", tiny.pairs(1700, 5)),
        "--select",
        write_jsonl("b.jsonl", tiny.pairs(250, 6)),
    ]
    history, said = history_after(cli, "--model", model, "--recipe", "cpu" if recipe == "cpu" else "mine.toml", *files)
    assert (history["examples"], history["select"][0]["used"]) == (rows, select_rows)
    assert (f"{rows:,} rows" in said, "100 of 1,700" in said) == (True, rows < 1700)


@pytest.mark.usefixtures("no_steps", "shared")
def test_a_pinned_sample_is_limited_as_the_recipe_says_beside_the_users_whole_file(cli, model):
    flags = ["--model", model, "--train", "corpora/vania2020/base_wiki_train.jsonl"]
    history, _ = history_after(cli, *flags)
    assert (history["examples"], history["select"][0]["used"], history["max_length"]) == (1600, 200, 128)
    history, _ = history_after(cli, *flags, "--train", write_jsonl("a.jsonl", tiny.pairs(1900, 5)))
    assert [source["used"] for source in history["train"]] == [1600, 1800]


@pytest.mark.usefixtures("no_steps")
@pytest.mark.parametrize(("recipe", "limit", "cut"), [("", 200, 3), ("[nli]\nmax_length = 128", 128, 8)])
def test_the_users_texts_are_cut_only_at_the_models_limit_or_their_own_and_counted(cli, recipe, limit, cut):
    file = Path(tiny.save_model("m", "bert", max_position_embeddings=200), "tokenizer_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model_max_length": 200}))
    lengths = [5] * 12 + [150] * 5 + [300] * 3
    rows = [row | {"premise": "w1 " * length} for row, length in zip(tiny.pairs(20, 5), lengths, strict=True)]
    Path("mine.toml").write_text(recipe)
    flags = ["--model", "m", "--recipe", "mine.toml", "--train", write_jsonl("long.jsonl", rows)]
    for _ in ("trained", "taken from the cache"):
        history, said = history_after(cli, *flags)
        assert (history["max_length"], history["truncated"] + history["select_truncated"]) == (limit, cut)
        assert f"{cut} inputs cut to {limit} tokens" in said


@pytest.mark.usefixtures("no_steps")
@pytest.mark.parametrize(
    ("tested", "trained_on", "code"),
    [
        ("so good 😍", "so good 😡", 0),
        ("कम", "काम", 0),
        ("ไม่", "ไม้", 0),
        ("?!", "...", 0),
        ("café 😍", "CAFE\u0301😍!", 1),
    ],
)
def test_only_case_spacing_and_punctuation_are_ignored_in_a_leak(cli, model, tested, trained_on, code):
    rows = tiny.pairs(30, seed=1)
    gold = tiny.write_gold("gold.jsonl", [*rows[:-1], rows[-1] | {"hypothesis": tested}])
    file = write_jsonl("train.jsonl", [*tiny.pairs(9, seed=5), rows[-1] | {"hypothesis": trained_on}])
    result = cli("baseline", "softmax", "--model", model, "--gold", gold, "--train", file)
    assert (result.code, "train.jsonl:10" in result.err) == (code, bool(code))


@pytest.mark.parametrize(("tested", "quoted", "code"), [("😍", "😡", 0), ("😍", "😍", 1), ("?!", "?!", 1)])
def test_a_prompt_quotes_a_test_item_only_with_its_emoji_and_lone_punctuation(cli, tested, quoted, code):
    rows, premise = tiny.pairs(30, seed=1), "The longest day of the whole year"
    gold = tiny.write_gold("gold.jsonl", [*rows[:-1], rows[-1] | {"premise": premise, "hypothesis": tested}])
    prompt = tomllib.loads(cli("prompt", "nli").out) | {"system": f"Think of this. {premise} {quoted}"}
    Path("mine.toml").write_text(tomli_w.dumps(prompt), encoding="utf-8")
    flags = ["--model", tiny.save_language_model("m"), "--prompt", "mine.toml", "--gold", gold, "--dry-run"]
    result = cli("baseline", "llm", *flags)
    assert (result.code, "item029" in result.err) == (code, bool(code)), result.err


@pytest.mark.usefixtures("no_steps")
def test_one_file_gives_its_train_rows_to_train_and_its_dev_rows_to_select(cli, model):
    splits = ["train"] * 20 + ["dev"] * 7 + ["test"] * 3
    file = write_jsonl(
        "all.jsonl", [row | {"split": split} for row, split in zip(tiny.pairs(30, 5), splits, strict=True)]
    )
    history, _ = history_after(cli, "--model", model, "--train", file, "--select", file)
    assert (history["examples"], history["select"][0]["used"]) == (20, 7)
