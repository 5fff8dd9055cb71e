"""Reading a table by its layout into Votes: columns of item, annotator and label, whatever the file looked like."""

import functools
import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from dnli_bench.data import Floats, Indices
from dnli_bench.data.distributions import LOGARITHMS, Answer, read_distribution, sums_as_shares, unpack
from dnli_bench.data.labelled.ballots import MULTI_LABEL, Ballot, ballots, one_vote, withdrawal
from dnli_bench.data.labelled.doubts import Doubt, Search
from dnli_bench.data.labelled.items import Items, read_items
from dnli_bench.data.labelled.layout import NONE, Layout
from dnli_bench.data.labels import label_index
from dnli_bench.io.errors import InputError, RowError, place
from dnli_bench.io.fields import Field, as_collection, as_name, as_number, as_vote, is_null, joined_names
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Column, grouped


@dataclass(frozen=True, eq=False)
class Votes:
    """A file's votes. Entry i says that `annotator` gave `weight` votes, or that share, to `label` on `item`.

    A label is a name as the file spells it, or a position in a plain list. An annotator is None if the file names
    none. `totals` is each item's number of votes, or NaN for bare shares. `left_out` counts the votes that were not
    taken, by their reason.
    """

    source: str
    layout: Layout
    items: Items
    item: Indices
    annotator: Column
    label: Column
    weight: Floats
    totals: Floats
    left_out: Counter[str]

    def __len__(self) -> int:
        """Return the number of items, not of votes."""
        return len(self.totals)

    @property
    def names(self) -> Sequence[str | int]:
        """Return the distinct labels, in the order in which they appear."""
        return self.label.values

    @property
    def annotators(self) -> list[str]:
        """Return the annotators who have an entry."""
        return [self.annotator.values[code] for code in np.unique(self.annotator.codes[self.annotator.where(bool)])]

    @property
    def _is_named(self) -> NDArray[np.bool_]:
        """Return whether each entry's label is a name, and not a position."""
        return self.label.where(lambda label: isinstance(label, str))

    def place(self, item: int) -> str:
        """Return the start of a message about an item."""
        return place(self.source, self.items.lines[item], self.items.uids[item] or None)

    def items_with(self, name: str | int) -> list[int]:
        """Return the items that have an entry for a label."""
        return list(np.unique(self.item[self.label.codes == self.names.index(name)]).tolist())

    def items_with_wrong_length(self, size: int) -> list[int]:
        """Return the items whose list of counts or shares names no labels, and is not `size` long."""
        sizes = np.bincount(self.item[~self._is_named], minlength=len(self))
        return list(np.flatnonzero((sizes > 0) & (sizes != size)).tolist())

    def common_order(self) -> list[str]:
        """Return all the labels in the order in which every item first names them, or [] if there is no such order."""
        items, labels = self.item[self._is_named], self.label.codes[self._is_named]
        first_mentions = labels[grouped(len(items), [items, labels]).first]
        order = np.unique(labels)  # names are numbered as they appear
        if not np.array_equal(first_mentions, np.tile(order, len(np.unique(items)))):
            return []
        return [str(self.names[label]).strip() for label in order]

    def weights(self, columns: Sequence[int], width: int) -> Floats:
        """Return the weights as (items, width), given the column of each of `names`. -1 leaves a name out."""
        column = np.asarray(columns, dtype=np.intp)[self.label.codes]
        cells = (self.item * width + column)[column >= 0]
        return np.bincount(cells, self.weight[column >= 0], len(self) * width).reshape(-1, width).astype(float)


