"""`dnli-bench score`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.item_scores import format_items
from dnli_bench.metrics.catalogue import HEADLINE, METRICS, check_measured, metric_keys
from dnli_bench.predictions.submission import open_submission
from dnli_bench.progress import note
from dnli_bench.scoring import Score, score_submission
from dnli_bench.text import csv_table

EXAMPLES = {
    "score": [
        "score run.jsonl",
        "score dev.json test.json --label-order e,c,n --format json",
        "score run.csv --gold batch.csv --gold-columns item=Input.id,annotator=WorkerId,vote=Answer.label",
    ]
}


def _print_csv(result: Score) -> None:
    header = ["task", "split", "n", "partial", "metric", "value", "ci_low", "ci_high", "human", "data", "signature"]
    rows = []
    for name, task in result.tasks.items():
        for key, figure in task.metrics.items():
            figures = (figure.value, *(figure.ci or (None, None)), getattr(task.human, key, None))
            ending = (task.data, result.signature, getattr(task.vote_noise, key, None))
            rows.append([name, task.split, task.n, str(task.partial).lower(), key, *figures, *ending])
    print(csv_table([*header, "vote_noise"], rows), end="")


def _print_table(result: Score, markdown: bool, metrics: Sequence[str]) -> None:
    rows = []
    for name, task in result.tasks.items():
        for index, key in enumerate(key for key in metrics if key in task.metrics):
            start = [name + " (PARTIAL)" * task.partial, f"{task.n:,}"] if markdown or not index else ["", ""]
            human, noise = getattr(task.human, key, None), getattr(task.vote_noise, key, None)
            bounds = ["-" if human is None else f"{human:g}", "-" if noise is None else f"{noise:.3f}"]
            rows.append([*start, METRICS[key].title, str(task.metrics[key]), *bounds])
    print_table(["Task", "n", "Metric", "Score [95% interval]", "Human", "Vote noise"], rows, markdown=markdown)
    say(f"`{result.signature}`" if markdown else f"\n{result.signature}")


def print_score(result: Score, format: opt.FormatName, metrics: Sequence[str] = HEADLINE) -> None:
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    else:
        _print_table(result, format == "markdown", metrics)
    warn(result.warnings)


@opt.with_groups
def score(
    files: opt.Parts,
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    metric: opt.Metrics = None,
    per_item: Annotated[
        Path | None, typer.Option("--per-item", help="Also write each item's figures: JSON Lines, .json or .csv.")
    ] = None,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Score predictions, with 95% intervals, beside the human bound and the noise in the votes."""
    chosen = metric_keys(metric or ())
    if per_item:
        if str(per_item) == "-" or per_item.suffix.casefold() in (".gz", ".parquet", ".tsv", ".xlsx"):
            raise UsageError("--per-item needs a file name that ends in .jsonl, .json or .csv.")
        check_writable(per_item, [*files, *gold.files])
    submission = open_submission(files, gold.load(task), split.value, reading.parsed(files))
    result = score_submission(submission)
    check_measured(chosen, (key for each in result.tasks.values() for key in each.metrics))
    if per_item:
        write_file(per_item, format_items(submission, per_item))
        note(f"Wrote {sum(each.n for each in result.tasks.values()):,} items to {per_item}.")
    print_score(result, format, chosen or HEADLINE)
