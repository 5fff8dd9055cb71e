"""Rescored entries to the board's figures and ranks: the content of results.json."""

import math
import statistics
from typing import Any

from dnli_bench.board.published import PUBLISHED
from dnli_bench.board.rescoring import OVERALL, Measures, Rescored, chance_measures, overall
from dnli_bench.board.tracks import OPEN, TRACKS
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.metrics.measuring import Measure, mean_of
from dnli_bench.metrics.resampling import interval
from dnli_bench.metrics.seeds import level_with_best
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.scoring import METHOD
from dnli_bench.tasks.catalogue import BENCHMARK, CHAOS_TASKS

TABLES = (OVERALL, *BENCHMARK)


def main_metric(task: str) -> str:
    return BENCHMARK[task].main_metric if task in BENCHMARK else "jsd"


def _rounded(value: float) -> float | None:
    """To the four decimals that are shown, so that no machine's last bits reach the files."""
    return round(value, 4) + 0.0 if math.isfinite(value) else None


def _figure(metric: str, runs: list[Measure]) -> dict[str, Any]:
    mean, values = mean_of(runs), [run.value for run in runs]
    if not math.isfinite(mean.value):
        return {"value": None, "ci": None, "sd": None, "best": None}
    bounds = interval(mean.replicates)
    return {
        "value": _rounded(mean.value),
        "ci": bounds and [_rounded(bound) for bound in bounds],
        "sd": _rounded(statistics.stdev(values)) if len(values) > 1 else None,
        "best": _rounded(min(values) if METRICS[metric].lower_is_better else max(values)),
    }


def _figures(runs: list[Measures]) -> dict[str, Any]:
    return {metric: _figure(metric, [run[metric] for run in runs]) for metric in runs[0]}


def _rank(task: str, rivals: list[tuple[Rescored, dict[str, Any]]]) -> None:
    """Fill in each result's rank, and whether the test over items and runs can tell it from the best."""
    metric = main_metric(task)
    sign = 1 if METRICS[metric].lower_is_better else -1
    scored = [
        (sign * value, entry, result)
        for entry, result in rivals
        if (value := result["metrics"][metric]["value"]) is not None
    ]
    if not scored:
        return
    _, best, _ = min(scored, key=lambda row: row[0])
    runs = {entry.entry.name: [run[metric] for run in entry.tasks[task]] for _, entry, _ in scored}
    (level,) = level_with_best([(runs, best.entry.name)])
    for value, entry, result in scored:
        result["rank"] = 1 + sum(other < value for other, _, _ in scored)
        result["level_with_best"] = entry.entry.name in level or result["rank"] == 1


def _references(tasks: list[str], gold: TaskLoader) -> dict[str, Any]:
    chance = {name: chance_measures(gold.task(name)) for name in tasks if name in BENCHMARK}
    bounds = {name: bound for name, spec in BENCHMARK.items() if (bound := spec.human_bound)}
    human = {name: {"jsd": bound.jsd, "kl": bound.kl, "accuracy": bound.accuracy} for name, bound in bounds.items()}
    if OVERALL in tasks:
        chance[OVERALL] = overall([chance[name] for name in CHAOS_TASKS])
        human[OVERALL] = {"jsd": round(statistics.mean(bounds[name].jsd for name in CHAOS_TASKS), 4)}
    return {name: {"human": human.get(name), "chance": _figures([chance[name]])} for name in tasks}


def _described(each: Rescored) -> dict[str, Any]:
    fields = {key: value for key, value in vars(each.entry).items() if key not in ("format", "meta")}
    results = {
        task: {
            "rank": None,
            "level_with_best": False,
            "flagged": bool(each.flags.keys() & (CHAOS_TASKS if task == OVERALL else {task})),
            "metrics": _figures(each.tasks[task]),
        }
        for task in TABLES
        if task in each.tasks
    }
    checking = {"checkable": each.obstacle is None, "obstacle": each.obstacle}
    return fields | checking | {"runs": len(each.digests), "digests": each.digests, "tasks": results}


def build_board(entries: list[Rescored], gold: TaskLoader) -> dict[str, Any]:
    described = [_described(each) for each in entries]
    # A flag on one task casts doubt on all of an entry.
    pairs = [(each, row) for each, row in zip(entries, described, strict=True) if not each.flags]
    for task in TABLES:
        for track in set(TRACKS) - {OPEN}:
            _rank(task, [(e, row["tasks"][task]) for e, row in pairs if row["track"] == track and task in row["tasks"]])
    tasks = [task for task in TABLES if any(task in row["tasks"] for row in described)]
    for row in described:
        row[OVERALL] = row["tasks"].pop(OVERALL, None)
    return {
        "format": 1,
        "signature": f"dnli-bench|split:test|{METHOD}",  # no version: the board is the same in every release
        "entries": described,
        "references": _references(tasks, gold),
        "reported": PUBLISHED,
    }
