"""The settings with which networks are run. Importing them needs no torch."""

from dataclasses import dataclass
from typing import Annotated

from dnli_baselines.flags import Flag, check_options


@dataclass(frozen=True)
class EngineSettings:
    """Settings that say how a method runs its networks. A method takes them as `engine=`.

    Args:
        device: Where the networks run: "auto", "cpu", "cuda", "cuda:N" or "mps".
        dtype: The precision of prediction: "float32", or "bfloat16" for a processor that has it. Training takes its
            precision from the recipe.
        batch_tokens: The most tokens in one batch. For a classifier the default is 1,024 on a CPU, and 16,384 on a GPU.
        max_length: The number of tokens to which inputs are cut. The default is the network's own limit.
        fast: Whether to use a faster path than the network's own forward pass, where it gives the same logits.
        cache: Whether to read and keep logits, trained models and replies on disk.
        keep_loaded: Whether to hold every network in memory between calls. By default only the last one used is held.

    >>> EngineSettings(device="cpu", cache=False).dtype
    'float32'
    """

    device: Annotated[str, Flag(str, "auto, cpu, cuda, cuda:N or mps.")] = "auto"
    dtype: Annotated[str, Flag(str, "For prediction.", choices=("float32", "bfloat16"))] = "float32"
    batch_tokens: Annotated[int | None, Flag(int, "Default: 1024, and on a GPU 16384.", minimum=1)] = None
    max_length: Annotated[int | None, Flag(int, "Cut inputs to this many tokens.", minimum=8)] = None
    fast: Annotated[bool, Flag(bool, "Use the network's own forward pass.")] = True
    cache: Annotated[bool, Flag(bool, "Use no kept logits, models or replies; kept replies are replaced.")] = True
    keep_loaded: bool = False

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class Sampling:
    """The settings of MC dropout. With no `rate`, each dropout keeps the rate that it was trained with."""

    passes: int
    seed: int
    rate: float | None = None
