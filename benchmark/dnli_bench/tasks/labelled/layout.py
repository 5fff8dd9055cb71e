"""Which field of a labelled file is what."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_name
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import WRAPPERS, Field, Fields, joined_names
from dnli_bench.records.rows import KEY, VALUE
from dnli_bench.tasks.inputs import ABDUCTIVE, PAIR, SINGLE, TEXT_NAMES
from dnli_bench.text import one_line

ANSWER_ROLES = ("vote", "votes", "counts", "probs")
ROLES = ("item", "uid", "annotator", *ANSWER_ROLES, "labels", "label", "split", *TEXT_NAMES)

Texts = dict[str, tuple[Field, ...]]


@dataclass(frozen=True)
class Stated:
    """What the user said of a file: the fields of some roles (through `flag`), its labels, and its spoilt votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    flag: str = "--gold-columns"

    def fields(self, role: str, fields: Fields) -> tuple[Field, ...]:
        name = self.columns.get(role) or (self.columns.get("uid") if role == "item" else None)
        return fields.named(name, self.flag) if name else ()

    def one(self, role: str, fields: Fields) -> Field | None:
        return fields.one(self.columns[role], self.flag) if role in self.columns else None

    def drops(self, vote: str) -> bool:
        return any((as_name(vote) or vote).casefold() == (as_name(each) or each).casefold() for each in self.dropped)

    def flag_for(self, **roles: str) -> str:
        """The flag to paste: what was stated already, and these."""
        pairs = ",".join(f"{role}={name}" for role, name in {**roles, **self.columns}.items())
        return f"{self.flag} {shlex.quote(one_line(pairs))}"


@dataclass(frozen=True)
class Layout:
    """A row's answer is the first of `answers` that it has. Their kinds are:

    - "vote": the row is one vote, or `weight` of them, and the rows with one `item` belong together
    - "label": the row is an item with one label
    - "votes": a list, a map from annotator to vote, or a column for each annotator
    - "counts", "probs": a number for each label. `tally` has the votes that the shares were taken from.

    `label` is an item's majority label. `status` says whether a vote was accepted.
    """

    answers: tuple[Answer, ...]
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
        return self.answers[0].kind

    def _roles(self) -> list[tuple[str, tuple[Field | None, ...]]]:
        return [
            ("item", self.item),
            ("annotator", self.annotator),
            *((answer.kind, answer.fields) for answer in self.answers),
            *(("labels", (answer.names_in,)) for answer in self.answers),
            ("counts", (self.weight,)),
            ("label", (self.label,)),
            ("split", (self.split,)),
            *self.texts.items(),
        ]

    def unused(self, fields: Fields) -> list[str]:
        used = [self.tally, self.status, *(each for _, found in self._roles() for each in found)]
        keys = {"", KEY, VALUE, *(each.key for each in used if each)}
        return [key for key in fields.keys if key not in keys]

    def __str__(self) -> str:
        """As the user would state it."""
        found = ((role, [each for each in fields if each]) for role, fields in self._roles())
        return ", ".join(f"{role}={_shortened(fields)}" for role, fields in found if fields)


def _shortened(fields: list[Field]) -> str:
    shown = fields if len(fields) <= 8 else [*fields[:3], Field("…"), fields[-1]]
    return joined_names(shown) or "<index>"


def _parts_of(text: Field, row: Mapping[str, Any]) -> Texts:
    """LeWiDi 2025's "text" is an object: a context and a response, or two questions."""
    parts = [Field(text.key, (*text.inner, key)) for key, part in text.of(row).items() if isinstance(part, str)]
    if len(parts) == len(PAIR):
        return {role: (part,) for role, part in zip(PAIR, parts, strict=True)}
    return {"text": tuple(parts)} if parts else {}


def find_texts(fields: Fields, stated: Stated) -> Texts:
    """The fields of αNLI's four texts, of a pair, or of one text. Empty if the file has none of these."""
    found: Texts = {role: (usual,) for role, names in TEXT_NAMES.items() if (usual := fields.usual(names, WRAPPERS))}
    if "text" in found and isinstance(found["text"][0].of(fields.rows[0]), dict):
        found = _parts_of(found.pop("text")[0], fields.rows[0]) | found
    said = {role: stated.fields(role, fields) for role in TEXT_NAMES if role in stated.columns}
    found |= said
    for roles in (ABDUCTIVE, PAIR, SINGLE):
        if found.keys() >= set(roles) >= said.keys():
            return {role: found[role] for role in roles}
    if said:
        raise InputError(
            f"{fields.source}: {stated.flag} names {' and '.join(said)}, but an item's texts are premise and "
            f"hypothesis, or text, or {', '.join(ABDUCTIVE)}. Name one whole set, from {fields}."
        )
    return {}


def texts_of(row: Mapping[str, Any], texts: Texts) -> tuple[str, ...] | None:
    """None if one is missing. The fields of one text are joined by line ends."""
    try:
        return tuple(["\n".join([each.of(row) for each in fields]) for fields in texts.values()])
    except TypeError:
        return None
