"""Rows and their Layout -> Votes: one table of item, annotator and label, whatever the file looked like."""

import functools
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnli_bench.arrays import Floats, Indices
from dnli_bench.errors import InputError
from dnli_bench.records.cells import as_collection, as_compared, as_id, as_name, as_number, is_null
from dnli_bench.records.distributions import LOGARITHMS, Answer, is_near, read_distribution, read_uid, unpack
from dnli_bench.records.fields import Field, joined_names
from dnli_bench.records.problems import Problems, RowError, place
from dnli_bench.records.rows import Row
from dnli_bench.tasks.labelled.ballots import Ballot, ballots, one_vote, withdrawal
from dnli_bench.tasks.labelled.layout import Layout, Stated, texts_of
from dnli_bench.tasks.labelled.named import SEPARATORS
from dnli_bench.tasks.labelled.wide import MULTI_LABEL
from dnli_bench.text import quoted, some

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:e-?[0-9]+)?")


@dataclass(eq=False)
class Votes:
    """Entry i says that `annotator[i]` gave `weight[i]` votes, or that share, to `names[label[i]]` on `item[i]`.

    A name is a label as the file spells it, or a position in a plain list. An annotator is an index into
    `annotators`, or -1. The lists have one value an item, except `uids`, `splits` and `majority` in a layout without
    them. `totals` is an item's number of votes, or NaN for bare shares. `orders` holds the first two different orders
    in which rows list their labels; single votes give none.
    """

    source: str
    layout: Layout
    uids: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("i"))
    texts: list[tuple[str, ...] | None] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    majority: list[str | None] = field(default_factory=list)
    totals: "array[float]" = field(default_factory=lambda: array("d"))
    item: "array[int]" = field(default_factory=lambda: array("i"))
    annotator: "array[int]" = field(default_factory=lambda: array("i"))
    label: "array[int]" = field(default_factory=lambda: array("i"))
    weight: "array[float]" = field(default_factory=lambda: array("d"))
    names: dict[str | int, int] = field(default_factory=dict)
    annotators: dict[str, int] = field(default_factory=dict)
    orders: list[tuple[str, ...]] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.lines)

    def items_with(self, name: str | int) -> Indices:
        return np.unique(np.asarray(self.item, dtype=np.intp)[np.asarray(self.label) == self.names[name]])

    def misfits(self, size: int) -> Indices:
        """The items whose plain list is not of this size."""
        is_position = np.array([isinstance(name, int) for name in self.names])[np.asarray(self.label)]
        sizes = np.bincount(np.asarray(self.item)[is_position], minlength=len(self))
        return np.flatnonzero((sizes > 0) & (sizes != size))

    def table(self, columns: Sequence[int], width: int) -> Floats:
        """The weights, (items, width), given the column of each of `names`; -1 leaves one out."""
        column = np.asarray(columns, dtype=np.intp)[np.asarray(self.label)]
        kept = column >= 0
        cells = np.asarray(self.item, dtype=np.intp)[kept] * width + column[kept]
        return np.bincount(cells, np.asarray(self.weight)[kept], len(self) * width).reshape(-1, width).astype(float)


