"""Saving a predictor: its predictor.json, and a copy of its adapters and of any weights that are not on the hub."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dnli_baselines.caches import key_of
from dnli_baselines.models.model import Spec
from dnli_baselines.models.stored import FILE, FORMAT, holds_bare_weights, obstacle_in, specs_of
from dnli_bench.errors import InputError, UsageError
from dnli_bench.files import check_writable, sha256_of, write_file
from dnli_bench.progress import note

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
