"""Rescoring every entry from its committed predictions and ranking them, which gives the content of results.json."""

import functools
import hashlib
import math
import os
import shlex
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.board import entries
from dnli_bench.board.entries import PREDICTOR_FILE, Entry, RunProbs
from dnli_bench.data import Floats, Indices
from dnli_bench.data.built_in import BENCHMARK, CHAOS_TASKS
from dnli_bench.data.task import Split, Task
from dnli_bench.io.errors import InputError
from dnli_bench.metrics.agreement import noise_on
from dnli_bench.metrics.catalogue import ANNOTATOR_ERROR, METRICS, Measure, headline, mean_of, measure
from dnli_bench.metrics.statistics import bootstrap_weights
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, run_files
from dnli_bench.predictions.writing import RANKED
from dnli_bench.reports.figures import PUBLISHED, leading_group
from dnli_bench.scoring.cautions import too_good
from dnli_bench.scoring.comparison import level_with_best
from dnli_bench.scoring.scores import METHOD, estimate, predicted_votes, stated_labels
from dnli_bench.scoring.slices import slicing_for

OVERALL = "overall"

Board = dict[str, Any]
"""The content of results.json."""
Measures = dict[str, Measure]
"""One run's measures on one set of items, with the task's main metric first."""

_MOST_ITEMS_TO_SHARE = 4000  # their resamples take 4 MB

_EXAMPLE_TEXTS = {
    1: ("A dog runs.",),
    2: ("A dog runs.", "An animal moves."),
    4: ("Ann baked a cake.", "She threw it away.", "It burned.", "It tasted fine."),
}
"""An invented item, by the number of texts that a task's items have."""


@dataclass(frozen=True, eq=False)
class Rescored:
    """An entry with its `data` for results.json, whose ranks are still to be filled in.

    `main` has, by table, each run's measure on the main metric. `flags` says, by task, why a score is too good to be
    true.
    """

    entry: Entry
    data: dict[str, Any]
    main: dict[str, list[Measure]]
    flags: dict[str, str]
    runs: list[RunProbs]


def tasks_of(table: str) -> Sequence[str]:
    """Return the tasks behind a table: the three of ChaosNLI for Overall, and else the table's own."""
    return CHAOS_TASKS if table == OVERALL else [table]


def _tables(gold: TaskLoader) -> Sequence[str]:
    """Return the tables of the board: those of the task files, or else the benchmark's tasks and their mean."""
    return gold.asked if gold.own else (OVERALL, *BENCHMARK)


@functools.lru_cache(maxsize=32)
def _kept_resamples(size: int) -> Floats:
    return np.concatenate([weights.astype(np.uint8) for weights in bootstrap_weights(size)])


def _resamples(size: int) -> Iterable[Floats]:
    """Return the bootstrap's weights, which all entries share. Only a small task's are kept for the next entry."""
    return bootstrap_weights(size) if size > _MOST_ITEMS_TO_SHARE else [_kept_resamples(size).astype(float)]


def _measures(
    gold: Split, probs: Floats, stated: Indices | None, keys: Sequence[str], votes: Indices | None = None
) -> Measures:
    """Return a run's measures. Only a task that is ranked by annotator error shows that, as all entries have it."""
    found = measure(gold, probs, stated, _resamples, keys, votes if keys[0] == ANNOTATOR_ERROR else None)
    return {key: found[key] for key in keys if key in found}


def _measure_runs(runs: Sequence[Aligned], rows: Indices, keys: Sequence[str]) -> list[Measures]:
    gold = runs[0].task.full.take(rows)
    return [
        _measures(gold, run.probs[rows], stated_labels(run, rows), keys, predicted_votes(run, rows)) for run in runs
    ]


