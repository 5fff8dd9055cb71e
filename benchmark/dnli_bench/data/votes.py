"""Reading a table by its layout, into columns of item, annotator and label. Gold, training and the audit start here."""

import itertools
import math
import re
import shlex
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.data import Floats, Indices, layouts
from dnli_bench.data import labels as labelling
from dnli_bench.data.labels import LOGARITHMS, NLI_LABELS, LabelIndex, as_numbers, is_no_vote, usual_label
from dnli_bench.data.layouts import NONE, USUAL_NAMES, Layout, Stated
from dnli_bench.data.task import DEV_SPLITS, PARTS, GoldRows, text_key
from dnli_bench.io.errors import InputError, Problems, RowError
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    INDEX,
    JOINED,
    KEY,
    Field,
    as_collection,
    as_id,
    as_list,
    as_name,
    as_number,
    as_vote,
    format_pairs,
    joined_names,
    number_in,
    plain,
)
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.tables import Column, FileTable, Groups, grouped

MAX_LABELS = 1000
_SKIP_CODES = (-999, -99, -9, -1, 9, 99, 999)
_MULTI_LABEL = "only gold that is read with --multi-label may have several labels a vote"
_CHOICE_KEYS = ("result", "value", "choices", *USUAL_NAMES["vote"], "labels")
_ROUNDED_ID = re.compile(r"[1-9](?:[.,][0-9]+)?E\+[0-9]+")  # as a spreadsheet saves a long number
_TOTALS = ("total", "totals", "grand_total")


@dataclass(frozen=True, eq=False)
class Entries:
    """What a table's rows say. Entry i says that in `row`, `annotator` gave `weight` votes, or that share, to `label`.

    A label is a name as the file spells it, or a position in a plain list. An annotator is None if none is named.
    """

    row: Indices
    annotator: Column
    label: Column
    weight: Floats


@dataclass(frozen=True, eq=False)
class VoteFile:
    """A file that has been read. `items` groups its rows, and `uids` and `texts` have a value for each item.

    `tally` has the votes behind stored shares. `left_out` counts what was not taken, by its noun and the reason.
    In multi-label gold, `label_sets` has an entry for each vote, whose label is a tuple of names, and `entries` has one
    for each of those names in turn.
    """

    table: FileTable
    layout: Layout
    items: Groups
    uids: list[str]
    texts: list[tuple[str, ...] | None]
    entries: Entries
    tally: Entries | None
    left_out: Counter[tuple[str, str]]
    label_sets: Entries | None = None

    @property
    def has_single_votes(self) -> bool:
        return self.layout.answers in (["vote"], ["votes"]) and "counts" not in self.layout.roles

    def rows_by(self, uids: Sequence[str | None]) -> GoldRows:
        """Return the file's rows, given a uid or None for each item."""
        nobody = Column([None], np.zeros(len(self.table), np.intp))
        annotators = _annotators_of_rows(self.table, self.layout) or nobody
        return GoldRows(self.table, Column(uids, self.items.codes), annotators)

    def place(self, item: int) -> str:
        """Return the start of a message about an item."""
        return self.table.place(self.items.first[item], self.uids[item] if "item" in self.layout.roles else None)

    def place_of(self, name: str) -> str:
        """Return the start of a message about the first vote for a label."""
        return self.table.place(next(iter(self.rows_with(name)), 0))

    def rows_with(self, name: str | int) -> list[int]:
        """Return the first rows that give a label some weight."""
        entries = self.entries
        return list(entries.row[entries.label.where(lambda each: each == name) & (entries.weight > 0)][:1000].tolist())

    def columns(self, index_of: Callable[[str | int], int], width: int, problems: Problems) -> Indices:
        """Return the index among `width` labels of each entry, or -1 for one that is left out.

        `index_of` gives that for a name or a position, or raises RowError. The fault is added to `problems`.
        """
        entries, found = self.entries, []
        for name in entries.label.values:
            try:
                found.append(index_of(name))
            except RowError as error:
                found.append(-1)
                for row in self.rows_with(name) if len(problems) < MAX_LABELS else ():
                    problems.add(error.kind, self.table.place(row, self.uids[self.items.codes[row]]), error)
        sizes = np.bincount(entries.row[entries.label.where(lambda name: isinstance(name, int))])
        for row in np.flatnonzero((sizes > 0) & (sizes != width)).tolist():
            message = f"its list has {sizes[row]} values for {width} labels. Give one for each, or key them by label."
            problems.add("Wrong labels", self.table.place(row), message)
        return np.array(found, dtype=np.intp)[entries.label.codes]

    def weights(self, columns: Indices, width: int, entries: Entries | None = None) -> Floats:
        """Return the weights as (items, width), given each entry's column, which is -1 to leave it out."""
        entries = entries or self.entries
        cells = (self.items.codes[entries.row] * width + columns)[columns >= 0]
        sums = np.bincount(cells, entries.weight[columns >= 0], len(self.uids) * width)
        return sums.astype(float, copy=False).reshape(-1, width)


