"""The published JSON Schema of format 1, and holding a file to it."""

import json
from pathlib import Path

from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import Records
from dnli_bench.records.rows import Row
from dnli_bench.text import quoted

SCHEMA_FILE = Path(__file__).with_name("predictions-1.schema.json")


def hold_to_schema(records: Records, problems: Problems) -> list[Row]:
    """The rows, with a problem added for each that is not format 1 to the letter."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text(encoding="utf-8")))
    rows, previous = list(records.rows), 0
    for row in rows:
        fault = None
        if records.header is not None or row.line == previous or "\n" in row.raw:
            fault = "format 1 is JSON Lines, one item a line"
        elif error := next(validator.iter_errors(row.fields), None):
            lacks_values = error.validator == "anyOf"
            fault = 'it has no "probs", "logits" or "counts"' if lacks_values else quoted(error.message, 160)
        if fault:
            problems.add("Not format 1", place(records.name, row.line), f"{fault}. See `dnli-bench schema`.")
        previous = row.line
    return rows
