"""Time prediction, training and building a data set, and print the figures of docs/performance.md.

Needs `pip install ".[speed]"`, the ChaosNLI gold and a quiet machine. Contenders take turns, and each keeps its best
round. On a busy machine, set OMP_NUM_THREADS=1 and pass --cpu-time.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from dnli_baselines.engine.checkpoint import Checkpoint, find_checkpoint
from dnli_baselines.engine.devices import Linear
from dnli_baselines.engine.padded import Segments, encode
from dnli_baselines.engine.runner import Engine, load_weights
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_baselines.training.fine_tuning import EpochSampler, Job, TokenizedItems, TrainingItems, fine_tune
from dnli_baselines.training.recipe import load_recipe
from dnli_bench import load_task
from dnli_bench.data.labels import NLI_LABELS

BATCH = 32
Batches = list[list[Segments]]

# For --against: it runs in another version of the package, so it uses only public names.
ONE_VERSION = """
import json, sys, time
from dnli_baselines import EngineSettings, MCDropout, Softmax
model, clock, texts = json.loads(input())
engine, clock = EngineSettings("cpu", cache=False, keep_loaded=True), getattr(time, clock)
predictors = [Softmax(model, engine=engine).fit("demo"), MCDropout(model, passes=1, engine=engine).fit("demo")]
texts = list(map(tuple, texts))
for predictor in predictors:
    predictor.predict(texts[:8])
print(flush=True)
for line in sys.stdin:
    start = clock()
    predictors[json.loads(line)].predict(texts)
    print(clock() - start, flush=True)
"""


def seconds(work: Callable[[], object], clock: str) -> float:
    """Return how long `work` takes, by the function of the `time` module that `clock` names."""
    start: float = getattr(time, clock)()
    work()
    return float(getattr(time, clock)() - start)


def peak_megabytes(who: int) -> float:
    """Return the peak memory of this process (RUSAGE_SELF) or of its children (RUSAGE_CHILDREN)."""
    return resource.getrusage(who).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def sorted_batches(checkpoint: Checkpoint, count: int) -> Batches:
    """Return `count` batches of pairs, evenly spaced among those of ChaosNLI-S and -M sorted by length.

    The two tasks are sorted and cut into batches whole, so that the sample has no more padding than they have.
    """
    texts = [pair for task in ("chaosnli-s", "chaosnli-m") for pair in load_task(task).full.texts]
    order = np.argsort([len(sequence.ids) for sequence in encode(checkpoint.tokenizer, texts, 512)[0]], kind="stable")
    starts = [int((place + 0.5) / count * (len(texts) // BATCH)) * BATCH for place in range(count)]
    return [[texts[row] for row in order[start : start + BATCH]] for start in starts]


def matrix_rate(clock: str) -> float:
    """Return the best GFLOP/s of torch's two routines on large products, each run for about half a second."""
    rates = []
    for onednn in (False, True):
        for rows, width, outputs in ((2048, 768, 3072), (2048, 2048, 2048)):
            layer, x = Linear(torch.randn(outputs, width), None, onednn=onednn), torch.randn(rows, width)
            layer(x)
            taken = sum(seconds(partial(layer, x), clock) for _ in range(4))
            rates.append(4 * 2 * rows * width * outputs / taken / 1e9)
    return max(rates)


