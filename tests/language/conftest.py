import time
import warnings

import pytest

import dnli_bench
from chat_server import KEY, ChatServer
from dnli_baselines import EngineSettings, LanguageModel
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


@pytest.fixture
def shares_from(server):
    """Return the shares that one reply of the server comes to, in the labels' own order."""
    demo = dnli_bench.load_task("demo")

    def shares(body, texts=("New.", "Text."), **options):
        server.answer = lambda request: body
        method = LanguageModel("m", endpoint=server.url, orders=1, engine=EngineSettings(cache=False), **options)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return method.fit(demo).predict([texts])[0]

    return shares
