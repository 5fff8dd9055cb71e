"""The table of tasks, and loading one by name."""

import os
from collections.abc import Iterable
from pathlib import Path

from dnli_bench.errors import UsageError
from dnli_bench.files import sha256_of
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks import chaosnli, demo, pk2019, unli
from dnli_bench.tasks.downloads import obtain
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

BENCHMARK = {spec.name: spec for spec in (chaosnli.S, chaosnli.M, chaosnli.ALPHA, pk2019.SPEC, unli.SPEC)}
SPECS = {**BENCHMARK, demo.SPEC.name: demo.SPEC}
CHAOS_TASKS = (chaosnli.S.name, chaosnli.M.name, chaosnli.ALPHA.name)
CUSTOM = "custom"

_OTHER_NAMES = {
    chaosnli.S.name: ("s", "snli", "chaosnli-snli"),
    chaosnli.M.name: ("m", "mnli", "mnli-m", "chaosnli-mnli"),
    chaosnli.ALPHA.name: ("alpha", "alphanli", "abdnli", "chaosnli-α", "chaosnli-a"),
}
_NAMES = {name: name for name in SPECS} | {other: name for name, others in _OTHER_NAMES.items() for other in others}


def known_name(name: str) -> str | None:
    """Return the name of the built-in task that a user's spelling means, or None."""
    return _NAMES.get(name.strip().casefold().replace("_", "-"))


def can_be_ranked(name: str) -> bool:
    """Say whether a task can have a board, and so a track that matters: the benchmark's can, and a task file's."""
    return name not in ("", CUSTOM, demo.SPEC.name)


def is_task_file(choice: PathLike) -> bool:
    return os.fspath(choice).casefold().endswith(".toml")


def _no_such_task(name: str, others: str) -> UsageError:
    """Return the error for an unknown name. `others` words any choices besides the built-in tasks."""
    return UsageError(
        f"There is no task {quoted(name)}. Choose from {', '.join(SPECS)}, {others}a task file, NAME.toml."
    )


def task_names(names: Iterable[PathLike]) -> list[str]:
    """Return what the user asked for, with `all` spelled out and nothing twice. A task file stays a path."""
    chosen: list[str] = []
    for listed in (os.fspath(name) for name in names):
        for name in [listed] if is_task_file(listed) and Path(listed).is_file() else listed.split(","):
            if name.casefold() == "all":
                chosen += BENCHMARK
            elif is_task_file(name):
                chosen.append(name)
            elif found := known_name(name):
                chosen.append(found)
            else:
                raise _no_such_task(name, "or all, or ")
    return list(dict.fromkeys(chosen))


def name_of_task(choice: PathLike) -> str:
    """Return the name that a task goes by in outputs, without reading any gold."""
    if is_task_file(choice):
        from dnli_bench.tasks.task_file import read_settings

        return str(read_settings(choice)["name"])
    return known_name(os.fspath(choice)) or os.fspath(choice)


def title_of(name: str) -> str:
    """Return a built-in task's title, or the name itself for any other task."""
    return SPECS[name].title if name in SPECS else name


def load_task(name: PathLike, *, data_dir: PathLike | None = None) -> Task:
    """Load a task with its fixed splits.

    Args:
        name: A built-in task's name, or the path of a task file, which ends in .toml.
        data_dir: Where a built-in task's gold is read. The default is DNLI_BENCH_DATA, or else one download.

    Returns:
        The task, with its labels and its splits `dev`, `test` and `full`.

    >>> task = load_task("demo")
    >>> task.labels, len(task.dev), len(task.test)
    (('entailment', 'neutral', 'contradiction'), 20, 40)
    """
    if is_task_file(name):
        from dnli_bench.tasks.task_file import load_task_file

        return load_task_file(name)
    if (found := known_name(os.fspath(name))) is None:
        raise _no_such_task(os.fspath(name), "or ")
    spec = SPECS[found]
    full = spec.build(*(obtain(file, data_dir) for file in spec.files))
    digest = spec.files[0].sha256 if spec.files else sha256_of(demo.FILE)
    return Task(
        spec.name, full, spec.dev_size, digest[:8], spec.human_bound, title=spec.title, main_metric=spec.main_metric
    )
