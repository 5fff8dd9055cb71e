"""The network that a fine-tuning trains: its head, the weights or the adapter that may move, its loss, and its files.

Graded labels are learned here alone. Their targets have one more column, as `corpus.joined` describes.
"""

import copy
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from dnli_baselines.engine import checkpoint, devices, packed, padded
from dnli_baselines.engine.checkpoint import GRADED_HEAD, HISTORY_KEY, Checkpoint, output_columns
from dnli_baselines.engine.padded import Batch, Encoded, Padding
from dnli_baselines.engine.runner import add_output, is_in_head, last_dense, load_weights
from dnli_baselines.models.model import log_softmax
from dnli_baselines.training.criterion import Positions, loss
from dnli_baselines.training.recipe import Schedule
from dnli_bench.data import Floats
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import note

_LAYER = re.compile(r"\.(?:layer|layers|h|block|attentions|ffns|layer_norm1|layer_norm2)\.(\d+)\.")
_GROUP = re.compile(r"\.albert_layer_groups\.(\d+)\.")
# The hidden layers of heads, in BERT's and BART's kin. RoBERTa's lies inside "classifier", which peft loads only whole.
_HIDDEN_LAYER = re.compile(r"pooler|classification_head\.dense")
_SCALE = 2  # of an adapter's B A, whatever the rank
_ORDER_WEIGHT = 3  # of the ranked probability score, beside the loss that knows no order
_SOFTENING = 1e-6  # the square root has no slope to follow at 0


def _start_from_zero_shot(network: Any, start: Checkpoint, columns: list[int]) -> None:
    """Set a new multiple-choice head to the NLI head's entailment minus contradiction, where the two are alike."""
    nli, untrained = load_weights(start, multiple_choice=False)
    if untrained or not hasattr(nli, "classifier"):
        return
    last = getattr(nli.classifier, "out_proj", nli.classifier)
    if not isinstance(last, nn.Linear) or getattr(network.classifier, "in_features", 0) != last.in_features:
        return
    if last is not nli.classifier and getattr(network.base_model, "pooler", None) is not None:
        network.base_model.pooler.dense.load_state_dict(nli.classifier.dense.state_dict())
    difference = {
        name: (weights[columns[0]] - weights[columns[2]])[None] for name, weights in last.state_dict().items()
    }
    network.classifier.load_state_dict(difference)


def _starting_network(start: Checkpoint, labels: tuple[str, ...] | None) -> tuple[Any, list[str], list[int] | None]:
    """Load a checkpoint with a head for `labels`, which is None for multiple choice.

    Return the network, the names of its new weights and, where a trained head is kept, its output for each label.
    """
    columns = output_columns(start, labels) if labels and not start.is_multiple_choice else None
    if columns or (labels is None and start.is_multiple_choice):
        return *load_weights(start, multiple_choice=labels is None), columns
    if start.adapter:
        raise InputError(
            f"{start.name}: an adapter cannot be given another head. If its head is for these labels, name them under "
            f'"id2label" in a config.json beside it. If not, start from {start.adapter.base_name}.'
        )
    config = copy.deepcopy(start.config)
    if labels:
        config.id2label, config.label2id = dict(enumerate(labels)), {label: at for at, label in enumerate(labels)}
    network, new = load_weights(replace(start, config=config), multiple_choice=not labels, ignore_mismatched_sizes=True)
    if labels is None and (nli_columns := output_columns(start, NLI_LABELS)):
        _start_from_zero_shot(network, start, nli_columns)
    return network, new, None


def _last_dense_layer(network: Any, needed_for: str) -> nn.Linear:
    """Return the dense layer that gives the logits, or refuse a network that has none for what it is `needed_for`."""
    if (last := last_dense(network)) is None:
        raise UsageError(f"{type(network).__name__} does not end in a dense layer, so it cannot take {needed_for}.")
    return last


@torch.no_grad()
def _add_graded_output(network: Any, columns: list[int] | None) -> nn.Linear:
    """Give an NLI head one more output, which starts at entailment minus contradiction, and return that layer."""
    last = _last_dense_layer(network, "graded labels. Choose another checkpoint")
    entailment, _, contradiction = columns or range(3)
    add_output(last, {name: (each[entailment] - each[contradiction])[None] for name, each in last.named_parameters()})
    return last


