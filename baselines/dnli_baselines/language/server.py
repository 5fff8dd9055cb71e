"""The back end for an OpenAI-compatible server. It needs no torch."""

import json
import math
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dnli_baselines.engine.cache import key_of
from dnli_baselines.language.answers import is_blank, opened_answer, thought_length
from dnli_baselines.language.backend import Chat, usage_of
from dnli_baselines.language.replies import Replies
from dnli_baselines.language.settings import Serving
from dnli_bench.arrays import Floats
from dnli_bench.errors import UnavailableError, UsageError
from dnli_bench.progress import progress

if TYPE_CHECKING:
    from dnli_baselines.language.client import Client

T = TypeVar("T")
Reply = dict[str, Any]

_NOT_IN_TOP = -9999
_BYTES_A_TOKEN, _TEMPLATE_TOKENS = 4, 20  # for estimates: a server does not say how it tokenises
_CONTROL_TOKEN = re.compile(r"([<\[])(?=[|｜]|/?(?:s|bos|eos|think|(?:start|end)_of_turn)>|/?INST\])")


def _request_for(model: str, chat: Chat, max_tokens: int, **more: Any) -> dict[str, Any]:
    """The usual control tokens are broken by a space, since a server would obey them in an item's text."""
    messages = [turn | {"content": _CONTROL_TOKEN.sub(r"\1 ", turn["content"])} for turn in chat.messages]
    return {"model": model, "messages": messages, "max_tokens": max_tokens, **more}


def _text(choice: Reply) -> str:
    """A server that sets a thought aside leaves the content empty when the thought is cut short."""
    message = choice["message"]
    content = message.get("content") or ""
    thinking = not content and (message.get("reasoning_content") or message.get("reasoning"))
    return "<think>" if thinking else str(content)


def _alternatives(choice: Reply) -> list[Reply] | None:
    """The likeliest tokens where the answer begins: after any thought block and blank tokens."""
    steps = (choice.get("logprobs") or {}).get("content") or []
    start, seen = thought_length("".join(step["token"] for step in steps)), 0
    if start is None or (start == 0 and thought_length(_text(choice)) is None):
        return None
    after = []
    for step in steps:
        if seen >= start:
            after.append(step)
        seen += len(step["token"])
    answering = [step for step in after if not is_blank(step["token"])] or after
    return (answering[0].get("top_logprobs") or None) if answering else None


