"""`dnli_bench.annotators`, which gathers all that the votes say about those who cast them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeAlias

import numpy as np

from dnli_bench.crowd import figures
from dnli_bench.crowd.figures import Crowd, DawidSkene, ratio
from dnli_bench.crowd.groups import Leanings, Membership, mean_over_annotators, read_about
from dnli_bench.crowd.patterns import Division, Verdict, find_patterns
from dnli_bench.data import Bools, Floats
from dnli_bench.data.multi_label import check_one_label
from dnli_bench.data.task import ANONYMOUS, Task
from dnli_bench.data.task_files import load_task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import quoted
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.agreement import alpha_of
from dnli_bench.metrics.statistics import holm
from dnli_bench.scoring.scores import Estimate

Interval: TypeAlias = tuple[float, float] | None

_FULL_CONFUSION = 20  # with more labels, a confusion matrix leaves out its cells that round to nothing


@dataclass(frozen=True)
class Annotator:
    """One annotator's figures. A figure is None where there is no vote to compare. `_ci` marks a 95% interval.

    Attributes:
        votes: Their number of votes.
        shared: How many of those are on items that have another vote.
        agreement: How often another vote on the same item is the same as theirs, as a mean over those items.
        expected: The agreement that someone with their shares would reach without reading the items.
        shares: The share of their votes for each label.
        offset: On a scale, their mean distance above the others on the same items.
        confusion: For each label that Dawid and Skene's model takes as true, the share of their votes for each label.
        confusion_items: The number of items behind each such row. A true label that they never met has no row.
        flag: "random" or "constant" if their votes say nothing about the items, and else None.
        verdict: The flag, or "follows" the others, "contrary" to them, in a "camp", or "unknown" for too few votes.
    """

    votes: int
    shared: int
    agreement: Estimate
    expected: float | None
    expected_ci: Interval
    shares: dict[str, float]
    shares_ci: dict[str, Interval]
    offset: float | None
    offset_ci: Interval
    confusion: dict[str, dict[str, float]]
    confusion_items: dict[str, float]
    flag: str | None
    verdict: Verdict


@dataclass(frozen=True)
class Group:
    """Some annotators, taken together. The intervals are over annotators, so fewer than three have none.

    Attributes:
        annotators: Their number.
        votes: The number of their votes.
        shares: The share of those for each label, on whichever items they saw.
        offset: On a scale, how far above the others on the same items their members vote.
    """

    annotators: int
    votes: int
    shares: dict[str, float]
    shares_ci: dict[str, Interval]
    offset: float | None
    offset_ci: Interval


@dataclass(frozen=True)
class Camp(Group):
    """A group of annotators. Votes go together more within camps than across, which skill does not explain.

    Attributes:
        members: Their ids.
        within: The correlation between their votes.
        across: That between their votes and those of the annotators from whom they were split.
    """

    members: tuple[str, ...]
    within: Estimate
    across: Estimate


@dataclass(frozen=True)
class GroupTest:
    """The test of whether the groups of one field vote differently on the same items.

    Attributes:
        p: The p-value, or None if no item has votes from two groups.
        p_holm: The same, adjusted by Holm's method for all the fields that were tested.
        smallest_p: The least that `p` could have been with these annotators.
        is_trend: Whether the field is a quantity, which is tested for a trend and shown in bands.
        left_out: The number of annotators who are in no group, by the value that they have instead.
    """

    p: float | None
    p_holm: float | None
    smallest_p: float | None
    is_trend: bool
    left_out: dict[str, int]


@dataclass(frozen=True)
class AnnotatorStudy:
    """What a task's votes say about those who cast them, as `annotators` returns it.

    Attributes:
        task: The task's name.
        data: The fingerprint of its gold.
        labels: Its labels. Those of a scale run from the lowest.
        n_items: The number of its train, dev and test items.
        n_votes: The number of votes on them.
        n_annotators: The number of annotators who are named.
        alpha: Krippendorff's alpha, or None where that is undefined.
        alpha_ci: Its 95% interval over items, or None where too few items vary.
        alpha_level: "ordinal" for a scale, and else "nominal".
        annotators: Each annotator's figures, by id.
        camps: The camps, largest first, if there are any.
        groups: For each field of `by`, the group of each value.
        differences: For each such field, its test.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("votes.csv").write_text("item,kim,lee\\na,yes,yes\\nb,no,no\\nc,no,yes\\nd,no,no\\n")
    >>> study = dnli_bench.annotators(dnli_bench.load_gold("votes.csv", columns="votes=kim+lee"))
    >>> study.to_dict()["n_annotators"], study.aggregate()[0]["majority"]
    (2, 'yes')
    """

    task: str
    data: str
    labels: tuple[str, ...]
    n_items: int
    n_votes: int
    n_annotators: int
    alpha: float | None
    alpha_ci: Interval
    alpha_level: str
    annotators: dict[str, Annotator] = field(repr=False)
    camps: tuple[Camp, ...]
    groups: dict[str, dict[str, Group]]
    differences: dict[str, GroupTest]
    _crowd: Crowd = field(repr=False, compare=False)
    _probs: Floats = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `annotators --format json` prints."""
        return {"format": 1, **_as_json(self)}

    def aggregate(self) -> list[dict[str, Any]]:
        """Return the rows of `--aggregate`: each item's majority, and Dawid and Skene's label and probabilities."""
        crowd = self._crowd
        majority, is_tied = figures.top_labels(crowd, crowd.item_counts)
        columns = {"uid": crowd.uids, "majority": majority, "dawid_skene": figures.top_labels(crowd, self._probs)[0]}
        columns |= {f"p_{label}": self._probs[crowd.labels.index(label)].tolist() for label in self.labels}
        columns["majority_is_tied"] = is_tied.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_json(value: Any) -> Any:
    if isinstance(value, Estimate):
        return {"value": value.value, "ci": _as_json(value.ci)}
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    if is_dataclass(value):
        return {each.name: _as_json(getattr(value, each.name)) for each in fields(value) if each.name[0] != "_"}
    return value


