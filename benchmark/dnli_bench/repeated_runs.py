"""Summing up the several runs that one method makes, and finding out whether they are independent."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.scoring import Score
from dnli_bench.text import counted


def summaries(scores: Sequence[Score], noun: str) -> list[str]:
    """Return a line for each task, with the mean, the standard deviation and the best of the runs' scores.

    `noun` is what tells the runs apart, such as "seed".
    """
    lines = []
    for name, first in scores[0].tasks.items():
        metric = METRICS["jsd" if "jsd" in first.metrics else "pearson"]
        values = [score.tasks[name].metrics[metric.key].value for score in scores if name in score.tasks]
        defined = [value for value in values if value is not None]
        if len(defined) > 1:
            spread = f"{statistics.mean(defined):.4f} ± {statistics.stdev(defined):.4f}"
            best = min(defined, key=metric.sort_key)
            lines.append(f"{name}: {metric.title} {spread} over {counted(len(defined), noun)}; best {best:.4f}")
    return lines


def _trained_models(meta: Mapping[str, Any], task: str) -> list[str]:
    """Return the hashes of the trained models that a run used for a task, in the order of its members."""
    models = [meta["models"][index] for index in meta["tasks"][task]["models"]]
    return [model["sha256"] for model in models if "training" in model]


def dependence_warnings(metas: Sequence[Mapping[str, Any]], scores: Sequence[Score]) -> list[str]:
    """Return warnings if runs with different seeds are not independent draws, since their spread is then too small."""
    if len(scores) < 2:
        return []
    warnings = []
    if all(score.tasks == scores[0].tasks for score in scores):
        warnings.append(
            "All runs have the same scores: nothing here depends on the seed. To train anew, add --fine-tune."
        )
    for task in metas[0]["tasks"]:
        first, second = _trained_models(metas[0], task), _trained_models(metas[1], task)
        # A model that has the same place in both runs was named by the user, and is no draw.
        if shared := {model for place, model in enumerate(second) if model in first[place + 1 :]}:
            size = len(first)
            warnings.append(
                f"Neighbouring runs share {len(shared)} of their {size} trained models, since members' seeds count up "
                f"too. So the ± is too small. For independent runs, give each its own --seed: 0, {size}, {2 * size}, …"
            )
            break
    return warnings
