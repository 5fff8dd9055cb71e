"""What the format readers share: a row, and a caller's description of the rows that it expects."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

KEY = "<key>"
"""The field that holds a row's key, where rows are the members of one JSON object."""
VALUE = "<value>"
"""The field that holds such a member's value, where that is not itself an object."""
ROW = "@row"
"""The name under which a user asks for a row's number, from 1, as if it were a field."""
BATCH = 512
"""How many rows are turned into columns at a time."""


class Row(NamedTuple):
    """A row of a file. `raw` is its JSON text, or a table's cells joined again without their quotation marks."""

    line: int
    fields: dict[str, Any]
    raw: str


@dataclass(frozen=True)
class Expected:
    """A caller's description of the rows that it expects.

    `is_field` says whether a `plain` name is that of a known field, which tells a header from a title, and a row from
    a collection of rows. `is_label` does the same for the names of label columns, which count for less, as cells and
    uids can look like them. `header_example` is the remedy for a missing header. `system` chooses among several systems
    in one file. With `any_header`, a table with no known name has its header on its first line. `bare_pair` names the
    columns of a table that has an id and a list on each line, and no header.
    """

    is_field: Callable[[str], bool]
    header_example: str
    system: str | None = None
    headerless: bool = False
    is_label: Callable[[str], bool] = lambda name: False
    any_header: bool = False
    bare_pair: tuple[str, str] | None = None


def are_positions(names: Iterable[str]) -> bool:
    """Return whether the user named fields, and named them all by number, as in `2+3+4`."""
    numbered = [name.replace("+", "").isdecimal() for name in names if not name.startswith("@")]
    return bool(numbered) and all(numbered)


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in lower case, with one underscore for any punctuation: `P(Entailment)` becomes `p_entailment`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
