"""Signs, in votes that were read, that they are something else: shares, or all the labels that apply."""

import re

from dnli_bench.errors import InputError
from dnli_bench.records.labels import NLI_LABELS, usual_label
from dnli_bench.records.rows import plain
from dnli_bench.tasks.labelled.ballots import MULTI_LABEL, SEPARATORS
from dnli_bench.tasks.labelled.doubts import Doubt, Search, Ways
from dnli_bench.tasks.labelled.votes import Votes
from dnli_bench.tasks.labelled.wide import PLAINLY_LABELS, either_way
from dnli_bench.text import quoted, some

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:e-?[0-9]+)?")


def _check_ticks(search: Search, votes: Votes) -> None:
    """Ask about several votes to an item that are never for the same label."""
    answer, names = votes.layout.answers[0], list(map(str, votes.names))
    is_vague = plain(answer.title) == "labels" and answer.kind == "votes"
    if search.stated.answer_roles or not (is_vague or answer.kind == "counts") or len(votes) < 3:
        return
    if votes.totals.max() < 2 or votes.weights(range(len(names)), len(names)).max() > 1:
        return
    why = f"no item has two votes for one label. If it marks the labels that apply, {MULTI_LABEL}"
    ways: Ways = {"If they are votes": {answer.kind: answer.title}}
    if is_bare := answer.names == tuple(field.key for field in answer.fields):
        ways = either_way(search, answer.fields)
    are_opposed = sum(usual_label(name) in NLI_LABELS or plain(name) in PLAINLY_LABELS for name in names) > 1
    could_all_apply = (
        len(names) > 2 and not (are_opposed or search.stated.labels) and votes.totals.min() < votes.totals.max()
    )
    if could_all_apply and (is_vague or len(votes) >= (4 if is_bare else 10)):
        raise search.refusal(why, ways)
    search.doubt(why, ways)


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
