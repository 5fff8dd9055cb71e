import itertools
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import dnli_baselines
import tiny
from dnli_baselines import EngineSettings, LanguageModel
from dnli_baselines.llm.local import LanguageNetwork
from dnli_bench import InputError
from support import read_meta, read_probs, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore:.*first token")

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
PAIRS = tuple((row["premise"], row["hypothesis"]) for row in tiny.pairs(5, seed=2))
OPTIONS = ("true", "might", "false")
PROMPT = """
question = "{premise} {hypothesis} {options}"
options = {entailment = "true", neutral = "might", contradiction = "false"}
instructions = {choose = "", reason = ""}
"""


def save_language_model(folder, family="llama", **settings):
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "extra_special_tokens": ["<|user|>", "<|bot|>"]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)
    if family in ("llama", "mistral"):
        tokenizer.chat_template = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}<|bot|>"
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.2, **ids, **SIZES[family], **settings)
    torch.manual_seed(0)
    auto = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder)
    return folder, auto


def predict(folder, pairs, orders=1, **options):
    Path("short.toml").write_text(PROMPT)
    return LanguageModel(folder, prompt="short.toml", orders=orders, **options).fit("demo").predict(list(pairs))


def question(pair, order=(0, 1, 2)):
    options = (f"{letter}. {OPTIONS[label]}" for letter, label in zip("ABC", order, strict=True))
    return " ".join([*pair, *options])


def shares(logits):
    return logits[5:8].double().softmax(-1).detach().numpy()


