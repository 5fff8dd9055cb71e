"""Prior: q = the mean distribution of the train part, or else of dev, whatever the item."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.methods import Method
from dnli_baselines.models.by_annotator import ByAnnotator
from dnli_baselines.models.model import Model, Stack, Uniform, Weighted
from dnli_baselines.settings import Flag
from dnli_bench.data import Distributions
from dnli_bench.predictions.systems import TaskLoader


def _with_own_shares(crowd: Model, shares: Distributions, dev: Dev) -> ByAnnotator:
    """Give each annotator the shares of their own votes, with one more vote that is spread as the crowd's `shares` are.

    Their likeliest vote is then their most frequent one, and the crowd breaks a tie.
    """
    votes = dev.cast[dev.split].votes
    counts = np.zeros((len(votes.annotators), len(shares)))
    np.add.at(counts, (votes.annotator, votes.label), 1)
    known = np.flatnonzero(counts.any(axis=1))
    effects = np.pad(np.log1p(counts[known] / shares), ((0, 0), (0, 1)))
    names = tuple(votes.annotators[row] for row in known)
    return ByAnnotator([crowd], dev.shape.labels, names, effects, fitted={"annotators": len(names)})


@dataclass(frozen=True)
class Prior(Method):
    """Give every item the mean distribution of the train part, or else of dev.

    It reads no text, so a model that does not beat it has learned nothing from the texts. A label that nobody chose
    there gets the share of half an item, since a share of 0 would make this baseline's KL as bad as any can be.

    Args:
        per_annotator: Whether it also predicts each annotator's vote, as the one that they cast most often there.

    >>> Prior().fit("demo").run().track
    'dev-soft-labels'
    """

    name = "prior"

    per_annotator: Annotated[bool, Flag(bool, "Also predict each annotator's most frequent vote.")] = False

    def _request(self, gold: TaskLoader) -> FitRequest:
        return FitRequest(
            self.name,
            self._build,
            reads_texts=False,
            sees_train_votes=True,
            per_annotator=self.per_annotator,
            takes_multi_label=True,
        )

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        human = dev.own[0].human
        sums = np.where(human.any(axis=0), human.sum(axis=0), 0.5)
        shares = sums / sums.sum()
        bias_alone = Stack(weights=np.zeros(1), bias=np.log(shares), slopes=np.zeros(2))
        fitted = {"fitted_on": dev.sources, "items": len(human)}
        crowd = Weighted([Uniform()], bias_alone, fitted=fitted, fitted_track=dev.track)
        return _with_own_shares(crowd, shares, dev) if self.per_annotator else crowd
