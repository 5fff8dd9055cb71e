"""LoRA adapters in PEFT's two files: checking one against its base network, and merging it in.

An adapter holds two thin matrices, A and B, for some dense layers, and perhaps a whole head. Merging adds scale · B A
to each layer's weight. It may come from a stranger, so its settings are read here and never handed to a library.

Finding a checkpoint or an adapter, and identifying it by content.

The history that a model trained by dnli-bench records: what it was trained on, and which track that leaves it.
"""

import copy
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from dnli_baselines.cache import key_of
from dnli_bench.data.labels import label_columns
from dnli_bench.io.errors import DnliError, InputError, UnavailableError
from dnli_bench.io.files import sha256_of
from dnli_bench.io.messages import note, quoted, some
from dnli_bench.io.sources import read_json
from dnli_bench.predictions.writing import TRACKS, widest

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
KEY_PREFIX = "base_model.model."
"""What PEFT puts before the name of each weight."""
NOTES_KEY = "dnli_bench"
"""The key, in the weights file's metadata, of what PEFT has no place for: labels, history and the base's hash."""
GRADED_HEAD = "graded_head"
"""One more output, whose sigmoid is a graded label. It is stored apart, so that other programs see a plain head."""

_LORA_MATRIX = re.compile(r"(.+)\.lora_([AB])\.weight")
_HARMLESS_SETTINGS = {
    *("auto_mapping", "base_model_name_or_path", "exclude_modules", "fan_in_fan_out", "inference_mode", "lora_alpha"),
    *("layers_pattern", "layers_to_transform", "lora_dropout", "megatron_core", "modules_to_save", "peft_version"),
    *("qalora_group_size", "r", "rank_pattern", "revision", "target_modules", "task_type", "use_rslora"),
}
# The other ways to start an adapter, such as PiSSA, also change the base's weights.
_PLAIN_LORA: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian", "orthogonal"],
}


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter's settings and the shapes of its weights, which are not yet in memory."""

    name: str
    files: tuple[Path, ...]
    settings: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    notes: dict[str, Any]

    @property
    def base_name(self) -> str:
        """The name of the checkpoint that the adapter was trained on, as --model would take it."""
        name, revision = self.settings["base_model_name_or_path"], self.settings.get("revision")
        return f"{name}@{revision}" if revision else str(name)

    @property
    def outputs(self) -> int | None:
        """The number of outputs of the adapter's own head, or None if it has none. A head's last layer is narrowest."""
        whole = [
            shape for key, shape in self.shapes.items() if not _LORA_MATRIX.fullmatch(key) and GRADED_HEAD not in key
        ]
        return min((shape[0] for shape in whole if len(shape) == 2), default=None)

    def refusal(self, fault: str) -> InputError:
        """Return the error that refuses this adapter for a fault."""
        return InputError(
            f"{self.name}: {fault}. Only a plain LoRA adapter on dense layers and a head is loaded, on the checkpoint "
            "that it was trained on. For any other, merge it with peft, and give the merged checkpoint."
        )


def _is_plain_setting(key: str, value: object) -> bool:
    """Say whether a setting leaves an adapter plain LoRA. One that is not known here must be switched off."""
    if key in _PLAIN_LORA:
        return value in _PLAIN_LORA[key]
    return key in _HARMLESS_SETTINGS or not value


