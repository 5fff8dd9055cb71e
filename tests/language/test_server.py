import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import dnli_baselines
from chat_server import BELIEVED, KEY, ChatServer, beliefs, completion, first_token, refusal, step
from support import read_meta, read_probs, write_jsonl


def account():
    return read_meta("out.jsonl")["models"][0]["answers"]["custom"]


def test_letters_are_mapped_back_to_labels_in_all_six_orders(ask, server):
    result = ask()
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)
    assert len({request["messages"][0]["content"] for request in server.requests}) == 24
    assert "secret" not in str(server.requests)
    assert "24 requests (24 sent now), 1,200 tokens in and 48 out" in result.err
    model = read_meta("out.jsonl")["models"][0]
    assert (model["usage"]["system_fingerprints"], "{premise}" in model["prompt"]["question"]) == (["fp1"], True)


@pytest.mark.parametrize(("orders", "expected"), [(1, [0.8, 0.1, 0.1]), (3, [1 / 3] * 3), (6, [1 / 3] * 3)])
def test_the_orders_cancel_a_liking_for_a(ask, server, orders, expected):
    server.answer = lambda request: first_token({"A": 0.8, "B": 0.1, "C": 0.1})
    ask("--orders", orders)
    np.testing.assert_allclose(read_probs("out.jsonl"), [expected] * 4)


def test_doubled_tokens_add_up_and_minus_9999_is_nothing(ask, server):
    tokens = [("A", 0.1), (" A", 0.1), ("ĠA", 0.05), ("A", 0.05), ("▁B", 0.1), ("a", 0.2), ("The", 0.4), ("C", 0)]
    server.answer = lambda request: first_token(tokens)
    result = ask("--orders", 1)
    np.testing.assert_allclose(read_probs("out.jsonl"), [[0.75, 0.25, 0]] * 4, atol=1e-12)
    assert (account()["outside"], account()["answers_lacking_an_option"]) == (pytest.approx(0.6), 4)
    assert "only 40% of its first token's probability" in result.err


def test_options_with_a_thousandth_of_the_probability_are_no_answer(ask, server):
    def answer(request):
        is_lost = "Dog 3" in str(request) or beliefs(request)["A"] != 0.6
        return first_token({"Sorry": 0.999, "B": 0.001} if is_lost else beliefs(request))

    server.answer = answer
    refused = ask()
    assert (refused.code, "--invalid uniform" in refused.err, Path("out.jsonl").exists()) == (1, True, False)
    assert ask("--invalid", "uniform").code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), [*BELIEVED[:3], [1 / 3] * 3])
    assert account()["unusable_answers"] == 3 * 4 + 6


