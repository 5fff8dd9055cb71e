import functools
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support import ROOT, check_headline

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
DECIMAL = re.compile(r"(?<![\w.:])[-+]?\d+\.\d+(?![\w.])")


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def console_steps(page):
    """Return each command of a page's console blocks, with the output that the page shows for it."""
    blocks = re.findall(r"(?s)```console\n(.*?)```", page)
    return [step.split("\n", 1) for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]


def check_output(printed, shown):
    """The words must be the same. A figure may differ by 0.001 or in its last digit, as on another processor."""
    words, shown_words = (re.sub("[─█]", "", DECIMAL.sub("#", text)).split() for text in (printed, shown))
    assert words == shown_words
    for figure, shown_figure in zip(DECIMAL.findall(printed), DECIMAL.findall(shown), strict=True):
        last_digit = 10 ** -len(shown_figure.partition(".")[2])
        assert float(figure) == pytest.approx(float(shown_figure), abs=max(0.001, 1.5 * last_digit)), printed


@functools.cache
def anchors_of(page):
    """Return the anchors that GitHub gives to a page's headings, and those that the page sets itself."""
    text = page.read_text(encoding="utf-8")
    tokens = MarkdownIt().parse(text)
    headings = [tokens[number + 1].content for number, token in enumerate(tokens) if token.type == "heading_open"]
    anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return anchors | set(re.findall(r'<a (?:id|name)="([^"]+)"', text))


def test_the_readmes_score_prints_what_the_readme_shows(cli, real_data, monkeypatch):
    command, shown = re.search(r"\$ dnli-bench (score .*)\n([^`]*)```", README).groups()
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command)).out.replace("─", "").split() == shown.replace("─", "").split()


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


def test_the_tutorial_prints_what_it_shows(cli, real_data, lacking):
    # The checkpoint is fetched first, since the tutorial does not show its download.
    if (fetching := cli("predict", "A dog runs.", "An animal moves.")).code == 3:
        lacking(fetching.err)
    page = read_page("tutorial.md")
    Path("make_votes.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1], encoding="utf-8")
    steps = console_steps(page)
    assert len(steps) == page.count("\n$ ") > 0
    for command, shown in steps:
        program, *arguments = shlex.split(command)
        if program == "dnli-bench":  # in this process, so that torch is imported once
            result = cli(*arguments)
            assert result.code == 0, result.err
            printed = re.sub(r".*%, about .* left\n", "", result.err) + result.out
        else:
            executable = sys.executable if program == "python" else program
            printed = subprocess.run([executable, *arguments], capture_output=True, text=True, check=True).stdout
        check_output(printed, shown)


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

    table = read_page("predictions.md").partition("State any other layout")[0]
    with_votes = [each for each in PLATFORMS if each.roles.keys() != {"status"}]
    assert [each.name for each in (*LAYOUTS, *with_votes) if each.name not in table] == []
