"""What the linear and the frozen learner share: features that are made once, and runs that are fitted once."""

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
    """The map from a task's examples to the rows of its features.

    An example has one row or, in multiple choice, a row for each choice. `sizes` and `starts` give each example's
    rows. In multiple choice, `targets` is (rows, 1) and says whether a choice is right. Otherwise it is
    (rows, classes) and says whether the example is of a class.
    """

    def __init__(self, task: LearningTask) -> None:
        self._has_choices = task.choices is not None
        if task.choices:
            self.sizes = np.array([len(choices) for choices in task.choices])
        else:
            self.sizes = np.ones(len(task.texts), dtype=int)
        self.starts = self.sizes.cumsum() - self.sizes
        if self._has_choices:
            self.targets = np.isin(np.arange(self.sizes.sum()), self.starts + task.answers)[:, None]
        else:
            self.targets = task.answers[:, None] == np.arange(task.answers.max() + 1)

    def _places(self, examples: Indices) -> tuple[Indices, Indices]:
        """Return, for each row of these examples, which of them it belongs to and its position within that one."""
        sizes = self.sizes[examples]
        owner = np.arange(len(examples)).repeat(sizes)
        return owner, np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]

    def of(self, examples: Indices) -> Indices:
        """Return the rows of these examples."""
        owner, position = self._places(examples)
        rows: Indices = self.starts[examples][owner] + position
        return rows

    def answers(self, examples: Indices, scores: Floats) -> Indices:
        """Return each example's best class or choice, given `scores` that are shaped like its rows' targets."""
        if self._has_choices:
            table = np.full((len(examples), self.sizes.max()), -np.inf)
            table[self._places(examples)] = scores[:, 0]
            scores = table
        best: Indices = scores.argmax(axis=1)
        return best


class QuickLearner(ABC):
    """A learner on fixed features, which fits its runs side by side in threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._prepared: dict[LearningTask, Callable[[Run], Indices]] = {}
        self._done: dict[tuple[LearningTask, bytes], Indices] = {}
        self._threads = ThreadpoolController()

    @abstractmethod
    def prepare(self, task: LearningTask) -> Callable[[Run], Indices]:
        """Make the features, and return a function that trains on a run's rows and answers its test rows."""

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        """Return each run's answers on its test rows, fitting only the runs that were not fitted before."""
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
