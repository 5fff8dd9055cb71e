"""`Predictor`, which a fit or `load` returns, and `Run`, its predictions for whole tasks with their meta."""

import importlib.metadata
import os
import platform
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.models.by_annotator import Asked, PerLabel, by_annotator
from dnli_baselines.models.loading import Fits, item_digest, open_fits
from dnli_baselines.models.model import Dropout, Items, Model, Nested, Reordered, listed_in_facts, models_within, nested
from dnli_baselines.models.saving import DEFAULT, Stored, obstacle_in, save_predictor, save_trained
from dnli_bench.data import Distributions, Indices
from dnli_bench.data.built_in import BENCHMARK, SPECS
from dnli_bench.data.layouts import Stated, find_texts
from dnli_bench.data.task import Task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.fields import Fields
from dnli_bench.io.install import __version__
from dnli_bench.io.messages import counted, is_main_process, note, quoted
from dnli_bench.predictions import writing
from dnli_bench.predictions.matching import Aligned, trained_on_test
from dnli_bench.predictions.reading import Predictions, from_fields
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskChoice, TaskLoader
from dnli_bench.predictions.writing import NO_SOFT_LABELS, TRACKS, UNKNOWN_TRACK, widest

HOW_TO_GIVE_DEV = (
    "Beside your own --gold, here or in `tasks new`, give --gold-dev FILE (in Python, load_gold(…, dev=FILE)), or name "
    'a column of "dev" and "test" with --gold-columns split=FIELD.'
)
_LIBRARIES = ("numpy", "scipy", "torch", "transformers", "accelerate", "datasets", "peft", "httpx2")


