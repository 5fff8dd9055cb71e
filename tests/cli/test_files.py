"""No command loses a file."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from dnli_bench import InputError
from dnli_bench.io.files import replaced_folder  # no command can stop, or copy from the old folder, at will
from support import noisy_rows, read_jsonl, read_meta, write_jsonl

CHANCE = ["baseline", "chance", "--task", "demo"]
GOLD = "uid,count_yes,count_no,topic\n" + "".join(f"u{n},{n % 4},{3 - n % 4},t{n % 2}\n" for n in range(12))


def snapshot(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and "cache" not in path.parts}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def inputs(cli):
    Path("gold.csv").write_text(GOLD)
    Path("by.csv").write_text("uid,kind\n" + "".join(f"u{n},k{n % 2}\n" for n in range(12)))
    assert cli("baseline", "chance", "--gold", "gold.csv", "-o", "run.jsonl").code == 0


def alias(name, kind):
    if kind == "path":
        Path("sub").mkdir()
        return f"sub/../{name}"
    link = Path("link" + Path(name).suffix)
    link.symlink_to(name) if kind == "symlink" else link.hardlink_to(name)
    return link


@pytest.mark.parametrize("kind", ["path", "symlink", "hard link"])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("score run.jsonl --gold gold.csv --per-item", "run.jsonl"),
        ("score run.jsonl --gold gold.csv --per-item", "run.meta.json"),
        ("score run.jsonl --gold gold.csv --per-item", "gold.csv"),
        ("score run.jsonl --gold gold.csv --by by.csv:kind --per-item", "by.csv"),
        ("baseline chance --gold gold.csv -o", "gold.csv"),
        ("baseline recalibration --oracle --from run.jsonl --gold gold.csv -o", "run.jsonl"),
    ],
)
def test_no_output_lands_on_an_input(cli, inputs, command, name, kind):
    output, before = alias(name, kind), snapshot()
    result = cli(*command.split(), output)
    assert (result.code, result.out, str(output) in result.err, snapshot()) == (1, "", True, before)


def test_one_commands_input_may_be_the_next_ones_output(cli, inputs):
    assert cli("score", "run.jsonl", "--gold", "gold.csv").code == 0
    assert cli("baseline", "chance", "--gold", "gold.csv", "-o", "run.jsonl").code == 0


@pytest.mark.parametrize("content", ['{"track": "open", "note": "mine"}', "[1]", "no JSON"])
def test_someone_elses_meta_file_is_not_replaced(cli, content):
    Path("run.meta.json").write_text(content)
    before, result = snapshot(), cli(*CHANCE, "-o", "run.jsonl")
    assert (result.code, "run.meta.json" in result.err, snapshot()) == (1, True, before)


@pytest.mark.skipif(os.name != "posix", reason="modes")
def test_a_replaced_file_keeps_its_mode(cli):
    commands = [[*CHANCE, "-o", "run.jsonl"], ["score", "run.jsonl", "--per-item", "items.csv"]]
    modes = {"run.jsonl": 0o600, "run.meta.json": 0o640, "items.csv": 0o660}
    assert [cli(*command).code for command in commands] == [0, 0]
    for name, bits in modes.items():
        Path(name).chmod(bits)
    assert [cli(*command).code for command in commands] == [0, 0]
    assert {name: mode(name) for name in modes} == modes


def test_a_link_is_written_through_and_the_meta_file_follows(cli):
    assert cli(*CHANCE, "-o", "runs/real.jsonl").code == 0
    Path("link.jsonl").symlink_to("runs/real.jsonl")
    assert cli(*CHANCE, "--split", "dev", "-o", "link.jsonl").code == 0
    assert (Path("link.jsonl").is_symlink(), "link.jsonl" in read_meta("runs/real.jsonl")["command"]) == (True, True)


@pytest.mark.parametrize("name", ["run.json", "run.csv", "run.tsv", "run.json.gz"])
def test_each_form_of_output_reads_back(cli, name):
    assert (cli(*CHANCE, "-o", name).code, cli(*CHANCE, "-o", "lines.jsonl").code) == (0, 0)
    assert cli("score", name, "--format", "json").value() == cli("score", "lines.jsonl", "--format", "json").value()
    if name == "run.json":
        assert json.loads(Path(name).read_text()) == read_jsonl("lines.jsonl")


def oracle(cli, output):
    write_jsonl("noisy.jsonl", noisy_rows("demo"))
    return cli("baseline", "recalibration", "--from", "noisy.jsonl", "--oracle", "-o", output)


@pytest.mark.parametrize("renames", range(5))
def test_after_a_kill_predictions_and_their_meta_file_belong_together(cli, monkeypatch, renames):
    """What a kill would leave is copied out just before each rename, where nothing has been cleaned up."""
    assert cli(*CHANCE, "-o", "out/run.jsonl").code == 0
    old, seen, replace = Path("out/run.jsonl").read_bytes(), [], Path.replace

    def watched(path, target):
        if len(seen) == renames:
            shutil.copytree("out", "killed")
        seen.append(target)
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        assert oracle(cli, "out/run.jsonl").code == 0
    if renames == len(seen):
        shutil.copytree("out", "killed")
    method = "chance" if Path("killed/run.jsonl").read_bytes() == old else "recalibration"
    assert not Path("killed/run.meta.json").exists() or read_meta("killed/run.jsonl")["method"] == method
    assert cli("baseline", "recalibration", "--from", "killed/run.jsonl", "-o", "next.jsonl").code == 0
    assert f"baseline {method}" in json.dumps(read_meta("next.jsonl")["models"])
    assert cli(*CHANCE, "-o", "killed/run.jsonl").code == 0
    assert read_meta("killed/run.jsonl")["method"] == "chance"


PAUSING = """
import itertools, pathlib, sys
from dnli_bench.cli.app import run

