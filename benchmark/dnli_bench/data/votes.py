"""Reading a table by its layout, into columns of item, annotator and label. Gold, training and the audit start here."""

import math
import re
import shlex
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.data import Floats, Indices
from dnli_bench.data.labels import (
    LOGARITHMS,
    NLI_LABELS,
    LabelIndex,
    as_numbers,
    sums_as_shares,
    usual_label,
    values_by_label,
)
from dnli_bench.data.layouts import (
    JOINED,
    NONE,
    NUMBERED_ANSWER,
    USUAL_NAMES,
    WITHDRAWN,
    Layout,
    Stated,
    ends_in_total,
    numbers_in,
    texts_of,
)
from dnli_bench.data.task import DEV_SPLITS, text_key
from dnli_bench.io.errors import InputError, Problems, RowError
from dnli_bench.io.fields import (
    ANNOTATOR_NAMES,
    INDEX,
    KEY,
    Field,
    as_collection,
    as_id,
    as_name,
    as_number,
    as_vote,
    joined_names,
    plain,
)
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.tables import Column, Groups, Table, grouped

MAX_LABELS = 1000
_MULTI_LABEL = "multi-label gold cannot be scored, since a distribution needs each vote to be for one label"
_NO_VOTE = re.compile(r"(?i:na|n/a|nan|<na>|null|skip|skipped)|None|[-?]|#[A-Z/0]+[!?]?")  # or a spreadsheet's error
_CHOICE_KEYS = ("result", "value", "choices", *USUAL_NAMES["vote"], "labels")
_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(DEV_SPLITS, "dev")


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
    """

    table: Table
    layout: Layout
    items: Groups
    uids: list[str]
    texts: list[tuple[str, ...] | None]
    entries: Entries
    tally: Entries | None
    left_out: Counter[tuple[str, str]]

    @property
    def has_single_votes(self) -> bool:
        return self.layout.answers in (["vote"], ["votes"]) and "counts" not in self.layout.roles

    def annotator_of_rows(self) -> Column:
        """Return each row's annotator, or None for a row that is not one person's."""
        return _annotators_of_rows(self.table, self.layout) or Column([None], np.zeros(len(self.table), np.intp))

    def place(self, item: int) -> str:
        """Return the start of a message about an item."""
        return self.table.place(self.items.first[item], self.uids[item] if "item" in self.layout.roles else None)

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
        return np.bincount(cells, entries.weight[columns >= 0], len(self.uids) * width).reshape(-1, width).astype(float)


def _choices(value: Any, field: Field) -> Iterator[str]:
    """Yield the labels that one vote is for, from whatever lists and objects a tool wrapped around them."""
    value = as_collection(value)
    if isinstance(value, list):
        for item in value:
            yield from _choices(item, field)
    elif not isinstance(value, dict):
        if name := as_vote(value):
            yield name
    elif key := next((key for key in _CHOICE_KEYS if key in value), None):
        yield from _choices(value[key], field)
    elif value and all(type(ticked) is bool for ticked in value.values()):  # MTurk's radio buttons
        yield from (label for label, ticked in value.items() if ticked)
    elif value and value.keys() != {"text"}:  # Label Studio's free comment
        message = f"{quoted(field.name)} holds objects with the keys {some(list(value))}."
        raise RowError("Not a vote", f"{message} State the path to the votes, as in --gold-columns votes=a.b.c")


def _is_ticked(cell: Any, field: Field) -> bool:
    """Return whether a cell of a one-hot column says yes."""
    mark = (as_vote(cell) or "0").casefold()
    if mark not in ("0", "1", "true", "false"):
        raise RowError("Not a vote", f"{quoted(field.name)} has {quoted(cell)} where 0 or 1 belongs. Correct it.")
    return mark in ("1", "true")


def _listed(value: Any, size: int, what: str) -> list[Any]:
    """Return a list, or a text such as "Ann1,Ann2", that has an annotator or a status for each of a row's votes."""
    value = as_collection(value)
    values = JOINED.split(value) if isinstance(value, str) else value
    if not isinstance(values, list) or len(values) != size:
        message = f"its {what} {quoted(value)} does not go with its {counted(size, 'vote')}."
        raise RowError("Wrong shape", f"{message} List one for each, or state {what}=@none")
    return values


def _person(value: Any) -> str | None:
    """Return the id of an annotator. A tool may write a list of one, or an object with an id."""
    value = as_collection(value)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return as_name(value.get("id") if isinstance(value, dict) else value)