@dataclass(frozen=True, eq=False, repr=False)
class Run(Predictions):
    """The predictions that `Predictor.run` made for whole tasks.

    A run is a `dnli_bench.Predictions`, so `dnli_bench.score`, `compare` and `table` take it, and it can be a member of
    a method. It is not constructed directly.

    Attributes:
        meta: What the run's meta file records: the models, the fitted values, the track and any warnings.

    >>> from dnli_baselines import Chance
    >>> run = Chance().fit("demo").run()
    >>> len(run), run.meta["method"]
    (60, 'chance')
    """

    _lines: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)

    def __repr__(self) -> str:
        return f"<Run {self.name}: {len(self):,} items of {', '.join(self.meta['tasks'])}; track {self.track}>"

    @property
    def track(self) -> str:
        """The leaderboard track that the run may enter, which follows from the human votes that its models have seen.

        It is "unknown" if `meta["unknown_tracks"]` names any model, unless the run is in the open track already.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run().track
        'no-soft-labels'
        """
        track = writing.row_track(self.meta)
        return track if track in TRACKS else UNKNOWN_TRACK

    def save(self, path: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Write the predictions, and their meta file beside them as NAME.meta.json.

        Args:
            path: The file to write. A .csv or .tsv file gets a table, a .json file one list, and any other JSON Lines.
                A further .gz compresses it.
            command: The command that repeats the run, which the meta file then records.

        >>> from pathlib import Path
        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run().save("chance.jsonl")
        >>> Path("chance.meta.json").is_file()
        True
        """
        if is_main_process():
            writing.check_output(Path(path))
            meta = {"format": 1, "command": command} if command else {}
            writing.write_predictions(Path(path), self._lines, lambda: meta | dict(self.meta))


def items_of(task: Task, rows: Indices, what: str | None = None) -> Items:
    """Return some rows of a task as a model is shown them. `what` names them in messages."""
    items = Items.of(task.full.take(rows).inputs, what or task.name, rows.tolist())
    return replace(items, task=task.name, data=task.data, graded=task.is_graded)


def predicted_rows(task: Task, split: str) -> Indices:
    """Return the rows that a run predicts: the dev items, and unless `split` is "dev" the test items too."""
    return task.rows("dev" if split == "dev" else "full")


def tasks_in_split(tasks: Sequence[Task], split: str) -> list[Task]:
    """Return the tasks that have items to predict, and say which have none."""
    if split not in ("test", "dev"):
        raise UsageError('split is "test", for the dev and test items, or "dev", for the dev items alone.')
    lacking = [task.name for task in tasks if not len(predicted_rows(task, split))]
    if len(lacking) == len(tasks):
        raise UsageError(f"--split dev: {', '.join(lacking)} has no dev split. {HOW_TO_GIVE_DEV}")
    if lacking:
        note(f"Skipped for want of a dev split: {', '.join(lacking)}.")
    return [task for task in tasks if task.name not in lacking]


def predict_task(model: Model, task: Task, split: str) -> Aligned:
    """Predict the dev items and, unless `split` is "dev", the test items too.

    A model by annotator also predicts each of their votes, if the gold says who cast them.
    """
    rows, probs = predicted_rows(task, split), np.full((len(task.full), len(task.labels)), np.nan)
    items, votes = items_of(task, rows), None
    if (knowing := by_annotator(model)) and task.votes and task.full.names_annotators:
        asked, votes = Asked.like(task.votes.take(rows)), np.zeros_like(task.votes.label)
        probs[rows], votes[np.isin(task.votes.item, rows)] = knowing.answers(items, asked)
    else:
        probs[rows] = np.exp(model.log_probs(items))
    present = ~np.isnan(probs[:, 0])
    probs[~present] = 1 / len(task.labels)
    return replace(writing.whole_task(task, probs, votes), present=present)


def _own_facts(model: Model) -> dict[str, Any]:
    """Return a model's facts, less the lists that the meta file gathers from all models."""
    return {key: value for key, value in model.facts().items() if key not in ("warnings", "unknown_tracks")}


def _source_models(models: Iterable[Model]) -> list[Model]:
    """Return the checkpoints, language models, functions and saved predictions that the models were built from."""
    return [part for part in models_within(models) if not part.members and part.facts()]


def described(models: Sequence[Model], track: str, inherited: Sequence[str] = ()) -> dict[str, Any]:
    """Return what a meta file or a saved predictor records of its models: track, sources, warnings and versions.

    `track` is the narrowest that the run may enter. `inherited` names further models whose track is unknown. With any
    unknown model, "no-soft-labels" would say nothing, so the track is then recorded as unknown.
    """
    about: dict[str, Any] = {"track": track}
    if unknown := list(dict.fromkeys([*inherited, *listed_in_facts(models, "unknown_tracks")])):
        about["unknown_tracks"] = unknown
        if track == NO_SOFT_LABELS:
            about["track"] = UNKNOWN_TRACK
    about["models"] = [_own_facts(source) for source in _source_models(models)]
    about["warnings"] = listed_in_facts(models, "warnings")
    imported = {name: importlib.metadata.version(name) for name in _LIBRARIES if sys.modules.get(name)}
    about["versions"] = {"dnli-bench": __version__, "python": platform.python_version(), **imported}
    return about


def _fitted_values(model: Model) -> dict[str, Any]:
    """Return what was fitted for a model. What a predictor among its members had fitted is listed under "members"."""
    if isinstance(model, PerLabel):
        return {"labels": dict(zip(model.labels, map(_fitted_values, model.members), strict=True))}
    fitted = _own_facts(model) if model.members else {}
    for member in model.members:
        if not isinstance(member, Nested):
            fitted |= _fitted_values(member)
        elif inner := _fitted_values(member):
            fitted["members"] = [*fitted.get("members", ()), inner]
    return fitted


def _meta_of_run(method: str, settings: Mapping[str, Any], models: Mapping[Task, Model]) -> dict[str, Any]:
    """Return a run's meta. `settings` are the recipe and the seed, which matter only where a network ran."""
    sources = _source_models(models.values())
    meta: dict[str, Any] = {"format": 1, "method": method, "track": None}
    if any("checkpoint" in source.facts() for source in sources):
        meta |= settings
    if sampled := [part for part in models_within(models.values()) if isinstance(part, Dropout)]:
        is_tuned = bool(sampled[0].fitted)  # each task's rate is then among its fitted values
        meta |= {"passes": sampled[0].sampling.passes, "dropout": None if is_tuned else sampled[0].sampling.rate}
    meta["tasks"] = {}
    for task, model in models.items():
        numbers = [sources.index(source) for source in _source_models([model])]
        meta["tasks"][task.name] = {"data": task.data, "models": numbers, "fitted": _fitted_values(model)}
        if (parameters := model.parameters_per_item(items_of(task, np.arange(0)))) is not None:
            meta["tasks"][task.name]["parameters"] = parameters
    return meta | described(list(models.values()), widest(model.track for model in models.values()))


@dataclass(frozen=True)
class Origin:
    """A record of how a predictor was fitted: by which method, with which settings, and on which gold.

    `trained` holds the folder of each model that was fine-tuned for it, and `inputs` those of the networks it read.
    """

    method: str = "predict"
    settings: Mapping[str, Any] = field(default_factory=dict)
    gold: TaskLoader = field(default_factory=lambda: TaskLoader([]))
    trained: Mapping[str, Path] = field(default_factory=dict)
    inputs: Sequence[str | Path] = ()


def _checked_texts(number: int, row: object) -> tuple[str, ...]:
    """Return one of the items given to `predict` as a tuple of texts, none of which is empty."""
    if isinstance(row, Mapping):
        fields = Fields(f"Item {number}", [{str(key): value for key, value in row.items()}])
        if not (named := find_texts(fields, Stated())):
            raise InputError(f"Item {number} has the fields {fields}. Name them premise and hypothesis, or use tuples.")
        row = [found[0].of(fields.rows[0]) for found in named.values()]
    texts = tuple(row) if isinstance(row, list | tuple | np.ndarray) else (row,)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(
            f"Item {number} is {quoted(row)}. Give texts that are not empty, such as (premise, hypothesis)."
        )
    return tuple(map(str, texts))


def _checked_items(texts: Any) -> list[tuple[str, ...]]:
    """Return the items given to `predict` as tuples of texts, all of one length."""
    if isinstance(texts, str | Mapping):
        raise UsageError("predict takes a list of items, such as [(premise, hypothesis)].")
    if hasattr(texts, "columns") and hasattr(texts, "to_dict"):  # a pandas DataFrame
        texts = texts.to_dict("records")
    items = [_checked_texts(number, row) for number, row in enumerate(texts)]
    for number, item in enumerate(items):
        if len(item) != len(items[0]):
            raise InputError(f"Item {number} has {counted(len(item), 'text')}, and item 0 has {len(items[0])}.")
    return items


class Predictor:
    """A fitted model that predicts how people's votes would split. A method's `fit` returns one, and so does `load`.

    It holds one fit for each of its tasks, and can be a member of any method. It is not constructed directly.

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
        """The names of the tasks that the predictor was fitted for.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").tasks
        ('demo',)
        """
        return tuple(self._fits.stored.tasks)

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each column that `predict` returns, for the task that `load` was given or else the first task.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").labels
        ('entailment', 'neutral', 'contradiction')
        """
        return self._fits.shape(self._fits.chosen or self.tasks[0]).labels

    @property
    def annotators(self) -> tuple[str, ...]:
        """The ids of the annotators that the predictor has learned, if it was fitted with `per_annotator`.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").annotators
        ()
        """
        return self._fits.annotators(self._fits.chosen or self.tasks[0])

    def predict(
        self,
        texts: Iterable[Sequence[str] | Mapping[str, object] | str],
        task: str | None = None,
        *,
        annotator: str | None = None,
    ) -> Distributions:
        """Predict how people's votes would split on new texts.

        Args:
            texts: The items. Each is (premise, hypothesis), αNLI's (obs1, obs2, hyp1, hyp2), or one text. Dicts and a
                pandas DataFrame are read by those names.
            task: The name of the task whose fit is used. The default is the task that `load` was given, or else the
                first whose items have as many texts as these.
            annotator: The id of the annotator whose distribution is wanted. Someone who is not among `annotators` gets
                the crowd's.

        Returns:
            An array (items, labels) whose rows sum to 1, and whose columns are `labels`. For a `task` with other
            labels than those, they are that task's. For multi-label gold, it has each label's probability of yes.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").predict([{"premise": "A dog runs.", "hypothesis": "It moves."}]).shape
        (1, 3)
        """
        fits, items = self._fits, _checked_items(texts)
        if not items:
            labels = fits.shape(fits.checked_name(task)).labels if task else self.labels
            return np.empty((0, len(labels)))
        name, notice = fits.task_for(len(items[0]), task)
        labels = fits.shape(name).labels
        columns = self.labels if set(labels) == set(self.labels) else labels
        if not task and columns != self.labels:
            raise UsageError(f'These texts are for {name}, whose labels are not `.labels`. Pass task="{name}".')
        earlier = fits.warnings()
        places = [f"item {number}" for number in range(len(items))]
        if annotator is None:
            probs = fits.probs(name, items, places=places)
        else:
            probs = fits.answers(name, items, Asked.of([[str(annotator)]] * len(items)), places).probs
        if notice:
            warnings.warn(f"{notice} Choose with task=.", stacklevel=2)
        for warning in fits.warnings():
            if warning not in earlier:
                warnings.warn(warning, stacklevel=2)
        return probs[:, [labels.index(label) for label in columns]]

    def run(
        self, task: TaskChoice = None, *, split: str = "test", data_dir: str | os.PathLike[str] | None = None
    ) -> Run:
        """Predict the dev and test items of whole tasks.

        Args:
            task: A `Task`, a task's name, or a list of them. The default is the predictor's own tasks. A task that it
                was not fitted for gets the fit with the same labels, if there is only one.
            split: "test" predicts the dev and the test items, and "dev" the dev items alone.
            data_dir: The folder from which the gold is read. The default is the one that `fit` read.

        Returns:
            A `Run`, which holds the predictions, their track and a record of the models. Any warning about the models
            is also raised as a Python warning.

        >>> from dnli_baselines import Chance
        >>> Chance().fit("demo").run(split="dev")
        <Run chance: 20 items of demo; track no-soft-labels>
        """
        data_dir = data_dir or self._origin.gold.data_dir
        gold = self._own_gold(data_dir) if task is None else TaskLoader.of(task, data_dir)
        tasks = tasks_in_split([gold.task(name) for name in gold.asked], split)
        models = {each: self._model_for(each) for each in tasks}
        predicted = [predict_task(model, each, split) for each, model in models.items()]
        meta = _meta_of_run(self._origin.method, self._origin.settings, models)
        for warning in meta["warnings"]:
            warnings.warn(warning, RunWarning, stacklevel=2)
        # The rows pass the same checks as a file's, so that a run and its file always get the same score.
        lines, name = tuple(writing.rows_of(predicted)), self._fits.stored.name
        read = from_fields(lines, (), ReadOptions(), name)
        return Run(name, read._rows, read._options, read.warnings, meta=meta, _lines=lines)

    def save(self, folder: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Save the whole predictor in a folder, which `load` and `dnli-bench predict` can open.

        A predictor that holds a Python function or saved predictions is refused, since a folder holds no code.

        Args:
            folder: Where to save it. The folder is made if need be, and an earlier predictor there is replaced.
            command: The command that fits it again, which the folder then records.

        >>> from dnli_baselines import Chance, load
        >>> Chance().fit("demo").save("my-predictor")
        >>> load("my-predictor").tasks
        ('demo',)
        """
        stored, models = self._fits.stored, {name: self._fits.model(name) for name in self.tasks}
        tasks = {name: {**stored.tasks[name], "model": model.spec()} for name, model in models.items()}
        about = described(list(models.values()), stored.track, stored.unknown_tracks)
        if command:
            about["command"] = command
        if is_main_process():
            save_predictor(Path(folder), tasks, about)

    def save_weights(self, folder: str | os.PathLike[str], *, subfolders: bool = False) -> None:
        """Save the networks that `fit` fine-tuned, as plain checkpoints or adapters that other programs can load.

        They hold no temperature, stack or ensemble: `save` keeps those too. A predictor for which nothing was
        fine-tuned is refused.

        Args:
            folder: Where to save them. A lone network fills the folder, and several get a subfolder each. A folder
                that the fit read, or that holds a model from elsewhere, is refused.
            subfolders: Whether a lone network gets a subfolder too.

        >>> from dnli_baselines import Softmax, Training
        >>> method = Softmax("FacebookAI/roberta-base", training=Training(train="mine.csv"))
        >>> method.fit("chaosnli-m").save_weights("mine")  # doctest: +SKIP
        """
        if not (trained := self._origin.trained):
            raise UsageError(
                "Nothing was trained, so there are no weights to save. Give the method a checkpoint, and data with "
                "--train FILE (in Python, training=Training(train=FILE))."
            )
        if is_main_process():
            is_alone = len(trained) == 1 and not subfolders
            targets = {Path(folder) if is_alone else Path(folder, role): source for role, source in trained.items()}
            save_trained(targets, self._inputs)

    @property
    def _inputs(self) -> list[str | Path]:
        """The files and folders that the predictor rests on, which trained weights must not replace."""
        return [*self._origin.inputs, *(self._fits.stored.files if self._fits.stored.is_saved else ())]

    def _own_gold(self, data_dir: str | os.PathLike[str] | None) -> TaskLoader:
        """Return the loader of the task that was chosen at `load`, or else of all the predictor's tasks."""
        names = [self._fits.chosen] if self._fits.chosen else list(self.tasks)
        if self._fits.stored.is_saved and (own := [name for name in names if name not in SPECS]):
            raise UsageError(f"This predictor was fitted on your own task {own[0]}. Pass that, or its file, to run().")
        return replace(self._origin.gold, asked=names, data_dir=data_dir)

    def _model_for(self, task: Task) -> Model:
        """Return the model that predicts a task, with the track that it has on that task.

        A saved model does not know the votes that it was fitted on, so it is wrapped in the predictor's track.
        """
        name, stored = self._fits.fit_for(task), self._fits.stored
        test = zip(task.test.uids, task.test.texts, strict=True)
        if seen := [uid for uid, texts in test if self._fits.was_trained_on(name, texts) and not task.is_all_dev]:
            raise InputError(f"{stored.name}: {trained_on_test(seen, task)}")
        # Nobody has looked for this task's test items among the votes of other gold that the fit rests on.
        is_other_gold = name != task.name or (not stored.is_saved and self._origin.gold.task(name).data != task.data)
        is_unguarded = is_other_gold and not {name, task.name} <= BENCHMARK.keys() and stored.track != NO_SOFT_LABELS
        model, labels = self._fits.model(name), self._fits.shape(name).labels
        if labels != task.labels:
            model = Reordered([model], labels)
        if not stored.is_saved and not is_unguarded:
            return model
        unknown = [*stored.unknown_tracks, stored.name] if is_unguarded else stored.unknown_tracks
        track = stored.track if stored.track in TRACKS else NO_SOFT_LABELS
        return Nested([model], fitted={"unknown_tracks": unknown}, fitted_track=track)

    def _as_member(self, task: Task) -> Model:
        """Return the model for a task, wrapped so that an outer method records its fitted values apart."""
        model = self._model_for(task)
        return model if isinstance(model, Nested) else nested(model)


class RunWarning(UserWarning):
    """A warning about a run's models, which the run's `meta` also lists."""


def fitted_predictor(models: Mapping[Task, Model], origin: Origin, trained_on: Collection[Task] = ()) -> Predictor:
    """Return the predictor of models that have just been fitted, one for each task.

    For the tasks that it was `trained_on`, it keeps a digest of each train and dev item, by which it knows them again.
    """
    tasks, by_name = dict[str, dict[str, Any]](), {task.name: model for task, model in models.items()}
    for task, model in models.items():
        kind = {"kind": task.kind} if task.kind in ("graded", "multi_label") else {}
        tasks[task.name] = {"labels": task.labels, "fields": task.full.inputs.fields, **kind, "model": model.spec()}
        if columns := {role: task.columns[role] for role in ("item", *task.full.inputs.fields) if role in task.columns}:
            tasks[task.name]["columns"] = columns
        if task in trained_on:
            tasks[task.name]["trained_on"] = sorted(set(map(item_digest, [*task.train.texts, *task.dev.texts])))
    unknown = listed_in_facts(models.values(), "unknown_tracks")
    track = widest(model.track for model in models.values())
    stored = Stored(Path(origin.method), track, tasks, obstacle_in(tasks), unknown, is_saved=False)
    return Predictor(Fits(stored, by_name.__getitem__), origin)


def load(
    predictor: str | os.PathLike[str] = DEFAULT,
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
        task: The name of the task whose fit is used, if the predictor has several.
        device: Where its networks run: "auto", "cpu", "cuda", "cuda:N" or "mps".
        endpoint: For a predictor that asks a language model's server, the address to send requests to. It must be
            stated unless the saved address is on this machine.
        cache: With False, that server is asked anew, and its replies replace any that were kept.
        timeout: How many seconds that server has for one request. The default is 600.

    Returns:
        The predictor.

    >>> load("small", task="chaosnli-m").labels
    ('entailment', 'neutral', 'contradiction')
    """
    fits = open_fits(
        predictor, task=task, device=device, endpoint=endpoint, cache=cache, timeout=timeout, keep_loaded=True
    )
    return Predictor(fits)
