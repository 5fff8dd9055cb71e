"""Count how often each alarm fires on simulated files: sound ones, and ones with each fault."""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from dnli_bench.data import Floats
from dnli_bench.data.task import Inputs, Split, Task
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.systems import Submission
from dnli_bench.scoring.cautions import warnings_about

ALARMS = {
    "order": "label order looks wrong",
    "shifted": "and shifted",
    "unrelated": "no better than any others",
    "opposed": "are opposed to the gold",
    "floor": "floor",
    "too good": "too good to be true",
}
FAULTS: dict[str, Callable[[Floats, np.random.Generator], Floats]] = {
    "sound": lambda logits, rng: logits,
    "constant": lambda logits, rng: logits.mean(axis=0) + 0.01 * rng.normal(size=logits.shape),
    "labels moved": lambda logits, rng: np.roll(logits, 1, axis=1),
    "rows shifted": lambda logits, rng: np.roll(logits, 1, axis=0),
    "rows shuffled": lambda logits, rng: rng.permutation(logits),
    "negated": lambda logits, rng: -logits,
}


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    probs: Floats = weights / weights.sum(axis=1, keepdims=True)
    return probs


def alarms_on_one_file(rng: np.random.Generator, labels: int, items: int, fault: str) -> list[str]:
    """Simulate one gold and one run with a fault, and return the names of the alarms that fire.

    The gold has uneven base rates and 3 to 100 votes an item. The model is biased and miscalibrated, and has at most as
    much noise as signal.
    """
    base, signal = rng.normal(0, rng.uniform(0, 1), labels), rng.normal(0, rng.uniform(1.5, 3), (items, labels))
    votes = int(rng.choice([3, 5, 10, 100]))
    human = rng.multinomial(votes, _softmax(base + signal)) / votes
    noise = rng.normal(0, rng.uniform(0.5, 1) * signal.std(), signal.shape)
    logits = rng.uniform(0.3, 1.2) * (base + rng.normal(0, 0.5, labels) + signal + noise)
    probs = _softmax(FAULTS[fault](logits, rng))
    inputs = Inputs(tuple(map(str, range(labels))), (), ((),) * items)
    gold = Split(tuple(map(str, range(items))), inputs, human, human.argmax(axis=1), None, np.full(items, float(votes)))
    aligned = Aligned(Task("custom", gold, 0, ""), probs, np.ones(items, dtype=bool))
    said = " ".join(warnings_about(Submission("simulated", "test", {"custom": aligned}, ())))
    return [name for name, words in ALARMS.items() if words in said]


def count_alarms(labels: int, sizes: Iterable[int], fault: str, files: int) -> Counter[str]:
    """Return how often each alarm fires on so many simulated files, which take the `sizes` in turn."""
    rng = np.random.default_rng([labels, list(FAULTS).index(fault)])
    items = itertools.islice(itertools.cycle(sizes), files)
    return Counter(name for size in items for name in alarms_on_one_file(rng, labels, size, fault))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=300, help="for each number of labels and each fault")
    parser.add_argument("--items", type=int, nargs="+", default=[20, 100, 500], help="the files take these in turn")
    parser.add_argument("--fault", nargs="+", choices=list(FAULTS), default=list(FAULTS))
    arguments = parser.parse_args()
    print(f"{'file':<14}{'labels':>7}" + "".join(f"{name:>11}" for name in ALARMS))
    for fault, labels in itertools.product(arguments.fault, (2, 3, 5, 20, 100)):
        fired = count_alarms(labels, arguments.items, fault, arguments.files)
        print(f"{fault:<14}{labels:>7}" + "".join(f"{fired[name] / arguments.files:>11.1%}" for name in ALARMS))


if __name__ == "__main__":
    main()
