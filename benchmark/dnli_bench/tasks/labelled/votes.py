"""A Table and its Layout -> Votes: one table of item, annotator and label, whatever the file looked like."""

import functools
import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnli_bench.arrays import Floats, Indices
from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_collection, as_name, as_number, as_vote, is_null
from dnli_bench.records.distributions import LOGARITHMS, Answer, is_near, read_distribution, unpack
from dnli_bench.records.fields import joined_names
from dnli_bench.records.labels import label_index
from dnli_bench.records.problems import RowError, place
from dnli_bench.records.table import grouped
from dnli_bench.tasks.labelled.ballots import MULTI_LABEL, Ballot, ballots, one_vote, withdrawal
from dnli_bench.tasks.labelled.doubts import Doubt, Search
from dnli_bench.tasks.labelled.items import Items, read_items
from dnli_bench.tasks.labelled.layout import NONE, Layout
from dnli_bench.text import quoted


@dataclass(frozen=True, eq=False)
class Votes:
    """Entry i says that `annotator[i]` gave `weight[i]` votes, or that share, to `names[label[i]]` on `item[i]`.

    A name is a label as the file spells it, or a position in a plain list. An annotator is an index into
    `annotators`, or -1. `totals` is each item's number of votes, or NaN for bare shares. `left_out` counts the votes
    that were not taken, by their reason.
    """

    source: str
    layout: Layout
    items: Items
    item: Indices
    annotator: Indices
    label: Indices
    weight: Floats
    names: list[str | int]
    annotators: list[str]
    totals: Floats
    left_out: Counter[str]

    def __len__(self) -> int:
        return len(self.totals)

    def place(self, item: int) -> str:
        return place(self.source, self.items.lines[item], self.items.uids[item] or None)

    def items_with(self, name: str | int) -> list[int]:
        return list(np.unique(self.item[self.label == self.names.index(name)]).tolist())

    def misfits(self, size: int) -> list[int]:
        """Return the items whose plain list is not of this size."""
        is_position = np.array([isinstance(name, int) for name in self.names], dtype=bool)[self.label]
        sizes = np.bincount(self.item[is_position], minlength=len(self))
        return list(np.flatnonzero((sizes > 0) & (sizes != size)).tolist())

    def common_order(self) -> list[str]:
        """Return all the labels in the order in which every item first names them, or [] if there is no such order."""
        named = np.flatnonzero(np.array([isinstance(name, str) for name in self.names], dtype=bool)[self.label])
        first = named[grouped(len(named), [self.item[named], self.label[named]]).first]
        order = np.unique(self.label[first])  # names are numbered as they appear
        if not np.array_equal(self.label[first], np.tile(order, len(np.unique(self.item[first])))):
            return []
        return [str(self.names[label]).strip() for label in order]

    def weights(self, columns: Sequence[int], width: int) -> Floats:
        """Return the weights as (items, width), given the column of each of `names`. -1 leaves a name out."""
        column = np.asarray(columns, dtype=np.intp)[self.label]
        cells = (self.item * width + column)[column >= 0]
        return np.bincount(cells, self.weight[column >= 0], len(self) * width).reshape(-1, width).astype(float)


