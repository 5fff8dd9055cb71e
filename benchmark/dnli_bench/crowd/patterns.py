"""Telling noise from disagreement: whose votes say nothing about the items, and who forms a camp.

Both rest on how votes vary from item to item, around each annotator's own habit. So a harsh or a lenient annotator is
like any other here.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from dnli_bench.crowd.figures import FEWEST_ITEMS, Z_95, Crowd, dot, ratio, sums
from dnli_bench.data import Bools, Floats
from dnli_bench.metrics.statistics import LEVEL, SEED

Verdict: TypeAlias = Literal["follows", "camp", "contrary", "random", "constant", "unknown"]

_CLEAR = 2.576  # standard errors at which votes are seen to depend on the items; blind ones get there 1 time in 100
_CONSTANT = 0.9  # the share of one label from which an annotator is tested as constant
_LEANING = 5.0  # the factor by which an honest annotator's odds of a favourite label may exceed the others'
_STEEPEST = 4.0  # no reader is held to a steeper slope, so that a few slips among near-perfect voters prove nothing
_STRAY = 0.6  # who follows the crowd less than this much of what is usual may belong to a minority
_SAMPLED_VOTES = 20_000
_CAMP_RATIO = 0.7  # camps correlate with each other at most this much of what they do within
_HABIT_RATIO = 0.9  # and surely less than this much, which mere differences of habit reach
_KRYLOV_STEPS = 12


def _deviations(crowd: Crowd) -> Floats:
    """Return each vote's vector less its annotator's mean, which for someone with few votes is nearer the crowd's."""
    imagined = 5 * (crowd.votes < FEWEST_ITEMS)
    vectors = crowd.vectors()
    total = crowd.by_annotator(vectors) + imagined * vectors.mean(axis=1, keepdims=True)
    vectors -= (total / (crowd.votes + imagined)).take(crowd.annotator, axis=1)
    return vectors


class _Link(NamedTuple):
    """How annotators' votes go with a consensus, which is (dimensions, votes) and leaves each vote itself out.

    `has_peer` marks the votes that have a consensus, and `items` counts them for each annotator. `z` is the covariance
    in units of its `error`, which is its spread if the annotator's votes are shuffled among those items.
    """

    consensus: Floats
    has_peer: Bools
    items: Floats
    z: Floats
    error: Floats


def _link(crowd: Crowd, deviations: Floats, weight: Floats) -> _Link:
    """Return how each annotator's votes go with the other votes, when each vote counts for its weight."""
    peers = crowd.of_others(weight)
    has_peer = peers > 1e-9
    consensus = crowd.of_others(deviations * weight)
    consensus *= has_peer / (peers + 1)
    (classes, code), items = crowd.coding, crowd.by_annotator(has_peer)
    cell, cells = classes * crowd.size + crowd.annotator, code.shape[1] * crowd.size
    used = sums(cell, has_peer, cells).reshape(-1, crowd.size)
    by_class = sums(cell, consensus, cells).reshape(len(code), -1, crowd.size)
    own, theirs = code @ used, by_class.sum(axis=1)
    covariance = np.einsum("dk,dka->a", code, by_class) - ratio(dot(own, theirs), items)
    # The matrices of sums of squares and products, as (dimensions, dimensions, annotators).
    own_squares = np.einsum("dk,ek,ka->dea", code, code, used) - ratio(own[:, None] * own, items)
    their_squares = -ratio(theirs[:, None] * theirs, items)
    for first, second in zip(*np.triu_indices(len(code)), strict=True):
        their_squares[first, second] += crowd.by_annotator(consensus[first] * consensus[second])
        their_squares[second, first] = their_squares[first, second]
    variance = ratio((own_squares * their_squares).sum(axis=(0, 1)), items - 1)
    error = np.sqrt(np.where(variance > 1e-9, variance, 0))
    return _Link(consensus, has_peer, items, ratio(covariance, error), error)


