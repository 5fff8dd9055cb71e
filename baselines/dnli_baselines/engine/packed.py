"""The fast path for BERT, RoBERTa and DeBERTa: the stock network's function, on sequences laid end to end.

Such packed tokens leave no padding to compute, and let the output of frozen layers be kept for each sequence.
"""

import hashlib
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from dnli_baselines.cache import CHECKSUM_BYTES, ArrayCache, key_of
from dnli_baselines.engine.checkpoint import HISTORY_KEY
from dnli_baselines.engine.devices import Linear, LiveDropout
from dnli_baselines.engine.padded import Batch, Encoded
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import quoted

_FORMAT = 1  # raise it with any change that alters the states
_STARTED = time.time()
_NOT_OF_THE_BODY = {
    *("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache", HISTORY_KEY),
    *("id2label", "label2id", "problem_type"),
}

Runs = list[tuple[int, int]]
"""A run is a stretch of packed sequences of equal length. Each is given as (how many sequences, their length)."""
Attend = Callable[[Tensor, Runs, LiveDropout | None], tuple[Tensor, Tensor]]
"""An attention, which takes packed tokens and returns its output and the residual."""
PackedLayer = Callable[[Tensor, Runs, LiveDropout | None], Tensor]
"""An encoder layer, as a function of packed tokens: the batch's sequences laid end to end."""
Dense = Callable[..., Callable[[Tensor], Tensor]]
"""A function that joins some of a network's dense layers into one, whose outputs lie side by side."""


def _key_of_layers(network: Any, depth: int) -> str:
    """Return a hash of the weights and settings of everything below layer `depth`."""
    base = network.base_model
    above = [*base.encoder.layer[depth:], getattr(base, "pooler", None) or torch.nn.Identity()]
    skipped = {id(weights) for module in above for weights in module.parameters()}
    digest = hashlib.sha256()
    for weights in base.parameters():
        if id(weights) not in skipped:
            digest.update(weights.detach().cpu().contiguous().numpy().data)
    settings = {key: repr(value) for key, value in network.config.to_dict().items() if key not in _NOT_OF_THE_BODY}
    software = (_FORMAT, torch.__version__, transformers.__version__, network.device.type)
    return key_of(software, settings, depth, digest.hexdigest())


class _DiskBudget:
    """The space that a folder may still take. It stays under its limit by deleting what earlier runs used longest ago.

    What this run has used is never deleted: each epoch reads every entry, so making room for one would lose the next.
    """

    def __init__(self, folder: Path) -> None:
        stated = os.environ.get("DNLI_BENCH_FROZEN_GB") or "8"
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", stated):
            raise UsageError(f"DNLI_BENCH_FROZEN_GB is {quoted(stated)}. Make it a number of gigabytes, such as 8.")
        self._folder, self._free, self._lock = folder, float(stated) * 1e9, threading.Lock()

    @cached_property
    def _oldest_last(self) -> list[Path]:
        """The files that are there already, which are charged to the budget when the first space is asked for."""
        last_used = {}
        for path in self._folder.glob("*"):
            with suppress(OSError):
                status = path.stat()
                last_used[path] = status.st_mtime
                self._free -= status.st_size
        return sorted(last_used, key=last_used.__getitem__, reverse=True)

    def take(self, size: int) -> bool:
        """Reserve `size` bytes, deleting old files if need be, and say whether there was room."""
        with self._lock:
            while self._oldest_last and self._free < size:
                path = self._oldest_last.pop()
                with suppress(OSError):
                    if (status := path.stat()).st_mtime < _STARTED:
                        path.unlink()
                        self._free += status.st_size
            if self._free < size:
                return False
            self._free -= size
            return True


class FrozenStates:
    """The kept output of the lowest `depth` layers of a network, which are frozen.

    Each sequence has a file of its own, in float32, so that any batch of any seed can be put together from them. They
    lie under `models`, the folder of the trained models that share them.
    """

    def __init__(self, models: Path, network: Any, depth: int) -> None:
        self.depth, self._device, self._folder = depth, network.device, models / "frozen"
        self._layers_key = _key_of_layers(network, depth)
        self._files, self._budget = ArrayCache(self._folder), _DiskBudget(self._folder)

    def _read(self, sequence: Encoded) -> NDArray[np.float32] | None:
        key = key_of(self._layers_key, sequence.ids, sequence.types)
        if (states := self._files.get(key, len(sequence.ids))) is not None:
            with suppress(OSError):
                os.utime(self._folder / key)
        return states

    def _write(self, sequence: Encoded, states: NDArray[np.float32]) -> None:
        if self._budget.take(states.nbytes + CHECKSUM_BYTES):
            self._files.put(key_of(self._layers_key, sequence.ids, sequence.types), states)

    def of(self, sequences: Sequence[Encoded], compute: Callable[[Sequence[Encoded]], Tensor]) -> Tensor:
        """Return the frozen layers' output, (tokens, hidden). `compute` gets the sequences that are not kept yet."""
        distinct = dict.fromkeys(sequences)
        found = {sequence: states for sequence in distinct if (states := self._read(sequence)) is not None}
        if missing := [sequence for sequence in distinct if sequence not in found]:
            parts = compute(missing).cpu().split([len(sequence.ids) for sequence in missing])
            for sequence, part in zip(missing, parts, strict=True):
                found[sequence] = part.numpy()
                self._write(sequence, found[sequence])
        return torch.from_numpy(np.concatenate([found[sequence] for sequence in sequences])).to(self._device)


