"""Time `score` against Python's start-up, show that it grows linearly, and time many votes, labels and entries.

It fails if a case that has a limit on its memory passes it. Needs pandas, and Linux or macOS.
Every figure is of a whole process, and times are CPU times on one thread.
"""

import argparse
import compileall
import importlib.util
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DNLI = [sys.executable, "-m", "dnli_bench"]
LABELS = ("entailment", "neutral", "contradiction")
MOST_MEGABYTES = 600


def measure(command: list[str]) -> tuple[float, float]:
    """Run a command, and return its CPU seconds and its peak memory in megabytes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def write_random(path: Path, seed: int) -> None:
    """Write random predictions for all five tasks, in the form that dnli-bench itself writes."""
    rng, rows = random.Random(seed), []
    for row in map(json.loads, Path("chance.jsonl").read_text().splitlines()):
        weights = {label: rng.random() for label in row["probs"]}
        rows.append(row | {"probs": {label: round(w / sum(weights.values()), 10) for label, w in weights.items()}})
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def time_score() -> float:
    """Time `score` on five tasks against the imports that it cannot avoid, and return its seconds."""
    commands = [[sys.executable, "-c", "import numpy, typer, rich.table"], [*DNLI, "score", "run.jsonl"]]
    rounds = [[measure(command) for command in commands] for _ in range(12)]
    (start_up, _), (score, memory) = (min(times) for times in zip(*rounds, strict=True))
    print(
        f"score, five tasks: {score:.3f} s and {memory:.0f} MB; "
        f"{score / start_up:.2f} times the imports' {start_up:.3f} s"
    )
    return float(score)


def time_growth() -> None:
    """Time `score` on custom gold of two sizes, to show that its time and memory grow linearly."""
    for size in (100_000, 1_000_000):
        rng = random.Random(0)
        for name, field in (("gold.jsonl", "counts"), ("big.jsonl", "logits")):
            with Path(name).open("w") as out:
                for number in range(size):
                    values = {label: rng.randint(1, 9) if field == "counts" else rng.gauss(0, 1) for label in LABELS}
                    out.write(json.dumps({"uid": f"item-{number}", field: values}) + "\n")
        taken, memory = measure([*DNLI, "score", "big.jsonl", "--gold", "gold.jsonl"])
        print(
            f"{size:>9,} rows: {taken:.1f} s, {memory:,.0f} MB; "
            f"{taken / size * 1e6:.0f} µs and {memory / size * 1e3:.1f} kB a row"
        )


def time_votes() -> None:
    """Time `tasks describe` on a million votes, a row each, against pandas reading and counting them."""
    rng = random.Random(0)
    with Path("votes.csv").open("w") as out:
        out.write("item,annotator,label\n")
        for number in range(200_000):
            out.writelines(f"item-{number},worker-{who},{rng.choice(LABELS)}\n" for who in rng.sample(range(500), 5))
    counting = "import pandas; pandas.read_csv('votes.csv').groupby(['item', 'label']).size()"
    commands = [[sys.executable, "-c", counting], [*DNLI, "tasks", "describe", "--gold", "votes.csv"]]
    rounds = [[measure(command) for command in commands] for _ in range(5)]
    (pandas, _), (taken, memory) = (min(times) for times in zip(*rounds, strict=True))
    print(f"a million votes: {taken:.1f} s and {memory:.0f} MB; {taken / pandas:.1f} times pandas' {pandas:.2f} s")


def time_labels() -> None:
    """Time `score` on hundreds of labels, which every row lists in another order."""
    for width in (250, 1000):
        rng, labels = random.Random(0), [f"topic-{number}" for number in range(width)]
        for name, field in (("gold.jsonl", "counts"), ("big.jsonl", "logits")):
            rows = ({label: rng.randint(0, 9) for label in rng.sample(labels, width)} for _ in range(500))
            Path(name).write_text("".join(json.dumps({"uid": n, field: row}) + "\n" for n, row in enumerate(rows)))
        taken, _ = measure([*DNLI, "score", "big.jsonl", "--gold", "gold.jsonl"])
        print(f"500 rows of {width:,} shuffled labels: {taken:.1f} s; {taken / width / 500 * 1e6:.1f} µs a value")


def check_memory(title: str, command: list[str]) -> None:
    """Print a command's time and memory, and fail if the memory is over the limit."""
    taken, memory = measure(command)
    print(f"{title}: {taken:.1f} s and {memory:.0f} MB")
    if memory > MOST_MEGABYTES:
        sys.exit(f"That is over {MOST_MEGABYTES} MB.")


def time_memory() -> None:
    """Measure `tasks describe` on 1,000 labels, and `score` on 100,000 items with three votes each."""
    rng = random.Random(0)
    with Path("topics.csv").open("w") as out:
        out.write("item,annotator,label\n")
        for number in range(20_000):
            likely = rng.randrange(1000)
            for who in range(5):
                out.write(f"item-{number},w{who},tag{likely if rng.random() < 0.7 else rng.randrange(1000)}\n")
    size = Path("topics.csv").stat().st_size / 1e6
    check_memory(f"describe, {size:.1f} MB with 1,000 labels", [*DNLI, "tasks", "describe", "--gold", "topics.csv"])
    with Path("gold.jsonl").open("w") as gold, Path("big.jsonl").open("w") as run:
        for number in range(100_000):
            uid, logits = f"item-{number}", {label: rng.gauss(0, 1) for label in LABELS}
            votes = rng.choices(LABELS, [math.exp(2 * logit) for logit in logits.values()], k=3)
            gold.write(json.dumps({"uid": uid, "votes": votes}) + "\n")
            run.write(json.dumps({"uid": uid, "logits": logits}) + "\n")
    check_memory("score, 100,000 items", [*DNLI, "score", "big.jsonl", "--gold", "gold.jsonl"])


def time_board(score: float) -> None:
    """Time `leaderboard` on 200 entries, against the seconds that one `score` takes."""
    measure([*DNLI, "submit", "run.jsonl", "--name", "entry-0", "--track", "no-soft-labels"])
    for number in range(1, 200):
        folder = shutil.copytree(Path("submissions/entry-0"), Path(f"submissions/entry-{number}"))
        (folder / "entry.toml").write_text((folder / "entry.toml").read_text().replace("entry-0", folder.name))
        write_random(folder / "runs/run1.jsonl", number)
    taken, memory = measure([*DNLI, "leaderboard"])
    print(f"board, 200 entries on five tasks: {taken:.1f} s and {memory:.0f} MB; {taken / score:.0f} times one score")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = ["growth", "votes", "labels", "memory", "board"]
    parser.add_argument("--skip", action="append", choices=cases, default=[])
    skipped = parser.parse_args().skip
    os.environ["OMP_NUM_THREADS"] = "1"
    if data := os.environ.get("DNLI_BENCH_DATA"):
        os.environ["DNLI_BENCH_DATA"] = str(Path(data).resolve())
    # pip compiles what it installs, but not an editable checkout.
    # The package is not imported here, since a child's peak memory starts at its parent's.
    package = importlib.util.find_spec("dnli_bench")
    compileall.compile_dir(Path(package.origin).parent if package and package.origin else ".", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure([*DNLI, "baseline", "chance"])
        write_random(Path("run.jsonl"), 0)
        score = time_score()
        if "growth" not in skipped:
            time_growth()
        if "votes" not in skipped:
            time_votes()
        if "labels" not in skipped:
            time_labels()
        if "memory" not in skipped:
            time_memory()
        if "board" not in skipped:
            time_board(score)


if __name__ == "__main__":
    main()
