"""A back end that asks nothing, and counts the requests and tokens that a run would need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnli_baselines.language.backend import Backend, Chat, Reply, usage_of
from dnli_bench.arrays import Floats


@dataclass
class CountingBackend:
    real: Backend
    _asked: dict[Chat, tuple[int, int, bool]] = field(default_factory=dict)
    """For each distinct chat: its answers, the most tokens in each, and whether it has been answered already."""

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        self._asked |= {
            chat: (1, max_tokens, self.real.has_kept(chat, None, max_tokens, logprobs=True)) for chat in chats
        }
        return np.random.default_rng(list(str(self.spec()).encode())).dirichlet(np.ones(len(answers)), len(chats))

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        kept = [self.real.has_kept(chat, samples, max_tokens, logprobs=False) for chat in chats]
        self._asked |= {chat: (samples or 1, max_tokens, has) for chat, has in zip(chats, kept, strict=True)}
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
        asked = self._asked.items()
        return usage_of(
            [(self.tokens_in(chat), answers * tokens) for chat, (answers, tokens, kept) in asked if not kept]
        )

    def warnings(self) -> list[str]:
        return []

    def plan(self) -> list[str]:
        usage, endpoint = self.usage(), self.spec().get("endpoint")
        first, (answers, _, _) = next(iter(self._asked.items()))
        about, kept = "about " if endpoint else "", len(self._asked) - usage["requests"]
        lines = [
            "",
            f"{self.spec()['checkpoint']}, {f'at {endpoint}' if endpoint else 'run here'}:",
            f"  requests  {usage['requests']:,}, besides {kept:,} whose replies are kept",
            f"  tokens    {about}{usage['prompt_tokens']:,} in, and at most {usage['completion_tokens']:,} out",
        ]
        if endpoint and answers > 1:
            lines += [f"            If it ignores n, as Ollama does: {answers} times the requests and input."]
        return [
            *lines,
            "",
            "The first prompt:",
            *(f"  {line}" for turn in first.messages for line in turn["content"].splitlines()),
        ]