def _choices(value: Any, field: Field, question: str = "") -> Iterator[tuple[str, str]]:
    """Yield each label that one vote is for, from whatever lists and objects a tool wrapped around it.

    With it comes the question that it answers, if Label Studio names one.
    """
    value = as_collection(value)
    if isinstance(value, list):
        for item in value:
            yield from _choices(item, field, question)
    elif not isinstance(value, dict):
        if name := as_vote(value):
            yield name, question
    elif key := _key_of_choice(value):
        yield from _choices(value[key], field, str(value.get("from_name", question)))
    elif value and all(type(ticked) is bool for ticked in value.values()):  # MTurk's radio buttons
        yield from ((label, question) for label, ticked in value.items() if ticked)
    elif value and value.keys() != {"text"}:  # Label Studio's free comment
        message = f"{quoted(field.name)} holds objects with the keys {some(list(value))}."
        raise RowError("Not a vote", f"{message} State the path to the votes, as in --gold-columns votes=a.b.c")


def _key_of_choice(record: Mapping[str, Any]) -> str | None:
    """Return the one key under which a record has its vote. A record of a count, or of a span of text, has none."""
    keys = [key for key in _CHOICE_KEYS if record.get(key) is not None] or [k for k in _CHOICE_KEYS if k in record][:1]
    is_other = "count" in record or record.keys() >= {"start", "end", "labels"}
    return keys[0] if len(keys) == 1 and not is_other else None


def _is_ticked(cell: Any, field: Field) -> bool | None:
    """Return whether a cell of a one-hot column says yes, or None if it is empty."""
    if not (mark := (as_vote(cell) or "").casefold()):
        return None
    if mark not in ("0", "1", "true", "false"):
        raise RowError("Not a vote", f"{quoted(field.name)} has {quoted(cell)} where 0 or 1 belongs. Correct it.")
    return mark in ("1", "true")


def _listed_votes(value: Any, field: Field) -> list[Any]:
    """Return the votes in one cell, or refuse a list that was cut short, as by a spreadsheet or NumPy's printing."""
    votes = as_list(value)
    if "..." in votes or (isinstance(value, str) and value.startswith(("[", "{", "c("))):
        raise RowError("Wrong shape", f"{quoted(field.name)} is {quoted(value)}, which is no whole list. Write JSON.")
    return votes


def _one_for_each(value: Any, size: int, what: str) -> list[Any]:
    """Return the annotator or the status of each of a row's votes."""
    is_one_name = size == 1 and as_name(as_collection(value))  # which may hold a comma
    values = [value] if is_one_name else as_list(value)
    if len(values) != size:
        message = f"its {what} {quoted(value)} does not go with its {counted(size, 'vote')}."
        raise RowError("Wrong shape", f"{message} List one for each, or state {what}=@none")
    return values


def _person(value: Any) -> str | None:
    """Return the id of an annotator, or None for a mark such as `NA`. A tool may write a list of one, or an object."""
    value = as_collection(value)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    name = as_name(value.get("id") if isinstance(value, dict) else value)
    return None if name is None or is_no_vote(name) else name


