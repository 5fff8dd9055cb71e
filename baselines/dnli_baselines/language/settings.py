"""The settings with which a language model is asked. Each field is the option of `LanguageModel` of that name."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from dnli_bench.errors import UsageError

PREFIX = "llm:"
"""This prefix before a model's name says that it is a language model, which is to be prompted."""

_MAX_TOKENS = {"logprobs": 1, "sample": 16, "stated": 200}
_TOKENS_TO_REASON = 1000


@dataclass(frozen=True)
class Asking:
    """The settings that say how a language model is asked and its answers are read. A predictor stores them."""

    readout: str = "logprobs"
    orders: int | None = None
    samples: int = 10
    max_tokens: int | None = None
    invalid: str | None = None
    smooth: float = 0.0
    seed: int = 0
    reason: bool = False

    @property
    def reply_tokens(self) -> int:
        """The most tokens that a reply may have."""
        return self.max_tokens or (_TOKENS_TO_REASON if self.reason else _MAX_TOKENS[self.readout])


@dataclass(frozen=True)
class Serving:
    """The settings that say where and how a server is reached. With no `endpoint`, the model runs here."""

    endpoint: str | None = None
    concurrency: int = 4
    timeout: int = 600


def check_endpoint(endpoint: str) -> None:
    """Refuse an endpoint that is no plain address. It is recorded in the meta file, so it may hold no secret."""
    try:
        parts = urlsplit(endpoint)
        plain = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        plain = False
    if not plain or "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(
            "--endpoint must be a plain address, such as http://localhost:11434/v1. A key goes in OPENAI_API_KEY."
        )
