"""Finding and reading a row's numbers for each label. Predictions and labelled data share this."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnli_bench.data.labels import label_index, label_number, usual_label
from dnli_bench.io.errors import NoAnswerError, RowError
from dnli_bench.io.fields import KEY, Field, as_collection, as_id, as_name, as_number, joined_names, plain
from dnli_bench.io.messages import quoted, some

SUM_TOLERANCE = 0.02 + 1e-9
LOGARITHMS = ("logits", "log_probs")

_KINDS = {
    "probs": ("probs", "probabilities", "predicted_probabilities", "predicted_probs", "pred_probs", "prob", "proba"),
    "logits": ("logits", "logit", "predicted_logits"),
    "log_probs": ("log_probs", "logprobs", "log_prob", "logprob", "log_probabilities", "loglikelihoods"),
    "counts": ("counts", "count"),
}
KIND_OF_FIELD = {name: kind for kind, names in _KINDS.items() for name in names}
_KIND_OF_AFFIX = KIND_OF_FIELD | {"p": "probs", "probability": "probs", "score": "probs", "votes": "counts"}
_AFFIX = "|".join(sorted(_KIND_OF_AFFIX, key=len, reverse=True))
_PREFIXED = re.compile(rf"({_AFFIX})(?:_|(?=[0-9]))(.+)")
_SUFFIXED = re.compile(rf"(.+?)_({_AFFIX})")
_LOG_ROUNDING = 1e-3  # how far above 0 half precision can put the logarithm of 1


class Distribution(NamedTuple):
    """One row's numbers for each label. `names` are the labels as the row spells them, or None for a plain list.

    `values` sum to 1, except for the kind "score". `total` is their sum as written, or for logarithms the logarithm
    of the sum of their exponentials.
    """

    kind: str
    names: tuple[str, ...] | None
    values: Sequence[float]
    total: float

    def as_written(self) -> list[float]:
        """Return the values as the row had them, before they were normalised."""
        if self.kind in LOGARITHMS:
            return [math.log(value) + self.total if value else -math.inf for value in self.values]
        return [value * self.total for value in self.values]


@dataclass(frozen=True)
class Answer:
    """The place of a row's votes or predicted numbers: a single field, or a column for each of `names`.

    `kind` says what is there, such as "probs" or "counts". `names_in` is a field in which each row names the
    positions of its list.
    """

    kind: str
    fields: tuple[Field, ...]
    names: tuple[str, ...] | None = None
    names_in: Field | None = None

    @property
    def title(self) -> str:
        """Return what messages and flags call this answer's fields."""
        return joined_names(self.fields)

    @property
    def has_bare_columns(self) -> bool:
        """Return whether each label has a column under its own name, with no affix such as `count_`."""
        return self.names == tuple(field.key for field in self.fields)


def is_near(total: float, target: float) -> bool:
    """Return whether a sum is within rounding of its target."""
    return abs(total / target - 1) <= SUM_TOLERANCE


def sums_as_shares(total: float) -> bool:
    """Return whether a sum is that of fractions or of percentages."""
    return is_near(total, 1) or is_near(total, 100)


def read_uid(row: Mapping[str, Any], field: Field | None, flag: str) -> str:
    """Return the uid in a row's field, or raise RowError. `flag` is the flag with which the user can name the field."""
    uid = None if field is None else as_id(field.of(row))
    if field is None or uid is None:
        lack = f"in {quoted(field.name)}" if field else f"among {some(list(row), 8)}"
        raise RowError("No uid", f'the item has no "uid" {lack}. Add it, as text, or name its field with {flag}.')
    if KEY in row and plain(field.name) == "uid" and row[KEY].strip() != uid and not row[KEY].isdigit():
        raise RowError("Two uids", f'it is filed under {quoted(row[KEY])}, but its "uid" is {quoted(uid)}. Fix one.')
    return uid


def label_column(key: str, labels: Sequence[str] = ()) -> tuple[str, str, str] | None:
    """Return the affix, the kind of number and the label of a column such as `prob_neutral` or `LABEL_2`.

    Return None if the column's name is not that of a label.
    """
    name = plain(key)
    if label_index(key, labels) is not None or usual_label(key) or label_number(key) is not None:
        return "", "probs", key
    if name in KIND_OF_FIELD:
        return None
    if found := _PREFIXED.fullmatch(name):
        return found[1], _KIND_OF_AFFIX[found[1]], f"-{found[2]}" if key.endswith(f"_-{found[2]}") else found[2]
    if found := _SUFFIXED.fullmatch(name):
        return found[2], _KIND_OF_AFFIX[found[2]], f"-{found[1]}" if key.startswith("-") else found[1]
    return None


