"""`dnli-bench audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.audit_options import (
    Annotator,
    AnnotatorMap,
    Data,
    Format,
    IdColumn,
    Seed,
    Shown,
    SkipUnknown,
    column,
)
from dnli_bench.cli.output import print_json, print_table, require_extra, say, warn
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_files
from dnli_bench.progress import is_main_process, note
from dnli_bench.records.problems import Problems

EXAMPLES = {"audit": ["audit openbookqa -o audit", "audit mine.csv --annotator worker --text review --label stars"]}


def audit(
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for audit.html and audit.json.")
    ] = None,
    format: Format = Shown.table,
    experiment: Annotated[
        list[str] | None,
        typer.Option(
            "--experiment", help="coverage, id_feature, recognition, generalisation or augmentation. Default: all."
        ),
    ] = None,
    model: Annotated[str, typer.Option("--model", help="linear, or a checkpoint such as bert-base-cased.")] = "linear",
    repeats: Annotated[int | None, typer.Option("--repeats", min=1, help="At most this many folds or repeats.")] = None,
    epochs: Annotated[float, typer.Option("--epochs", min=0.01, max=1000, help="For a checkpoint.")] = 3,
    learning_rate: Annotated[float, typer.Option("--learning-rate", min=0, max=1, help="For a checkpoint.")] = 2e-5,
    device: Annotated[str, typer.Option("--device", help="For a checkpoint.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after a checkpoint's time estimate.")] = False,
    seed: Seed = 0,
    annotator: Annotator = None,
    text: Annotated[list[str] | None, column("--text", "The text or question; twice for a pair.")] = None,
    choices: Annotated[list[str] | None, column("--choices", "The list of answers, or each answer's column.")] = None,
    label: Annotated[str | None, column("--label", "The class, or the right answer.")] = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Test whether models learn a data set's annotators rather than its task."""
    require_extra("analysis" if model == "linear" else "baselines", "audit")
    from dnli_bench.audit.authored import Columns, read_authored
    from dnli_bench.audit.dataset import build_dataset
    from dnli_bench.audit.experiments import EXPERIMENTS, Study
    from dnli_bench.audit.running import planned_runs, run_audit
    from dnli_bench.audit.tables import tables_of

    chosen = [name.replace("-", "_").replace("generaliz", "generalis") for name in experiment or ()]
    if not set(chosen) <= EXPERIMENTS.keys():
        raise UsageError(f"--experiment takes {', '.join(EXPERIMENTS)}.")
    if model == "linear" and (epochs, learning_rate, device, dry_run) != (3, 2e-5, "auto", False):
        raise UsageError("--epochs, --learning-rate, --device and --dry-run need a checkpoint as --model.")
    if output:
        check_writable(output / "audit.json", data)
    problems = Problems()
    columns = Columns(annotator, label, tuple(text or ()), tuple(choices or ()), id, annotators, skip_unknown)
    dataset = build_dataset(read_authored(data, columns, problems, data_dir), columns, problems)
    if model == "linear":
        from dnli_bench.audit.linear import LinearLearner

        study = Study(dataset, LinearLearner(), seed, repeats, problems.warnings)
    else:
        from dnli_baselines.training.audit_learner import TransformerLearner

        learner = TransformerLearner(model, epochs, learning_rate, device)
        study = Study(dataset, learner, seed, repeats, problems.warnings)
        (say if dry_run else note)(learner.estimate(planned_runs(study, chosen)))
        if dry_run:
            return
    result = run_audit(study, chosen)
    if not is_main_process():
        return
    if format == "json":
        print_json(result.to_dict())
    else:
        for table in tables_of(result):
            say(f"{table.title}\n")
            print_table(table.header, table.rows)
            say()
        say("\n".join([*(f"{'*' if f.clear else '-'} {f.text}" for f in result.findings), "", result.verdict.text]))
    warn(result.notes)
    if output:
        from dnli_bench.audit.page import audit_page

        write_files(
            {
                output / "audit.json": json.dumps(result.to_dict(), indent=2) + "\n",
                output / "audit.html": audit_page(result),
            }
        )
        note(f"Wrote {output / 'audit.html'} and {output / 'audit.json'}")
