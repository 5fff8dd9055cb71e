"""Opening a saved predictor: rebuilding its models from their specs, and choosing the fit that suits some texts."""

import ipaddress
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import numpy as np

from dnli_baselines.cache import key_of
from dnli_baselines.llm.answers import Backend, Prompted, Prompting
from dnli_baselines.llm.prompt import Example, Examples, checked_prompt
from dnli_baselines.llm.server import ServerBackend
from dnli_baselines.models import model as models
from dnli_baselines.models.by_annotator import Answers, Asked, ByAnnotator, PerLabel, by_annotator
from dnli_baselines.models.model import HasDropout, Items, Model, Spec, listed_in_facts, specs_within
from dnli_baselines.models.saving import FILE, Stored, damaged_error, read_predictor
from dnli_baselines.settings import EngineSettings, Sampling, Serving, check_endpoint
from dnli_baselines.training.sources import is_sample, read_sample
from dnli_bench.data import Distributions
from dnli_bench.data.built_in import SPECS
from dnli_bench.data.task import Inputs, Task, item_key
from dnli_bench.data.task_files import load_task, name_of_task
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.files import record_inputs, sha256_of
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import counted, quoted, some
from dnli_bench.io.sources import PathLike

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint
    from dnli_baselines.models.encoder import Features


EXAMPLE_CONTENT = ("texts", "label", "shares")
"""The fields of a language model's example that a predictor stores, or else finds again by the example's origin."""

KNOWS_NO_ANNOTATOR = "This predictor knows no annotator. Make one that does with `train --per-annotator`."
_OTHER_EXAMPLES = "its examples are not those that it was saved with"
_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")


