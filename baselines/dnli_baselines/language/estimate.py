"""A back end that asks nothing, and counts the requests and tokens that a run would need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dnli_baselines.language.backend import Backend, Chat, Reply, usage_of
from dnli_bench.arrays import Floats


class _Need(NamedTuple):
    """What one chat needs: so many replies of at most `max_tokens` each, unless they are in the cache already."""

    replies: int
    max_tokens: int
    is_kept: bool


@dataclass
class CountingBackend:
    """A `Backend` for `--dry-run`, which answers nothing and counts what the `real` one would be asked."""

    real: Backend
    _needs: dict[Chat, _Need] = field(default_factory=dict)

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        for chat in chats:
            self._needs[chat] = _Need(1, max_tokens, self.has_kept(chat, None, max_tokens, logprobs=True))
        return np.zeros((len(chats), len(answers)))

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        for chat in chats:
            is_kept = self.has_kept(chat, samples, max_tokens, logprobs=False)
            self._needs[chat] = _Need(samples or 1, max_tokens, is_kept)
        return [[Reply("")] * (samples or 1) for _ in chats]

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        return self.real.has_kept(chat, samples, max_tokens, logprobs=logprobs)

    def tokens_in(self, chat: Chat) -> int:
        return self.real.tokens_in(chat)

    def spec(self) -> dict[str, Any]:
        return self.real.spec()

    def facts(self) -> dict[str, Any]:
        return self.real.facts()

    def usage(self) -> dict[str, Any]:
        to_send = {chat: need for chat, need in self._needs.items() if not need.is_kept}
        return usage_of([(self.tokens_in(chat), need.replies * need.max_tokens) for chat, need in to_send.items()])

    def warnings(self) -> list[str]:
        return []

    def plan(self) -> list[str]:
        """Return the plan's lines for this model: its requests, its tokens and its first prompt."""
        usage, endpoint = self.usage(), self.spec().get("endpoint")
        first, need = next(iter(self._needs.items()))
        where, about = (f"at {endpoint}", "about ") if endpoint else ("run here", "")
        kept = len(self._needs) - usage["requests"]
        lines = [
            "",
            f"{self.spec()['checkpoint']}, {where}:",
            f"  requests  {usage['requests']:,}, besides {kept:,} whose replies are kept",
            f"  tokens    {about}{usage['prompt_tokens']:,} in, and at most {usage['completion_tokens']:,} out",
        ]
        if endpoint and need.replies > 1:
            lines.append(f"            If it ignores n, as Ollama does: {need.replies} times the requests and input.")
        lines += ["", "The first prompt:"]
        for turn in first.messages:
            lines += [f"  {line}" for line in turn["content"].splitlines()]
        return lines