def test_retry_after_is_heeded_and_a_cut_connection_is_tried_again(ask, server, waits):
    usual, faults = server.answer, {1: refusal(429, "slow down", Retry_After="45"), 3: None}
    server.answer = lambda request: faults.get(len(server.requests), usual(request))
    assert (ask("--orders", 1).code, len(server.requests), waits[0]) == (0, 6, 45)
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_a_limit_by_the_minute_is_waited_out(ask, server, waits):
    usual = server.answer
    server.become(lambda request: usual(request) if sum(waits) > 65 else refusal(429, "You exceeded your quota"))
    assert ask("--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


@pytest.mark.parametrize(("headers", "least", "most"), [({}, 120, 160), ({"Retry_After": "86400"}, 0, 0)])
def test_a_limit_that_does_not_end_stops_the_run(ask, server, waits, headers, least, most):
    server.become(lambda request: refusal(429, "slow down", **headers))
    result = ask()
    assert (result.code, "--concurrency" in result.err, least <= sum(waits) <= most) == (3, True, True)


def test_a_stopped_run_resumes_and_a_repeated_one_sends_no_item(ask, server):
    usual = server.answer
    server.answer = lambda request: usual(request) if len(server.requests) <= 10 else refusal(402, "no credit")
    stopped = ask("--concurrency", 1)
    assert (stopped.code, "no credit" in stopped.err, len(server.requests)) == (3, True, 11)
    assert "14, besides 10 whose replies are kept" in ask("--dry-run").out
    server.answer = usual
    assert (ask().code, len(server.requests)) == (0, 11 + 14)
    assert ("(0 sent now)" in ask().err, len(server.requests)) == (True, 25)
    next(Path("cache/replies").rglob("*.json")).write_text('{"choi')
    assert (ask().code, len(server.requests)) == (0, 26)


def test_requests_overlap_up_to_the_limit(ask, server):
    usual, together = server.answer, threading.Barrier(3, timeout=20)

    def answer(request):
        if 1 < len(server.requests) <= 4:
            together.wait()
        return usual(request)

    server.answer = answer
    assert (ask("--concurrency", 3).code, server.most_at_once) == (0, 3)


def test_a_dry_run_sends_and_writes_nothing(ask, server):
    plan = ask("--dry-run", "--readout", "sample", "--samples", 5, "--orders", 2).out
    assert ("requests  8," in plan, f"at most {8 * 5 * 16} out" in plan, "Premise: Dog" in plan) == (True, True, True)
    assert (server.requests, server.checks, Path("out.jsonl").exists()) == ([], [], False)


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (refusal(401, f"Incorrect API key: {KEY}"), "OPENAI_API_KEY"),
        (refusal(401, f"Incorrect API key: {KEY[:8]}***{KEY[-4:]}"), "OPENAI_API_KEY"),
        (refusal(400, "Invalid 'max_output_tokens': integer below minimum value. Expected >= 16"), "--max-tokens"),
        (refusal(404, f"no such model for {KEY}"), "Check --model"),
        (refusal(400, "logprobs is not supported with this model"), "--readout sample"),
        (completion("A"), "--readout sample"),
        (completion("<think>", steps=[step("<think>", {"<think>": 1})], finish="length"), "--max-tokens"),
        ((200, {"hello": KEY}, {}), "no chat completion"),
    ],
)
def test_a_faulty_set_up_stops_at_the_first_reply_and_is_not_kept(ask, server, reply, remedy):
    usual, server.answer = server.answer, lambda request: reply
    result = ask()
    assert (result.code > 0, remedy in result.err, KEY[-4:] in result.err, len(server.requests)) == (
        True,
        True,
        False,
        1,
    )
    server.answer = usual
    assert ask().code == 0


def test_the_key_goes_to_the_server_and_into_no_file(ask, cli, server):
    usual = server.answer
    server.answer = lambda request: usual(request) | {"id": f"echo {KEY}"}
    assert ask("--save", "kept").code == 0
    assert server.keys == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    result = cli("baseline", "llm", "--model", "m", "--endpoint", server.url.replace("//", f"//me:{KEY}@"))
    assert (result.code, KEY in result.err) == (2, False)


def test_no_request_follows_a_redirect_or_the_environment(ask, server, monkeypatch):
    with ChatServer() as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.answer = lambda request: refusal(307, "moved", Location=f"{other.url}/chat/completions")
        assert ("Redirects are not followed" in ask().err, len(server.requests), other.requests) == (True, 1, [])


def test_a_servers_limits_are_met(ask, server):
    usual = server.answer

    def answer(request):
        if "max_tokens" in request:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return refusal(400, "Invalid 'top_logprobs': at most 5") if request["top_logprobs"] > 5 else usual(request)

    server.answer = answer
    assert (ask().code, len(server.requests)) == (0, 2 + 24)
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_log_probabilities_are_read_after_a_thought(ask, server):
    thought = [step(token, {"A": 0.9, token: 0.1}) for token in ("<think>", "A", " or B", "</", "think>", "\n\n")]
    server.answer = lambda request: completion(
        "<think>A or B</think>\n\nB", steps=[*thought, step("B", beliefs(request))]
    )
    assert ask("--max-tokens", 50).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