class _Parser:
    """A parser that turns each distinct row into entries of annotator, label and weight, and collects them."""

    def __init__(self, layout: Layout, left_out: Counter[tuple[str, str]]) -> None:
        self.layout, self.left_out = layout, left_out
        self.annotator: list[str | None] = []
        self.label: list[str | int] = []
        self.weight = array("d")

    def _cast(self, row: Mapping[str, Any], role: str) -> list[tuple[Any, Any]]:
        """Return the annotator, or None, and the value of each vote in a row."""
        fields, people = self.layout.roles[role], self.layout.roles.get("annotator", ())
        value = as_collection(fields[0].of(row))
        if role == "vote" and self.layout.names:
            ticks = zip(self.layout.names, fields, strict=True)
            return [(None, [name for name, field in ticks if _is_ticked(field.of(row), field)])]
        if len(fields) > 1:
            cast = [(None if NUMBERED_ANSWER.fullmatch(plain(f.name)) else f.name, f.of(row)) for f in fields]
        elif role == "vote" and not (isinstance(value, list) and (fields[0].inner or people)):
            return [(None, value)]
        elif isinstance(value, dict):
            return list(value.items())
        else:
            values = JOINED.split(value.strip()) if isinstance(value, str) and value else value or []
            cast = [(None, each) for each in (values if isinstance(values, list) else [values])]
        if not people or not cast:
            return cast
        names = [each.of(row) for each in people] if len(people) > 1 else people[0].of(row)
        names = _listed([names] if len(cast) == 1 and as_name(as_collection(names)) else names, len(cast), "annotator")
        return [(name, vote) for name, (_, vote) in zip(names, cast, strict=True)]

    def _add_votes(self, row: Mapping[str, Any], role: str, times: int) -> None:
        """Append the entries of a row that holds single votes."""
        field, cast = self.layout.roles[role][0], self._cast(row, role)
        counts = self.layout.one("counts") if role == "vote" else None
        weight = as_number(counts.of(row) or 0, counts.name, "counts") if counts else 1.0
        if not 0 <= weight < 1e15:
            raise RowError("Negative values", f"{weight:g} is no number of votes. Correct it.")
        status = as_collection(column.of(row)) if (column := self.layout.one("status")) else None
        statuses = _listed(status, len(cast), "status") if isinstance(status, list) else [status] * len(cast)
        for (who, vote), status in zip(cast, statuses, strict=True):
            if isinstance(vote, dict):  # a tool's record of a vote
                who = who or next((vote[key] for key in ANNOTATOR_NAMES if key in vote), None)
                status = "cancelled" if vote.get("was_cancelled") else status or vote.get("status")
            if isinstance(status, str) and plain(status) in WITHDRAWN:
                self.left_out["vote", f"marked {status.casefold()}"] += round(weight) * times
            elif len(chosen := list(_choices(vote, field))) > 1:
                raise RowError("Multi-label", f"one vote is for {some(chosen)}, and {_MULTI_LABEL}.")
            elif chosen:
                self.annotator.append(_person(who) if who is not None else None)
                self.label.append(chosen[0])
                self.weight.append(weight)

    def _add_numbers(self, row: Mapping[str, Any], role: str) -> None:
        """Append the entries of a row that holds a count or a share for each label."""
        fields = self.layout.roles[role]
        title, (names, values) = joined_names(fields), values_by_label(row, fields, self.layout.names)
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
        if role == "probs" and not sums_as_shares(sum(values)):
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
        else:
            self._add_numbers(row, role)


def _annotators_of_rows(table: Table, layout: Layout) -> Column | None:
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


def _read_entries(table: Table, layout: Layout, uids: Column, left_out: Counter[tuple[str, str]]) -> Entries:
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


def _uids(table: Table, layout: Layout, stated: Stated) -> Column:
    """Return each row's uid, which joins the values of the item's fields. Without such fields, rows are numbered."""
    fields = layout.roles.get("item", (Field("@row"),))
    uids, problems = _joined([table.column(each).map(as_id) for each in fields]), Problems()
    may_gather = "vote" in layout.roles and "item" not in stated.columns  # the votes of all rows whose id is lost
    lacking = {None, *(filter(_NO_VOTE.fullmatch, filter(None, uids.values)) if may_gather else ())}
    for row in [] if lacking.isdisjoint(uids.values) else np.flatnonzero(uids.where(lacking.__contains__)).tolist():
        message = (
            f"{quoted(joined_names(fields))} holds no id. Fill it in, or state the field: {stated.flag} item=FIELD"
        )
        problems.add("No uid", table.place(row), message)
    problems.raise_if_any()
    return uids