class _Parser:
    """A parser that turns rows into entries of annotator, label and weight, and collects them."""

    def __init__(self, search: Search, layout: Layout) -> None:
        self.layout, self.stated, self.table = layout, search.stated, search.table
        self.annotator: list[str | None] = []
        self.label: list[str | int] = []
        self.weight = array("d")
        self.left_out: Counter[str] = Counter()
        self._drops, self._is_spoilt = functools.cache(self.stated.drops), functools.cache(self._is_ignored)

    def _is_ignored(self, vote: str, is_cell: bool) -> bool:
        """Return whether the user drops a vote, or it marks that none was cast and is no declared label.

        "null" is such a mark only as a table's cell, or where the labels are declared.
        """
        if self._drops(vote) or label_index(vote, self.stated.labels) is not None:
            return self._drops(vote)
        return vote == "-" or (is_null(vote) and (vote != "null" or is_cell or bool(self.stated.labels)))

    def _ballots(self, row: Mapping[str, Any], answer: Answer) -> list[Ballot]:
        """Return the single votes in a row, each with its annotator and its status."""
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

    def _add_ballots(self, row: Mapping[str, Any], answer: Answer, times: int) -> float:
        """Append the entries of a row that holds single votes, and return its number of votes."""
        counts, total, value = self.layout.weight, 0.0, answer.fields[0].of(row)
        weight = as_number(counts.of(row) or 0, counts.name, "counts") if counts else 1.0
        if not 0 <= weight < 1e15:
            raise RowError("Negative values", f"{weight:g} is no number of votes. Correct it.")
        is_cell = self.table.is_text and not str(value).endswith(("]", "}", ")"))
        for vote, who, withdrawn in self._ballots(row, answer):
            if withdrawn or (vote is not None and self._is_spoilt(vote, is_cell)):
                self.left_out[f"marked {withdrawn}" if withdrawn else f"for {quoted(vote)}"] += round(weight) * times
            elif vote is not None:
                self.annotator.append(who or None)
                self.label.append(vote)
                self.weight.append(weight)
                total += weight if weight.is_integer() else math.nan  # a share counts no votes
        return total

    def _numbers(self, row: Mapping[str, Any], answer: Answer) -> tuple[tuple[str, ...] | None, Sequence[float]]:
        """Return the names of a row's labels, or None for a plain list, and its checked counts or shares."""
        if answer.kind in LOGARITHMS:
            found = read_distribution(row, answer)
            return found.names, found.values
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
        if answer.kind == "probs" and not sums_as_shares(total):
            fault = f"{quoted(answer.title)} sums to {total:.4g}, not 1."
            if not (answer.names and all(float(value).is_integer() for value in values)):
                remedy = f"If each label has its own probability, {MULTI_LABEL}." if max(values) <= 1 < total else ""
                raise RowError("Not shares", f"{fault} {remedy or 'Correct it.'}")
        return names, values

    def _add_numbers(self, row: Mapping[str, Any], answer: Answer, times: int) -> float:
        """Append the entries of a row that holds a number for each label, and return its number of votes."""
        names, values = self._numbers(row, answer)
        if names and self.stated.dropped:
            pairs = list(zip(names, values, strict=True))
            for name, value in pairs:
                if self._drops(name):
                    votes = round(value) if answer.kind == "counts" else min(math.ceil(value), 1)
                    self.left_out[f"for {quoted(name)}"] += votes * times
            values = [value for name, value in pairs if not self._drops(name)]
            names = tuple(name for name in names if not self._drops(name))
        self.annotator += [None] * len(values)
        self.label += names or range(len(values))
        self.weight.extend(values)
        if tally := self.layout.tally:
            cast = [each.vote for each in ballots(tally.of(row), tally.name) if each.vote]
            return sum(not self._is_spoilt(vote, False) for vote in cast) or math.nan
        return sum(values) if answer.kind == "counts" else math.nan

    def parse(self, row: Mapping[str, Any], times: int) -> float:
        """Append the entries of a row that the file has `times` times, and return its number of votes."""
        answer, *others = self.layout.answers
        for other in others:
            if answer.fields[0].of(row) in (None, ""):
                answer = other
        read = self._add_ballots if answer.kind in ("vote", "votes", "label") else self._add_numbers
        return read(row, answer, times)


def _annotator(row: Mapping[str, Any], fields: Sequence[Field]) -> str | None:
    """Return who cast a row's vote: the names in these fields, joined by "+"."""
    return "+".join(name for field in fields if (name := as_name(field.of(row)))) or None


