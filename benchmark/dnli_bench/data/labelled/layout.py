"""A layout says which field of a labelled file plays which role. The user may state some roles, or all."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dnli_bench.data.distributions import LOGARITHMS, Answer
from dnli_bench.data.task import ABDUCTIVE, PAIR, SINGLE, TEXT_NAMES
from dnli_bench.io.errors import InputError
from dnli_bench.io.fields import WRAPPERS, Field, Fields, as_name, format_pairs, joined_names
from dnli_bench.io.messages import one_line

ANSWER_ROLES = ("vote", "counts", "votes", "probs", *LOGARITHMS)
_OPTIONAL_ROLES = ("labels", "label", "split", "status", "tally")
ROLES = ("item", "uid", "annotator", *ANSWER_ROLES, *_OPTIONAL_ROLES, *TEXT_NAMES)
NONE = "@none"
"""What the user gives for a role to say that no field plays it."""

Texts = dict[str, tuple[Field, ...]]


@dataclass(frozen=True)
class Stated:
    """The user's statement about a file: the fields of some roles (through `flag`), its labels and its spoilt votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    flag: str = "--gold-columns"

    @property
    def answer_roles(self) -> list[str]:
        """Return the stated roles that say where the votes are."""
        return [role for role in ANSWER_ROLES if self.columns.get(role, NONE) != NONE]

    def fields(self, role: str, fields: Fields) -> tuple[Field, ...]:
        """Return the fields that the user gave a role, which are none if the role was not stated."""
        name = self.columns.get(role) or (self.columns.get("uid") if role == "item" else None)
        return fields.named(name, self.flag) if name and name != NONE else ()

    def one(self, role: str, fields: Fields) -> Field | None:
        """Return the single field that the user gave a role, or None."""
        return fields.one(self.columns[role], self.flag) if self.fields(role, fields) else None

    def drops(self, vote: str) -> bool:
        """Return whether the user called a vote spoilt, in any case or spelling of its number."""
        return any((as_name(vote) or vote).casefold() == (as_name(each) or each).casefold() for each in self.dropped)

    def with_roles(self, roles: Mapping[str, str]) -> "Stated":
        """Return this statement with `roles` added. Where they say where the votes are, they alone do."""
        replaced = self.answer_roles if roles.keys() & set(ANSWER_ROLES) else []
        kept = {role: name for role, name in self.columns.items() if role not in replaced}
        return replace(self, columns={role: name for role in ROLES if (name := roles.get(role) or kept.get(role))})

    @property
    def pairs(self) -> str:
        """Return the stated roles as the value of `flag`."""
        return one_line(format_pairs(self.columns))

    def __str__(self) -> str:
        return f"{self.flag} {shlex.quote(self.pairs)}"


@dataclass(frozen=True)
class Layout:
    """The roles of a file's fields. A row's answer is the first of `answers` that it has, and their kinds are:

    - "vote": the row is one vote, or `weight` of them, and the rows with one `item` belong together
    - "label": the row is an item with one label
    - "votes": a list, a map from annotator to vote, or a column for each annotator
    - "counts", "probs": a number for each label. `tally` has the votes that the shares were taken from.

    `label` is an item's majority label. `status` says whether a vote was accepted.
    """

    answers: tuple[Answer, ...] = ()
    item: tuple[Field, ...] = ()
    annotator: tuple[Field, ...] = ()
    texts: Texts = field(default_factory=dict)
    label: Field | None = None
    split: Field | None = None
    weight: Field | None = None
    tally: Field | None = None
    status: Field | None = None

    @property
    def kind(self) -> str:
        """Return the kind of the first answer."""
        return self.answers[0].kind

    @property
    def text_fields(self) -> tuple[Field, ...]:
        return tuple(each for fields in self.texts.values() for each in fields)

    @property
    def fields(self) -> list[Field]:
        """Return the fields that play some role."""
        return [each for _, fields in self.roles() for each in fields]

    def roles(self) -> list[tuple[str, tuple[Field, ...]]]:
        """Return each role that some field plays, with its fields."""
        names_in = next((answer.names_in for answer in self.answers if answer.names_in), None)
        single = {"labels": names_in, "counts": self.weight, "label": self.label, "split": self.split}
        single |= {"status": self.status, "tally": self.tally}
        found = [("item", self.item), ("annotator", self.annotator), *((a.kind, a.fields) for a in self.answers)]
        found += [*((role, (each,)) for role, each in single.items() if each), *self.texts.items()]
        return [(role, fields) for role, fields in found if fields]

    def columns(self) -> dict[str, str]:
        """Return the value of `load_gold`'s `columns` that states this whole layout, so that nothing is recognised."""
        stated = {role: joined_names(fields) for role, fields in self.roles()}
        unplayed = ("annotator", *_OPTIONAL_ROLES) if self.texts else ("annotator", *_OPTIONAL_ROLES, "text")
        return stated | {role: NONE for role in unplayed if role not in stated}

    def __str__(self) -> str:
        return ", ".join(f"{role}={_abridged(fields)}" for role, fields in self.roles())


def _abridged(fields: tuple[Field, ...]) -> str:
    """Return the joined names of fields, or only the first and last of many."""
    return joined_names(fields if len(fields) <= 8 else (*fields[:3], Field("…"), fields[-1]))


def _usual_texts(fields: Fields) -> Texts:
    """Return the field of each text that the file has under a usual name."""
    found: Texts = {role: (usual,) for role, names in TEXT_NAMES.items() if (usual := fields.usual(names, WRAPPERS))}
    if "text" not in found:
        return found
    (text,) = found.pop("text")
    if isinstance(value := text.of({text.key: fields.held(text.key)[0]}), dict):  # LeWiDi 2025's texts in parts
        parts = [Field(text.key, (*text.inner, key)) for key, part in value.items() if isinstance(part, str)]
        if len(parts) == len(PAIR):
            return {role: (part,) for role, part in zip(PAIR, parts, strict=True)} | found
        return ({"text": tuple(parts)} | found) if parts else found
    if "hypothesis" in found:  # RTE and its heirs call the premise the text
        found.setdefault("premise", (text,))
    return found | {"text": (text,)}


def find_texts(fields: Fields, stated: Stated) -> Texts:
    """Return the fields of αNLI's four texts, of a pair, or of one text. It is empty if the file has none of these."""
    named = {role: stated.fields(role, fields) for role in TEXT_NAMES if role in stated.columns}
    if not all(named.values()):
        return {}
    found = _usual_texts(fields) | named
    for roles in (ABDUCTIVE, PAIR, SINGLE):
        if found.keys() >= set(roles) >= named.keys():
            return {role: found[role] for role in roles}
    if named:
        raise InputError(
            f"{fields.source}: {stated.flag} names {' and '.join(named)}, but an item's texts are premise and "
            f"hypothesis, or text, or {', '.join(ABDUCTIVE)}. Name one whole set, from {fields}."
        )
    return {}


def texts_of(row: Mapping[str, Any], texts: Texts) -> tuple[str, ...] | None:
    """Return a row's texts, or None if one is missing. The fields of one text are joined by line ends."""
    try:
        return tuple(["\n".join([each.of(row) for each in fields]) for fields in texts.values()])
    except TypeError:
        return None
