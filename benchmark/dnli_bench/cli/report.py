"""`dnli-bench report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import require_extra, warn
from dnli_bench.cli.table import Systems
from dnli_bench.files import check_writable, write_files
from dnli_bench.predictions.systems import files_of, find_systems, name_of, open_joining_parts
from dnli_bench.progress import note

EXAMPLES = {
    "report": [
        "report softmax.jsonl recalibration.jsonl -o report.html",
        "report 'Softmax=runs/softmax.seed*.jsonl' Ours=run.jsonl --plots plots --plot-format pdf",
    ]
}


class PlotFormat(StrEnum):
    png = "png"
    svg = "svg"
    pdf = "pdf"


@opt.with_groups
def report(
    systems: Systems,
    *,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("report.html"),
    plots: Annotated[Path | None, typer.Option("--plots", help="Also write each plot into this folder.")] = None,
    plot_format: Annotated[PlotFormat, typer.Option("--plot-format")] = PlotFormat.png,
    plot_width: Annotated[
        float, typer.Option("--plot-width", min=6, max=30, help="In cm. The default is a column of an ACL paper.")
    ] = 7.7,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
) -> None:
    """Write one HTML page of findings, scores, plots and the worst items. It quotes gold sentences."""
    require_extra("analysis", "report")
    from dnli_bench.report.page import build_report

    named = find_systems(systems)
    tasks, options = gold.load(task), reading.parsed(files_of(named))
    check_writable(output, [*files_of(named), *gold.files])
    opened = open_joining_parts(named, tasks, split.value, options)
    result = build_report(opened, plot_width, gold.gold and name_of(gold.gold))
    pictures = {plots / f"{c.name}.{plot_format}": c.saved(plot_format.value) for c in result.charts} if plots else {}
    write_files({output: result.html, **pictures})
    warn(result.warnings)
    note(f"Wrote {output}" + (f" and {len(pictures)} plots in {plots}" if plots else ""))
