import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import dnli_baselines
import dnli_bench
import tiny
from dnli_baselines.engine import runner
from dnli_bench import InputError, UsageError
from support import INPUTS, LABELS, read_jsonl, read_meta, read_probs, snapshot, write_jsonl

QUICK = tiny.RECIPE.replace("epochs = 10", "epochs = 1")


@pytest.fixture
def kept(cli, model, gold):
    assert cli("baseline", "recalibration", "--model", model, "--gold", gold, "--save", "kept").code == 0
    return Path("kept")


@pytest.mark.parametrize(
    ("command", "make"),
    [
        ("chance", tiny.pairs),
        ("softmax", tiny.pairs),
        ("mc_dropout --tune-rate", tiny.pairs),
        ("deep_ensemble --train train.jsonl", tiny.pairs),
        ("recalibration --train train.jsonl", tiny.stories),
        ("distillation --train train.jsonl", tiny.pairs),
        ("stacked --model start --model other --passes 2", tiny.pairs),
    ],
)
def test_a_saved_and_moved_predictor_repeats_the_run(cli, command, make):
    Path("tiny.toml").write_text(f'model = "{tiny.save_model("start")}"\n{QUICK}')
    tiny.save_model("other", "bert", seed=1)
    write_jsonl("train.jsonl", make(40, seed=5))
    gold, recipe = tiny.write_gold("gold.jsonl", make(30, seed=1)), ["--recipe", "tiny.toml"] * (command != "chance")
    result = cli("baseline", *command.split(), *recipe, "--gold", gold, "-o", "run.jsonl", "--save", "saved")
    assert result.code == 0, result.err
    for folder in ("start", "other", "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("saved").rename("moved")
    assert cli("predict", "--predictor", "moved", "--input", gold, "-o", "again.jsonl").code == 0
    np.testing.assert_allclose(read_probs("again.jsonl"), read_probs("run.jsonl"), atol=1e-5)
    assert read_meta("again.jsonl")["track"] == read_meta("run.jsonl")["track"]
    texts = [tuple(row.values())[:-1] for row in make(30, seed=1)]
    np.testing.assert_allclose(dnli_baselines.load("moved").predict(texts), read_probs("run.jsonl"), atol=1e-5)
    assert {path.suffix for path in Path("moved").rglob("*.*")} <= {".json", ".safetensors"}


def test_the_command_holds_members_in_turn_and_python_keeps_them_loaded(cli, model, gold, monkeypatch):
    members = ["--model", model, "--model", tiny.save_model("other", "bert", seed=1)]
    assert cli("baseline", "deep_ensemble", *members, "--gold", gold, "--save", "kept").code == 0
    used, logits = [], runner.Engine.logits
    monkeypatch.setattr(runner.Engine, "logits", lambda self, *rest: used.append(self) or logits(self, *rest))
    assert cli("predict", "--input", gold, "--predictor", "kept").code == 0
    dnli_baselines.load("kept").predict([("w1", "w2")])
    assert ["network" in vars(engine) for engine in used] == [False, True, True, True]


def test_one_pair_is_drawn_as_bars_or_given_as_json(cli, kept, gold):
    row, expected = read_jsonl(gold)[0], read_probs("recalibration.jsonl")[0]
    command = ["predict", row["premise"], row["hypothesis"], "--predictor", kept]
    assert cli(*command, "--format", "json").json["probs"] == pytest.approx(
        dict(zip(LABELS, expected, strict=True)), abs=1e-5
    )
    bars = [[label, f"{share:.1%}", "█" * round(40 * share)] for label, share in zip(LABELS, expected, strict=True)]
    assert [line.split() for line in cli(*command).out.splitlines()] == bars
    assert "takes (premise, hypothesis)" in cli("predict", "one", "--predictor", kept).err


def test_members_are_loaded_once(cli, model, gold, monkeypatch):
    members = ["--model", model, "--model", tiny.save_model("other", seed=1)]
    cli("baseline", "deep_ensemble", *members, "--gold", gold, "--save", "kept")
    loads, original = [], runner.load_trained
    monkeypatch.setattr(runner, "load_trained", lambda checkpoint: loads.append(1) or original(checkpoint))
    predictor = dnli_baselines.load("kept")
    assert [predictor.predict([("w1", word)]).shape for word in tiny.CUES] == [(1, 3)] * 3
    assert (len(loads), predictor.labels, predictor.predict([]).shape) == (2, LABELS, (0, 3))
    for wrong in (("w1", "w2"), [("w1", None)], [("w1", "w2"), ("w1",)], "w1"):
        with pytest.raises((InputError, UsageError)):
            predictor.predict(wrong)


def test_a_data_frame_is_read_by_its_columns_names(kept):
    import pandas

    predictor, frame = dnli_baselines.load(kept), pandas.DataFrame({"hypothesis": ["never w2"], "premise": ["w1"]})
    assert np.array_equal(predictor.predict(frame), predictor.predict([("w1", "never w2")]))
    with pytest.raises(InputError, match="Name them"):
        predictor.predict(frame.rename(columns={"premise": "uid"}))


def test_a_long_input_is_streamed_and_rows_without_uids_are_numbered(cli, monkeypatch):
    cli("baseline", "chance", "--task", "demo", "--save", "kept")
    monkeypatch.setattr("dnli_bench.cli.predict._CHUNK", 100)
    peaks = []
    for size in (10, 3_000, 30_000):
        Path("pairs.csv").write_text("premise,hypothesis\n" + "".join(f"{'word ' * 60}{i},b\n" for i in range(size)))
        tracemalloc.start()
        assert cli("predict", "--predictor", "kept", "--input", "pairs.csv", "-o", "out.jsonl").code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert [row["uid"] for row in read_jsonl("out.jsonl")] == [str(number + 1) for number in range(30_000)]


def test_a_bad_row_leaves_the_earlier_output_whole(cli, kept):
    Path("out.jsonl").write_text("earlier")
    write_jsonl("pairs.jsonl", [{"premise": "w1", "hypothesis": "w2"}, {"premise": "w1"}])
    result = cli("predict", "--predictor", kept, "--input", "pairs.jsonl", "-o", "out.jsonl")
    assert (result.code, "pairs.jsonl:2" in result.err, Path("out.jsonl").read_text()) == (1, True, "earlier")
    assert "also an input" in cli("predict", "--predictor", kept, "--input", "pairs.jsonl", "-o", "pairs.jsonl").err


def edited(change):
    def damage(folder):
        (folder / "predictor.json").write_text(change((folder / "predictor.json").read_text()))

    return damage


def zero_the_tail(folder):
    weights = next(folder.rglob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-99] + bytes(99))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (edited(lambda text: text[:-20]), "is damaged"),
        (edited(lambda text: text.replace('"format": 1', '"format": 2')), "newer than this release"),
        (edited(lambda text: text.replace('"temperature"', '"warmth"')), "'temperature' is a required"),
        (edited(lambda text: text.replace('"temperature": ', '"temperature": -')), "is damaged"),
        (edited(lambda text: text.replace('"folder": "', '"folder": "../')), "is damaged"),
        (edited(lambda text: text.replace('"its weights are not on the hub"', "null")), "does not agree"),
        (lambda folder: next(folder.rglob("tokenizer.json")).unlink(), "tokenizer.json is missing"),
        (lambda folder: (folder / "predictor.json").unlink(), "has no predictor.json"),
        (zero_the_tail, "not the file that was saved"),
    ],
)
def test_a_damaged_predictor_is_refused(cli, kept, damage, said):
    damage(kept)
    result = cli("predict", "w1", "w2", "--predictor", kept)
    assert (result.code, said in result.err, result.out) == (1, True, ""), result.err


