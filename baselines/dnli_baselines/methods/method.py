"""The base class of all methods, and the options that several of them share."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar, Union

from dnli_baselines.fitting.dev import OBJECTIVES, Dev
from dnli_baselines.models.model import Model
from dnli_baselines.predictor import Predictor
from dnli_baselines.settings import EngineSettings, Fitting, Flag, Training, as_tuple, check_options, options_of
from dnli_bench.data.task import Inputs
from dnli_bench.io.errors import UsageError
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.systems import TaskChoice, TaskLoader

if TYPE_CHECKING:
    from dnli_baselines.fitting.trainer import Trainer


Member = Union[str, os.PathLike[str], "Method", Predictor, Predictions, Model]
"""A model that a method builds on. `members.resolve_members` says what each kind of text stands for."""
Members = Member | Sequence[Member] | None
T = TypeVar("T")
AnyMethod = TypeVar("AnyMethod", bound="Method")

_MODEL = "A checkpoint, an adapter or a predictor, by name or folder. Default: the recipe's."
_LLM = " `llm:NAME` is prompted, with the flags of `baseline llm`."
NETWORK = Flag(list, _MODEL, "--model", metavar="MEMBER")
ANY_MODEL = Flag(list, _MODEL + _LLM, "--model", metavar="MEMBER")
MODELS_OR_RUNS = Flag(list, f"{_MODEL}{_LLM} Repeat it for several.", "--model", metavar="MEMBER")
"""A method with this flag also takes saved predictions, with --from."""

Seed = Annotated[int, Flag(int, "For dropout, training and sampling. Default: 0.")]
Seeds = Annotated[int | None, Flag(int, "Fine-tune each checkpoint so many times, and average.", minimum=1)]
DropoutRate = Annotated[float | None, Flag(float, "One rate for all dropout. Default: the checkpoint's own.")]


def objective_flag(default: str) -> Flag:
    """Return the flag --objective, with the help that names this default."""
    return Flag(str, f"What the fit minimises. Default: {default}.", choices=tuple(OBJECTIVES))


def check_dropout_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < 1:
        raise UsageError("--dropout must lie between 0 and 1, such as 0.1.")


@dataclass(frozen=True)
class Method(ABC):
    """A way to predict the spread of votes. Its fields are its options, and those with a `Flag` are flags too."""

    name: ClassVar[str]
    """What `dnli-bench baseline` and meta files call it."""
    default_tasks: ClassVar[str] = "chaosnli-s,chaosnli-m"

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
        from dnli_baselines.fitting.fitter import Fitter

        return Fitter(self, TaskLoader.of(task, data_dir), split, allow_partial).predictor()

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
        from dnli_baselines.fitting.planning import describe_plan

        return describe_plan(self, TaskLoader.of(task, data_dir), split, runs)

    @abstractmethod
    def _build(self, dev: Dev, trainer: "Trainer") -> Model:
        """Return the model for one task. `dev` holds the votes that it may see, and `trainer` supplies its members."""

    def _option(self, name: str, default: T) -> T:
        """Return an option that only some methods have, or `default` if this one lacks it."""
        return getattr(self, name, default)

    @property
    def _training(self) -> Training:
        """The settings with which the method trains, and reads its labelled files."""
        return self._option("training", Training())

    @property
    def _engine(self) -> EngineSettings:
        """The settings with which the method runs its networks."""
        return self._option("engine", EngineSettings())

    @property
    def _fitting(self) -> Fitting | None:
        """The settings that say which votes `_build` needs, or None if it needs none."""
        return self._option("fitting", None)

    def _always_trains(self) -> bool:
        """Say whether `_build` trains even where nothing in `training` asks for it."""
        return False

    def _check_tasks(self, tasks: Sequence[Inputs]) -> None:  # noqa: B027
        """Refuse, before any model runs, options that suit none of the tasks."""


@dataclass(frozen=True)
class NetworkMethod(Method):
    """A method that may run and train networks. `seed` sets its dropout masks and its training."""

    _: KW_ONLY
    seed: Seed = 0
    training: Training = Training()
    engine: EngineSettings = EngineSettings()


def members_of(method: Method) -> dict[str, tuple[Any, ...]]:
    """Return the members in each of the method's options that takes members."""
    fields = [option.field for option in options_of(method) if option.flag.metavar == "MEMBER"]
    return {field: as_tuple(getattr(method, field)) for field in fields}


def with_seed_added(method: AnyMethod, offset: int) -> AnyMethod:
    """Return the method with a seed that is higher by `offset`, if it has a seed."""
    if not hasattr(method, "seed"):
        return method
    return dataclasses.replace(method, **{"seed": method.seed + offset})