def _item_texts(table: Table, layout: Layout, items: Groups, stated: Stated) -> list[tuple[str, ...] | None]:
    """Return each item's texts. Its rows may leave them empty, but differ in them only if the user stated both."""
    if not layout.texts:
        return [()] * len(items.first)
    rows, groups = table.distinct(layout.text_fields)
    column = Column.of([texts_of(row, layout.texts) for row in rows]).take(groups.codes)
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


def _is_total(table: Table, layout: Layout) -> bool:
    """Return whether the last row sums up the others, and cannot be one more row of votes."""
    role = layout.answers[0]
    if len(table) == 1 or len(layout.roles[role]) == 1:
        return False
    numbers = numbers_in(table, layout.roles[role])
    could_be_votes = role in ("vote", "votes") and numbers[-1].max() <= numbers[:-1].max()
    return ends_in_total(numbers) and not could_be_votes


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


def _read(table: Table, layout: Layout, stated: Stated) -> VoteFile:
    uids, rows, left_out = _uids(table, layout, stated), np.arange(len(table)), Counter[tuple[str, str]]()
    items = Groups(rows, rows)
    if "vote" in layout.roles:
        items = grouped(len(table), [uids.codes])
        if split := layout.one("split"):
            apart = grouped(len(table), [uids.codes, table.column(split).map(lambda cell: plain(str(cell))).codes])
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


def read_votes(table: Table, layout: Layout, stated: Stated) -> VoteFile:
    """Return the votes in a table, without a last row of totals, and with each copied row once."""
    spare, problems = Counter[tuple[str, str]](), Problems()
    if _is_total(table, layout):
        table, spare["row", "of totals"] = table.take(np.arange(len(table) - 1)), 1
    votes = _read(table, layout, stated)
    keeps_copies = stated.is_unpinned and layout.texts and "votes" not in layout.roles
    if "item" in layout.roles and not keeps_copies and len(rows := _rows_without_copies(votes)) < len(table):
        votes, spare["row", "that the file has twice"] = _read(table.take(rows), layout, stated), len(table) - len(rows)
    entries = votes.entries
    has_unstated_list = "votes" in layout.roles and "annotator" in layout.roles.keys() - stated.columns.keys()
    for second, first in _second_votes(votes, entries):
        if has_unstated_list or stated.columns.get("annotator") == NONE:  # a list that repeats an id names nobody
            entries = replace(entries, annotator=Column([None], np.zeros_like(entries.row)))
            roles = {role: fields for role, fields in layout.roles.items() if role != "annotator"}
            layout = Layout(roles, layout.names, {**layout.columns, "annotator": NONE})
            break
        row, who = entries.row[second], quoted(entries.annotator.at(np.array([second]))[0])
        problems.add(
            "Two votes by one annotator",
            votes.table.place(row, votes.uids[votes.items.codes[row]]),
            f"{who} voted on this item twice, first on line {votes.table.lines[entries.row[first]]}. If the file has "
            f"several questions, choose one with --keep FIELD=VALUE. To count both, pass {stated.flag} annotator=@none",
        )
    problems.raise_if_any()
    return replace(votes, layout=layout, entries=entries, left_out=votes.left_out + spare)


def parts_of(votes: VoteFile, stated: Stated, wanted: str | None = None) -> list[str]:
    """Return "train", "dev" or "test" for each item, by its split. An empty split is test, unless some rows say test.

    A file that the user gave as the part `wanted` is all that part, unless its splits differ.
    """
    split = votes.layout.one("split")
    marks = (
        votes.table.column(split).map(lambda cell: plain(as_vote(cell) or "")).at(votes.items.first) if split else []
    )
    if not marks or (wanted and len(set(marks)) == 1):
        return [wanted or "test"] * len(votes.uids)
    parts = _PARTS if {_PARTS.get(mark) for mark in set(marks)} & {"train", "test"} else _PARTS | {"": "test"}
    if stated.is_unpinned:
        return ["test"] * len(marks) if set(marks) == {"train"} else [parts.get(mark, "test") for mark in marks]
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


def is_no_vote(name: str) -> bool:
    """Return whether a name is what people and programs write where there is no vote, such as `NA` or `#DIV/0!`."""
    return bool(_NO_VOTE.fullmatch(name))