class _Parser:
    """A parser that turns each distinct row into entries of annotator, label and weight, and collects them."""

    def __init__(self, layout: Layout, left_out: Counter[tuple[str, str]]) -> None:
        self.layout, self.left_out = layout, left_out
        self.annotator: list[str | None] = []
        self.label: list[str | int | tuple[str, ...]] = []
        self.weight = array("d")
        self.questions: set[str] = set()

    def _votes_in(self, row: Mapping[str, Any], role: str) -> list[tuple[Any, Any]]:
        """Return the annotator, or None, and the value of each vote in a row."""
        fields, people = self.layout.roles[role], self.layout.roles.get("annotator", ())
        if role == "vote" and self.layout.names:  # one vote, as one-hot columns
            ticks = [_is_ticked(field.of(row), field) for field in fields]
            if self.layout.multi_label and None in ticks and False in ticks:
                empty = quoted(fields[ticks.index(None)].name)
                raise RowError("Not a vote", f"{empty} is empty beside a 0, so it may be unanswered. Write 0 or 1.")
            return [(None, [name for name, is_ticked in zip(self.layout.names, ticks, strict=True) if is_ticked])]
        if len(fields) > 1:  # a column for each vote
            votes = [field.of(row) for field in fields]
            names = [None if layouts.NUMBERED_ANSWER.fullmatch(plain(field.name)) else field.name for field in fields]
        else:
            value = as_collection(fields[0].of(row))
            has_responses = isinstance(value, list) and bool(fields[0].inner or people)
            if self.layout.multi_label:  # a list inside one object is then the labels of one vote
                has_responses &= bool(people) or isinstance(as_collection(row.get(fields[0].key)), list)
                if role == "votes" and isinstance(value, str) and JOINED.search(value):
                    fault = f"{quoted(value)} may be several votes, or one vote for several labels."
                    raise RowError("Wrong shape", f"{fault} Write a list of votes, or state vote={fields[0].name}")
            if role == "vote" and not has_responses:
                return [(None, value)]
            if isinstance(value, dict):  # votes by annotator
                return list(value.items())
            votes = _listed_votes(value, fields[0])
            names = [None] * len(votes)
        if people and votes:
            listed = [each.of(row) for each in people] if len(people) > 1 else people[0].of(row)
            names = _one_for_each(listed, len(votes), "annotator")
        return list(zip(names, votes, strict=True))

    def _label_set(self, vote: Any, names: list[str], role: str) -> tuple[str, ...] | None:
        """Return the labels of a multi-label vote, whose `names` may still be joined, or None if it is no vote."""
        if isinstance(as_collection(vote), list | dict):
            return tuple(names)
        if names:
            return tuple(filter(None, map(as_vote, JOINED.split(names[0]))))
        if role == "vote" or (vote == "" and len(self.layout.roles[role]) == 1):
            raise RowError("Empty vote", "an empty vote may be for no label, or be no vote. Write [], or remove it.")
        return None

    def _add_votes(self, row: Mapping[str, Any], role: str, times: int) -> None:
        """Append the entries of a row that holds single votes."""
        field, cast = self.layout.roles[role][0], self._votes_in(row, role)
        counts = self.layout.one("counts") if role == "vote" else None
        weight = as_number(counts.of(row) or 0, counts.name, "counts") if counts else 1.0
        if not 0 <= weight < 1e15:
            raise RowError("Negative values", f"{weight:g} is no number of votes. Correct it.")
        status = as_collection(column.of(row)) if (column := self.layout.one("status")) else None
        statuses = _one_for_each(status, len(cast), "status") if isinstance(status, list) else [status] * len(cast)
        for (who, vote), status in zip(cast, statuses, strict=True):
            if isinstance(vote, dict):  # a tool's record of a vote
                who = who or next((vote[key] for key in ANNOTATOR_NAMES if key in vote), None)
                status = "cancelled" if vote.get("was_cancelled") else status or vote.get("status")
            if isinstance(status, str) and plain(status) in layouts.WITHDRAWN:
                self.left_out["vote", f"marked {status.casefold()}"] += round(weight) * times
                continue
            chosen = list(_choices(vote, field))
            self.questions.update(question for _, question in chosen)
            label: str | tuple[str, ...] | None = chosen[0][0] if chosen else None
            if self.layout.multi_label:
                label = self._label_set(vote, [name for name, _ in chosen], role)
            elif len(chosen) > 1 and len(self.questions) == 1:
                labels = some([label for label, _ in chosen])
                raise RowError("Multi-label", f"one vote is for {labels}, and {_MULTI_LABEL}.")
            if label is not None:
                self.annotator.append(_person(who) if who is not None else None)
                self.label.append(label)
                self.weight.append(weight)

    def _add_numbers(self, row: Mapping[str, Any], role: str) -> None:
        """Append the entries of a row that holds a count or a share for each label."""
        fields = self.layout.roles[role]
        title, (names, values) = joined_names(fields), labelling.values_by_label(row, fields, self.layout.names)
        if names is None and (names_in := self.layout.one("labels")):
            listed = as_collection(names_in.of(row))
            names = tuple(str(as_vote(name)) for name in listed) if isinstance(listed, list) else ()
            if len(set(names)) != len(values) or len(names) != len(values):
                message = f"{quoted(names_in.name)} must name each of its {len(values)} values once."
                raise RowError("Wrong labels", f"{message} Correct it, or state labels=@none")
        if not set(map(type, values)) <= {int, float} or not abs(sum(values)) < 1e15:
            if any(isinstance(as_collection(value), dict) for value in values):
                raise RowError("Multi-label", f"{quoted(title)} has a distribution for each label, and {_MULTI_LABEL}.")
            values = [0 if value in (None, "") else as_number(value, title, role) for value in values]
        if role in LOGARITHMS and values:
            values = [math.exp(value - max(values)) for value in values]
        if not (values and min(values) >= 0 and 0 <= sum(values) < 1e15):
            raise RowError("Negative values", f"{quoted(title)} is {quoted(values)}. Give each label 0 or more.")
        if role == "probs" and not labelling.sums_as_shares(sum(values)):
            remedy = f"If each label has its own probability, {_MULTI_LABEL}." if max(values) <= 1 < sum(values) else ""
            fault = f"{quoted(title)} sums to {sum(values):.4g}, not 1."
            raise RowError("Not shares", f"{fault} {remedy or 'Correct it, or state these as counts.'}")
        self.annotator += [None] * len(values)
        self.label += names or range(len(values))
        self.weight.extend(values)

    def parse(self, row: Mapping[str, Any], times: int) -> None:
        """Append the entries of a row that the file has `times` times."""
        *others, role = self.layout.answers
        role = next((each for each in others if self.layout.roles[each][0].of(row) not in (None, "")), role)
        if role in ("vote", "votes"):
            self._add_votes(row, role, times)
        elif (status := self.layout.one("status")) is None or plain(str(status.of(row))) not in layouts.WITHDRAWN:
            self._add_numbers(row, role)