@torch.no_grad()
def _set_graded_output_apart(network: Any, last: nn.Linear) -> None:
    """Move the last output to a layer of its own, so that what is saved has a plain head."""
    graded = nn.Linear(last.in_features, 1, bias=last.bias is not None)
    for name, whole in list(last.named_parameters()):
        setattr(graded, name, nn.Parameter(whole[-1:].clone()))
        setattr(last, name, nn.Parameter(whole[:-1].clone()))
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


def _freeze_below(network: Any, trained_layers: int) -> int:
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


def _add_adapter(network: Any, start: Checkpoint, rank: int, untrained: Collection[str]) -> None:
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
        if isinstance(module, nn.Linear | Conv1D) and f"{name}.weight" in trainable.keys() - whole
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


def _save_adapter(network: Any, start: Checkpoint, history: dict[str, Any], folder: Path) -> None:
    """Write the trained weights in float16, which halves the file. Predictions are always made from that file."""
    trained = {name.replace(".default.", "."): each for name, each in network.named_parameters() if each.requires_grad}
    settings = network.peft_config["default"]
    settings.base_model_name_or_path = start.name if start.revision else str(Path(start.name).resolve())
    settings.revision = start.revision
    architecture = type(network).__name__
    settings.task_type = None if architecture.endswith("ForMultipleChoice") else "SEQ_CLS"
    settings.target_modules = sorted(settings.target_modules)
    whole = {name.rpartition(".")[0] for name in trained if ".lora_" not in name} - {GRADED_HEAD}
    settings.modules_to_save = sorted({"classifier" if name.startswith("classifier.") else name for name in whole})
    settings.save_pretrained(folder)
    stated = {
        "base_sha256": start.fingerprint,
        "architectures": [architecture],
        "id2label": network.config.id2label,
        HISTORY_KEY: history,
    }
    tensors = {checkpoint.KEY_PREFIX + name: weights.detach().cpu().half() for name, weights in trained.items()}
    save_file(tensors, folder / checkpoint.ADAPTER_WEIGHTS, {HISTORY_KEY: json.dumps(stated)})


def _loss_of_rows(logits: Tensor, targets: Tensor, schedule: Schedule) -> Tensor:
    """Return each row's cross-entropy or Jensen–Shannon distance, (n,), after any label smoothing."""
    targets = (1 - schedule.label_smoothing) * targets + schedule.label_smoothing / targets.shape[1]
    if schedule.loss == "cross_entropy":
        return functional.cross_entropy(logits, targets, reduction="none")
    logs = logits.log_softmax(-1)
    log_middle = torch.logaddexp(logs, targets.log()) - np.log(2)
    divergence = torch.xlogy(targets, targets) - targets * log_middle + logs.exp() * (logs - log_middle)
    distance: Tensor = (divergence.sum(-1).clamp(min=0) / 2 + _SOFTENING).sqrt()
    return distance


def order_loss(logits: Tensor, targets: Tensor, positions: Positions) -> Tensor:
    """Return what the order of a scale adds to each row's loss, (n,), so that a far miss costs more than a near one.

    It is the ranked probability score: the squared difference between the two cumulative distributions, averaged along
    the scale. Unlike Wasserstein, which takes no square, it is least at the true shares however few the votes are.
    """
    if positions is None:
        return logits.new_zeros(len(logits))
    places, steps = logits.new_tensor(positions).sort()
    cumulative = (logits.softmax(-1) - targets)[:, steps].cumsum(-1)[:, :-1]
    return _ORDER_WEIGHT * (cumulative.square() * places.diff()).sum(-1) / (places[-1] - places[0])


def batch_loss(
    logits: Tensor, targets: Tensor, schedule: Schedule, weights: Tensor | None = None, positions: Positions = None
) -> Tensor:
    """Return the mean loss of a batch. A hard label is the one-hot case, and a graded label a choice between two."""
    logits = logits.float()
    weights = logits.new_ones(len(logits)) if weights is None else weights.to(logits.device)
    if not targets.isnan().any():
        return (weights * (_loss_of_rows(logits, targets, schedule) + order_loss(logits, targets, positions))).mean()
    is_graded = ~targets[:, -1].isnan()
    score, label = logits[is_graded, -1], targets[is_graded, -1]
    labelled = _loss_of_rows(logits[~is_graded, :-1], targets[~is_graded, :-1], schedule)
    scored = _loss_of_rows(torch.stack([score, 0 * score], 1), torch.stack([label, 1 - label], 1), schedule)
    return torch.cat([weights[~is_graded] * labelled, scored]).mean()


