"""The votes that a method may fit on, and what it minimises on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dnli_baselines.language.examples import Examples
from dnli_baselines.models.model import Items, Model, has_graded_head
from dnli_baselines.models.wrappers import Ensemble
from dnli_baselines.training.corpus import Corpus, track_of
from dnli_bench.arrays import Distributions, Floats, PerItem
from dnli_bench.board.tracks import DEV_SOFT_LABELS, OPEN
from dnli_bench.errors import InputError
from dnli_bench.metrics.per_item import FLOOR, floored, js_distance, kl_divergence
from dnli_bench.progress import note
from dnli_bench.text import counted, some

OBJECTIVES = {"kl": kl_divergence, "jsd": js_distance}


def loss(objective: str, human: Distributions, model: Distributions) -> PerItem:
    """Return each item's loss under the objective of this name, (n,)."""
    return OBJECTIVES[objective](human, floored(model))


@dataclass(frozen=True, eq=False)
class LogitsAndVotes:
    """The members' log-probabilities, (members, n, labels), and the votes on the same items."""

    logits: Floats
    human: Distributions

    @staticmethod
    def joined(parts: Sequence["LogitsAndVotes"]) -> "LogitsAndVotes":
        """Return the items of all the parts, in their order."""
        logits = np.concatenate([part.logits for part in parts], axis=1)
        return LogitsAndVotes(logits, np.concatenate([part.human for part in parts]))

    def floor_warnings(self, task: str) -> list[str]:
        """Return a warning if some member gives probability 0 to a label that people chose."""
        at_floor = ((self.logits <= np.log(FLOOR)) & (self.human > 0)).any(axis=(0, 2))
        if not at_floor.any():
            return []
        return [
            f"{task}: on {counted(int(at_floor.sum()), 'item')} of the {len(at_floor):,} fitted on, a label that "
            "people chose has probability 0. The fit then follows the floor under that zero, and can make scores "
            "worse. If these are sampled counts or stated percentages, add --smooth 1."
        ]


@dataclass(frozen=True, eq=False)
class VotedItems:
    """The items of one task that are fitted on, and their votes.

    `predicted` holds these items and all else that the run predicts of that task.
    """

    items: Items
    human: Distributions
    predicted: Items


@dataclass(frozen=True, eq=False)
class Dev:
    """The votes that a method may fit on for the task named `task`.

    `own` holds the votes to fit on, which come from the `split` named. `related` holds the dev items of other tasks
    with the same labels. If `own` holds rows of labelled files, `corpora` are those rows. `examples` are those that a
    language model may be shown.
    """

    task: str
    own: Sequence[VotedItems] = ()
    related: Sequence[VotedItems] = ()
    split: str = "dev"
    allow_partial: bool = False
    corpora: Sequence[Corpus] = ()
    is_graded: bool = False
    examples: Examples = field(default_factory=Examples)

    @property
    def track(self) -> str:
        """The track in which fitting on these votes puts a run."""
        if self.corpora:
            return track_of(self.corpora)
        return DEV_SOFT_LABELS if self.split == "dev" else OPEN

    @property
    def sources(self) -> list[str]:
        """The names of the files, or else of the tasks' splits, that the votes come from."""
        files = [corpus.facts["source"] for corpus in self.corpora]
        return files or [f"{part.items.task}:{self.split}" for part in self.own]

    def _answers_on(self, part: VotedItems, members: Sequence[Model]) -> LogitsAndVotes:
        """Return the members' answers on one task's items, less any item that saved predictions lack."""
        items, wanted = part.predicted, len(part.items)
        place = {key: row for row, key in enumerate(items.keys)}
        rows = [place[key] for key in part.items.keys]
        logs = np.stack([member.log_probs(items)[rows] for member in members])
        kept = np.ones(wanted, dtype=bool)
        for member, values in zip(members, logs, strict=True):
            kept &= ~np.isnan(values[:, 0])
            if kept.sum() < 2 <= wanted or not (kept.all() or self.allow_partial):
                raise InputError(
                    f"{member.name}: lacks {wanted - kept.sum()} of the {wanted} items of {items.task} that this "
                    "method fits on. Predict the dev items too; if only a few are missing, pass --allow-partial."
                )
        return LogitsAndVotes(logs[:, kept], part.human[kept])

    def without_test_items(self) -> "Dev":
        """Return the same votes for models that will not predict the tasks, and so need answer the dev items only."""
        own = [replace(part, predicted=part.items) for part in self.own]
        related = [replace(part, predicted=part.items) for part in self.related]
        return replace(self, own=own, related=related)

    def answers_of(self, members: Sequence[Model], *, related: bool = False) -> LogitsAndVotes:
        """Return the members' answers beside the votes.

        Members predict the whole task, so that the fit sees the very values and dropout masks that the run does.
        """
        parts = self.related if related else self.own
        return LogitsAndVotes.joined([self._answers_on(part, members) for part in parts])

    def facts(self, answers: LogitsAndVotes, objective: str) -> dict[str, Any]:
        """Return what a meta file records of a fit on these answers."""
        facts = {"objective": objective, "fitted_on": self.sources, "items": len(answers.human)}
        if self.corpora:
            facts["files"] = [corpus.record for corpus in self.corpora]
        return facts


def mean_of_graded_heads(members: Sequence[Model], dev: Dev) -> Model | None:
    """For a graded task, return the mean of the members that have a graded head, if any has.

    Such a head was trained on the task's own scale, and a fit on another head's answers would only move it off that.
    """
    if not dev.is_graded or not (graded := [member for member in members if has_graded_head(member)]):
        return None
    note(
        f"{dev.task}: predicted by the graded head of {some([member.name for member in graded])}, with nothing fitted."
    )
    return graded[0] if len(graded) == 1 else Ensemble(graded)
