"""LoRA adapters, ours and other people's, against what peft itself writes and computes."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from dnli_baselines import Softmax, load
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.runner import load_network
from dnli_bench import DnliError, InputError
from support import LABELS, read_probs, write_jsonl
from tiny import PAIRS, STORIES, assert_close, load_classifier, name_labels, one_at_a_time, predict, someones_adapter

WEIGHTS = "adapter_model.safetensors"
tokenizer_of = transformers.AutoTokenizer.from_pretrained


def unmerged_probs(base, adapter):
    return one_at_a_time(peft.PeftModel.from_pretrained(load_classifier(base), adapter), tokenizer_of(base))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (tiny.DEBERTA_V3, {}),
        ({"family": "bert"}, {"use_rslora": True, "rank_pattern": {"query": 2}}),
        ({"family": "gpt2"}, {"fan_in_fan_out": True}),
    ],
)
def test_someones_adapter_gives_what_peft_gives_unmerged(family, settings, device):
    base = tiny.save_model("base", **family)
    someones_adapter(load_classifier(base), **settings)
    name_labels()
    assert_close(predict("theirs", device=device), unmerged_probs(base, "theirs"))
    assert np.abs(predict("theirs") - predict(base)).max() > 0.01


@pytest.mark.parametrize("head", [None, "SequenceClassification"])
def test_a_head_of_its_own_needs_its_labels_stated_whatever_its_base_names(head):
    base = tiny.save_model("base", labels=LABELS if head else ("LABEL_0", "LABEL_1"), head=head)
    theirs = someones_adapter(transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3))
    with pytest.raises(InputError, match="id2label"):
        predict("theirs")
    name_labels(labels=LABELS[::-1])
    assert_close(predict("theirs"), one_at_a_time(theirs, tokenizer_of(base))[:, ::-1])


def test_an_adapter_that_leaves_the_head_alone_keeps_its_bases_labels(model):
    theirs = someones_adapter(load_classifier(model), task_type=None, target_modules=["query"])
    assert_close(predict("theirs"), one_at_a_time(theirs, tokenizer_of(model)))


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("own", ["config", "tokenizer", "added tokens"])
def test_an_adapters_own_config_and_tokenizer_are_used_and_kept_in_a_predictor(model, own):
    activation = {"hidden_act": "relu"} if own == "config" else {}
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, **activation)
    tokenizer, pairs = tokenizer_of(model), [*PAIRS, ("w1 unheard", "w2")]
    if own == "tokenizer":
        file = Path(shutil.copytree(model, "other"), "tokenizer.json")
        file.write_text(file.read_text().replace('"surely"', '"unheard"'))
        tokenizer = tokenizer_of("other")
    if own == "added tokens":
        tokenizer.add_tokens(["unheard"])
        network.resize_token_embeddings(len(tokenizer))
    expected = one_at_a_time(someones_adapter(network), tokenizer, pairs)
    tokenizer.save_pretrained("theirs")
    network.config.save_pretrained("theirs")
    assert_close(predict("theirs", pairs), expected)
    Softmax("theirs").fit("demo").save("kept")
    shutil.rmtree("theirs")
    assert_close(load("kept").predict(pairs), expected)


def test_added_tokens_without_embeddings_are_refused(model):
    someones_adapter(load_classifier(model))
    name_labels()
    tokenizer = tokenizer_of(model)
    tokenizer.add_tokens(["unheard"])
    tokenizer.save_pretrained("theirs")
    with pytest.raises(InputError, match="embeddings"):
        predict("theirs")


@pytest.mark.parametrize("beside", ["nothing", "a config"])
def test_a_predictor_from_before_adapters_had_own_configs_keeps_its_figures(model, beside):
    """Such a predictor was fitted on its base's config and, if the adapter named no labels, on its base's names."""
    theirs = someones_adapter(load_classifier(model))
    name_labels()
    Softmax("theirs").fit("demo").save("kept")
    table, file = json.loads(Path("kept/predictor.json").read_text()), next(Path("kept/adapters").rglob("config.json"))
    spec = table["tasks"]["demo"]["model"]
    del spec["own_config"], spec["adapter"]["files"]["config.json"]
    file.unlink()
    if beside == "a config":
        transformers.AutoConfig.from_pretrained(model, hidden_act="relu").save_pretrained(file.parent)
        spec["adapter"]["files"]["config.json"] = hashlib.sha256(file.read_bytes()).hexdigest()
    Path("kept/predictor.json").write_text(json.dumps(table))
    assert_close(load("kept").predict(PAIRS), one_at_a_time(theirs, tokenizer_of(model)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "added"),
    [
        ({"target_modules": ["q_proj", "lm_head"]}, 0),
        ({"target_modules": ["q_proj", "lm_head"]}, 3),
        ({"target_modules": ["q_proj"]}, 3),
        ({"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}, 0),
        ({"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}, 0),
    ],
)
def test_a_tied_output_layer_is_adapted_as_peft_does(settings, added):
    base = tiny.save_model("base", "llama", head="CausalLM", tie_word_embeddings=True, num_key_value_heads=2)
    network, ids = transformers.AutoModelForCausalLM.from_pretrained(base), torch.tensor([[0, 7, 9, 36 + added]])
    network.resize_token_embeddings(37 + added)
    theirs = someones_adapter(network, task_type="CAUSAL_LM", **settings)
    ours, new = load_network(find_checkpoint("theirs"), transformers.AutoModelForCausalLM)
    assert new == []
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("with_tokenizer", [True, False])
def test_an_adapters_own_chat_template_and_end_token_are_used(with_tokenizer):
    base = tiny.save_language_model("base")
    someones_adapter(transformers.AutoModelForCausalLM.from_pretrained(base), task_type="CAUSAL_LM")
    tokenizer = tokenizer_of(base, chat_template="w1 {{ messages[-1].content }} w2")
    tokenizer.save_pretrained("theirs" if with_tokenizer else "aside")
    if not with_tokenizer:
        shutil.copy("aside/chat_template.jinja", "theirs")
    transformers.GenerationConfig(eos_token_id=9).save_pretrained("theirs")
    found = find_checkpoint("theirs")
    assert found.tokenizer.apply_chat_template([{"role": "user", "content": "w5"}], tokenize=False) == "w1 w5 w2"
    assert not found.base.tokenizer.chat_template
    assert load_network(found, transformers.AutoModelForCausalLM)[0].generation_config.eos_token_id == 9


@pytest.mark.parametrize("with_config", [False, True])
def test_someones_multiple_choice_adapter_gives_what_peft_gives(with_config):
    base = tiny.save_model("base", "bert")
    network = transformers.AutoModelForMultipleChoice.from_pretrained(base, ignore_mismatched_sizes=True)
    theirs = someones_adapter(network, task_type=None, target_modules=["query"], modules_to_save=["classifier"])
    if with_config:  # which still names the base's class
        network.config.save_pretrained("theirs")
    assert_close(predict("theirs", STORIES), one_at_a_time(theirs, tokenizer_of(base), STORIES))


def test_whole_weights_beside_an_adapter_are_not_adapted_again(model):
    someones_adapter(load_classifier(model))
    shutil.copytree(model, "theirs", dirs_exist_ok=True)
    assert_close(predict("theirs"), tiny.stock(model))


def with_weights(change):
    return lambda: save_file(change(load_file(f"theirs/{WEIGHTS}")), f"theirs/{WEIGHTS}")


def with_settings(**changes):
    path = Path("theirs/adapter_config.json")
    return lambda: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


NORM = "base_model.model.roberta.embeddings.LayerNorm.weight"


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (with_weights(lambda own: own | {NORM: torch.zeros(32)}), "has no place for"),
        (with_weights(lambda own: {key: values[..., :1].clone() for key, values in own.items()}), "has the shape"),
        (with_weights(lambda own: {key: values for key, values in own.items() if "lora_B" not in key}), "it lacks"),
        (with_settings(use_dora=True), '"use_dora"'),
        (with_settings(peft_type="IA3"), '"peft_type"'),
        (with_settings(init_lora_weights="pissa"), '"init_lora_weights"'),
        (with_settings(r=2), "has the shape"),
        (with_settings(r="4"), '"r"'),
        (lambda: transformers.BertConfig().save_pretrained("theirs"), "config.json"),
        (lambda: with_settings(base_model_name_or_path=tiny.save_model("other", "bert"))(), "has no place for"),
        (with_settings(base_model_name_or_path="/gone"), "the base of theirs"),
        (lambda: Path("theirs", WEIGHTS).write_bytes(b"cut short"), "is damaged"),
        (lambda: Path("theirs", WEIGHTS).rename("theirs/adapter_model.bin"), "other formats are not read"),
    ],
)
def test_a_faulty_adapter_is_refused_before_any_weights_are_loaded(model, monkeypatch, damage, said):
    someones_adapter(load_classifier(model))
    name_labels()
    damage()
    monkeypatch.delattr(transformers.PreTrainedModel, "from_pretrained")
    with pytest.raises(DnliError, match=said):
        predict("theirs")


@pytest.mark.parametrize("family", [tiny.DEBERTA_V3, {}])
def test_the_packed_layers_train_the_adapter_that_the_networks_own_forward_pass_does(family):
    base, settings = tiny.save_model("base", num_hidden_layers=3, **family), {"trained_layers": 2, "adapter_rank": 2}
    own, packed = (tiny.trained(base, dropout=False, cache_frozen=cached, **settings) for cached in (False, True))
    assert tiny.history(packed)["frozen_layers"] == 1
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
    ours = tiny.trained(base, adapter_rank=2)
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
