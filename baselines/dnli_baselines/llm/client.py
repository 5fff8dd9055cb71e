"""The chat completions API: sending one request in a form that the server accepts, and reading its reply."""

import json
import math
import os
import random
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from dnli_baselines.llm.answers import CONTROL_TOKEN, Reply, chosen_start, is_blank, opening_start, thought_length
from dnli_bench.io.errors import UnavailableError
from dnli_bench.io.messages import one_line, quoted

_KEPT = "Replies so far are kept, and the same command resumes."
NO_TEMPERATURE = "temperature was dropped"

_CHANGES = "dnli_bench_changes"  # a key that is added to each reply
_NOT_IN_TOP = -9999
_MOST_LOGPROB, _MOST_TOTAL = 1e-6, 1.05  # what rounding can add to 0, and to a sum of 1
_INVISIBLE = re.compile(rf"\s|Ġ|▁|Ċ|{CONTROL_TOKEN}|</s>|<eos>|<end_of_turn>".encode())
_FILTER_ENDING = re.compile(r"content_filter|SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII")
_FILTERED = re.compile(r"(?i)content_filter|content_policy|content management policy|flagged|requires moderation")
_LOGPROBS = re.compile(r"(?i)log[ _-]?prob")

_WAITS = (1, 2, 4, 8, 16, 32, 60)  # the seconds before each retry; together they outlast a limit by the minute
_LONGEST_WAIT, _SECONDS_TO_CONNECT = 120, 5
_SHORTEST_KEY = 8  # a shorter one is a placeholder such as "none", and could be part of an honest reply
_USUAL_CAP = 5  # on top_logprobs, for a server that does not state its own
_WHOLE_TAIL = {"top_p": 1, "top_k": -1, "min_p": 0}

# How a refusal names each parameter. Of several that it names, the first here is given up: a refusal of top_k may ask
# "Did you mean top_p?", and where only one of top_p and temperature is allowed, the temperature matters more.
_REFUSED_AS = {
    "top_k": "top_k",
    "min_p": "min_p",
    "max_tokens": "max_completion_tokens",  # it is sent under that name; Ollama reads only max_tokens
    "n": "n|n_cmpl|completion choice|[Mm]ultiple candidates|candidate_?[Cc]ount",  # llama.cpp; Gemini
    "top_p": "top_p",
    "temperature": "temperature",
    "seed": "seed",
}

Request = dict[str, Any]
Alternatives = Sequence[tuple[str, float]]
"""The likeliest tokens at one step, each with its probability."""


class MalformedError(ValueError):
    """A reply is not what a chat server should send. The message completes "The server answers with …"."""


class OutageError(UnavailableError):
    """A server cannot be reached, or fails whatever it is asked. Any other error may be the fault of one request."""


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
    """A server's whole response to one request, read from the JSON `body`. A name that it lacks is empty."""

    choices: Sequence[Choice]
    prompt_tokens: int
    completion_tokens: int
    model: str
    fingerprint: str
    body: dict[str, Any]

    @property
    def changes(self) -> list[str]:
        """A phrase for each parameter of the request that was dropped or changed, since the server refused it."""
        return list(self.body.get(_CHANGES, ()))

    @property
    def is_filtered(self) -> bool:
        return all(choice.is_filtered for choice in self.choices)


def _field(holder: Any, name: str, kind: Any, default: Any = None) -> Any:
    """Return a JSON object's value of this type, or `default` for a missing or null one, or raise `MalformedError`."""
    if isinstance(holder, dict):
        value = default if holder.get(name) is None else holder[name]
        if isinstance(value, kind):
            return value
    raise MalformedError(f'no chat completion, since its "{name}" is missing or of another type')


def _probability(token: Any) -> float:
    logprob = _field(token, "logprob", int | float, _NOT_IN_TOP)
    if not logprob <= _MOST_LOGPROB:
        raise MalformedError(f'a "logprob" of {logprob}, though no log-probability is positive')
    return math.exp(logprob) if logprob > _NOT_IN_TOP else 0.0