class ServerBackend:
    def __init__(self, model: str, serving: Serving, seed: int, *, keep: bool) -> None:
        self._model, self._serving, self._seed, self._replies = model, serving, seed, Replies.of(keep)
        self._used: dict[str, tuple[int, int]] = {}
        self._sent = 0
        self._fingerprints: set[str] = set()

    @cached_property
    def _client(self) -> "Client":
        from dnli_baselines.language.client import Client  # openai takes a second to import

        return Client(str(self._serving.endpoint), os.environ.get("OPENAI_API_KEY", "").strip())

    def _key(self, request: dict[str, Any]) -> str:
        return key_of(str(self._serving.endpoint).rstrip("/"), request)

    def _ask(self, request: dict[str, Any], check: Callable[[Reply], None]) -> list[Reply]:
        """The reply's choices. One that fails `check` is not kept, so that a mended server is asked again."""
        key = self._key(request)
        if (reply := self._replies.get(key)) is None:
            reply = self._client.complete(request)
            self._sent += 1
            check(reply["choices"][0])
            self._replies.put(key, reply)
        usage = reply.get("usage") or {}
        self._used[key] = (usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0)
        if fingerprint := reply.get("system_fingerprint"):
            self._fingerprints.add(str(fingerprint))
        return list(reply["choices"])

    def _each(self, chats: Sequence[Chat], ask: Callable[[Chat], T], what: str) -> list[T]:
        """The first chat goes alone, so that a fault in the set-up costs one request."""
        distinct = list(dict.fromkeys(chats))
        with progress(what, len(distinct)) as advance:
            found = {distinct[0]: ask(distinct[0])}
            advance(1)
            pool = ThreadPoolExecutor(self._serving.concurrency)
            try:
                for chat, answer in zip(distinct[1:], pool.map(self._unless_failed(ask), distinct[1:]), strict=True):
                    found[chat] = answer
                    advance(1)
            finally:
                pool.shutdown(cancel_futures=True)
        return [found[chat] for chat in chats]

    @staticmethod
    def _unless_failed(ask: Callable[[Chat], T]) -> Callable[[Chat], T]:
        """After one request has failed for good, no worker starts another."""
        failures: list[Exception] = []

        def guarded(chat: Chat) -> T:
            if failures:
                raise failures[0]
            try:
                return ask(chat)
            except Exception as error:
                failures.append(error)
                raise

        return guarded

    def _check_thought(self, choice: Reply) -> None:
        cut_short = choice.get("finish_reason") == "length" and not _text(choice)
        if not self._used and (thought_length(_text(choice)) is None or cut_short):
            raise UsageError(
                f"{self._model} thinks before it answers, and its first reply ended before the answer. Allow for that "
                "with --max-tokens 2000 (see --dry-run for the cost), or turn thinking off in the server."
            )

    def _check_logprobs(self, choice: Reply) -> None:
        if self._used or choice["message"].get("refusal"):
            return
        if not any(step.get("top_logprobs") for step in (choice.get("logprobs") or {}).get("content") or []):
            raise UnavailableError(
                f"{self._serving.endpoint} gives no log-probabilities for {self._model}. Use --readout sample, or "
                "--readout stated."
            )
        if _alternatives(choice) is None:
            self._check_thought(choice)

    def _first_request(self, chat: Chat, max_tokens: int) -> dict[str, Any]:
        return _request_for(self._model, chat, max_tokens, temperature=1, logprobs=True, top_logprobs=20)

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        def ask(chat: Chat) -> Floats:
            probs = np.zeros(len(answers))
            choice = self._ask(self._first_request(chat, max_tokens), self._check_logprobs)[0]
            for token in _alternatives(choice) or ():
                logprob, answer = token.get("logprob"), opened_answer(token["token"], answers)
                if answer is not None and logprob is not None and logprob > _NOT_IN_TOP:
                    probs[answer] += math.exp(min(logprob, 0))
            return probs

        return np.array(self._each(chats, ask, what))

    def _reply_request(self, chat: Chat, samples: int | None, drawn: int, max_tokens: int) -> dict[str, Any]:
        if samples is None:
            return _request_for(self._model, chat, max_tokens, temperature=0)
        # A server that ignores `n` is asked again, and would repeat itself under the same seed.
        seed = int(key_of(self._seed, drawn, json.dumps(chat.messages))[:7], 16)
        return _request_for(self._model, chat, max_tokens, temperature=1, top_p=1, n=samples - drawn, seed=seed)

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[str]]:
        def ask(chat: Chat) -> list[str]:
            texts: list[str] = []
            while len(texts) < (samples or 1):
                texts += map(
                    _text, self._ask(self._reply_request(chat, samples, len(texts), max_tokens), self._check_thought)
                )
            return texts[: samples or 1]

        return self._each(chats, ask, what)

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        request = (
            self._first_request(chat, max_tokens) if logprobs else self._reply_request(chat, samples, 0, max_tokens)
        )
        return self._replies.get(self._key(request)) is not None

    def tokens_in(self, chat: Chat) -> int:
        return _TEMPLATE_TOKENS + math.ceil(len(f"{chat.system}{chat.user}".encode()) / _BYTES_A_TOKEN)

    def spec(self) -> dict[str, Any]:
        return {"checkpoint": self._model, "endpoint": self._serving.endpoint}

    def facts(self) -> dict[str, Any]:
        return self.spec()

    def usage(self) -> dict[str, Any]:
        return usage_of(self._used.values()) | {"sent": self._sent, "system_fingerprints": sorted(self._fingerprints)}
