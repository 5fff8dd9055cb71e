"""The back end for a transformers checkpoint: causal, with its chat template, or encoder-decoder."""

import itertools
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from jinja2 import TemplateError
from numpy.typing import NDArray

from dnli_baselines.engine import devices
from dnli_baselines.engine.cache import LogitsCache, key_of
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.language.answers import opened_answer
from dnli_baselines.language.backend import Chat, usage_of
from dnli_baselines.language.network import Ids, LanguageNetwork, check_generates
from dnli_baselines.language.replies import Replies
from dnli_bench.arrays import Floats
from dnli_bench.errors import InputError
from dnli_bench.files import cache_root
from dnli_bench.progress import progress
from dnli_bench.text import quoted

_CACHE_FORMAT = 1  # raise it with any change that alters the probabilities


def _batches(sequences: Sequence[Ids], batch_tokens: int) -> list[list[Ids]]:
    """Distinct sequences of equal length, with those that begin alike side by side."""
    batches = []
    for length, group in itertools.groupby(sorted(set(sequences), key=lambda ids: (len(ids), ids)), len):
        alike, size = list(group), max(batch_tokens // length, 1)
        batches += [alike[start : start + size] for start in range(0, len(alike), size)]
    return batches


class LocalBackend:
    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings, seed: int) -> None:
        check_generates(checkpoint)
        self.checkpoint, self.settings, self._seed = checkpoint, settings, seed
        self._device, self._tokenizer = devices.pick_device(settings.device), checkpoint.tokenizer
        self._batch_tokens = settings.batch_tokens or (2048 if self._device.type == "cpu" else 16384)
        self._cache = LogitsCache(cache_root() / "logits" / checkpoint.fingerprint[:16] if settings.cache else None)
        self._replies = Replies.of(settings.cache)
        self._used: dict[int, tuple[int, int]] = {}
        self._tokens_of: dict[tuple[str, ...], list[list[int]]] = {}
        software = (_CACHE_FORMAT, torch.__version__, transformers.__version__)
        self._setup = (software, checkpoint.fingerprint, self._device.type, settings.dtype, settings.fast)

    @cached_property
    def _network(self) -> LanguageNetwork:
        probe = self.encode(Chat("", "Two people wait for a late bus. Is it raining?"))
        settings = self.settings
        return LanguageNetwork(self.checkpoint, self._device, settings.dtype, fast=settings.fast, probe=probe)

    def _release(self) -> None:
        if not self.settings.keep_loaded:
            vars(self).pop("_network", None)

    @cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        special = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, special)) or "(?!)")

    def _templated(self, chat: Chat) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    chat.messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
                )
            )
        except TemplateError as error:
            raise InputError(
                f"{self.checkpoint.name}: its chat template refuses the prompt ({error}). Leave out the system text."
            ) from error

    def encode(self, chat: Chat) -> Ids:
        """A control token in an item's text is broken by a space, so that it stays text."""
        chat = Chat(
            *(self._control_tokens.sub(lambda m: f"{m[0][0]} {m[0][1:]}", text) for text in vars(chat).values())
        )
        seq2seq = self.checkpoint.config.is_encoder_decoder
        templated = bool(self._tokenizer.chat_template) and not seq2seq
        plain = "\n\n".join(message["content"] for message in chat.messages) + ("" if seq2seq else "\nAnswer:")
        text = self._templated(chat) if templated else plain
        return tuple(self._tokenizer(text, add_special_tokens=not templated, verbose=False)["input_ids"])

    def _encoded(self, chats: Sequence[Chat], room: int) -> list[Ids]:
        """A prompt is never cut, since its end holds the options."""
        sequences, config = list(map(self.encode, chats)), self.checkpoint.config
        positions = getattr(config, "max_position_embeddings", None)
        limits = [positions and positions - (0 if config.is_encoder_decoder else room), self.settings.max_length]
        for chat, ids in zip(chats, sequences, strict=True):
            if limit := next((limit for limit in limits if limit and len(ids) > limit), None):
                raise InputError(
                    f"{self.checkpoint.name}: the prompt {quoted(chat.user)} has {len(ids):,} tokens, and there is "
                    f"room for {limit:,}. Shorten that item, or choose a model with a longer context."
                )
        return sequences

    def answer_tokens(self, answers: Sequence[str]) -> list[list[int]]:
        """For each answer, every token of the vocabulary that begins it."""
        if tuple(answers) not in self._tokens_of:
            tokens: list[list[int]] = [[] for _ in answers]
            for token, number in sorted(self._tokenizer.get_vocab().items()):
                if (answer := opened_answer(self._tokenizer.convert_tokens_to_string([token]), answers)) is not None:
                    tokens[answer].append(number)
            if [] in tokens:
                raise InputError(
                    f"{self.checkpoint.name}: no token of it begins the answer {quoted(answers[tokens.index([])])}. "
                    "Reword that option, or use --readout sample."
                )
            self._tokens_of[tuple(answers)] = tokens
        return self._tokens_of[tuple(answers)]

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        sequences, tokens = self._encoded(chats, 0), self.answer_tokens(answers)
        batches = devices.own_share(_batches(sequences, self._batch_tokens), self._device)
        keys = [key_of(self._setup, tokens, batch) for batch in batches]
        done = [self._cache.get(key, len(batch)) for key, batch in zip(keys, batches, strict=True)]
        if to_do := [index for index, values in enumerate(done) if values is None]:
            network = self._network

            def run(index: int) -> NDArray[np.float32]:
                with torch.inference_mode():
                    logs = network.next_token(batches[index]).log_softmax(-1)
                    values = torch.stack([logs[:, ids].logsumexp(-1) for ids in tokens], 1).cpu().numpy()
                self._cache.put(keys[index], values)
                return values

            sizes = [len(batches[index]) * len(batches[index][0]) for index in to_do]
            for index, values in zip(to_do, devices.map_batches(run, to_do, sizes, self._device, what), strict=True):
                done[index] = values
            self._release()
        finished = devices.gather(list(zip(batches, done, strict=True)), self._device)
        found = {
            ids: row for batch, values in finished if values is not None for ids, row in zip(batch, values, strict=True)
        }
        self._used |= {hash(ids): (len(ids), 1) for ids in found}
        probs: Floats = np.exp(np.array([found[ids] for ids in sequences], dtype=float))
        if not np.isfinite(probs).all():
            raise InputError(f"{self.checkpoint.name}: the network returned NaN. Check its weights, or --dtype.")
        return probs

    def _reply_key(self, ids: Ids, samples: int | None, max_tokens: int) -> str:
        return key_of(self._setup, ids, samples, max_tokens, samples and self._seed)

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[str]]:
        replies = []
        with progress(what, len(chats)) as advance:
            for ids in self._encoded(chats, max_tokens):
                key = self._reply_key(ids, samples, max_tokens)
                if (reply := self._replies.get(key)) is None:
                    seed = int(key_of(ids, self._seed)[:15], 16)
                    drawn = self._network.generate(ids, samples, max_tokens, seed)
                    texts = self._tokenizer.batch_decode(drawn, skip_special_tokens=True)
                    self._replies.put(key, reply := {"texts": texts, "tokens": sum(map(len, drawn))})
                self._used[hash(ids)] = (len(ids), reply["tokens"])
                replies.append(reply["texts"])
                advance(1)
        self._release()
        return replies

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        """Log-probabilities are kept by the batch, not by the chat."""
        return not logprobs and self._replies.get(self._reply_key(self.encode(chat), samples, max_tokens)) is not None

    def tokens_in(self, chat: Chat) -> int:
        return len(self.encode(chat))

    def spec(self) -> dict[str, Any]:
        return self.checkpoint.spec() | {"dtype": self.settings.dtype}

    def facts(self) -> dict[str, Any]:
        return self.checkpoint.facts()

    def usage(self) -> dict[str, Any]:
        return usage_of(self._used.values())
