import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support import HOSTILE


@pytest.fixture
def page(cli, enter, lacking):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        lacking("neither chromium nor google-chrome is on PATH")
    enter("a-worst", "--description", HOSTILE, noise=2)
    enter("b-best", noise=0.5, tasks=("pk2019", "chaosnli-m"))
    enter("c-middle", seeds=(0, 1))
    enter("tuned", track="dev-soft-labels")
    assert cli("leaderboard").code == 0
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: events.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda found: events.append(found))
        address = Path("leaderboard/index.html").resolve().as_uri()
        page.goto(address)
        yield page
        assert events == [address]


def test_sorting_and_filtering_by_keyboard(page):
    page.keyboard.press("Tab")
    page.keyboard.type("PK")
    page.keyboard.press("Tab")
    page.keyboard.type("no")
    assert page.locator("section:visible h2").all_inner_texts() == ["PK2019: no-soft-labels"]
    names = page.locator("section:visible tbody th")
    assert names.all_inner_texts() == ["b-best", "c-middle", "a-worst"]
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert names.all_inner_texts() == ["a-worst", "b-best", "c-middle"]
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    page.keyboard.press("Space")
    assert names.all_inner_texts() == ["a-worst", "c-middle", "b-best"]
    page.select_option("#track", "open")
    assert page.get_by_role("status").is_visible()


def test_the_page_fits_a_phone_follows_the_colour_scheme_and_shows_text_as_text(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert "<script>alert(1)</script> [red]x[/red]" in page.inner_text("main")
    chart = page.locator("[data-task=chaosnli-m] tbody svg")
    assert chart.locator(".human").bounding_box()["x"] < chart.locator(".range").bounding_box()["x"]
