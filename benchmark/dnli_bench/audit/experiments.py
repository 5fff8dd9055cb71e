"""The experiments. Each returns its part of the JSON, and adds the claims that it can test."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from dnli_bench.arrays import Floats, Indices
from dnli_bench.audit import splits
from dnli_bench.audit.dataset import Dataset
from dnli_bench.audit.findings import Claim, Effect, paired_effect
from dnli_bench.audit.learner import Learner, Problem, Run
from dnli_bench.audit.splits import TOP, HeldOut

FRACTIONS = (0.1, 0.2, 0.3)
_REPEATS = {"single": 3, "multi": 9}
_AUGMENTATION_REPEATS = 3


@dataclass
class Study:
    """`repeats` caps the folds and repeats of every experiment."""

    data: Dataset
    learner: Learner
    seed: int = 0
    repeats: int | None = None
    notes: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    @cached_property
    def held_out(self) -> dict[str, list[HeldOut]]:
        return {
            "single": splits.single_splits(self.data, self.notes),
            "multi": splits.multi_splits(self.data, self.notes),
        }

    def seeds(self, usual: int) -> range:
        return range(self.seed, self.seed + min(usual, self.repeats or usual))

    def fold_runs(self, problem: Problem) -> list[Run]:
        return [
            Run(problem, train, test, self.seed) for train, test in splits.folds(self.data, self.seed, self.repeats)
        ]

    def points(self, runs: list[Run], what: str) -> list[Floats]:
        """For each run, 100 where a test example was answered rightly and 0 where not."""
        answers = self.learner.predict(runs, what)
        return [100.0 * (found == run.problem.answers[run.test]) for run, found in zip(runs, answers, strict=True)]


def _sd(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def coverage(study: Study) -> dict[str, Any]:
    data = study.data
    shares = (np.bincount(data.writers) / len(data)).tolist()
    return {
        "examples": len(data),
        "annotators": len(shares),
        "top_shares": shares[:TOP],
        "top_annotators": list(data.annotators[:TOP]),
        "shares": shares,
    }


def id_feature(study: Study) -> dict[str, Any]:
    task = study.data.task
    plain, told = study.fold_runs(task), study.fold_runs(replace(task, writer_ids=study.data.writers))
    points = study.points(plain + told, "ID as a feature")
    without, with_id = np.concatenate(points[: len(plain)]), np.concatenate(points[len(plain) :])
    effect = paired_effect(with_id - without)
    study.claims.append(Claim.of("id_feature", "Telling the model who wrote an example", effect, bias_sign=1))
    by_fold = [float(b.mean() - a.mean()) for a, b in zip(points, points[len(plain) :], strict=False)]
    accuracies = {"without_id": float(without.mean()) / 100, "with_id": float(with_id.mean()) / 100}
    return accuracies | effect.to_dict() | {"sd": _sd(by_fold), "folds": len(plain)}


def _f1(truth: Indices, guess: Indices, writer: int, groups: Indices) -> tuple[float, list[float], float]:
    """F1, its bootstrap interval, and the p-value that it is no better than guessing."""
    is_theirs, is_named = truth == writer, guess == writer
    cells = np.array([(is_theirs & is_named).sum(), (is_theirs ^ is_named).sum(), (~is_theirs & ~is_named).sum()])
    hits, misses, _ = np.vstack([cells, np.random.default_rng(0).multinomial(len(truth), cells / len(truth), 1000)]).T
    scores = 2 * hits / np.maximum(2 * hits + misses, 1)
    # Examples on one premise are no independent evidence: the test takes one of each.
    one_each = np.unique(groups, return_index=True)[1]
    theirs, named = is_theirs[one_each], is_named[one_each]
    p_value = float(hypergeom.sf((theirs & named).sum() - 1, len(one_each), theirs.sum(), named.sum()))
    # A model that seldom names the writer can beat guessing in precision, and still fall short of it in F1.
    gain = Effect(float(scores[0] - is_theirs.mean()), float(scores[1:].std()))
    p_value = max(p_value, gain.p_value / 2 if gain.value > 0 else 1.0)
    return float(scores[0]), np.quantile(scores[1:], [0.025, 0.975]).tolist(), p_value


def recognition(study: Study) -> dict[str, Any]:
    data, task = study.data, study.data.task
    texts = (
        tuple((" ".join(q), " ; ".join(c)) for q, c in zip(task.texts, task.choices, strict=True))
        if task.choices
        else task.texts
    )
    runs = study.fold_runs(Problem(texts, None, np.minimum(data.writers, TOP), of_style=True))
    tested = np.concatenate([run.test for run in runs])
    guess = np.concatenate(study.learner.predict(runs, "Recognition"))
    if len(data.annotators) <= TOP:
        study.notes.append("Recognition has no class OTHER, since every annotator is among the top five.")
    result: dict[str, Any] = {"f1": [], "ci": [], "chance": [], "folds": len(runs)}
    for writer in range(min(TOP, len(data.annotators))):
        f1, (low, high), p_value = _f1(data.writers[tested], guess, writer, data.groups[tested])
        chance = float((data.writers == writer).mean())
        for key, value in (("f1", f1), ("ci", [low, high]), ("chance", chance)):
            result[key].append(value)
        figures = f"F1 {f1:.2f} (95% interval {low:.2f} to {high:.2f}), where guessing gives {chance:.2f}."
        who = f"The annotator of rank {writer + 1}"
        yes, no = f"{who} can be recognised from the text: {figures}", f"{who} is not clearly recognised: {figures}"
        study.claims.append(Claim("recognition", p_value, True, yes, no))
    return result


def _described(split: HeldOut, data: Dataset) -> dict[str, Any]:
    return {
        "ranks": [split.ranks.start + 1, split.ranks.stop],
        "examples": len(split.test),
        "share": len(split.test) / len(data),
    }


def _against_random(study: Study, split: HeldOut, seeds: range) -> tuple[dict[str, Any], Effect]:
    data, size = study.data, len(split.test)
    runs = [Run(data.task, split.train, split.test, seed) for seed in seeds]
    for seed in seeds:
        order = splits.shuffled(data, np.arange(len(data)), seed, split.ranks.start, split.ranks.stop)
        runs.append(Run(data.task, *splits.cut(order, 0, size), seed))
    means = [float(points.mean()) for points in study.points(runs, f"Holding out {split.title}")]
    theirs, random = means[: len(seeds)], means[len(seeds) :]
    differences, level = [a - b for a, b in zip(theirs, random, strict=True)], statistics.mean(means)
    # Repeats test the annotators on the same examples, so the luck of those examples does not average out.
    luck = max(level * (100 - level), 100.0) / size
    variance = luck + ((_sd(theirs) or 0) ** 2 + max(luck, (_sd(random) or 0) ** 2)) / len(seeds)
    effect = Effect(statistics.mean(differences), math.sqrt(variance))
    accuracies = {"accuracy": statistics.mean(theirs) / 100, "random_accuracy": statistics.mean(random) / 100}
    spread = {"sd": _sd(differences), "repeats": len(seeds)}
    return _described(split, data) | accuracies | effect.to_dict() | spread, effect


def generalisation(study: Study) -> dict[str, Any]:
    result = {}
    for kind, held in study.held_out.items():
        found = [_against_random(study, split, study.seeds(_REPEATS[kind])) for split in held]
        result[kind] = [row for row, _ in found]
        for split, (_, effect) in zip(held, found, strict=True):
            study.claims.append(
                Claim.of("generalisation", f"Testing on unseen annotators ({split.title})", effect, bias_sign=-1)
            )
        if len(found) > 1:
            error = math.hypot(*(effect.error for _, effect in found)) / len(found)
            mean = Effect(statistics.mean(effect.value for _, effect in found), error)
            subject = f"On average over the {kind}-annotator splits, testing on unseen annotators"
            study.claims.append(Claim.of("generalisation", subject, mean, bias_sign=-1))
    return result


def augmented_runs(data: Dataset, split: HeldOut, seed: int) -> list[Run]:
    """With none and with each of FRACTIONS moved into training. The test rows and the training size stay the same."""
    theirs, others = splits.shuffled(data, split.test, seed, 1), splits.shuffled(data, split.train, seed, 2)
    moved = [min(round(fraction * len(theirs)), len(others)) for fraction in (0, *FRACTIONS)]
    test = np.sort(theirs[moved[-1] :])
    return [Run(data.task, np.sort(np.concatenate([others[count:], theirs[:count]])), test, seed) for count in moved]


def augmentation(study: Study) -> dict[str, Any]:
    result: dict[str, Any] = {"fractions": list(FRACTIONS)}
    for kind, held in study.held_out.items():
        result[kind], by_example = [], []
        for split in held:
            repeats = [augmented_runs(study.data, split, seed) for seed in study.seeds(_AUGMENTATION_REPEATS)]
            points = iter(study.points([run for runs in repeats for run in runs], f"Augmenting {split.title}"))
            gains, total, times = [], np.zeros(len(study.data)), np.zeros(len(study.data))
            for runs in repeats:
                before, *after = (next(points) for _ in runs)
                gains.append([float(each.mean() - before.mean()) for each in after])
                total[runs[0].test] += after[-1] - before
                times[runs[0].test] += 1
            by_example.append(total[times > 0] / times[times > 0])
            columns = [list(column) for column in zip(*gains, strict=True)]
            result[kind].append(
                _described(split, study.data) | {"gain": [*map(statistics.mean, columns)], "sd": [*map(_sd, columns)]}
            )
        if by_example:
            subject = f"In the {kind}-annotator splits, moving 30% of the held-out examples into training"
            study.claims.append(
                Claim.of("augmentation", subject, paired_effect(np.concatenate(by_example)), bias_sign=1)
            )
    return result


EXPERIMENTS: dict[str, Callable[[Study], dict[str, Any]]] = {
    "coverage": coverage,
    "id_feature": id_feature,
    "recognition": recognition,
    "generalisation": generalisation,
    "augmentation": augmentation,
}
