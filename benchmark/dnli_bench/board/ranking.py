"""Ranking the rescored entries, which gives the content of results.json."""

import math
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dnli_bench.board.entry import Entry
from dnli_bench.board.published import PUBLISHED
from dnli_bench.board.rescoring import OVERALL, Measures, Rescored, chance_measures, overall_measures
from dnli_bench.board.tracks import RANKED
from dnli_bench.metrics.agreement import noise_on
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.metrics.measuring import Measure, mean_of
from dnli_bench.metrics.resampling import interval
from dnli_bench.metrics.seeds import level_with_best
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.scoring import METHOD
from dnli_bench.tasks.catalogue import BENCHMARK, CHAOS_TASKS
from dnli_bench.tasks.custom_task import CustomTask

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
        if isinstance(task, CustomTask) and task.task_file:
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
