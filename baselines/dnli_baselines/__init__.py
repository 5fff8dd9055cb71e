"""The reference methods, which `dnli-bench baseline` runs. `load` is the only public name."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dnli_baselines.models.predictor import Predictor

__all__ = ["load"]


def load(
    predictor: str | os.PathLike[str] = "small",
    *,
    task: str | None = None,
    device: str = "auto",
    endpoint: str | None = None,
) -> "Predictor":
    """Open a folder that `baseline --save` wrote, or a built-in predictor by name.

    `.predict([(premise, hypothesis), …])` gives an array (n, labels), whose columns are `.labels`. Of several `.tasks`,
    `task` chooses one. `endpoint` is where a predictor that asks a server may send its requests.
    """
    from dnli_baselines.models.predictor import Predictor, open_fits

    return Predictor(open_fits(predictor, task=task, device=device, endpoint=endpoint))
