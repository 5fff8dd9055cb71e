"""How the engine runs. Importing this needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineSettings:
    device: str = "auto"
    dtype: str = "float32"
    batch_tokens: int | None = None
    max_length: int | None = None
    fast: bool = True
    cache: bool = True
    keep_loaded: bool = False
    """Hold the network between calls, even while other engines run. By default only one is in memory."""


@dataclass(frozen=True)
class Sampling:
    """MC dropout. With no `rate`, each site keeps the rate that it was trained with."""

    passes: int
    seed: int
    rate: float | None = None
