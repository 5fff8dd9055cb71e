"""`train`, which takes a task's votes to a predictor, and says whether that has learned anything."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dnli_baselines.methods.best_on_dev import BestOnDev
from dnli_baselines.methods.prior import Prior
from dnli_baselines.models.saving import check_predictor_folder, is_predictor
from dnli_baselines.predictor import HOW_TO_GIVE_DEV, Predictor, RunWarning
from dnli_baselines.settings import PREFIX, EngineSettings, Training
from dnli_baselines.training.criterion import FIT_METRICS, metric_to_fit
from dnli_baselines.training.data import HOW_TO_GIVE_TRAIN
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, SINGLE, Task
from dnli_bench.data.task_files import load_task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, quoted
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.catalogue import METRICS, metric_keys, metrics_for
from dnli_bench.scoring.comparison import Difference, compare
from dnli_bench.scoring.scores import Score, score

_LEAST_ITEMS = {"train": 30, "dev": 10, "test": 10}


def _check_can_train(task: Task) -> None:
    """Refuse a task that lacks texts, one of the three parts, or enough items in one."""
    if not task.full.inputs.fields:
        raise UsageError(f"{task.name} has no texts for a model to read. {HOW_TO_NAME_TEXTS}")
    if not task.train_part:
        raise UsageError(f"{task.name} has no train part to learn from. {HOW_TO_GIVE_TRAIN}")
    if task.is_all_dev:
        raise UsageError(f"{task.name} has no test items to score the model on. Mark some, or use --make-splits.")
    if not task.dev_size:
        raise UsageError(f"{task.name} has no dev split to choose the model on. {HOW_TO_GIVE_DEV}")
    for part, least in _LEAST_ITEMS.items():
        if (size := len(getattr(task, part))) < least:
            raise InputError(
                f"{task.name}: its {part} part has {counted(size, 'item')}, and training needs {least}. Collect more "
                "items, or give that part a larger share in --make-splits."
            )


def _checked_metric(task: Task, metric: str | None) -> str:
    """Return the key of the metric to choose by, which is the task's own unless the user names another."""
    if metric is None:
        return metric_to_fit(task)
    keys, suited = metric_keys(metric), [key for key in metrics_for(task.full) if key in FIT_METRICS]
    if len(keys) > 1 or keys[0] not in suited:
        hint = " Wasserstein needs --ordinal." if "wasserstein" in keys else ""
        raise UsageError(f"--metric {quoted(metric)} cannot choose this model.{hint} Give one of {', '.join(suited)}.")
    return keys[0]


def method_for(
    task: Task | PathLike, model: PathLike | None, recipe: PathLike | None, metric: str | None, seed: int, device: str
) -> tuple[BestOnDev, Task]:
    """Check the arguments of `train`, and return its method, and the task with the metric to choose by as its main."""
    found, name = task if isinstance(task, Task) else load_task(task), os.fspath(model) if model else None
    _check_can_train(found)
    found = replace(found, main_metric=_checked_metric(found, metric))
    if name and (is_predictor(name) or name.startswith(PREFIX) or Path(name).is_file()):
        raise UsageError(f"--model {name}: give an encoder to start from, by its name on the hub or its folder.")
    require_extra("baselines", "train")
    default = "encoder" if found.full.inputs.fields == SINGLE else "pairs"
    training, engine = Training(recipe=recipe or default), EngineSettings(device)
    return BestOnDev(name, metric=found.main_metric, seed=seed, training=training, engine=engine), found


@dataclass(frozen=True)
class Trained:
    """What `train` returns: the predictor, how it was chosen, and how it does on the test items.

    Attributes:
        predictor: The `Predictor`.
        metric: The key of the metric by which it was chosen, and by which `beats_prior` judges it.
        chosen: Which candidate it is: "linear head", "fine-tuned" or "mean of both".
        on_dev: Each candidate's value of that metric on dev.
        score: Its `Score` on test, with the vote noise.
        prior: The `Score` of `Prior` on test.
        differences: For each metric's key, its `Difference` from `Prior`, with the paired 95% interval.
        warnings: The reasons, if any, why a figure is likely to mislead.

    >>> result = train("sarcasm.toml")  # doctest: +SKIP
    >>> result.beats_prior, result.differences["kl"].ci  # doctest: +SKIP
    """

    predictor: Predictor
    metric: str
    chosen: str
    on_dev: Mapping[str, float]
    score: Score
    prior: Score
    differences: Mapping[str, Difference]
    warnings: tuple[str, ...]

    @property
    def beats_prior(self) -> bool:
        """Whether the whole interval of the difference from `Prior` favours the model."""
        ci = self.differences[self.metric].ci
        return ci is not None and ci[1] < 0

    @property
    def verdict(self) -> str:
        """A sentence or two on whether the model is better than `Prior`."""
        row = self.differences[self.metric]
        title, prior = METRICS[self.metric].title, self.prior.tasks[row.task].metrics[self.metric].value
        if self.beats_prior and row.difference and prior:
            return f"The model beats prior, which reads no text: its {title} is {-row.difference / prior:.0%} lower."
        return (
            f"The model is no better than prior, which reads no text: these {row.n:,} test items do not show that its "
            f"{title} is lower. Collect more items, or try another --model."
        )


def train(
    task: Task | PathLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    recipe: PathLike | None = None,
    metric: str | None = None,
    seed: int = 0,
    device: str = "auto",
    command: str | None = None,
) -> Trained:
    """Train a predictor on a task's train part, choose it on dev, and score it on test beside `Prior`.

    A call that was killed resumes from its last checkpoint when it is repeated.

    Args:
        task: A `Task` with texts and a train, a dev and a test part, or its task file.
        output: The folder in which to save the predictor, if any.
        model: The encoder to start from, by name or folder. The default is the recipe's.
        recipe: The settings of fine-tuning, by name or file. The default is "encoder" for one text, and else "pairs".
        metric: The metric by which all is chosen on dev. The default is the task's main metric.
        seed: The seed of fine-tuning.
        device: Where networks run: "auto", "cpu", "cuda" or "mps".
        command: The command that repeats the training, which the saved predictor then records.

    Returns:
        A `Trained`, which holds the predictor and its scores.

    >>> import dnli_bench
    >>> task = dnli_bench.load_gold("votes.csv", make_splits=(70, 15, 15))  # doctest: +SKIP
    >>> print(train(task, "model").verdict)  # doctest: +SKIP
    """
    method, gold = method_for(task, model, recipe, metric, seed, device)
    if output is not None:
        check_predictor_folder(Path(output), gold.files)
    predictor = method.fit(gold)
    if output is not None:
        predictor.save(output, command=command)
    with warnings.catch_warnings(action="ignore", category=RunWarning):  # the result lists them
        run, prior = predictor.run(), Prior().fit(gold).run()
    fitted: dict[str, Any] = run.meta["tasks"][gold.name]["fitted"]
    scored, rows = score(run, gold), compare(prior, run, task=gold, metrics="all").comparisons
    return Trained(
        predictor,
        method.metric,
        fitted["chosen"],
        fitted["on_dev"],
        scored,
        score(prior, gold),
        {row.metric: row for row in rows},
        tuple(dict.fromkeys([*run.meta["warnings"], *scored.warnings])),
    )
