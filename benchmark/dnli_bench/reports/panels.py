"""A table's figures laid out in rows and columns, with its caption: what the terminal, Markdown and LaTeX share.

A table as LaTeX that pdflatex compiles with booktabs and no other package.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dnli_bench.io.messages import listed, one_line
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.reports.figures import HUMAN, PAPER, Figure, SliceFigures, Tabulation, TaskFigures, papers_best
from dnli_bench.scoring.slices import TOO_SMALL_NOTE

LEVEL_MARK = "†"
_MOST_COLUMNS_WITH_SD, _MOST_COLUMNS = 4, 6  # what a page of a paper takes beside the names


@dataclass(frozen=True)
class Cell:
    """One figure as text. `interval` is empty where it is not to be shown."""

    value: str
    sd: str = ""
    is_best: bool = False
    is_level: bool = False
    interval: str = ""

    def __str__(self) -> str:
        text = f"{self.value} ± {self.sd}" if self.sd else self.value
        return f"{text} {LEVEL_MARK}" if self.is_level else text


@dataclass(frozen=True)
class Row:
    """One line of a panel. `runs` is None for a row of quoted figures, such as Human."""

    name: str
    runs: int | None
    cells: list[Cell]


@dataclass(frozen=True)
class Panel:
    """Tasks side by side. `groups` has each one's title and the headings of its columns."""

    groups: list[tuple[str, list[str]]]
    systems: list[Row]
    references: list[Row]

    @property
    def headings(self) -> list[str]:
        return [heading for _, headings in self.groups for heading in headings]

    @property
    def header(self) -> list[str]:
        """The headings of all columns in one row, for formats that cannot span them."""
        if len(self.groups) == 1:
            return [self.groups[0][0], "Runs", *self.headings]
        return ["System", "Runs", *(f"{title} {each}" for title, headings in self.groups for each in headings)]


def _cell(figure: Figure | None, digits: int, with_interval: bool) -> Cell:
    """Format a system's figure. `figure` is None if the system does not cover the task."""
    if figure is None:
        return Cell("–")
    if figure.value is None:
        return Cell("undefined")
    sd = "" if figure.sd is None else f"{figure.sd:.{digits}f}"
    interval = f"[{figure.ci[0]:z.{digits}f}, {figure.ci[1]:z.{digits}f}]" if figure.ci and with_interval else ""
    return Cell(f"{figure.value:z.{digits}f}", sd, figure.best, figure.level_with_best and not figure.best, interval)


def _quoted_cell(value: float | None, digits: int) -> Cell:
    """Format a figure that is quoted from a paper, with no more decimals than the paper gives."""
    if value is None:
        return Cell("–")
    published_digits = 2 if round(value, 2) == value else 4
    return Cell(f"{value:.{min(digits, published_digits)}f}")


def panel_of(table: Tabulation, tasks: Sequence[TaskFigures], with_intervals: bool = False) -> Panel:
    """Lay out some tasks side by side, with a row for each system or reference that covers any of them."""
    digits = table.digits
    columns = [(each, metric) for each in tasks for metric in each.metrics]
    systems = [
        Row(name, runs, [_cell(each.systems.get(name, {}).get(key), digits, with_intervals) for each, key in columns])
        for name, runs in table.runs.items()
        if any(name in each.systems for each in tasks)
    ]
    references = [
        Row(name, None, [_quoted_cell(each.references.get(name, {}).get(metric), digits) for each, metric in columns])
        for name in (PAPER, HUMAN)
        if any(name in each.references for each in tasks)
    ]
    titles = [f"{each.title} (PARTIAL, n = {len(each.items):,})" if each.partial else each.title for each in tasks]
    groups = [
        (title, [METRICS[key].heading for key in each.metrics]) for title, each in zip(titles, tasks, strict=True)
    ]
    return Panel(groups, systems, references)


def slice_panel(table: Tabulation, task: TaskFigures, part: SliceFigures) -> Panel:
    """Lay out one slice. Its figures have their intervals, since a slice's are much wider than the whole task's."""
    size = f"n = {part.n:,}, too small" if part.too_small else f"n = {part.n:,}"
    as_task = replace(task, title=f"{task.title}: {part.name} ({size})", partial=False, systems=part.systems)
    return panel_of(table, [replace(as_task, references={})], with_intervals=True)


def panels_of(table: Tabulation, wide: bool | None) -> list[Panel]:
    """Return the tasks in one wide panel or in one each, followed by a panel for each slice.

    If `wide` is None, the tasks share a panel if that fits a page.
    """
    if wide is None:
        most = _MOST_COLUMNS_WITH_SD if max(table.runs.values()) > 1 else _MOST_COLUMNS
        wide = sum(len(each.metrics) for each in table.tasks) <= most
    panels = [panel_of(table, table.tasks)] if wide else [panel_of(table, [each]) for each in table.tasks]
    return panels + [slice_panel(table, task, part) for task in table.tasks for part in task.slices]


def _about_marks(table: Tabulation, best_mark: str) -> list[str]:
    """Return the caption's sentences on the marks for the best system and for those level with it."""
    counts, sentences = set(table.runs.values()), []
    sets = [each.systems for each in table.tasks] + [part.systems for each in table.tasks for part in each.slices]
    if any(figure.best for figures in sets for row in figures.values() for figure in row.values()):
        test = "a t-test over items" if counts == {1} else "a t-test over items and runs"
        sentences.append(
            f"{best_mark} marks the best system, and {LEVEL_MARK} any that {test} cannot tell from it "
            "(5%, with Holm's correction)."
        )
        if table.slicing:
            sentences.append("The correction spans a task's slices.")
        if 1 in counts:
            sentences.append("A single run hides the spread over seeds.")
    if table.saw_votes:
        ending = ", and so cannot be marked as the best" if table.unranked else ""
        sentences.append(f"{listed(table.saw_votes)} may have been fitted on votes of this split{ending}.")
    return sentences


def _about_references(table: Tabulation) -> list[str]:
    """Return the caption's sentences on the rows that are quoted from the paper."""
    methods: dict[str, list[str]] = {}
    for each in table.tasks:
        if PAPER in each.references:
            methods.setdefault(papers_best(each.task.name), []).append(each.title)
    sentences = []
    if methods:
        which = [*methods] if len(methods) == 1 else [f"{', '.join(on)}: {method}" for method, on in methods.items()]
        sentences.append(f"{PAPER} is that paper's best method, as reported ({'; '.join(which)}).")
    if any(HUMAN in each.references for each in table.tasks):
        sentences.append("Human is its authors' estimate." if methods else f"Human is the estimate of {PAPER}.")
    return sentences


def notes_on(table: Tabulation, best_mark: str) -> list[str]:
    """Return the sentences that explain a table's marks, reference rows and slices."""
    sentences = [*_about_marks(table, best_mark), *_about_references(table)]
    if table.slicing:
        sentences.append(table.slicing.meaning)
    if any(part.too_small for each in table.tasks for part in each.slices):
        sentences.append(TOO_SMALL_NOTE)
    return sentences


def caption(table: Tabulation, best_mark: str) -> str:
    """Return the table's caption as plain text, without the signature."""
    counts, opening = set(table.runs.values()), f"Results on the {table.split} split"
    if counts != {1}:
        opening += ": mean ± standard deviation over " + (f"{max(counts)} runs" if len(counts) == 1 else "runs")
    sentences = [f"{opening}.", *notes_on(table, best_mark)]
    if table.slicing:
        sentences.append("Brackets are 95% bootstrap intervals over items.")
    return " ".join(sentences)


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
