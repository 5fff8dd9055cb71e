"""The back end for an OpenAI-compatible server: replies that are all one model's, to prompts that it has read whole.

A server says neither that the model behind a name has changed, nor that it has cut a prompt. `_ModelCheck` and
`_ContextCheck` find that out with a few requests of their own.
"""

import json
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dnli_baselines.cache import ReplyCache, key_of
from dnli_baselines.llm import client
from dnli_baselines.llm.answers import Reply, answer_begun_by, usage_of
from dnli_baselines.llm.client import Choice, Client, Completion, OutageError, Request
from dnli_baselines.llm.prompt import Chat
from dnli_baselines.settings import Serving
from dnli_bench.data import Floats
from dnli_bench.io.errors import UnavailableError, UsageError
from dnli_bench.io.messages import counted, note, progress, quoted

T = TypeVar("T")
Signature = dict[str, float]
"""What tells one model from another: the log-probabilities of the likeliest first tokens of a reply."""

_DRAWS = 3
_AGAIN = "Run this again, which asks anew whatever the earlier model answered."
_BYTES_A_TOKEN, _TEMPLATE_TOKENS = 4, 20  # for estimates: a server does not say how it tokenises
_CONTROL_TOKEN = re.compile(r"([<\[])(?=[|｜]|/?(?:s|bos|eos|think|(?:start|end)_of_turn)>|/?INST\])")

# Kept replies hold the signature of the answer to this question, so a change to it would outdate them all.
_PROBE = """Premise: Two people wait for a late bus.
Hypothesis: It is raining.
A. It is definitely true
B. It might be true
C. It is definitely false
Answer with one letter only."""
_SIGNATURE = "dnli_bench_signature"  # a key that is added to each reply in the cache
_LIKELIEST, _LEAST_GAP = 3, 0.2  # so many tokens are compared; batches and rounding move their logarithms by less
_MOST_PROBES = 10
_SMALLEST_CONTEXT, _MORE_WORDS = 64, 16


def _signature_of(completion: Completion) -> Signature:
    """Return a reply's signature, which is empty if it has no log-probabilities."""
    shares: dict[str, float] = {}
    for step in completion.choices[0].steps[:1]:
        for token, probability in step.alternatives:
            shares[token] = shares.get(token, 0) + probability
    return {token: math.log(share) for token, share in Counter(shares).most_common(_LIKELIEST + 2) if share}


def _gap(first: Signature, second: Signature) -> float:
    """Return the most by which two signatures differ on a token that is among the likeliest of either."""
    gaps = [0.0]
    for one, other in ((first, second), (second, first)) if first and second else ():
        unlisted = min(other.values()) if len(other) > _LIKELIEST else -math.inf
        gaps += [abs(one[token] - other.get(token, unlisted)) for token in list(one)[:_LIKELIEST]]
    return max(gaps)


