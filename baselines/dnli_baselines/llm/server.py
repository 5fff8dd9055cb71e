"""Getting a sound reply to one request, from the cache or from the server, and recording what it took.

The back end for an OpenAI-compatible server. It needs no torch.
"""

import json
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dnli_baselines.cache import ReplyCache, key_of
from dnli_baselines.llm.answers import Reply, answer_begun_by, usage_of
from dnli_baselines.llm.client import (
    NO_TEMPERATURE,
    Choice,
    Completion,
    ContextCheck,
    MalformedError,
    Request,
    looks_cut,
    read_completion,
)
from dnli_baselines.llm.prompt import Chat
from dnli_baselines.settings import Serving
from dnli_bench.data import Floats
from dnli_bench.io.errors import UnavailableError, UsageError
from dnli_bench.io.messages import counted, progress, quoted

if TYPE_CHECKING:
    from dnli_baselines.llm.client import Client


_DRAWS = 3
_CHANGES = "dnli_bench_changes"  # a key that is added to each reply in the cache; the oldest replies lack it
_UNRECORDED = "not recorded, and top_k and min_p were not sent"


@dataclass(frozen=True)
class _ReplyRecord:
    """What the meta file needs to know of one reply. `tokens` are those of its prompt and its own."""

    tokens: tuple[int, int]
    fingerprint: str
    changes: Sequence[str]
    is_cut: bool


def _lacks_tokens(request: Request, completion: Completion) -> bool:
    """Say whether log-probabilities were asked for, and the reply has none for the words that it says."""
    return bool(request.get("logprobs")) and completion.choices[0].lacks_its_tokens


def _drew_badly(request: Request, completion: Completion) -> bool:
    """Say whether the one token that was drawn hides the probabilities, which another draw would show unchanged."""
    return bool(request.get("logprobs")) and request["max_tokens"] == 1 and completion.choices[0].hides_its_token


def _is_failure(request: Request, completion: Completion) -> bool:
    """Say whether a reply holds no answer for a reason that asking again might cure."""
    is_filtered = all(choice.is_filtered for choice in completion.choices)
    return is_filtered or _lacks_tokens(request, completion) or _drew_badly(request, completion)


