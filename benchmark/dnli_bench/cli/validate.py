"""`dnli-bench validate` and `dnli-bench schema`."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from dnli_bench.cautions import warnings_about
from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.predictions.schema import SCHEMA_FILE
from dnli_bench.predictions.submission import open_submission
from dnli_bench.text import csv_table

EXAMPLES = {"validate": ["validate run.jsonl"], "schema": ["schema > predictions.schema.json"]}


@opt.with_groups
def validate(
    files: opt.Parts,
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    strict: Annotated[bool, typer.Option("--strict", help="Accept only format 1, as its JSON Schema has it.")] = False,
    format: Annotated[opt.FormatName, typer.Option("--format")] = opt.FormatName.table,
) -> None:
    """Check predictions without showing a score. Every problem is reported at once."""
    options = replace(reading.parsed(files), strict=strict)
    submission = open_submission(files, gold.load(task), split.value, options)
    warnings, tasks = warnings_about(submission), {}
    for name, aligned in submission.tasks.items():
        size = len(aligned.covered(split))
        tasks[name] = {"split": split.value, "n": size, "partial": size < len(aligned.task.rows(split))}
    if format == "json":
        print_json({"format": 1, "valid": True, "tasks": tasks, "warnings": warnings})
    elif format == "csv":
        rows = [[name, split.value, found["n"], found["partial"]] for name, found in tasks.items()]
        print(csv_table(["task", "split", "n", "partial"], rows), end="")
    else:
        cells = [
            [name, split.value, f"{found['n']:,}", "valid, PARTIAL" if found["partial"] else "valid"]
            for name, found in tasks.items()
        ]
        print_table(["Task", "Split", "n", "Result"], cells, markdown=format == "markdown")
    warn(warnings)


class SchemaKind(StrEnum):
    predictions = "predictions"
    task = "task"


def schema(kind: Annotated[SchemaKind, typer.Argument(metavar="[KIND]")] = SchemaKind.predictions) -> None:
    """Print the JSON Schema of one line of a predictions file or, with `task`, of a task file."""
    file = SCHEMA_FILE
    if kind == SchemaKind.task:
        from dnli_bench.tasks import task_file

        file = task_file.SCHEMA_FILE
    say(file.read_text(encoding="utf-8").rstrip())
