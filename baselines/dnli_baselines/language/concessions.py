"""Adapting requests to a server.

Parameters are added so that no server cuts off the distribution's tail. A concession is the dropping or changing of one
parameter that a server refuses.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
