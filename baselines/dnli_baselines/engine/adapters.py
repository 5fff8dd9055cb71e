"""LoRA adapters in PEFT's two files: checking one against its base network, and merging it in.

An adapter holds two thin matrices, A and B, for some dense layers, and perhaps a whole head. Merging adds scale · B A
to each layer's weight. It may come from a stranger, so its settings are read here and never handed to a library.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from dnli_bench.errors import InputError
from dnli_bench.records.decoding import read_json
from dnli_bench.text import quoted, some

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
