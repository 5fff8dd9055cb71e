"""Tiny networks, and a toy language in which one cue word gives the label."""

import json
import random
import socket
import tempfile
from pathlib import Path

import numpy as np
import peft
import tomli_w
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import dnli_bench
from dnli_baselines import EngineSettings, MCDropout, Softmax, Training
from support import LABELS, write_jsonl

CUES = ("surely", "perhaps", "never")
FILLERS = [f"w{number}" for number in range(30)]
_VOCABULARY = {word: index for index, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *CUES, *FILLERS])}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}

DEBERTA_V3 = {
    "family": "deberta-v2",
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 8,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}

RECIPE = """
members = 2
passes = 3
dropout_rates = [0.05, 0.3, 0.6]
[nli]
select_examples = 30
epochs = 10
learning_rate = 4e-3
trained_layers = 0
[alpha]
select_examples = 30
epochs = 10
learning_rate = 4e-3
trained_layers = 0
"""


def _sizes(family, spread):
    if family in ("bart", "mbart"):
        sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
        sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sides.items()}
        return sizes | {"d_model": 32, "init_std": spread, "max_position_embeddings": 64}
    if family == "xlnet":
        return {"d_model": 32, "n_layer": 2, "n_head": 4, "d_head": 8, "d_inner": 64, "initializer_range": spread}
    if family == "t5":
        return {"d_model": 32, "num_layers": 1, "num_heads": 4, "d_kv": 8, "d_ff": 64, "decoder_start_token_id": 1}
    return _SIZES | {"initializer_range": spread, "max_position_embeddings": 64}


