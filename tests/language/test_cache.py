import itertools
import json
from pathlib import Path

import httpx2
import numpy as np
import pytest

from chat_server import BELIEVED, completion, first_token, refusal
from support import read_meta, read_probs

FORMAT_1 = json.loads(Path(__file__).with_name("replies-format-1.json").read_text())
"""The files that the first release wrote into its cache, for the `server` fixture's dev items in one order."""


OLD, NEW = {"A": 0.6, "B": 0.3, "C": 0.1}, {"A": 0.5, "B": 0.3, "C": 0.2}


def model(shares, **names):
    return lambda request: first_token(shares) | names


def usage():
    return read_meta("out.jsonl")["models"][0]["usage"]


@pytest.mark.parametrize("names", [{}, {"system_fingerprint": "fp2"}, {"model": "mock-2"}])
@pytest.mark.parametrize("earlier_split", ["dev", "test"])
def test_a_changed_model_is_asked_anew(ask, server, names, earlier_split):
    assert ask("--orders", 1, "--split", earlier_split).code == 0
    server.answer = model(NEW, **names)
    server.answer_check = model(OLD if names else NEW, **names)  # either sign is enough
    for sent in (4, 0):
        assert (ask("--orders", 1).code, usage()["sent"]) == (0, sent)
        np.testing.assert_allclose(read_probs("out.jsonl"), [[0.5, 0.3, 0.2]] * 4)


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_the_samples_of_a_changed_model_are_drawn_anew(ask, server, has_logprobs):
    def saying(letter, shares):
        def answer(request):
            if "logprobs" not in request:
                return completion(letter)
            return first_token(shares) if has_logprobs else refusal(400, "logprobs is not supported")

        return answer

    for answer, sent, expected in [(saying("A", OLD), 4, 0), (saying("A", OLD), 0, 0), (saying("C", NEW), 4, 2)]:
        server.become(answer)
        assert (ask("--readout", "sample", "--samples", 1, "--orders", 1).code, usage()["sent"]) == (0, sent)
        np.testing.assert_allclose(read_probs("out.jsonl"), np.eye(3)[[expected] * 4], atol=1e-12)


@pytest.mark.parametrize("names", [{}, {"system_fingerprint": "fp2"}])
def test_a_model_that_changes_during_a_run_stops_it_and_leaves_no_mixture(ask, server, names):
    server.become(lambda request: (model(NEW, **names) if len(server.requests) > 2 else model(OLD))(request))
    assert (ask("--orders", 1, "--concurrency", 1).code, Path("out.jsonl").exists()) == (3, False)
    server.become(model(OLD))
    assert ask("--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_a_run_that_fails_after_its_model_has_changed_leaves_no_mixture(ask, server):
    def answer(request):
        return (model(NEW) if len(server.requests) > 1 else model(OLD))(request)

    server.answer_check = answer
    server.answer = lambda request: refusal(404, "Not loaded") if len(server.requests) > 3 else answer(request)
    assert ask("--orders", 1, "--concurrency", 1).code == 3
    server.become(model(OLD))
    assert ask("--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_several_fingerprints_are_one_model_only_if_the_user_says_so(ask, server, monkeypatch):
    turns = itertools.cycle(["fp1", "fp2"])
    server.become(lambda request: first_token(OLD) | {"system_fingerprint": next(turns)})
    refused = ask("--orders", 1)
    assert (refused.code, "DNLI_BENCH_FINGERPRINTS=any" in refused.err) == (3, True)
    monkeypatch.setenv("DNLI_BENCH_FINGERPRINTS", "any")
    assert (ask("--orders", 1).code, usage()["system_fingerprints"]) == (0, ["fp1", "fp2"])


def test_a_server_whose_probabilities_waver_keeps_its_replies(ask, server):
    rng = np.random.default_rng(0)
    server.answer_check = lambda request: first_token(dict(zip("ABC", rng.dirichlet([12, 6, 2]), strict=True)))
    for sent in (4, 0, 0, 0):
        assert (ask("--orders", 1).code, usage()["sent"]) == (0, sent)


def test_with_the_server_away_the_replies_of_one_model_serve_and_those_of_two_do_not(ask, server, waits):
    assert ask("--orders", 1).code == 0
    server.become(model(NEW))
    assert ask("--orders", 1, "--split", "dev").code == 0
    server.stop()
    assert (ask("--orders", 1).code, ask("--orders", 1, "--split", "dev").code, waits) == (3, 0, [])
    np.testing.assert_allclose(read_probs("out.jsonl"), [[0.5, 0.3, 0.2]] * 2)


def test_no_cache_adds_nothing_to_the_cache(ask):
    assert (ask("--orders", 1, "--no-cache").code, Path("cache/replies").exists()) == (0, False)


def test_predict_asks_anew_with_no_cache(ask, cli, server):
    def entailment(*flags):
        result = cli("predict", "Dog 0 runs.", "It moves.", "--predictor", "kept", "--format", "json", *flags)
        return result.json["probs"]["entailment"]

    ask("--orders", 1, "--save", "kept")
    server.answer = model(NEW)  # a change that no check can see
    assert [entailment(), entailment("--no-cache", "--timeout", 30), entailment()] == pytest.approx([0.6, 0.5, 0.5])
    assert "asks a server" in cli("predict", "a", "b", "--no-cache").err


@pytest.fixture
def from_old_cache(cli, server, monkeypatch):
    send = httpx2.HTTPTransport.handle_request

    def to_own_server(transport, request):  # the address is a part of each key, and its port is not this test's
        request.url = httpx2.URL(f"{server.url}/chat/completions")
        return send(transport, request)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", to_own_server)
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
@pytest.mark.parametrize("is_away", [True, False])
def test_the_first_releases_replies_are_found(from_old_cache, server, flags, expected, is_away):
    if "thinks" in flags:
        server.answer = lambda request: next(each for each in FORMAT_1["files"].values() if "reasoning" in str(each))
    if is_away:
        server.stop()
    assert from_old_cache(*flags).code == 0
    assert read_meta("llm.jsonl")["models"][0]["usage"]["sent"] == 0
    np.testing.assert_allclose(read_probs("llm.jsonl"), [expected] * 2, atol=1e-12)


@pytest.mark.parametrize("model", ["cuts", "fails", "positive"])
def test_the_first_releases_wrong_replies_are_asked_again(from_old_cache, model):
    assert "2, besides 0 whose replies are kept" in from_old_cache(model, "--dry-run").out


def test_the_first_releases_replies_give_way_to_a_changed_model(from_old_cache, server):
    server.become(model(NEW))
    assert from_old_cache("plain").code == 0
    np.testing.assert_allclose(read_probs("llm.jsonl"), [[0.5, 0.3, 0.2]] * 2)
