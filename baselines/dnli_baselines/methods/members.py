"""The base class of the methods that build on members, and the one place where a text becomes a member."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from dnli_baselines.fitting.dev import OBJECTIVES
from dnli_baselines.fitting.fitter import FitRequest, Source
from dnli_baselines.methods import Method, Seed, with_seed_added
from dnli_baselines.methods.llm import LanguageModel
from dnli_baselines.models.function import Function, saved_runs
from dnli_baselines.models.model import Model
from dnli_baselines.models.saving import is_predictor
from dnli_baselines.predictor import Predictor, load
from dnli_baselines.settings import PREFIX, EngineSettings, Flag, Training, as_tuple, options_of, paths_of
from dnli_bench.io.errors import UsageError
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader

Member: TypeAlias = str | os.PathLike[str] | Method | Predictor | Predictions | Model
"""A model that a method builds on."""
Members: TypeAlias = Member | Sequence[Member] | None

_MODEL = "A checkpoint, an adapter or a predictor, by name or folder. Default: the recipe's."
NETWORK = Flag(list, _MODEL, "--model", metavar="MEMBER")
ANY_MODEL = replace(NETWORK, help=f"{_MODEL} `llm:NAME` is a language model, which is prompted.")
MODELS_OR_RUNS = replace(NETWORK, help=f"{ANY_MODEL.help} Repeat it for several.")
"""A method with this flag also takes saved predictions, with --from."""

Seeds = Annotated[int | None, Flag(int, "Fine-tune each checkpoint so many times, and average.", minimum=1)]
DropoutRate = Annotated[float | None, Flag(float, "For all dropout. Default: the checkpoint's own.", is_rate=True)]
Objective = Annotated[
    str | None,
    Flag(str, "What the fit minimises. For your own gold, the default is its main metric.", choices=OBJECTIVES),
]


def members_of(method: Method) -> dict[str, tuple[Any, ...]]:
    """Return the members in each of the method's options that takes members."""
    fields = [option.field for option in options_of(method) if option.flag.metavar == "MEMBER"]
    return {field: as_tuple(getattr(method, field)) for field in fields}


def language_model_in(member: object, **options: Any) -> LanguageModel | None:
    """Return the language model that a text of the form `llm:NAME` stands for, with these options."""
    if isinstance(member, str) and member.startswith(PREFIX):
        return LanguageModel(member.removeprefix(PREFIX), **options)
    return None


@dataclass(frozen=True)
class NetworkMethod(Method):
    """A method that builds on members, and may run and train networks.

    One run may draw several seeds, as an ensemble does for its members. If it draws k, the run with the `seed` s has
    those from s·k to s·k + k − 1, so runs with different seeds share no model and no dropout mask.
    """

    _: KW_ONLY
    seed: Seed = 0
    training: Training = Training()
    engine: EngineSettings = EngineSettings()

    def _always_trains(self) -> bool:
        """Say whether `_build` trains even where nothing in `training` asks for it."""
        return False

    def _own_seeds(self) -> int:
        """Return how many seeds `_build` itself draws, counting up from `seed`."""
        return getattr(self, "seeds", None) or 1

    def _seeds_per_run(self) -> int:
        """Return how many seeds one run spans, with those of any methods among the members."""
        spans = [self._own_seeds()]
        for member in (member for members in members_of(self).values() for member in members):
            if isinstance(member, NetworkMethod):
                spans.append((member.seed + 1) * member._seeds_per_run())
            elif isinstance(member, LanguageModel):
                spans.append(member.seed + 1)
        return max(spans)

    def _request(self, gold: TaskLoader, outer_seed: int = 0) -> FitRequest:
        """Return the request of a copy of the method that has its first seed, and its members as a fit takes them."""
        first_seed = (outer_seed + self.seed * self._seeds_per_run()) % 2**31
        resolved: dict[str, Any] = {
            field: tuple(source for member in members for source in self._sources_of(member, gold, first_seed))
            for field, members in members_of(self).items()
        }
        method = replace(self, seed=first_seed, **resolved)
        sources = tuple(source for members in resolved.values() for source in members)
        return FitRequest(
            self.name,
            method._build,
            members=sources,
            reads_texts=not sources or any(isinstance(source, str) for source in sources),
            seed=self.seed,
            seeds=getattr(self, "seeds", None),
            always_trains=method._always_trains(),
            training=self.training,
            engine=self.engine,
            fitting=getattr(self, "fitting", None),
            fit_on=paths_of(getattr(self, "fit_on", ())),
        )

    def _sources_of(self, member: object, gold: TaskLoader, first_seed: int) -> Sequence[Source]:
        """Return what a member stands for. A method runs as this one does, unless it has its own `engine`.

        `llm:NAME` is a language model. A predictor's folder or name is that predictor. A file or an entry's folder is
        one or more saved runs. Any other text names a checkpoint or an adapter, and stays a text.
        """
        member = language_model_in(member) or member
        if isinstance(member, NetworkMethod | LanguageModel) and member.engine == EngineSettings():
            member = replace(member, engine=self.engine)
        if isinstance(member, NetworkMethod):
            return [member._request(gold, first_seed)]
        if isinstance(member, Method):
            return [with_seed_added(member, first_seed)._request(gold)]
        if isinstance(member, Predictor | Predictions | Function):
            return [member]
        if not isinstance(member, str | os.PathLike):
            remedy = "Wrap it: from_function(it, labels=[…])" if callable(member) else "Give a name or a predictor"
            raise UsageError(f"A {type(member).__name__} cannot be a member of {type(self).__name__}. {remedy}.")
        name = os.fspath(member)
        if is_predictor(name):
            return [load(name, device=self.engine.device)]
        is_named_as_a_run = name.endswith((".jsonl", ".csv", ".tsv", ".gz"))
        if is_named_as_a_run or Path(name).is_file() or Path(name, "entry.toml").is_file():
            return saved_runs([name], gold, ReadOptions())
        return [name]
