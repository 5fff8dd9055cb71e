"""What servers really send, each in the shape that its docs, its source or a run of it shows."""

import json
import math
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chat_server import BELIEVED, beliefs, completion, first_token, refusal, step, with_message
from dnli_bench import DnliError
from support import read_meta, read_probs, write_jsonl

SAMPLE = ("--readout", "sample", "--samples", 3, "--orders", 1)


def usage():
    return read_meta("out.jsonl")["models"][0]["usage"]


def kept():
    return len(list(Path("cache/replies").rglob("*.json")))


def misleading(*tokens):
    return [step(token, {"A": 0.05, "C": 0.9}) for token in tokens]


def test_ollamas_untagged_thought_is_not_taken_for_the_answer(ask, server):
    def answer(request):
        if request["max_tokens"] == 1:
            return with_message(completion("", steps=misleading("B"), finish="length"), reasoning="B")
        steps = [*misleading("B", " or", " C", "?", "\n\n"), step("B", beliefs(request)), *misleading(".")]
        return with_message(completion("B.", steps=steps), reasoning="B or C?")

    server.answer = answer
    cut = ask()
    assert (cut.code, "--max-tokens 2000" in cut.err, kept()) == (2, True, 0)
    assert ask("--max-tokens", 2000).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_log_probabilities_of_the_thought_alone_are_refused(ask, server):
    server.answer = lambda request: with_message(completion("B", steps=misleading("Hm", "m")), reasoning="Hmm")
    result = ask("--max-tokens", 50)
    assert (result.code, 'do not spell "B"' in result.err, kept()) == (3, True, 0)


def test_a_later_reply_without_log_probabilities_is_no_answer_and_is_asked_again(ask, server):
    usual = server.answer
    server.answer = lambda request: completion("A") if len(server.requests) == 3 else usual(request)
    assert "for 1 request, the answer's token had no log-probabilities" in ask().err
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)
    assert "(1 sent now)" in ask().err


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_a_first_token_that_hides_its_rivals_is_drawn_again(ask, server, finish):
    usual = server.answer
    server.answer = lambda request: completion("", finish=finish) if len(server.requests) in (1, 4) else usual(request)
    assert "0.0% of 4 answers unusable" in ask("--orders", 1, "--concurrency", 1).err
    assert len(server.requests) == 6


def with_context(server, context, cut_to, written=1):
    """Give the server a token for each word and 20 for its template. With no `cut_to`, it refuses a long prompt."""

    def answer(request):
        tokens = 20 + len(request["messages"][0]["content"].split())
        if tokens > context and not cut_to:
            return refusal(400, "the request exceeds the available context size")
        counts = {"prompt_tokens": tokens if tokens <= context else cut_to, "completion_tokens": written}
        return first_token(beliefs(request)) | {"usage": counts}

    server.become(answer)


@pytest.fixture
def ask_with_300_tokens(ask, cli):
    Path("long.toml").write_text(cli("prompt", "nli").out.replace("Premise:", "a " * 245 + "Premise:"))
    return lambda: ask("--prompt", "long.toml", "--orders", 1)


@pytest.mark.parametrize(
    ("context", "cut_to", "written"),
    [(299, 299, 1), (299, 151, 1), (320, 320, 50), (320, 162, 50), (100, 100, 1), (299, None, 1)],
    ids=["by one token", "to half", "while it writes", "to half while it writes", "to a third", "or refused"],
)
def test_an_answer_to_a_prompt_that_was_cut_is_refused(ask_with_300_tokens, server, context, cut_to, written):
    with_context(server, context, cut_to, written)
    result = ask_with_300_tokens()
    assert (result.code, "--shots" in result.err, kept()) == (3, True, 0)


@pytest.mark.parametrize(
    ("context", "cut_to", "checks"), [(4096, 4096, 1), (330, None, 1), (330, 330, 1), (330, 167, 2), (301, 301, 5)]
)
def test_a_prompt_that_fits_is_answered_after_few_checks(ask_with_300_tokens, server, context, cut_to, checks):
    with_context(server, context, cut_to)
    assert ask_with_300_tokens().code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)
    assert (usage()["prompt_tokens"], usage()["context_checks"]) == (4 * 300, checks)