class _Parser:
    """Turns rows into entries of annotator, label and weight, which it appends to its arrays."""

    def __init__(self, search: Search, layout: Layout) -> None:
        self.layout, self.stated, self.table = layout, search.stated, search.table
        self.annotator, self.label, self.weight = array("i"), array("i"), array("d")
        self.names: dict[str | int, int] = {}
        self.annotators: dict[str, int] = {}
        self.left_out: Counter[str] = Counter()
        self._drops, self._is_spoilt = functools.cache(self.stated.drops), functools.cache(self._spoilt)

    def code_of(self, annotator: str | None) -> int:
        return self.annotators.setdefault(annotator, len(self.annotators)) if annotator else -1

    def _spoilt(self, vote: str, is_cell: bool) -> bool:
        """Return whether a vote is dropped, or marks that none was cast. "null" does so only as a table's cell."""
        if self._drops(vote) or label_index(vote, self.stated.labels) is not None:
            return self._drops(vote)
        return vote == "-" or (is_null(vote) and (vote != "null" or is_cell or bool(self.stated.labels)))

    def _ballots(self, row: Mapping[str, Any], answer: Answer) -> list[Ballot]:
        layout, first = self.layout, answer.fields[0]
        status = as_collection(layout.status.of(row)) if layout.status else None
        if answer.kind != "votes":
            withdrawn = withdrawal(status)
            return [Ballot(None if withdrawn else one_vote(first.of(row), first.name), None, withdrawn)]
        if len(answer.fields) > 1:
            found = [Ballot(one_vote(each.of(row), each.name), each.name) for each in answer.fields]
        else:
            found = ballots(first.of(row), first.name)
        people = [each.of(row) for each in layout.annotator]
        people = as_collection(people[0]) if len(people) == 1 else people
        if isinstance(people, list) and len(people) == len(found):
            found = [ballot._replace(annotator=as_name(who)) for ballot, who in zip(found, people, strict=True)]
        if status:
            states = status if isinstance(status, list) else [status] * len(found)
            if len(states) != len(found):
                raise RowError("Wrong shape", f"it has {len(states)} statuses for {len(found)} votes. Give one each.")
            found = [b._replace(withdrawn=b.withdrawn or withdrawal(s)) for b, s in zip(found, states, strict=True)]
        return found

    def _cast(self, row: Mapping[str, Any], answer: Answer, times: int) -> float:
        counts, total, value = self.layout.weight, 0.0, answer.fields[0].of(row)
        weight = as_number(counts.of(row) or 0, counts.name, "counts") if counts else 1.0
        if not 0 <= weight < 1e15:
            raise RowError("Negative values", f"{weight:g} is no number of votes. Correct it.")
        is_cell = self.table.is_text and not str(value).endswith(("]", "}", ")"))
        for vote, who, withdrawn in self._ballots(row, answer):
            if withdrawn or (vote is not None and self._is_spoilt(vote, is_cell)):
                self.left_out[f"marked {withdrawn}" if withdrawn else f"for {quoted(vote)}"] += round(weight) * times
            elif vote is not None:
                self.annotator.append(self.code_of(who))
                self.label.append(self.names.setdefault(vote, len(self.names)))
                self.weight.append(weight)
                total += weight if weight.is_integer() else math.nan  # a share counts no votes
        return total

    def _numbers(self, row: Mapping[str, Any], answer: Answer) -> tuple[tuple[str, ...] | None, Sequence[float]]:
        if answer.kind in LOGARITHMS:
            return read_distribution(row, answer)[1:3]
        names, values = unpack(row, answer)
        if answer.names_in and names is None:
            listed = as_collection(answer.names_in.of(row))
            if not isinstance(listed, list) or len(listed) != len(values):
                raise RowError("Wrong labels", f"{quoted(answer.names_in.name)} must name all {len(values)} values.")
            names = tuple(str(as_vote(name)) for name in listed)
        if not set(map(type, values)) <= {int, float} or not abs(sum(values)) < 1e15:
            if any(isinstance(as_collection(value), dict) for value in values):
                message = f"{quoted(answer.title)} has a distribution of its own for each label, and {MULTI_LABEL}."
                raise InputError(f"{self.table.source}: {message} Make a yes-or-no gold file for each label.")
            values = [0.0 if is_null(value) else as_number(value, answer.title, answer.kind) for value in values]
        total = sum(values)
        if not (values and min(values) >= 0 and 0 < total < 1e15):
            message = f"{quoted(answer.title)} is {quoted(values)}. Give no label less than 0, and at least one more."
            raise RowError("Not a distribution", message)
        if answer.kind == "probs" and not (is_near(total, 1) or is_near(total, 100)):
            fault = f"{quoted(answer.title)} sums to {total:.4g}, not 1."
            if not (answer.names and all(float(value).is_integer() for value in values)):
                remedy = f"If each label has its own probability, {MULTI_LABEL}." if max(values) <= 1 < total else ""
                raise RowError("Not shares", f"{fault} {remedy or 'Correct it.'}")
        return names, values

    def _by_label(self, row: Mapping[str, Any], answer: Answer, times: int) -> float:
        names, values = self._numbers(row, answer)
        weights: list[tuple[str | int, float]] = list(zip(names or range(len(values)), values, strict=True))
        for name, value in weights[:] if names and self.stated.dropped else ():
            if self._drops(str(name)):
                weights.remove((name, value))
                votes = round(value) if answer.kind == "counts" else min(math.ceil(value), 1)
                self.left_out[f"for {quoted(name)}"] += votes * times
        self.annotator.extend([-1] * len(weights))
        self.label.extend([self.names.setdefault(name, len(self.names)) for name, _ in weights])
        self.weight.extend([value for _, value in weights])
        if tally := self.layout.tally:
            cast = [each.vote for each in ballots(tally.of(row), tally.name) if each.vote]
            return sum(not self._is_spoilt(vote, False) for vote in cast) or math.nan
        return sum([value for _, value in weights]) if answer.kind == "counts" else math.nan

    def parse(self, row: Mapping[str, Any], times: int) -> float:
        """Append the entries of a row that the file has `times` times, and return its number of votes."""
        answer, *others = self.layout.answers
        for other in others:
            answer = other if answer.fields[0].of(row) in (None, "") else answer
        read = self._cast if answer.kind in ("vote", "votes", "label") else self._by_label
        return read(row, answer, times)


