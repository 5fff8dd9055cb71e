"""What the values in a file show about its fields."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dnli_bench.arrays import Floats
from dnli_bench.records.cells import as_collection, as_compared, as_name, is_null, number_in
from dnli_bench.records.distributions import SUM_TOLERANCE
from dnli_bench.records.fields import Field, Fields
from dnli_bench.records.problems import RowError
from dnli_bench.records.rows import plain

ENOUGH_ROWS = 2000
"""Of a field's values, this many show what it holds."""

_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average", "all", "overall"}


def _parsed(value: Any) -> Any:
    try:
        return as_collection(value)
    except RowError:  # it is reported with its line when the row is read
        return {}


def samples(fields: Fields, field: Field) -> list[Any]:
    """The first values that are not null, with lists and maps in cells parsed."""
    found = []
    for row in fields.rows:
        if not is_null(value := field.of(row)):
            found.append(_parsed(value))
            if len(found) == ENOUGH_ROWS:
                break
    return found


def lists_in(fields: Fields, field: Field) -> list[list[Any]]:
    return [value for value in samples(fields, field) if isinstance(value, list)]


def holds_collections(fields: Fields, field: Field) -> bool:
    return any(isinstance(value, list | dict) for value in samples(fields, field))


def holds_numbers(fields: Fields, field: Field) -> bool:
    """Mostly, so that a typing error is reported and does not make the column look like remarks."""
    values = samples(fields, field)
    return bool(values) and 2 * sum(number_in(value) is not None for value in values) >= len(values)


def vocabulary(values: Iterable[Any]) -> set[str]:
    return {name.casefold() for value in values if (name := as_name(value))}


def as_table(rows: Sequence[Sequence[Any]]) -> Floats:
    """Rows of equal length -> (rows, columns), with 0 for whatever is no number of a size that votes have."""
    numbers = [[number_in(value) or 0.0 for value in row] for row in rows]
    return np.array([[n if math.isfinite(n) and abs(n) < 1e15 else 0.0 for n in row] for row in numbers], ndmin=2)


def table_of(fields: Fields, columns: Sequence[Field]) -> Floats:
    step = 1 + len(fields.rows) // ENOUGH_ROWS
    return as_table([[column.of(row) for column in columns] for row in fields.rows[::step]])


def are_whole(table: Floats) -> bool:
    return bool((table == table.round()).all())


def are_shares(table: Floats) -> bool:
    """Every row sums to 1, or every row to 100."""
    totals = table.sum(axis=1)
    return bool((table >= 0).all() and any((np.abs(totals / whole - 1) <= SUM_TOLERANCE).all() for whole in (1, 100)))


def have_one_total(table: Floats) -> bool:
    """As counts have, when every item got as many votes. Two rows may do so by chance."""
    return len(np.unique(table, axis=0)) > 2 and not np.ptp(table.sum(axis=1))


def keys_of(fields: Fields, columns: Sequence[Field]) -> list[Hashable]:
    """For each row, a key that is the same where these fields are."""
    return [tuple([as_compared(column.of(row)) for column in columns]) for row in fields.rows]


def is_fixed_by(values: Sequence[Hashable], groups: Sequence[Hashable]) -> bool:
    return len(set(zip(groups, values, strict=True))) == len(set(groups))


def ends_in_totals(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a table's last row is named as a summary or, under a name in any language, adds up the rows above."""
    names = [plain(str(next(iter(row.values())))) for row in rows]
    if len(rows) > 2 and [name for name in names if name in _SUMMARIES] == names[-1:]:
        return True
    columns = [key for key, value in list(rows[-1].items())[1:] if number_in(value) is not None]
    if len(rows) < 5 or len(columns) < 2 or not names[-1].replace("_", "").isalpha():
        return False
    table = as_table([[row.get(key) for key in columns] for row in rows])
    return bool(table[:-1].any(axis=1).all() and table.min() >= 0 and np.allclose(table[-1], table[:-1].sum(axis=0)))
