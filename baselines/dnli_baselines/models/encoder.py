"""A frozen encoder, which turns texts into vectors, and the model that is a linear head on those vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from dnli_baselines.cache import ArrayCache, key_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.padded import Batch, encode, make_batches
from dnli_baselines.engine.runner import load_network
from dnli_baselines.models.model import Items, Spec, log_softmax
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

    def _embed(self, batch: Batch) -> Vectors:
        sequences = [torch.tensor(each.ids, dtype=torch.long) for each in batch.sequences]
        pad = self.checkpoint.tokenizer.pad_token_id or 0
        ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=pad).to(self._device)
        mask = (torch.arange(ids.shape[1]) < torch.tensor([*map(len, sequences)])[:, None]).to(self._device)
        network = self._network
        with torch.inference_mode():
            states = network(input_ids=ids, attention_mask=mask.long()).last_hidden_state
            vectors: Vectors = torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1)).cpu().numpy()
        return vectors

    def vectors(self, texts: Sequence[str]) -> tuple[Vectors, int]:
        """Return the texts' vectors, (n, hidden), and how many distinct texts were cut to `max_length` tokens."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        sequences, cut = encode(self.checkpoint.tokenizer, [(text,) for text in distinct], self.max_length)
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
        return np.vstack(found)[places[[distinct[text] for text in texts]]], len(cut)


@dataclass(eq=False)
class Features:
    """What a linear head reads of an item. `truncated` counts the texts that were cut, by what they were for."""

    encoder: SentenceEncoder
    truncated: dict[str, int] = field(default_factory=dict)

    def groups(self, inputs: Inputs, what: str) -> list[Vectors]:
        """Return the groups of features, each (n, size): every text's vector and, for a pair, how the two relate.

        A weighted sum of u and v cannot tell whether they are alike. So a pair also has |u − v|, u ⊙ v and the cosine.
        """
        flat, cut = self.encoder.vectors([text for texts in inputs.texts for text in texts])
        if cut:
            self.truncated[what] = self.truncated.get(what, 0) + cut
        groups = list(flat.reshape(len(inputs), len(inputs.fields), -1).swapaxes(0, 1))
        if len(groups) == 2:
            u, v = groups
            groups += [np.abs(u - v), u * v, (u * v).sum(axis=1, keepdims=True)]
        return groups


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
        x = np.hstack(self.features.groups(items, items.what))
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
            "warnings": [f"{what}: {counted(cut, 'text')} cut to {limit}." for what, cut in truncated.items()],
        }

    def parameters_per_item(self, items: Items) -> int | None:
        return self.features.encoder.checkpoint.parameters
