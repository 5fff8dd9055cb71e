"""The options that the three audit commands share."""

from enum import StrEnum
from typing import Annotated, Any

import typer


class AuditFormat(StrEnum):
    table = "table"
    json = "json"


def column_option(flag: str, help: str) -> Any:
    """Return an option that the help shows under "Columns"."""
    return typer.Option(flag, help=help, rich_help_panel="Columns")


Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="`openbookqa`, or your files.")]
Annotator = Annotated[str | None, column_option("--annotator", "The column that says who wrote each row.")]
AnnotatorMap = Annotated[str | None, column_option("--annotators", "A file that maps example ids to annotators.")]
IdColumn = Annotated[str | None, column_option("--id", "The column to join --annotators on.")]
SkipUnknown = Annotated[bool, column_option("--skip-unknown", "Leave out rows with no annotator.")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31)]
Format = Annotated[AuditFormat, typer.Option("--format")]
