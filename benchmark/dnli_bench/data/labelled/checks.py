"""Checking votes that were read for signs that they are something else: shares, or all the labels that apply."""

import re

from dnli_bench.data.labelled.ballots import MULTI_LABEL, SEPARATORS
from dnli_bench.data.labelled.doubts import Doubt, Readings, Search
from dnli_bench.data.labelled.votes import Votes
from dnli_bench.data.labelled.wide import as_annotators_or_labels
from dnli_bench.io.errors import InputError
from dnli_bench.io.fields import plain
from dnli_bench.io.messages import quoted, some

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:e-?[0-9]+)?")


def _check_not_multi_label(search: Search, votes: Votes) -> None:
    """Note a doubt about several votes to an item that are never for the same label."""
    answer, size, totals = votes.layout.answers[0], len(votes.names), votes.totals
    is_vague = plain(answer.title) == "labels" and answer.kind == "votes"
    if search.stated.answer_roles or not (is_vague or answer.kind == "counts") or len(votes) < 3:
        return
    if totals.max() < 2 or votes.weights(range(size), size).max() > 1:
        return
    why = f"no item has two votes for one label. If it marks the labels that apply, {MULTI_LABEL}"
    readings: Readings = {"If they are votes": {answer.kind: answer.title}}
    if answer.names and answer.has_bare_columns:
        readings = as_annotators_or_labels(search, answer.fields)
    search.doubt(why, readings)


def check_votes(search: Search, votes: Votes) -> None:
    """Refuse votes that look like shares or like several labels at once, or note a doubt about them."""
    stated, title = search.stated, votes.layout.answers[0].title
    takes_fractions = {"vote", "votes"} & {*stated.answer_roles} or any(map(_FRACTION.fullmatch, stated.labels))
    known = dict.fromkeys(map(str, votes.names)) if votes.layout.kind in ("vote", "votes") else {}
    for name in known:
        if _FRACTION.fullmatch(name) and not takes_fractions:
            readings = {"If these are shares": {"probs": title}, "If they are votes": {votes.layout.kind: title}}
            raise Doubt(f"{votes.place(votes.items_with(name)[0])}: {quoted(name)} is no label.", readings)
        if name not in stated.labels and sum(part in known for part in SEPARATORS.split(name)) >= 2:
            raise InputError(
                f"{votes.place(votes.items_with(name)[0])}: the vote {quoted(name)} is for "
                f"{some(SEPARATORS.split(name))}, and {MULTI_LABEL}. Leave such votes out with --drop-vote, or list "
                "this one in --gold-labels if it is a label of its own."
            )
    _check_not_multi_label(search, votes)