def _report_second_votes(search: Search, votes: Votes, lines: Indices) -> None:
    """Add a problem for each entry whose annotator has voted on its item before. `lines` has each entry's line."""
    people, labels = votes.annotator, votes.label.codes
    named = np.flatnonzero(people.where(bool))
    groups = grouped(len(named), [votes.item[named], people.codes[named]])
    first = named[groups.first][groups.codes]
    for second, earlier in np.column_stack([named, first])[named != first].tolist():
        who = quoted(people.values[people.codes[second]])
        remedy = "" if labels[second] == labels[earlier] else f" If both labels apply, {MULTI_LABEL}."
        where = place(votes.source, lines[second], votes.items.uids[votes.item[second]])
        message = f"annotator {who} voted on this item twice, first on line {lines[earlier]}. Keep one.{remedy}"
        search.problems.add("Two votes by one annotator", where, message)


def _raise_problems(search: Search, layout: Layout) -> NoReturn:
    """Raise the rows' faults, with the other reading that would explain each kind of them."""
    title, roles = layout.answers[0].title, layout.columns()
    both = {role: roles[role] for role in ("item", "vote", "counts") if role in roles} | {"annotator": NONE}
    readings = {
        "Two votes by one annotator": ("To count both votes", both),
        "Multi-label": ("If they are several people's votes", {"votes": title}),
        "Not shares": ("If they are numbers of votes", {"counts": title}),
    }
    found: dict[str, Mapping[str, str]] = dict(way for kind, way in readings.items() if kind in search.problems)
    for doubt in search.doubts:
        found |= {condition: way for condition, way in doubt.readings.items() if not way.items() <= roles.items()}
    if found or "Not a vote" in search.problems:
        raise Doubt(search.problems.report(), found)
    raise InputError(search.problems.report())


def _doubt_other_text(search: Search, layout: Layout, items: Items, item: int, line: int) -> None:
    """Raise Doubt for a row whose text is not its item's. If the user stated what names the item, warn instead."""
    where = place(search.table.source, line)
    why = f"{where}: item {quoted(items.uids[item])} has another text on line {items.lines[item]}."
    readings = {"To make them two items": {"item": joined_names(dict.fromkeys((*layout.item, *layout.text_fields)))}}
    if not search.known.item:
        raise Doubt(why, readings)
    search.doubts.append(Doubt(f"{why} Its votes were counted together, under the first text.", readings))


def read_votes(search: Search, layout: Layout) -> Votes:
    """Return a table's votes, or raise one InputError with every faulty row. Each distinct row is parsed once."""
    table, parser, is_long = search.table, _Parser(search, layout), layout.kind == "vote"
    items, item_of, differing = read_items(search, layout)
    if len(differing):
        _doubt_other_text(search, layout, items, item_of[differing[0]], table.lines[differing[0]])
    fields = [each for answer in layout.answers for each in (*answer.fields, answer.names_in)]
    fields += [layout.weight, layout.status, layout.tally, *(() if is_long else layout.annotator)]
    rows, groups = table.distinct(filter(None, fields))
    ends, totals, faults = array("q"), array("d"), list[RowError | None]()
    for row, times in zip(rows, np.bincount(groups.codes).tolist(), strict=True):
        try:
            total, fault = parser.parse(row, times), None
        except RowError as error:
            total, fault = 0, error
        totals.append(total)
        faults.append(fault)
        ends.append(len(parser.label))
    search.add_faults(Column(faults, groups.codes), Column(items.uids, item_of))
    # Each row gets a copy of the entries of its distinct row: `at` says where each is in the parser's lists.
    sizes = np.diff(ends, prepend=0)[groups.codes]
    row_of = np.repeat(np.arange(len(table)), sizes)
    at = np.arange(len(row_of)) + (np.asarray(ends)[groups.codes] - sizes.cumsum())[row_of]
    if is_long and layout.annotator:
        annotator = table.map(layout.annotator, functools.partial(_annotator, fields=layout.annotator)).take(row_of)
    else:
        annotator = Column.of(parser.annotator).take(at)
    label, weight = Column.of(parser.label).take(at), np.asarray(parser.weight)[at]
    by_item = np.bincount(item_of, np.asarray(totals)[groups.codes]).astype(float)
    votes = Votes(table.source, layout, items, item_of[row_of], annotator, label, weight, by_item, parser.left_out)
    if is_long:
        _report_second_votes(search, votes, table.lines[row_of])
    if search.problems:
        _raise_problems(search, layout)
    return votes