def dense_for_prediction(*layers: nn.Linear, gelu: bool = False, onednn: bool) -> Linear:
    """Return one layer that computes all these layers in a single product. This is the `Dense` for prediction."""
    if len(layers) == 1:
        return Linear(layers[0].weight, layers[0].bias, onednn=onednn, gelu=gelu)
    weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
    return Linear(weight, bias, onednn=onednn, gelu=gelu)


def dense_for_training(*layers: nn.Linear, gelu: bool = False) -> Callable[[Tensor], Tensor]:
    """Return a function that calls the layers themselves, so that gradients reach them and any adapter on them.

    This is the `Dense` for training.
    """

    def together(x: Tensor) -> Tensor:
        y: Tensor = layers[0](x) if len(layers) == 1 else torch.cat([layer(x) for layer in layers], -1)
        return nn.functional.gelu(y) if gelu else y

    return together


def _weight_of(layer: Any) -> Tensor:
    """Return a dense layer's weight, with the adapter that peft has put on it, if any."""
    weight: Tensor = layer.weight
    for name in getattr(layer, "active_adapters", ()):
        weight = weight + layer.get_delta_weight(name)
    return weight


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
        self.key = _weight_of(key).unflatten(0, (self.heads, -1))
        self.value = _weight_of(value).unflatten(0, (self.heads, -1))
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


class Distances:
    """The embeddings of distances, which all layers share."""

    def __init__(self, encoder: Any, config: Any) -> None:
        self._embeddings, self._rate = encoder.get_rel_embedding(), config.hidden_dropout_prob
        self._buckets, self._farthest = encoder.position_buckets, encoder.max_relative_positions

    def projected(
        self, project: Callable[[Tensor], Tensor], low: int, high: int, dropout: LiveDropout | None
    ) -> Tensor:
        """Return the projected embedding of each distance from `low` to `high`, one a row.

        Far distances share an embedding, and so its dropout mask.
        """
        distances, span = torch.arange(low, high + 1), len(self._embeddings) // 2
        if self._buckets > 0:
            distances = make_log_bucket_position(distances, self._buckets, self._farthest).long()
        rows = (distances + span).clamp(0, 2 * span - 1)
        used = self._embeddings[int(rows[0]) : int(rows[-1]) + 1]
        return project(apply_dropout(used, self._rate, dropout)).index_select(0, (rows - rows[0]).to(used.device))


def _skewed(by_distance: Tensor) -> Tensor:
    """Turn scores by distance, (…, length, 2 × reach + 1), into a view by position, (…, length, length).

    The view's [i, j] is the input's [i, reach + j − i].
    """
    length, width = by_distance.shape[-2:]
    return by_distance.flatten(-2)[..., width // 2 :].unfold(-1, length, width - 1)


class RelativeAttention(Attention):
    """DeBERTa's self-attention, for every layer but the last.

    Token i attends to token j by (qᵢ·kⱼ + qᵢ·K pᵢ₋ⱼ + kⱼ·Q pᵢ₋ⱼ) / √(3 × head size), where p embeds a distance. Only
    the distances in use are projected, and without dropout only once.
    """

    _KEPT_REACH = 128  # 2 MB a layer in the large model; longer texts are rare, and project their own

    def __init__(self, projections: tuple[nn.Linear, ...], config: Any, dense: Dense, distances: Distances) -> None:
        super().__init__(projections, config, dense)
        self._distances = distances
        self._kept: Tensor | None = None

    def _project(self, reach: int, dropout: LiveDropout | None) -> Tensor:
        rows = self._distances.projected(self.qkv, -reach, reach, dropout)
        return torch.unflatten(rows, 1, (3, self.heads, -1))[:, :2]

    def _positions(self, reach: int, dropout: LiveDropout | None) -> Tensor:
        """Return Q p and K p for the distances from −reach to reach, (distances, 2, heads, head size)."""
        if dropout or reach > self._KEPT_REACH:
            return self._project(reach, dropout)
        if self._kept is None:
            self._kept = self._project(self._KEPT_REACH, None).contiguous()
        return self._kept[self._KEPT_REACH - reach : self._KEPT_REACH + reach + 1]

    def __call__(self, x: Tensor, runs: Runs, dropout: LiveDropout | None) -> tuple[Tensor, Tensor]:
        """Return the attention's output and the residual, each (tokens, hidden)."""
        queries, keys, values = self.qkv(x).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3).contiguous()
        position_queries, position_keys = self._positions(max(length for _, length in runs), dropout).unbind(1)
        to_position = queries @ position_keys.flip(0).permute(1, 2, 0)
        from_position = keys @ position_queries.permute(1, 2, 0)
        context = []
        parts = (by_run(each, runs, 1) for each in (queries, keys, values, to_position, from_position))
        for q, k, v, to, source in zip(*parts, strict=True):  # each (heads, sequences, length, …)
            scores = (q @ k.mT).add_(_skewed(to)).add_(_skewed(source).mT).mul_((3 * q.shape[-1]) ** -0.5)
            context.append((apply_dropout(scores.softmax(-1), self.rate, dropout) @ v).flatten(1, 2).transpose(0, 1))
        return torch.cat(context).flatten(1), x