def read_adapter(name: str, files: tuple[Path, ...]) -> Adapter:
    """Read an adapter's settings and its weights' header, and refuse anything but plain LoRA.

    `files` are its settings, its weights, and perhaps a config.json, whose word on the labels then wins.
    """
    config_file, weights_file, *beside = files
    try:
        settings = dict(read_json(config_file))
        with safe_open(weights_file, "pt") as stored:
            shapes = {key: tuple(stored.get_slice(key).get_shape()) for key in stored.keys()}  # noqa: SIM118
            notes = dict(json.loads((stored.metadata() or {}).get(NOTES_KEY, "{}")))
        for file in beside:
            notes |= read_json(file)
    except (ValueError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{name}: the adapter is damaged ({error}). Copy its two files again.") from error
    shapes = {key.removeprefix(KEY_PREFIX): shape for key, shape in shapes.items()}
    adapter = Adapter(name, files, settings, shapes, notes)
    for key, value in ({"peft_type": None} | settings).items():
        if not _is_plain_setting(key, value):
            raise adapter.refusal(f"{CONFIG_FILE} sets {quoted(key)} to {quoted(value)}")
    if not isinstance(settings.get("base_model_name_or_path"), str):
        raise InputError(f'{name}: {CONFIG_FILE} names no checkpoint. Give it under "base_model_name_or_path".')
    if type(settings.get("lora_alpha")) not in (int, float):
        raise adapter.refusal(f'{CONFIG_FILE} has no number under "lora_alpha"')
    if type(settings.get("r")) is not int or settings["r"] < 1:
        raise adapter.refusal(f'{CONFIG_FILE} has no rank under "r"')
    return adapter


def _dense_weight(layer: nn.Module | None) -> torch.Tensor | None:
    """Return a dense layer's weight as (outputs, inputs), or None for any other module. GPT-2 stores its transpose."""
    if isinstance(layer, nn.Linear):
        return layer.weight
    return layer.weight.T if isinstance(layer, Conv1D) else None


def is_in_head(network: Any, name: str) -> bool:
    """Say whether the weight of this name belongs to the network's head, which includes any pooler."""
    return "pooler" in name or not name.startswith(f"{network.base_model_prefix}.")


def check_fits(adapter: Adapter, network: Any) -> None:
    """Refuse an adapter whose keys or shapes are not those of `network`, which need hold no weights yet."""
    modules, expected = dict(network.named_modules()), dict[str, tuple[Any, ...]]()
    for key, weights in network.named_parameters():
        if is_in_head(network, key):
            expected[key] = tuple(weights.shape)
    adapted = {match[1] for key in adapter.shapes if (match := _LORA_MATRIX.fullmatch(key))}
    for name in adapted:
        if (matrix := _dense_weight(modules.get(name))) is not None:
            a, b = f"{name}.lora_A.weight", f"{name}.lora_B.weight"
            rank = adapter.settings.get("r")
            if adapter.settings.get("rank_pattern") and adapter.shapes.get(a):  # each layer may then have its own
                rank = adapter.shapes[a][0]
            expected |= {a: (rank, matrix.shape[1]), b: (matrix.shape[0], rank)}
    if f"{GRADED_HEAD}.weight" in adapter.shapes and (last := last_dense(network)):
        expected |= {f"{GRADED_HEAD}.{name}": (1, *each.shape[1:]) for name, each in last.named_parameters()}
    if unknown := sorted(adapter.shapes.keys() - expected.keys()):
        raise adapter.refusal(f"{adapter.base_name} has no place for its weights {some(unknown, 2)}")
    for key, shape in expected.items():
        found = adapter.shapes.get(key)
        if found is None and (_LORA_MATRIX.fullmatch(key) or key.startswith(GRADED_HEAD)):
            raise adapter.refusal(f"it lacks {quoted(key, 99)}")
        if found not in (None, shape):
            raise adapter.refusal(f"{quoted(key, 99)} has the shape {found}, where {adapter.base_name} needs {shape}")
    if not adapted:
        raise adapter.refusal("it holds no LoRA weights")


@torch.no_grad()
def merge(adapter: Adapter, network: Any) -> None:
    """Add an adapter that `check_fits` has passed to the network's own weights."""
    tensors = {key.removeprefix(KEY_PREFIX): values.float() for key, values in load_file(adapter.files[1]).items()}
    network.load_state_dict(tensors, strict=False)  # the head
    for name, layer in network.named_modules():
        if (a := tensors.get(f"{name}.lora_A.weight")) is not None and (matrix := _dense_weight(layer)) is not None:
            divisor = math.sqrt(len(a)) if adapter.settings.get("use_rslora") else len(a)
            matrix += adapter.settings["lora_alpha"] / divisor * tensors[f"{name}.lora_B.weight"] @ a


def last_dense(network: Any) -> nn.Linear | None:
    """Return the dense layer that gives the network's logits, if its head ends in one."""
    body = set(network.base_model.modules())
    dense = [module for module in network.modules() if isinstance(module, nn.Linear) and module not in body]
    return dense[-1] if dense and dense[-1].out_features in (1, network.config.num_labels) else None


def add_output(layer: nn.Linear, output: dict[str, torch.Tensor]) -> None:
    """Give a dense layer one more output, from its "weight", (1, inputs), and its "bias" if the layer has one."""
    for name, own in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(torch.cat([own, output[name]])))
    layer.out_features += 1


