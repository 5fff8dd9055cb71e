import json
import re
import shlex

from support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readmes_score_prints_what_the_readme_shows(cli, real_data, monkeypatch):
    command, shown = re.search(r"\$ dnli-bench (score .*)\n([^`]*)```", README).groups()
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command)).out.replace("─", "").split() == shown.replace("─", "").split()


def test_the_readmes_headline_names_the_boards_leaders():
    board = json.loads((ROOT / "leaderboard/results.json").read_text(encoding="utf-8"))
    for track in ("dev-soft-labels", "no-soft-labels"):
        cells = re.search(rf"\| Best entry, {track} \| (.*) \|", README)[1].split(" | ")
        for task, cell in zip(("chaosnli-s", "chaosnli-m", "chaosnli-alpha"), cells, strict=True):
            results = {
                e["name"]: e["tasks"][task] for e in board["entries"] if e["track"] == track and task in e["tasks"]
            }
            leaders = [f"{r['metrics']['jsd']['value']:.4f} ({name})" for name, r in results.items() if r["rank"] == 1]
            assert cell in leaders, "run `make results`"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
