"""What the checks against real servers share: a small model as a GGUF file, a server's life, and the checks."""

import io
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from dnli_bench.cli.app import run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.02


def _model_json(file: str) -> Any:
    """Return the content of one of the model's JSON files on the hub."""
    return json.loads(Path(hf_hub_download(MODEL, file)).read_bytes())


def _add_metadata(writer: Any, config: dict[str, Any]) -> None:
    """Add the model's sizes, its tokenizer and its chat template to a GGUF file."""
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = _model_json("tokenizer.json")
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_model_json("tokenizer_config.json")["chat_template"])


def write_gguf(path: Path, *, altered: bool = False) -> None:
    """Write the model as a GGUF file, in float32. An `altered` one has the weights of one dense layer halved.

    llama.cpp rotates neighbouring units where transformers rotates halves, so the weights of Q and K are permuted.
    """
    config, writer = _model_json("config.json"), gguf.GGUFWriter(path, "llama")
    _add_metadata(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if altered and name == "model.layers.20.mlp.down_proj.weight":
            weights = weights / 2
        if count := heads.get(name.split(".")[-2]):
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_for(address: str) -> None:
    """Wait until a server on this machine answers, or exit after two minutes."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(120):
        try:
            direct.open(address, timeout=5).close()
            return
        except OSError:
            time.sleep(1)
    sys.exit(f"Nothing answers at {address}.")


@contextmanager
def serving(command: Sequence[str], health: str, environment: Mapping[str, str] | None = None) -> Iterator[None]:
    """Run a server for the length of a block, which begins once the address `health` answers."""
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            _wait_for(health)
            yield
        finally:
            process.terminate()


def _run(model: str, output: Path, *flags: str) -> int:
    """Run `baseline llm` with a cache beside its output, on the demo task by default, and return its exit code."""
    os.environ["DNLI_BENCH_CACHE"] = str(output.with_name("cache"))
    task = [] if "--gold" in flags else ["--task", "demo"]
    return run(["baseline", "llm", "--model", model, *task, "-o", str(output), *flags])


def _predict(model: str, output: Path, *flags: str) -> tuple[Any, dict[str, Any]]:
    """Return the probabilities that `baseline llm` writes and the usage that it records, or exit if it fails."""
    if _run(model, output, *flags):
        sys.exit(1)
    probs = np.array([list(json.loads(line)["probs"].values()) for line in output.read_text().splitlines()])
    return probs, json.loads(output.with_suffix(".meta.json").read_bytes())["models"][0]["usage"]


def is_refused(what: str, remedy: str, model: str, folder: Path, *flags: str) -> bool:
    """Say whether `baseline llm` fails with a message that holds `remedy`, and writes no output."""
    output = folder / "refused.jsonl"
    with redirect_stderr(io.StringIO()) as said:
        code = _run(model, output, *flags)
    print(f"{what}: exit {code}. {said.getvalue().strip()}")
    return code != 0 and remedy in said.getvalue() and not output.exists()


def agrees_with_local(model: str, endpoint: str, folder: Path, *flags: str) -> bool:
    """Say whether the server's model of that name gives the probabilities that the local back end does."""
    served, _ = _predict(model, folder / "served.jsonl", "--endpoint", endpoint, *flags)
    local, _ = _predict(MODEL, folder / "local.jsonl", *flags)
    gap = float(np.abs(served - local).max())
    print(f"The largest difference in a probability is {gap:.4f}.")
    return gap <= TOLERANCE


def _one_item(folder: Path, words: int) -> list[str]:
    """Write a gold file of one item whose premise has so many tokens, and return the flags that ask about it once."""
    item = {"uid": "1", "premise": " ".join(["dog"] * words), "hypothesis": "It runs."}
    counts = {"entailment": 1, "neutral": 3, "contradiction": 1}
    (folder / "gold.jsonl").write_text(json.dumps(item | {"counts": counts}))
    return ["--gold", str(folder / "gold.jsonl"), "--orders", "1"]


def refuses_a_cut_prompt(model: str, endpoint: str, folder: Path, context: int) -> bool:
    """Say whether a prompt that only just fits the context is answered, and one with a token too many is refused."""
    output, server = folder / "served.jsonl", ("--endpoint", endpoint)
    rest = _predict(model, output, *server, *_one_item(folder, 1))[1]["prompt_tokens"] - 1
    _, usage = _predict(model, output, *server, *_one_item(folder, context - rest - 4))
    too_long = _one_item(folder, context - rest + 1)
    is_whole = usage["prompt_tokens"] == context - 4
    return is_refused("One token too many", "--shots", model, folder, *server, *too_long) and is_whole


def notices_a_new_model(model: str, endpoint: str, folder: Path, serve: Callable[[bool], Any]) -> bool:
    """Say whether replies are kept when a server restarts, and asked anew when its weights change under their name.

    `serve(altered)` is a context in which the server has the model or its altered copy.
    """
    sent = []
    for altered in (False, False, True):
        with serve(altered):
            for readout in (["logprobs"], ["sample", "--samples", "1", "--max-tokens", "2", "--invalid", "uniform"]):
                flags = ["--endpoint", endpoint, *_one_item(folder, 5), "--readout", *readout]
                sent.append(_predict(model, folder / "served.jsonl", *flags)[1]["sent"])
    print(f"Requests sent at first: {sent[:2]}; after a restart: {sent[2:4]}; with other weights: {sent[4:]}.")
    return [bool(count) for count in sent] == [True, True, False, False, True, True]
