"""A server's chat completion: checking its shape, and finding the answer's own token in it.

Adapting requests to a server.

Parameters are added so that no server cuts off the distribution's tail. A concession is the dropping or changing of one
parameter that a server refuses.

Noticing that a server has cut a prompt to fit its context, which only its count of tokens shows.

A count proves nothing by itself, since the server's tokenizer is unknown. So a doubtful prompt is sent again with more
words before it. If the count does not grow with them, the context is full.

Sending one request to a chat server through the `openai` client, which retries it, and explaining failures.
"""

import json
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import httpx2
import openai

from dnli_baselines.llm.answers import CONTROL_TOKEN, Reply, chosen_start, is_blank, opening_start, thought_length
from dnli_bench.io.errors import UnavailableError
from dnli_bench.io.messages import one_line, quoted

_NOT_IN_TOP = -9999
_MOST_LOGPROB, _MOST_TOTAL = 1e-6, 1.05  # what rounding can add to 0, and to a sum of 1
_INVISIBLE = re.compile(rf"\s|Ġ|▁|Ċ|{CONTROL_TOKEN}|</s>|<eos>|<end_of_turn>".encode())

Alternatives = Sequence[tuple[str, float]]
"""The likeliest tokens at one step, each with its probability."""


class MalformedError(ValueError):
    """A reply is not what a chat server should send. The message completes "The server answers with …"."""


def _visible_bytes(text: str | bytes) -> bytes:
    """Return a text without the spaces and control tokens, on which a server's tokens and its content may differ."""
    return _INVISIBLE.sub(b"", text.encode(errors="replace") if isinstance(text, str) else text)


@dataclass(frozen=True)
class Step:
    """One generated token, and the likeliest tokens in its place.

    `visible` is its text without spaces and control tokens. That is held as bytes, since a token may be a part of a
    character.
    """

    visible: bytes
    alternatives: Alternatives


@dataclass(frozen=True)
class Choice:
    """One reply within a completion, with its generated tokens as `steps`.

    `has_thought` says that the server has set a thought aside. That thought's tokens may still be among the steps.
    """

    reply: Reply
    has_thought: bool
    is_filtered: bool
    steps: Sequence[Step]

    @property
    def ends_in_thought(self) -> bool:
        """Whether the reply ended before its answer began. A server withholds the token that opens a thought."""
        text = self.reply.text
        if thought_length(text) is None:
            return True
        is_withheld = not text or self.has_thought or thought_length(text) != 0
        return self.reply.is_cut and is_withheld and opening_start(text) == len(text)

    @property
    def hides_its_token(self) -> bool:
        """Whether the reply is blank and shows no rivals, as Ollama's is when it has drawn the end token at once."""
        text = self.reply.text
        if self.has_thought or thought_length(text) != 0 or opening_start(text) != len(text):
            return False
        return not self.steps or self.ends_in_thought

    @property
    def lacks_its_tokens(self) -> bool:
        """Whether the reply says something whose tokens cannot be found among the steps."""
        start = opening_start(self.reply.text)
        return start is not None and start < len(self.reply.text) and self._offset_of(start) is None

    def _offset_of(self, start: int) -> int | None:
        """Return where the text from `start` on begins in the tokens.

        The two are matched from their ends, since the tokens may begin with a thought that the text lacks.
        """
        text, tokens = self.reply.text, b"".join(step.visible for step in self.steps)
        before, rest = _visible_bytes(text[:start]), _visible_bytes(text[start:])
        if tokens.endswith(rest):
            return len(tokens) - len(rest)
        if not self.has_thought and len(tokens) > len(before) and (before + rest).startswith(tokens):
            return len(before)  # the server lists only the first tokens
        return None

    def alternatives(self, answers: Sequence[str], *, reasons: bool) -> Alternatives:
        """Return the likeliest tokens at the place where the answer begins, or none if there is no such place."""
        text = self.reply.text
        start = chosen_start(self.reply, answers) if reasons else opening_start(text)
        if start is None or self.ends_in_thought:
            return ()
        if start == len(text):  # the token that was drawn is blank, and the answers were among its rivals
            is_first = bool(self.steps) and not self.has_thought and thought_length(text) == 0
            return self.steps[0].alternatives if is_first else ()
        if (offset := self._offset_of(start)) is None:
            return ()
        for step in self.steps:
            if offset < len(step.visible):
                return step.alternatives if is_blank(step.visible[:offset].decode(errors="replace")) else ()
            offset -= len(step.visible)
        return ()


@dataclass(frozen=True)
class Completion:
    """A server's whole response to one request. `fingerprint` is its "system_fingerprint", or else empty."""

    choices: Sequence[Choice]
    prompt_tokens: int
    completion_tokens: int
    fingerprint: str