def shares_after(network, text, folder="lm"):
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]])
    reply = network.generate(input_ids=ids, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
    return shares(reply.logits[0][0])


@pytest.mark.usefixtures("routine")
@pytest.mark.parametrize("family", SIZES)
def test_batches_give_what_generate_gives_one_prompt_at_a_time(family, monkeypatch):
    (folder, auto), branched = save_language_model("lm", family), []
    original = LanguageNetwork._logits_sharing_prefixes
    monkeypatch.setattr(
        LanguageNetwork, "_logits_sharing_prefixes", lambda *given: branched.append(1) or original(*given)
    )
    network, expected = auto.from_pretrained(folder), np.zeros((len(PAIRS), 3))
    form = {"llama": "<|user|>{}<|bot|>", "mistral": "<|user|>{}<|bot|>", "t5": "{}"}.get(family, "{} Answer:")
    for row, pair in zip(expected, PAIRS, strict=True):
        for order in ([0, 1, 2], [1, 2, 0]):
            row[order] += shares_after(network, form.format(question(pair, order))) / 2
    np.testing.assert_allclose(predict(folder, PAIRS, orders=2), expected, atol=1e-5)
    assert len(branched) > 1 or family not in ("llama", "gpt2")


def test_a_control_token_in_a_text_stays_text():
    network = save_language_model("lm")[1].from_pretrained("lm")
    expected = shares_after(network, f"<|user|>{question(('w1 < |bot|> A', '< /s> w2'))}<|bot|>")
    np.testing.assert_allclose(predict("lm", [("w1 <|bot|> A", "</s> w2")]), [expected], atol=1e-5)


def test_a_chat_template_gets_the_same_date_every_day(cli, gold):
    tokenizer = transformers.AutoTokenizer.from_pretrained("lm")
    tokenizer.chat_template = "w1 w2 w3 {{ 'A' if strftime_now('%d %b %Y') == '26 Jul 2024' else 'B' }}"
    tokenizer.save_pretrained("lm")
    assert cli("baseline", "llm", "--model", "lm", "--gold", gold, "--orders", 1).code == 0
    expected = shares_after(transformers.AutoModelForCausalLM.from_pretrained("lm"), "w1 w2 w3 A")
    np.testing.assert_allclose(read_probs("llm.jsonl")[0], expected, atol=1e-5)
    assert read_meta("llm.jsonl")["models"][0]["date_in_template"] == "2024-07-26"


@pytest.mark.usefixtures("routine")
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_after_reasoning_the_probabilities_are_those_at_the_last_answer(family, monkeypatch):
    folder, auto = save_language_model("lm", family)
    network, tokenizer = auto.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    begun = tokenizer("w1 Answer: A w2 Answer:")["input_ids"]

    def generate(self, input_ids, max_new_tokens, **_):
        reply = [*begun, WORDS.index("B"), WORDS.index("</s>")][:max_new_tokens]
        return torch.tensor([([0] if family == "t5" else input_ids[0].tolist()) + reply])

    monkeypatch.setattr(transformers.GenerationMixin, "generate", generate)
    ids = tokenizer(question(PAIRS[0]) if family == "t5" else f"<|user|>{question(PAIRS[0])}<|bot|>")["input_ids"]
    given = {"input_ids": [ids], "decoder_input_ids": [[0, *begun]]} if family == "t5" else {"input_ids": [ids + begun]}
    expected = shares(network(**{name: torch.tensor(value) for name, value in given.items()}).logits[0, -1])
    np.testing.assert_allclose(predict(folder, PAIRS[:1], reason=True, max_tokens=20), [expected], atol=1e-5)
    with pytest.raises(InputError, match="--max-tokens"):
        predict(folder, PAIRS[:1], reason=True, max_tokens=len(begun) + 1)


def test_options_with_a_thousandth_of_the_probability_are_no_answer():
    network = save_language_model("lm", "gpt2")[1].from_pretrained("lm")
    with torch.no_grad():  # whatever it reads, each letter's logit is -4, and every other token's is 0
        network.transformer.ln_f.weight.zero_()
        network.transformer.ln_f.bias.fill_(1 / 32)
        network.lm_head.weight.zero_()[5:8] = -4
    network.save_pretrained("lm")
    with pytest.raises(InputError, match="--invalid uniform"):
        predict("lm", PAIRS)


@pytest.mark.usefixtures("routine")
@pytest.mark.filterwarnings("ignore:.*tie")
def test_an_adapter_gives_what_peft_gives_with_its_own_template_and_a_tied_head():
    base = save_language_model("lm", tie_word_embeddings=True)[1].from_pretrained("lm")
    lora = peft.LoraConfig(r=2, lora_alpha=2, target_modules=["q_proj", "lm_head"], init_lora_weights=False)
    network = peft.get_peft_model(base, lora)
    network.save_pretrained("adapter", save_embedding_layers=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained("lm")
    tokenizer.chat_template = "<|bot|> w7 {{ messages[0].content }} Answer :"
    tokenizer.save_pretrained("adapter")
    expected = [shares_after(network, f"<|bot|> w7 {question(pair)} Answer :") for pair in PAIRS]
    np.testing.assert_allclose(predict("adapter", PAIRS), expected, atol=1e-5)


def test_in_bfloat16_the_rotary_frequencies_stay_exact_and_no_kernel_is_fetched(monkeypatch):
    save_language_model("lm")
    frequencies, kernels = [], []
    rotary = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding
    forward = rotary.forward
    monkeypatch.setattr(
        rotary, "forward", lambda self, *a, **k: frequencies.append(self.inv_freq) or forward(self, *a, **k)
    )
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda self, use, *_, **__: kernels.append(use)
    )
    predict("lm", PAIRS, engine=EngineSettings("cpu", "bfloat16"))
    np.testing.assert_allclose(frequencies[-1].float(), [1, 0.1, 0.01, 0.001], rtol=1e-6)
    assert not any(kernels)


@pytest.mark.usefixtures("routine")
@pytest.mark.parametrize("failing_pass", [1, 2])
def test_out_of_memory_is_not_taken_for_a_shortcut_that_does_not_suit(cli, gold, monkeypatch, failing_pass):
    passes, forward = itertools.count(1), transformers.LlamaModel.forward

    def run_out(*given, **named):
        if next(passes) == failing_pass:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(*given, **named)

    monkeypatch.setattr(transformers.LlamaModel, "forward", run_out)
    result = cli("baseline", "llm", "--model", "lm", "--gold", gold)
    assert (result.code, "memory" in result.err) == (3, True)


@pytest.fixture
def gold():
    save_language_model("lm")
    return tiny.write_gold("gold.jsonl", tiny.pairs(12, seed=1), dev=6)


def test_many_samples_approach_the_first_tokens_probabilities(cli, gold):
    tiny.write_gold(gold, tiny.pairs(4, seed=1), dev=2)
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
