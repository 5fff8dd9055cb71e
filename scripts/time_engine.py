"""Time the engine against the stock loop, ONNX Runtime and the machine's matrix rate, on ChaosNLI texts.

Needs `pip install ".[speed]"` and a quiet machine. Contenders take turns, and each keeps its best round.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from dnli_baselines.engine.batches import Segments, encode
from dnli_baselines.engine.checkpoint import find_checkpoint, load_weights
from dnli_baselines.engine.linear import Linear
from dnli_baselines.engine.runner import Engine
from dnli_baselines.engine.settings import EngineSettings, Sampling
from dnli_baselines.recipes.recipe import load_recipe
from dnli_bench import load_task


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def matrix_rate() -> float:
    """The best GFLOP/s of torch's two routines on large products, each kept up for about half a second."""
    rates = []
    for onednn in (False, True):
        for rows, width, outputs in ((2048, 768, 3072), (2048, 2048, 2048)):
            layer, x = Linear(torch.randn(outputs, width), None, onednn=onednn), torch.randn(rows, width)
            layer(x)
            taken = sum(seconds(lambda: layer(x)) for _ in range(8))  # noqa: B023
            rates.append(8 * 2 * rows * width * outputs / taken / 1e9)
    return max(rates)


def in_batches(tokenizer: Any, texts: list[Segments], tensors: str) -> list[Any]:
    groups = [texts[start : start + 32] for start in range(0, len(texts), 32)]
    return [tokenizer(*map(list, zip(*group, strict=True)), padding=True, return_tensors=tensors) for group in groups]


def onnx_session(network: Any, example: Any, folder: Path) -> Any:
    import onnxruntime

    shapes = {name: {0: "batch", 1: "tokens"} for name in example}
    torch.onnx.export(
        network.eval(), (), folder / "model.onnx", kwargs=dict(example), dynamic_shapes=shapes, verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def peak_megabytes(model: str) -> float:
    """Of a whole `baseline mc_dropout` process.

    Call it before this one grows: a child's peak starts at its parent's.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = ["baseline", "mc_dropout", "--model", model, "--task", "pk2019", "--passes", "1", "--no-cache"]
        subprocess.run(
            [sys.executable, "-m", "dnli_bench", *command, "-o", f"{folder}/x.jsonl"], check=True, capture_output=True
        )
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=load_recipe("cpu").model, help="of the BERT or RoBERTa family")
    parser.add_argument("--items", type=int, default=256, help="from the start of each of ChaosNLI-S and -M")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peak = peak_megabytes(options.model)
    texts = [pair for task in ("chaosnli-s", "chaosnli-m") for pair in load_task(task).full.texts[: options.items]]
    checkpoint = find_checkpoint(options.model)
    tokenizer, config = checkpoint.tokenizer, checkpoint.config
    network, _ = load_weights(checkpoint, multiple_choice=False)
    engine = Engine(checkpoint, EngineSettings("cpu", cache=False))
    engine.logits(texts[:8])
    lengths = [len(sequence.ids) for sequence in encode(tokenizer, texts, 512)[0]]
    order = np.argsort(lengths, kind="stable")
    with tempfile.TemporaryDirectory() as folder:
        session = onnx_session(network, in_batches(tokenizer, texts, "pt")[0], Path(folder))
    outputs: dict[str, Any] = {}

    def stock(sampling: bool) -> Any:
        with torch.no_grad():
            return torch.cat(
                [network.train(sampling)(**batch).logits for batch in in_batches(tokenizer, texts, "pt")]
            ).numpy()

    def onnx() -> Any:
        batches = in_batches(tokenizer, [texts[row] for row in order], "np")
        return np.concatenate([session.run(None, dict(batch))[0] for batch in batches])[np.argsort(order)]

    contenders: dict[str, Callable[[], Any]] = {
        "stock loop, deterministic": lambda: stock(False),
        "stock loop, MC pass": lambda: stock(True),
        "ONNX Runtime, sorted batches": onnx,
        "engine, deterministic": lambda: engine.logits(texts)[0],
        "engine, MC pass": lambda: engine.logits(texts, Sampling(1, 0))[0],
    }
    best, rate = dict.fromkeys(contenders, float("inf")), 0.0
    for _ in range(options.rounds):
        rate = max(rate, matrix_rate())
        for name, work in contenders.items():
            best[name] = min(best[name], seconds(lambda: outputs.update({name: work()})))  # noqa: B023

    # Only the dense products that the engine really computes are counted: none for the last layer's other tokens.
    per_token = 2 * (4 * config.hidden_size**2 + 2 * config.hidden_size * config.intermediate_size)
    work_done = per_token * ((config.num_hidden_layers - 1) * sum(lengths) + len(lengths)) / 1e9
    padded = sum(batch["input_ids"].numel() for batch in in_batches(tokenizer, texts, "pt"))
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{options.model}; {len(texts)} pairs, {sum(lengths):,} tokens ({padded:,} with the stock loop's padding)")
    print(f"{os.cpu_count()} cores, {capability}, torch {torch.__version__}, transformers {transformers.__version__}")
    for name, taken in best.items():
        print(f"  {name:30} {taken:6.2f} s")
    mc, plain = best["engine, MC pass"], best["engine, deterministic"]
    print(
        f"matrix rate: {rate:.0f} GFLOP/s; the engine reaches {work_done / plain / rate:.0%} of it, "
        f"{work_done / mc / rate:.0%} with dropout"
    )
    print(f"MC pass: {best['stock loop, MC pass'] / mc:.2f} times the stock loop")
    print(f"  at the full matrix rate it would be {best['stock loop, MC pass'] / (work_done / rate):.2f} times")
    print(f"deterministic: {best['ONNX Runtime, sorted batches'] / plain:.2f} times ONNX Runtime")
    for name in ("engine, deterministic", "ONNX Runtime, sorted batches"):
        print(
            f"largest logit difference from the stock loop, {name}: "
            f"{np.abs(outputs[name] - outputs['stock loop, deterministic']).max():.1e}"
        )
    print(
        f"peak memory: {peak:.0f} MB, with {4 * sum(w.numel() for w in network.parameters()) / 1e6:.0f} MB of weights"
    )


if __name__ == "__main__":
    main()