def _checked(value: Any, kind: Any, name: str) -> Any:
    """Return a value of the JSON, or raise `MalformedError` if it is not of this type."""
    if not isinstance(value, kind):
        raise MalformedError(f'no chat completion, since its "{name}" is missing or of another type')
    return value


def _optional(holder: dict[str, Any], name: str, kind: Any, default: Any) -> Any:
    """Return the value under `name`, checked for its type, or `default` if it is missing or null."""
    return default if holder.get(name) is None else _checked(holder[name], kind, name)


def _objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return the list of JSON objects under `name`, which is empty if there is none."""
    return [_checked(each, dict, name) for each in _optional(holder, name, list, [])]


def _probability(token: dict[str, Any]) -> float:
    """Return the probability of a token, from its "logprob"."""
    logprob = _optional(token, "logprob", int | float, _NOT_IN_TOP)
    if not logprob <= _MOST_LOGPROB:
        raise MalformedError(f'a "logprob" of {logprob}, though no log-probability is positive')
    return math.exp(logprob) if logprob > _NOT_IN_TOP else 0.0


def _read_step(step: dict[str, Any]) -> Step:
    _probability(step)  # for its check alone
    rivals = [(_checked(top.get("token"), str, "token"), _probability(top)) for top in _objects(step, "top_logprobs")]
    if (total := sum(probability for _, probability in rivals)) > _MOST_TOTAL:
        raise MalformedError(f'"top_logprobs" whose probabilities sum to {total:.3g}')
    token, codes = _checked(step.get("token"), str, "token"), _optional(step, "bytes", list, [])
    if not all(isinstance(code, int) and 0 <= code < 256 for code in codes):
        raise MalformedError('no chat completion, since its "bytes" are no bytes')
    return Step(_visible_bytes(bytes(codes) or token), rivals)


def _read_choice(choice: dict[str, Any]) -> Choice:
    message, ending = _checked(choice.get("message"), dict, "message"), choice.get("finish_reason")
    if ending == "error":
        raise MalformedError("an error")
    has_thought = bool(message.get("reasoning_content") or message.get("reasoning"))
    text = _optional(message, "content", str | list, "")
    if isinstance(text, list):  # Mistral
        parts = _objects(message, "content")
        text = "".join(_checked(part.get("text"), str, "text") for part in parts if part.get("type") == "text")
        has_thought = has_thought or any(part.get("type") == "thinking" for part in parts)
    if ending == "content_filter":
        return Choice(Reply(""), has_thought=False, is_filtered=True, steps=())
    steps = list(map(_read_step, _objects(_optional(choice, "logprobs", dict, {}), "content")))
    if message.get("refusal") or not any(step.alternatives for step in steps):
        steps = []
    return Choice(Reply(text, ending == "length"), has_thought, is_filtered=False, steps=steps)


def read_completion(body: Any) -> Completion:
    """Return the completion in a reply's JSON, or raise `MalformedError`."""
    if not isinstance(body, dict) or not (choices := _objects(body, "choices")):
        raise MalformedError("no chat completion")
    usage = _optional(body, "usage", dict, {})
    asked, answered = (_optional(usage, name, int, 0) for name in ("prompt_tokens", "completion_tokens"))
    return Completion(list(map(_read_choice, choices)), asked, answered, str(body.get("system_fingerprint") or ""))


Request = dict[str, Any]

NO_TEMPERATURE = "temperature was dropped"

_WHOLE_TAIL = {"top_p": 1, "top_k": -1, "min_p": 0}


@dataclass(frozen=True)
class _Concession:
    """A change to one `parameter`, which is dropped, `renamed`, or given another `value`.

    It is made when a server's refusal matches the pattern `named_by`.
    """

    parameter: str
    named_by: str
    renamed: str | None = None
    value: int | None = None

    def applied_to(self, request: Mapping[str, Any]) -> Request:
        """Return a copy of the request with this change made."""
        changed = dict(request)
        if self.parameter in changed:
            old = changed.pop(self.parameter)
            if self.renamed or self.value:
                changed[self.renamed or self.parameter] = self.value or old
        return changed

    def __str__(self) -> str:
        if self.renamed:
            return f"{self.parameter} was sent as {self.renamed}"
        if self.value:
            return f"{self.parameter} was lowered to {self.value}"
        return f"{self.parameter} was dropped"


_EXTRAS = (_Concession("top_k", "top_k"), _Concession("min_p", "min_p"))  # OpenAI's API has neither
_ALL = (
    *_EXTRAS,  # these come first, since their refusal may ask "Did you mean top_p?"
    _Concession("max_tokens", "max_completion_tokens", renamed="max_completion_tokens"),  # Ollama reads only max_tokens
    _Concession("top_logprobs", "top_logprobs", value=5),  # Azure
    _Concession("n", "n|n_cmpl|completion choice|[Mm]ultiple candidates|candidate_?[Cc]ount"),  # llama.cpp; Gemini
    _Concession("temperature", "temperature"),
    _Concession("top_p", "top_p"),
    _Concession("seed", "seed"),
)


