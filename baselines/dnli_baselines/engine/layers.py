"""BERT's encoder layer on packed tokens: sequences end to end, with no padding to compute."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.linear import Dense, weight_of

Runs = list[tuple[int, int]]
"""A run is a stretch of packed sequences of equal length. Each is given as (how many sequences, their length)."""

Attend = Callable[[Tensor, Runs, LiveDropout | None], tuple[Tensor, Tensor]]
"""An attention, which takes packed tokens and returns its output and the residual."""


def runs_of(lengths: Iterable[int]) -> Runs:
    """Return the runs of equal length among the lengths of the packed sequences."""
    return [(len(list(group)), length) for length, group in itertools.groupby(lengths)]


def by_run(tokens: Tensor, runs: Runs, dim: int = 0) -> list[Tensor]:
    """Return a view of the tokens for each run, in which the axis of tokens has become (sequences, length)."""
    parts = tokens.split([count * length for count, length in runs], dim)
    return [part.unflatten(dim, run) for part, run in zip(parts, runs, strict=True)]


def apply_dropout(values: Tensor, rate: float, dropout: LiveDropout | None) -> Tensor:
    """Return the values after dropout at the network's `rate`, or unchanged if dropout is off."""
    return dropout.drop(values, rate) if dropout else values


class Attention:
    """BERT's self-attention, computed for each run of equally long sequences at once."""

    def __init__(self, projections: tuple[nn.Linear, ...], config: Any, dense: Dense) -> None:
        self.heads, self.rate = config.num_attention_heads, config.attention_probs_dropout_prob
        self.qkv = dense(*projections)

    def __call__(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> tuple[Tensor, Tensor]:
        """Return the attention's output and the residual, each (tokens, hidden)."""
        context = []
        for qkv in by_run(self.qkv(x), runs):
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            if dropout is None:
                attended = nn.functional.scaled_dot_product_attention(q, k, v)
            else:
                attended = dropout.drop((q @ k.mT).mul_(q.shape[-1] ** -0.5).softmax(-1), self.rate) @ v
            context.append(attended.transpose(1, 2).reshape(-1, x.shape[1]))
        return torch.cat(context), x


class FirstTokenAttention:
    """BERT's self-attention for the last layer, which computes only the first token, since the head reads no other.

    With one query a sequence, keys and values need not be formed either: q·(K x) = (Kᵀq)·x, and
    Σ a (V x + b) = V (Σ a x) + b Σ a. The key's bias shifts all scores alike, which softmax ignores.
    """

    def __init__(self, projections: tuple[nn.Linear, ...], config: Any, dense: Dense) -> None:
        query, key, value = projections
        self.heads, self.rate = config.num_attention_heads, config.attention_probs_dropout_prob
        self.query = dense(query)
        self.key = weight_of(key).unflatten(0, (self.heads, -1))
        self.value = weight_of(value).unflatten(0, (self.heads, -1))
        self.value_bias = value.bias.unflatten(0, (self.heads, -1))

    def scores(self, q: Tensor, parts: list[Tensor], dropout: LiveDropout | None) -> list[Tensor]:
        """Return each run's attention scores, (sequences, heads, length).

        `q` holds the queries, (sequences, heads, head size), and `parts` the tokens of each run.
        """
        probes = torch.einsum("nhd,hdx->nhx", q * q.shape[-1] ** -0.5, self.key).split([len(part) for part in parts])
        return [probe @ part.mT for probe, part in zip(probes, parts, strict=True)]

    def __call__(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> tuple[Tensor, Tensor]:
        """Return the attention's output and the residual, each (sequences, hidden)."""
        parts = by_run(x, runs)
        first = torch.cat([part[:, 0] for part in parts])
        scores = self.scores(self.query(first).unflatten(1, (self.heads, -1)), parts, dropout)
        weights = [apply_dropout(each.softmax(-1), self.rate, dropout) for each in scores]
        pooled = torch.cat([a @ part for a, part in zip(weights, parts, strict=True)])
        mass = torch.cat([a.sum(-1, keepdim=True) for a in weights])
        return (torch.einsum("nhx,hdx->nhd", pooled, self.value) + mass * self.value_bias).flatten(1), first


class Layer:
    """One encoder layer: the attention that it is given, and then the dense layers that BERT and DeBERTa share."""

    def __init__(self, stock: Any, attend: Attend, config: Any, dense: Dense) -> None:
        mix, up, down = stock.attention.output.dense, stock.intermediate.dense, stock.output.dense
        self.attend, self.rate = attend, config.hidden_dropout_prob
        self.mix, self.mix_norm = dense(mix), stock.attention.output.LayerNorm
        self.up, self.down = dense(up, gelu=True), dense(down)
        self.out_norm = stock.output.LayerNorm

    def __call__(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> Tensor:
        context, x = self.attend(x, runs, dropout)
        x = self.mix_norm(apply_dropout(self.mix(context), self.rate, dropout).add_(x))
        out: Tensor = self.out_norm(apply_dropout(self.down(self.up(x)), self.rate, dropout).add_(x))
        return out
