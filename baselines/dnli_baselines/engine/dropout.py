"""Dropout with its own source of randomness, so that a batch's masks depend on its seed alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LEVELS = 1 << 16


class LiveDropout(TorchFunctionMode):
    """Dropout for one batch. As a context, it takes over every call of `F.dropout` in this thread.

    Switching `nn.Dropout` modules alone would miss attention dropout and BART's, which call the function directly.
    """

    def __init__(self, seed: int, rate: float | None, device: torch.device) -> None:
        """Make the dropout for one batch. `rate` replaces every rate of the network, and None keeps its own rates."""
        super().__init__()
        self.seed = seed
        self._rate = rate
        self._bits = np.random.SFC64(seed)
        self._generator = None if device.type == "cpu" else torch.Generator(device).manual_seed(seed)

    def drop(self, values: Tensor, own_rate: float) -> Tensor:
        """Return the values with some set to 0 and the rest scaled up. `own_rate` is the network's rate here."""
        rate = own_rate if self._rate is None else self._rate
        if rate == 0:
            return values
        if self._generator is not None:
            keep = torch.rand(values.shape, generator=self._generator, device=values.device) >= rate
            return values * keep / (1 - rate)
        # One raw 64-bit draw decides four units, where torch draws a float for each.
        size, threshold = values.numel(), min(round(rate * _LEVELS), _LEVELS - 1)
        draws = self._bits.random_raw(-(-size // 4)).view(np.uint16)[:size]
        mask = np.multiply(draws >= threshold, np.float32(_LEVELS / (_LEVELS - threshold)), dtype=np.float32)
        return torch.from_numpy(mask).view(values.shape).mul_(values).to(values.dtype)

    def _functional(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """Stand in for `F.dropout`, whose signature this has."""
        return self.drop(input, p) if training else input

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        chosen = self._functional if func is torch.nn.functional.dropout else func
        return chosen(*args, **(kwargs or {}))
