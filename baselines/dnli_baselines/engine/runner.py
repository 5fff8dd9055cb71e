"""Reading a checkpoint's weights into a network, with its adapter merged in if it has one.

`Engine`, which gives a classifier's logits for texts, from the cache or by the fastest path that is correct.
"""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors import safe_open

from dnli_baselines.cache import ArrayCache, key_of, seed_of
from dnli_baselines.engine import checkpoint as adapters
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import Checkpoint, explain_load_errors, file_of, history_of, output_columns
from dnli_baselines.engine.devices import LiveDropout, prefers_onednn
from dnli_baselines.engine.packed import FrozenStates, PackedNetwork, can_pack
from dnli_baselines.engine.padded import (
    INCOMPATIBILITY_ERRORS,
    Batch,
    PaddedNetwork,
    Segments,
    choose_padding,
    encode,
    logits_agree,
    make_batches,
    probe_of,
    reference_logits,
)
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_bench.data.labels import NLI_LABELS, usual_label
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import cache_root
from dnli_bench.io.messages import counted, note, some


def _from_pretrained(checkpoint: Checkpoint, auto: Any, **options: Any) -> tuple[Any, Any]:
    """Return the network that the class `auto` loads from a whole checkpoint, and transformers' report on it."""
    options |= {"trust_remote_code": False, "output_loading_info": True}
    with explain_load_errors(checkpoint.name), tempfile.TemporaryDirectory() as view:
        if not file_of(checkpoint.name, checkpoint.revision, adapters.CONFIG_FILE):
            return tuple(auto.from_pretrained(checkpoint.name, revision=checkpoint.revision, **options))
        # Merged weights are often published beside their adapter, which transformers would then add a second time.
        for path in checkpoint.weight_files[0].parent.iterdir():
            if path.name != adapters.CONFIG_FILE:
                Path(view, path.name).symlink_to(path.resolve())
        return tuple(auto.from_pretrained(view, **options))


def load_network(checkpoint: Checkpoint, auto: Any, **options: Any) -> tuple[Any, list[str]]:
    """Return the network that the class `auto` makes of a checkpoint, and the names of the weights that are new.

    A weight is new, and so random, if the checkpoint lacks it or holds it in another shape.
    """
    if not checkpoint.adapter or not checkpoint.base:
        network, report = _from_pretrained(checkpoint, auto, **options)
        return network, sorted(report["missing_keys"])
    with explain_load_errors(checkpoint.name), torch.device("meta"):
        adapters.check_fits(checkpoint.adapter, auto.from_config(checkpoint.config))
    labels = {"id2label": checkpoint.config.id2label, "label2id": checkpoint.config.label2id}
    network, report = _from_pretrained(checkpoint.base, auto, **options | labels | {"ignore_mismatched_sizes": True})
    adapters.merge(checkpoint.adapter, network)
    untrained = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return network, sorted(untrained - checkpoint.adapter.shapes.keys())


def load_weights(checkpoint: Checkpoint, *, multiple_choice: bool, **overrides: Any) -> tuple[Any, list[str]]:
    """Return a classifier in float32, whatever was stored, and the names of its weights that are new and random."""
    family = checkpoint.config.model_type
    if multiple_choice and type(checkpoint.config) not in transformers.MODEL_FOR_MULTIPLE_CHOICE_MAPPING:
        raise InputError(
            f"{checkpoint.name}: transformers has no multiple-choice class for the {family} family, and training on "
            "αNLI or other choices needs one. Start from a BERT, RoBERTa or DeBERTa checkpoint. An NLI checkpoint of "
            "any family predicts αNLI zero-shot, without training."
        )
    if not multiple_choice and type(checkpoint.config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"{checkpoint.name}: transformers has no sequence-classification class for the {family} family. Choose "
            "another checkpoint."
        )
    if checkpoint.adapter and (multiple_choice != checkpoint.is_multiple_choice or "id2label" in overrides):
        raise InputError(
            f"{checkpoint.name}: an adapter cannot be given another head. Start from {checkpoint.adapter.base_name}."
        )
    auto = (
        transformers.AutoModelForMultipleChoice if multiple_choice else transformers.AutoModelForSequenceClassification
    )
    return load_network(checkpoint, auto, dtype=torch.float32, **overrides)


def load_trained(checkpoint: Checkpoint) -> Any:
    """Return a classifier that is ready to predict. A graded head, if it has one, is its last output."""
    # Eager attention sends every dropout through one function, which `dropout.LiveDropout` takes over.
    network, untrained = load_weights(
        checkpoint, multiple_choice=checkpoint.is_multiple_choice, attn_implementation="eager"
    )
    if untrained:
        raise InputError(
            f"{checkpoint.name}: the classification head is untrained ({some(untrained, 3)} not in the checkpoint), so "
            "its output would be random. Choose an NLI checkpoint, or fine-tune this one with --train."
        )
    if checkpoint.graded_head and (last := adapters.last_dense(network)):
        file, name = checkpoint.graded_head
        with safe_open(file, "pt") as stored:
            parts = {part: stored.get_tensor(f"{name}.{part}").float() for part, _ in last.named_parameters()}
        adapters.add_output(last, parts)
    return network.eval().requires_grad_(False)


