"""Reading and checking a predictor.json of format 1, without loading any model.

Saving a predictor: its predictor.json, and a copy of its adapters and of any weights that are not on the hub.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dnli_baselines.cache import key_of
from dnli_baselines.models.model import Spec, specs_within
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import check_writable, sha256_of, write_file
from dnli_bench.io.messages import note, one_line
from dnli_bench.io.sources import PathLike, read_json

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


# Settings, tokenizers and safetensors: no pickle and no code.
_SAFE_FILE = re.compile(r"(?!.*\.bin\.index\.json$)\w[\w.-]*\.(?:json|txt|model|spm|jinja|tiktoken|safetensors)")
_COPY_NAME = re.compile(r"[0-9a-f]{16}")  # as `_store_copy` names a folder
_UNSAVEABLE = {
    "function": "is a Python function, and a predictor's folder holds no code. Save its run instead",
    "predictions": "holds saved predictions, which cannot answer for new texts. Fit on the model that made them",
}


def check_predictor_folder(folder: Path) -> None:
    """Refuse a folder in which a predictor cannot be saved. The command line calls this before it runs anything."""
    check_writable(folder / FILE)
    if holds_bare_weights(folder):
        raise InputError(f"{folder}: holds a checkpoint. Give --save a folder of its own.")


def _copy_checkpoint(source: Path, target: Path) -> None:
    """Copy a checkpoint's settings, tokenizer and weights. Weights in another format are rewritten as safetensors."""
    for path in source.iterdir():
        if path.is_file() and _SAFE_FILE.fullmatch(path.name):
            shutil.copyfile(path, target / path.name)
    if not any(target.glob("*.safetensors")):
        import transformers

        architecture = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).architectures[0]
        getattr(transformers, architecture).from_pretrained(source).save_pretrained(target)


def _store_copy(folder: Path, kind: str, copy: Callable[[Path], object]) -> Spec:
    """Make a copy under `folder / kind`, and return its folder and its files' hashes, as a spec names them.

    The copy is named for its content, so that an old predictor stays whole until the new one is.
    """
    (folder / kind).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder / kind) as aside:
        draft = Path(aside, "new")
        draft.mkdir()
        copy(draft)
        files = {path.name: sha256_of(path) for path in sorted(draft.iterdir())}
        name = f"{kind}/{key_of(files)[:16]}"
        if (folder / name).exists():
            (folder / name).rename(Path(aside, "old"))
        draft.rename(folder / name)
    return {"folder": name, "files": files}


def _copy_files(paths: list[str], target: Path) -> None:
    for path in paths:
        shutil.copyfile(path, target / Path(path).name)


def _store_networks(specs: list[Spec], folder: Path) -> set[str]:
    """Copy the adapters and local checkpoints that the specs name, and return the copies' folders.

    The specs are changed in place, to name the copies.
    """
    kept: dict[str, Spec] = {}
    for spec in specs:
        if adapter := spec.get("adapter"):
            if adapter["name"] not in kept:
                kept[adapter["name"]] = _store_copy(folder, "adapters", partial(_copy_files, adapter["paths"]))
            spec["adapter"] = kept[adapter["name"]]
        if "revision" in spec and spec["revision"] is None:
            if (source := spec["checkpoint"]) not in kept:
                kept[source] = _store_copy(folder, "weights", partial(_copy_checkpoint, Path(source)))
            del spec["revision"], spec["sha256"]
            spec |= {"checkpoint": kept[source]["folder"], **kept[source]}
    return {copy["folder"] for copy in kept.values()}


def save_predictor(folder: Path, tasks: Mapping[str, Mapping[str, Any]], about: Mapping[str, Any]) -> None:
    """Save the predictor whose "tasks" these are, with the command, track and versions that `about` holds."""
    specs = specs_of(tasks)
    for spec in specs:
        if spec["kind"] in _UNSAVEABLE:
            raise UsageError(f"This predictor cannot be saved: its member {spec['name']} {_UNSAVEABLE[spec['kind']]}.")
    check_predictor_folder(folder)
    try:
        kept = _store_networks(specs, folder)
        record = {key: about[key] for key in ("command", "track", "unknown_tracks", "versions") if key in about}
        table = {"format": FORMAT, **record, "obstacle": obstacle_in(tasks), "tasks": tasks}
        write_file(folder / FILE, json.dumps(table, indent=2, allow_nan=False) + "\n")
        for old in (*folder.glob("weights/*"), *folder.glob("adapters/*")):
            if _COPY_NAME.fullmatch(old.name) and f"{old.parent.name}/{old.name}" not in kept:
                shutil.rmtree(old)
    except OSError as error:
        raise InputError(f"{folder}: the predictor cannot be saved here ({error}). Choose another folder.") from error


def copy_trained(source: Path, target: Path) -> None:
    """Copy a trained checkpoint or adapter out of the cache."""
    is_adapter = (source / "adapter_config.json").is_file()
    if (target / ("config.json" if is_adapter else "adapter_config.json")).is_file():
        raise InputError(f"{target}: holds a model of another kind, which would be read in place of this. Empty it.")
    try:
        # copyfile leaves the modes behind: safetensors writes files that only their owner can read.
        shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"{target}: the model cannot be saved here ({error}). Choose another folder.") from error
    note(f"Saved bare weights for --model in {target}. They hold no calibration: --save keeps that too.")
