"""The content of a run's meta file: its models, what was fitted, its track and its warnings."""

import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dnli_baselines.dev_votes import items_of
from dnli_baselines.models.model import Model, listed_in_facts, models_within
from dnli_baselines.models.wrappers import Dropout, Nested
from dnli_bench.board.tracks import NO_SOFT_LABELS, widest
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.tasks.task import Task
from dnli_bench.version import __version__

_LIBRARIES = ("numpy", "scipy", "torch", "transformers", "accelerate", "datasets", "peft", "openai")
_LISTS = ("warnings", "unknown_tracks")


def versions() -> dict[str, str]:
    """Return the versions of dnli-bench, of Python, and of the libraries that this process has imported."""
    used = {name: importlib.metadata.version(name) for name in _LIBRARIES if sys.modules.get(name)}
    return {"dnli-bench": __version__, "python": platform.python_version(), **used}


def _own_facts(model: Model) -> dict[str, Any]:
    """Return a model's facts, less the lists that the meta file gathers from all models."""
    return {key: value for key, value in model.facts().items() if key not in _LISTS}


def _source_models(models: Iterable[Model]) -> list[Model]:
    """Return the checkpoints, language models, functions and saved predictions that the models were built from."""
    return [part for part in models_within(models) if not part.members and part.facts()]


def described(models: Sequence[Model], track: str, inherited: Sequence[str] = ()) -> dict[str, Any]:
    """Return what a meta file or a saved predictor records of its models: track, sources, warnings and versions.

    `track` is the narrowest that the run may enter. `inherited` names further models whose track is unknown. With any
    unknown model, "no-soft-labels" would say nothing, so the track is then recorded as unknown.
    """
    about: dict[str, Any] = {"track": track}
    if unknown := list(dict.fromkeys([*inherited, *listed_in_facts(models, "unknown_tracks")])):
        about["unknown_tracks"] = unknown
        if track == NO_SOFT_LABELS:
            about["track"] = UNKNOWN_TRACK
    about["models"] = [_own_facts(source) for source in _source_models(models)]
    about["warnings"] = listed_in_facts(models, "warnings")
    about["versions"] = versions()
    return about


def _fitted_values(model: Model) -> dict[str, Any]:
    """Return what was fitted for a model. What a predictor among its members had fitted is listed under "members"."""
    fitted = _own_facts(model) if model.members else {}
    for member in model.members:
        if not isinstance(member, Nested):
            fitted |= _fitted_values(member)
        elif inner := _fitted_values(member):
            fitted["members"] = [*fitted.get("members", ()), inner]
    return fitted


def meta_of_run(method: str, settings: Mapping[str, Any], models: Mapping[Task, Model]) -> dict[str, Any]:
    """Return a run's meta. `settings` are the recipe and the seed, which matter only where a network ran."""
    sources = _source_models(models.values())
    meta: dict[str, Any] = {"format": 1, "method": method, "track": None}
    if any("checkpoint" in source.facts() for source in sources):
        meta |= settings
    if sampled := [part for part in models_within(models.values()) if isinstance(part, Dropout)]:
        is_tuned = bool(sampled[0].fitted)  # each task's rate is then among its fitted values
        meta |= {"passes": sampled[0].sampling.passes, "dropout": None if is_tuned else sampled[0].sampling.rate}
    meta["tasks"] = {}
    for task, model in models.items():
        numbers = [sources.index(source) for source in _source_models([model])]
        meta["tasks"][task.name] = {"data": task.data, "models": numbers, "fitted": _fitted_values(model)}
        no_items = items_of(task, task.rows("full")[:0])
        if (parameters := model.parameters_per_item(no_items)) is not None:
            meta["tasks"][task.name]["parameters"] = parameters
    return meta | described(list(models.values()), widest(model.track for model in models.values()))
