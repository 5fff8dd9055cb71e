"""Noticing that a server has cut a prompt to fit its context, which only its count of tokens shows.

A count proves nothing by itself, since the server's tokenizer is unknown. So a doubtful prompt is sent again with more
words before it. If the count does not grow with them, the context is full.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from dnli_baselines.language.completions import Completion
from dnli_baselines.language.concessions import Request
from dnli_bench.errors import UnavailableError

_OLLAMA = "fp_ollama"
_SMALLEST_CONTEXT, _USUAL_MULTIPLE = 64, 256
_MOST_CHARACTERS_A_TOKEN = 6  # English has about four
_MORE_WORDS = 32


def _has_few_tokens(request: Request, completion: Completion) -> bool:
    characters = sum(len(message["content"]) for message in request["messages"])
    return characters > _MOST_CHARACTERS_A_TOKEN * completion.prompt_tokens


def looks_cut(request: Request, completion: Completion) -> bool:
    """Say whether the prompt's count of tokens is too low for its length, or is a usual size of a context."""
    if completion.prompt_tokens < _SMALLEST_CONTEXT:
        return False
    return _has_few_tokens(request, completion) or completion.prompt_tokens % _USUAL_MULTIPLE == 0


@dataclass
class ContextCheck:
    """The check that one server's context had room for each prompt and its reply.

    `count` sends a request, and returns how many tokens the server says that its prompt has.
    """

    endpoint: str
    count: Callable[[Request], int]
    _room: int = 0
    _whole_counts: set[int] = field(default_factory=set)

    def check(self, request: Request, completion: Completion) -> None:
        """Refuse a reply for whose prompt, or for whose own tokens, the context had no room."""
        read, written = completion.prompt_tokens, max(completion.completion_tokens // len(completion.choices), 1)
        is_doubtful = looks_cut(request, completion) and read not in self._whole_counts
        # Ollama is known to cut, at any size, and also to forget a prompt's start while it writes a long reply.
        is_longest = completion.fingerprint == _OLLAMA and read >= _SMALLEST_CONTEXT and read + written > self._room
        if not (is_doubtful or is_longest):
            return
        *earlier, last = request["messages"]
        longer = last | {"content": "x " * (written + _MORE_WORDS) + last["content"]}
        room = self.count({"model": request["model"], "messages": [*earlier, longer], "max_tokens": 1})
        if read <= room < read + written:
            raise UnavailableError(
                f"{self.endpoint} has cut a prompt to fit its context of {room:,} tokens. Raise the context (for "
                "Ollama, with OLLAMA_CONTEXT_LENGTH, or PARAMETER num_ctx in a Modelfile), or lower --shots or "
                "--max-tokens. Other replies are kept."
            )
        self._room = max(self._room, room)
        self._whole_counts.add(read)