def _weights(crowd: Crowd, deviations: Floats) -> tuple[Floats, float]:
    """Return each vote's weight in a consensus, and the usual correlation of an annotator with the others.

    A weight is its annotator's correlation over the usual one, and is near 1 for someone with few votes. It leaves the
    vote's own item out, or else the votes that it is compared with would have raised it.
    """
    link = _link(crowd, deviations, np.ones(len(crowd.item)))
    root = np.sqrt(link.items / len(deviations))  # z times this is the correlation times the items
    usual = max(float(link.z @ root / max(link.items.sum(), 1)), 0.01)
    own_part = dot(deviations, link.consensus) * ratio(root, link.error).take(crowd.annotator)
    earned = ((link.z * root).take(crowd.annotator) - own_part) / usual
    return ((earned + FEWEST_ITEMS) / (link.items + FEWEST_ITEMS).take(crowd.annotator)).clip(0.05, 2), usual


class _Readers:
    """A model of some annotators as readers: a class's odds are the annotator's taste for it times exp(slope × pull).

    The pull is how far the consensus points to the class. With a slope of 0, the reader ignores the items. If they
    `may_lean`, what they use a favourite class beyond the crowd may be given whatever the item.
    """

    def __init__(self, crowd: Crowd, link: _Link, chosen: Bools, may_lean: bool = False) -> None:
        rows, (classes, code) = np.flatnonzero(chosen[crowd.annotator] & link.has_peer), crowd.coding
        self._who, self._size = crowd.annotator[rows], crowd.size
        self._is_cast = (classes[rows] == np.arange(code.shape[1])[:, None]).astype(float)
        self._pull, used = code.T @ link.consensus[:, rows], sums(self._who, self._is_cast, self._size)
        self._votes, usual = used.sum(axis=0), np.bincount(classes, minlength=len(used))[:, None] / len(classes)
        shares = ratio(used, self._votes)
        excess = ratio(shares - np.sqrt(ratio(shares * (1 - shares), self._votes)) - usual, 1 - usual).clip(0)
        self._leaning = may_lean * excess * (np.arange(len(used))[:, None] == excess.argmax(axis=0))
        self._read = used - self._leaning * self._votes

    def _probs(self, slope: float) -> Floats:
        """Return the probabilities as (classes, votes), with the tastes that give each annotator their own shares."""
        probs: Floats = np.exp(slope * (self._pull - self._pull.max(axis=0)))
        for _ in range(15):
            probs *= ratio(self._read, sums(self._who, probs, self._size)).take(self._who, axis=1)
            probs /= np.maximum(probs.sum(axis=0), 1e-300)
        leaning: Floats = self._leaning.take(self._who, axis=1)
        probs *= 1 - leaning.sum(axis=0)
        return probs + leaning

    def usual_slope(self) -> float:
        """Return the slope that suits these annotators best, where each counts by the root of their votes."""
        low, high = 0.0, _STEEPEST
        for _ in range(7):
            slope = (low + high) / 2
            surplus = sums(self._who, dot(self._is_cast - self._probs(slope), self._pull), self._size)
            low, high = (slope, high) if ratio(surplus, np.sqrt(self._votes)).sum() > 0 else (low, slope)
        return low

    def log_likelihood(self, slope: float) -> Floats:
        """Return that of each annotator's votes."""
        return sums(self._who, np.log(np.maximum(dot(self._probs(slope), self._is_cast), 1e-9)), self._size)


def _p_of_readers(crowd: Crowd, link: _Link, suspects: Bools, readers: Bools) -> Floats:
    """Return how often a usual one of `readers`, given a suspect's items and shares, would follow the items so little.

    This is the likelihood-ratio test of the slope. The best slope gains about z²/2 over a slope of 0.
    """
    p = np.ones(crowd.size)
    if suspects.any():
        stride = min(math.ceil(link.items[readers].sum() / _SAMPLED_VOTES), math.ceil(readers.sum() / 30))
        slope = _Readers(crowd, link, readers & (readers.cumsum() % stride == 0)).usual_slope()
        model = _Readers(crowd, link, suspects, may_lean=True)
        blind_gain = model.log_likelihood(0) - model.log_likelihood(slope)
        for at in np.flatnonzero(suspects & (blind_gain > 0)):
            p[at] = NormalDist().cdf(-math.sqrt(2 * blind_gain[at] + max(link.z[at], 0) ** 2))
    return p


