"""Labels: the ways in which people spell them, the columns that hold them, and their order."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dnli_bench.io.errors import NoAnswerError, RowError, UsageError
from dnli_bench.io.fields import Field, as_collection, as_name, joined_names, number_in, plain
from dnli_bench.io.messages import quoted, some

NLI_LABELS = ("entailment", "neutral", "contradiction")
ABDUCTIVE_LABELS = ("1", "2")

_SPELLINGS = {
    "entailment": ("e", "ent", "entail", "entails", "entailed"),
    "neutral": ("n", "neu", "neut"),
    "contradiction": ("c", "con", "contra", "contradict", "contradicts", "contradictory"),
    "1": ("h1", "hyp1", "hyp_1", "hypothesis1", "hypothesis_1"),
    "2": ("h2", "hyp2", "hyp_2", "hypothesis2", "hypothesis_2"),
}
_USUAL = {spelling: label for label, others in _SPELLINGS.items() for spelling in (label, *others)}
_NUMBERED = re.compile(r"(?:label|class)?_?([0-9]{1,6})")

LOGARITHMS = ("logits", "log_probs")
_KINDS = {
    "probs": ("probs", "probabilities", "predicted_probabilities", "predicted_probs", "pred_probs", "prob", "proba"),
    "logits": ("logits", "logit", "predicted_logits"),
    "log_probs": ("log_probs", "logprobs", "log_prob", "logprob", "log_probabilities", "loglikelihoods"),
    "counts": ("counts", "count"),
}
KIND_OF_FIELD = {name: kind for kind, names in _KINDS.items() for name in names}
"""The kind of number that a field of each name holds for each label."""
_KIND_OF_AFFIX = KIND_OF_FIELD | {"p": "probs", "probability": "probs", "score": "probs", "votes": "counts"}
_AFFIX = "|".join(sorted(_KIND_OF_AFFIX, key=len, reverse=True))
_AFFIXED = (
    re.compile(rf"(?P<affix>{_AFFIX})(?:_|(?=[0-9]))(?P<label>.+)"),
    re.compile(rf"(?P<label>.+?)_(?P<affix>{_AFFIX})"),
)
_NUMBER_IN_NAME = re.compile(r"(?:(?<![^_( ])-)?[0-9]+(?:\.[0-9]+)?")
_SUM_TOLERANCE = 0.02 + 1e-9
_NO_VOTE = re.compile(r"(?i:n[/.]?a\.?|nan|<na>|null|skip|skipped)|None|NaT|undefined|\\N|[-–—]+|[.?]|#[A-Z/0]+[!?]?")


def is_no_vote(name: str) -> bool:
    """Return whether a name is what people and programs write where there is no vote, such as `NA` or `#DIV/0!`."""
    return bool(_NO_VOTE.fullmatch(name))


def usual_label(name: str) -> str | None:
    """Return the NLI or αNLI label that a name spells, or None."""
    return None if name.strip().startswith("-") else _USUAL.get(plain(name))


def loose_spelling(name: str) -> str:
    """Return what the spellings of one label share: a word without its case and punctuation, or a number's value."""
    if name[:1].isalpha():
        return plain(name)
    number = number_in(name.replace("_", "."))  # a column's name may have 0_5 for 0.5
    return name if number is None else repr(number)


class LabelIndex:
    """A lookup from a name to the index of the label that it spells, in constant time.

    A looser spelling counts only if it fits a single label.
    """

    _FORMS: tuple[Callable[[str], str | None], ...] = (
        str.casefold,
        lambda name: (as_name(name) or name).casefold(),
        loose_spelling,
        usual_label,
    )

    def __init__(self, labels: Sequence[str]) -> None:
        self._known: dict[str, int | None] = {label: index for index, label in enumerate(labels)}
        self._by_form: list[dict[str | None, int | None]] = [{} for _ in self._FORMS]
        for form, found in zip(self._FORMS, self._by_form, strict=True):
            for index, label in enumerate(labels):
                # "e" and "n" among the options "a" to "z" are no NLI labels, so only whole sets are respelled.
                if form is not usual_label or label == usual_label(label) or _holds_nli(labels):
                    found[form(label)] = None if form(label) in found or form(label) is None else index

    def __call__(self, name: str) -> int | None:
        if name not in self._known:
            matches = (found.get(form(name.strip())) for form, found in zip(self._FORMS, self._by_form, strict=True))
            self._known[name] = next((index for index in matches if index is not None), None)
        return self._known[name]

    def columns(self, names: Sequence[str]) -> list[int] | None:
        """Return the index of the label that each name spells, or None unless all are known and different."""
        found = [index for name in names if (index := self(name)) is not None]
        return found if len(set(found)) == len(names) else None


def _holds_nli(labels: Sequence[str]) -> bool:
    """Return whether the labels are NLI's three and at most a few more."""
    return len(labels) <= 6 and set(map(usual_label, labels)) >= set(NLI_LABELS)


