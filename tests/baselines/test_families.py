"""Whatever the family and its pad settings, an input gets the logits that the stock network gives it alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import tiny
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.padded import encode
from dnli_baselines.engine.runner import Engine
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_baselines.training.fine_tuning import fine_tune
from dnli_baselines.training.networks import starting_network, trainee_for
from support import LABELS

PAIRS = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(12, seed=2)] + [("w1 w2 w3 " * 15, "w4")]
V3, NO_PAD = tiny.DEBERTA_V3, {"pad_token": None, "pad_token_id": None}
DECODER = {"bos_token_id": 0, "eos_token_id": 2, "num_key_value_heads": 2}
CHOICE = {"head": "MultipleChoice"}

CASES = {
    "bert, no pad id": ("packed", {"family": "bert"} | NO_PAD),
    "roberta, whose pad id is a word": ("packed", {"family": "roberta", "pad_token_id": 8}),
    "xlm-roberta": ("packed", {"family": "xlm-roberta", "pad_token": None}),
    "deberta-v3": ("packed", V3),
    "deberta-v3, multiple choice": ("packed", V3 | CHOICE),
    "deberta-v3, one layer": ("packed", V3 | {"num_hidden_layers": 1}),
    "deberta-v2, with a convolution": ("packed", V3 | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "deberta, no buckets": ("packed", V3 | {"position_buckets": -1, "max_relative_positions": 6}),
    "deberta, absolute positions too": ("packed", V3 | {"position_biased_input": True, "embedding_size": 16}),
    "deberta, keys not shared": ("right", V3 | {"share_att_key": False}),
    "deberta, one relative term": ("right", V3 | {"pos_att_type": ["c2p"]}),
    "deberta, relu": ("right", V3 | {"hidden_act": "relu"}),
    "deberta-v1": ("right", {"family": "deberta", "relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "albert": ("right", {"family": "albert", "embedding_size": 16}),
    "distilbert": ("right", {"family": "distilbert", "hidden_dim": 64} | NO_PAD),
    "electra, multiple choice": ("right", {"family": "electra"} | CHOICE),
    "modernbert": ("right", {"family": "modernbert", "cls_token_id": 0, "sep_token_id": 2} | DECODER),
    "bart": ("right", {"family": "bart"}),
    "bart, padded with its end token": ("equal", {"family": "bart", "pad_token_id": 2}),
    "t5": ("right", {"family": "t5", "eos_token_id": 2}),
    "gpt2, pad id in the config alone": ("right", {"family": "gpt2", "pad_token": None, "pad_token_id": 20} | DECODER),
    "gpt2, no pad id": ("equal", {"family": "gpt2"} | DECODER | NO_PAD),
    "llama, two pad ids": ("right", {"family": "llama", "pad_token_id": 2} | DECODER),
    "llama, pad id in the tokenizer alone": ("left", {"family": "llama", "pad_token_id": None} | DECODER),
    "mistral, a negative pad id": ("left", {"family": "mistral", "pad_token_id": -1} | DECODER),
    "xlnet": ("left", {"family": "xlnet"}),
    "xlnet, multiple choice": ("left", {"family": "xlnet"} | CHOICE),
    "convbert, which padding leaks into": ("equal", {"family": "convbert", "embedding_size": 32}),
    "fnet, which has no mask": ("equal", {"family": "fnet"}),
}


def one_at_a_time(folder, pairs, head="SequenceClassification"):
    network = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer(*pair, return_tensors="pt", split_special_tokens=True) for pair in pairs]
    if head == "MultipleChoice":
        inputs = [{name: values[None] for name, values in each.items()} for each in inputs]
    return np.concatenate([network(**each).logits for each in inputs])


def engine(folder, **settings):
    return Engine(find_checkpoint(str(folder)), EngineSettings("cpu", cache=False, **settings))


@pytest.mark.parametrize(("way", "settings"), CASES.values(), ids=CASES)
def test_prediction_and_training_give_the_one_at_a_time_answer(way, settings):
    folder, head = tiny.save_model("m", **settings), settings.get("head", "SequenceClassification")
    expected, fast = one_at_a_time(folder, PAIRS, head), engine(folder)
    assert expected.std(axis=0).max() > 3e-3
    for runner in (fast, engine(folder, fast=False)):
        np.testing.assert_allclose(runner.logits(PAIRS)[0], expected, atol=1e-4)
    assert (fast.network.path if way == "packed" else fast.network.padding.kind) == way
    if settings["family"] not in ("llama", "mistral", "modernbert"):  # these have no dropout by default
        assert np.array_equal(fast.logits(PAIRS, Sampling(1, 0)), fast.logits(PAIRS, Sampling(1, 0)))

    job = tiny.job(folder)
    network = starting_network(job.start, None if "head" in settings else LABELS)[0]
    trainee = trainee_for(network, job.start, job.schedule, Path("models"))
    with torch.no_grad():
        np.testing.assert_allclose(trainee.logits(encode(job.start.tokenizer, PAIRS, 62)[0]), expected, atol=1e-4)


def test_deberta_on_texts_longer_than_its_kept_distances():
    folder, pairs = tiny.save_model("m", **V3, max_position_embeddings=512), [("w1 w2 w3 " * 50, "w4"), PAIRS[0]]
    runner = engine(folder)
    runner.max_length = 512
    np.testing.assert_allclose(runner.logits(pairs)[0], one_at_a_time(folder, pairs), atol=1e-4)


def test_a_model_with_no_pad_id_trains_and_is_saved_without_one():
    model = fine_tune(tiny.job(tiny.save_model("m", "gpt2", **DECODER | NO_PAD)), Path("models"), "")
    assert find_checkpoint(str(model)).config.pad_token_id is None
    np.testing.assert_allclose(engine(model).logits(PAIRS)[0], one_at_a_time(model, PAIRS), atol=1e-4)


@pytest.mark.parametrize(("settings", "limit"), [({"family": "xlnet"}, 62), ({"pad_token_id": 8}, 55)])
def test_long_inputs_are_cut_to_what_the_positions_hold(settings, limit):
    runner = engine(tiny.save_model("m", **settings))
    assert runner.logits([("w5 " * 99, "w6")]).shape == (1, 1, 3)
    assert (runner.max_length, runner.truncated) == (limit, [0])


def test_bart_reads_an_end_token_in_a_text_as_text():
    folder, pairs = tiny.save_model("m", "bart"), [("w1 </s> w2", "w3 <pad>"), *PAIRS[:2]]
    np.testing.assert_allclose(engine(folder).logits(pairs)[0], one_at_a_time(folder, pairs), atol=1e-4)


def _sentencepiece():
    """Like DeBERTa-v3's: the special tokens are also the likeliest pieces."""
    pieces = [(name, 0.0) for name in ("[CLS]", "[SEP]", "[UNK]")] + [(char, -3.0) for char in "▁[]CLSEPa"]
    core = Tokenizer(models.Unigram(pieces, 2))
    core.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace("\x01", "")])
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, cls_token="[CLS]", sep_token="[SEP]", unk_token="[UNK]"
    )


_TEXT = st.lists(st.sampled_from(["[SEP]", "[CLS]", "［SEP］", "[S\x01EP]", "[", "SEP]", "a", " "])).map("".join)


@given(_TEXT, _TEXT, st.sampled_from([8, 999]))
def test_no_text_yields_a_special_token(first, second, limit):
    [sequence], _ = encode(_sentencepiece(), [(f"a{first}", f"a{second}")], limit)
    assert [token for token in sequence.ids if token <= 2] == [0, 1, 1]
    assert len(sequence.ids) <= limit
