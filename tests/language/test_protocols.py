"""Examples in the prompt, reasoning before the answer, and the guard on what a prompt quotes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import dnli_baselines
import dnli_bench
from chat_server import BELIEF, BELIEVED, beliefs, completion, step
from dnli_baselines import LanguageModel
from dnli_baselines.models.loading import open_fits
from support import LABELS, read_meta, read_probs, write_jsonl

DEMO = dnli_bench.load_task("demo")
OWN = [{"premise": f"Cat {n} sleeps.", "hypothesis": "It rests.", "label": LABELS[n % 3]} for n in range(6)]


@pytest.fixture
def demo(cli, server):
    flags = ["--endpoint", server.url, "--task", "demo", "--split", "dev", "-o", "out.jsonl"]
    return lambda *more: cli("baseline", "llm", "--model", "mock", *flags, *more)


def blocks(request):
    """Each example of a prompt, and last its item: the texts, the label of each letter, and the answer."""
    found = []
    for block in request["messages"][0]["content"].split("\n\n"):
        letters = {re.search(rf"(?m)^(.)\..*{text}$", block)[1]: label for label, text in enumerate(BELIEF)}
        texts = re.match(r"Premise: (.*)\nHypothesis: (.*)", block).groups()
        found.append((texts, letters, block.rpartition("Answer:")[2].strip()))
    return found


def test_examples_keep_their_label_in_every_order_and_no_item_meets_itself(demo, server):
    assert demo("--shots", 3).code == 0
    majority, orders = dict(zip(DEMO.dev.texts, DEMO.dev.human.argmax(axis=1), strict=True)), set()
    for *examples, (item, letters, answer) in map(blocks, server.requests):
        assert [shown[letter] for _, shown, letter in examples] == [majority[texts] for texts, _, _ in examples]
        assert (len({texts for texts, _, _ in examples} - {item}), answer) == (3, "")
        assert all(shown == letters for _, shown, _ in examples)
        orders.add(tuple(letters))
    assert (len(orders), read_meta("out.jsonl")["track"]) == (6, "dev-soft-labels")
    np.testing.assert_allclose(read_probs("out.jsonl"), [BELIEVED[0]] * 20)


def test_for_stated_shares_an_example_shows_its_votes(ask, server):
    server.answer = lambda request: completion("A: 60%, B: 30%, C: 10%")
    assert ask("--shots", 1, "--readout", "stated").code == 0
    for (_, letters, answer), _ in map(blocks, server.requests):
        assert answer == ", ".join(f"{letter}: {(50, 30, 20)[letters[letter]]}%" for letter in "ABC")


def test_the_seed_draws_the_examples(server):
    def drawn(seed):
        return LanguageModel("m", endpoint=server.url, shots=2, seed=seed).plan("demo").partition("first prompt")[2]

    assert drawn(1) == drawn(1) != drawn(2)


def test_dev_examples_are_stored_by_uid_and_found_again(demo, cli, server):
    assert demo("--shots", 2, "--orders", 1, "--save", "kept").code == 0
    drawn = read_meta("out.jsonl")["models"][0]["examples"]["drawn"]
    shown = [DEMO.dev.texts[DEMO.dev.uids.index(each["uid"])] for each in drawn[:2]]
    stored = Path("kept/predictor.json").read_text()
    assert not any(premise in stored + Path("out.meta.json").read_text() for premise, _ in DEMO.full.texts)
    assert "shares" not in stored
    dnli_baselines.load("kept").predict([("New.", "Text.")])
    assert [texts for texts, _, _ in blocks(server.requests[-1])] == [*shown, ("New.", "Text.")]
    Path("kept/predictor.json").write_text(stored.replace(drawn[0]["uid"], DEMO.test.uids[0]))
    assert "examples are not those" in cli("predict", "a", "b", "--predictor", "kept").err


def test_examples_from_a_file_have_the_track_of_training_on_it(demo, server):
    assert demo("--shots", 2, "--orders", 1, "--shots-from", write_jsonl("own.jsonl", OWN), "--save", "kept").code == 0
    meta = read_meta("out.jsonl")
    lines = [each["line"] for each in meta["models"][0]["examples"]["drawn"][:2]]
    assert (meta["track"], "Cat" in json.dumps(meta)) == ("no-soft-labels", False)
    Path("own.jsonl").unlink()
    dnli_baselines.load("kept").predict([("New.", "Text.")])
    shown = [(texts[0], LABELS[letters[answer]]) for texts, letters, answer in blocks(server.requests[-1])[:2]]
    assert shown == [(OWN[line - 1]["premise"], OWN[line - 1]["label"]) for line in lines]
    votes = [{"premise": row["premise"], "hypothesis": "It rests.", "votes": ["e", "e", "n"]} for row in OWN]
    assert (
        "Track: extra-soft-labels"
        in demo("--shots", 2, "--orders", 1, "--shots-from", write_jsonl("v.jsonl", votes)).err
    )


def test_a_built_in_samples_sentences_stay_out_of_the_predictor(demo, server, shared, monkeypatch):
    from dnli_baselines.training.sources import SAMPLES

    name = next(name for name in SAMPLES if "0.01" in name)
    assert demo("--shots", 1, "--orders", 1, "--shots-from", name, "--save", "kept").code == 0
    example = blocks(server.requests[-1])[0]
    assert example[0][0] not in Path("kept/predictor.json").read_text()
    dnli_baselines.load("kept").predict([("New.", "Text.")])
    assert blocks(server.requests[-1])[0] == example


def test_a_members_file_of_examples_takes_a_label_code(ask, server):
    write_jsonl("coded.jsonl", [row | {"label": 2} for row in OWN])
    flags = ["--shots", 1, "--shots-from", "coded.jsonl", "--orders", 1]
    assert "--label-code" in ask(*flags).err
    assert ask(*flags, "--label-code", "2=n", method="recalibration", model="llm:mock").code == 0
    assert blocks(server.requests[0])[0][2] == "B"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--shots", 21], "only 20 distinct items"),
        (["--shots-from", "leak.jsonl"], "without --shots"),
        (["--label-code", "0=e"], "without --shots-from"),
        (["--shots", 1, "--shots-from", "leak.jsonl"], "leak.jsonl:7: the first of 1 row in a test split"),
        (["--shots", 1, "--prompt", "system.toml"], "Move it to `question`"),
    ],
)
def test_examples_that_cannot_be_had_are_refused_before_any_request(demo, server, flags, said):
    premise, hypothesis = DEMO.test.texts[0]
    write_jsonl("leak.jsonl", [*OWN, {"premise": premise, "hypothesis": hypothesis, "label": "neutral"}])
    Path("system.toml").write_text('system = "{premise}"\nquestion = "{hypothesis} {options}"')
    assert (said in demo(*flags).err, server.requests) == (True, [])


def prompt_quoting(cli, texts):
    example = f"For example,\n{texts[0].upper()}\n  so:  {texts[1].rstrip('.')}!\nPremise: {{premise}}"
    Path("mine.toml").write_text(cli("prompt", "nli").out.replace("Premise: {premise}", example))
    return "mine.toml"


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_test_item_in_a_prompt_is_refused(demo, cli, server, flags):
    result = demo("--prompt", prompt_quoting(cli, DEMO.test.texts[0]), *flags)
    assert (result.code, server.requests) == (1, [])
    assert f'mine.toml:5: the prompt quotes "{DEMO.test.uids[0]}", a test item of demo' in result.err


def test_a_dev_item_in_a_prompt_sets_the_track(demo, cli):
    assert "flatter" in demo("--prompt", prompt_quoting(cli, DEMO.dev.texts[3]), "--orders", 1).err
    meta = read_meta("out.jsonl")
    assert (meta["track"], meta["models"][0]["dev_items_in_prompt"]) == ("dev-soft-labels", [DEMO.dev.uids[3]])
    other = prompt_quoting(cli, (DEMO.test.texts[0][0], "Nothing of the kind."))
    assert "Track: no-soft-labels" in demo("--prompt", other, "--orders", 1).err


@pytest.mark.parametrize(("opening", "code"), [("Is it so good?", 0), ('"So good" is plain.', 1)])
def test_a_very_short_item_is_quoted_only_where_it_stands_by_itself(cli, server, opening, code):
    write_jsonl("own.jsonl", [{"uid": "1", "text": "so good", "counts": {"ironic": 1, "plain": 3}}])
    Path("mine.txt").write_text(opening + "\n{text}\n{options}")
    flags = ["--endpoint", server.url, "--gold", "own.jsonl", "--prompt", "mine.txt", "--dry-run"]
    assert cli("baseline", "llm", "--model", "m", *flags).code == code


def reasoned(request):
    tokens = ["A", " fits", ".", " Answer", ":", " A", "?", " No", ".\n", "Answer", ":"]
    steps = [*(step(token, {" C": 0.9}) for token in tokens), step(" B", beliefs(request)), step(".", {"C": 1})]
    return completion("".join(each["token"] for each in steps), steps=steps)


def test_with_reason_log_probabilities_are_read_at_the_last_answer(ask, cli, server):
    server.answer = reasoned
    assert ask("--reason", "--shots", 1, "--save", "kept").code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)
    assert server.requests[0]["max_tokens"] == 1000
    assert server.requests[0]["messages"][0]["content"].endswith('"Answer: X", where X is one letter.')
    np.testing.assert_allclose(dnli_baselines.load("kept").predict([("New.", "Text.")]), BELIEVED[:1])


def test_with_reason_samples_count_by_their_last_answer_unless_they_were_cut(ask, server):
    def answer(request):
        reply = completion("A. is out.\nAnswer: B", "Answer: B? No. **Answer:** C", "C", "Answer: A\nBut wait")
        reply["choices"][3]["finish_reason"] = "length"
        return reply

    server.answer = answer
    assert "Raise --max-tokens" in ask("--reason", "--readout", "sample", "--samples", 4, "--orders", 1).err
    np.testing.assert_allclose(read_probs("out.jsonl"), [[0, 1 / 3, 2 / 3]] * 4, atol=1e-12)


def test_with_reason_the_last_stated_shares_count(ask, server):
    server.answer = lambda request: completion("Perhaps A: 10%, B: 10%, C: 80%. No.\nAnswer: A: 60%, B: 30%, C: 10%")
    assert ask("--reason", "--readout", "stated", "--orders", 1).code == 0
    np.testing.assert_allclose(read_probs("out.jsonl"), BELIEVED)


def test_dev_examples_are_looked_up_in_the_data_dir(cli, server, real_data, monkeypatch):
    flags = ["--task", "chaosnli-m", "--split", "dev", "--shots", 1, "--orders", 1, "--save", "kept"]
    assert cli("baseline", "llm", "--model", "mock", "--endpoint", server.url, *flags).code == 0
    monkeypatch.delenv("DNLI_BENCH_DATA")
    open_fits("kept", data_dir=real_data).probs("chaosnli-m", [("New.", "Text.")])
    dev = dnli_bench.load_task("chaosnli-m", data_dir=real_data).dev
    assert blocks(server.requests[-1])[0][0] in dev.texts
