"""`dnli-bench report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import require_extra, warn
from dnli_bench.files import check_writable, write_files
from dnli_bench.predictions.reading import Reading
from dnli_bench.predictions.submission import check_submission, read_runs
from dnli_bench.progress import note
from dnli_bench.records.problems import Problems

EXAMPLES = {"report": ["report softmax.jsonl recalibration.jsonl -o report.html --plots plots"]}


class PlotFormat(StrEnum):
    png = "png"
    svg = "svg"


def report(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Systems; files that share no uid are one.")],
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("report.html"),
    plots: Annotated[Path | None, typer.Option("--plots", help="Also write each plot into this folder.")] = None,
    plot_format: Annotated[PlotFormat, typer.Option("--plot-format")] = PlotFormat.png,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldFile = None,
    gold_labels: opt.GoldLabels = None,
    data_dir: opt.DataDir = None,
    label_order: opt.LabelOrder = None,
    system: opt.SystemName = None,
    allow_partial: opt.AllowPartial = False,
) -> None:
    """Write one HTML page of scores, plots and the worst items. It quotes gold sentences."""
    require_extra("analysis", "report")
    from dnli_bench.report.page import build_report

    chosen, reading = opt.choose_gold(task, gold, gold_labels, data_dir), Reading(label_order, system, allow_partial)
    runs = read_runs(files, chosen, reading)
    check_writable(output, [*(path for paths, _ in runs for path in paths), *([gold] if gold else [])])
    result = build_report([check_submission(run, chosen, split.value, reading, Problems()) for _, run in runs])
    pictures = {plots / f"{c.name}.{plot_format}": c.saved(plot_format.value) for c in result.charts} if plots else {}
    write_files({output: result.html, **pictures})
    warn(result.warnings)
    note(f"Wrote {output}" + (f" and {len(pictures)} plots in {plots}" if plots else ""))
