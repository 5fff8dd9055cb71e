"""Guessing the layout of a file that was not recognised. A guess is only ever tried and offered, never read by."""

import itertools
import re
from collections.abc import Iterator, Mapping

from dnli_bench.data.labelled import evidence, long, named, wide
from dnli_bench.data.labelled.ballots import VOTE_NAMES
from dnli_bench.data.labelled.doubts import Readings, Search
from dnli_bench.data.labelled.layout import Layout
from dnli_bench.io.fields import ANNOTATOR_NAMES, ROW, WRAPPERS, Field, joined_names, keys_in, plain
from dnli_bench.io.tables import Table

LABEL_NAMES = ("gold_label", "label", "labels", "answer", "hard_label", "majority_label")

_Guess = tuple[str, Mapping[str, str]]
_LIKE_AN_ID = re.compile(r"(?:^|_)(?:key|name|item|word)|ids?$")


def _annotator(search: Search) -> tuple[Field, ...]:
    """Return the field that may name the annotator, under a looser spelling than is recognised."""
    if (found := long.annotator_of(search)) or "annotator" in search.stated.columns:
        return found
    stems = {field: re.sub("_?ids?$", "", plain(field.name)) for field in long.scalars(search.table)}
    return next(((field,) for field, stem in stems.items() if stem in ANNOTATOR_NAMES), ())


def _possible_items(search: Search, voted: tuple[Field, ...]) -> list[tuple[Field, ...]]:
    """Return the fields that could gather rows of votes, the likeliest first."""
    table, who = search.table, _annotator(search)
    if item := search.known.item or long.item_of_votes(search):
        return [item]
    taken = (*who, *voted, *table.all_usual(VOTE_NAMES))
    found = [search.known.text_fields] if len(search.known.text_fields) > 1 else []
    found += [(field,) for field in long.scalars(table) if field not in taken]
    found = [item for item in found if 1 < table.count(*item) < len(table)]

    def likeliness(item: tuple[Field, ...]) -> tuple[object, ...]:
        """Return the signs that these fields name the item, the strongest first."""
        name = plain(item[0].name)
        once_each = round(table.count(*item, *who) / len(table), 1) if who else 0
        is_own = name.split("_")[0] in WRAPPERS  # the requester's id, where the platform's means nothing to predictions
        is_id = bool(_LIKE_AN_ID.search(name))
        shortness = -len(str(table.values(item[0], slice(1))[0]))
        return "time" not in name, once_each, is_own, is_id, table.count(*item), -len(item), shortness

    return sorted((item for item in found if long.items_keep_their_texts(search, item)), key=likeliness, reverse=True)


def items_of(search: Search, layout: Layout) -> Readings:
    """Return readings that name the item of rows whose vote is known."""
    names = map(joined_names, _possible_items(search, layout.answers[0].fields)[:2])
    return {f"If {name} names the item": {"item": name} for name in names}


def own_id(search: Search) -> str:
    """Return what could name the items of a file that has a row for each, and no usual id."""
    table = search.table
    ids = [field for field in long.scalars(table) if _LIKE_AN_ID.search(plain(field.name))]
    return next((field.name for field in ids if not evidence.repeats(table, field)), ROW)


def texts_of(search: Search) -> Readings:
    """Return readings that name the texts. Those have the most words, and a premise has more than its hypothesis."""
    samples = {field.name: evidence.samples(search.table, field) for field in long.scalars(search.table)}
    words = {name: sum(len(str(value).split()) for value in each) / len(each) for name, each in samples.items() if each}
    names = [name for name in sorted(words, key=words.__getitem__, reverse=True)[:2] if words[name] > 1]
    readings = {f"If {a} is the premise": {"premise": a, "hypothesis": b} for a, b in itertools.permutations(names, 2)}
    return readings | {f"If {name} is the one text": {"text": name} for name in names[:1]}


def _guess_one_vote_per_row(search: Search) -> Iterator[_Guess]:
    """Yield guesses in which each row is one vote, or the count of one label."""
    table, who = search.table, _annotator(search)
    for item in _possible_items(search, ())[:2]:
        votes = long.possible_votes(table, item, who) or table.all_usual(VOTE_NAMES)
        for vote in [field for field in votes if not evidence.holds_collections(table, field)][:2]:
            roles = {"item": joined_names(item), "annotator": joined_names(who), "vote": vote.name}
            if not who and (weight := long.likely_weight(table, item, vote)):
                yield f"If {weight.name} says how many chose each {vote.name}", roles | {"counts": weight.name}
            yield f"If each row is one vote, in {vote.name}", roles
            if who and evidence.repeats(table, *item, *who):
                yield f"If each row is one vote, in {vote.name}, whoever cast it", roles | {"annotator": ""}
        if votes:
            return


def _collections(table: Table, fields: list[Field], depth: int = 4) -> Iterator[_Guess]:
    """Yield guesses in which one of these fields, or one nested in them, holds a list or a map of votes."""
    for field in fields[:50]:
        values = evidence.samples(table, field)
        maps = [list(value.values()) for value in values if isinstance(value, dict)]
        is_flat = not any(isinstance(value, list | dict) for each in maps for value in each)
        if (lists := [value for value in values if isinstance(value, list)]) or (maps and is_flat):
            if plain(field.name) not in (*WRAPPERS, "text", "metadata", "meta"):
                role = named.list_kind(lists or maps)
                yield f"If {field.name} holds the {role}", {role: field.name}
            records = (value for each in lists for value in each if isinstance(value, dict))
            for key in keys_in(records)[:10]:
                if plain(key) not in ANNOTATOR_NAMES and not long.ABOUT_A_VOTE.search(plain(key)):
                    yield f"If each vote is under {key}", {"votes": f"{field.name}.{key}"}
        elif depth > 1:
            yield from _collections(table, table.nested(field), depth - 1)


def guesses(search: Search) -> Iterator[_Guess]:
    """Yield a condition in words and the roles to state if it holds, the likeliest first."""
    table = search.table
    if long.rows_look_like_votes(search):
        yield from _guess_one_vote_per_row(search)
        return
    yield from _collections(table, [Field(key) for key in table.keys])
    if alike := wide.columns_with_same_words(search):
        yield "If each column is an annotator's vote", {"votes": joined_names(alike)}
    if not long.usual_item(table):
        yield from _guess_one_vote_per_row(search)
    if len(numbers := wide.numeric_columns(search)) > 1:
        yield from wide.as_annotators_or_labels(search, numbers).items()
    if label := table.usual(LABEL_NAMES):
        yield "If each item has a single vote", {"vote": label.name}
