import json
import shutil
import statistics
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import dnli_bench
from support import HOSTILE, ROOT, noisy_rows, read_jsonl, write_jsonl

CHAOS = ("chaosnli-s", "chaosnli-m", "chaosnli-alpha")


def board(cli):
    result = cli("leaderboard")
    assert result.code == 0, result.err
    return {entry["name"]: entry for entry in json.loads(Path("leaderboard/results.json").read_text())["entries"]}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_entry_holds_keyed_probabilities_and_its_meta_file(cli, real_data):
    write_jsonl(
        "run.jsonl", [{"id": r["uid"], "probs": r["probs"][::-1], "text": "secret"} for r in noisy_rows("pk2019")]
    )
    Path("run.meta.json").write_text('{"command": "python run.py", "seed": 3, "revision": null}')
    result = cli("submit", "run.jsonl", "--name", "mine", "--track", "no-soft-labels", "--label-order", "c,n,e")
    assert "pull request" in result.out
    entry = tomllib.loads(Path("submissions/mine/entry.toml").read_text())
    assert (entry["command"], entry["labels_seen"], entry["meta"]["run1"]["seed"]) == ("python run.py", "none", 3)
    first = read_jsonl("submissions/mine/runs/run1.jsonl")[0]
    assert list(first) == ["uid", "task", "probs"]
    assert first["probs"]["entailment"] == pytest.approx(noisy_rows("pk2019")[0]["probs"][0])


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "con", "a b", "", "x" * 65, "a.", "a\n"])
def test_unsafe_names_are_refused(cli, name):
    result = cli("submit", "run.jsonl", "--name", name, "--track", "open")
    assert (result.code, "not safe" in result.err, Path("submissions").exists()) == (1, True, False)


def test_what_submit_refuses(cli, enter):
    (run,) = enter("taken")
    before = snapshot("submissions")
    cli("baseline", "recalibration", "--from", run, "--oracle", "-o", "oracle.jsonl")
    part, demo = write_jsonl("part", noisy_rows("pk2019")[1:]), write_jsonl("demo", noisy_rows("demo"))
    other = write_jsonl("other", noisy_rows("chaosnli-m"))
    for arguments, said in [
        ([run, "--name", "taken"], "--force"),
        ([run, "--name", "TAKEN", "--force"], "exists already"),
        ([part, "--name", "taken", "--force"], "no partial run"),
        ([demo, "--name", "x"], "not on the leaderboard"),
        (["oracle.jsonl", "--name", "x"], "Use the track open"),
        ([run, "--name", "x", "--labels-seen", "test"], "Use the track open"),
        ([run, "--name", "x", "--link", "javascript:alert(1)"], "links"),
        ([run, run, "--name", "x"], "the same"),
        ([run, other, "--name", "x"], "other tasks"),
    ]:
        result = cli("submit", *arguments, "--track", "dev-soft-labels")
        assert (result.code, said in result.err) == (1, True), result.err
    assert snapshot("submissions") == before


def test_force_replaces_all_runs_and_keeps_the_users_notes(enter):
    enter("mine", seeds=(0, 1))
    Path("submissions/mine/notes.md").write_text("kept")
    enter("mine", "--force")
    assert sorted(path.name for path in snapshot("submissions")) == ["entry.toml", "notes.md", "run1.jsonl"]


def test_ranks_ties_marks_and_flags(cli, enter):
    enter("best", noise=0.6)
    enter("twin", noise=0.6)
    enter("near", noise=0.605, seeds=(3,))
    enter("far", noise=2)
    enter("elsewhere", noise=3, track="dev-soft-labels")
    gold = dnli_bench.load_task("pk2019").test
    write_jsonl("gold.jsonl", [{"uid": uid, "probs": p} for uid, p in zip(gold.uids, gold.human.tolist(), strict=True)])
    cli("submit", "gold.jsonl", "--name", "copy", "--track", "open")
    found = {name: entry["tasks"]["pk2019"] for name, entry in board(cli).items()}
    order = sorted(found[name]["metrics"]["jsd"]["value"] for name in ("best", "twin", "near", "far"))
    for name in ("best", "twin", "near", "far"):
        assert found[name]["rank"] == 1 + order.index(found[name]["metrics"]["jsd"]["value"])
    assert (found["far"]["rank"], found["elsewhere"]["rank"], found["copy"]["rank"]) == (4, 1, None)
    assert {name for name in found if found[name]["level_with_best"]} == {"best", "twin", "near", "elsewhere"}
    assert [name for name in found if found[name]["flagged"]] == ["copy"]