def _figure(value: float, low: float, high: float) -> tuple[float | None, Interval]:
    """Return a value and its interval, each None where it is NaN."""
    return None if math.isnan(value) else value, None if math.isnan(low) else (low, high)


class _Figures:
    """The arrays of all annotators' figures, from which the results are made, with `labels` in the task's order."""

    def __init__(self, crowd: Crowd, labels: Sequence[str]) -> None:
        self._crowd, self._labels = crowd, labels
        self._order = [crowd.labels.index(label) for label in labels]
        self._counts = crowd.annotator_counts
        self._votes, self._offsets = crowd.votes, figures.offsets(crowd)

    def _shares(self, rows: Sequence[Sequence[float]]) -> tuple[dict[str, float], dict[str, Interval]]:
        by_label = list(zip(self._labels, rows, strict=True))
        return {label: row[0] for label, row in by_label}, {label: _figure(*row)[1] for label, row in by_label}

    def _confusion(self, model: DawidSkene, cells: slice) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
        labels, confusion, items = self._crowd.labels, {}, {}
        said, tallies = [labels[at] for at in model.said[cells].tolist()], model.tallies[self._order, cells]
        unused = dict.fromkeys(self._labels, 0.0) if len(labels) <= _FULL_CONFUSION else {}
        for label, row in zip(self._labels, tallies.tolist(), strict=True):
            if (met := sum(row)) >= 0.5:
                pairs = zip(said, row, strict=True)
                confusion[label] = unused | {vote: n / met for vote, n in pairs if unused or n >= met / 2000}
                items[label] = met
        return confusion, items

    def annotators(self, verdicts: Sequence[Verdict], model: DawidSkene) -> dict[str, Annotator]:
        crowd, found = self._crowd, {}
        agreement, expected = (each.T.tolist() for each in figures.agreement(crowd))
        shares = figures.share_intervals(self._counts, self._counts, self._votes)[:, self._order].T
        starts = np.searchsorted(model.annotator, np.arange(crowd.size))
        for at, (name, verdict) in enumerate(zip(crowd.names, verdicts, strict=True)):
            found[name] = Annotator(
                int(self._votes[at]),
                int(crowd.shared[at]),
                Estimate(*_figure(*agreement[at])),
                *_figure(*expected[at]),
                *self._shares(shares[at].tolist()),
                *_figure(*self._offsets[:, at].tolist()),
                *self._confusion(model, slice(starts[at], starts[at + 1])),
                verdict if verdict in ("random", "constant") else None,
                verdict,
            )
        return found

    def group(self, members: Bools, weight: Floats) -> Group:
        """Return the figures of some annotators, each of whom counts for their `weight` in the offset."""
        votes, has_offset = self._votes[members], members & np.isfinite(self._offsets[0])
        shares = mean_over_annotators(ratio(self._counts[:, members], votes), votes)[:, self._order].clip(0, 1)
        offset = mean_over_annotators(self._offsets[0, has_offset], weight[has_offset])
        return Group(len(votes), int(votes.sum()), *self._shares(shares.T.tolist()), *_figure(*offset.tolist()))

    def camp(self, camp: Division) -> Camp:
        return Camp(
            **vars(self.group(camp.members, self._crowd.shared)),
            members=tuple(self._crowd.names[at] for at in np.flatnonzero(camp.members)),
            within=Estimate(*_figure(*camp.within.tolist())),
            across=Estimate(*_figure(*camp.across.tolist())),
        )


