"""The audit's experiments. Each returns its part of the JSON, and adds to the study the claims that it can test."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dnli_bench.audit import findings
from dnli_bench.audit.dataset import Dataset, Learner, LearningTask, Trial
from dnli_bench.audit.findings import Audit, Claim, Effect, claim_of_change, claim_of_gain, paired_effect
from dnli_bench.audit.recognition import TOP, folds, recognise, shuffled, shuffled_writers
from dnli_bench.data import Floats, Indices
from dnli_bench.io.messages import listed
from dnli_bench.reports.pages import render

FRACTIONS = (0.1, 0.2, 0.3)
MIN_HELD_OUT = 20
_FIRST_MULTI_RANK, _MULTI_SPLITS, _MULTI_SIZE = 20, 5, 5
_REPEATS = {"single": 3, "multi": 9}
_AUGMENTATION_REPEATS = 3


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A split that tests on the annotators of some `ranks`, counted from 0, and trains on all the others."""

    ranks: range
    test: Indices
    train: Indices

    @property
    def title(self) -> str:
        return ranks_title(self.ranks.start + 1, self.ranks.stop)


def ranks_title(first: int, last: int) -> str:
    """Return the name of a run of ranks that are counted from 1, such as "rank 3" or "ranks 21–25"."""
    return f"rank {first}" if first == last else f"ranks {first}–{last}"


def apart_from(taken: Indices, rows: Indices, together: Indices) -> Indices:
    """Return those of `rows` that share no number in `together` with any of `taken`, in rising order."""
    return np.sort(rows[~np.isin(together[rows], together[taken])])


def random_split(data: Dataset, like: Indices, *seed: int) -> tuple[Indices, Indices]:
    """Return train and test rows, as if the writers of the examples `like` had got their batches at random.

    The test side has as many examples of each stock prompt as they have. An annotator split cuts no batch, so a random
    split that did would measure that leak instead: where the last batch is cut to size, its rest is on neither side,
    unless nothing else would be left to train on.
    """
    batch, stock = data.grouping.batch, data.grouping.stock
    order, counts = shuffled(batch, np.arange(len(data)), *seed), np.unique(stock[like], return_counts=True)
    test = np.sort(np.concatenate([order[stock[order] == each][:count] for each, count in zip(*counts, strict=True)]))
    train = apart_from(test, order, batch)
    return train if len(train) else np.setdiff1d(order, test), test


def _held_out(data: Dataset, candidates: list[range], notes: list[str]) -> list[HeldOut]:
    """Return a split for each candidate range of ranks that is large enough, and add notes on the others."""
    splits, too_small = [], []
    for ranks in candidates:
        inside = (data.writers >= ranks.start) & (data.writers < ranks.stop)
        split = HeldOut(ranks, np.flatnonzero(inside), np.flatnonzero(~inside))
        if min(len(split.test), len(split.train)) < MIN_HELD_OUT:
            too_small.append(split.title)
            continue
        for index, name in enumerate(data.class_names):
            if index not in data.task.answers[split.train]:
                notes.append(f'Without {split.title}, the class "{name}" is missing from training: only they used it.')
        splits.append(split)
    if too_small:
        notes.append(f"Not held out, since one side would have under {MIN_HELD_OUT} examples: {listed(too_small)}.")
    return splits


