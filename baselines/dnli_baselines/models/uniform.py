"""The model of the method `chance`."""

from typing import Any

import numpy as np

from dnli_baselines.models.model import Items, Spec
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import NO_SOFT_LABELS


class Uniform:
    """The model that gives every label the same share."""

    name, track, members = "chance", NO_SOFT_LABELS, ()

    def log_probs(self, items: Items) -> Floats:
        return np.full((len(items), len(items.labels)), -np.log(len(items.labels)))

    def spec(self) -> Spec:
        return {"kind": "uniform"}

    def facts(self) -> dict[str, Any]:
        return {}

    def parameters_per_item(self, items: Items) -> int | None:
        return 0
