"""The one table of metrics. A new one is a function in `per_item` and a line here."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dnli_bench.arrays import Distributions, PerItem
from dnli_bench.errors import UsageError
from dnli_bench.metrics import per_item
from dnli_bench.tasks.task import Kind
from dnli_bench.text import quoted


@dataclass(frozen=True)
class Metric:
    """One metric, with the `key` that names it in JSON and the `title` that tables show.

    `formula` takes the human and the floored model distributions. Without one, `measuring` computes the metric. `kinds`
    are the kinds of gold that it suits. A headline metric is shown unless others are asked for. `is_mean` says that it
    is a mean over items, which a correlation is not.
    """

    key: str
    title: str
    formula: Callable[[Distributions, Distributions], PerItem] | None = None
    lower_is_better: bool = True
    kinds: tuple[Kind, ...] = ("categorical", "ordinal")
    is_headline: bool = False
    is_mean: bool = True

    @property
    def better(self) -> str:
        """The word for the better direction: "lower" or "higher"."""
        return "lower" if self.lower_is_better else "higher"

    @property
    def heading(self) -> str:
        """The title of a table's column, with an arrow that points in the better direction."""
        return f"{self.title} {'↓' if self.lower_is_better else '↑'}"

    def sort_key(self, value: float | None) -> float:
        """Return a key that sorts this metric's best value first, and an undefined one last."""
        if value is None:
            return math.inf
        return value if self.lower_is_better else -value


METRICS = {
    metric.key: metric
    for metric in (
        Metric("jsd", "JSD", per_item.js_distance, is_headline=True),
        Metric("kl", "KL", per_item.kl_divergence, is_headline=True),
        Metric("accuracy", "Accuracy", lower_is_better=False, is_headline=True),
        Metric("old_accuracy", "Old accuracy", lower_is_better=False),
        Metric("tvd", "TVD", per_item.total_variation),
        Metric("manhattan", "Manhattan", per_item.manhattan),
        Metric("wasserstein", "Wasserstein", per_item.wasserstein, kinds=("ordinal",), is_headline=True),
        Metric("brier", "Brier", per_item.brier),
        Metric("cross_entropy", "Cross-entropy", per_item.cross_entropy),
        Metric("js_divergence", "JS divergence", per_item.js_divergence),
        Metric("js_divergence_bits", "JS divergence (bits)", per_item.js_divergence_bits),
        Metric("entce", "EntCE", per_item.entropy_error),
        Metric("rankcs", "RankCS", per_item.same_ranking, lower_is_better=False),
        Metric("entropy_correlation", "Entropy correlation", lower_is_better=False, is_mean=False),
        Metric("pearson", "Pearson", lower_is_better=False, kinds=("graded",), is_headline=True, is_mean=False),
        Metric("spearman", "Spearman", lower_is_better=False, kinds=("graded",), is_headline=True, is_mean=False),
    )
}
HEADLINE = tuple(key for key, metric in METRICS.items() if metric.is_headline)


def headline(main: str) -> tuple[str, ...]:
    """Return the metrics that are shown for a task unless others are asked for, with its main one first."""
    return tuple(dict.fromkeys([main, *HEADLINE]))


def metric_keys(names: str | Iterable[str]) -> list[str]:
    """Return the keys of the metrics that the user named, with `all` spelled out and nothing twice."""
    chosen: list[str] = []
    for listed in [names] if isinstance(names, str) else names:
        for name in listed.split(","):
            key = name.strip().casefold().replace("-", "_")
            if key == "all":
                chosen += METRICS
            elif key in METRICS:
                chosen.append(key)
            else:
                raise UsageError(f"There is no metric {quoted(key)}. Choose from {', '.join(METRICS)}, or all.")
    return list(dict.fromkeys(chosen))


def check_measured(chosen: list[str], measured: Iterable[str]) -> None:
    """Raise a UsageError if a chosen metric was measured on none of the tasks, unless all were chosen."""
    have = list(dict.fromkeys(measured))
    if len(chosen) < len(METRICS) and (lacking := [key for key in chosen if key not in have]):
        hint = " It needs gold of your own that is --ordinal." if METRICS[lacking[0]].kinds == ("ordinal",) else ""
        raise UsageError(f"--metric {lacking[0]} suits none of these tasks.{hint} They have {', '.join(have)}.")