def test_a_long_item_that_is_cut_to_the_count_of_a_whole_one_is_noticed(ask, server):
    row = {"hypothesis": "It moves.", "counts": {"e": 5, "n": 3, "c": 2}}
    write_jsonl("gold.jsonl", [row | {"uid": f"u{words}", "premise": "a " * words} for words in (100, 200, 251)])
    with_context(server, 300, 150)
    result = ask("--orders", 1, "--concurrency", 1)
    assert (result.code, "num_ctx" in result.err, kept()) == (3, True, 2)


@pytest.mark.parametrize("is_parsed", [True, False])
def test_channel_tokens_before_the_answer_are_skipped(ask, server, is_parsed):
    thought = ["<|channel|>", "analysis", "<|message|>", "C", "?", "<|end|>"]
    before = [*thought, "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"]
    text = "B" if is_parsed else "".join(before) + "B"
    server.answer = lambda request: completion(
        text, steps=[*misleading(*before), step("B", beliefs(request)), *misleading("<|return|>")]
    )
    assert ask("--max-tokens", 50).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)
    assert ask(*SAMPLE).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), [[0, 1, 0]] * 4, atol=1e-12)
    server.answer = lambda request: completion(
        "" if is_parsed else before[0], steps=misleading(before[0]), finish="length"
    )
    assert "--max-tokens" in ask().err


@pytest.mark.parametrize("flags", [(), SAMPLE])
def test_no_default_of_the_server_cuts_the_tail(ask, server, flags):
    assert ask(*flags).code == 0
    assert {(each["top_p"], each["top_k"], each["min_p"]) for each in server.requests} == {(1, -1, 0)}
    assert usage()["changes"] == {}


@pytest.mark.parametrize("said", ["Unknown parameter: '{}'. Did you mean 'top_p'?", "Extra inputs are not permitted"])
def test_top_k_is_dropped_where_it_is_refused_and_that_is_recorded(ask, server, said):
    def answer(request):
        unknown = [name for name in ("top_k", "min_p") if name in request]
        return refusal(400, said.format(unknown[0])) if unknown else first_token(beliefs(request))

    server.answer = answer
    assert (ask().code, server.requests[-1]["top_p"]) == (0, 1)
    assert "(0 sent now)" in ask().err
    assert usage()["changes"] == {"min_p was dropped": 24, "top_k was dropped": 24}


@pytest.mark.parametrize(
    ("top", "said"), [({"A": math.exp(12.5), "B": 0.1}, "12.5"), ({"A": 1, "B": 1, "C": 1}, "sum to 3")]
)
def test_what_cannot_be_log_probabilities_is_refused(ask, server, top, said):
    usual = server.answer
    server.answer = lambda request: first_token(top) if len(server.requests) > 2 else usual(request)
    result = ask("--concurrency", 1)
    assert (result.code, said in result.err, "--readout sample" in result.err, kept()) == (3, True, True, 2)