def _differ(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return list(map(as_compared, first)) != list(map(as_compared, second))


class _Reader:
    def __init__(self, votes: Votes, stated: Stated) -> None:
        self.votes, self.layout, self.stated = votes, votes.layout, stated
        answer, *others = self.layout.answers
        is_alone = not (others or answer.fields[1:] or self.layout.annotator or self.layout.status)
        self._is_anonymous = is_alone and answer.kind in ("label", "votes")
        self._drops = functools.cache(stated.drops)
        self._items: dict[tuple[str, str], int] = {}
        self._voted: dict[tuple[int, str], tuple[int, str]] = {}
        self._takes_fractions = (
            self.layout.kind == "label"
            or bool(stated.columns.keys() & {"vote", "votes"})
            or any(map(_FRACTION.fullmatch, stated.labels))
        )

    def _uid(self, row: Mapping[str, Any]) -> str:
        return "+".join([read_uid(row, each, f"{self.stated.flag} item") for each in self.layout.item])

    def _item(self, line: int, row: Mapping[str, Any]) -> int:
        """The row's item, which is new unless rows are votes."""
        votes, layout, texts = self.votes, self.layout, texts_of(row, self.layout.texts)
        uid = self._uid(row) if layout.item else ""
        split = (as_id(layout.split.of(row)) or "").casefold() if layout.split else ""
        index = self._items.setdefault((split, uid), len(votes)) if layout.kind == "vote" and uid else len(votes)
        if index < len(votes):
            known = votes.texts[index]
            if texts and known and texts != known and any(texts) and any(known) and _differ(texts, known):
                message = f"item {quoted(uid)} has another text on line {votes.lines[index]}. Give each its own id"
                raise RowError("One id, two texts", f"{message}, or name more fields: {self.stated.flag} item=A+B.")
            votes.texts[index] = known if known and any(known) else texts
            return index
        votes.lines.append(line)
        votes.texts.append(texts)
        votes.totals.append(0)
        if layout.item:
            votes.uids.append(uid)
        if layout.split:
            votes.splits.append(split)
        if layout.label:
            votes.majority.append(as_name(layout.label.of(row)))
        return len(votes) - 1

    def _cast(self, item: int, ballot: Ballot, weight: float = 1.0) -> None:
        votes, (vote, who, withdrawn) = self.votes, ballot
        if withdrawn or (vote is not None and self._drops(vote)):
            votes.left_out[f"marked {withdrawn}" if withdrawn else f"for {quoted(vote)}"] += round(weight)
        elif vote is not None:
            if not self._takes_fractions and vote not in votes.names and _FRACTION.fullmatch(vote):
                name = self.layout.answers[0].title
                ways = f"{self.stated.flag_for(probs=name)} ; if votes, {self.stated.flag_for(votes=name)}"
                raise RowError("Wrong shape", f"{quoted(vote)} is no label. If these are shares, pass {ways}")
            votes.item.append(item)
            votes.annotator.append(-1 if who is None else votes.annotators.setdefault(who, len(votes.annotators)))
            votes.label.append(votes.names.setdefault(vote, len(votes.names)))
            votes.weight.append(weight)
            votes.totals[item] += weight if weight.is_integer() else math.nan  # a share counts no votes

    def _cast_known(self, item: int, value: Any) -> bool:
        """The quick way, for a million rows whose votes are spelled just as earlier ones were counted."""
        votes, is_label = self.votes, self.layout.kind == "label"
        if type(value) is list and not is_label:
            labels = [votes.names.get(vote) if type(vote) is str else None for vote in value]
        else:
            labels = [votes.names.get(str(value)) if is_label and type(value) in (str, int) else None]
        for label in () if None in labels else labels:
            votes.item.append(item)
            votes.annotator.append(-1)
            votes.label.append(label or 0)
            votes.weight.append(1)
            votes.totals[item] += 1
        return None not in labels

    def _one_vote(self, line: int, row: Mapping[str, Any], item: int, source: Field) -> None:
        layout = self.layout
        if layout.status and (withdrawn := withdrawal(layout.status.of(row))):
            return self._cast(item, Ballot(None, None, withdrawn))
        vote, who = one_vote(source.of(row), source.name), None
        if layout.annotator:
            who = "+".join(name for each in layout.annotator if (name := as_name(each.of(row)))) or None
        if who and vote and not self._drops(vote):
            if earlier := self._voted.get((item, who)):
                both = Stated(flag=self.stated.flag).flag_for(item=joined_names(layout.item), vote=source.name)
                doubt = "" if earlier[1] == vote else f" If both labels apply, {MULTI_LABEL}."
                message = f"annotator {quoted(who)} voted on this item on line {earlier[0]} too.{doubt}"
                raise RowError("Two votes by one annotator", f"{message} Keep one, or count both with {both}")
            self._voted[item, who] = line, vote
        weight = as_number(layout.weight.of(row) or 0, layout.weight.name, "counts") if layout.weight else 1.0
        if not 0 <= weight < 1e15:
            raise RowError("Negative values", f"{weight:g} is no number of votes. Correct it.")
        return self._cast(item, Ballot(vote, who), weight)

    def _listed_votes(self, row: Mapping[str, Any], item: int, answer: Answer) -> None:
        layout, (first, *more) = self.layout, answer.fields
        if more:
            found = [Ballot(one_vote(each.of(row), each.name), each.name) for each in answer.fields]
        else:
            found = ballots(first.of(row), first.name)
        people = [each.of(row) for each in layout.annotator]
        people = as_collection(people[0]) if len(people) == 1 else people
        if isinstance(people, list) and len(people) == len(found):
            found = [ballot._replace(annotator=as_name(who)) for ballot, who in zip(found, people, strict=True)]
        if layout.status and isinstance(states := as_collection(layout.status.of(row)), list):
            found = [b._replace(withdrawn=b.withdrawn or withdrawal(s)) for b, s in zip(found, states, strict=False)]
        for ballot in found:
            self._cast(item, ballot)

    def _numbers(self, row: Mapping[str, Any], answer: Answer) -> tuple[tuple[str, ...] | None, Sequence[float]]:
        if answer.kind in LOGARITHMS:
            return read_distribution(row, answer)[1:3]
        names, values = unpack(row, answer)
        if answer.names_in and names is None:
            listed = as_collection(answer.names_in.of(row))
            if not isinstance(listed, list) or len(listed) != len(values):
                raise RowError(
                    "Wrong labels", f"{quoted(answer.names_in.name)} must name each of {len(values)} values."
                )
            names = tuple(str(as_name(name)) for name in listed)
        if not set(map(type, values)) <= {int, float} or not abs(sum(values)) < 1e15:
            if any(isinstance(as_collection(value), dict) for value in values):
                message = f"{quoted(answer.title)} has a distribution of its own for each label, and {MULTI_LABEL}."
                raise InputError(f"{self.votes.source}: {message} Make a yes-or-no gold file for each label.")
            values = [0.0 if is_null(value) else as_number(value, answer.title, answer.kind) for value in values]
        total = sum(values)
        if not (values and min(values) >= 0 and 0 < total < 1e15):
            message = f"{quoted(answer.title)} is {quoted(values)}. Give no label less than 0, and at least one more."
            raise RowError("Not a distribution", message)
        is_counted = bool(answer.names) and all(float(value).is_integer() for value in values)
        if answer.kind == "probs" and not (is_near(total, 1) or is_near(total, 100) or is_counted):
            remedy = f"If these are votes, pass {Stated(flag=self.stated.flag).flag_for(counts=answer.title)}"
            if total > 1 and max(values) <= 1:
                remedy = f"If each label has its own probability, {MULTI_LABEL}."
            raise RowError("Not a distribution", f"{quoted(answer.title)} sums to {total:.4g}, not 1. {remedy}")
        return names, values

    def _by_label(self, row: Mapping[str, Any], item: int, answer: Answer) -> None:
        votes, (names, values) = self.votes, self._numbers(row, answer)
        if names and self.stated.dropped:
            is_kept = [not self._drops(name) for name in names]
            for name, value, kept in zip(names, values, is_kept, strict=True):
                if not kept:
                    votes.left_out[f"for {quoted(name)}"] += round(value) if answer.kind == "counts" else value > 0
            names = tuple(name for name, kept in zip(names, is_kept, strict=True) if kept)
            values = [value for value, kept in zip(values, is_kept, strict=True) if kept]
        if names and len(votes.orders) < 2 and names not in votes.orders:
            votes.orders.append(names)
        known = votes.names
        votes.label.extend([known.setdefault(name, len(known)) for name in names or range(len(values))])
        votes.item.extend([item] * len(values))
        votes.annotator.extend([-1] * len(values))
        votes.weight.extend(values)
        votes.totals[item] = sum(values) if answer.kind == "counts" else math.nan
        if tally := self.layout.tally:
            cast = [each.vote for each in ballots(tally.of(row), tally.name) if each.vote]
            votes.totals[item] = sum(not self._drops(vote) for vote in cast) or math.nan

    def read(self, line: int, row: Mapping[str, Any]) -> None:
        item, (answer, *others) = self._item(line, row), self.layout.answers
        for other in others:
            answer = other if answer.fields[0].of(row) in (None, "") else answer
        if self._is_anonymous and self._cast_known(item, answer.fields[0].of(row)):
            return
        if answer.kind == "label":
            self._cast(item, Ballot(one_vote(answer.fields[0].of(row), answer.title)))
        elif answer.kind == "vote":
            self._one_vote(line, row, item, answer.fields[0])
        elif answer.kind != "votes":
            self._by_label(row, item, answer)
        elif len(answer.fields) == 1 and answer.fields[0].key not in row:
            raise RowError("No votes", f"the item has no {quoted(answer.title)}. Add its votes, or remove the row.")
        else:
            self._listed_votes(row, item, answer)


def _refuse_joined_labels(votes: Votes, stated: Stated) -> None:
    """A vote such as "a,b", where "a" is a vote too."""
    for name in votes.names:
        parts = SEPARATORS.split(name) if isinstance(name, str) and name not in stated.labels else []
        if votes.layout.kind.startswith("vote") and sum(part in votes.names for part in parts) >= 2:
            where = place(votes.source, votes.lines[votes.items_with(name)[0]])
            raise InputError(
                f"{where}: the vote {quoted(name)} is for {some(parts)}, and {MULTI_LABEL}. Leave such votes out "
                "with --drop-vote, or list this one in --gold-labels if it is a label of its own."
            )


def read_votes(source: str, rows: Iterable[Row], layout: Layout, stated: Stated, problems: Problems) -> Votes:
    """Raises one InputError with every faulty row."""
    reader = _Reader(Votes(source, layout), stated)
    for line, row, _ in rows:
        try:
            reader.read(line, row)
        except RowError as error:
            uid = as_id(layout.item[0].of(row)) if layout.item else None
            problems.add(error.kind, place(source, line, uid), error)
    problems.raise_if_any()
    _refuse_joined_labels(reader.votes, stated)
    return reader.votes
