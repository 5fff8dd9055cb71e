"""What users read: results on stdout, notes and progress on stderr, and the wording and escaping of both.

All printing goes through here, so that a user's text never acts as code in a terminal, in Markdown or in CSV.
"""

import csv
import io
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

# Control codes, lone surrogates, line separators, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_MARKDOWN = re.compile(r"[\\`*_\[\]|~$]|(?<=www)\.|:(?=//)|@")
_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Return the text with the control codes that a terminal would obey spelled out. Line ends stay."""
    return _UNPRINTABLE.sub(lambda found: found.group().encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Return the text as one printable line, with each run of white space made a single space."""
    return printable(" ".join(text.split()))


def quoted(value: object, width: int = 60) -> str:
    """Return a user's value in double quotes, cut to `width` characters so that it fits in a message."""
    text = printable(str(value)[: width + 1]).replace("\n", "\\n")
    return f'"{text[:width]}…"' if len(text) > width else f'"{text}"'


def some(values: Sequence[object], shown: int = 5) -> str:
    """Return the first `shown` values, quoted and joined by commas, with a count of the rest."""
    more = f" and {len(values) - shown:,} more" if len(values) > shown else ""
    return ", ".join(quoted(value) for value in values[:shown]) + more


def listed(names: Sequence[str]) -> str:
    """Join names as a sentence does: "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 item" or "1,499 items"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def markdown_text(text: str) -> str:
    """Return the text on one line, escaped so that Markdown makes no markup, link or mention of it."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. The cells must be Markdown already: pass users' text through `markdown_text`."""
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _csv_cell(value: object) -> object:
    """Return a value as CSV holds it: a boolean in lower case, and text on one line and safe in a spreadsheet."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = one_line(value)
    if text.startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV in which text that a spreadsheet would run as a formula has a leading apostrophe."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([*map(_csv_cell, row)] for row in [header, *rows])
    return out.getvalue()


def is_main_process() -> bool:
    """Say whether this process prints and writes results. Under torchrun or accelerate, only the first does."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    """Print a message on stderr, unless this is one of the other processes of a distributed run."""
    if is_main_process():
        print(printable(message), file=sys.stderr, flush=True)


def say(text: str = "", end: str = "\n") -> None:
    """Print a result on stdout, with any control codes spelled out."""
    print(printable(text), end=end)


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on a line of stderr, after any results that are waiting to be written."""
    sys.stdout.flush()
    for warning in warnings:
        note(f"warning: {one_line(warning)}")


def print_json(value: object) -> None:
    """Print a value as JSON, which is ASCII with no control codes."""
    print(json.dumps(value, indent=2, allow_nan=False))


def _markdown_cell(cell: str) -> str:
    """Escape a cell for Markdown, unless it is only figures, whose brackets are safe and read better bare."""
    return cell if set(cell) <= set("0123456789.,+-[] ") else markdown_text(cell)


def table_text(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table laid out for the terminal. The header and the cells are plain text."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")  # a figure may wrap, but is never cut short
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200, emoji=False, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return captured.get()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, markdown: bool = False) -> None:
    """Print a table for the terminal, or in Markdown. The header and the cells are plain text, and are escaped here."""
    if markdown:
        say(markdown_table([*map(_markdown_cell, header)], ([*map(_markdown_cell, row)] for row in rows)))
    else:
        say(table_text(header, rows), end="")


def duration(seconds: float) -> str:
    """Return a length of time as a whole number in a unit that suits it, such as "3 min"."""
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show the progress of a job of size `total`. The function that is yielded takes the amount just finished."""
    if sys.stderr.isatty() and is_main_process():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            job = bar.add_task(escape(printable(description)), total=total)
            yield lambda amount: bar.advance(job, amount)
        return

    start = last_line_at = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_line_at
        done += amount
        now = time.monotonic()
        if now - last_line_at > _SECONDS_BETWEEN_LINES and 0 < done < total:
            last_line_at = now
            note(f"{description}: {done / total:.0%}, about {duration((now - start) * (total / done - 1))} left")

    yield advance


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
