"""Reading a task file, which names a user's gold, pins it by hash, and states its whole layout. It is only data."""

import hashlib
import json
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dnli_bench.errors import DnliError, InputError
from dnli_bench.files import sha256_of
from dnli_bench.records.cells import as_vote
from dnli_bench.records.decoding import MAX_BYTES, PathLike, read_source
from dnli_bench.records.problems import Problems
from dnli_bench.schemas import fault_in
from dnli_bench.tasks.catalogue import CUSTOM, known_name
from dnli_bench.tasks.custom import load_gold
from dnli_bench.tasks.custom_task import CustomTask
from dnli_bench.tasks.downloads import DataFile, obtain_path
from dnli_bench.tasks.labelled.layout import ROLES
from dnli_bench.text import one_line, quoted, some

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