def _p_of_leaning(crowd: Crowd, weight: Floats, suspects: Bools) -> Floats:
    """Return how often someone who leans far to a suspect's favourite label would leave it as seldom.

    Only items on which most others chose another label count. So where a label is rare, nobody need have used it.
    """
    p, rows = np.ones(crowd.size), np.flatnonzero(suspects[crowd.annotator])
    if not len(rows):
        return p
    who, item = crowd.annotator[rows], crowd.item[rows]
    favourite = crowd.annotator_counts.argmax(axis=0)[who]
    is_kept, items = crowd.label[rows] == favourite, len(crowd.uids)
    support = sums(crowd.label * items + crowd.item, weight, len(crowd.labels) * items).reshape(-1, items)
    usual = support.sum(axis=1) / support.sum()
    share = (support[favourite, item] - weight[rows] * is_kept + usual[favourite]) / (crowd.of_others(weight)[rows] + 1)
    is_against = (share < 0.5) & crowd.is_shared[rows]
    expected = sums(who, is_against * (1 - share) / (1 - share + _LEANING * share), crowd.size)
    left = sums(who, is_against & ~is_kept, crowd.size)
    for at in np.flatnonzero(left < expected - 1):  # there, Poisson's tail bounds the true one
        terms = (k * math.log(expected[at]) - expected[at] - math.lgamma(k + 1) for k in range(int(left[at]) + 1))
        p[at] = sum(map(math.exp, terms))
    return p


def _discoveries(p: Floats, tests: int) -> Bools:
    """Return which p-values pass Benjamini and Hochberg's rule, among so many tests."""
    ordered = np.sort(p)[:tests]
    passing = ordered[ordered <= LEVEL * np.arange(1, tests + 1) / max(tests, 1)]
    return p <= float(passing.max(initial=-1.0))


@dataclass(frozen=True, eq=False)
class Division:
    """Some annotators, and their votes' correlation with each other and with their rivals, as (value, low, high)."""

    members: Bools
    within: Floats
    across: Floats


def _top_direction(crowd: Crowd, residuals: Floats) -> Floats:
    """Return the leading eigenvector of the annotators' covariances, by Lanczos's method, which never forms them."""
    vector = np.random.PCG64(SEED).random_raw(crowd.size) / 2.0**64 - 0.5
    basis, images = list[Floats](), list[Floats]()
    while len(basis) < _KRYLOV_STEPS and (length := np.linalg.norm(vector)) > 1e-8:
        basis.append(vector / length)
        totals = crowd.by_item(residuals * basis[-1].take(crowd.annotator))
        images.append(crowd.by_annotator(dot(residuals, totals.take(crowd.item, axis=1))))
        vector = images[-1] - np.array(basis) @ images[-1] @ basis
    direction: Floats = np.linalg.eigh(np.inner(basis, images))[1][:, -1] @ basis
    return direction


