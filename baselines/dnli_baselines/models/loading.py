"""Rebuilding a saved predictor's models from their specs."""

import ipaddress
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

import numpy as np

from dnli_baselines.engine.settings import EngineSettings, Sampling
from dnli_baselines.language.backend import Backend
from dnli_baselines.language.examples import Examples
from dnli_baselines.language.prompt import checked_prompt
from dnli_baselines.language.server import ServerBackend
from dnli_baselines.language.settings import Asking, Serving, check_endpoint
from dnli_baselines.models.language import Prompted
from dnli_baselines.models.model import HasDropout, Model, Spec
from dnli_baselines.models.stored import FILE, damaged_error
from dnli_baselines.models.uniform import Uniform
from dnli_baselines.models.wrappers import Dropout, Ensemble, Stack, Tempered, Weighted
from dnli_baselines.shots import restored_examples
from dnli_bench.errors import InputError, UsageError
from dnli_bench.extras import require_extra
from dnli_bench.files import sha256_of
from dnli_bench.records.decoding import PathLike
from dnli_bench.text import quoted

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint


_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")


def _is_on_this_machine(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass
class Loader:
    """The builder of the models of the predictor in `folder`. Equal specs give one model, so tasks share networks."""

    folder: Path
    device: str = "auto"
    endpoint: str | None = None
    safetensors_only: bool = False
    cache: bool = True
    timeout: int = Serving.timeout
    data_dir: PathLike | None = None
    keep_loaded: bool = False
    _models: dict[str, Model] = field(default_factory=dict)
    _backends: dict[str, Backend] = field(default_factory=dict)

    def _engine_settings(self, spec: Spec) -> EngineSettings:
        sizes = spec.get("batch_tokens"), spec.get("max_length")
        return EngineSettings(self.device, spec["dtype"], *sizes, cache=False, keep_loaded=self.keep_loaded)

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
        if "config.json" not in files and (folder / "config.json").exists():
            raise damaged_error(self.folder, f"{folder / 'config.json'} was not saved with it")
        return find_checkpoint(str(folder.resolve()), base=self._whole_checkpoint(spec))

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
        found = find_checkpoint(pinned, safetensors_only=self.safetensors_only)
        if found.fingerprint != spec["sha256"]:
            raise InputError(
                f"{name}: its weights are not those that {self.folder / FILE} was fitted with. "
                "Delete its copy in the Hugging Face cache, or fit the predictor again."
            )
        return found

    def _backend(self, spec: Spec, seed: int) -> Backend:
        """Return a language model's back end. A server on another machine is asked only if the user names it."""
        if "endpoint" not in spec:
            from dnli_baselines.language.local import LocalBackend

            return LocalBackend(self._checkpoint(spec), self._engine_settings(spec), seed)
        endpoint = self.endpoint or spec["endpoint"]
        check_endpoint(endpoint)
        if self.endpoint is None and not _is_on_this_machine(endpoint):
            raise UsageError(
                f"{self.folder}: this predictor would send your texts and OPENAI_API_KEY to another machine. "
                f"If that is what you want, pass --endpoint {endpoint} (in Python, endpoint=)."
            )
        return ServerBackend(spec["checkpoint"], Serving(endpoint, timeout=self.timeout), seed, keep=self.cache)

    def _examples(self, spec: Spec) -> Examples:
        """Return a language model's examples, and refuse any that are not those that were saved."""
        if "examples" not in spec:
            return Examples()
        if (examples := restored_examples(spec["examples"], self.data_dir)) is None:
            raise damaged_error(self.folder, "its examples are not those that it was saved with")
        return examples

    def _language_model(self, spec: Spec) -> Model:
        asking, prompt = Asking(**spec["asking"]), dict(spec["prompt"])
        if (key := json.dumps({**spec, "prompt": None, "examples": None}, sort_keys=True)) not in self._backends:
            self._backends[key] = self._backend(spec, asking.seed)
        checked = checked_prompt(prompt.pop("name"), prompt, str(self.folder / FILE))
        return Prompted(self._backends[key], checked, asking, self._examples(spec))

    def _build(self, spec: Spec) -> Model:
        members = [self.model(member) for member in spec.get("members", ())]
        match spec["kind"]:
            case "classifier":
                checkpoint, name = self._checkpoint(spec), spec["checkpoint"]
                from dnli_baselines.models.classifier import Classifier

                if "adapter" in spec:
                    name = f"{name} with {spec['adapter']['folder']}"
                return Classifier(checkpoint, self._engine_settings(spec), name)
            case "language":
                return self._language_model(spec)
            case "dropout":
                return Dropout(cast(list[HasDropout], members), Sampling(spec["passes"], spec["seed"], spec["rate"]))
            case "ensemble":
                return Ensemble(members)
            case "tempered":
                return Tempered(members, spec["temperature"])
            case "stacked":
                return Weighted(members, Stack(*(np.array(spec[key], float) for key in ("weights", "bias", "slopes"))))
        return Uniform()

    def model(self, spec: Spec) -> Model:
        """Return the model that a spec describes."""
        if (key := json.dumps(spec, sort_keys=True)) not in self._models:
            self._models[key] = self._build(spec)
        return self._models[key]
