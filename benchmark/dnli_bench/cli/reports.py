"""The commands that show results: `table`, `report`, and `demo`, which runs the real commands on the embedded task."""

import contextlib
import json
import re
import shlex
import sys
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from dnli_bench.cli import options as opt
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import check_writable, own_record, write_file, write_files
from dnli_bench.io.install import has_extra, require_extra
from dnli_bench.io.messages import note, print_json, print_table, quoted, say, shortener, warn
from dnli_bench.metrics.catalogue import metric_keys
from dnli_bench.predictions.systems import files_of, find_systems, open_joining_parts, open_system
from dnli_bench.reports.figures import Tabulation, tabulate
from dnli_bench.reports.table import Cell, Table, caption, lacks_glyphs, panels_of

EXAMPLES = {
    "table": [
        "table 'Softmax=runs/softmax.seed*.jsonl' 'Ours=runs/ours.seed*.jsonl' --format latex",
        "table submissions/stacked run.jsonl --metric jsd",
    ],
    "report": [
        "report softmax.jsonl recalibration.jsonl --by label -o report.html",
        "report 'Softmax=runs/softmax.seed*.jsonl' Ours=run.jsonl --plots plots --plot-format pdf",
    ],
    "demo": ["demo", "demo -o demo-files"],
}

_NEGATIONS = {"not", "no", "never", "nobody"}
_STEPS = (
    ("Export the texts for a model.", "tasks export demo -o inputs.jsonl"),
    ("Check what an overconfident word-overlap rule predicted from them.", "validate overlap.jsonl"),
    ("Score it.", "score overlap.jsonl"),
    ("Score the uniform distribution.", "baseline chance --task demo"),
    ("Ask which is better.", "compare chance.jsonl overlap.jsonl"),
)
_ANALYSIS_STEPS = (
    ("Fit a temperature on the dev votes.", "baseline recalibration --from overlap.jsonl"),
    ("Plot what changed.", "report overlap.jsonl recalibration.jsonl -o report.html"),
)

Systems = Annotated[
    list[str],
    typer.Argument(metavar="SYSTEM...", help="A file, an entry's folder, or `NAME=GLOB`, where each file is a run."),
]


def _cell(cell: Cell) -> str:
    """Return a figure for the terminal, where * stands for bold."""
    mark = "*" if cell.is_best else ""
    return " ".join(filter(None, [str(cell), mark, cell.interval]))


def _print_panels(figures: Tabulation, wide: bool | None) -> None:
    for panel in panels_of(figures, wide):
        rows = [[row.name, str(row.runs or ""), *map(_cell, row.cells)] for row in panel.systems + panel.references]
        print_table(panel.header, rows)
        say()
    say(f"{textwrap.fill(caption(figures, '*'), 100)}\n{figures.signature}")


@opt.with_groups
def table(
    systems: Systems,
    *,
    metric: opt.Metrics = None,
    by: opt.ByOption = None,
    format: Annotated[Literal["table", "latex", "markdown", "csv", "json"], typer.Option("--format")] = "table",
    digits: Annotated[int, typer.Option("--digits", min=1, max=10, help="Decimals to show.")] = 4,
    wide: Annotated[
        bool | None, typer.Option("--wide/--tall", help="Tasks side by side, or in blocks. Default: wide if it fits.")
    ] = None,
    references: Annotated[
        bool, typer.Option("--references/--no-references", help="Rows for people and for the paper's best.")
    ] = True,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
) -> None:
    """Make a table of systems: mean ± sd over runs, the best, and those level with it."""
    if not metric and format in ("json", "csv"):
        metric = ["all"]
    metrics, named = metric_keys(metric or ()), find_systems(systems)
    tasks, options = replace(gold.load(task), may_lack_own=True), reading.parsed(files_of(named))
    opened = [open_system(each, tasks, split.value, options) for each in named]
    figures = tabulate(opened, metrics, digits, references, gold.title, opt.one_by(by))
    result = Table(figures)
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        say(result.to_csv(), end="")
    elif format == "markdown":
        say(result.to_markdown(wide=wide))
    elif format == "latex":
        say(result.to_latex(wide=wide))
        warn(
            f"pdflatex cannot set all of {quoted(name)}, so it has code points in the table. Choose another name."
            for name in filter(lacks_glyphs, figures.names)
        )
    else:
        _print_panels(figures, wide)
    warn(result.warnings)


