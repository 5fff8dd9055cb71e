"""Check that a real llama.cpp server and the local back end agree on the demo task. Needs `pip install gguf`.

python scripts/check_llama_server.py PATH/TO/llama-server [more flags for `baseline llm`]
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from dnli_bench.cli.app import run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.02


def _json(file: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, file)).read_bytes())


def _describe(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = _json("tokenizer.json")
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
    writer.add_chat_template(_json("tokenizer_config.json")["chat_template"])


def write_gguf(path: Path) -> None:
    """In float32. llama.cpp rotates neighbouring units where transformers rotates halves, so Q and K are permuted."""
    config, writer = _json("config.json"), gguf.GGUFWriter(path, "llama")
    _describe(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _wait_for(address: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(120):
        try:
            direct.open(f"{address}/health", timeout=5).close()
            return
        except OSError:
            time.sleep(1)
    sys.exit("llama-server did not start.")


def _predict(output: Path, *flags: str) -> Any:
    if run(["baseline", "llm", "--model", MODEL, "--task", "demo", "--no-cache", "-o", str(output), *flags]):
        sys.exit(1)
    return np.array([list(json.loads(line)["probs"].values()) for line in output.read_text().splitlines()])


def main(server: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as probe:
        folder = Path(scratch)
        write_gguf(folder / "model.gguf")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        command = [server, "--offline", "-m", folder / "model.gguf", "--host", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen([*map(str, command), "-c", "2048"], stderr=subprocess.DEVNULL) as process:
            try:
                _wait_for(f"http://127.0.0.1:{port}")
                served = _predict(folder / "served.jsonl", "--endpoint", f"http://127.0.0.1:{port}/v1", *flags)
            finally:
                process.terminate()
        gap = float(np.abs(served - _predict(folder / "local.jsonl", *flags)).max())
    print(f"The largest difference in a probability is {gap:.4f}.")
    sys.exit(gap > TOLERANCE)


if __name__ == "__main__":
    main(*sys.argv[1:])
