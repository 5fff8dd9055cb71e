"""Settings that several methods share: how to train, and what to fit on. `engine.settings` says how to run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from dnli_baselines.flags import Flag, as_tuple, check_options, given, refuse

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Texts = str | Sequence[str]


def paths_of(files: Files) -> tuple[str, ...]:
    return tuple(map(os.fspath, as_tuple(files)))


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a method's checkpoints are fine-tuned. By default, a checkpoint that is named is used as it is.

    Args:
        recipe: A built-in recipe's name, or a TOML file. It holds the schedule, and a default checkpoint and data.
        train: Labelled files to train on, in place of the recipe's data.
        select: Labelled files on which the best checkpoint is chosen. Without them, rows are held out.
        fine_tune: Train on the recipe's data, even though a checkpoint is named or the recipe would not.
        columns: Which column is what, as "premise=a,hypothesis=b,label=y". "FILE:" before it means one file.
        label_code: What integer labels mean, as "0=e,1=n,2=c". "FILE:" before it means one file.
        drop_vote: Spoilt votes, which are dropped and counted.
        allow_leak: Train on test items too, which forces the open track.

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
    """Which votes a method fits on. By default, they are those of each task's own dev items.

    Args:
        dev_size: Use only the first so many dev items.
        hard_labels: Use each item's majority label in place of its votes.
        calibrate_on: A task, by its name or its task file, that lends its dev items to tasks that have none.
        shared_fit: Make one fit for all tasks with the same labels.
        oracle: Fit on the test votes, which forces the open track.

    >>> from dnli_baselines import Recalibration
    >>> Recalibration("FacebookAI/roberta-large-mnli", fitting=Fitting(dev_size=10)).fitting.dev_size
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
            refuse(given(self, "dev_size", "calibrate_on"), "with --oracle")
