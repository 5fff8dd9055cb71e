"""Signs, in votes that were read, that they are something else: shares, or all the labels that apply."""

import re

from dnli_bench.errors import InputError
from dnli_bench.records.rows import plain
from dnli_bench.tasks.labelled.ballots import MULTI_LABEL, SEPARATORS
from dnli_bench.tasks.labelled.doubts import Doubt, Search, Ways
from dnli_bench.tasks.labelled.votes import Votes
from dnli_bench.tasks.labelled.wide import either_way
from dnli_bench.text import quoted, some

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:e-?[0-9]+)?")


def _check_ticks(search: Search, votes: Votes) -> None:
    """Note a doubt about several votes to an item that are never for the same label."""
    answer, size = votes.layout.answers[0], len(votes.names)
    is_vague = plain(answer.title) == "labels" and answer.kind == "votes"
    if search.stated.answer_roles or not (is_vague or answer.kind == "counts") or len(votes) < 3:
        return
    if votes.totals.max() < 2 or votes.weights(range(size), size).max() > 1:
        return
    ways: Ways = {"If they are votes": {answer.kind: answer.title}}
    if answer.names == tuple(field.key for field in answer.fields):
        ways = either_way(search, answer.fields)
    search.doubt(f"no item has two votes for one label. If it marks the labels that apply, {MULTI_LABEL}", ways)


def check_votes(search: Search, votes: Votes) -> None:
    """Refuse votes that look like shares or like several labels at once, or note a doubt about them."""
    stated, title = search.stated, votes.layout.answers[0].title
    takes_fractions = {"vote", "votes"} & {*stated.answer_roles} or any(map(_FRACTION.fullmatch, stated.labels))
    known = dict.fromkeys(map(str, votes.names)) if votes.layout.kind in ("vote", "votes") else {}
    for name in known:
        if _FRACTION.fullmatch(name) and not takes_fractions:
            ways = {"If these are shares": {"probs": title}, "If they are votes": {votes.layout.kind: title}}
            raise Doubt(f"{votes.place(votes.items_with(name)[0])}: {quoted(name)} is no label.", ways)
        if name not in stated.labels and sum(part in known for part in (SEPARATORS.split(name))) >= 2:
            raise InputError(
                f"{votes.place(votes.items_with(name)[0])}: the vote {quoted(name)} is for "
                f"{some(SEPARATORS.split(name))}, and {MULTI_LABEL}. Leave such votes out with --drop-vote, or list "
                "this one in --gold-labels if it is a label of its own."
            )
    _check_ticks(search, votes)
