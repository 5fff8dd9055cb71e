"""Removing absolute paths, which tell the world a user's name and folders and help nobody to repeat a run."""

import re
from typing import Any

_START = r"(?:file://|(?:~[\w.-]*|\$HOME)[/\\]|/(?=[^\s/]+/[^\s/])|[A-Za-z]:(?:\\|/(?!/))|\\\\(?=\w))"
_PATH = re.compile(
    rf"(?<=['\"]){_START}[^'\"\n]*(?=['\"])"  # in quotes, it may hold spaces
    rf"|(?<![^\s=,:(\['\"]){_START}[^\s,:;'\")\]]*"
)
_HOME = re.compile(r"(?i)(?:file://)?(?:[a-z]:)?/(?:home|users)/[^/]+")


def _last_name(path: str) -> str:
    """Return the last part of a path, or "~" for a home folder, whose last part is a user's name."""
    path = path.replace("\\", "/").rstrip("/")
    return "~" if _HOME.fullmatch(path) else path.rpartition("/")[2]


def _cut_paths(text: str, is_command: bool, found: list[str]) -> str:
    """Return the text with each path cut to its last name, and add the paths to `found`.

    A text that starts as a path is one whole path, spaces included, unless it is a command.
    """

    def record_and_shorten(match: re.Match[str]) -> str:
        found.append(match[0])
        return _last_name(match[0])

    if not is_command and (whole := re.fullmatch(f"{_START}.*", text)):
        return record_and_shorten(whole)
    return _PATH.sub(record_and_shorten, text)


def without_local_paths(value: Any) -> tuple[Any, list[str]]:
    """Return JSON or TOML data with each path cut to its last name, and the paths that it held."""
    found: list[str] = []

    def walk(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {walk(name): walk(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [walk(item, key) for item in value]
        return _cut_paths(value, key in ("command", "warnings"), found) if isinstance(value, str) else value

    return walk(value), list(dict.fromkeys(found))
