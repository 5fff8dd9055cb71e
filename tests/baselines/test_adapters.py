"""LoRA adapters, ours and other people's, and the losses that train them."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import jensenshannon
from scipy.special import expit, log_softmax, softmax

import tiny
from dnli_baselines import Softmax, load
from dnli_baselines.engine import devices
from dnli_baselines.training.fine_tuning import fine_tune
from dnli_baselines.training.networks import batch_loss
from dnli_baselines.training.recipe import Schedule
from dnli_bench import DnliError, InputError
from support import LABELS, read_meta, read_probs, write_jsonl

PAIRS = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(12, seed=2)]
WEIGHTS = "adapter_model.safetensors"


def unmerged_probs(base, adapter, auto=transformers.AutoModelForSequenceClassification, pairs=PAIRS, **options):
    network = peft.PeftModel.from_pretrained(auto.from_pretrained(base, **options), adapter).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    with torch.no_grad():
        return torch.cat([network(**tokenizer(*pair, return_tensors="pt")).logits for pair in pairs]).softmax(1).numpy()


def someones_adapter(base, folder="theirs", **settings):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    config = {"r": 4, "lora_alpha": 12, "task_type": "SEQ_CLS", "target_modules": "all-linear"} | settings
    torch.manual_seed(0)
    peft.get_peft_model(network, peft.LoraConfig(init_lora_weights=False, **config)).save_pretrained(folder)
    return folder


def predict(model):
    return Softmax(model).fit("demo").predict(PAIRS)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (tiny.DEBERTA_V3, {}),
        ({"family": "bert"}, {"use_rslora": True, "rank_pattern": {"query": 2}}),
        ({"family": "gpt2"}, {"fan_in_fan_out": True}),
    ],
)
def test_someones_adapter_gives_what_peft_gives_unmerged(family, settings, capsys):
    base = tiny.save_model("base", **family)
    found = predict(someones_adapter(base, **settings))
    np.testing.assert_allclose(np.log(found), np.log(unmerged_probs(base, "theirs")), atol=1e-4)
    assert "taken to keep those of its base" in capsys.readouterr().err
    assert np.abs(found - predict(base)).max() > 0.01


def test_an_adapter_on_a_bare_encoder_needs_its_labels_stated():
    someones_adapter(base := tiny.save_model("base", labels=("LABEL_0", "LABEL_1"), head=None))
    with pytest.raises(InputError, match="id2label"):
        predict("theirs")
    Path("theirs/config.json").write_text(json.dumps({"id2label": dict(enumerate(LABELS[::-1]))}))
    found = predict("theirs")
    Path("theirs/config.json").unlink()
    np.testing.assert_allclose(found, unmerged_probs(base, "theirs", num_labels=3)[:, ::-1], atol=1e-5)


def test_whole_weights_beside_an_adapter_are_not_adapted_again(model):
    shutil.copytree(model, someones_adapter(model), dirs_exist_ok=True)
    np.testing.assert_allclose(predict("theirs"), predict(model), atol=1e-6)


def with_weights(change):
    return lambda: save_file(change(load_file(f"theirs/{WEIGHTS}")), f"theirs/{WEIGHTS}")


def with_settings(**changes):
    path = Path("theirs/adapter_config.json")
    return lambda: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


EMBEDDINGS = "base_model.model.roberta.embeddings.word_embeddings.weight"


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (with_weights(lambda own: own | {EMBEDDINGS: torch.zeros(37, 32)}), "has no place for"),
        (with_weights(lambda own: {key: values[..., :1].clone() for key, values in own.items()}), "has the shape"),
        (with_weights(lambda own: {key: values for key, values in own.items() if "lora_B" not in key}), "it lacks"),
        (with_settings(use_dora=True), '"use_dora"'),
        (with_settings(peft_type="IA3"), '"peft_type"'),
        (with_settings(init_lora_weights="pissa"), '"init_lora_weights"'),
        (with_settings(r=2), "has the shape"),
        (lambda: with_settings(base_model_name_or_path=tiny.save_model("other", "bert"))(), "has no place for"),
        (with_settings(base_model_name_or_path="/gone"), "the base of theirs"),
        (lambda: Path("theirs", WEIGHTS).write_bytes(b"cut short"), "is damaged"),
        (lambda: Path("theirs", WEIGHTS).rename("theirs/adapter_model.bin"), "other formats are not read"),
    ],
)
def test_a_faulty_adapter_is_refused_before_any_weights_are_loaded(model, monkeypatch, damage, said):
    someones_adapter(model)
    damage()
    monkeypatch.delattr(transformers.PreTrainedModel, "from_pretrained")
    with pytest.raises(DnliError, match=said):
        predict("theirs")


@pytest.mark.parametrize("family", [tiny.DEBERTA_V3, {}])
def test_the_packed_layers_train_the_adapter_that_the_networks_own_forward_pass_does(family):
    base, settings = tiny.save_model("base", num_hidden_layers=3, **family), {"trained_layers": 2, "adapter_rank": 2}
    own, packed = (
        fine_tune(tiny.job(base, dropout=False, cache_frozen=cached, **settings), Path("models"), "")
        for cached in (False, True)
    )
    assert json.loads((packed / "dnli-bench.json").read_text())["frozen_layers"] == 1
    assert all(values.abs().max() > 0 for values in load_file(packed / WEIGHTS).values())
    np.testing.assert_allclose(unmerged_probs(base, packed), unmerged_probs(base, own), atol=5e-3)
    np.testing.assert_allclose(predict(packed), unmerged_probs(base, packed), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "whole"),
    [
        ("bert", {"classifier"}),
        ("bart", {"classification_head.out_proj"}),
        ("roberta", {"classifier.dense", "classifier.out_proj"}),
    ],
)
def test_a_heads_hidden_layer_is_adapted_wherever_peft_can_load_that(family, whole):
    base = tiny.save_model("base", family)
    ours = fine_tune(tiny.job(base, adapter_rank=2), Path("models"), "")
    stored = {key.removeprefix("base_model.model.").rpartition(".")[0] for key in load_file(ours / WEIGHTS)}
    assert {name for name in stored if ".lora_" not in name} == whole
    np.testing.assert_allclose(predict(ours), unmerged_probs(base, ours), atol=1e-5)
    assert np.abs(predict(ours) - predict(base)).max() > 0.01


def test_a_multiple_choice_adapter_learns_and_is_kept_in_a_predictor(cli):
    rows, base = tiny.stories(40, seed=1), tiny.save_model("base", spread=0.05)
    gold, data = tiny.write_gold("gold.jsonl", rows), write_jsonl("train.jsonl", tiny.stories(150, seed=2))
    flags = ["--recipe", tiny.write_recipe(base, adapter_rank=4, epochs=6), "--train", data, "--gold", gold]
    assert (
        cli("baseline", "recalibration", *flags, "--save", "kept", "--save-model", "bare", "--format", "json").value(
            "accuracy"
        )
        > 0.9
    )
    assert Path("bare", WEIGHTS).stat().st_mode == Path(gold).stat().st_mode  # others can read it, as any new file
    tiny.save_model("base", seed=9)
    assert "trained on other weights" in cli("baseline", "softmax", "--model", "bare", "--gold", gold).err
    shutil.rmtree("cache")
    texts = [tuple(row.values())[:-1] for row in rows]
    np.testing.assert_allclose(load("kept").predict(texts), read_probs("recalibration.jsonl"), atol=1e-5)
    next(Path("kept/adapters").rglob(WEIGHTS)).write_bytes(b"another")
    with pytest.raises(InputError, match="not the file that was saved"):
        load("kept").predict(texts)


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.2]), st.sampled_from(["cross_entropy", "jsd"]))
def test_the_losses_are_scipys(seed, smoothing, name):
    rng = np.random.default_rng(seed)
    logits, votes, grade = rng.normal(0, 3, (2, 4)), rng.multinomial(5, [1 / 3] * 3) / 5, rng.choice([0, 0.3, 1])
    pairs = [(votes, softmax(logits[0, :3])), (np.array([grade, 1 - grade]), expit([logits[1, 3], -logits[1, 3]]))]
    pairs = [((1 - smoothing) * p + smoothing / len(p), q) for p, q in pairs]
    expected = [jensenshannon(p, q) if name == "jsd" else -p @ log_softmax(np.log(q)) for p, q in pairs]
    targets, given_logits = (
        torch.tensor([[*votes, np.nan], [*[np.nan] * 3, grade]]),
        torch.tensor(logits).requires_grad_(),
    )
    schedule = Schedule(1, 0.1, 0, 2, 8, 0, 1, loss=name, label_smoothing=smoothing)
    found = batch_loss(given_logits, targets.float(), schedule, graded=True)
    found.backward()
    assert (found.item(), given_logits.grad.isfinite().all()) == (pytest.approx(np.mean(expected), abs=1e-3), True)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_bfloat16_is_used_where_the_processor_has_it_and_predictions_stay_float32(cli, gold, monkeypatch, has_bfloat16):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: has_bfloat16)
    start = tiny.save_model("base", **tiny.DEBERTA_V3)
    tiny.write_recipe(start, adapter_rank=2, precision="bfloat16", cache_frozen=True, trained_layers=1)
    data = write_jsonl("train.jsonl", tiny.pairs(40, seed=5))
    assert cli("baseline", "softmax", "--recipe", "tiny.toml", "--train", data, "--gold", gold).code == 0
    [model] = read_meta("softmax.jsonl")["models"]
    assert (model["training"]["mixed_precision"], model["dtype"]) == ("bf16" if has_bfloat16 else "no", "float32")