@dataclass
class Concessions:
    """The concessions that one server has needed so far."""

    _made: set[_Concession] = field(default_factory=set)

    def applied_to(self, request: Request) -> tuple[Request, list[str]]:
        """Return the request to send, and a phrase for each thing that was dropped or changed in it."""
        sent, changes = dict(request), []
        if request.get("temperature"):
            sent |= _WHOLE_TAIL
        for concession in _ALL:
            if concession in self._made and (changed := concession.applied_to(sent)) != sent:
                sent = changed
                changes.append(str(concession))
        return sent, changes

    def concede_named(self, sent: Request, refusal: str) -> bool:
        """Give up the first parameter that a refusal names, and say whether there was one."""
        for concession in _ALL:
            if re.search(rf"(?<![\w\\])(?:{concession.named_by})\b", refusal) and concession.applied_to(sent) != sent:
                self._made.add(concession)
                return True
        return False

    def concede_extras(self, sent: Request) -> bool:
        """Give up what OpenAI's API lacks, which some servers refuse without naming it; say whether any was sent."""
        extras = [concession for concession in _EXTRAS if concession.parameter in sent]
        self._made.update(extras)
        return bool(extras)


_OLLAMA = "fp_ollama"
_SMALLEST_CONTEXT, _USUAL_MULTIPLE = 64, 256
_MOST_CHARACTERS_A_TOKEN = 6  # English has about four
_MORE_WORDS = 32


def _has_few_tokens(request: Request, completion: Completion) -> bool:
    characters = sum(len(message["content"]) for message in request["messages"])
    return characters > _MOST_CHARACTERS_A_TOKEN * completion.prompt_tokens


def looks_cut(request: Request, completion: Completion) -> bool:
    """Say whether the prompt's count of tokens is too low for its length, or is a usual size of a context."""
    if completion.prompt_tokens < _SMALLEST_CONTEXT:
        return False
    return _has_few_tokens(request, completion) or completion.prompt_tokens % _USUAL_MULTIPLE == 0