def _chance(task: Task) -> Measures:
    """Return the measures of an even split on a task's test items, and of votes that are drawn from it."""
    gold, keys = task.test, headline(task.main_metric)
    answers = 2 if gold.is_multi_label else len(task.labels)
    uniform = np.full((len(gold), len(task.labels)), 1 / answers)
    found = _measures(gold, uniform, None, keys)
    if task.main_metric != ANNOTATOR_ERROR or gold.votes is None:
        return found
    constant = (np.full_like(gold.votes.label, answer) for answer in range(answers))
    errors = [_measures(gold, uniform, None, keys[:1], votes)[ANNOTATOR_ERROR] for votes in constant]
    return {ANNOTATOR_ERROR: mean_of(errors), **found}


def _overall(by_task: list[Measures]) -> Measures:
    """Return the mean JSD of several tasks, which each count the same whatever their size."""
    parts = [measures["jsd"] for measures in by_task]
    size = sum(len(part.per_item) for part in parts)
    per_item = np.concatenate([part.per_item * size / len(part.per_item) / len(parts) for part in parts])
    return {"jsd": Measure(float(per_item.mean()), per_item, np.mean([part.replicates for part in parts], axis=0))}


def _rounded(value: float | None) -> float | None:
    """Round to the four decimals that are shown, so that no machine's last bits reach the files."""
    return None if value is None else round(value, 4) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _figure(metric: str, runs: list[Measure]) -> dict[str, Any]:
    """Return one metric as results.json has it: the mean over runs, its interval, their sd, and the best run."""
    mean = estimate(*runs)
    best = None if mean.value is None else min((run.value for run in runs), key=METRICS[metric].sort_key)
    bounds = [_rounded(bound) for bound in mean.ci] if mean.ci else None
    return {"value": _rounded(mean.value), "ci": bounds, "sd": _rounded(mean.sd), "best": _rounded(best)}


def _figures(runs: list[Measures]) -> dict[str, Any]:
    return {metric: _figure(metric, [run[metric] for run in runs]) for metric in runs[0]}


def _slices(runs: Sequence[Aligned]) -> dict[str, Any]:
    """Return the runs' main metric on each slice of a task's test items, by the way of slicing and then by slice."""
    task, rows = runs[0].task, runs[0].task.rows("test")
    found: dict[str, Any] = {}
    if task.full.human.shape[1] == 1 or task.full.is_multi_label:  # such gold has no majority label
        return found
    for by in ("label", "agreement"):
        slicing = slicing_for(by, [(task, rows)])
        for part in slicing.slices(task, rows) if slicing else []:
            # A few items' score beside their predictions would give away votes that a lab may keep private.
            if task.name in BENCHMARK or not part.is_too_small:
                metrics = _figures(_measure_runs(runs, part.rows, [task.main_metric]))
                about = {"n": len(part.rows), "too_small": part.is_too_small, "rank": None}
                found.setdefault(by, {})[part.name] = about | {"metrics": metrics}
    return found


def _predict_lines(folder: Path, tasks: Iterable[Task]) -> dict[str, str]:
    """Return, for each task on which anyone can run an entry's first predictor, a command that does."""
    try:
        stored = entries.read_stored_predictor(folder / PREDICTOR_FILE)
        entries.adapter_files([folder / PREDICTOR_FILE])
    except InputError:  # it has none, or none that is whole
        return {}
    lines, place = {}, shlex.quote(f"{folder.resolve().parent.name}/{folder.name}")
    for task in tasks:
        texts = " ".join(f'"{text}"' for text in _EXAMPLE_TEXTS.get(len(task.full.inputs.fields), ()))
        if texts and task.name in stored["tasks"] and not stored["obstacle"]:
            lines[task.name] = f"dnli-bench predict {texts} --predictor {place} --task {task.name}"
    return lines


def _parameters(entry: Entry, table: str) -> float | None:
    """Return an entry's millions of parameters on a task, or None if unknown. Overall has the largest of three."""
    sizes = [(entry.task_parameters or {}).get(task, entry.parameters) for task in tasks_of(table)]
    return None if None in sizes else max(size or 0.0 for size in sizes)


