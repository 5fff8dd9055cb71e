"""The one place where a text, as --model takes it, becomes a member of a method."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.language.settings import PREFIX
from dnli_baselines.methods.llm import LanguageModel
from dnli_baselines.methods.method import AnyMethod, Member, Method, members_of, with_seed_added
from dnli_baselines.models.function import Function
from dnli_baselines.models.stored import is_predictor
from dnli_baselines.predictor import Predictor, load
from dnli_bench.errors import UsageError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.submission import TaskLoader, parts_of, read_runs
from dnli_bench.predictions.systems import find_systems


def run_files(argument: str) -> list[str]:
    """Return the runs in an entry's folder or of NAME=GLOB, or else the argument itself."""
    if "=" in argument and not all(map(os.path.lexists, parts_of(argument))):
        return [",".join(run) for system in find_systems([argument]) for run in system.runs]
    return [str(path) for path in sorted(Path(argument, "runs").glob("*.jsonl"))] or [argument]


def saved_runs(arguments: Sequence[str], gold: TaskLoader, reading: ReadOptions) -> list[Predictions]:
    """Read files and entries' folders. Files that share no uid, such as a dev and a test file, are one run."""
    return [run for _, run in read_runs([file for each in arguments for file in run_files(each)], gold, reading)]


def language_model_in(member: object, **options: Any) -> LanguageModel | None:
    """Return the language model that a text of the form `llm:NAME` stands for, with these options."""
    if isinstance(member, str) and member.startswith(PREFIX):
        return LanguageModel(member.removeprefix(PREFIX), **options)
    return None


def _resolve_member(member: object, outer: Method, gold: TaskLoader) -> list[Member]:
    """Return what one member of `outer` stands for. An entry's folder may stand for several saved runs."""
    member = language_model_in(member) or member
    if isinstance(member, Method):
        if member._option("engine", None) == EngineSettings():  # it states none of its own
            member = replace(member, engine=outer._engine)  # type: ignore[call-arg]
        return [resolve_members(with_seed_added(member, outer._option("seed", 0)), gold)]
    if isinstance(member, Predictor | Predictions | Function):
        return [member]
    if not isinstance(member, str | os.PathLike):
        remedy = (
            "Wrap it: from_function(it, labels=[…])" if callable(member) else "Give a name, a folder or a predictor"
        )
        raise UsageError(f"A {type(member).__name__} cannot be a member of {type(outer).__name__}. {remedy}.")
    name = os.fspath(member)
    if is_predictor(name):
        return [load(name, device=outer._engine.device)]
    if Path(name).is_file() or Path(name, "entry.toml").is_file() or name.endswith((".jsonl", ".csv", ".tsv", ".gz")):
        return list(saved_runs([name], gold, ReadOptions()))
    return [name]


def resolve_members(method: AnyMethod, gold: TaskLoader) -> AnyMethod:
    """Return the method with each text among its members replaced by what it stands for.

    `llm:NAME` is a language model. A predictor's folder or name is that predictor. A file or an entry's folder is saved
    predictions. Any other text names a checkpoint or an adapter, and stays a text.

    A method among the members runs as the outer one does, unless it has its own `engine`, and the outer seed is added
    to its own.
    """
    members: dict[str, Any] = {}
    for field, named in members_of(method).items():
        members[field] = tuple(each for member in named for each in _resolve_member(member, method, gold))
    return replace(method, **members)
