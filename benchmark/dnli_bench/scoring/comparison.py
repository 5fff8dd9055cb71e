"""Whether systems differ on the same items, and the `Comparison` that results.

Where systems have several runs, both the items and the runs are a sample. The variance of a difference then follows
Obuchowski and Rockette's model of readers by cases, with runs for readers and with Hillis's truncation and degrees of
freedom. Runs of different systems are not paired; items are.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import counted
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.catalogue import METRICS, Measure, check_measured, headline, mean_of, metric_keys, metrics_for
from dnli_bench.metrics.statistics import LEVEL, PERMUTATIONS, holm, interval, permutation_p_values, student_p_value
from dnli_bench.predictions.rows import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.systems import Run, System, TaskChoice, TaskLoader, on_shared_items, open_given, scored_rows
from dnli_bench.scoring.cautions import seen_votes_warning, track_that_saw_the_votes, warnings_about_systems
from dnli_bench.scoring.scores import Score, measure_runs, signature, treatment_of
from dnli_bench.scoring.slices import TOO_SMALL_NOTE, By, Slicing, slicing_for

TEST = "level:t,items+runs,holm"
"""The test, as a signature names it."""

_ABOUT_FILES = (
    "This compares these files, not their methods: the intervals cover the choice of items only, and seeds of one "
    "method often differ by as much."
)
_ABOUT_RUNS = (
    "A system with several runs counts by their mean, and its p-values come from a t-test over items and runs. The "
    "intervals cover the choice of items only, and a single run hides the spread over seeds."
)


def _t_test(a: Sequence[Measure], b: Sequence[Measure]) -> float:
    """Return the two-sided p-value of the t-test whose variance adds the spread over runs to that over items."""
    values = [np.array([run.value for run in runs]) for runs in (a, b)]
    replicates = [np.array([run.replicates for run in runs]) for runs in (a, b)]  # (runs, resamples)
    defined = np.isfinite(np.vstack(replicates)).all(axis=0)
    difference = float(values[0].mean() - values[1].mean())
    if abs(difference) < 1e-12 or defined.sum() < 2:
        return 1.0
    replicates = [each[:, defined] for each in replicates]
    by_items = float(np.var(replicates[0].mean(axis=0) - replicates[1].mean(axis=0), ddof=1))
    by_runs = []
    for value, replicate in zip(values, replicates, strict=True):
        if (runs := len(value)) > 1:
            by_runs.append((float(value.var(ddof=1)) / runs, runs - 1))
            # The noise of single runs on single items is in both variances, and must count once.
            by_items -= float((replicate - replicate.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean()) / runs
    parts = [*by_runs, (max(by_items, 0.0), max(len(a[0].per_item) - 1, 1))]
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return 0.0
    return student_p_value(difference / math.sqrt(variance), 1 / sum((part / variance) ** 2 / df for part, df in parts))


def p_value(a: Sequence[Measure], b: Sequence[Measure]) -> float:
    """Test, two-sided, that two systems have the same mean. Each has one measure a run, all on the same resamples.

    On a few items, the variance can be near zero by luck. So the p-value is never below the chance that all the items
    on which the systems differ would favour the same one.
    """
    differing = int((np.abs(mean_of(a).per_item - mean_of(b).per_item) > 1e-12).sum())
    return max(_t_test(a, b), min(1.0, 0.5 ** (differing - 1)))


def level_with_best(contests: Sequence[tuple[Mapping[str, Sequence[Measure]], str]]) -> list[set[str]]:
    """Return, for each contest, the names of the systems that do not differ significantly from its best.

    Holm's correction spans the tests of all the contests.

    A contest is each system's runs and the name of the best system, which is always in the result.
    """
    tests = [(index, name) for index, (systems, best) in enumerate(contests) for name in systems if name != best]
    p_values = [p_value(systems[name], systems[best]) for systems, best in contests for name in systems if name != best]
    level = [{best} for _, best in contests]
    for (index, name), adjusted in zip(tests, holm(p_values), strict=True):
        if adjusted >= LEVEL:
            level[index].add(name)
    return level


@dataclass(frozen=True)
class Difference:
    """One row of a `Comparison`: how system b differs from system a, on one metric and one task or slice.

    Attributes:
        a: The name of the reference system.
        b: The name of the other system.
        task: The task's name.
        metric: The metric's key.
        difference: The score of b minus that of a. It and the next three are None where the metric is undefined.
        ci: The 95% bootstrap interval of the difference, over items.
        p_value: The two-sided p-value of the test that the systems do not differ.
        p_holm: That p-value after Holm's correction for all the rows of the comparison.
        n: The number of items that both systems cover.
        partial: Whether those are fewer than the split has.
        slice: The slice's name, or None for a whole task.
        too_small: Whether the slice has too few items to be tested. It then has no p-values.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> row = dnli_bench.compare([[1 / 3] * 3] * 40, 0.7 * task.test.human + 0.1, task=task).comparisons[0]
    >>> row.metric, row.n, row.ci[1] < 0
    ('jsd', 40, True)
    """

    a: str
    b: str
    task: str
    metric: str
    difference: float | None
    ci: tuple[float, float] | None
    p_value: float | None
    p_holm: float | None
    n: int
    partial: bool
    slice: str | None = None
    too_small: bool = False


@dataclass(frozen=True)
class Comparison:
    """The differences between systems, as `compare` returns them.

    Attributes:
        signature: A line that says how the figures were computed.
        comparisons: A `Difference` for each system but the reference, and each task, slice and metric.
        warnings: The reasons, if any, why a figure is likely to mislead.
        note: A few sentences on what the tests and the intervals cover.
        by: What the items were sliced by, or None.

    >>> import dnli_bench
    >>> result = dnli_bench.compare([[1 / 3] * 3] * 40, [[0.5, 0.3, 0.2]] * 40, task="demo")
    >>> [row.metric for row in result.comparisons]
    ['jsd', 'kl', 'accuracy']
    """

    signature: str
    comparisons: tuple[Difference, ...]
    warnings: tuple[str, ...]
    note: str = _ABOUT_FILES
    by: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data.

        Returns:
            The dictionary that `compare --format json` prints.

        >>> import dnli_bench
        >>> result = dnli_bench.compare([[1 / 3] * 3] * 40, [[0.5, 0.3, 0.2]] * 40, task="demo")
        >>> result.to_dict()["comparisons"][0]["task"]
        'demo'
        """
        rows = [asdict(row) | {"ci": list(row.ci) if row.ci else None} for row in self.comparisons]
        found: dict[str, Any] = {"format": 1, "signature": self.signature}
        if self.by:
            found["by"] = self.by
        else:
            for row in rows:
                del row["slice"], row["too_small"]
        return found | {"comparisons": rows, "note": self.note, "warnings": [*self.warnings]}


