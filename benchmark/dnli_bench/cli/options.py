"""The options that several commands share.

A command under `@with_groups` takes a whole group of flags as one parameter: `gold: GoldOptions`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.errors import UsageError
from dnli_bench.predictions.reading import ReadOptions
from dnli_bench.predictions.submission import TaskLoader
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


@dataclass(frozen=True)
class GoldOptions:
    gold: GoldFile = None
    gold_labels: GoldLabels = None
    data_dir: DataDir = None

    @property
    def files(self) -> list[str]:
        """The inputs that no output may replace."""
        return [file for file in (self.gold,) if file]

    def load(self, tasks: list[str] | None = None) -> TaskLoader:
        return choose_gold(tasks, self.gold, self.gold_labels, self.data_dir)


@dataclass(frozen=True)
class PredictionOptions:
    label_order: LabelOrder = None
    system: SystemName = None
    allow_partial: AllowPartial = False

    def parsed(self, files: Iterable[str] | None = None) -> ReadOptions:
        return ReadOptions(self.label_order, self.system, self.allow_partial)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the flags of each group that `command` takes, and hand it the groups."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (GoldOptions, PredictionOptions):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        given = {
            name: group(**{flag: values.pop(flag) for flag in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        command(**values, **given)

    flags = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call


def choose_gold(tasks: list[str] | None, gold: str | None, labels: str | None, data_dir: Path | None) -> TaskLoader:
    if gold is None:
        if labels:
            raise UsageError("--gold-labels describes the file of --gold.")
        return TaskLoader.of(tasks, data_dir)
    if tasks and tasks != [CUSTOM]:
        raise UsageError("--gold takes the place of --task. Give one of them.")
    return TaskLoader.of(load_gold(gold, labels=labels), data_dir)
