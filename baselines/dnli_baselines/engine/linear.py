"""The dense layer, on whichever matrix routine this machine runs faster."""

import functools
import time

import torch
from torch import Tensor, nn

# The two routines round differently, so a close race must not be decided by noise: oneDNN keeps it.
_MARGIN = 1.25


class Linear(nn.Module):
    """x Wᵀ + b, then GELU if asked. For oneDNN the weights are rearranged once, not at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, onednn: bool, gelu: bool = False) -> None:
        super().__init__()
        self.onednn, self.gelu = onednn, gelu
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 1024) if onednn else weight.detach()
        self.bias = None if bias is None else bias.detach().clone()

    def forward(self, x: Tensor) -> Tensor:
        if self.onednn:
            after, algorithm = ("gelu", "none") if self.gelu else ("none", "")
            fused: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, after, [], algorithm)
            return fused
        y = nn.functional.linear(x, self.weight, self.bias)
        return nn.functional.gelu(y) if self.gelu else y


def _best_time(layer: Linear, x: Tensor) -> float:
    times = []
    for _ in range(6):
        start = time.thread_time()
        layer(x)
        times.append(time.thread_time() - start)
    return min(times)


@functools.cache
def prefers_onednn(dtype: torch.dtype) -> bool:
    """Race the two routines on a transformer-sized product. Call it with torch set to one thread."""
    x, weight = torch.ones(256, 768, dtype=dtype), torch.ones(1536, 768, dtype=dtype)
    try:
        onednn = _best_time(Linear(weight, None, onednn=True), x)
    except (AttributeError, RuntimeError):  # this build or processor has no oneDNN for the type
        return False
    return onednn <= _MARGIN * _best_time(Linear(weight, None, onednn=False), x)
