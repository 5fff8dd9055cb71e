import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from dnli_bench.board.entry import without_local_paths
from support import noisy_rows, read_jsonl, snapshot, write_jsonl


def submit(cli, *arguments, name="mine"):
    return cli("submit", *arguments, "--name", name, "--track", "no-soft-labels")


def test_an_entry_holds_keyed_probabilities_and_its_meta_file(cli, made_up_gold):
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
    write_jsonl("damaged/predictor.json", [{"format": 1, "obstacle": None, "tasks": {"pk2019": {}}}])
    for arguments, said in [
        ([run, "--name", "taken"], "--force"),
        ([run, "--name", "TAKEN", "--force"], "exists already"),
        ([part, "--name", "taken", "--force"], "no partial run"),
        ([demo, "--name", "x"], "not on the leaderboard"),
        (["oracle.jsonl", "--name", "x"], "Use the track open"),
        ([run, "--name", "x", "--labels-seen", "test"], "Use the track open"),
        ([run, "--name", "x", "--link", "javascript:alert(1)"], "links"),
        ([run, run, "--name", "x"], "the same run"),
        ([run, "--name", "x"], "a copy of a run of the entry taken"),
        ([run, "--name", "taken", "--force", "--predictor", "damaged"], "is damaged"),
        ([run, other, "--name", "x"], "other tasks"),
    ]:
        result = cli("submit", *arguments, "--track", "dev-soft-labels")
        assert (result.code, said in result.err) == (1, True), result.err
    assert snapshot("submissions") == before


def test_a_stated_cost_reaches_the_board(cli, enter):
    enter("costly", "--core-minutes", "1250")
    enter("silent", seeds=(1,))
    assert cli("leaderboard").code == 0
    entries = json.loads(Path("leaderboard/results.json").read_text())["entries"]
    assert {entry["name"]: entry["core_minutes"] for entry in entries} == {"costly": 1250, "silent": None}
    for page in ("README.md", "index.html"):
        assert re.findall(r"About \S+ core-minutes", Path("leaderboard", page).read_text()) == [
            "About 1,250 core-minutes"
        ]


@pytest.mark.parametrize("cost", ["0", "-3", "nan", "inf", "2.5", "true", '"an hour"', "9" * 400])
def test_a_cost_is_a_positive_whole_number(cli, enter, cost):
    enter("mine")
    entry = Path("submissions/mine/entry.toml")
    entry.write_text(f"core_minutes = {cost}\n{entry.read_text()}")
    result = cli("leaderboard")
    assert (result.code, "entry.toml: core_minutes" in result.err) == (1, True)


def test_force_replaces_all_runs_and_keeps_the_users_notes(enter):
    enter("mine", seeds=(0, 1))
    kept = ["notes.md", "training/runs/log.jsonl", "earlier/entry.toml"]
    for name in kept:
        write_jsonl(f"submissions/mine/{name}", [name])
    enter("mine", "--force")
    assert set(snapshot("submissions")) == {
        Path("submissions/mine", n) for n in [*kept, "entry.toml", "runs/run1.jsonl"]
    }


def test_a_copy_is_known_though_rounded_reordered_or_one_task_of_several(cli, enter):
    (run,) = enter("first", "--author", "A", tasks=("pk2019", "chaosnli-m"))
    rows = read_jsonl(run)
    rounded = write_jsonl("rounded.jsonl", [row | {"probs": np.round(row["probs"], 3).tolist()} for row in rows[::-1]])
    mixed = write_jsonl("mixed.jsonl", [row for row in rows if "pk2019" in row["uid"]] + noisy_rows("chaosnli-m"))
    assert "a copy of a run of the entry first" in submit(cli, rounded).err
    assert "a copy of a run of the entry first" in submit(cli, rounded, "--author", "A").err
    assert "the entry first on pk2019," in submit(cli, mixed, "--author", "B").err
    assert "the same run" in submit(cli, run, rounded, "--force", name="first").err
    assert submit(cli, mixed, "--author", "A").code == 0
    assert submit(cli, rounded, "--force", name="first").code == 0


