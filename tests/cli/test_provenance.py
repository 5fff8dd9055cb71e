"""A run's track follows its rows, through a copy, a link or a pipe."""

import io
import json
import shutil
import sys
from pathlib import Path

import pytest

import dnli_bench
from support import noisy_rows, read_jsonl, read_meta, write_jsonl


@pytest.fixture
def oracle(cli, made_up_gold):
    """A run that was fitted on the test votes, and the plain one that it was made from."""
    write_jsonl("plain.jsonl", noisy_rows("chaosnli-m"))
    assert cli("baseline", "recalibration", "--from", "plain.jsonl", "--oracle", "-o", "oracle.jsonl").code == 0
    return Path("oracle.jsonl")


@pytest.fixture(params=["copy", "symlink", "hard link", "pipe", "reordered", "forged meta"])
def moved(request, oracle, monkeypatch):
    path = Path("moved.jsonl")
    if request.param == "pipe":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(oracle.read_bytes())))
        return "-"
    if request.param == "symlink":
        path.symlink_to(oracle)
    elif request.param == "hard link":
        path.hardlink_to(oracle)
    elif request.param == "reordered":
        write_jsonl(path, read_jsonl(oracle)[::-1])
    else:
        shutil.copyfile(oracle, path)
    if request.param == "forged meta":
        Path("moved.meta.json").write_text('{"track": "no-soft-labels"}')
    return path


def ensemble_of(cli, run):
    """Return the track of a run's average with a baseline that saw no votes, by its meta file and by its rows."""
    assert cli("baseline", "chance", "--task", "chaosnli-m", "-o", "other.jsonl").code == 0
    assert cli("baseline", "deep_ensemble", "--from", run, "--from", "other.jsonl", "-o", "next.jsonl").code == 0
    return read_meta("next.jsonl")["track"], {row["track"] for row in read_jsonl("next.jsonl")}


def test_submit_refuses_it_in_a_narrower_track(cli, moved):
    result = cli("submit", moved, "--name", "mine", "--track", "no-soft-labels", "--submissions", "entries")
    assert (result.code, "open" in result.err, Path("entries/mine").exists()) == (1, True, False)


@pytest.mark.parametrize("command", ["table", "compare"])
def test_a_comparison_names_its_track(cli, moved, command):
    result = cli(command, "plain.jsonl", moved)
    assert (result.code, "track is open" in result.err) == (0, True)


def test_what_is_made_from_it_is_in_the_open_track(cli, moved):
    assert ensemble_of(cli, moved) == ("open", {"open"})


def test_a_table_carries_the_track_too(cli, oracle):
    assert cli("baseline", "recalibration", "--from", oracle, "-o", "table.csv").code == 0
    assert ensemble_of(cli, shutil.copyfile("table.csv", "copy.csv")) == ("open", {"open"})


def test_rows_in_memory_carry_the_track(oracle):
    runs = {"a": dnli_bench.read_predictions(shutil.copyfile(oracle, "copy.jsonl")), "b": "plain.jsonl"}
    assert "track is open" in " ".join(dnli_bench.table(runs).warnings)


def test_a_track_that_cannot_be_told_is_unknown_and_what_is_known_is_kept(cli, oracle):
    assert ensemble_of(cli, "plain.jsonl") == ("unknown", {"unknown"})
    assert cli("baseline", "recalibration", "--from", "plain.jsonl", "-o", "fitted.jsonl").code == 0
    copy = shutil.copyfile("fitted.jsonl", "copy.jsonl")
    assert ensemble_of(cli, copy) == ("dev-soft-labels", {"dev-soft-labels or wider"})


def test_rows_added_to_a_known_run_make_its_track_unknown(cli, oracle):
    known = [row | {"track": "no-soft-labels"} for row in read_jsonl("plain.jsonl")]
    assert ensemble_of(cli, write_jsonl("copy.jsonl", known))[0] == "no-soft-labels"
    mixed = [*known[1:], {key: value for key, value in known[0].items() if key != "track"}]
    assert ensemble_of(cli, write_jsonl("mixed.jsonl", mixed))[1] == {"unknown"}


def test_a_tie_that_a_run_breaks_for_its_first_label_stays_broken_in_its_entry(cli, made_up_gold):
    tied = {"probs": [0.4, 0.4, 0.2], "predicted_label": "entailment"}
    path = write_jsonl("run.jsonl", [{"uid": row["uid"]} | tied for row in noisy_rows("chaosnli-m")])
    assert cli("submit", path, "--name", "mine", "--track", "open", "--submissions", "entries").code == 0
    assert {row["predicted_label"] for row in read_jsonl("entries/mine/runs/run1.jsonl")} == {"entailment"}


def test_a_field_of_that_name_may_hold_something_else(cli, oracle):
    rows = [row | {"track": "Bohemian Rhapsody"} for row in read_jsonl("plain.jsonl")]
    assert ensemble_of(cli, write_jsonl("songs.jsonl", rows))[0] == "unknown"


def test_rows_with_no_track_get_that_of_their_meta_file(cli, oracle):
    Path("plain.meta.json").write_text(json.dumps({"format": 1, "track": "extra-soft-labels"}))
    assert ensemble_of(cli, "plain.jsonl") == ("extra-soft-labels", {"extra-soft-labels"})