def test_pickled_weights_are_saved_as_safetensors_and_stale_ones_go(cli, kept, gold):
    folder = Path(tiny.save_model("old", seed=3))
    torch.save(
        transformers.AutoModelForSequenceClassification.from_pretrained(folder).state_dict(),
        folder / "pytorch_model.bin",
    )
    (folder / "model.safetensors").unlink()
    assert cli("baseline", "softmax", "--model", folder, "--gold", gold, "--save", kept).code == 0
    assert [path.name for path in kept.glob("weights/*/*") if path.suffix != ".json"] == ["model.safetensors"]
    assert cli("predict", "--predictor", kept, "--input", gold, "-o", "again.jsonl").code == 0
    np.testing.assert_allclose(read_probs("again.jsonl"), read_probs("softmax.jsonl"), atol=1e-5)


@pytest.fixture
def train(cli, gold):
    write_jsonl("train.jsonl", tiny.pairs(30, seed=5))

    def call(*flags, **keys):
        recipe = tiny.write_recipe("start", epochs=1, select_examples=5, **keys)
        return cli("baseline", "softmax", "--recipe", recipe, "--train", "train.jsonl", "--gold", gold, *flags)

    tiny.save_model("start")
    return call


def test_trained_weights_replace_no_checkpoint_that_was_read_or_is_someone_elses(train, gold):
    assert train("--save-model", "ours").code == 0
    Path("link").symlink_to("ours")
    tiny.save_model("theirs")
    before = [snapshot(folder) for folder in ("start", "ours", "theirs")]
    for flags in (["start"], ["theirs"], ["ours", "--model", "ours"], ["link", "--model", "./ours/"]):
        assert train("--save-model", *flags).code == 1, flags
    training = dnli_baselines.Training(recipe="tiny.toml", train="train.jsonl")
    fitted = dnli_baselines.Softmax("ours", training=training).fit(dnli_bench.load_gold(gold))
    with pytest.raises(InputError, match="link"):
        fitted.save_weights("link")
    assert [snapshot(folder) for folder in ("start", "ours", "theirs")] == before


