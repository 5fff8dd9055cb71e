"""One field's value as an id, a number, or a collection, whether it came from JSON or from a table's text."""

import ast
import math
import re
import unicodedata
import warnings
from typing import Any

from dnli_bench.records.problems import RowError
from dnli_bench.text import quoted

_NUMBER = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_LONGEST_COLLECTION = 100_000


def as_id(value: Any) -> str | None:
    """A name or an id as text; None if the field is empty or is no such thing."""
    if isinstance(value, str):
        return (value if value.isascii() else unicodedata.normalize("NFC", value)).strip() or None
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return None


def as_number(value: Any, field: str, *, is_count: bool = False) -> float:
    number = None
    if type(value) in (float, int):
        number = float(value) if abs(value) < 1.7e308 else math.nan
    elif isinstance(value, str):
        text = value.strip().replace("\u2212", "-")
        if is_count and _MAYBE_THOUSANDS.fullmatch(text):
            raise RowError("Not a number", f"{quoted(field)} has {quoted(text)}. Write counts with no separator.")
        digits = text.removesuffix("%").rstrip()
        if _NUMBER.fullmatch(digits):
            number = float(digits.replace(",", ".")) / (1 if digits == text else 100)
        elif text.casefold().lstrip("+-") in {"nan", "inf", "infinity"}:
            number = math.nan
    if number is None:
        found = "an empty value" if value in (None, "") else quoted(value)
        raise RowError("Not a number", f"{quoted(field)} has {found} where a number belongs. Fill it in.")
    if not math.isfinite(number):
        raise RowError("Not finite", f"{quoted(field)} has NaN or infinity. Predict this item again, in float32.")
    return number


def as_collection(value: Any) -> Any:
    """A list or dict that was written into a cell by Python, NumPy or JSON. Anything else comes back as it is."""
    if not (isinstance(value, str) and value.startswith(("[", "{", "(")) and len(value) < _LONGEST_COLLECTION):
        return value
    words = re.split(r"[\s,]+" if ", " in value or " " not in value else r"\s+", value[1:-1].strip())
    if value[0] == "[" and value[-1] == "]" and all(re.fullmatch(r"'[^' ,]*'|[^'\"\[\]{},]+", word) for word in words):
        return [word.strip("'") for word in words]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value, mode="eval")
        parsed = ast.literal_eval(tree)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value
    if isinstance(tree.body, ast.Dict):
        if len(tree.body.keys) != len(parsed):
            raise RowError("Repeated key", f"{quoted(value)} names a key twice. Keep the one you mean.")
        return {str(key): item for key, item in parsed.items()}
    return list(parsed) if isinstance(parsed, tuple) else parsed
