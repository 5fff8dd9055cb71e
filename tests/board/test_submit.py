import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
from support import noisy_rows, read_jsonl, snapshot, write_jsonl


def submit(cli, *arguments, name="mine"):
    return cli("submit", *arguments, "--name", name, "--track", "no-soft-labels")


def entry_of(name="mine"):
    return tomllib.loads(Path("submissions", name, "entry.toml").read_text(encoding="utf-8"))


def test_an_entry_holds_keyed_probabilities_and_its_meta_file(cli, made_up_gold):
    write_jsonl(
        "run.jsonl", [{"id": r["uid"], "probs": r["probs"][::-1], "text": "secret"} for r in noisy_rows("pk2019")]
    )
    Path("run.meta.json").write_text('{"command": "python run.py", "seed": 3, "revision": null}')
    result = cli("submit", "run.jsonl", "--name", "mine", "--track", "no-soft-labels", "--label-order", "c,n,e")
    assert result.code == 0, result.err
    entry = entry_of()
    assert (entry["command"], entry["labels_seen"], entry["meta"]["run1"]["seed"]) == ("python run.py", "none", 3)
    first = read_jsonl("submissions/mine/runs/run1.jsonl")[0]
    assert list(first) == ["uid", "task", "probs"]
    assert first["probs"]["entailment"] == pytest.approx(noisy_rows("pk2019")[0]["probs"][0])


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "con", "a b", "", "x" * 65, "a.", "a\n"])
def test_unsafe_names_are_refused(cli, name):
    result = cli("submit", "run.jsonl", "--name", name, "--track", "open")
    assert (result.code, "run.jsonl" in result.err, Path("submissions").exists()) == (1, False, False)


