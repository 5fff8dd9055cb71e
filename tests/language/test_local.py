from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import dnli_baselines
import tiny
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.llm.answers import Chat
from dnli_baselines.llm.local import LanguageNetwork, LocalBackend
from dnli_baselines.llm.prompt import load_prompt
from dnli_baselines.settings import EngineSettings
from dnli_bench.data.task import PAIR, Inputs
from support import LABELS, read_meta, read_probs, write_jsonl

pytestmark = pytest.mark.usefixtures("routine")

WORDS = ["<pad>", "</s>", "<unk>", "<|user|>", "<|bot|>", *"ABC", "true", "false", "might", *tiny.CUES, *tiny.FILLERS]
WORDS += ["Answer", ":"]
SIZES = {
    "llama": {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 100},
    "mistral": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "sliding_window": 9,
    },
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "t5": {
        "d_model": 32,
        "d_ff": 64,
        "d_kv": 8,
        "num_layers": 2,
        "num_heads": 4,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 0,
    },
}
PAIRS = tuple((row["premise"], row["hypothesis"]) for row in tiny.pairs(8, seed=2))


def save_language_model(folder, family="llama"):
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "extra_special_tokens": ["<|user|>", "<|bot|>"]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)
    if family in ("llama", "mistral"):
        tokenizer.chat_template = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}<|bot|>"
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.2, **ids, **SIZES[family])
    torch.manual_seed(0)
    auto = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder)
    return folder, auto


@pytest.mark.parametrize("family", SIZES)
def test_batches_give_what_generate_gives_one_prompt_at_a_time(family, monkeypatch):
    (folder, auto), prompt, branched = save_language_model("lm", family), load_prompt("nli"), []
    original = LanguageNetwork._logits_sharing_prefixes
    monkeypatch.setattr(
        LanguageNetwork, "_logits_sharing_prefixes", lambda *given: branched.append(1) or original(*given)
    )
    chats = prompt.chats(Inputs(LABELS, PAIR, PAIRS), prompt.orders(3, 3), stated=False)
    found = LocalBackend(find_checkpoint(folder), EngineSettings("cpu"), 0).first_token(chats, list("ABC"), 1, "")
    network, tokenizer = auto.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for chat, probs in zip(chats, found, strict=True):
        text = f"<|user|>{chat.user}<|bot|>" if tokenizer.chat_template else chat.user + "\nAnswer:" * (family != "t5")
        ids = torch.tensor([tokenizer(text)["input_ids"]])
        logits = network.generate(ids, max_new_tokens=1, output_logits=True, return_dict_in_generate=True).logits[0][0]
        np.testing.assert_allclose(probs, logits.softmax(-1)[5:8], atol=1e-5)
    assert len(branched) > 1 or family not in ("llama", "gpt2")


def test_a_control_token_in_a_text_stays_text():
    backend = LocalBackend(find_checkpoint(save_language_model("lm")[0]), EngineSettings("cpu"), 0)
    ids = backend.encode(Chat("", "w1 <|bot|> A </s><|user|> w2"))
    assert [ids.count(WORDS.index(token)) for token in ("<|user|>", "<|bot|>", "</s>")] == [1, 1, 0]


