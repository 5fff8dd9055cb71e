"""What the experiments ask of a learner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dnli_bench.arrays import Indices


@dataclass(frozen=True, eq=False)
class Problem:
    """`answers` are classes or, where there are `choices`, positions among them.

    `writer_ids` are shown to the learner, if given. `of_style` says that the answers are writers.
    """

    texts: tuple[tuple[str, ...], ...]
    choices: tuple[tuple[str, ...], ...] | None
    answers: Indices
    writer_ids: Indices | None = None
    of_style: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    problem: Problem
    train: Indices
    test: Indices
    seed: int


class Learner(Protocol):
    name: str

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        """For each run, the answers on its test rows after training afresh on its train rows."""