def _read_step(step: Any) -> Step:
    _probability(step)  # for its check alone
    rivals = [(_field(top, "token", str), _probability(top)) for top in _field(step, "top_logprobs", list, [])]
    if (total := sum(probability for _, probability in rivals)) > _MOST_TOTAL:
        raise MalformedError(f'"top_logprobs" whose probabilities sum to {total:.3g}')
    token, codes = _field(step, "token", str), _field(step, "bytes", list, [])
    if not all(isinstance(code, int) and 0 <= code < 256 for code in codes):
        raise MalformedError('no chat completion, since its "bytes" are no bytes')
    return Step(_visible_bytes(bytes(codes) or token), rivals)


def _read_choice(choice: Any) -> Choice:
    ending = _field(choice, "finish_reason", str, "")
    if ending == "error":
        raise MalformedError("an error")
    if _FILTER_ENDING.match(ending):
        return Choice(Reply(""), has_thought=False, is_filtered=True, steps=())
    message = _field(choice, "message", dict, {} if ending == "length" else None)
    has_thought = bool(message.get("reasoning_content") or message.get("reasoning"))
    text = _field(message, "content", str | list, "")
    if isinstance(text, list):  # Mistral
        has_thought = has_thought or any(_field(part, "type", str, "") == "thinking" for part in text)
        text = "".join(_field(part, "text", str) for part in text if _field(part, "type", str, "") == "text")
    steps = list(map(_read_step, _field(_field(choice, "logprobs", dict, {}), "content", list, [])))
    if message.get("refusal") or not any(step.alternatives for step in steps):
        steps = []
    return Choice(Reply(text, ending == "length"), has_thought, is_filtered=False, steps=steps)


def read_completion(body: Any) -> Completion:
    """Return the completion in a reply's JSON, or raise `MalformedError`."""
    if not (choices := _field(body, "choices", list)):
        raise MalformedError("no chat completion")
    usage = _field(body, "usage", dict, {})
    asked, answered = (_field(usage, name, int, 0) for name in ("prompt_tokens", "completion_tokens"))
    model, fingerprint = (str(body.get(name) or "") for name in ("model", "system_fingerprint"))
    return Completion(list(map(_read_choice, choices)), asked, answered, model, fingerprint, body)


class _Response(NamedTuple):
    """An HTTP response. `message` is the server's reason for an error, and `wait` the seconds that it asks for."""

    status: int
    text: str
    message: str
    wait: float | None

    @property
    def is_out_of_credit(self) -> bool:
        return self.status == 402 or "insufficient_quota" in self.text

    @property
    def is_temporary(self) -> bool:
        """Whether waiting may cure this error. The status 0 stands for a connection that failed."""
        if self.is_out_of_credit or _LOGPROBS.search(self.message) or "Request too large" in self.message:
            return False
        return self.status in (0, 408, 409, 429) or self.status >= 500


def _read_response(status: int, text: str, retry_after: str) -> _Response:
    """Return a response with its true status, since OpenRouter and others put errors into successful responses."""
    try:
        body = json.loads(text)
        body = body[0] if isinstance(body, list) else body  # Gemini lists its errors
        parts = [body, *body.get("choices", ())]
        failed = [part for part in parts if part.get("error") or part.get("finish_reason") == "error"]
    except (ValueError, RecursionError, LookupError, AttributeError, TypeError):
        failed = []
    stated = failed[0].get("error") if failed else None
    error = stated if isinstance(stated, dict) else {}
    message = error.get("message") or text or "no reason given"
    if failed and status < 300:
        status = error["code"] if error.get("code") in range(400, 600) else 502
        message = error.get("message") or stated or "the reply ends in an error"
    wait = float(retry_after) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after) else None
    return _Response(status, text, str(message), wait)


