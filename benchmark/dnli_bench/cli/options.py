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
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.predictions.systems import name_of
from dnli_bench.progress import note
from dnli_bench.records.fields import check_targets
from dnli_bench.tasks.catalogue import CUSTOM
from dnli_bench.text import one_line


class SplitName(StrEnum):
    test = "test"
    dev = "dev"
    full = "full"


class FormatName(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


class InvalidName(StrEnum):
    uniform = "uniform"


_GOLD, _READING = "Gold", "Reading predictions"
_GIVEN_ONCE = {"gold", "gold_dev"}

Tasks = Annotated[
    list[str] | None,
    typer.Option("--task", "-t", help="A task, a task file, or `all`. Repeat it for several.", rich_help_panel=_GOLD),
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
GoldColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--gold-columns",
        metavar="ROLE=FIELD,…",
        help="Which field of --gold is what: item, annotator, vote, votes, counts, probs, labels, label, split, "
        "status, premise, hypothesis, text. `a+b` names several fields, `a.b` a nested one, `@row` the row's number, "
        "and `@none` no field.",
        rich_help_panel=_GOLD,
    ),
]
GoldDev = Annotated[
    str | None, typer.Option("--gold-dev", metavar="FILE", help="The dev split of --gold.", rich_help_panel=_GOLD)
]
DropVote = Annotated[
    list[str] | None,
    typer.Option("--drop-vote", metavar="VALUE", help="A spoilt vote, dropped and counted.", rich_help_panel=_GOLD),
]
Ordinal = Annotated[
    bool,
    typer.Option("--ordinal", help="The labels are a scale, in numeric or --gold-labels order.", rich_help_panel=_GOLD),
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
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--columns",
        metavar="[FILE:]ROLE=FIELD,…",
        help="Which field is what: uid, probs, logits, log_probs, counts. In training data: premise, hypothesis, text, "
        "label, and the roles of --gold-columns.",
        rich_help_panel=_READING,
    ),
]
Invalid = Annotated[
    InvalidName | None,
    typer.Option("--invalid", help="What an item with no usable answer gets.", rich_help_panel=_READING),
]
Smooth = Annotated[
    float | None, typer.Option("--smooth", metavar="A", help="Add A to each label's count.", rich_help_panel=_READING)
]
SystemName = Annotated[
    str | None, typer.Option("--system", help="Which system, in a file that holds several.", rich_help_panel=_READING)
]
AllowPartial = Annotated[
    bool,
    typer.Option("--allow-partial", help="Use the items covered; mark the result partial.", rich_help_panel=_READING),
]
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", "-m", help="A metric's key, or `all`. Repeat it for several.")
]
Format = Annotated[FormatName, typer.Option("--format", help="JSON and CSV hold every metric.")]
Parts = Annotated[list[str], typer.Argument(metavar="FILE...", help="The parts of one run; `-` is standard input.")]


def example(*commands: str) -> str:
    """Return the end of a command's help, which shows these command lines."""
    return "Example:\n\n" + "\n\n".join(f"`dnli-bench {command}`" for command in commands)


@dataclass(frozen=True)
class GoldOptions:
    """The flags that say where the gold is, and how a user's own gold is read."""

    gold: GoldFile = None
    gold_labels: GoldLabels = None
    gold_columns: GoldColumns = None
    gold_dev: GoldDev = None
    drop_vote: DropVote = None
    ordinal: Ordinal = False
    data_dir: DataDir = None

    @property
    def title(self) -> str | None:
        """The heading for the gold of --gold, which is its file's name."""
        return name_of(self.gold) if self.gold else None

    def load(self, tasks: list[str] | None = None, *, trains: bool = False) -> TaskLoader:
        """Return the loader of the named tasks, or of --gold, which is read at once with a note on how.

        A command that `trains` may have --drop-vote without --gold, since its training data has votes too.
        """
        if self.gold is None:
            for name in ("gold_labels", "gold_columns", "gold_dev", "ordinal", "drop_vote"):
                if getattr(self, name) and not (trains and name == "drop_vote"):
                    raise UsageError(
                        f"--{name.replace('_', '-')} describes the file of --gold. For a task file, give it to "
                        "`dnli-bench tasks new`."
                    )
            return TaskLoader.of(tasks, self.data_dir)
        if tasks and tasks != [CUSTOM]:
            raise UsageError("--gold takes the place of --task. Give one of them.")
        from dnli_bench.tasks.custom import load_gold

        task = load_gold(
            self.gold,
            labels=self.gold_labels,
            columns=",".join(self.gold_columns or ()),
            dev=self.gold_dev,
            drop_votes=self.drop_vote or (),
            ordinal=self.ordinal,
        )
        note(f"Read {one_line(task.read or '')}")
        return TaskLoader.of(task, self.data_dir)


@dataclass(frozen=True)
class PredictionOptions:
    """The flags that say how a file of predictions is read."""

    label_order: LabelOrder = None
    columns: Columns = None
    system: SystemName = None
    allow_partial: AllowPartial = False
    invalid: Invalid = None
    smooth: Smooth = None

    def parsed(self, files: Iterable[str] | None = None) -> ReadOptions:
        """Return the flags as the reader takes them. With `files`, a FILE in --columns must be among them."""
        if files is not None:
            check_targets("--columns", self.columns or (), files)
        return ReadOptions(
            self.label_order,
            self.system,
            self.allow_partial,
            columns=tuple(self.columns or ()),
            invalid=self.invalid.value if self.invalid else None,
            smooth=self.smooth or 0.0,
        )


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that Typer sees the flags of each group that it takes, while it is handed the groups."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (GoldOptions, PredictionOptions):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for flag in _GIVEN_ONCE & values.keys():
            values[flag], *others = values[flag] or [None]
            if others:
                raise UsageError(f"--{flag.replace('_', '-')} is given more than once, and takes one file. Keep one.")
        given = {
            name: group(**{flag: values.pop(flag) for flag in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        command(**values, **given)

    flags = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    for at, flag in enumerate(flags):
        if flag.name in _GIVEN_ONCE:  # taken as a list, since Typer would keep the last of several without a word
            flags[at] = flag.replace(annotation=Annotated[list[str] | None, *flag.annotation.__metadata__])
    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call
