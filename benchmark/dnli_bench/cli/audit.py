"""`dnli-bench audit`, `audit-split` and `audit-overlap`."""

import json
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, require_extra, say, warn
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import check_writable, write_files
from dnli_bench.progress import is_main_process, note
from dnli_bench.records.problems import Problems

EXAMPLES = {
    "audit": ["audit openbookqa -o audit", "audit mine.csv --annotator worker --text review --label stars"],
    "audit-split": ["audit-split mine.jsonl --sizes 80,10,10 -o splits"],
    "audit-overlap": ["audit-overlap train.jsonl dev.jsonl test.jsonl"],
}


class Shown(StrEnum):
    table = "table"
    json = "json"


def _column(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="Columns")


Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="`openbookqa`, or your files.")]
Annotator = Annotated[str | None, _column("--annotator", "The column that says who wrote each row.")]
AnnotatorMap = Annotated[str | None, _column("--annotators", "A file that maps example ids to annotators.")]
IdColumn = Annotated[str | None, _column("--id", "The column to join --annotators on.")]
SkipUnknown = Annotated[bool, _column("--skip-unknown", "Leave out rows with no annotator.")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31)]
Format = Annotated[Shown, typer.Option("--format")]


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
    text: Annotated[list[str] | None, _column("--text", "The text or question; twice for a pair.")] = None,
    choices: Annotated[list[str] | None, _column("--choices", "The list of answers, or each answer's column.")] = None,
    label: Annotated[str | None, _column("--label", "The class, or the right answer.")] = None,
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
        say("\n".join([*(f"{'*' if f.clear else '-'} {f.text}" for f in result.findings), "", result.verdict]))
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


def _shares(sizes: str) -> dict[str, float]:
    try:
        weights = dict(zip(("train", "dev", "test"), map(float, sizes.split(",")), strict=True))
    except ValueError:
        weights = {}
    if sum(weight > 0 for weight in weights.values()) < 2 or not all(0 <= weight < 1e12 for weight in weights.values()):
        raise UsageError("--sizes takes the shares of train, dev and test, such as 80,10,10. One may be 0.")
    return {part: weight / sum(weights.values()) for part, weight in weights.items() if weight}


def audit_split(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the train, dev and test files.")],
    sizes: Annotated[str, typer.Option("--sizes", help="The shares of train, dev and test.")] = "80,10,10",
    force: Annotated[bool, typer.Option("--force", help="Replace earlier files in that folder.")] = False,
    seed: Seed = 0,
    annotator: Annotator = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Write train, dev and test files that share no annotator. Rows are copied unchanged."""
    from dnli_bench.audit.authored import Columns, read_authored
    from dnli_bench.audit.remedy import assign, split_texts

    shares, problems = _shares(sizes), Problems()
    columns = Columns(annotator, id=id, annotators_file=annotators, skip_unknown=skip_unknown)
    files = read_authored(data, columns, problems, data_dir, with_test=True)
    writers = [name for file in files for name in file.annotators]
    part_of = assign(writers, shares, seed)
    texts = split_texts(files, part_of)
    for name, _ in texts.values():
        check_writable(output / name, data)
        if (output / name).exists() and not force:
            raise InputError(f"{output / name}: exists already. Choose another folder, or pass --force.")
    write_files({output / name: text for name, text in texts.values()})
    rows, people = Counter(part_of[name] for name in writers), Counter(part_of.values())
    got = {part: rows[part] / len(writers) for part in shares}
    cells = [
        [str(output / texts[p][0]), f"{rows[p]:,}", f"{got[p]:.1%}", f"{shares[p]:.1%}", f"{people[p]:,}"]
        for p in shares
    ]
    print_table(["File", "Rows", "Share", "Asked", "Annotators"], cells)
    if any(abs(got[part] - shares[part]) > 0.02 for part in shares):
        problems.warn("The sizes miss those asked for, because whole annotators must stay together.")
    warn(problems.warnings)


def audit_overlap(
    data: Data,
    max_overlap: Annotated[
        float, typer.Option("--max-overlap", min=0, max=1, help="Fail above this share of a later file's rows.")
    ] = 0,
    format: Format = Shown.table,
    annotator: Annotator = None,
    annotators: AnnotatorMap = None,
    id: IdColumn = None,
    skip_unknown: SkipUnknown = False,
    data_dir: opt.DataDir = None,
) -> None:
    """Check existing splits, training file first. Exits with 1 if they share annotators."""
    from dnli_bench.audit.authored import Columns, read_authored
    from dnli_bench.audit.remedy import overlaps

    problems, columns = Problems(), Columns(annotator, id=id, annotators_file=annotators, skip_unknown=skip_unknown)
    found = overlaps(read_authored(data, columns, problems, data_dir, with_test=True))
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
    if not (worst := max(found, key=lambda overlap: overlap.share)).share <= max_overlap:
        raise InputError(
            f"{worst.later}: {worst.share:.1%} of its rows are by writers of {worst.earlier}. "
            "Split anew with `dnli-bench audit-split`."
        )
