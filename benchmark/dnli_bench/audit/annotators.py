"""Reading the cells of an annotator column, so that each row has one person and each person one spelling."""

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
    """Return the name that a cell holds, its members if it holds several, or None if it is empty.

    11, 11.0, "11.0" and [11] all give "11".
    """
    value = as_collection(cell)
    if isinstance(value, dict):
        return list(value)
    if not isinstance(value, list):
        return as_name(value)
    if len(value) > 1:
        return value
    return as_name(value[0]) if value else None


def names_for_nobody(names: Collection[str], skip_unknown: bool, problems: Problems) -> set[str]:
    """Return the names that mark a missing value, such as "null". Among initials, "NA" is a person too."""
    nobody = {name for name in names if name.casefold() in _NOBODY}
    others = set(names) - nobody
    if "NA" in nobody and others and all(map(_INITIALS.fullmatch, others)) and not skip_unknown:
        problems.warn(
            '"NA" is taken as someone\'s initials, like the other IDs. If it means none, pass --skip-unknown.'
        )
        nobody.remove("NA")
    return nobody


def joined_lists(names: Collection[str], problems: Problems) -> set[str]:
    """Return the names that are several names in one text, as "w1,w2" is and "Smith, Jo" is not.

    Such texts are lists if their pieces are numbered, or if one piece is seen both first (or alone) and further on.
    """
    pieces = {name: [piece for piece in _SEPARATOR.split(name) if piece] for name in names}
    for name, found in pieces.items():
        if len(found) == 1 and all(map(_has_digit, words := name.split())):
            pieces[name] = words
    several = {name: found for name, found in pieces.items() if len(found) > 1}
    leading = {found[0] for found in pieces.values() if found}
    marked = [name for name in several if _SEPARATOR.search(name)]
    has_moving_piece = any(leading.intersection(found[1:]) for found in several.values())
    are_numbered = bool(marked) and all(_has_digit(piece) for name in marked for piece in several[name])
    if has_moving_piece or are_numbered:
        return set(several)
    if marked:
        problems.warn(f"IDs such as {quoted(min(marked))} count as one person each. If they list several, name one.")
    return set()


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def warn_of_variants(names: Collection[str], problems: Problems) -> None:
    """Warn of names that differ only in case, leading zeros or punctuation.

    Spreadsheets drop leading zeros and group digits, and people mix cases. But each of these can also tell two people
    apart, so the names are not merged.
    """
    for what, unified in _VARIANTS.items():
        spellings = defaultdict(list)
        for name in sorted(names):
            spellings[unified(name)].append(name)
        if alike := [name for each in spellings.values() if len(each) > 1 for name in each]:
            problems.warn(
                f"The IDs {some(alike)} differ only in {what}, and count as different people. "
                "Unify them if they are not."
            )