def test_what_submit_refuses(cli, enter):
    (run,) = enter("taken")
    before = snapshot("submissions")
    cli("baseline", "recalibration", "--from", run, "--oracle", "-o", "oracle.jsonl")
    part, demo = write_jsonl("part", noisy_rows("pk2019")[1:]), write_jsonl("demo", noisy_rows("demo"))
    other = write_jsonl("other", noisy_rows("chaosnli-m"))
    write_jsonl("damaged/predictor.json", [{"format": 1, "obstacle": None, "tasks": {"pk2019": {}}}])
    for arguments, said in [
        ([run, "--name", "taken"], "--force"),
        ([run, "--name", "TAKEN", "--force"], "TAKEN"),
        ([part, "--name", "taken", "--force"], "made-up-pk2019-0"),
        ([demo, "--name", "x"], "demo"),
        (["oracle.jsonl", "--name", "x"], "track open"),
        ([run, "--name", "x", "--labels-seen", "test"], "track open"),
        ([run, "--name", "x", "--link", "javascript:alert(1)"], "links"),
        ([run, run, "--name", "x"], f"{run} and {run}"),
        ([run, "--name", "x"], "entry taken"),
        ([run, "--name", "taken", "--force", "--predictor", "damaged"], "damaged/predictor.json"),
        ([run, other, "--name", "x"], "other:"),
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


def test_force_keeps_what_the_entry_says_of_itself_unless_it_is_said_anew(enter):
    flags = ["--title", "Mine", "--author", "Ann", "--author", "Bo", "--description", "Words.", "--family", "f"]
    flags += ["--link", "https://example.org/a", "--parameters", 7, "--command", "make", "--labels-seen", "none"]
    enter("mine", *flags, track="dev-soft-labels")
    before = entry_of()
    assert (before["authors"], before["labels_seen"]) == (["Ann", "Bo"], "none")
    enter("mine", "--force", seeds=(1,), track="dev-soft-labels")
    assert entry_of() == before
    enter("mine", "--force", "--author", "Cy", "--description", "", "--link", "", track="open")
    anew = {"authors": ["Cy"], "description": "", "links": [], "track": "open", "labels_seen": "test"}
    assert entry_of() == before | anew


def test_force_keeps_nothing_that_came_with_the_old_runs_meta_file(cli, made_up_gold):
    meta = {"command": "old.py", "models": [{"checkpoint": "org/old"}], "tasks": {"pk2019": {"parameters": 5_000_000}}}
    write_jsonl("old.meta.json", [meta])
    assert submit(cli, write_jsonl("old.jsonl", noisy_rows("pk2019")), "--title", "Mine").code == 0
    assert submit(cli, write_jsonl("new.jsonl", noisy_rows("pk2019", 1)), "--force").code == 0
    assert [entry_of().get(key) for key in ("title", "command", "checkpoint", "parameters")] == ["Mine", "", [], None]


def test_force_leaves_the_old_entry_whole_if_a_file_cannot_be_written(cli, enter, monkeypatch):
    enter("mine", seeds=(0, 1))
    runs = [write_jsonl(f"new{seed}.jsonl", noisy_rows("pk2019", seed)) for seed in (2, 3)]
    before, write = snapshot("submissions"), Path.write_bytes

    def fill_the_disk(path, data):
        if len(list(path.parent.iterdir())) > 1 and path.parent.name == "runs":
            raise OSError(28, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert (submit(cli, *runs, "--force").code, snapshot("submissions")) == (1, before)


def test_force_replaces_neither_an_input_nor_runs_that_are_no_entrys(cli, enter):
    (run,) = enter("mine")
    write_jsonl("submissions/raw/runs/seed0.jsonl", noisy_rows("pk2019", 1))
    before = snapshot("submissions")
    assert submit(cli, "submissions/mine/runs/run1.jsonl", "--force").code == 1
    refused = submit(cli, write_jsonl(run, noisy_rows("pk2019", 2)), "--force", name="raw")
    assert (refused.code, "seed0.jsonl" in refused.err, snapshot("submissions")) == (1, True, before)


def test_no_warning_of_a_meta_file_is_stored(cli, made_up_gold):
    said = ["the text of a-private-id was cut"]
    write_jsonl("run.meta.json", [{"warnings": said, "tasks": {"pk2019": {"fitted": {"warnings": said, "t": 2}}}}])
    assert submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019"))).code == 0
    assert entry_of()["meta"] == {"run1": {"tasks": {"pk2019": {"fitted": {"t": 2}}}}}


def test_an_entry_that_would_quote_the_gold_is_refused(cli, made_up_gold):
    run, text = write_jsonl("run.jsonl", noisy_rows("pk2019")), dnli_bench.load_task("pk2019").test.texts[3][0]
    assert submit(cli, run, "--description", f"It fails on: {text}").code == 1
    write_jsonl("run.meta.json", [{"models": [{"prompt": {"question": f"Example: {text}\nNow: {{premise}}"}}]}])
    refused = submit(cli, run)
    assert (refused.code, "pk2019" in refused.err, Path("submissions").exists()) == (1, True, False)


def test_a_copy_is_known_though_rounded_reordered_or_one_task_of_several(cli, enter):
    (run,) = enter("first", "--author", "A", tasks=("pk2019", "chaosnli-m"))
    rows = read_jsonl(run)
    rounded = write_jsonl("rounded.jsonl", [row | {"probs": np.round(row["probs"], 3).tolist()} for row in rows[::-1]])
    mixed = write_jsonl("mixed.jsonl", [row for row in rows if "pk2019" in row["uid"]] + noisy_rows("chaosnli-m"))
    assert "entry first" in submit(cli, rounded).err
    assert "entry first" in submit(cli, rounded, "--author", "A").err
    assert "first on pk2019," in submit(cli, mixed, "--author", "B").err
    assert submit(cli, run, rounded, "--force", name="first").code == 1
    assert submit(cli, mixed, "--author", "A").code == 0
    assert submit(cli, rounded, "--force", name="first").code == 0


@pytest.mark.parametrize("name", ["Human", "HUMANS", "human-1", "Human_upper-bound", "hurnan", "The-papers-best"])
def test_no_name_poses_as_a_reference_row(cli, name):
    result = submit(cli, "run.jsonl", name=name)
    assert (result.code, name in result.err) == (1, True)


def test_a_name_may_speak_of_humans(enter):
    enter("human-aligned-roberta")
    assert Path("submissions/human-aligned-roberta/entry.toml").is_file()


def test_an_entry_names_the_checkpoint_under_its_adapters(cli, made_up_gold):
    base = {"checkpoint": "org/network", "revision": "a" * 40}
    models = [{"checkpoint": name, "revision": None, "base": base} for name in ("first", "second")]
    Path("run.meta.json").write_text(json.dumps({"models": models}))
    submit(cli, write_jsonl("run.jsonl", noisy_rows("pk2019")))
    entry = entry_of()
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
def test_what_counts_as_a_local_path(enter, command, public):
    enter("mine", "--command", command)
    assert entry_of()["command"] == public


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
    entry = entry_of()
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
    entry = entry_of()
    assert entry["training_data"] == ["other.jsonl (SHA-256 abc)"]


def test_an_oracles_run_keeps_its_track_when_it_is_copied_linked_or_piped(cli, enter, monkeypatch):
    (run,) = enter("source")
    assert cli("baseline", "recalibration", "--from", run, "--oracle", "-o", "oracle.jsonl").code == 0
    shutil.copy("oracle.jsonl", "copy.jsonl")
    Path("link.jsonl").symlink_to("oracle.jsonl")
    with Path("oracle.jsonl").open(encoding="utf-8") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        for given in ("copy.jsonl", "link.jsonl", "-"):
            refused = cli("submit", given, "--name", "mine", "--track", "no-soft-labels")
            assert (refused.code, "track open" in refused.err) == (1, True), given

    # Nor does an entry that is edited afterwards lose it.
    assert cli("submit", "copy.jsonl", "--name", "mine", "--track", "open").code == 0
    Path("submissions/mine/entry.toml").write_text('format=1\nname="mine"\ntrack="no-soft-labels"\nlabels_seen="none"')
    refused = cli("leaderboard")
    assert (refused.code, "track open" in refused.err) == (1, True)
