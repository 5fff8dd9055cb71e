"""`dnli-bench curves`: how a score changes with the passes of MC dropout, and with the members of an ensemble."""

from pathlib import Path
from typing import Annotated

import typer

from dnli_baselines import EngineSettings, MCDropout
from dnli_baselines.curves import Point, curve_points, draw_curves, growing_ensembles, metrics_in
from dnli_baselines.members import run_files, saved_runs
from dnli_bench.cli import options as opt
from dnli_bench.cli.baseline import Split
from dnli_bench.cli.output import print_json, print_table, require_extra, warn
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.predictions.submission import parts_of
from dnli_bench.progress import note
from dnli_bench.text import csv_table

EXAMPLES = {
    "curves": [
        "curves --model FacebookAI/roberta-large-mnli --task chaosnli-m",
        "curves --from 'Seeds=runs/softmax.seed*.jsonl' -o curves.pdf",
    ]
}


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
    picture_format = output.suffix.casefold().removeprefix(".")
    if picture_format not in ("png", "svg", "pdf"):
        raise UsageError(f"-o {output}: name a .png, .svg or .pdf file.")
    chosen = gold.load(task)
    files = [part for argument in saved or () for run in run_files(argument) for part in parts_of(run)]
    check_writable(output, [*files, *map(str, chosen.files)])
    points: list[Point] = []
    if saved:
        runs = saved_runs(saved, chosen, opt.PredictionOptions(label_order).parsed())
        if len(runs) < 2:
            raise UsageError("--from: a curve over members needs two runs or more.")
        points += curve_points("Ensemble", growing_ensembles(runs), chosen, split.value, warn)
    if model:
        engine = EngineSettings(device)
        dropouts = [MCDropout(model, passes=k, seed=seed, engine=engine) for k in range(1, passes + 1)]
        points += curve_points("MC dropout", dropouts, chosen, split.value, warn)
    write_file(output, draw_curves(points).saved(picture_format))
    keys = metrics_in(points)
    rows = [[point["curve"], point["task"], point["k"], *map(point["metrics"].get, keys)] for point in points]
    if format == "json":
        print_json({"format": 1, "split": split.value, "points": points})
    elif format == "csv":
        print(csv_table(["curve", "task", "k", *keys], rows), end="")
    else:
        cells = [[*map(str, row[:3]), *("-" if each is None else f"{each:.4f}" for each in row[3:])] for row in rows]
        print_table(["Curve", "Task", "k", *(METRICS[key].title for key in keys)], cells, markdown=format == "markdown")
    note(f"Wrote {output}.")
