"""A fitted model to a folder: predictor.json, and a copy of any weights that are not on the hub."""

import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnli_baselines.engine.cache import key_of
from dnli_baselines.models.model import Model, Spec
from dnli_baselines.models.stored import FILE, FORMAT, obstacle_in, specs_within
from dnli_bench.errors import InputError
from dnli_bench.files import check_writable, sha256_of, write_file
from dnli_bench.progress import note
from dnli_bench.tasks.task import Task

# Settings, tokenizers and safetensors: no pickle and no code.
_PLAIN = re.compile(r"(?!.*\.bin\.index\.json$)\w[\w.-]*\.(?:json|txt|model|spm|jinja|tiktoken|safetensors)")
_OURS = re.compile(r"[0-9a-f]{16}")


def check_predictor_folder(folder: Path) -> None:
    """Before the run."""
    check_writable(folder / FILE)
    if (folder / "config.json").is_file():
        raise InputError(f"{folder}: holds a checkpoint. Give --save a folder of its own.")


def _copy_plain(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_file() and _PLAIN.fullmatch(path.name):
            shutil.copyfile(path, target / path.name)
    if not any(target.glob("*.safetensors")):
        import transformers

        architecture = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).architectures[0]
        getattr(transformers, architecture).from_pretrained(source).save_pretrained(target)


def _keep_weights(source: Path, folder: Path) -> Spec:
    """The copy is named for its content, so that the old predictor stays whole until the new one is."""
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder / "weights") as aside:
        (draft := Path(aside, "new")).mkdir()
        _copy_plain(source, draft)
        files = {path.name: sha256_of(path) for path in sorted(draft.iterdir())}
        name = f"weights/{key_of(files)[:16]}"
        if (folder / name).exists():
            (folder / name).rename(Path(aside, "old"))
        draft.rename(folder / name)
    return {"checkpoint": name, "folder": name, "files": files}


def save_predictor(folder: Path, models: Mapping[Task, Model], meta: Mapping[str, Any]) -> None:
    tasks = {
        task.name: {"labels": task.labels, "fields": task.full.inputs.fields, "model": model.spec()}
        for task, model in models.items()
    }
    kept: dict[str, Spec] = {}
    try:
        for spec in (spec for task in tasks.values() for spec in specs_within(task["model"])):  # type: ignore[arg-type]
            if "revision" in spec and spec["revision"] is None:
                if (source := spec["checkpoint"]) not in kept:
                    kept[source] = _keep_weights(Path(source), folder)
                del spec["revision"], spec["sha256"]
                spec |= kept[source]
        record = {key: meta[key] for key in ("command", "track", "unknown_tracks", "versions") if key in meta}
        table = {"format": FORMAT, **record, "obstacle": obstacle_in(tasks), "tasks": tasks}
        write_file(folder / FILE, json.dumps(table, indent=2, allow_nan=False) + "\n")
        for old in folder.glob("weights/*"):
            if _OURS.fullmatch(old.name) and all(spec["folder"] != f"weights/{old.name}" for spec in kept.values()):
                shutil.rmtree(old)
    except OSError as error:
        raise InputError(f"{folder}: the predictor cannot be saved here ({error}). Choose another folder.") from error
    note(f"Saved the predictor. Try it: dnli-bench predict --predictor {folder} …")
