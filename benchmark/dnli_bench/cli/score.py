"""`dnli-bench score`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.item_scores import check_item_file, format_items
from dnli_bench.metrics.catalogue import HEADLINE, METRICS, check_measured, metric_keys
from dnli_bench.predictions.systems import Named, files_of, find_systems, open_given
from dnli_bench.progress import note
from dnli_bench.scoring import Score, score_system
from dnli_bench.text import csv_table, some

EXAMPLES = {
    "score": [
        "score run.jsonl",
        "score submissions/stacked",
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
    if not markdown:
        say()
    if result.runs > 1:
        say(f"Mean ± standard deviation over {result.runs} runs. The intervals cover the choice of items only.")
    say(f"`{result.signature}`" if markdown else result.signature)


def print_score(result: Score, format: opt.FormatName, metrics: Sequence[str] = HEADLINE) -> None:
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    else:
        _print_table(result, format == "markdown", metrics)
    warn(result.warnings)


def _one_system(arguments: Sequence[str]) -> Named:
    found = find_systems(arguments)
    if all(named.named_by == "files" for named in found):
        return replace(found[0], runs=[files_of(found)])
    if len(found) > 1:
        raise UsageError(
            f"score takes one system, but {some([named.name for named in found])} are {len(found)}. "
            "For several, use `dnli-bench table` or `dnli-bench compare`."
        )
    return found[0]


@opt.with_groups
def score(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="The parts of one run (`-` is standard input), an entry's folder, or `NAME=GLOB`."
        ),
    ],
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
    chosen, named = metric_keys(metric or ()), _one_system(files)
    if per_item:
        check_item_file(per_item)
        check_writable(per_item, [*files_of([named]), *gold.files])
    result = score_system(open_given(named, gold.load(task), split.value, reading.parsed(files_of([named]))))
    check_measured(chosen, (key for each in result.tasks.values() for key in each.metrics))
    if per_item:
        write_file(per_item, format_items(result.per_item(), per_item))
        note(f"Wrote {sum(each.n for each in result.tasks.values()):,} items to {per_item}.")
    print_score(result, format, chosen or HEADLINE)
