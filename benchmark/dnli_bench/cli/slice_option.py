"""The option `--by`, which `score`, `compare`, `table` and `report` share."""

from typing import Annotated

import typer

from dnli_bench.errors import UsageError

ByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--by",
        metavar="GROUP",
        help="Also score slices of the items: by majority `label`, by `agreement`, by a field of --gold, or by "
        "`FILE:COLUMN` of a table with uids.",
    ),
]


def one_by(given: list[str] | None) -> str | None:
    """Return the one value of --by, if any. Several are refused, or the last would win without a word."""
    if not given:
        return None
    if len(given) > 1:
        raise UsageError("--by takes one way of slicing. Run the command once for each.")
    return given[0]


def files_of_by(given: list[str] | None) -> list[str]:
    """Return the files that --by may name, which no output may replace."""
    return [value[:at] for value in given or () for at, character in enumerate(value) if character == ":"]
