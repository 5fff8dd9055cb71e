"""A saved predictor, ready for new texts."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dnli_baselines.models.loading import Loader
from dnli_baselines.models.model import Items, Model, within
from dnli_baselines.models.stored import read_predictor, specs_within
from dnli_bench.arrays import Distributions
from dnli_bench.errors import InputError, UsageError
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import Fields
from dnli_bench.tasks.catalogue import known_name
from dnli_bench.tasks.inputs import Inputs
from dnli_bench.tasks.labelled.layout import Stated, find_texts
from dnli_bench.text import counted, quoted


class Fits:
    """A predictor's model for each of its tasks. Networks are loaded when first needed, and stay loaded."""

    def __init__(self, loader: Loader, task: str | None = None) -> None:
        self._loader, self.stored = loader, loader.stored
        self.chosen = None if task is None else self.named(task)
        self.loaded: dict[str, Model] = {}

    def shape(self, task: str) -> Inputs:
        return Inputs(tuple(self.stored.tasks[task]["labels"]), tuple(self.stored.tasks[task]["fields"]), ())

    def named(self, task: str) -> str:
        if (name := known_name(task) or task) not in self.stored.tasks:
            raise UsageError(
                f"This predictor was not fitted for {quoted(task)}. Choose from {', '.join(self.stored.tasks)}."
            )
        return name

    def task_for(self, texts: int, task: str | None) -> tuple[str, str | None]:
        """The task asked for, or else the first that takes so many texts; and a notice if others would differ."""
        asked = self.named(task) if task else self.chosen
        among = [asked] if asked else list(self.stored.tasks)
        fitting = [name for name in among if len(self.shape(name).fields) in (texts, 0)]
        if not fitting:
            wanted = " or ".join(dict.fromkeys(f"({', '.join(self.shape(name).fields)})" for name in among))
            raise UsageError(f"This predictor takes {wanted}, and was given {counted(texts, 'text')} an item.")
        first = self.stored.tasks[fitting[0]]
        others = [name for name in fitting if self.stored.tasks[name] != first]
        return fitting[
            0
        ], f"This is the fit for {fitting[0]}; the one for {' or '.join(others)} differs." if others else None

    def probs(self, task: str, texts: Sequence[tuple[str, ...]], source: str | None = None) -> Distributions:
        """By the fit for `task`. `source` is the benchmark's task that the texts come from, if they do."""
        if task not in self.loaded:
            self.loaded[task] = self._loader.model(self.stored.tasks[task]["model"])
        shape = self.shape(task)
        return np.exp(self.loaded[task].log_probs(Items(shape.labels, shape.fields, tuple(texts), task=source or "")))

    def depends_on_batch(self, task: str) -> bool:
        """Whether an item's answer varies with the items beside it, as dropout masks do."""
        return any(spec["kind"] == "dropout" for spec in specs_within(self.stored.tasks[task]["model"]))

    def warnings(self) -> list[str]:
        parts = dict.fromkeys(part for model in self.loaded.values() for part in within(model))
        return [warning for part in parts for warning in part.facts().get("warnings", ())]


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
    """What `dnli_baselines.load` returns."""

    def __init__(self, fits: Fits) -> None:
        self._fits = fits

    def __repr__(self) -> str:
        return f"<Predictor {self._fits.stored.folder}: {', '.join(self.tasks)}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those that it was fitted for."""
        return tuple(self._fits.stored.tasks)

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns of `predict`, for the task that `load` was given or else the first."""
        return self._fits.shape(self._fits.chosen or self.tasks[0]).labels

    def predict(
        self, texts: Iterable[Sequence[str] | Mapping[str, object] | str], task: str | None = None
    ) -> Distributions:
        """(n, labels). An item is (premise, hypothesis), αNLI's (obs1, obs2, hyp1, hyp2), or one text.

        Dicts and a pandas DataFrame are read by those names.
        """
        fits = self._fits
        if isinstance(texts, str):
            raise UsageError("predict takes a list of items, such as [(premise, hypothesis)].")
        rows = texts.to_dict("records") if hasattr(texts, "columns") and hasattr(texts, "to_dict") else texts
        items = [_item(number, row) for number, row in enumerate(rows)]
        if not items:
            return np.empty((0, len(fits.shape(fits.named(task)).labels if task else self.labels)))
        if odd := next((number for number, item in enumerate(items) if len(item) != len(items[0])), None):
            raise InputError(f"Item {odd} has {counted(len(items[odd]), 'text')}, and item 0 has {len(items[0])}.")
        name, notice = fits.task_for(len(items[0]), task)
        if not (task or fits.chosen) and fits.shape(name).labels != self.labels:
            raise UsageError(
                f'These texts are for {name}, whose labels are not `.labels`. Pass task="{name}" to load().'
            )
        earlier = fits.warnings()
        probs = fits.probs(name, items)
        for warning in [f"{notice} Choose with task=."] * bool(notice) + [
            w for w in fits.warnings() if w not in earlier
        ]:
            warnings.warn(warning, stacklevel=2)
        return probs


def open_fits(
    where: PathLike, *, task: str | None = None, device: str = "auto", endpoint: str | None = None, trusted: bool = True
) -> Fits:
    """One that is not `trusted` may use only safetensors from the hub, and no server."""
    stored = read_predictor(where)
    if stored.obstacle and not trusted:
        raise InputError(f"{stored.folder}: its predictor cannot be rerun here, since {stored.obstacle}.")
    if endpoint and not any(
        "endpoint" in spec for each in stored.tasks.values() for spec in specs_within(each["model"])
    ):
        raise UsageError("--endpoint is for a predictor that asks a server, and this one does not.")
    return Fits(Loader(stored, device, endpoint, safetensors_only=not trusted), task)
