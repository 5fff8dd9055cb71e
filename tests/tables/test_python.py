"""Tables, systems of several runs, and the figures of each item, from Python and from the command line."""

import csv
import doctest
import inspect
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import dnli_bench
from support import noisy_rows, read_jsonl, write_jsonl

TASK = "chaosnli-m"


@pytest.fixture
def runs(made_up_gold):
    """Write three runs, and return their probabilities and each one's JSD on every test item."""
    rows = [noisy_rows(TASK, seed) for seed in range(3)]
    for seed, run in enumerate(rows):
        write_jsonl(f"runs/seed{seed}.jsonl", run)
    probs = np.array([[row["probs"] for row in run] for run in rows])
    return probs, jensenshannon(dnli_bench.load_task(TASK).full.human[None], probs, axis=2)[:, 20:]


@pytest.fixture
def entry(cli, runs):
    assert cli("submit", *sorted(Path("runs").iterdir()), "--name", "mine", "--track", "open").code == 0
    return "submissions/mine"


def test_a_table_takes_runs_in_every_form_that_score_does(runs, entry):
    (probs, jsd), task = runs, dnli_bench.load_task(TASK)
    in_memory = dnli_bench.Predictions.from_arrays(task.full.uids, probs=probs[0])
    several = {
        "mixed": [in_memory, probs[1].tolist(), "runs/seed2.jsonl"],
        "arrays": list(probs),
        "glob": "runs/seed*.jsonl",
        "entry": Path(entry),
    }
    lone = {
        "predictions": in_memory,
        "array": probs[0],
        "lists": probs[0].tolist(),
        "list of rows": list(probs[0]),
        "mapping": dict(zip(task.full.uids, probs[0], strict=True)),
        "parts": [[write_jsonl("dev", noisy_rows(TASK)[:20]), write_jsonl("test", noisy_rows(TASK)[20:])]],
    }
    for system in dnli_bench.table(several | lone, task).to_dict()["systems"]:
        expected = jsd.mean(axis=1)[: 3 if system["name"] in several else 1]
        assert system["tasks"][TASK]["metrics"]["jsd"]["values"] == pytest.approx(expected), system["name"]


def test_python_and_the_command_print_the_same_table(cli, entry):
    arguments = ["One=runs/seed0.jsonl", entry]
    for systems in (arguments, {"One": "runs/seed0.jsonl", "mine": entry}):
        result = dnli_bench.table(systems, digits=3)
        assert cli("table", *arguments, "--digits", 3, "--format", "latex").out == result.to_latex() + "\n"
        assert cli("table", *arguments, "--digits", 3, "--format", "markdown").out == result.to_markdown() + "\n"
        assert cli("table", *arguments, "--format", "json").json == dnli_bench.table(systems, metrics="all").to_dict()


@pytest.mark.parametrize("systems", [{}, {"a": []}, {"a": "no*"}, [[[1, 0, 0]]]])
def test_a_table_of_nothing_is_refused(systems):
    with pytest.raises(dnli_bench.DnliError):
        dnli_bench.table(systems, "demo")


def test_the_score_of_an_entry_or_a_glob_is_the_mean_over_its_runs(cli, runs, entry):
    means = runs[1].mean(axis=1)
    for arguments in ([entry], ["Mine=runs/*.jsonl"], ["M=runs/seed[01].jsonl", "M=runs/seed2.jsonl"]):
        result = cli("score", *arguments, "--format", "json").json
        figure = result["tasks"][TASK]["metrics"]["jsd"]
        assert [result["runs"], figure["value"], figure["sd"]] == pytest.approx([3, means.mean(), means.std(ddof=1)])
    assert dnli_bench.score(entry).to_dict() == cli("score", entry, "--format", "json").json
    assert f"{means.mean():.4f} ± {means.std(ddof=1):.4f}" in cli("score", entry).out
    assert cli("score", entry, "runs/seed0.jsonl").code == 2


def test_a_comparison_of_runs_counts_the_spread_over_seeds(cli, runs, entry):
    for seed, noise in enumerate((0.3, 1, 3)):
        write_jsonl(f"erratic/{seed}.jsonl", noisy_rows(TASK, 10 + seed, noise))
    erratic = np.mean([dnli_bench.score(path).tasks[TASK].metrics["jsd"].value for path in Path("erratic").iterdir()])
    (row,) = cli("compare", entry, "Erratic=erratic/*", "-m", "jsd", "--format", "json").json["comparisons"]
    assert (row["a"], row["b"], row["difference"]) == ("mine", "Erratic", pytest.approx(erratic - runs[1].mean()))
    assert row["ci"][0] > 0 and row["p_value"] > 0.3  # items alone would call it a difference


def test_a_score_gives_the_figures_of_each_item(cli, runs, entry):
    rows = dnli_bench.score("runs/seed0.jsonl").per_item()
    assert [row["jsd"] for row in rows] == pytest.approx(runs[1][0])
    assert cli("score", "runs/seed0.jsonl", "--per-item", "items.jsonl").code == 0
    assert read_jsonl("items.jsonl") == rows
    of_entry = dnli_bench.score(entry).per_item()
    assert [row["jsd"] for row in of_entry] == pytest.approx(runs[1].ravel())
    assert len({row["run"] for row in of_entry}) == 3


def test_a_label_that_is_a_plain_number_is_no_formula(cli):
    write_jsonl("gold.jsonl", [{"uid": f"-{n}+1", "counts": {"-1": 3, "1": n % 2}} for n in range(4)])
    write_jsonl("run.jsonl", [{"uid": f"-{n}+1", "probs": {"-1": 0.6, "1": 0.4}} for n in range(4)])
    assert cli("score", "run.jsonl", "--gold", "gold.jsonl", "--per-item", "items.csv").code == 0
    row = next(csv.DictReader(Path("items.csv").read_text().splitlines()))
    assert (row["human_label"], row["uid"]) == ("-1", "'-0+1")


@pytest.mark.parametrize("function", [dnli_bench.score, dnli_bench.compare, dnli_bench.table])
def test_the_examples_in_docstrings_run(function):
    failed, attempted = doctest.testmod(inspect.getmodule(function))
    assert (failed, attempted > 0) == (0, True)
