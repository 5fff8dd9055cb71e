"""Leaving out the rows of a gold file that are no items: a last row of totals, and copies of an earlier row."""

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.labelled import evidence
from dnli_bench.data.labelled.layout import Layout, Stated
from dnli_bench.io.errors import Problems, place
from dnli_bench.io.fields import Field, number_in, plain
from dnli_bench.io.messages import counted, quoted
from dnli_bench.io.tables import Table

_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average", "all", "overall"}


def _numbers(table: Table, field: Field) -> Floats:
    """Return a column's numbers, with NaN for any other cell."""
    column = table.map_field(field, number_in)
    return np.array(column.values, dtype=float)[column.codes]


def _summarises(numbers: Floats) -> bool:
    """Return whether a column ends in the sum or the rounded mean of its numbers, or in a number under words."""
    above, last = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
    if not len(above):
        return bool(np.isfinite(last))
    rounding = 0.501 * 10.0 ** -len(f"{last:g}".partition(".")[2])
    return bool(np.isclose(last, above.sum(), rtol=1e-3) or abs(last - above.mean()) <= rounding)


def without_totals(table: Table, stated: Stated, problems: Problems) -> Table:
    """Return a sheet without its last row, if that row's cells, and not its name alone, show that it is a summary."""
    first, *others = map(Field, table.keys)
    last = slice(-1, None)
    named_in = next((f for f in (*stated.fields("item", table), first) if table.values(f, last)[0]), first)
    name, where = plain(str(table.values(named_in, last)[0])), place(table.source, table.lines[-1])
    if not table.is_text or len(table) < 3 or not name.replace("_", "").isalpha():
        return table
    fields = [field for role in stated.answer_roles for field in stated.fields(role, table)] or others
    columns = [_numbers(table, field) for field in fields if field != named_in and table.values(field, last)[0]]
    if name in _SUMMARIES and table.groups(named_in).first[-1] == len(table) - 1:
        if columns and 2 * sum(map(_summarises, columns)) <= len(columns):
            problems.warn(f"{where}: the last row was read as the item {quoted(name)}, as it does not sum up the rest.")
            return table
    else:  # a total under a name in any language
        numbers = np.nan_to_num([column for column in columns if np.isfinite(column[-1])]).T
        are_counts = len(numbers) > 4 and numbers.shape[1] > 1 and numbers.min() >= 0 and numbers.any(axis=1).all()
        if not (are_counts and np.allclose(numbers[-1], numbers[:-1].sum(axis=0))):
            return table
    problems.warn(f"{where}: left out the last row, which sums up the others.")
    return table.head(len(table) - 1)


def without_copies(table: Table, layout: Layout, problems: Problems) -> Table:
    """Return the table without rows that repeat an earlier item's id, texts and votes, as joined exports do.

    A corpus that was sampled with replacement has such rows too, and keeps them, with a warning.
    """
    if layout.kind == "vote" or not layout.texts or table.count(*layout.item) == len(table):
        return table
    kept = table.groups(*layout.fields).first
    if not len(copies := np.setdiff1d(np.arange(len(table)), kept)):
        return table
    lists = evidence.lists_in(table, layout.answers[0].fields[0]) if layout.kind == "votes" else []
    are_spare = any(isinstance(vote, dict) for votes in lists for vote in votes)  # a tool gives each vote a record
    where, rows = place(table.source, table.lines[copies[0]]), counted(len(copies), "such row")
    outcome = f"Left out {rows}" if are_spare else f"Kept {rows}. To score each item once, remove the copies"
    problems.warn(f"{where}: the file has this item twice, with the same id, texts and votes. {outcome}.")
    return table.take(kept) if are_spare else table
