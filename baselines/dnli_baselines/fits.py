"""A predictor's fits, which are its models for each of its tasks, and the choice of the fit that suits some texts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dnli_baselines.language.settings import Serving
from dnli_baselines.models.loading import Loader
from dnli_baselines.models.model import Items, Model, listed_in_facts, specs_within
from dnli_baselines.models.stored import Stored, read_predictor
from dnli_bench.arrays import Distributions
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks.catalogue import name_of_task
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, quoted, some


class Fits:
    """The model of each of a predictor's tasks, made when it is first needed.

    `stored` describes each fit, and `make` turns a task's name into its model. `chosen` is the task that the user chose
    when opening the predictor, if any.
    """

    def __init__(self, stored: Stored, make: Callable[[str], Model], task: str | None = None) -> None:
        self.stored, self._make = stored, make
        self.chosen = None if task is None else self.checked_name(task)
        self.loaded: dict[str, Model] = {}

    def model(self, task: str) -> Model:
        """Return the model for the task of this name."""
        if task not in self.loaded:
            self.loaded[task] = self._make(task)
        return self.loaded[task]

    def shape(self, task: str) -> Inputs:
        """Return a task's labels and the names of its texts, with no item."""
        return Inputs(tuple(self.stored.tasks[task]["labels"]), tuple(self.stored.tasks[task]["fields"]), ())

    def checked_name(self, task: str) -> str:
        """Return the name of a task that is given by name or task file, or refuse one that has no fit."""
        if (name := name_of_task(task)) not in self.stored.tasks:
            raise UsageError(
                f"This predictor was not fitted for {quoted(name)}. Choose from {', '.join(self.stored.tasks)}."
            )
        return name

    def _differing(self, names: Sequence[str]) -> list[str]:
        """Return those of the tasks whose fit differs from that of the first."""
        return [name for name in names if self.stored.tasks[name] != self.stored.tasks[names[0]]]

    def task_for(self, texts: int, task: str | None) -> tuple[str, str | None]:
        """Return the task asked for, or else the first that takes so many texts, and a notice if others differ."""
        asked = self.checked_name(task) if task else self.chosen
        among = [asked] if asked else list(self.stored.tasks)
        suited = [name for name in among if len(self.shape(name).fields) in (texts, 0)]
        if not suited:
            wanted = " or ".join(dict.fromkeys(f"({', '.join(self.shape(name).fields)})" for name in among))
            raise UsageError(f"This predictor takes {wanted}, and was given {counted(texts, 'text')} an item.")
        if others := self._differing(suited):
            return suited[0], f"This answer is for {suited[0]}. The predictor answers otherwise for {some(others, 5)}."
        return suited[0], None

    def fit_for(self, task: Task) -> str:
        """Return the fit that serves a whole task: the one chosen at load, the task's own, or the only one that can."""
        among = list(self.stored.tasks)
        if self.chosen or task.name in among:
            among = [self.chosen or task.name]
        shapes = [Inputs(task.labels, fields, ()) for fields in (task.full.inputs.fields, ())]
        if not (suited := [name for name in among if self.shape(name) in shapes]):
            own = self.shape(among[0])
            raise UsageError(
                f"{task.name} has the labels {some(task.labels, 10)} for ({', '.join(shapes[0].fields)}), and this "
                f"predictor's fit for {among[0]} has {some(own.labels, 10)} for ({', '.join(own.fields)}). Fit it on "
                "this task or, if only the order differs, state that order with --gold-labels (in Python, labels=)."
            )
        if self._differing(suited):
            raise UsageError(
                f"This predictor has no fit for {task.name}, and those for {' and '.join(suited)} differ. Choose one "
                f'in Python, with load(…, task="{suited[0]}"), or fit it on {task.name} too.'
            )
        return suited[0]

    def probs(
        self, task: str, texts: Sequence[tuple[str, ...]], source: str | None = None, places: Sequence[str] = ()
    ) -> Distributions:
        """Predict with the fit for `task`. `source` is the built-in task that the texts come from, if they do."""
        shape, graded = self.shape(task), self.stored.tasks[task].get("kind") == "graded"
        items = Items(shape.labels, shape.fields, tuple(texts), task=source or "", graded=graded, places=tuple(places))
        return np.exp(self.model(task).log_probs(items))

    def depends_on_batch(self, task: str) -> bool:
        """Say whether an item's answer varies with the items beside it, as dropout masks do."""
        return any(spec["kind"] == "dropout" for spec in specs_within(self.stored.tasks[task]["model"]))

    def warnings(self) -> list[str]:
        """Return the warnings of the models that have been used so far."""
        return listed_in_facts(self.loaded.values(), "warnings")


def describe_fits(models: Mapping[Task, Model]) -> dict[str, dict[str, Any]]:
    """Return the "tasks" of predictor.json."""
    tasks = {}
    for task, model in models.items():
        kind = {"kind": task.kind} if task.is_graded else {}
        tasks[task.name] = {"labels": task.labels, "fields": task.full.inputs.fields, **kind, "model": model.spec()}
    return tasks


def open_fits(
    where: PathLike,
    *,
    task: str | None = None,
    device: str = "auto",
    endpoint: str | None = None,
    cache: bool = True,
    timeout: int | None = None,
    trusted: bool = True,
    data_dir: PathLike | None = None,
    keep_loaded: bool = False,
) -> Fits:
    """Open a saved predictor. One that is not `trusted` may use only safetensors from the hub, and no server.

    `data_dir` holds the gold in which a language model's examples are looked up. Without `keep_loaded`, the networks
    take turns in memory, which suits a command, since it calls each seldom and with many texts.
    """
    stored = read_predictor(where)
    if stored.obstacle and not trusted:
        raise InputError(f"{stored.folder}: its predictor cannot be rerun here, since {stored.obstacle}.")
    for flag, is_given in (("--endpoint", endpoint), ("--no-cache", not cache), ("--timeout", timeout)):
        if is_given and "llm" not in stored.extras:
            raise UsageError(f"{flag} is for a predictor that asks a server, and this one does not.")
    timeout = timeout or Serving.timeout
    loader = Loader(stored.folder, device, endpoint, not trusted, cache, timeout, data_dir, keep_loaded)
    return Fits(stored, lambda name: loader.model(stored.tasks[name]["model"]), task)
