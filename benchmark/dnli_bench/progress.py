"""Notes and progress on stderr: a bar in a terminal, an occasional line in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dnli_bench.text import printable

_SECONDS_BETWEEN_LINES = 30


def is_main_process() -> bool:
    """Say whether this process prints and writes results. Under torchrun or accelerate, only the first does."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    """Print a message on stderr, unless this is one of the other processes of a distributed run."""
    if is_main_process():
        print(printable(message), file=sys.stderr, flush=True)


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
