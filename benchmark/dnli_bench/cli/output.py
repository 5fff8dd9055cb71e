"""Results to stdout in the chosen format, warnings to stderr."""

import importlib.util
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from dnli_bench.errors import UnavailableError
from dnli_bench.progress import note
from dnli_bench.text import markdown_table, markdown_text, one_line, printable

_EXTRAS = {
    "analysis": ("scipy", "matplotlib", "sklearn"),
    "llm": ("openai",),
    "baselines": ("scipy", "torch", "transformers", "accelerate", "datasets"),
}


def has_extra(extra: str) -> bool:
    return all(importlib.util.find_spec(module) for module in _EXTRAS[extra])


def require_extra(extra: str, what: str) -> None:
    if not has_extra(extra):
        raise UnavailableError(
            f'{what} needs the {extra} extra. In the dnli-bench folder, run: pip install ".[{extra}]"'
        )


def say(text: str = "") -> None:
    print(printable(text))


def warn(warnings: Iterable[str]) -> None:
    sys.stdout.flush()
    for warning in warnings:
        note(f"warning: {one_line(warning)}")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, markdown: bool = False) -> None:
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
    """An interval's brackets are safe as they are, and easier to read so."""
    return cell if set(cell) <= set("0123456789.,+-[] ") else markdown_text(cell)
