"""The figures that Zhou, Nie and Bansal (2022) report for RoBERTa-large. Their predictions are not public."""

from collections.abc import Mapping, Sequence

from dnli_bench.board.tracks import DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN, TRACKS
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.tasks.catalogue import BENCHMARK, CHAOS_TASKS

TRANSFER_TASKS = ("pk2019", "unli")
"""The tasks that have no dev split, on which the paper tests models that were fitted elsewhere."""

_Figures = tuple[float, ...]

_CHAOS: dict[str, tuple[_Figures, _Figures, _Figures]] = {
    "Softmax, mean of 10 seeds": ((0.2160, 0.4661, 0.7863), (0.3020, 0.8017, 0.6324), (0.2033, 0.8142, 0.8345)),
    "Softmax, best": ((0.2107, 0.4276, 0.7822), (0.2963, 0.7558, 0.6318), (0.2017, 0.7757, 0.8317)),
    "MC dropout": ((0.1954, 0.3294, 0.7845), (0.2725, 0.5812, 0.6231), (0.1882, 0.5045, 0.8251)),
    "Deep ensemble": ((0.2087, 0.4212, 0.7942), (0.2926, 0.7319, 0.6264), (0.1941, 0.6574, 0.8359)),
    "MC dropout, tuned rate": ((0.1970, 0.2145, 0.7474), (0.2525, 0.3296, 0.4981), (0.2046, 0.3049, 0.7629)),
    "Re-calibration": ((0.1889, 0.1733, 0.7863), (0.2015, 0.1873, 0.6324), (0.1663, 0.1615, 0.8345)),
    "Re-calibration, oracle": ((0.1866, 0.1730, 0.7863), (0.2007, 0.1872, 0.6324), (0.1663, 0.1613, 0.8345)),
    "Distillation": ((0.1812, 0.1802, 0.7840), (0.1969, 0.1881, 0.6374), (0.1591, 0.1647, 0.8365)),
}
_TRANSFER: dict[str, tuple[_Figures, _Figures]] = {
    "Softmax, mean of 10 seeds": ((0.2858, 0.6725, 0.6445), (0.5486, 0.6421)),
    "MC dropout": ((0.2699, 0.5089, 0.6273), (0.5585, 0.6281)),
    "Re-calibration on S": ((0.2469, 0.2926, 0.6445), (0.6344, 0.6288)),
    "Re-calibration on M": ((0.2581, 0.2926, 0.6445), (0.6577, 0.6641)),
    "Trained on UNLI": ((), (0.6762, 0.6806)),
}


def _by_task(tasks: Sequence[str], table: Mapping[str, Sequence[_Figures]]) -> dict[str, dict[str, dict[str, float]]]:
    """Return a table of the paper, whose columns are `tasks`, as figures by task, method and metric."""
    found = {}
    for column, task in enumerate(tasks):
        metrics = ("pearson", "spearman") if task == "unli" else ("jsd", "kl", "accuracy")
        reported = {method: row[column] for method, row in table.items() if row[column]}
        found[task] = {method: dict(zip(metrics, figures, strict=True)) for method, figures in reported.items()}
    return found


PUBLISHED = _by_task(CHAOS_TASKS, _CHAOS) | _by_task(TRANSFER_TASKS, _TRANSFER)
"""The paper's figures by task, then method, then metric."""

_TRACKS = {
    "MC dropout, tuned rate": DEV_SOFT_LABELS,
    "Re-calibration": DEV_SOFT_LABELS,
    "Re-calibration on S": DEV_SOFT_LABELS,
    "Re-calibration on M": DEV_SOFT_LABELS,
    "Distillation": DEV_SOFT_LABELS,
    "Trained on UNLI": EXTRA_SOFT_LABELS,
    "Re-calibration, oracle": OPEN,
}


def papers_best(task: str, track: str = EXTRA_SOFT_LABELS, metric: str | None = None) -> str:
    """Return, of the methods that the track allows, the best on a metric: by default, the task's main one."""
    allowed = TRACKS[: TRACKS.index(track) + 1]
    methods = {name: row for name, row in PUBLISHED[task].items() if _TRACKS.get(name, NO_SOFT_LABELS) in allowed}
    key = metric or BENCHMARK[task].main_metric
    return min(methods, key=lambda name: METRICS[key].sort_key(methods[name][key]))
