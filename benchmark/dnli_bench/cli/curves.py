"""`dnli-bench curves`: how a score changes with the passes of MC dropout, and with the members of an ensemble."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_baselines import DeepEnsemble, EngineSettings, MCDropout, Softmax
from dnli_baselines.members import run_files, saved_runs
from dnli_baselines.methods.method import Method
from dnli_baselines.predictor import RunWarning
from dnli_bench.cli import options as opt
from dnli_bench.cli.baseline import Split
from dnli_bench.cli.output import print_json, print_table, require_extra, warn
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.metrics.catalogue import HEADLINE, METRICS
from dnli_bench.predictions.submission import TaskLoader, parts_of
from dnli_bench.progress import note
from dnli_bench.scoring import score
from dnli_bench.text import csv_table

EXAMPLES = {
    "curves": [
        "curves --model FacebookAI/roberta-large-mnli --task chaosnli-m",
        "curves --from 'Seeds=runs/softmax.seed*.jsonl' -o curves.pdf",
    ]
}

Point = dict[str, Any]
"""A curve's name, a task, k, and the value of each metric there."""


def _points(curve: str, methods: Sequence[Method], gold: TaskLoader, split: str) -> Iterator[Point]:
    tasks = [gold.task(name) for name in gold.asked]
    for k, method in enumerate(methods, 1):
        with warnings.catch_warnings(action="ignore", category=RunWarning):  # they are printed once, below
            run = method.fit(tasks, split=split, data_dir=gold.data_dir).run(split=split)
        scored = score(run, [gold.task(name) for name in run.meta["tasks"]], split=split)
        for name, found in scored.tasks.items():
            values = {key: found.metrics[key].value for key in HEADLINE if key in found.metrics}
            yield {"curve": curve, "task": name, "k": k, "metrics": values}
        if k == len(methods):
            warn(dict.fromkeys([*run.meta["warnings"], *scored.warnings]))


def _plot(points: Sequence[Point], keys: Sequence[str], format: str) -> bytes:
    from matplotlib.ticker import MaxNLocator

    from dnli_bench.charts import Chart, colour, panels

    figure, axes = panels(len(keys), 3.7, 3.8)
    lines = {}
    for index, name in enumerate(dict.fromkeys((point["curve"], point["task"]) for point in points)):
        own = [point for point in points if (point["curve"], point["task"]) == name]
        for panel, key in zip(axes, keys, strict=True):
            if key in own[0]["metrics"]:
                values = [point["metrics"][key] for point in own]
                (lines[", ".join(name)],) = panel.plot(range(1, len(own) + 1), values, "o-", ms=3, color=colour(index))
            panel.set(xlabel="k", ylabel=METRICS[key].title)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    return Chart("curves", "", figure).saved(format)


@opt.with_groups
def curves(
    *,
    model: Annotated[list[str] | None, typer.Option("--model", help="A checkpoint or adapter, for MC dropout.")] = None,
    passes: Annotated[int, typer.Option("--passes", min=2, help="The most passes of --model.")] = 10,
    seed: Annotated[int, typer.Option("--seed", min=0, help="For the dropout masks.")] = 0,
    device: Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    saved: Annotated[
        list[str] | None, typer.Option("--from", help="An ensemble's runs: files, an entry's folder, or `NAME=GLOB`.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")] = Path("curves.png"),
    format: opt.Format = opt.FormatName.table,
    task: opt.Tasks = None,
    split: Annotated[Split, typer.Option("--split", help="The items to score.", rich_help_panel="Gold")] = Split.test,
    gold: opt.GoldOptions,
    label_order: opt.LabelOrder = None,
) -> None:
    """Score MC dropout by its number of passes and an ensemble by its number of members, and draw the curves."""
    require_extra("analysis", "curves")
    if not model and not saved:
        raise UsageError("Give a --model for a curve over passes, or runs with --from for a curve over members.")
    if (picture := output.suffix.casefold()[1:]) not in ("png", "svg", "pdf"):
        raise UsageError(f"-o {output}: name a .png, .svg or .pdf file.")
    chosen, points = gold.load(task), list[Point]()
    files = [part for argument in saved or () for run in run_files(argument) for part in parts_of(run)]
    check_writable(output, [*files, *map(str, chosen.files)])
    if saved:
        runs = saved_runs(saved, chosen, opt.PredictionOptions(label_order).parsed())
        if len(runs) < 2:
            raise UsageError("--from: a curve over members needs two runs or more.")
        ensembles = [Softmax(runs[0]), *(DeepEnsemble(runs[:k]) for k in range(2, len(runs) + 1))]
        points += _points("Ensemble", ensembles, chosen, split.value)
    if model:
        engine = EngineSettings(device)
        dropouts = [MCDropout(model, passes=k, seed=seed, engine=engine) for k in range(1, passes + 1)]
        points += _points("MC dropout", dropouts, chosen, split.value)
    keys = [key for key in HEADLINE if any(key in point["metrics"] for point in points)]
    write_file(output, _plot(points, keys, picture))
    rows = [[point["curve"], point["task"], point["k"], *map(point["metrics"].get, keys)] for point in points]
    if format == "json":
        print_json({"format": 1, "split": split.value, "points": points})
    elif format == "csv":
        print(csv_table(["curve", "task", "k", *keys], rows), end="")
    else:
        cells = [[*map(str, row[:3]), *("-" if each is None else f"{each:.4f}" for each in row[3:])] for row in rows]
        print_table(["Curve", "Task", "k", *(METRICS[key].title for key in keys)], cells, markdown=format == "markdown")
    note(f"Wrote {output}.")