def save_model(
    folder,
    family="roberta",
    labels=LABELS,
    head="SequenceClassification",
    seed=0,
    spread=0.2,
    pad_token="<pad>",
    **settings,
):
    """`pad_token` is the tokenizer's, and `settings` go to the config."""
    core = Tokenizer(models.WordLevel(_VOCABULARY, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
    )
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    specials = {"pad_token": pad_token, "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_max_length=62, model_input_names=names, **specials
    ).save_pretrained(folder)
    usual = {"vocab_size": len(_VOCABULARY), "pad_token_id": 1, "id2label": dict(enumerate(labels))}
    config = transformers.AutoConfig.for_model(family, **usual | _sizes(family, spread) | settings)
    torch.manual_seed(seed)
    network = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel").from_config(config)
    with torch.no_grad():
        for name, weights in network.named_parameters():
            if name.endswith("bias"):
                weights.normal_(0, spread)  # at zero, a fast path that forgot one would pass
    network.save_pretrained(folder)
    return str(folder)


def _words(rng):
    return " ".join(rng.choices(FILLERS, k=rng.randint(3, 7)))


def pairs(count, seed):
    rng = random.Random(seed)
    labels = [rng.randrange(3) for _ in range(count)]
    return [
        {"premise": _words(rng), "hypothesis": f"{CUES[label]} {_words(rng)}", "label": LABELS[label]}
        for label in labels
    ]


def stories(count, seed):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label, right, wrong = rng.choice("12"), f"surely {_words(rng)}", f"never {_words(rng)}"
        first, second = (right, wrong) if label == "1" else (wrong, right)
        rows.append({"obs1": _words(rng), "obs2": _words(rng), "hyp1": first, "hyp2": second, "label": label})
    return rows


def write_gold(path, rows, dev=20, test_votes=(12, 4)):
    """The cue's label gets most votes; `test_votes` are those of that label and of each other, on test items."""
    labels = LABELS if "premise" in rows[0] else ("1", "2")
    items = []
    for index, row in enumerate(rows):
        most, rest = (12, 4) if index < dev else test_votes
        counts = {label: most if label == row["label"] else rest for label in labels}
        items.append(row | {"uid": f"item{index:03}", "split": "dev" if index < dev else "test", "counts": counts})
    return write_jsonl(Path(path), items)


def two_processes():
    """Arguments for torchrun that start dnli-bench twice, meeting on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "-m", "dnli_bench"]


PAIRS = [(row["premise"], row["hypothesis"]) for row in pairs(12, seed=2)]
STORIES = [tuple(row.values())[:-1] for row in stories(6, seed=3)]


def _task_for(texts):
    if len(texts[0]) == 2:
        return "demo"
    return dnli_bench.load_gold(write_gold("stories-gold.jsonl", stories(24, seed=1)))


def predict(model, texts=PAIRS, **engine):
    """The probabilities that a checkpoint gives pairs or stories. `engine` are fields of EngineSettings."""
    return Softmax(str(model), engine=EngineSettings(**engine)).fit(_task_for(texts)).predict(texts)


def sample(model, texts=PAIRS, seed=0, dropout=None, **engine):
    """The same, from one pass with dropout on."""
    method = MCDropout(str(model), passes=1, seed=seed, dropout=dropout, engine=EngineSettings(**engine))
    return method.fit(_task_for(texts)).predict(texts)


def one_at_a_time(network, tokenizer, texts=PAIRS):
    """The probabilities from transformers' or peft's own forward pass, on the CPU and with no padding."""
    is_story = len(texts[0]) == 4
    inputs = [(f"{row[0]} {guess}", row[1]) for row in texts for guess in row[2:]] if is_story else texts
    encoded = [tokenizer(*each, return_tensors="pt", split_special_tokens=True) for each in inputs]
    if is_story:
        encoded = [{name: values[None] for name, values in each.items()} for each in encoded]
    with torch.no_grad():
        logits = torch.cat([network.eval()(**each).logits for each in encoded])
    return logits.reshape(len(texts), -1).double().softmax(1).numpy()


def stock(folder, texts=PAIRS):
    """`one_at_a_time` for a whole checkpoint."""
    head = "MultipleChoice" if len(texts[0]) == 4 else "SequenceClassification"
    network = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder, dtype=torch.float32)
    return one_at_a_time(network, transformers.AutoTokenizer.from_pretrained(folder), texts)


def assert_close(found, expected, atol=1e-4):
    """Probabilities are compared as logarithms, so that small ones count too."""
    np.testing.assert_allclose(np.log(found), np.log(expected), atol=atol)


def trained(start, rows=48, texts=PAIRS, seed=0, device="auto", **keys):
    """The folder of a short fine-tuning of `start`, for items like `texts`. `keys` are those of a recipe."""
    made = pairs if len(texts[0]) == 2 else stories
    training = Training(
        recipe=write_recipe(str(start), **{"learning_rate": 4e-3, "checkpoints": 2} | keys),
        train=write_jsonl("train.jsonl", made(rows, 5)),
        select=write_jsonl("select.jsonl", made(16, 6)),
    )
    folder = Path(tempfile.mkdtemp(dir="."), "model")
    Softmax(seed=seed, training=training, engine=EngineSettings(device)).fit(_task_for(texts)).save_weights(folder)
    return folder


def history(folder):
    return json.loads(Path(folder, "dnli-bench.json").read_text())


def load_classifier(folder):
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder)


def save_language_model(folder):
    """A one-layer causal model whose vocabulary has the letters of three options."""
    words = [*_VOCABULARY, *"ABC"]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>").save_pretrained(folder)
    sizes = _SIZES | {"num_hidden_layers": 1, "vocab_size": len(words), "initializer_range": 0.2}
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model("llama", **sizes)).save_pretrained(
        folder
    )
    return str(folder)


def write_recipe(start, **keys):
    """A recipe that starts from the checkpoint `start`, with the same keys for NLI and αNLI."""
    keys = {"select_examples": 20, "learning_rate": 1e-2, "trained_layers": 0, "checkpoints": 1} | keys
    Path("tiny.toml").write_text(tomli_w.dumps({"model": start, "nli": keys, "alpha": keys}))
    return "tiny.toml"


def someones_adapter(network, folder="theirs", **settings):
    """Save a random LoRA adapter as peft does, with any head moved as if trained, and return peft's own model."""
    torch.manual_seed(0)
    config = {"r": 4, "lora_alpha": 12, "task_type": "SEQ_CLS", "target_modules": "all-linear"} | settings
    adapted = peft.get_peft_model(network, peft.LoraConfig(init_lora_weights=False, **config))
    with torch.no_grad():
        for name, weights in adapted.named_parameters():
            if "modules_to_save" in name:
                weights.add_(0.1 * torch.randn_like(weights))
    adapted.save_pretrained(folder)
    return adapted.eval()


def name_labels(folder="theirs", labels=LABELS):
    Path(folder, "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
