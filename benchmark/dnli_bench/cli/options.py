"""The options that several commands share.

A command under `@with_groups` takes a whole group of flags as one parameter: `gold: GoldOptions`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.task import Task
from dnli_bench.io.errors import UsageError
from dnli_bench.io.fields import check_targets
from dnli_bench.io.messages import note, one_line
from dnli_bench.predictions.matching import check_can_be_scored
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, name_of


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


_GIVEN_ONCE = {"gold", "gold_dev", "gold_train"}
_GOLD_COLUMNS = (
    "Which field of --gold is what: item, annotator, vote, votes, counts, probs, items, labels, label, split, "
    "status, premise, hypothesis, text. `a+b` names several fields, `a*` all that begin with a, `a.b` a nested "
    "one, `@key` a JSON object's keys, `@row` the row's number, and `@none` no field."
)
_COLUMNS = (
    "Which field is what: uid, probs, logits, log_probs, counts, label, annotator_votes. In training data: "
    "premise, hypothesis, text, label, and the roles of --gold-columns."
)


def _gold(flags: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags.split(), help=help, metavar=metavar, rich_help_panel="Gold")


def _reading(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel="Reading predictions")


Tasks = Annotated[list[str] | None, _gold("--task -t", "A task, a task file, or `all`. Repeat it for several.")]
SplitOption = Annotated[SplitName, _gold("--split", "The items to use.")]
GoldFile = Annotated[str | None, _gold("--gold", "Your own votes, in place of a task.", "FILE")]
GoldLabels = Annotated[str | None, _gold("--gold-labels", "The labels of --gold, in its lists' order.", "A,B,C")]
GoldColumns = Annotated[list[str] | None, _gold("--gold-columns", _GOLD_COLUMNS, "ROLE=FIELD,…")]
GoldDev = Annotated[str | None, _gold("--gold-dev", "The dev split of --gold.", "FILE")]
GoldTrain = Annotated[str | None, _gold("--gold-train", "The train part of --gold.", "FILE")]
MakeSplits = Annotated[str | None, _gold("--make-splits", "Deal --gold into train, dev and test.", "70,15,15")]
SplitSeed = Annotated[int, _gold("--split-seed", "The seed of --make-splits.")]
Keep = Annotated[list[str] | None, _gold("--keep", "Read only these rows of --gold.", "FIELD=VALUE")]
DropAnnotator = Annotated[list[str] | None, _gold("--drop-annotator", "Leave out this person's votes.", "ID")]
DropVote = Annotated[list[str] | None, _gold("--drop-vote", "A spoilt vote, dropped and counted.", "VALUE")]
Ordinal = Annotated[bool, _gold("--ordinal", "The labels are a scale, in numeric or --gold-labels order.")]
MultiLabel = Annotated[bool, _gold("--multi-label", "A vote may name several labels, or none.")]
DataDir = Annotated[
    Path | None, _gold("--data-dir", "Read gold here instead of downloading. Default: DNLI_BENCH_DATA.")
]

LabelOrder = Annotated[str | None, _reading("--label-order", "The labels of your lists, in order.", "e,c,n")]
Columns = Annotated[list[str] | None, _reading("--columns", _COLUMNS, "[FILE:]ROLE=FIELD,…")]
Invalid = Annotated[InvalidName | None, _reading("--invalid", "What an item with no usable answer gets.")]
Smooth = Annotated[float | None, _reading("--smooth", "Add A to each label's count.", "A")]
SystemName = Annotated[str | None, _reading("--system", "Which system, in a file that holds several.")]
AllowPartial = Annotated[bool, _reading("--allow-partial", "Use the items covered; mark the result partial.")]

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
    gold_train: GoldTrain = None
    make_splits: MakeSplits = None
    split_seed: SplitSeed = 0
    keep: Keep = None
    drop_vote: DropVote = None
    drop_annotator: DropAnnotator = None
    ordinal: Ordinal = False
    multi_label: MultiLabel = False
    data_dir: DataDir = None

    @property
    def title(self) -> str | None:
        """The heading for the gold of --gold, which is its file's name."""
        return name_of(self.gold) if self.gold else None

    @property
    def arguments(self) -> dict[str, Any]:
        """The flags beside --gold, as `load_gold` and `new_task` take them."""
        return {
            "labels": self.gold_labels,
            "columns": ",".join(self.gold_columns or ()),
            "dev": self.gold_dev,
            "train": self.gold_train,
            "make_splits": self.make_splits,
            "split_seed": self.split_seed,
            "keep": self.keep or (),
            "drop_votes": self.drop_vote or (),
            "drop_annotators": self.drop_annotator or (),
            "ordinal": self.ordinal,
            "multi_label": self.multi_label,
        }

    def load(self, tasks: list[str] | None = None, *, trains: bool = False, scores: bool = True) -> TaskLoader:
        """Return the loader of the named tasks, or of --gold, which is read at once with a note on how.

        A command that `trains` may have --drop-vote without --gold, since its training data has votes too. One that
        `scores` refuses gold that has only train rows.
        """
        if self.gold is None:
            for name in (flag.name for flag in fields(self) if flag.name != "data_dir"):
                if getattr(self, name) and not (trains and name == "drop_vote"):
                    raise UsageError(
                        f"--{name.replace('_', '-')} describes the file of --gold. For a task file, give it to "
                        "`dnli-bench tasks new`."
                    )
            loader = TaskLoader.of(tasks, self.data_dir)
        elif tasks and tasks != [CUSTOM]:
            raise UsageError("--gold takes the place of --task. Give one of them.")
        else:
            from dnli_bench.data.gold import load_gold

            loader = TaskLoader.of(say_what_was_read(load_gold(self.gold, **self.arguments)), self.data_dir)
        for task in loader.own if scores else ():
            check_can_be_scored(task)
        return loader


def say_what_was_read(task: Task) -> Task:
    """Show on stderr how a user's gold was taken, and its first item with its votes. Return the task."""
    note(f"Read {one_line(task.read or '')}\n{one_line(task.first_item)}")
    return task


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