HISTORY_KEY = "dnli_bench"
"""Where config.json says what a model was trained on. It is all that `save_pretrained` and `push_to_hub` carry over."""

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_COUNT_FROM_PAD_ID = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "longformer", "mpnet"}


@dataclass(frozen=True)
class Checkpoint:
    """A network's files, config and tokenizer. Its weights are not in memory.

    `revision` is its commit on the hub, or None for a folder. `fingerprint` is a hash of its weights and config. For an
    `adapter`, `base` is the checkpoint that it is merged into.
    """

    name: str
    revision: str | None
    fingerprint: str
    config: Any
    tokenizer: Any
    weight_files: tuple[Path, ...]
    base: "Checkpoint | None" = None
    adapter: Adapter | None = None

    @cached_property
    def shapes(self) -> dict[str, tuple[Path, tuple[int, ...]]]:
        """The file and the shape of each weight that is stored as safetensors."""
        found: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for file in self.weight_files:
            if file.suffix != ".safetensors":
                continue
            with explain_load_errors(self.name), safe_open(file, "pt") as stored:
                found |= {key: (file, tuple(stored.get_slice(key).get_shape())) for key in stored.keys()}  # noqa: SIM118
        return found

    @property
    def parameters(self) -> int | None:
        """The number of weights, which a safetensors header gives, or None for other files. An adapter adds none."""
        shapes = (self.base or self).shapes
        return sum(math.prod(shape) for key, (_, shape) in shapes.items() if not key.endswith("position_ids")) or None

    def spec(self) -> dict[str, Any]:
        """Return the keys by which a predictor names the checkpoint. An adapter has its files' paths until saved."""
        if self.base and self.adapter:
            return self.base.spec() | {"adapter": {"name": self.name, "paths": list(map(str, self.adapter.files))}}
        return {"checkpoint": self.name, "revision": self.revision, "sha256": self.fingerprint}

    def facts(self) -> dict[str, Any]:
        """Return the keys by which a meta file names the checkpoint."""
        facts: dict[str, Any] = {"checkpoint": self.name, "revision": self.revision, "sha256": self.fingerprint}
        if self.base:
            facts["base"] = self.base.spec()
        if self.parameters:
            facts["parameters"] = self.parameters
        return facts

    @property
    def graded_head(self) -> tuple[Path, str] | None:
        """The file that holds the head for graded labels and that head's name there, if it has one."""
        name = f"{KEY_PREFIX}{GRADED_HEAD}" if self.adapter else GRADED_HEAD
        return (self.shapes[f"{name}.weight"][0], name) if f"{name}.weight" in self.shapes else None

    @property
    def is_multiple_choice(self) -> bool:
        return any(name.endswith("ForMultipleChoice") for name in self.config.architectures or ())

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(str(self.config.id2label[index]) for index in range(self.config.num_labels))

    @property
    def max_length(self) -> int:
        """The most tokens that the network takes in one input.

        XLNet states −1 positions and T5 none, and some tokenizers state no limit of their own.
        """
        positions: int = getattr(self.config, "max_position_embeddings", None) or 0
        if positions <= 0:
            positions = 512
        stated = self.tokenizer.model_max_length
        limit = int(stated if 0 < stated <= positions else positions - 2)
        if self.config.model_type in _COUNT_FROM_PAD_ID:
            return min(limit, positions - int(self.config.pad_token_id or 0) - 1)
        return limit

    @cached_property
    def tokenizer_digest(self) -> str:
        """A hash of the tokenizer's rules, which `fingerprint` does not cover."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            backend.no_truncation()  # each call sets these anew, and leaves them in the description
            backend.no_padding()
        rules = backend.to_str() if backend else (self.tokenizer.get_vocab(), self.tokenizer.tokenize("Aé b-c."))
        return key_of(rules, self.tokenizer.model_input_names, self.tokenizer.truncation_side, transformers.__version__)


def output_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int] | None:
    """Return the index of the checkpoint's output for each label, or None if its outputs are not these labels."""
    found = label_columns(checkpoint.label_names, labels)
    return [found.index(label) for label in range(len(labels))] if found and len(found) == len(labels) else None