def test_a_chat_template_gets_the_same_date_every_day():
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_language_model("lm")[0])
    tokenizer.chat_template = "{{ 'A' if strftime_now('%d %b %Y') == '26 Jul 2024' else 'B' }}"
    tokenizer.save_pretrained("lm")
    backend = LocalBackend(find_checkpoint("lm"), EngineSettings("cpu"), 0)
    assert (backend.encode(Chat("", "w1")), backend.facts()["date_in_template"]) == ((WORDS.index("A"),), "2024-07-26")


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_after_reasoning_the_probabilities_are_those_at_the_last_answer(family, monkeypatch):
    folder, auto = save_language_model("lm", family)
    network, tokenizer = auto.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    begun, chat = tokenizer("w1 Answer: A w2 Answer:")["input_ids"], Chat("", "w3 w4", reasons=True)
    replies = {20: [*begun, WORDS.index("B"), WORDS.index("</s>")], 8: [*begun, WORDS.index("B")]}
    monkeypatch.setattr(LanguageNetwork, "generate", lambda self, ids, samples, room, seed: [replies.get(room, [])])
    backend = LocalBackend(find_checkpoint(folder), EngineSettings("cpu"), 0)
    ids = list(backend.encode(chat))
    given = {"input_ids": [ids], "decoder_input_ids": [[0, *begun]]} if family == "t5" else {"input_ids": [ids + begun]}
    expected = network(**{name: torch.tensor(value) for name, value in given.items()}).logits[0, -1].softmax(-1)[5:8]
    np.testing.assert_allclose(backend.first_token([chat], list("ABC"), 20, "")[0], expected.detach(), atol=1e-5)
    assert backend.first_token([chat], list("ABC"), 8, "").tolist() == [[0, 0, 0]]
    assert "--max-tokens" in backend.warnings()[0]


@pytest.fixture
def gold():
    save_language_model("lm")
    return tiny.write_gold("gold.jsonl", tiny.pairs(12, seed=1), dev=6)


def test_many_samples_approach_the_first_tokens_probabilities(cli, gold):
    command = ["baseline", "llm", "--model", "lm", "--gold", gold, "--orders", 1, "--split", "dev"]
    assert cli(*command, "-o", "exact.jsonl").code == 0
    assert cli(*command, "--readout", "sample", "--samples", 1500, "--max-tokens", 1).code == 0
    assert np.abs(read_probs("llm.jsonl") - read_probs("exact.jsonl")).mean() < 0.06
    exact, sampled = (read_meta(name)["models"][0]["answers"]["custom"] for name in ("exact.jsonl", "llm.jsonl"))
    assert sampled["unusable"] == pytest.approx(exact["outside"], abs=0.02)


def test_a_language_model_is_stacked_saved_and_distilled(cli, gold):
    model = tiny.save_model("m")
    assert cli("baseline", "stacked", "--model", model, "--model", "llm:lm", "--gold", gold, "--save", "kept").code == 0
    Path("lm").rename("gone")
    pairs = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(12, seed=1)]
    np.testing.assert_allclose(dnli_baselines.load("kept").predict(pairs), read_probs("stacked.jsonl"), atol=1e-5)
    train = ["--train", write_jsonl("train.jsonl", tiny.pairs(20, seed=3)), "--orders", 1]
    assert cli("baseline", "distillation", "--model", model, "--model", "llm:gone", "--gold", gold, *train).code == 0
    assert [each["checkpoint"] for each in read_meta("distillation.jsonl")["models"]] == ["m (student-custom)", "gone"]


def test_what_a_local_model_cannot_do_is_refused(cli, gold):
    def error(*flags):
        return cli("baseline", *flags, "--gold", gold).err

    assert "is no language model" in error("llm", "--model", tiny.save_model("m"), "--prompt", "nli")
    assert "room for 20" in error("llm", "--model", "lm", "--max-length", 20)
    assert "suits no task" in error("llm", "--model", "lm", "--prompt", "alpha")
    assert "needs a classifier" in error("mc_dropout", "--model", "llm:lm")
    assert "--orders cannot be used without --model llm:" in error("softmax", "--orders", 2)


@pytest.mark.parametrize("max_tokens", [100, 150])
def test_a_reply_that_could_fill_the_whole_context_is_refused(cli, gold, max_tokens):
    save_language_model("short", "gpt2")  # it has 100 positions
    flags = ["--readout", "stated", "--max-tokens", max_tokens, "--orders", 1]
    result = cli("baseline", "llm", "--model", "short", "--gold", gold, *flags)
    assert (result.code, "there is room for 0. " in result.err) == (1, True)