def _p_values(before: Mapping[str, list[Measure]], after: Mapping[str, list[Measure]]) -> dict[str, float]:
    """Return a p-value for each metric of `before`, given each run's measure in two systems.

    Two single runs get the permutation test, which swaps items. Several runs get the test over items and runs.
    """
    if all(len(before[key]) == len(after[key]) == 1 for key in before):
        differences = [after[key][0].per_item - before[key][0].per_item for key in before]
        return dict(zip(before, permutation_p_values(differences), strict=True))
    return {key: p_value(before[key], after[key]) for key in before}


def _differences(a: System, b: System, name: str, keys: Sequence[str], slicing: Slicing | None) -> Iterator[Difference]:
    """Yield b − a for each of these metrics that a task has: on the whole of it, and then on each of its slices."""
    first, second = on_shared_items([a, b], name)
    task, shared = first[0].task, first[0].covered(a.split)
    is_partial, slices = len(shared) < len(task.rows(a.split)), slicing.slices(task, shared) if slicing else []
    parts = [(None, shared, False), *((each.name, each.rows, each.is_too_small) for each in slices)]
    for group, rows, too_small in parts:
        measured, after = measure_runs(first, rows), measure_runs(second, rows)
        before = {key: measured[key] for key in keys if key in measured and key in after}
        p_values = _p_values(before, after) if before and not too_small else {}
        for key in before:
            row = Difference(a.name, b.name, name, key, None, None, None, None, len(rows), is_partial, group, too_small)
            old, new = mean_of(before[key]), mean_of(after[key])
            if math.isfinite(change := new.value - old.value):
                ci = interval(new.replicates - old.replicates) if len(rows) > 1 else None
                row = replace(row, difference=change, ci=ci, p_value=p_values.get(key))
            yield row


