"""What is known of a file while its layout is sought, and what is in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dnli_bench.errors import InputError
from dnli_bench.records.distributions import Answer
from dnli_bench.records.fields import Field
from dnli_bench.records.problems import Problems
from dnli_bench.records.table import Table
from dnli_bench.tasks.labelled.layout import Layout, Stated
from dnli_bench.text import quoted

Ways = Mapping[str, Mapping[str, str]]
"""Other readings of a file, the likeliest first: for a condition in words, the roles to state if it holds."""


class Doubt(InputError):
    """A question about a file's layout. Raised, it refuses the file; noted in a Search, it becomes a warning."""

    def __init__(self, why: str, ways: Ways) -> None:
        super().__init__(why)
        self.ways = ways


@dataclass
class Search:
    """The search for one file's layout. `known` holds the roles that are settled before the votes are looked for."""

    table: Table
    stated: Stated
    problems: Problems = field(default_factory=Problems)
    known: Layout = field(default_factory=Layout)
    doubts: list[Doubt] = field(default_factory=list)

    def found(self, *answers: Answer) -> Layout:
        return replace(self.known, answers=answers)

    def refusal(self, why: str, ways: Ways | None = None) -> Doubt:
        return Doubt(f"{self.table.source}: {why}.", ways or {})

    def doubt(self, why: str, ways: Ways) -> None:
        self.doubts.append(self.refusal(why, ways))

    def choose(self, role: str, candidates: Sequence[Field]) -> Field | None:
        """Return the first field that could play a role, with a doubt if another one holds something else."""
        heads = [list(map(str, self.table.values(each, slice(1000)))) for each in candidates]
        if rivals := [each.name for each, head in zip(candidates, heads, strict=True) if head != heads[0]]:
            first = candidates[0].name
            why = f"{quoted(first)} was taken as the {role}, but {quoted(rivals[0])} could be that too"
            self.doubt(why, {"To use the other": {role: rivals[0]}, "To confirm this reading": {role: first}})
        return candidates[0] if candidates else None
