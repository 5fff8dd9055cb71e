"""The votes that a method may fit on, and what it minimises on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnli_baselines.models.model import Items, Model
from dnli_baselines.training.corpus import Corpus, track_of
from dnli_bench.arrays import Distributions, Floats, PerItem
from dnli_bench.board.tracks import DEV_SOFT_LABELS, OPEN
from dnli_bench.errors import InputError
from dnli_bench.metrics.per_item import FLOOR, floored, js_distance, kl_divergence
from dnli_bench.text import counted

OBJECTIVES = {"kl": kl_divergence, "jsd": js_distance}


def loss(objective: str, human: Distributions, model: Distributions) -> PerItem:
    return OBJECTIVES[objective](human, floored(model))


@dataclass(frozen=True, eq=False)
class Labelled:
    """The members' log-probabilities, (members, n, labels), and the votes on the same items."""

    logits: Floats
    human: Distributions

    def floor_warnings(self, task: str) -> list[str]:
        at_floor = ((self.logits <= np.log(FLOOR)) & (self.human > 0)).any(axis=(0, 2))
        warning = (
            f"{task}: on {counted(int(at_floor.sum()), 'item')} of the {len(at_floor):,} fitted on, a label that "
            "people chose has probability 0. The fit then follows the floor under that zero, and can make scores "
            "worse. If these are sampled counts or stated percentages, add --smooth 1."
        )
        return [warning] * bool(at_floor.any())


@dataclass(frozen=True, eq=False)
class Part:
    """One task's items and their votes. `predicted` holds these and all else that the run predicts of that task."""

    items: Items
    human: Distributions
    predicted: Items


@dataclass(frozen=True, eq=False)
class Dev:
    """For the task named `task`. `sisters` are dev items of other tasks with the same labels.

    If the parts are rows of labelled files, `corpora` are those rows.
    """

    task: str
    parts: Sequence[Part] = ()
    sisters: Sequence[Part] = ()
    split: str = "dev"
    allow_partial: bool = False
    corpora: Sequence[Corpus] = ()

    @property
    def track(self) -> str:
        if self.corpora:
            return track_of(self.corpora)
        return DEV_SOFT_LABELS if self.split == "dev" else OPEN

    @property
    def sources(self) -> list[str]:
        files = [corpus.facts["source"] for corpus in self.corpora]
        return files or [f"{part.items.task}:{self.split}" for part in self.parts]

    def _answers(self, part: Part, members: Sequence[Model]) -> Labelled:
        items, wanted = part.predicted, len(part.items)
        place = {key: row for row, key in enumerate(items.keys)}
        logs = np.stack([member.log_probs(items)[[place[key] for key in part.items.keys]] for member in members])
        kept = np.ones(wanted, dtype=bool)
        for member, values in zip(members, logs, strict=True):
            kept &= ~np.isnan(values[:, 0])
            if kept.sum() < 2 <= wanted or not (kept.all() or self.allow_partial):
                raise InputError(
                    f"{member.name}: lacks {wanted - kept.sum()} of the {wanted} items of {items.task} that this "
                    "method fits on. Predict the dev items too; if only a few are missing, pass --allow-partial."
                )
        return Labelled(logs[:, kept], part.human[kept])

    def alone(self) -> "Dev":
        """For models that will not predict the tasks, and so need be asked about the dev items only."""
        parts, sisters = ([replace(p, predicted=p.items) for p in each] for each in (self.parts, self.sisters))
        return replace(self, parts=parts, sisters=sisters)

    def ask(self, members: Sequence[Model], *, sisters: bool = False) -> Labelled:
        """Members predict the whole task, so that the fit sees the very values and dropout masks that the run does."""
        each = [self._answers(part, members) for part in (self.sisters if sisters else self.parts)]
        return Labelled(np.concatenate([e.logits for e in each], axis=1), np.concatenate([e.human for e in each]))

    def facts(self, labelled: Labelled, objective: str) -> dict[str, Any]:
        files = {"files": [corpus.record for corpus in self.corpora]} if self.corpora else {}
        return {"objective": objective, "fitted_on": self.sources, "items": len(labelled.human), **files}