def _report_second_votes(search: Search, votes: Votes, lines: Indices) -> None:
    """Add a problem for each entry whose annotator has voted on its item before. `lines` has each entry's line."""
    named = np.flatnonzero(votes.annotator >= 0)
    groups = grouped(len(named), [votes.item[named], votes.annotator[named]])
    first = named[groups.first][groups.codes]
    for second, earlier in np.column_stack([named, first])[named != first].tolist():
        who = quoted(votes.annotators[votes.annotator[second]])
        remedy = "" if votes.label[second] == votes.label[earlier] else f" If both labels apply, {MULTI_LABEL}."
        where = place(votes.source, lines[second], votes.items.uids[votes.item[second]])
        message = f"annotator {who} voted on this item twice, first on line {lines[earlier]}. Keep one.{remedy}"
        search.problems.add("Two votes by one annotator", where, message)


def _raise_problems(search: Search, layout: Layout) -> None:
    """Raise the rows' faults, with the other reading that would explain each kind of them."""
    title, roles = layout.answers[0].title, layout.columns()
    both = {role: roles[role] for role in ("item", "vote", "counts") if role in roles} | {"annotator": NONE}
    ways = {
        "Two votes by one annotator": ("To count both votes", both),
        "Multi-label": ("If they are several people's votes", {"votes": title}),
        "Not shares": ("If they are numbers of votes", {"counts": title}),
    }
    try:
        search.problems.raise_if_any()
    except InputError as error:
        found: dict[str, Mapping[str, str]] = dict(way for kind, way in ways.items() if kind in search.problems)
        for doubt in search.doubts:
            found |= {condition: way for condition, way in doubt.ways.items() if not way.items() <= roles.items()}
        if found or "Not a vote" in search.problems:
            raise Doubt(str(error), found) from None
        raise


def read_votes(search: Search, layout: Layout) -> Votes:
    """Return a table's votes, or raise one InputError with every faulty row. Each distinct row is parsed once."""
    table, parser, is_long = search.table, _Parser(search, layout), layout.kind == "vote"
    items, item_of, differing = read_items(search, layout)
    for row in differing[:1].tolist():
        why = f"{place(table.source, table.lines[row])}: item {quoted(items.uids[item_of[row]])} has another text on "
        why += f"line {items.lines[item_of[row]]}."
        ways = {"To make them two items": {"item": joined_names(dict.fromkeys((*layout.item, *layout.text_fields)))}}
        if not search.known.item:
            raise Doubt(why, ways)
        search.doubts.append(Doubt(f"{why} Its votes were counted together, under the first text.", ways))
    fields = [each for answer in layout.answers for each in (*answer.fields, answer.names_in)]
    fields += [layout.weight, layout.status, layout.tally, *(() if is_long else layout.annotator)]
    rows, groups = table.distinct(filter(None, fields))
    ends, totals, faults = array("q"), array("d"), {}
    for code, (fields_of_row, times) in enumerate(zip(rows, np.bincount(groups.codes).tolist(), strict=True)):
        try:
            totals.append(parser.parse(fields_of_row, times))
        except RowError as error:
            totals.append(0)
            faults[code] = error
        ends.append(len(parser.label))
    for row in np.flatnonzero(np.isin(groups.codes, list(faults))).tolist():
        fault, uid = faults[groups.codes[row]], items.uids[item_of[row]] or None
        search.problems.add(fault.kind, place(table.source, table.lines[row], uid), fault)
    # Each row gets a copy of the entries of its distinct row: `at` says where each is in the parser's arrays.
    sizes = np.diff(ends, prepend=0)[groups.codes]
    row_of = np.repeat(np.arange(len(table)), sizes)
    at = np.arange(len(row_of)) + (np.asarray(ends)[groups.codes] - sizes.cumsum())[row_of]
    annotator = np.asarray(parser.annotator)[at]
    if is_long and layout.annotator:
        people = table.map(
            layout.annotator, lambda r: "+".join(filter(None, (as_name(f.of(r)) for f in layout.annotator)))
        )
        annotator = np.array([parser.code_of(name) for name in people.values])[people.codes][row_of]
    entries = item_of[row_of], annotator, np.asarray(parser.label)[at], np.asarray(parser.weight)[at]
    by_item = np.bincount(item_of, np.asarray(totals)[groups.codes]).astype(float)
    votes = Votes(
        table.source, layout, items, *entries, [*parser.names], [*parser.annotators], by_item, parser.left_out
    )
    if is_long:
        _report_second_votes(search, votes, table.lines[row_of])
    _raise_problems(search, layout)
    return votes
