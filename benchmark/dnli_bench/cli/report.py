"""`dnli-bench report`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import warn
from dnli_bench.cli.slice_option import ByOption, files_of_by, one_by
from dnli_bench.cli.table import Systems
from dnli_bench.extras import require_extra
from dnli_bench.files import check_writable, write_files
from dnli_bench.predictions.systems import files_of, find_systems, open_joining_parts
from dnli_bench.progress import note
from dnli_bench.short_paths import shortener

EXAMPLES = {
    "report": [
        "report softmax.jsonl recalibration.jsonl --by label -o report.html",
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
    by: ByOption = None,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
) -> None:
    """Write one HTML page of findings, scores, plots and the worst items. It quotes gold sentences."""
    require_extra("analysis", "report")
    from dnli_bench.report.page import build_report

    named = find_systems(systems)
    tasks, options = replace(gold.load(task), may_lack_own=True), reading.parsed(files_of(named))
    inputs = [*files_of(named), *map(str, tasks.files), *files_of_by(by)]
    check_writable(output, inputs)
    opened = open_joining_parts(named, tasks, split.value, options)
    shorten = shortener([*inputs, *(each.name for each in named if each.named_by != "user")])
    result = build_report(opened, plot_width, gold.title, one_by(by), shorten)
    warnings, pictures = list(result.warnings), {}
    if plots:
        pictures = {plots / f"{chart.name}.{plot_format}": chart.saved(plot_format.value) for chart in result.charts}
        if key := dict.fromkeys(sentence for chart in result.charts for sentence in chart.key):
            warnings.append(f"Some names are too long for a plot, or lack an installed font. {' '.join(key)}")
    write_files({output: result.html, **pictures})
    warn(warnings)
    note(f"Wrote {output} and {len(pictures)} plots in {plots}" if plots else f"Wrote {output}")