class Exchange:
    """The requests to one server, and their replies. No failure is cached, so that a mended server is asked again."""

    def __init__(self, serving: Serving, *, keep: bool) -> None:
        self._serving, self._replies = serving, ReplyCache(keep, refresh=True)
        self._context = ContextCheck(str(serving.endpoint), self._count_tokens)
        self._records: dict[str, _ReplyRecord] = {}
        self._refused: set[str] = set()
        self._without_tokens: set[str] = set()
        self._sent = self._context_checks = 0

    @cached_property
    def _client(self) -> "Client":
        from dnli_baselines.llm.client import Client  # openai takes a second to import

        return Client(str(self._serving.endpoint), os.environ.get("OPENAI_API_KEY", "").strip(), self._serving.timeout)

    def _key(self, request: Request) -> str:
        return key_of(str(self._serving.endpoint).rstrip("/"), request)

    def _count_tokens(self, request: Request) -> int:
        """Send a request, and return how many tokens the server says that its prompt has."""
        self._context_checks += 1
        received = self._client.complete(request)
        return received.completion.prompt_tokens if received else 0

    def kept(self, request: Request) -> tuple[Completion, list[str]] | None:
        """Return the reply in the cache and the changes to its request, unless a new reply like it would be refused."""
        body = self._replies.get(self._key(request)) or {}
        try:
            completion = read_completion(body)
        except MalformedError:
            return None
        if _is_failure(request, completion):
            return None
        if not self._records and completion.choices[0].ends_in_thought:
            return None
        if _CHANGES in body:
            return completion, body[_CHANGES]
        if looks_cut(request, completion):  # it was kept with no check of the context
            return None
        return completion, [_UNRECORDED] if request["temperature"] else []

    def _check_set_up(self, request: Request, completion: Completion) -> None:
        """Stop the run at a fault in its first reply, which is taken to be one that every reply would have."""
        first, model = completion.choices[0], request["model"]
        if _lacks_tokens(request, completion):
            fault = (
                f"log-probabilities that do not spell {quoted(first.reply.text)}"
                if first.steps
                else "no log-probabilities"
            )
            raise UnavailableError(
                f"{self._serving.endpoint} gives {fault} for {model}. Use --readout sample, or --readout stated."
            )
        if first.ends_in_thought:
            raise UsageError(
                f"{model} thinks before it answers, and its first reply ended before the answer. Allow for that with "
                f"--max-tokens {max(2000, 2 * request['max_tokens'])} (see --dry-run for the cost), or turn thinking "
                "off in the server."
            )

    def _fetch(self, request: Request) -> tuple[Completion, list[str]] | None:
        """Ask the server, and cache and return its reply with the changes to the request, or None for a failure."""
        key = self._key(request)
        for _ in range(_DRAWS):
            received = self._client.complete(request)
            self._sent += 1
            if received is None or not _drew_badly(request, received.completion):
                break
        if received is None:
            self._refused.add(key)
            return None
        self._context.check(request, received.completion)
        if not self._records:
            self._check_set_up(request, received.completion)
        if _is_failure(request, received.completion):
            self._without_tokens.add(key)
            return None
        self._replies.put(key, received.body | {_CHANGES: received.changes})
        return received.completion, received.changes

    def ask(self, request: Request, *, reasons: bool, changed: Sequence[str]) -> Sequence[Choice]:
        """Return the reply's choices, or none if this request has failed. `changed` is what was done to its prompt."""
        if (found := self.kept(request) or self._fetch(request)) is None:
            return ()
        completion, changes = found
        is_cut = any(choice.ends_in_thought or (reasons and choice.reply.is_cut) for choice in completion.choices)
        tokens = (completion.prompt_tokens, completion.completion_tokens)
        self._records[self._key(request)] = _ReplyRecord(tokens, completion.fingerprint, [*changed, *changes], is_cut)
        return completion.choices

    def _changes(self) -> Counter[str]:
        """Count the replies for which each change to the request was made."""
        return Counter(change for record in self._records.values() for change in record.changes)

    def _fingerprints(self) -> Counter[str]:
        """Count the replies that carry each system fingerprint."""
        return Counter(record.fingerprint for record in self._records.values() if record.fingerprint)

    def usage(self) -> dict[str, Any]:
        """Return what a meta file records of the requests so far."""
        return usage_of([record.tokens for record in self._records.values()]) | {
            "sent": self._sent,
            "system_fingerprints": sorted(self._fingerprints()),
            "changes": dict(sorted(self._changes().items())),
            "refused": len(self._refused),
            "context_checks": self._context_checks,
        }

    def warnings(self) -> list[str]:
        """Return what the user should know about the replies so far."""
        warnings, changes, fingerprints = [], self._changes(), self._fingerprints()
        if self._refused:
            warnings.append(f"the server's content filter refused {counted(len(self._refused), 'request')}.")
        if self._without_tokens:
            warnings.append(
                f"for {counted(len(self._without_tokens), 'request')}, the answer's token had no log-probabilities. "
                "Another run asks again."
            )
        if cut := sum(record.is_cut for record in self._records.values()):
            warnings.append(f"for {counted(cut, 'request')}, a reply was cut before its answer. Raise --max-tokens.")
        if changes[NO_TEMPERATURE]:
            warnings.append(
                "the server refuses a temperature and uses its own, so samples and log-probabilities may not be at "
                "temperature 1, nor stated shares at 0."
            )
        if changes[_UNRECORDED]:
            warnings.append(
                f"the cache answers {counted(changes[_UNRECORDED], 'request')} that left top_k on, with which servers "
                "such as vLLM cut off unlikely answers. To ask again, pass --no-cache."
            )
        if len(fingerprints) > 1:
            shares = ", ".join(f"{count:,} from {quoted(name)}" for name, count in sorted(fingerprints.items()))
            warnings.append(
                f"its replies have several system_fingerprints ({shares}), so the model or its server has changed "
                "between them. To ask anew, pass --no-cache."
            )
        return warnings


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
