"""Recomputing every entry's figures from its committed predictions."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnli_bench.arrays import Floats, Indices
from dnli_bench.board.entry import Entry, check_no_links, entry_folders, read_entry
from dnli_bench.board.rules import RunProbs, probs_on_test
from dnli_bench.board.stored_predictor import adapter_files, obstacle_to_checking, predictor_path, read_stored_predictor
from dnli_bench.board.submitting import open_whole_runs
from dnli_bench.errors import InputError
from dnli_bench.metrics.alarms import too_good
from dnli_bench.metrics.catalogue import headline
from dnli_bench.metrics.measuring import Measure, measure
from dnli_bench.metrics.resampling import bootstrap_weights
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.predictions.systems import run_files
from dnli_bench.slices import Slice, slicing_for
from dnli_bench.tasks.catalogue import BENCHMARK, CHAOS_TASKS
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted

OVERALL = "overall"

Measures = dict[str, Measure]


class SliceMeasures(NamedTuple):
    """Each run's measures on one slice. `by` is the way of slicing: "label" or "agreement"."""

    by: str
    part: Slice
    runs: list[Measures]


@dataclass(frozen=True, eq=False)
class Rescored:
    """An entry with its figures. `tasks` has each run's measures by task, and `slices` the same on each slice.

    `flags` says, by task, why a score is too good to be true. `digests` make any change to a run show in the board.
    `obstacle` says why `verify` cannot check the entry. `runnable` has the tasks for which anyone can run its first
    predictor.
    """

    entry: Entry
    tasks: dict[str, list[Measures]]
    flags: dict[str, str]
    digests: list[str]
    runs: list[RunProbs]
    obstacle: str | None
    slices: dict[str, list[SliceMeasures]]
    runnable: list[str]


@functools.lru_cache(maxsize=32)
def _shared_resamples(size: int) -> list[Floats]:
    """Return the bootstrap's weights. All entries share them, so they are drawn once for each task and slice."""
    return list(bootstrap_weights(size))


def _only_headline(measures: Measures, task: Task) -> Measures:
    return {key: measures[key] for key in headline(task.main_metric) if key in measures}


def chance_measures(task: Task) -> Measures:
    """Return the measures of the uniform distribution on a task's test items."""
    gold = task.test
    uniform = np.full((len(gold), len(task.labels)), 1 / len(task.labels))
    return _only_headline(measure(gold, uniform, uniform.argmax(axis=1), _shared_resamples), task)


def overall_measures(by_task: list[Measures]) -> Measures:
    """Return the mean JSD of several tasks, which each count the same whatever their size."""
    parts = [measures["jsd"] for measures in by_task]
    size = sum(len(part.per_item) for part in parts)
    per_item = np.concatenate([part.per_item * size / len(part.per_item) / len(parts) for part in parts])
    return {"jsd": Measure(float(per_item.mean()), per_item, np.mean([part.replicates for part in parts], axis=0))}


def _measure_runs(runs: list[Aligned], rows: Indices) -> list[Measures]:
    gold = runs[0].task.full.take(rows)
    return [
        _only_headline(measure(gold, run.probs[rows], run.choice[rows], _shared_resamples), runs[0].task)
        for run in runs
    ]


def _measure_slices(runs: list[Aligned]) -> list[SliceMeasures]:
    """Return the runs' measures on each slice of a task's test items, by label and by agreement."""
    task, rows = runs[0].task, runs[0].task.rows("test")
    if task.is_graded:
        return []
    found = []
    for by in ("label", "agreement"):
        if slicing := slicing_for(by, [(task, rows)]):
            # A few items' score beside their predictions would give away votes that a lab may keep private.
            parts = [part for part in slicing.slices(task, rows) if task.name in BENCHMARK or not part.is_too_small]
            found += [SliceMeasures(by, part, _measure_runs(runs, part.rows)) for part in parts]
    return found


def _runnable_tasks(folder: Path) -> list[str]:
    """Return the tasks for which anyone can run an entry's first predictor."""
    path = folder / predictor_path("", is_first=True)
    try:
        stored = read_stored_predictor(path)
        adapter_files([path])
    except InputError:  # it has none, or none that is whole
        return []
    return [] if stored["obstacle"] else list(stored["tasks"])


def rescore(folder: Path, gold: TaskLoader) -> Rescored:
    """Read the entry in a folder, and score each of its runs on the test items."""
    check_no_links(folder)
    entry, files = read_entry(folder), run_files(folder)
    runs = open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    tasks, slices, flags = {}, {}, {}
    for name in runs[0].tasks:
        aligned = [run.tasks[name] for run in runs]
        task, rows = aligned[0].task, aligned[0].task.rows("test")
        tasks[name], slices[name] = _measure_runs(aligned, rows), _measure_slices(aligned)
        for each in aligned:
            if reason := too_good(task.test, each.probs[rows]):
                flags[name] = reason
    if tasks.keys() >= set(CHAOS_TASKS) and not gold.own:
        tasks[OVERALL] = [overall_measures([tasks[name][run] for name in CHAOS_TASKS]) for run in range(len(files))]
    # Lines are hashed in sorted order and without their ends, which git may convert.
    digests = [hashlib.sha256(b"\n".join(sorted(path.read_bytes().splitlines()))).hexdigest()[:16] for path in files]
    obstacle = obstacle_to_checking(folder, list(runs[0].tasks))
    return Rescored(
        entry, tasks, flags, digests, [*map(probs_on_test, runs)], obstacle, slices, _runnable_tasks(folder)
    )


def rescore_all(submissions: Path, gold: TaskLoader) -> list[Rescored]:
    """Rescore every entry in `submissions`, or raise one InputError that names all the broken ones."""
    if not submissions.is_dir():
        raise InputError(f"{submissions}: no such folder. Run this in the repository's root, or pass --submissions.")
    found, broken = [], []
    for folder in entry_folders(submissions):
        try:
            found.append(rescore(folder, gold))
        except InputError as error:
            broken.append(f"entry {folder.name}: {error}")
    if broken:
        raise InputError(
            "\n\n".join([f"{counted(len(broken), 'submission')} broken; the board was left as it was.", *broken])
        )
    return found
