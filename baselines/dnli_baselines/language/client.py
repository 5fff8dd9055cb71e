"""One request to a chat server through the `openai` client, which retries it; and servers' differences."""

import json
import re
from collections.abc import Callable
from typing import Any

import httpx2
import openai

from dnli_bench.errors import UnavailableError
from dnli_bench.text import one_line

_RETRIES = 5
_SHORTEST_KEY = 8  # a shorter one is a placeholder such as "none", and could be part of an honest reply
_KEPT = "Replies so far are kept, and the same command resumes."

Request = dict[str, Any]


def _renamed(request: Request) -> Request:
    return {"max_completion_tokens" if key == "max_tokens" else key: value for key, value in request.items()}


def _without(key: str) -> Callable[[Request], Request]:
    return lambda request: {name: value for name, value in request.items() if name != key}


_CONCESSIONS: dict[str, Callable[[Request], Request]] = {
    "max_completion_tokens": _renamed,  # OpenAI's reasoning models; Ollama reads only max_tokens
    "top_logprobs": lambda request: request | {"top_logprobs": 5} if "top_logprobs" in request else request,  # Azure
    "n|n_cmpl|completion choice": _without("n"),  # llama.cpp allows as many as it has slots
    "temperature": _without("temperature"),
    "top_p": _without("top_p"),
    "seed": _without("seed"),
}
"""What to change in a request when the server's refusal names one of these."""


def _is_completion(reply: Any) -> bool:
    choices = reply.get("choices") if isinstance(reply, dict) else None
    return bool(choices) and all(isinstance(c, dict) and isinstance(c.get("message"), dict) for c in choices or ())


class Client:
    def __init__(self, endpoint: str, key: str) -> None:
        if not (key.isascii() and key.isprintable()):
            raise UnavailableError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self._endpoint, self._key, self._conceded = endpoint, key, set[str]()
        # With a transport of its own and no redirects, the client follows neither a proxy setting nor a Location.
        direct = openai.DefaultHttpxClient(follow_redirects=False, transport=httpx2.HTTPTransport())
        self._client = openai.OpenAI(base_url=endpoint, api_key=key or "none", max_retries=_RETRIES, http_client=direct)

    def _hidden(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text

    def _refusal(self, error: openai.APIStatusError) -> UnavailableError:
        status = error.status_code
        if status in (401, 403):  # the server's own words may quote a part of the key
            fault = "refuses the key in OPENAI_API_KEY" if self._key else "needs a key"
            return UnavailableError(f"{self._endpoint} {fault} (HTTP {status}). Set OPENAI_API_KEY to a valid one.")
        body = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        said = one_line(self._hidden(str(body or "no reason given")))[:300]
        if status < 400:
            remedy = "Redirects are not followed: give --endpoint the final address."
        elif "logprob" in said.casefold() or "log prob" in said.casefold():
            remedy = "It gives no log-probabilities: use --readout sample, or --readout stated."
        elif status == 404:
            remedy = "Check --model, and that --endpoint ends as the server's API does, usually in /v1."
        else:
            remedy = f"{'Lower --concurrency, or wait. ' * (status == 429)}{_KEPT}"
        return UnavailableError(f"{self._endpoint} answers HTTP {status}: {said.rstrip('.')}. {remedy}")

    def _send(self, request: Request) -> str:
        while True:
            sent = request
            for cause in [cause for cause in _CONCESSIONS if cause in self._conceded]:
                sent = _CONCESSIONS[cause](sent)
            try:
                return str(self._client.chat.completions.with_raw_response.create(**sent).text)
            except openai.APIStatusError as error:
                named = [
                    cause
                    for cause, concede in _CONCESSIONS.items()
                    if re.search(rf"(?<![\w\\])(?:{cause})\b", json.dumps(error.body)) and concede(sent) != sent
                ]
                if error.status_code not in (400, 422, 500) or not named:
                    raise self._refusal(error) from None
                self._conceded.add(named[0])
            except openai.APIConnectionError as error:
                cause = one_line(self._hidden(str(error.__cause__ or error)))
                raise UnavailableError(
                    f"{self._endpoint} cannot be reached ({cause}). Start the server, or correct --endpoint. {_KEPT}"
                ) from None

    def complete(self, request: Request) -> dict[str, Any]:
        text = self._hidden(self._send(request))
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        if not _is_completion(reply):
            raise UnavailableError(
                f"{self._endpoint} answers with no chat completion: {one_line(text)[:200]}. Check --endpoint, which "
                f"usually ends in /v1. {_KEPT}"
            )
        return dict(reply)