def _is_on_this_machine(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def item_digest(texts: tuple[str, ...]) -> str:
    """Return a short hash that two items share if their texts differ only in case, spacing and punctuation."""
    return key_of(item_key(texts))[:12]


class _Loader:
    """The builder of the models of the predictor in `folder`. Equal specs give one model, so tasks share networks."""

    def __init__(
        self, folder: Path, engine: EngineSettings, serving: Serving, trusted: bool, data_dir: PathLike | None
    ) -> None:
        self.folder, self._engine, self._serving, self._trusted = folder, engine, serving, trusted
        self._task = cache(lambda name: load_task(name, data_dir=data_dir))
        self._sample = cache(lambda name: read_sample(name, data_dir))
        self._models: dict[str, Model] = {}
        self._backends: dict[str, Backend] = {}
        self._features: dict[str, Features] = {}

    def _engine_settings(self, spec: Spec) -> EngineSettings:
        batch_tokens, length = spec.get("batch_tokens"), spec.get("max_length")
        return replace(self._engine, dtype=spec["dtype"], cache=False, batch_tokens=batch_tokens, max_length=length)

    def _check_files(self, folder: Path, files: dict[str, str]) -> None:
        """Refuse a folder of the predictor whose files do not have the hashes that were saved."""
        for name, digest in files.items():
            if not (folder / name).is_file():
                raise damaged_error(self.folder, f"{folder / name} is missing")
            if sha256_of(folder / name) != digest:
                raise damaged_error(self.folder, f"{folder / name} is not the file that was saved")

    def _checkpoint(self, spec: Spec) -> "Checkpoint":
        """Return the checkpoint that a spec names, with its adapter if it has one."""
        require_extra("baselines", "This predictor")
        from dnli_baselines.engine.checkpoint import find_checkpoint

        if "adapter" not in spec:
            return self._whole_checkpoint(spec)
        folder, files = self.folder / spec["adapter"]["folder"], spec["adapter"]["files"]
        self._check_files(folder, files)
        if strays := sorted(path for path in folder.glob("[!.]*") if path.name not in files):
            raise damaged_error(self.folder, f"{strays[0]} was not saved with it")
        base = self._whole_checkpoint(spec)
        return find_checkpoint(str(folder.resolve()), base=base, own_config=spec.get("own_config", False))

    def _whole_checkpoint(self, spec: Spec) -> "Checkpoint":
        """Return a spec's checkpoint without its adapter, from the predictor's folder or from the hub."""
        from dnli_baselines.engine.checkpoint import find_checkpoint

        if "folder" in spec:
            folder = self.folder / spec["folder"]
            self._check_files(folder, spec["files"])
            return find_checkpoint(str(folder.resolve()), safetensors_only=True)
        name, pinned = spec["checkpoint"], f"{spec['checkpoint']}@{spec['revision']}"
        if not _HUB_NAME.fullmatch(name) or Path(name).exists() or Path(pinned).exists():
            raise InputError(
                f"{self.folder / FILE}: {quoted(name)} should be a name on the hub, but is a path from here. "
                "Run this in another folder."
            )
        found = find_checkpoint(pinned, safetensors_only=not self._trusted)
        if found.fingerprint != spec["sha256"]:
            raise InputError(
                f"{name}: its weights are not those that {self.folder / FILE} was fitted with. "
                "Delete its copy in the Hugging Face cache, or fit the predictor again."
            )
        return found

    def _backend(self, spec: Spec, seed: int) -> Backend:
        """Return a language model's back end. A server on another machine is asked only if the user names it."""
        if "endpoint" not in spec:
            from dnli_baselines.llm.local import LocalBackend

            return LocalBackend(self._checkpoint(spec), self._engine_settings(spec), seed)
        endpoint = self._serving.endpoint or spec["endpoint"]
        check_endpoint(endpoint)
        if self._serving.endpoint is None and not _is_on_this_machine(endpoint):
            raise UsageError(
                f"{self.folder}: this predictor would send your texts and OPENAI_API_KEY to another machine. "
                f"If that is what you want, pass --endpoint {endpoint} (in Python, endpoint=)."
            )
        serving = replace(self._serving, endpoint=endpoint)
        return ServerBackend(spec["checkpoint"], serving, seed, keep=self._engine.cache)

    def _example(self, stored: Spec) -> Example:
        """Return a stored example, with what it holds by reference looked up in its sample or its task."""
        found: dict[str, Any] = {}
        name = stored.get("sample", "")
        if is_sample(name) and stored["line"] in (sample := self._sample(name)).lines:
            found["texts"] = sample.inputs.texts[sample.lines.index(stored["line"])]
        elif stored.get("task") in SPECS and stored.get("uid") in (task := self._task(stored["task"])).full.uids:
            row = task.full.uids.index(stored["uid"])
            found["texts"] = task.full.texts[row]
            if row < task.dev_size:  # no test vote is ever looked up
                found |= {"label": int(task.full.majority[row]), "shares": task.full.human[row].tolist()}
        found |= stored
        if any(name not in found for name in EXAMPLE_CONTENT):
            raise damaged_error(self.folder, _OTHER_EXAMPLES)
        origin = {name: value for name, value in stored.items() if name not in EXAMPLE_CONTENT}
        by_reference = tuple(name for name in EXAMPLE_CONTENT if name not in stored)
        return Example(tuple(found["texts"]), found["label"], tuple(found["shares"]), origin, by_reference)

    def _examples(self, spec: Spec | None) -> Examples:
        """Return a language model's examples, and refuse any that are not those that were saved."""
        if spec is None:
            return Examples()
        examples = Examples(spec["shots"], tuple(map(self._example, spec["drawn"])))
        if examples.digest != spec["sha256"]:
            raise damaged_error(self.folder, _OTHER_EXAMPLES)
        return examples

    def _language_model(self, spec: Spec) -> Model:
        settings, prompt = Prompting(**spec["asking"]), dict(spec["prompt"])
        if (key := json.dumps({**spec, "prompt": None, "examples": None}, sort_keys=True)) not in self._backends:
            self._backends[key] = self._backend(spec, settings.seed)
        checked = checked_prompt(prompt.pop("name"), prompt, str(self.folder / FILE))
        return Prompted(self._backends[key], checked, settings, self._examples(spec.get("examples")))

    def _linear_head(self, spec: Spec) -> Model:
        require_extra("baselines", "This predictor")
        from dnli_baselines.models.encoder import Features, LinearHead, SentenceEncoder

        if (key := json.dumps({**spec, "matrix": None, "bias": None}, sort_keys=True)) not in self._features:
            self._features[key] = Features(SentenceEncoder(self._checkpoint(spec), self._engine_settings(spec)))
        return LinearHead(self._features[key], np.array(spec["matrix"], float), np.array(spec["bias"], float))

    def _build(self, spec: Spec) -> Model:
        members = [self.model(member) for member in spec.get("members", ())]
        match spec["kind"]:
            case "classifier":
                checkpoint, name = self._checkpoint(spec), spec["checkpoint"]
                from dnli_baselines.models.classifier import Classifier

                if "adapter" in spec:
                    name = f"{name} with {spec['adapter']['folder']}"
                return Classifier(checkpoint, self._engine_settings(spec), name)
            case "linear":
                return self._linear_head(spec)
            case "by_annotator":
                labels, positions = tuple(spec["labels"]), spec["positions"] and tuple(spec["positions"])
                effects = np.array(list(spec["effects"].values()), float)
                return ByAnnotator(members, labels, tuple(spec["effects"]), effects, positions)
            case "per_label":
                return PerLabel(members, tuple(spec["labels"]))
            case "language":
                return self._language_model(spec)
            case "dropout":
                sampling = Sampling(spec["passes"], spec["seed"], spec["rate"])
                return models.Dropout(cast(list[HasDropout], members), sampling)
            case "ensemble":
                return models.Ensemble(members)
            case "reordered":
                return models.Reordered(members, tuple(spec["labels"]))
            case "tempered":
                return models.Tempered(members, spec["temperature"])
            case "stacked":
                stack = models.Stack(*(np.array(spec[key], float) for key in ("weights", "bias", "slopes")))
                return models.Weighted(members, stack)
        return models.Uniform()

    def model(self, spec: Spec) -> Model:
        if (key := json.dumps(spec, sort_keys=True)) not in self._models:
            self._models[key] = self._build(spec)
        return self._models[key]


class Fits:
    """The model of each of a predictor's tasks, made when it is first needed.

    `stored` describes each fit, and `make` turns a task's name into its model. `chosen` is the task that the user chose
    when opening the predictor, if any.
    """

    def __init__(self, stored: Stored, make: Callable[[str], Model], task: str | None = None) -> None:
        self.stored, self._make = stored, make
        self.chosen = None if task is None else self.checked_name(task)
        self.loaded: dict[str, Model] = {}
        self._trained_on = {name: frozenset(fit.get("trained_on", ())) for name, fit in stored.tasks.items()}

    def model(self, task: str) -> Model:
        if task not in self.loaded:
            self.loaded[task] = self._make(task)
        return self.loaded[task]

    def shape(self, task: str) -> Inputs:
        """Return a task's labels and the names of its texts, with no item."""
        return Inputs(tuple(self.stored.tasks[task]["labels"]), tuple(self.stored.tasks[task]["fields"]), ())

    @property
    def columns(self) -> dict[str, str]:
        """The fields that held the id and the texts in the gold of the chosen or only fit, if that is known."""
        first, *others = [self.chosen] if self.chosen else self.stored.tasks
        return {} if others else dict(self.stored.tasks[first].get("columns", {}))

    def is_multi_label(self, task: str) -> bool:
        """Say whether a fit gives each label's probability of yes, and not a distribution."""
        return self.stored.tasks[task].get("kind") == "multi_label"

    def annotators(self, task: str) -> tuple[str, ...]:
        """Return the ids of the annotators that a fit has learned."""
        knowing = by_annotator(self.model(task))
        return knowing.annotators if knowing else ()

    def was_trained_on(self, task: str, texts: tuple[str, ...]) -> bool:
        """Say whether an item was among the train or dev items of a fit that was trained on its task's own votes."""
        return bool(self._trained_on[task]) and item_digest(texts) in self._trained_on[task]

    def checked_name(self, task: str) -> str:
        """Return the name of a task that is given by name or task file, or refuse one that has no fit."""
        if (name := name_of_task(task)) not in self.stored.tasks:
            raise UsageError(
                f"This predictor was not fitted for {quoted(name)}. Choose from {', '.join(self.stored.tasks)}."
            )
        return name

    def _differing(self, names: Sequence[str]) -> list[str]:
        """Return those of the tasks whose fit differs from that of the first."""
        fits = [{**self.stored.tasks[name], "columns": None} for name in names]
        return [name for name, fit in zip(names, fits, strict=True) if fit != fits[0]]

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
        fields, shapes = task.full.inputs.fields, {name: self.shape(name) for name in among}
        suited = [
            name for name, own in shapes.items() if set(own.labels) == set(task.labels) and own.fields in (fields, ())
        ]
        if not suited:
            own = shapes[among[0]]
            raise UsageError(
                f"{task.name} has the labels {some(task.labels, 10)} for ({', '.join(fields)}), and this predictor's "
                f"fit for {among[0]} has {some(own.labels, 10)} for ({', '.join(own.fields)}). Fit it on this task."
            )
        if self.is_multi_label(suited[0]) != task.full.is_multi_label:
            raise UsageError(f"Only one of this predictor and {task.name} is multi-label. Fit it on this task.")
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

    def answers(self, task: str, texts: Sequence[tuple[str, ...]], asked: Asked, places: Sequence[str] = ()) -> Answers:
        """Predict some annotators' votes on the items with the fit for `task`."""
        if not (knowing := by_annotator(self.model(task))):
            raise UsageError(KNOWS_NO_ANNOTATOR)
        shape = self.shape(task)
        return knowing.answers(Items(shape.labels, shape.fields, tuple(texts), places=tuple(places)), asked)

    def depends_on_batch(self, task: str) -> bool:
        """Say whether an item's answer varies with the items beside it, as dropout masks do."""
        return any(spec["kind"] == "dropout" for spec in specs_within(self.stored.tasks[task]["model"]))

    def warnings(self) -> list[str]:
        """Return the warnings of the models that have been used so far."""
        return listed_in_facts(self.loaded.values(), "warnings")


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
    record_inputs(*stored.files)
    if stored.obstacle and not trusted:
        raise InputError(f"{stored.folder}: its predictor cannot be rerun here, since {stored.obstacle}.")
    for flag, is_given in (("--endpoint", endpoint), ("--no-cache", not cache), ("--timeout", timeout)):
        if is_given and "llm" not in stored.extras:
            raise UsageError(f"{flag} is for a predictor that asks a server, and this one does not.")
    engine = EngineSettings(device, cache=cache, keep_loaded=keep_loaded)
    loader = _Loader(stored.folder, engine, Serving(endpoint, timeout=timeout or Serving.timeout), trusted, data_dir)
    return Fits(stored, lambda name: loader.model(stored.tasks[name]["model"]), task)
