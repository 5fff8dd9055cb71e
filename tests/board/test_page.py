from pathlib import Path

import pytest

import dnli_bench
from support import HOSTILE, in_view, write_jsonl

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
    return page.locator(f"{TABLE} h3").text_content(), page.locator(f"{TABLE} .entry th a").all_inner_texts()


def test_a_shared_address_opens_the_same_view(board, visit):
    page = visit(PAGE)
    assert view(page) == ("ChaosNLI-M: no-soft-labels", [LONG])
    page.focus("#task")
    page.keyboard.type("PK")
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
    assert view(page) == ("UNLI: dev-soft-labels", ["tuned"])
    page.select_option("#track", "extra-soft-labels")
    assert page.get_by_role("status").is_visible()
    assert "Trained on UNLI" in page.locator(f"{TABLE} tr.paper").inner_text()
    assert view(visit(PAGE, "?task=<b>&track=x&sort=y&order=z"))[0] == "ChaosNLI-M: no-soft-labels"


def test_a_phone_shows_the_task_and_the_best_result_first_and_keeps_names_in_view(board, visit):
    page = visit(PAGE, width=360, height=640)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for part in ("#intro", "#example", "#standing"):
        assert in_view(page.locator(part), down_to=640), part
    assert page.locator("#standing th").all_inner_texts() == ["Human", LONG, "Chance", "The paper's best"]
    lengths = [bar.bounding_box()["width"] for bar in page.locator("#standing .bar span").all()]
    assert lengths[0] / lengths[3] == pytest.approx(0.0695 / 0.2725, abs=0.01)

    page = visit(PAGE, "?task=chaosnli-m", width=360, height=640)
    row = page.locator(f"{TABLE} tr.first")
    for cell in (row.locator("th"), row.locator(".number").first, row.locator(".chart"), page.locator(f"{TABLE} .key")):
        assert in_view(cell, down_to=640)
    assert row.locator("line.human").bounding_box()["x"] < row.locator(".range").bounding_box()["x"]
    page.locator(f"{TABLE} .scroll").evaluate("table => table.scrollLeft = 1000")
    assert in_view(row.locator("th")) and in_view(row.locator(".runs"))


def test_the_page_follows_the_colour_scheme_shows_text_as_text_and_needs_no_script(board, visit):
    light, dark = visit(PAGE, "?task=pk2019"), visit(PAGE, color_scheme="dark")
    assert len({page.evaluate("getComputedStyle(document.body).backgroundColor") for page in (light, dark)}) == 2
    light.get_by_role("link", name="a-worst").click()
    assert "<script>alert(1)</script> [red]x[/red]" in light.inner_text("#entry-a-worst")
    assert view(light)[0] == "PK2019: no-soft-labels"
    assert visit(PAGE, java_script_enabled=False).locator(TABLE).count() == 4
    assert all(f'<h2 id="{part}">' in Path(PAGE).read_text() for part in ("submit", "cite"))
