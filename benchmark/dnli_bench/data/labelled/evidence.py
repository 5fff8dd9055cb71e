"""Finding what the values in a file show about its fields."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.distributions import SUM_TOLERANCE
from dnli_bench.io.errors import RowError
from dnli_bench.io.fields import Field, as_collection, as_name, is_null, number_in
from dnli_bench.io.tables import Table

_ENOUGH_ROWS = 2000  # to show what a field holds


def _parsed(value: Any) -> Any:
    """Return a cell's list or map, if it holds one, without raising for a faulty one."""
    try:
        return as_collection(value)
    except RowError:  # it is reported with its line when the row is read
        return {}


def samples(table: Table, field: Field) -> list[Any]:
    """Return a field's first values that are not null, with lists and maps in cells parsed."""
    blocks = (table.values(field, slice(at, at + _ENOUGH_ROWS)) for at in range(0, len(table), _ENOUGH_ROWS))
    values = (_parsed(value) for block in blocks for value in block if not is_null(value))
    return list(itertools.islice(values, _ENOUGH_ROWS))


def lists_in(table: Table, field: Field) -> list[list[Any]]:
    """Return the lists among a field's first values."""
    return [value for value in samples(table, field) if isinstance(value, list)]


def holds_collections(table: Table, field: Field) -> bool:
    """Return whether any of a field's first values is a list or a map."""
    return any(isinstance(value, list | dict) for value in samples(table, field))


def holds_numbers(table: Table, field: Field) -> bool:
    """Return whether most values are numbers, so that a typing error does not make the column look like remarks."""
    values = samples(table, field)
    return bool(values) and 2 * sum(number_in(value) is not None for value in values) >= len(values)


def vocabulary(values: Iterable[Any]) -> set[str]:
    """Return the distinct names among some values, in lower case."""
    return {name.casefold() for value in values if (name := as_name(value))}


def as_numbers(rows: Iterable[Sequence[Any]]) -> Floats:
    """Return rows of equal length as (rows, columns), with 0 for whatever is no number of a size that votes have."""
    numbers = np.array([[number_in(value) or 0.0 for value in row] for row in rows], ndmin=2)
    return np.where(np.abs(numbers) < 1e15, numbers, 0.0)


def numbers_in(table: Table, columns: Sequence[Field]) -> Floats:
    """Return the columns' numbers as (rows, columns), for rows from all over the table."""
    rows = slice(None, None, 1 + len(table) // _ENOUGH_ROWS)
    return as_numbers(table.values(column, rows) for column in columns).T


def are_whole(numbers: Floats) -> bool:
    return bool((numbers == numbers.round()).all())


def are_shares(numbers: Floats) -> bool:
    """Return whether every row sums to 1, or every row to 100."""
    gaps = np.abs(numbers.sum(axis=1, keepdims=True) / [1, 100] - 1)
    return bool((numbers >= 0).all() and (gaps <= SUM_TOLERANCE).all(axis=0).any())


def have_one_total(numbers: Floats) -> bool:
    """Return whether all rows have one sum, as counts of votes often do. Two rows may do so by chance."""
    return len(np.unique(numbers, axis=0)) > 2 and not np.ptp(numbers.sum(axis=1))


def sum_like_votes(numbers: Floats) -> bool:
    """Return whether the rows sum as counts or shares do, and as other numbers would not."""
    return numbers.shape[1] > 1 and (have_one_total(numbers) or are_shares(numbers))


def repeats(table: Table, *fields: Field) -> bool:
    """Return whether two rows are the same in these fields."""
    return table.count(*fields) < len(table)


def is_fixed_by(table: Table, field: Field, groups: Sequence[Field]) -> bool:
    """Return whether rows that are the same in `groups` are the same in `field`."""
    return table.count(*groups, field) == table.count(*groups)
