import time

import pytest

from chat_server import KEY, ChatServer
from support import LABELS, write_jsonl


@pytest.fixture
def server(monkeypatch, waits):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    row = {"hypothesis": "It moves.", "counts": dict(zip(LABELS, (5, 3, 2), strict=True))}
    splits = ["dev", "dev", "test", "test"]
    write_jsonl(
        "gold.jsonl",
        [row | {"uid": f"secret{i}", "premise": f"Dog {i} runs.", "split": s} for i, s in enumerate(splits)],
    )
    with ChatServer() as running:
        yield running


@pytest.fixture
def ask(cli, server):
    return lambda *more, method="llm", model="mock": cli(
        "baseline", method, "--model", model, "--endpoint", server.url, "--gold", "gold.jsonl", "-o", "out.jsonl", *more
    )


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each pause, none of which is really waited."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds
