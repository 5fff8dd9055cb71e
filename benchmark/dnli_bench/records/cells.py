"""Reading one field's value as a name, a number or a collection, whether it came from JSON or from a table's text."""

import ast
import json
import math
import re
import unicodedata
import warnings
from typing import Any

from dnli_bench.records.problems import NoAnswerError, RowError
from dnli_bench.text import quoted

_NUMBER = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+|-?[0-9](?:\.[0-9]+)?[eE]\+0[0-9]")  # as pandas and numpy.savetxt write 2
_TO_ASCII = str.maketrans(  # full-width letters and digits, the minus sign, the no-break space
    {chr(code + 0xFEE0): chr(code) for code in range(128) if chr(code).isalnum()} | {"\u2212": "-", "\xa0": " "}
)
_NULLS = {"", "nan", "NaN", "null", "NULL", "<NA>", "#N/A"}
_LONGEST_COLLECTION = 1_000_000

# How NumPy, torch and TensorFlow print a value: np.float64(0.5), tensor([0.5, 0.5], device='cuda:0').
_CALL = r"(?:(?:np|numpy|torch|tf)\.)?(?:float[0-9]*|u?int[0-9]*|str_|bool_|[tT]ensor|[aA]rray)\("
_STARTS_WRAPPED = re.compile(_CALL)
_WRAPPED = re.compile(rf"\b{_CALL}([^()]*)\)")
_KEYWORD = re.compile(r",\s*(?:device|dtype|grad_fn|requires_grad|shape)=(?:\([^()]*\)|[^,()]*)")
_BARE_WORD = re.compile(r"(?<=[\s:,\[(])-?(?:inf|nan)(?=\s*[,\]})])")


def as_id(value: Any) -> str | None:
    """Return a text or a whole number as an id, or None if the value is empty or of another kind."""
    if isinstance(value, str):
        return (value if value.isascii() else unicodedata.normalize("NFC", value)).strip() or None
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return None


def is_null(value: Any) -> bool:
    """Return whether a value is what JSON, pandas or a spreadsheet writes for no value.

    "NA" and "None" may be names, so they are not null.
    """
    return value is None or value != value or (isinstance(value, str) and value.strip() in _NULLS)


def as_name(value: Any) -> str | None:
    """Return a vote or an annotator as text, or None if the value is null or no name.

    A data frame with gaps turns 11 into 11.0, which is still "11".
    """
    if is_null(value):
        return None
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float and not value.is_integer():
        return str(value)
    if (name := as_id(value)) is None:
        return None
    name = name.translate(_TO_ASCII)
    if whole := _WHOLE.fullmatch(name):
        return whole[1] or f"{float(name):.15g}"
    return name


def as_vote(value: Any) -> str | None:
    """Return a value as `as_name` does, but keep a text such as "null", which the user may have declared a label."""
    return as_name(value) or (as_id(value) if isinstance(value, str) else None)


def as_compared(text: object) -> str:
    """Return a text without what differs between copies of it: spacing, and how letters are composed."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split())


def _unwrapped(text: str) -> str:
    """Return a text without the calls that NumPy and torch print around values: "np.float64(0.5)" becomes "0.5"."""
    if "(" not in text or not _STARTS_WRAPPED.search(text):
        return text
    return _WRAPPED.sub(r"\1", _WRAPPED.sub(r"\1", _KEYWORD.sub("", text))).strip()


def number_in(value: Any) -> float | None:
    """Return the number that a value holds or spells, finite or not, or None if there is none."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value) if abs(value) < 1.7e308 else math.nan
    if not isinstance(value, str):
        return None
    text = _unwrapped(value).strip().translate(_TO_ASCII)
    digits = text.removesuffix("%").rstrip()
    if _NUMBER.fullmatch(digits):
        return float(digits.replace(",", ".")) / (1 if digits == text else 100)
    return float(text) if re.fullmatch(r"(?ai)[+-]?(?:nan|inf|infinity)", text) else None


def as_number(value: Any, field: str, kind: str = "probs") -> float:
    """Return the number in a value of `field`, or raise RowError.

    It must be finite, except that it may be minus infinity where `kind` is a kind of logarithm.
    """
    if kind == "counts" and isinstance(value, str) and _MAYBE_THOUSANDS.fullmatch(value.strip()):
        raise RowError("Not a number", f"{quoted(field)} has {quoted(value)}. Write counts with no separator.")
    number, is_logarithm = number_in(value), kind in ("logits", "log_probs")
    if value is None or value == "":
        remedy = "Fill it in (the logarithm of 0 is -Infinity)" if is_logarithm else "Fill it in"
        raise NoAnswerError("Not a number", f"{quoted(field)} has an empty value where a number belongs. {remedy}.")
    if number is None:
        raise RowError("Not a number", f"{quoted(field)} has {quoted(value)} where a number belongs. Fill it in.")
    if not (math.isfinite(number) or (is_logarithm and number < 0)):
        raise NoAnswerError("Not finite", f"{quoted(field)} has NaN or infinity. Predict this item again, in float32.")
    return number


def _dict_without_repeats(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Return an object's pairs as a dict, or raise RowError if a key is repeated."""
    fields = {str(key): item for key, item in pairs}
    if len(fields) < len(pairs):
        raise RowError("Repeated key", f"{quoted(pairs)} names a key twice. Keep the one you mean.")
    return fields


def _from_python(node: ast.expr) -> Any:
    """Return what `ast.literal_eval` would, but with lists for tuples, and an error for a repeated key."""
    if isinstance(node, ast.Dict):
        keys = [_from_python(key) for key in node.keys if key]
        return _dict_without_repeats(list(zip(keys, map(_from_python, node.values), strict=True)))
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_from_python, node.elts))
    return ast.literal_eval(node)


def as_collection(value: Any) -> Any:
    """Return the list or dict that Python, NumPy, torch or JSON wrote into a cell. Any other value stays as it is."""
    if not isinstance(value, str) or len(value) > _LONGEST_COLLECTION or not value.endswith(("]", "}", ")")):
        return value
    text = _unwrapped(value)
    if not text.startswith(("[", "{", "(")):
        return value
    is_batch_of_one = text.startswith("[[") and text.count("[") == 2
    inside = text[2:-2] if is_batch_of_one else text[1:-1]
    separator = r"[\s,]+" if ", " in text or " " not in text else r"\s+"  # NumPy prints no commas
    words = re.split(separator, inside.strip())
    if text[0] == "[" and text[-1] == "]" and all(re.fullmatch(r"'[^' ,]*'|[^'\"\[\]{},]+", word) for word in words):
        return [None if word in ("None", "null") else word.strip("'") for word in words]
    try:
        if '"' in text and text.count("[") + text.count("{") < 500 and "'" not in text[:4]:
            return json.loads(text, object_pairs_hook=_dict_without_repeats)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return _from_python(ast.parse(_BARE_WORD.sub(r"'\g<0>'", text), mode="eval").body)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value
