"""The ways in which people spell labels."""

import re
from collections.abc import Sequence

from dnli_bench.records.rows import plain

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
    """The NLI or αNLI label that `name` spells, if any."""
    return None if name.strip().startswith("-") else _USUAL.get(plain(name))


def label_index(name: str, labels: Sequence[str]) -> int | None:
    if name in labels:
        return labels.index(name)
    # Punctuation is dropped last, and never from a number: -1 and 1 are different labels.
    for form in (str.casefold, lambda text: plain(text) if text[:1].isalpha() else text):
        matches = [index for index, label in enumerate(labels) if form(label) == form(name.strip())]
        if len(matches) == 1:
            return matches[0]
    usual = usual_label(name)
    return labels.index(usual) if usual in labels else None


def label_columns(names: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """The label that each name stands for; None unless all are known and different."""
    found = [index for name in names if (index := label_index(name, labels)) is not None]
    return found if len(set(found)) == len(names) else None


def label_number(name: str) -> int | None:
    """2 for `LABEL_2` or `2`: a name that says where a class is, not which it is."""
    found = _NUMBERED.fullmatch(plain(name))
    return int(found[1]) if found else None


def split_labels(labels: str | Sequence[str]) -> tuple[str, ...]:
    """`e,c,n` or a sequence of names."""
    return tuple(str(name).strip() for name in (labels.split(",") if isinstance(labels, str) else labels))