def runtimes(network: Any, example: dict[str, Any], folder: Path) -> dict[str, Callable[[dict[str, Any]], Any]]:
    """Export the network, and return functions that run it in float32 with ONNX Runtime and with OpenVINO.

    Both would report their use to their makers, so that is switched off.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import onnxruntime
    import openvino

    path, threads = folder / "model.onnx", torch.get_num_threads()
    shapes = {name: {0: "batch", 1: "tokens"} for name in example}
    torch.onnx.export(network.eval(), (), path, kwargs=example, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    wanted = [each.name for each in session.get_inputs()]
    return {
        "ONNX Runtime": lambda batch: session.run(None, {name: batch[name].numpy() for name in wanted})[0],
        "OpenVINO": lambda batch: compiled({name: batch[name].numpy() for name in wanted})[0],
    }


def prediction(options: argparse.Namespace, folder: Path) -> None:
    """Time the engine against a plain transformers loop and the two runtimes, with and without dropout."""
    checkpoint = find_checkpoint(options.model)
    config, batches = checkpoint.config, sorted_batches(checkpoint, options.batches)
    texts = [pair for batch in batches for pair in batch]
    network, _ = load_weights(checkpoint, multiple_choice=False)
    engine = Engine(checkpoint, EngineSettings("cpu", cache=False))

    def padded(batch: list[Segments]) -> dict[str, Any]:
        return dict(checkpoint.tokenizer(*map(list, zip(*batch, strict=True)), padding=True, return_tensors="pt"))

    def stock(sampling: bool, batch: dict[str, Any]) -> Any:
        with torch.no_grad():
            return network.train(sampling)(**batch).logits.numpy()

    def loop(run: Callable[[dict[str, Any]], Any], batches: Batches) -> Any:
        return np.concatenate([run(padded(batch)) for batch in batches])

    def ours(sampling: Sampling | None, batches: Batches) -> Any:
        return engine.logits([pair for batch in batches for pair in batch], sampling)[0]

    others = runtimes(network, padded(batches[0]), folder)
    contenders: dict[str, Callable[[Batches], Any]] = {
        "stock loop": partial(loop, partial(stock, False)),
        **{name: partial(loop, run) for name, run in others.items()},
        "engine": partial(ours, None),
        "stock loop, MC pass": partial(loop, partial(stock, True)),
        "engine, MC pass": partial(ours, Sampling(1, 0)),
    }
    for work in contenders.values():
        work([batches[0][:4]])
    outputs: dict[str, Any] = {}
    best, rate = dict.fromkeys(contenders, float("inf")), 0.0
    for _ in range(options.rounds):
        rate = max(rate, matrix_rate(options.clock))
        for name, work in contenders.items():
            taken = seconds(lambda: outputs.update({name: work(batches)}), options.clock)  # noqa: B023
            best[name] = min(best[name], taken)

    # Only the dense products that the engine really computes are counted: none for the last layer's other tokens.
    tokens = sum(len(sequence.ids) for sequence in encode(checkpoint.tokenizer, texts, 512)[0])
    per_token = 2 * (4 * config.hidden_size**2 + 2 * config.hidden_size * config.intermediate_size)
    at_full_rate = per_token * ((config.num_hidden_layers - 1) * tokens + len(texts)) / 1e9 / rate
    with_padding = sum(padded(batch)["input_ids"].numel() for batch in batches)
    print(f"Prediction: {len(texts)} pairs, {tokens:,} tokens ({with_padding:,} in sorted, padded batches)")
    for name, taken in best.items():
        gap = "" if "MC" in name else f"largest logit gap {np.abs(outputs[name] - outputs['stock loop']).max():.0e}"
        print(f"  {name:20} {taken:6.2f} s  {gap}")
    plain, mc, rival = best["engine"], best["engine, MC pass"], min(others, key=best.__getitem__)
    print(f"  {best['stock loop'] / plain:.2f} times the stock loop; MC pass {best['stock loop, MC pass'] / mc:.2f}")
    print(f"  {best[rival] / plain:.2f} times {rival}, the faster of the two runtimes")
    print(f"  {at_full_rate / plain:.0%} of the matrix rate, {rate:.0f} GFLOP/s; MC pass {at_full_rate / mc:.0%}")


def memory(options: argparse.Namespace, folder: Path) -> None:
    """Measure the peak memory of one pass of `baseline mc_dropout`."""
    command = ["baseline", "mc_dropout", "--model", options.model, "--task", "pk2019", "--passes", "1", "--no-cache"]
    subprocess.run(
        [sys.executable, "-m", "dnli_bench", *command, "-o", folder / "run.jsonl"], check=True, capture_output=True
    )
    network, _ = load_weights(find_checkpoint(options.model), multiple_choice=False)
    peak, weights = peak_megabytes(resource.RUSAGE_CHILDREN), 4 * network.num_parameters() / 1e6
    print(f"Memory of `baseline mc_dropout`: {peak:,.0f} MB at its peak, {weights:,.0f} MB of them weights")


def versions(options: argparse.Namespace, folder: Path) -> None:
    """Time the engine of this checkout on the default model, taking turns with that of --against if it is given."""
    model = load_recipe("cpu").model
    texts = [pair for batch in sorted_batches(find_checkpoint(model), options.batches) for pair in batch]
    roots = {"this version": Path(__file__).parent.parent}
    if options.against:
        roots["--against"] = options.against
    workers: dict[str, Any] = {}

    def ask(worker: Any, message: object) -> str:
        print(json.dumps(message), file=worker.stdin, flush=True)
        return str(worker.stdout.readline())

    for name, root in roots.items():
        paths = os.pathsep.join(str(root.resolve() / part) for part in ("benchmark", "baselines"))
        workers[name] = subprocess.Popen(
            [sys.executable, "-c", ONE_VERSION],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": paths},
        )
        ask(workers[name], [model, options.clock, texts])
    rounds = []  # (rounds, workers, 2): the seconds without and with dropout
    for _ in range(options.rounds):
        rounds.append([[float(ask(worker, False)), float(ask(worker, True))] for worker in workers.values()])
    print(f"{model}: {len(texts)} pairs")
    for (name, worker), (plain, mc) in zip(workers.items(), np.min(rounds, axis=0), strict=True):
        worker.communicate()
        print(f"  {name:20} {plain:6.2f} s; MC pass {mc:.2f} s")


def members(options: argparse.Namespace, folder: Path) -> None:
    """Time the training of an ensemble's members, with and without the cache of frozen layers.

    Each is timed whole: loading, training, choosing the checkpoint, saving, loading again and predicting.
    """
    os.environ["DNLI_BENCH_CACHE"] = str(folder)
    start = find_checkpoint(options.model)
    texts = [pair for batch in sorted_batches(start, 6) for pair in batch]
    train, select = (
        TrainingItems([[pair] for pair in part], np.eye(3)[np.arange(len(part)) % 3], NLI_LABELS)
        for part in (texts[::2] + texts[1::6], texts[3::12])
    )
    schedule = replace(load_recipe("cpu").nli.schedule, trained_layers=start.config.num_hidden_layers // 3)

    def member(seed: int, cache_frozen: bool) -> None:
        job = Job(start, train, select, replace(schedule, cache_frozen=cache_frozen), seed, torch.device("cpu"))
        model = fine_tune(replace(job, facts={"track": "open"}), folder / "models", "Training")
        Engine(find_checkpoint(str(model)), EngineSettings("cpu")).logits(texts[5::6])

    # The member that is compared with runs last, so that it pays for no warming up.
    first, second, plain = (seconds(partial(member, *m), options.clock) for m in ((0, True), (1, True), (1, False)))
    print(f"An ensemble's member: top {schedule.trained_layers} layers, {len(train.items)} pairs")
    print(f"  without cache_frozen {plain:6.2f} s")
    print(f"  with it, the first   {first:6.2f} s, {plain / first:.2f} times as fast")
    print(f"  with it, the second  {second:6.2f} s, {plain / second:.2f} times as fast")


def dataset(options: argparse.Namespace, folder: Path) -> None:
    """Time building a large training set of made-up pairs, opening it again, and grouping it by length."""
    start, rng = find_checkpoint(options.model), random.Random(0)
    words = sorted({word for pair in load_task("demo").full.texts for word in pair[0].split()})

    def sentence(longest: int) -> str:
        return " ".join(rng.choices(words, k=rng.randrange(4, longest)))

    items = [[(sentence(32), sentence(16))] for _ in range(options.rows)]
    targets, built = np.eye(3)[np.arange(options.rows) % 3], []

    def build() -> None:
        train, schedule = TrainingItems(items, targets, NLI_LABELS), load_recipe("cpu").nli.schedule
        built.append(TokenizedItems(train, Job(start, train, None, schedule, 0, torch.device("cpu")), None, folder))

    first, again = seconds(build, options.clock), seconds(build, options.clock)
    grouping = seconds(lambda: list(EpochSampler(built[0].lengths, BATCH, torch.device("cpu"))), options.clock)
    size = sum(path.stat().st_size for path in folder.rglob("*.arrow")) / 1e6
    print(f"A data set of {options.rows:,} made-up pairs, {sum(built[0].lengths):,} tokens, {size:.0f} MB on disk")
    print(f"  built in {first:.0f} s, opened again in {again:.1f} s, grouped by length in {grouping:.1f} s an epoch")
    print(f"  {peak_megabytes(resource.RUSAGE_SELF):,.0f} MB at its peak, with the texts and the libraries")


PARTS = {part.__name__: part for part in (prediction, memory, versions, members, dataset)}


def run_part(name: str, options: argparse.Namespace) -> None:
    """Run one of PARTS, with a temporary folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](options, Path(folder))
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--against", type=Path, help="a checkout of another version, to race on the default model")
    parser.add_argument("--batches", type=int, default=6, help=f"of {BATCH} pairs, to predict")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rows", type=int, default=940_000, help="of the made-up data set")
    parser.add_argument("--cpu-time", dest="clock", action="store_const", const="process_time", default="perf_counter")
    options = parser.parse_args()
    if options.against and not (options.against / "baselines/dnli_baselines").is_dir():
        parser.error(f"{options.against} is not a checkout of dnli-bench")
    machine = f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    print(f"{options.model}; {machine}, torch {torch.__version__}, transformers {transformers.__version__}", flush=True)
    for name in options.only:  # each in a process of its own, so that none inherits another's peak of memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(run_part, name, options).result()


if __name__ == "__main__":
    main()