def _multi_splits(data: Dataset, notes: list[str]) -> list[HeldOut]:
    """Return the splits that each hold out several annotators: as in the paper, ranks 21 to 45 in fives.

    With fewer annotators the groups start earlier, and then get smaller.
    """
    first, size, usable = _FIRST_MULTI_RANK, _MULTI_SIZE, len(data.annotators)
    if usable < first + _MULTI_SPLITS * size:
        usable = int((np.bincount(data.writers) >= 5).sum())
        first = max(TOP, usable - _MULTI_SPLITS * size)
        size = max(2, (usable - first) // _MULTI_SPLITS)
    groups = [range(start, start + size) for start in range(first, usable - size + 1, size)][:_MULTI_SPLITS]
    if not groups:
        notes.append("Beyond the top five, too few annotators wrote five examples or more for multi-annotator splits.")
    splits = _held_out(data, groups, notes)
    if splits and first != _FIRST_MULTI_RANK:
        notes.append(
            f"With {len(data.annotators)} annotators, the multi-annotator splits hold out "
            f"{ranks_title(splits[0].ranks.start + 1, splits[-1].ranks.stop)} in groups of {size}, not the paper's 21 "
            "to 45 in fives."
        )
    return splits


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
        singles = [range(rank, rank + 1) for rank in range(min(TOP, len(self.data.annotators)))]
        return {"single": _held_out(self.data, singles, self.notes), "multi": _multi_splits(self.data, self.notes)}

    def seeds(self, usual: int) -> range:
        """Return a seed for each repeat of an experiment, which has `usual` repeats unless the study caps them."""
        return range(self.seed, self.seed + min(usual, self.repeats or usual))

    def fold_runs(self, task: LearningTask) -> list[Trial]:
        """Return a run for each fold of a cross-validation."""
        parts = folds(self.data.grouping.group, self.seed, self.repeats)
        return [Trial(task, train, test, self.seed) for train, test in parts]

    def points(self, runs: list[Trial], what: str) -> list[Floats]:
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
    count = len(runs_without_id)
    without, with_id, with_shuffled = (np.concatenate(points[n * count : (n + 1) * count]) for n in range(3))
    tested = np.concatenate([run.test for run in runs_without_id])
    study.points_when_seen = np.full(len(data), np.nan)
    study.points_when_seen[tested] = without
    effect, control = (paired_effect(with_id - each, data.grouping.group[tested]) for each in (without, with_shuffled))
    # Any ID gives the learner more weights to fit, which can help or hurt. So the test is against shuffled IDs, and
    # the true ones must also beat having none.
    subject = "Telling the model who wrote an example"
    explanation = (
        f"The writer says something about the answer: true IDs beat shuffled ones by {control.value:.1f} points."
    )
    claim = claim_of_gain("id_feature", subject, effect, float(without.mean()), explanation)
    if effect.ci[0] > 0 >= control.ci[0]:
        text = f"{subject} adds {effect.value:.1f} points {effect.interval}, but not clearly more than shuffled IDs do."
        claim = replace(claim, if_noise=text)
    study.claims.append(replace(claim, p_value=control.p_value if min(control.value, effect.ci[0]) > 0 else 1.0))
    by_fold = [float(b.mean() - a.mean()) for a, b in zip(points[:count], points[count:], strict=False)]
    accuracies = {
        "without_id": float(without.mean()) / 100,
        "with_id": float(with_id.mean()) / 100,
        "with_shuffled_id": float(with_shuffled.mean()) / 100,
    }
    return accuracies | effect.to_dict() | {"sd": _sd(by_fold), "folds": count}


def recognition(study: Study) -> dict[str, Any] | None:
    """Test whether the top annotators can be recognised from their text. None means that there are no folds."""
    data = study.data
    found, count, used = recognise(data, study.learner, study.seed, study.repeats)
    if not found:
        return None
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
    return columns | {"chance": chance, "folds": count, "examples": used}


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
    runs = [Trial(data.task, split.train, split.test, seed) for seed in seeds]
    for seed in seeds:
        runs.append(Trial(data.task, *random_split(data, split.test, seed, split.ranks.start, split.ranks.stop), seed))
    points = study.points(runs, f"Holding out {split.title}")
    means = [float(each.mean()) for each in points]
    theirs, random = means[: len(seeds)], means[len(seeds) :]
    differences = [a - b for a, b in zip(theirs, random, strict=True)]
    luck = findings.sampling_variances(points, [data.grouping.group[run.test] for run in runs])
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


def generalisation(study: Study) -> dict[str, Any]:
    """Test whether a model does worse on annotators that it has not seen than on a random test set."""
    result: dict[str, Any] = {"means": {}}
    for kind, held in study.held_out.items():
        found = [_against_random(study, split, study.seeds(_REPEATS[kind])) for split in held]
        result[kind] = [row for row, _ in found]
        for split, (row, effect) in zip(held, found, strict=True):
            subject = f"Testing on unseen annotators ({split.title})"
            why = render("audit_explanation.txt", **row).strip()
            study.claims.append(claim_of_change("generalisation", subject, effect, 100 * row["random_accuracy"], why))
        if len(found) > 1:
            error = math.hypot(*(effect.error for _, effect in found)) / len(found)
            mean = Effect(statistics.mean(effect.value for _, effect in found), error)
            subject = f"On average over the {kind}-annotator splits, testing on unseen annotators"
            before = statistics.mean(100 * row["random_accuracy"] for row in result[kind])
            study.claims.append(claim_of_change("generalisation", subject, mean, before))
            result["means"][kind] = mean.to_dict()
    return result


def _augmented_runs(data: Dataset, split: HeldOut, seed: int) -> list[Trial]:
    """Return runs that move none, and then each of FRACTIONS, of the held-out examples into training.

    The test rows and the size of the training set are the same in all of them.
    """
    batch = data.grouping.batch
    theirs, others = shuffled(batch, split.test, seed, 1), shuffled(batch, split.train, seed, 2)
    moved = [round(fraction * len(theirs)) for fraction in (0, *FRACTIONS)]
    test = apart_from(theirs[: moved[-1]], theirs, batch)
    return [Trial(data.task, np.sort(np.concatenate([others[count:], theirs[:count]])), test, seed) for count in moved]


def _augmented(study: Study, split: HeldOut) -> tuple[Indices, Floats, list[float | None]] | None:
    """Return a split's tested examples, their points, and the standard deviation of each fraction's gain over repeats.

    The points are (examples, 1 + fractions), with nothing moved first. Each is a mean over the repeats that tested it.

    For a split that does not allow the experiment, the result is None, and the study gets a note.
    """
    if round(FRACTIONS[-1] * len(split.test)) > len(split.train):
        study.notes.append(
            f"Augmentation leaves out {split.title}: the others wrote too few examples to swap for theirs."
        )
        return None
    repeats = [_augmented_runs(study.data, split, seed) for seed in study.seeds(_AUGMENTATION_REPEATS)]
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


def run_audit(study: Study, chosen: Sequence[str]) -> Audit:
    """Run the chosen experiments, or all if none is chosen, and judge their claims. Coverage is always run."""
    wanted = {"coverage", *(chosen or EXPERIMENTS)}
    results = {name: experiment(study) if name in wanted else None for name, experiment in EXPERIMENTS.items()}
    judged = findings.judge(study.claims)
    top_share = float((study.data.writers < TOP).mean())
    verdict = findings.reach_verdict(judged, wanted, len(study.data), top_share)
    return Audit(study.data.name, study.learner.name, study.seed, results, judged, verdict, study.notes)


@dataclass
class _RecordingLearner:
    """A learner that trains nothing, and only keeps the runs that it is asked for."""

    name: str = ""
    runs: list[Trial] = field(default_factory=list)

    def predict(self, runs: Sequence[Trial], what: str) -> list[Indices]:
        self.runs += runs
        return [np.zeros(len(run.test), dtype=np.intp) for run in runs]


def planned_runs(study: Study, chosen: Sequence[str]) -> list[Trial]:
    """Return the trainings that `run_audit` would ask for, without making them."""
    recorder = _RecordingLearner()
    run_audit(replace(study, learner=recorder, notes=[], claims=[]), chosen)
    return recorder.runs
