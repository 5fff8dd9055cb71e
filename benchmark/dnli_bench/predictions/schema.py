"""The published JSON Schema of format 1, and holding a file to it."""

import json
from pathlib import Path

import orjson

from dnli_bench.records.decoding import PathLike, name_of, read_bytes
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.reading import Records, records_from
from dnli_bench.records.rows import Expected
from dnli_bench.text import quoted

SCHEMA_FILE = Path(__file__).with_name("predictions-1.schema.json")


def read_format_1(path: PathLike, expected: Expected, problems: Problems) -> Records:
    """Return what `read_records` does, with a problem added for each line that is not format 1 to the letter."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text(encoding="utf-8")))
    name, (data, digest) = name_of(path), read_bytes(path)
    for number, line in enumerate(data.removesuffix(b"\n").split(b"\n") if data else (), 1):
        try:
            error = next(validator.iter_errors(orjson.loads(line)), None)
        except orjson.JSONDecodeError:
            fault = "format 1 is JSON Lines: one JSON object on every line, in UTF-8 with no byte-order mark"
        else:
            if error is None:
                continue
            if not line.lstrip().startswith(b"{"):
                fault = "format 1 is JSON Lines, one item a line"
            elif error.validator == "anyOf":
                fault = 'it has no "probs", "logits" or "counts"'
            else:
                fault = quoted(error.message, 160)
        problems.add("Not format 1", place(name, number), f"{fault}. See `dnli-bench schema`.")
    return records_from(name, data, expected, problems, digest)
