"""The back end for an OpenAI-compatible server. It needs no torch."""

import json
import math
import re
import threading
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import numpy as np

from dnli_baselines.caches import key_of
from dnli_baselines.language.answers import answer_begun_by
from dnli_baselines.language.backend import Chat, Reply
from dnli_baselines.language.completions import Choice
from dnli_baselines.language.concessions import Request
from dnli_baselines.language.exchange import Exchange
from dnli_baselines.language.settings import Serving
from dnli_bench.arrays import Floats
from dnli_bench.progress import progress

T = TypeVar("T")

_BYTES_A_TOKEN, _TEMPLATE_TOKENS = 4, 20  # for estimates: a server does not say how it tokenises
_CONTROL_TOKEN = re.compile(r"([<\[])(?=[|｜]|/?(?:s|bos|eos|think|(?:start|end)_of_turn)>|/?INST\])")


def _ask_each(chats: Sequence[Chat], ask: Callable[[Chat], T], workers: int, what: str) -> list[T]:
    """Return the answer to each chat. The first goes alone, so that a fault in the set-up costs one request.

    After a failure no request starts, but those under way are waited for, since they are paid for. Ctrl-C waits for
    none, which is why the threads are a `ThreadPool`'s: Python does not wait for those when it exits.
    """
    distinct, stopped = list(dict.fromkeys(chats)), threading.Event()
    answers: dict[Chat, T] = {}
    failures: list[Exception] = []

    def answer(chat: Chat) -> None:
        try:
            if not stopped.is_set():
                answers[chat] = ask(chat)
        except Exception as error:
            failures.append(error)
            stopped.set()

    with progress(what, len(distinct)) as advance, ThreadPool(min(workers, len(distinct))) as pool:
        answer(distinct[0])
        advance(1)
        for _ in pool.imap_unordered(answer, distinct[1:]):
            advance(1)
    if failures:
        raise failures[0]
    return [answers[chat] for chat in chats]


class ServerBackend:
    """The `Backend` that asks a server.

    A request, as it is made here, is also its reply's key in the cache. What `concessions` adds to it is not.
    """

    def __init__(self, model: str, serving: Serving, seed: int, *, keep: bool) -> None:
        self._model, self._serving, self._seed, self._exchange = model, serving, seed, Exchange(serving, keep=keep)

    def _request(self, chat: Chat, max_tokens: int, **more: Any) -> Request:
        """Return the request for a chat.

        The usual control tokens are broken by a space, since a server would obey them in an item's text.
        """
        messages = [turn | {"content": _CONTROL_TOKEN.sub(r"\1 ", turn["content"])} for turn in chat.messages]
        return {"model": self._model, "messages": messages, "max_tokens": max_tokens, **more}

    def _seed_for(self, chat: Chat, drawn: int) -> int:
        """Return the seed for a chat of which `drawn` samples have been received.

        A server that ignores `n` is asked again, and would repeat itself under the same seed.
        """
        return int(key_of(self._seed, drawn, json.dumps(chat.messages))[:7], 16)

    def _token_request(self, chat: Chat, max_tokens: int) -> Request:
        """Return the request for the probabilities of an answer's token.

        The temperature is 1 even for reasoning, since some servers report log-probabilities after applying it.
        """
        request = self._request(chat, max_tokens, temperature=1, logprobs=True, top_logprobs=20)
        return request | {"seed": self._seed_for(chat, 0)} if chat.reasons else request

    def _reply_request(self, chat: Chat, samples: int | None, drawn: int, max_tokens: int) -> Request:
        """Return the request for the samples not yet `drawn` or, with no `samples`, for the likeliest reply."""
        if samples is None:
            return self._request(chat, max_tokens, temperature=0)
        return self._request(
            chat, max_tokens, temperature=1, top_p=1, n=samples - drawn, seed=self._seed_for(chat, drawn)
        )

    def _choices(self, chat: Chat, request: Request) -> Sequence[Choice]:
        """Return the replies to a chat's request, or none if the request has failed."""
        changed = [] if request["messages"] == chat.messages else ["a control token was broken by a space"]
        return self._exchange.ask(request, reasons=chat.reasons, changed=changed)

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        def ask(chat: Chat) -> Floats:
            probs = np.zeros(len(answers))
            for choice in self._choices(chat, self._token_request(chat, max_tokens))[:1]:
                for token, probability in choice.alternatives(answers, reasons=chat.reasons):
                    if (answer := answer_begun_by(token, answers)) is not None:
                        probs[answer] += probability
            return probs

        return np.array(_ask_each(chats, ask, self._serving.concurrency, what))

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        wanted = samples or 1

        def ask(chat: Chat) -> list[Reply]:
            drawn: list[Reply] = []
            while len(drawn) < wanted:
                choices = self._choices(chat, self._reply_request(chat, samples, len(drawn), max_tokens))
                drawn += [choice.reply for choice in choices] or [Reply("")] * wanted  # a refused prompt has no answer
            return drawn[:wanted]

        return _ask_each(chats, ask, self._serving.concurrency, what)

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        request = (
            self._token_request(chat, max_tokens) if logprobs else self._reply_request(chat, samples, 0, max_tokens)
        )
        return self._exchange.kept(request) is not None

    def tokens_in(self, chat: Chat) -> int:
        return _TEMPLATE_TOKENS + math.ceil(len(f"{chat.system}{chat.user}".encode()) / _BYTES_A_TOKEN)

    def spec(self) -> dict[str, Any]:
        return {"checkpoint": self._model, "endpoint": self._serving.endpoint}

    def facts(self) -> dict[str, Any]:
        return self.spec()

    def usage(self) -> dict[str, Any]:
        return self._exchange.usage()

    def warnings(self) -> list[str]:
        return self._exchange.warnings()
