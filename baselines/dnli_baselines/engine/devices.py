"""Where the work runs: the device, the threads of this process, and the other processes of a launch."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from dnli_bench.errors import UnavailableError, UsageError
from dnli_bench.progress import progress

T = TypeVar("T")
R = TypeVar("R")


def process_count() -> int:
    """Return how many processes torchrun or `accelerate launch` has started, which is 1 outside such a launch."""
    return int(os.environ.get("WORLD_SIZE", "1"))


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


def rank() -> int:
    """Return the number of this process within its launch."""
    return int(os.environ.get("RANK", "0")) if process_count() > 1 else 0


def random_states(device: torch.device) -> list[torch.Tensor]:
    """Return the states of the global random generators that a network on `device` can draw from."""
    own = [] if device.type == "cpu" else [getattr(torch, device.type).get_rng_state(device)]
    return [torch.get_rng_state(), *own]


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
    with one_thread_a_batch(device) as workers, progress(what, sum(sizes)) as advance:
        pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            for index, result in zip(order, pool.map(run, [jobs[index] for index in order]), strict=True):
                results[index] = result
                advance(sizes[index])
        finally:
            pool.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(jobs))]