def test_figures_are_those_of_score_averaged_over_runs(cli, enter):
    scores = [dnli_bench.score(run).tasks for run in enter("many", seeds=(0, 1, 2), tasks=(*CHAOS, "unli"))]
    (single,) = enter("one", tasks=("unli",), noise=2)
    entries, values = board(cli), [score["chaosnli-m"].metrics["jsd"].value for score in scores]
    figure = entries["many"]["tasks"]["chaosnli-m"]["metrics"]["jsd"]
    expected = [statistics.mean(values), statistics.stdev(values), min(values)]
    assert [figure[key] for key in ("value", "sd", "best")] == pytest.approx(expected, abs=5e-5)
    overall = statistics.mean(score[task].metrics["jsd"].value for score in scores for task in CHAOS)
    assert (entries["many"]["overall"]["metrics"]["jsd"]["value"], entries["one"]["overall"]) == (
        round(overall, 4),
        None,
    )
    unli = entries["one"]["tasks"]["unli"]
    assert unli["metrics"]["pearson"]["ci"] == pytest.approx(
        dnli_bench.score(single).tasks["unli"].metrics["pearson"].ci, abs=5e-5
    )
    assert unli["rank"] == 2


def test_the_board_is_the_same_each_time_and_check_sees_the_smallest_change(cli, enter):
    enter("mine")
    assert cli("leaderboard", "--check").code == 1
    board(cli)
    first, run = snapshot("leaderboard"), Path("submissions/mine/runs/run1.jsonl")
    run.write_bytes(run.read_bytes().replace(b"\n", b"\r\n"))
    board(cli)
    assert (snapshot("leaderboard"), cli("leaderboard", "--check").code) == (first, 0)
    assert not any(dnli_bench.__version__.encode() in content for content in first.values())
    rows = read_jsonl(run)
    rows[0]["probs"]["neutral"] += 1e-7
    write_jsonl(run, rows)
    stale = cli("leaderboard", "--check")
    assert (stale.code, "+++ leaderboard/results.json" in stale.out, snapshot("leaderboard")) == (1, True, first)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("entry.toml", "name = "),
        ("entry.toml", 'format = 1\nname = "other"\ntrack = "open"\nlabels_seen = "none"'),
        ("entry.toml", 'format = 1\nname = "broken"\ntrack = "no-soft-labels"\nlabels_seen = "dev"'),
        ("entry.toml", "format = 2"),
        ("runs/run1.jsonl", '{"uid": "dnc_x"'),
        ("runs/extra.csv", ""),
    ],
)
def test_a_broken_entry_fails_by_name_and_leaves_the_old_board(cli, enter, file, content):
    enter("broken")
    board(cli)
    before = snapshot("leaderboard")
    Path("submissions/broken", file).write_text(content)
    result = cli("leaderboard")
    assert (result.code, "entry broken:" in result.err, snapshot("leaderboard")) == (1, True, before)


def test_an_entrys_texts_stay_text(cli, enter):
    fields = ("--description", "--author", "--command", "--checkpoint", "--training-data")
    enter("mine", *(part for flag in fields for part in (flag, HOSTILE + " [x](https://example.org) `y` *z*")))
    assert board(cli)["mine"]["description"].startswith(HOSTILE)
    rendered = MarkdownIt("commonmark").enable("table").render(Path("leaderboard/README.md").read_text())
    assert (
        rendered.count(
            "=a|b &lt;script&gt;alert(1)&lt;/script&gt; [red]x[/red] \\x1b[31m [x](https://example.org) `y` *z*"
        )
        == 5
    )
    page = Path("leaderboard/index.html").read_text()
    assert (page.count("&lt;script&gt;alert(1)"), "<script>alert" in page, "\x1b" in page) == (5, False, False)


def test_a_format_1_entry_as_first_released_still_opens(cli, real_data):
    shutil.copytree(ROOT / "submissions/chance/runs", "submissions/old/runs")
    shutil.copy(ROOT / "tests/inputs/entry-format-1.toml", "submissions/old/entry.toml")
    entry = board(cli)["old"]
    assert (entry["description"], entry["tasks"]["pk2019"]["metrics"]["jsd"]["value"]) == ("Uniform.", 0.3276)