class RelativeFirstTokenAttention(FirstTokenAttention):
    """DeBERTa's self-attention for the last layer, which computes the first token alone.

    As in `FirstTokenAttention`, no keys are formed: the third term is (K x + b)·r = (Kᵀr)·x + b·r, where r is Q p.
    """

    def __init__(self, projections: tuple[nn.Linear, ...], config: Any, dense: Dense, distances: Distances) -> None:
        super().__init__(projections, config, dense)
        self._distances, self._key = distances, projections[1]

    def scores(self, q: Tensor, parts: list[Tensor], dropout: LiveDropout | None) -> list[Tensor]:
        def project(p: Tensor) -> Tensor:
            return torch.unflatten(torch.stack([self.query(p), self._key(p)], 1), 2, (self.heads, -1))

        longest, scale = max(part.shape[1] for part in parts), q.shape[-1] ** -0.5
        position_queries, position_keys = self._distances.projected(project, 1 - longest, 0, dropout).flip(0).unbind(1)
        probes = torch.einsum("lhd,hdx->lhx", position_queries, self.key)
        offsets = (position_queries * self._key.bias.unflatten(0, (self.heads, -1))).sum(-1).T
        to_position = (torch.einsum("nhd,lhd->nhl", q, position_keys) + offsets).split([len(part) for part in parts])
        scores = []
        for content, to, part in zip(super().scores(q, parts, dropout), to_position, parts, strict=True):
            length = part.shape[1]
            relative = to[..., :length] + torch.einsum("nlx,lhx->nhl", part, probes[:length])
            scores.append((content + relative * scale) * 3**-0.5)
        return scores


def can_pack(config: Any) -> bool:
    """Say whether the packed path is written for a network with this config."""
    if config.model_type == "deberta-v2":
        is_known = bool(  # the settings of Microsoft's v2 and v3 checkpoints
            config.relative_attention
            and getattr(config, "share_att_key", False)
            and set(config.pos_att_type or ()) == {"c2p", "p2c"}
            and getattr(config, "attention_head_size", None) in (None, config.hidden_size // config.num_attention_heads)
        )
    else:
        is_known = config.model_type in {"bert", "roberta", "xlm-roberta", "camembert"} and not config.is_decoder
    return is_known and config.hidden_act == "gelu"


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
        self._distances = Distances(self._encoder, self._config) if is_deberta else None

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
            relative = RelativeFirstTokenAttention if last else RelativeAttention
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
    lengths = [len(sequence.ids) for sequence in sequences]
    runs = [(len(list(group)), length) for length, group in itertools.groupby(lengths)]
    for layer in layers:
        x = layer(x, runs, dropout)
    return x


class PackedNetwork:
    """A network that predicts on packed tokens. With `frozen`, its lowest layers' output is read from the disk."""

    def __init__(self, network: Any, *, onednn: bool, frozen: FrozenStates | None = None) -> None:
        """Take the encoder layers out of `network` one by one, so that the weights are never held twice."""
        self._network, self._modules, self._frozen = network, PackedModules(network), frozen
        self._layers = []
        for index in range(self._modules.depth):
            self._layers.append(self._modules.layer(index, partial(dense_for_prediction, onednn=onednn)))
            network.base_model.encoder.layer[index] = torch.nn.Identity()

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        """Turn the network's dropout on or off."""
        self._network.train(sampling)

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> Tensor:
        """Return the batch's logits, (sequences, outputs)."""
        depth = self._frozen.depth if self._frozen else 0

        def lower(sequences: Sequence[Encoded]) -> Tensor:
            return run_layers(self._layers[:depth], self._modules.embed(sequences, dropout), sequences, dropout)

        x = self._frozen.of(batch.sequences, lower) if self._frozen and not dropout else lower(batch.sequences)
        return self._modules.head(run_layers(self._layers[depth:], x, batch.sequences, dropout), dropout)
