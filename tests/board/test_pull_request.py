import html
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import dnli_bench
from support import ROOT, check_headline, noisy_rows, write_jsonl

CHAOS = ("chaosnli-s", "chaosnli-m", "chaosnli-alpha")


@pytest.fixture
def shell(tmp_path_factory):
    """bash, where `dnli-bench` has the made-up gold and torch cannot be imported."""
    tools = tmp_path_factory.mktemp("tools")
    (tools / "dnli-bench").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/made_up.py" "$@"\n')
    (tools / "dnli-bench").chmod(0o755)
    (tools / "torch.py").write_text("raise ImportError('a contributor has no torch')")
    env = os.environ | {
        "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(tools), str(ROOT / "benchmark"), str(ROOT / "baselines")]),
        "JOB": str(ROOT / "scripts/score_changed.sh"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        **{f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
    }
    return lambda script: subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=env, timeout=120)


def copy_entry(source, name):
    shutil.copytree(f"submissions/{source}", f"submissions/{name}")
    path = Path("submissions", name, "entry.toml")
    path.write_text(path.read_text().replace(f'name = "{source}"', f'name = "{name}"'))
    return path


def test_a_contributor_who_follows_the_guide_takes_the_lead(cli, enter, shell, tmp_path_factory):
    for run in enter("earlier", tasks=CHAOS, track="dev-soft-labels"):
        run.unlink()
    Path("scripts").mkdir()
    for name in (".gitignore", "README.md", "scripts/headline.py"):
        shutil.copy(ROOT / name, name)
    assert cli("leaderboard").code == 0
    runpy.run_path("scripts/headline.py", run_name="__main__")
    base = shutil.copytree("submissions", tmp_path_factory.mktemp("base") / "submissions")
    assert shell("git init -q -b main; git add -A; git commit -qm base").returncode == 0

    steps = (ROOT / "docs/submitting.md").read_text(encoding="utf-8").split("\n## ")[0]
    texts = dnli_bench.load_task("chaosnli-m").full.texts
    answers = {pair: row["probs"] for pair, row in zip(texts, noisy_rows("chaosnli-m", noise=0.5), strict=True)}
    for language, code in re.findall(r"(?ms)^   ```(\w+)\n(.*?)^   ```", steps):
        code = re.sub(r"(?m)^   ", "", code)
        if language == "python":
            exec(code, {"my_model": lambda *pair: answers[pair]})
        else:
            done = shell(re.sub(r"(?m)^pip install .*", "", code))
            assert done.returncode == 0, done.stderr

    added = shell("git add -A; git diff --name-only main").stdout.split()
    assert {name.rpartition("/")[0] for name in added} == {
        "leaderboard",
        "submissions/my-model",
        "submissions/my-model/runs",
    }
    assert not any(texts[0][0] in Path(name).read_text() for name in added)
    job = shell(f'"$JOB" "{base}" submissions; "$JOB" "{base}" submissions --verify')
    assert (job.returncode, "| 1 | **my-model** | 0." in job.stdout, "| 2 | earlier |" in job.stdout) == (0, True, True)
    assert cli("leaderboard", "--check").code == 0
    check_headline(Path.cwd())
    assert shell("python scripts/headline.py").returncode == 0
    assert "(my-model)" in Path("README.md").read_text(encoding="utf-8")
    check_headline(Path.cwd())


def test_the_pages_steps_to_submit_make_an_entry_with_an_author(cli, made_up_gold, shell):
    Path("submissions").mkdir()
    shutil.copy(ROOT / ".gitignore", ".gitignore")
    assert cli("leaderboard").code == 0
    assert shell("git init -q -b main; git add -A; git commit -qm base").returncode == 0
    page = Path("leaderboard/index.html").read_text(encoding="utf-8")
    steps = re.findall(r"(?s)<pre>(.*?)</pre>", page[page.index('id="submit"') : page.index('id="cite"')])
    script = html.unescape("\n".join(steps)).partition("pip install .\n")[2]
    done = shell(f"{script}\ngit status --porcelain; git show --stat")
    assert (done.returncode, "??" in done.stdout, "my-model/entry.toml" in done.stdout) == (0, False, True), done.stderr
    assert json.loads(Path("leaderboard/results.json").read_text())["entries"][0]["authors"] == ["Your Name"]


def test_the_review_holds_only_new_and_changed_entries_to_the_rules(cli, enter):
    for name in ("kept", "edited", "gone", "leaky", "warned"):
        enter(name)
    copy_entry("kept", "old-twin")
    copy_entry("edited", "Human")
    shutil.copytree("submissions", "base")
    shutil.rmtree("submissions/gone")
    Path("submissions/edited/notes.md").write_text("A change that leaves the runs alone.")
    accepted = cli("leaderboard", "--against", "base")
    assert (accepted.code, "## Removed\n\n- gone\n\n## Changed\n\n- edited\n" in accepted.out) == (0, True)

    copy_entry("kept", "thief")
    copy_entry("kept", "KEPT")
    copy_entry("kept", "humans")
    shutil.copy("submissions/edited/runs/run1.jsonl", "submissions/edited/runs/run2.jsonl")
    with Path("submissions/leaky/entry.toml").open("a") as entry:
        entry.write('[meta.run1]\nrecipe = "/home/ann/recipe.toml"\n')
    with Path("submissions/warned/entry.toml").open("a") as entry:
        entry.write('[meta.run1]\nwarnings = ["an item was cut"]\n')
    copy_entry("kept", "linked").with_name("notes").symlink_to("entry.toml")
    refused = cli("leaderboard", "--against", "base")
    reasons = dict(re.findall(r"(?m)^- entry (\S+): (.*)", refused.out))
    expected = {
        "thief": "thief/runs/run1.jsonl",
        "KEPT": "kept",
        "humans": '"humans"',
        "edited": "run2.jsonl",
        "leaky": "/home/ann/recipe.toml",
        "warned": "warned/entry.toml",
        "linked": "linked/notes",
    }
    assert (refused.code, reasons.keys(), Path("leaderboard").exists()) == (1, expected.keys(), False)
    assert all(expected[name] in reason for name, reason in reasons.items()), reasons


def test_no_folder_name_writes_a_workflow_command_or_markup(shell):
    Path("base").mkdir()
    folder = Path("submissions", "x\n::error::a\r::add-mask::b ##[error]c\n# <h1>d")
    write_jsonl(folder / "predictor.json", [{}])
    for flag in ("", "--verify"):
        job = shell(f'"$JOB" base submissions {flag}')
        assert (job.returncode, "::error::a" in job.stderr) == (1, True)
        assert not any(line.lstrip().startswith("::") or "##[" in line for line in job.stderr.splitlines())
        assert not any("<h1>" in line and not line.startswith("    ") for line in job.stdout.splitlines())


def test_the_page_is_published_whatever_becomes_of_the_push():
    jobs = yaml.safe_load((ROOT / ".github/workflows/publish.yml").read_text())["jobs"]
    needed = [jobs["publish"], jobs[jobs["publish"]["needs"]]]
    assert ("needs" in needed[1], "git push" in json.dumps(needed)) == (False, False)
