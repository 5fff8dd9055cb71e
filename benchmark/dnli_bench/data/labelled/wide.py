"""Recognising tables with a column for each label, or for each annotator. The two can look alike."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnli_bench.data.distributions import Answer, column_answers, stated_answer
from dnli_bench.data.labelled import evidence, long
from dnli_bench.data.labelled.doubts import Readings, Search
from dnli_bench.data.labelled.evidence import are_shares, are_whole, holds_numbers, numbers_in, sum_like_votes
from dnli_bench.data.labelled.layout import Layout
from dnli_bench.data.labels import NLI_LABELS, label_columns, label_index, label_number, usual_label
from dnli_bench.data.task import TEXT_NAMES
from dnli_bench.io.fields import KEY, UID_NAMES, VALUE, Field, joined_names, plain
from dnli_bench.io.messages import quoted, some

OTHER_ROLES = {
    *(*UID_NAMES, *(name for names in TEXT_NAMES.values() for name in names), "split", "example", "task", "index", ""),
    *("gold_label", "label", "labels", "hard_label", "majority_label", "old_label"),
}
"""The usual names of fields that are neither a label's column nor an annotator's."""

_PLAINLY_LABELS = {"yes", "no", "true", "false", "positive", "negative", "pos", "neg", "agree", "disagree"}
_PEOPLE = "rater|annotator|ann|anno|worker|turker|coder|judge|labell?er|reviewer|expert|participant"
_ANSWERS = "label|vote|answer|response|rating|annotation|judge?ment"
_NUMBERED = re.compile(r"(?P<stem>[a-z_]*?[a-z])(?:_?(?P<number>[0-9]+)|_(?P<letter>[a-z]))(?:_(?P<end>[a-z_]+))?")
_BOOKKEEPING = (
    "total|sum|n|num|count|votes|annotators|raters|annotations|entropy|variance|std|mean|confidence|difficulty|majority|"
    "gold|id|idx|index|row|fold|batch|timestamp|seconds|len|word|words|char|chars|token|tokens|weight"
)
_MEASURES = "time|date|year|duration|age|length|number|agreement|round|version"  # but also labels, as for entity types
_NEVER_A_LABEL = re.compile(rf"(?:^|_)(?:{_BOOKKEEPING})(?:_|$)")
_NOT_A_LABEL = re.compile(rf"(?:^|_)(?:{_BOOKKEEPING}|{_MEASURES})(?:_|$)")
_A_FURTHER_LABEL = re.compile(
    r"(?:^|_)(?:un(?:sure|clear|known|certain|decided|decidable|related|determined|answerable|labell?ed)|others?|none|"
    r"neither|both|maybe|mixed|ambiguous|complicated|invalid|abstain\w*|skip\w*|refus\w+|irrelevant|nonsense|broken|"
    r"discard\w*|idk|dk|na|n_a|x|can_?(?:no)?t|do_?n_?o?t|not|no)(?:_|$)"
)


def unassigned_columns(search: Search) -> list[Field]:
    """Return the columns that have no role yet, and are not named like an id, a text or a gold label."""
    taken = {*search.known.fields, long.usual_item(search.table)}
    keys = [key for key in search.table.keys if key not in (KEY, VALUE) and not key.startswith("Unnamed: ")]
    keys = [key for key in keys if key in search.stated.labels or plain(key) not in OTHER_ROLES]
    return [field for field in map(Field, keys) if field not in taken]


def _numbers_answer(search: Search, columns: Sequence[Field], names: Sequence[str] = (), kind: str = "probs") -> Answer:
    """Return the fields of a table with one column per label.

    Whole numbers under bare names are counts, unless they sum as shares do.
    """
    numbers = numbers_in(search.table, columns)
    is_counted = kind == "probs" and are_whole(numbers) and not are_shares(numbers)
    return Answer("counts" if is_counted else kind, tuple(columns), tuple(names))


def _as_labels(search: Search, columns: Sequence[Field]) -> dict[str, str]:
    """Return the role to state if each column is a label."""
    return {"counts" if are_whole(numbers_in(search.table, columns)) else "probs": joined_names(columns)}


def as_annotators_or_labels(search: Search, columns: Sequence[Field]) -> Readings:
    """Return the two readings of number columns: each is an annotator's vote, or each is a label."""
    as_votes = {"If each column is an annotator's vote": {"votes": joined_names(columns)}}
    return {**as_votes, "If each column is a label": _as_labels(search, columns)}


def _doubt_labels(search: Search, columns: Sequence[Field]) -> None:
    """Note that columns which were read as labels may be annotators."""
    why = f"the columns {some([field.name for field in columns])} were read as labels, each with its number of votes"
    search.doubt(why, as_annotators_or_labels(search, columns))


