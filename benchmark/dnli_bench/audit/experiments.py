"""Turning measured effects into sentences. Nothing is claimed unless it stands out among all the audit's tests.

The audit's experiments. Each returns its part of the JSON, and adds to the study the claims that it can test.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dnli_bench.audit import recognition as splits
from dnli_bench.audit.dataset import Dataset, Learner, LearningTask, Run, shuffled_writers
from dnli_bench.audit.recognition import TOP, Effect, HeldOut, paired_effect, recognise, sampling_variances
from dnli_bench.data import Floats, Indices
from dnli_bench.metrics.statistics import holm

LEVEL = 0.01
LARGE_EFFECT = 10.0
"""The change in accuracy points that an all-clear rules out. A test that could show it is of use at any accuracy."""


@dataclass(frozen=True)
class Claim:
    """One test, with its sentence for either result. The `explanation` holds if the effect is real.

    `smallest_detectable` gives the least effect that the test would find at a level of significance.
    """

    experiment: str
    p_value: float
    points_to_bias: bool
    if_real: str
    if_noise: str
    smallest_detectable: Callable[[float], float]
    largest_possible: float
    explanation: str | None = None


def _interval(effect: Effect) -> str:
    return "(95% interval {:+.1f} to {:+.1f})".format(*effect.ci)


def claim_of_change(
    experiment: str, subject: str, effect: Effect, before: float, explanation: str | None = None
) -> Claim:
    """Return the claim that accuracy moves either way from `before`, in points. A loss points to bias."""
    low, high = effect.ci
    doubt = ", which could be chance among this many tests" if low * high > 0 else ""
    return Claim(
        experiment,
        effect.p_value,
        effect.value < 0,
        f"{subject} {'raises' if effect.value > 0 else 'lowers'} accuracy by {abs(effect.value):.1f} points "
        f"{_interval(effect)}.",
        f"{subject} has no clear effect: {effect.value:+.1f} points {_interval(effect)}{doubt}.",
        effect.smallest_detectable,
        max(before, LARGE_EFFECT),
        explanation,
    )


def claim_of_gain(
    experiment: str, subject: str, effect: Effect, before: float, explanation: str | None = None
) -> Claim:
    """Return the claim that accuracy rises from `before`, which points to bias.

    A loss says only that the learner fitted noise, so it is never a finding.
    """
    claim = replace(
        claim_of_change(experiment, subject, effect, before, explanation),
        largest_possible=max(100 - before, LARGE_EFFECT),
    )
    if effect.value > 0:
        return replace(claim, points_to_bias=True)
    text = f"{subject} shows no gain: {effect.value:+.1f} points {_interval(effect)}."
    return replace(claim, p_value=1.0, points_to_bias=False, if_real=text, if_noise=text)


@dataclass(frozen=True)
class Finding:
    """A claim that has been judged among all the audit's tests.

    It is `clear` if it stands out from the noise, and shows `bias` if it is clear and in the direction that annotator
    bias predicts. `smallest_effect` is the least that this test would find four times in five: in F1 above that of
    shuffled writers for recognition, else in accuracy points. It is None if no effect that is possible would be found.
    """

    experiment: str
    text: str
    p_holm: float
    clear: bool
    bias: bool
    smallest_effect: float | None
    explanation: str | None


def judge(claims: list[Claim]) -> list[Finding]:
    """Return a finding for each claim, after Holm's correction over all of them."""
    findings = []
    for claim, p_holm in zip(claims, holm([claim.p_value for claim in claims]), strict=True):
        clear = p_holm < LEVEL
        text, explanation = (claim.if_real, claim.explanation) if clear else (claim.if_noise, None)
        smallest = claim.smallest_detectable(LEVEL / len(claims))
        possible = smallest if smallest < claim.largest_possible else None
        findings.append(
            Finding(claim.experiment, text, p_holm, clear, clear and claim.points_to_bias, possible, explanation)
        )
    return findings


FRACTIONS = (0.1, 0.2, 0.3)
_REPEATS = {"single": 3, "multi": 9}
_AUGMENTATION_REPEATS = 3
_ID_EXPLAINED = "What points to the answer differs from writer to writer: true IDs beat shuffled ones by {:.1f} points."


