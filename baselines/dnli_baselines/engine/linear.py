"""The dense layer, on whichever matrix routine this machine runs faster."""

import functools
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dnli_baselines.engine.devices import one_thread_a_batch
from dnli_bench.errors import UsageError
from dnli_bench.text import quoted

# The two routines round differently, so noise must not decide the race: a processor's usual winner (oneDNN with
# AVX-512, else torch's default) loses only if its best round is clearly the slower.
_MARGIN, _ROUNDS = 1.25, 32

# oneDNN, and torch's wrapper of it, keep the code of 1,024 shapes of product: hundreds of megabytes, as packed batches
# differ in size. Only the batches in flight need theirs. Both read these at their first product.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(max(64, 16 * torch.get_num_threads())))
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


class Dense(Protocol):
    """A function that joins some of a network's dense layers into one, whose outputs lie side by side."""

    def __call__(self, *layers: nn.Linear, gelu: bool = False) -> Callable[[Tensor], Tensor]: ...


class Linear(nn.Module):
    """A dense layer for prediction: x Wᵀ + b, then GELU if asked. For oneDNN the weights are rearranged only once."""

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
        return torch.ops.aten.gelu_(y) if self.gelu else y


def use_onednn(network: nn.Module, kept: nn.Module | None = None) -> None:
    """Replace the network's dense layers, all but `kept`.

    Some networks compute with a layer's `.weight` itself, which is then unusable. The caller checks the result.
    """
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and child is not kept:
                setattr(parent, name, Linear(child.weight, child.bias, onednn=True))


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


def weight_of(layer: Any) -> Tensor:
    """Return a dense layer's weight, with the adapter that peft has put on it, if any."""
    weight: Tensor = layer.weight
    for name in getattr(layer, "active_adapters", ()):
        weight = weight + layer.get_delta_weight(name)
    return weight


def _seconds(layer: Linear, x: Tensor) -> float:
    start = time.perf_counter()  # the clocks of CPU time tick every 16 ms on Windows
    layer(x)
    return time.perf_counter() - start


def _has_onednn(dtype: torch.dtype) -> bool:
    try:
        Linear(torch.ones(8, 8, dtype=dtype), None, onednn=True)(torch.ones(8, 8, dtype=dtype))
    except (AttributeError, RuntimeError):  # this build or processor has no oneDNN for the type
        return False
    return True


@functools.cache
def onednn_wins_race(dtype: torch.dtype) -> bool:
    """Say whether oneDNN multiplies faster here than torch's default routine.

    The two are timed in turns, on one thread, and on a product short enough to escape interruptions.
    """
    x, weight = torch.ones(192, 768, dtype=dtype), torch.ones(768, 768, dtype=dtype)
    with one_thread_a_batch(x.device):
        layers = [Linear(weight, None, onednn=onednn) for onednn in (True, False)]
        for layer in layers:
            layer(x)  # a routine's first call sets it up
        rounds = [[_seconds(layer, x) for layer in layers] for _ in range(_ROUNDS)]
    onednn, default = map(min, zip(*rounds, strict=True))
    handicap = _MARGIN if torch.backends.cpu.get_cpu_capability() == "AVX512" else 1 / _MARGIN
    return bool(onednn <= default * handicap)


def prefers_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Say whether dense layers should run on oneDNN. DNLI_BENCH_MATRIX decides if it is set, and else a race does."""
    chosen = os.environ.get("DNLI_BENCH_MATRIX") or "auto"
    if chosen not in ("auto", "onednn", "torch"):
        raise UsageError(f"DNLI_BENCH_MATRIX is {quoted(chosen)}. Make it onednn, torch or auto, or unset it.")
    if chosen == "torch" or device.type != "cpu" or not _has_onednn(dtype):
        return False
    return chosen == "onednn" or onednn_wins_race(dtype)
