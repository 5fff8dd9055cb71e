"""The settings that several methods share, and `Flag`, from which an option's check and its flag are made.

Importing them needs no torch.
"""

import dataclasses
import numbers
import os
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import quoted

_MAXIMUM = 2**31


@dataclass(frozen=True)
class Flag:
    """An annotation for a dataclass's field, as in `passes: Annotated[int, Flag(int, "How many.", minimum=1)]`.

    `kind` is bool, int, float, str, or list for a flag that may be repeated. `name` replaces the field's name.
    A number that `is_rate` lies between 0 and 1, and is neither.
    """

    kind: type
    help: str
    name: str | None = None
    minimum: int = 0
    is_rate: bool = False
    choices: tuple[str, ...] = ()
    metavar: str | None = None

    def __repr__(self) -> str:
        return "Flag"  # it stands in every signature that `help` prints


@dataclass(frozen=True)
class Option:
    """A field of a dataclass that is annotated with a `Flag`."""

    field: str
    default: Any
    flag: Flag

    @property
    def name(self) -> str:
        """The flag as it is typed. A switch that is on by default is turned off with --no-NAME."""
        prefix = "--no-" if self.default is True else "--"
        return self.flag.name or prefix + self.field.replace("_", "-")

    def check(self, value: Any) -> None:
        """Refuse a value that the flag could not have given."""
        flag, wanted = self.flag, None
        if value is None and self.default is None:
            return
        if flag.choices and value not in flag.choices:
            wanted = " or ".join(flag.choices)
        elif flag.kind is bool and value not in (True, False):
            wanted = "True or False"
        elif flag.kind in (int, float):
            is_number = isinstance(value, numbers.Integral if flag.kind is int else numbers.Real)
            if flag.is_rate and not (is_number and 0 < value < 1):
                wanted = "a number between 0 and 1, such as 0.1"
            elif not is_number or isinstance(value, bool) or not flag.minimum <= value <= _MAXIMUM:
                wanted = f"a {'whole number' if flag.kind is int else 'number'} from {flag.minimum} to {_MAXIMUM:,}"
        if wanted:
            raise UsageError(f"{self.name} (in Python, {self.field}) is {quoted(value)}. Make it {wanted}.")


def options_of(holder: Any) -> Iterator[Option]:
    """Yield the options of a dataclass, or of an instance of one."""
    for field in dataclasses.fields(holder):
        for note in typing.get_args(field.type):
            if isinstance(note, Flag):
                yield Option(field.name, field.default, note)


def check_options(holder: Any) -> None:
    """Refuse a dataclass that holds a value that its flag could not have given."""
    for option in options_of(holder):
        option.check(getattr(holder, option.field))


def flags_given(holder: Any, *fields: str) -> list[str]:
    """Return the flags of those `fields` that differ from their defaults; with no `fields`, of all that do."""
    options = [option for option in options_of(holder) if option.field in fields or not fields]
    return [option.name for option in options if getattr(holder, option.field) != option.default]


def refuse(flags: list[str], circumstance: str) -> None:
    """Refuse options that would have no effect, if there are any, so that none is ignored without a word."""
    if flags:
        raise UsageError(f"{', '.join(flags)} cannot be used {circumstance}.")


def as_tuple(values: Any) -> tuple[Any, ...]:
    """Return one value, a list of values or None as a tuple."""
    if values is None:
        return ()
    return tuple(values) if isinstance(values, list | tuple) else (values,)


Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Texts = str | Sequence[str]


def paths_of(files: Files) -> tuple[str, ...]:
    """Return one path or a list of paths as a tuple of strings."""
    return tuple(map(os.fspath, as_tuple(files)))


