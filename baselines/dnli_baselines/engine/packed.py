"""The fast path for BERT, RoBERTa and DeBERTa: the same function as the stock network, with no padding to compute."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnli_baselines.engine import deberta
from dnli_baselines.engine.batches import Batch, Encoded
from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.frozen import FrozenStates
from dnli_baselines.engine.layers import Attend, Attention, FirstTokenAttention, Layer, Runs, by_run, runs_of
from dnli_baselines.engine.linear import Dense, dense_for_prediction

PackedLayer = Callable[[Tensor, Runs, LiveDropout | None], Tensor]
"""An encoder layer, as a function of packed tokens: the batch's sequences laid end to end."""


def can_pack(config: Any) -> bool:
    """Say whether the packed path is written for a network with this config."""
    if config.model_type == "deberta-v2":
        is_supported = deberta.is_supported(config)
    else:
        is_supported = config.model_type in {"bert", "roberta", "xlm-roberta", "camembert"} and not config.is_decoder
    return is_supported and config.hidden_act == "gelu"


def _with_convolution(layer: PackedLayer, convolution: Any) -> PackedLayer:
    """Return DeBERTa-v2's first layer, which adds a convolution of the embeddings to its output."""

    def step(x: Tensor, runs: Runs, dropout: LiveDropout | None) -> Tensor:
        pairs = zip(by_run(x, runs), by_run(layer(x, runs, dropout), runs), strict=True)
        with dropout or nullcontext():
            return torch.cat([convolution(a, b, a.new_ones(a.shape[:2])).flatten(0, 1) for a, b in pairs])

    return step


class PackedModules:
    """The embeddings, layers and head of a transformers network, as functions of packed tokens."""

    def __init__(self, network: Any) -> None:
        self._network, self._config, self._encoder = network, network.config, network.base_model.encoder
        self.depth: int = self._config.num_hidden_layers
        is_deberta = self._config.model_type == "deberta-v2"
        self._distances = deberta.Distances(self._encoder, self._config) if is_deberta else None

    def _positions(self, ids: tuple[int, ...]) -> Iterable[int]:
        """Return the position id of each token of one sequence."""
        if self._config.model_type in {"bert", "deberta-v2"}:
            return range(len(ids))
        pad = self._config.pad_token_id  # RoBERTa counts on from this id, and skips the tokens that have it
        places = itertools.count(pad + 1)
        return (pad if token == pad else next(places) for token in ids)

    def embed(self, sequences: Sequence[Encoded], dropout: LiveDropout | None) -> Tensor:
        """Return the embeddings of the sequences, end to end: (tokens, hidden)."""
        rows: list[list[int]] = [[], [], []]
        for sequence in sequences:
            rows[0] += sequence.ids
            rows[1] += sequence.types or [0] * len(sequence.ids)
            rows[2] += self._positions(sequence.ids)
        ids, types, positions = torch.tensor(rows, device=self._network.device)[:, None]
        with dropout or nullcontext():
            x: Tensor = self._network.base_model.embeddings(input_ids=ids, token_type_ids=types, position_ids=positions)
        return x[0]

    def layer(self, index: int, dense: Dense) -> PackedLayer:
        """Return the encoder layer at `index`. The last layer outputs only the first token of each sequence."""
        stock, last = self._encoder.layer[index], index == self.depth - 1
        own = stock.attention.self
        attend: Attend
        if self._distances:
            relative = deberta.RelativeFirstTokenAttention if last else deberta.RelativeAttention
            attend = relative((own.query_proj, own.key_proj, own.value_proj), self._config, dense, self._distances)
        else:
            absolute = FirstTokenAttention if last else Attention
            attend = absolute((own.query, own.key, own.value), self._config, dense)
        layer = Layer(stock, attend, self._config, dense)
        convolution = getattr(self._encoder, "conv", None)
        return _with_convolution(layer, convolution) if index == 0 and convolution is not None else layer

    def head(self, first_tokens: Tensor, dropout: LiveDropout | None) -> Tensor:
        """Return the logits, (sequences, outputs), of the sequences' first tokens, (sequences, hidden)."""
        network, x = self._network, first_tokens[:, None]
        pooler = network.pooler if self._distances else getattr(network.base_model, "pooler", None)
        modules = [network.classifier] if pooler is None else [pooler, network.dropout, network.classifier]
        with dropout or nullcontext():
            for module in modules:
                x = module(x)
        return x


def run_layers(
    layers: Sequence[PackedLayer], x: Tensor, sequences: Sequence[Encoded], dropout: LiveDropout | None
) -> Tensor:
    """Pass `x`, the packed tokens of these sequences, through the layers in turn."""
    runs = runs_of(len(sequence.ids) for sequence in sequences)
    for layer in layers:
        x = layer(x, runs, dropout)
    return x


class PackedNetwork:
    """A network that predicts on packed tokens. With `frozen`, its lowest layers' output is read from the disk."""

    path = "packed"

    def __init__(self, network: Any, *, onednn: bool, frozen: FrozenStates | None = None) -> None:
        """Take the encoder layers out of `network` one by one, so that the weights are never held twice."""
        self._network, self._modules, self._frozen = network, PackedModules(network), frozen
        self._layers = []
        for index in range(self._modules.depth):
            self._layers.append(self._modules.layer(index, partial(dense_for_prediction, onednn=onednn)))
            network.base_model.encoder.layer[index] = torch.nn.Identity()

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        self._network.train(sampling)

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        """Return the batch's logits, (sequences, outputs)."""
        depth = self._frozen.depth if self._frozen else 0

        def lower(sequences: Sequence[Encoded]) -> Tensor:
            return run_layers(self._layers[:depth], self._modules.embed(sequences, dropout), sequences, dropout)

        x = self._frozen.of(batch.sequences, lower) if self._frozen and not dropout else lower(batch.sequences)
        return self._modules.head(run_layers(self._layers[depth:], x, batch.sequences, dropout), dropout)
