"""Loading a task by its name or its task file, and writing task files.

A task file names a user's gold, states its whole layout, and pins both by hash. It is only data.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dnli_bench.data.built_in import BENCHMARK, CUSTOM, DEMO_FILE, SPECS, known_name
from dnli_bench.data.task import Task
from dnli_bench.io.errors import DnliError, InputError, UsageError
from dnli_bench.io.fields import as_vote
from dnli_bench.io.files import check_writable, own_record, sha256_of, write_file
from dnli_bench.io.messages import one_line, quoted
from dnli_bench.io.sources import MAX_BYTES, DataFile, PathLike, fault_in, obtain, obtain_path, read_text

if TYPE_CHECKING:
    from dnli_bench.data.layouts import Stated

SCHEMA_FILE = Path(__file__).with_name("task-1.schema.json")

_PINNED = {"gold": ("sha256", "url"), "dev": ("dev_sha256", "dev_url"), "train": ("train_sha256", "train_url")}
"""The key of each file, with the keys of its hash and its address."""
_READING_KEYS = (
    *("labels", "columns", "drop_votes", "ordinal", "multi_label", "keep", "drop_annotators"),
    *("make_splits", "split_seed"),
)
_RESERVED = (CUSTOM, "all", "overall")
_SECTIONS = {
    "A dnli-bench task. Give this file to --task. Its name is its key in every output.": ("format", "name"),
    "What tables and boards show. `metric` ranks the entries.": ("title", "description", "citation", "metric"),
    "The votes, by their path from this file and their hash. Where a file is missing, its `url` is fetched.": (
        *("gold", "sha256", "dev", "dev_sha256", "train", "train_sha256"),
    ),
    "A hash of the votes and of all the keys below. After a change that you mean, run `dnli-bench tasks pin`.": (
        "data",
    ),
    "The labels, in the order of the gold's plain lists, or from lowest to highest if they are `ordinal`.\n"
    "# Unless they are `ordered`, a prediction's plain list is not read in this order, and needs --label-order.": (
        *("labels", "ordered", "ordinal", "multi_label", "drop_votes", "drop_annotators", "make_splits", "split_seed"),
    ),
    "The field of each role. @none says that no field plays it.": ("columns", "keep"),
}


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
        return str(_read_settings(choice)["name"])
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
        return _load_task_file(name)
    if (found := known_name(os.fspath(name))) is None:
        raise _no_such_task(os.fspath(name), "or ")
    spec = SPECS[found]
    full = spec.build(*(obtain(file, data_dir) for file in spec.files))
    digest = spec.files[0].sha256 if spec.files else sha256_of(DEMO_FILE)
    return Task(
        spec.name, full, spec.dev_size, digest[:8], spec.human_bound, title=spec.title, main_metric=spec.main_metric
    )


def _check_settings(settings: Mapping[str, Any], where: str) -> None:
    """Refuse settings that break the schema, take a reserved name, or contradict each other."""
    for key in ("labels", "drop_votes", "drop_annotators"):
        listed = settings.get(key)
        if isinstance(listed, list) and any(type(value) in (int, float, bool) for value in listed):
            texts = json.dumps([as_vote(value) or str(value) for value in listed], ensure_ascii=False)
            raise InputError(f"{where}: each of {key} needs quotes, even a number. Write {key} = {one_line(texts)}")
    if fault := fault_in(settings, SCHEMA_FILE):
        raise InputError(f"{where}: {fault}")
    if known_name(name := settings["name"]) or name.casefold() in _RESERVED:
        meaning = known_name(name) or name.casefold()
        raise InputError(f"{where}: the name {quoted(name)} is taken, and means {quoted(meaning)}. Choose another.")
    if settings.get("metric") == "wasserstein" and not settings.get("ordinal"):
        raise InputError(
            f"{where}: wasserstein needs labels that are a scale. Make it ordinal, or choose another metric."
        )


def _read_toml(path: PathLike) -> dict[str, Any]:
    import tomllib  # a plain `score` is spared the import

    return tomllib.loads(read_text(path))


def _read_settings(path: PathLike) -> dict[str, Any]:
    """Return a task file's checked keys. The gold is not touched."""
    try:
        settings = _read_toml(path)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Correct it, or run `dnli-bench tasks new` again."
        ) from error
    _check_settings(settings, str(path))
    return settings


