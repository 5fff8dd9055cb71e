"""What a language model is asked, and what answers it: a local network or a server."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dnli_bench.arrays import Floats


@dataclass(frozen=True)
class Chat:
    """With `reasons`, the reply is to end with its answer, and not to open with it.

    A chat `is_cued` if it ends in "Answer:" already, as it does after examples.
    """

    system: str
    user: str
    reasons: bool = False
    is_cued: bool = False

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = (("system", self.system), ("user", self.user))
        return [{"role": role, "content": content} for role, content in turns if content]


class Reply(NamedTuple):
    """A reply `is_cut` if the limit on its tokens ended it."""

    text: str
    is_cut: bool = False


def usage_of(requests: Collection[tuple[int, int]]) -> dict[str, Any]:
    """Each request is its tokens asked and answered."""
    asked, answered = (sum(tokens[side] for tokens in requests) for side in (0, 1))
    return {"requests": len(requests), "prompt_tokens": asked, "completion_tokens": answered}


class Backend(Protocol):
    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        """Return the probability that the answer's first token is each answer's, (chats, answers).

        Rows sum to at most 1, and to 0 where a reply has no answer. `max_tokens` is the room for a thought or for
        reasoning before it.
        """

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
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

    def warnings(self) -> list[str]:
        """Return what the user should know about the replies so far."""
