"""Rows of a gold file that are no items: a last row of totals, and copies of an earlier row."""

import numpy as np

from dnli_bench.records.cells import as_name, number_in
from dnli_bench.records.fields import Field
from dnli_bench.records.problems import Problems, place
from dnli_bench.records.rows import plain
from dnli_bench.records.table import Table
from dnli_bench.tasks.labelled.layout import Layout, Stated
from dnli_bench.text import counted, quoted

_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average", "all", "overall"}


def _sums_up(table: Table, field: Field, may_be_mean: bool) -> bool:
    """Return whether a column's last number is the sum of those above it or, as far as it is rounded, their mean."""
    numbers = table.map([field], lambda row: number_in(field.of(row)) or 0.0)
    *above, last = np.asarray(numbers.values, dtype=float)[numbers.codes].tolist()
    rounding = 0.501 * 10.0 ** -len(f"{last:g}".partition(".")[2])
    return abs(last - sum(above)) <= 1e-3 * abs(last) or (
        may_be_mean and abs(last - sum(above) / len(above)) <= rounding
    )


def without_totals(table: Table, stated: Stated, problems: Problems) -> Table:
    """Return a sheet without its last row, if both that row's name and its cells show that it sums up the others."""
    first, *others = map(Field, table.keys)
    last = slice(-1, None)
    named_in = next((f for f in (*stated.fields("item", table), first) if table.values(f, last)[0]), first)
    name = plain(str(table.values(named_in, last)[0]))
    if not table.is_text or len(table) < 3 or not name.replace("_", "").isalpha():
        return table
    columns = [field for role in stated.answer_roles for field in stated.fields(role, table)] or others
    cells = {field: as_name(table.values(field, last)[0]) for field in columns if field != named_in}
    numeric = [field for field, cell in cells.items() if number_in(cell) is not None]
    where = place(table.source, table.lines[-1])
    if name in _SUMMARIES and table.groups(named_in).first[-1] == len(table) - 1:
        is_new = {field: table.groups(field).first[-1] == len(table) - 1 for field, cell in cells.items() if cell}
        is_word_column = {field: number_in(table.values(field, slice(1))[0]) is None for field in is_new}
        is_total = all(
            _sums_up(table, field, True) or (is_new[field] and is_word_column[field])
            if field in numeric
            else is_new[field]
            for field in is_new
        )
        if not is_total:
            problems.warn(
                f"{where}: the last row, {quoted(name)}, was read as an item, as it does not sum up the others."
            )
    else:
        is_total = len(table) > 4 and len(numeric) > 1 and all(_sums_up(table, field, False) for field in numeric)
    if not is_total:
        return table
    problems.warn(f"{where}: left out the last row, which sums up the others.")
    return table.take(np.arange(len(table) - 1))


def without_copies(table: Table, layout: Layout, problems: Problems) -> Table:
    """Return the table without rows that repeat an earlier item's id, texts and votes, as joined exports do."""
    if layout.kind == "vote" or not layout.texts or table.count(*layout.item) == len(table):
        return table
    kept = table.groups(*(field for _, fields in layout.roles() for field in fields)).first
    if not len(copies := np.setdiff1d(np.arange(len(table)), kept)):
        return table
    where, rows = place(table.source, table.lines[copies[0]]), counted(len(copies), "such row")
    problems.warn(f"{where}: the file has this item twice, with the same id, texts and votes. Left out {rows}.")
    return table.take(kept)