class _ModelCheck:
    """The check that replies are all one model's: they have the same names, and the same answer to a fixed question.

    Names alone prove nothing, since Ollama and llama.cpp give all their models one fingerprint. While the server is
    away, `outage` holds the error, and the first reply from the cache stands for the model.
    """

    def __init__(self, model: str, client: Client) -> None:
        self._model, self._client = model, client
        self.changed = f"{client.endpoint}: the model behind {quoted(model)} has changed during the run"
        self._any_fingerprint = os.environ.get("DNLI_BENCH_FINGERPRINTS") == "any"
        self._names: tuple[str, str] | None = None
        self._probes: list[Signature] = []
        self._lock = threading.Lock()
        self._unsigned_fit: bool | None = None
        self.outage: UnavailableError | None = None
        self.signature: Signature | None = None
        self.sent = 0

    def _ask(self, request: Request) -> Completion:
        self.sent += 1
        return self._client.complete(request)

    def _probe(self) -> tuple[Completion, Signature]:
        """Ask the fixed question. Without log-probabilities, the first word of the likeliest reply is the signature."""
        request = {"model": self._model, "messages": Chat("", _PROBE).messages, "temperature": 0}
        try:
            completion = self._ask(request | {"max_tokens": 16, "logprobs": True, "top_logprobs": 5})
            if signature := _signature_of(completion):
                return completion, signature
        except OutageError:
            raise
        except UnavailableError:
            pass  # if the log-probabilities were not its cause, the next request raises it again
        completion = self._ask(request | {"max_tokens": 1000})
        words = re.findall(r"\w+", completion.choices[0].reply.text)
        return completion, {} if client.NO_TEMPERATURE in completion.changes else dict.fromkeys(words[:1], 0.0)

    def _matches(self, signature: Signature) -> bool:
        """Say whether a signature is as near to the server's as those are to each other, since some servers waver."""
        with self._lock:
            while self.outage is None and len(self._probes) < _MOST_PROBES:
                if self._probes and _gap(signature, self._probes[0]) <= _LEAST_GAP:
                    return True
                self._probes.append(self._probe()[1])
        probes = self._probes or [self.signature or {}]
        wavering = max(_gap(first, second) for first in probes for second in probes)
        return min(_gap(signature, probe) for probe in probes) <= max(_LEAST_GAP, 2 * wavering)

    def _has_names(self, completion: Completion) -> bool:
        """Say whether a reply names the model and the fingerprint that the others do. An error's stand-in has none."""
        if not (completion.model or completion.fingerprint):
            return True
        names = (completion.model, "" if self._any_fingerprint else completion.fingerprint)
        self._names = self._names or names
        return names == self._names

    def check_names(self, completion: Completion) -> None:
        """Refuse a new reply that names another model or fingerprint than the others do."""
        if not self._has_names(completion):
            before, now = " ".join(self._names or ()), f"{completion.model} {completion.fingerprint}"
            raise UnavailableError(
                f"{self.changed}, from {quoted(before.strip())} to {quoted(now.strip())}. {_AGAIN} If the host has one "
                "model under several fingerprints, set DNLI_BENCH_FINGERPRINTS=any."
            )

    def is_unchanged(self) -> bool:
        """Ask the server, and say whether it has the model that it had when it was last asked."""
        try:
            (completion, signature), self.outage = self._probe(), None
        except UnavailableError as error:
            self.outage = error
            return True
        self.check_names(completion)
        self._probes, earlier = [signature], self.signature
        self.signature = signature if earlier is None else earlier
        return earlier is None or self._matches(earlier)

    def fits(self, request: Request, kept: Completion) -> bool:
        """Say whether a reply from the cache is the model's."""
        if not self._has_names(kept):
            return False
        if (signature := kept.body.get(_SIGNATURE)) is not None:
            self.signature = signature if self.signature is None else self.signature
            return self._matches(signature)
        with self._lock:  # replies of format 1 may lack a signature, so one of them is asked again
            if self._unsigned_fit is None and self.outage is None and _signature_of(kept):
                self._unsigned_fit = _gap(_signature_of(kept), _signature_of(self._ask(request))) <= _LEAST_GAP
        return self._unsigned_fit is not False


