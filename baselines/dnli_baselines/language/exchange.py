"""Getting a sound reply to one request, from the cache or from the server, and recording what it took."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dnli_baselines.caches import ReplyCache, key_of
from dnli_baselines.language.backend import usage_of
from dnli_baselines.language.completions import Choice, Completion, MalformedError, read_completion
from dnli_baselines.language.concessions import NO_TEMPERATURE, Request
from dnli_baselines.language.context import ContextCheck, looks_cut
from dnli_baselines.language.settings import Serving
from dnli_bench.errors import UnavailableError, UsageError
from dnli_bench.text import counted, quoted

if TYPE_CHECKING:
    from dnli_baselines.language.client import Client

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
        from dnli_baselines.language.client import Client  # openai takes a second to import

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
