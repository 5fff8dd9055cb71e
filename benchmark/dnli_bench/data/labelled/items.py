"""Finding the items of a labelled file, and which of them each row belongs to."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnli_bench.data import Indices
from dnli_bench.data.distributions import read_uid
from dnli_bench.data.labelled.doubts import Search
from dnli_bench.data.labelled.layout import Layout, texts_of
from dnli_bench.io.errors import RowError
from dnli_bench.io.fields import KEY, Field, as_compared, as_id, as_name, plain
from dnli_bench.io.tables import Column, Groups, Table, grouped


@dataclass(frozen=True, eq=False)
class Items:
    """The items of a file. Each list has a value for each item, in file order.

    The value is "" or None for a role that no field plays.
    """

    lines: list[int]
    uids: list[str]
    texts: list[tuple[str, ...] | None]
    splits: list[str]
    majority: list[str | None]


def item_texts(table: Table, layout: Layout, items: Groups) -> tuple[list[tuple[str, ...] | None], Indices]:
    """Return each item's first texts that are not empty, and the rows whose texts differ from their item's."""
    column = table.map(layout.text_fields, functools.partial(texts_of, texts=layout.texts))
    filled = np.flatnonzero(column.where(lambda texts: bool(texts and any(texts))))
    chosen = items.first.copy()
    with_texts, first = np.unique(items.codes[filled], return_index=True)
    chosen[with_texts] = filled[first]
    others = filled[column.codes[filled] != column.codes[chosen][items.codes[filled]]]
    compared = functools.cache(lambda texts: list(map(as_compared, texts)))
    pairs = zip(column.at(others), column.at(chosen[items.codes[others]]), strict=True)
    return column.at(chosen), others[[compared(own) != compared(usual) for own, usual in pairs]]


def _uids(search: Search, fields: tuple[Field, ...]) -> Column:
    """Return each row's uid, which joins the values of `fields`. A row without one raises InputError."""

    def uid_of(row: Mapping[str, Any]) -> str | RowError:
        try:
            return "+".join([read_uid(row, each, search.stated.flag) for each in fields])
        except RowError as error:
            return error

    table = search.table
    is_keyed_too = KEY in table.keys and any(plain(each.name) == "uid" for each in fields)
    column = table.map((*fields, Field(KEY)) if is_keyed_too else fields, uid_of)
    search.add_faults(column)
    search.problems.raise_if_any()
    return column


def read_items(search: Search, layout: Layout) -> tuple[Items, Indices, Indices]:
    """Return the items, each row's item, and the rows whose texts differ from their item's."""
    table, uids = search.table, _uids(search, layout.item)
    splits = table.map_field(layout.split, lambda value: (as_id(value) or "").casefold())
    majority = table.map_field(layout.label, as_name)
    rows = np.arange(len(table))
    most_rows_share_an_item = layout.kind == "vote" and layout.item
    groups = grouped(len(table), [uids.codes, splits.codes]) if most_rows_share_an_item else Groups(rows, rows)
    first = groups.first
    texts, differing = item_texts(table, layout, groups)
    items = Items(table.lines[first].tolist(), uids.at(first), texts, splits.at(first), majority.at(first))
    return items, groups.codes, differing
