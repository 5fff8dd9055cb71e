"""Recognising files with a row for each vote, as crowd platforms export them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dnli_bench.data.distributions import Answer
from dnli_bench.data.labelled import evidence
from dnli_bench.data.labelled.ballots import VOTE_NAMES
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.evidence import is_fixed_by, repeats
from dnli_bench.data.labelled.items import item_texts
from dnli_bench.data.labelled.layout import Layout
from dnli_bench.io.fields import ANNOTATOR_NAMES, KEY, UID_NAMES, VALUE, WRAPPERS, Field, Fields, plain
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Table

ITEM_NAMES = (
    *("item", "itemid", "post_id", "tweet_id", "sentence_id", "instance_id", "sample_id", "text_id", "comment_id"),
    *("question_id", "unit_id", "idx", "row_labels"),
)
_WEIGHT_NAMES = ("count", "counts", "n", "votes", "n_votes", "num_votes", "freq", "frequency")
ABOUT_A_VOTE = re.compile(r"time|date|status|conf|duration|seconds|(?:^|_)(?:ids?|at)$")


def usual_item(fields: Fields) -> Field | None:
    """Return the field that has one of an item's usual names, or None."""
    return fields.uid() or fields.usual((*ITEM_NAMES, "index", "unnamed_0"), WRAPPERS)


def annotator_of(search: Search) -> tuple[Field, ...]:
    """Return the fields that name the annotator: those stated, or else the one with a usual name."""
    if "annotator" in search.stated.columns:
        return search.known.annotator
    return tuple(search.table.all_usual(ANNOTATOR_NAMES)[:1])


def items_keep_their_texts(search: Search, item: tuple[Field, ...]) -> bool:
    """Return whether all the rows of each item have the same texts."""
    table, known = search.table, search.known
    are_identical = table.count(*item, *known.text_fields) == table.count(*item)
    return are_identical or not len(item_texts(table, known, table.groups(*item))[1])


def item_of_votes(search: Search) -> tuple[Field, ...]:
    """Return the stated or usual field that gathers several rows with the same texts, if there is just one."""
    table, stated = search.table, search.known.item
    usual = [stated] if stated else [(each,) for each in table.all_usual((*UID_NAMES, *ITEM_NAMES, "task"), WRAPPERS)]
    found = [item for item in usual if repeats(table, *item) and (table.count(*item) > 1 or len(usual) == 1)]
    found = [item for item in found if items_keep_their_texts(search, item)]
    are_alike = all(table.count(*found[0], *item) == table.count(*item) == table.count(*found[0]) for item in found[1:])
    return found[0] if found and are_alike else ()


def most_rows_share_an_item(table: Table, item: tuple[Field, ...]) -> bool:
    """Return whether so many rows share an item that they are its votes, and not a few duplicates."""
    return bool(item) and table.count(*item) < 0.9 * len(table)


def rows_look_like_votes(search: Search) -> bool:
    """Return whether rows seem to be votes: an annotator has several, or most share their id or their texts."""
    table, annotator = search.table, annotator_of(search)
    if usual := search.known.item or item_of_votes(search):
        return most_rows_share_an_item(table, usual)
    if annotator and repeats(table, *annotator):
        return True
    has_own_id = (uid := usual_item(table)) is not None and not repeats(table, uid)
    return not has_own_id and most_rows_share_an_item(table, search.known.text_fields)


def scalars(table: Table) -> list[Field]:
    """Return the fields, nested ones included, that hold no objects."""
    keys = [Field(key) for key in table.keys if key not in (KEY, VALUE, "")]
    found = [field for key in keys for field in table.nested(key)[:50] or [key]]
    return [field for field in found if not isinstance(table.values(field, slice(1))[0], dict)]


def _is_free_text(table: Table, field: Field, item: tuple[Field, ...]) -> bool:
    """Return whether a field holds sentences, most of which are said of one item only. Labels are said of many."""
    words = [len(str(value).split()) for value in evidence.samples(table, field)]
    return sum(words) > 2 * len(words) and table.count(*item, field) < 1.25 * table.count(field)


def possible_votes(table: Table, item: tuple[Field, ...], annotator: tuple[Field, ...]) -> list[Field]:
    """Return the fields that could be the vote, the likeliest first: they differ within an item, and have few values.

    Free text, and facts about the annotator or the vote, are returned only if there is nothing else.
    """
    others = [field for field in scalars(table) if field not in (*item, *annotator) and repeats(table, field)]
    found = [field for field in others if not is_fixed_by(table, field, item)]

    def is_likely(field: Field) -> bool:
        is_personal = bool(annotator) and repeats(table, *annotator) and is_fixed_by(table, field, annotator)
        return not (is_personal or ABOUT_A_VOTE.search(plain(field.name)) or _is_free_text(table, field, item))

    def unlikeliness(field: Field) -> tuple[bool, bool, int]:
        is_named = not set(plain(field.name).split("_")).isdisjoint((*VOTE_NAMES, "score"))
        return not is_named, not repeats(table, *item, field), table.count(field)

    return sorted(list(filter(is_likely, found)) or found, key=unlikeliness)


def likely_weight(table: Table, item: tuple[Field, ...], vote: Field) -> Field | None:
    """Return a number column that may say how many chose a label, if no item has a label twice, as after a group-by."""
    if repeats(table, *item, vote) or not repeats(table, *item):
        return None
    others = [field for field in reversed(scalars(table)) if field not in (*item, vote) and table.count(field) > 1]
    return next((field for field in others if evidence.holds_numbers(table, field)), None)


def layout_of_single_votes(search: Search, candidates: Sequence[Field]) -> Layout | None:
    """Return the layout in which each row is a vote in the one field of `candidates`, if nothing is against it.

    This warns of a column that could count the votes, or could hold them instead.
    """
    table, annotator = search.table, annotator_of(search)
    if len(candidates) != 1 or not (item := item_of_votes(search)):
        return None
    (vote,) = candidates
    weights = [field for field in table.all_usual(_WEIGHT_NAMES) if field != vote]
    weight = weights[0] if weights and not annotator else None
    possible = possible_votes(table, item, annotator)
    rivals = [field for field in possible if field not in (vote, weight)]
    if possible and (is_fixed_by(table, vote, item) or (rivals and _is_free_text(table, vote, item))):
        return None  # the gold label copied onto each vote, or an explanation of the vote
    has_label_twice = repeats(table, *item, vote)
    if not (annotator or weight or has_label_twice):
        return None  # each row may be one of the labels that apply
    if weight and has_label_twice and (not repeats(table, *item, weight) or is_fixed_by(table, weight, item)):
        return None  # it numbers an item's raters, or says how many the item had
    if (weight and (has_label_twice or weights[1:])) or (weights and annotator and not has_label_twice):
        readings = {f"If {each.name} counts them": {"vote": vote.name, "counts": each.name} for each in weights}
        why = f"each row was read as {quoted(weight.name)} votes" if weight else "each row was read as one vote"
        search.doubt(why, readings | {"If each row is one vote": {"vote": vote.name}})
    if rivals and plain(vote.name) not in ("label", "vote") and not ABOUT_A_VOTE.search(plain(rivals[0].name)):
        search.choose("vote", [vote, rivals[0]])
    return replace(search.found(Answer("vote", (vote,))), item=item, annotator=annotator, weight=weight)


def layout_of_one_vote_per_row(search: Search) -> Layout | None:
    """Return the layout of rows such as `item,annotator,label` or `item,label,count`, or None for others."""
    table = search.table
    return layout_of_single_votes(
        search, table.all_usual(VOTE_NAMES) or table.all_usual(("labels", "votes", "annotations"))
    )