def _pinned_file(path: Path, settings: Mapping[str, Any], key: str) -> Path:
    """Return the file beside the task file or, if there is none, its download. Either must have the stated hash."""
    hash_key, url_key = _PINNED[key]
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


def _check_metric(metric: str | None, task: Task) -> None:
    if metric == "annotator_error" and not task.full.names_annotators:
        raise UsageError(f"{metric} needs gold that says who cast each vote. Name the annotators, or another metric.")


def _task_from(settings: Mapping[str, Any], files: Mapping[str, Path]) -> Task:
    """Read the gold in `files` as checked settings say."""
    from dnli_bench.data.gold import read_gold, stated_by  # a plain `score` is spared the import

    stated = stated_by(**{key: settings[key] for key in _READING_KEYS if key in settings})
    task = read_gold(files, replace(stated, is_unpinned="data" not in settings))
    _check_metric(settings.get("metric"), task)
    return replace(
        task,
        name=settings["name"],
        title=one_line(settings.get("title", "")) or settings["name"],
        main_metric=settings.get("metric", task.main_metric),
        labels_are_ordered=settings.get("ordered", True),
        description=settings.get("description", ""),
        citation=settings.get("citation", ""),
    )


def _described_task(path: Path, settings: Mapping[str, Any], files: Mapping[str, Path]) -> Task:
    """Return what `_task_from` does, but with refusals that point to the task file at `path`."""
    try:
        return replace(_task_from(settings, files), task_file=path)
    except DnliError as error:
        raise InputError(
            f"{path}: does not describe its gold. Where a flag is named below, correct its key in this file: labels "
            f"for --gold-labels, drop_votes for --drop-vote, and [columns] for --gold-columns. "
            f"Any key that is no role goes above [columns].\n{error}"
        ) from error


def _load_task_file(file: PathLike) -> Task:
    """Return the task that a task file describes."""
    settings = _read_settings(path := Path(file).expanduser())
    files = {key: _pinned_file(path, settings, key) for key in _PINNED if key in settings}
    task = _described_task(path, settings, files)
    if settings.get("data", task.data) != task.data:
        raise InputError(
            f"{path}: its labels, or how its gold is read, have changed since it was pinned. That can change what the "
            f"votes mean. Undo the edit or, if it is meant, run: dnli-bench tasks pin {shlex.quote(str(path))}"
        )
    return task


def _as_toml(settings: Mapping[str, Any]) -> str:
    """Return a task file's text, with a comment above each group of keys."""
    import tomli_w

    sections = (
        f"# {comment}\n{tomli_w.dumps({key: settings[key] for key in keys if key in settings})}"
        for comment, keys in _SECTIONS.items()
    )
    return "\n".join(sections)


def _is_same_gold(first: Task, second: Task) -> bool:
    """Return whether two tasks have the same items, parts and votes, whatever the order of their labels."""
    if sorted(first.labels) != sorted(second.labels) or first.dev_size != second.dev_size:
        return False
    a, b, columns = first.everything, second.everything, [second.labels.index(label) for label in first.labels]
    return a.uids == b.uids and a.texts == b.texts and np.allclose(a.human, b.human[:, columns], rtol=0, atol=1e-12)


def _earlier_settings(path: Path) -> dict[str, Any]:
    """Return the keys of a task file that is about to be replaced, or none if it is missing or no TOML."""
    try:
        with own_record():
            return _read_toml(path)
    except (InputError, ValueError, RecursionError):
        return {}


def _settings_of_reading(task: Task, stated: "Stated") -> dict[str, Any]:
    """Return the keys that state how a task's gold was read, so that nothing has to be recognised again."""
    labels = tuple(task.labels[index] for index in task.full.scale or range(len(task.labels)))
    settings = {
        "data": task.data,
        "labels": list(labels),
        "ordered": task.labels_are_ordered and labels == task.labels,
        "ordinal": stated.ordinal,
        "drop_votes": list(stated.dropped),
        "columns": dict(task.columns),
    }
    if stated.multi_label:
        settings["multi_label"] = True
    if stated.keep:
        settings["keep"] = {field: list(values) for field, values in stated.keep.items()}
    if stated.dropped_annotators:
        settings["drop_annotators"] = list(stated.dropped_annotators)
    if stated.make_splits:
        settings |= {"make_splits": list(stated.make_splits), "split_seed": stated.split_seed}
    return settings


