from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnli_baselines.llm.answers import Reply, chosen_answer, chosen_start, stated_shares
from dnli_baselines.llm.prompt import load_prompt
from dnli_bench import InputError
from dnli_bench.data.task import PAIR, Inputs
from support import LABELS

WORDS = ["yes", "it is not possible to tell", "no"]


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
        ("1.5", ["1", "2"], None),
    ],
)
def test_a_reply_chooses_an_answer_only_if_it_plainly_does(reply, answers, chosen):
    assert chosen_answer(reply, list(answers)) == chosen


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
def test_stated_shares_are_read_by_name(reply):
    np.testing.assert_allclose(stated_shares(reply, list("ABC")), [0.6, 0.3, 0.1])


@pytest.mark.parametrize(
    "reply",
    ["A: 60%, B: 40%", "A: 60%, B: 60%, C: 10%", "60, 30, 10", "A: 60, B: 30, C: 10. Or A: 50", "A: N%, B: N%, C: N%"],
)
def test_shares_that_are_incomplete_or_do_not_add_up_are_no_answer(reply):
    assert stated_shares(reply, list("ABC")) is None


@pytest.mark.parametrize(
    ("reply", "answers", "rest"),
    [
        ("A fails. Answer: A? No.\nAnswer: B", "ABC", "B"),
        ("So…\n**Final answer:** **C**. This answer is safe.", "ABC", "C**. This answer is safe."),
        ("<think>Answer: A</think> So the answer is (B).", "ABC", "B)."),
        (r"Answer: $\boxed{A}$", "ABC", "A}$"),
        (" B.", "ABC", "B."),
        ("It has no dog. Answer: No", WORDS, "No"),
        ("A. is wrong, since it has no dog", "ABC", None),
        ("Answer: A\nOn second thought, answer: unclear", "ABC", None),
        ("Answer: A or B", "ABC", None),
        ("<think>Answer: A", "ABC", None),
    ],
)
def test_only_the_last_answer_of_a_reasoned_reply_counts(reply, answers, rest):
    start = chosen_start(Reply(reply), list(answers))
    assert (None if start is None else reply[start:]) == rest
    assert chosen_start(Reply(reply, is_cut=True), list(answers)) is None


@given(st.text(), st.sampled_from("ABC"))
def test_no_reasoning_changes_the_answer_that_follows_it(reasoning, letter):
    reply = f"Well: {reasoning}\nAnswer: {letter}"
    assert chosen_start(Reply(reply), list("ABC")) == len(reply) - 1


@given(st.integers(2, 6))
def test_by_default_every_label_takes_every_position_equally_often(labels):
    orders = load_prompt("pair").orders(labels, None)
    places = Counter(pair for order in orders for pair in enumerate(order))
    assert (len(places), len(set(places.values())), orders[0]) == (labels**2, 1, tuple(range(labels)))
    assert len(set(orders)) == len(orders) <= 6


@given(st.text(min_size=1), st.text(min_size=1))
def test_an_items_text_adds_no_line_and_fills_no_placeholder(premise, hypothesis):
    texts = ((f"{premise} {{hypothesis}}", hypothesis),)
    lines = load_prompt("nli").chats(Inputs(LABELS, PAIR, texts), [(0, 1, 2)], stated=False)[0].user.splitlines()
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
def test_a_faulty_prompt_is_explained(text, said):
    Path("mine.toml").write_text(text)
    with pytest.raises(InputError, match=said):
        load_prompt("mine.toml")


def test_a_printed_prompt_is_the_built_in_one_also_as_windows_saves_it(cli):
    Path("mine.toml").write_bytes(cli("prompt", "nli").out.replace("\n", "\r\n").encode("utf-16"))
    assert load_prompt("mine.toml").spec() == load_prompt("nli").spec() | {"name": "mine.toml"}
