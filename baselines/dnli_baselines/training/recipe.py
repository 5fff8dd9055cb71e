"""Reading a recipe, which is a TOML file of settings for training and for the methods."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.io.errors import InputError
from dnli_bench.io.sources import fault_in, read_text

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
_SCHEMA = Path(__file__).with_name("recipe.schema.json")


@dataclass(frozen=True)
class Schedule:
    """The settings of one fine-tuning. Each field is the recipe's key of that name, which `cpu.toml` explains."""

    epochs: float
    learning_rate: float
    warmup: float
    batch_size: int
    max_length: int
    trained_layers: int
    checkpoints: int
    checkpoint_steps: int = 0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    logit_divisor: float = 1.0
    cache_frozen: bool = False
    adapter_rank: int = 0
    dropout: bool = True
    loss: str = "cross_entropy"
    label_smoothing: float = 0.0
    precision: str = "float32"

    def steps_for(self, examples: int) -> int:
        """Return how many optimiser steps a training on so many examples takes."""
        return math.ceil(math.ceil(examples / self.batch_size) * self.epochs)


@dataclass(frozen=True)
class TaskRecipe:
    """The part of a recipe for one kind of task: the data, how much of it to use, and the schedule.

    `examples`, `select_examples` and `max_length` limit only public data, unless they are among `for_all_data`.
    """

    train: tuple[str, ...]
    select: tuple[str, ...]
    examples: int
    select_examples: int
    schedule: Schedule
    disputed_only: bool
    for_all_data: frozenset[str]


@dataclass(frozen=True)
class Recipe:
    """A whole recipe. `alpha` is its part for αNLI, and `nli` its part for all other tasks."""

    name: str
    model: str
    fine_tune: bool
    members: int
    passes: int
    dropout_rates: tuple[float, ...]
    nli: TaskRecipe
    alpha: TaskRecipe


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Start from `dnli-bench recipe cpu`.") from error


def _task_recipe(defaults: dict[str, Any], given: dict[str, Any]) -> TaskRecipe:
    """Return the part of a recipe for one kind of task, from its table in `cpu` and the table that is given."""
    limits = defaults.pop("public") | given.pop("public", {})
    table = defaults | limits | given
    data: dict[str, Any] = {key: tuple(table.pop(key)) for key in ("train", "select")}
    data |= {key: table.pop(key) for key in ("examples", "select_examples", "disputed_only")}
    return TaskRecipe(schedule=Schedule(**table), for_all_data=frozenset(limits.keys() & given.keys()), **data)


def load_recipe(name: str) -> Recipe:
    """Read a built-in recipe or a TOML file. Keys that it leaves out are those of `cpu`."""
    if name not in BUILT_IN and not Path(name).exists():
        raise InputError(f"--recipe {name}: no such file. Choose {', '.join(BUILT_IN)}, or a TOML file.")
    defaults, given = _read_toml(BUILT_IN["cpu"]), _read_toml(BUILT_IN.get(name, Path(name)))
    if name not in BUILT_IN and (fault := fault_in(given, _SCHEMA)):
        raise InputError(f"{name}: {fault}")
    table = defaults | given
    table |= {kind: _task_recipe(defaults[kind], given.get(kind, {})) for kind in ("nli", "alpha")}
    table["dropout_rates"] = tuple(table["dropout_rates"])
    return Recipe(name, **table)
