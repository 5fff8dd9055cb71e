"""Every entry's figures, recomputed from its committed predictions."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnli_bench.board.entry import Entry, read_entry
from dnli_bench.board.submitting import open_runs
from dnli_bench.errors import InputError
from dnli_bench.metrics.alarms import too_good
from dnli_bench.metrics.measuring import HEADLINE, Measure, measure
from dnli_bench.metrics.resampling import bootstrap_weights
from dnli_bench.predictions.reading import Reading
from dnli_bench.predictions.submission import Gold
from dnli_bench.tasks.catalogue import CHAOS_TASKS
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted

OVERALL = "overall"

Measures = dict[str, Measure]


@dataclass(frozen=True, eq=False)
class Rescored:
    """`tasks` has each run's measures by task. `digests` make any change to a run show in the board."""

    entry: Entry
    tasks: dict[str, list[Measures]]
    flags: dict[str, str]
    digests: list[str]


# All entries share their resamples, so those are drawn once for each task.
_weights = functools.lru_cache(maxsize=8)(lambda size: list(bootstrap_weights(size)))


def _headline(measures: Measures) -> Measures:
    return {key: measures[key] for key in HEADLINE if key in measures}


def chance_measures(task: Task) -> Measures:
    gold = task.test
    uniform = np.full((len(gold), len(task.labels)), 1 / len(task.labels))
    return _headline(measure(gold, uniform, uniform.argmax(axis=1), _weights))


def overall(by_task: list[Measures]) -> Measures:
    """The mean JSD of several tasks, which each count the same whatever their size."""
    parts = [measures["jsd"] for measures in by_task]
    size = sum(len(part.per_item) for part in parts)
    per_item = np.concatenate([part.per_item * size / len(part.per_item) / len(parts) for part in parts])
    return {"jsd": Measure(float(per_item.mean()), per_item, np.mean([part.replicates for part in parts], axis=0))}


def _run_files(folder: Path) -> list[Path]:
    files = sorted(path for path in (folder / "runs").glob("*") if not path.name.startswith("."))
    for path in files:
        if path.suffix != ".jsonl":
            raise InputError(
                f"{path}: would not be scored. Keep only .jsonl files in runs/, as `dnli-bench submit` does."
            )
    if not files:
        raise InputError(f"{folder / 'runs'}: holds no run. Write the entry with `dnli-bench submit`.")
    return files


def _rescore(folder: Path, gold: Gold) -> Rescored:
    if link := next((path for path in (folder, *folder.rglob("*")) if path.is_symlink()), None):
        raise InputError(f"{link}: is a symbolic link. Commit the file itself.")
    entry, files = read_entry(folder), _run_files(folder)
    tasks: dict[str, list[Measures]] = {}
    flags = {}
    for run in open_runs([[str(path)] for path in files], gold, Reading()):
        for name, aligned in run.tasks.items():
            test, rows = aligned.task.test, aligned.task.rows("test")
            tasks.setdefault(name, []).append(
                _headline(measure(test, aligned.probs[rows], aligned.choice[rows], _weights))
            )
            if reason := too_good(test, aligned.probs[rows]):
                flags[name] = reason
    if tasks.keys() >= set(CHAOS_TASKS):
        tasks[OVERALL] = [overall([tasks[name][run] for name in CHAOS_TASKS]) for run in range(len(files))]
    # Lines are hashed in sorted order and without their ends, which git may convert.
    digests = [hashlib.sha256(b"\n".join(sorted(path.read_bytes().splitlines()))).hexdigest()[:16] for path in files]
    return Rescored(entry, tasks, flags, digests)


def rescore_all(submissions: Path, gold: Gold) -> list[Rescored]:
    """Raises one InputError that names every broken entry."""
    if not submissions.is_dir():
        raise InputError(f"{submissions}: no such folder. Run this in the repository's root, or pass --submissions.")
    found, broken = [], []
    for folder in sorted(submissions.iterdir(), key=lambda path: path.name):
        if not folder.name.startswith(".") and (folder.is_dir() or folder.suffix != ".md"):
            try:
                found.append(_rescore(folder, gold))
            except InputError as error:
                broken.append(f"entry {folder.name}: {error}")
    if broken:
        raise InputError(
            "\n\n".join([f"{counted(len(broken), 'submission')} broken; the board was left as it was.", *broken])
        )
    return found