def column_answers(keys: Sequence[str], labels: Sequence[str] = ()) -> list[Answer]:
    """Return an answer for each group of two or more columns that share an affix and hold one label apiece."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    is_story = any(plain(key).startswith("obs") for key in keys)  # "hyp1" beside "obs1" is a sentence
    for key in keys:
        if not (is_story and plain(key).startswith("hyp")) and (column := label_column(key, labels)):
            groups.setdefault(column[:2], {})[key] = column[2]
    return [
        Answer(kind, tuple(map(Field, label_of)), tuple(label_of.values()))
        for (_, kind), label_of in groups.items()
        if len(label_of) > 1
    ]


def stated_answer(kind: str, fields: tuple[Field, ...], labels: Sequence[str] = ()) -> Answer:
    """Return the answer in the fields that the user named.

    Several fields are a column for each label. The labels are the columns' names, less any affix that they share.
    """
    if len(fields) == 1:
        return Answer(kind, fields)
    keys = [field.last_key for field in fields]
    found = [answer.names for answer in column_answers(keys, labels) if len(answer.fields) == len(keys)]
    return Answer(kind, fields, found[0] if found else tuple(keys))


def unpack(row: Mapping[str, Any], answer: Answer) -> tuple[tuple[str, ...] | None, list[Any]]:
    """Return the names of a row's labels, or None for a plain list, and their values as they were written."""
    if answer.names:
        return answer.names, [field.of(row) for field in answer.fields]
    value = answer.fields[0].of(row)
    if type(value) is not dict and type(value) is not list:
        value = as_collection(value)
    if isinstance(value, dict):
        return tuple(value), list(value.values())
    if not isinstance(value, list):
        error = NoAnswerError if value in (None, "") else RowError
        raise error(
            "Wrong shape", f"{quoted(answer.title)} is {quoted(value)}. Give a list, or numbers keyed by label."
        )
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    if answer.kind == "votes":
        if any(as_id(vote) is None and as_name(vote) not in (None, "true", "false") for vote in value):
            raise RowError("Wrong shape", f'{quoted(answer.title)} must list labels. For probabilities, use "probs".')
        votes = Counter(name for vote in value if (name := as_name(vote)) not in (None, "-"))
        return tuple(map(str, votes)), list(votes.values())
    if value and all(isinstance(item, dict) and "label" in item for item in value):
        key = next((key for key in ("score", *KIND_OF_FIELD, "probability") if key in value[0]), "score")
        return tuple(str(item["label"]) for item in value), [item.get(key) for item in value]
    return None, value


def from_logarithms(kind: str, names: tuple[str, ...] | None, values: Sequence[float], title: str) -> Distribution:
    """Return the softmax of logits or log-probabilities. `title` names their field in messages."""
    top = max(values)
    if top == -math.inf:
        raise NoAnswerError("Not a distribution", f"{quoted(title)} is minus infinity for every label. Give one more.")
    if kind == "log_probs" and top > _LOG_ROUNDING:
        raise RowError(
            "Positive log-probabilities",
            f"{quoted(title)} has the positive value {top:.4g}, which no log-probability is. If these are losses, "
            'negate them; if they are logits or probabilities, name them "logits" or "probs".',
        )
    weights = [math.exp(value - top) for value in values]
    mass = sum(weights)
    return Distribution(kind, names, [weight / mass for weight in weights], top + math.log(mass))


def read_distribution(row: Mapping[str, Any], answer: Answer) -> Distribution:
    """Return a row's answer as a distribution, or raise RowError if its numbers cannot be one."""
    kind = "counts" if answer.kind == "votes" else answer.kind
    names, values = unpack(row, answer)
    types = set(map(type, values))
    if types == {int} and max(map(abs, values)) < 1e15:
        values = list(map(float, values))
    elif types != {float} or not math.isfinite(sum(values)):
        titles = [field.name for field in answer.fields] if answer.names else [answer.title] * len(values)
        values = [
            0.0 if value is None and kind == "counts" else as_number(value, title, kind)
            for value, title in zip(values, titles, strict=True)
        ]
    if not values:
        raise NoAnswerError("Wrong shape", f"{quoted(answer.title)} is empty. Give one number for each label.")
    if kind in LOGARITHMS:
        return from_logarithms(kind, names, values, answer.fields[0].key)
    total = sum(values)
    if min(values) < 0:
        rename = 'name the columns "logit_<label>"' if answer.names else 'name the field "logits"'
        message = f"{quoted(answer.title)} sums to {total:.4g} and has negative values. If these are logits, {rename}."
        raise RowError("Negative values", message)
    if not 0 < total < math.inf:
        message = f"{quoted(answer.title)} sums to {total:g}. Give at least one label some weight."
        raise NoAnswerError("Not a distribution", message)
    return Distribution(kind, names, [value / total for value in values], total)
