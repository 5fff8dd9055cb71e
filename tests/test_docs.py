import json
import re
import shlex

from support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readmes_score_prints_what_the_readme_shows(cli, real_data, monkeypatch):
    command, shown = re.search(r"\$ dnli-bench (score .*)\n([^`]*)```", README).groups()
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command)).out.replace("─", "").split() == shown.replace("─", "").split()


def test_the_readmes_headline_quotes_the_board_truly():
    """A new leader leaves it true of the entries that it names. Publishing brings the names up to date."""
    entries = json.loads((ROOT / "leaderboard/results.json").read_text(encoding="utf-8"))["entries"]
    rows = re.findall(r"\| Best entry, (\S+) \| (.*) \|", README)
    assert rows
    for track, cells in rows:
        for task, cell in zip(("chaosnli-s", "chaosnli-m", "chaosnli-alpha"), cells.split(" | "), strict=True):
            true = [
                f"{entry['tasks'][task]['metrics']['jsd']['value']:.4f} ({entry['name']})"
                for entry in entries
                if entry["track"] == track and task in entry["tasks"]
            ]
            assert cell.replace("\\", "") in [*true, "-"], "run `make board`"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
