"""Paired differences between systems on the same items."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from dnli_bench.arrays import Indices
from dnli_bench.cautions import warnings_about_systems
from dnli_bench.errors import InputError, UsageError
from dnli_bench.metrics import seeds
from dnli_bench.metrics.catalogue import check_measured, headline, metric_keys
from dnli_bench.metrics.measuring import Measure, mean_of
from dnli_bench.metrics.resampling import PERMUTATIONS, holm, interval, permutation_p_values
from dnli_bench.predictions.alignment import Aligned
from dnli_bench.predictions.options import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.submission import Run, TaskChoice, TaskLoader
from dnli_bench.predictions.systems import System, on_shared_items, open_given, scored_rows
from dnli_bench.python_advice import advice_for_python
from dnli_bench.records.decoding import PathLike
from dnli_bench.scoring import measure_runs, signature, treatment_of
from dnli_bench.seen_votes import seen_votes_warning, track_that_saw_the_votes
from dnli_bench.slices import TOO_SMALL_NOTE, By, Slicing, slicing_for

_ABOUT_FILES = (
    "This compares these files, not their methods: the intervals cover the choice of items only, and seeds of one "
    "method often differ by as much."
)
_ABOUT_RUNS = (
    "A system with several runs counts by their mean, and its p-values come from a t-test over items and runs. The "
    "intervals cover the choice of items only, and a single run hides the spread over seeds."
)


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


def _p_values(before: Sequence[list[Measure]], after: Sequence[list[Measure]]) -> list[float]:
    """Return a p-value for each metric, given two systems' measures by metric and then by run.

    Two single runs get the permutation test, which swaps items. Several runs get the test over items and runs.
    """
    pairs = list(zip(before, after, strict=True))
    if all(len(a) == len(b) == 1 for a, b in pairs):
        return permutation_p_values([b[0].per_item - a[0].per_item for a, b in pairs])
    return [seeds.p_value(a, b) for a, b in pairs]


def _differences_on_rows(
    template: Difference, a: Sequence[Aligned], b: Sequence[Aligned], rows: Indices, wanted: Sequence[str]
) -> tuple[list[Difference], list[str]]:
    """Return b − a for each wanted metric on some rows of a task, and the keys of all the task's metrics.

    Each difference is `template` with its metric and figures filled in.
    """
    before, after = measure_runs(a, rows), measure_runs(b, rows)
    metrics = [key for key in wanted if key in before]
    p_values = {}
    if metrics and not template.too_small:
        tested = _p_values([before[key] for key in metrics], [after[key] for key in metrics])
        p_values = dict(zip(metrics, tested, strict=True))
    found = []
    for key in metrics:
        row, old, new = replace(template, metric=key, n=len(rows)), mean_of(before[key]), mean_of(after[key])
        if math.isfinite(change := new.value - old.value):
            ci = interval(new.replicates - old.replicates) if len(rows) > 1 else None
            row = replace(row, difference=change, ci=ci, p_value=p_values.get(key))
        found.append(row)
    return found, list(before)


def _differences_on_task(
    a: System, b: System, name: str, wanted: Sequence[str], slicing: Slicing | None
) -> tuple[list[Difference], list[str]]:
    """Return b − a on a whole task and then on each of its slices, and the keys of all the task's metrics."""
    first, second = on_shared_items([a, b], name)
    task, rows = first[0].task, first[0].covered(a.split)
    template = Difference(a.name, b.name, name, "", None, None, None, None, 0, len(rows) < len(task.rows(a.split)))
    found, measured = _differences_on_rows(template, first, second, rows, wanted)
    slices = slicing.slices(task, rows) if slicing else []
    for each in slices:
        of_slice = replace(template, slice=each.name, too_small=each.is_too_small)
        differences, _ = _differences_on_rows(of_slice, first, second, each.rows, wanted)
        found += differences
    return found, measured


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
    rows, measured = [], []
    for other in others:
        shared = [task for task in reference.tasks if task in other.tasks]
        if not shared:
            raise InputError(
                f"{reference.name} and {other.name} have no task in common. Compare runs on the same task."
            )
        if lone := sorted({*reference.tasks} ^ {*other.tasks}):
            warnings.append(f"{other.name}: not compared on {', '.join(lone)}, which only one of the two covers.")
        for task in shared:
            wanted = chosen or headline(reference.runs[0].tasks[task].task.main_metric)
            differences, keys = _differences_on_task(reference, other, task, wanted, slicing)
            rows += differences
            measured += keys
    check_measured(chosen, measured)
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
    return Comparison(
        stamp, tuple(rows), tuple(dict.fromkeys(warnings)), " ".join(notes), slicing.by if slicing else None
    )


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
    with advice_for_python():
        gold = TaskLoader.of(task, data_dir)
        reading = ReadOptions(
            label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
        )
        return compare_systems([open_given(each, gold, split, reading) for each in (reference, *others)], metrics, by)
