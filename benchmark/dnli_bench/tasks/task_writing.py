"""Writing a task file for gold that has been read, and pinning its gold again."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import check_writable, sha256_of, write_file
from dnli_bench.records.decoding import PathLike, read_source
from dnli_bench.records.labels import split_labels
from dnli_bench.records.problems import Problems
from dnli_bench.tasks.catalogue import is_task_file
from dnli_bench.tasks.custom import load_gold
from dnli_bench.tasks.custom_task import CustomTask
from dnli_bench.tasks.task import Task
from dnli_bench.tasks.task_file import PINNED, check_settings, described_task, load_task_file, read_settings, task_from

_SECTIONS = {
    "A dnli-bench task. Give this file to --task. Its name is its key in every output.": ("format", "name"),
    "What tables and boards show. `metric` ranks the entries.": ("title", "description", "citation", "metric"),
    "The votes, by their path from this file and their hash. Where a file is missing, `url` or `dev_url` is fetched.": (
        *("gold", "sha256", "url", "dev", "dev_sha256", "dev_url"),
    ),
    "The labels, in the order of the gold's plain lists, or from lowest to highest if they are `ordinal`.\n"
    "# Unless they are `ordered`, a prediction's plain list is not read in this order, and needs --label-order.": (
        *("labels", "ordered", "ordinal", "drop_votes"),
    ),
    "The field of each role. @none says that no field plays it.": ("columns",),
}


def _as_toml(settings: Mapping[str, Any]) -> str:
    """Return a task file's text, with a comment above each group of keys."""
    sections = (
        f"# {comment}\n{tomli_w.dumps({key: settings[key] for key in keys if key in settings})}"
        for comment, keys in _SECTIONS.items()
    )
    return "\n".join(sections)


def _is_same_gold(first: Task, second: Task) -> bool:
    """Return whether two tasks have the same items, splits and votes, whatever the order of their labels."""
    if sorted(first.labels) != sorted(second.labels) or first.dev_size != second.dev_size:
        return False
    a, b, columns = first.full, second.full, [second.labels.index(label) for label in first.labels]
    return a.uids == b.uids and a.texts == b.texts and np.allclose(a.human, b.human[:, columns], rtol=0, atol=1e-12)


def _label_settings(task: CustomTask, stated: str | Sequence[str] | None) -> dict[str, Any]:
    """Return the keys `labels` and `ordered`.

    An order that nobody stated, and that the gold does not show beyond doubt, is marked as no order.
    """
    if stated:
        return {"labels": list(split_labels(stated)), "ordered": True}
    labels = [task.labels[index] for index in task.full.scale or range(len(task.labels))]
    is_sure = task.labels_are_ordered and task.vote_order in ((), tuple(range(len(labels))))
    return {"labels": labels, "ordered": is_sure and tuple(labels) == task.labels}


def new_task(
    name: str,
    gold: PathLike,
    output: PathLike,
    *,
    labels: str | Sequence[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    dev: PathLike | None = None,
    drop_votes: str | Sequence[str] = (),
    ordinal: bool = False,
    title: str = "",
    description: str = "",
    citation: str = "",
    metric: str = "jsd",
    force: bool = False,
) -> Task:
    """Write a task file for your own votes, so that no command needs their layout again.

    Args:
        name: The task's key in every output.
        gold: The file of votes. It and the five arguments from `labels` on are those of `load_gold`.
        output: The task file, whose name ends in .toml.
        title: What tables and boards call the task.
        description: A sentence on what its items are.
        citation: What to cite, as a sentence or as BibTeX.
        metric: The key of the metric that is shown first, and that ranks a board.
        force: Replace a file that exists.

    Returns:
        The task, as `load_task(output)` gives it, with the warnings of reading the gold as it came.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("votes.csv").write_text("uid,kim,lee\\na,yes,no\\nb,no,no\\n")
    >>> _ = new_task("irony", "votes.csv", "irony.toml", columns="votes=kim+lee", labels="no,yes")
    >>> dnli_bench.load_task("irony.toml").test.human.tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    path = Path(output)
    files = {key: Path(file) for key, file in (("gold", gold), ("dev", dev)) if file is not None}
    if not is_task_file(path):
        raise UsageError(f"{path}: a task file's name must end in .toml, which tells it from a task's name.")
    check_writable(path, files.values())
    if path.exists() and not force:
        raise InputError(f"{path}: exists already. Choose another name, or replace it with --force.")
    dropped = [drop_votes] if isinstance(drop_votes, str) else list(map(str, drop_votes))
    found = load_gold(gold, labels=labels, columns=columns, dev=dev, drop_votes=dropped, ordinal=ordinal)
    assert isinstance(found, CustomTask)
    settings: dict[str, Any] = {"format": 1, "name": name, "title": title, "description": description}
    settings |= {"citation": citation, "metric": metric, "ordinal": ordinal, "drop_votes": dropped}
    for key, file in files.items():
        if not file.is_file():
            raise InputError(f"{file}: cannot be pinned, as it is no file on disk. Save the votes to one.")
        relative = os.path.relpath(file.parent.resolve() / file.name, path.parent.resolve())
        settings |= {key: Path(relative).as_posix(), PINNED[key][0]: sha256_of(file)}
    settings |= _label_settings(found, labels) | {"columns": found.layout.columns()}
    check_settings(settings, str(path))
    try:
        is_faithful = _is_same_gold(found, task_from(settings, files))
    except InputError:
        is_faithful = False
    if not is_faithful:
        of_dev = f" and those of {dev}" if dev else ""
        raise InputError(
            f"{gold}: one layout does not fit all of its items{of_dev}, and a task file "
            f"states one ({found.layout}). Give them all the same fields, or state those with --gold-columns."
        )
    write_file(path, _as_toml(settings))
    return replace(load_task_file(path), read=found.read, warnings=found.warnings)


def pin_again(path: Path) -> tuple[Task, list[Path]]:
    """Put the present hashes of its gold in a task file. Return its task, and the files that differed."""
    settings, text, changed = read_settings(path), read_source(path, Problems()).text, []
    files = {key: path.parent / settings[key] for key in PINNED if key in settings}
    for key, file in files.items():
        if not file.is_file():
            raise InputError(f"{file}: is missing, so it cannot be pinned. Put the gold there.")
        if (digest := sha256_of(file)) != (pinned := settings[PINNED[key][0]]):
            text = text.replace(pinned, digest)
            changed.append(file)
    task = described_task(path, settings, files)  # gold that no longer has the stated layout is not pinned
    write_file(path, text)
    return task, changed
