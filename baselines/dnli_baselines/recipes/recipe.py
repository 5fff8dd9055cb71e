"""Reading a recipe. Keys that a user's file leaves out are those of `cpu`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import read_source
from dnli_bench.records.problems import Problems
from dnli_bench.schemas import fault_in

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_SCHEMA = Path(__file__).with_name("recipe.schema.json")


@dataclass(frozen=True)
class Schedule:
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


@dataclass(frozen=True)
class Course:
    """What a recipe says for one kind of task: the data, how much of it, and the schedule."""

    train: tuple[str, ...]
    select: tuple[str, ...]
    examples: int
    select_examples: int
    schedule: Schedule
    disputed_only: bool = False


@dataclass(frozen=True)
class Recipe:
    name: str
    model: str
    fine_tune: bool
    members: int
    passes: int
    dropout_rates: tuple[float, ...]
    nli: Course
    alpha: Course


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_source(path, Problems()).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Start from `dnli-bench recipe cpu`.") from error


def _course(table: dict[str, Any]) -> Course:
    data = tuple(table.pop("train")), tuple(table.pop("select")), table.pop("examples"), table.pop("select_examples")
    disputed_only = table.pop("disputed_only")
    return Course(*data, Schedule(**table), disputed_only)


def load_recipe(name: str) -> Recipe:
    """Read a built-in recipe or a TOML file. Keys that it leaves out are those of `cpu`."""
    if name not in BUILT_IN and not Path(name).exists():
        raise InputError(f"--recipe {name}: no such file. Choose {', '.join(BUILT_IN)}, or a TOML file.")
    defaults, given = _read(BUILT_IN["cpu"]), _read(BUILT_IN.get(name, Path(name)))
    if name not in BUILT_IN and (fault := fault_in(given, _SCHEMA)):
        raise InputError(f"{name}: {fault}")
    table = defaults | given
    table |= {kind: _course(defaults[kind] | given.get(kind, {})) for kind in ("nli", "alpha")}
    table["dropout_rates"] = tuple(table["dropout_rates"])
    return Recipe(name, **table)
