"""A fitted or saved predictor: for new texts, for whole tasks, and to keep."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.dev_votes import tasks_in_split
from dnli_baselines.fits import Fits, describe_fits, open_fits
from dnli_baselines.models.model import Model, unknown_tracks_of
from dnli_baselines.models.saving import copy_trained, save_predictor
from dnli_baselines.models.stored import Stored, obstacle_in
from dnli_baselines.models.wrappers import Nested
from dnli_baselines.recording import described, record
from dnli_baselines.runs import Run, predict_task, run_of
from dnli_bench.arrays import Distributions
from dnli_bench.board.tracks import NO_SOFT_LABELS, TRACKS, widest
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.submission import TaskChoice, TaskLoader
from dnli_bench.progress import is_main_process
from dnli_bench.records.fields import Fields
from dnli_bench.tasks.catalogue import BENCHMARK, SPECS
from dnli_bench.tasks.labelled.layout import Stated, find_texts
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, quoted


@dataclass(frozen=True)
class Origin:
    """How a predictor came about. `trained` has the folder of each model that was fine-tuned for it."""

    method: str = "predict"
    settings: Mapping[str, Any] = field(default_factory=dict)
    gold: TaskLoader = field(default_factory=lambda: TaskLoader([]))
    trained: Mapping[str, Path] = field(default_factory=dict)


def _by_name(number: int, row: Mapping[str, object]) -> list[object]:
    fields = Fields(f"Item {number}", [{str(key): value for key, value in row.items()}])
    if not (texts := find_texts(fields, Stated())):
        raise InputError(f"Item {number} has the fields {fields}. Name them premise and hypothesis, or give tuples.")
    return [found[0].of(fields.rows[0]) for found in texts.values()]


def _item(number: int, row: object) -> tuple[str, ...]:
    row = _by_name(number, row) if isinstance(row, Mapping) else row
    texts = tuple(row) if isinstance(row, list | tuple | np.ndarray) else (row,)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(
            f"Item {number} is {quoted(row)}. Give texts that are not empty, such as (premise, hypothesis)."
        )
    return tuple(map(str, texts))


class Predictor:
    """What a method's `fit` and `load` return: one fitted model for each of its tasks.

    A predictor can be a member of any other method.

    >>> from dnli_baselines import Chance
    >>> Chance().fit("demo")
    <Predictor chance: demo>
    """

    def __init__(self, fits: Fits, origin: Origin | None = None) -> None:
        self._fits, self._origin = fits, origin or Origin()

    def __repr__(self) -> str:
        return f"<Predictor {self._fits.stored.name}: {', '.join(self.tasks)}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the tasks that it was fitted for."""
        return tuple(self._fits.stored.tasks)

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns of `predict`, for the task that `load` was given or else the first."""
        return self._fits.shape(self._fits.chosen or self.tasks[0]).labels

    def predict(
        self, texts: Iterable[Sequence[str] | Mapping[str, object] | str], task: str | None = None
    ) -> Distributions:
        """Say how people would split on new texts.

        Args:
            texts: The items. Each is (premise, hypothesis), αNLI's (obs1, obs2, hyp1, hyp2), or one text. Dicts and a
                pandas DataFrame are read by those names.
            task: Whose fit to use. The default is the first that takes so many texts.

        Returns:
            An array (items, labels) whose rows sum to 1, and whose columns are `labels`.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").predict([{"premise": "A dog runs.", "hypothesis": "It moves."}]).shape
        (1, 3)
        """
        fits = self._fits
        if isinstance(texts, str | Mapping):
            raise UsageError("predict takes a list of items, such as [(premise, hypothesis)].")
        rows = texts.to_dict("records") if hasattr(texts, "columns") and hasattr(texts, "to_dict") else texts
        items = [_item(number, row) for number, row in enumerate(rows)]
        if not items:
            return np.empty((0, len(fits.shape(fits.named(task)).labels if task else self.labels)))
        if odd := next((number for number, item in enumerate(items) if len(item) != len(items[0])), None):
            raise InputError(f"Item {odd} has {counted(len(items[odd]), 'text')}, and item 0 has {len(items[0])}.")
        name, notice = fits.task_for(len(items[0]), task)
        if not (task or fits.chosen) and fits.shape(name).labels != self.labels:
            raise UsageError(f'These texts are for {name}, whose labels are not `.labels`. Pass task="{name}".')
        earlier = fits.warnings()
        probs = fits.probs(name, items, places=[f"item {number}" for number in range(len(items))])
        if notice:
            warnings.warn(f"{notice} Choose with task=.", stacklevel=2)
        for warning in fits.warnings():
            if warning not in earlier:
                warnings.warn(warning, stacklevel=2)
        return probs

    def run(
        self, task: TaskChoice = None, *, split: str = "test", data_dir: str | os.PathLike[str] | None = None
    ) -> Run:
        """Predict the dev and test items of whole tasks.

        Args:
            task: A `Task`, a task's name, or a list of them. The default is the predictor's own tasks. A task that it
                was not fitted for gets the fit with the same labels, if there is only one.
            split: With "dev", only the dev items are predicted.
            data_dir: Where the gold is read. The default is where `fit` read it.

        Returns:
            The predictions, with their meta and their track. Warnings about the models are raised as Python warnings.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run(split="dev")
        <Run chance: 20 items of demo; track no-soft-labels>
        """
        if task is None:
            gold = replace(self._origin.gold, asked=[self._fits.chosen] if self._fits.chosen else list(self.tasks))
            gold.data_dir = data_dir or gold.data_dir
            if self._fits.stored.is_saved and (own := [name for name in gold.asked if name not in SPECS]):
                raise UsageError(
                    f"This predictor was fitted on your own task {own[0]}. Pass that, or its file, to run()."
                )
        else:
            gold = TaskLoader.of(task, data_dir or self._origin.gold.data_dir)
        models = {each: self._model_for(each) for each in tasks_in_split(list(map(gold.task, gold.asked)), split)}
        predicted = [predict_task(model, each, split) for each, model in models.items()]
        meta = record(self._origin.method, self._origin.settings, models)
        for warning in meta["warnings"]:
            warnings.warn(warning, RunWarning, stacklevel=2)
        return run_of(self._fits.stored.name, predicted, meta)

    def save(self, folder: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Keep the whole predictor in a folder, for `load` and `dnli-bench predict`.

        A predictor that holds a Python function or saved predictions is refused, since a folder holds no code.

        Args:
            folder: It is made if need be. An earlier predictor there is replaced.
            command: The command that fits it again, which the folder then records.

        >>> from dnli_baselines import Chance, load
        >>> Chance().fit("demo").save("my-predictor")
        >>> load("my-predictor").tasks
        ('demo',)
        """
        stored, models = self._fits.stored, {name: self._fits.model(name) for name in self.tasks}
        tasks = {name: {**stored.tasks[name], "model": model.spec()} for name, model in models.items()}
        about = described(list(models.values()), stored.track, stored.unknown_tracks)
        if is_main_process():
            save_predictor(Path(folder), tasks, about | ({"command": command} if command else {}))

    def save_weights(self, folder: str | os.PathLike[str], *, subfolders: bool = False) -> None:
        """Copy the networks that `fit` trained, as checkpoints or adapters. They hold no calibration.

        Args:
            folder: One network fills it, and several get a subfolder each.
            subfolders: Give a lone network a subfolder too.

        >>> from dnli_baselines import Softmax, Training
        >>> Softmax(training=Training(train="mine.csv")).fit("chaosnli-m").save_weights("mine")  # doctest: +SKIP
        """
        if not (trained := self._origin.trained):
            raise UsageError("--save-model needs training: give a checkpoint as --model, and add --train.")
        if is_main_process():
            for role, source in trained.items():
                copy_trained(source, Path(folder, role) if subfolders or len(trained) > 1 else Path(folder))

    def _model_for(self, task: Task) -> Model:
        """A saved model does not know the votes that it was fitted on, so the predictor's track is put around it."""
        name, stored = self._fits.fit_for(task), self._fits.stored
        # Nobody has looked for this task's test items among the votes of other gold that the fit rests on.
        is_other_gold = name != task.name or (not stored.is_saved and self._origin.gold.task(name).data != task.data)
        is_unguarded = is_other_gold and not {name, task.name} <= BENCHMARK.keys() and stored.track != NO_SOFT_LABELS
        if not stored.is_saved and not is_unguarded:
            return self._fits.model(name)
        unknown = [*stored.unknown_tracks, stored.name] if is_unguarded else stored.unknown_tracks
        track = stored.track if stored.track in TRACKS else NO_SOFT_LABELS
        return Nested([self._fits.model(name)], fitted={"unknown_tracks": unknown}, fitted_track=track)

    def _as_member(self, task: Task) -> Model:
        model = self._model_for(task)
        return model if isinstance(model, Nested) or not model.members else Nested([model])