def compare_systems(systems: Sequence[System], metrics: str | Sequence[str] = (), by: By = None) -> Comparison:
    """Compare each system with the first. `metrics` are as the user named them; by default, the headline ones."""
    if len(systems) < 2:
        raise UsageError("compare needs at least two systems. For one, use `score`.")
    reference, *others = systems
    chosen, slicing = metric_keys(metrics), slicing_for(by, scored_rows(systems))
    warnings = warnings_about_systems(systems)
    for system in systems:
        if track := track_that_saw_the_votes(system):
            warnings.append(seen_votes_warning(system, track))
    rows: list[Difference] = []
    measured = []
    for other in others:
        shared = [task for task in reference.tasks if task in other.tasks]
        if not shared:
            raise InputError(
                f"{reference.name} and {other.name} have no task in common. Compare runs on the same task."
            )
        if lone := sorted({*reference.tasks} ^ {*other.tasks}):
            warnings.append(f"{other.name}: not compared on {', '.join(lone)}, which only one of the two covers.")
        for name in shared:
            task = reference.runs[0].tasks[name].task
            rows += _differences(reference, other, name, chosen or headline(task.main_metric), slicing)
            measured += metrics_for(task.full)
    check_measured(chosen, [*measured, *(row.metric for row in rows)])
    adjusted = iter(holm([row.p_value for row in rows if row.p_value is not None]))
    rows = [row if row.p_value is None else replace(row, p_holm=next(adjusted)) for row in rows]
    stamp = signature(reference.split, any(row.partial for row in rows), treatment_of(systems))
    is_over_runs = [len(reference.runs) > 1 or len(other.runs) > 1 for other in others]
    if not all(is_over_runs):
        stamp += f"|perm:{PERMUTATIONS}"
    if any(is_over_runs):
        stamp += "|t:items+runs"
    notes = [_ABOUT_RUNS if any(is_over_runs) else _ABOUT_FILES]
    if slicing:
        warnings += slicing.warnings
        notes += [slicing.meaning, "Holm's correction spans the slices too."]
    if any(row.too_small for row in rows):
        notes.append(TOO_SMALL_NOTE)
    sliced_by = slicing.by if slicing else None
    return Comparison(stamp, tuple(rows), tuple(dict.fromkeys(warnings)), " ".join(notes), sliced_by)


def compare(
    reference: Run,
    *others: Run,
    task: TaskChoice = None,
    split: str = "test",
    label_order: str | Sequence[str] | None = None,
    allow_partial: bool = False,
    system: str | None = None,
    data_dir: PathLike | None = None,
    metrics: str | Sequence[str] = (),
    columns: ColumnChoice = None,
    invalid: str | None = None,
    smooth: float = 0.0,
    by: By = None,
) -> Comparison:
    """Compare each of `others` with `reference`, on the items that both cover.

    Args:
        reference: A system, given as to `score`.
        others: One or more systems, given in the same way.
        metrics: Keys of metrics, or "all". By default each task gets those that `score` shows.

    The other arguments are those of `score`.

    Returns:
        A `Comparison` with a row for each system, task, slice and metric. Holm's correction spans all the rows.

    >>> import dnli_bench
    >>> task = dnli_bench.load_task("demo")
    >>> result = dnli_bench.compare([[1 / 3] * 3] * 40, 0.7 * task.test.human + 0.1, task=task, metrics="jsd")
    >>> [(row.difference < 0, row.p_holm < 0.05) for row in result.comparisons]
    [(True, True)]
    """
    gold = TaskLoader.of(task, data_dir)
    reading = ReadOptions(
        label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
    )
    return compare_systems([open_given(each, gold, split, reading) for each in (reference, *others)], metrics, by)


def summaries(scores: Sequence[Score], noun: str) -> list[str]:
    """Return a line for each task, with the mean, the standard deviation and the best of the runs' scores.

    `noun` is what tells the runs apart, such as "seed".
    """
    lines = []
    for name, first in scores[0].tasks.items():
        metric = METRICS[first.main_metric]
        figures = [score.tasks[name].metrics for score in scores if name in score.tasks]
        values = [each[metric.key].value for each in figures if metric.key in each]
        defined = [value for value in values if value is not None]
        if len(defined) > 1:
            spread = f"{np.mean(defined):.4f} ± {np.std(defined, ddof=1):.4f}"
            best = min(defined, key=metric.sort_key)
            lines.append(f"{name}: {metric.title} {spread} over {counted(len(defined), noun)}; best {best:.4f}")
    return lines