def require_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int]:
    """Return `output_columns`, or raise an error that says why there are none."""
    if (columns := output_columns(checkpoint, labels)) is not None:
        return columns
    load_trained(checkpoint)  # an untrained head is the likelier cause, and has another remedy
    names, wanted = checkpoint.label_names, some(labels, 10)
    if len(names) != len(labels):
        is_binary_nli = len(names) == 2 and labels == NLI_LABELS and "entailment" in map(usual_label, names)
        fault = (
            f"a two-label NLI model ({some(names)}) cannot tell neutral from contradiction"
            if is_binary_nli
            else f"it has {counted(len(names), 'output')} ({some(names)}) where the task has {wanted}"
        )
        raise InputError(
            f"{checkpoint.name}: {fault}. Choose a checkpoint with {len(labels)} labels, or fine-tune this one with "
            "--train."
        )
    remedy = 'Save a copy with the right names under "id2label" in config.json'
    if checkpoint.adapter:
        remedy = 'Put a config.json beside its two files, such as {"id2label": {"0": "entailment", "1": …}}'
    raise InputError(
        f"{checkpoint.name}: its outputs are named {some(names)}, which does not say which is {wanted}. {remedy}, or "
        "choose another checkpoint."
    )


_CACHE_FORMAT = 3  # raise it with any change that alters logits or masks


class Network(Protocol):
    """A loaded network, on the packed or the general path, as `path` says."""

    path: str

    def set_sampling(self, sampling: bool, probe: Batch) -> None:
        """Turn the network's dropout on or off. `probe` is a batch that it may run to see how its dropout behaves."""

    def __call__(self, batch: Batch, dropout: LiveDropout | None) -> torch.Tensor:
        """Return the batch's logits, (sequences, outputs)."""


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
        return probe_of(self.checkpoint)

    def _on_device(self, weights: Any) -> Any:
        return weights.to(self.device, getattr(torch, self.settings.dtype))

    def _general_path(self, weights: Any, expected: torch.Tensor) -> PaddedNetwork:
        """Return the network on its own forward pass, with the cheapest padding that gives the `expected` logits."""
        padding = choose_padding(weights, self.checkpoint.tokenizer, self._probe, expected)
        return PaddedNetwork(self._on_device(weights), padding)

    def _frozen_states(self, weights: Any) -> FrozenStates | None:
        """Return the kept output of the lowest layers, if the model was trained with those frozen and kept."""
        depth = history_of(self.checkpoint).get("frozen_layers", 0)
        usable = self.settings.cache and self.settings.dtype == "float32"
        if usable and depth in range(1, weights.config.num_hidden_layers):
            return FrozenStates(cache_root() / "models", weights, int(depth))
        return None

    @cached_property
    def network(self) -> Network:
        """The loaded network, on the fastest path that gives the probe's reference logits."""
        weights = load_trained(self.checkpoint)
        expected = reference_logits(weights, self._probe, self.checkpoint.name)
        if not self.settings.fast:
            return self._general_path(weights, expected)
        onednn = prefers_onednn(self.device, getattr(torch, self.settings.dtype))
        with suppress(*INCOMPATIBILITY_ERRORS):
            fast: Network
            if can_pack(self.checkpoint.config):
                weights = self._on_device(weights)
                fast = PackedNetwork(weights, onednn=onednn, frozen=self._frozen_states(weights))
            else:
                fast = self._general_path(weights, expected)
                if not onednn:
                    return fast
                fast.use_onednn()
            if logits_agree(fast(self._probe, None), expected):
                return fast
        note(f"{self.checkpoint.name}: the fast path does not match this network; using its own forward pass.")
        return self._general_path(load_trained(self.checkpoint), expected)

    def logits(
        self, inputs: Sequence[Segments], sampling: Sampling | None = None, what: str = ""
    ) -> NDArray[np.float64]:
        """Return logits, (passes, inputs, outputs), with the outputs in the checkpoint's order.

        Without `sampling` there is one pass, with dropout off. `what` names the inputs in messages.
        """
        sequences, self.truncated = encode(self.checkpoint.tokenizer, inputs, self.max_length)
        if not all(sequence.ids for sequence in sequences):  # GPT-2's tokenizer adds no token of its own
            raise InputError(f"{self.checkpoint.name}: an input of {what or 'this run'} is empty. Give it a text.")
        jobs = self._jobs(make_batches(sequences, self.batch_tokens), sampling)
        done: list[tuple[_BatchPass, NDArray[np.float32]]] = []
        to_do = []
        for job in devices.own_share(jobs, self.device):
            if (kept := self._cache.get(job.key, len(job.batch.rows))) is None:
                to_do.append(job)
            else:
                done.append((job, kept))
        if to_do:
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

    def _compute(self, jobs: list[_BatchPass], sampling: Sampling | None, what: str) -> list[NDArray[np.float32]]:
        """Run the jobs through the network, and keep each one's logits as soon as they are known."""
        if not self.settings.keep_loaded:
            if Engine._resident not in (None, self):
                vars(Engine._resident).pop("network", None)  # this is where `cached_property` holds it
            Engine._resident = self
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
