"""What the two quick learners share: features made once, and each distinct run fitted once."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit.learner import LearningTask, Run
from dnli_bench.progress import progress


class FeatureRows:
    """Features have a row for each example or, in multiple choice, for each choice."""

    def __init__(self, task: LearningTask) -> None:
        self._has_choices = task.choices is not None
        self.sizes = np.array([len(each) for each in task.choices or [[0]] * len(task.texts)])
        self.starts = self.sizes.cumsum() - self.sizes
        answers = task.answers
        self.targets = (
            np.isin(np.arange(self.sizes.sum()), self.starts + answers)[:, None]
            if self._has_choices
            else answers[:, None] == np.arange(answers.max() + 1)
        )
        """(rows, 1): whether a choice is right; or (rows, classes): whether the example is of a class."""

    def _places(self, examples: Indices) -> tuple[Indices, Indices]:
        sizes = self.sizes[examples]
        owner = np.arange(len(examples)).repeat(sizes)
        return owner, np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]

    def of(self, examples: Indices) -> Indices:
        owner, position = self._places(examples)
        rows: Indices = self.starts[examples][owner] + position
        return rows

    def answers(self, examples: Indices, scores: Floats) -> Indices:
        """`scores` are shaped like the targets of the examples' rows."""
        if self._has_choices:
            table = np.full((len(examples), self.sizes.max()), -np.inf)
            table[self._places(examples)] = scores[:, 0]
            scores = table
        best: Indices = scores.argmax(axis=1)
        return best


class QuickLearner(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self._prepared: dict[LearningTask, Callable[[Run], Indices]] = {}
        self._done: dict[tuple[LearningTask, bytes], Indices] = {}
        self._threads = ThreadpoolController()

    @abstractmethod
    def prepare(self, task: LearningTask) -> Callable[[Run], Indices]:
        """Make the features, and return what trains on a run's rows and answers its test."""

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        for task in dict.fromkeys(run.task for run in runs if run.task not in self._prepared):
            self._prepared[task] = self.prepare(task)
        # These learners have no seed, so runs on the same rows are fitted once.
        keys = [(run.task, hashlib.sha256(run.train.tobytes() + b"|" + run.test.tobytes()).digest()) for run in runs]
        to_do = {key: run for key, run in zip(keys, runs, strict=True) if key not in self._done}
        with (
            self._threads.limit(limits=1),
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
            progress(what, len(to_do)) as advance,
        ):
            fitted = pool.map(lambda run: self._prepared[run.task](run), to_do.values())
            for key, answers in zip(to_do, fitted, strict=True):
                self._done[key] = answers
                advance(1)
        return [self._done[key] for key in keys]
