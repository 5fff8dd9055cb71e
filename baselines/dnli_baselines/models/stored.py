"""Reading and checking a predictor.json of format 1, without loading any model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_baselines.models.model import Spec, specs_within
from dnli_bench.errors import InputError
from dnli_bench.records.decoding import PathLike, read_json
from dnli_bench.text import one_line

FILE, FORMAT = "predictor.json", 1
BUILT_IN = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.parent.glob(f"predictors/*/{FILE}"))}
DEFAULT = "small"

_SCHEMA = Path(__file__).with_name("predictor-1.schema.json")
_AGAIN = "Copy the whole folder again, or write it anew with `baseline --save`."


@dataclass(frozen=True)
class Stored:
    """The content of a predictor.json.

    `obstacle` says why that file alone does not let a stranger repeat the predictions, if it does not. For a predictor
    that was fitted in this program, `is_saved` is false and `folder` holds its method's name alone.
    """

    folder: Path
    track: str
    tasks: Mapping[str, Mapping[str, Any]]
    obstacle: str | None
    unknown_tracks: list[str]
    is_saved: bool = True

    @property
    def name(self) -> str:
        return self.folder.absolute().name

    @property
    def extras(self) -> set[str]:
        """The extras of dnli-bench that must be installed to run the predictor."""
        return {"llm" if "endpoint" in spec else "baselines" for spec in specs_of(self.tasks) if "checkpoint" in spec}


def specs_of(tasks: Mapping[str, Mapping[str, Any]]) -> list[Spec]:
    """Return the spec of every model within the "tasks" of a predictor.json."""
    return [spec for task in tasks.values() for spec in specs_within(task["model"])]


def holds_bare_weights(folder: Path) -> bool:
    """Say whether a folder is that of a checkpoint or of an adapter."""
    return (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file()


def obstacle_in(tasks: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return why predictor.json alone would not let a stranger repeat the predictions, or None if it would."""
    specs = specs_of(tasks)
    if any("endpoint" in spec for spec in specs):
        return "it asks a server"
    if any("folder" in spec for spec in specs):
        return "its weights are not on the hub"
    if any(spec.get("asking", {}).get("readout") == "sample" for spec in specs):
        return "it samples a language model"
    return None


def _fault_in(table: Any) -> str | None:
    """Return what is wrong with the content of a predictor.json, or None if nothing is."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(_SCHEMA.read_bytes()))
    if error := jsonschema.exceptions.best_match(validator.iter_errors(table)):
        return f"at {error.json_path}, {one_line(error.message)[-200:]}"
    for name, task in table["tasks"].items():
        for spec in specs_within(task["model"]):
            sizes = (len(spec.get("members", ())), len(task["labels"]))
            if spec["kind"] == "stacked" and (len(spec["weights"]), len(spec["bias"])) != sizes:
                return f"the stack of {name} needs a weight for each member and a bias for each label"
    return None if table["obstacle"] == obstacle_in(table["tasks"]) else '"obstacle" does not agree with its models'


def is_predictor(name: str) -> bool:
    """Say whether a name is a predictor's folder, or a built-in predictor's name and no file's."""
    return Path(name, FILE).is_file() or (name in BUILT_IN and not Path(name).exists())


def read_predictor(where: PathLike) -> Stored:
    """Read and check a predictor that is given by its folder, its predictor.json, or a built-in name."""
    folder = Path(where).expanduser()
    if str(where) in BUILT_IN and not (folder / FILE).exists():
        folder = BUILT_IN[str(where)]
    path = folder if folder.name == FILE and folder.is_file() else folder / FILE
    if not path.is_file():
        bare = "It holds bare weights, with no calibration. " if holds_bare_weights(folder) else ""
        raise InputError(
            f"{where}: has no {FILE}. {bare}Name a folder that `baseline --save` wrote, or {' or '.join(BUILT_IN)}."
        )

    try:
        table = read_json(path)
        if isinstance(table, dict) and isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise InputError(
                f"{path}: is in format {table['format']}, which is newer than this release. Upgrade dnli-bench."
            )
        fault = _fault_in(table)
    except (ValueError, RecursionError) as error:
        fault = str(error)
    if fault:
        raise InputError(f"{path}: is damaged ({fault}). {_AGAIN}")
    return Stored(path.parent, table["track"], table["tasks"], table["obstacle"], table.get("unknown_tracks", []))


def damaged_error(folder: Path, fault: str) -> InputError:
    """Return the error for a predictor whose folder does not hold what its predictor.json says."""
    return InputError(f"{folder}: the predictor is damaged or incomplete: {fault}. {_AGAIN}")
