"""What every plot needs from matplotlib: colours, panels, fonts and room for users' text, and saving."""

import base64
import functools
import io
import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

from dnli_bench.io.messages import one_line

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS: tuple[str, ...] = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Then some of Paul Tol's, for those who compare more systems.
COLOURS += ("#332288", "#999933", "#882255", "#44AA99", "#661100", "#AA4499")

MARK = "dnli-bench"
"""What every saved figure holds, by which a later run knows that it may replace the file."""

# No date, so that the same figure gives the same bytes.
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": MARK},
    "svg": {"Creator": MARK, "Date": None},
    "pdf": {"Creator": MARK, "CreationDate": None},
}
_POINTS_AN_INCH = 72
_LONGEST_LINE = 80


def colour(index: int) -> str:
    """Return the colour of the system with this index. The colours repeat when they run out."""
    return COLOURS[index % len(COLOURS)]


def panels(count: int = 1, width: float = 6.4, height: float = 3.6, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` axes, with `columns` to a row. `width` and `height` are of each, in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


@dataclass(frozen=True)
class Chart:
    """A figure with its caption. `key` holds the caption's sentences that say what any stand-in names mean."""

    name: str
    caption: str
    figure: Figure
    dpi: int = 130
    key: tuple[str, ...] = ()

    def saved(self, format: str) -> bytes:
        """Return the figure as the bytes of a png, svg or pdf file. The same figure always gives the same bytes."""
        out = io.BytesIO()
        # Publishers refuse the Type 3 fonts that a PDF would get by default.
        with matplotlib.rc_context({"svg.hashsalt": "dnli-bench", "pdf.fonttype": 42}):
            self.figure.savefig(out, format=format, dpi=self.dpi, metadata=_METADATA.get(format))
        return out.getvalue()

    @property
    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.saved("png")).decode()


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
