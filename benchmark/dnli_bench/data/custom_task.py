"""The task that a user's own gold becomes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dnli_bench.data.task import Task

if TYPE_CHECKING:
    from dnli_bench.data.labelled.layout import Layout


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomTask(Task):
    """A task that was read from a user's gold, and `layout` is how it was read.

    With `is_all_dev`, every split holds all items, and none is fitted on. `vote_order` is the labels in the order in
    which every item's votes first name them, if there is such an order. `files` are the gold and any dev file. The
    last three fields come from a task file, if there is one.
    """

    layout: "Layout" = field(repr=False)
    vote_order: tuple[int, ...] = ()
