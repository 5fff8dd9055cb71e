"""Whatever the family and its pad settings, an input gets the logits that the stock network gives it alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import tiny
from dnli_baselines import Softmax
from dnli_baselines.engine import packed, padded
from tiny import assert_close, predict, sample, stock

PAIRS = [*tiny.PAIRS, ("w1 w2 w3 " * 15, "w4")]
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


@pytest.fixture
def ways(monkeypatch):
    """The way in which each batch was run."""
    used, pack, pad = [], packed.PackedNetwork.__call__, padded.Padding.logits
    monkeypatch.setattr(packed.PackedNetwork, "__call__", lambda *given: used.append("packed") or pack(*given))
    monkeypatch.setattr(padded.Padding, "logits", lambda *given: used.append(given[0].kind) or pad(*given))
    return used


@pytest.mark.parametrize(("way", "settings"), CASES.values(), ids=CASES)
def test_each_family_gives_the_one_at_a_time_answer_in_the_cheapest_way(way, settings, ways, device):
    folder, texts = tiny.save_model("m", **settings), tiny.STORIES if "head" in settings else PAIRS
    expected = stock(folder, texts)
    assert np.log(expected).std(axis=0).max() > 1e-3
    if way == "packed":
        assert_close(predict(folder, texts, device=device, fast=False), expected)
    assert_close(predict(folder, texts, device=device), expected)
    assert ways[-1] == way
    if settings["family"] not in ("llama", "mistral", "modernbert"):  # these have no dropout by default
        assert np.array_equal(*(sample(folder, texts, device=device, cache=False) for _ in range(2)))


@pytest.mark.parametrize("case", ["xlnet", "xlnet, multiple choice", "gpt2, no pad id", "llama, two pad ids"])
def test_training_sees_the_one_at_a_time_answer_and_saves_the_pad_id_that_it_found(case, device):
    """The loss of a first step on all rows is the stock network's."""
    settings = CASES[case][1]
    folder, rows = tiny.save_model("m", **settings), (tiny.stories if "head" in settings else tiny.pairs)(16, 5)
    texts = [tuple(row.values())[:-1] for row in rows]
    answers = [("12" if "head" in settings else tiny.LABELS).index(row["label"]) for row in rows]
    model = tiny.trained(folder, 16, texts, device=device, dropout=False)
    expected = -np.log(stock(folder, texts)[range(16), answers]).mean()
    assert tiny.history(model)["loss"] == [pytest.approx(expected, abs=2e-4)]
    pad_ids = [transformers.AutoConfig.from_pretrained(each).pad_token_id for each in (folder, model)]
    assert pad_ids[0] == pad_ids[1]


def test_deberta_on_texts_longer_than_its_kept_distances(device):
    folder, pairs = tiny.save_model("m", **V3, max_position_embeddings=512), [("w1 w2 w3 " * 50, "w4"), PAIRS[0]]
    file = Path(folder, "tokenizer_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model_max_length": 512}))
    assert_close(predict(folder, pairs, device=device), stock(folder, pairs))


@pytest.mark.parametrize(("settings", "limit"), [({"family": "xlnet"}, 62), ({"pad_token_id": 8}, 55)])
def test_long_inputs_are_cut_to_what_the_positions_hold(settings, limit):
    folder, fitting = tiny.save_model("m", **settings), [("w5 " * (limit - 4), "w6")]
    assert_close(predict(folder, [("w5 " * 99, "w6")]), stock(folder, fitting))
    assert Softmax(folder).fit("demo").run().meta["models"][0]["max_length"] == limit


def test_bart_reads_an_end_token_in_a_text_as_text():
    folder, pairs = tiny.save_model("m", "bart"), [("w1 </s> w2", "w3 <pad>"), *PAIRS[:2]]
    assert_close(predict(folder, pairs), stock(folder, pairs))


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
    [sequence], _ = padded.encode(_sentencepiece(), [(f"a{first}", f"a{second}")], limit)
    assert [token for token in sequence.ids if token <= 2] == [0, 1, 1]
    assert len(sequence.ids) <= limit