def first_line_of(error: Exception) -> str:
    """Return the first line of another library's error, or its type's name if it has no message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Turn any library's failure to load the checkpoint `name` into an error that gives a remedy."""
    try:
        yield
    except DnliError:
        raise
    except Exception as error:  # the hub client, tokenizers and safetensors share no base class
        causes = (error, error.__cause__)  # transformers wraps the hub's errors
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            raise UnavailableError(
                f"{name}: this model is gated. Accept its terms on its page at the Hugging Face hub, then log in with "
                "`hf auth login` or set HF_TOKEN."
            ) from error
        if any(isinstance(cause, RevisionNotFoundError) for cause in causes):
            raise UnavailableError(
                f"{name}: the model has no such revision. After @, give one of its branches, tags or commits, or "
                "leave it out for the latest."
            ) from error
        if "@" in name and isinstance(error, LocalEntryNotFoundError):  # offline, or a mirror that gives no reason
            raise UnavailableError(
                f"{name}: this revision is not in the cache, and the hub did not supply it. Check the name, the "
                "revision after @, and the connection."
            ) from error
        raise UnavailableError(
            f"{name}: the checkpoint cannot be loaded ({first_line_of(error)}). Give --model a name on the Hugging "
            "Face hub or a folder written by save_pretrained. Checkpoints that need their own code are not run."
        ) from error


def file_of(name: str, revision: str | None, file: str) -> Path | None:
    """Return the path of one file of a folder or of a repository on the hub, or None if it has no such file."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    with explain_load_errors(f"{name}@{revision}" if revision else name):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except EntryNotFoundError:
            return None


def _weight_files(name: str, revision: str | None, config: Any, safetensors_only: bool) -> list[Path]:
    """Return the files of weights that transformers will read, and download them if need be."""
    fetch = partial(file_of, name, revision)
    named = getattr(config, "transformers_weights", None)
    for candidate in [named] if named else _WEIGHTS:
        if safetensors_only and not candidate.endswith((".safetensors", ".safetensors.index.json")):
            raise InputError(f"{name}: has no model.safetensors, and other formats are not read here. Save it again.")
        if found := fetch(candidate):
            if not candidate.endswith(".json"):
                return [found]
            shards = sorted(set(json.loads(found.read_text())["weight_map"].values()))
            if safetensors_only and not all(shard.endswith(".safetensors") for shard in shards):
                raise InputError(f"{name}: {candidate} names files that are not safetensors. Save it again.")
            return [path for shard in shards if (path := fetch(shard))]
    raise FileNotFoundError("it has no model.safetensors or pytorch_model.bin")


def _is_adapter(name: str, revision: str | None) -> bool:
    """Say whether a name is an adapter's. Whole weights win over an adapter beside them, which they usually include."""
    fetch = partial(file_of, name, revision)
    return bool(fetch(CONFIG_FILE)) and not any(map(fetch, _WEIGHTS))


def _digest(files: Iterable[Path], start: str = "") -> str:
    return hashlib.sha256("".join([start, *map(sha256_of, files)]).encode()).hexdigest()


def _whole_checkpoint(name: str, revision: str | None, safetensors_only: bool) -> Checkpoint:
    """Return the checkpoint of a folder or repository that holds a whole network."""
    if Path(name).is_dir():
        config_file = Path(name, "config.json")
    else:
        config_file = Path(hf_hub_download(name, "config.json", revision=revision))
        revision = config_file.parent.name
    config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    weights = tuple(_weight_files(name, revision, config, safetensors_only))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise FileNotFoundError("its tokenizer files are missing, so every word would be unknown")
    return Checkpoint(name, revision, _digest([config_file, *weights]), config, tokenizer, weights)


