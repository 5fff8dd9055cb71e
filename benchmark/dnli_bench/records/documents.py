"""Reading JSON documents that hold a table by column, as pandas writes them.

The index becomes the field "", as in a CSV file.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from dnli_bench.records.fields import UID_NAMES
from dnli_bench.records.rows import VALUE, plain


def is_pandas_split(document: dict[str, Any]) -> bool:
    """Return whether a document is what `to_json(orient="split")` or `to_dict("tight")` makes of a frame or series."""
    known = {"columns", "index", "data", "name", "index_names", "column_names"}
    has_parts = isinstance(document.get("data"), list) and bool(document.keys() & {"columns", "index"})
    return has_parts and document.keys() <= known


def _are_shares(groups: Iterable[Collection[Any]]) -> bool:
    """Return whether each group holds only small numbers, which sum to 1."""
    return all(
        all(type(value) in (int, float) and abs(value) < 2 for value in group) and abs(sum(group) - 1) < 0.02
        for group in groups
    )


def is_columns(document: dict[str, Any], is_name: Callable[[str], bool]) -> bool:
    """Return whether the outer keys are columns rather than uids, by their names or by which way numbers sum to 1."""
    columns = list(document.values())
    if any(plain(key) in UID_NAMES for key in document):
        return True
    if not columns or not all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return False
    if not columns[0] or any(map(is_name, columns[0])):
        return False
    across = ([column[key] for column in columns] for key in columns[0])
    return any(map(is_name, document)) or (_are_shares(across) and not _are_shares(c.values() for c in columns))


def _split_rows(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a document in pandas' split form, or None if its parts do not line up."""
    data, names, index = document["data"], document.get("columns"), document.get("index")
    if names is None:
        data, names = [[value] for value in data], [document.get("name") or VALUE]
    if not isinstance(names, list) or not all(isinstance(row, list) and len(row) == len(names) for row in data):
        return None
    index_fits = index is None or (type(index) is list and len(index) == len(data))
    if len(set(map(str, names))) < len(names) or not index_fits:
        return None
    rows = [dict(zip(map(str, names), row, strict=True)) for row in data]
    return rows if index is None else [{"": key} | row for key, row in zip(index, rows, strict=True)]


def as_rows(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that is stored by column, or None if its columns do not line up."""
    if is_pandas_split(document):
        return _split_rows(document)
    columns = {key: dict(enumerate(c)) if isinstance(c, list) else c for key, c in document.items()}
    indices = [column.keys() if isinstance(column, dict) else None for column in columns.values()]
    if indices[0] is None or any(index != indices[0] for index in indices):
        return None
    if isinstance(next(iter(document.values())), dict):
        columns = {"": {at: at for at in indices[0]}} | columns
    return [{key: column[at] for key, column in columns.items()} for at in indices[0]]
