"""Sending one request to a chat server through the `openai` client, which retries it, and explaining failures."""

import json
import re
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import httpx2
import openai

from dnli_baselines.language.completions import Completion, MalformedError, read_completion
from dnli_baselines.language.concessions import Concessions, Request
from dnli_bench.errors import UnavailableError
from dnli_bench.text import one_line, quoted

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
