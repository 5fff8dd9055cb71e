"""The fast path for BERT and RoBERTa: the same function as the stock network, with no padding to compute."""

import itertools
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from dnli_baselines.engine.batches import Batch
from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.linear import Linear

Runs = list[tuple[int, int]]
"""(how many sequences, their length) for each run of equal length, in the order of the packed tokens."""


def can_pack(config: Any) -> bool:
    return (
        config.model_type in {"bert", "roberta", "xlm-roberta", "camembert"}
        and config.hidden_act == "gelu"
        and not config.is_decoder
    )


def _by_run(tokens: Tensor, runs: Runs) -> list[Tensor]:
    """(tokens, width) -> a view (sequences, length, width) for each run."""
    parts = tokens.split([count * length for count, length in runs])
    return [part.view(count, length, -1) for part, (count, length) in zip(parts, runs, strict=True)]


class _Layer:
    def __init__(self, stock: Any, config: Any, onednn: bool) -> None:
        def dense(layer: nn.Linear, gelu: bool = False) -> Linear:
            return Linear(layer.weight, layer.bias, onednn=onednn, gelu=gelu)

        self.heads = config.num_attention_heads
        self.head_size = config.hidden_size // self.heads
        self.hidden_rate, self.attention_rate = config.hidden_dropout_prob, config.attention_probs_dropout_prob
        self.prepare_attention(stock.attention.self, onednn)
        self.mix, self.mix_norm = dense(stock.attention.output.dense), stock.attention.output.LayerNorm
        self.up, self.down = dense(stock.intermediate.dense, gelu=True), dense(stock.output.dense)
        self.out_norm = stock.output.LayerNorm

    def prepare_attention(self, stock: Any, onednn: bool) -> None:
        parts = (stock.query, stock.key, stock.value)
        self.qkv = Linear(torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts]), onednn=onednn)

    def attend(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> tuple[Tensor, Tensor]:
        """The attention's output and the residual, each (tokens, hidden)."""
        context = torch.empty_like(x)
        for qkv, out in zip(_by_run(self.qkv(x), runs), _by_run(context, runs), strict=True):
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            if dropout is None:
                attended = nn.functional.scaled_dot_product_attention(q, k, v)
            else:
                weights = (q @ k.mT).mul_(self.head_size**-0.5).softmax(-1)
                attended = dropout.drop(weights, self.attention_rate) @ v
            out.unflatten(2, (self.heads, -1)).copy_(attended.transpose(1, 2))
        return context, x

    def __call__(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> Tensor:
        def drop(values: Tensor) -> Tensor:
            return dropout.drop(values, self.hidden_rate) if dropout else values

        context, x = self.attend(x, runs, dropout)
        x = self.mix_norm(drop(self.mix(context)).add_(x))
        out: Tensor = self.out_norm(drop(self.down(self.up(x))).add_(x))
        return out


class _LastLayer(_Layer):
    """The head reads the first token only, so this layer computes no other.

    With one query a sequence, keys and values need not be formed either: q·(K x) = (Kᵀq)·x, and
    Σ a (V x + b) = V (Σ a x) + b Σ a. The key's bias shifts all scores alike, which softmax ignores.
    """

    def prepare_attention(self, stock: Any, onednn: bool) -> None:
        self.query = Linear(stock.query.weight, stock.query.bias, onednn=onednn)
        self.key = stock.key.weight.unflatten(0, (self.heads, -1))
        self.value = stock.value.weight.unflatten(0, (self.heads, -1))
        self.value_bias = stock.value.bias.unflatten(0, (self.heads, -1))

    def attend(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> tuple[Tensor, Tensor]:
        """The attention's output and the residual, each (sequences, hidden)."""
        parts = _by_run(x, runs)
        first = torch.cat([part[:, 0] for part in parts])
        q = self.query(first).unflatten(1, (self.heads, -1)) * self.head_size**-0.5
        probes = torch.einsum("nhd,hdx->nhx", q, self.key).split([count for count, _ in runs])
        weights = [(probe @ part.mT).softmax(-1) for probe, part in zip(probes, parts, strict=True)]
        if dropout:
            weights = [dropout.drop(a, self.attention_rate) for a in weights]
        pooled = torch.cat([a @ part for a, part in zip(weights, parts, strict=True)])
        mass = torch.cat([a.sum(-1, keepdim=True) for a in weights])
        return (torch.einsum("nhx,hdx->nhd", pooled, self.value) + mass * self.value_bias).flatten(1), first


class PackedNetwork:
    path = "packed"

    def __init__(self, network: Any, *, onednn: bool) -> None:
        """Takes the encoder layers out of `network` one by one, so that the weights are never held twice."""
        base, config = network.base_model, network.config
        self._network, self._embeddings = network, base.embeddings
        self._first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
        has_pooler = getattr(base, "pooler", None) is not None
        self._head = [base.pooler, network.dropout, network.classifier] if has_pooler else [network.classifier]
        self._layers: list[_Layer] = []
        while stock := base.encoder.layer:
            self._layers.append((_LastLayer if len(stock) == 1 else _Layer)(stock[0], config, onednn))
            del stock[0]

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        self._network.train(sampling)

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        """(sequences, outputs)."""
        lengths = [len(sequence.ids) for sequence in batch.sequences]
        runs = [(len(list(group)), length) for length, group in itertools.groupby(lengths)]
        ids, types, positions = torch.tensor(
            [
                [token for s in batch.sequences for token in s.ids],
                [kind for s in batch.sequences for kind in s.types or (0,) * len(s.ids)],
                [self._first_position + place for length in lengths for place in range(length)],
            ],
            device=self._network.device,
        )[:, None]
        with dropout or nullcontext():
            x: Tensor = self._embeddings(input_ids=ids, token_type_ids=types, position_ids=positions)[0]
        for layer in self._layers:
            x = layer(x, runs, dropout)
        x = x[:, None]
        with dropout or nullcontext():
            for module in self._head:
                x = module(x)
        return x