def _digest(run: Path) -> str:
    """Return a hash by which any change to a run shows, but not the order or the ends of its lines."""
    return hashlib.sha256(b"\n".join(sorted(run.read_bytes().splitlines()))).hexdigest()[:16]


def rescore(folder: Path, gold: TaskLoader) -> Rescored:
    """Read the entry in a folder, and score each of its runs on the test items."""
    entries.check_no_links(folder)
    entry, files = entries.read_entry(folder), run_files(folder)
    runs = entries.open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    for run in runs:
        entries.check_track(entry, run.metas()[0].get("track"), "the run records what it was fitted on", run.name)
    measures, slices, flags = {}, {}, {}
    for name in runs[0].tasks:
        task, aligned = gold.task(name), [run.tasks[name] for run in runs]
        measures[name] = _measure_runs(aligned, task.rows("test"), headline(task.main_metric))
        slices[name] = _slices(aligned)
        for each in aligned:
            if reason := too_good(each, task.rows("test")):
                flags[name] = reason
    if measures.keys() >= set(CHAOS_TASKS):
        measures[OVERALL] = [_overall([measures[name][run] for name in CHAOS_TASKS]) for run in range(len(runs))]
    predict = _predict_lines(folder, map(gold.task, runs[0].tasks))
    results = {
        table: {
            "rank": None,
            "level_with_best": False,
            "across_tracks": {"rank": None, "level_with_best": False},
            "flagged": bool(flags.keys() & tasks_of(table)),
            "parameters": _parameters(entry, table),
            "predict": predict.get(table),
            "metrics": _figures(measures[table]),
            "slices": slices.get(table, {}),
        }
        for table in _tables(gold)
        if table in measures
    }
    obstacle = entries.obstacle_to_checking(folder, list(runs[0].tasks))
    data = {key: value for key, value in vars(entry).items() if key not in ("format", "meta", "task_parameters")}
    data |= {"checkable": obstacle is None, "obstacle": obstacle, "runs": len(files)}
    data |= {"digests": [_digest(path) for path in files], "tasks": results}
    main = {table: [next(iter(run.values())) for run in measures[table]] for table in results}
    return Rescored(entry, data, main, flags, [*map(entries.probs_on_test, runs)])


def rescore_all(submissions: Path, gold: TaskLoader) -> tuple[list[Rescored], list[str]]:
    """Return the entries in `submissions`, rescored, and a message for each one that is broken."""
    found, broken = [], []
    for folder in entries.entry_folders(submissions):
        try:
            found.append(rescore(folder, gold))
        except InputError as error:
            broken.append(f"entry {folder.name}: {error}")
    return found, broken


def _ranks(results: Iterable[Mapping[str, Any]]) -> list[int | None]:
    """Return each result's rank on its main metric. Equal figures share a rank, and an undefined figure has none."""
    figures = [next(iter(result["metrics"].items())) for result in results]
    keys = [METRICS[metric].sort_key(figure["value"]) for metric, figure in figures]
    return [None if key == math.inf else 1 + sum(other < key for other in keys) for key in keys]


def _fill_ranks(task: str, rivals: Sequence[Rescored], across_tracks: bool) -> None:
    """Fill in each rival's rank on a task, and whether it is level with the best."""
    results = {each.entry.name: each.data["tasks"][task] for each in rivals}
    ranks = {name: rank for name, rank in zip(results, _ranks(results.values()), strict=True) if rank}
    if first := [name for name, rank in ranks.items() if rank == 1]:
        runs = {each.entry.name: each.main[task] for each in rivals if each.entry.name in ranks}
        (undecided,) = level_with_best([(runs, first[0])])
        level = leading_group(ranks, {*undecided, *first})
        for name, rank in ranks.items():
            standing = results[name]["across_tracks"] if across_tracks else results[name]
            standing |= {"rank": rank, "level_with_best": name in level}


