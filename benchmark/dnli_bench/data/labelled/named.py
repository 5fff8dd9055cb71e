"""Recognising votes, counts and shares that one field holds, as a list or a map."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.distributions import Answer
from dnli_bench.data.labelled import evidence, long
from dnli_bench.data.labelled.ballots import SEPARATORS
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.layout import Layout
from dnli_bench.data.labelled.votes import read_votes
from dnli_bench.data.labels import NLI_LABELS, label_columns, label_index
from dnli_bench.io.errors import InputError
from dnli_bench.io.fields import VALUE, Field, keys_in, number_in, plain
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Table

KINDS = {
    **dict.fromkeys(("counts", "label_counter", "label_count", "label_counts", "vote_counts"), "counts"),
    **dict.fromkeys(("votes", "annotator_labels", "annotations"), "votes"),
    **dict.fromkeys(("probs", "probabilities", "label_dist", "distribution", "soft_label", "soft_labels"), "probs"),
    **dict.fromkeys(("label_distribution", "label_probs"), "probs"),
    "labels": "votes",
}
"""A row that has several of these is read by the first."""

_NAME_LISTS = ("labels", "label_names", "classes", "class_names")
_ANNOTATOR = re.compile(
    r"(?i)(?:ann\w*|rater|worker|turker|coder|judge|user|labell?er|participant|w)[ _-]?[0-9]+|.+@.+\..+|"
    r"(?=.*[0-9])(?:a[0-9a-z]{9,}|[0-9a-f-]{16,})"
)


def kind_of_maps(search: Search, field: Field) -> str:
    """Return "counts" or "probs" if a field holds maps from label to number, and "votes" for anything else.

    A map from annotator to a numeric vote looks the same, so the names and the sums decide.

    Where they leave it open, this warns or raises Doubt.
    """
    labels, is_stated = search.stated.labels, bool(search.stated.answer_roles)
    maps = [value for value in evidence.samples(search.table, field) if isinstance(value, dict)]
    keys = keys_in(maps)
    values = [value for each in maps for value in each.values() if value is not None]
    numbers = [number for value in values if (number := number_in(value)) is not None]
    if not maps or 2 * len(numbers) < len(values):
        return "votes"
    spell_labels = label_columns(keys, labels) or label_columns(keys, NLI_LABELS)
    if spell_labels and not (is_stated and all(key.isdecimal() for key in keys)):
        return "counts"
    if is_stated or min(numbers, default=0) < 0 or all(_ANNOTATOR.fullmatch(key) for key in keys):
        return "votes"
    if labels and all(label_index(name, labels) is not None for name in evidence.vocabulary(values)):
        return "votes"
    rows = evidence.as_numbers([each.get(key) for key in keys[:200]] for each in maps)
    if not evidence.sum_like_votes(rows):
        readings = {"If they are annotators": {"votes": field.name}, "If they are labels": {"counts": field.name}}
        if len(keys) > max(20, 4 * len(set(numbers))) or all(isinstance(value, str) for value in values):
            raise search.refusal(f"the keys of {quoted(field.name)} may be annotators or labels", readings)
        search.doubt(f"the keys of {quoted(field.name)} were read as labels, each with its number of votes", readings)
    return "counts" if evidence.are_whole(rows) or not evidence.are_shares(rows) else "probs"


def _could_name(names: list[list[Any]], lists: list[list[Any]]) -> bool:
    """Return whether each of `names` is as long as its list, and holds no name twice."""
    is_distinct = all(len(set(map(str, each))) == len(each) for each in names)
    return bool(names) and is_distinct and list(map(len, names)) == list(map(len, lists))


def with_names(search: Search, answer: Answer) -> Answer:
    """Return an answer of listed numbers with the field in which each row names their positions, if it has one."""
    table = search.table
    if answer.kind not in ("counts", "probs") or answer.names:
        return answer
    if "labels" in search.stated.columns:
        return replace(answer, names_in=search.stated.one("labels", table))
    for field in table.all_usual(_NAME_LISTS):
        names = evidence.lists_in(table, field)
        if field not in answer.fields and _could_name(names, evidence.lists_in(table, answer.fields[0])):
            are_indices = all(evidence.vocabulary(each) == evidence.vocabulary(names[0]) for each in names)
            if are_indices or any(number_in(name) is None for name in names[0]):
                return replace(answer, names_in=field)
    return answer


def list_kind(lists: list[list[Any]]) -> str:
    """Return what lists most likely hold: "probs", "counts" or "votes"."""
    if len(set(map(len, lists))) != 1 or not lists[0] or any(number_in(n) is None for each in lists for n in each):
        return "votes"
    if not evidence.are_whole(rows := evidence.as_numbers(lists)):
        return "probs"
    return "counts" if rows.min() >= 0 and evidence.have_one_total(rows) else "votes"


def _listed_votes(search: Search, field: Field) -> Answer:
    """Return the fields for lists under a name such as "labels", which usually hold votes.

    This warns or raises Doubt if they could be counts, or the names for another list.
    """
    table, name, as_votes = search.table, quoted(field.name), {"If they are votes": {"votes": field.name}}
    lists, is_vague = evidence.lists_in(table, field), plain(field.name) == "labels"
    words = evidence.vocabulary(vote for each in lists for vote in each)
    for other in (Field(key) for key in table.keys if lists and key != field.key):
        beside = evidence.lists_in(table, other)
        are_numbers = all(number_in(value) is not None for each in beside for value in each)
        are_people = re.search("_ids?$|annotator|worker|rater", other.name)
        if are_numbers and not are_people and _could_name(lists, beside) and max(map(len, lists)) > 1:
            if all(evidence.are_shares(evidence.as_numbers([each])) for each in beside):
                return Answer("probs", (other,), names_in=field)
            if is_vague:
                readings = {"If they are names": {"counts": other.name, "labels": field.name}} | as_votes
                raise search.refusal(f"{name} may hold votes, or the names for {quoted(other.name)}", readings)
        if is_vague and words & evidence.vocabulary(vote for each in beside for vote in each):
            search.choose("votes", [field, other])
    readings = {"If they are counts": {"counts": field.name}} | as_votes
    names_in = with_names(search, Answer("counts", (field,))).names_in
    if names_in and all(word.isdecimal() for word in words):
        raise search.refusal(f"{name} may hold votes, or a count for each of {quoted(names_in.name)}", readings)
    if list_kind(lists) == "counts":
        search.doubt(f"{name} was read as single votes, but every list has the same sum", readings)
    elif is_vague and words == {"0", "1"} and len(lists) >= 10 and len(set(map(len, lists))) == 1 and len(lists[0]) > 2:
        search.doubt(
            f"{name} was read as votes for 0 and 1, not as multi-label marks of the labels that apply", as_votes
        )
    return Answer("votes", (field,))


def fields_in_use(table: Table, fields: Sequence[Field]) -> list[Field]:
    """Return those of the fields that are the first with a value in some row."""
    found, is_open = [], np.ones(len(table), dtype=bool)
    for field in fields:
        is_empty = np.array([value in (None, "") for value in table.values(field)])
        if (is_open & ~is_empty).any():
            found.append(field)
        is_open &= is_empty
    return found


def _answer(search: Search, field: Field) -> Answer:
    """Return the answer in a field that has one of the names in KINDS."""
    kind = KINDS[plain(field.name)]
    if kind == "votes":
        kind = kind_of_maps(search, field)
    return _listed_votes(search, field) if kind == "votes" else with_names(search, Answer(kind, (field,)))


def _top_shares(table: Table, search: Search, field: Field) -> Floats:
    """Return the largest share of each row when it is read by this field alone, or NaN if it cannot be."""
    trial = Search(table, search.stated)
    try:
        votes = read_votes(trial, trial.found(_answer(trial, field)))
    except InputError:
        return np.full(len(table), np.nan)
    weights = votes.weights(range(len(votes.names)), len(votes.names) + 1)
    sums = weights.sum(axis=1)
    return np.asarray(weights.max(axis=1) / np.where(sums > 0, sums, np.nan))


def _doubt_rivals(search: Search, candidates: list[Field], answers: list[Answer]) -> None:
    """Note a doubt for each further field that could hold the votes, and whose shares differ from the first's."""
    first, *others = (_top_shares(search.table.head(200), search, field) for field in candidates)
    for rival, shares in zip(candidates[1:], others, strict=True):
        if rival != answers[0].names_in and (np.abs(first - shares) > 0.02).any():
            why = f"the votes were read from {quoted(answers[0].title)}, but {quoted(rival.name)} has other shares"
            confirm = {"To confirm this reading": {answer.kind: answer.title for answer in answers}}
            search.doubt(why, {"To use those": {KINDS[plain(rival.name)]: rival.name}} | confirm)


