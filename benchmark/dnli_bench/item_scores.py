"""Writing the file of `score --per-item`, in the format that its name asks for."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dnli_bench.errors import UsageError
from dnli_bench.text import csv_table


def check_item_file(path: Path) -> None:
    """Refuse a name that promises a format which is not written."""
    if str(path) == "-" or path.suffix.casefold() in (".gz", ".parquet", ".tsv", ".xlsx"):
        raise UsageError("--per-item needs a file name that ends in .jsonl, .json or .csv.")


def format_items(rows: Sequence[Mapping[str, Any]], path: Path) -> str:
    """Return the rows as CSV or a JSON array if the name ends so, and else as JSON Lines."""
    suffix = path.suffix.casefold()
    if suffix == ".csv":
        header = list(dict.fromkeys(itertools.chain.from_iterable(rows)))  # tasks with other labels add columns
        return csv_table(header, ([row.get(key) for key in header] for row in rows))
    lines = [json.dumps(row, allow_nan=False) for row in rows]
    if suffix == ".json":
        return "[\n" + ",\n".join(lines) + "\n]\n"
    return "\n".join(lines) + "\n"
