"""Running a checkpoint: reading its weights, merging in its adapter, and taking the fastest path that is correct."""

import copy
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from dnli_baselines.cache import ArrayCache, key_of, seed_of
from dnli_baselines.engine import checkpoint as checkpoints
from dnli_baselines.engine import devices, padded
from dnli_baselines.engine.checkpoint import GRADED_HEAD, LORA_MATRIX, Adapter, Checkpoint, explain_load_errors
from dnli_baselines.engine.devices import LiveDropout
from dnli_baselines.engine.packed import FrozenStates, PackedNetwork, can_pack
from dnli_baselines.engine.padded import Batch, PaddedNetwork, Segments
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import cache_root
from dnli_bench.io.messages import note, quoted, some

_CACHE_FORMAT = 4  # raise it with any change that alters logits or masks

# Kernels are code that transformers downloads from the hub and runs.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
_FETCH_KERNELS = {"mra", "rwkv", "yoso", "eetq", "fbgemm_fp8"}  # families and quantisations that ignore that


def is_in_head(network: Any, name: str) -> bool:
    """Say whether the weight of this name belongs to the network's head, which includes any pooler."""
    return "pooler" in name or not name.startswith(f"{network.base_model_prefix}.")


def last_dense(network: Any) -> nn.Linear | None:
    """Return the dense layer that gives the network's logits, if its head ends in one."""
    body = set(network.base_model.modules())
    dense = [module for module in network.modules() if isinstance(module, nn.Linear) and module not in body]
    return dense[-1] if dense and dense[-1].out_features in (1, network.config.num_labels) else None


def add_output(layer: nn.Linear, output: dict[str, torch.Tensor]) -> None:
    """Give a dense layer one more output, from its "weight", (1, inputs), and its "bias" if the layer has one."""
    for name, own in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(torch.cat([own, output[name]])))
    layer.out_features += 1


def _dense_weight(layer: nn.Module) -> torch.Tensor:
    """Return a dense layer's weight as (outputs, inputs). GPT-2 stores its transpose."""
    weight = layer.get_parameter("weight")
    return weight.T if isinstance(layer, Conv1D) else weight


def _check_fits(adapter: Adapter, network: Any) -> None:
    """Refuse an adapter whose keys or shapes are not those of `network`, which need hold no weights yet."""
    expected = {}
    for key, weights in network.named_parameters(remove_duplicate=False):
        if is_in_head(network, key) or checkpoints.VOCABULARY_MATRIX.fullmatch(key):
            expected[key] = tuple(weights.shape)
    for name, layer in network.named_modules():
        a, b = f"{name}.lora_A.weight", f"{name}.lora_B.weight"
        if isinstance(layer, nn.Linear | Conv1D) and adapter.shapes.keys() & {a, b}:
            rank, (outputs, inputs) = adapter.settings["r"], _dense_weight(layer).shape
            if adapter.settings.get("rank_pattern") and adapter.shapes.get(a):  # each layer may then have its own
                rank = adapter.shapes[a][0]
            expected |= {a: (rank, inputs), b: (outputs, rank)}
    if f"{GRADED_HEAD}.weight" in adapter.shapes and (last := last_dense(network)):
        expected |= {f"{GRADED_HEAD}.{name}": (1, *each.shape[1:]) for name, each in last.named_parameters()}
    if unknown := sorted(adapter.shapes.keys() - expected.keys()):
        raise adapter.refusal(f"{adapter.base_name} has no place for its weights {some(unknown, 2)}")
    for key, shape in expected.items():
        found = adapter.shapes.get(key)
        if found is None and (LORA_MATRIX.fullmatch(key) or key.startswith(GRADED_HEAD)):
            raise adapter.refusal(f"it lacks {quoted(key, 99)}")
        if found not in (None, shape):
            raise adapter.refusal(f"{quoted(key, 99)} has the shape {found}, where {adapter.base_name} needs {shape}")
    if not any(map(LORA_MATRIX.fullmatch, expected)):
        raise adapter.refusal("it holds no LoRA weights")


