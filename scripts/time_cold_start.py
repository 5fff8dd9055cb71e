"""Time one `dnli-bench predict` of a pair against a transformers pipeline on the same checkpoint.

Each is a whole process, and the checkpoint is on disk already. They take turns, and each keeps its best round.
"""

import subprocess
import sys
import time

from dnli_baselines.models.model import specs_within
from dnli_baselines.models.saving import DEFAULT, read_predictor

PAIR = ["A dog runs.", "An animal moves."]
ROUNDS = 4
PIPELINE = """
import sys, transformers
model, revision, premise, hypothesis = sys.argv[1:]
classify = transformers.pipeline("text-classification", model, revision=revision, top_k=None)
print(classify({"text": premise, "text_pair": hypothesis}))
"""


def seconds(arguments: list[str]) -> float:
    """Return how long Python takes to run with these arguments."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    fit = next(iter(read_predictor(DEFAULT).tasks.values()))
    network = next(spec for spec in specs_within(fit["model"]) if "checkpoint" in spec)
    commands = {
        "dnli-bench predict": ["-m", "dnli_bench", "predict", *PAIR],
        "transformers.pipeline": ["-c", PIPELINE, network["checkpoint"], network["revision"], *PAIR],
    }
    rounds = [[seconds(command) for command in commands.values()] for _ in range(ROUNDS)]
    for name, taken in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name:22} {min(taken):.2f} s")


if __name__ == "__main__":
    main()
