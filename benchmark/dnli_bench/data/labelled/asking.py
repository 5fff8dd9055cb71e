"""Reading a file's votes, and asking about what is in doubt with flags that have been tried on the file."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dnli_bench.data.labelled import evidence, guesses, long
from dnli_bench.data.labelled.checks import check_votes
from dnli_bench.data.labelled.doubts import Doubt, Search
from dnli_bench.data.labelled.layout import ROLES, Layout, Stated
from dnli_bench.data.labelled.recognising import expected_of
from dnli_bench.data.labelled.votes import Votes, read_votes
from dnli_bench.io.errors import DnliError, InputError, Problems
from dnli_bench.io.fields import Field, parse_pairs
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Table, duplicate_key

_TRIED_ROWS = 1000
_MOST_TRIED, _MOST_OFFERED, _MOST_SHOWN = 20, 3, 15


def _profile(table: Table) -> list[str]:
    """Return a line for each column, with its kind, its number of distinct values and an example."""
    rows = [("Column", "Kind", "Distinct", "Example")]
    for field in map(Field, table.keys):
        example = next(iter(evidence.samples(table, field)), "")
        kinds: dict[type, str] = {list: "list", dict: "object"}
        kind = "number" if evidence.holds_numbers(table, field) else kinds.get(type(example), "text")
        if len(table.keys) <= _MOST_SHOWN or table.count(field) > 1:
            rows.append((quoted(field.name, 30), kind, f"{table.count(field):,}", quoted(example, 40)))
        if len(rows) > _MOST_SHOWN:
            break
    width = max(len(row[0]) for row in rows)
    lines = [f"{name:<{width}}  {kind:<6}  {size:>8}  {example}" for name, kind, size, example in rows]
    if hidden := len(table.keys) + 1 - len(rows):
        lines.append(f"… and {hidden:,} more")
    return lines


@dataclass(frozen=True)
class Reader:
    """A way to read labelled files for one purpose, such as gold or training.

    `find` gives a file's layout, and `check` refuses votes that are of no use as they were read. `use` does with a
    sample's votes what the caller will do with the file's, to show whether a flag works.
    """

    find: Callable[[Search], Layout]
    use: Callable[[Search, Votes], object]
    check: Callable[[Search, Votes], None] = lambda search, votes: None

    def _votes(self, search: Search) -> Votes:
        """Find a table's layout, and return its checked votes."""
        layout, table = self.find(search), search.table
        for field in layout.fields:
            if duplicate_key(field.key) in table.keys:
                raise InputError(f"{table.source}: two columns are named {quoted(field.key)}. Rename one.")
        votes = read_votes(search, layout)
        check_votes(search, votes)
        self.check(search, votes)
        return votes

    def _works(self, sample: Table, stated: Stated) -> bool:
        """Return whether the flag for `stated`, pasted as it is printed, reads the sample."""
        try:
            trial = Search(sample, replace(stated, columns=parse_pairs(stated.flag, stated.pairs, ROLES)))
            self.use(trial, self._votes(trial))
            trial.problems.raise_if_any()
        except DnliError:
            return False
        return not (sample.header and expected_of(stated).headerless)

    def _offers(self, search: Search, readings: Iterable[tuple[str, Mapping[str, str]]]) -> Iterator[str]:
        """Yield a sentence with a flag for each of the readings that works on a sample of the table."""
        table, seen = search.table, set()
        spread = np.linspace(0, len(table) - 1, _TRIED_ROWS, dtype=np.intp)  # a sorted file's start has one label
        sample = table.take(np.union1d(np.arange(min(len(table), _TRIED_ROWS)), spread))
        for condition, roles in itertools.islice(readings, _MOST_TRIED):
            flags = [search.stated.with_roles(roles)]
            if not (flags[0].columns.keys() & {"item", "uid"} or long.usual_item(table)):
                flags.append(flags[0].with_roles({"item": guesses.own_id(search)}))
            flag = next((flag for flag in flags if self._works(sample, flag)), None)
            if flag and str(flag) not in seen:
                seen.add(str(flag))
                yield f"{condition}, pass {flag}"

    def read(self, table: Table, stated: Stated, problems: Problems) -> Votes:
        """Return the table's votes, with a warning for each doubt. A doubt that cannot stand raises InputError."""
        search = Search(table, stated, problems)
        try:
            votes = self._votes(search)
        except Doubt as doubt:
            offers = list(itertools.islice(self._offers(search, doubt.readings.items()), _MOST_OFFERED))
            offers = offers or list(itertools.islice(self._offers(search, guesses.guesses(search)), _MOST_OFFERED))
            lines = [*_profile(table), *(offers or [f"Name the fields with {stated.flag}, whose roles --help lists."])]
            raise InputError("\n  ".join([str(doubt), *lines])) from None
        for noted in search.doubts:
            problems.warn(f"{noted} {' ; '.join(self._offers(search, noted.readings.items()))}".strip())
        return votes
