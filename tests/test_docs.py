import functools
import re
import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support import ROOT, check_headline

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@functools.cache
def anchors_of(page):
    """Return the anchors that GitHub gives to a page's headings, and those that the page sets itself."""
    text = page.read_text(encoding="utf-8")
    tokens = MarkdownIt().parse(text)
    headings = [tokens[number + 1].content for number, token in enumerate(tokens) if token.type == "heading_open"]
    anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return anchors | set(re.findall(r'<a (?:id|name)="([^"]+)"', text))


def test_the_readmes_headline_quotes_the_board_truly():
    check_headline(ROOT)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "leaderboard/README.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.suffix == ".md":
            assert anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_pages_that_the_source_names_exist():
    for folder in ("benchmark", "baselines", "scripts"):
        for source in (ROOT / folder).rglob("*.py"):
            for path, anchor in re.findall(r"(docs/[\w-]+\.md)(?:#([\w-]+))?", source.read_text(encoding="utf-8")):
                assert (ROOT / path).is_file(), f"{source.name}: {path}"
                assert not anchor or anchor in anchors_of(ROOT / path), f"{source.name}: {path}#{anchor}"


def test_the_librarys_example_runs_as_printed(capsys):
    exec(re.search(r"```python\n(.*?)```", read_page("library.md"), re.DOTALL)[1], {})
    assert ("| Mine" in capsys.readouterr().out, Path("mine.meta.json").is_file()) == (True, True)


def test_the_modules_that_the_architecture_names_exist():
    sources = [path.as_posix() for folder in ("benchmark", "baselines") for path in (ROOT / folder).rglob("*.py")]
    for module in re.findall(r"`([\w/]+\.py)`", read_page("architecture.md")):
        assert any(source.endswith(f"/{module}") for source in sources), module


def test_the_api_page_is_current():
    assert read_page("api.md") == runpy.run_path(str(ROOT / "scripts/api_page.py"))["page"](), "run `make api`"


def test_the_api_page_lists_every_member_that_is_public():
    sections = dict(re.findall(r"(?ms)^### class `(\w+)`(.*?)(?=^###? |\Z)", read_page("api.md")))
    for owner, members in runpy.run_path(str(ROOT / "scripts/api_page.py"))["PUBLIC_MEMBERS"].items():
        name = owner.__name__
        for member in members.split():
            assert re.search(rf"- `{member}`: \S|#### `{name}\.{member}`\n\n[^#]", sections[name]), f"{name}.{member}"


def test_the_manual_prints_the_table_of_layouts():
    from dnli_bench.data.layouts import LAYOUTS, PLATFORMS

    table = read_page("votes.md").partition("State any other layout")[0]
    with_votes = [each for each in PLATFORMS if each.roles.keys() != {"status"}]
    assert [each.name for each in (*LAYOUTS, *with_votes) if each.name not in table] == []