@dataclass
class Study:
    """The data and the learner that all experiments share, and the notes and claims that they have made so far.

    `repeats` caps the folds and repeats of every experiment. `points_when_seen` has each example's points with its
    writer in training, once an experiment has measured them.
    """

    data: Dataset
    learner: Learner
    seed: int = 0
    repeats: int | None = None
    notes: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    points_when_seen: Floats | None = None

    @cached_property
    def held_out(self) -> dict[str, list[HeldOut]]:
        """The splits that hold out one annotator ("single") and those that hold out several ("multi")."""
        return {
            "single": splits.single_splits(self.data, self.notes),
            "multi": splits.multi_splits(self.data, self.notes),
        }

    def seeds(self, usual: int) -> range:
        """Return a seed for each repeat of an experiment, which has `usual` repeats unless the study caps them."""
        return range(self.seed, self.seed + min(usual, self.repeats or usual))

    def fold_runs(self, task: LearningTask) -> list[Run]:
        """Return a run for each fold of a cross-validation."""
        folds = splits.folds(self.data.grouping.group, self.seed, self.repeats)
        return [Run(task, train, test, self.seed) for train, test in folds]

    def points(self, runs: list[Run], what: str) -> list[Floats]:
        """Train each run, and return its points: 100 for a test example that it answers rightly, and else 0."""
        answers = self.learner.predict(runs, what)
        return [100.0 * (found == run.task.answers[run.test]) for run, found in zip(runs, answers, strict=True)]


