"""Logs that lm-evaluation-harness wrote from invented rows. The values are from SciPy."""

import pytest

from support import INPUTS, read_jsonl, write_jsonl

EXPORTS = INPUTS / "exports"


def score(cli, log):
    return cli("score", log, "--allow-partial", "--format", "json")


@pytest.mark.parametrize(("log", "jsd"), [("harness-repeats.jsonl", 0.415652), ("harness-mutual-info.jsonl", 0.467518)])
def test_every_repeat_is_a_vote_and_continuations_without_a_prompt_are_left_out(cli, log, jsd):
    assert score(cli, EXPORTS / log).value() == pytest.approx(jsd, abs=1e-6)


def test_repeats_that_a_filter_has_read_and_reduced_to_one_are_refused(cli):
    rows = read_jsonl(EXPORTS / "harness-repeats.jsonl")
    wordy = [row | {"resps": [[f"I say {reply}" for reply in row["resps"][0]]], "filter": "maj@8"} for row in rows]
    result = score(cli, write_jsonl("log.jsonl", wordy))
    assert (result.code, "log.jsonl:1" in result.err, "majority_vote" in result.err) == (1, True, True)
    kept = [each | {"filtered_resps": row["resps"]} for each, row in zip(wordy, rows, strict=True)]
    assert score(cli, write_jsonl("log.jsonl", kept)).value() == pytest.approx(0.415652, abs=1e-6)


def test_a_log_with_two_filters_is_refused_and_either_alone_is_read(cli):
    result = score(cli, EXPORTS / "harness-two-filters.jsonl")
    assert (result.code, '"strict-match", "flexible-extract"' in result.err) == (1, True)
    rows = [row for row in read_jsonl(EXPORTS / "harness-two-filters.jsonl") if row["filter"] == "strict-match"]
    assert score(cli, write_jsonl("log.jsonl", rows)).code == 0
