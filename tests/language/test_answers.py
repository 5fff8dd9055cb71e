import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from chat_server import completion
from dnli_bench import InputError
from support import LABELS, write_jsonl

WORDS = ["yes", "it is not possible to tell", "no"]


@pytest.fixture
def choice_in(shares_from):
    """Return the index of the answer that a sampled reply counts for, or None if it counts for none."""

    def choice(reply, answers="ABC", finish="stop", **options):
        if answers != "ABC":
            prompt = {"question": "{premise}", "answers": "words", "options": dict(zip(LABELS, answers, strict=True))}
            Path("words.toml").write_text(tomli_w.dumps(prompt))
            options["prompt"] = "words.toml"
        body = completion("Hm.", reply, finish=finish)  # were the first to end in its thought, the run would stop
        shares = shares_from(body, readout="sample", samples=2, invalid="uniform", **options)
        return int(shares.argmax()) if shares.max() > 0.5 else None

    return choice


@pytest.mark.parametrize(
    ("reply", "answers", "chosen"),
    [
        *(
            (reply, "ABC", 1)
            for reply in ("B", " B.\n", "**B**", "(B)", "Answer: B", "B. It might be", "B, since", "b")
        ),
        *(
            (reply, "ABC", None)
            for reply in ("", "A man is", "A or B", "A, B", "D", "Both", "<think>B", "B.A.", "Not A.")
        ),
        *((reply, "ABC", 1) for reply in (r"$\boxed{B}$", '{"answer": "B"}', "### Answer\nB")),
        ("A. is incorrect. B.", "ABC", None),
        ("Yes.", WORDS, 0),
        ("No, it cannot.", WORDS, 2),
        ("It is not possible to tell", WORDS, 1),
        *((reply, WORDS, None) for reply in ("Nobody knows", "No idea", "yes or no")),
        ("-1", ["-1", "0", "1"], 0),
        ("10", ["1", "2", "10"], 2),
        ("1.5", ["1", "2", "3"], None),
    ],
)
def test_a_reply_chooses_an_answer_only_if_it_plainly_does(choice_in, reply, answers, chosen):
    assert choice_in(reply, answers) == chosen


@pytest.mark.parametrize(
    "reply",
    [
        "A: 60%, B: 30%, C: 10%",
        '```json\n{"C": 0.1, "A": 0.6, "B": 0.3}\n```',
        "Of 100 people:\n- **A**: 60\n- **B**: 30\n- **C**: 10",
        "A. It is definitely true: 60%\nB. It might be true: 30%\nC. It is definitely false: 10%",
        "<think>A: 10%, B: 10%, C: 80%?</think>A - 60%, B - 30%, C - 10%",
        "A) 60% B) 30% C) 10%",
        "| Option | Share |\n| **A** | 60% |\n| **B** | 30% |\n| **C** | 10% |",
        "60% A, 30% B, 10% C",
        "60% A 30% B 10% C",
    ],
)
def test_stated_shares_are_read_by_name(shares_from, reply):
    np.testing.assert_allclose(shares_from(completion(reply), readout="stated"), [0.6, 0.3, 0.1])


@pytest.mark.parametrize(
    "reply",
    ["A: 60%, B: 40%", "A: 60%, B: 60%, C: 10%", "60, 30, 10", "A: 60, B: 30, C: 10. Or A: 50", "A: N%, B: N%, C: N%"],
)
def test_shares_that_are_incomplete_or_do_not_add_up_are_no_answer(shares_from, reply):
    with pytest.raises(InputError, match="--invalid uniform"):
        shares_from(completion(reply), readout="stated")


@pytest.mark.parametrize(
    ("reply", "answers", "chosen"),
    [
        ("A fails. Answer: A? No.\nAnswer: B", "ABC", 1),
        ("So…\n**Final answer:** **C**. This answer is safe.", "ABC", 2),
        ("<think>Answer: A</think> So the answer is (B).", "ABC", 1),
        (r"Answer: $\boxed{A}$", "ABC", 0),
        (" B.", "ABC", 1),
        ("It has no dog. Answer: No", WORDS, 2),
        ("A. is wrong, since it has no dog", "ABC", None),
        ("Answer: A\nOn second thought, answer: unclear", "ABC", None),
        ("Answer: A or B", "ABC", None),
        ("<think>Answer: A", "ABC", None),
    ],
)
def test_only_the_last_answer_of_a_reasoned_reply_counts(choice_in, reply, answers, chosen):
    assert choice_in(reply, answers, reason=True) == chosen
    assert choice_in(reply, answers, finish="length", reason=True) is None


@given(st.text(), st.sampled_from(range(3)))
def test_no_reasoning_changes_the_answer_that_follows_it(choice_in, reasoning, chosen):
    assert choice_in(f"Well: {reasoning}\nAnswer: {'ABC'[chosen]}", reason=True) == chosen


@pytest.mark.parametrize("labels", range(2, 7))
def test_by_default_every_label_takes_every_position_equally_often(ask, server, labels):
    write_jsonl("gold.jsonl", [{"uid": "1", "text": "So.", "counts": dict.fromkeys("uvwxyz"[:labels], 1)}])
    server.answer = lambda request: completion("A")
    assert ask("--readout", "sample", "--samples", 1, "--gold-labels", ",".join("uvwxyz"[:labels])).code == 0
    orders = ["".join(re.findall(r"(?m)^[A-F]\. (.)$", each["messages"][0]["content"])) for each in server.requests]
    places = Counter(pair for order in orders for pair in enumerate(order))
    assert (len(places), len(set(places.values())), orders[0]) == (labels**2, 1, "uvwxyz"[:labels])
    assert len(set(orders)) == len(orders) <= 6


@given(st.text(), st.text())
def test_an_items_text_adds_no_line_and_fills_no_placeholder(shares_from, server, premise, hypothesis):
    shares_from(completion("A"), (f"{premise} {{hypothesis}}", f"So {hypothesis}"), readout="sample", samples=1)
    lines = server.requests[-1]["messages"][0]["content"].splitlines()
    assert (len(lines), lines[0].endswith("{hypothesis}")) == (7, True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('question = "{uid} {text} {options}"', "{uid}"),
        ('question = "{text.__class__} {options}"', "no placeholder"),
        ('question = "{text} { {options}"', "brace"),
        ('question = "{text}"', "no {options}"),
        ('question = "{options}"', "none of the item's texts"),
        ('questoin = "{text}"', "no key"),
        ('question = "{text} {options}"\n[options]\nyes = ""', "is empty"),
        ("question = 3", "in quotes"),
    ],
)
def test_a_faulty_prompt_is_explained(ask, text, said):
    Path("mine.toml").write_text(text)
    result = ask("--prompt", "mine.toml")
    assert (result.code, "mine.toml" in result.err, said in result.err) == (1, True, True)


def test_a_printed_prompt_is_the_built_in_one_also_as_windows_saves_it(ask, cli, server):
    Path("mine.toml").write_bytes(cli("prompt", "nli").out.replace("\n", "\r\n").encode("utf-16"))
    assert (ask("--orders", 1).code, ask("--orders", 1, "--prompt", "mine.toml").code) == (0, 0)
    assert len(server.requests) == 4  # the second run's prompts are the same, and so are in the cache