def _annotators_of_rows(table: FileTable, layout: Layout) -> Column | None:
    """Return each row's annotator, if rows are votes that name one person each."""
    fields = layout.roles.get("annotator", ())
    columns = [table.column(each) for each in fields]
    if "vote" not in layout.roles or not fields:
        return None
    if any(isinstance(value := as_collection(cell), list) and len(value) > 1 for cell in columns[0].values):
        return None
    return _joined([column.map(_person) for column in columns])


def _joined(columns: Sequence[Column]) -> Column:
    """Return the values of several columns joined by "+", or None where one is missing."""
    if len(columns) == 1:
        return columns[0]
    groups = grouped(len(columns[0].codes), [column.codes for column in columns])
    rows = zip(*(column.at(groups.first) for column in columns), strict=True)
    return Column.of([None if None in row else "+".join(row) for row in rows]).take(groups.codes)


def _read_entries(table: FileTable, layout: Layout, uids: Column, left_out: Counter[tuple[str, str]]) -> Entries:
    """Return the entries of all rows, or raise InputError with every faulty one. Each distinct row is parsed once."""
    if (people := _annotators_of_rows(table, layout)) is not None:
        layout = replace(layout, roles={role: fields for role, fields in layout.roles.items() if role != "annotator"})
    used = [*layout.answers, "counts", "status", "labels", "annotator"]
    rows, groups = table.distinct(field for role in used for field in layout.roles.get(role, ()))
    parser, faults, ends, problems = _Parser(layout, left_out), {}, [], Problems()
    for number, (row, times) in enumerate(zip(rows, np.bincount(groups.codes).tolist(), strict=True)):
        try:
            parser.parse(row, times)
        except RowError as error:
            faults[number] = error
        ends.append(len(parser.label))
    if len(parser.questions) > 1:
        raise InputError(f"{table.source}: has the questions {some(sorted(parser.questions))}. Export one at a time.")
    for at in np.flatnonzero(np.isin(groups.codes, list(faults))).tolist() if faults else ():
        fault = faults[groups.codes[at]]
        problems.add(fault.kind, table.place(at, uids.values[uids.codes[at]]), fault)
    problems.raise_if_any()
    # Each row gets a copy of the entries of its distinct row: `places` says where each is in the parser's lists.
    sizes = np.diff(ends, prepend=0)[groups.codes]
    row_of = np.repeat(np.arange(len(table)), sizes)
    places = np.arange(len(row_of)) + (np.asarray(ends)[groups.codes] - sizes.cumsum())[row_of]
    annotator = Column.of(parser.annotator).take(places) if people is None else people.take(row_of)
    return Entries(row_of, annotator, Column.of(parser.label).take(places), np.asarray(parser.weight)[places])


def _uids(table: FileTable, layout: Layout, stated: Stated) -> Column:
    """Return each row's uid, which joins the values of the item's fields. Without such fields, rows are numbered."""
    fields = layout.roles.get("item", (Field("@row"),))
    uids, problems = _joined([table.column(each).map(as_id) for each in fields]), Problems()
    lost: set[str | None] = {None}
    if "vote" in layout.roles and not stated.is_unpinned:  # an id that is lost would gather the votes of several items
        ids = list(filter(None, uids.values))
        lost.update([uid for uid in ids if "E+" in uid and _ROUNDED_ID.fullmatch(uid)])
        if "item" not in stated.columns:
            lost.update([uid for uid in ids if not uid[-1].isdigit() and is_no_vote(uid)])
    if None in uids.values or len(lost) > 1:
        remedy = f"Fill it in, or state the field: {stated.flag} item=FIELD"
        for row in np.flatnonzero(uids.where(lost.__contains__)).tolist():
            problems.add("No uid", table.place(row), f"{quoted(joined_names(fields))} holds no whole id. {remedy}")
    problems.raise_if_any()
    return uids