@pytest.mark.parametrize("flags", [("--orders", 1), SAMPLE])
@pytest.mark.parametrize(
    "refused",
    [
        (400, {"error": {"code": "content_filter", "message": "The response was filtered", "param": "prompt"}}, {}),
        refusal(403, 'm requires moderation on OpenAI. Your input was flagged for "violence".'),
        completion(None, finish="content_filter"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}], "model": "gemini"},
        completion("A", finish="SAFETY"),
    ],
)
def test_a_filtered_prompt_has_no_answer_and_the_run_goes_on(ask, server, refused, flags):
    reply = completion(*"AAA", steps=[step("A", {"A": 1})])
    server.answer = lambda request: refused if "Dog 0" in str(request) else reply
    asked = ask(*flags)
    assert ("--invalid uniform" in asked.err, "content filter refused 1 request" in asked.err) == (True, True)
    assert (len(server.requests), kept()) == (4, 3)
    assert (ask(*flags, "--invalid", "uniform").code, len(server.requests), usage()["refused"]) == (0, 5, 1)
    np.testing.assert_allclose(read_probs("out.jsonl"), [[1 / 3] * 3, *[[1, 0, 0]] * 3], atol=1e-12)


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (refusal(403, "You are not allowed to request logprobs from this model"), "--readout sample"),
        (refusal(403, "Project `p` does not have access to model `m`"), "--model"),
        (refusal(403, "Country, region, or territory not supported"), "territory not supported"),
        ((429, {"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}}, {}), "credit"),
        (refusal(400, "Requested sample logprobs of 20, which is greater than max allowed: 2"), "--max-logprobs"),
    ],
)
def test_what_waiting_cannot_cure_is_not_blamed_on_the_key_or_the_pace(ask, server, waits, reply, remedy):
    server.answer = lambda request: reply
    result = ask()
    assert (result.code, remedy in result.err, len(server.requests), waits) == (3, True, 1, [])
    assert ("OPENAI_API_KEY" in result.err, "--concurrency" in result.err) == (False, False)


@pytest.mark.parametrize(
    ("said", "cap"),
    [
        ("Requested sample logprobs of 20, which is greater than max allowed: 10", 10),
        ("Invalid value for 'top_logprobs': must be less than or equal to 8.", 8),
        ("Range of top_logprobs should be [0, 3]", 3),
        ("top_logprobs is too high for gpt-4.1", 5),
    ],
)
def test_a_cap_on_log_probabilities_is_met(ask, server, said, cap):
    usual = server.answer
    server.become(lambda request: refusal(400, said) if request.get("top_logprobs", 0) > cap else usual(request))
    assert (ask("--orders", 1).code, server.requests[-1]["top_logprobs"]) == (0, cap)
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_a_reasoning_models_400_about_max_tokens_is_a_reply_that_was_cut(ask, server):
    cut = refusal(400, "Could not finish the message because max_tokens or model output limit was reached.")
    server.become(lambda request: cut)
    first = ask(*SAMPLE)
    assert (first.code, "--max-tokens 2000" in first.err) == (2, True)
    server.answer = lambda request: cut if "Dog 2" in str(request) else completion(*"AAB")
    assert "--max-tokens" in ask(*SAMPLE, "--invalid", "uniform").err
    most = [2 / 3, 1 / 3, 0]
    np.testing.assert_allclose(read_probs("out.jsonl"), [most, most, [1 / 3] * 3, most], atol=1e-12)


def test_of_temperature_and_top_p_the_temperature_stays(ask, server):
    said = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    server.become(lambda request: refusal(400, said) if {"temperature", "top_p"} <= {*request} else completion(*"ABC"))
    assert (ask(*SAMPLE).code, server.requests[-1]["temperature"]) == (0, 1)
    assert usage()["changes"] == {"top_p was dropped": 4}


@pytest.mark.parametrize(
    "body",
    [{"error": {"code": 502, "message": "Provider error"}}, completion("C", steps=misleading("C"), finish="error")],
)
def test_an_error_with_status_200_is_tried_again_and_never_kept(ask, server, body):
    usual, failed = server.answer, (200, body, {})
    server.answer = lambda request: failed
    result = ask("--orders", 1)
    assert (result.code, "HTTP 502" in result.err, len(server.requests), kept()) == (3, True, 8, 0)
    server.answer = lambda request: failed if len(server.requests) == 10 else usual(request)
    assert ask("--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_gemini_is_asked_for_one_candidate_at_a_time(ask, server):
    error = [{"error": {"code": 400, "message": "Multiple candidates is not enabled for this model"}}]
    server.answer = lambda request: (400, error, {}) if "n" in request else completion("B")
    assert (ask(*SAMPLE).code, len(server.requests), usage()["changes"]) == (0, 1 + 12, {"n was dropped": 12})


def test_mistrals_parts_are_joined_without_its_thought(ask, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "A: 90%, B: 5%, C: 5%"}]}
    parts = [thought, {"type": "text", "text": "A: 60%, B: 3"}, {"type": "text", "text": "0%, C: 10%"}]
    server.answer = lambda request: completion(parts)
    assert ask("--readout", "stated", "--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_a_refused_temperature_is_dropped_with_a_warning_that_the_cache_repeats(ask, server):
    said = "Unsupported parameter: 'temperature' is not supported with this model."
    server.answer = lambda request: refusal(400, said) if "temperature" in request else completion(*"ABC")
    for _ in range(2):
        assert "may not be at temperature 1" in ask(*SAMPLE).err
        assert (usage()["changes"], len(server.requests)) == ({"temperature was dropped": 4}, 5)


@pytest.mark.parametrize(
    "body",
    [
        "It works!",
        [1],
        {"choices": 3},
        {"choices": [{"text": "A"}]},
        completion(7),
        completion("A", steps=[{"token": None}]),
        completion("A", steps=[{"token": "A", "top_logprobs": {"A": -0.1}}]),
        completion("A", steps=[{"token": "A", "top_logprobs": [{"token": "A", "logprob": "-0.1"}]}]),
        first_token({"A": 1}) | {"usage": {"prompt_tokens": "many"}},
    ],
)
def test_a_reply_of_another_shape_is_an_error_that_quotes_its_start(ask, server, body):
    server.answer = lambda request: body
    result = ask()
    assert (result.code, json.dumps(body)[:40] in result.err, kept()) == (3, True, 0)


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "token"]), inner),
    max_leaves=4,
)


