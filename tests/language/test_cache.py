import json
from pathlib import Path

import numpy as np
import pytest

from chat_server import BELIEVED, first_token
from support import read_probs

FORMAT_1 = json.loads(Path(__file__).with_name("replies-format-1.json").read_text())
"""The files that the first release wrote into its cache, for the `server` fixture's dev items in one order."""


def changed_model(request):
    return first_token({"A": 0.2, "B": 0.3, "C": 0.5}) | {"system_fingerprint": "fp2"}


def test_mixed_fingerprints_are_warned_of_and_no_cache_replaces_the_stale_replies(ask, server):
    assert "fingerprint" not in ask("--orders", 1, "--split", "dev").err
    server.answer = changed_model
    assert '2 from "fp1", 2 from "fp2"' in ask("--orders", 1).err
    assert "(4 sent now)" in ask("--orders", 1, "--no-cache").err
    again = ask("--orders", 1)
    assert ("(0 sent now)" in again.err, "fingerprint" in again.err) == (True, False)
    np.testing.assert_allclose(read_probs("out.jsonl"), [[0.2, 0.3, 0.5]] * 4)


def test_no_cache_adds_nothing_to_the_cache(ask):
    assert (ask("--orders", 1, "--no-cache").code, Path("cache/replies").exists()) == (0, False)


def test_predict_asks_anew_with_no_cache(ask, cli, server):
    def entailment(*flags):
        result = cli("predict", "Dog 0 runs.", "It moves.", "--predictor", "kept", "--format", "json", *flags)
        return result.json["probs"]["entailment"]

    ask("--orders", 1, "--save", "kept")
    server.answer = changed_model
    assert [entailment(), entailment("--no-cache", "--timeout", 30), entailment()] == pytest.approx([0.6, 0.2, 0.2])
    assert "asks a server" in cli("predict", "a", "b", "--no-cache").err


@pytest.fixture
def from_old_cache(cli, server, monkeypatch):
    monkeypatch.delattr("dnli_baselines.llm.client.Client")  # nothing can be sent
    for name, reply in FORMAT_1["files"].items():
        Path("cache", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cache", name).write_text(json.dumps(reply))
    flags = ["--endpoint", FORMAT_1["endpoint"], "--gold", "gold.jsonl", "--orders", 1, "--split", "dev"]
    return lambda model, *more: cli("baseline", "llm", "--model", model, *flags, *more)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["plain"], BELIEVED[0]),
        (["plain", "--readout", "stated"], [0.5, 0.25, 0.25]),
        (["plain", "--readout", "sample", "--samples", 4], [0.5, 0.5, 0]),
        (["thinks", "--max-tokens", 50], BELIEVED[0]),
    ],
)
def test_the_first_releases_replies_are_found(from_old_cache, flags, expected):
    result = from_old_cache(*flags)
    assert ("(0 sent now)" in result.err, "left top_k on" in result.err) == (True, "stated" not in flags)
    np.testing.assert_allclose(read_probs("llm.jsonl"), [expected] * 2, atol=1e-12)


@pytest.mark.parametrize("model", ["cuts", "fails", "positive"])
def test_the_first_releases_wrong_replies_are_asked_again(from_old_cache, model):
    assert "2, besides 0 whose replies are kept" in from_old_cache(model, "--dry-run").out