class _Sides:
    """Two sets of annotators, compared on the items that both voted on. `scores` are deviations of mean length 1."""

    def __init__(self, crowd: Crowd, scores: Floats, first: Bools, second: Bools) -> None:
        self.sides, self._crowd, self._scores = (first, second), crowd, scores
        side = np.select([first, second], [0, 1], 2)
        cell, items = side.take(crowd.annotator) * len(crowd.uids) + crowd.item, len(crowd.uids)
        votes = np.bincount(cell, minlength=3 * items).reshape(3, -1)[:2]
        squares = sums(cell, dot(scores, scores), 3 * items).reshape(3, -1)[:2]
        one, other, _ = sums(cell, scores, 3 * items).reshape(len(scores), 3, -1).swapaxes(0, 1)
        is_mixed = votes.all(axis=0)
        # Each item's pairs of votes, within the first side, within the second, and across.
        pairs = np.array([*(votes * (votes - 1)), votes.prod(axis=0)]) * is_mixed
        products = np.array([dot(one, one) - squares[0], dot(other, other) - squares[1], dot(one, other)]) * is_mixed
        self.correlations = ratio(products.sum(axis=1), pairs.sum(axis=1))
        self._influence = ratio(products - self.correlations[:, None] * pairs, pairs.sum(axis=1, keepdims=True))
        self._errors = np.linalg.norm(self._influence, axis=1)
        self._has_items = (pairs > 0).sum(axis=1).min() >= FEWEST_ITEMS

    def are_apart(self, most: float) -> bool:
        """Return whether the correlation across is at most this share of that within."""
        first, second, across = self.correlations
        return bool(self._has_items and min(first, second) > 0 and across <= most * math.sqrt(first * second))

    def are_camps(self, among: int) -> bool:
        """Return whether the sides are far apart, more surely than the best of all such choices would be by chance."""
        if not self.are_apart(_CAMP_RATIO):
            return False
        first, second, across = self.correlations
        within = _HABIT_RATIO * math.sqrt(first * second)
        error = np.linalg.norm(np.array([within / 2 / first, within / 2 / second, -1]) @ self._influence)
        choices = math.comb(among, min(int(side.sum()) for side in self.sides))
        surprise = math.log(choices) - math.log(LEVEL)
        needed = -NormalDist().inv_cdf(math.exp(-surprise)) if surprise < 700 else math.sqrt(2 * surprise)
        return bool(within - across > needed * error and (self.correlations[:2] > needed * self._errors[:2]).all())

    def divisions(self) -> list[Division]:
        figures = (self.correlations[:, None] + Z_95 * np.outer(self._errors, [0, -1, 1])).clip(-1, 1)
        return [Division(side, within, figures[2]) for side, within in zip(self.sides, figures[:2], strict=True)]


def _settled(crowd: Crowd, scores: Floats, members: Bools, is_first: Bools) -> _Sides:
    """Return the sides once each member has joined the one that they go with more.

    A member must clearly go with that side, and at least half as much as its members do with each other.
    """
    sides = _Sides(crowd, scores, members & is_first, members & ~is_first)
    for _ in range(5):
        if not sides.are_apart(_HABIT_RATIO):
            break
        closeness, goes_with = [], []
        for side, within in zip(sides.sides, sides.correlations[:2], strict=True):
            is_in = side.take(crowd.annotator)
            products = dot(scores, crowd.of_others(scores * is_in))
            total = crowd.by_annotator(products)
            closeness.append(ratio(total, crowd.by_annotator(crowd.of_others(is_in))) / math.sqrt(within))
            is_clear = total > Z_95 * np.sqrt(crowd.by_annotator(products**2))
            goes_with.append(is_clear & (closeness[-1] > math.sqrt(within) / 2))
        is_first = closeness[0] > closeness[1]
        first, second = members & is_first & goes_with[0], members & ~is_first & goes_with[1]
        if np.array_equal([first, second], sides.sides):
            break
        sides = _Sides(crowd, scores, first, second)
    return sides


def _first_splits(crowd: Crowd, scores: Floats, members: Bools) -> tuple[Bools, Bools]:
    """Return two splits to start from: by what is left once skill is allowed for, and by going with the rest."""
    total = crowd.by_item(scores).take(crowd.item, axis=1)
    products = crowd.by_annotator(dot(scores, total))
    along = products - crowd.by_annotator(dot(scores, scores))
    pairs = crowd.by_annotator(crowd.of_others(members.take(crowd.annotator))) * members
    skill = ratio(products, crowd.by_annotator(dot(total, total)))
    total *= skill.take(crowd.annotator)
    residuals = np.subtract(scores, total, out=total)  # in place, since these are the largest arrays
    residuals *= ratio(members, np.sqrt(crowd.by_annotator(dot(residuals, residuals)))).take(crowd.annotator)
    return _top_direction(crowd, residuals) > 0, along * pairs.sum() > pairs * along.sum() / 2