_index_of = functools.lru_cache(maxsize=16)(LabelIndex)


def label_index(name: str, labels: Sequence[str]) -> int | None:
    """Return the index of the label that a name spells, or None."""
    return _index_of(tuple(labels))(name)


def label_columns(names: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """Return the index of the label that each name spells, or None unless all are known and different."""
    return _index_of(tuple(labels)).columns(names)


def label_number(name: str) -> int | None:
    """Return the number in a name such as `LABEL_2` or `2`, which says where a class is and not which it is."""
    found = _NUMBERED.fullmatch(plain(name))
    return int(found[1]) if found else None


def split_labels(labels: str | Sequence[str]) -> tuple[str, ...]:
    """Return the names in a text such as `e,c,n`, or in a sequence."""
    return tuple(str(name).strip() for name in (labels.split(",") if isinstance(labels, str) else labels))


def label_column(key: str, labels: Sequence[str] = ()) -> tuple[str, str, str] | None:
    """Return the affix, the kind of number and the label of a column such as `prob_neutral` or `LABEL_2`.

    Return None if the column's name is not that of a label.
    """
    if label_index(key, labels) is not None or usual_label(key) or label_number(key) is not None:
        return "", "probs", key
    found = _AFFIXED[0].fullmatch(plain(key)) or _AFFIXED[1].fullmatch(plain(key))
    if not found or plain(key) in KIND_OF_FIELD:
        return None
    number = _NUMBER_IN_NAME.search(key)  # whose sign and decimal point are more than punctuation
    label = number[0] if number and plain(number[0]) == found["label"] else found["label"]
    return found["affix"], _KIND_OF_AFFIX[found["affix"]], label


def labels_of_columns(fields: Sequence[Field], labels: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels of columns that hold one each: their names, less any affix that they all have."""
    keys = tuple(field.last_key for field in fields)
    found = [column for key in keys if (column := label_column(key, labels))]
    has_one_affix = len(found) == len(keys) and len({affix for affix, _, _ in found}) == 1
    names = tuple(label for _, _, label in found)
    return names if has_one_affix and len(set(names)) == len(keys) else keys  # count_A+ and count_A- stay two labels


def values_by_label(
    row: Mapping[str, Any], fields: Sequence[Field], names: tuple[str, ...] | None
) -> tuple[tuple[str, ...] | None, list[Any]]:
    """Return the labels that a row names, or None for a plain list, and their values as they were written.

    `fields` is a column for each of `names`, or else one field that holds a list or a map.
    """
    if names:
        return names, [field.of(row) for field in fields]
    value = fields[0].of(row)
    if type(value) is not dict and type(value) is not list:
        value = as_collection(value)
    if isinstance(value, dict):
        return tuple(value), list(value.values())
    if not isinstance(value, list):
        message = f"{quoted(joined_names(fields))} is {quoted(value)}. Give a list, or numbers keyed by label."
        raise NoAnswerError("Wrong shape", message) if value in (None, "") else RowError("Wrong shape", message)
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    if value and all(isinstance(item, dict) and "label" in item for item in value):  # as a pipeline returns them
        key = next((key for key in ("score", *KIND_OF_FIELD, "probability") if key in value[0]), "score")
        return tuple(str(item["label"]) for item in value), [item.get(key) for item in value]
    return None, value


def is_near(total: float, target: float) -> bool:
    """Return whether a sum is within rounding of its target."""
    return abs(total / target - 1) <= _SUM_TOLERANCE


def sums_as_shares(total: float) -> bool:
    """Return whether a sum is that of fractions or of percentages."""
    return is_near(total, 1) or is_near(total, 100)


def as_numbers(labels: Sequence[str]) -> list[float] | None:
    """Return the numbers that labels spell, or None unless each spells a finite one."""
    found = [number for label in labels if (number := number_in(label)) is not None and math.isfinite(number)]
    return found if len(found) == len(labels) else None


def scale_of(labels: Sequence[str], is_stated: bool) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the labels' indices from lowest to highest, and their positions in units of the smallest gap.

    Numbers keep their distances. Words are one step apart, in the order that the user stated.
    """
    steps, numbers = tuple(range(len(labels))), as_numbers(labels)
    if numbers is None and is_stated:
        return steps, tuple(map(float, steps))
    if numbers is not None and not is_stated:
        steps = tuple(sorted(steps, key=numbers.__getitem__))
    values = [numbers[step] for step in steps] if numbers else []
    gaps = [high - low for low, high in itertools.pairwise(values)]
    if not gaps or min(gaps) <= 0 <= max(gaps):
        raise UsageError(f"--ordinal needs the order of {some(labels, 12)}. List them in --gold-labels, lowest first.")
    return steps, tuple(round(abs(value - values[0]) / min(map(abs, gaps)), 9) for value in values)
