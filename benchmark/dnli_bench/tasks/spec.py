"""What is known of a task before its data is read."""

from collections.abc import Callable
from dataclasses import dataclass

from dnli_bench.tasks.downloads import DataFile
from dnli_bench.tasks.task import HumanBound, Split


@dataclass(frozen=True)
class TaskSpec:
    """The description of a built-in task. `build` makes its items from the content of its `files`.

    `uid_pattern` matches every uid of the task, so that a submission needs only the gold that it may touch.
    """

    name: str
    title: str
    labels: tuple[str, ...]
    dev_size: int
    test_size: int
    uid_pattern: str
    files: tuple[DataFile, ...]
    build: Callable[..., Split]
    human_bound: HumanBound | None = None
    main_metric: str = "jsd"