@pytest.mark.parametrize("name", ["Human", "HUMANS", "human-1", "Human_upper-bound", "hurnan", "The-papers-best"])
def test_no_name_poses_as_a_reference_row(cli, name):
    result = submit(cli, "run.jsonl", name=name)
    assert (result.code, "would pass for" in result.err) == (1, True)


def test_a_name_may_speak_of_humans(enter):
    enter("human-aligned-roberta")
    assert Path("submissions/human-aligned-roberta/entry.toml").is_file()


def test_an_entry_names_the_checkpoint_under_its_adapters(cli, made_up_gold):
    base = {"checkpoint": "org/network", "revision": "a" * 40}
    models = [{"checkpoint": name, "revision": None, "base": base} for name in ("first", "second")]
    Path("run.meta.json").write_text(json.dumps({"models": models}))
    submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    entry = tomllib.loads(Path("submissions/mine/entry.toml").read_text())
    assert entry["checkpoint"] == [f"org/network@{'a' * 40}", "first", "second"]


def test_local_paths_in_a_meta_file_are_not_published(cli, made_up_gold):
    meta = {"command": "python /home/ann/nli/run.py --seed 1", "models": [{"checkpoint": r"C:\Users\Ann Lee\best"}]}
    Path("run.meta.json").write_text(json.dumps(meta))
    result = submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    text = Path("submissions/mine/entry.toml").read_text()
    entry = tomllib.loads(text)
    assert (entry["command"], entry["checkpoint"]) == ("python run.py --seed 1", ["best"])
    assert ("/home/ann/nli/run.py" in result.err, "/ann" in text, "Ann" in text) == (True, False, False)


@pytest.mark.parametrize(
    ("command", "public"),
    [
        ("x --model=/mnt/lab/m -o ~/out/a.jsonl", "x --model=m -o a.jsonl"),
        ("/usr/bin/python '/Users/Ann Lee/a b.py' llm:/opt/w/", "python 'a b.py' llm:w"),
        (r"x /a/b.json,/a/c.json D:/runs/d \\server\share\e file:///srv/f", "x b.json,c.json d e f"),
        ("x --columns /data/t.tsv:label=1 --cache /home/ann", "x --columns t.tsv:label=1 --cache ~"),
        *(
            (kept, kept)
            for kept in ("x org/model corpora/snli/a.gz ../b/c", "https://example.org/a/b 1 / 2 e/n/c /no_think")
        ),
    ],
)
def test_what_counts_as_a_local_path(command, public):
    found, paths = without_local_paths({"command": command})
    assert (found["command"], bool(paths)) == (public, command != public)


@pytest.mark.parametrize(
    "meta",
    [
        {"models": [{"revision": "abc"}]},
        {"models": [{"training": {"train": [{"sha256": "abc"}]}}, 3], "track": ["open"], "parts": 1},
        {"track": "unknown"},
        {"tasks": {"a": 1, "b": {"fitted": []}, "c": {"fitted": {"files": [2, {}]}}}},
    ],
)
def test_anyones_meta_file_is_taken(cli, made_up_gold, meta):
    Path("run.meta.json").write_text(json.dumps(meta))
    result = submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    entry = tomllib.loads(Path("submissions/mine/entry.toml").read_text())
    assert (entry["checkpoint"], entry["training_data"]) == ([], [])
    assert ("track is not known" in result.err) == (meta.get("track") == "unknown")


def test_an_entrys_folder_scores_as_the_run_that_it_was_made_from(cli, made_up_gold):
    submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    entry, run = (cli("score", path, "--format", "json").value() for path in ("submissions/mine", "run.jsonl"))
    assert entry == pytest.approx(run)


def test_rows_that_a_temperature_was_fitted_on_count_as_training_data(cli, made_up_gold):
    task = {"fitted": {"files": [{"source": "other.jsonl", "sha256": "abc"}]}}
    Path("run.meta.json").write_text(json.dumps({"tasks": {"pk2019": task, "unli": task}}))
    submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    entry = tomllib.loads(Path("submissions/mine/entry.toml").read_text())
    assert entry["training_data"] == ["other.jsonl (SHA-256 abc)"]
