"""Reading and checking entry.toml, in which an entry says what it is."""

import json
import math
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema

from dnli_bench.board.tracks import LABELS_SEEN, TRACKS, widest
from dnli_bench.errors import InputError
from dnli_bench.records.decoding import read_source
from dnli_bench.records.problems import Problems
from dnli_bench.text import quoted

SCHEMA_FILE = Path(__file__).with_name("entry-1.schema.json")

_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,62}[A-Za-z0-9])?")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_VALIDATOR = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Entry:
    """The content of an entry.toml. docs/submitting.md explains its keys."""

    format: int
    name: str
    track: str
    labels_seen: str
    authors: list[str] = field(default_factory=list)
    description: str = ""
    links: list[str] = field(default_factory=list)
    checkpoint: list[str] = field(default_factory=list)
    training_data: list[str] = field(default_factory=list)
    command: str = ""
    core_minutes: int | None = None
    title: str | None = None
    family: str | None = None
    parameters: float | None = None
    task_parameters: dict[str, float] | None = None
    meta: dict[str, dict[str, Any]] = field(default_factory=dict)


def check_name(name: str) -> None:
    """Raise an InputError unless an entry's name is safe as a folder's name on every system."""
    if not _NAME.fullmatch(name) or ".." in name or _WINDOWS_DEVICE.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is not safe as a folder name. Use up to 64 letters, digits, dots, hyphens and "
            "underscores, beginning and ending with a letter or digit."
        )


def checked_entry(table: dict[str, Any], where: str) -> Entry:
    """Return the entry that a TOML table describes, or raise an InputError that begins with `where`.

    The table must fit the schema, and its track must allow all that the entry and its meta files say was used.
    """
    if isinstance(table.get("format"), int) and table["format"] > 1:
        raise InputError(
            f"{where}: is in format {table['format']}, which is newer than this release. Upgrade dnli-bench."
        )
    if error := next(_VALIDATOR.iter_errors(table), None):
        key = f"{error.path[0]}: " if error.path else ""
        raise InputError(f"{where}: {key}{error.message[-300:]}. Correct it; docs/submitting.md lists the keys.")
    entry = Entry(**table)
    check_name(entry.name)
    if any(math.isnan(count) for count in [entry.parameters or 0, *(entry.task_parameters or {}).values()]):
        raise InputError(f"{where}: parameters: nan is not a number of weights. Correct it, or leave it out.")
    declared = next(track for track, seen in LABELS_SEEN.items() if seen == entry.labels_seen)
    claims = {f'labels_seen is "{entry.labels_seen}"': declared}
    claims |= {
        f"the meta file of {run} records what it was fitted on": meta.get("track", "")
        for run, meta in entry.meta.items()
    }
    for reason, needed in claims.items():
        if needed in TRACKS and widest([needed, entry.track]) != entry.track:
            raise InputError(f"{where}: the track cannot be {entry.track}: {reason}. Use the track {needed}.")
    return entry


def read_entry(folder: Path) -> Entry:
    """Read and check the entry.toml in a folder."""
    path = folder / "entry.toml"
    try:
        table = tomllib.loads(read_source(path, Problems()).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct it, or run `dnli-bench submit --force`.") from error
    entry = checked_entry(table, str(path))
    if entry.name != folder.name:
        raise InputError(
            f"{path}: name is {quoted(entry.name)}, but its folder is {quoted(folder.name)}. Make them agree."
        )
    return entry


def entry_folders(submissions: Path) -> list[Path]:
    """Return every path in `submissions` that should be an entry, which is all but hidden files and notes."""
    paths = sorted(submissions.iterdir(), key=lambda path: path.name) if submissions.is_dir() else []
    return [path for path in paths if not path.name.startswith(".") and (path.is_dir() or path.suffix != ".md")]


def check_no_links(folder: Path) -> None:
    """Raise an InputError if the folder is or holds a symbolic link, which could lead to any file of the machine."""
    paths = [folder] if folder.is_symlink() else folder.rglob("*")
    for path in paths:
        if path.is_symlink():
            raise InputError(f"{path}: is a symbolic link. Commit the file itself.")
