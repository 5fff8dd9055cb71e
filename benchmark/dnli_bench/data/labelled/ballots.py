"""Reading the single votes in one field's value, in the shapes that annotation tools give them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dnli_bench.io.errors import RowError
from dnli_bench.io.fields import ANNOTATOR_NAMES, as_collection, as_name, as_vote, plain
from dnli_bench.io.messages import quoted, some

VOTE_NAMES = ("label", "vote", "answer", "response", "rating", "annotation", "judgment", "judgement", "choice")
SEPARATORS = re.compile(r"\s*[,;|\n]\s*")
MULTI_LABEL = "multi-label gold cannot be scored, since a distribution needs each vote to be for one label"

_WITHDRAWN = {"rejected", "discarded", "draft", "cancelled", "returned", "timed_out", "screened_out"}
_CHOICE_KEYS = ("result", "value", "choices", *VOTE_NAMES, "labels")


class Ballot(NamedTuple):
    """One person's vote. `vote` is None where none was cast.

    `withdrawn` is the status under which the platform does not count it.
    """

    vote: str | None
    annotator: str | None = None
    withdrawn: str | None = None


def withdrawal(status: Any) -> str | None:
    """Return a status that means that a vote does not count, such as "rejected", or None for any other."""
    return status.strip().casefold() if isinstance(status, str) and plain(status) in _WITHDRAWN else None


def _choices(value: Any, field: str) -> Iterator[str]:
    """Yield the labels that one vote is for, from whatever lists and objects a tool wrapped around them."""
    value = as_collection(value)
    if isinstance(value, list):
        for item in value:
            yield from _choices(item, field)
    elif not isinstance(value, dict):
        if name := as_vote(value):
            yield name
    elif key := next((key for key in _CHOICE_KEYS if key in value), None):
        yield from _choices(value[key], field)
    elif value and all(type(ticked) is bool for ticked in value.values()):  # MTurk's radio buttons
        yield from (label for label, ticked in value.items() if ticked)
    elif value and value.keys() != {"text"}:  # Label Studio's free comment
        raise RowError(
            "Not a vote", f"{quoted(field)} holds objects with the keys {some(list(value))}. Name the vote's."
        )


def one_vote(value: Any, field: str) -> str | None:
    """Return the label that a value votes for, or None. A vote for several labels raises RowError."""
    if len(chosen := list(_choices(value, field))) > 1:
        raise RowError("Multi-label", f"one vote in {quoted(field)} is for {some(chosen)}, and {MULTI_LABEL}.")
    return chosen[0] if chosen else None


def _ballot(value: Any, field: str, annotator: str | None = None) -> Ballot:
    """Return the ballot in a plain value, or in a tool's record of a vote with its annotator and status."""
    if not isinstance(value, dict):
        return Ballot(one_vote(value, field), annotator)
    who = next((value[key] for key in ANNOTATOR_NAMES if key in value), annotator)
    withdrawn = "cancelled" if value.get("was_cancelled") else withdrawal(value.get("status"))
    if withdrawn:
        return Ballot(None, None, withdrawn)
    return Ballot(one_vote(value, field), as_name(who.get("id") if isinstance(who, dict) else who))


def ballots(value: Any, field: str) -> list[Ballot]:
    """Return the votes in a list, in a map from annotator to vote, or joined as in "0,1,1"."""
    value = as_collection(value)
    if isinstance(value, dict):
        return [_ballot(vote, field, annotator) for annotator, vote in value.items()]
    if isinstance(value, str):
        value = SEPARATORS.split(value.strip())
    return [_ballot(vote, field) for vote in (value if isinstance(value, list) else [value])]
