"""Small files that many tests need."""

import json
import re
from pathlib import Path

import numpy as np

import dnli_bench

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "inputs"
LABELS = ("entailment", "neutral", "contradiction")
HOSTILE = "=a|b\n<script>alert(1)</script> [red]x[/red] \x1b[31m"


def write_jsonl(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return Path(path)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def read_probs(path):
    return np.array([list(row["probs"].values()) for row in read_jsonl(path)])


def read_meta(path):
    return json.loads(Path(path).with_suffix(".meta.json").read_text())


def noisy_rows(task_name, seed=0, noise=1.0):
    """A fair predictor: the gold's logarithm plus noise, as plain lists."""
    gold = dnli_bench.load_task(task_name).full
    human = gold.human if gold.human.shape[1] > 1 else np.hstack([gold.human, *[(1 - gold.human) / 2] * 2])
    weights = (human + 0.05) * np.exp(noise * np.random.default_rng(seed).normal(size=human.shape))
    probs = weights / weights.sum(axis=1, keepdims=True)
    return [{"uid": uid, "probs": row} for uid, row in zip(gold.uids, probs.tolist(), strict=True)]


def in_view(locator, down_to=None):
    """Whether all of an element is within the window's width and, if asked, above a height."""
    box = locator.bounding_box()
    fits = box["x"] >= 0 and box["x"] + box["width"] <= locator.page.viewport_size["width"]
    return fits and (down_to is None or 0 <= box["y"] <= down_to - box["height"])


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def check_headline(root):
    """The README's table is true of the entries that it names, even after another has taken the lead."""
    entries = json.loads((root / "leaderboard/results.json").read_text(encoding="utf-8"))["entries"]
    rows = re.findall(r"\| Best entry, (\S+) \| (.*) \|", (root / "README.md").read_text(encoding="utf-8"))
    assert rows
    for track, cells in rows:
        for task, cell in zip(("chaosnli-s", "chaosnli-m", "chaosnli-alpha"), cells.split(" | "), strict=True):
            true = [
                f"{entry['tasks'][task]['metrics']['jsd']['value']:.4f} ({entry['name']}"
                + (f"; {entry['core_minutes']:,} core-min)" if entry["core_minutes"] else ")")
                for entry in entries
                if entry["track"] == track and task in entry["tasks"]
            ]
            assert cell.replace("\\", "") in [*true, "-"], "run `make board`"
