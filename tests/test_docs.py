import re
import shlex
from pathlib import Path

from support import ROOT, check_headline

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readmes_score_prints_what_the_readme_shows(cli, real_data, monkeypatch):
    command, shown = re.search(r"\$ dnli-bench (score .*)\n([^`]*)```", README).groups()
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command)).out.replace("─", "").split() == shown.replace("─", "").split()


def test_the_readmes_headline_quotes_the_board_truly():
    check_headline(ROOT)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_librarys_example_runs_as_printed(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert ("| Mine" in capsys.readouterr().out, Path("mine.meta.json").is_file()) == (True, True)
