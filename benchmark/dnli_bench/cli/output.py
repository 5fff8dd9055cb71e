"""Printing results on stdout, and warnings on stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from dnli_bench.extras import require_extra as require_extra
from dnli_bench.progress import note
from dnli_bench.text import markdown_table, markdown_text, one_line, printable


def say(text: str = "") -> None:
    """Print a result on stdout, with any control codes spelled out."""
    print(printable(text))


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on a line of stderr, after any results that are waiting to be written."""
    sys.stdout.flush()
    for warning in warnings:
        note(f"warning: {one_line(warning)}")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, markdown: bool = False) -> None:
    """Print a table for the terminal, or in Markdown. The cells are plain text, and are escaped here."""
    if markdown:
        print(markdown_table(header, ([_markdown_cell(cell) for cell in row] for row in rows)))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")  # a figure may wrap, but is never cut short
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200, emoji=False).print(table)


def _markdown_cell(cell: str) -> str:
    """Escape a cell for Markdown, unless it is only figures, whose brackets are safe and read better bare."""
    return cell if set(cell) <= set("0123456789.,+-[] ") else markdown_text(cell)