def _adapted_checkpoint(name: str, revision: str | None, base: Checkpoint | None) -> Checkpoint:
    """Return the checkpoint of an adapter on `base`, or else on the checkpoint that the adapter names.

    A config.json beside the adapter may name its labels, which PEFT's own files do not.
    """
    files = [file_of(name, revision, file) for file in (CONFIG_FILE, WEIGHTS_FILE, "config.json")]
    if not files[0] or not files[1]:
        raise InputError(f"{name}: has no {WEIGHTS_FILE}, and other formats are not read here. Save it again.")
    adapter = read_adapter(name, tuple(filter(None, files)))
    base = base or find_checkpoint(adapter.base_name, as_base_of=name)
    is_copy = base.revision is None and base.name != adapter.base_name  # a predictor's, which it has checked itself
    if not is_copy and adapter.notes.get("base_sha256", base.fingerprint) != base.fingerprint:
        raise InputError(
            f"{name}: it was trained on other weights than those of {base.name}. In its {CONFIG_FILE}, set "
            '"base_model_name_or_path" and "revision" to the checkpoint that it was trained on.'
        )
    notes, config = adapter.notes, copy.deepcopy(base.config)
    if "id2label" in notes:
        config.id2label = {int(index): str(label) for index, label in notes["id2label"].items()}
        config.label2id = {label: index for index, label in config.id2label.items()}
    elif adapter.outputs not in (None, config.num_labels):
        config.num_labels = adapter.outputs  # the base's names are then not this head's
    elif adapter.outputs:
        note(
            f"warning: {name} has a head of its own and names no labels, so it is taken to keep those of its base: "
            f'{some(list(config.id2label.values()), 10)}. State them under "id2label" in a config.json beside it.'
        )
    config.update({key: notes[key] for key in ("architectures", HISTORY_KEY) if key in notes})
    revision = None if Path(name).is_dir() else files[0].parent.name
    fingerprint = _digest(adapter.files, base.fingerprint)
    return Checkpoint(name, revision, fingerprint, config, base.tokenizer, (files[1],), base, adapter)


def find_checkpoint(
    name: str, *, safetensors_only: bool = False, base: Checkpoint | None = None, as_base_of: str | None = None
) -> Checkpoint:
    """Find a checkpoint or an adapter by its folder, its name on the hub, or `name@revision`.

    The weights are fetched and hashed, but not yet read into memory. An adapter is put on `base`, if that is given,
    and else on the checkpoint that it names.
    """
    # What matters in transformers' own reports is raised as an error here.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explain_load_errors(f"{name}, the base of {as_base_of}" if as_base_of else name):
        revision = ""
        if not Path(name).is_dir():
            if name.startswith((".", "/", "~")) or Path(name).exists():
                raise FileNotFoundError("there is no such folder")
            name, _, revision = name.partition("@")
        if base or (not as_base_of and not safetensors_only and _is_adapter(name, revision or None)):
            return _adapted_checkpoint(name, revision or None, base)
        return _whole_checkpoint(name, revision or None, safetensors_only)


HISTORY_FILE = "dnli-bench.json"
"""A copy of the history beside the model, for people to read. Models saved by the first release have only this."""


def _track_in(record: Any) -> str:
    """Return the track that a history states, or raise a ValueError if it is no track's name."""
    if record["track"] not in TRACKS:
        raise ValueError(record["track"])
    return str(record["track"])


def history_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return a checkpoint's history, which is empty unless dnli-bench trained it or its base."""
    records = [getattr(checkpoint.config, HISTORY_KEY)] if hasattr(checkpoint.config, HISTORY_KEY) else []
    path, where = file_of(checkpoint.name, checkpoint.revision, HISTORY_FILE), f'"{HISTORY_KEY}" in config.json'
    try:
        tracks = [_track_in(record) for record in records]
        if path:
            where = HISTORY_FILE
            records.append(json.loads(path.read_bytes()))
            tracks.append(_track_in(records[-1]))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{checkpoint.name}: {where} is damaged, so the model's track is unknown. Restore it or train again."
        ) from error
    if not records:
        return history_of(checkpoint.base) if checkpoint.base else {}
    return dict(records[-1], track=widest(tracks))