def selection_figures(logits: Floats, targets: Floats, metric: str, positions: Positions) -> dict[str, float]:
    """Return the accuracy on labelled rows, Pearson's r on graded rows, and the "score" that picks the checkpoint.

    That is the mean of the two if `metric` is accuracy, and else minus that metric.
    """
    figures = {}
    if np.isnan(targets).any():
        is_graded = ~np.isnan(targets[:, -1])
        if is_graded.sum() > 1:
            with np.errstate(invalid="ignore"):  # labels that are all equal have no correlation
                r = np.corrcoef(np.tanh(logits[is_graded, -1] / 2), targets[is_graded, -1])[0, 1]
            figures["pearson"] = float(np.nan_to_num(r))
        logits, targets = logits[~is_graded, :-1], targets[~is_graded, :-1]
    if len(targets):
        chosen = targets[np.arange(len(targets)), logits.argmax(-1)]
        figures["accuracy"] = float((chosen == targets.max(-1)).mean())  # any of the most-voted labels is right
    if metric != "accuracy":
        value = float(loss(metric, targets.astype(float), np.exp(log_softmax(logits.astype(float))), positions).mean())
        return figures | {metric: value, "score": -value}
    return figures | {"score": sum(figures.values()) / max(len(figures), 1)}


class TrainingModule(nn.Module):
    """The module that the Trainer trains: a transformers network on its own forward pass, with its loss.

    Given that network itself, the Trainer would save weights under their names in the starting checkpoint (`gamma` and
    `beta` in BERT's), and skip those without a word when it reloads them.
    """

    frozen_layers = 0
    """How many layers' output is computed once and kept."""
    positions: Positions = None
    """Where the label of each output lies on its scale."""

    def __init__(self, network: Any, schedule: Schedule, padding: Padding) -> None:
        super().__init__()
        self.network, self._schedule, self._padding = network, schedule, padding

    def train(self, mode: bool = True) -> "TrainingModule":
        super().train(mode)
        self.network.train(mode and self._schedule.dropout)
        return self

    def logits(self, sequences: Sequence[Encoded]) -> Tensor:
        """Return the network's logits, (sequences, outputs)."""
        return self._padding.logits(self.network, sequences)

    def forward(self, batch: Batch, labels: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Return a batch's mean loss and its logits. `labels` are the targets, (items, outputs)."""
        logits = self.logits(batch.sequences).reshape(labels.shape)
        return {"loss": batch_loss(logits, labels, self._schedule, weights, self.positions), "logits": logits}

    def state_dict(self, *_: Any, **__: Any) -> Any:
        """Return the buffers and the weights that are trained. Frozen weights stay out of checkpoints."""
        trained = {name: weights for name, weights in self.named_parameters() if weights.requires_grad}
        stored = super().state_dict()
        buffers = {name: values for name, values in self.named_buffers() if name in stored}
        return {name: values.detach() for name, values in (trained | buffers).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        """Load a checkpoint, which must hold exactly the keys of `state_dict`, whatever the Trainer asks for."""
        if odd := state_dict.keys() ^ self.state_dict().keys():
            raise RuntimeError(f"A checkpoint of this training does not fit its network: {sorted(odd)}")
        return super().load_state_dict(state_dict, strict=False)._replace(missing_keys=[])


class TopLayers(TrainingModule):
    """The module that runs only the trained layers, on packed tokens, from the kept output of the frozen ones."""

    def __init__(self, network: Any, schedule: Schedule, frozen: packed.FrozenStates) -> None:
        super().__init__(network, schedule, Padding("single"))
        self._frozen, self.frozen_layers = frozen, frozen.depth

    def train(self, mode: bool = True) -> "TopLayers":
        super().train(mode)
        self.network.base_model.eval()  # the packed layers take their dropout as an argument
        return self

    @cached_property
    def _lower_layers(self) -> list[packed.PackedLayer]:
        dense = partial(packed.dense_for_prediction, onednn=devices.prefers_onednn(self.network.device, torch.float32))
        modules = packed.PackedModules(self.network)
        return [modules.layer(index, dense) for index in range(self.frozen_layers)]

    def _compute_frozen(self, sequences: Sequence[Encoded]) -> Tensor:
        with torch.no_grad(), torch.autocast(self.network.device.type, enabled=False):
            embedded = packed.PackedModules(self.network).embed(sequences, None)
            return packed.run_layers(self._lower_layers, embedded, sequences, None)

    def logits(self, sequences: Sequence[Encoded]) -> Tensor:
        order = sorted(range(len(sequences)), key=lambda row: len(sequences[row].ids))
        ordered, modules = [sequences[row] for row in order], packed.PackedModules(self.network)
        dropout = None
        if self.training:
            # The seed comes from torch's generator, whose state a checkpoint keeps. Each process has masks of its own.
            seed = int(torch.randint(1 << 62, ())) + devices.process_index()
            dropout = devices.LiveDropout(seed, None if self._schedule.dropout else 0.0, self.network.device)
        layers = [modules.layer(index, packed.dense_for_training) for index in range(self.frozen_layers, modules.depth)]
        x = packed.run_layers(layers, self._frozen.of(ordered, self._compute_frozen), ordered, dropout)
        return modules.head(x, dropout)[torch.tensor(order).argsort()]


def _module_for(
    network: Any, start: Checkpoint, schedule: Schedule, device: torch.device, models: Path
) -> TrainingModule:
    """Return the cheapest module that the schedule allows, and that gives the probe's reference logits."""
    probe = padded.probe_of(start)
    expected = padded.reference_logits(network.eval(), probe, start.name)
    if schedule.cache_frozen:
        cause = "this network has no packed path"
        if packed.can_pack(network.config):
            depth = network.config.num_hidden_layers - schedule.trained_layers
            if schedule.trained_layers and depth > 0:
                with devices.unless_incompatible(), torch.no_grad():
                    top = TopLayers(network, schedule, packed.FrozenStates(models, network.to(device), depth)).eval()
                    if padded.logits_agree(top.logits(probe.sequences), expected):
                        return top
            else:
                cause = "trained_layers leaves no layer frozen"
        note(f"{start.name}: cache_frozen has no effect, as {cause}.")
    # Paddings are tried on the CPU, since one that fails on a GPU can leave that unusable.
    padding = padded.choose_padding(network.cpu(), start.tokenizer, probe, expected)
    return TrainingModule(network.to(device), schedule, padding)


@dataclass(frozen=True)
class Prepared:
    """A network that is ready to train, from the checkpoint `start`.

    Where a trained head is kept, `columns` is its output for each label. `trained_layers` is how many layers are really
    trained. `graded_layer` is the one that was given a graded output.
    """

    module: TrainingModule
    start: Checkpoint
    columns: list[int] | None
    trained_layers: int
    graded_layer: nn.Linear | None

    def save(self, history: dict[str, Any], folder: Path) -> None:
        """Write the trained network or its adapter, with its history."""
        network, start = self.module.network, self.start
        if self.graded_layer:
            _set_graded_output_apart(network, self.graded_layer)
        if history["adapter_rank"]:
            _save_adapter(network, start, history, folder)
            return
        # Batching may have lent the network a pad id.
        network.config.get_text_config().pad_token_id = getattr(start.config.get_text_config(), "pad_token_id", None)
        setattr(network.config, HISTORY_KEY, history)
        network.save_pretrained(folder)
        start.tokenizer.save_pretrained(folder)


def prepare(
    start: Checkpoint,
    labels: tuple[str, ...] | None,
    targets: Floats,
    positions: Positions,
    schedule: Schedule,
    device: torch.device,
    models: Path,
) -> Prepared:
    """Load a network, give it the head and the adapter that it needs for these targets, and freeze the rest."""
    network, untrained, columns = _starting_network(start, labels)
    if schedule.logit_divisor != 1:
        for weights in _last_dense_layer(network, "a logit_divisor. Set it to 1").parameters():
            weights.detach().div_(schedule.logit_divisor)
    graded_layer = _add_graded_output(network, columns) if np.isnan(targets).any() else None
    trained_layers = _freeze_below(network, schedule.trained_layers)
    if schedule.adapter_rank:
        _add_adapter(network, start, schedule.adapter_rank, untrained)
    module = _module_for(network, start, schedule, device, models)
    module.positions = tuple(positions[at] for at in np.argsort(columns)) if positions and columns else positions
    return Prepared(module, start, columns, trained_layers, graded_layer)
