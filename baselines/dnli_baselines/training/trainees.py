"""A network as the Trainer sees it: a batch in, a loss out, and only the weights that move in its checkpoints."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dnli_baselines.engine import devices
from dnli_baselines.engine.batches import Batch, Encoded
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.frozen import FrozenStates
from dnli_baselines.engine.linear import dense_for_prediction, dense_for_training, prefers_onednn
from dnli_baselines.engine.packed import PackedLayer, PackedModules, can_pack, run_layers
from dnli_baselines.engine.padded import INCOMPATIBILITY_ERRORS, Padding, choose_padding, logits_agree
from dnli_baselines.engine.probe import probe_of, reference_logits
from dnli_baselines.recipes.recipe import Schedule
from dnli_baselines.training.losses import batch_loss
from dnli_bench.progress import note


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
