"""What a meta file says of a run."""

import importlib.metadata
import platform
import sys
from collections.abc import Sequence
from typing import Any

from dnli_baselines.models.model import Model, within
from dnli_baselines.models.wrappers import Dropout
from dnli_baselines.options import Options
from dnli_baselines.recipes.recipe import Recipe
from dnli_bench.board.tracks import NO_SOFT_LABELS, widest
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.tasks.task import Task
from dnli_bench.version import __version__

_LIBRARIES = ("numpy", "scipy", "torch", "transformers", "accelerate", "datasets", "openai")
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


def record(
    options: Options, recipe: Recipe, tasks: Sequence[Task], models: Sequence[Model], command: str
) -> dict[str, Any]:
    sources = _sources(models)
    meta: dict[str, Any] = {"format": 1, "command": command, "method": options.method, "track": None}
    if sources and not options.saved:
        meta |= {"recipe": recipe.name, "seed": options.seed}
    if sampled := [part for model in models for part in within(model) if isinstance(part, Dropout)]:
        meta |= {"passes": sampled[0].sampling.passes, "dropout": options.dropout}
    meta["tasks"] = {
        task.name: {
            "data": task.data,
            "models": [sources.index(source) for source in _sources([model])],
            "fitted": {key: value for part in within(model) if part.members for key, value in _own_facts(part).items()},
        }
        for task, model in zip(tasks, models, strict=True)
    }
    return meta | described(models, widest(model.track for model in models))