def named_field(search: Search) -> Layout | None:
    """Recognise lists, maps or LeWiDi's "0,1,1" under a name in KINDS. A lone number or word there is not one."""
    table, candidates = search.table, []
    for field in table.all_usual(KINDS):
        values = evidence.samples(table, field)
        is_joined = KINDS[plain(field.name)] == "votes" and any(SEPARATORS.search(str(value)) for value in values)
        if is_joined or any(isinstance(value, list | dict) for value in values):
            candidates.append(field)
    if not (answers := [_answer(search, field) for field in fields_in_use(table, candidates)]):
        return None
    if len(candidates) > 1:
        _doubt_rivals(search, candidates, answers)
    annotator = long.annotator_of(search)
    is_by_one = annotator and answers[0].kind == "votes" and not evidence.holds_collections(table, annotator[0])
    if is_by_one and (layout := long.layout_of_single_votes(search, answers[0].fields)):
        return layout
    return search.found(*answers)


def keyed_lists(search: Search) -> Layout | None:
    """Recognise an object whose keys are uids and whose values are lists."""
    if VALUE not in search.table.keys or not (lists := evidence.lists_in(search.table, Field(VALUE))):
        return None
    if any(number_in(value) is None for each in lists for value in each):
        return search.found(Answer("votes", (Field(VALUE),)))
    rows = [evidence.as_numbers([each]) for each in lists]
    are_counts = all(map(evidence.are_whole, rows)) and not all(map(evidence.are_shares, rows))
    return search.found(Answer("counts" if are_counts else "probs", (Field(VALUE),)))
