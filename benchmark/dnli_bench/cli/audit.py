"""The options that the three audit commands share.

`dnli-bench audit`.

`dnli-bench audit-split` and `audit-overlap`.
"""

import json
import textwrap
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dnli_bench.audit.dataset import Columns, read_inputs
from dnli_bench.audit.splitting import PARTS, overlaps, write_split
from dnli_bench.cli import options as opt
from dnli_bench.cli.options import print_json, print_table, say, warn
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.files import check_writable, write_files
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import is_main_process, note, one_line

if TYPE_CHECKING:
    from dnli_bench.audit.dataset import Learner
    from dnli_bench.audit.findings import Audit, Context


class AuditFormat(StrEnum):
    table = "table"
    json = "json"


def column_option(flag: str, help: str) -> Any:
    """Return an option that the help shows under "Columns"."""
    return typer.Option(flag, help=help, rich_help_panel="Columns")


Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="`openbookqa`, or your files.")]
Annotator = Annotated[str | None, column_option("--annotator", "The column that says who wrote each row.")]
AnnotatorMap = Annotated[str | None, column_option("--annotators", "A file that maps example ids to annotators.")]
IdColumn = Annotated[str | None, column_option("--id", "The column to join --annotators on.")]
SkipUnknown = Annotated[bool, column_option("--skip-unknown", "Leave out rows with no annotator.")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31)]
Format = Annotated[AuditFormat, typer.Option("--format")]


EXAMPLES = {"audit": ["audit openbookqa -o audit", "audit mine.csv --annotator worker --text review --label stars"]}


def _quick_learner(model: str, device: str) -> "Learner":
    """Return the learner for a --model that is `linear`, `frozen` or `frozen:ENCODER`."""
    if model == "linear":
        from dnli_bench.audit.learners import LinearLearner

        return LinearLearner()
    from dnli_baselines.training.audit import DEFAULT_ENCODER, SentenceEncoder
    from dnli_bench.audit.learners import FrozenLearner

    encoder = model.partition(":")[2] or DEFAULT_ENCODER
    return FrozenLearner(f"frozen:{encoder}", SentenceEncoder(encoder, device))


def _print_audit(result: "Audit", context: "Context") -> None:
    from dnli_bench.audit import findings as glossary
    from dnli_bench.audit.findings import tables_of

    for paragraph in (glossary.INTRO, *(f"{term}: {meaning}" for term, meaning in glossary.TERMS.items())):
        say(textwrap.fill(paragraph, 100, subsequent_indent="  "))
    say()
    for table in tables_of(result):
        say(f"{table.title}\n{textwrap.fill(table.about, 100)}\n")
        print_table(table.header, table.rows)
        say()
    if result.findings:
        say("Findings, with * for those that are clear")
    for finding in result.findings:
        say(f"{'*' if finding.clear else '-'} {finding.text}")
        if finding.explanation:
            say(f"  {finding.explanation}")
    say(f"\n{one_line(context.overlap)}\n{result.verdict.text}")
    if result.verdict.outcome == "found":
        say("\n  ".join([one_line(context.remedy.advice), *context.remedy.commands]))


def audit(
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for audit.html and audit.json.")
    ] = None,
    format: Format = AuditFormat.table,
    experiment: Annotated[
        list[str] | None,
        typer.Option(
            "--experiment", help="coverage, id_feature, recognition, generalisation or augmentation. Default: all."
        ),
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            "--model", help="linear; frozen or frozen:ENCODER; or a checkpoint to fine-tune, such as bert-base-cased."
        ),
    ] = "linear",
    repeats: Annotated[int | None, typer.Option("--repeats", min=1, help="At most this many folds or repeats.")] = None,
    epochs: Annotated[float, typer.Option("--epochs", min=0.01, max=1000, help="For a checkpoint.")] = 3,
    learning_rate: Annotated[float, typer.Option("--learning-rate", min=0, max=1, help="For a checkpoint.")] = 2e-5,
    device: Annotated[str, typer.Option("--device", help="For an encoder or a checkpoint.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after a checkpoint's time estimate.")] = False,
    seed: Seed = 0,
    annotator: Annotator = None,
    text: Annotated[
        list[str] | None, column_option("--text", "The text or question; twice for a pair, with the writer's own last.")
    ] = None,
    choices: Annotated[
        list[str] | None, column_option("--choices", "The list of answers, or each answer's column.")
    ] = None,
    label: Annotated[str | None, column_option("--label", "The class, or the right answer.")] = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Test whether models learn a data set's annotators rather than its task."""
    require_extra("analysis" if model == "linear" else "baselines", "audit")
    from dnli_bench.audit.dataset import Columns, build_dataset, is_openbookqa, read_inputs
    from dnli_bench.audit.experiments import EXPERIMENTS, Study
    from dnli_bench.audit.findings import context_of, planned_runs, run_audit

    chosen = [name.replace("-", "_").replace("generaliz", "generalis") for name in experiment or ()]
    if not set(chosen) <= EXPERIMENTS.keys():
        raise UsageError(f"--experiment takes {', '.join(EXPERIMENTS)}.")
    if model == "linear" and (epochs, learning_rate, device, dry_run) != (3, 2e-5, "auto", False):
        raise UsageError("--epochs, --learning-rate, --device and --dry-run need a checkpoint as --model.")
    is_frozen = model.partition(":")[0] == "frozen"
    if is_frozen and (epochs, learning_rate, dry_run) != (3, 2e-5, False):
        raise UsageError("--epochs, --learning-rate and --dry-run need a checkpoint to fine-tune as --model.")
    if output:
        check_writable(output / "audit.json", data)
    problems = Problems()
    columns = Columns(annotator, label, tuple(text or ()), tuple(choices or ()), id, annotators, skip_unknown)
    files = read_inputs(data, columns, problems, data_dir)
    # The paper audits OpenBookQA's train and dev files. Its test file counts towards the overlap alone.
    dataset = build_dataset(files[:2] if is_openbookqa(data) else files, columns, problems, set(chosen) != {"coverage"})
    note(one_line(dataset.read))
    flags = list(columns.annotator_flags)
    if data_dir:
        flags += ["--data-dir", str(data_dir)]
    context = context_of(files, dataset.read, data, flags, output or Path())
    if model == "linear" or is_frozen:
        study = Study(dataset, _quick_learner(model, device), seed, repeats, problems.warnings)
    else:
        from dnli_baselines.training.audit import TransformerLearner

        learner = TransformerLearner(model, epochs, learning_rate, device)
        study = Study(dataset, learner, seed, repeats, problems.warnings)
        estimate = learner.estimate(planned_runs(study, chosen))
        if dry_run:
            say(estimate)
            return
        note(estimate)
    result = run_audit(study, chosen)
    if not is_main_process():
        return
    figures = result.to_dict() | context.to_dict()
    if format == "json":
        print_json(figures)
    else:
        _print_audit(result, context)
    warn(result.notes)
    if output:
        from dnli_bench.audit.findings import audit_page

        write_files(
            {
                output / "audit.json": json.dumps(figures, indent=2) + "\n",
                output / "audit.html": audit_page(result, context, data),
            }
        )
        note(f"Wrote {output / 'audit.html'} and {output / 'audit.json'}")


