"""DeBERTa-v2/v3's attention on packed tokens.

Token i attends to token j by (qᵢ·kⱼ + qᵢ·K pᵢ₋ⱼ + kⱼ·Q pᵢ₋ⱼ) / √(3 × head size), where p embeds a distance. The stock
network projects every p for every batch. Here only the distances in use are projected, and without dropout only once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from dnli_baselines.engine.dropout import LiveDropout
from dnli_baselines.engine.layers import Attention, FirstTokenAttention, Runs, apply_dropout, by_run
from dnli_baselines.engine.linear import Dense


def is_supported(config: Any) -> bool:
    """Say whether a config has the settings of Microsoft's v2 and v3 checkpoints, which are those written here."""
    return bool(
        config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and getattr(config, "attention_head_size", None) in (None, config.hidden_size // config.num_attention_heads)
    )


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
    """DeBERTa's self-attention, for every layer but the last."""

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