def _stated_cap(message: str, asked: int) -> int | None:
    """Return the most log-probabilities that a refusal allows, or None if it states no lower limit than was asked."""
    if not _LOGPROBS.search(message):
        return None
    numbers = [int(number) for number in re.findall(r"(?<![\w.-])[0-9]{1,2}(?!\w|\.\d)", message)]
    usual = _USUAL_CAP if "top_logprobs" in message and asked > _USUAL_CAP else None
    return max((number for number in numbers if 0 < number < asked), default=usual)


@cache
def _http_client() -> Any:
    """Return the HTTP client. With a transport of its own, it follows neither a proxy setting nor a redirect."""
    import httpx2  # the light install lacks it, and a dry run does not need it

    return httpx2.Client(transport=httpx2.HTTPTransport(limits=httpx2.Limits(max_connections=None)))


class Client:
    """The connection to one server. It adapts requests to what that server accepts, and never shows the key.

    A cap on log-probabilities is accepted only if it leaves room for all of a prompt's `options`.
    """

    def __init__(self, endpoint: str, timeout: float) -> None:
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UnavailableError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self.endpoint, self._timeout, self._has_answered = endpoint, timeout, False
        self._refused: set[str] = set()
        self._cap: int | None = None
        self.options = 0

    def _post(self, sent: Request) -> _Response:
        """Send a request once. Its whole time is limited, since a server may send blanks for ever."""
        import httpx2

        deadline, chunks = time.monotonic() + self._timeout, []
        address = f"{self.endpoint.rstrip('/')}/chat/completions"
        headers = {"Authorization": f"Bearer {self._key or 'none'}", "Content-Type": "application/json"}
        limit = httpx2.Timeout(self._timeout, connect=min(self._timeout, _SECONDS_TO_CONNECT))
        content = json.dumps(sent)
        try:
            with _http_client().stream("POST", address, content=content, headers=headers, timeout=limit) as response:
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except (TimeoutError, httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise OutageError(
                f"{self.endpoint} has not answered within {self._timeout:g} s. Raise --timeout, lower --concurrency, "
                f"or restart the server. {_KEPT}"
            ) from None
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            # An address that has never answered is likelier wrong than busy.
            is_absent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL)
            return _Response(0, "", str(error), math.inf if is_absent and not self._has_answered else None)
        self._has_answered, text = True, b"".join(chunks).decode(errors="replace")
        if len(self._key) >= _SHORTEST_KEY:
            text = text.replace(self._key, "[key]")
        return _read_response(response.status_code, text, response.headers.get("Retry-After", ""))

    def _adapted(self, request: Request) -> tuple[Request, list[str]]:
        """Return the request to send, and a phrase for each thing that was dropped or changed in it."""
        sent, changes = request | (_WHOLE_TAIL if request.get("temperature") else {}), []
        for name in sorted(self._refused.intersection(sent)):
            value = sent.pop(name)
            if name == "max_tokens":
                sent["max_completion_tokens"] = value
                changes.append("max_tokens was sent as max_completion_tokens")
            else:
                changes.append(f"{name} was dropped")
        if self._cap and "top_logprobs" in sent:
            sent["top_logprobs"] = self._cap
            changes.append(f"top_logprobs was lowered to {self._cap}")
        return sent, changes

    def _adapt(self, sent: Request, response: _Response) -> bool:
        """Give up the parameter that a refusal is about, and say whether there was one."""
        if cap := _stated_cap(response.message, sent.get("top_logprobs", 0)):
            if cap < self.options:
                raise UnavailableError(
                    f"{self.endpoint} caps top_logprobs at {cap}, and there are {self.options} options. Raise its "
                    "limit (for vLLM, with --max-logprobs), or use --readout sample."
                )
            self._cap = cap
            return True
        for name, pattern in _REFUSED_AS.items():
            if name in sent and re.search(rf"(?<![\w\\])(?:{pattern})\b", response.text):
                self._refused.add(name)
                return True
        if response.status == 500 or _LOGPROBS.search(response.text) or "_tokens" in response.message:
            return False
        unusual = {"top_k", "min_p"}.intersection(sent)  # OpenAI's API lacks these, and a refusal may not name them
        self._refused.update(unusual)
        return bool(unusual)

    def _failure(self, response: _Response) -> str:
        """Return the message, with a remedy, for a response that neither adapting nor waiting has cured."""
        status, said = response.status, one_line(response.message)
        if len(self._key) >= _SHORTEST_KEY:  # a server may quote the ends of the key
            said = re.sub(rf"\S*(?:{re.escape(self._key[:6])}|{re.escape(self._key[-4:])})\S*", "[key]", said)
        if status == 0:
            return f"{self.endpoint} cannot be reached ({said}). Start the server, or correct --endpoint. {_KEPT}"
        if status < 400:
            remedy = "Redirects are not followed: give --endpoint the final address."
        elif status == 401 or (status == 403 and not self._key):
            remedy = "Set OPENAI_API_KEY to a valid key."
        elif response.is_out_of_credit:
            remedy = f"The account has no credit left, so add some, or raise its budget. {_KEPT}"
        elif _LOGPROBS.search(said):
            remedy = "It gives no log-probabilities: use --readout sample, or --readout stated."
        elif status == 403:
            remedy = "Check that the account may use this --model, and from this country and network."
        elif status == 404:
            remedy = "Check --model, and that --endpoint ends as the server's API does, usually in /v1."
        elif status == 429:
            remedy = f"Lower --concurrency, or wait. {_KEPT}"
        elif "context" in said:
            remedy = f"Raise the server's context, or lower --shots or --max-tokens. {_KEPT}"
        elif re.search(r"max_(completion_|output_)?tokens", said):
            remedy = "Set --max-tokens to a value that it allows."
        else:
            remedy = _KEPT
        return f"{self.endpoint} answers HTTP {status}: {said[:300].rstrip('.')}. {remedy}"

    def _read(self, text: str, changes: list[str]) -> Completion:
        """Parse a successful response, or raise an error that shows how it begins."""
        try:
            body = json.loads(text)
            return read_completion(body | {_CHANGES: changes} if isinstance(body, dict) else body)
        except (ValueError, RecursionError) as error:
            fault = str(error) if isinstance(error, MalformedError) else "no chat completion"
            remedy = "Check --endpoint, which usually ends in /v1."
            if _LOGPROBS.search(fault):
                remedy = "Use --readout sample."
            raise UnavailableError(
                f"{self.endpoint} answers with {fault}. The reply begins {quoted(one_line(text), 200)}. "
                f"{remedy} {_KEPT}"
            ) from None

    def complete(self, request: Request) -> Completion:
        """Return the server's reply. An error that concerns this one prompt becomes a reply that has no answer."""
        waits = list(_WAITS)
        while True:
            sent, changes = self._adapted(request)
            response = self._post(sent)
            status = response.status
            if 200 <= status < 300:
                return self._read(response.text, changes)
            if status in (400, 403) and _FILTERED.search(response.text):
                return read_completion({"choices": [{"finish_reason": "content_filter"}]})
            if status == 400 and "output limit was reached" in response.text:  # a reasoning model's thought was cut
                return read_completion({"choices": [{"finish_reason": "length"}], _CHANGES: changes})
            if status in (400, 422, 500) and self._adapt(sent, response):
                continue
            if not response.is_temporary:
                raise UnavailableError(self._failure(response))
            if not waits or (response.wait or 0) > _LONGEST_WAIT:
                raise OutageError(self._failure(response))
            # The random part keeps concurrent requests from all coming back at once.
            time.sleep(max(waits.pop(0) * random.uniform(1, 1.25), response.wait or 0))