def _item_texts(table: FileTable, layout: Layout, items: Groups, stated: Stated) -> list[tuple[str, ...] | None]:
    """Return each item's texts. Its rows may leave them empty, but differ in them only if the user stated both."""
    if not layout.texts:
        return [()] * len(items.first)
    rows, groups = table.distinct(layout.text_fields)
    column = Column.of([layouts.texts_of(row, layout.texts) for row in rows]).take(groups.codes)
    filled = np.flatnonzero(column.where(lambda texts: texts and any(texts)))
    filled = filled[grouped(len(filled), [items.codes[filled], column.codes[filled]]).first]
    found, first_row = column.at(items.first), dict[int, int]()
    may_differ = stated.columns.keys() >= {"item", *layout.texts}
    for row, item, texts in zip(filled.tolist(), items.codes[filled].tolist(), column.at(filled), strict=True):
        if first_row.setdefault(item, row) == row:
            found[item] = texts
        elif not may_differ and list(map(text_key, texts)) != list(map(text_key, found[item])):
            both = joined_names(dict.fromkeys((*layout.roles["item"], *layout.text_fields)))
            raise InputError(
                f"{table.place(row)}: its item has another text on line {table.lines[first_row[item]]}. To make them "
                f"two items, pass {stated.flag} item={both}, and else text=@none"
            )
    return found


def _is_total(table: FileTable, layout: Layout, stated: Stated) -> bool:
    """Return whether the last row sums up the others, and cannot be one more row of votes."""
    role = layout.answers[0]
    if len(table) < 3 or len(layout.roles[role]) == 1:
        return False
    numbers = layouts.numbers_in(table, layout.roles[role])
    if stated.is_unpinned:  # which went by the row's name too
        name = plain(str(table.column(layout.one("item") or Field("@row")).at()[-1]))
        if name in (*_TOTALS, "sum", "mean", "average", "all", "overall"):
            is_mean = np.allclose(numbers[-1], numbers[:-1].mean(axis=0), rtol=0, atol=0.501)
            return is_mean or np.allclose(numbers[-1], numbers[:-1].sum(axis=0))
        return name.replace("_", "").isalpha() and len(table) > 4 and layouts.ends_in_total(numbers)
    could_be_votes = role in ("vote", "votes") and numbers[-1].max() <= numbers[:-1].max()
    return layouts.ends_in_total(numbers) and not could_be_votes


def _keeps_copies(table: FileTable, layout: Layout, stated: Stated) -> bool:
    """Return whether copied rows are items: without ids, or in an unpinned task file unless a tool exported them."""
    if "item" not in layout.roles:
        return True
    if not (stated.is_unpinned and layout.texts):
        return False
    field = layout.one("votes")
    lists = [cell for cell in map(as_collection, table.column(field).values if field else ()) if isinstance(cell, list)]
    return not any(isinstance(vote, dict) for votes in lists for vote in votes)


def _second_votes(votes: VoteFile, entries: Entries) -> Iterator[tuple[int, int]]:
    """Yield each entry whose annotator has voted on its item before, with that earlier entry."""
    named = np.flatnonzero(entries.annotator.where(bool))
    pairs = votes.items.codes[entries.row[named]] * len(entries.annotator.values) + entries.annotator.codes[named]
    if not np.diff(np.sort(pairs)).all():
        groups = grouped(len(named), [pairs])
        earlier = named[groups.first][groups.codes]
        yield from zip(named[named != earlier].tolist(), earlier[named != earlier].tolist(), strict=True)


def _rows_without_copies(votes: VoteFile) -> Indices:
    """Return the rows less each exact copy of an earlier one. A vote that names no annotator is never a copy."""
    table = votes.table
    is_repeated = len(set(votes.uids)) < len(votes.uids)
    if "vote" in votes.layout.roles:
        is_repeated = next(_second_votes(votes, votes.entries), None) is not None
    if not is_repeated:
        return np.arange(len(table))
    ids = {each.key for role in ("item", "annotator") for each in votes.layout.roles.get(role, ())}
    codes = [table.columns[key].map(repr).codes for key in {*table.keys} - {INDEX, KEY} | ids]
    if "vote" in votes.layout.roles:
        is_named = np.bincount(votes.entries.row, votes.entries.annotator.where(bool), len(table)) > 0
        codes.append(np.where(is_named, 0, np.arange(1, len(table) + 1)))
    return grouped(len(table), codes).first


def _read(table: FileTable, layout: Layout, stated: Stated) -> VoteFile:
    uids, rows, left_out = _uids(table, layout, stated), np.arange(len(table)), Counter[tuple[str, str]]()
    items = Groups(rows, rows)
    if "vote" in layout.roles:
        items = grouped(len(table), [uids.codes])
        if split := layout.one("split"):
            marks = table.column(split).map(lambda cell: plain(str(cell)))
            apart = grouped(len(table), [uids.codes, marks.map(lambda mark: PARTS.get(mark, mark)).codes])
            if len(apart.first) > len(items.first) and "split" not in stated.columns:
                raise InputError(
                    f"{table.source}: {quoted(split.name)} differs between the votes on one item. If each split has "
                    f"ids of its own, pass {stated.flag} split={split.name}, and else split=@none"
                )
            items = apart
    entries, tally = _read_entries(table, layout, uids, left_out), None
    if "tally" in layout.roles:
        roles = {"votes": layout.roles["tally"]} | {r: f for r, f in layout.roles.items() if r == "annotator"}
        tally = _read_entries(table, Layout(roles), uids, left_out)
    texts = _item_texts(table, layout, items, stated)
    return VoteFile(table, layout, items, uids.at(items.first), texts, entries, tally, left_out)


