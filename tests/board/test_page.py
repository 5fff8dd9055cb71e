import json
import re
from pathlib import Path

import pytest

import dnli_bench
from support import HOSTILE, LABELS, ROOT, in_view, write_jsonl

PAGE = "leaderboard/index.html"
LONG = "b_best_" + "x" * 50
TABLE = "section[data-task]:visible"


@pytest.fixture
def board(cli, enter):
    enter("a-worst", "--description", HOSTILE, noise=2)
    enter(LONG, noise=0.5, tasks=("pk2019", "chaosnli-m"))
    enter("c-middle", seeds=(0, 1))
    enter("tuned", track="dev-soft-labels", tasks=("pk2019", "unli"))
    gold = dnli_bench.load_task("pk2019").test
    write_jsonl("gold.jsonl", [{"uid": uid, "probs": p} for uid, p in zip(gold.uids, gold.human.tolist(), strict=True)])
    assert cli("submit", "gold.jsonl", "--name", "0-copy", "--track", "no-soft-labels").code == 0
    assert cli("leaderboard").code == 0


def view(page):
    """The one table on show, and its entries in order."""
    return page.locator(f"{TABLE} h3").text_content(), page.locator(f"{TABLE} .entry:visible th a").all_inner_texts()


def test_a_shared_address_opens_the_same_view(board, visit):
    page = visit(PAGE)
    assert view(page) == ("ChaosNLI-M: All ranked tracks", [LONG])
    page.focus("#task")
    page.keyboard.type("PK")
    assert {"tuned", "c-middle"} < set(view(page)[1])
    page.select_option("#track", "no-soft-labels")
    assert view(page) == ("PK2019: no-soft-labels", [LONG, "c-middle", "a-worst", "0-copy"])
    for column, first, second in [
        ("System", ["a-worst", LONG, "c-middle"], ["c-middle", LONG, "a-worst"]),
        ("KL", [LONG, "c-middle", "a-worst"], ["a-worst", "c-middle", LONG]),
        ("Accuracy", [LONG, "c-middle", "a-worst"], ["a-worst", "c-middle", LONG]),
    ]:
        for names in (first, second):
            page.get_by_role("button", name=column).press("Enter")
            assert view(page)[1] == [*names, "0-copy"]
    query = "?" + page.url.partition("?")[2]
    assert query == "?task=pk2019&track=no-soft-labels&sort=accuracy&order=ascending"
    shared = visit(PAGE, query, width=360, height=640)
    assert view(shared) == view(page)
    assert in_view(shared.locator("#task"), down_to=640)
    page.go_back()
    assert view(page)[1][0] == LONG

    page.select_option("#task", "unli")
    assert view(page) == ("UNLI: All ranked tracks", ["tuned"])
    page.select_option("#track", "extra-soft-labels")
    assert page.get_by_role("status").is_visible()
    assert "Trained on UNLI" in page.locator(f"{TABLE} tr.paper:visible").inner_text()
    assert view(visit(PAGE, "?task=<b>&track=x&sort=y&order=z"))[0] == "ChaosNLI-M: All ranked tracks"


def test_a_phone_shows_the_task_and_the_best_result_first_and_keeps_names_in_view(board, visit):
    page = visit(PAGE, width=360, height=640)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for part in ("#intro", "#example", "#standing"):
        assert in_view(page.locator(part), down_to=640), part
    assert page.locator("#standing th").all_inner_texts() == ["Human", LONG, "The paper's best", "Chance"]
    lengths = [bar.bounding_box()["width"] for bar in page.locator("#standing .bar span").all()]
    assert lengths[0] / lengths[2] == pytest.approx(0.0695 / 0.1969, abs=0.01)

    page = visit(PAGE, "?task=chaosnli-m", width=360, height=640)
    row = page.locator(f"{TABLE} tr.first")
    for cell in (row.locator("th"), row.locator(".number").first, row.locator(".chart"), page.locator(f"{TABLE} .key")):
        assert in_view(cell, down_to=640)
    assert row.locator("line.human").bounding_box()["x"] < row.locator(".range").bounding_box()["x"]
    for column in ("kl", "accuracy", "parameters", "track", "runs"):
        page.select_option("#sort", column)
        assert page.locator(f"{TABLE} th[aria-sort]").get_attribute("data-key") == column
        assert in_view(row.locator("th")) and in_view(row.locator(".sorted")), column


