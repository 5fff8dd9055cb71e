"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.errors import UsageError
from dnli_bench.predictions.submission import Gold
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.tasks.custom import load_gold


class SplitName(StrEnum):
    test = "test"
    dev = "dev"
    full = "full"


class FormatName(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


_GOLD, _READING = "Gold", "Reading predictions"

Tasks = Annotated[
    list[str] | None,
    typer.Option("--task", "-t", help="A task, or `all`. Repeat it for several.", rich_help_panel=_GOLD),
]
SplitOption = Annotated[SplitName, typer.Option("--split", help="The items to use.", rich_help_panel=_GOLD)]
GoldFile = Annotated[
    str | None,
    typer.Option("--gold", metavar="FILE", help="Your own soft labels, in place of a task.", rich_help_panel=_GOLD),
]
GoldLabels = Annotated[
    str | None,
    typer.Option(
        "--gold-labels", metavar="A,B,C", help="The labels of --gold, in its lists' order.", rich_help_panel=_GOLD
    ),
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir", help="Read gold here instead of downloading. Default: DNLI_BENCH_DATA.", rich_help_panel=_GOLD
    ),
]
LabelOrder = Annotated[
    str | None,
    typer.Option(
        "--label-order", metavar="e,c,n", help="The labels of your lists, in order.", rich_help_panel=_READING
    ),
]
SystemName = Annotated[
    str | None, typer.Option("--system", help="Which system, in a file that holds several.", rich_help_panel=_READING)
]
AllowPartial = Annotated[
    bool,
    typer.Option("--allow-partial", help="Use the items covered; mark the result partial.", rich_help_panel=_READING),
]
Format = Annotated[FormatName, typer.Option("--format", help="JSON and CSV hold every metric.")]
Parts = Annotated[list[str], typer.Argument(metavar="FILE...", help="The parts of one run; `-` is standard input.")]


def example(*commands: str) -> str:
    return "Example:\n\n" + "\n\n".join(f"`dnli-bench {command}`" for command in commands)


def choose_gold(tasks: list[str] | None, gold: str | None, labels: str | None, data_dir: Path | None) -> Gold:
    if gold is None:
        if labels:
            raise UsageError("--gold-labels describes the file of --gold.")
        return Gold.of(tasks, data_dir)
    if tasks and tasks != [CUSTOM]:
        raise UsageError("--gold takes the place of --task. Give one of them.")
    return Gold.of(load_gold(gold, labels=labels), data_dir)
