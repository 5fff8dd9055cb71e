"""What the release of commit bef0f65 took and wrote. That release itself made the files beside this one.

commands.json has each command of its docs and entries, with the values that it parsed from the command line.
"""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import dnli_baselines
from dnli_baselines import LanguageModel
from dnli_baselines.methods.method import Method
from dnli_bench.cli import app, baseline, options
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.systems import TaskLoader

HERE = Path(__file__).parent
COMMANDS = json.loads((HERE / "commands.json").read_text(encoding="utf-8"))
OF_THE_COMMAND = {"method", "output", "save", "save_model", "task", "dry_run", "split", "gold", "gold_dev"}


@pytest.fixture(scope="module")
def root():
    return typer.main.get_command(app._application(app.COMMANDS))


@pytest.mark.parametrize("line", COMMANDS)
def test_each_released_command_is_parsed_as_it_was(root, line):
    command, words = root, shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    parsed = json.loads(json.dumps(command.make_context("dnli-bench", words).params, default=str))
    for name, value in COMMANDS[line].items():
        assert parsed[name] in (value, [value]), name


def as_flags(holder):
    """Return all that differs from the defaults in a method, under the names that the released flags had."""
    flags = {}
    for field in dataclasses.fields(holder):
        value = getattr(holder, field.name)
        if dataclasses.is_dataclass(value):
            flags |= as_flags(value)
        elif field.name in ("model", "models", "teacher") and not isinstance(holder, LanguageModel):
            for member in value:
                key = "saved" if isinstance(member, Predictions) else field.name.removesuffix("s")
                if isinstance(member, LanguageModel):
                    flags |= {name: each for name, each in as_flags(member).items() if name != "model"}
                    member = f"llm:{member.model}"
                flags.setdefault(key, []).append(getattr(member, "name", member))
        elif field.default is True and not value:
            flags[f"no_{field.name}"] = True
        elif value != field.default:
            flags[field.name] = list(value) if isinstance(value, tuple) else value
    return flags


@pytest.mark.parametrize("line", [line for line in COMMANDS if line.startswith("baseline")])
def test_each_released_baseline_asks_for_the_same_method(cli, monkeypatch, line):
    planned = []
    monkeypatch.setattr(options.GoldOptions, "load", lambda *_, **__: TaskLoader([]))
    monkeypatch.setattr(baseline, "saved_runs", lambda names, *_: [Predictions(name, []) for name in names])
    monkeypatch.setattr(Method, "plan", lambda method, tasks, runs, **_: planned.append((method, runs)) or "")
    result = cli(*shlex.split(line), "--dry-run")
    assert result.code == 0, result.err
    [(method, runs)] = planned
    expected = {name: value for name, value in COMMANDS[line].items() if name not in OF_THE_COMMAND}
    assert method.name.replace("_", "") == COMMANDS[line]["method"].lower().replace("-", "").replace("_", "")
    if method.name == "chance":
        assert result.err.count("has no effect") == len(expected)
        expected = {}
    if method.name == "llm":
        expected["model"] = expected["model"][0]
    if method.name == "softmax" and "seeds" in expected:
        assert runs == expected.pop("seeds")
        expected["fine_tune"] = True
    assert as_flags(method) == expected


@pytest.mark.filterwarnings("ignore:.*first token")
@pytest.mark.parametrize("name", ["stack", "ensemble", "temperature"])
def test_a_released_predictor_predicts_the_same_and_can_be_saved_again(name):
    expected = json.loads((HERE / "predictors/expected.json").read_text())
    predictor = dnli_baselines.load(HERE / "predictors" / name)
    np.testing.assert_allclose(predictor.predict(expected["pairs"]), expected["probs"][name], atol=1e-5)
    predictor.save("again")
    np.testing.assert_allclose(
        dnli_baselines.load("again").predict(expected["pairs"]), expected["probs"][name], atol=1e-5
    )
    before, after = (json.loads(Path(at, "predictor.json").read_text()) for at in (HERE / "predictors" / name, "again"))
    assert after["track"] == before["track"]
