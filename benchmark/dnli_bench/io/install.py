"""What is installed: the release number, and the optional parts, which are called extras."""

import importlib.util

from dnli_bench.io.errors import UnavailableError

__version__ = "0.1.0"

_EXTRAS = {
    "analysis": ("scipy", "matplotlib", "sklearn"),
    "llm": ("httpx2",),
    "baselines": ("scipy", "torch", "transformers", "accelerate", "datasets"),
}


def has_extra(extra: str, *more: str) -> bool:
    """Say whether an extra's modules are installed, and any `more` modules that only some uses of it need."""
    return all(importlib.util.find_spec(module) for module in (*_EXTRAS[extra], *more))


def require_extra(extra: str, what: str, *more: str) -> None:
    """Raise an UnavailableError if an extra is not installed. `what` names the command that needs it."""
    if not has_extra(extra, *more):
        raise UnavailableError(
            f'{what} needs the {extra} extra. In the dnli-bench folder, run: pip install ".[{extra}]"'
        )
