"""`dnli-bench audit-split` and `audit-overlap`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.audit.disjoint_split import PARTS, write_split
from dnli_bench.audit.inputs import Columns, read_inputs
from dnli_bench.audit.overlap import overlaps
from dnli_bench.cli import options as opt
from dnli_bench.cli.audit_options import (
    Annotator,
    AnnotatorMap,
    AuditFormat,
    Data,
    Format,
    IdColumn,
    Seed,
    SkipUnknown,
)
from dnli_bench.cli.output import print_json, print_table, warn
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.problems import Problems

EXAMPLES = {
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