@dataclass
class ContextCheck:
    """The check that one server's context had room for each prompt and its reply.

    `count` sends a request, and returns how many tokens the server says that its prompt has.
    """

    endpoint: str
    count: Callable[[Request], int]
    _room: int = 0
    _whole_counts: set[int] = field(default_factory=set)

    def check(self, request: Request, completion: Completion) -> None:
        """Refuse a reply for whose prompt, or for whose own tokens, the context had no room."""
        read, written = completion.prompt_tokens, max(completion.completion_tokens // len(completion.choices), 1)
        is_doubtful = looks_cut(request, completion) and read not in self._whole_counts
        # Ollama is known to cut, at any size, and also to forget a prompt's start while it writes a long reply.
        is_longest = completion.fingerprint == _OLLAMA and read >= _SMALLEST_CONTEXT and read + written > self._room
        if not (is_doubtful or is_longest):
            return
        *earlier, last = request["messages"]
        longer = last | {"content": "x " * (written + _MORE_WORDS) + last["content"]}
        room = self.count({"model": request["model"], "messages": [*earlier, longer], "max_tokens": 1})
        if read <= room < read + written:
            raise UnavailableError(
                f"{self.endpoint} has cut a prompt to fit its context of {room:,} tokens. Raise the context (for "
                "Ollama, with OLLAMA_CONTEXT_LENGTH, or PARAMETER num_ctx in a Modelfile), or lower --shots or "
                "--max-tokens. Other replies are kept."
            )
        self._room = max(self._room, room)
        self._whole_counts.add(read)


_RETRIES, _SECONDS_TO_CONNECT = 5, 5
_SHORTEST_KEY = 8  # a shorter one is a placeholder such as "none", and could be part of an honest reply
_KEPT = "Replies so far are kept, and the same command resumes."
_FILTERED = re.compile(r"(?i)content_filter|content_policy|content management policy|flagged|requires moderation")
_LOGPROBS = re.compile(r"(?i)log[ _-]?prob")


class _TimedOutError(openai.OpenAIError):
    """A request took too long. As an error of the client's own kind, it is the one failure that is not retried."""


def _status_within(content: bytes) -> int | None:
    """Return the status of an error that a server has put into a successful response, as OpenRouter does."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    for part in [body, *(choices if isinstance(choices, list) else ())]:
        if isinstance(part, dict) and (part.get("error") or part.get("finish_reason") == "error"):
            code = part["error"].get("code") if isinstance(part.get("error"), dict) else None
            return code if isinstance(code, int) and 400 <= code < 600 else 502
    return None


class _Transport(httpx2.HTTPTransport):
    """An HTTP transport that limits a request's whole time, since a server may send blanks for ever.

    It also gives an error that is hidden in a successful response its true status.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        deadline, chunks = time.monotonic() + self._timeout, []
        try:
            with closing(super().handle_request(request)) as response:
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    if time.monotonic() > deadline:
                        raise _TimedOutError
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise _TimedOutError from None
        content, status = b"".join(chunks), response.status_code
        if response.is_success:
            status = _status_within(content) or status
        response.headers.pop("Content-Encoding", None)  # the content is decoded now
        return httpx2.Response(status, headers=response.headers, content=content)


@dataclass(frozen=True)
class Received:
    """A reply's JSON and its parsed form, with the `changes` to the request that the server needed."""

    body: dict[str, Any]
    completion: Completion
    changes: list[str]


class Client:
    """The connection to one server. It adapts requests to what that server accepts, and never shows the key."""

    def __init__(self, endpoint: str, key: str, timeout: float) -> None:
        if not (key.isascii() and key.isprintable()):
            raise UnavailableError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self._endpoint, self._key, self._timeout, self._concessions = endpoint, key, timeout, Concessions()
        # With a transport of its own and no redirects, the client follows neither a proxy setting nor a Location.
        direct = openai.DefaultHttpxClient(follow_redirects=False, transport=_Transport(timeout))
        self._client = openai.OpenAI(
            base_url=endpoint,
            api_key=key or "none",
            max_retries=_RETRIES,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, _SECONDS_TO_CONNECT)),
            http_client=direct,
        )

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text

    def _failure(self, error: openai.APIStatusError) -> UnavailableError:
        """Return the error, with a remedy, for an HTTP status that retrying did not cure."""
        status = error.status_code
        body = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        said = one_line(self._without_key(str(body or "no reason given")))[:300]
        if status < 400:
            remedy = "Redirects are not followed: give --endpoint the final address."
        elif status != 401 and _LOGPROBS.search(said):
            remedy = "It gives no log-probabilities: use --readout sample, or --readout stated."
        elif status in (401, 403):  # the server's own words may quote a part of the key
            fault = "refuses the key in OPENAI_API_KEY" if self._key else "needs a key"
            return UnavailableError(f"{self._endpoint} {fault} (HTTP {status}). Set OPENAI_API_KEY to a valid one.")
        elif status == 404:
            remedy = "Check --model, and that --endpoint ends as the server's API does, usually in /v1."
        elif status == 429:
            remedy = f"Lower --concurrency, or wait. {_KEPT}"
        else:
            remedy = _KEPT
        return UnavailableError(f"{self._endpoint} answers HTTP {status}: {said.rstrip('.')}. {remedy}")

    def _post(self, sent: Request) -> str:
        """Send a request, and return the text of the response."""
        rest = {name: value for name, value in sent.items() if name not in ("model", "messages")}
        try:
            create = self._client.chat.completions.with_raw_response.create
            return self._without_key(str(create(model=sent["model"], messages=sent["messages"], extra_body=rest).text))
        except _TimedOutError:
            raise UnavailableError(
                f"{self._endpoint} has not answered within {self._timeout:g} s. Raise --timeout, lower --concurrency, "
                f"or restart the server. {_KEPT}"
            ) from None
        except openai.APIConnectionError as error:
            cause = one_line(self._without_key(str(error.__cause__ or error)))
            raise UnavailableError(
                f"{self._endpoint} cannot be reached ({cause}). Start the server, or correct --endpoint. {_KEPT}"
            ) from None

    def _read(self, text: str, changes: list[str]) -> Received:
        """Parse a response, or raise an error that shows how it begins."""
        try:
            body = json.loads(text)
            return Received(body, read_completion(body), changes)
        except (ValueError, RecursionError) as error:
            fault = str(error) if isinstance(error, MalformedError) else "no chat completion"
            remedy = (
                "Use --readout sample." if _LOGPROBS.search(fault) else "Check --endpoint, which usually ends in /v1."
            )
            raise UnavailableError(
                f"{self._endpoint} answers with {fault}. The reply begins {quoted(one_line(text), 200)}. "
                f"{remedy} {_KEPT}"
            ) from None

    def complete(self, request: Request) -> Received | None:
        """Return the server's reply, or None if its content filter refuses this prompt."""
        while True:
            sent, changes = self._concessions.applied_to(request)
            try:
                received = self._read(self._post(sent), changes)
            except openai.APIStatusError as error:
                status, said = error.status_code, error.response.text
                if status in (400, 403) and _FILTERED.search(said):
                    return None
                if status in (400, 422, 500) and self._concessions.concede_named(sent, said):
                    continue
                if status in (400, 422) and not _LOGPROBS.search(said) and self._concessions.concede_extras(sent):
                    continue
                raise self._failure(error) from None
            return None if all(choice.is_filtered for choice in received.completion.choices) else received
