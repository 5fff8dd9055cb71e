"""Finding a row's uid and its spread over labels, under any usual name. Predictions and custom gold share this."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnli_bench.records.cells import as_collection, as_id, as_number
from dnli_bench.records.labels import label_index, label_number, usual_label
from dnli_bench.records.problems import RowError
from dnli_bench.records.rows import KEY, VALUE, plain
from dnli_bench.text import quoted, some

SUM_TOLERANCE = 0.02 + 1e-9

UID_FIELDS = ("uid", "pairid", "pair_id", "id", "item_id", "example_id", "guid")
_KINDS = {
    "probs": ("probs", "probabilities", "predicted_probabilities", "predicted_probs", "pred_probs", "prob", "proba"),
    "logits": ("logits", "logit", "predicted_logits", "log_probs", "logprobs"),
    "counts": ("counts", "count"),
}
KIND_OF_FIELD = {name: kind for kind, names in _KINDS.items() for name in names}
_KIND_OF_AFFIX = KIND_OF_FIELD | {"p": "probs", "probability": "probs", "score": "probs", "votes": "counts"}
_AFFIX = "|".join(sorted(_KIND_OF_AFFIX, key=len, reverse=True))
_PREFIXED = re.compile(rf"({_AFFIX})(?:_|(?=[0-9]))(.+)")
_SUFFIXED = re.compile(rf"(.+?)_({_AFFIX})")


class Spread(NamedTuple):
    """`names` is None for a plain list.

    `values` sum to 1, except for the kind "score"; `total` is the sum as written.
    """

    kind: str
    names: tuple[str, ...] | None
    values: Sequence[float]
    total: float


@dataclass(frozen=True)
class Field:
    """Where a row keeps one spread: in a single field, or in a column for each of `names`."""

    kind: str
    keys: tuple[str, ...]
    names: tuple[str, ...] | None = None


def uid_key(keys: Sequence[str]) -> str | None:
    """The unnamed first column, pandas' index, serves only where nothing else does."""
    by_name = {plain(key): key for key in keys if key != KEY}
    named = next((by_name[name] for name in UID_FIELDS if name in by_name), None)
    if KEY in keys and (named is None or plain(named) != "uid"):
        return KEY
    return "" if named is None and "" in keys else named


def read_uid(fields: Mapping[str, Any], key: str | None) -> str:
    uid = None if key is None else as_id(fields[key])
    if uid is None:
        raise RowError("No uid", f'the item has no "uid" (its fields: {some(list(fields), 8)}). Add it, as text.')
    if KEY in fields and key != KEY and fields[KEY].strip() != uid and not fields[KEY].isdigit():
        raise RowError("Two uids", f'it is filed under {quoted(fields[KEY])}, but its "uid" is {quoted(uid)}. Fix one.')
    return uid


def label_column(key: str, labels: Sequence[str] = ()) -> tuple[str, str, str] | None:
    """(affix, kind, label) for a column such as `entailment`, `prob_neutral` or `LABEL_2`."""
    name = plain(key)
    if label_index(key, labels) is not None or usual_label(key) or label_number(key) is not None:
        return "", "probs", key
    if found := _PREFIXED.fullmatch(name):
        negative = key.endswith(f"_-{found[2]}")
        return found[1], _KIND_OF_AFFIX[found[1]], "-" * negative + found[2]
    if (found := _SUFFIXED.fullmatch(name)) and name not in KIND_OF_FIELD:
        return found[2], _KIND_OF_AFFIX[found[2]], found[1]
    return None


def named_fields(keys: Sequence[str], kinds: Mapping[str, str]) -> list[Field]:
    """In the order of `kinds`."""
    return [Field(kind, (key,)) for name, kind in kinds.items() for key in keys if plain(key) == name and key != VALUE]


def column_fields(keys: Sequence[str], labels: Sequence[str] = ()) -> list[Field]:
    """Each group of two or more columns that hold one label apiece."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for key in keys:
        # "hyp1" beside "obs1" is a sentence, not a probability.
        is_text = plain(key).startswith("hyp") and any(plain(other).startswith("obs") for other in keys)
        if not is_text and (column := label_column(key, labels)):
            groups.setdefault(column[:2], {})[key] = column[2]
    return [Field(kind, tuple(g), tuple(g.values())) for (_, kind), g in groups.items() if len(g) > 1]


def _unpack(value: Any, field: str, kind: str) -> tuple[tuple[str, ...] | None, list[Any]]:
    value = as_collection(value)
    if isinstance(value, dict):
        return tuple(value), list(value.values())
    if not isinstance(value, list):
        raise RowError("Wrong shape", f"{quoted(field)} is {quoted(value)}. Give a list, or numbers keyed by label.")
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    if kind == "votes":
        votes = Counter(as_id(vote) for vote in value if vote not in ("", None, "-"))
        if None in votes:
            raise RowError("Wrong shape", f'{quoted(field)} must list labels. For probabilities, name it "probs".')
        return tuple(map(str, votes)), list(votes.values())
    if value and all(isinstance(item, dict) and {"label", "score"} <= item.keys() for item in value):
        return tuple(str(item["label"]) for item in value), [item["score"] for item in value]
    return None, value


def read_spread(fields: Mapping[str, Any], field: Field) -> Spread:
    kind, title = field.kind, field.keys[0]
    if field.names:
        names: tuple[str, ...] | None = field.names
        values = [as_number(fields[key], key, is_count=kind == "counts") for key in field.keys]
        title = ", ".join(field.keys)
    else:
        value = fields[title]
        names, values = (tuple(value), list(value.values())) if type(value) is dict else _unpack(value, title, kind)
        if set(map(type, values)) != {float} or not math.isfinite(sum(values)):
            values = [as_number(number, title, is_count=kind == "counts") for number in values]
    if not values:
        raise RowError("Wrong shape", f"{quoted(title)} is empty. Give one number for each label.")
    total, lowest = sum(values), min(values)
    if kind == "logits":
        top = max(values)
        weights = [math.exp(value - top) for value in values]
        mass = sum(weights)
        return Spread(kind, names, [weight / mass for weight in weights], total if lowest >= 0 else math.nan)
    if lowest < 0:
        rename = 'name the columns "logit_<label>"' if field.names else 'name the field "logits"'
        message = f"{quoted(title)} sums to {total:.4g} and has negative values. If these are logits, {rename}."
        raise RowError("Negative values", message)
    if not 0 < total < math.inf:
        raise RowError("Not a distribution", f"{quoted(title)} sums to {total:g}. Give at least one label some weight.")
    return Spread("counts" if kind == "votes" else kind, names, [value / total for value in values], total)


def sums_to(spread: Spread, target: float) -> bool:
    return abs(spread.total / target - 1) <= SUM_TOLERANCE
