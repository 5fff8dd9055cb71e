"""Recomputing every entry's figures from its committed predictions.

Ranking the rescored entries, which gives the content of results.json.
"""

import functools
import hashlib
import math
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.board.entry import (
    Entry,
    adapter_files,
    check_no_links,
    entry_folders,
    obstacle_to_checking,
    predictor_path,
    read_entry,
    read_stored_predictor,
)
from dnli_bench.board.submitting import RunProbs, open_whole_runs, probs_on_test
from dnli_bench.data import Floats, Indices
from dnli_bench.data.built_in import BENCHMARK, CHAOS_TASKS
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError
from dnli_bench.io.messages import counted
from dnli_bench.metrics.agreement import noise_on
from dnli_bench.metrics.catalogue import METRICS, Measure, headline, mean_of, measure
from dnli_bench.metrics.statistics import bootstrap_weights, interval
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, run_files
from dnli_bench.predictions.writing import RANKED
from dnli_bench.reports.figures import PUBLISHED
from dnli_bench.scoring.cautions import too_good
from dnli_bench.scoring.comparison import level_with_best
from dnli_bench.scoring.scores import METHOD
from dnli_bench.scoring.slices import Slice, slicing_for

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


_BENCHMARK_TABLES = (OVERALL, *BENCHMARK)

_EXAMPLE_TEXTS = {
    1: ("A dog runs.",),
    2: ("A dog runs.", "An animal moves."),
    4: ("Ann baked a cake.", "She threw it away.", "It burned.", "It tasted fine."),
}
"""An invented item, by the number of texts that a task's items have."""


def _tables(gold: TaskLoader) -> Sequence[str]:
    """Return the tasks of the board: those of the task files, or else the benchmark's and their mean."""
    return gold.asked if gold.own else _BENCHMARK_TABLES


def _main_metric(metrics: Mapping[str, object]) -> str:
    """Return the key of a task's main metric, which comes first among its metrics."""
    return next(iter(metrics))


def _rounded(value: float) -> float | None:
    """Round to the four decimals that are shown, so that no machine's last bits reach the files. NaN gives None."""
    return round(value, 4) + 0.0 if math.isfinite(value) else None  # adding 0.0 turns -0.0 into 0.0


def _figure(metric: str, runs: list[Measure]) -> dict[str, Any]:
    """Return one metric as results.json has it: the mean over runs, its interval, their sd, and the best run."""
    mean, values = mean_of(runs), [run.value for run in runs]
    if not math.isfinite(mean.value):
        return {"value": None, "ci": None, "sd": None, "best": None}
    bounds = interval(mean.replicates)
    return {
        "value": _rounded(mean.value),
        "ci": [_rounded(bound) for bound in bounds] if bounds else None,
        "sd": _rounded(statistics.stdev(values)) if len(values) > 1 else None,
        "best": _rounded(min(values, key=METRICS[metric].sort_key)),
    }


def _figures(runs: list[Measures]) -> dict[str, Any]:
    return {metric: _figure(metric, [run[metric] for run in runs]) for metric in runs[0]}


def _ranks(metric: str, results: Sequence[Mapping[str, Any]]) -> list[int | None]:
    """Return each result's rank on a metric. Equal figures share a rank, and an undefined figure has none."""
    values = [result["metrics"][metric]["value"] for result in results]
    keys = [METRICS[metric].sort_key(value) for value in values]
    return [None if key == math.inf else 1 + sum(other < key for other in keys) for key in keys]


def _fill_ranks(task: str, rivals: list[tuple[Rescored, dict[str, Any]]], across_tracks: bool) -> None:
    """Fill in each result's rank, and whether the test over items and runs can tell it from the best."""
    if not rivals:
        return
    results = [result for _, result in rivals]
    metric, standings, runs = _main_metric(results[0]["metrics"]), {}, {}
    for (each, result), rank in zip(rivals, _ranks(metric, results), strict=True):
        if rank is not None:
            standings[each.entry.name] = result["across_tracks"] if across_tracks else result
            standings[each.entry.name]["rank"] = rank
            runs[each.entry.name] = [run[metric] for run in each.tasks[task]]
    if runs:
        best = min(standings, key=lambda name: standings[name]["rank"])
        (level,) = level_with_best([(runs, best)])
        for name, standing in standings.items():
            standing["level_with_best"] = name in level or standing["rank"] == 1


def _fill_slice_ranks(results: list[dict[str, Any]]) -> None:
    """Rank the entries of all ranked tracks on each slice that is large enough to judge."""
    if not results:
        return
    for by, slices in results[0]["slices"].items():
        for name, first in slices.items():
            if first["too_small"]:
                continue
            parts = [result["slices"][by][name] for result in results]
            for part, rank in zip(parts, _ranks(_main_metric(first["metrics"]), parts), strict=True):
                part["rank"] = rank


