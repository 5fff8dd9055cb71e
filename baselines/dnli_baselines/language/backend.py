"""What a language model is asked, and what answers it: a local network or a server."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dnli_bench.arrays import Floats


@dataclass(frozen=True)
class Chat:
    """One prompt: a system text, which may be empty, and the user's text.

    With `reasons`, the reply is to end with its answer, and not to open with it. A chat `is_cued` if it ends in
    "Answer:" already, as it does after examples.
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
    """The text that a model generated. It `is_cut` if the limit on its tokens ended it."""

    text: str
    is_cut: bool = False


def usage_of(requests: Collection[tuple[int, int]]) -> dict[str, Any]:
    """Return the totals that a meta file records of some requests, each given as (prompt tokens, reply tokens)."""
    return {
        "requests": len(requests),
        "prompt_tokens": sum(asked for asked, _ in requests),
        "completion_tokens": sum(answered for _, answered in requests),
    }


class Backend(Protocol):
    """Whatever answers chats: a local network or a server. In each call, `what` names the chats in messages."""

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        """Return the probability that the answer's first token is each answer's, (chats, answers).

        Rows sum to at most 1, and to 0 where a reply has no answer. `max_tokens` is the room for a thought or for
        reasoning before it.
        """

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        """Return for each chat `samples` replies drawn at temperature 1 or, with None, the likeliest one."""

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        """Say whether the reply to this chat is known to be in the cache."""

    def tokens_in(self, chat: Chat) -> int:
        """Return the number of tokens in a chat, which for a server is an estimate."""

    def spec(self) -> dict[str, Any]:
        """Return the keys by which a predictor names this model."""

    def facts(self) -> dict[str, Any]:
        """Return the keys by which a meta file names this model."""

    def usage(self) -> dict[str, Any]:
        """Return the number of requests and tokens behind the answers so far, each counted once."""

    def warnings(self) -> list[str]:
        """Return what the user should know about the replies so far."""
