"""The model that says what each annotator would vote, and the one that asks a yes-or-no question for each label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dnli_baselines.models.model import Items, Model, Nested, Reordered, Spec, Wrapper, log_softmax
from dnli_bench.data import Distributions, Floats, Indices
from dnli_bench.data.multi_label import ANSWERS
from dnli_bench.data.task import Votes

_TIE_DIGITS = 12


class Asked(NamedTuple):
    """Some votes to predict. For each, `item` has its item's position, and `annotator` the id of who casts it."""

    item: Indices
    annotator: Sequence[str]

    @staticmethod
    def of(annotators: Sequence[Sequence[str]]) -> "Asked":
        """Return the votes of each item's annotators."""
        item = np.repeat(np.arange(len(annotators)), [len(names) for names in annotators])
        return Asked(item, [name for names in annotators for name in names])

    @staticmethod
    def like(votes: Votes) -> "Asked":
        """Return the same items and annotators as these votes have."""
        return Asked(votes.item, [votes.annotators[who] for who in votes.annotator])


class Answers(NamedTuple):
    """Each item's distribution, (items, labels), and the votes that were asked for, shaped as `Votes.label` is."""

    probs: Distributions
    votes: Indices


def with_effects(crowd_logs: Floats, effects: Floats) -> Floats:
    """Return ln softmax((1 + s) ln q + b), (n, labels). A row of `effects` has the offsets b, and last the slope s."""
    return log_softmax((1 + effects[:, -1:]) * crowd_logs + effects[:, :-1])


@dataclass(frozen=True, eq=False)
class ByAnnotator(Wrapper):
    """The crowd's model, which is its one member, with the `effects` that make each annotator's distribution of it.

    `effects` has a row for each of `annotators`, as `with_effects` takes them. Anybody else gets the crowd's
    distribution. `positions` say where the `labels` lie, if a vote's error is its distance on a scale.
    """

    labels: tuple[str, ...]
    annotators: tuple[str, ...]
    effects: Floats
    positions: tuple[float, ...] | None = None

    def log_probs(self, items: Items) -> Floats:
        return self.members[0].log_probs(items)

    def spec(self) -> Spec:
        effects = dict(zip(self.annotators, self.effects.tolist(), strict=True))
        positions = None if self.positions is None else list(self.positions)
        return self._spec("by_annotator", labels=list(self.labels), positions=positions, effects=effects)

    def _best_votes(self, probs: Distributions) -> Indices:
        """Return the vote with the least expected error: the median on a scale, and else the likeliest label.

        Of votes that tie, it is the first by name, so that the order of the labels never decides.
        """
        errors = -probs if self.positions is None else probs @ np.abs(np.subtract.outer(self.positions, self.positions))
        by_name = np.argsort(self.labels)
        votes: Indices = by_name[errors.round(_TIE_DIGITS)[:, by_name].argmin(axis=1)]
        return votes

    def answers(self, items: Items, asked: Asked) -> Answers:
        """Predict some votes. An item's distribution is the mean of its annotators', or the crowd's if it has none."""
        crowd_logs = self.log_probs(replace(items, labels=self.labels))
        row_of = {name: row for row, name in enumerate(self.annotators)}
        and_nobody = np.vstack([self.effects, np.zeros(len(self.labels) + 1)])
        effects = and_nobody[[row_of.get(name, -1) for name in asked.annotator]]
        each = np.exp(with_effects(crowd_logs[asked.item], effects))
        sums, counts = np.zeros_like(crowd_logs), np.bincount(asked.item, minlength=len(items))[:, None]
        np.add.at(sums, asked.item, each)
        probs = np.where(counts > 0, sums / counts.clip(1), np.exp(crowd_logs))
        columns = [self.labels.index(label) for label in items.labels]
        return Answers(probs[:, columns], np.argsort(columns)[self._best_votes(each)])


@dataclass(frozen=True, eq=False)
class PerLabel(Wrapper):
    """The model of multi-label gold. It has a member for each of `labels`, which answers its question with no or yes.

    It gives each label's probability of yes, so a row need not sum to 1.
    """

    labels: tuple[str, ...]

    def _members_for(self, items: Items) -> list[Model]:
        return [self.members[self.labels.index(label)] for label in items.labels]

    def log_probs(self, items: Items) -> Floats:
        questions = replace(items, labels=ANSWERS)
        return np.column_stack([member.log_probs(questions)[:, 1] for member in self._members_for(items)])

    def spec(self) -> Spec:
        return self._spec("per_label", labels=list(self.labels))

    def parameters_per_item(self, items: Items) -> int | None:
        return self.members[0].parameters_per_item(items)  # the members share their network

    @property
    def annotators(self) -> tuple[str, ...]:
        """The annotators that the members know, if they are models by annotator."""
        return next((member.annotators for member in self.members if isinstance(member, ByAnnotator)), ())

    def answers(self, items: Items, asked: Asked) -> Answers:
        """Do as `ByAnnotator.answers` does, if the members are such models."""
        questions, members = replace(items, labels=ANSWERS), self._members_for(items)
        found = [member.answers(questions, asked) for member in members if isinstance(member, ByAnnotator)]
        probs = np.column_stack([answers.probs[:, 1] for answers in found])
        return Answers(probs, np.column_stack([answers.votes for answers in found]))


def by_annotator(model: Model) -> ByAnnotator | PerLabel | None:
    """Return the model that answers for each annotator, if this is one or only wraps one."""
    if isinstance(model, Nested | Reordered):
        return by_annotator(model.members[0])
    return model if isinstance(model, ByAnnotator | PerLabel) and model.annotators else None


def for_the_crowd(model: Model) -> Model:
    """Return a model by annotator that gives everyone the crowd's answer."""
    if isinstance(model, ByAnnotator):
        return replace(model, effects=np.zeros_like(model.effects))
    assert isinstance(model, PerLabel)
    return replace(model, members=[for_the_crowd(member) for member in model.members])
