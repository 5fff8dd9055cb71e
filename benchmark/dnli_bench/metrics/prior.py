"""What an item's true distribution may be, given its votes and those of all the other items.

The prior is a mixture of Dirichlets, with one component that leans to each label. It is fitted by EM, with the
fixed-point step of Minka's "Estimating a Dirichlet distribution". `counts` is always (distinct rows, labels), and
`items` says how many items have each of those rows.
"""

import numpy as np

from dnli_bench.data import Floats, Indices

MOST_LABELS = 128
"""Up to this many labels, each component has parameters of its own. Their number is the square of the labels'."""

# A component starts with this much on its own label, and this much shared among all. Three votes an item leave some
# doubt about the prior, and these values err about as often to either side of it.
_LEAN, _SPREAD = 2.5, 1.5
_MOST_ROUNDS = 300
_SMALL_GAIN = 5e-6  # in an item's log-likelihood, times its votes squared: with many votes, a rough prior will do


def _log_gamma(x: Floats) -> Floats:
    """Return ln Γ(x) less a constant, by Stirling's series at x + 3, since NumPy lacks the function."""
    y = x + 3
    return (y - 0.5) * np.log(y) - y + 1 / (12 * y) - np.log(x * (x + 1) * (x + 2))


def _digamma(x: Floats) -> Floats:
    """Return the derivative of `_log_gamma`."""
    y = x + 3
    return np.log(y) - 0.5 / y - 1 / (12 * y * y) - 1 / x - 1 / (x + 1) - 1 / (x + 2)


def _log_rising(alpha: Floats, count: Floats) -> tuple[Floats, Floats]:
    """Return ln Γ(α + count) − ln Γ(α), of which a Dirichlet's likelihood is made, and its derivative in α."""
    both = np.stack([alpha + count, np.broadcast_to(alpha, np.broadcast(alpha, count).shape)])
    value, slope = _log_gamma(both), _digamma(both)
    return value[0] - value[1], slope[0] - slope[1]


def _base_rates(counts: Floats, items: Floats) -> Floats:
    """Return how common each label is, with some room for those that nobody chose."""
    seen: Floats = items @ (counts > 0) + 1
    return seen / float(seen.sum())


def _free_mixture(counts: Floats, items: Floats, steps: Indices | None) -> tuple[Floats, Floats]:
    """Return each component's parameters, as (components, labels), and each row's chance of being from each.

    A component that few items speak for would fit their votes exactly, and so find no noise. Each is therefore drawn
    towards what all have in common: one value for a component's own label and one for the rest or, on a scale, one
    for each distance between two `steps`.
    """
    width, base = counts.shape[1], _base_rates(counts, items)
    distance = 1 - np.eye(width, dtype=np.intp) if steps is None else np.abs(steps[:, None] - steps)
    shape = np.where(distance == 0, 1.0, base)
    alpha = start = _SPREAD * base + _LEAN * np.eye(width)
    # A cell is a label with a count, and the rows' totals are one more label. Few cells are distinct.
    with_totals = np.column_stack([counts, counts.sum(axis=1)])
    row, column = np.nonzero(with_totals)
    cells, cell = np.unique(with_totals[row, column] * (width + 1) + column, return_inverse=True)
    count, label = np.divmod(cells, width + 1)
    signed = np.zeros((len(cells), len(counts)))
    signed[cell, row] = np.where(column < width, 1, -1)
    label_of_cell = np.eye(width + 1)[label.astype(int)]

    weights, previous = base, -np.inf
    small_gain = _SMALL_GAIN * float(items @ np.square(with_totals[:, -1]))
    for _ in range(_MOST_ROUNDS):
        value, slope = _log_rising(np.column_stack([alpha, alpha.sum(axis=1)])[:, label.astype(int)], count)
        log_joint = value @ signed + np.log(weights)[:, None]  # (components, rows)
        top = log_joint.max(axis=0)
        joint = np.exp(log_joint - top)
        chances = joint / joint.sum(axis=0)
        likelihood = float(items @ (top + np.log(joint.sum(axis=0))))
        if abs(likelihood - previous) < small_gain:
            break
        members, previous = chances * items, likelihood
        gradient = (slope * (members @ signed.T)) @ label_of_cell
        # Minka's step is `found / exposure`. One more item, which has the starting values, keeps them all above 0.
        found, exposure = alpha * gradient[:, :-1], -gradient[:, -1:]
        of_one_item = exposure.sum() / items.sum()
        all_found = np.bincount(distance.ravel(), (found + of_one_item * start / width).ravel())
        pooled = all_found / np.bincount(distance.ravel(), ((exposure + of_one_item / width) * shape).ravel())
        pull = 2 * width * of_one_item
        alpha = (found + pull * pooled[distance] * shape) / (exposure + pull)
        weights = (members.sum(axis=1) + 1) / (items.sum() + width)
    return alpha, chances.T


