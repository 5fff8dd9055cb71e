"""What a meta file says of a run."""

import importlib.metadata
import platform
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from dnli_baselines.dev_votes import items_of
from dnli_baselines.models.model import Model, within
from dnli_baselines.models.wrappers import Dropout, Nested
from dnli_bench.board.tracks import NO_SOFT_LABELS, widest
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.tasks.task import Task
from dnli_bench.version import __version__

_LIBRARIES = ("numpy", "scipy", "torch", "transformers", "accelerate", "datasets", "peft", "openai")
_LISTS = ("warnings", "unknown_tracks")


def versions() -> dict[str, str]:
    used = {name: importlib.metadata.version(name) for name in _LIBRARIES if sys.modules.get(name)}
    return {"dnli-bench": __version__, "python": platform.python_version(), **used}


def _own_facts(model: Model) -> dict[str, Any]:
    return {key: value for key, value in model.facts().items() if key not in _LISTS}


def _sources(models: Sequence[Model]) -> list[Model]:
    """The checkpoints, language models and saved predictions behind them."""
    return list(dict.fromkeys(part for model in models for part in within(model) if not part.members and part.facts()))


def described(models: Sequence[Model], track: str, inherited: Sequence[str] = ()) -> dict[str, Any]:
    """`track` is the narrowest that the run may enter, which says nothing if all else is unknown."""
    parts = dict.fromkeys(part for model in models for part in within(model))
    warnings, unknown = (
        list(dict.fromkeys(each for part in parts for each in part.facts().get(key, ()))) for key in _LISTS
    )
    unknown = list(dict.fromkeys([*inherited, *unknown]))
    return {
        "track": UNKNOWN_TRACK if unknown and track == NO_SOFT_LABELS else track,
        **({"unknown_tracks": unknown} if unknown else {}),
        "models": [_own_facts(source) for source in _sources(models)],
        "warnings": warnings,
        "versions": versions(),
    }


def _fitted(model: Model) -> dict[str, Any]:
    """Return what was fitted for a model. What a predictor among its members had fitted is listed under "members"."""
    fitted = _own_facts(model) if model.members else {}
    for member in model.members:
        if not isinstance(member, Nested):
            fitted |= _fitted(member)
        elif inner := _fitted(member):
            fitted["members"] = [*fitted.get("members", ()), inner]
    return fitted


def record(method: str, settings: Mapping[str, Any], models: Mapping[Task, Model]) -> dict[str, Any]:
    """Return a run's meta. `settings` are the recipe and the seed, which matter only where a network ran."""
    sources = _sources(list(models.values()))
    meta: dict[str, Any] = {"format": 1, "method": method, "track": None}
    if any("checkpoint" in source.facts() for source in sources):
        meta |= settings
    if sampled := [part for model in models.values() for part in within(model) if isinstance(part, Dropout)]:
        is_tuned = bool(sampled[0].fitted)  # each task's rate is then among its fitted values
        meta |= {"passes": sampled[0].sampling.passes, "dropout": None if is_tuned else sampled[0].sampling.rate}
    meta["tasks"] = {}
    for task, model in models.items():
        numbers = [sources.index(source) for source in _sources([model])]
        meta["tasks"][task.name] = {"data": task.data, "models": numbers, "fitted": _fitted(model)}
        if (parameters := model.weights_used(items_of(task, task.rows("full")[:0]))) is not None:
            meta["tasks"][task.name]["parameters"] = parameters
    return meta | described(list(models.values()), widest(model.track for model in models.values()))
