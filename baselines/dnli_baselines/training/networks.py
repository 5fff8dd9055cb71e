"""The network that a fine-tuning starts from: its head, and which weights may move."""

import re
from typing import Any, NamedTuple

import torch

from dnli_baselines.engine.adapters import GRADED_HEAD, add_output, is_in_head, last_dense
from dnli_baselines.engine.checkpoint import Checkpoint, output_columns
from dnli_baselines.engine.weights import load_weights
from dnli_bench.errors import UsageError
from dnli_bench.progress import note
from dnli_bench.records.labels import NLI_LABELS

_LAYER = re.compile(r"\.(?:layer|layers|h|block|attentions|ffns|layer_norm1|layer_norm2)\.(\d+)\.")
_GROUP = re.compile(r"\.albert_layer_groups\.(\d+)\.")


def _start_from_zero_shot(network: Any, checkpoint: Checkpoint, columns: list[int]) -> None:
    """Set a new multiple-choice head to the NLI head's entailment minus contradiction, where the two are alike."""
    nli, untrained = load_weights(checkpoint, multiple_choice=False)
    if untrained or not hasattr(nli, "classifier"):
        return
    last = getattr(nli.classifier, "out_proj", nli.classifier)
    if not isinstance(last, torch.nn.Linear) or getattr(network.classifier, "in_features", 0) != last.in_features:
        return
    if last is not nli.classifier and getattr(network.base_model, "pooler", None) is not None:
        network.base_model.pooler.dense.load_state_dict(nli.classifier.dense.state_dict())
    difference = {
        name: (weights[columns[0]] - weights[columns[2]])[None] for name, weights in last.state_dict().items()
    }
    network.classifier.load_state_dict(difference)


class StartingNetwork(NamedTuple):
    """A network that is about to be fine-tuned.

    Where a trained head is kept, `columns` is its output for each label. `untrained` names the weights that are new.
    """

    network: Any
    columns: list[int] | None
    untrained: list[str]


def starting_network(checkpoint: Checkpoint, labels: tuple[str, ...] | None) -> StartingNetwork:
    """Load a checkpoint with a head for `labels`, which is None for multiple choice."""
    if labels is None:
        network, untrained = load_weights(checkpoint, multiple_choice=True, ignore_mismatched_sizes=True)
        if not checkpoint.is_multiple_choice and (nli_columns := output_columns(checkpoint, NLI_LABELS)):
            _start_from_zero_shot(network, checkpoint, nli_columns)
        return StartingNetwork(network, None, untrained)
    if not checkpoint.is_multiple_choice and (columns := output_columns(checkpoint, labels)):
        network, untrained = load_weights(checkpoint, multiple_choice=False)
        return StartingNetwork(network, columns, untrained)
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    network, untrained = load_weights(checkpoint, multiple_choice=False, ignore_mismatched_sizes=True, **names)
    return StartingNetwork(network, None, untrained)


def _last_dense_layer(network: Any, needed_for: str) -> torch.nn.Linear:
    """Return the dense layer that gives the logits, or refuse a network that has none for what it is `needed_for`."""
    if (last := last_dense(network)) is None:
        raise UsageError(f"{type(network).__name__} does not end in a dense layer, so it cannot take {needed_for}.")
    return last


@torch.no_grad()
def divide_logits(network: Any, divisor: float) -> None:
    """Divide the network's logits by `divisor`, by scaling the head's last dense layer."""
    if divisor != 1:
        for weights in _last_dense_layer(network, "a logit_divisor. Set it to 1").parameters():
            weights.div_(divisor)


@torch.no_grad()
def add_graded_output(network: Any, columns: list[int] | None) -> torch.nn.Linear:
    """Give an NLI head one more output, which starts at entailment minus contradiction, and return that layer."""
    last = _last_dense_layer(network, "graded labels. Choose another checkpoint")
    entailment, _, contradiction = columns or range(3)
    add_output(last, {name: (each[entailment] - each[contradiction])[None] for name, each in last.named_parameters()})
    return last


@torch.no_grad()
def set_graded_output_apart(network: Any, last: torch.nn.Linear) -> None:
    """Move the last output to a layer of its own, so that what is saved has a plain head."""
    graded = torch.nn.Linear(last.in_features, 1, bias=last.bias is not None)
    for name, whole in list(last.named_parameters()):
        setattr(graded, name, torch.nn.Parameter(whole[-1:].clone()))
        setattr(last, name, torch.nn.Parameter(whole[:-1].clone()))
    last.out_features -= 1
    network.add_module(GRADED_HEAD, graded)


def _depths(network: Any) -> dict[str, int]:
    """Return, for each weight in a layer, the highest layer that uses it. ALBERT's layers share theirs, in groups."""
    config, names = network.config, [name for name, _ in network.named_parameters()]
    if config.model_type == "albert":
        groups = [
            layer * config.num_hidden_groups // config.num_hidden_layers for layer in range(config.num_hidden_layers)
        ]
        highest = {group: layer for layer, group in enumerate(groups)}
        return {name: highest.get(int(found[1]), 0) for name in names if (found := _GROUP.search(name))}
    return {name: int(found[1]) for name in names if (found := _LAYER.search(name))}


def freeze_below(network: Any, trained_layers: int) -> int:
    """Freeze all but the head and the top `trained_layers`, and return how many layers are then really trained.

    Both as an argument and as the result, 0 means that every weight is trained.
    """
    if not trained_layers:
        return 0
    if not (depths := _depths(network)):
        note(f"trained_layers: the layers of {type(network).__name__} are not numbered, so every weight is trained.")
        return 0
    layers = max(depths.values()) + 1
    lowest_trained = layers - trained_layers
    for name, weights in network.named_parameters():
        weights.requires_grad_(depths[name] >= lowest_trained if name in depths else is_in_head(network, name))
    highest_frozen = max((depth for depth in depths.values() if depth < lowest_trained), default=-1)
    really_trained = layers - 1 - highest_frozen
    if really_trained > trained_layers:
        note(f"trained_layers: this network's layers share their weights, so {really_trained} of them are trained.")
    return max(really_trained, trained_layers)
