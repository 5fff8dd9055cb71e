"""A frozen encoder, which turns texts into vectors, and the model that is a linear head on those vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from dnli_baselines.cache import ArrayCache, key_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.padded import Batch, Segments, encode, make_batches
from dnli_baselines.engine.runner import load_network
from dnli_baselines.models.model import Items, Spec, log_softmax, segments_of
from dnli_baselines.settings import EngineSettings
from dnli_bench.data import Floats
from dnli_bench.data.task import Inputs
from dnli_bench.io.errors import InputError
from dnli_bench.io.files import cache_root
from dnli_bench.io.messages import counted, progress, some
from dnli_bench.predictions.writing import NO_SOFT_LABELS

Vectors = NDArray[np.float32]

_BATCH_TOKENS = 2048


class SentenceEncoder:
    """A checkpoint that gives each text a vector: the mean of the last layer's token vectors, at unit length.

    Each batch's vectors are kept on disk, if the settings allow a cache.
    """

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings) -> None:
        self.checkpoint, self._device = checkpoint, devices.pick_device(settings.device)
        self.max_length = min(settings.max_length or checkpoint.max_length, checkpoint.max_length)
        self._cache = ArrayCache(cache_root() / "embeddings" if settings.cache else None)

    @cached_property
    def _network(self) -> Any:
        network, new_weights = load_network(self.checkpoint, transformers.AutoModel, dtype=torch.float32)
        if untrained := [key for key in new_weights if "pooler" not in key]:
            fault = f"lacks the weights {some(untrained, 3)}"
            raise InputError(f"{self.checkpoint.name}: {fault}. Choose a whole sentence encoder.")
        return (network.get_encoder() if network.config.is_encoder_decoder else network).to(self._device).eval()

    def _padded(self, rows: Sequence[Sequence[int]], padding: int) -> torch.Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding).to(self._device)

    def _embed(self, batch: Batch) -> Vectors:
        ids = self._padded([each.ids for each in batch.sequences], self.checkpoint.tokenizer.pad_token_id or 0)
        mask = self._padded([[1] * len(each.ids) for each in batch.sequences], 0)
        inputs, network = {"input_ids": ids, "attention_mask": mask}, self._network
        if any(any(each.types or ()) for each in batch.sequences):
            inputs["token_type_ids"] = self._padded([each.types or () for each in batch.sequences], 0)
        with torch.inference_mode():
            states = network(**inputs).last_hidden_state
            vectors: Vectors = torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1)).cpu().numpy()
        return vectors

    def vectors(self, inputs: Sequence[Segments]) -> tuple[Vectors, int]:
        """Return a vector for each text or pair, (n, hidden), and how many distinct ones were cut to `max_length`."""
        distinct = {segments: row for row, segments in enumerate(dict.fromkeys(inputs))}
        sequences, cut = encode(self.checkpoint.tokenizer, list(distinct), self.max_length)
        batches, found = make_batches(sequences, _BATCH_TOKENS), []
        with progress("Embedding", sum(batch.tokens for batch in batches)) as advance:
            for batch in batches:
                key = key_of(self.checkpoint.fingerprint, batch.digest)
                if (vectors := self._cache.get(key, len(batch.rows))) is None:
                    with devices.explain_out_of_memory(self.checkpoint.name, "Shorten the texts"):
                        vectors = self._embed(batch)
                    self._cache.put(key, vectors)
                found.append(vectors)
                advance(batch.tokens)
        places = np.argsort([row for batch in batches for row in batch.rows])
        return np.vstack(found)[places[[distinct[segments] for segments in inputs]]], len(cut)


class Features:
    """What a linear head reads of an item. `truncated` counts the inputs that were cut, by what they were for.

    The heads of a multi-label model share one, and ask in turn for the same items, so the last answers are kept.
    """

    def __init__(self, encoder: SentenceEncoder) -> None:
        self.encoder, self.truncated = encoder, dict[str, int]()
        self._kept = lru_cache(maxsize=4)(self._computed)

    def of(self, inputs: Inputs, what: str) -> Vectors:
        """Return each item's vector, (n, size). A pair is read together, and αNLI has a vector for each hypothesis."""
        return self._kept(Inputs((), inputs.fields, inputs.texts), what)

    def _computed(self, inputs: Inputs, what: str) -> Vectors:
        flat, cut = self.encoder.vectors([segments for item in segments_of(inputs) for segments in item])
        if cut:
            self.truncated[what] = self.truncated.get(what, 0) + cut
        return flat.reshape(len(inputs), -1)


@dataclass(frozen=True, eq=False)
class LinearHead:
    """The model softmax(W x + b), where x are an item's `features`, `matrix` is W and `bias` is b.

    `history` says what it was trained on. A head that was loaded from a predictor has none.
    """

    features: Features
    matrix: Floats
    bias: Floats
    history: dict[str, Any] = field(default_factory=dict)
    members = ()

    @property
    def name(self) -> str:
        return f"{self.features.encoder.checkpoint.name} (linear head)"

    @property
    def track(self) -> str:
        return str(self.history.get("track", NO_SOFT_LABELS))

    def log_probs(self, items: Items) -> Floats:
        x = self.features.of(items, items.what)
        if x.shape[1] != self.matrix.shape[1]:
            raise InputError(f"{self.name}: its head does not fit its encoder's vectors. Train the predictor again.")
        return log_softmax(x @ self.matrix.T + self.bias)

    def spec(self) -> Spec:
        encoder, head = self.features.encoder, {"matrix": self.matrix.tolist(), "bias": self.bias.tolist()}
        settings = {"dtype": "float32", "max_length": encoder.max_length}
        return {"kind": "linear", **encoder.checkpoint.spec(), **settings, **head}

    def facts(self) -> dict[str, Any]:
        encoder, truncated = self.features.encoder, dict(self.features.truncated)
        limit = f"{encoder.max_length} tokens for {self.name}"
        return {
            **encoder.checkpoint.facts(),
            "max_length": encoder.max_length,
            "truncated": truncated,
            "linear_head": self.history,
            "unknown_tracks": self.history.get("unknown_tracks", []),
            "warnings": [f"{what}: {counted(cut, 'input')} cut to {limit}." for what, cut in truncated.items()],
        }

    def parameters_per_item(self, items: Items) -> int | None:
        return self.features.encoder.checkpoint.parameters