def new_task(
    name: str,
    gold: PathLike,
    output: PathLike,
    *,
    dev: PathLike | None = None,
    train: PathLike | None = None,
    title: str = "",
    description: str = "",
    citation: str = "",
    metric: str | None = None,
    force: bool = False,
    **options: Any,
) -> Task:
    """Write a task file for your own votes, so that no command needs their layout again.

    Args:
        name: The task's key in every output.
        gold: The file of votes.
        output: The task file, whose name ends in .toml.
        dev: A file that holds the dev split.
        train: A file that holds the train part.
        title: What tables and boards call the task.
        description: A sentence on what its items are.
        citation: What to cite, as a sentence or as BibTeX.
        metric: The key of the metric that ranks systems. The default is "kl" with few votes an item, and else "jsd".
        force: Replace a file that exists. Its title, description, citation and metric stay unless others are given.
        options: The other arguments of `load_gold`, such as `labels`, `columns`, `drop_votes` and `ordinal`.

    Returns:
        The task, as `load_task(output)` gives it.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("votes.csv").write_text("uid,kim,lee\\na,yes,no\\nb,no,no\\n")
    >>> _ = new_task("irony", "votes.csv", "irony.toml", columns="votes=kim+lee", labels="no,yes")
    >>> dnli_bench.load_task("irony.toml").test.human.tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    from dnli_bench.data.gold import read_gold, stated_by

    path, given = Path(output), {"gold": gold, "dev": dev, "train": train}
    if not is_task_file(path):
        raise UsageError(f"{path}: a task file's name must end in .toml, which tells it from a task's name.")
    if not all(isinstance(file, str | os.PathLike | None) for file in given.values()):
        raise UsageError("A task file pins files. Save the data frame first, as with to_csv(index=False).")
    files = {key: Path(file) for key, file in given.items() if file is not None}
    check_writable(path, files.values())
    if path.exists() and not force:
        raise InputError(f"{path}: exists already. Choose another name, or replace it with --force.")
    stated, earlier = stated_by(**options), _earlier_settings(path)
    found = read_gold(files, stated)
    settings = {
        "format": 1,
        "name": name,
        "title": title or earlier.get("title", ""),
        "description": description or earlier.get("description", ""),
        "citation": citation or earlier.get("citation", ""),
        "metric": metric or earlier.get("metric", found.main_metric),
        **_settings_of_reading(found, stated),
    }
    for key, file in files.items():
        if not file.is_file():
            raise InputError(f"{file}: cannot be pinned, as it is no file on disk. Save the votes to one.")
        relative = os.path.relpath(file.parent.resolve() / file.name, path.parent.resolve())
        settings |= {key: Path(relative).as_posix(), _PINNED[key][0]: sha256_of(file)}
    _check_settings(settings, str(path))
    try:
        task = _task_from(settings, files)
    except InputError:
        task = None
    if task is None or not _is_same_gold(found, task):
        raise InputError(
            f"{' and '.join(map(str, files.values()))}: one layout does not fit all items, and a task file states one. "
            "Give them all the same fields, or state those with --gold-columns."
        )
    write_file(path, _as_toml(settings | {"data": task.data}))
    return replace(task, task_file=path)


def pin_again(path: Path) -> tuple[Task, bool]:
    """Put the present hashes of its gold and its reading in a task file. Return its task, and whether any differed."""
    with own_record():
        settings, before = _read_settings(path), read_text(path)
    text, files = before, {key: path.parent / settings[key] for key in _PINNED if key in settings}
    for key, file in files.items():
        if not file.is_file():
            raise InputError(f"{file}: is missing, so it cannot be pinned. Put the gold there.")
        text = text.replace(settings[_PINNED[key][0]], sha256_of(file))
    task = _described_task(path, {"data": ""} | settings, files)  # gold that lacks the stated layout is not pinned
    line = f'data = "{task.data}"'
    text = re.sub(r"(?m)^\s*data\s*=.*", line, text, count=1) if "data" in settings else f"{line}\n{text}"
    write_file(path, text)
    return task, text != before