def _without_total(search: Search, columns: dict[Field, str]) -> dict[Field, str]:
    """Return the columns and their labels, less one that sums the others and is named like a total.

    Under another name, such a column raises Doubt, unless there are too few distinct rows to rule out chance.
    """
    if label_columns(list(columns.values()), NLI_LABELS):  # here "n" is neutral
        return columns
    numbers = numbers_in(search.table, list(columns))
    for (column, name), values in zip(columns.items(), numbers.T, strict=True):
        if len(columns) > 2 and values.all() and np.allclose(2 * values, numbers.sum(axis=1), rtol=1e-2, atol=0):
            rest = {other: label for other, label in columns.items() if other != column}
            if _NEVER_A_LABEL.search(plain(name)) or plain(name) == "all" or "number" in plain(name):
                return rest
            if len(np.unique(numbers, axis=0)) > 2:
                readings = {
                    "If it is a total": _as_labels(search, [*rest]),
                    "If a label": _as_labels(search, [*columns]),
                }
                raise search.refusal(f"{quoted(column.name)} is the sum of the other number columns", readings)
    return columns


def _check_further_labels(search: Search, columns: list[Field]) -> None:
    """Raise Doubt if a number column beside NLI's three looks like a fourth label, and warn if it only may be one."""
    numbers = numbers_in(search.table, columns)
    if are_shares(numbers) and not are_whole(numbers):
        return
    for column in numeric_columns(search):
        if column in columns:
            continue
        wider, name = numbers_in(search.table, [*columns, column]), plain(column.name)
        completes = any(test(wider) and not test(numbers) for test in (evidence.have_one_total, are_shares))
        could_count = are_whole(wider) and wider.min() >= 0 and (wider[:, -1] != numbers.sum(axis=1)).any()
        is_bookkeeping = _NOT_A_LABEL.search(re.sub(r"(?<![^_])n_a(?![^_])", "na", name))  # "n/a" is no count
        if completes or (could_count and not is_bookkeeping):
            readings = {"If it is one": _as_labels(search, [*columns, column]), "If not": _as_labels(search, columns)}
            if completes or _A_FURTHER_LABEL.search(name):
                raise search.refusal(f"the number column {quoted(column.name)} looks like a further label", readings)
            search.doubt(f"the number column {quoted(column.name)} was left out, but may be a label", readings)


def label_named_columns(search: Search) -> Layout | None:
    """Recognise columns whose names show that they are labels: those stated, NLI's three, or such as `count_yes`."""
    table, stated, spare = search.table, search.stated.labels, unassigned_columns(search)
    for labels, least in ((stated, 2), (NLI_LABELS, 3)):
        named = [field for field in spare if label_index(field.key, labels) is not None]
        names = [field.key for field in named]
        if len(named) >= least and label_columns(names, labels) and any(holds_numbers(table, each) for each in named):
            if not stated:
                _check_further_labels(search, named)
            return search.found(_numbers_answer(search, named, names))
    answers = column_answers([field.key for field in spare], stated)
    for answer in sorted(answers, key=lambda answer: answer.kind != "counts"):
        if answer.has_bare_columns or not any(holds_numbers(table, field) for field in answer.fields):
            continue
        kept = _without_total(search, dict(zip(answer.fields, answer.names or (), strict=True)))
        odd = [name for name in kept.values() if _NOT_A_LABEL.search(name) and not usual_label(name)]
        if odd and not sum_like_votes(numbers_in(table, list(kept))):
            if answer.kind != "counts" or 2 * len(odd) >= len(kept) or any(map(_NEVER_A_LABEL.search, odd)):
                continue  # such as "word_count"
            search.doubt(
                f"{some(odd)} does not look like a label, but was read as one", as_annotators_or_labels(search, [*kept])
            )
        found = _numbers_answer(search, list(kept), list(kept.values()), answer.kind)
        if found.kind != answer.kind and all(name.isdecimal() for name in kept.values()):  # such as "score1"
            _doubt_labels(search, found.fields)
        return search.found(found)
    return None


def rater_columns(search: Search) -> Layout | None:
    """Recognise `rater1`, `rater2`, …, or `label1`, `label2`, … that cannot be counts, with any IDs beside them."""
    groups: dict[str, list[Field]] = {}
    for field in unassigned_columns(search):
        if found := _NUMBERED.fullmatch(plain(field.key)):
            groups.setdefault(found["stem"] + (found["end"] or ""), []).append(field)
    groups = {name: columns for name, columns in groups.items() if len(columns) > 1}
    people = [columns for name, columns in groups.items() if re.fullmatch(rf"(?:{_PEOPLE})(?:_?id)?", name)]
    answers = [
        columns
        for name, columns in groups.items()
        if re.fullmatch(rf"(?:(?:{_PEOPLE})_?)?(?:{_ANSWERS})|(?:{_ANSWERS})_?(?:{_PEOPLE})", name)
        and (people or re.search(_PEOPLE, name) or not any(holds_numbers(search.table, each) for each in columns))
    ]
    if len(answers) == 1:
        layout = search.found(Answer("votes", tuple(answers[0])))
        has_ids = len(people) == 1 and len(people[0]) == len(answers[0]) and "annotator" not in search.stated.columns
        return replace(layout, annotator=tuple(people[0])) if has_ids else layout
    others = [name for name, columns in groups.items() if people and len(columns) == len(people[0])]
    are_ids = sum(not re.search("conf|time|comment|note|reason|expl", name) for name in others) > 1
    if not answers and len(people) == 1 and not (are_ids or re.search(r"id_?[0-9]|_id$", plain(people[0][0].key))):
        return search.found(Answer("votes", tuple(people[0])))
    return None


