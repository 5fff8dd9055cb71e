import json
import socket
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest

import dnli_bench
import tiny
from support import noisy_rows, read_jsonl, read_probs, write_jsonl

TASK, REVISION = "chaosnli-m", "1" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch, made_up_gold):
    """The folder of lab/tiny, a checkpoint that the hub's cache already holds."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(REVISION)
    (folder := repository / "snapshots" / REVISION).mkdir(parents=True)
    tiny.save_model(folder)
    return folder


def fit(cli, name, method="recalibration", *flags, model="lab/tiny"):
    result = cli("baseline", method, "--model", model, "--task", TASK, "--save", name, "-o", f"{name}.jsonl", *flags)
    assert result.code == 0, result.err
    return f"{name}.jsonl"


def submit(cli, *arguments):
    result = cli("submit", *arguments, "--name", "mine", "--track", "dev-soft-labels", "--force")
    assert result.code == 0, result.err
    return result


def with_gold(run, share):
    """`share` is of each item's prediction: one number, or one an item."""
    probs = read_probs(run) * (1 - share) + dnli_bench.load_task(TASK).full.human * share
    rows = [{"uid": row["uid"], "probs": p} for row, p in zip(read_jsonl(run), probs.tolist(), strict=True)]
    return write_jsonl("blend.jsonl", rows)


def checkable(cli):
    assert cli("leaderboard").code == 0
    (entry,) = json.loads(Path("leaderboard/results.json").read_text())["entries"]
    assert all(
        ("↻ checkable" in Path("leaderboard", n).read_text()) == entry["checkable"] for n in ("README.md", "index.html")
    )
    return entry["checkable"]


def test_a_true_entry_passes_and_the_same_run_with_a_tenth_of_gold_fails(cli, hub):
    run = fit(cli, "true")
    submit(cli, run, "--predictor", "true")
    passed = cli("verify", "submissions/mine", "--items", "20")
    assert (passed.code, "verified" in passed.out, checkable(cli)) == (0, True, True), passed.err
    for share in (0.1, 0.5 * (np.arange(170) % 10 == 0)[:, None]):
        assert "too good" not in submit(cli, with_gold(run, share), "--predictor", "true").err
        failed = cli("verify", "mine", "--if-checkable")
        assert (failed.code, "is not what its predictor gives" in failed.err) == (1, True)


def test_items_are_drawn_anew_each_time(cli, hub):
    submit(cli, with_gold(fit(cli, "true"), 0.1), "--predictor", "true")
    assert len({cli("verify", "mine", "--items", "1").out for _ in range(5)}) > 1


def test_every_run_needs_its_own_predictor_and_dropout_is_rerun_whole(cli, hub):
    runs = fit(cli, "a"), fit(cli, "b", "mc_dropout")
    assert "Only some of its runs" in submit(cli, *runs, "--predictor", "a").err
    assert (cli("verify", "mine").code, checkable(cli)) == (1, False)
    submit(cli, *runs, "--predictor", "a", "--predictor", "b")
    result = cli("verify", "mine", "--items", "5")
    assert [line.split()[:4] for line in result.out.splitlines()[2:4]] == [
        ["run1", TASK, "5", "0"],
        ["run2", TASK, "150", "0"],
    ]
    assert (result.code, checkable(cli)) == (0, True)
    assert "went with its runs" in submit(cli, *runs).err
    assert (list(Path("submissions").rglob("predictor.json")), checkable(cli)) == ([], False)


def test_a_pickle_is_not_loaded(cli, hub):
    submit(cli, fit(cli, "true"), "--predictor", "true")
    (hub / "model.safetensors").rename(hub / "pytorch_model.bin")
    result = cli("verify", "mine", "--if-checkable")
    assert (result.code != 0, "safetensors" in result.err) == (True, True), result.err


def test_local_weights_are_not_checkable_and_a_predictor_keeps_its_track(cli, hub):
    run = fit(cli, "local", model=hub)
    assert "its weights are not on the hub" in submit(cli, run, "--predictor", "local").err
    assert (cli("verify", "mine").code, cli("verify", "mine", "--if-checkable").code, checkable(cli)) == (1, 0, False)
    assert not any(str(hub) in path.read_text() for path in Path("submissions/mine").glob("*.*"))
    other = write_jsonl("other.jsonl", noisy_rows(TASK))
    refused = cli("submit", other, "--predictor", "local", "--name", "x", "--track", "no-soft-labels")
    assert (refused.code, "the predictor's is dev-soft-labels" in refused.err) == (1, True)


@pytest.mark.parametrize(("obstacle", "code"), [("it asks a server", 0), (None, 1)])
def test_no_request_goes_to_an_entrys_endpoint_even_if_it_hides_it(cli, made_up_gold, obstacle, code):
    with socket.create_server(("127.0.0.1", 0)) as server:
        asking = {
            "readout": "logprobs",
            "orders": 1,
            "samples": 1,
            "max_tokens": 1,
            "invalid": None,
            "smooth": 0,
            "seed": 0,
        }
        model = {"kind": "language", "checkpoint": "x", "asking": asking, "prompt": {"name": "x"}}
        model["endpoint"] = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        task = {"labels": tiny.LABELS, "fields": ["premise", "hypothesis"], "model": model}
        stored = {"format": 1, "track": "unknown", "obstacle": "it asks a server", "tasks": {TASK: task}}
        write_jsonl("llm/predictor.json", [stored])
        submit(cli, write_jsonl("run.jsonl", noisy_rows(TASK)), "--predictor", "llm")
        write_jsonl("submissions/mine/predictor.json", [stored | {"obstacle": obstacle}])
        result = cli("verify", "mine", "--if-checkable")
        assert (result.code, "it asks a server" in result.out, "does not agree" in result.err) == (
            code,
            not code,
            bool(code),
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_entry_with_an_adapter_is_checked_on_a_task_file(cli, hub):
    gold = tiny.write_gold("gold.jsonl", tiny.pairs(60, seed=1))
    assert cli("tasks", "new", "toy", "--gold", gold, "--gold-columns", "counts=counts,label=label").code == 0
    train, task = write_jsonl("train.jsonl", tiny.pairs(40, seed=5)), ["--task", "toy.toml"]
    flags = ["--recipe", tiny.write_recipe("lab/tiny", adapter_rank=2), "--train", train, "--save", "kept"]
    assert cli("baseline", "recalibration", *flags, *task).code == 0
    assert "not checkable" not in submit(cli, "recalibration.jsonl", "--predictor", "kept", *task).err
    assert "verified" in cli("verify", "mine", *task).out
    assert "--task" in cli("verify", "mine").err
    next(Path("submissions/mine/adapters").rglob("*.safetensors")).write_bytes(b"another")
    assert "adapter_model.safetensors" in cli("verify", "mine", *task).err
    submit(cli, "recalibration.jsonl", *task)
    assert list(Path("submissions").rglob("*.safetensors")) == []
