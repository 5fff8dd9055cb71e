"""From the cells of an annotator column to people: one a row, each spelt one way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from dnli_bench.records.cells import as_collection, as_name
from dnli_bench.records.problems import Problems
from dnli_bench.text import quoted, some

_NOBODY = {"null", "none", "nan", "n/a", "na"}
_INITIALS = re.compile("[A-Z]{2,3}")
_SEPARATOR = re.compile(r"\s*[,;|\n]\s*")
_VARIANTS: dict[str, Callable[[str], str]] = {
    "case": str.casefold,
    "leading zeros": lambda name: name.lstrip("0"),
    "punctuation or spacing": lambda name: re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)),
}


def annotator_in(cell: Any) -> str | list[Any] | None:
    """A name, or the members of a list of several. 11, 11.0, "11.0" and [11] are all "11"."""
    if isinstance(value := as_collection(cell), dict):
        return list(value)
    if isinstance(value, list):
        return value if len(value) > 1 else as_name(value[0]) if value else None
    return as_name(value)


def names_for_nobody(names: Collection[str], skip_unknown: bool, problems: Problems) -> set[str]:
    """Those that mark a missing value. Among initials, NA is a person too."""
    nobody = {name for name in names if name.casefold() in _NOBODY}
    others = set(names) - nobody
    if "NA" in nobody and others and all(map(_INITIALS.fullmatch, others)) and not skip_unknown:
        problems.warn(
            '"NA" is taken as someone\'s initials, like the other IDs. If it means none, pass --skip-unknown.'
        )
        nobody.remove("NA")
    return nobody


def joined_lists(names: Collection[str], problems: Problems) -> set[str]:
    """Those that are several names in one text, as in "w1,w2", and not one name such as "Smith, Jo".

    They are lists if their pieces are numbered, or if one piece is seen both first (or alone) and further on.
    """
    pieces = {name: [piece for piece in _SEPARATOR.split(name) if piece] for name in names}
    for name, found in pieces.items():
        if len(found) == 1 and all(map(_has_digit, words := name.split())):
            pieces[name] = words
    several = {name: found for name, found in pieces.items() if len(found) > 1}
    leading = {found[0] for found in pieces.values() if found}
    marked = [name for name in several if _SEPARATOR.search(name)]
    if any(leading.intersection(found[1:]) for found in several.values()) or (
        marked and all(_has_digit(piece) for name in marked for piece in several[name])
    ):
        return set(several)
    if marked:
        problems.warn(f"IDs such as {quoted(min(marked))} count as one person each. If they list several, name one.")
    return set()


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def warn_of_variants(names: Collection[str], problems: Problems) -> None:
    """Spreadsheets drop leading zeros and group digits, and people mix cases. Each can also tell two people apart."""
    for what, unified in _VARIANTS.items():
        spellings = defaultdict(list)
        for name in sorted(names):
            spellings[unified(name)].append(name)
        if alike := [name for each in spellings.values() if len(each) > 1 for name in each]:
            problems.warn(
                f"The IDs {some(alike)} differ only in {what}, and count as different people. "
                "Unify them if they are not."
            )
