"""The network that a fine-tuning starts from: its head, and which weights may move.

Training a LoRA adapter with peft, in place of the layers' own weights, and writing it in PEFT's two files.

What a fine-tuning minimises, and how its checkpoints are judged.

Targets are (n, outputs). With a graded head the last column is the graded label, and a row has NaN where it has no
target: in that column if it has a label or votes, and in all the others if it is graded.

A network as the Trainer sees it: a batch in, a loss out, and only the weights that move in its checkpoints.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import (
    GRADED_HEAD,
    HISTORY_KEY,
    KEY_PREFIX,
    NOTES_KEY,
    WEIGHTS_FILE,
    Checkpoint,
    add_output,
    is_in_head,
    last_dense,
    output_columns,
)
from dnli_baselines.engine.devices import LiveDropout, dense_for_prediction, dense_for_training, prefers_onednn
from dnli_baselines.engine.packed import FrozenStates, PackedLayer, PackedModules, can_pack, run_layers
from dnli_baselines.engine.padded import (
    INCOMPATIBILITY_ERRORS,
    Batch,
    Encoded,
    Padding,
    choose_padding,
    logits_agree,
    probe_of,
    reference_logits,
)
from dnli_baselines.engine.runner import load_weights
from dnli_baselines.training.recipe import Schedule
from dnli_bench.data import Floats
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.io.errors import UsageError
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import note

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


_SOFTENING = 1e-6  # the square root has no slope to follow at 0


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


def batch_loss(logits: Tensor, targets: Tensor, schedule: Schedule, *, graded: bool) -> Tensor:
    """Return the mean loss of a batch. A hard label is the one-hot case, and a graded label a choice between two."""
    logits = logits.float()
    if not graded:
        return _loss_of_rows(logits, targets, schedule).mean()
    is_graded = ~targets[:, -1].isnan()
    score, label = logits[is_graded, -1], targets[is_graded, -1]
    labelled = _loss_of_rows(logits[~is_graded, :-1], targets[~is_graded, :-1], schedule)
    scored = _loss_of_rows(torch.stack([score, 0 * score], 1), torch.stack([label, 1 - label], 1), schedule)
    return torch.cat([labelled, scored]).mean()


def selection_figures(logits: Floats, targets: Floats, *, graded: bool) -> dict[str, float]:
    """Return the accuracy on labelled rows, Pearson's r on graded rows, and their mean, which picks the checkpoint."""
    figures = {}
    if graded:
        is_graded = ~np.isnan(targets[:, -1])
        if is_graded.sum() > 1:
            with np.errstate(invalid="ignore"):  # labels that are all equal have no correlation
                r = np.corrcoef(np.tanh(logits[is_graded, -1] / 2), targets[is_graded, -1])[0, 1]
            figures["pearson"] = float(np.nan_to_num(r))
        logits, targets = logits[~is_graded, :-1], targets[~is_graded, :-1]
    if len(targets):
        figures["accuracy"] = float((logits.argmax(-1) == targets.argmax(-1)).mean())
    return figures | {"merit": sum(figures.values()) / max(len(figures), 1)}


class Trainee(nn.Module):
    """The module that the Trainer trains, which wraps a transformers network.

    Given that network itself, the Trainer would save weights under their names in the starting checkpoint (`gamma` and
    `beta` in BERT's), and skip those without a word when it reloads them.
    """

    frozen_layers = 0
    """How many layers' output is computed once and kept."""

    def __init__(self, network: Any, schedule: Schedule) -> None:
        super().__init__()
        self.network, self._schedule = network, schedule

    def logits(self, sequences: Sequence[Encoded]) -> Tensor:
        """Return the network's logits, (sequences, outputs)."""
        raise NotImplementedError

    def forward(self, batch: Batch, labels: Tensor) -> dict[str, Tensor]:
        """Return a batch's mean loss and its logits. `labels` are the targets, as `losses` describes them."""
        logits = self.logits(batch.sequences).reshape(labels.shape)
        graded = bool(labels.isnan().any())  # every row then lacks one kind of target
        return {"loss": batch_loss(logits, labels, self._schedule, graded=graded), "logits": logits}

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


class WholeNetwork(Trainee):
    """The trainee that runs the network's own forward pass."""

    def __init__(self, network: Any, schedule: Schedule, padding: Padding) -> None:
        super().__init__(network, schedule)
        self._padding = padding

    def train(self, mode: bool = True) -> "WholeNetwork":
        super().train(mode)
        self.network.train(mode and self._schedule.dropout)
        return self

    def logits(self, sequences: Sequence[Encoded]) -> Tensor:
        return self._padding.logits(self.network, sequences)


class TopLayers(Trainee):
    """The trainee that runs only the trained layers, on packed tokens, from the kept output of the frozen ones."""

    def __init__(self, network: Any, schedule: Schedule, frozen: FrozenStates) -> None:
        super().__init__(network, schedule)
        self._frozen, self.frozen_layers = frozen, frozen.depth

    def train(self, mode: bool = True) -> "TopLayers":
        super().train(mode)
        self.network.base_model.eval()  # the packed layers take their dropout as an argument
        return self

    @cached_property
    def _lower_layers(self) -> list[PackedLayer]:
        modules, onednn = PackedModules(self.network), prefers_onednn(self.network.device, torch.float32)
        return [
            modules.layer(index, partial(dense_for_prediction, onednn=onednn)) for index in range(self.frozen_layers)
        ]

    def _compute_frozen(self, sequences: Sequence[Encoded]) -> Tensor:
        with torch.no_grad(), torch.autocast(self.network.device.type, enabled=False):
            return run_layers(self._lower_layers, PackedModules(self.network).embed(sequences, None), sequences, None)

    def logits(self, sequences: Sequence[Encoded]) -> Tensor:
        order = sorted(range(len(sequences)), key=lambda row: len(sequences[row].ids))
        ordered, modules = [sequences[row] for row in order], PackedModules(self.network)
        dropout = None
        if self.training:
            # The seed comes from torch's generator, whose state a checkpoint keeps. Each process has masks of its own.
            seed = int(torch.randint(1 << 62, ())) + devices.rank()
            dropout = LiveDropout(seed, None if self._schedule.dropout else 0.0, self.network.device)
        layers = [modules.layer(index, dense_for_training) for index in range(self.frozen_layers, modules.depth)]
        x = run_layers(layers, self._frozen.of(ordered, self._compute_frozen), ordered, dropout)
        return modules.head(x, dropout)[torch.tensor(order).argsort()]


def trainee_for(network: Any, start: Checkpoint, schedule: Schedule, models: Path) -> Trainee:
    """Return the cheapest trainee that the schedule allows, and that gives the probe's reference logits."""
    probe = probe_of(start)
    expected = reference_logits(network.eval(), probe, start.name)
    if schedule.cache_frozen:
        cause = "this network has no packed path"
        if can_pack(network.config):
            depth = network.config.num_hidden_layers - schedule.trained_layers
            if schedule.trained_layers and depth > 0:
                with suppress(*INCOMPATIBILITY_ERRORS), torch.no_grad():
                    top = TopLayers(network, schedule, FrozenStates(models, network, depth)).eval()
                    if logits_agree(top.logits(probe.sequences), expected):
                        return top
            else:
                cause = "trained_layers leaves no layer frozen"
        note(f"{start.name}: cache_frozen has no effect, as {cause}.")
    return WholeNetwork(network, schedule, choose_padding(network, start.tokenizer, probe, expected))