@given(st.data())
def test_whichever_value_of_a_reply_is_spoilt_it_gives_shares_or_a_clear_error(shares_from, data):
    holder = body = json.loads(json.dumps(completion("A", steps=[step("A", {"A": 0.5}) | {"bytes": [65]}])))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or data.draw(st.integers(0, 5)) == 0:
            break
        holder = holder[key]
    holder[key] = data.draw(JSON)
    with suppress(DnliError):
        assert shares_from(body, max_tokens=50) == pytest.approx([1, 0, 0])


@given(st.text("AB é猫\n.", max_size=12), st.text("AB é猫\n.", max_size=12), st.integers(1, 4))
def test_the_answers_token_is_found_however_the_text_around_it_is_split(shares_from, thought, rest, size):
    def steps(text):
        pieces = [text.encode()[at : at + size] for at in range(0, len(text.encode()), size)]
        return [step(piece.decode(errors="replace"), {"C": 1}) | {"bytes": list(piece)} for piece in pieces]

    body = completion(f"B{rest}", steps=[*steps(thought), step("B", {"B": 0.5}), *steps(rest)])
    assert shares_from(with_message(body, reasoning=thought), max_tokens=50) == pytest.approx([0, 1, 0])


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize("sends_blanks", [False, True])
def test_a_server_that_hangs_is_given_up_on(ask, server, released, sends_blanks):
    def blanks():
        while not released.wait(0.1):
            yield b" "

    server.answer = lambda request: (200, blanks(), {}) if sends_blanks else released.wait(60) and None
    result = ask("--timeout", 1)
    assert (result.code, "within 1 s. Raise --timeout" in result.err, len(server.requests)) == (3, True, 1)


def test_ctrl_c_waits_for_no_request_and_keeps_the_replies(server, released):
    usual, hanging = server.answer, threading.Event()

    def answer(request):
        if len(server.requests) <= 5:
            return usual(request)
        hanging.set()
        released.wait()

    server.answer = answer
    flags = ["--model", "m", "--endpoint", server.url, "--gold", "gold.jsonl", "--concurrency", "1"]
    code = "import signal as s, dnli_bench.cli.app as app; s.signal(s.SIGINT, s.default_int_handler); app.main()"
    with subprocess.Popen([sys.executable, "-c", code, "baseline", "llm", *flags], stderr=subprocess.PIPE) as process:
        assert hanging.wait(120)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=100)[1]
    assert (process.returncode, b"Traceback" in said, kept()) == (130, False, 5)
