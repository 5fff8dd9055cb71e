"""What a language model is asked, and what answers it: a local network or a server."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from dnli_bench.arrays import Floats


@dataclass(frozen=True)
class Chat:
    system: str
    user: str

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = (("system", self.system), ("user", self.user))
        return [{"role": role, "content": content} for role, content in turns if content]


def usage_of(requests: Collection[tuple[int, int]]) -> dict[str, Any]:
    """Each request is its tokens asked and answered."""
    asked, answered = (sum(tokens[side] for tokens in requests) for side in (0, 1))
    return {"requests": len(requests), "prompt_tokens": asked, "completion_tokens": answered}


class Backend(Protocol):
    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        """The probability that the reply opens with each answer, (chats, answers). Rows sum to at most 1.

        `max_tokens` is the room for a thought block, which a server's model may write first.
        """

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[str]]:
        """For each chat, `samples` replies drawn at temperature 1 or, with None, the likeliest one."""

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        """Whether this chat's own reply is known to be stored."""

    def tokens_in(self, chat: Chat) -> int:
        """Exact for a local model, and an estimate for a server."""

    def spec(self) -> dict[str, Any]:
        """Which model this is, for a predictor."""

    def facts(self) -> dict[str, Any]:
        """Which model this is, for a meta file."""

    def usage(self) -> dict[str, Any]:
        """The requests and tokens behind the answers so far, each counted once."""
