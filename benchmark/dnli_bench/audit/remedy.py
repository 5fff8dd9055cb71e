"""The remedy that an audit suggests: the commands that make and check a split with no annotator on two sides."""

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dnli_bench.audit.copying import suffix_of
from dnli_bench.audit.disjoint_split import PARTS
from dnli_bench.audit.inputs import InputFile
from dnli_bench.audit.overlap import Overlap
from dnli_bench.errors import InputError


@dataclass(frozen=True)
class Remedy:
    """Shell commands that split this very data and check the result, and the `advice` that goes with them.

    There is no command where something stands in the way, or where the data `is_split` in that way already.
    """

    commands: list[str]
    advice: str
    is_split: bool = False


def remedy_for(
    files: Sequence[InputFile], shared: Sequence[Overlap], data: Sequence[str], flags: Sequence[str], beside: Path
) -> Remedy:
    """Return the remedy for files whose splits have `shared` writers. The parts go into a new folder in `beside`.

    `data` and `flags` are the audit's own arguments.
    """
    if shared and not any(overlap.shared_examples for overlap in shared):
        advice = (
            "These splits share no writer already, so a score on one of them cannot come from having trained on its "
            "writers in another. Keep them. Findings are about the data as a whole, and no split changes them."
        )
        return Remedy([], advice, is_split=True)
    if not all(file.is_stored for file in files):
        return Remedy([], "The data came through a pipe. Save it to a file, and give that to `dnli-bench audit-split`.")
    try:
        suffix = suffix_of(files)
    except InputError as error:
        return Remedy([], f"`dnli-bench audit-split` cannot split this data as it is. {error}")
    names = itertools.chain(["splits"], (f"splits-{number}" for number in itertools.count(2)))
    folder = next(beside / name for name in names if not (beside / name).exists())
    has_dev = len({name for file in files for name in file.annotators}) > 2
    parts = [str(folder / f"{part}{suffix}") for part in PARTS if has_dev or part != "dev"]

    def command(name: str, paths: Sequence[str], *options: str) -> str:
        safe = [f"./{path}" if path.startswith("-") else path for path in paths]
        return shlex.join(["dnli-bench", name, *safe, *flags, *options])

    sizes = "80,10,10" if has_dev else "80,0,20"
    commands = [command("audit-split", data, "--sizes", sizes, "-o", str(folder)), command("audit-overlap", parts)]
    advice = "Split the data so that nobody writes for two parts, then check the parts. Run these where the audit ran."
    if not shared:
        advice += " If this is one part of a split already, give all its parts to `dnli-bench audit-overlap` instead."
    return Remedy(commands, advice)