def _camps(crowd: Crowd, deviations: Floats, members: Bools) -> list[Division]:
    """Return the camps among some annotators, or none. Each camp is searched for camps in its turn."""
    if members.sum() < 4:
        return []
    mean_square = ratio(crowd.by_annotator(dot(deviations, deviations)), crowd.votes)
    scores = deviations * ratio(members & (mean_square > 1e-12), np.sqrt(mean_square)).take(crowd.annotator)
    for is_first in _first_splits(crowd, scores, members):
        if min((members & is_first).sum(), (members & ~is_first).sum()) < 2:
            continue
        if (sides := _settled(crowd, scores, members, is_first)).are_camps(int(members.sum())):
            return [camp for side in sides.divisions() for camp in _camps(crowd, deviations, side.members) or [side]]
    return []


def _may_be_minority(crowd: Crowd, deviations: Floats, strays: Bools, usual: float) -> Bools:
    """Return which of those who do not follow the crowd may follow each other, though too thinly to show as a camp.

    They are taken as a mixture of blind voters and a minority, whose correlation is some part of the `usual` one.
    """
    if strays.sum() < 2:
        return np.zeros_like(strays)
    among = _link(crowd, deviations, strays.astype(float).take(crowd.annotator))
    z = among.z[strays]
    due = np.array([0.5, 0.75, 1])[:, None] * usual * np.sqrt(among.items[strays] * len(deviations))
    share = np.linspace(0.05, 0.95, 10)[:, None, None]
    as_member = np.log(share) + z * due - due**2 / 2  # against a blind voter, as (shares, parts, strays)
    as_either = np.logaddexp(as_member, np.log(1 - share))
    best = np.unravel_index(as_either.sum(axis=2).argmax(), as_either.shape[:2])
    found = strays & (among.z > _CLEAR)
    if as_either[best].sum() > Z_95**2 / 2:
        found[strays] |= as_member[best] - as_either[best] > math.log(LEVEL)
    return found


def find_patterns(crowd: Crowd) -> tuple[list[Verdict], list[Division]]:
    """Return a verdict on each named annotator, and the camps, largest first."""
    is_tested = (crowd.shared >= FEWEST_ITEMS) & (np.arange(crowd.size) < len(crowd.names))
    deviations = _deviations(crowd)
    camps = _camps(crowd, deviations, is_tested)
    weight, usual = _weights(crowd, deviations)
    link = _link(crowd, deviations, weight)
    is_constant = crowd.annotator_counts.max(axis=0) >= _CONSTANT * crowd.votes
    in_camp = sum((camp.members for camp in camps), np.zeros(crowd.size)) > 0
    suspects = is_tested & ~in_camp & (link.z > -_CLEAR) & (link.z < Z_95)
    p = _p_of_readers(crowd, link, suspects & ~is_constant, is_tested)
    strays = (p < LEVEL) | (is_tested & (crowd.by_annotator(weight) < _STRAY * crowd.votes))
    p[_may_be_minority(crowd, deviations, strays, usual)] = 1
    p = np.minimum(p, _p_of_leaning(crowd, weight, suspects & is_constant))
    is_blind = _discoveries(p, int(is_tested.sum()))
    surely = min(NormalDist().inv_cdf(LEVEL / 2 / max(is_tested.sum(), 1)), -_CLEAR)
    cases: dict[Verdict, Bools] = {
        "camp": in_camp,
        "constant": is_blind & is_constant,
        "random": is_blind,
        "contrary": is_tested & (link.z < surely),
        "follows": (link.items >= FEWEST_ITEMS / 2) & (link.z >= _CLEAR),
    }
    verdicts = np.select(list(cases.values()), list(cases), "unknown")[:-1].tolist()
    return verdicts, sorted(camps, key=lambda camp: (-camp.members.sum(), camp.members.argmax()))