@dataclass(frozen=True, kw_only=True)
class Training:
    """Settings that say how a method's checkpoints are fine-tuned. A method takes them as `training=`.

    By default, a checkpoint that is named is used as it is.

    Args:
        recipe: A built-in recipe's name, or a TOML file. A recipe holds the schedule (epochs, learning rate and so
            on), a default checkpoint and default data.
        train: One or more labelled files to train on, in place of the recipe's data.
        select: Labelled files on which the best checkpoint is chosen. Without them, training rows are held out.
        fine_tune: Whether to train on the recipe's data, even though a checkpoint is named or the recipe would not.
        columns: Which column of those files has which role, as "premise=a,hypothesis=b,label=y". With "FILE:" before
            it, it applies to that file alone.
        label_code: What integer labels mean, as "0=e,1=n,2=c". With "FILE:" before it, it applies to that file alone.
        drop_vote: Values that mark a spoilt vote in those files. Such votes are dropped and counted.
        allow_leak: Whether the files may hold test items, which puts the run in the open track.

    >>> Training(train="mine.csv", label_code="0=e,1=n,2=c").recipe
    'cpu'
    """

    recipe: Annotated[str | os.PathLike[str], Flag(str, "A name that `dnli-bench recipe` takes, or a file.")] = "cpu"
    train: Annotated[Files, Flag(list, "A labelled file, in place of the recipe's data.", metavar="FILE")] = ()
    select: Annotated[Files, Flag(list, "A file on which to choose the checkpoint.", metavar="FILE")] = ()
    fine_tune: Annotated[bool, Flag(bool, "Train --model on the recipe's data.")] = False
    columns: Annotated[Texts, Flag(list, "`[FILE:]premise=a,hypothesis=b,label=y`")] = ()
    label_code: Annotated[Texts, Flag(list, "`[FILE:]0=e,1=n,2=c`")] = ()
    drop_vote: Annotated[Texts, Flag(list, "A spoilt vote, dropped and counted.")] = ()
    allow_leak: Annotated[bool, Flag(bool, "Train on test items. Open track only.")] = False

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """Settings that say which human votes a method fits on. A method takes them as `fitting=`.

    By default, each task is fitted on the votes of its own dev items.

    Args:
        dev_size: How many dev items to use, counted from the first. The default is all of them.
        hard_labels: Whether to use each item's majority label in place of its votes.
        calibrate_on: A task, by its name or its task file, that lends its dev items to tasks that have none.
        shared_fit: Whether to make one fit for all tasks with the same labels.
        oracle: Whether to fit on the test votes, which shows the best that the method could do, and puts the run in
            the open track.

    >>> from dnli_baselines import Recalibration, from_function
    >>> mine = from_function(lambda pairs: [[0.1, 0.1, 0.8] if "not" in h else [0.5, 0.4, 0.1] for _, h in pairs],
    ...                      labels=["entailment", "neutral", "contradiction"])
    >>> run = Recalibration(mine, fitting=Fitting(dev_size=10)).fit("demo").run()
    >>> run.meta["tasks"]["demo"]["fitted"]["items"]
    10
    """

    dev_size: Annotated[int | None, Flag(int, "Use the first N dev items.", minimum=1)] = None
    hard_labels: Annotated[bool, Flag(bool, "Use majority labels, not votes.")] = False
    calibrate_on: Annotated[str | None, Flag(str, "Lends its dev items to tasks with none.", metavar="TASK")] = None
    shared_fit: Annotated[bool, Flag(bool, "One fit for tasks with the same labels.")] = False
    oracle: Annotated[bool, Flag(bool, "Fit on the test votes. Open track only.")] = False

    def __post_init__(self) -> None:
        check_options(self)
        if self.oracle:
            refuse(flags_given(self, "dev_size", "calibrate_on"), "with --oracle")


@dataclass(frozen=True)
class EngineSettings:
    """Settings that say how a method runs its networks. A method takes them as `engine=`.

    Args:
        device: Where the networks run: "auto", "cpu", "cuda", "cuda:N" or "mps".
        dtype: The precision of prediction: "float32", or "bfloat16" for a processor that has it. Training takes its
            precision from the recipe.
        batch_tokens: The most tokens in one batch. For a classifier the default is 1,024 on a CPU, and 16,384 on a GPU.
        max_length: The number of tokens to which inputs are cut. The default is the network's own limit.
        fast: Whether to use a faster path than the network's own forward pass, where it gives the same logits.
        cache: Whether to read and keep logits, trained models and replies on disk.
        keep_loaded: Whether to hold every network in memory between calls. By default only the last one used is held.

    >>> EngineSettings(device="cpu", cache=False).dtype
    'float32'
    """

    device: Annotated[str, Flag(str, "auto, cpu, cuda, cuda:N or mps.")] = "auto"
    dtype: Annotated[str, Flag(str, "For prediction.", choices=("float32", "bfloat16"))] = "float32"
    batch_tokens: Annotated[int | None, Flag(int, "Default: 1024, and on a GPU 16384.", minimum=1)] = None
    max_length: Annotated[int | None, Flag(int, "Cut inputs to this many tokens.", minimum=8)] = None
    fast: Annotated[bool, Flag(bool, "Use the network's own forward pass.")] = True
    cache: Annotated[bool, Flag(bool, "Use no kept logits, models or replies; kept replies are replaced.")] = True
    keep_loaded: bool = False

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class Sampling:
    """The settings of MC dropout. With no `rate`, each dropout keeps the rate that it was trained with."""

    passes: int
    seed: int
    rate: float | None = None


PREFIX = "llm:"
"""This prefix before a model's name says that it is a language model, which is to be prompted."""


@dataclass(frozen=True)
class Serving:
    """The settings that say where and how a server is reached. With no `endpoint`, the model runs here."""

    endpoint: str | None = None
    concurrency: int = 4
    timeout: int = 600


def check_endpoint(endpoint: str) -> None:
    """Refuse an endpoint that is no plain address. It is recorded in the meta file, so it may hold no secret."""
    try:
        parts = urlsplit(endpoint)
        plain = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        plain = False
    if not plain or "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(
            "--endpoint must be a plain address, such as http://localhost:11434/v1. A key goes in OPENAI_API_KEY."
        )
