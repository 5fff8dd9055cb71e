"""Hold the vote noise, and the plan for more votes, against what true distributions really score.

A few votes are drawn from known distributions: ChaosNLI's shares of 100 votes, and invented sets of other shapes. The
script fails if an estimate of JSD is more than 15% off, except on the sets of a few dozen items, where luck
alone moves the true figure by as much.
"""

import argparse
import sys
from collections.abc import Callable

import numpy as np

import dnli_bench
from dnli_bench.data import Floats
from dnli_bench.data.task import Inputs, Split
from dnli_bench.metrics.agreement import noise_on, plan_votes
from dnli_bench.metrics.catalogue import most_probable, per_item_values

TOLERANCE = 0.15
SHOWN = ("jsd", "kl", "accuracy", "wasserstein")


def normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares


def on_a_scale(rng: np.random.Generator, items: int, steps: int) -> Floats:
    """Return bell curves with various centres and widths."""
    centre, width = rng.uniform(0, steps - 1, (items, 1)), rng.uniform(0.08, 0.24, (items, 1)) * steps
    weights = np.exp(-0.5 * np.square((np.arange(steps) - centre) / width))
    return normalised(weights)


def with_many_labels(rng: np.random.Generator, items: int, labels: int) -> Floats:
    """Return distributions with one likely label each, and the rest spread thinly over the others."""
    alpha = np.full((items, labels), 2 / labels)
    alpha[np.arange(items), rng.integers(labels, size=items)] += 5
    weights = rng.standard_gamma(alpha)
    return normalised(weights)


SETS: dict[str, Callable[[np.random.Generator], Floats]] = {
    "chaosnli-s": lambda rng: dnli_bench.load_task("chaosnli-s").full.human,
    "chaosnli-m": lambda rng: dnli_bench.load_task("chaosnli-m").full.human,
    "chaosnli-alpha": lambda rng: dnli_bench.load_task("chaosnli-alpha").full.human,
    "skewed binary": lambda rng: rng.dirichlet([0.4, 3], 1500),
    "5-point scale": lambda rng: on_a_scale(rng, 1500, 5),
    "11-point scale, 50 items": lambda rng: on_a_scale(rng, 50, 11),
    "3 labels, 30 items": lambda rng: rng.dirichlet([1, 1, 0.5], 30),
    "100 labels, 60 items": lambda rng: with_many_labels(rng, 60, 100),
    "1,000 labels": lambda rng: with_many_labels(rng, 1000, 1000),
}


def voted(truth: Floats, votes: int, is_scale: bool, rng: np.random.Generator) -> Split:
    """Return gold with so many votes an item, drawn from the true distributions."""
    shares, (items, width) = rng.multinomial(votes, truth) / votes, truth.shape
    return Split(
        tuple(map(str, range(items))),
        Inputs(tuple(map(str, range(width))), (), ((),) * items),
        shares,
        shares.argmax(axis=1),
        vote_totals=np.full(items, float(votes)),
        kind="ordinal" if is_scale else "categorical",
        scale=tuple(range(width)) if is_scale else None,
        right=most_probable(shares),
    )


def true_figures(gold: Split, truth: Floats) -> dict[str, float]:
    """Return what the true distributions score against the gold, and how often its majority is the true one."""
    found = {key: float(values.mean()) for key, values in per_item_values(gold, truth, keys=SHOWN).items()}
    is_top = most_probable(gold.human)
    return found | {"majority": float(((is_top & most_probable(truth)).sum(axis=1) / is_top.sum(axis=1)).mean())}


def one_trial(name: str, seed: int) -> dict[str, dict[str, tuple[float, float]]]:
    """Return the true and the estimated figures, by case and then by metric."""
    rng, is_scale = np.random.default_rng(seed), "scale" in name
    truth, found = SETS[name](rng), {}
    golds = {votes: voted(truth, votes, is_scale, rng) for votes in (3, 5, 10)}
    for votes, gold in golds.items():
        real, noise = true_figures(gold, truth), noise_on(gold, SHOWN) or {}
        found[f"{votes} votes"] = {key: (real[key], value) for key, value in noise.items()}
    for votes, plan in (plan_votes(golds[5], (10, 20)) or {}).items():
        real = true_figures(voted(truth, votes, is_scale, rng), truth)
        planned = plan["vote_noise"] | {"majority": plan["true_majority"]}
        found[f"{votes}, from 5"] = {key: (value, planned[key]) for key, value in real.items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--seeds", type=int, default=5, help="each figure is the mean of so many trials")
    arguments, worst = parser.parse_args(), 0.0
    print("Each pair is the truth / the estimate. In brackets: the error in JSD, and that of the worst trial.")
    for name in arguments.set:
        trials = [one_trial(name, seed) for seed in range(arguments.seeds)]
        print(f"\n{name}")
        for case, figures in trials[0].items():
            means = {key: np.mean([trial[case][key] for trial in trials], axis=0) for key in figures}
            error = means["jsd"][1] / means["jsd"][0] - 1
            largest = max((trial[case]["jsd"][1] / trial[case]["jsd"][0] - 1 for trial in trials), key=abs)
            pairs = "  ".join(f"{key} {real:.3f} / {estimate:.3f}" for key, (real, estimate) in means.items())
            print(f"  {case:<11} ({error:+4.0%}, {largest:+4.0%})  {pairs}")
            if not name.endswith("items"):
                worst = max(worst, abs(error))
    if worst > TOLERANCE:
        sys.exit(f"An estimate is {worst:.0%} off.")


if __name__ == "__main__":
    main()
