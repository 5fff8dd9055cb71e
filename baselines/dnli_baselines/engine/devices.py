"""What depends on the hardware: the device, threads and processes, the matrix routine, and dropout's random bits."""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dnli_bench.io.errors import UnavailableError, UsageError
from dnli_bench.io.messages import progress, quoted

T = TypeVar("T")
R = TypeVar("R")

INCOMPATIBILITY_ERRORS = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)
"""What a network raises when it is built otherwise than a way of running it assumes."""
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")
_LEVELS = 1 << 16  # of the random number that decides whether a unit is dropped

# The two routines round differently, so noise must not decide the race: a processor's usual winner (oneDNN with
# AVX-512, else torch's default) loses only if its best round is clearly the slower.
_MARGIN, _ROUNDS = 1.25, 32

# oneDNN, and torch's wrapper of it, keep the code of 1,024 shapes of product: hundreds of megabytes, as packed batches
# differ in size. Only the batches in flight need theirs. Both read these at their first product.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(max(64, 16 * torch.get_num_threads())))
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def process_count() -> int:
    """Return how many processes torchrun or `accelerate launch` has started, which is 1 outside such a launch."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def process_index() -> int:
    """Return the number of this process within its launch."""
    return int(os.environ.get("RANK", "0")) if process_count() > 1 else 0


def _launch(cpu: bool) -> Any:
    """Return accelerate's state of the launch, or None for a lone process."""
    if process_count() == 1:
        return None
    from accelerate import PartialState

    return PartialState(cpu=cpu)


def pick_device(name: str) -> torch.device:
    """Return the device that a value of --device stands for in this process, or refuse one that is not there."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        forced_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        name = "cpu" if forced_cpu else next(kind for kind, there in available.items() if there)
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise UsageError(f"--device {name}: choose auto, cpu, cuda, cuda:N or mps.")
    if not available[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise UnavailableError(f"--device {name}: torch finds no such device here. Use --device cpu.")
    launch = _launch(kind == "cpu")
    return launch.device if launch and kind != "cpu" else torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the device multiplies in bfloat16 itself. Elsewhere torch imitates it, several times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@contextmanager
def unless_incompatible() -> Iterator[None]:
    """Leave the block if the network cannot be run in that way. Running out of memory is no such case."""
    try:
        yield
    except INCOMPATIBILITY_ERRORS as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise


@contextmanager
def explain_out_of_memory(name: str, remedy: str = "Lower --batch-tokens, or use --dtype bfloat16") -> Iterator[None]:
    """Turn a device's running out of memory, which each reports in its own way, into an error that gives a remedy."""
    try:
        yield
    except RuntimeError as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise UnavailableError(
            f"{name}: the device ran out of memory. {remedy}, or choose a smaller model or another --device."
        ) from error


def own_share(jobs: list[T], device: torch.device) -> list[T]:
    """Return those of the jobs that fall to this process of a launch. A lone process gets them all."""
    launch = _launch(device.type == "cpu")
    return jobs[launch.process_index :: launch.num_processes] if launch else jobs


def gather(results: list[T], device: torch.device) -> list[T]:
    """Return the results of all processes of a launch, joined into one list. It waits until each has called it."""
    if _launch(device.type == "cpu") is None:
        return results
    from accelerate.utils import gather_object

    return list(gather_object(results))


@contextmanager
def one_thread_a_batch(device: torch.device) -> Iterator[int]:
    """Limit torch to one thread for the block, and yield how many batches to run at once.

    On a CPU each core takes whole batches: no core waits for another between operations, and the result does not
    depend on the number of cores.
    """
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield cores if device.type == "cpu" else 1
    finally:
        torch.set_num_threads(cores)


def map_batches(
    run: Callable[[T], R], jobs: Sequence[T], sizes: Sequence[int], device: torch.device, what: str
) -> list[R]:
    """Return the result of `run` for each job, in their order, and show progress.

    Small jobs run last, so that the cores finish together.
    """
    order, results = sorted(range(len(jobs)), key=lambda index: -sizes[index]), {}
    with one_thread_a_batch(device) as workers, progress(what, sum(sizes)) as advance, explain_out_of_memory(what):
        pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            for index, result in zip(order, pool.map(run, [jobs[index] for index in order]), strict=True):
                results[index] = result
                advance(sizes[index])
        finally:
            pool.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(jobs))]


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
