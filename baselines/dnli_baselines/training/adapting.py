"""Training a LoRA adapter with peft, in place of the layers' own weights, and writing it in PEFT's two files."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

from dnli_baselines.engine.adapters import GRADED_HEAD, KEY_PREFIX, NOTES_KEY, WEIGHTS_FILE, is_in_head
from dnli_baselines.engine.checkpoint import HISTORY_KEY, Checkpoint
from dnli_bench.errors import UsageError
from dnli_bench.extras import require_extra

_SCALE = 2  # of B A, whatever the rank
# The hidden layers of heads, in BERT's and BART's kin. RoBERTa's lies inside "classifier", which peft loads only whole.
_HIDDEN_LAYER = re.compile(r"pooler|classification_head\.dense")


def add_adapter(network: Any, start: Checkpoint, rank: int, untrained: Collection[str]) -> None:
    """Put an adapter on each dense layer that would have been trained.

    The head is trained whole, but for its hidden layer. So are the weights in `untrained`, since `start` lacks them.
    """
    require_extra("baselines", "Training an adapter", "peft")
    import peft

    if start.adapter:
        raise UsageError(f"{start.name}: is an adapter itself. Start from {start.adapter.base_name}.")
    trainable = {name: weights for name, weights in network.named_parameters() if weights.requires_grad}
    head = {name for name in trainable if is_in_head(network, name) and not _HIDDEN_LAYER.search(name)}
    whole = head | (trainable.keys() & set(untrained))
    adapted = [
        name
        for name, module in network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and f"{name}.weight" in trainable.keys() - whole
    ]
    settings = peft.LoraConfig(
        r=rank,
        lora_alpha=_SCALE * rank,
        target_modules=adapted,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in network.modules()),
    )
    peft.inject_adapter_in_model(settings, network)
    for name in whole:
        trainable[name].requires_grad_()


def save_adapter(network: Any, start: Checkpoint, history: dict[str, Any], folder: Path) -> None:
    """Write the trained weights in float16, which halves the file. Predictions are always made from that file."""
    trained = {name.replace(".default.", "."): each for name, each in network.named_parameters() if each.requires_grad}
    settings = network.peft_config["default"]
    settings.base_model_name_or_path = start.name if start.revision else str(Path(start.name).resolve())
    settings.revision = start.revision
    settings.task_type = None if type(network).__name__.endswith("ForMultipleChoice") else "SEQ_CLS"
    settings.target_modules = sorted(settings.target_modules)
    whole = {name.rpartition(".")[0] for name in trained if ".lora_" not in name} - {GRADED_HEAD}
    settings.modules_to_save = sorted({"classifier" if name.startswith("classifier.") else name for name in whole})
    settings.save_pretrained(folder)
    notes = {
        "base_sha256": start.fingerprint,
        "architectures": [type(network).__name__],
        "id2label": network.config.id2label,
        HISTORY_KEY: history,
    }
    tensors = {KEY_PREFIX + name: weights.detach().cpu().half() for name, weights in trained.items()}
    save_file(tensors, folder / WEIGHTS_FILE, {NOTES_KEY: json.dumps(notes)})
