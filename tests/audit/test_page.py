import html
import json
import re
import shlex
from pathlib import Path

import pytest

from audit.made_up import planted, write_csv
from support import HOSTILE, write_jsonl


def test_the_report_on_a_table_with_its_own_columns_and_two_writers(cli):
    write_csv("data.csv", [[HOSTILE + row["WorkerId"], row["text"], row["label"]] for row in planted(writers=2)])
    result = cli("audit", "data.csv", "--annotator", "who", "--text", "body", "--label", "stars", "-o", "out")
    page = Path("out/audit.html").read_text()
    assert (page.count("<img"), "<script>" in page, "\x1b" in result.out, "[red]x[/red]" in result.out) == (
        3,
        False,
        False,
        True,
    )
    assert json.loads(Path("out/audit.json").read_text())["generalisation"]["multi"] == []


@pytest.mark.parametrize("name", ["audit.json", "audit.html"])
def test_only_an_earlier_audit_is_replaced(cli, name):
    command = ["audit", write_jsonl("data.jsonl", planted(writers=2)), "--experiment", "coverage", "-o", "out"]
    assert (cli(*command).code, cli(*command).code) == (0, 0)
    Path("out", name).write_text("mine")
    assert (cli(*command).code, Path("out", name).read_text()) == (1, "mine")


def shown_commands(folder):
    page = Path(folder, "audit.html").read_text()
    return [shlex.split(html.unescape(re.sub("<[^>]*>", "", block))) for block in re.findall("<pre>.*</pre>", page)]


@pytest.mark.parametrize("writers", [2, 6])
def test_the_remedy_runs_as_shown_each_time(cli, writers):
    write_csv("it's my data.csv", [[row["WorkerId"], row["text"], row["label"]] for row in planted(writers=writers)])
    flags = ["--annotator", "who", "--text", "body", "--label", "stars", "--experiment", "coverage"]
    for _ in range(2):
        assert cli("audit", "it's my data.csv", *flags, "-o", "my out").code == 0
        assert [(name, command, cli(command, *rest).code) for name, command, *rest in shown_commands("my out")] == [
            ("dnli-bench", "audit-split", 0),
            ("dnli-bench", "audit-overlap", 0),
        ]


def test_no_remedy_is_shown_that_would_fail(cli):
    Path("data.json").write_text(json.dumps({f"item{n}": row for n, row in enumerate(planted(writers=2))}))
    assert cli("audit", "data.json", "--experiment", "coverage", "-o", "out").code == 0
    assert (shown_commands("out"), "Use JSON Lines" in Path("out/audit.html").read_text()) == ([], True)


def test_the_page_leads_with_the_verdict_and_the_overlap_and_folds_what_is_unclear(cli):
    rows = [row | {"split": "test" if n % 10 == 0 else "train"} for n, row in enumerate(planted(writers=3))]
    rows += [{"WorkerId": "new", "text": "w1", "label": "no", "split": "test"}] * 4
    result = cli("audit", write_jsonl("data.jsonl", rows), "-o", "out", "--format", "json").json
    page = Path("out/audit.html").read_text()
    marks = [
        "<h2>Annotator bias found",
        "26 of the 30 examples in test",
        "<pre>",
        "gives its writer away",
        "<details>",
        "<table",
    ]
    assert [page.index(mark) for mark in marks] == sorted(page.index(mark) for mark in marks)
    folded = html.unescape(page[page.index("<details>") : page.index("</details>")])
    assert [finding["text"] in folded for finding in result["findings"]] == [not f["clear"] for f in result["findings"]]


def test_after_the_remedy_it_is_not_recommended_again(cli):
    assert cli("audit-split", write_jsonl("data.jsonl", planted(writers=6)), "-o", "parts").code == 0
    arguments = ["audit", *sorted(Path("parts").glob("*.jsonl")), "--experiment", "recognition", "-o", "out"]
    text, result = cli(*arguments).out, json.loads(Path("out/audit.json").read_text())
    assert (result["outcome"], result["remedy"], "share no writer" in text) == ("found", [], True)
    assert "audit-split" not in text + Path("out/audit.html").read_text() + result["verdict"]


def test_the_page_explains_a_term_before_it_uses_it_and_fits_a_phone(cli, visit):
    assert cli("audit", write_jsonl("data.jsonl", planted(shuffle=True, writers=7, each=10)), "-o", "out").code == 0
    page = visit("out/audit.html", width=360)
    before = page.inner_text("main").partition("Terms")[0]
    assert [term for term in ("F1", "points", "rank", "held", "shuffled", "interval") if term in before] == []
    assert page.eval_on_selector_all(".scroll", "tables => tables.every(t => t.scrollWidth <= t.clientWidth)")