def test_the_page_follows_the_colour_scheme_shows_text_as_text_and_needs_no_script(board, visit):
    light, dark = visit(PAGE, "?task=pk2019"), visit(PAGE, color_scheme="dark")
    assert len({page.evaluate("getComputedStyle(document.body).backgroundColor") for page in (light, dark)}) == 2
    light.locator(TABLE).get_by_role("link", name="a-worst").click()
    assert "<script>alert(1)</script> [red]x[/red]" in light.inner_text("#entry-a-worst")
    assert view(light)[0] == "PK2019: All ranked tracks"
    assert visit(PAGE, java_script_enabled=False).locator(TABLE).count() == 3
    assert all(f'<h2 id="{part}">' in Path(PAGE).read_text() for part in ("submit", "cite"))


def test_back_undoes_each_press_of_a_key_even_on_the_column_that_the_page_opens_with(board, visit):
    page = visit(PAGE, "?task=pk2019")
    before = view(page)
    page.get_by_role("button", name="JSD").press("Enter")
    assert view(page) != before
    page.go_back()
    assert view(page) == before


def test_the_papers_best_is_its_best_on_the_sorted_metric(cli, enter, visit):
    enter("mine", tasks=("chaosnli-m",))
    assert cli("leaderboard").code == 0
    page = visit(PAGE)
    for query, method in {
        "sort=jsd": "Distillation",
        "sort=kl": "Re-calibration",
        "sort=name": "Distillation",
        "track=no-soft-labels": "MC dropout",
        "track=no-soft-labels&sort=accuracy": "Softmax, mean of 10 seeds",
    }.items():
        page.goto(f"{Path(PAGE).resolve().as_uri()}?task=chaosnli-m&{query}")
        assert page.locator(f"{TABLE} tr.paper:visible small").all_inner_texts() == [method]


def test_variants_fold_behind_their_familys_best_and_size_sorts_and_is_plotted(cli, enter, visit):
    ann = ("--author", "Ann", "--family", "f")
    enter("big", *ann, "--parameters", "900", "--title", "Big <b>one</b>", noise=0.5, track="dev-soft-labels")
    enter("ablation", *ann, "--parameters", "80", noise=1)
    enter("other", "--author", "Bob", "--family", "f", "--parameters", "100", noise=2)
    uids = dnli_bench.load_task("pk2019").test.uids
    write_jsonl("even.jsonl", [{"uid": uid, "probs": dict.fromkeys(LABELS, 1 / 3)} for uid in uids])
    assert cli("submit", "even.jsonl", "--name", "even", "--track", "no-soft-labels").code == 0
    assert cli("leaderboard").code == 0
    page = visit(PAGE)
    assert view(page)[1] == ["Big <b>one</b>", "other"]
    assert page.locator(f"{TABLE} table a[href='#entry-even']").all_inner_texts() == ["Chance"]
    page.get_by_role("checkbox", name="Show 1 variant").check()
    page.get_by_role("button", name="Parameters").click()
    assert view(page)[1] == ["ablation", "other", "Big <b>one</b>"]
    assert view(visit(PAGE, "?track=no-soft-labels"))[1] == ["ablation", "other"]

    assert page.locator(f"{TABLE} figcaption a").all_inner_texts() == ["Big <b>one</b>", "ablation"]
    big, small, worst = (
        page.locator(f"{TABLE} .sizes a[href='#entry-{name}'] circle").bounding_box()
        for name in ("big", "ablation", "other")
    )
    assert small["x"] < worst["x"] < big["x"] and worst["y"] < small["y"] < big["y"]


def test_the_projects_page_has_no_dead_link_and_copies_the_line_that_runs_its_best_predictor(visit):
    page = visit(ROOT / PAGE, permissions=["clipboard-read", "clipboard-write"])
    ids = page.eval_on_selector_all("[id]", "found => found.map(each => '#' + each.id)")
    links = set(page.eval_on_selector_all("[href]", "found => found.map(each => each.getAttribute('href'))"))
    local = {link for link in links if not re.match("https://|data:", link)}
    assert local - set(ids) == {"results.json"}
    assert "https://huggingface.co/cross-encoder/nli-MiniLM2-L6-H768" in links
    entries = json.loads((ROOT / "leaderboard/results.json").read_text(encoding="utf-8"))["entries"]
    ready = [each for each in entries if (ROOT / "submissions" / each["name"] / "predictor.json").exists()]
    on_m = {e["name"]: e["tasks"]["chaosnli-m"]["metrics"]["jsd"]["value"] for e in ready if "chaosnli-m" in e["tasks"]}
    page.locator(".pick + .copy button").first.click()
    page.get_by_role("button", name="Copied").wait_for()
    assert f"--predictor submissions/{min(on_m, key=on_m.get)} " in page.evaluate("navigator.clipboard.readText()")
