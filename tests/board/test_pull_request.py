import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT


def summary():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / "scripts/score_changed.sh", "base", "submissions"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path}, timeout=120)


def test_the_job_summary_scores_the_changed_entries_or_says_why_not(enter):
    enter("earlier")
    shutil.copytree("submissions", "base")
    enter("proposed", noise=2)
    accepted = summary()
    assert (accepted.returncode, "| 1 | proposed | 0." in accepted.stdout, "earlier" in accepted.stdout) == (
        0,
        True,
        False,
    )
    Path("submissions/proposed/runs/run2.jsonl").symlink_to("run1.jsonl")
    refused = summary()
    assert (refused.returncode, "submissions/proposed/runs/run2.jsonl: is a symbolic link" in refused.stdout) == (
        1,
        True,
    )