def _groupings(task: Task, crowd: Crowd, about: Any, by: Sequence[str]) -> dict[str, Membership]:
    """Return the annotators' groups by each field, which is looked for in `about` and then in the gold's rows."""
    table, ids = (None, None) if about is None else read_about(about, task, crowd.names, by)
    if table is not None and not by:
        raise UsageError(f"--about needs --by FIELD. The fields of {table.source} are {table}.")
    found = {}
    for name in by:
        value_of: Mapping[str, str]
        if table is not None and ids is not None and (table.find(name) or not task.has_field(name)):
            value_of = table.values_by(ids, table.one(name, "--by"), "annotator")
        else:
            value_of = task.annotator_field(name)
        found[name] = Membership.of(crowd.names, name, value_of)
    return found


def _compared(
    crowd: Crowd, found: _Figures, groupings: Mapping[str, Membership]
) -> tuple[dict[str, dict[str, Group]], dict[str, GroupTest]]:
    """Return the groups of each field, and each field's test."""
    if not groupings:
        return {}, {}
    leanings, groups, differences = Leanings(crowd), {}, {}
    tests = {name: test for name, grouping in groupings.items() if (test := leanings.test(grouping))}
    adjusted = dict(zip(tests, holm([p for p, _ in tests.values()]), strict=True))
    for name, each in groupings.items():
        groups[name] = {value: found.group(each.group == at, leanings.weight) for at, value in enumerate(each.names)}
        p, smallest = tests.get(name, (None, None))
        differences[name] = GroupTest(p, adjusted.get(name), smallest, each.amount is not None, each.left_out)
    return groups, differences


def annotators(task: Task | PathLike, about: Any = None, by: str | Sequence[str] | None = None) -> AnnotatorStudy:
    """Study who voted how, on all the train, dev and test items of a task whose votes name their annotators.

    Args:
        task: The result of `load_gold`, or the path of a task file.
        about: A table with a row for each annotator: a file, a pandas DataFrame, or a mapping from id to fields.
        by: One or more fields, of `about` or of the gold's rows, whose groups of annotators are compared.

    Returns:
        Each annotator's figures and flag, any camps, and the groups. Gold that names nobody raises InputError.

    >>> import dnli_bench, pathlib
    >>> _ = pathlib.Path("votes.csv").write_text("item,kim,lee\\na,yes,yes\\nb,no,no\\nc,no,yes\\nd,no,no\\n")
    >>> kim = annotators(dnli_bench.load_gold("votes.csv", columns="votes=kim+lee")).annotators["kim"]
    >>> kim.agreement.value, kim.expected, kim.flag, kim.verdict
    (0.75, 0.5, None, 'unknown')
    """
    task = task if isinstance(task, Task) else load_task(task)
    check_one_label(task, "`annotators`")
    gold = task.everything
    if not gold.votes or (gold.votes.annotator == ANONYMOUS).all():
        raise InputError(
            f"{task.files[0] if task.files else f'The task {quoted(task.name)}'} does not say who cast each vote. Give "
            "--gold with annotators' ids, and name their field: --gold-columns item=FIELD,annotator=FIELD,vote=FIELD"
        )
    crowd = Crowd.of(gold)
    groupings = _groupings(task, crowd, about, [by] if isinstance(by, str) else by or ())
    labels = crowd.labels if gold.scale else task.labels
    found, model, (alpha, level) = _Figures(crowd, labels), DawidSkene.fit(crowd), alpha_of(gold)
    verdicts, camps = find_patterns(crowd)
    return AnnotatorStudy(
        task.name,
        task.data,
        labels,
        len(gold),
        len(crowd.item),
        len(crowd.names),
        alpha,
        figures.alpha_interval(crowd, alpha),
        level,
        found.annotators(verdicts, model),
        tuple(map(found.camp, camps)),
        *_compared(crowd, found, groupings),
        crowd,
        model.probs,
    )
