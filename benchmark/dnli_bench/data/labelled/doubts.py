"""The state of the search for a file's layout: what is known, and what is in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dnli_bench.data.distributions import Answer
from dnli_bench.data.labelled.layout import Layout, Stated
from dnli_bench.io.errors import InputError, Problems, RowError, place
from dnli_bench.io.fields import Field
from dnli_bench.io.messages import quoted
from dnli_bench.io.tables import Column, Table

Readings = Mapping[str, Mapping[str, str]]
"""Other readings of a file, the likeliest first: for a condition in words, the roles to state if it holds."""


class Doubt(InputError):
    """A question about a file's layout. Raised, it refuses the file; noted in a Search, it becomes a warning."""

    def __init__(self, why: str, readings: Readings) -> None:
        super().__init__(why)
        self.readings = readings


@dataclass
class Search:
    """The search for one file's layout. `known` holds the roles that are settled before the votes are looked for."""

    table: Table
    stated: Stated
    problems: Problems = field(default_factory=Problems)
    known: Layout = field(default_factory=Layout)
    doubts: list[Doubt] = field(default_factory=list)

    def found(self, *answers: Answer) -> Layout:
        """Return the layout with the known roles and these answers."""
        return replace(self.known, answers=answers)

    def refusal(self, why: str, readings: Readings | None = None) -> Doubt:
        """Return the doubt to raise when the file cannot be read without asking the user."""
        return Doubt(f"{self.table.source}: {why}.", readings or {})

    def doubt(self, why: str, readings: Readings) -> None:
        """Note a doubt about a reading that stands. It becomes a warning, with a flag for each other reading."""
        self.doubts.append(self.refusal(why, readings))

    def add_faults(self, results: Column, uids: Column | None = None) -> None:
        """Add a problem for each row whose result is a RowError."""
        rows = np.flatnonzero(results.where(lambda result: isinstance(result, RowError)))
        row_uids = uids.at(rows) if uids else [None] * len(rows)
        for line, uid, fault in zip(self.table.lines[rows].tolist(), row_uids, results.at(rows), strict=True):
            self.problems.add(fault.kind, place(self.table.source, line, uid or None), fault)

    def choose(self, role: str, candidates: Sequence[Field]) -> Field | None:
        """Return the first field that could play a role, with a doubt if another one holds something else."""
        heads = [list(map(str, self.table.values(each, slice(1000)))) for each in candidates]
        if rivals := [each.name for each, head in zip(candidates, heads, strict=True) if head != heads[0]]:
            first = candidates[0].name
            why = f"{quoted(first)} was taken as the {role}, but {quoted(rivals[0])} could be that too"
            self.doubt(why, {"To use the other": {role: rivals[0]}, "To confirm this reading": {role: first}})
        return candidates[0] if candidates else None
