"""Paths as a shared page shows them, without the folders that would tell of its author's machine."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePath


def _shortest_distinct_tail(path: str, others: Iterable[str]) -> str:
    """Return the fewest last parts of `path` that tell it from `others`."""
    parts, rivals = PurePath(path).parts, [PurePath(other).parts for other in others]
    for count in range(1, len(parts)):
        if not any(rival != parts and rival[-count:] == parts[-count:] for rival in rivals):
            return "/".join(parts[-count:])
    return path


def shortener(paths: Iterable[str]) -> Callable[[str], str]:
    """Return a function that shortens each of `paths` wherever a text holds it."""
    distinct = sorted(set(filter(None, paths)), key=len, reverse=True)
    short = {path: _shortest_distinct_tail(path, distinct) for path in distinct}
    pattern = re.compile("|".join(map(re.escape, distinct)) or "(?!)")
    return lambda text: pattern.sub(lambda found: short[found[0]], text)
