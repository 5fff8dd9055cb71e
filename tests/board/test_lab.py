"""A board of a lab's own tasks."""

import html
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import entropy

import dnli_bench
from support import read_jsonl, snapshot, write_jsonl

PAGES = ("leaderboard/README.md", "leaderboard/index.html")


@pytest.fixture
def lab(cli):
    """Write a task file with a few votes an item, and return each item's true distribution."""

    def call(name, labels=("plain", "ironic"), *flags, items=90, votes=3, has_texts=True):
        rng = np.random.default_rng(0)
        truth = rng.dirichlet([1] * len(labels), items)
        rows = [
            {"uid": f"{name}-{n:04}", "counts": dict(zip(labels, counts, strict=True))}
            | ({"text": f"A confidential remark, number {n}"} if has_texts else {})
            for n, counts in enumerate(rng.multinomial(votes, truth).tolist())
        ]
        gold = write_jsonl(f"gold/{name}.jsonl", rows)
        result = cli("tasks", "new", name, "--gold", gold, "--gold-labels", ",".join(labels), *flags)
        assert result.code == 0, result.err
        return truth

    return call


def enter(cli, name, task, probs):
    gold = dnli_bench.load_task(f"{task}.toml")
    rows = [dict(zip(gold.labels, row, strict=True)) for row in np.asarray(probs).tolist()]
    run = write_jsonl("run.jsonl", [{"uid": uid, "probs": row} for uid, row in zip(gold.full.uids, rows, strict=True)])
    result = cli("submit", run, "--name", name, "--track", "no-soft-labels", "--task", f"{task}.toml")
    assert result.code == 0, result.err


def built(cli, *flags):
    result = cli("leaderboard", *flags)
    assert result.code == 0, result.err
    return json.loads(Path("leaderboard/results.json").read_text(encoding="utf-8"))


def prose():
    """The words of the Markdown and of the page."""
    markdown, page = (Path(name).read_text(encoding="utf-8") for name in PAGES)
    return markdown, html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", "", page))


def test_a_board_opens_before_its_first_entry_with_its_labels_and_references(cli, lab, visit):
    lab("irony")
    lab("stars", ("low", "mid", "high"), "--ordinal")
    board = built(cli, "--task", "irony.toml", "--task", "stars.toml")
    kl = entropy(dnli_bench.load_task("irony.toml").test.human, [0.5, 0.5], axis=1).mean()
    assert (board["entries"], board["references"]["irony"]["chance"]["kl"]["value"]) == ([], round(kl, 4))
    for text in prose():
        assert '"plain" and "ironic"' in text and 'from the lowest, are "low", "mid" and "high"' in text
        assert not re.search("Best entry|best entry|Variants|Slices|Parameters\\.", text)
    page = visit(PAGES[1], width=360, height=640)
    page.select_option("#task", "stars")
    rows = page.locator("section[data-task]:visible tbody th").all_inner_texts()
    assert sorted(row.partition("\n")[0] for row in rows) == ["Chance", "Vote noise"]
    assert page.get_by_role("status").is_visible() and page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_steps_on_a_labs_board_make_an_entry(cli, lab):
    lab("irony", ("plain", "it's <ironic>"), has_texts=False)
    lab("stars", ("1", "2", "3"), "--ordinal")
    built(cli, "--task", "irony.toml,stars.toml")
    export, lines, submit = map(html.unescape, re.findall(r"(?s)<pre>(.*?)</pre>", Path(PAGES[1]).read_text()))
    assert cli(*shlex.split(export)[1:]).code == 0
    example = {row["task"]: row for row in map(json.loads, lines.splitlines())}
    write_jsonl("run.jsonl", [example[item["task"]] | {"uid": item["uid"]} for item in read_jsonl("inputs.jsonl")])
    assert [cli(*shlex.split(line)[1:]).code for line in submit.splitlines()] == [0, 0]
    assert list(built(cli)["entries"][0]["tasks"]) == ["irony", "stars"]


def test_a_board_keeps_its_tasks_and_title_wherever_it_is_rebuilt(cli, lab, monkeypatch):
    enter(cli, "mine", "irony", lab("irony"))
    lab("stars", ("1", "2", "3"))
    built(cli, "--task", "irony.toml", "--title", "Ours")
    assert list(built(cli, "--task", "stars.toml")["references"]) == ["irony", "stars"]
    before = snapshot("leaderboard")
    for flags in ([], ["--task", "stars.toml"]):
        assert (built(cli, *flags)["about"]["title"], snapshot("leaderboard")) == ("Ours", before)
    assert cli("leaderboard", "--against", "submissions").code == 0
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("gold")
        assert cli("leaderboard", "--out", "../leaderboard", "--submissions", "../submissions", "--check").code == 0
        assert cli("leaderboard", "--out", "../leaderboard").code == 1  # which would empty the board
    assert snapshot("leaderboard") == before

    Path("stars.toml").unlink()
    refused = cli("leaderboard")
    assert (refused.code, "board.toml" in refused.err, "stars.toml" in refused.err) == (1, True, True)
    Path("leaderboard/board.toml").write_text('tasks = ["../irony.toml"]')
    assert list(built(cli)["references"]) == ["irony"]


