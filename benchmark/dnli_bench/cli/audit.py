"""The commands of the audit of writers. Only `audit` itself needs more than the light install."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from dnli_bench.audit.dataset import Columns, Learner, build_dataset, is_openbookqa, read_inputs
from dnli_bench.audit.splitting import PARTS, keyed_parts, overlaps, splits_of, write_split
from dnli_bench.cli import options as opt
from dnli_bench.io.errors import InputError, Problems, UsageError
from dnli_bench.io.files import check_writable, write_files
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import is_main_process, note, one_line, print_json, print_table, say, warn

EXAMPLES = {
    "audit": ["audit openbookqa -o audit", "audit mine.csv --annotator worker --text review --label stars"],
    "audit-split": ["audit-split mine.jsonl --sizes 80,10,10 -o splits"],
    "audit-overlap": ["audit-overlap train.jsonl dev.jsonl test.jsonl"],
}

_column = partial(typer.Option, rich_help_panel="Columns")

Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="`openbookqa`, or your files.")]
Annotator = Annotated[str | None, _column("--annotator", help="The column that says who wrote each row.")]
Text = Annotated[
    list[str] | None, _column("--text", help="The text or question; twice for a pair, with the writer's own last.")
]
Choices = Annotated[list[str] | None, _column("--choices", help="The list of answers, or each answer's column.")]
AnnotatorMap = Annotated[str | None, _column("--annotators", help="A file that maps example ids to annotators.")]
IdColumn = Annotated[str | None, _column("--id", help="The column to join --annotators on.")]
SkipUnknown = Annotated[bool, _column("--skip-unknown", help="Leave out rows with no annotator.")]
WritersOnly = Annotated[bool, typer.Option("--writers-only", help="Let two parts hold the same texts.")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31)]
Format = Annotated[Literal["table", "json"], typer.Option("--format")]


def _quick_learner(model: str, device: str) -> Learner:
    """Return the learner for a --model that is `linear`, `frozen` or `frozen:ENCODER`."""
    if model == "linear":
        from dnli_bench.audit.learners import LinearLearner

        return LinearLearner()
    from dnli_baselines.training.audit import DEFAULT_ENCODER, embedding_function
    from dnli_bench.audit.learners import FrozenLearner

    encoder = model.partition(":")[2] or DEFAULT_ENCODER
    return FrozenLearner(f"frozen:{encoder}", embedding_function(encoder, device))


def audit(
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for audit.html and audit.json.")
    ] = None,
    format: Format = "table",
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
    text: Text = None,
    choices: Choices = None,
    label: Annotated[str | None, _column("--label", help="The class, or the right answer.")] = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Audit the writers: test whether models learn who wrote the items rather than the task."""
    require_extra("analysis" if model == "linear" else "baselines", "audit")
    from dnli_bench.audit.experiments import EXPERIMENTS, Study, planned_runs, run_audit
    from dnli_bench.audit.page import audit_json, audit_page, audit_text

    chosen = [name.replace("-", "_").replace("generaliz", "generalis") for name in experiment or ()]
    if not set(chosen) <= EXPERIMENTS.keys():
        raise UsageError(f"--experiment takes {', '.join(EXPERIMENTS)}.")
    if model == "linear" and (epochs, learning_rate, device, dry_run) != (3, 2e-5, "auto", False):
        raise UsageError("--epochs, --learning-rate, --device and --dry-run need a checkpoint as --model.")
    is_frozen = model.partition(":")[0] == "frozen"
    if is_frozen and (epochs, learning_rate, dry_run) != (3, 2e-5, False):
        raise UsageError("--epochs, --learning-rate and --dry-run need a checkpoint to fine-tune as --model.")
    if output:
        check_writable(output / "audit.json", [*data, annotators or ""], mark='"smallest_effects"')
        check_writable(output / "audit.html", mark="The experiments are those of Geva, Goldberg and Berant")
    problems = Problems()
    columns = Columns(annotator, label, tuple(text or ()), tuple(choices or ()), id, annotators, skip_unknown)
    files = read_inputs(data, columns, problems, data_dir)
    # The paper audits OpenBookQA's train and dev files. Its test file counts towards the overlap alone.
    dataset = build_dataset(files[:2] if is_openbookqa(data) else files, columns, problems, set(chosen) != {"coverage"})
    note(one_line(dataset.read))
    flags = [*columns.flags, "--data-dir", str(data_dir)] if data_dir else columns.flags
    splits = splits_of(files, columns, data, flags, output or Path())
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
    figures = audit_json(result, splits, dataset.read)
    if format == "json":
        print_json(figures)
    else:
        say(audit_text(result, splits), end="")
    warn(result.notes)
    if output:
        page = audit_page(result, splits, dataset.read, data)
        write_files({output / "audit.json": json.dumps(figures, indent=2) + "\n", output / "audit.html": page})
        note(f"Wrote {output / 'audit.html'} and {output / 'audit.json'}")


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
    writers_only: WritersOnly = False,
    annotator: Annotator = None,
    text: Text = None,
    choices: Choices = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Write train, dev and test files that share no writer and no example. Rows are copied unchanged."""
    shares, problems = _shares(sizes), Problems()
    columns = Columns(annotator, None, tuple(text or ()), tuple(choices or ()), id, annotators, skip_unknown)
    files = read_inputs(data, columns, problems, data_dir)
    compared = None if writers_only else columns
    written = write_split(files, shares, output, columns=compared, seed=seed, force=force, problems=problems)
    print_table(["File", "Rows", "Share", "Asked", "Annotators"], written)
    warn(problems.warnings)


def audit_overlap(
    data: Data,
    max_overlap: Annotated[
        float, typer.Option("--max-overlap", min=0, max=1, help="Fail above this share of a later file's rows.")
    ] = 0,
    format: Format = "table",
    writers_only: WritersOnly = False,
    annotator: Annotator = None,
    text: Text = None,
    choices: Choices = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Check existing splits, training file first. Exits with 1 if they share writers or examples."""
    problems = Problems()
    columns = Columns(annotator, None, tuple(text or ()), tuple(choices or ()), id, annotators, skip_unknown)
    files = read_inputs(data, columns, problems, data_dir)
    found = overlaps(keyed_parts(files, None if writers_only else columns, problems))
    if not found:
        raise UsageError("Give two or more splits, the training file first.")
    if format == "json":
        print_json({"format": 1, "overlaps": [*map(asdict, found)]})
    else:
        rows = []
        for each in found:
            shared = f"{each.shared_examples:,} of {each.examples:,} ({each.share:.1%})"
            repeated = "-" if each.repeated_examples is None else f"{each.repeated_examples:,}"
            rows.append([each.later, each.earlier, shared, f"{each.shared_annotators:,}", repeated])
        print_table(["Rows of", "Against", "By the same writers", "Writers", "With the same texts"], rows)
    warn(problems.warnings)
    faults = [(each.share, each.later, f"are by writers of {each.earlier}") for each in found]
    faults += [
        (each.repeated_examples / each.examples, each.later, f"have the texts of a row of {each.earlier}")
        for each in found
        if each.repeated_examples
    ]
    share, later, fault = max(faults, key=lambda each: each[0])
    if not share <= max_overlap:  # written so, a --max-overlap of nan lets nothing pass
        raise InputError(f"{later}: {share:.1%} of its rows {fault}. Split anew with `dnli-bench audit-split`.")