@opt.with_groups
def report(
    systems: Systems,
    *,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("report.html"),
    plots: Annotated[Path | None, typer.Option("--plots", help="Also write each plot into this folder.")] = None,
    plot_format: Annotated[Literal["png", "svg", "pdf"], typer.Option("--plot-format")] = "png",
    plot_width: Annotated[
        float, typer.Option("--plot-width", min=6, max=30, help="In cm. The default is a column of an ACL paper.")
    ] = 7.7,
    by: opt.ByOption = None,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
) -> None:
    """Write one HTML page of findings, scores, plots and the worst items. It quotes items of the gold."""
    require_extra("analysis", "report")
    from dnli_bench.reports.charts import MARK
    from dnli_bench.reports.report import build_report

    named = find_systems(systems)
    tasks, options = replace(gold.load(task), may_lack_own=True), reading.parsed(files_of(named))
    inputs = [*files_of(named), *map(str, tasks.files), *opt.files_of_by(by)]
    check_writable(output, inputs)
    opened = open_joining_parts(named, tasks, split.value, options)
    shorten = shortener([*inputs, *(each.name for each in named if each.named_by != "user")])
    result = build_report(opened, plot_width, gold.title, opt.one_by(by), shorten)
    warnings, pictures = list(result.warnings), {}
    if plots:
        pictures = {plots / f"{chart.name}.{plot_format}": chart.saved(plot_format) for chart in result.charts}
        for path in pictures:
            check_writable(path, mark=MARK)
        if key := dict.fromkeys(sentence for chart in result.charts for sentence in chart.key):
            warnings.append(f"Some names are too long for a plot, or lack an installed font. {' '.join(key)}")
    write_files({output: result.html, **pictures})
    warn(warnings)
    note(f"Wrote {output} and {len(pictures)} plots in {plots}" if plots else f"Wrote {output}")


def _overlap_logits(premise: str, hypothesis: str) -> list[float]:
    """Return the logits of a toy model, which sees entailment in shared words and contradiction in negation."""
    given, claimed = (set(re.findall(r"\w+", text.lower())) for text in (premise, hypothesis))
    new, negated = len(claimed - given) / len(claimed), bool((given ^ claimed) & _NEGATIONS)
    return [7 - 14 * new, 3.0, 7.0 if negated else 0.0]


def _predict() -> None:
    """Write the toy model's predictions for the exported items, as a user's own script would."""
    items = map(json.loads, Path("inputs.jsonl").read_text(encoding="utf-8").splitlines())
    rows = [{"uid": item["uid"], "logits": _overlap_logits(item["premise"], item["hypothesis"])} for item in items]
    write_file(Path("overlap.jsonl"), "".join(json.dumps(row) + "\n" for row in rows))


def demo(
    context: typer.Context,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Keep the files in this new folder.")] = None,
) -> None:
    """Tour the commands on a small built-in task. Needs no network and no torch."""
    root = context.find_root()
    if output:
        if output.is_file() or (output.is_dir() and any(output.iterdir())):
            raise InputError(f"{output}: is not an empty folder. Name a new one.")
        write_file(output / "inputs.jsonl", "")
    say("An illustration on 60 invented pairs with model-labelled distributions. Its scores are no benchmark result.")
    steps = [*_STEPS, *_ANALYSIS_STEPS] if has_extra("analysis") else _STEPS
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(output or scratch):
        for purpose, command in steps:
            say(f"\n# {purpose}\n$ dnli-bench {command}")
            sys.stdout.flush()  # before the step's notes on stderr
            with own_record():
                root.command.main(
                    shlex.split(command), "dnli-bench", standalone_mode=False, obj=f"dnli-bench {command}"
                )
            if command.startswith("tasks export"):
                _predict()
    if not has_extra("analysis"):
        say('\nWith `pip install ".[analysis]"`, the demo also re-calibrates and writes a report.')
    say(f"\nThe files are in {output}." if output else "\nTo keep these files, run `dnli-bench demo -o demo-files`.")
    say("Next, on real data: dnli-bench tasks export chaosnli-m -o inputs.jsonl")
