"""A predictor's folder, and that of trained weights: reading and checking one, and writing it whole or not at all.

A predictor is a predictor.json of format 1, with a copy of its adapters and of any weights that are not on the hub.
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_baselines.cache import key_of
from dnli_baselines.models.model import Spec, specs_within
from dnli_bench.data.multi_label import ANSWERS
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import Paths, check_folder, foreign_file_error, replaced_folder, sha256_of
from dnli_bench.io.messages import note, one_line
from dnli_bench.io.sources import PathLike, read_json

FILE, FORMAT = "predictor.json", 1
BUILT_IN = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.parent.glob(f"predictors/*/{FILE}"))}
DEFAULT = "base"

_SCHEMA = Path(__file__).with_name("predictor-1.schema.json")
_AGAIN = "Copy the whole folder again, or write it anew with `baseline --save`."
# Settings, tokenizers and safetensors: no pickle and no code.
_SAFE_FILE = re.compile(r"(?!.*\.bin\.index\.json$)\w[\w.-]*\.(?:json|txt|model|spm|jinja|tiktoken|safetensors)")
_HISTORY_FILE = "dnli-bench.json"  # every model that dnli-bench has trained has one
# The very names that a trained model's files have, since a user's tokenizer.py or model-old.safetensors must stay.
_MODEL_FILE = re.compile(
    r"((adapter|generation|tokenizer)_)?config\.json|(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|"
    r"(tokenizer|special_tokens_map|added_tokens|vocab|dnli-bench)\.json|(vocab|merges)\.txt|chat_template\.jinja|"
    r"(tokenizer|spiece|spm|sentencepiece(\.bpe)?)\.model"
)
_CARD_FILE = "README.md"
_CARD = """# A predictor that holds data about people

`predictor.json` lists annotators by their ids, each with numbers that say how they tend to vote. If it was trained
with `--about`, those numbers also reflect what that table says of them. Share this folder only as you would share
their votes.

    dnli-bench predict --predictor THIS_FOLDER --annotator ID …
"""
_UNSAVEABLE = {
    "function": "is a Python function, and a predictor's folder holds no code. Save its run instead",
    "predictions": "holds saved predictions, which cannot answer for new texts. Fit on the model that made them",
}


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
    def files(self) -> list[Path]:
        """The predictor.json, and the folder of each copy that it names."""
        copies = [
            each for spec in _specs_of(self.tasks) for each in (spec, spec.get("adapter", {})) if "folder" in each
        ]
        return [self.folder / FILE, *(self.folder / each["folder"] for each in copies)]

    @property
    def holds_annotators(self) -> bool:
        """Whether any of its models has learned single annotators, and so holds data about people."""
        return _holds_annotators(self.tasks)

    @property
    def extras(self) -> set[str]:
        """The extras of dnli-bench that must be installed to run the predictor."""
        return {"llm" if "endpoint" in spec else "baselines" for spec in _specs_of(self.tasks) if "checkpoint" in spec}


def _specs_of(tasks: Mapping[str, Mapping[str, Any]]) -> list[Spec]:
    """Return the spec of every model within the "tasks" of a predictor.json."""
    return [spec for task in tasks.values() for spec in specs_within(task["model"])]


def _holds_annotators(tasks: Mapping[str, Mapping[str, Any]]) -> bool:
    return any(spec["kind"] == "by_annotator" for spec in _specs_of(tasks))


def _holds_bare_weights(folder: Path) -> bool:
    return (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file()


def obstacle_in(tasks: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return why predictor.json alone would not let a stranger repeat the predictions, or None if it would."""
    specs = _specs_of(tasks)
    if any("endpoint" in spec for spec in specs):
        return "it asks a server"
    if any("folder" in spec for spec in specs):
        return "its weights are not on the hub"
    if any(spec.get("asking", {}).get("readout") == "sample" for spec in specs):
        return "it samples a language model"
    return None


def _fault_in_model(spec: Spec, labels: Sequence[str]) -> str | None:
    """Return the part of a model that does not fit its task's labels, or None if all do."""
    members, size = spec.get("members", ()), len(labels)
    if spec["kind"] == "stacked" and (len(spec["weights"]), len(spec["bias"])) != (len(members), size):
        return "a stack needs a weight for each member and a bias for each label"
    if spec["kind"] == "linear":
        rows = spec["matrix"]
        if len(rows) != size or len(spec["bias"]) != size or len(set(map(len, rows))) > 1:
            return "a linear head needs an equally long row and a bias for each label"
    if set(spec.get("labels", labels)) != set(labels):
        return "a model has other labels than its task"
    if spec["kind"] == "by_annotator":
        widths = {len(row) - 1 for row in spec["effects"].values()} | {len(spec["positions"] or labels)}
        if widths != {size}:
            return "an annotator needs an offset for each label and a slope"
    if spec["kind"] == "per_label":
        if len(members) != size:
            return "a multi-label model needs a member for each label"
        labels = ANSWERS
    return next(filter(None, (_fault_in_model(member, labels) for member in members)), None)