def columns_with_same_words(search: Search) -> list[Field]:
    """Return the largest set of columns that draw on the same few words, as annotators' columns do."""
    columns = [field for field in unassigned_columns(search) if not holds_numbers(search.table, field)]
    words = {field: evidence.vocabulary(evidence.samples(search.table, field)) for field in columns}
    few = {field: found for field, found in words.items() if 0 < len(found) <= 20 and max(map(len, found)) < 30}
    # A column's pool is its own words, and those of every column that shares one of them.
    pools = (set().union(*(other for other in few.values() if other & found)) for found in few.values())
    alike = max(([field for field in few if few[field] & pool] for pool in pools), key=len, default=[])
    stems = {plain(field.key).rstrip("0123456789") for field in alike}
    alike = [field for field in few if field in alike or plain(field.key).rstrip("0123456789") in stems]
    return alike if len(alike) > 1 else []


def _check_all_are_labels(search: Search, columns: list[Field], names: Sequence[str]) -> None:
    """Given number columns whose sum varies by row, raise Doubt if one of them is plainly no label.

    A name alone, such as "time" or "weight", is no proof: such a column is read as a label, with a doubt.
    """
    numbers, names = numbers_in(search.table, columns), list(map(plain, names))
    odd = [at for at, name in enumerate(names) if _NOT_A_LABEL.search(name)]
    # A label has no votes somewhere, or at least does not outweigh the others as a year does.
    outweighs = numbers[:, odd].all(axis=0).any() and numbers[:, odd].sum() > 0.9 * numbers.sum()
    is_certain = outweighs or not are_whole(numbers)
    for at in range(len(columns)) if len(columns) < 50 else ():
        if sum_like_votes(np.delete(numbers, at, axis=1)):  # this column alone spoils an even sum
            odd, is_certain = [at], True
            break
    if not odd:
        return
    kept = [field for at, field in enumerate(columns) if at not in odd]
    readings = {}
    if len(kept) > 1:
        readings["If the other columns are labels"] = _as_labels(search, kept)
        readings["If the others are annotators' votes"] = {"votes": joined_names(kept)}
    readings["If all are labels"] = _as_labels(search, columns)
    why = f"{some([columns[at].key for at in odd])} does not look like a label"
    if is_certain:
        raise search.refusal(why, readings)
    search.doubt(f"{why}, but was read as one", readings)


def numeric_columns(search: Search) -> list[Field]:
    """Return the columns of numbers that may be labels or annotators."""
    return [field for field in unassigned_columns(search) if holds_numbers(search.table, field)]


def layout_of_number_columns(search: Search) -> Layout | None:
    """Recognise number columns under any names as labels if nothing is against it, with a doubt if little is for it."""
    table, labels = search.table, search.stated.labels
    if len(numeric := numeric_columns(search)) < 2:
        return None
    if not sum_like_votes(numbers_in(table, numeric)) and long.rows_look_like_votes(search):
        return None
    columns = list(_without_total(search, {field: field.key for field in numeric}))
    names = stated_answer("counts", tuple(columns), labels).names or ()
    layout, numbers = search.found(_numbers_answer(search, columns, names)), numbers_in(table, columns)
    if are_shares(numbers) and (not are_whole(numbers) or numbers.max() == 1):
        return layout
    holds_labels = all(label_index(f"{value:g}", labels) is not None for value in np.unique(numbers[numbers != 0]))
    unnamed = all(label_index(each.key, labels) is None and label_number(each.key) is None for each in columns)
    if labels and holds_labels and unnamed:
        raise search.refusal(
            "its columns are not named for the labels, but hold them", as_annotators_or_labels(search, columns)
        )
    is_sure = len(columns) < len(numeric) or sum_like_votes(numbers)  # they have a total, or sum as votes do
    if not is_sure:
        if columns_with_same_words(search):
            return None
        _check_all_are_labels(search, columns, names)
    names = tuple(map(plain, names))
    is_numbered = all(_NUMBERED.fullmatch(name) and label_number(name) is None for name in names)
    if (are_whole(numbers) and is_numbered) or not (is_sure or _PLAINLY_LABELS.intersection(names)):
        _doubt_labels(search, columns)
    return layout