def _one_for_each_label(label_sets: Entries, layout: Layout) -> Entries:
    """Return an entry for each label of each vote. A label that has a column is one, though no vote may name it."""
    sets = label_sets.label.at()
    vote = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    names = Column.of([*itertools.chain.from_iterable(sets), *(layout.names or ())]).take(np.arange(len(vote)))
    return Entries(label_sets.row[vote], label_sets.annotator.take(vote), names, label_sets.weight[vote])


def read_votes(table: FileTable, layout: Layout, stated: Stated) -> VoteFile:
    """Return the votes in a table, without a last row of totals, and with each copied row once."""
    spare, problems = Counter[tuple[str, str]](), Problems()
    if _is_total(table, layout, stated):
        spare["row", "of totals"] = 1
        table = table.take(np.arange(len(table) - 1))
    votes = _read(table, layout, stated)
    if not _keeps_copies(table, layout, stated) and len(rows := _rows_without_copies(votes)) < len(table):
        spare["row", "that the file has twice"] = len(table) - len(rows)
        votes = _read(table.take(rows), layout, stated)
    entries = votes.entries
    has_unstated_list = "votes" in layout.roles and "annotator" in layout.roles.keys() - stated.columns.keys()
    for second, first in _second_votes(votes, entries):
        if has_unstated_list or stated.columns.get("annotator") == NONE:  # a list that repeats an id names nobody
            entries = replace(entries, annotator=Column([None], np.zeros_like(entries.row)))
            roles = {role: fields for role, fields in layout.roles.items() if role != "annotator"}
            layout = replace(layout, roles=roles, columns={**layout.columns, "annotator": NONE})
            break
        row, who = entries.row[second], entries.annotator.at(np.array([second]))[0]
        if who in map(as_name, stated.dropped_annotators):
            continue
        problems.add(
            "Two votes by one annotator",
            votes.table.place(row, votes.uids[votes.items.codes[row]]),
            f"{quoted(who)} voted on this item twice, first on line {votes.table.lines[entries.row[first]]}. If the "
            "file has several questions, choose one with --keep FIELD=VALUE. To count both, pass "
            f"{stated.flag} annotator=@none",
        )
    problems.raise_if_any()
    votes = replace(votes, layout=layout, entries=entries, left_out=votes.left_out + spare)
    return (
        replace(votes, entries=_one_for_each_label(entries, layout), label_sets=entries)
        if layout.multi_label
        else votes
    )


def parts_of(votes: VoteFile, stated: Stated, wanted: str | None = None) -> list[str]:
    """Return "train", "dev" or "test" for each item, by its split. An empty split is test, unless some rows say test.

    A file that the user gave as the part `wanted` is all that part, unless its splits differ.
    """
    split = votes.layout.one("split")
    if split is None:
        return [wanted or "test"] * len(votes.uids)
    marks = votes.table.column(split).map(lambda cell: plain(as_vote(cell) or "")).at(votes.items.first)
    if len(set(marks)) == 1 and (wanted or stated.is_unpinned):
        return [wanted or "test"] * len(marks)
    if stated.is_unpinned:
        known = ("train", "training", *(DEV_SPLITS if "test" in marks else ["dev"]))
        return [PARTS[mark] if mark in known else "test" for mark in marks]
    parts = PARTS if {PARTS.get(mark) for mark in set(marks)} & {"train", "test"} else PARTS | {"": "test"}
    if unknown := [item for item, mark in enumerate(marks) if mark not in parts]:
        raise InputError(
            f"{votes.place(unknown[0])}: its split is {quoted(marks[unknown[0]])}, and not train, dev or test. Correct "
            f"it or, to take all rows, pass {stated.flag} split=@none"
        )
    if wanted and wanted not in map(parts.get, set(marks)):
        raise InputError(
            f"{votes.table.source}: no row's split is {wanted}. To take all, pass {stated.flag} split=@none"
        )
    return [parts[mark] for mark in marks]


def drop_flags(votes: Sequence[str]) -> str:
    """Return the flags that drop these votes, ready to paste."""
    return " ".join(f"--drop-vote{'=' if vote.startswith('-') else ' '}{shlex.quote(vote)}" for vote in votes)


def _skip_codes(names: list[str]) -> list[str]:
    """Return the numbers by which surveys code a missing answer, if they lie apart from a run of whole numbers."""
    codes = [name for name in names if number_in(name) in _SKIP_CODES]
    run = sorted(set(as_numbers([name for name in names if name not in codes]) or ()))
    if len(run) < 2 or run[-1] - run[0] != len(run) - 1:
        return []
    return [name for name in codes if not run[0] - 1 <= (number_in(name) or 0) <= run[-1] + 1]


