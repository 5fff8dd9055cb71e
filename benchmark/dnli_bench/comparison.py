"""Paired differences between systems on the same items."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from dnli_bench.cautions import attributed, warnings_about
from dnli_bench.errors import InputError, UsageError
from dnli_bench.metrics.catalogue import HEADLINE, check_measured, metric_keys
from dnli_bench.metrics.resampling import PERMUTATIONS, holm, interval, permutation_p_values
from dnli_bench.predictions.options import ColumnChoice, ReadOptions, as_columns
from dnli_bench.predictions.submission import Submission, System, TaskChoice, TaskLoader, open_submission
from dnli_bench.records.decoding import PathLike
from dnli_bench.scoring import measure_task, signature

CAVEAT = (
    "This compares these files, not their methods: the intervals cover the choice of items only, and seeds of one "
    "method often differ by as much."
)


@dataclass(frozen=True)
class Difference:
    """`difference` is b − a, on the `n` items that both cover. The figures are None where the metric is undefined."""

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


@dataclass(frozen=True)
class Comparison:
    signature: str
    comparisons: tuple[Difference, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `compare --format json` prints."""
        rows = [asdict(row) | {"ci": row.ci and list(row.ci)} for row in self.comparisons]
        return {
            "format": 1,
            "signature": self.signature,
            "comparisons": rows,
            "note": CAVEAT,
            "warnings": [*self.warnings],
        }


def _differences(
    a: Submission, b: Submission, task: str, wanted: Sequence[str], measured: list[str]
) -> list[Difference]:
    """Adds the keys of all the task's metrics to `measured`."""
    both = a.tasks[task].present & b.tasks[task].present
    first, second = (replace(system.tasks[task], present=both) for system in (a, b))
    size = len(first.covered(a.split))
    if not size:
        raise InputError(f"{a.name} and {b.name} share no item of {task}. Compare runs on the same items.")
    before, after = measure_task(first, a.split), measure_task(second, a.split)
    measured += before
    if not (metrics := [key for key in wanted if key in before]):
        return []
    p_values = permutation_p_values([after[key].per_item - before[key].per_item for key in metrics])
    rows = []
    for key, p_value in zip(metrics, p_values, strict=True):
        row = Difference(a.name, b.name, task, key, None, None, None, None, size, size < len(first.task.rows(a.split)))
        if math.isfinite(change := after[key].value - before[key].value):
            ci = interval(after[key].replicates - before[key].replicates)
            row = replace(row, difference=change, ci=ci, p_value=p_value)
        rows.append(row)
    return rows


def compare_submissions(reference: Submission, others: Sequence[Submission], metrics: Sequence[str] = ()) -> Comparison:
    """`metrics` are as the user named them; by default, the headline ones."""
    rows, warnings, chosen = [], [], metric_keys(metrics)
    measured: list[str] = []
    for system in (reference, *others):
        warnings += attributed(system.name, warnings_about(system))
    for other in others:
        shared = [task for task in reference.tasks if task in other.tasks]
        if not shared:
            raise InputError(
                f"{reference.name} and {other.name} have no task in common. Compare runs on the same task."
            )
        if lone := sorted(reference.tasks.keys() ^ other.tasks.keys()):
            warnings.append(f"{other.name}: not compared on {', '.join(lone)}, which only one of the two covers.")
        rows += [row for task in shared for row in _differences(reference, other, task, chosen or HEADLINE, measured)]
    check_measured(chosen, measured)
    adjusted = iter(holm([row.p_value for row in rows if row.p_value is not None]))
    rows = [row if row.p_value is None else replace(row, p_holm=next(adjusted)) for row in rows]
    treatment = "".join(dict.fromkeys(system.treatment for system in (reference, *others)))
    stamp = f"{signature(reference.split, any(row.partial for row in rows), treatment)}|perm:{PERMUTATIONS}"
    return Comparison(stamp, tuple(rows), tuple(dict.fromkeys(warnings)))


def compare(
    reference: System,
    *others: System,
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
) -> Comparison:
    """Each of `others` against `reference`. Systems are given as to `score`; Holm's correction spans all the rows."""
    if not others:
        raise UsageError("compare needs at least two systems.")
    gold = TaskLoader.of(task, data_dir)
    reading = ReadOptions(
        label_order, system, allow_partial, columns=as_columns(columns), invalid=invalid, smooth=smooth
    )
    first, *rest = (open_submission(each, gold, split, reading) for each in (reference, *others))
    return compare_submissions(first, rest, [metrics] if isinstance(metrics, str) else metrics)
