"""The methods, each with its formula, its options and its fit. This is their base class.

A method sees texts and dev votes, and no uid. It needs no torch, since a `Fitter` supplies its members' models.
"""

import dataclasses
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, TypeVar

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.fitting.planning import describe_plan
from dnli_baselines.models.model import Model
from dnli_baselines.predictor import Predictor
from dnli_baselines.settings import Flag, check_options
from dnli_bench.io.errors import UsageError
from dnli_bench.predictions.systems import TaskChoice, TaskLoader

AnyMethod = TypeVar("AnyMethod", bound="Method")
Seed = Annotated[int, Flag(int, "For dropout, training and sampling. Default: 0.")]


@dataclass(frozen=True)
class Method(ABC):
    """A way to predict the spread of votes. Its fields are its options, and those with a `Flag` are flags too."""

    name: ClassVar[str]
    """What `dnli-bench baseline` and meta files call it."""

    def __post_init__(self) -> None:
        check_options(self)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if dataclasses.is_dataclass(field.default) and type(value) is not type(field.default):
                raise UsageError(f"{field.name} takes a dnli_baselines.{type(field.default).__name__}, not {value!r}.")

    def fit(
        self,
        task: TaskChoice = None,
        *,
        split: str = "test",
        allow_partial: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
    ) -> Predictor:
        """Train and fit whatever the method needs for one or more tasks.

        Args:
            task: A `Task`, a task's name, or a list of them. The default is the tasks of any saved predictions among
                the members, and else ChaosNLI-S and ChaosNLI-M.
            split: A method that fits on dev runs its members on the whole task once, and `run` reuses their answers.
                With "dev", they run on the dev items alone, which is far quicker if you will not score on test.
            allow_partial: Whether to accept saved predictions that lack some items.
            data_dir: The folder from which the gold is read, in place of DNLI_BENCH_DATA or a download.

        Returns:
            A `Predictor` with one fit for each task.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").tasks
        ('demo',)
        """
        gold = TaskLoader.of(task, data_dir)
        return Fitter(self._request(gold), gold, split, allow_partial).predictor()

    def plan(
        self,
        task: TaskChoice = None,
        *,
        split: str = "test",
        runs: int = 1,
        data_dir: str | os.PathLike[str] | None = None,
    ) -> str:
        """Describe what `fit` and `run` would do, without doing it. This is what `--dry-run` prints.

        Args:
            task: The tasks, as for `fit`.
            split: "test" plans for the dev and the test items, and "dev" for the dev items alone.
            runs: How many runs the plan covers. Their seeds count up from the method's own.
            data_dir: The folder from which the gold is read, as for `fit`.

        Returns:
            A text that lists the trainings, passes and requests, with an estimate of their time or their tokens.

        >>> from dnli_baselines import Chance
        >>> print(Chance().plan("demo"))
        chance
        """
        gold = TaskLoader.of(task, data_dir)
        requests = [with_seed_added(self, offset)._request(gold) for offset in range(max(runs, 1))]
        return describe_plan(requests, gold, split)

    @abstractmethod
    def _request(self, gold: TaskLoader) -> FitRequest:
        """Return what the method needs for its fit. `gold` serves only to read any saved runs among its members."""

    @abstractmethod
    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        """Return the model for one task. `dev` holds the votes that it may see, and `fitter` supplies its members."""


def with_seed_added(method: AnyMethod, offset: int) -> AnyMethod:
    """Return the method with a seed that is higher by `offset`, if it has a seed."""
    if not hasattr(method, "seed"):
        return method
    return dataclasses.replace(method, **{"seed": method.seed + offset})
