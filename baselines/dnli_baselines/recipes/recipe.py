"""Reading a recipe. Keys that a user's file leaves out are those of `cpu`."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import read_source
from dnli_bench.records.problems import Problems
from dnli_bench.text import quoted, some

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_MAY_BE_ZERO = {
    "examples",
    "select_examples",
    "trained_layers",
    "warmup",
    "checkpoint_steps",
    "weight_decay",
    "max_grad_norm",
}
_BELOW_ONE = {"warmup", "dropout_rates", "learning_rate"}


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


@dataclass(frozen=True)
class Training:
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
    nli: Training
    alpha: Training


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_source(path, Problems()).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Start from `dnli-bench recipe cpu`.") from error


def _fault(key: str, value: Any, model: Any) -> str | None:
    """What `value` should be, if it is not like the built-in recipe's `model`."""
    if key == "dropout_rates":
        right = isinstance(value, list) and value and not any(_fault("learning_rate", rate, 0.1) for rate in value)
        return None if right else "a list of rates between 0 and 1"
    if isinstance(model, list):
        right = isinstance(value, list) and all(type(v) is str for v in value)
        return None if right else 'a list, each entry a "data set:split" or a pinned sample ("corpora/…")'
    if isinstance(model, bool | str):
        return (
            None if type(value) is type(model) else "true or false" if isinstance(model, bool) else "a name in quotes"
        )
    whole = isinstance(model, int) and key != "epochs"
    if type(value) in ((int,) if whole else (int, float)):
        high = 1 if key in _BELOW_ONE else math.inf
        if 0 < value < high or (value == 0 and key in _MAY_BE_ZERO):
            return None
    zero = ", or 0" * (key in _MAY_BE_ZERO)
    return "a number between 0 and 1" if key in _BELOW_ONE else f"a positive {'whole ' * whole}number{zero}"


def _merged(defaults: dict[str, Any], given: dict[str, Any], where: str) -> dict[str, Any]:
    result = dict(defaults)
    for key, value in given.items():
        if key not in defaults:
            raise InputError(f"{where}: there is no key {quoted(key)}. The keys are {some(list(defaults), 20)}.")
        if isinstance(defaults[key], dict):
            if not isinstance(value, dict):
                raise InputError(f"{where}: {key} must be a table, headed [{key}].")
            value = _merged(defaults[key], value, f"{where} [{key}]")
        elif wanted := _fault(key, value, defaults[key]):
            raise InputError(f"{where}: {key} is {quoted(value)}. Make it {wanted}.")
        result[key] = value
    return result


def _training(table: dict[str, Any]) -> Training:
    data = tuple(table.pop("train")), tuple(table.pop("select")), table.pop("examples"), table.pop("select_examples")
    disputed_only = table.pop("disputed_only")
    return Training(*data, Schedule(**table), disputed_only)


def load_recipe(name: str) -> Recipe:
    if name not in BUILT_IN and not Path(name).exists():
        raise InputError(f"--recipe {name}: no such file. Choose {', '.join(BUILT_IN)}, or a TOML file.")
    table = _merged(_read(BUILT_IN["cpu"]), _read(BUILT_IN.get(name, Path(name))), name)
    table |= {"nli": _training(table["nli"]), "alpha": _training(table["alpha"])}
    table["dropout_rates"] = tuple(table["dropout_rates"])
    return Recipe(name, **table)
