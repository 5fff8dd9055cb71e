"""Every command in the manual is run. Those that show their output run on the real data and models."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

import tiny
from chat_server import ChatServer, first_token
from made_up_votes import long_rows, write_rows
from support import ROOT, noisy_rows, write_jsonl

PAGES = [ROOT / "README.md", *(page for page in sorted((ROOT / "docs").glob("*.md")) if page.name != "api.md")]
NUMBER = re.compile(r"(?<![\w.:])[-+]?\d+(?:\.\d+)?(?![\w.])")
RUN_ELSEWHERE = {
    "pip install": "scripts/check_install.sh",
    "make demo": "scripts/check_install.sh runs `dnli-bench demo`",
    "make test": ".ci/run",
}
MINILM = "cross-encoder/nli-MiniLM2-L6-H768"
QUICKER = {"audit openbookqa": ["--experiment", "coverage"]}


def commands_in(page):
    """Return a page's commands in their order: the lines of its sh blocks, and those within sentences.

    The indented steps of submitting.md are run by tests/board/test_pull_request.py.
    """
    found = []
    for block, inline in re.findall(r"(?ms)^```sh\n(.*?)^```|`(dnli-bench [^`]+)`", page.read_text(encoding="utf-8")):
        lines = [shlex.split(line, comments=True) for line in (block or inline).splitlines()]
        found += [[*words, "--help"] if inline and len(words) == 2 else words for words in lines if words]
    return found


def write_inputs(page):
    """Write the files that the manual names, and tiny networks in folders that take the hub's names."""
    rows = long_rows(labels={"surely": "plain", "never": "ironic"})
    write_rows([{"item": row.pop("item_id"), **row} for row in rows])
    people = dict.fromkeys(row["annotator"] for row in rows)
    write_rows([{"id": who, "gender": "fm"[n % 2], "age": 30 + n} for n, who in enumerate(people)], "people.csv")
    for seed, name in enumerate(["run", "other", "runs/softmax.seed0", "runs/softmax.seed1"]):
        write_jsonl(f"{name}.jsonl", noisy_rows("chaosnli-m", seed))
    pairs = tiny.pairs(400, seed=0)
    write_rows(pairs[:3], "pairs.csv")
    code = {"neutral": 0, "contradiction": 1, "entailment": 2}
    write_rows(
        [{"a": row["premise"], "b": row["hypothesis"], "y": code[row["label"]]} for row in pairs[:40]], "mine.csv"
    )
    reviews = [{"worker": f"w{n % 9}", "review": row["premise"], "stars": n % 2} for n, row in enumerate(pairs[:60])]
    write_rows(reviews, "reviews.csv")
    write_jsonl("mine.jsonl", [row | {"annotator": f"w{n % 20}"} for n, row in enumerate(pairs)])
    tiny.save_model("intfloat/e5-small-v2", "bert", head=None)
    tiny.save_model("FacebookAI/roberta-large-mnli")
    if page.name not in ("predictors.md", "submitting.md"):  # a built-in predictor and `verify` need the hub's own
        tiny.save_model(MINILM)
        rng, beliefs = random.Random(0), tiny.stock(MINILM, [(row["premise"], row["hypothesis"]) for row in pairs])
        labelled = [
            row | {"label": rng.choices(tiny.LABELS, 9**each)[0]} for row, each in zip(pairs, beliefs, strict=True)
        ]
        write_jsonl("corpora/vania2020/base_wiki_train.jsonl", labelled)


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.name)
def test_a_pages_commands_run(cli, made_up_gold, real_data, lacking, page):
    write_inputs(page)
    with ChatServer() as server:
        server.answer = lambda request: first_token({"A": 0.6, "B": 0.3, "C": 0.1})
        for program, *words in commands_in(page):
            if program != "dnli-bench":
                assert f"{program} {words[0]}" in RUN_ELSEWHERE
                continue
            words = words[: words.index(">")] if ">" in words else words
            local = {"http://localhost:11434/v1": server.url, "llm:google/flan-t5-large": "llm:google/flan-t5-small"}
            result = cli(*(local.get(word, word) for word in words), *QUICKER.get(" ".join(words[:2]), []))
            if result.code == 3:
                lacking(result.err)
            assert result.code == 0, f"{words}: {result.err}"


def steps_in(page):
    """Return each command of a page's console blocks, with the lines that the page shows for it."""
    blocks = re.findall(r"(?s)```console\n(.*?)```", page.read_text(encoding="utf-8"))
    steps = [step.splitlines() for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    return [(shlex.split(command), shown) for command, *shown in steps]


def is_shown_as(line, shown, is_near):
    """Whether a printed line begins with the words that are shown, and has figures near theirs."""
    shown = shown.removesuffix("…")
    words, shown_words = (" ".join(NUMBER.sub("#", text).split()) for text in (line, shown))
    figures = zip(NUMBER.findall(line), NUMBER.findall(shown), strict=False)
    return words.startswith(shown_words) and all(is_near(float(each), expected) for each, expected in figures)


def to_the_last_digit(figure, shown):
    decimals = len(shown.partition(".")[2])
    return figure == pytest.approx(float(shown), abs=max(0.001, 1.5 * 10**-decimals) if decimals else 0)


def as_on_another_processor(figure, shown):
    """Training amplifies differences in rounding."""
    return figure == pytest.approx(float(shown), rel=0.1, abs=0.04 if "." in shown else 2)


def check_steps(cli, lacking, steps):
    is_near = to_the_last_digit
    for (program, *words), shown in steps:
        assert program == "dnli-bench"
        result = cli(*words)
        if result.code == 3:
            lacking(result.err)
        is_near = as_on_another_processor if words[0] == "train" else is_near
        printed = (result.err + result.out).splitlines()
        assert result.code == any(line.startswith("error:") for line in shown), result.err
        assert [each for each in shown if not any(is_shown_as(line, each, is_near) for line in printed)] == [], printed


def test_the_readme_shows_what_is_printed(cli, real_data, lacking, monkeypatch):
    monkeypatch.chdir(ROOT)
    check_steps(cli, lacking, steps_in(ROOT / "README.md"))


def test_the_tutorial_shows_what_is_printed(cli, shared, lacking, monkeypatch):
    # The page's figures are from float32.
    monkeypatch.setattr("dnli_baselines.engine.devices.has_bfloat16", lambda device: False)
    (download, _), *steps = steps_in(ROOT / "docs/tutorial.md")
    shutil.copyfile(shared / "corpora/crowd" / download[-1].rpartition("/")[2], download[-2])
    check_steps(cli, lacking, steps)
    assert json.loads(Path("model/predictor.json").read_text())["tasks"].keys() == {"rte"}


def test_no_other_page_shows_output():
    assert [page.name for page in PAGES if steps_in(page)] == ["README.md", "tutorial.md"]