def pausing(path, target, replace=pathlib.Path.replace, calls=itertools.count()):
    if next(calls) == int(sys.argv[1]):
        print("paused", flush=True)
        sys.stdin.read()
    return replace(path, target)

pathlib.Path.replace = pausing
run(sys.argv[2:])
"""


@pytest.mark.skipif(os.name != "posix", reason="SIGKILL")
@pytest.mark.parametrize(("renames", "track"), [(2, "open"), (3, "no-soft-labels")])
def test_a_real_kill_on_either_side_of_the_predictions_rename_loses_no_provenance(cli, renames, track):
    assert oracle(cli, "run.jsonl").code == 0
    command = [sys.executable, "-c", PAUSING, str(renames), *CHANCE, "-o", "run.jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert "paused\n" in child.stdout
        child.kill()
        assert child.wait() == -signal.SIGKILL
    assert {row["track"] for row in read_jsonl("run.jsonl")} == {track}
    assert cli("baseline", "recalibration", "--from", "run.jsonl", "-o", "next.jsonl").code == 0
    method = "recalibration" if track == "open" else "chance"
    assert f"baseline {method}" in json.dumps(read_meta("next.jsonl")["models"])
    assert cli(*CHANCE, "-o", "run.jsonl").code == 0
    assert read_meta("run.jsonl")["method"] == "chance"


@pytest.mark.parametrize("failing", range(3))
def test_a_write_that_fails_leaves_the_old_pair(cli, monkeypatch, failing):
    assert cli(*CHANCE, "-o", "out/run.jsonl").code == 0
    before, seen, replace = snapshot("out"), [], Path.replace

    def refusing(path, target):
        seen.append(target)
        if len(seen) == failing + 1:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refusing)
    assert (oracle(cli, "out/run.jsonl").code, snapshot("out")) == (1, before)


@pytest.fixture(params=["one step", "two steps"])
def folder(request, monkeypatch):
    if request.param == "two steps":
        monkeypatch.setattr(sys, "platform", "darwin")
    for name in ("weights/old", "weights/needed", "manifest", "notes/mine.txt"):
        (path := Path("kept", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return Path("kept")


def test_a_folder_is_replaced_whole_and_keeps_the_users_files_and_its_modes(folder):
    (folder / "manifest").chmod(0o600)
    folder.chmod(0o700)
    with replaced_folder(folder, [folder / "weights", folder / "manifest"]) as draft:
        shutil.copyfile(folder / "weights/needed", draft / "copied")
        (draft / "manifest").write_text("new")
    found = {path.as_posix(): content for path, content in snapshot().items()}
    assert found == {
        "kept/copied": b"weights/needed",
        "kept/manifest": b"new",
        "kept/notes/mine.txt": b"notes/mine.txt",
    }
    assert os.name != "posix" or (mode(folder), mode(folder / "manifest")) == (0o700, 0o600)


@pytest.mark.parametrize("written", ["manifest", "no/such/folder"])
def test_a_folder_stays_as_it_was_if_the_new_one_fails_or_would_replace_the_users_file(folder, written):
    before = snapshot()
    with pytest.raises(InputError), replaced_folder(folder, [folder / "weights"]) as draft:
        (draft / written).write_text("new")
    assert (snapshot(), list(Path().iterdir())) == (before, [folder])


def test_redirected_text_is_utf_8_whatever_the_locale():
    write_jsonl("α.jsonl", noisy_rows("demo"))
    command = [sys.executable, "-m", "dnli_bench", "table", "α.jsonl", "--format", "markdown"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert "α" in done.stdout.decode("utf-8")
