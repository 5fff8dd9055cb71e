"""A fitted model to a folder: predictor.json, and a copy of its adapters and of weights that are not on the hub."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dnli_baselines.engine.cache import key_of
from dnli_baselines.models.model import Spec
from dnli_baselines.models.stored import FILE, FORMAT, obstacle_in, specs_within
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import check_writable, sha256_of, write_file
from dnli_bench.progress import note

# Settings, tokenizers and safetensors: no pickle and no code.
_PLAIN = re.compile(r"(?!.*\.bin\.index\.json$)\w[\w.-]*\.(?:json|txt|model|spm|jinja|tiktoken|safetensors)")
_OURS = re.compile(r"[0-9a-f]{16}")
_UNSAVEABLE = {
    "function": "is a Python function, and a predictor's folder holds no code. Save its run instead",
    "predictions": "holds saved predictions, which cannot answer for new texts. Fit on the model that made them",
}


def check_predictor_folder(folder: Path) -> None:
    """Before the run."""
    check_writable(folder / FILE)
    if any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
        raise InputError(f"{folder}: holds a checkpoint. Give --save a folder of its own.")


def _copy_plain(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_file() and _PLAIN.fullmatch(path.name):
            shutil.copyfile(path, target / path.name)
    if not any(target.glob("*.safetensors")):
        import transformers

        architecture = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).architectures[0]
        getattr(transformers, architecture).from_pretrained(source).save_pretrained(target)


def _keep(folder: Path, kind: str, copy: Callable[[Path], object]) -> Spec:
    """Put a copy under `kind`, named for its content, so that the old predictor stays whole until the new one is."""
    (folder / kind).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder / kind) as aside:
        (draft := Path(aside, "new")).mkdir()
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


def _keep_networks(specs: list[Spec], folder: Path) -> set[str]:
    """Copy what the specs name on this machine, and make them name the copies. Returns the copies' folders."""
    kept: dict[str, Spec] = {}
    for spec in specs:
        if adapter := spec.get("adapter"):
            if adapter["name"] not in kept:
                kept[adapter["name"]] = _keep(folder, "adapters", partial(_copy_files, adapter["paths"]))
            spec["adapter"] = kept[adapter["name"]]
        if "revision" in spec and spec["revision"] is None:
            if (source := spec["checkpoint"]) not in kept:
                kept[source] = _keep(folder, "weights", partial(_copy_plain, Path(source)))
            del spec["revision"], spec["sha256"]
            spec |= {"checkpoint": kept[source]["folder"], **kept[source]}
    return {copy["folder"] for copy in kept.values()}


def save_predictor(folder: Path, tasks: Mapping[str, Mapping[str, Any]], about: Mapping[str, Any]) -> None:
    """Write the "tasks" of predictor.json, with the command, track and versions that `about` has."""
    specs = [spec for task in tasks.values() for spec in specs_within(task["model"])]
    for spec in specs:
        if spec["kind"] in _UNSAVEABLE:
            raise UsageError(f"This predictor cannot be saved: its member {spec['name']} {_UNSAVEABLE[spec['kind']]}.")
    check_predictor_folder(folder)
    try:
        kept = _keep_networks(specs, folder)
        record = {key: about[key] for key in ("command", "track", "unknown_tracks", "versions") if key in about}
        table = {"format": FORMAT, **record, "obstacle": obstacle_in(tasks), "tasks": tasks}
        write_file(folder / FILE, json.dumps(table, indent=2, allow_nan=False) + "\n")
        for old in (*folder.glob("weights/*"), *folder.glob("adapters/*")):
            if _OURS.fullmatch(old.name) and f"{old.parent.name}/{old.name}" not in kept:
                shutil.rmtree(old)
    except OSError as error:
        raise InputError(f"{folder}: the predictor cannot be saved here ({error}). Choose another folder.") from error


def copy_trained(source: Path, target: Path) -> None:
    """Copy a trained checkpoint or adapter out of the cache."""
    is_adapter = (source / "adapter_config.json").is_file()
    if (target / ("config.json" if is_adapter else "adapter_config.json")).is_file():
        raise InputError(f"{target}: holds a model of another kind, which would be read in place of this. Empty it.")
    try:
        shutil.copytree(source, target, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"{target}: the model cannot be saved here ({error}). Choose another folder.") from error
    note(f"Saved bare weights for --model in {target}. They hold no calibration: --save keeps that too.")
