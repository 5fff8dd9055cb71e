"""What the experiments ask of a learner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from dnli_bench.arrays import Indices

Matrix: TypeAlias = NDArray[np.float32]


class Writing(NamedTuple):
    """One example as its writer met it: the text that they were `given`, if any, and the texts that they wrote."""

    given: str
    written: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LearningTask:
    """What a learner is to predict from each example's texts.

    `answers` are classes or, where there are `choices`, positions among them. `writer_ids`, if given, are shown to the
    learner.
    """

    texts: tuple[tuple[str, ...], ...]
    choices: tuple[tuple[str, ...], ...] | None
    answers: Indices
    writer_ids: Indices | None = None

    def writing(self, row: int) -> Writing:
        """Return one example as its writer met it.

        Of a pair, the writer was given the first text and wrote the second. Choices are always the writer's own.
        """
        *given, last = self.texts[row]
        return Writing(" ".join(given), (last, " ; ".join(self.choices[row])) if self.choices else (last,))


@dataclass(frozen=True, eq=False)
class Run:
    """One training of a learner. `train` and `test` are the indices of the task's examples on each side."""

    task: LearningTask
    train: Indices
    test: Indices
    seed: int


class Learner(Protocol):
    """A kind of model that the experiments can train and test."""

    name: str

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        """Train afresh on each run's train rows, and return its answers on its test rows.

        `what` names the work in the progress bar.
        """


@runtime_checkable
class FixedFeatures(Protocol):
    """A learner whose features do not depend on the answers, so that it can be refitted for every shuffle of them."""

    def similarity(self, writings: Sequence[Writing]) -> Matrix:
        """Return the inner products, as (n, n), of the examples' features, which have about unit length."""
