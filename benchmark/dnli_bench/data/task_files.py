"""The table of tasks, and loading one by name.

Reading a task file, which names a user's gold, pins it by hash, and states its whole layout. It is only data.

Writing a task file for gold that has been read, and pinning its gold again.
"""

import hashlib
import json
import os
import shlex
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dnli_bench.data import built_in as demo
from dnli_bench.data.built_in import BENCHMARK, CUSTOM, SPECS, known_name
from dnli_bench.data.custom_task import CustomTask
from dnli_bench.data.gold import load_gold
from dnli_bench.data.labelled.layout import ROLES
from dnli_bench.data.labels import split_labels
from dnli_bench.data.task import Task
from dnli_bench.io.errors import DnliError, InputError, Problems, UsageError
from dnli_bench.io.fields import as_vote
from dnli_bench.io.files import check_writable, sha256_of, write_file
from dnli_bench.io.messages import one_line, quoted, some
from dnli_bench.io.sources import MAX_BYTES, DataFile, PathLike, fault_in, obtain, obtain_path, read_source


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
        return str(read_settings(choice)["name"])
    return known_name(os.fspath(choice)) or os.fspath(choice)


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
        return load_task_file(name)
    if (found := known_name(os.fspath(name))) is None:
        raise _no_such_task(os.fspath(name), "or ")
    spec = SPECS[found]
    full = spec.build(*(obtain(file, data_dir) for file in spec.files))
    digest = spec.files[0].sha256 if spec.files else sha256_of(demo.DEMO_FILE)
    return Task(
        spec.name, full, spec.dev_size, digest[:8], spec.human_bound, title=spec.title, main_metric=spec.main_metric
    )


SCHEMA_FILE = Path(__file__).with_name("task-1.schema.json")
PINNED = {"gold": ("sha256", "url"), "dev": ("dev_sha256", "dev_url")}
"""The key of each file, with the keys of its hash and its address."""

_RESERVED = (CUSTOM, "all", "overall")


def check_settings(settings: Mapping[str, Any], where: str) -> None:
    """Refuse settings that break the schema, take a reserved name, or contradict each other."""
    for key in ("labels", "drop_votes"):
        listed = settings.get(key)
        if isinstance(listed, list) and any(type(value) in (int, float, bool) for value in listed):
            texts = json.dumps([as_vote(value) or str(value) for value in listed], ensure_ascii=False)
            raise InputError(f"{where}: every label needs quotes, even a number. Write {key} = {one_line(texts)}")
    if fault := fault_in(settings, SCHEMA_FILE):
        raise InputError(f"{where}: {fault}")
    if known_name(name := settings["name"]) or name.casefold() in _RESERVED:
        meaning = known_name(name) or name.casefold()
        raise InputError(f"{where}: the name {quoted(name)} is taken, and means {quoted(meaning)}. Choose another.")
    if unknown := [role for role in settings["columns"] if role not in ROLES]:
        raise InputError(
            f"{where}: there is no role {some(unknown)} in [columns]. The roles are {', '.join(ROLES)}. Any other key "
            "goes above the line [columns]."
        )
    if settings.get("metric") == "wasserstein" and not settings.get("ordinal"):
        raise InputError(
            f"{where}: wasserstein needs labels that are a scale. Make it ordinal, or choose another metric."
        )


def read_settings(path: PathLike) -> dict[str, Any]:
    """Return a task file's checked keys. The gold is not touched."""
    try:
        settings = tomllib.loads(read_source(path, Problems()).text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Correct it, or run `dnli-bench tasks new` again."
        ) from error
    check_settings(settings, str(path))
    return settings


def _pinned_file(path: Path, settings: Mapping[str, Any], key: str) -> Path:
    """Return the file beside the task file or, if there is none, its download. Either must have the stated hash."""
    hash_key, url_key = PINNED[key]
    file, digest, url = path.parent / str(settings[key]), settings[hash_key], settings.get(url_key)
    if file.is_file():
        if sha256_of(file) != digest:
            raise InputError(
                f"{file}: has changed since {path} was written, so scores on it would not compare with earlier ones. "
                f"Restore it or, if the change is meant, pin it again: dnli-bench tasks pin {shlex.quote(str(path))}"
            )
        return file
    if not url:
        raise InputError(
            f"{file}: is missing, and {path} gives no {url_key} for it. Put the gold there. If it is private, "
            "only those who have it can check or score predictions, so send them yours."
        )
    folder, _, name = url.rpartition("/")
    source = f"{path.name} gives the address {url}"
    return obtain_path(DataFile(f"tasks/{digest}/{key}", digest, MAX_BYTES, (f"{folder}/",), source, name))


def task_from(settings: Mapping[str, Any], files: Mapping[str, Path]) -> CustomTask:
    """Read the gold in `files` as checked settings say."""
    task = load_gold(
        files["gold"],
        labels=settings["labels"],
        columns=settings["columns"],
        dev=files.get("dev"),
        drop_votes=settings.get("drop_votes", ()),
        ordinal=settings.get("ordinal", False),
    )
    assert isinstance(task, CustomTask)
    reading = json.dumps([task.data, settings["labels"], settings.get("ordinal", False)])
    return replace(
        task,
        data=hashlib.sha256(reading.encode()).hexdigest()[:8],  # labels in another order can make other gold
        name=settings["name"],
        title=one_line(settings.get("title", "")) or settings["name"],
        main_metric=settings.get("metric", "jsd"),
        labels_are_ordered=settings.get("ordered", True),
        description=settings.get("description", ""),
        citation=settings.get("citation", ""),
    )


def described_task(path: Path, settings: Mapping[str, Any], files: Mapping[str, Path]) -> CustomTask:
    """Return what `task_from` does, but with refusals that point to the task file at `path`."""
    try:
        return replace(task_from(settings, files), task_file=path)
    except DnliError as error:
        raise InputError(
            f"{path}: does not describe its gold. Where a flag is named below, correct its key in this file: labels "
            f"for --gold-labels, drop_votes for --drop-vote, and [columns] for --gold-columns.\n{error}"
        ) from error


def load_task_file(path: PathLike) -> CustomTask:
    """Return the task that a task file describes."""
    path = Path(path).expanduser()
    settings = read_settings(path)
    return described_task(path, settings, {key: _pinned_file(path, settings, key) for key in PINNED if key in settings})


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
