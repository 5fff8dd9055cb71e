"""Whether judges can stand in for the annotators, and the `Judgement` that results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dnli_bench.data import Floats, Indices, PerItem
from dnli_bench.data.multi_label import check_one_label
from dnli_bench.data.task import Split, Task
from dnli_bench.io.errors import UsageError
from dnli_bench.io.install import __version__
from dnli_bench.io.messages import counted, one_line, quoted
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.alt_test import (
    ITEMS_NEEDED,
    AltTest,
    alt_test,
    judge_disagreement,
    judge_kappa,
    label_distances,
    people_disagreement,
    people_kappa,
    what_the_test_lacks,
)
from dnli_bench.metrics.catalogue import Measure, most_probable
from dnli_bench.metrics.statistics import LEVEL, RESAMPLES, SEED, bootstrap_weights, interval
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.rows import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.systems import Run, System, TaskChoice, TaskLoader, open_submission
from dnli_bench.scoring.cautions import attributed, mismatch_warning, seen_votes_warning, track_that_saw_the_votes
from dnli_bench.scoring.comparison import level_with_best, p_value
from dnli_bench.scoring.scores import Estimate
from dnli_bench.scoring.slices import By, slicing_for

_NO_EPSILON = "The test needs --epsilon: 0.2 for experts, 0.15 for skilled annotators, or 0.1 for crowd workers."


@dataclass(frozen=True)
class LabelFigures:
    """How often a label is given, and how often the people who gave it are agreed with (None if nobody did)."""

    share: float
    agreement: float | None


@dataclass(frozen=True)
class Miss:
    """An item on which all `votes` are for the label `people`, and the `judge` chose other labels, or none."""

    uid: str
    votes: int
    people: str
    judge: tuple[str, ...]


@dataclass(frozen=True)
class Standing:
    """How close a judge, the constant judge or an annotator is to people's votes.

    Attributes:
        n: The number of items, which is the same for all.
        agreement: How often a vote on the same item has the same label.
        rmse: On a scale, the root of the mean squared distance to such a vote, in steps. Otherwise None.
        kappa: The agreement beyond chance, weighted on a scale, or None if chance always agrees.
        alt_test: The result of the alternative annotator test, or None if it was not run.
        labels: Each label's `LabelFigures`.
        slices: The agreement on each slice, by its name.
    """

    n: int
    agreement: Estimate
    rmse: Estimate | None
    kappa: float | None
    alt_test: AltTest | None
    labels: Mapping[str, LabelFigures]
    slices: Mapping[str, Estimate]


@dataclass(frozen=True)
class JudgeStanding(Standing):
    """A judge's `Standing`, with its verdict.

    Attributes:
        verdict: A sentence on whether the judge can stand in, and why.
        recommended: Whether it passes the test and also beats the constant judge.
        beats_constant: Whether it is closer to the votes than the constant judge, by more than chance.
        level_with_best: Whether it is the closest of the judges, or within chance of that one.
        missing: The number of items that it has no row for.
        unusable: The number of items whose row gives no label, or favours none.
        tied: The number of items on which some, but not all, labels tie for its first choice.
        misses: The items on which people all agree and it does not, those with most votes first.
    """

    verdict: str
    recommended: bool
    beats_constant: bool
    level_with_best: bool
    missing: int
    unusable: int
    tied: int
    misses: tuple[Miss, ...]


@dataclass(frozen=True)
class Judgement:
    """The judges beside people and the constant judge, as `judge` returns them.

    Attributes:
        signature: A line that says how the figures were computed.
        epsilon: The lead that an annotator is allowed over a judge, or None if none was given.
        judges: Each judge's figures and verdict, by its name, from the closest to the votes.
        people: The figures of an annotator against the others, or None if too few items have two votes.
        constant: The figures of the best judge that always gives one label.
        constant_label: That label.
        people_beat_constant: Whether annotators are closer to each other than that judge is, by more than chance.
        why_no_test: What the test lacks, or None if it was run.
        single_votes: The number of items that were left out for having one vote.
        unanimous: The number of items with several votes that are all the same.
        by: What the items were sliced by, or None.
        slices: The number of items in each slice.
        warnings: The reasons, if any, why a figure is likely to mislead.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> result = dnli_bench.judge({"lazy": dict.fromkeys(task.test.uids, "neutral")}, task)
    >>> result.judges["lazy"].beats_constant, result.constant.n
    (False, 40)
    """

    signature: str
    epsilon: float | None
    judges: Mapping[str, JudgeStanding]
    people: Standing | None
    constant: Standing
    constant_label: str
    people_beat_constant: bool | None
    why_no_test: str | None
    single_votes: int
    unanimous: int
    by: str | None
    slices: Mapping[str, int]
    warnings: tuple[str, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the judgement as plain data.

        Returns:
            The dictionary that `judge --format json` prints.

        >>> import dnli_bench
        >>> dnli_bench.judge({"even": [[0.5, 0.3, 0.2]] * 40}, "demo").to_dict()["judges"]["even"]["n"]
        40
        """
        found = asdict(self, dict_factory=_as_json)
        found["constant"] = {"label": found.pop("constant_label"), **found["constant"]}
        return {"format": 1, **found}