def _tied_mixture(counts: Floats, items: Floats) -> tuple[Floats, float, Floats]:
    """Fit components that differ only in which label they lean to, in time that grows as the votes do.

    Return the parameters that all share, what each adds to its own label, and each row's chance of being from each.
    """
    base, lean, spread = _base_rates(counts, items), _LEAN, _SPREAD
    row, label = np.nonzero(counts)
    cells, cell = np.unique(np.column_stack([base[label], counts[row, label]]), axis=0, return_inverse=True)
    rate, count, cell = cells[:, 0], cells[:, 1], cell.ravel()
    starts, totals = np.searchsorted(row, np.arange(len(counts))), counts.sum(axis=1)
    unvoted = np.maximum(1 - np.bincount(row, base[label]), 0)
    for _ in range(_MOST_ROUNDS):
        own, own_slope = _log_rising(spread * rate + lean, count)
        other, other_slope = _log_rising(spread * rate, count)
        log_odds = (own - other)[cell]  # against the components of labels that got no vote
        top = np.maximum.reduceat(log_odds, starts)
        joint = base[label] * np.exp(log_odds - top[row])
        evidence = np.bincount(row, joint) + unvoted * np.exp(-top)
        chance = joint / evidence[row]
        leaning, plain = np.bincount(cell, items[row] * chance), np.bincount(cell, items[row] * (1 - chance))
        exposure = float(items @ _log_rising(np.array(lean + spread), totals)[1])
        of_one_item = exposure / items.sum()
        found = lean * float(leaning @ own_slope), spread * float(rate @ (leaning * own_slope + plain * other_slope))
        lean = (found[0] + of_one_item * _LEAN) / (exposure + of_one_item)
        spread = (found[1] + of_one_item * _SPREAD) / (exposure + of_one_item)
    chances = np.outer(np.exp(-top) / evidence, base)
    chances[row, label] = chance
    return spread * base, lean, chances


def _draw_components(chances: Floats, rng: np.random.Generator) -> Indices:
    drawn: Indices = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
    return drawn


def draw_true_shares(counts: Floats, rows: Indices, items: Floats, steps: Indices | None) -> Floats:
    """Fit the prior, and return a seeded draw from the posterior of each of `rows`, as (len(rows), labels).

    `steps` is each label's step on a scale, if the labels are one.
    """
    rng = np.random.default_rng(0)
    if counts.shape[1] <= MOST_LABELS:
        alpha, chances = _free_mixture(counts, items, steps)
        posterior = counts[rows] + alpha[_draw_components(chances[rows], rng)]
    else:
        shared, lean, chances = _tied_mixture(counts, items)
        posterior = counts[rows] + shared
        posterior[np.arange(len(rows)), _draw_components(chances[rows], rng)] += lean
    drawn = rng.standard_gamma(posterior)
    shares: Floats = drawn / drawn.sum(axis=1, keepdims=True)
    return shares