@torch.no_grad()
def _merge(adapter: Adapter, network: Any) -> set[str]:
    """Load an adapter's whole weights, add scale · B A to each layer that it adapts, and return the names of the first.

    A layer that PEFT adapts or saves whole gets a weight of its own, so that one which is tied to it does not change.
    """
    stored = load_file(adapter.files[checkpoints.ADAPTER_WEIGHTS])
    tensors = {checkpoints.own_name(key): values.float() for key, values in stored.items()}
    for name, layer in network.named_modules():
        if name.endswith(tuple(adapter.settings.get("modules_to_save") or ())) and f"{name}.weight" in tensors:
            layer.weight = nn.Parameter(layer.weight.clone())
    network.load_state_dict(tensors, strict=False)
    weights = dict(network.named_parameters(remove_duplicate=False))
    loaded = {id(weights[key]) for key in tensors.keys() & weights.keys()}
    whole = {key for key in weights if id(weights[key]) in loaded}
    del weights
    for name, layer in network.named_modules():
        if (a := tensors.get(f"{name}.lora_A.weight")) is not None:
            divisor = math.sqrt(len(a)) if adapter.settings.get("use_rslora") else len(a)
            layer.weight = nn.Parameter(layer.weight.clone())
            _dense_weight(layer).add_(adapter.settings["lora_alpha"] / divisor * tensors[f"{name}.lora_B.weight"] @ a)
    return whole


def _folder_or_name(checkpoint: Checkpoint, view: str) -> str:
    """Return what to give `from_pretrained` for a whole checkpoint, which may be the empty folder `view`, once filled.

    Merged weights are often published beside their adapter, which transformers would then add a second time.
    """
    with suppress(LocalEntryNotFoundError):  # transformers cannot fetch that adapter either
        if settings := checkpoints.file_of(checkpoint.name, checkpoint.revision, checkpoints.ADAPTER_SETTINGS):
            for path in set(settings.parent.iterdir()) - {settings}:
                Path(view, path.name).symlink_to(path.resolve())
            return view
    return checkpoint.name


def load_network(checkpoint: Checkpoint, auto: Any, **options: Any) -> tuple[Any, list[str]]:
    """Return the network that the class `auto` makes of a checkpoint, and the names of the weights that are new.

    A weight is new, and so random, if the checkpoint lacks it or holds it in another shape. No code is downloaded.
    """
    whole, adapter, config = checkpoint.base or checkpoint, checkpoint.adapter, copy.deepcopy(checkpoint.config)
    kinds = {config.model_type, (getattr(config, "quantization_config", None) or {}).get("quant_method")}
    if kinds & _FETCH_KERNELS and torch.cuda.is_available():
        raise InputError(
            f"{checkpoint.name}: beside a GPU, a network of this kind downloads code and runs it. Choose another "
            "checkpoint, or hide the GPU with CUDA_VISIBLE_DEVICES=."
        )
    config._attn_implementation = config._experts_implementation = None  # a config.json may name kernels here
    options |= {"config": config, "trust_remote_code": False, "use_kernels": False, "output_loading_info": True}
    with explain_load_errors(checkpoint.name), tempfile.TemporaryDirectory() as view:
        if adapter:
            options["ignore_mismatched_sizes"] = True
            with torch.device("meta"):
                _check_fits(adapter, auto.from_config(copy.deepcopy(config), trust_remote_code=False))
        network, report = auto.from_pretrained(_folder_or_name(whole, view), revision=whole.revision, **options)
        new = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        if adapter:
            new -= _merge(adapter, network)
            if generation := adapter.files.get("generation_config.json"):
                network.generation_config = transformers.GenerationConfig.from_pretrained(generation.parent)
    return network, sorted(new)