class RunWarning(UserWarning):
    """One of the warnings in a run's meta."""


def fitted_predictor(models: Mapping[Task, Model], origin: Origin) -> Predictor:
    tasks, by_name = describe_fits(models), {task.name: model for task, model in models.items()}
    unknown = list(dict.fromkeys(name for model in models.values() for name in unknown_tracks_of(model)))
    track = widest(model.track for model in models.values())
    stored = Stored(Path(origin.method), track, tasks, obstacle_in(tasks), unknown, is_saved=False)
    return Predictor(Fits(stored, by_name.__getitem__), origin)


def load(
    predictor: str | os.PathLike[str] = "small",
    *,
    task: str | None = None,
    device: str = "auto",
    endpoint: str | None = None,
    cache: bool = True,
    timeout: int | None = None,
) -> Predictor:
    """Open a saved or built-in predictor. Its networks are loaded when first needed, and stay loaded.

    Args:
        predictor: A folder that `Predictor.save` or `baseline --save` wrote, or a built-in predictor's name.
        task: Which of its fits to use, if it has several.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        endpoint: Where a predictor that asks a server may send its requests.
        cache: With False, that server is asked anew, and its replies replace any that were kept.
        timeout: How many seconds that server has for one request. The default is 600.

    >>> load("small", task="chaosnli-m").labels
    ('entailment', 'neutral', 'contradiction')
    """
    return Predictor(open_fits(predictor, task=task, device=device, endpoint=endpoint, cache=cache, timeout=timeout))
