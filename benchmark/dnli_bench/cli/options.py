"""Printing results on stdout, and warnings on stderr.

The options that several commands share.

A command under `@with_groups` takes a whole group of flags as one parameter: `gold: GoldOptions`.

The option `--by`, which `score`, `compare`, `table` and `report` share.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.data.built_in import CUSTOM
from dnli_bench.io.errors import UsageError
from dnli_bench.io.fields import check_targets
from dnli_bench.io.install import require_extra as require_extra
from dnli_bench.io.messages import markdown_table, markdown_text, note, one_line, printable
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, name_of


def say(text: str = "") -> None:
    """Print a result on stdout, with any control codes spelled out."""
    print(printable(text))


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on a line of stderr, after any results that are waiting to be written."""
    sys.stdout.flush()
    for warning in warnings:
        note(f"warning: {one_line(warning)}")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, markdown: bool = False) -> None:
    """Print a table for the terminal, or in Markdown. The cells are plain text, and are escaped here."""
    if markdown:
        print(markdown_table(header, ([_markdown_cell(cell) for cell in row] for row in rows)))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")  # a figure may wrap, but is never cut short
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200, emoji=False).print(table)


def _markdown_cell(cell: str) -> str:
    """Escape a cell for Markdown, unless it is only figures, whose brackets are safe and read better bare."""
    return cell if set(cell) <= set("0123456789.,+-[] ") else markdown_text(cell)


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
        from dnli_bench.data.gold import load_gold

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


ByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--by",
        metavar="GROUP",
        help="Also score slices of the items: by majority `label`, by `agreement`, by a field of --gold, or by "
        "`FILE:COLUMN` of a table with uids.",
    ),
]


def one_by(given: list[str] | None) -> str | None:
    """Return the one value of --by, if any. Several are refused, or the last would win without a word."""
    if not given:
        return None
    if len(given) > 1:
        raise UsageError("--by takes one way of slicing. Run the command once for each.")
    return given[0]


def files_of_by(given: list[str] | None) -> list[str]:
    """Return the files that --by may name, which no output may replace."""
    return [value[:at] for value in given or () for at, character in enumerate(value) if character == ":"]
