"""Users' text inside a plot: finding fonts that have its characters, and wrapping it to the room that it has."""

import functools
import textwrap
from collections.abc import Iterable

import matplotlib
from matplotlib import font_manager
from matplotlib.textpath import text_to_path

from dnli_bench.text import one_line

_POINTS_AN_INCH = 72
_LONGEST_LINE = 80


@functools.cache
def _code_points_of(family: str) -> frozenset[int]:
    """Return the characters that a font family can draw."""
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
        return frozenset(font_manager.get_font(path).get_charmap())
    except (ValueError, OSError, RuntimeError):  # matplotlib lists fonts that are gone, or that it cannot draw
        return frozenset()


def _missing_code_points(text: str, families: Iterable[str]) -> set[int]:
    """Return the characters of `text` that none of the font families can draw."""
    lacking = set(map(ord, one_line(text)))
    for family in families:
        lacking -= _code_points_of(family)
    return lacking


def font_families(texts: Iterable[str]) -> list[str]:
    """Return matplotlib's font families, and then installed ones that have the characters which those lack."""
    families = list(matplotlib.rcParams["font.family"])
    lacking = _missing_code_points(" ".join(texts), families)
    regular = {font.name for font in font_manager.fontManager.ttflist if (font.weight, font.style) == (400, "normal")}
    # Last Resort has a box for every character. Sans-serif fonts go best with the default one.
    for family in sorted(regular, key=lambda name: ("Sans" not in name, name)):
        if lacking and not family.startswith("Last Resort") and lacking & _code_points_of(family):
            families.append(family)
            lacking -= _code_points_of(family)
    return families


def _width_in_inches(line: str, points: float) -> float:
    width = text_to_path.get_text_width_height_descent(line, font_manager.FontProperties(size=points), False)[0]
    return float(width) / _POINTS_AN_INCH


def fitted(text: str, inches: float, points: float, most_lines: int) -> str | None:
    """Return the whole of `text`, wrapped to a width and safe to draw, or None if it does not fit or lacks a font."""
    line = one_line(text)
    if not line or _missing_code_points(line, matplotlib.rcParams["font.family"]):
        return None
    for columns in range(min(len(line), _LONGEST_LINE), 0, -1):
        lines = textwrap.wrap(line, columns)
        if len(lines) > most_lines:
            break
        if all(_width_in_inches(each, points) <= inches for each in lines):
            # A dollar sign would start mathtext, and a leading underscore would hide a legend's entry.
            safe = "\n".join(lines).replace("$", r"\$")
            return f" {safe}" if safe.startswith("_") else safe
    return None
