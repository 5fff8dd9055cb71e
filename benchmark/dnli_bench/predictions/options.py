"""The options with which a user says how predictions are read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dnli_bench.errors import UsageError
from dnli_bench.records.fields import format_pairs
from dnli_bench.records.labels import split_labels

ANSWER_ROLES = ("logits", "log_probs", "probs", "counts", "votes")
ROLES = ("uid", "item", *ANSWER_ROLES, "labels", "split", "task")

ColumnChoice = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a submission, and for how much must be there. `columns` holds the values of --columns.

    `names_may_mean_nothing` is for a data frame that stands for an array: if no column is a label, position counts.
    """

    label_order: str | Sequence[str] | None = None
    system: str | None = None
    allow_partial: bool = False
    strict: bool = False
    columns: tuple[str, ...] = ()
    invalid: str | None = None
    smooth: float = 0.0
    names_may_mean_nothing: bool = False

    def __post_init__(self) -> None:
        if self.invalid not in (None, "uniform"):
            raise UsageError('--invalid takes the value "uniform".')
        if not (math.isfinite(self.smooth) and 0 <= self.smooth <= 1e9):
            raise UsageError("--smooth takes a number of votes to add, such as 0.5 or 1.")

    @property
    def order(self) -> tuple[str, ...] | None:
        """Return the entries of --label-order, or None if it was not given."""
        return split_labels(self.label_order) if self.label_order else None

    @property
    def treatment(self) -> str:
        """Return what was done to the values, as the end of a signature."""
        invalid = f"|invalid:{self.invalid}" if self.invalid else ""
        return f"{invalid}|smooth:{self.smooth:g}" if self.smooth else invalid


def as_columns(choice: ColumnChoice) -> tuple[str, ...]:
    """Return the `columns` argument of the Python API as values of --columns."""
    if isinstance(choice, Mapping):
        choice = format_pairs(choice)
    return (choice,) if choice else ()