def load_weights(checkpoint: Checkpoint, *, multiple_choice: bool, **options: Any) -> tuple[Any, list[str]]:
    """Return a classifier in float32, whatever was stored, and the names of its weights that are new and random."""
    family, auto = checkpoint.config.model_type, transformers.AutoModelForSequenceClassification
    if multiple_choice:
        auto = transformers.AutoModelForMultipleChoice
        if type(checkpoint.config) not in transformers.MODEL_FOR_MULTIPLE_CHOICE_MAPPING:
            raise InputError(
                f"{checkpoint.name}: transformers has no multiple-choice class for the {family} family, and training "
                "on αNLI or other choices needs one. Start from a BERT, RoBERTa or DeBERTa checkpoint. An NLI "
                "checkpoint of any family predicts αNLI zero-shot, without training."
            )
    elif type(checkpoint.config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise InputError(f"{checkpoint.name}: transformers has no classifier of the {family} family. Choose another.")
    return load_network(checkpoint, auto, dtype=torch.float32, **options)


def load_trained(checkpoint: Checkpoint) -> Any:
    """Return a classifier that is ready to predict. A graded head, if it has one, is its last output."""
    # Eager attention sends every dropout through one function, which `LiveDropout` takes over.
    network, untrained = load_weights(
        checkpoint, multiple_choice=checkpoint.is_multiple_choice, attn_implementation="eager"
    )
    if untrained:
        raise InputError(
            f"{checkpoint.name}: the classification head is untrained ({some(untrained, 3)} not in the checkpoint), so "
            "its output would be random. Choose an NLI checkpoint, or fine-tune this one with --train."
        )
    if checkpoint.graded_head and (last := last_dense(network)):
        file, name = checkpoint.graded_head
        with safe_open(file, "pt") as stored:
            parts = {part: stored.get_tensor(f"{name}.{part}").float() for part, _ in last.named_parameters()}
        add_output(last, parts)
    return network.eval().requires_grad_(False)


@dataclass(frozen=True)
class _BatchPass:
    """One batch in one pass. `draw` numbers the pass, `seed` sets its dropout masks, and `key` is its cache key."""

    draw: int
    batch: Batch
    seed: int
    key: str


class Engine:
    """The runner of one checkpoint on one device. It reads the weights only when the cache lacks something."""

    # One network is held at a time, so that ten members need no more memory than one.
    _resident: ClassVar["Engine | None"] = None

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings) -> None:
        self.checkpoint, self.settings = checkpoint, settings
        self.device = devices.pick_device(settings.device)
        self.max_length = min(settings.max_length or checkpoint.max_length, checkpoint.max_length)
        self.batch_tokens = settings.batch_tokens or (1024 if self.device.type == "cpu" else 16384)
        self.truncated: list[int] = []
        """Which inputs of the last call were cut."""
        self._cache = ArrayCache.for_logits(checkpoint.fingerprint, keep=settings.cache)

    @cached_property
    def _probe(self) -> Batch:
        return padded.probe_of(self.checkpoint)

    def _on_device(self, weights: Any) -> Any:
        """Return the network on the device and in the type of the settings.

        Rotary frequencies stay in float32: they are multiplied by the position, and so would their rounding be.
        """
        rotary = {name: values for name, values in weights.named_buffers() if "inv_freq" in name}
        weights.to(self.device, getattr(torch, self.settings.dtype))
        for name, values in rotary.items():
            owner, _, buffer = name.rpartition(".")
            setattr(weights.get_submodule(owner), buffer, values.to(self.device))
        return weights

    def _general_path(self, weights: Any, expected: torch.Tensor) -> PaddedNetwork:
        """Return the network on its own forward pass, with the cheapest padding that gives the `expected` logits."""
        padding = padded.choose_padding(weights, self.checkpoint.tokenizer, self._probe, expected)
        return PaddedNetwork(self._on_device(weights), padding)

    def _frozen_states(self, weights: Any) -> FrozenStates | None:
        """Return the kept output of the lowest layers, if the model was trained with those frozen and kept."""
        depth = self.checkpoint.history.get("frozen_layers", 0)
        usable = self.settings.cache and self.settings.dtype == "float32"
        if usable and depth in range(1, weights.config.num_hidden_layers):
            return FrozenStates(cache_root() / "models", weights, int(depth))
        return None

    @cached_property
    def network(self) -> PackedNetwork | PaddedNetwork:
        """The loaded network, on the fastest path that gives the probe's reference logits."""
        weights = load_trained(self.checkpoint)
        expected = padded.reference_logits(weights, self._probe, self.checkpoint.name)
        onednn = self.settings.fast and devices.prefers_onednn(self.device, getattr(torch, self.settings.dtype))
        packs = self.settings.fast and can_pack(self.checkpoint.config)
        if not packs and not onednn:
            return self._general_path(weights, expected)
        with devices.unless_incompatible():
            fast: PackedNetwork | PaddedNetwork
            if packs:
                fast = PackedNetwork(self._on_device(weights), onednn=onednn, frozen=self._frozen_states(weights))
            else:
                fast = self._general_path(weights, expected)
                devices.use_onednn(weights)
            if padded.logits_agree(fast(self._probe, None), expected):
                return fast
        note(f"{self.checkpoint.name}: the fast path does not match this network; using its own forward pass.")
        return self._general_path(load_trained(self.checkpoint), expected)

    def logits(
        self, inputs: Sequence[Segments], sampling: Sampling | None = None, what: str = ""
    ) -> NDArray[np.float64]:
        """Return logits, (passes, inputs, outputs), with the outputs in the checkpoint's order.

        Without `sampling` there is one pass, with dropout off. `what` names the inputs in messages.
        """
        sequences, self.truncated = padded.encode(self.checkpoint.tokenizer, inputs, self.max_length)
        if not all(sequence.ids for sequence in sequences):  # GPT-2's tokenizer adds no token of its own
            raise InputError(f"{self.checkpoint.name}: an input of {what or 'this run'} is empty. Give it a text.")
        jobs = self._jobs(padded.make_batches(sequences, self.batch_tokens), sampling)
        done: list[tuple[_BatchPass, NDArray[np.float32]]] = []
        to_do = []
        for job in devices.own_share(jobs, self.device):
            if (kept := self._cache.get(job.key, len(job.batch.rows))) is None:
                to_do.append(job)
            else:
                done.append((job, kept))
        if to_do:
            with devices.explain_out_of_memory(self.checkpoint.name):
                done += zip(to_do, self._compute(to_do, sampling, what or self.checkpoint.name), strict=True)
        done = devices.gather(done, self.device)
        result = np.empty((sampling.passes if sampling else 1, len(inputs), done[0][1].shape[1]))
        for job, values in done:
            result[job.draw, list(job.batch.rows)] = values
        if not np.isfinite(result).all():
            raise InputError(f"{self.checkpoint.name}: the network returned NaN or infinity. Check its weights.")
        return result

    def _jobs(self, batches: list[Batch], sampling: Sampling | None) -> list[_BatchPass]:
        """Return one job for each batch in each pass."""
        software = (_CACHE_FORMAT, torch.__version__, transformers.__version__)
        setup = (software, self.checkpoint.fingerprint, self.device.type, self.settings.dtype, self.settings.fast)
        digests = [batch.digest for batch in batches]
        jobs = []
        for draw in range(sampling.passes if sampling else 1):
            for batch, digest in zip(batches, digests, strict=True):
                seed = seed_of(sampling.seed, draw, digest) if sampling else 0
                masks = (seed, sampling.rate) if sampling else None
                jobs.append(_BatchPass(draw, batch, seed, key_of(setup, digest, masks)))
        return jobs

    def _is_too_little_to_prepare(self, jobs: list[_BatchPass]) -> bool:
        """Say whether checking a faster path would take longer than running these jobs as the reference is run."""
        is_one_off = not (self.settings.keep_loaded or self.settings.cache or "network" in vars(self))
        is_as_reference = (self.device.type, self.settings.dtype) == ("cpu", "float32")
        return is_one_off and is_as_reference and sum(len(job.batch.rows) for job in jobs) == 1

    def _compute(self, jobs: list[_BatchPass], sampling: Sampling | None, what: str) -> list[NDArray[np.float32]]:
        """Run the jobs through the network, and keep each one's logits as soon as they are known."""
        if not self.settings.keep_loaded:
            if Engine._resident not in (None, self):
                vars(Engine._resident).pop("network", None)  # this is where `cached_property` holds it
            Engine._resident = self
        if self._is_too_little_to_prepare(jobs) and not sampling:
            return [padded.reference_logits(load_trained(self.checkpoint), jobs[0].batch, self.checkpoint.name).numpy()]
        network = self.network
        network.set_sampling(sampling is not None, self._probe)
        if sampling:
            first, second = (network(self._probe, LiveDropout(seed, sampling.rate, self.device)) for seed in (0, 1))
            if torch.equal(first, second):
                raise InputError(
                    f"{self.checkpoint.name}: two dropout passes gave the same logits, so MC dropout would only repeat "
                    "softmax. Set a rate with --dropout 0.1, or choose a checkpoint that has dropout."
                )

        def run(job: _BatchPass) -> NDArray[np.float32]:
            with torch.inference_mode():
                dropout = LiveDropout(job.seed, sampling.rate, self.device) if sampling else None
                values = network(job.batch, dropout).float().cpu().numpy()
            self._cache.put(job.key, values)
            return values

        return devices.map_batches(run, jobs, [job.batch.tokens for job in jobs], self.device, what)
