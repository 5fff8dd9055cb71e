"""Checking a settings file, such as a task file or a recipe, against its JSON Schema."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnli_bench.text import quoted, some


def fault_in(table: Mapping[str, Any], schema: Path) -> str | None:
    """Say what is wrong with `table` and how to mend it, or return None.

    The "description" of each rule in the schema completes the sentence "Make it …".
    """
    import jsonschema

    # Unlike JSON, TOML tells 2.0 from 2, and has NaN and infinity.
    types = jsonschema.Draft202012Validator.TYPE_CHECKER.redefine_many(
        {
            "integer": lambda _, value: type(value) is int,
            "number": lambda _, value: type(value) is int or (type(value) is float and math.isfinite(value)),
        }
    )
    validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    error = next(validator(json.loads(schema.read_bytes())).iter_errors(table), None)
    if error is None:
        return None
    path = [step for step in error.absolute_path if isinstance(step, str)]
    if error.validator in ("required", "dependentRequired"):
        return f"it lacks a key: {error.message}. Add it."
    if error.validator == "additionalProperties":
        known = list(error.schema["properties"])
        unknown = next(key for key in error.instance if key not in known)
        where = f" in [{path[-1]}]" if path else ""
        return f"there is no key {quoted(unknown)}{where}. The keys are {some(known, 30)}."
    key = f"{path[-1]} in [{path[0]}]" if len(path) > 1 else path[0]
    value = quoted(error.instance) if str(error.instance).strip() else "empty"
    return f"{key} is {value}. Make it {error.schema['description']}."