def _fill_slice_ranks(results: list[dict[str, Any]]) -> None:
    """Rank the entries of all ranked tracks on each slice that is large enough to judge."""
    for by, slices in results[0]["slices"].items():
        for name in (name for name, first in slices.items() if not first["too_small"]):
            parts = [result["slices"][by][name] for result in results]
            for part, rank in zip(parts, _ranks(parts), strict=True):
                part["rank"] = rank


def _references(tasks: list[str], gold: TaskLoader) -> dict[str, Any]:
    """Return, for each task, its size and the figures that entries are read against: people, chance and noise."""
    chance = {name: _chance(gold.task(name)) for name in tasks if name != OVERALL}
    bounds = {name: bound for name, spec in BENCHMARK.items() if (bound := spec.human_bound)}
    human = {name: {"jsd": bound.jsd, "kl": bound.kl, "accuracy": bound.accuracy} for name, bound in bounds.items()}
    if OVERALL in tasks:
        chance[OVERALL] = _overall([chance[name] for name in CHAOS_TASKS])
        human[OVERALL] = {"jsd": round(statistics.mean(bounds[name].jsd for name in CHAOS_TASKS), 4)}
    found = {}
    for name in tasks:
        size = sum(len(gold.task(task).rows("test")) for task in tasks_of(name))
        found[name] = {"n": size, "human": None if gold.own else human.get(name), "chance": _figures([chance[name]])}
        if gold.own:
            noise = noise_on(gold.task(name).test, chance[name])
            found[name]["vote_noise"] = {key: _rounded(noise.get(key)) for key in chance[name]} if noise else None
    return found


def _about(gold: TaskLoader, title: str | None, root: Path) -> dict[str, Any]:
    """Return what a board of task files says of itself: its title, and the description of each task.

    A task's "given_as" is what --task takes for it in the board's repository, whose folder is `root`.
    """
    tasks: dict[str, Any] = {}
    for task in map(gold.task, gold.asked):
        path = Path(os.path.relpath(task.task_file.resolve(), root.resolve()) if task.task_file else task.name)
        tasks[task.name] = {
            "title": task.title,
            "description": task.description,
            "citation": task.citation,
            "given_as": path.name if ".." in path.parts else path.as_posix(),  # or it would name a user's folders
            "data": task.data,
            "labels": [task.labels[column] for column in task.full.scale or range(len(task.labels))],
            "ordinal": task.full.scale is not None,
        }
        if task.full.is_multi_label:
            tasks[task.name]["multi_label"] = True
        if task.main_metric == ANNOTATOR_ERROR:
            tasks[task.name]["by_annotator"] = True
    return {"title": title or f"Leaderboard: {', '.join(task['title'] for task in tasks.values())}", "tasks": tasks}


def build_board(rescored: list[Rescored], gold: TaskLoader, title: str | None = None, root: Path = Path()) -> Board:
    """Rank the entries, which completes their `data`, and return the content of results.json.

    If `gold` has task files, the board is theirs alone, with or without entries. It then has the `title`, and names
    them from its `root`.
    """
    # A flag on one task casts doubt on all of an entry.
    ranked = [each for each in rescored if not each.flags and each.entry.track in RANKED]
    for task in _tables(gold):
        if rivals := [each for each in ranked if task in each.main]:
            for track in RANKED:
                _fill_ranks(task, [each for each in rivals if each.entry.track == track], across_tracks=False)
            _fill_ranks(task, rivals, across_tracks=True)
            _fill_slice_ranks([each.data["tasks"][task] for each in rivals])
    tasks = [task for task in _tables(gold) if gold.own or any(task in each.main for each in rescored)]
    for each in rescored:
        each.data[OVERALL] = each.data["tasks"].pop(OVERALL, None)
    return {
        "format": 1,
        "signature": f"dnli-bench|split:test|{METHOD}",  # no version: the board is the same in every release
        "entries": [each.data for each in rescored],
        "references": _references(tasks, gold),
        **({"about": _about(gold, title, root)} if gold.own else {"reported": PUBLISHED}),
    }
