"""Sentence vectors for the audit's frozen learner."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from dnli_baselines.caches import ArrayCache, key_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.batches import Batch, encode, make_batches
from dnli_baselines.engine.checkpoint import explain_load_errors, find_checkpoint
from dnli_bench.audit.learner import Matrix
from dnli_bench.errors import InputError
from dnli_bench.files import cache_root
from dnli_bench.progress import note, progress
from dnli_bench.text import counted, some

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_LENGTH, _BATCH_TOKENS = 256, 2048


class SentenceEncoder:
    """A function from texts to vectors: the mean of the last layer's token vectors, at unit length.

    Each batch's vectors are kept on disk.
    """

    def __init__(self, model: str, device: str) -> None:
        self._checkpoint, self._device = find_checkpoint(model), devices.pick_device(device)
        self._cache = ArrayCache(cache_root() / "embeddings")

    @cached_property
    def _network(self) -> Any:
        name, revision = self._checkpoint.name, self._checkpoint.revision
        with explain_load_errors(name):
            network, report = transformers.AutoModel.from_pretrained(
                name, revision=revision, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"{name}: lacks the weights {some(untrained, 3)}. Choose a whole sentence encoder.")
        return (network.get_encoder() if network.config.is_encoder_decoder else network).to(self._device).eval()

    def _embed(self, batch: Batch) -> Matrix:
        sequences = [torch.tensor(each.ids, dtype=torch.long) for each in batch.sequences]
        pad = self._checkpoint.tokenizer.pad_token_id or 0
        ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=pad).to(self._device)
        mask = (torch.arange(ids.shape[1]) < torch.tensor([*map(len, sequences)])[:, None]).to(self._device)
        network = self._network
        with torch.inference_mode():
            states = network(input_ids=ids, attention_mask=mask.long()).last_hidden_state
            vectors: Matrix = torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1)).cpu().numpy()
        return vectors

    def __call__(self, texts: Sequence[str]) -> Matrix:
        limit = min(_MAX_LENGTH, self._checkpoint.max_length)
        sequences, cut = encode(self._checkpoint.tokenizer, [(text,) for text in texts], limit)
        if cut:
            note(f"warning: the encoder reads only the first {limit} tokens of {counted(len(cut), 'text')}.")
        batches, found = make_batches(sequences, _BATCH_TOKENS), []
        with progress("Embedding", sum(batch.tokens for batch in batches)) as advance:
            for batch in batches:
                key = key_of(self._checkpoint.fingerprint, batch.digest)
                if (vectors := self._cache.get(key, len(batch.rows))) is None:
                    vectors = self._embed(batch)
                    self._cache.put(key, vectors)
                found.append(vectors)
                advance(batch.tokens)
        return np.vstack(found)[np.argsort([row for batch in batches for row in batch.rows])]
