"""Matching the ways in which people spell labels."""

import functools
import re
from collections.abc import Callable, Sequence

from dnli_bench.io.fields import as_name, plain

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


def usual_label(name: str) -> str | None:
    """Return the NLI or αNLI label that a name spells, or None."""
    return None if name.strip().startswith("-") else _USUAL.get(plain(name))


def _unpunctuated(name: str) -> str:
    """Return a word without its case and punctuation. A number keeps them, since -1 and 1 are different labels."""
    return plain(name) if name[:1].isalpha() else name


class LabelIndex:
    """A lookup from a name to the index of the label that it spells, in constant time.

    A looser spelling counts only if it fits a single label.
    """

    _FORMS: tuple[Callable[[str], str | None], ...] = (
        str.casefold,
        lambda name: (as_name(name) or name).casefold(),
        _unpunctuated,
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
