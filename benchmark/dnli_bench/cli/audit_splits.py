"""`dnli-bench audit-split` and `audit-overlap`."""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.audit.copying import SUFFIXES, copy_parts, suffix_of
from dnli_bench.audit.inputs import Columns, read_inputs
from dnli_bench.audit.overlap import overlaps
from dnli_bench.audit.remedy import PARTS, assign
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
)
from dnli_bench.cli.output import print_json, print_table, warn
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import check_writable, write_files
from dnli_bench.records.problems import Problems

EXAMPLES = {
    "audit-split": ["audit-split mine.jsonl --sizes 80,10,10 -o splits"],
    "audit-overlap": ["audit-overlap train.jsonl dev.jsonl test.jsonl"],
}


def _shares(sizes: str) -> dict[str, float]:
    try:
        weights = dict(zip(PARTS, map(float, sizes.split(",")), strict=True))
    except ValueError:
        weights = {}
    if sum(weight > 0 for weight in weights.values()) < 2 or not all(0 <= weight < 1e12 for weight in weights.values()):
        raise UsageError("--sizes takes the shares of train, dev and test, such as 80,10,10. One may be 0.")
    return {part: weight / sum(weights.values()) for part, weight in weights.items() if weight}


def _clear_earlier_split(output: Path, suffix: str, written: Collection[str], problems: Problems) -> None:
    """A part that is left from an earlier split shares its writers with the new parts."""
    for part, other in itertools.product(PARTS, SUFFIXES):
        if not (path := output / f"{part}{other}").exists() or (other == suffix and part in written):
            continue
        if other != suffix:
            problems.warn(f"{path}: is no part of this split, and may share its writers.")
            continue
        try:
            path.unlink()
        except OSError as error:
            raise InputError(f"{path}: is left from an earlier split ({error.strerror}). Remove it.") from error
        problems.warn(f"{path}: removed, since it was left from an earlier split.")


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
    writers = [name for file in files for name in file.annotators]
    part_of = assign(writers, shares, seed)
    contents, suffix = copy_parts(files, part_of, problems), suffix_of(files)
    paths = {part: output / f"{part}{suffix}" for part in PARTS}
    for path in paths.values():
        check_writable(path, [*data, *filter(None, [annotators])])
        if path.exists() and not force:
            raise InputError(f"{path}: exists already. Choose another folder, or pass --force.")
    write_files({paths[part]: content for part, content in contents.items()})
    _clear_earlier_split(output, suffix, shares, problems)
    rows, people = Counter(part_of[name] for name in writers), Counter(part_of.values())
    got = {part: rows[part] / len(writers) for part in shares}
    cells = [[str(paths[p]), f"{rows[p]:,}", f"{got[p]:.1%}", f"{shares[p]:.1%}", f"{people[p]:,}"] for p in shares]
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
    if not (worst := max(found, key=lambda overlap: overlap.share)).share <= max_overlap:
        raise InputError(
            f"{worst.later}: {worst.share:.1%} of its rows are by writers of {worst.earlier}. "
            "Split anew with `dnli-bench audit-split`."
        )