def _references(tasks: list[str], gold: TaskLoader) -> dict[str, Any]:
    """Return, for each task, its size and the figures that entries are read against: people, chance and noise."""
    chance = {name: chance_measures(gold.task(name)) for name in tasks if name != OVERALL}
    bounds = {name: bound for name, spec in BENCHMARK.items() if (bound := spec.human_bound)}
    human = {name: {"jsd": bound.jsd, "kl": bound.kl, "accuracy": bound.accuracy} for name, bound in bounds.items()}
    if OVERALL in tasks:
        chance[OVERALL] = overall_measures([chance[name] for name in CHAOS_TASKS])
        human[OVERALL] = {"jsd": round(statistics.mean(bounds[name].jsd for name in CHAOS_TASKS), 4)}
    found = {}
    for name in tasks:
        size = len(chance[name][_main_metric(chance[name])].per_item)
        found[name] = {"n": size, "human": None if gold.own else human.get(name), "chance": _figures([chance[name]])}
        if gold.own:
            noise = noise_on(gold.task(name).test, chance[name])
            found[name]["vote_noise"] = {key: _rounded(value) for key, value in noise.items()} if noise else None
    return found


def _about(gold: TaskLoader, title: str | None, root: Path) -> dict[str, Any]:
    """Return what a board of task files says of itself: its title, and the description of each task.

    A task's "given_as" is what --task takes for it in the board's repository, whose folder is `root`.
    """
    tasks = {}
    for task in map(gold.task, gold.asked):
        tasks[task.name] = {"title": task.title, "description": "", "citation": "", "given_as": task.name}
        tasks[task.name]["data"] = task.data
        if task.task_file:
            path = Path(os.path.relpath(task.task_file.resolve(), root.resolve()))
            path = Path(path.name) if ".." in path.parts else path  # a path from elsewhere names a user's folders
            tasks[task.name] |= {
                "description": task.description,
                "citation": task.citation,
                "given_as": path.as_posix(),
            }
    return {"title": title or f"Leaderboard: {', '.join(task['title'] for task in tasks.values())}", "tasks": tasks}


def _slice_data(each: Rescored, task: str) -> dict[str, Any]:
    """Return an entry's main metric on each slice of a task, by the way of slicing and then by slice."""
    found: dict[str, Any] = {}
    for by, part, runs in each.slices.get(task, ()):
        metric = _main_metric(runs[0])
        metrics = {metric: _figure(metric, [run[metric] for run in runs])}
        described = {"n": len(part.rows), "too_small": part.is_too_small, "rank": None, "metrics": metrics}
        found.setdefault(by, {})[part.name] = described
    return found


def _parameters(entry: Entry, task: str) -> float | None:
    """Return an entry's millions of parameters on a task, or None if unknown. Overall has the largest of three."""
    sizes = [(entry.task_parameters or {}).get(each, entry.parameters) for each in _tasks_of(task)]
    return None if None in sizes else max(size or 0.0 for size in sizes)


def _tasks_of(table: str) -> Sequence[str]:
    """Return the tasks behind a table: the three of ChaosNLI for Overall, and else the table's own."""
    return CHAOS_TASKS if table == OVERALL else [table]


def _predict_line(each: Rescored, task: str, gold: TaskLoader) -> str | None:
    """Return the command that runs an entry's predictor for a task on an invented item, if anyone can."""
    if task == OVERALL or task not in each.runnable or not gold.task(task).full.inputs.fields:
        return None
    texts = " ".join(f'"{text}"' for text in _EXAMPLE_TEXTS[len(gold.task(task).full.inputs.fields)])
    return f"dnli-bench predict {texts} --predictor submissions/{each.entry.name} --task {task}"


def _entry_data(each: Rescored, gold: TaskLoader) -> dict[str, Any]:
    """Return one entry as results.json has it, with its ranks still to be filled in."""
    fields = {key: value for key, value in vars(each.entry).items() if key not in ("format", "meta", "task_parameters")}
    results = {
        task: {
            "rank": None,
            "level_with_best": False,
            "across_tracks": {"rank": None, "level_with_best": False},
            "flagged": bool(each.flags.keys() & _tasks_of(task)),
            "parameters": _parameters(each.entry, task),
            "predict": _predict_line(each, task, gold),
            "metrics": _figures(each.tasks[task]),
            "slices": _slice_data(each, task),
        }
        for task in _tables(gold)
        if task in each.tasks
    }
    checking = {"checkable": each.obstacle is None, "obstacle": each.obstacle}
    return fields | checking | {"runs": len(each.digests), "digests": each.digests, "tasks": results}


def build_board(
    entries: list[Rescored], gold: TaskLoader, title: str | None = None, root: Path = Path()
) -> dict[str, Any]:
    """Return the content of results.json.

    If `gold` has task files, the board is theirs alone. It then has the `title`, and names them from its `root`.
    """
    described = [_entry_data(each, gold) for each in entries]
    # A flag on one task casts doubt on all of an entry.
    ranked = [(e, row) for e, row in zip(entries, described, strict=True) if not e.flags and e.entry.track in RANKED]
    for task in _tables(gold):
        rivals = [(each, row["tasks"][task]) for each, row in ranked if task in row["tasks"]]
        for track in RANKED:
            _fill_ranks(task, [rival for rival in rivals if rival[0].entry.track == track], across_tracks=False)
        _fill_ranks(task, rivals, across_tracks=True)
        _fill_slice_ranks([result for _, result in rivals])
    tasks = [task for task in _tables(gold) if any(task in row["tasks"] for row in described)]
    for row in described:
        row[OVERALL] = row["tasks"].pop(OVERALL, None)
    return {
        "format": 1,
        "signature": f"dnli-bench|split:test|{METHOD}",  # no version: the board is the same in every release
        "entries": described,
        "references": _references(tasks, gold),
        **({"about": _about(gold, title, root)} if gold.own else {"reported": PUBLISHED}),
    }
