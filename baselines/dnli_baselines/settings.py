"""Settings that several methods share: how to train, and which votes to fit on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from dnli_baselines.flags import Flag, as_tuple, check_options, flags_given, refuse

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
