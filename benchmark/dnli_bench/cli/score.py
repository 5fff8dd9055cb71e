"""`dnli-bench score`."""

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.metrics.measuring import HEADLINE, TITLES
from dnli_bench.predictions.submission import open_submission
from dnli_bench.scoring import Score, score_submission
from dnli_bench.text import csv_table

EXAMPLES = {"score": ["score run.jsonl", "score dev.json test.json --label-order e,c,n --format json"]}


def _print_csv(result: Score) -> None:
    header = ["task", "split", "n", "partial", "metric", "value", "ci_low", "ci_high", "human", "data", "signature"]
    rows = []
    for name, task in result.tasks.items():
        for key, figure in task.metrics.items():
            figures = (figure.value, *(figure.ci or (None, None)), getattr(task.human, key, None))
            rows.append(
                [name, task.split, task.n, str(task.partial).lower(), key, *figures, task.data, result.signature]
            )
    print(csv_table(header, rows), end="")


def _print_table(result: Score, markdown: bool) -> None:
    rows = []
    for name, task in result.tasks.items():
        for index, key in enumerate(key for key in HEADLINE if key in task.metrics):
            start = [name + " (PARTIAL)" * task.partial, f"{task.n:,}"] if markdown or not index else ["", ""]
            human = getattr(task.human, key, None)
            rows.append([*start, TITLES[key], str(task.metrics[key]), "-" if human is None else f"{human:g}"])
    print_table(["Task", "n", "Metric", "Score [95% interval]", "Human"], rows, markdown=markdown)
    say(f"`{result.signature}`" if markdown else f"\n{result.signature}")


def print_score(result: Score, format: opt.FormatName) -> None:
    if format == "json":
        print_json(result.to_dict())
    elif format == "csv":
        _print_csv(result)
    else:
        _print_table(result, format == "markdown")
    warn(result.warnings)


@opt.with_groups
def score(
    files: opt.Parts,
    *,
    task: opt.Tasks = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    format: opt.Format = opt.FormatName.table,
) -> None:
    """Score predictions, with 95% intervals, beside the human bound."""
    submission = open_submission(files, gold.load(task), split.value, reading.parsed(files))
    print_score(score_submission(submission), format)
