"""One `baseline` command, from the request to the written files."""

import importlib.metadata
import platform
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.recipes.recipe import load_recipe
from dnli_baselines.runs.members import SavedRun
from dnli_baselines.runs.procedures import PROCEDURES, Context, Outcome
from dnli_baselines.runs.request import Request
from dnli_bench.board.tracks import widest
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable
from dnli_bench.predictions.submission import Gold, parts_of, read_runs
from dnli_bench.predictions.writing import whole_task, write_predictions
from dnli_bench.progress import is_main_process
from dnli_bench.tasks.catalogue import BENCHMARK, CHAOS_TASKS
from dnli_bench.version import __version__


@dataclass(frozen=True)
class Written:
    path: Path
    meta: dict[str, Any]


def prepare(request: Request, gold: Gold) -> Context:
    """Everything that can be checked before a model runs."""
    saved = [SavedRun(*run, gold, request.reading) for run in read_runs(request.saved, gold, request.reading)]
    names = list(BENCHMARK if request.method == "chance" else CHAOS_TASKS[:2])
    if saved:
        names = list(dict.fromkeys(name for run in saved for name in run.tasks))
        if not gold.asked and (uneven := [name for name in names if any(name not in run.tasks for run in saved)]):
            raise UsageError(f"Only some of the runs cover {', '.join(uneven)}. Name the tasks to use with --task.")
    context = Context(
        request, load_recipe(request.recipe), gold, [gold.task(name) for name in gold.asked or names], saved
    )
    if context.fits:
        context.calibration.check()
    if request.select or request.columns or request.label_code or request.allow_leak or request.save_model:
        always = request.method == "distillation" or (request.method == "deep_ensemble" and len(request.model) < 2)
        if not (always or any(context.workshop.will_train(task) for task in context.tasks)):
            raise UsageError(
                "--select, --columns, --label-code, --allow-leak and --save-model need training: add --train."
            )
    return context


def _versions() -> dict[str, str]:
    used = [
        name for name in ("numpy", "scipy", "torch", "transformers", "accelerate", "datasets") if sys.modules.get(name)
    ]
    libraries = {name: importlib.metadata.version(name) for name in used}
    return {"dnli-bench": __version__, "python": platform.python_version(), **libraries}


def _meta(context: Context, outcomes: dict[str, Outcome], command: str, seed: int) -> dict[str, Any]:
    request = context.request
    members = list(dict.fromkeys(member for outcome in outcomes.values() for member in outcome.members))
    tracks = [member.track for member in members] + [context.fitting_track] * context.fits
    meta: dict[str, Any] = {"format": 1, "command": command, "method": request.method, "track": widest(tracks)}
    if members and not request.saved:
        meta |= {"recipe": context.recipe.name, "seed": seed}
    if request.method == "mc_dropout" or request.passes:
        meta |= {"passes": context.sampling(None).passes, "dropout": request.dropout}
    tasks = {
        task.name: {
            "data": task.data,
            "models": [members.index(member) for member in outcomes[task.name].members],
            "fitted": outcomes[task.name].fitted,
        }
        for task in context.tasks
    }
    warnings = [*(warning for member in members for warning in member.warnings), *context.calibration.warnings]
    models = [member.describe() for member in members]
    return meta | {"tasks": tasks, "models": models, "warnings": list(dict.fromkeys(warnings)), "versions": _versions()}


def _outputs(request: Request, output: Path) -> dict[int, Path]:
    """The file for each seed: only `softmax --seeds` writes several."""
    paths = {request.seed: output}
    if request.method == "softmax" and (request.seeds or 1) > 1:
        seeds = range(request.seed, request.seed + (request.seeds or 1))
        paths = {seed: output.with_name(f"{output.stem}.seed{seed}{output.suffix}") for seed in seeds}
    inputs = [*(part for argument in request.saved for part in parts_of(argument)), *request.train, *request.select]
    for path in paths.values():
        check_writable(path, inputs)
    return paths


def run(context: Context, output: Path, command: str) -> list[Written]:
    request, written = context.request, []
    paths = _outputs(request, output)
    try:
        for seed, path in paths.items():
            outcomes = {task.name: PROCEDURES[request.method](context, task, seed) for task in context.tasks}
            aligned = []
            for task in context.tasks:
                result, members = whole_task(task, outcomes[task.name].probs), outcomes[task.name].members
                present = np.all([result.present, *(member.present(task) for member in members)], axis=0)
                aligned.append(replace(result, present=present))
            if is_main_process():
                written.append(Written(path, _meta(context, outcomes, command, seed)))
                write_predictions(path, aligned, written[-1].meta)
        if request.save_model and is_main_process():
            context.workshop.save_models(Path(request.save_model))
    finally:
        if "workshop" in vars(context):
            context.workshop.close()
    return written
