"""`train`, which takes a task's votes to a predictor, and says whether that has learned anything."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dnli_baselines.fitting.dev import cast_votes
from dnli_baselines.methods.best_on_dev import BestOnDev
from dnli_baselines.methods.prior import Prior
from dnli_baselines.models.by_annotator import for_the_crowd
from dnli_baselines.models.saving import check_predictor_folder, is_predictor
from dnli_baselines.predictor import HOW_TO_GIVE_DEV, Predictor, RunWarning, fitted_predictor
from dnli_baselines.settings import PREFIX, EngineSettings, Training, refuse
from dnli_baselines.training.criterion import FIT_METRICS, metric_to_fit
from dnli_baselines.training.data import HOW_TO_GIVE_TRAIN
from dnli_bench.crowd.groups import groups_in
from dnli_bench.data.multi_label import mean_over_labels
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, SINGLE, Task
from dnli_bench.data.task_files import load_task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, quoted
from dnli_bench.io.sources import PathLike
from dnli_bench.metrics.catalogue import ANNOTATOR_ERROR, METRICS, metric_keys, metrics_for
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
    task: Task | PathLike,
    *,
    model: PathLike | None,
    recipe: PathLike | None,
    metric: str | None,
    per_annotator: bool,
    about: Any,
    seed: int,
    device: str,
) -> tuple[BestOnDev, Task]:
    """Check the arguments of `train`, and return its method, and the task with the metric to choose by as its main."""
    if about is not None and not per_annotator:
        refuse(["--about"], "without --per-annotator")
    found, name = task if isinstance(task, Task) else load_task(task), os.fspath(model) if model else None
    _check_can_train(found)
    found = replace(found, main_metric=_checked_metric(found, metric))
    if name and (is_predictor(name) or name.startswith(PREFIX) or Path(name).is_file()):
        raise UsageError(f"--model {name}: give an encoder to start from, by its name on the hub or its folder.")
    require_extra("baselines", "train")
    default = "encoder" if found.full.inputs.fields == SINGLE else "pairs"
    if per_annotator:
        cast_votes(found)  # this refuses gold that names nobody
    method = BestOnDev(
        name,
        metric=found.main_metric,
        fine_tunes=not found.full.is_multi_label,  # it would take a training and a network for each label
        per_annotator=per_annotator,
        groups={} if about is None else groups_in(about, found),
        seed=seed,
        training=Training(recipe=recipe or default),
        engine=EngineSettings(device),
    )
    return method, found


def _is_lower(row: Difference) -> bool:
    return row.ci is not None and row.ci[1] < 0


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
        from_crowd: For a model by annotator, the `Difference` in annotator error from giving everyone the crowd's
            answer. `Prior` then gives each annotator their most frequent vote.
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
    from_crowd: Difference | None
    warnings: tuple[str, ...]

    @property
    def beats_prior(self) -> bool:
        """Whether the whole interval of the difference from `Prior` favours the model."""
        return _is_lower(self.differences[self.metric])

    @property
    def verdict(self) -> str:
        """A few sentences on whether the model is better than `Prior`, and on whether knowing the annotator helps."""
        row = self.differences[self.metric]
        title, prior = METRICS[self.metric].title, self.prior.tasks[row.task].metrics[self.metric].value
        if self.beats_prior and row.difference and prior:
            text = f"The model beats prior, which reads no text: its {title} is {-row.difference / prior:.0%} lower."
        else:
            text = (
                f"The model is no better than prior, which reads no text: these {row.n:,} test items do not show that "
                f"its {title} is lower. Collect more items, or try another --model."
            )
        if self.from_crowd is None:
            return text
        usual, crowd = (
            "lower than" if _is_lower(each) else "not shown to be lower than"
            for each in (self.differences[ANNOTATOR_ERROR], self.from_crowd)
        )
        return (
            f"{text} Its annotator error is {usual} that of each annotator's most frequent vote, and {crowd} that of "
            "giving everyone the crowd's answer."
        )


def train(
    task: Task | PathLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    recipe: PathLike | None = None,
    metric: str | None = None,
    per_annotator: bool = False,
    about: Any = None,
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
        per_annotator: Whether the model also learns how each annotator differs from the crowd.
        about: A table with a row for each annotator, as a file or a DataFrame. Those who share a value of one of its
            fields, such as an age, then share a part of that difference.
        seed: The seed of fine-tuning.
        device: Where networks run: "auto", "cpu", "cuda" or "mps".
        command: The command that repeats the training, which the saved predictor then records.

    Returns:
        A `Trained`, which holds the predictor and its scores.

    >>> import dnli_bench
    >>> task = dnli_bench.load_gold("votes.csv", make_splits=(70, 15, 15))  # doctest: +SKIP
    >>> print(train(task, "model").verdict)  # doctest: +SKIP
    """
    method, gold = method_for(
        task,
        model=model,
        recipe=recipe,
        metric=metric,
        per_annotator=per_annotator,
        about=about,
        seed=seed,
        device=device,
    )
    if output is not None:
        check_predictor_folder(Path(output), gold.files, needs_card=per_annotator)
    predictor = method.fit(gold)
    if output is not None:
        predictor.save(output, command=command)
    with warnings.catch_warnings(action="ignore", category=RunWarning):  # the result lists them
        run, prior, from_crowd = predictor.run(), Prior(per_annotator).fit(gold).run(), None
        if per_annotator:
            crowd = fitted_predictor({gold: for_the_crowd(predictor._model_for(gold))}, predictor._origin).run()
            [from_crowd] = compare(crowd, run, task=gold, metrics=ANNOTATOR_ERROR).comparisons
    fitted = run.meta["tasks"][gold.name]["fitted"]
    fits = list(fitted["labels"].values()) if gold.full.is_multi_label else [fitted]
    scored, rows = score(run, gold), compare(prior, run, task=gold, metrics="all").comparisons
    return Trained(
        predictor,
        method.metric,
        fits[0]["chosen"],
        mean_over_labels(fit["on_dev"] for fit in fits),
        scored,
        score(prior, gold),
        {row.metric: row for row in rows},
        from_crowd,
        tuple(dict.fromkeys([*run.meta["warnings"], *scored.warnings])),
    )