def _as_json(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dataclass's fields with lists for tuples, and without an estimate's spread over runs."""
    return {key: list(value) if isinstance(value, tuple) else value for key, value in fields if key != "sd"}


def _measure(values: PerItem) -> Measure:
    """Return the mean of the items' values, with its bootstrap."""
    replicates = np.concatenate([weights @ values for weights in bootstrap_weights(len(values))]) / len(values)
    return Measure(float(values.mean()), values, replicates)


def _estimate(measure: Measure) -> Estimate:
    return Estimate(measure.value, interval(measure.replicates) if len(measure.per_item) > 1 else None)


def _is_clearly_less(first: Measure, second: Measure) -> bool:
    """Test, one-sided and item by item, that the first disagreement is less than the second."""
    return first.value < second.value and p_value([first], [second]) / 2 < LEVEL


@dataclass(frozen=True, eq=False)
class _Panel:
    """The items on which everyone is measured. `epsilon` is None if the test cannot be run."""

    gold: Split
    slices: Mapping[str, Indices]
    epsilon: float | None

    @property
    def unanimous(self) -> Indices:
        """The items with several votes that are all the same, those with most votes first."""
        totals = self.gold.vote_totals
        if totals is None:
            return np.arange(0)
        rows = np.flatnonzero((totals > 1) & (self.gold.human.max(axis=1) == 1))
        return rows[np.argsort(-totals[rows], kind="stable")]

    def _standing(
        self, given: Floats, shared: Floats, disagreement: Measure, kappa: float | None, test: AltTest | None
    ) -> Standing:
        """Return a row of figures.

        `given` and `shared` are (items, labels): the chance that a label is given, and that a vote has it as well.
        """
        gold, agreement, rmse = self.gold, shared.sum(axis=1), None
        if gold.scale is not None:
            roots = np.sqrt(disagreement.replicates)
            rmse = _estimate(replace(disagreement, value=math.sqrt(disagreement.value), replicates=roots))
        labels = {}
        for column in gold.scale or range(gold.human.shape[1]):
            voted = gold.human[:, column].sum()
            agreed = float(shared[:, column].sum() / voted) if voted else None
            labels[gold.inputs.labels[column]] = LabelFigures(float(given[:, column].mean()), agreed)
        slices = {name: _estimate(_measure(agreement[rows])) for name, rows in self.slices.items()}
        return Standing(len(gold), _estimate(_measure(agreement)), rmse, kappa, test, labels, slices)

    def judge(self, answers: Floats) -> tuple[Standing, Measure]:
        """Return the figures of a judge, and its disagreement with the votes."""
        gold, distance, test = self.gold, label_distances(self.gold), None
        if gold.votes and self.epsilon is not None:
            test = alt_test(answers, gold.votes, distance, self.epsilon)
        disagreement = _measure(judge_disagreement(answers, gold.human, distance))
        kappa = judge_kappa(answers, gold.human, distance)
        return self._standing(answers, answers * gold.human, disagreement, kappa, test), disagreement

    def people(self) -> tuple[Standing, Measure] | tuple[None, None]:
        """Return the same for an annotator against the others, if every item has others."""
        gold, totals, distance = self.gold, self.gold.vote_totals, label_distances(self.gold)
        if totals is None or totals.min() < 2:
            return None, None
        others = (gold.human * totals[:, None] - 1).clip(0) / (totals[:, None] - 1)
        disagreement = _measure(people_disagreement(gold.human, totals, distance))
        kappa = people_kappa(gold, totals, distance)
        return self._standing(gold.human, gold.human * others, disagreement, kappa, None), disagreement

    def misses(self, answers: Floats) -> tuple[Miss, ...]:
        """Return the items on which people all agree, and the judge does not give their label."""
        gold, labels, found = self.gold, self.gold.inputs.labels, []
        for row in self.unanimous:
            voted = int(gold.human[row].argmax())
            if gold.vote_totals is not None and not answers[row, voted]:
                chosen = tuple(sorted(labels[column] for column in np.flatnonzero(answers[row])))
                found.append(Miss(gold.uids[row], round(gold.vote_totals[row]), labels[voted], chosen))
        return tuple(found)


def _rows_to_use(task: Task, split: str) -> Indices:
    """Return a split's rows, less those with one vote, unless the rest would be both few and the smaller part."""
    rows = task.rows(split)
    if task.full.vote_totals is None:
        return rows
    several = rows[task.full.vote_totals[rows] > 1]
    return several if len(several) >= min(ITEMS_NEEDED, len(rows) / 2) else rows


def _answers(run: Aligned, rows: Indices) -> Floats:
    """Return a run's first choices on these rows. A row that is missing, or favours no label, has none."""
    chosen = most_probable(run.probs[rows])
    if run.stated is not None:
        stated = run.stated[rows, None]
        chosen = np.where(stated >= 0, np.arange(chosen.shape[1]) == stated, chosen)
    is_answered = run.present[rows] & ~chosen.all(axis=1)
    answers: Floats = is_answered[:, None] * chosen / chosen.sum(axis=1, keepdims=True)
    return answers


def _verdict(name: str, found: Standing, beats_constant: bool, constant: str, unanswered: int) -> str:
    """Return the sentence on whether a judge can stand in."""
    test, rival = found.alt_test, f"the constant judge that always says {quoted(constant)}"
    closeness = f"is closer to people than {rival}" if beats_constant else f"is not clearly better than {rival}"
    given = [label for label, figures in found.labels.items() if figures.share]
    if len(given) == 1 and not unanswered:
        closeness = f"always says {quoted(given[0])}, so it is no better than the constant judge"
    if test is None:
        outcome = "is untested" if beats_constant else "is not recommended"
        reason = f"it {closeness}, {'but' if beats_constant else 'and'} the test could not be run"
    else:
        outcome = "can stand in for an annotator" if test.passes and beats_constant else "is not recommended"
        result = f"{'passes' if test.passes else 'fails'} the test"
        tally = f"it wins against {test.wins} of {test.annotators} annotators"
        reason = f"it {result} ({tally}), {'and' if test.passes == beats_constant else 'but'} {closeness}"
        if beats_constant and test.items_to_pass:
            reason += f"; at these rates it would pass on about {test.items_to_pass:,} items"
    if unanswered:
        reason += f"; it has no answer on {unanswered:,} of {counted(found.n, 'item')}, which counts against it"
    return f"{one_line(name)} {outcome}: {reason}."


def _warnings(judges: Sequence[System], task: Task) -> list[str]:
    """Return the warnings about the gold, and those about each judge under its name."""
    found = list(task.warnings)
    for system in judges:
        (run,) = system.runs
        own = [warning for warning in run.warnings if warning not in task.warnings]
        if mismatch := mismatch_warning(run.tasks[task.name], run.split):
            own.append(mismatch)
        if track := track_that_saw_the_votes(system):
            own.append(seen_votes_warning(system, track))
        found += attributed(system.name, own)
    return found


def task_to_judge(loader: TaskLoader, epsilon: float | None) -> Task:
    """Return the one task that was asked for, after the checks that need no judge."""
    if epsilon is not None and not 0 <= epsilon < 1:
        raise UsageError(f"--epsilon is a share of the items, from 0 to under 1. {_NO_EPSILON}")
    if len(loader.asked) != 1:
        raise UsageError("Judges are held against one set of votes. Give one --task, or --gold.")
    task = loader.task(loader.asked[0])
    check_one_label(task, "`judge`")
    if task.full.human.shape[1] < 2:
        raise UsageError(f"{task.name} has no votes among labels to hold a judge against. Use `dnli-bench score`.")
    return task


def judge_systems(judges: Sequence[System], task: Task, epsilon: float | None, by: By = None) -> Judgement:
    """Hold judges of one run each against a task's votes."""
    split = judges[0].split
    rows = _rows_to_use(task, split)
    gold, slicing = task.full.take(rows), slicing_for(by, [(task, rows)])
    slices = {each.name: np.searchsorted(rows, each.rows) for each in (slicing.slices(task, rows) if slicing else ())}
    why_no_test = " ".join(filter(None, [what_the_test_lacks(gold.votes), _NO_EPSILON if epsilon is None else None]))
    panel = _Panel(gold, slices, None if why_no_test else epsilon)

    people, among_people = panel.people()
    of_labels = (gold.human.mean(axis=0) @ label_distances(gold)).round(12)
    _, constant_label, column = min(zip(of_labels, task.labels, range(len(of_labels)), strict=True))
    constant, of_constant = panel.judge(np.eye(len(of_labels))[np.full(len(rows), column)])

    runs = {system.name: system.runs[0].tasks[task.name] for system in judges}
    answers = {name: _answers(run, rows) for name, run in runs.items()}
    measured = {name: panel.judge(each) for name, each in answers.items()}
    ranked = sorted(measured, key=lambda name: (round(measured[name][1].value, 12), name))
    (level,) = level_with_best([({name: [measured[name][1]] for name in ranked}, ranked[0])])
    standings = {}
    for name in ranked:
        (found, disagreement), choices = measured[name], np.count_nonzero(answers[name], axis=1)
        beats_constant = _is_clearly_less(disagreement, of_constant)
        unanswered, missing = int((choices == 0).sum()), int((~runs[name].present[rows]).sum())
        standings[name] = JudgeStanding(
            **vars(found),
            verdict=_verdict(name, found, beats_constant, constant_label, unanswered),
            recommended=beats_constant and found.alt_test is not None and found.alt_test.passes,
            beats_constant=beats_constant,
            level_with_best=name in level,
            missing=missing,
            unusable=unanswered - missing,
            tied=int((choices > 1).sum()),
            misses=panel.misses(answers[name]),
        )
    return Judgement(
        signature=f"dnli-bench:{__version__}|split:{split}|bs:{RESAMPLES},seed{SEED}|data:{task.data}",
        epsilon=epsilon,
        judges=standings,
        people=people,
        constant=constant,
        constant_label=constant_label,
        people_beat_constant=_is_clearly_less(among_people, of_constant) if among_people else None,
        why_no_test=why_no_test or None,
        single_votes=len(task.rows(split)) - len(rows),
        unanimous=len(panel.unanimous),
        by=slicing.by if slicing else None,
        slices={name: len(each) for name, each in slices.items()},
        warnings=(*_warnings(judges, task), *(slicing.warnings if slicing else ())),
    )


def open_judge(name: str, run: Run, loader: TaskLoader, split: str, options: ReadOptions) -> System:
    """Read one judge, whose missing and empty answers are no faults, since they are counted."""
    return System(name, [open_submission(run, loader, split, replace(options, allows_gaps=True))])


def judge(
    judges: Mapping[str, Run],
    task: TaskChoice,
    *,
    epsilon: float | None = None,
    by: By = None,
    split: str = "test",
    label_order: str | Sequence[str] | None = None,
    columns: ColumnChoice = None,
    invalid: str | None = None,
    data_dir: PathLike | None = None,
) -> Judgement:
    """Say whether each judge can stand in for the annotators of a task.

    Args:
        judges: Each judge's answers by its name: a mapping from uid to label, or a run as `score` takes it.
        task: The task whose votes the judges are held against.
        epsilon: The share of items by which an annotator may lead a judge that replaces them: 0.2 for experts, 0.15
            for skilled annotators, or 0.1 for crowd workers. Without it the test is not run.
        invalid: With "uniform", an answer that is no label of the task counts as no answer, and is no error.

    The other arguments are those of `score`.

    Returns:
        A `Judgement`. A judge is recommended only if it passes the test and also beats the best constant answer.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> answers = {uid: task.labels[label] for uid, label in zip(task.test.uids, task.test.majority)}
    >>> found = dnli_bench.judge({"mine": answers}, task).judges["mine"]
    >>> found.beats_constant, found.missing, found.alt_test
    (True, 0, None)
    """
    if not isinstance(judges, Mapping) or not judges:
        raise UsageError('judge takes each judge under a name: judge({"gpt-4o": answers}, task).')
    loader = TaskLoader.of(task, data_dir)
    gold = task_to_judge(loader, epsilon)
    options = ReadOptions(label_order, columns=as_columns(columns), invalid=invalid)
    opened = [open_judge(str(name), run, loader, split, options) for name, run in judges.items()]
    return judge_systems(opened, gold, epsilon, by)