class _ContextCheck:
    """The check that a server's context had room for each prompt and its reply.

    The server's tokenizer is unknown, but a text has no more tokens than bytes. So the server is sent as many words as
    the prompt has bytes. If it counts them all, or refuses them, it has cut nothing. Otherwise it has shown the count
    to which it cuts, and a prompt that comes near that is sent again with more words, to see whether its count grows.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._room = 0.0
        self._cut_to: int | None = None
        self.sent = 0

    def _count(self, request: Request, words: int) -> float:
        """Return the server's count of a prompt with more words before it, which is infinite if it gives none."""
        *earlier, last = request["messages"]
        messages = [*earlier, last | {"content": "x " * words + last["content"]}]
        self.sent += 1
        try:
            completion = self._client.complete({"model": request["model"], "messages": messages, "max_tokens": 1})
        except OutageError:
            raise
        except UnavailableError:  # a server that refuses a long prompt cuts none
            return math.inf
        return completion.prompt_tokens or math.inf

    def check(self, request: Request, completion: Completion) -> None:
        """Refuse a reply for whose prompt, or for whose own tokens, the context had no room."""
        read, written = completion.prompt_tokens, max(completion.completion_tokens // len(completion.choices), 1)
        if read < _SMALLEST_CONTEXT:
            return
        most = sum(len(message["content"].encode()) for message in request["messages"]) + written
        with self._lock:
            if self._cut_to is None and max(most, read + written) > self._room:
                words = 3 * max(most, read + written) // 2  # with some to spare, so that few such requests are needed
                self._room = self._count(request, words)
                if self._room < words:
                    self._cut_to = int(self._room)
            if self._cut_to is None or (read + written <= self._room and abs(read - self._cut_to) > _MORE_WORDS):
                return
            count = self._count(request, written + _MORE_WORDS)
            if count < read + written:
                raise UnavailableError(
                    f"{self._client.endpoint} has no room for a prompt and its reply, and cuts to {self._cut_to:,} "
                    "tokens. Raise its context (for Ollama, with OLLAMA_CONTEXT_LENGTH, or PARAMETER num_ctx in a "
                    "Modelfile), or lower --shots or --max-tokens. Other replies are kept."
                )
            self._room = max(self._room, count)


def _looks_cut(request: Request, completion: Completion) -> bool:
    """Say whether a prompt's count of tokens is a usual size of a context, or too low for its length.

    This is for the replies of format 1, which may have been kept with no check of the context.
    """
    tokens, characters = completion.prompt_tokens, sum(len(message["content"]) for message in request["messages"])
    return tokens >= _SMALLEST_CONTEXT and (tokens % 256 == 0 or characters > 1.5 * _BYTES_A_TOKEN * tokens)


def _lacks_tokens(request: Request, completion: Completion) -> bool:
    """Say whether log-probabilities were asked for, and the reply has none for the words that it says."""
    return bool(request.get("logprobs")) and completion.choices[0].lacks_its_tokens


def _drew_badly(request: Request, completion: Completion) -> bool:
    """Say whether the one token that was drawn hides the probabilities, which another draw would show unchanged."""
    return bool(request.get("logprobs")) and request["max_tokens"] == 1 and completion.choices[0].hides_its_token


def _is_failure(request: Request, completion: Completion) -> bool:
    """Say whether a reply holds no answer for a reason that asking again might cure."""
    return completion.is_filtered or _lacks_tokens(request, completion) or _drew_badly(request, completion)


def _ask_each(chats: Sequence[Chat], ask: Callable[[Chat], T], workers: int, what: str) -> list[T] | Exception:
    """Return each chat's answer, or the first failure. One goes alone, so that a faulty set-up costs one request.

    After a failure no request starts, but those under way are waited for, since they are paid for. Ctrl-C waits for
    none, which is why the threads are a `ThreadPool`'s: Python does not wait for those when it exits.
    """
    distinct = list(dict.fromkeys(chats))
    answers: dict[Chat, T] = {}
    failures: list[Exception] = []

    def answer(chat: Chat) -> None:
        try:
            if not failures:
                answers[chat] = ask(chat)
        except Exception as error:
            failures.append(error)

    with progress(what, len(distinct)) as advance, ThreadPool(min(workers, len(distinct))) as pool:
        answer(distinct[0])
        advance(1)
        for _ in pool.imap_unordered(answer, distinct[1:]):
            advance(1)
    return failures[0] if failures else [answers[chat] for chat in chats]


class _UsedReply(NamedTuple):
    """What the meta file needs to know of one reply. `tokens` are those of its prompt and its own."""

    tokens: tuple[int, int]
    fingerprint: str
    changes: Sequence[str]
    is_cut: bool


class ServerBackend:
    """The `Backend` that asks a server. No failure is cached, so that a mended server is asked again.

    A request, as it is made here, is also its reply's key in the cache. What the client changes in it is not.
    """

    def __init__(self, model: str, serving: Serving, seed: int, *, keep: bool) -> None:
        self._model, self._endpoint, self._serving, self._seed = model, str(serving.endpoint), serving, seed
        self._cache = ReplyCache(keep, refresh=True)
        self._used: dict[str, _UsedReply] = {}
        self._unconfirmed: list[str] = []
        """The keys of the replies that have come since the model was last checked."""
        self._refused: set[str] = set()
        self._without_tokens: set[str] = set()
        self._outdated: set[str] = set()
        self._sent = 0
        self._client = Client(self._endpoint, serving.timeout)
        checks = Client(self._endpoint, serving.timeout)  # what is refused in a check must still be sent in the rest
        self._model_check, self._context_check = _ModelCheck(model, checks), _ContextCheck(checks)

    def _request(self, chat: Chat, max_tokens: int, samples: int | None, drawn: int = 0, *, logprobs: bool) -> Request:
        """Return the request for an answer's `logprobs`, for the `samples` not yet `drawn`, or for the likeliest reply.

        The usual control tokens are broken by a space, since a server would obey them in an item's text. The seed
        follows `drawn`, since a server that ignores `n` is asked again, and would otherwise repeat itself.
        """
        messages = [turn | {"content": _CONTROL_TOKEN.sub(r"\1 ", turn["content"])} for turn in chat.messages]
        request: Request = {"model": self._model, "messages": messages, "max_tokens": max_tokens}
        seed = int(key_of(self._seed, drawn, json.dumps(chat.messages))[:7], 16)
        if logprobs:  # the temperature is 1 even for reasoning, since some servers report them after applying it
            request |= {"temperature": 1, "logprobs": True, "top_logprobs": 20}
            return request | {"seed": seed} if chat.reasons else request
        if samples is None:
            return request | {"temperature": 0}
        return request | {"temperature": 1, "top_p": 1, "n": samples - drawn, "seed": seed}

    def _key(self, request: Request) -> str:
        return key_of(self._endpoint.rstrip("/"), request)

    def _kept(self, request: Request) -> Completion | None:
        """Return the reply in the cache, unless a new reply like it would be refused."""
        try:
            kept = client.read_completion(self._cache.get(self._key(request)))
        except client.MalformedError:
            return None
        if _is_failure(request, kept) or (not self._used and kept.choices[0].ends_in_thought):
            return None
        return None if _SIGNATURE not in kept.body and _looks_cut(request, kept) else kept

    def _check_set_up(self, request: Request, completion: Completion) -> None:
        """Stop the run at a fault in its first reply, which is taken to be one that every reply would have."""
        first, model = completion.choices[0], request["model"]
        if _lacks_tokens(request, completion):
            fault = f"log-probabilities that do not spell {quoted(first.reply.text)}"
            raise UnavailableError(
                f"{self._endpoint} gives {fault if first.steps else 'no log-probabilities'} for {model}. "
                "Use --readout sample, or --readout stated."
            )
        if first.ends_in_thought:
            raise UsageError(
                f"{model} thinks before it answers, and its first reply ended before the answer. Allow for that with "
                f"--max-tokens {max(2000, 2 * request['max_tokens'])} (see --dry-run for the cost), or turn thinking "
                "off in the server."
            )

    def _fetch(self, request: Request) -> Completion | None:
        """Ask the server, and cache and return its reply, or return None for a failure."""
        key, model = self._key(request), self._model_check
        if model.outage:
            raise model.outage
        for _ in range(_DRAWS):
            completion = self._client.complete(request)
            self._sent += 1
            if completion.is_filtered or not _drew_badly(request, completion):
                break
        if completion.is_filtered:
            self._refused.add(key)
            return None
        model.check_names(completion)
        self._context_check.check(request, completion)
        if not self._used:
            self._check_set_up(request, completion)
        if _is_failure(request, completion):
            self._without_tokens.add(key)
            return None
        self._cache.put(key, completion.body | {_SIGNATURE: model.signature})
        self._unconfirmed.append(key)
        return completion

    def _choices(self, chat: Chat, request: Request) -> Sequence[Choice]:
        """Return the replies to a chat's request, from the cache or the server, or none if the request has failed."""
        key, completion = self._key(request), self._kept(request)
        if completion and not self._model_check.fits(request, completion):
            if not self._outdated:
                note(f"{self._endpoint}: the model behind {quoted(self._model)} has changed, so it is asked anew.")
            self._outdated.add(key)
            completion = None
        if (completion := completion or self._fetch(request)) is None:
            return ()
        changes = completion.changes
        if request["messages"] != chat.messages:
            changes.append("a control token was broken by a space")
        is_cut = any(each.ends_in_thought or (chat.reasons and each.reply.is_cut) for each in completion.choices)
        tokens = (completion.prompt_tokens, completion.completion_tokens)
        self._used[key] = _UsedReply(tokens, completion.fingerprint, changes, is_cut)
        return completion.choices

    def _confirm_model(self) -> None:
        """Stop the run if the model has changed, and forget the replies that could be either model's."""
        if not self._model_check.is_unchanged():
            for key in self._unconfirmed:
                self._cache.put(key, {})
            raise UnavailableError(f"{self._model_check.changed}. {_AGAIN}")
        if self._unconfirmed and self._model_check.outage:
            raise self._model_check.outage
        self._unconfirmed.clear()

    def _answers(self, chats: Sequence[Chat], ask: Callable[[Chat], T], what: str) -> list[T]:
        """Return the answer to each chat, from one model."""
        try:
            self._confirm_model()
            result = _ask_each(chats, ask, self._serving.concurrency, what)
            # A failure may come of a new model, whose replies must not stay in the cache as the earlier one's.
            if self._unconfirmed and not isinstance(result, OutageError):
                self._confirm_model()
            if isinstance(result, Exception):
                raise result
        except OutageError as error:  # callers know only the public kinds of error
            raise UnavailableError(str(error)) from None
        return result

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        self._client.options = len(answers)

        def ask(chat: Chat) -> Floats:
            probs = np.zeros(len(answers))
            for choice in self._choices(chat, self._request(chat, max_tokens, None, logprobs=True))[:1]:
                for token, probability in choice.alternatives(answers, reasons=chat.reasons):
                    if (answer := answer_begun_by(token, answers)) is not None:
                        probs[answer] += probability
            return probs

        return np.array(self._answers(chats, ask, what))

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        wanted = samples or 1

        def ask(chat: Chat) -> list[Reply]:
            drawn: list[Reply] = []
            while len(drawn) < wanted:
                choices = self._choices(chat, self._request(chat, max_tokens, samples, len(drawn), logprobs=False))
                drawn += [choice.reply for choice in choices] or [Reply("")] * wanted  # a refused prompt has no answer
            return drawn[:wanted]

        return self._answers(chats, ask, what)

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        return self._kept(self._request(chat, max_tokens, samples, logprobs=logprobs)) is not None

    def tokens_in(self, chat: Chat) -> int:
        return _TEMPLATE_TOKENS + math.ceil(len(f"{chat.system}{chat.user}".encode()) / _BYTES_A_TOKEN)

    def spec(self) -> dict[str, Any]:
        return {"checkpoint": self._model, "endpoint": self._endpoint}

    def facts(self) -> dict[str, Any]:
        return self.spec()

    def usage(self) -> dict[str, Any]:
        used = self._used.values()
        return usage_of([reply.tokens for reply in used]) | {
            "sent": self._sent,
            "system_fingerprints": sorted({reply.fingerprint for reply in used} - {""}),
            "changes": dict(sorted(Counter(change for reply in used for change in reply.changes).items())),
            "refused": len(self._refused),
            "outdated": len(self._outdated),
            "model_checks": self._model_check.sent,
            "context_checks": self._context_check.sent,
        }

    def warnings(self) -> list[str]:
        warnings = []
        if self._model_check.outage:
            warnings.append("the server gave no answer, so these replies are from the model that it had before.")
        if self._refused:
            warnings.append(f"the server's content filter refused {counted(len(self._refused), 'request')}.")
        if self._without_tokens:
            warnings.append(
                f"for {counted(len(self._without_tokens), 'request')}, the answer's token had no log-probabilities. "
                "Another run asks again."
            )
        if cut := sum(reply.is_cut for reply in self._used.values()):
            warnings.append(f"for {counted(cut, 'request')}, a reply was cut before its answer. Raise --max-tokens.")
        if any(client.NO_TEMPERATURE in reply.changes for reply in self._used.values()):
            warnings.append(
                "the server refuses a temperature and uses its own, so samples and log-probabilities may not be at "
                "temperature 1, nor stated shares at 0."
            )
        return warnings