def test_trained_weights_replace_earlier_ones_whole_and_keep_other_files(cli, train, gold):
    assert train("--save-model", "ours").code == 0
    own = [
        Path("ours", name) for name in ("notes.txt", "tokenizer.py", "vocab.csv", "model-old.safetensors", "a.model")
    ]
    for path in own:
        path.write_text("mine")
    assert train("--save-model", "ours", adapter_rank=2).code == 0
    assert ({path.read_text() for path in own}, Path("ours/model.safetensors").exists()) == ({"mine"}, False)
    assert cli("baseline", "softmax", "--model", "ours", "--gold", gold, "-o", "again.jsonl").code == 0
    np.testing.assert_allclose(read_probs("again.jsonl"), read_probs("softmax.jsonl"), atol=1e-5)


def test_no_output_of_a_command_lands_on_a_predictor_or_checkpoint_that_it_reads(cli, kept, gold):
    weights, before = next(kept.glob("weights/*")), snapshot(kept)
    for flags in (
        ["--model", kept, "--save", kept],
        ["--model", weights, "--save", kept],
        ["--model", kept, "-o", weights / "tokenizer.json"],
    ):
        assert (cli("baseline", "softmax", "--gold", gold, *flags).code, snapshot(kept)) == (1, before), flags
    result = cli("predict", "--predictor", kept, "--input", gold, "-o", weights / "config.json")
    assert (result.code, snapshot(kept)) == (1, before)


def test_a_predictor_that_is_saved_over_its_own_member_keeps_the_weights(kept, gold):
    # The copy gets another name than its content would give it today.
    weights, name = next(kept.glob("weights/*")), "0123456789abcdef"
    weights.rename(weights.with_name(name))
    edited(lambda text: text.replace(weights.name, name))(kept)
    (kept / "README.md").write_text("mine")
    task = dnli_bench.load_gold(gold)
    fitted = dnli_baselines.Softmax(kept).fit(task)
    fitted.save(kept)
    for predictor in (fitted, dnli_baselines.load(kept)):
        np.testing.assert_allclose(predictor.predict(task.full.texts), read_probs("recalibration.jsonl"), atol=1e-5)
    assert (kept / "README.md").read_text() == "mine"


def test_a_save_that_fails_leaves_the_earlier_predictor_and_someone_elses_file(kept, gold):
    fitted = dnli_baselines.Softmax(tiny.save_model("new", seed=2)).fit(dnli_bench.load_gold(gold))
    before = snapshot(kept)
    shutil.rmtree("new")
    with pytest.raises(InputError):
        fitted.save(kept)
    assert snapshot(kept) == before
    (kept / "predictor.json").write_text('{"of": "another program"}')
    with pytest.raises(InputError, match=r"predictor\.json"):
        dnli_baselines.Chance().fit("demo").save(kept)


def test_a_format_1_predictor_gives_its_formula(cli):
    found = cli("predict", "a", "b", "--predictor", INPUTS.parent / "baselines/format-1", "--format", "json").json
    assert list(found["probs"].values()) == pytest.approx([4 / 7, 2 / 7, 1 / 7])  # exp([2 ln 4, 2 ln 2, 0] / 2)


def test_one_pair_gets_the_answer_that_it_has_among_others(cli, model, gold):
    cli("baseline", "softmax", "--model", model, "--gold", gold, "--save", "saved")
    alone = cli("predict", "--predictor", "saved", *tiny.PAIRS[0], "--format", "json").json["probs"]
    assert list(alone.values()) == pytest.approx(dnli_baselines.load("saved").predict(tiny.PAIRS)[0], abs=1e-5)