def _fault_in(table: Any) -> str | None:
    """Return what is wrong with the content of a predictor.json, or None if nothing is."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(_SCHEMA.read_bytes()))
    if error := jsonschema.exceptions.best_match(validator.iter_errors(table)):
        return f"at {error.json_path}, {one_line(error.message)[-200:]}"
    for name, task in table["tasks"].items():
        if fault := _fault_in_model(task["model"], task["labels"]):
            return f"in {name}, {fault}"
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
        bare = "It holds bare weights, with no calibration. " if _holds_bare_weights(folder) else ""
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


def check_predictor_folder(folder: Path, inputs: Paths = (), *, needs_card: bool = False) -> list[Path]:
    """Refuse a folder in which a predictor cannot be saved, and return what belongs to an earlier one there."""
    if _holds_bare_weights(folder):
        raise InputError(f"{folder}: holds a checkpoint. Give --save a folder of its own.")
    earlier = []
    if (folder / FILE).is_file():
        text = (folder / FILE).read_text("ascii", "replace")  # and not parsed, so that a damaged one can be replaced
        if '"obstacle"' not in text:
            raise foreign_file_error(folder / FILE)
        earlier = [folder / name for name in (FILE, *re.findall(r'"((?:weights|adapters)/[0-9a-f]{16})"', text))]
    if (card := folder / _CARD_FILE).is_file():
        if card.read_bytes() == _CARD.encode():
            earlier.append(card)
        elif needs_card:
            raise foreign_file_error(card)
    check_folder(folder, earlier, inputs)
    return earlier


def check_weights_folder(folder: Path, inputs: Paths = ()) -> list[Path]:
    """Refuse a folder in which trained weights cannot be saved, and return the files of an earlier model there."""
    earlier = [path for path in folder.glob("*") if _MODEL_FILE.fullmatch(path.name)]
    check_folder(folder, earlier, inputs)
    if earlier and not (folder / _HISTORY_FILE).is_file():
        raise foreign_file_error(min(earlier))
    if (folder / FILE).is_file() or (earlier and (folder.resolve().parent.parent / FILE).is_file()):
        raise InputError(f"{folder}: belongs to a predictor. Give the weights a folder of their own.")
    return earlier


def _store_copy(source: Path, paths: Sequence[Path], place: Path, draft: Path) -> Spec:
    """Copy some files of `source` for the subfolder `place` of a predictor, in its `draft`, and return the copy's spec.

    A copy is named for its content. One that lies there already keeps its name, since loaded models read it by that.
    """
    new = draft / place.name / "new"
    new.mkdir(parents=True)
    for path in paths:
        shutil.copyfile(path, new / path.name)
    if not any(new.glob("*.safetensors")):  # weights in another format are rewritten
        import transformers

        architecture = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).architectures[0]
        getattr(transformers, architecture).from_pretrained(source).save_pretrained(new)
    files = {path.name: sha256_of(path) for path in sorted(new.iterdir())}
    is_there = source.resolve().parent == place.resolve() and re.fullmatch(r"[0-9a-f]{16}", source.name)
    name = source.name if is_there else key_of(files)[:16]
    shutil.rmtree(new.with_name(name), ignore_errors=True)  # two members may have the same files
    new.rename(new.with_name(name))
    return {"folder": f"{place.name}/{name}", "files": files}


def _store_networks(specs: list[Spec], folder: Path, draft: Path) -> None:
    """Copy the adapters and local checkpoints that the specs name into the draft, and point the specs at the copies."""
    kept: dict[Path, Spec] = {}
    for spec in specs:
        if adapter := spec.get("adapter"):
            if (source := Path(adapter["name"])) not in kept:
                kept[source] = _store_copy(source, list(map(Path, adapter["paths"])), folder / "adapters", draft)
            spec["adapter"] = kept[source]
        if "revision" in spec and spec["revision"] is None:
            if (source := Path(spec["checkpoint"])) not in kept:
                paths = [path for path in source.iterdir() if path.is_file() and _SAFE_FILE.fullmatch(path.name)]
                kept[source] = _store_copy(source, paths, folder / "weights", draft)
            del spec["revision"], spec["sha256"]
            spec |= {"checkpoint": kept[source]["folder"], **kept[source]}


def save_predictor(folder: Path, tasks: Mapping[str, Mapping[str, Any]], about: Mapping[str, Any]) -> None:
    """Save the predictor whose "tasks" these are, with the command, track and versions that `about` holds."""
    specs = _specs_of(tasks)
    for spec in specs:
        if spec["kind"] in _UNSAVEABLE:
            raise UsageError(f"This predictor cannot be saved: its member {spec['name']} {_UNSAVEABLE[spec['kind']]}.")
    needs_card = _holds_annotators(tasks)
    with replaced_folder(folder, check_predictor_folder(folder, needs_card=needs_card)) as draft:
        if needs_card:
            (draft / _CARD_FILE).write_bytes(_CARD.encode())
        _store_networks(specs, folder, draft)
        record = {key: about[key] for key in ("command", "track", "unknown_tracks", "versions") if key in about}
        table = {"format": FORMAT, **record, "obstacle": obstacle_in(tasks), "tasks": tasks}
        (draft / FILE).write_bytes(json.dumps(table, indent=2, allow_nan=False).encode() + b"\n")


def save_trained(sources: Mapping[Path, Path], inputs: Sequence[str | Path]) -> None:
    """Fill each target with the trained checkpoint or adapter that `sources` gives for it, and replace no input."""
    earlier = {target: check_weights_folder(target, inputs) for target in sources}
    for target, source in sources.items():
        with replaced_folder(target, earlier[target]) as draft:
            # A plain copy leaves the modes behind: safetensors writes files that only their owner can read.
            shutil.copytree(source, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
        note(f"Saved bare weights for --model in {target}. They hold no calibration: --save keeps that too.")