def _sd(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def coverage(study: Study) -> dict[str, Any]:
    """Measure how much of the data each annotator wrote."""
    data = study.data
    shares = (np.bincount(data.writers) / len(data)).tolist()
    return {
        "examples": len(data),
        "annotators": len(shares),
        "top_shares": shares[:TOP],
        "top_annotators": list(data.annotators[:TOP]),
        "shares": shares,
    }


def id_feature(study: Study) -> dict[str, Any] | None:
    """Test whether a model gains from being told who wrote each example. None means that there are no folds."""
    data, task = study.data, study.data.task
    if not (runs_without_id := study.fold_runs(task)):
        return None
    shuffle = shuffled_writers(data.grouping, data.writers, 1, np.random.PCG64(study.seed))[0][data.grouping.batch]
    runs_with_id = study.fold_runs(replace(task, writer_ids=data.writers))
    runs_with_shuffled = study.fold_runs(replace(task, writer_ids=shuffle))
    points = study.points(runs_without_id + runs_with_id + runs_with_shuffled, "ID as a feature")
    folds = len(runs_without_id)
    without, with_id, with_shuffled = (np.concatenate(points[n * folds : (n + 1) * folds]) for n in range(3))
    tested = np.concatenate([run.test for run in runs_without_id])
    study.points_when_seen = np.full(len(data), np.nan)
    study.points_when_seen[tested] = without
    effect, control = (paired_effect(with_id - each, data.grouping.group[tested]) for each in (without, with_shuffled))
    # Any ID gives the learner more weights to fit, which can help or hurt. So the test is against shuffled IDs, and
    # the true ones must also beat having none.
    subject, explanation = "Telling the model who wrote an example", _ID_EXPLAINED.format(control.value)
    claim = claim_of_gain("id_feature", subject, effect, float(without.mean()), explanation)
    study.claims.append(replace(claim, p_value=control.p_value if min(control.value, effect.ci[0]) > 0 else 1.0))
    by_fold = [float(b.mean() - a.mean()) for a, b in zip(points[:folds], points[folds:], strict=False)]
    accuracies = {
        "without_id": float(without.mean()) / 100,
        "with_id": float(with_id.mean()) / 100,
        "with_shuffled_id": float(with_shuffled.mean()) / 100,
    }
    return accuracies | effect.to_dict() | {"sd": _sd(by_fold), "folds": folds}


def recognition(study: Study) -> dict[str, Any] | None:
    """Test whether the top annotators can be recognised from their text. None means that there are no folds."""
    data = study.data
    found, folds, used = recognise(data, study.learner, study.seed, study.repeats)
    if not found:
        return None
    if len(data.annotators) <= TOP:
        study.notes.append("Recognition has no class OTHER, since every annotator is among the top five.")
    if used < len(data):
        study.notes.append(f"Recognition used a sample of {used:,} examples, weighted back to the writers' shares.")
    for rank, each in enumerate(found, 1):
        figures = (
            f"F1 {each.f1:.2f} (95% interval {each.ci[0]:.2f} to {each.ci[1]:.2f}), where shuffled writers give "
            f"{each.shuffled_f1:.2f}."
        )
        who = f"The annotator of rank {rank}"
        yes, no = f"{who} can be recognised from the text: {figures}", f"{who} is not clearly recognised: {figures}"
        study.claims.append(
            Claim("recognition", each.p_value, True, yes, no, each.smallest_detectable, 1 - each.shuffled_f1)
        )
    columns = {
        key: [getattr(each, key) for each in found] for key in ("f1", "ci", "shuffled_f1", "p_value", "shuffles")
    }
    chance = (np.bincount(data.writers)[:TOP] / len(data)).tolist()
    return columns | {"chance": chance, "folds": folds, "examples": used}


def _split_data(split: HeldOut, data: Dataset) -> dict[str, Any]:
    """Return what the JSON says of a split itself: the ranks that it holds out, and how much they wrote."""
    return {
        "ranks": [split.ranks.start + 1, split.ranks.stop],
        "examples": len(split.test),
        "share": len(split.test) / len(data),
    }


def _against_random(study: Study, split: HeldOut, seeds: range) -> tuple[dict[str, Any], Effect]:
    """Compare the accuracy on held-out annotators with that on random test sets of the same size.

    The result is the split's row of the JSON, and the difference as an effect.
    """
    data = study.data
    runs = [Run(data.task, split.train, split.test, seed) for seed in seeds]
    runs += [
        Run(data.task, *splits.random_split(data, split.test, seed, split.ranks.start, split.ranks.stop), seed)
        for seed in seeds
    ]
    points = study.points(runs, f"Holding out {split.title}")
    means = [float(each.mean()) for each in points]
    theirs, random = means[: len(seeds)], means[len(seeds) :]
    differences = [a - b for a, b in zip(theirs, random, strict=True)]
    luck = sampling_variances(points, [data.grouping.group[run.test] for run in runs])
    of_random = max(statistics.mean(luck[len(seeds) :]), (_sd(random) or 0) ** 2)
    # Repeats test the annotators on the same examples, so the luck of those examples does not average out.
    variance = luck[0] + ((_sd(theirs) or 0) ** 2 + of_random) / len(seeds)
    effect = Effect(statistics.mean(differences), math.sqrt(variance))
    seen = None if study.points_when_seen is None else float(study.points_when_seen[split.test].mean()) / 100
    accuracies = {
        "accuracy": statistics.mean(theirs) / 100,
        "random_accuracy": statistics.mean(random) / 100,
        "seen_accuracy": None if seen is None or math.isnan(seen) else seen,
    }
    spread = {"sd": _sd(differences), "repeats": len(seeds)}
    return _split_data(split, data) | accuracies | effect.to_dict() | spread, effect


def _explanation(row: dict[str, Any]) -> str:
    """Return a sentence on why held-out writers score otherwise than a random test set."""
    unseen, random, seen = row["accuracy"], row["random_accuracy"], row["seen_accuracy"]
    if unseen > random:
        return (
            f"Their examples are simply easier: a model that never saw this writing gets {unseen:.1%} of them right, "
            f"against {random:.1%} of a random sample. This is no sign that the model learned them, but a test set "
            "with more of their work will look easier."
        )
    if seen is None:
        return "Either the model relies on habits that these writers do not share, or their examples are harder."
    figures = f"{unseen:.1%} unseen, {seen:.1%} with their other examples in training, {random:.1%} on a random sample"
    if seen - unseen < (random - unseen) / 2:
        return f"Their examples are mostly just harder, since seeing their work closes little of the gap: {figures}."
    return f"The model does well on them only once it has seen their work: {figures}."


def generalisation(study: Study) -> dict[str, Any]:
    """Test whether a model does worse on annotators that it has not seen than on a random test set."""
    result: dict[str, Any] = {"means": {}}
    for kind, held in study.held_out.items():
        found = [_against_random(study, split, study.seeds(_REPEATS[kind])) for split in held]
        result[kind] = [row for row, _ in found]
        for split, (row, effect) in zip(held, found, strict=True):
            subject = f"Testing on unseen annotators ({split.title})"
            study.claims.append(
                claim_of_change("generalisation", subject, effect, 100 * row["random_accuracy"], _explanation(row))
            )
        if len(found) > 1:
            error = math.hypot(*(effect.error for _, effect in found)) / len(found)
            mean = Effect(statistics.mean(effect.value for _, effect in found), error)
            subject = f"On average over the {kind}-annotator splits, testing on unseen annotators"
            before = statistics.mean(100 * row["random_accuracy"] for row in result[kind])
            study.claims.append(claim_of_change("generalisation", subject, mean, before))
            result["means"][kind] = mean.to_dict()
    return result


def augmented_runs(data: Dataset, split: HeldOut, seed: int) -> list[Run]:
    """Return runs that move none, and then each of FRACTIONS, of the held-out examples into training.

    The test rows and the size of the training set are the same in all of them.
    """
    batch = data.grouping.batch
    theirs, others = splits.shuffled(batch, split.test, seed, 1), splits.shuffled(batch, split.train, seed, 2)
    moved = [min(round(fraction * len(theirs)), len(others)) for fraction in (0, *FRACTIONS)]
    test = splits.apart_from(theirs[: moved[-1]], theirs, batch)
    return [Run(data.task, np.sort(np.concatenate([others[count:], theirs[:count]])), test, seed) for count in moved]


def _augmented(study: Study, split: HeldOut) -> tuple[Indices, Floats, list[float | None]] | None:
    """Return a split's tested examples, their points, and the standard deviation of each fraction's gain over repeats.

    The points are (examples, 1 + fractions), with nothing moved first. Each is a mean over the repeats that tested it.

    If no repeat has an example to test, the result is None, and the study gets a note.
    """
    repeats = [augmented_runs(study.data, split, seed) for seed in study.seeds(_AUGMENTATION_REPEATS)]
    if not (repeats := [runs for runs in repeats if len(runs[0].test)]):
        study.notes.append(f"Augmentation leaves out {split.title}: too few of their examples differ in premise.")
        return None
    points = iter(study.points([run for runs in repeats for run in runs], f"Augmenting {split.title}"))
    total, times, gains = np.zeros((len(study.data), 1 + len(FRACTIONS))), np.zeros(len(study.data)), []
    for runs in repeats:
        table = np.column_stack([next(points) for _ in runs])
        total[runs[0].test] += table
        times[runs[0].test] += 1
        gains.append(_gains(table))
    tested = np.flatnonzero(times)
    return tested, total[tested] / times[tested, None], [_sd(list(column)) for column in zip(*gains, strict=True)]


def _gains(points: Floats) -> list[float]:
    """Return the mean gain of each column of `points` over the first column."""
    return [float(gain) for gain in (points[:, 1:] - points[:, :1]).mean(axis=0)]


def augmentation(study: Study) -> dict[str, Any]:
    """Test whether a model gains on held-out annotators once some of their examples move into training.

    Every figure is a mean over tested examples, so the figure for a kind of split lies among those of its splits.
    """
    result: dict[str, Any] = {"fractions": list(FRACTIONS), "means": {}}
    for kind, held in study.held_out.items():
        found = [(split, *each) for split in held if (each := _augmented(study, split))]
        result[kind] = [
            _split_data(split, study.data) | {"gain": _gains(points), "sd": sd} for split, _, points, sd in found
        ]
        if found:
            tested, points = np.concatenate([each[1] for each in found]), np.concatenate([each[2] for each in found])
            effect = paired_effect(points[:, -1] - points[:, 0], study.data.grouping.group[tested])
            subject = f"Over all {kind}-annotator splits, moving 30% of the held-out examples into training"
            study.claims.append(claim_of_gain("augmentation", subject, effect, float(points[:, 0].mean())))
            result["means"][kind] = {"gain": _gains(points), "ci": effect.ci}
    return result


EXPERIMENTS: dict[str, Callable[[Study], dict[str, Any] | None]] = {
    "coverage": coverage,
    "id_feature": id_feature,
    "recognition": recognition,
    "generalisation": generalisation,
    "augmentation": augmentation,
}