EXAMPLES |= {
    "audit-split": ["audit-split mine.jsonl --sizes 80,10,10 -o splits"],
    "audit-overlap": ["audit-overlap train.jsonl dev.jsonl test.jsonl"],
}


def _shares(sizes: str) -> dict[str, float]:
    """Parse --sizes into each part's share of the rows, leaving out a part of size 0."""
    try:
        weights = dict(zip(PARTS, map(float, sizes.split(",")), strict=True))
    except ValueError:
        weights = {}
    if sum(weight > 0 for weight in weights.values()) < 2 or not all(0 <= weight < 1e12 for weight in weights.values()):
        raise UsageError("--sizes takes the shares of train, dev and test, such as 80,10,10. One may be 0.")
    return {part: weight / sum(weights.values()) for part, weight in weights.items() if weight}


def audit_split(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the train, dev and test files.")],
    sizes: Annotated[str, typer.Option("--sizes", help="The shares of train, dev and test.")] = "80,10,10",
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier split in that folder.")] = False,
    seed: Seed = 0,
    annotator: Annotator = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Write train, dev and test files that share no annotator. Rows are copied unchanged."""
    shares, problems = _shares(sizes), Problems()
    columns = Columns(annotator, id=id, annotators_file=annotators, skip_unknown=skip_unknown)
    files = read_inputs(data, columns, problems, data_dir)
    inputs = [*data, annotators] if annotators else data
    written = write_split(files, shares, output, seed=seed, force=force, inputs=inputs, problems=problems)
    cells = [
        [str(part.path), f"{part.rows:,}", f"{part.share:.1%}", f"{part.asked:.1%}", f"{part.annotators:,}"]
        for part in written
    ]
    print_table(["File", "Rows", "Share", "Asked", "Annotators"], cells)
    warn(problems.warnings)


def audit_overlap(
    data: Data,
    max_overlap: Annotated[
        float, typer.Option("--max-overlap", min=0, max=1, help="Fail above this share of a later file's rows.")
    ] = 0,
    format: Format = AuditFormat.table,
    annotator: Annotator = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Check existing splits, training file first. Exits with 1 if they share annotators."""
    problems, columns = Problems(), Columns(annotator, id=id, annotators_file=annotators, skip_unknown=skip_unknown)
    found = overlaps(read_inputs(data, columns, problems, data_dir))
    if not found:
        raise UsageError("Give two or more splits, the training file first.")
    if format == "json":
        print_json({"format": 1, "overlaps": [*map(asdict, found)]})
    else:
        rows = [
            [o.later, o.earlier, f"{o.shared_examples:,} of {o.examples:,} ({o.share:.1%})", f"{o.shared_annotators:,}"]
            for o in found
        ]
        print_table(["Rows of", "By writers of", "Rows", "Annotators"], rows)
    warn(problems.warnings)
    worst = max(found, key=lambda overlap: overlap.share)
    if not worst.share <= max_overlap:  # written so, a --max-overlap of nan lets nothing pass
        raise InputError(
            f"{worst.later}: {worst.share:.1%} of its rows are by writers of {worst.earlier}. "
            "Split anew with `dnli-bench audit-split`."
        )