@pytest.mark.parametrize(
    "content", ["tasks = 3", "tasks = [3]", "colour = 1", 'repository = "javascript:x"', "tasks ="]
)
def test_bad_settings_are_refused_and_left_as_they_are(cli, lab, content):
    lab("irony")
    Path("leaderboard").mkdir()
    (path := Path("leaderboard/board.toml")).write_text(content)
    refused = cli("leaderboard", "--task", "irony.toml")
    assert (refused.code, str(path) in refused.err, snapshot("leaderboard")) == (1, True, {path: content.encode()})


def test_on_three_votes_the_true_distribution_ranks_above_an_overconfident_system(cli, lab):
    truth = lab("irony", ("a", "b", "c"), items=600)
    enter(cli, "true", "irony", truth)
    enter(cli, "sure", "irony", truth**2 / (truth**2).sum(axis=1, keepdims=True))
    board = built(cli, "--task", "irony.toml")
    sure, true = (entry["tasks"]["irony"] for entry in board["entries"])
    assert sure["metrics"]["jsd"]["value"] < true["metrics"]["jsd"]["value"]
    assert (true["rank"], sure["rank"], "**Best entry:** [true]" in prose()[0]) == (1, 2, True)
    noise = board["references"]["irony"]["vote_noise"]
    assert noise == pytest.approx({key: figure["value"] for key, figure in true["metrics"].items()}, rel=0.1)


@pytest.mark.parametrize(("items", "votes"), [(12, 3), (30, 3), (90, 1)])
def test_a_board_explains_only_what_it_shows(cli, lab, items, votes):
    enter(cli, "mine", "irony", 0.2 * lab("irony", items=items, votes=votes, has_texts=False) + 0.4)
    board = built(cli, "--task", "irony.toml")
    for text in prose():
        assert ("too narrow" in text) == (items < 30)
        assert ("Slices." in text) == ("Majority: " in text) == (items == 90)
        assert ("Vote noise" in text) == (board["references"]["irony"]["vote_noise"] is not None) == (votes > 1)
        assert not re.search("Which model|Wasserstein|Pearson|Human|100 dev|gold labels are public", text)


def test_where_the_id_is_the_text_no_entry_or_board_holds_a_text(cli):
    texts = [f"A confidential remark, number {n}" for n in range(90)]
    rows = [{"text": text, "vote": "ab"[(n + at) % 3 == 0]} for n, text in enumerate(texts) for at in range(4)]
    columns = ["--gold-columns", "item=text,vote=vote"]
    assert cli("tasks", "new", "private", "--gold", write_jsonl("gold.jsonl", rows), *columns).code == 0
    task = ["--task", "private.toml"]
    assert cli("baseline", "chance", *task, "-o", "by-digest.jsonl").code == 0
    write_jsonl("by-text.jsonl", [{"uid": text, "probs": {"a": 0.7, "b": 0.3}} for text in texts])
    write_jsonl("by-text.meta.json", [{"warnings": [f'"{texts[0]}" was cut']}])
    for name in ("by-digest", "by-text"):
        result = cli("submit", f"{name}.jsonl", "--name", name, "--track", "no-soft-labels", *task)
        assert result.code == 0, result.err
    assert built(cli, *task)["entries"][0]["tasks"]["private"]["slices"]
    Path("none").mkdir()
    written = [*snapshot("submissions").values(), *snapshot("leaderboard").values()]
    assert not any(b"confidential" in content for content in written)
    assert "confidential" not in cli("leaderboard", "--against", "none").out


def test_the_review_refuses_a_predictor_whose_examples_are_items_of_the_gold(cli):
    rows = [{"uid": f"i{n}", "text": f"Nº {n}", "counts": {"a": 1 + n % 3, "b": 2}} for n in range(40)]
    assert cli("tasks", "new", "short", "--gold", write_jsonl("gold.jsonl", rows)).code == 0
    enter(cli, "mine", "short", [[0.6, 0.4]] * 40)
    Path("none").mkdir()
    for text, code in (("Nº 41", 0), ("Nº 7", 1)):
        model = {"examples": {"drawn": [{"texts": [text], "label": 0}]}}
        write_jsonl("submissions/mine/predictor.json", [{"obstacle": None, "tasks": {"short": {"model": model}}}])
        result = cli("leaderboard", "--task", "short.toml", "--against", "none")
        assert (result.code, text in result.out + result.err) == (code, False)


def test_the_board_and_tables_need_only_the_light_install(cli, lab):
    truth = lab("irony")
    enter(cli, "first", "irony", truth)
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "pyarrow", "scipy", "sklearn", "torch", "openai"]))
from dnli_bench.cli.app import run
for command in sys.argv[1:]:
    assert run([*command.split(), "--task", "irony.toml"]) == 0, command
"""
    commands = ["submit run.jsonl --name first --track open --force", "leaderboard", "table run.jsonl --format latex"]
    done = subprocess.run([sys.executable, "-c", script, *commands], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