def _odd_names(votes: VoteFile, names: list[str]) -> list[str]:
    """Return the names that may be no labels: marks, a fourth beside NLI's, words among numbers, codes, or a total."""
    if votes.has_single_votes:
        words = [name for name in names if not as_numbers([name])]
        if set(map(usual_label, names)) >= set(NLI_LABELS):
            return [name for name in names if usual_label(name) not in NLI_LABELS]
        if 2 * len(words) < len(names):
            return words or _skip_codes(names)
    elif len(names) > 2 and len(votes.uids) > 1:
        entries, item = votes.entries, votes.items.codes[votes.entries.row]
        heaviest = int(np.bincount(entries.label.codes, entries.weight).argmax())
        own = np.bincount(item, entries.weight * (entries.label.codes == heaviest))
        name = entries.label.values[heaviest]
        if name in names and not usual_label(name) and np.allclose(2 * own, np.bincount(item, entries.weight)):
            return [name]
    return [name for name in names if is_no_vote(name)]


def _check_names(votes: VoteFile, names: list[str]) -> None:
    """Refuse names that are several labels joined, or that may be no labels."""
    known = set(names)
    for name in names:
        if sum(part in known for part in JOINED.split(name)) > 1 and not as_numbers([name]):
            raise InputError(f"{votes.place_of(name)}: {quoted(name)} is for several labels, and {_MULTI_LABEL}.")
    if odd := _odd_names(votes, names):
        raise InputError(
            f"{votes.place_of(odd[0])}: {some(odd)} may be a label, or no vote. To leave it out, pass "
            f"{drop_flags(odd[:5])}. To count it, list all labels in --gold-labels."
        )


def _stands_apart(votes: VoteFile, group: Indices, fewest: int) -> Indices:
    """Return the groups of entries that have `fewest` votes or more, each of them a word that the file has once."""
    label = votes.entries.label
    is_lone = (np.bincount(label.codes)[label.codes] == 1) & label.where(lambda name: not as_numbers([name]))
    sizes = np.bincount(group)
    return np.flatnonzero((np.bincount(group, is_lone) == sizes) & (sizes >= fewest))


def check_are_items(votes: VoteFile, stated: Stated) -> None:
    """Refuse what seems to be no item: a second header, a survey's column of free text, or an item called a total."""
    rows, lines = votes.entries.row, votes.table.lines
    if votes.has_single_votes and not stated.labels and len(rows):
        remedy = "remove it. If not, list all labels in --gold-labels."
        if lines[-1] - lines[0] >= 3 and 1 in _stands_apart(votes, (lines[rows] == lines[0]).astype(np.intp), 2):
            raise InputError(f"{votes.table.place(0)}: no other row has its votes. If it is a second header, {remedy}")
        if "items" in stated.columns and len(apart := _stands_apart(votes, votes.items.codes[rows], 3)):
            raise InputError(f"{votes.place(apart[0])}: no other item has its votes. If it is no item, {remedy}")
    # Means of counts cannot be told from an item's counts, but means of ratings lie between the steps of the scale.
    has_fractions = votes.has_single_votes and any("." in name for name in votes.entries.label.values)
    summaries = (*_TOTALS, "mean", "average") if has_fractions else _TOTALS
    for item in (0, len(votes.uids) - 1):
        if plain(votes.uids[item]) in summaries and not stated.columns.keys() & {"item", "uid", "items"}:
            raise InputError(
                f"{votes.place(item)}: this may sum up other rows. Remove it or, if it is an item, pass "
                f"{stated.flag} item={votes.layout.columns['item']}"
            )


def check_are_votes(votes: VoteFile, stated: Stated) -> None:
    """Refuse a layout that was recognised, but whose values are unlike votes: they never agree, or never differ."""
    entries, role = votes.entries, votes.layout.answers[0]
    if stated.says_where_votes_are or role in ("probs", *LOGARITHMS) or not len(entries.row):
        return
    item, label = votes.items.codes[entries.row], entries.label.map(lambda name: str(name).casefold())
    cells, width = grouped(len(item), [item, label.codes]), len(label.values)
    counts = np.bincount(cells.codes, entries.weight)
    labels_used = np.bincount(item[cells.first], counts > 0)
    if len(labels_used) > 1 and counts.max() == 1 < labels_used.max() and (width > 2 or labels_used.min() == width):
        why = f"no two votes on an item agree, as if they were all the labels that apply, and {_MULTI_LABEL}"
    elif votes.has_single_votes and role == "vote" and labels_used.max() == 1:
        why = "its votes never differ within an item, as if they were the item's gold label"
    elif role == "vote" and not votes.has_single_votes and len(cells.first) < len(item):
        why = "it counts a label twice for one item, as if it had several questions. Choose one with --keep FIELD=VALUE"
    elif votes.has_single_votes and width > max(20, len(labels_used)):
        why = "it has more different votes than items, as if they were free text"
    else:
        return
    roles = format_pairs({each: name for each, name in votes.layout.columns.items() if each in (role, "counts")})
    raise InputError(f"{votes.table.source}: {why}. If they are all votes, pass {stated.flag} {roles}")


