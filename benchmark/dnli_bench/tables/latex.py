"""A table as LaTeX that pdflatex compiles with booktabs and no other package."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from dnli_bench.tables.figures import Tabulation
from dnli_bench.tables.panels import LEVEL_MARK, Cell, Panel, Row, caption
from dnli_bench.text import one_line

_SIGNS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "–": "--",
    "—": "---",
    "’": "'",
    "µ": r"$\mu$",
    LEVEL_MARK: r"$\dagger$",
}
_SIGNS |= {
    letter: f"\\{name}{{}}" for letter, name in zip("ßøØłŁæÆ", ("ss", "o", "O", "l", "L", "ae", "AE"), strict=True)
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_SIGNS |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)}
_SIGNS |= {letter: f"$\\{_SIGNS[letter.lower()][2:].capitalize()}" for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_LONG_NAME = 24
_CHARACTERS_IN_A_COLUMN = 48  # of a two-column paper, in small type


def _latex_character(character: str) -> str | None:
    """Return the LaTeX for one character, or None if pdflatex cannot set it."""
    if character in _SIGNS or character.isascii():
        return _SIGNS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return None


def _normalised(text: str) -> str:
    """Return the text on one line, with each letter and its accent composed into one character."""
    return unicodedata.normalize("NFC", one_line(text))


def lacks_glyphs(text: str) -> bool:
    """Say whether the text has a character that pdflatex cannot set."""
    return any(_latex_character(character) is None for character in _normalised(text))


def latex_text(text: str, may_break_after: str = "") -> str:
    """Return plain text escaped for LaTeX. A character that pdflatex cannot set becomes its code point.

    A line may break after each of the characters in `may_break_after`.
    """
    clean, parts = _normalised(text), []
    for character, following in itertools.zip_longest(clean, clean[1:]):
        parts.append(_latex_character(character) or f"[U+{ord(character):04X}]")
        if character == "-" == following:
            parts.append("{}")  # or two hyphens would be a dash
        if character in may_break_after:
            parts.append(r"\allowbreak{}")
    return "".join(parts)


def _latex_cell(cell: Cell) -> str:
    value = re.sub("^-", "$-$", cell.value).replace("–", "--")
    if cell.is_best:
        value = rf"\textbf{{{value}}}"
    scripts = rf"_{{\pm{cell.sd}}}" if cell.sd else ""
    if cell.is_level:
        scripts += r"^{\dagger}"
    return f"{value}${scripts}$" if scripts else value


def _latex_interval(cell: Cell) -> str:
    return rf"{{\scriptsize {cell.interval.replace('-', '$-$')}}}" if cell.interval else ""


def _latex_name(name: str) -> str:
    """Return a system's name as the first cell of its row. A long name wraps."""
    if len(name) > _LONG_NAME:
        return rf"\parbox[t]{{11em}}{{\raggedright {latex_text(name, '_/.')}\strut}}"
    if name.startswith(("[", "*")):  # after the \\ of the row above, these would be read as its argument
        return "{}" + latex_text(name)
    return latex_text(name)


def _panel_lines(panel: Panel, width: int, with_runs: bool) -> list[str]:
    """Return the lines of one panel inside a tabular that has `width` columns of figures."""

    def line(name: str, runs: object, cells: Sequence[str]) -> str:
        start = [name, str(runs or "")] if with_runs else [name]
        return " & ".join([*start, *cells, *[""] * (width - len(cells))]) + r" \\"

    def block(rows: Sequence[Row]) -> list[str]:
        lines = [r"\midrule"] if rows else []
        for row in rows:
            lines.append(line(_latex_name(row.name), row.runs, [*map(_latex_cell, row.cells)]))
            if any(cell.interval for cell in row.cells):
                lines.append(line("", None, [*map(_latex_interval, row.cells)]))
        return lines

    leading = 2 if with_runs else 1
    spans, rules, column = [], [], leading + 1
    for title, headings in panel.groups:
        spans.append(rf"\multicolumn{{{len(headings)}}}{{c}}{{{latex_text(title)}}}")
        rules.append(rf"\cmidrule(lr){{{column}-{column + len(headings) - 1}}}")
        column += len(headings)
    return [
        " & " * leading + " & ".join(spans) + r" \\",
        " ".join(rules),
        line("System", "Runs", [*map(latex_text, panel.headings)]),
        *block(panel.systems),
        *block(panel.references),
    ]


def _fits_a_column(panel: Panel, with_runs: bool) -> bool:
    """Estimate, from its number of characters, whether a panel fits one column of a two-column paper."""
    rows = panel.systems + panel.references
    names = min(_LONG_NAME, max(len(row.name) for row in rows))
    figures = 0
    for place, heading in enumerate(panel.headings):
        cells = [row.cells[place] for row in rows]
        figures += max(len(heading), *(max(len(str(cell)), len(cell.interval)) for cell in cells))
    runs = 6 if with_runs else 0
    return names + runs + max(figures, sum(len(title) for title, _ in panel.groups)) <= _CHARACTERS_IN_A_COLUMN


def latex_table(table: Tabulation, panels: Sequence[Panel]) -> str:
    """Return a float that holds all the panels and the caption. It spans both columns of a page if it must."""
    width, with_runs = max(len(panel.headings) for panel in panels), len(set(table.runs.values())) > 1
    environment = "table" if all(_fits_a_column(panel, with_runs) for panel in panels) else "table*"
    body = [line for panel in panels for line in (r"\toprule", *_panel_lines(panel, width, with_runs))]
    signature = latex_text(table.signature, may_break_after="|,:")
    lines = [
        r"% Needs \usepackage{booktabs}",
        f"% {table.signature}",
        rf"\begin{{{environment}}}[t]",
        rf"\centering\small\setlength{{\tabcolsep}}{{{3 if environment == 'table' else 5}pt}}",
        rf"\begin{{tabular}}{{@{{}}l{'c' if with_runs else ''}{'l' * width}@{{}}}}",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{latex_text(caption(table, 'Bold'))} Signature: {signature}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines)