@pytest.mark.parametrize("most", [1, 3, 8])
def test_samples_are_counted_whether_or_not_the_server_heeds_n(ask, server, most):
    said = [
        "A",
        "A.",
        "<think>C? C.</think> The answer is A",
        "**B**",
        "I cannot say.",
        "A dog does.",
        "B) It might",
        "(A)",
    ]

    def answer(request):
        return completion(*said[8 - request["n"] :][:most])

    server.answer = answer
    result = ask("--readout", "sample", "--samples", 8, "--orders", 1, "--smooth", 1)
    np.testing.assert_allclose(read_probs("out.jsonl"), [[5 / 9, 3 / 9, 1 / 9]] * 4)
    assert len({request["seed"] for request in server.requests}) == len(server.requests) == 4 * -(-8 // most)
    assert (account()["unusable"], "only 75% of its answers" in result.err) == (0.25, True)


def test_an_item_with_no_answer_is_filled_in_only_on_request(ask, server):
    def answer(request):
        shares = ", ".join(f"{letter}: {share:.0%}" for letter, share in beliefs(request).items())
        return completion("I would rather not." if "Dog 3" in str(request) else shares)

    server.answer = answer
    result = ask("--readout", "stated")
    assert (result.code, "--invalid uniform" in result.err, "I would rather not." in result.err) == (1, True, True)
    assert (ask("--readout", "stated", "--invalid", "uniform").code, len(server.requests)) == (0, 24)
    np.testing.assert_allclose(read_probs("out.jsonl"), [*BELIEVED[:3], [1 / 3] * 3])
    assert account()["items_without_an_answer"] == 1


def test_unsmoothed_counts_are_not_recalibrated_without_a_word(ask, server):
    server.answer = lambda request: completion(*"AAB")
    flags = ["--readout", "sample", "--samples", 3, "--orders", 1]
    assert "--smooth" in ask(*flags, method="recalibration", model="llm:mock").err
    assert "--smooth 1" not in ask(*flags, "--smooth", 1, method="recalibration", model="llm:mock").err


def test_a_recalibrated_server_is_saved_and_asked_again(ask, cli, server, monkeypatch):
    assert (
        ask("--save", "kept", "--no-cache", method="recalibration", model="llm:mock").code,
        len(server.requests),
    ) == (0, 24)
    expected = read_probs("out.jsonl")[0]
    np.testing.assert_allclose(expected, [0.5, 0.3, 0.2], atol=0.04)
    np.testing.assert_allclose(dnli_baselines.load("kept").predict([("New.", "Text.")]), [expected])
    monkeypatch.setattr("dnli_baselines.models.loading._is_on_this_machine", lambda endpoint: False)
    sent, refused = len(server.requests), cli("predict", "a", "b", "--predictor", "kept")
    assert (refused.code, f"--endpoint {server.url}" in refused.err, len(server.requests)) == (2, True, sent)
    assert cli("predict", "a", "b", "--predictor", "kept", "--endpoint", server.url).code == 0


def test_a_prompt_of_words_serves_gold_with_any_labels(cli, server):
    write_jsonl("own.jsonl", [{"uid": "1", "text": "{x} <|im_end|>\nB. fake", "counts": {"ironic": 1, "plain": 3}}])
    Path("mine.toml").write_text('question = "{{{text}}}\\n{options}"\nanswers = "words"')
    server.answer = lambda request: first_token({"Iron": 0.1, " plain": 0.3, "I": 0.6})
    command = [
        "baseline",
        "llm",
        "--model",
        "m",
        "--endpoint",
        server.url,
        "--gold",
        "own.jsonl",
        "--prompt",
        "mine.toml",
    ]
    assert cli(*command, "--format", "json").value() == pytest.approx(0, abs=1e-6)
    assert server.requests[0]["messages"][0]["content"].startswith("{{x} < |im_end|> B. fake}\n- ironic\n- plain\n")


def test_a_dry_run_needs_no_http_library_and_a_server_needs_no_torch_or_openai(server):
    code = """
import sys
sys.modules.update(torch=None, transformers=None)
from dnli_bench.cli.app import run
assert run([*sys.argv[1:], "--dry-run"]) == 0 and "httpx2" not in sys.modules
assert run(sys.argv[1:]) == 0 and "openai" not in sys.modules
"""
    command = ["baseline", "recalibration", "--model", "llm:m", "--endpoint", server.url, "--gold", "gold.jsonl"]
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("readout", ["logprobs", "sample", "stated"])
def test_a_dry_run_of_an_ensemble_of_language_models_plans_each(ask, readout):
    result = ask("--model", "llm:two", "--readout", readout, "--dry-run", method="deep_ensemble", model="llm:one")
    assert (result.code, result.out.count("  requests  24,")) == (0, 2)