def _names_in(votes: VoteFile, stated: Stated, needs_vote: bool) -> set[str]:
    """Return the names of the labels in a file, or refuse it. With `needs_vote`, a name that got no vote is none."""
    label, weight = votes.entries.label, votes.entries.weight
    if any(isinstance(name, int) for name in label.values):
        message = "its lists do not name their labels. Give them in the lists' order, as in --gold-labels yes,no"
        raise InputError(f"{votes.table.source}: {message}")
    names = list(label.values)
    if needs_vote:
        names = list(itertools.compress(names, np.bincount(label.codes, weight, len(names))))
    names = [name.strip() for name in names if not stated.drops(name)]
    unmarked = [name for name in names if not is_no_vote(name)]
    if set(map(usual_label, unmarked)) == set(NLI_LABELS):  # whose labels are known, so that a mark is no vote
        names = unmarked
    _check_names(votes, names[: MAX_LABELS + 1])
    return {as_name(name) or name for name in names}


def _found_labels(files: Sequence[VoteFile], stated: Stated, train: VoteFile | None) -> tuple[str, ...]:
    """Return the labels that some files name, in alphabetical order. Names that differ only in case are one label."""
    names: set[str] = set()
    for votes in files:
        own = _names_in(votes, stated, needs_vote=votes is train)
        index_of = LabelIndex(sorted(names))
        if min(len(own), len(names)) > 1 and all(index_of(name) is None for name in own):
            fault = f"its labels {some(sorted(own))} are none of {some(sorted(names))}, which the gold has."
            raise InputError(f"{votes.table.source}: {fault} Write them alike, or list them all in --gold-labels.")
        names |= own
    spellings = {name.casefold(): name for name in sorted(names, reverse=True)}
    labels, first_of = tuple(spellings[key] for key in sorted(spellings)), dict[str, str]()
    for label in labels:
        first = first_of.setdefault(labelling.loose_spelling(label), label)
        if first != label and not usual_label(label):
            raise InputError(
                f"{files[0].table.source}: {some([first, label])} may be one label, or two. List all labels in "
                "--gold-labels, with one of these or with both."
            )
    return labels


def _natural_order(labels: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return NLI's labels or numbers in their usual order, or None for any other labels."""
    usual = set(map(usual_label, labels))
    is_spelt_out = {label.casefold() for label in labels} <= set(NLI_LABELS)  # "c" and "n" alone can be anything
    if usual <= set(NLI_LABELS) and ("entailment" in usual or is_spelt_out):
        return tuple(label for label in NLI_LABELS if label in usual)
    if numbers := as_numbers(labels):
        return tuple(label for _, label in sorted(zip(numbers, labels, strict=True)))
    return None


def _written_orders(files: Sequence[VoteFile], labels: tuple[str, ...]) -> set[tuple[str, ...]]:
    """Return the order of the labels in each file of counts or shares whose rows all have them in one order."""
    orders, index_of = set(), LabelIndex(labels)
    for votes in files:
        names, codes = votes.entries.label
        has_all_in_each_row = len(codes) == len(names) * len(votes.table) > 0
        if "vote" in votes.layout.roles or votes.has_single_votes or not has_all_in_each_row:
            continue
        order = tuple(labels[index] for name in names if (index := index_of(str(name))) is not None)
        if sorted(order) == sorted(labels) and (codes.reshape(-1, len(names)) == np.arange(len(names))).all():
            orders.add(order)
    return orders


def find_labels(files: Sequence[VoteFile], stated: Stated, train: VoteFile | None) -> tuple[tuple[str, ...], bool]:
    """Return the labels of some files, and whether they have an order that a plain list of predictions may follow.

    `train` may be one of the files. A label that it alone names, and gives no vote, is none.
    """
    if stated.labels:
        usual = tuple(usual_label(label) or label for label in stated.labels)
        return usual if sorted(usual) == sorted(NLI_LABELS) else stated.labels, True
    labels = _found_labels(files, stated, train)
    natural = _natural_order(labels)
    labels = natural or labels
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(
            f"{files[0].table.source}: has {counted(len(labels), 'label')} in {files[0].layout}, not 2 to "
            f"{MAX_LABELS:,}. Name the labels with --gold-labels, or the right field with {stated.flag}."
        )
    written = _written_orders([votes for votes in files if votes is not train], labels)
    if natural:
        return labels, labels == NLI_LABELS or written <= {labels}
    return (written.pop(), True) if len(written) == 1 else (labels, False)