def _check_names(votes: VoteFile, names: list[str], stated: Stated) -> None:
    """Refuse names that may be no labels: marks for no vote, a few words among numbers, and several labels joined."""
    usual, words = {name: usual_label(name) for name in names}, [name for name in names if not as_numbers([name])]
    odd = [name for name in names if is_no_vote(name)]
    if votes.has_single_votes and set(usual.values()) >= set(NLI_LABELS):
        odd = [name for name in names if usual[name] not in NLI_LABELS]
    elif votes.has_single_votes and 2 * len(words) < len(names):
        odd = words
    for name in names:
        if sum(part in usual for part in JOINED.split(name)) > 1 and not as_numbers([name]):
            where = votes.table.place((votes.rows_with(name) or [0])[0])
            raise InputError(f"{where}: {quoted(name)} is a vote for several labels, and {_MULTI_LABEL}.")
    if odd:
        raise InputError(
            f"{votes.table.place((votes.rows_with(odd[0]) or [0])[0])}: {some(odd)} may be a label, or no vote. To "
            f"leave it out, pass {drop_flags(odd[:5])}. To count it, list all labels in --gold-labels."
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
    elif votes.has_single_votes and width > max(20, len(labels_used)):
        why = "it has more different votes than items, as if they were free text"
    else:
        return
    flag = f"{stated.flag} {role}={votes.layout.columns[role]}"
    raise InputError(f"{votes.table.source}: {why}. If they are votes, pass {flag}")


def _written_order(votes: VoteFile) -> tuple[str | int, ...] | None:
    """Return the order in which every row of counts or shares has all the labels, if there is such an order."""
    codes, width = votes.entries.label.codes, len(votes.entries.label.values)
    if "vote" in votes.layout.roles or votes.has_single_votes or len(codes) != width * len(votes.table):
        return None
    return tuple(votes.entries.label.values) if (codes.reshape(-1, width) == np.arange(width)).all() else None


def find_labels(files: Sequence[VoteFile], stated: Stated, train: VoteFile | None) -> tuple[tuple[str, ...], bool]:
    """Return the labels of some files, and whether they have an order that a plain list of predictions may follow.

    A label that only `train` names, and gives no vote, is none.
    """
    names: set[str] = set()
    for votes in [] if stated.labels else [*files, *filter(None, [train])]:
        label, weight = votes.entries.label, votes.entries.weight
        if any(isinstance(name, int) for name in label.values):
            message = "its lists do not name their labels. Give them in the lists' order, as in --gold-labels yes,no"
            raise InputError(f"{votes.table.source}: {message}")
        is_used = (
            np.bincount(label.codes, weight, len(label.values)) > 0 if votes is train else [True] * len(label.values)
        )
        own = [
            name.strip() for name, used in zip(label.values, is_used, strict=True) if used and not stated.drops(name)
        ]
        if all(usual_label(name) in NLI_LABELS or is_no_vote(name) for name in own) and len(own) > 2:
            own = [name for name in own if not is_no_vote(name) or {*map(usual_label, own)} < {None, *NLI_LABELS}]
        _check_names(votes, own[: MAX_LABELS + 1], stated)
        names.update(own)
    spellings = {(as_name(name) or name).casefold(): as_name(name) or name for name in sorted(names, reverse=True)}
    labels = stated.labels or tuple(spellings[key] for key in sorted(spellings))
    usual = [usual_label(label) for label in labels]
    own_order = None
    if stated.labels:
        own_order = tuple(map(str, usual)) if sorted(map(str, usual)) == sorted(NLI_LABELS) else labels
    elif set(usual) <= set(NLI_LABELS):
        own_order = tuple(label for label in NLI_LABELS if label in usual)
    elif numbers := as_numbers(labels):
        own_order = tuple(label for _, label in sorted(zip(numbers, labels, strict=True)))
    labels = own_order or labels
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(
            f"{files[0].table.source}: has {counted(len(labels), 'label')} in {files[0].layout}, not 2 to "
            f"{MAX_LABELS:,}. Name the labels with --gold-labels, or the right field with {stated.flag}."
        )
    if stated.labels or labels == NLI_LABELS:
        return labels, True
    index_of = LabelIndex(labels)
    orders = [order for votes in files if (order := _written_order(votes))]
    written = {tuple(labels[at] for name in order if (at := index_of(str(name))) is not None) for order in orders}
    written = {order for order in written if sorted(order) == sorted(labels)}
    if own_order:
        return labels, written <= {labels}
    return (written.pop(), True) if len(written) == 1 else (labels, False)
